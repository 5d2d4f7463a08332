"""What `graftcert` does, for Python callers."""

from __future__ import annotations

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from graftcert.differences import differences
from graftcert.examination import LEVELS, Examination, Settings
from graftcert.hunt.search import Findings, Hunt
from graftcert.scoring import contracts, side_effects
from graftcert.scoring.suite import parse_probes
from graftcert.subjects.folder import Folder
from graftcert.subjects.gguf_file import Gguf
from graftcert.subjects.subject import NoGraft, Subject
from graftcore import __version__
from graftcore.errors import GraftError
from graftio import files, outputs
from graftio.formats.gguf_record import is_gguf
from graftio.formats.schemas import require_valid
from graftld.api import render_map

CERTIFICATE_VERSION = "0.2"
MAX_CERTIFICATE_BYTES = 64 * 2**20
Certificate = dict[str, Any]


@dataclass(frozen=True)
class Verdict:
    level: str
    problems: list[str]
    failed: str = "G0"  # the level that has the problems, if there are any

    @property
    def holds(self) -> bool:
        return not self.problems


def certify(
    model: str | Path,
    settings: Settings | None = None,
    base: str | Path | None = None,
    device: str = "auto",
) -> Certificate:
    """Measure the saved files. A miss is recorded, not raised."""
    settings = settings or Settings()
    with _opened(model, base, device) as subject:
        if not subject.undoes_exactly():
            raise GraftError(
                f"{model} no longer holds its base ({subject.record['base']['model']}), "
                "so there is nothing to compare it with",
                fix="link its deltas to the base model again",
            )
        certificate = {"graft_cert_version": CERTIFICATE_VERSION, "settings": settings.to_json()}
        examination, reached, conformance = Examination(subject, settings), "none", {}
        for level, flag in LEVELS.items():
            sections, holds = examination.level(level)
            certificate |= sections
            conformance[flag] = holds
            reached = level if all(conformance.values()) else reached
        certificate |= {
            "conformance": conformance | {"level": reached},
            "binding": subject.binding(),
            "link_map": render_map(subject.record["map"]),
        }
    libraries = {name: version(name) for name in ("torch", "transformers", "numpy", "scipy")}
    environment = {
        "graft": __version__,
        "platform": f"{platform.system()} {platform.machine()}",
        **libraries,
    }
    return certificate | {"environment": environment}


def read_certificate(path: str | Path) -> Certificate:
    name = files.display_name(path)
    certificate: Certificate = files.parse_json(files.read_text(path, MAX_CERTIFICATE_BYTES), name)
    require_valid(certificate, "gcert", name, "write it again with `graftcert run`")
    return certificate


def verify(
    certificate: Certificate,
    model: str | Path,
    level: str | None = None,
    base: str | Path | None = None,
    device: str = "auto",
) -> Verdict:
    """Measure again all that `level` and those below it claim. Stops at the first that fails."""
    level = (level or certificate["conformance"]["level"].replace("none", "G0")).upper()
    if level not in LEVELS:
        raise GraftError(f"there is no level `{level}`", fix=f"use one of {', '.join(LEVELS)}")
    stated = certificate["settings"]
    suite = stated["user_suite"] and parse_probes(
        [(0, p) for p in stated["user_suite"]], "settings.user_suite"
    )
    settings = Settings(stated["samples"], stated["answer_tokens"], tuple(stated["dtypes"]), suite)
    try:
        with _opened(model, base, device) as subject:
            return _verdict(certificate, Examination(subject, settings), level)
    except NoGraft as error:
        return Verdict(level, [error.diagnostics[0].message])


def hunt(
    model: str | Path,
    minutes: float = 10,
    prompts: int | None = None,
    max_kl: float | None = None,
    seed: int = 0,
    device: str = "auto",
) -> Findings:
    """Look for prompts that leak or are misread, until the time or the prompts are used up."""
    if is_gguf(model):
        fix = "link the same deltas to a folder, and hunt there"
        raise GraftError("a hunt reads the gates, which llama.cpp does not show", str(model), fix)
    with outputs.scratch_folder() as scratch:
        subject = Folder(model, None, scratch, device)
        with subject.engine("float32") as linked, subject.base_engine() as base:
            search = Hunt(linked, base, subject.deltas, subject.record, max_kl, seed)
            return search.run(60 * minutes, prompts)


def _verdict(certificate: Certificate, examination: Examination, level: str) -> Verdict:
    if problems := [*_unbound(certificate, examination.subject), *_inconsistent(certificate)]:
        return Verdict(level, problems)
    for name in list(LEVELS)[: list(LEVELS).index(level) + 1]:
        sections, holds = examination.level(name)
        problems += differences({key: certificate[key] for key in sections}, sections)
        if not (holds and certificate["conformance"][LEVELS[name]]):
            problems.append(f"conformance.{LEVELS[name]}: this level is not reached")
        if problems:
            return Verdict(level, problems, name)
    return Verdict(level, [])


@contextmanager
def _opened(model: str | Path, base: str | Path | None, device: str) -> Iterator[Subject]:
    with outputs.scratch_folder() as scratch:
        if is_gguf(model):
            yield Gguf(Path(model), base, scratch, device)
        else:
            yield Folder(model, base, scratch, device)


def _unbound(certificate: Certificate, subject: Subject) -> Iterator[str]:
    certified, held = (
        set(certificate["delta"]["programs"]),
        {p["name"] for p in subject.record["programs"]},
    )
    if certified != held:
        yield (
            f"the certificate is for {', '.join(sorted(certified))}, and the model holds "
            f"{', '.join(sorted(held))} [rule 5: every combination is certified anew]"
        )
    else:
        yield from differences(certificate["binding"], subject.binding(), "binding")
        if "link_map" in certificate:
            yield from differences(
                certificate["link_map"], render_map(subject.record["map"]), "link_map"
            )


def _inconsistent(certificate: Certificate) -> Iterator[str]:
    """Headline figures must follow exactly from the certificate's own details."""
    effects, conformance = certificate["side_effects"], certificate["conformance"]
    reached = "none"
    for level in LEVELS:
        if not conformance[LEVELS[level]]:
            break
        reached = level
    yield from differences(conformance["level"], reached, "conformance.level")
    try:
        summary = side_effects.summarise(effects["probes"])
        overall = contracts.combined(certificate["contracts"]["programs"])
    except (KeyError, TypeError, ValueError):
        yield "side_effects.probes or contracts.programs: entries are missing or malformed"
        return
    yield from differences(
        {key: effects.get(key) for key in summary}, summary, "side_effects", exact=True
    )
    yield from differences(
        certificate["contracts"]["program"], overall, "contracts.program", exact=True
    )
