"""Short codes that stand for one of many things in a few channels."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from functools import cache
from itertools import combinations, count
from math import comb, isqrt
from typing import Generic, TypeVar

import numpy as np

from graftcore.linear import Linear, dot

T = TypeVar("T", bound=Hashable)
Point = tuple[int, ...]

EXACT_NORM = 4000  # coordinates up to 63: exact in bfloat16, even when two are subtracted
TOLERANT_NORM = 6  # a match still leads when each coordinate is off by a few percent


class Code(Generic[T]):
    """Whole-number points on one sphere: a dot product alone tells a match from all else."""

    def __init__(self, things: Iterable[T], max_norm: int = EXACT_NORM, counted: int = 0) -> None:
        """The first `counted` things get 0, 1, 2… as their first coordinate."""
        ordered = list(dict.fromkeys(things))
        self.norm, points = _sphere(len(ordered), max_norm, counted)
        self.width = len(points[0])
        self.points = dict(zip(ordered, points, strict=False))

    def write(self, thing: T, targets: Sequence[Linear]) -> Linear:
        return dot(targets, self.points[thing])

    def matches(self, thing: T, sources: Sequence[Linear]) -> Linear:
        """1 if `sources` hold the code of `thing`; at most 0 for another code, or for zeros."""
        return dot(sources, self.points[thing]) - self.norm + 1


class Tags(Generic[T]):
    """Bit patterns of which none holds another, so a head can refuse all patterns but one."""

    def __init__(self, things: Iterable[T]) -> None:
        ordered = list(dict.fromkeys(things))
        self.width = next(n for n in count(1) if comb(n, (n + 1) // 2) >= len(ordered))
        subsets = combinations(range(self.width), (self.width + 1) // 2)
        self.bits = {
            thing: tuple(int(bit in subset) for bit in range(self.width))
            for thing, subset in zip(ordered, subsets, strict=False)
        }

    def write(self, thing: T, targets: Sequence[Linear]) -> Linear:
        return dot(targets, self.bits[thing])


@cache
def _sphere(needed: int, max_norm: int, counted: int) -> tuple[int, list[Point]]:
    """The fewest dimensions, then the smallest squared radius, with enough points."""
    line = np.bincount(
        np.arange(-isqrt(max_norm), isqrt(max_norm) + 1) ** 2, minlength=max_norm + 1
    )
    counts, width = line, 1
    while True:
        for norm in np.flatnonzero(counts[1:] >= max(needed, 1)) + 1:
            if norm < (counted - 1) ** 2 and counted:
                continue
            points = _points(width, int(norm))
            by_first = {point[0]: point for point in points}
            if all(number in by_first for number in range(counted)):
                first = [by_first[number] for number in range(counted)]
                return int(norm), first + [point for point in points if point not in first]
        counts, width = np.convolve(counts, line)[: max_norm + 1], width + 1


@cache  # most branches are dead ends, and the same ones come up again and again
def _points(width: int, norm: int) -> tuple[Point, ...]:
    root = isqrt(norm)
    if width == 1:
        return tuple(dict.fromkeys([(root,), (-root,)])) if root * root == norm else ()
    firsts = range(root, -root - 1, -1)
    return tuple((n, *rest) for n in firsts for rest in _points(width - 1, norm - n * n))
