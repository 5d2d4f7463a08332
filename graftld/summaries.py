"""What a command prints of a link."""

from __future__ import annotations

import sys
from dataclasses import replace
from pathlib import Path

from graftcore.errors import Diagnostic
from graftcore.programs import InPlaceFormula
from graftio.formats.gguf_record import is_gguf
from graftio.models.checkpoint import Checkpoint
from graftld.plan import Plan

_NAMES_SHOWN = 12


def summary(plan: Plan, output: Path) -> str:
    if plan.record is None:
        return f"{output}: the base model, with no graft\n"
    names = [program["name"] for program in plan.record["programs"]]
    base, linked = plan.record["size"]["base"], plan.record["size"]["linked"]
    grown = [
        f"{key} {base[key]} -> {linked[key]}"
        for key in ("layers", "width", "neurons")
        if base[key] != linked[key]
    ]
    programs = ", ".join(names) if len(names) <= _NAMES_SHOWN else f"{len(names)} programs"
    text = f"{output}: {programs}; {', '.join(grown) or 'the same shape'}"
    if written := plan.written:
        sizes = f"{written.size / 1e6:,.1f} MB, {written.size / written.base_size:.2f}x"
        text += f"; {sizes} the base's {written.base_size / 1e6:,.1f} MB"
    return text + "\n"


def print_notes(plan: Plan, output: Path | None, tool: str) -> None:
    """To stderr. A failed test that did not stop the link is a warning here."""
    notes = [replace(finding, severity="warning") for finding in plan.findings]
    notes += plan.rehearsal
    if output and isinstance(base := plan.host.checkpoint, Checkpoint) and base.is_wrapped:
        note = f"{output} holds only the text model of {base.name}, and takes no images"
        notes.append(Diagnostic(note, severity="note"))
    if output and is_gguf(output) and plan.edited:
        risk = "llama.cpp rounds the states that gates in place read, which can close them"
        fix = f"check {output} with graftcert, or compile with --placement grow"
        notes.append(Diagnostic(risk, None, fix, "warning"))
    needs_float32 = any(isinstance(delta.program, InPlaceFormula) for delta in plan.deltas)
    if output and not is_gguf(output) and needs_float32:
        risk = f"a formula in place needs float32, and vLLM and SGLang load {output} in 16 bits"
        notes.append(Diagnostic(risk, None, "start either with --dtype float32", "warning"))
    if output and plan.host.record and plan.record:
        model = plan.host.checkpoint.name
        note = f"certificates of {model} do not cover {output}; run graftcert on it"
        notes.append(Diagnostic(note, severity="note"))
    notes += [
        Diagnostic(note, severity="note") for note in (plan.written.notes if plan.written else ())
    ]
    for diagnostic in notes:
        print(diagnostic.render(tool), file=sys.stderr)
