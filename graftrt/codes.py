"""Short codes that stand for one of many things in a few channels."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from itertools import combinations, count, product
from math import comb
from typing import Generic, TypeVar

from graftcore.linear import Linear, dot

T = TypeVar("T", bound=Hashable)
V = TypeVar("V", bound=Hashable)
Branch = tuple[int, ...]  # the first signs of a code
Change = tuple[Branch, V, V]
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


class Tree(Generic[T]):
    """Signs that count the things in order, so that one neuron knows any aligned run of them."""

    def __init__(self, things: Iterable[T]) -> None:
        ordered = list(dict.fromkeys(things))
        self.width = (len(ordered) - 1).bit_length()
        self.points = dict(zip(ordered, product((1, -1), repeat=self.width), strict=False))

    def holds(self, branch: Branch, sources: Sequence[Linear]) -> Linear:
        """1 if `sources` hold a code that begins so; at most 0 for another code."""
        return (dot(sources[: len(branch)], branch) - len(branch)) * 0.5 + 1

    def changes(self, values: Sequence[V], cost: Callable[[V], int], none: V) -> list[Change[V]]:
        """The cheapest way to give each thing its value, from `none`.

        A change gives a branch a new value in the place of the one that it had from above.
        """

        @cache
        def best(branch: Branch, first: int, old: V) -> tuple[int, list[Change[V]]]:
            size, options = 2 ** (self.width - len(branch)), []
            own = dict.fromkeys(values[first : first + size])
            for new in dict.fromkeys([old] * (len(own) != 1) + [*own]):
                price, found = 0, list[Change[V]]()
                if new != old:
                    price, found = cost(new) + cost(old), [(branch, old, new)]
                for sign, start in ((1, first), (-1, first + size // 2)) if len(own) > 1 else ():
                    more, below = best((*branch, sign), start, new)
                    price, found = price + more, found + below
                options.append((price, found))
            return min(options, key=lambda option: option[0])

        return best((), 0, none)[1]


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
