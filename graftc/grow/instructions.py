"""The instructions that a source expands to: those of the releases, and those of 0.3."""

from __future__ import annotations

from graftc.front.source import Source
from graftreleased.float32.compiler import instructions as released
from graftreleased.float32.compiler.instructions import SPLIT as SPLIT
from graftreleased.float32.compiler.instructions import Instruction as Instruction


def expand(source: Source) -> list[Instruction]:
    entries = released.expand(source)
    anchor, flag = (next(e for e in entries if e["id"] == name) for name in ("anchor", "flag"))
    if source.likeness:
        anchor["params"] = {"examples": sum(map(len, source.likeness.examples))}
        anchor["contract"]["claim"] = "each example sets the program off, and no `not` does"
    elif not source.scope.phrases:
        anchor["contract"]["claim"] = "on at the header of every answer"
    if not source.scope.phrases:
        flag["contract"]["claim"] = "the current turn alone decides"
    return entries
