"""The sections of a certificate, level by level. `run` and `verify` both compute them here."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from graftc.api import compile_recipe
from graftcert import answers, effects
from graftcert.engines.server import Server
from graftcert.evidence import Evidence
from graftcert.gates import Gates
from graftcert.scoring import contracts
from graftcert.scoring.suite import BUILT_IN, Probe, built_in
from graftcert.subjects.subject import Subject, count_changes
from graftcore.errors import GraftError
from graftcore.families import ARCH_CLASS
from graftcore.hashing import digest
from graftcore.programs import Facts
from graftcore.surgery import Surgery
from graftio.formats.delta import HASH_RULE, Delta, surgeries_in
from graftio.models.file_names import delta_file
from graftld.api import require_known
from graftrt.facts import with_lookup_measured

LEVELS = {
    "G0": "G0_reversible",
    "G1": "G1_contracted",
    "G2": "G2_certified",
    "G3": "G3_reproducible",
}
Sections = dict[str, Any]


@dataclass(frozen=True)
class Settings:
    samples: int = 16  # prompts for each formula's contract
    answer_tokens: int = 24  # of each probe's greedy answer
    dtypes: tuple[str, ...] = ("float32", "bfloat16", "float16")
    user_suite: Sequence[Probe] | None = None
    full: bool = False  # every prompt through the whole model, even if the proof holds

    @property
    def suite(self) -> tuple[str, Sequence[Probe]]:
        own = self.user_suite
        return ("the user's, in `settings`", own) if own else (BUILT_IN, built_in())

    def to_json(self) -> dict[str, Any]:
        probes = [probe.to_json() for probe in self.user_suite or ()] or None
        return vars(self) | {"dtypes": list(self.dtypes), "user_suite": probes}


class Examination:
    def __init__(self, subject: Subject, settings: Settings, server: Server | None = None) -> None:
        self.subject, self.settings = subject, settings
        is_asked = subject.shipped_dtype in settings.dtypes
        self.evidence = Evidence(subject, server, "" if is_asked else subject.dtypes[0])
        require_known(subject.record["library"], "the linked model")

    def level(self, name: str) -> tuple[Sections, bool]:
        """What a level adds to the certificate, and whether that level's own condition holds."""
        steps = (self._reversible, self._contracted, self._certified, self._reproducible)
        try:
            return steps[list(LEVELS).index(name)]()
        finally:
            if name != "G1" or self.subject.path.is_file():  # G2 asks the same engines
                self.evidence.close()

    @property
    def _is_screened(self) -> bool:
        if self.evidence.server and (self.settings.full or not self.evidence.proof.holds):
            why = self.evidence.proof.problem or "--full is given"
            message = f"side effects cannot be measured through a server, and {why}"
            raise GraftError(message, fix="leave out --server")
        return not self.settings.full and self.evidence.proof.holds

    def _reversible(self) -> tuple[Sections, bool]:
        subject, record, deltas = self.subject, self.subject.record, self.subject.deltas
        shape, hashes = subject.host.shape, {d.program.name: d.sha256 for d in deltas}
        exact = subject.undoes_exactly()
        recorded = hashes == {entry["name"]: entry["sha256"] for entry in record["programs"]}
        layers = record["map"]["layers"]
        surgeries = surgeries_in(deltas)
        taken = sum((Counter(surgery.resources) for surgery in surgeries.values()), Counter[str]())
        # Facts never reach G3, and edits only on one platform, so G0 ties them to the weights.
        is_tied = not (self._has_facts or surgeries) or subject.relinks_from(deltas)
        published = {name: surgery.published_sha256 for name, surgery in surgeries.items()}
        sections = {
            "program": ", ".join(f"{d.program.name}@{d.program.version}" for d in deltas),
            "source": {d.program.name: digest(d.recipe.get("source", d.recipe)) for d in deltas},
            "edit_id": digest([record["base"]["weights_sha256"], hashes, record["priority"]])[:16],
            "target": {
                "model": record["base"]["model"],
                "weights_sha256": subject.host.weights_sha256,
                "arch_class": ARCH_CLASS,
                "d_model": shape.width,
                "layers": shape.layers,
                "mlp_width": shape.neurons,
            },
            "delta": {
                "format": "; ".join(
                    sorted({f"gdelta {d.version}, placement {d.placement}" for d in deltas})
                ),
                "file": [delta_file(name) for name in hashes],
                "sha256_rule": f"{HASH_RULE}; for several, of the canonical JSON of `programs`",
                "sha256": _joint_hash(deltas),
                "programs": hashes,
                **count_changes(subject),
                **({"published_sha256": published} if published else {}),
            },
            "resources": {
                **{name: taken[name] for name in Surgery((), ()).resources},
                "new_heads": sum(entry["count"] for layer in layers for entry in layer["heads"]),
                "new_neurons": sum(
                    entry["count"] for layer in layers for entry in layer["neurons"]
                ),
                "size": record["size"],
            },
            "undo": {"method": subject.undo_method, "exact": exact},
        }
        return sections, exact and recorded and is_tied

    def _contracted(self) -> tuple[Sections, bool]:
        subject, deltas = self.subject, self.subject.deltas
        cases = contracts.draw_cases(deltas, subject.record["priority"], self.settings.samples)
        if self.evidence.server:
            said = answers.from_server(self.evidence, cases)
        elif self._is_screened:
            said = answers.screened(self.evidence, cases)
        else:
            main, *others = subject.dtypes
            asked = (dtype for dtype in others if dtype in self.settings.dtypes)
            said = answers.in_full(self.evidence, cases, [main, *asked])
        gates = Gates(
            self.evidence, self.settings.suite[1], not self.evidence.server and self._is_screened
        )
        programs = {
            d.program.name: gates.added_to(said[d.program.name].to_json(d), d) for d in deltas
        }
        instructions = contracts.instruction_contracts(self._rebuilt or [])
        section = {
            "program": contracts.combined(programs),
            "programs": programs,
            "instructions": instructions,
        }
        return {"contracts": section}, bool(instructions) and all(
            i["measured"] is not None for i in instructions
        )

    def _certified(self) -> tuple[Sections, bool]:
        measure, proof = (
            effects.screened if self._is_screened else effects.in_full,
            self.evidence.proof,
        )
        section = measure(self.evidence, *self.settings.suite, self.settings.answer_tokens)
        return {"proof": proof.to_json(), "side_effects": section}, section["count"] > 0

    def _reproducible(self) -> tuple[Sections, bool]:
        # Fitting facts again would give the same bytes only on the same kind of processor.
        subject, rebuilt = self.subject, None if self._has_facts else self._rebuilt
        rebuilt_hash = _joint_hash(rebuilt) if rebuilt else None
        match = (
            rebuilt is not None
            and rebuilt_hash == _joint_hash(subject.deltas)
            and subject.relinks_from(rebuilt)
        )
        recipe = {
            "programs": {delta.program.name: delta.recipe for delta in subject.deltas},
            "priority": subject.record["priority"],
            "library": subject.record["library"],
        }
        return {
            "reproduction": {"recipe": recipe, "rebuilt_sha256": rebuilt_hash, "match": match}
        }, match

    @property
    def _has_facts(self) -> bool:
        return any(isinstance(delta.program, Facts) for delta in self.subject.deltas)

    @cached_property
    def _rebuilt(self) -> list[Delta] | None:
        """Each delta compiled again, or if it holds facts, measured again."""
        host = self.subject.host
        try:
            return [
                with_lookup_measured(delta, host.checkpoint.vocabulary)
                if isinstance(delta.program, Facts)
                else compile_recipe(delta.recipe, host, self.subject.device)
                for delta in self.subject.deltas
            ]
        except GraftError:
            return None


def _joint_hash(deltas: Sequence[Delta]) -> str:
    hashes = {delta.program.name: delta.sha256 for delta in deltas}
    return deltas[0].sha256 if len(deltas) == 1 else digest(hashes)
