"""The inputs at which a formula is most likely to go wrong: thresholds, and every magnitude."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator
from fractions import Fraction
from math import ceil, floor, log10

from graftcore.expressions import Expression, walk
from graftcore.programs import MAX_DECIMALS, Formula, Input
from graftlang.analysis import INPUT, evaluate, exactly
from graftlang.operations import COMPARISONS

Point = tuple[Fraction, ...]  # each input's value in its base unit, or the index of its choice
MAX_THRESHOLDS = 16
_DIGITS = 12
_TRIES = 8


def edge_cases(program: Formula) -> list[Point]:
    rng = random.Random(program.name)
    count = max(len(_decades(item)) for item in program.inputs)
    points = [tuple(_draw(item, rng, n) for item in program.inputs) for n in range(count)]
    for difference, slots in list(_thresholds(program))[:MAX_THRESHOLDS]:
        # The largest numbers first: there a threshold needs the most digits.
        for start in [*points[count - 1 :: -1], *(_any(program, rng) for _ in range(_TRIES))]:
            crossings = (_crossing(difference, start, s, program.inputs[s]) for s in slots)
            if found := next(filter(None, crossings), None):
                points += found
                break
    return list(dict.fromkeys(points))


def written(value: Fraction) -> str:
    whole, part = divmod(abs(round(value * 10**MAX_DECIMALS)), 10**MAX_DECIMALS)
    return f"{'-' * (value < 0)}{whole}.{part:0{MAX_DECIMALS}}".rstrip("0").rstrip(".")


def _thresholds(program: Formula) -> Iterator[tuple[Callable[[Point], Fraction], list[int]]]:
    """Approximate values have no sharp threshold, so only exact ones count."""
    for node in walk(field.expr for field in program.fields):
        if node.op not in (*COMPARISONS, "min", "max", "clamp"):
            continue
        for other in node.args[1:]:
            sides = node.args[0], other
            if all(side.number.denominator for side in sides):

                def difference(point: Point, pair: tuple[Expression, ...] = sides) -> Fraction:
                    values = evaluate(pair, point)
                    return Fraction(values[pair[0]] - values[pair[1]])

                if not any(part.op == "round" for part in walk(sides)):
                    yield difference, [int(n.params[0]) for n in walk(sides) if n.op == INPUT]


def _crossing(
    difference: Callable[[Point], Fraction], start: Point, slot: int, item: Input
) -> list[Point]:
    """Neighbouring values of one input, on both sides of the threshold and at it."""
    step = _step(item)
    first, last = ceil(exactly(item.range[0]) / step), floor(exactly(item.range[1]) / step)

    def at(steps: int) -> Point:
        return (*start[:slot], steps * step, *start[slot + 1 :])

    low, high = first, last
    is_below = difference(at(low)) < 0
    if first > last or is_below == (difference(at(high)) < 0):
        return []
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if (difference(at(middle)) < 0) == is_below else (low, middle)
    edge = high if is_below else low
    return [at(steps) for steps in (edge - 1, edge, edge + 1) if first <= steps <= last]


def _step(item: Input) -> Fraction:
    whole = floor(log10(max(1, *map(abs, item.range)))) + 1
    return Fraction(1, 10 ** max(0, min(MAX_DECIMALS, _DIGITS - whole)))


def _decades(item: Input) -> list[tuple[Fraction, Fraction]]:
    if item.choices:
        return [(Fraction(index), Fraction(index)) for index in range(len(item.choices))]
    low, high = map(exactly, item.range)
    cuts = [sign * Fraction(10) ** power for power in range(-2, _DIGITS) for sign in (1, -1)]
    ends = sorted({low, high, *(cut for cut in cuts if low < cut < high)})
    return sorted(
        zip(ends, ends[1:] or ends, strict=False), key=lambda pair: abs(pair[0] + pair[1])
    )


def _draw(item: Input, rng: random.Random, number: int) -> Fraction:
    decades, step = _decades(item), _step(item)
    low, high = decades[number % len(decades)]
    first, last = ceil(low / step), floor(high / step)
    return rng.randint(first, max(first, last)) * step


def _any(program: Formula, rng: random.Random) -> Point:
    return tuple(_draw(item, rng, rng.randrange(99)) for item in program.inputs)
