"""The `side_effects` of a certificate: what is proved, and what is measured."""

from __future__ import annotations

from collections.abc import Sequence

from graftcert.certificate import SideEffects
from graftcert.evidence import Evidence
from graftcert.scoring import side_effects
from graftcert.suite import Probe
from graftcert.trials import claimed_by_meaning

_SAMPLE_PROBES, _SAMPLE_TOKENS = 6, 8
_PROVED = (
    "the proof, where the screen finds the core silent at every token of a probe; "
    "tokens of the host's own answers are seen only in the sample"
)


def in_full(evidence: Evidence, name: str, suite: Sequence[Probe], tokens: int) -> SideEffects:
    dtype, programs = evidence.subject.dtypes[0], [d.program for d in evidence.subject.deltas]
    linked, base = (evidence.engine(dtype, is_base) for is_base in (False, True))
    probes, claimed = _off_scope(evidence, suite)
    rows = side_effects.measured_rows(linked, base, probes, tokens)
    section = side_effects.section(programs, name, suite, rows, linked.positions)
    return {"rests_on": f"the whole model, in {dtype}", **claimed, **section}


def _off_scope(
    evidence: Evidence, suite: Sequence[Probe]
) -> tuple[list[tuple[Probe, int]], SideEffects]:
    probes = side_effects.off_scope([delta.program for delta in evidence.subject.deltas], suite)
    ids = claimed_by_meaning(evidence, [probe for probe, _ in probes])
    kept = [(probe, turns) for probe, turns in probes if probe.id not in ids]
    return kept, {"answered_by_meaning": sorted(ids)} if ids else {}


def screened(evidence: Evidence, name: str, suite: Sequence[Probe], tokens: int) -> SideEffects:
    programs, vocabulary = [d.program for d in evidence.subject.deltas], evidence.screen.vocabulary
    probes, claimed = _off_scope(evidence, suite)
    outputs = evidence.screen.outputs(vocabulary.tokens_of_all([p.content for p, _ in probes]))
    rows = []
    for (probe, turns), output in zip(probes, outputs, strict=True):
        start = vocabulary.turn_start(probe.content, turns) if turns else 0
        is_silent = output.is_silent(start)
        rows.append(side_effects.screened_row(probe, len(output.said) - start, is_silent))
    silent = [probe for probe, row in zip(probes, rows, strict=True) if not row["changed"]]
    sample = evidence.sample_silent(silent, _SAMPLE_PROBES, min(tokens, _SAMPLE_TOKENS))
    if not sample["agrees"] and not evidence.server:
        section = in_full(evidence, name, suite, tokens)
        section["rests_on"] += ", since a sample disagreed with the proof"
    else:
        basis, stirred = _PROVED, [n for n, row in enumerate(rows) if row["changed"]]
        if stirred and not evidence.server:
            dtype = evidence.subject.dtypes[0]
            linked, base = (evidence.engine(dtype, is_base) for is_base in (False, True))
            measured = side_effects.measured_rows(
                linked, base, [probes[n] for n in stirred], tokens
            )
            for number, row in zip(stirred, measured, strict=True):
                rows[number] = row
            basis += f"; for {len(stirred)} other probes, the whole model in {dtype}"
        section = side_effects.section(programs, name, suite, rows, "every token of the prompt")
        section = {"rests_on": basis, **claimed, **section}
    return {"sample": sample, **section}
