"""From a checked source to a program. Nothing here needs a model."""

from __future__ import annotations

from dataclasses import dataclass

from graftc.front.source import Source
from graftcore.contracts import RELATIVE_PROMISE
from graftcore.errors import GraftError, raise_all
from graftcore.hashing import digest
from graftcore.programs import Import
from graftio.formats.lowered import Lowered
from graftreleased.float32.compiler.arithmetic import Arithmetic, lower_answer


@dataclass(frozen=True)
class Build:
    source: Source
    arithmetic: Arithmetic
    program: Lowered


def build(source: Source) -> Build:
    raise_all(source.obstacles)
    if source.opcodes:
        message = "a source of opcodes has a meaning only on a model's own weights"
        raise GraftError(message, source.document.key("instructions"), "compile it with --model")
    reused = [(item, build(item.origin)) for item in source.borrowed if item.status == "REUSED"]
    settled = {source.lets[i.symbol]: origin.arithmetic.lowering.quality for i, origin in reused}
    arithmetic = lower_answer(source, settled)
    exports = {name: _symbol(source, arithmetic, name) for name in source.lets}
    for item, origin in reused:
        if (
            not exports[item.symbol][1]
            or exports[item.symbol] != origin.program.exports[item.symbol]
        ):
            raise GraftError(
                f"`{item.symbol}` cannot be REUSED: {item.origin.name} computes it with other "
                "neurons than this program would, or one of the two does not use it",
                item.where,
                "write `status: REFIT`",
            )
    for field, strain in arithmetic.strains.items():
        if strain > 1:
            worst = arithmetic.lowering.value(field.expr).worst
            source.document.warn(
                f"`{field.name}` is not proven to its last digit or {RELATIVE_PROMISE:.2%}: over "
                f"these ranges its error is bounded only by {worst:.2g}",
                source.where(field.name),
            )
    imports = [
        Import(
            item.origin.name, item.origin.version, item.symbol, item.status, *exports[item.symbol]
        )
        for item in source.borrowed
    ]
    program = Lowered(
        source.name,
        source.version,
        source.scope,
        arithmetic.answer,
        arithmetic.steps,
        inputs=tuple(source.inputs),
        imports=tuple(imports),
        exports=exports,
    )
    return Build(source, arithmetic, program)


def _symbol(source: Source, arithmetic: Arithmetic, name: str) -> tuple[str, str]:
    """Digests of what a definition means, and of the neurons that compute it."""
    behind = source.behind(name)
    formulas = sorted(
        (n, "".join(text.split())) for n, text in source.formulas.items() if n in behind
    )
    inputs = sorted(repr(item) for item in source.inputs if item.name in behind)
    return digest([formulas, inputs])[:16], arithmetic.fingerprint(source.lets[name])
