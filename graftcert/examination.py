"""The sections of a certificate, level by level. `run` and `verify` both compute them here."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from graftc.api import recompile
from graftcert import answers, effects
from graftcert.certificate import (
    CERTIFICATE_VERSION,
    Certificate,
    ContractSection,
    Reproduction,
    StatedSettings,
)
from graftcert.engines.server import Server
from graftcert.evidence import Evidence
from graftcert.scoring import contracts
from graftcert.subjects.changes import count_changes, holds_its_edits
from graftcert.subjects.subject import Subject
from graftcert.suite import BUILT_IN, Probe, built_in, parse_probes
from graftcert.trials import Trials
from graftcore import __version__
from graftcore.errors import GraftError, Location
from graftcore.families import ARCH_CLASS
from graftcore.hashing import digest
from graftcore.programs import Facts
from graftcore.surgery import Surgery
from graftio.file_names import delta_file
from graftio.formats.container import HASH_RULE
from graftio.formats.delta import Delta, surgeries_in

LEVELS = {
    "G0": "G0_reversible",
    "G1": "G1_contracted",
    "G2": "G2_certified",
    "G3": "G3_reproducible",
}


@dataclass(frozen=True)
class Settings:
    samples: int = 16  # prompts for each formula's contract
    answer_tokens: int = 24  # of each probe's greedy answer
    dtypes: tuple[str, ...] = ("float32", "bfloat16", "float16")
    user_suite: Sequence[Probe] | None = None
    full: bool = False  # every prompt through the whole model, even if the proof holds

    def __post_init__(self) -> None:
        if isinstance(self.user_suite, str | Path):
            raise GraftError("`user_suite` takes probes, not a path", fix="use read_suite(path)")

    @property
    def suite(self) -> tuple[str, Sequence[Probe]]:
        own = self.user_suite
        return ("the user's, in `settings`", own) if own else (BUILT_IN, built_in())

    @staticmethod
    def of(stated: StatedSettings) -> Settings:
        where = Location("settings.user_suite")
        entries = [(where, probe) for probe in stated["user_suite"] or ()]
        suite = parse_probes(entries, where.file) if entries else None
        counts = stated["samples"], stated["answer_tokens"]
        return Settings(*counts, tuple(stated["dtypes"]), suite, stated.get("full", True))

    def to_json(self) -> StatedSettings:
        return {
            "samples": self.samples,
            "answer_tokens": self.answer_tokens,
            "dtypes": list(self.dtypes),
            "user_suite": [probe.to_json() for probe in self.user_suite or ()] or None,
            "full": self.full,
        }


class Examination:
    """Up to G2 it needs only the weights and what is stored with them. G3 is a rebuild."""

    def __init__(
        self,
        subject: Subject,
        settings: Settings,
        server: Server | None = None,
        claimed: Certificate | None = None,
    ) -> None:
        """`claimed` is the certificate that is being verified."""
        self.subject, self.settings = subject, settings
        is_asked = subject.shipped_dtype in settings.dtypes
        self.evidence = Evidence(subject, server, "" if is_asked else subject.dtypes[0])
        self._counts: dict[str, int] = {}
        if claimed and claimed["graft_cert_version"] != CERTIFICATE_VERSION:
            programs = claimed["contracts"]["programs"]
            self._counts = {name: len(contract["answers"]) for name, contract in programs.items()}

    @cached_property
    def other_versions(self) -> list[str]:
        """Of graft, that built a part of the model. With any, it cannot be rebuilt here."""
        if (linker := self.subject.record["linker"]) != __version__:
            return [linker]
        sources = (delta for delta in self.subject.deltas if not isinstance(delta.program, Facts))
        return sorted({delta.made_by for delta in sources} - {__version__})

    def doubts(self, reached: str, checked: str = "G3") -> list[str]:
        """What a certificate of the level `reached` cannot vouch for, as far as it is `checked`."""
        subject, doubts = self.subject, []
        if not subject.base:
            doubts.append(
                f"its base, {subject.record['base']['model']}, could not be had, so nothing "
                "vouches for the host's weights, tokenizer or template (pass --base)"
            )
        is_grown = not surgeries_in(subject.deltas)
        if reached not in ("G2", "G3"):
            doubts.append(f"it reaches the level {reached}, and side effects count only from G2")
        elif is_grown and checked >= "G2" and not self.evidence.proof.holds:
            doubts.append(
                f"more than its graft differs from the base: {self.evidence.proof.problem}"
            )
        elif is_grown and reached == "G2" and not (self._has_facts or self.other_versions):
            doubts.append("it is not the model that its sources build")
        return doubts

    def level(self, name: str) -> tuple[Certificate, bool]:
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

    def _reversible(self) -> tuple[Certificate, bool]:
        subject, record, deltas = self.subject, self.subject.record, self.subject.deltas
        shape, hashes = subject.host.shape, {d.program.name: d.sha256 for d in deltas}
        exact = not subject.base_fault
        recorded = hashes == {entry["name"]: entry["sha256"] for entry in record["programs"]}
        layers = record["map"]["layers"]
        surgeries = surgeries_in(deltas)
        taken = sum((Counter(surgery.resources) for surgery in surgeries.values()), Counter[str]())
        is_tied = holds_its_edits(subject)
        if (self._has_facts or surgeries) and record["linker"] == __version__:
            # Facts never reach G3, and edits only on one platform, so the link is checked here.
            is_tied = is_tied and subject.relinks_from(deltas)
        published = {name: surgery.published_sha256 for name, surgery in surgeries.items()}
        sections: Certificate = {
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

    def _contracted(self) -> tuple[Certificate, bool]:
        subject, deltas = self.subject, self.subject.deltas
        cases = contracts.draw_cases(
            deltas, subject.record["priority"], self.settings.samples, self._counts
        )
        if self.evidence.server:
            said = answers.from_server(self.evidence, cases)
        elif self._is_screened:
            said = answers.screened(self.evidence, cases)
        else:
            main, *others = subject.dtypes
            asked = (dtype for dtype in others if dtype in self.settings.dtypes)
            said = answers.in_full(self.evidence, cases, [main, *asked])
        trials = Trials(
            self.evidence, self.settings.suite[1], not self.evidence.server and self._is_screened
        )
        programs = {
            d.program.name: trials.added_to(said[d.program.name].to_json(d), d) for d in deltas
        }
        instructions = contracts.instruction_contracts(deltas)
        section: ContractSection = {
            "program": contracts.combined(programs),
            "programs": programs,
            "instructions": instructions,
        }
        return {"contracts": section}, bool(instructions) and all(
            i["measured"] is not None for i in instructions
        )

    def _certified(self) -> tuple[Certificate, bool]:
        measure, proof = (
            effects.screened if self._is_screened else effects.in_full,
            self.evidence.proof,
        )
        section = measure(self.evidence, *self.settings.suite, self.settings.answer_tokens)
        return {"proof": proof.to_json(), "side_effects": section}, section["count"] > 0

    def _reproducible(self) -> tuple[Certificate, bool]:
        subject, rebuilt = self.subject, self._rebuild()
        match = (
            rebuilt is not None
            and list(map(_identity, rebuilt)) == list(map(_identity, subject.deltas))
            and subject.relinks_from(rebuilt)
        )
        section: Reproduction = {
            "recipe": {
                "programs": {delta.program.name: delta.recipe for delta in subject.deltas},
                "priority": subject.record["priority"],
                "linker": subject.record["linker"],
            },
            "needs": [] if self._has_facts else self.other_versions,
            "rebuilt_sha256": _joint_hash(rebuilt) if rebuilt else None,
            "match": match,
        }
        return {"reproduction": section}, match

    @property
    def _has_facts(self) -> bool:
        return any(isinstance(delta.program, Facts) for delta in self.subject.deltas)

    def _rebuild(self) -> list[Delta] | None:
        # Fitting facts again would give the same bytes only on the same kind of processor.
        if self._has_facts or self.other_versions:
            return None
        host, device = self.subject.host, self.subject.device
        try:
            return [recompile(d, host, device, keep_going=True) for d in self.subject.deltas]
        except GraftError:
            return None


def _identity(delta: Delta) -> object:
    """With the figures that G1 took from it, which its hash leaves out."""
    return delta.sha256, delta.measured["instructions"]


def _joint_hash(deltas: Sequence[Delta]) -> str:
    hashes = {delta.program.name: delta.sha256 for delta in deltas}
    return deltas[0].sha256 if len(deltas) == 1 else digest(hashes)
