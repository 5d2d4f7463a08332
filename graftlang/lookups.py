"""Which row of a table has some keys.

A `row` operation's parameters are how many of its last keys are bands, and then each row's keys.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any

Keys = tuple[Fraction, ...]
Band = tuple[Fraction | None, Fraction]  # above the first, if there is one, and up to the second


def packed(rows: Sequence[Keys], bands: int) -> list[Fraction]:
    return [Fraction(bands), *(key for keys in rows for key in keys)]


def unpacked(params: Sequence[Fraction], width: int) -> tuple[list[Keys], int]:
    """The rows, and how many of their first keys must be met exactly."""
    bands, count = int(params[0]), (len(params) - 1) // width
    if not 0 <= bands <= width or not count or count * width != len(params) - 1:
        raise ValueError("its table is not whole")
    return [tuple(params[1 + n * width : 1 + (n + 1) * width]) for n in range(count)], width - bands


def row_of(given: Sequence[Any], params: Sequence[Fraction]) -> int:
    """Of the rows that fit, the one with the smallest bands. With none, the number of rows."""
    rows, exact = unpacked(params, len(given))
    fitting = (
        (keys, place)
        for place, keys in enumerate(rows)
        if keys[:exact] == tuple(given[:exact])
        and all(value <= limit for value, limit in zip(given[exact:], keys[exact:], strict=True))
    )
    return min(fitting, default=((), len(rows)))[1]


def regions(rows: Sequence[Keys], exact: int) -> Iterator[tuple[int, Keys, tuple[Band, ...]]]:
    """The same as boxes that do not overlap: each with its row and its exact keys."""
    groups: dict[Keys, list[tuple[Keys, int]]] = {}
    for place, keys in enumerate(rows):
        groups.setdefault(keys[:exact], []).append((keys[exact:], place))
    for keys, group in groups.items():
        yield from ((place, keys, bands) for place, bands in _bands(sorted(group), 0))


def _bands(rows: list[tuple[Keys, int]], column: int) -> Iterator[tuple[int, tuple[Band, ...]]]:
    below: Fraction | None = None
    if column == len(rows[0][0]):
        yield rows[0][1], ()
    elif column == len(rows[0][0]) - 1:
        for limits, place in rows:
            if below is None or limits[column] > below:
                yield place, ((below, limits[column]),)
                below = limits[column]
    else:
        for limit in sorted({limits[column] for limits, _ in rows}):
            fitting = [row for row in rows if row[0][column] >= limit]
            yield from ((n, ((below, limit), *rest)) for n, rest in _bands(fitting, column + 1))
            below = limit
