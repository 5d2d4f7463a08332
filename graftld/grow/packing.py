"""Choose how many query heads share a key-value head, where each layer may have its own number."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from graftcore.linear import ZERO
from graftcore.opcodes import Fetch

_MAX_GROUP = 8  # which engines' fast kernels go up to


def packed(parts: Sequence[Fetch], head_dim: int) -> tuple[list[Fetch], int]:
    """A fetch for each key-value head, and the query heads of each, so that all are fewest."""
    fetches: list[Fetch] = []
    for part in parts:
        joined = ((n, both) for n, own in enumerate(fetches) if (both := _joined(own, part)))
        place, fetch = next(
            ((n, both) for n, both in joined if len(both.values) <= head_dim), (len(fetches), part)
        )
        fetches[place : place + 1] = [fetch]

    def split(size: int) -> list[Fetch]:
        return [
            replace(fetch, heads=fetch.heads[first : first + size])
            for fetch in fetches
            for first in range(0, len(fetch.heads), size)
        ]

    size = min(range(1, _MAX_GROUP + 1), key=lambda size: len(split(size)) * (1 + size))
    return split(size), size


def _joined(one: Fetch, other: Fetch) -> Fetch | None:
    """If they are parts of one fetch."""
    if replace(one, values=other.values, heads=other.heads) != other:
        return None
    values, heads = tuple(dict.fromkeys((*one.values, *other.values))), []
    for fetch in (one, other):
        for head in fetch.heads:
            writes = dict.fromkeys(values, ZERO)
            for value, target in zip(fetch.values, head.writes, strict=True):
                writes[value] += target
            heads.append(replace(head, writes=tuple(writes.values())))
    return replace(one, values=values, heads=heads)
