"""The channels that say which of a table's sayings is to begin."""

from __future__ import annotations

from collections.abc import Sequence

from graftcore.linear import Linear
from graftrt.codes import Code
from graftrt.wiring import TRIT, Wiring


class Picks:
    """A saying is a flag, and then its code."""

    def __init__(self, wiring: Wiring, count: int) -> None:
        self._wiring, self._code = wiring, Code(range(count))
        self.now, self.has_more = self.lanes("pick"), wiring.channel("pick has more")

    def lanes(self, stem: str) -> list[Linear]:
        return [self._wiring.channel(stem), *self._wiring.several(stem, self._code.width, TRIT)]

    def write(self, number: int, lanes: Sequence[Linear]) -> Linear:
        return lanes[0] + self._code.write(number, lanes[1:])

    def matches(self, number: int, lanes: Sequence[Linear]) -> Linear:
        return self._code.matches(number, lanes[1 : 1 + self._code.width])
