"""What `graftcert` does, for Python callers."""

from __future__ import annotations

import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

from graftcert.certificate import CERTIFICATE_VERSION, Certificate, Json, read_certificate
from graftcert.differences import comparable, differences
from graftcert.engines.server import Server
from graftcert.evidence import Evidence
from graftcert.examination import LEVELS, Examination, Settings
from graftcert.hunt.search import Findings, Hunt
from graftcert.proving import prove
from graftcert.report import misses
from graftcert.scoring import contracts, side_effects
from graftcert.subjects.folder import Folder
from graftcert.subjects.gguf_file import open_subject
from graftcert.subjects.subject import NoGraft, Subject
from graftcert.suite import BUILT_IN, Probe, read_log, read_suite
from graftcert.summaries import needs
from graftcert.traffic import Traffic, screen_traffic
from graftcore import __version__
from graftcore.errors import GraftError
from graftio import outputs
from graftio.cli import progress
from graftio.formats.gguf_record import is_gguf
from graftio.formats.link_map import render as render_map

__all__ = [
    "Certificate",
    "GraftError",
    "Probe",
    "Server",
    "Settings",
    "Verdict",
    "certify",
    "hunt",
    "prove",
    "read_certificate",
    "read_log",
    "read_suite",
    "screen",
    "verify",
]

_BASE_FIX = (
    "link its deltas to the base again; to change a template or a setting, do so in a copy of "
    "the base, link to that, and name it with --base"
)


@dataclass(frozen=True)
class Verdict:
    level: str
    problems: list[str]
    failed: str = ""  # the level that has the problems, if there are any
    suite: str = ""  # its name and size
    note: str = ""  # which version of graft G3 would need
    base: str | None = None  # the copy that the model was checked against
    misses: Sequence[str] = ()  # bounds that are missed, and what cannot be vouched for

    @property
    def holds(self) -> bool:
        return not self.problems


