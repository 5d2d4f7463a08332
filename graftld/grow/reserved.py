"""The new columns that are never cleared for another channel."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations_with_replacement, count
from math import isqrt

from graftcore.families import Shape
from graftcore.linear import ONE
from graftld.grow.exact_blocks import block_of
from graftld.grow.scales import embedding_factor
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

    Each block of a quantised embedding has one scale. So no table shares one with the voice or the
    ballast, which take the last blocks. Every 32 columns have a constant or ballast as their pilot.
    """
    if width <= host.width or (target.rounds_embedding(host) and not embedding_factor(width)):
        return None
    constants = {ONE: host.width, ONE_LOW: host.width + 1}
    if target.table_type:
        ballast = _in_blocks(width, target.table_type)
        loud = min(ballast) // BLOCK * BLOCK
        pilots = range(host.width + 2, loud, BLOCK)
        constants |= {f"pilot {number}": column for number, column in enumerate(pilots)}
    else:
        sizes = _powers(width) if target.rounds_embedding(host) else _squares(width)
        ballast, loud = dict(enumerate(sizes, width - len(sizes))), width
    end = min(ballast)
    voice = dict(zip(circuit.voice, range(end - len(circuit.voice), end), strict=True))
    taken = {*ballast, *constants.values(), *voice.values()}
    free = [column for column in range(host.width, width) if column not in taken]
    if len(free) <= len(circuit.carried) or end - len(voice) < host.width + 2:
        return None
    columns = constants | voice | {name: free.pop() for name in circuit.carried}
    return Reserved(columns, [*constants], ballast, free, sum(column < loud for column in free))


def _in_blocks(width: int, kind: str) -> dict[int, int]:
    """The first of the ballast ends the voice's block, and is small enough to share its scale."""
    if kind == "Q8_0":
        sizes = _squares(width)
        if sizes[0] > _MAX_BESIDE_VOICE or not sizes[1:]:
            sizes = (1, *_squares(width - 1))
        return {width - BLOCK - 1: sizes[0]} | dict(enumerate(sizes[1:], width - len(sizes) + 1))
    for ones in count(1):  # with so few levels, each takes 32 columns of its own
        sizes = (1,) * ones + _squares(width - ones)
        if not len(sizes) * BLOCK % block_of(kind):
            return {width - 1 - BLOCK * n: size for n, size in enumerate(reversed(sizes))}
    raise AssertionError("some number of ones does")


def _powers(number: int) -> tuple[int, ...]:
    """As `_squares`, with powers of two."""
    root = min(1 << (isqrt(number).bit_length() - 1), _MAX_BALLAST // 2 + 1) if number else 0
    return (*_powers(number - root * root), root) if root else ()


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
