"""The inputs at which a formula is most likely to go wrong: thresholds, halves, magnitudes."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator
from fractions import Fraction
from math import ceil, floor, log10

from graftcore.expressions import Expression, walk
from graftcore.programs import MAX_DECIMALS, Formula, Input, Kind, Program, is_whole
from graftlang import lookups, texts, wholes
from graftlang.analysis import INPUT, constant, evaluate, exactly
from graftlang.numbers import as_typed
from graftlang.operations import COMPARISONS, ROUNDINGS
from graftlang.units import base_unit

Point = tuple[Fraction, ...]  # each input's value in its base unit, or as it is held or drawn
MAX_THRESHOLDS = 16
_DIGITS = 12
_TRIES = 8
_BANDS = 4  # of one column
_HALVES, _HALF_TRIES = 3, 300


def edge_cases(program: Formula) -> list[Point]:
    rng = random.Random(program.name)
    count = max((len(_decades(item)) for item in program.inputs), default=1)
    points = [tuple(_draw(item, rng, n) for item in program.inputs) for n in range(count)]
    for difference, slots in list(_thresholds(program))[:MAX_THRESHOLDS]:
        # The largest numbers first: there a threshold needs the most digits.
        for start in [*points[count - 1 :: -1], *(_any(program, rng) for _ in range(_TRIES))]:
            crossings = (_crossing(difference, start, s, program.inputs[s]) for s in slots)
            if found := next(filter(None, crossings), None):
                points += found
                break
    return list(dict.fromkeys(points + _halves(program, rng)))


def written(value: Fraction) -> str:
    whole, part = divmod(abs(round(value * 10**MAX_DECIMALS)), 10**MAX_DECIMALS)
    return f"{'-' * (value < 0)}{whole}.{part:0{MAX_DECIMALS}}".rstrip("0").rstrip(".")


def plain_entry(program: Program, item: Input, value: Fraction) -> str:
    """The line of a prompt that gives an input, with its unit if it could have another."""
    if item.kind is Kind.TEXT:
        return texts.entry(item, int(value))
    if is_whole(item):
        line = wholes.entry(item, int(value))
        return as_typed(line, program) if item.kind is Kind.EXPRESSION else line
    if item.choices:
        return item.choices[int(value)][1][0]
    label = min(item.labels, key=lambda label: label.startswith("{}"))
    form = label if "{}" in label else f"{label}: {{}} {unit_to_state(program, item)}".strip()
    return as_typed(form.replace("{}", written(value)), program)


def unit_to_state(program: Program, item: Input) -> str:
    """The base unit, if the program may ask about a bare number."""
    return base_unit(item) if isinstance(program, Formula) and not program.guesses else ""


def as_read(item: Input, value: Fraction | int) -> float | str:
    """As reports show it."""
    if item.kind is Kind.TEXT:
        return texts.shown(item, int(value))
    if is_whole(item):
        return wholes.shown(item, int(value))
    return item.choices[int(value)][0] if item.choices else float(value)


def _thresholds(program: Formula) -> Iterator[tuple[Callable[[Point], Fraction], list[int]]]:
    """Approximate values have no sharp threshold, so only exact ones count."""
    for sides in (pair for node in walk(program.roots) for pair in _compared(node)):
        if all(side.number.denominator for side in sides):

            def difference(point: Point, pair: tuple[Expression, ...] = sides) -> Fraction:
                values = evaluate(pair, point)
                return Fraction(values[pair[0]] - values[pair[1]])

            slots = [int(node.params[0]) for node in walk(sides) if node.op == INPUT]
            if slots and not any(part.op in ROUNDINGS for part in walk(sides)):
                yield difference, slots


def _compared(node: Expression) -> Iterator[tuple[Expression, Expression]]:
    if node.op in (*COMPARISONS, "min", "max", "clamp"):
        yield from ((node.args[0], other) for other in node.args[1:])
    elif node.op == "row":
        rows, exact = lookups.unpacked(node.params, len(node.args))
        for column, key in list(enumerate(node.args))[exact:]:
            limits = sorted({keys[column] for keys in rows})
            yield from ((key, constant(x)) for x in limits[:: -ceil(len(limits) / _BANDS)])


def _halves(program: Formula, rng: random.Random) -> list[Point]:
    """Of short numbers, at which something that is rounded or printed is exactly a half."""
    scaled = [(f.expr, 10 ** (f.decimals + 2 * f.percent)) for f in program.fields]
    scaled += [(n.args[0], 10 ** n.params[0]) for n in walk(program.roots) if n.op == "nearest"]
    scaled = [(x, scale) for x, scale in scaled if scale % (x.number.denominator or scale)]
    found: list[Point] = []
    for _ in range(_HALF_TRIES * bool(scaled)):
        point = tuple(round(x, rng.randrange(4)) for x in _any(program, rng))
        if all(
            item.kind is not Kind.NUMBER or item.range[0] <= x <= item.range[1]
            for x, item in zip(point, program.inputs, strict=True)
        ):
            values = evaluate((x for x, _ in scaled), point)
            found += [point] * any(values[x] * scale % 1 == 0.5 for x, scale in scaled)
        if len(found) == _HALVES:
            break
    return found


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
    if item.kind is not Kind.NUMBER:
        return Fraction(1)
    whole = floor(log10(max(1, *map(abs, item.range)))) + 1
    return Fraction(1, 10 ** max(0, min(MAX_DECIMALS, _DIGITS - whole)))


def _decades(item: Input) -> list[tuple[Fraction, Fraction]]:
    if item.choices:
        return [(Fraction(index), Fraction(index)) for index in range(len(item.choices))]
    if item.kind is Kind.TEXT:
        return [(Fraction(value), Fraction(value)) for value in texts.hard_values(item)]
    if is_whole(item):
        return [(Fraction(value), Fraction(value)) for value in wholes.hard_values(item)]
    low, high = map(exactly, item.range)
    cuts = [
        sign * Fraction(10) ** power
        for power in range(-2 * (item.kind is Kind.NUMBER), _DIGITS)
        for sign in (1, -1)
    ]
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
