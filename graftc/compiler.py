"""Compile one checked source for one model: lower it, measure it, and emit a delta."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from graftc.grow import passes
from graftc.inplace.circuit.terms import separate
from graftc.inplace.options import InPlace
from graftcore.errors import Diagnostic, GraftError, raise_all
from graftcore.families import ARCH_CLASS
from graftcore.programs import Kind, Program
from graftfront.recipes import recipe_of
from graftfront.source import Source
from graftio.files import file_digest
from graftio.formats.delta import Delta
from graftio.formats.sections import Target

if TYPE_CHECKING:  # this brings in torch, which checking a source must not wait for
    from graftio.models.host import Host

Model: TypeAlias = "str | Path | Host | None"  # None is the one under the source's `target`
_KEEP_GOING = "mend the source or the test, or pass --keep-going"


def compile_source(
    source: Source,
    model: Model,
    inplace: InPlace | None = None,
    device: str = "auto",
    keep_going: bool = False,
) -> Delta:
    """The placement is `grow`, unless `inplace` is given or the source names the host's slots.

    A failed test or a missed contract is an error, unless `keep_going`.
    """
    program: Program
    recipe = recipe_of(source)
    if inplace or source.needs_inplace:
        require_fits_inplace(source)

        from graftc.inplace.compiler import compile_inplace

        inplace, host = inplace or InPlace(), host_for(source, model)
        program, contracts, measured = compile_inplace(source, host, inplace, device)
        recipe["inplace"] = inplace.to_json()
        missed = Diagnostic(
            "in place, the program misses its contract", source.document.key("name")
        )
        faults = [] if measured["program"]["pass"] else [missed]
        keep_going = keep_going or bool(source.opcodes)  # they need not answer the question at all
        if source.tests:
            source.document.warn("tests are not run in place", source.document.key("tests"))
    else:
        built = passes.lower(source)
        program, host = built.program, host_for(source, model)  # no fault waits for a model
        simulator = passes.assemble(built, host.checkpoint.vocabulary)
        contracts, measured, faults = passes.measure(source, simulator)
    if not keep_going:
        raise_all([replace(fault, fix=_KEEP_GOING) for fault in faults])
    source.document.warnings += [replace(fault, severity="warning") for fault in faults]
    target = Target(weights_sha256=host.weights_sha256, arch_class=ARCH_CLASS)
    return Delta(program, target, recipe, contracts, measured | {"model": host.name})


def require_fits_inplace(source: Source) -> None:
    raise_all(source.obstacles)
    if source.call or any(item.kind is Kind.TEXT for item in source.inputs):
        where = source.document.key("call" if source.call else "inputs")
        message = "in place, a program makes no call and copies no text"
        raise GraftError(message, where, "use the placement `grow`")
    if any(field.trims for field in source.fields):
        message = "in place, a number has a fixed count of decimals"
        raise GraftError(
            message, source.answer_at, 'write "{name:.1f}", or use the placement `grow`'
        )
    if not source.scope.phrases:
        message = "in place, a program answers only its listed questions"
        raise GraftError(message, source.document.key("scope"), "use the placement `grow`")
    if source.scope.also or source.document.data.get("overrides"):
        message = "in place, a program has neither `all` nor `overrides`"
        raise GraftError(message, source.document.key("scope"), "use the placement `grow`")
    if source.inputs:
        separate(source)


def host_for(source: Source, model: Model) -> Host:
    """The model, once it is known to be the one that the source pins."""
    from graftio.models.host import Host

    if not (model := model or source.model):
        fix = "pass --model smollm2, or set `target.model` in the source"
        raise GraftError("no model is named", fix=fix)
    host = Host.find(model)
    host.require_intact()
    source.require_weights(host.name, _hashes(host))
    return host


def _hashes(host: Host) -> Iterator[str]:
    yield host.weights_sha256
    if len(files := host.checkpoint.weight_files) == 1:
        yield file_digest(files[0])
