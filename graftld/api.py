"""What `graftld` does, for Python callers."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from graftcore.errors import Diagnostic, GraftError, Location, note, raise_all
from graftcore.programs import GrowProgram
from graftfront.recipes import source_in, with_program
from graftio import kinds
from graftio.files import display_name
from graftio.formats import gguf_record
from graftio.formats.delta import Delta, is_delta, read_delta
from graftio.formats.gguf_record import is_gguf
from graftio.formats.link_record import GgufOptions, LinkRecord, read_record
from graftio.models.gguf_model import GgufModel
from graftio.models.host import Host
from graftio.models.thin_host import for_thin_layers
from graftio.outputs import atomic_file, require_apart, scratch_folder
from graftld.adapters import merged
from graftld.grow.target import CHECKPOINT
from graftld.plan import Plan, plan_link
from graftld.rehearsal import rehearse
from graftld.rules import Named
from graftld.summaries import print_notes, summary
from graftld.writers import modelfile as modelfiles
from graftld.writers.folder import write_folder
from graftld.writers.gguf_file import write_gguf
from graftld.writers.gguf_target import target_for
from graftld.writers.gguf_types import QUANTS

__all__ = ["GraftError", "LinkRecord", "Plan", "link", "linked_in", "print_notes", "summary"]


def link(
    deltas: Delta | str | Path | Sequence[Delta | str | Path],
    model: str | Path | Host | None,
    output: str | Path | None,
    *,
    priority: Sequence[str] = (),
    undo: Sequence[str] = (),
    quant: str | None = None,
    uniform: bool = False,
    gguf: bool = False,
    adapter: str | Path | None = None,
    modelfile: bool = False,
    keep_going: bool = False,
    wide: bool = False,
) -> Plan:
    """Add `deltas` to a model and take the grafts in `undo` out of it.

    `model` and `output` are each a folder or a `.gguf` file. With no `output`, nothing is written,
    and `gguf` says which to plan for. With no `model`, it is the one that the first delta names.
    A PEFT `adapter` is merged into the base first. With `modelfile`, a GGUF file gets one for
    Ollama beside it. A test that fails on the link is an error, unless `keep_going`.
    With `wide`, a quantised file keeps its embedding and its new layers in 16 bits.
    """
    gguf = gguf or (output is not None and is_gguf(output))
    if quant is not None and (quant := quant.lower()) not in QUANTS:
        raise GraftError(
            f"graftld cannot write the type `{quant}`", fix=f"use one of {', '.join(QUANTS)}"
        )
    if quant and not gguf:
        raise GraftError("--quant applies only to GGUF", fix="name an output that ends in .gguf")
    if modelfile and not gguf:
        raise GraftError(
            "a Modelfile goes with a GGUF file", fix="name an output that ends in .gguf"
        )
    if output is not None and is_delta(output):
        fix = "name a folder, or a file that ends in .gguf"
        raise GraftError("a name that ends in .gdelta is a delta, not a model", str(output), fix)
    deltas = [deltas] if isinstance(deltas, Delta | str | Path) else deltas
    named = _read(deltas)
    if model is None and not named:
        raise GraftError("no model is named", fix="pass --model")
    host = Host.find(model or named[0][1].measured["model"])
    if output is not None and not (named or undo or gguf or adapter or host.record):
        raise GraftError("there is nothing to link", fix="name a .gdelta, or a linked model")
    if output is not None:
        paths = [delta for delta in deltas if not isinstance(delta, Delta)]
        require_apart(Path(output), [host.checkpoint.path, *paths])
    with ExitStack() as stack:
        if adapter is not None:
            if output is None or host.record:
                fix = "pass the base as --model, every delta, and -o"
                raise GraftError("an adapter is merged into a base, before any link", fix=fix)
            require_apart(Path(output), [Path(adapter)])
            host, named = _adapted(
                host, named, Path(adapter), stack.enter_context(scratch_folder())
            )
        options = GgufOptions(quant=quant, uniform=uniform, wide=wide)
        gguf = gguf or (output is None and isinstance(host.checkpoint, GgufModel))
        if not gguf and isinstance(host.checkpoint, GgufModel):
            fix = "name an output that ends in .gguf"
            raise GraftError("a GGUF file can be linked only into another", str(output), fix)
        if gguf and not uniform and (named or {d.program.name for d in host.deltas} - {*undo}):
            host = for_thin_layers(host)
        target = target_for(host, options) if gguf else CHECKPOINT
        plan = plan_link(host, named, priority, undo, target)
        if not keep_going and (named or priority or not undo):
            raise_all([finding for finding in plan.findings if finding.severity == "error"])
        if output is not None:
            plan.rehearsal = list(rehearse(plan))
            raise_all([fault for fault in plan.rehearsal if fault.severity == "error"])
        replaced = _programs_in(Path(output)) if output is not None else set()
        if output is not None and gguf:
            beside = modelfiles.modelfile_beside(Path(output)) if modelfile else None
            plan.written = write_gguf(plan, Path(output), options)
            if beside:
                with atomic_file(beside, kinds.MODELFILE) as scratch:
                    text = modelfiles.modelfile(Path(output), host.checkpoint.vocabulary)
                    scratch.write_text(text, "utf-8")
        elif output is not None:
            plan.written = write_folder(plan, Path(output))
        _ = plan.record  # while a merged base is still there
    if gone := sorted(replaced - {delta.program.name for delta in plan.deltas}):
        message = f"it held {', '.join(gone)}, which the new link does not have"
        note(f"{message}; to add to a model, pass it as --model", Location(str(output)))
    return plan


def linked_in(model: str | Path) -> tuple[LinkRecord, list[Delta]]:
    """The record and the deltas of a linked folder or GGUF file."""
    if is_gguf(model):
        record, deltas = gguf_record.linked_in(gguf_record.open_gguf(Path(model)), str(model))
    elif (host := Host.find(model)).record:
        record, deltas = host.record, host.deltas
    else:
        raise GraftError(f"{model} holds no graft", fix="name a delta or a linked model")
    return record, list(map(with_program, deltas))


def _programs_in(output: Path) -> set[str]:
    with suppress(GraftError):
        if output.is_dir():
            return {entry["name"] for entry in read_record(output)["programs"]}
        if output.is_file():
            record, _ = gguf_record.linked_in(gguf_record.open_gguf(output), str(output))
            return {entry["name"] for entry in record["programs"]}
    return set()


def _adapted(
    base: Host, deltas: Sequence[Named], adapter: Path, scratch: Path
) -> tuple[Host, list[Named]]:
    """New layers do not depend on the host's weights, so their deltas serve the merged model."""
    host = merged(base, adapter, scratch)

    def moved(delta: Delta) -> Delta:
        is_for_base = delta.target["weights_sha256"] == base.weights_sha256
        if not (isinstance(delta.program, GrowProgram) and is_for_base):
            return delta
        source_in(delta).require_weights(host.name, [host.weights_sha256])
        target = delta.target | {"weights_sha256": host.weights_sha256}
        measured = delta.measured | {"model": host.name}
        return replace(delta, target=target, measured=measured, stored=None)

    return host, [(file, moved(with_program(delta))) for file, delta in deltas]


def _read(deltas: Sequence[Delta | str | Path]) -> list[Named]:
    named: list[Named] = []
    problems: list[Diagnostic] = []
    for delta in deltas:
        try:
            if isinstance(delta, Delta):
                named.append((f"{delta.program.name}.gdelta", delta))
            else:
                named.append((display_name(delta), read_delta(delta)))
        except GraftError as error:
            problems += error.diagnostics
    raise_all(problems)
    return named
