"""The new columns that are never cleared for another channel."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations_with_replacement, count
from math import isqrt

from graftcore.families import Shape
from graftcore.linear import ONE
from graftld.grow.target import BLOCK, Target
from graftrt.wiring import Wiring

ONE_LOW = "one (low part)"  # a second constant, so that a bias can have 16 bits
_MAX_BALLAST = 63  # in one column, so that float16 holds it
_MAX_BESIDE_VOICE = 15  # one block of q8_0 holds both the voice's codes and this


@dataclass(frozen=True)
class Reserved:
    columns: dict[str, int]  # the voice, what rows read, and the constants
    constants: list[str]  # these are 1 at every token
    ballast: dict[int, int]  # column: whole number; their squares add up to the width
    free: list[int]  # all others
    tables: int  # so many of the first of those can have a table


def reserve(circuit: Wiring, host: Shape, target: Target, width: int) -> Reserved | None:
    """The constants come first, and the ballast last. None if there is no room.

    In 8 bits each block has one scale. So no table shares one with the voice or the ballast, which
    take the last two, and every block has a constant or some ballast as its pilot.
    """
    if width <= host.width:
        return None
    sizes = _squares(width)
    if target.is_bytewise and (sizes[0] > _MAX_BESIDE_VOICE or not sizes[1:]):
        sizes = (1, *_squares(width - 1))
    places, end = [*range(width - len(sizes), width)], width - len(sizes)
    constants = {ONE: host.width, ONE_LOW: host.width + 1}
    if target.is_bytewise:
        places[0] = end = width - BLOCK - 1
        pilots = range(host.width + 2, width - 2 * BLOCK, BLOCK)
        constants |= {f"pilot {number}": column for number, column in enumerate(pilots)}
    voice = dict(zip(circuit.voice, range(end - len(circuit.voice), end), strict=True))
    taken = {*places, *constants.values(), *voice.values()}
    free = [column for column in range(host.width, width) if column not in taken]
    if len(free) <= len(circuit.carried) or end - len(voice) < host.width + 2:
        return None
    columns = constants | voice | {name: free.pop() for name in circuit.carried}
    tables = sum(column < width - 2 * BLOCK * target.is_bytewise for column in free)
    return Reserved(columns, [*constants], dict(zip(places, sizes, strict=True)), free, tables)


def _squares(number: int) -> tuple[int, ...]:
    """A few whole numbers whose squares add up to `number`, the smallest first."""
    if number > _MAX_BALLAST**2:
        return *_squares(number - _MAX_BALLAST**2), _MAX_BALLAST
    for size in count():
        for some in combinations_with_replacement(range(1, isqrt(number) + 1), size):
            rest = number - sum(root * root for root in some)
            if rest > 0 and isqrt(rest) ** 2 == rest:
                return (*some, isqrt(rest))
    raise AssertionError("four always do")
