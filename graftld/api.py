"""What `graftld` does, for Python callers."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from graftc.api import compile_recipe
from graftcore.errors import Diagnostic, GraftError, raise_all
from graftcore.programs import GrowProgram
from graftio.files import display_name
from graftio.formats import gguf_record
from graftio.formats.delta import Delta, read_delta
from graftio.formats.gguf_record import is_gguf
from graftio.models.host import Host
from graftio.outputs import atomic_file, require_apart, scratch_folder
from graftld.adapters import merged
from graftld.libraries import BLOCK, require_known
from graftld.linkmap import render as render_map
from graftld.plan import Plan, plan_link
from graftld.rules import Named
from graftld.writers import modelfile as modelfiles
from graftld.writers.folder import write_folder
from graftld.writers.gguf_file import QUANTS, write_gguf
from graftrt import LIBRARY_VERSION

__all__ = ["Plan", "link", "linked_in", "render_map", "require_known"]


def link(
    deltas: Sequence[Delta | str | Path],
    model: str | Path | Host | None,
    output: str | Path | None,
    *,
    priority: Sequence[str] = (),
    undo: Sequence[str] = (),
    quant: str | None = None,
    uniform: bool = False,
    gguf: bool = False,
    library: int = LIBRARY_VERSION,
    adapter: str | Path | None = None,
    modelfile: bool = False,
    keep_going: bool = False,
) -> Plan:
    """Add `deltas` to a model and take the grafts in `undo` out of it.

    `output` is a folder or a `.gguf` file. With None, nothing is written, and `gguf` says which
    of the two to plan for. With no `model`, it is the one the first delta was compiled for.
    An earlier `library` rebuilds a model that was linked with it. A LoRA `adapter` is merged
    into the base first. With `modelfile`, a GGUF file gets one for Ollama beside it.
    A test of a version 0.3 program that fails on the link is an error, unless `keep_going`.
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
    named = _read(deltas)
    if model is None and not named:
        raise GraftError("no model is named", fix="pass --model")
    host = Host.find(model or named[0][1].measured["model"])
    if output is not None:
        paths = [delta for delta in deltas if not isinstance(delta, Delta)]
        require_apart(Path(output), [host.checkpoint.folder, *paths])
    with ExitStack() as stack:
        if adapter is not None:
            if output is None or host.record:
                fix = "pass the base as --model, every delta, and -o"
                raise GraftError("an adapter is merged into a base, before any link", fix=fix)
            require_apart(Path(output), [Path(adapter)])
            host, named = _adapted(
                host, named, Path(adapter), stack.enter_context(scratch_folder())
            )
        plan = plan_link(host, named, priority, undo, BLOCK if gguf else 1, library)
        if not keep_going and (named or priority):
            raise_all([finding for finding in plan.findings if finding.severity == "error"])
        if output is not None and gguf:
            beside = modelfiles.modelfile_beside(Path(output)) if modelfile else None
            write_gguf(plan, Path(output), quant, uniform)
            if beside:
                with atomic_file(beside) as scratch:
                    text = modelfiles.modelfile(Path(output), host.checkpoint.vocabulary)
                    scratch.write_text(text, "utf-8")
        elif output is not None:
            write_folder(plan, Path(output))
        _ = plan.record  # while a merged base is still there
    return plan


def linked_in(model: str | Path) -> tuple[dict[str, Any], list[Delta]]:
    """The record and the deltas of a linked folder or GGUF file."""
    if is_gguf(model):
        return gguf_record.linked_in(gguf_record.open_gguf(Path(model)), str(model))
    host = Host.find(model)
    if host.record is None:
        raise GraftError(f"{model} holds no graft", fix="name a delta or a linked model")
    return host.record, host.deltas


def _adapted(
    base: Host, deltas: Sequence[Named], adapter: Path, scratch: Path
) -> tuple[Host, list[Named]]:
    """New layers do not depend on the host's weights, so their deltas serve the merged model."""
    host = merged(base, adapter, scratch)

    def moved(delta: Delta) -> Delta:
        is_for_base = delta.target["weights_sha256"] == base.weights_sha256
        is_free = isinstance(delta.program, GrowProgram) and is_for_base
        return compile_recipe(delta.recipe, host) if is_free else delta

    return host, [(file, moved(delta)) for file, delta in deltas]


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