def certify(
    model: str | Path,
    settings: Settings | None = None,
    base: str | Path | None = None,
    device: str = "auto",
    server: Server | None = None,
) -> Certificate:
    """Measure the saved files. A miss is recorded, not raised."""
    settings = settings or Settings()
    with _opened(model, base, device) as subject:
        if strays := subject.stray_files:
            message = f"a loader might read {strays[0]}, which is no part of the link"
            raise GraftError(message, str(model), "move it out of the folder")
        if subject.base_fault:
            raise GraftError(_not_its_base(subject), str(model), _BASE_FIX)
        stated = settings.to_json() | {"server": server is not None}
        certificate: Certificate = {"graft_cert_version": CERTIFICATE_VERSION, "settings": stated}
        examination, reached, conformance = Examination(subject, settings, server), "none", Json()
        for level, flag in progress(LEVELS.items(), "levels"):
            sections, holds = examination.level(level)
            certificate |= sections
            conformance[flag] = holds
            reached = level if all(conformance.values()) else reached
        certificate |= {
            "conformance": conformance | {"level": reached},
            "base": {
                "checked_against": subject.base.name if subject.base else None,
                "revision": subject.base.revision if subject.base else None,
            },
            "doubts": examination.doubts(reached),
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


def verify(
    certificate: Certificate | str | Path,
    model: str | Path,
    level: str | None = None,
    base: str | Path | None = None,
    device: str = "auto",
    suite: Sequence[Probe] | None = None,
    server: Server | None = None,
) -> Verdict:
    """Measure again all that `level` and those below it claim. Stops at the first that fails.

    With a `suite`, the certificate must have been made on it. A `server` that the certificate was
    not made on is held to its contracts, which is G1. G3 needs the version of graft that built
    the model: with another it fails if `level` asks for it, and is otherwise left out.
    """
    if isinstance(certificate, str | Path):
        certificate = read_certificate(certificate)
    stated, own = certificate["settings"], certificate["conformance"]["level"].replace("none", "G0")
    is_other_engine = bool(server) != stated.get("server", False)
    demands_rebuild = (level or "").upper() == "G3"
    level = (level or (min(own, "G1") if server and is_other_engine else own)).upper()
    if level not in LEVELS:
        raise GraftError(f"there is no level `{level}`", fix=f"use one of {', '.join(LEVELS)}")
    if is_other_engine and level > ("G1" if server else "G0"):
        fix = "leave out --server, or pass --level G1" if server else "pass --server, or --level G0"
        raise GraftError(
            f"the certificate was made {'without' if server else 'through'} a server", fix=fix
        )
    settings = Settings.of(stated)
    used = settings.suite[1]
    name = "its own" if settings.user_suite else BUILT_IN
    name += f", of {len(used):,} probe{'s' * (len(used) != 1)}"
    if suite is not None and [p.content for p in suite] != [p.content for p in used]:
        return Verdict(
            level,
            [f"it was not made on the suite that is asked for, of {len(suite):,}"],
            "G0",
            suite=name,
        )
    try:
        with _opened(model, base, device) as subject:
            examination = Examination(subject, settings, server, certificate)
            if level >= "G2" and examination.other_versions:
                verdict = _without_rebuild(certificate, examination, demands_rebuild)
            else:
                verdict = _verdict(certificate, examination, level)
            # Whatever the certificate says of its base, only what is found here counts.
            doubts = (
                examination.doubts(certificate["conformance"]["level"], level)
                if verdict.holds
                else []
            )
            against = subject.base.name if verdict.holds and subject.base else None
            verdict = replace(
                verdict, base=against, misses=misses(certificate | {"doubts": doubts})
            )
    except NoGraft as error:
        verdict = Verdict(level, [error.diagnostics[0].message], "G0")
    return replace(verdict, suite=name)


def screen(
    model: str | Path,
    prompts: Sequence[Probe],
    sample: int = 8,
    base: str | Path | None = None,
    device: str = "auto",
    server: Server | None = None,
) -> Traffic:
    """Who would answer each prompt, from the core alone, and checked on a sample."""
    with _opened(model, base, device) as subject, Evidence(subject, server) as evidence:
        if not evidence.proof.holds:
            message = f"its core is not all that changed: {evidence.proof.problem}"
            raise GraftError(message, str(model), "measure it with `graftcert run --suite`")
        return screen_traffic(evidence, prompts, sample)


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
        with Evidence(subject, dtype="float32") as evidence:
            watched = evidence.screen if evidence.proof.holds else None
            with subject.engine("float32") as linked, subject.base_engine() as base:
                search = Hunt(linked, base, subject.deltas, subject.record, max_kl, seed, watched)
                return search.run(60 * minutes, prompts)


def _without_rebuild(
    certificate: Certificate, examination: Examination, is_demanded: bool
) -> Verdict:
    verdict, note = _verdict(certificate, examination, "G2"), needs(examination.other_versions)
    if not is_demanded:
        return replace(verdict, note=note)
    return Verdict("G3", [note], "G3") if verdict.holds else replace(verdict, level="G3")


def _verdict(certificate: Certificate, examination: Examination, level: str) -> Verdict:
    problems = [*_unbound(certificate, examination.subject)]
    if problems := problems + [*_inconsistent(certificate, examination.settings.suite[1])]:
        return Verdict(level, problems, "G0")
    if examination.subject.base_fault:
        return Verdict(level, [_not_its_base(examination.subject)], "G0")
    for name in progress(list(LEVELS)[: list(LEVELS).index(level) + 1], "levels"):
        sections, holds = examination.level(name)
        has_server = examination.evidence.server is not None
        problems += differences(*comparable(certificate, sections, has_server))
        if not (holds and certificate["conformance"][LEVELS[name]]):
            problems.append(f"conformance.{LEVELS[name]}: this level is not reached")
        if problems:
            return Verdict(level, problems, name)
    return Verdict(level, [])


def _not_its_base(subject: Subject) -> str:
    name = subject.base.name if subject.base else subject.record["base"]["model"]
    return f"this is not {name} with a graft: {subject.base_fault}"


@contextmanager
def _opened(model: str | Path, base: str | Path | None, device: str) -> Iterator[Subject]:
    with outputs.scratch_folder() as scratch:
        if is_gguf(model):
            yield open_subject(Path(model), base, scratch, device)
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
        for name in subject.stray_files:
            yield f"binding.files: a loader might read {name}, which the certificate does not bind"
        if changed := [*differences(certificate["binding"], subject.binding(), "binding")]:
            yield from changed
            yield "these are not the files that were certified; a new link needs `graftcert run`"
        if "link_map" in certificate:
            yield from differences(
                certificate["link_map"], render_map(subject.record["map"]), "link_map"
            )


def _inconsistent(certificate: Certificate, suite: Sequence[Probe]) -> Iterator[str]:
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
        ids = {row["id"] for row in effects["probes"]}.union(effects["left_out_as_in_scope"])
        ids.update(effects.get("answered_by_meaning", []))
        overall = contracts.combined(certificate["contracts"]["programs"])
    except (KeyError, TypeError, ValueError):
        yield "side_effects.probes or contracts.programs: entries are missing or malformed"
        return
    yield from differences(
        {key: value for key, value in effects.items() if key in summary},
        summary,
        "side_effects",
        exact=True,
    )
    yield from differences(
        certificate["contracts"]["program"], overall, "contracts.program", exact=True
    )
    claimed, path = effects["suite_reference_sha256"], "side_effects.suite_reference_sha256"
    yield from differences(claimed, side_effects.suite_digest(suite), path)
    for probe in [probe for probe in suite if probe.id not in ids][:1]:
        yield f"side_effects.probes: {probe.id} of its suite has no row"
