"""Short codes that stand for one of many things in a few channels."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from itertools import combinations, count, product
from math import comb
from typing import Generic, TypeVar

from graftcore.linear import Linear, dot

T = TypeVar("T", bound=Hashable)
MAX_WEIGHT = 5  # noise in a match grows with it


class Code(Generic[T]):
    """Points with `weight` coordinates of 1 or -1: a dot product tells a match from all else."""

    def __init__(self, things: Iterable[T]) -> None:
        ordered = list(dict.fromkeys(things))
        self.width, self.weight = next(
            (width, weight)
            for width in count(1)
            for weight in range(1, min(width, MAX_WEIGHT) + 1)
            if comb(width, weight) * 2**weight >= len(ordered)
        )
        points = (
            tuple(dict(zip(places, signs, strict=True)).get(i, 0) for i in range(self.width))
            for places in combinations(range(self.width), self.weight)
            for signs in product((1, -1), repeat=self.weight)
        )
        self.points = dict(zip(ordered, points, strict=False))

    def write(self, thing: T, targets: Sequence[Linear]) -> Linear:
        return dot(targets, self.points[thing])

    def matches(self, thing: T, sources: Sequence[Linear]) -> Linear:
        """1 if `sources` hold the code of `thing`; at most 0 for another code, or for zeros."""
        return dot(sources, self.points[thing]) - (self.weight - 1)


class Tags(Generic[T]):
    """Bit patterns of which none holds another, so a head can refuse all patterns but one."""

    def __init__(self, things: Iterable[T], max_weight: int = 64) -> None:
        ordered = list(dict.fromkeys(things))
        shapes = ((width, min((width + 1) // 2, max_weight)) for width in count(1))
        self.width, self.weight = next(shape for shape in shapes if comb(*shape) >= len(ordered))
        subsets = combinations(range(self.width), self.weight)
        self.bits = {
            thing: tuple(int(bit in subset) for bit in range(self.width))
            for thing, subset in zip(ordered, subsets, strict=False)
        }

    def write(self, thing: T, targets: Sequence[Linear]) -> Linear:
        return dot(targets, self.bits[thing])
