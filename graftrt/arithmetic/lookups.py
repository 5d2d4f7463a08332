"""Find a row of a table by its keys, with one neuron for each box of digits that leads to it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import product

from graftcore.linear import TRUE, ZERO, Linear, total
from graftcore.opcodes import Neuron
from graftlang.algebra import Unbounded
from graftrt.arithmetic.machine import MAX_NEURONS, Machine
from graftrt.arithmetic.numbers import Limb, Number, literal

Span = tuple[int, int]  # both ends are inside
_NOISE = 1e-6


@dataclass(frozen=True)
class Key:
    """A whole number of at least 0."""

    digits: list[Limb]  # plain, and highest first
    is_valid: Linear = TRUE


class Selector:
    """At most one of its neurons fires, and that writes its row's value in every column."""

    def __init__(
        self,
        machine: Machine,
        keys: Sequence[Key],
        regions: Iterable[tuple[int, Sequence[Span]]],
        otherwise: int,
    ) -> None:
        """`otherwise` is the row for keys outside all regions."""
        self._machine, self._otherwise = machine, otherwise
        steps = [[_Steps(machine, limb) for limb in key.digits] for key in keys]
        self._bank, self._rows = machine.bank("look up"), list[int]()
        self._columns: dict[tuple[Fraction, ...], Number] = {}
        valid = [key.is_valid for key in keys]
        for row, spans in regions:
            for boxes in product(
                *(_boxes(*s, len(own)) for s, own in zip(spans, steps, strict=True))
            ):
                conditions = [
                    digit.within(*span)
                    for own, box in zip(steps, boxes, strict=True)
                    for digit, span in zip(own, box, strict=True)
                ]
                if all(conditions):
                    missing = total(1 - c for c in (*conditions, *valid))
                    self._bank.neurons.append(Neuron(1 - 2 * missing, 1 + 2 * missing, ZERO))
                    self._rows.append(row)
            if len(self._rows) > MAX_NEURONS:
                raise Unbounded(f"this table needs more than {MAX_NEURONS:,} neurons")

    def column(self, values: Sequence[Fraction]) -> Number:
        if (key := tuple(values)) not in self._columns:
            self._columns[key] = self._column(key)
        return self._columns[key]

    def _column(self, values: Sequence[Fraction]) -> Number:
        digits = {
            value: {place: limb.low for place, limb in literal(value, is_plain=True).limbs}
            for value in set(values)
        }
        usual, limbs, names = digits[values[self._otherwise]], [], {}
        for place in sorted({place for own in digits.values() for place in own}):
            levels, base = {own.get(place, 0) for own in digits.values()}, usual.get(place, 0)
            low, high, register = min(levels), max(levels), ZERO
            if low < high:
                register = self._machine.register(low - base, high - base)
                names[place] = register.channels[0]
            limbs.append((place, Limb(register + base, low, high, _NOISE)))
        writes = {
            value: Linear({name: own.get(p, 0) - usual.get(p, 0) for p, name in names.items()})
            for value, own in digits.items()
        }
        self._bank.neurons = [
            replace(neuron, down=neuron.down + writes[values[row]])
            for neuron, row in zip(self._bank.neurons, self._rows, strict=True)
        ]
        return Number(tuple(limbs), float(min(values)), float(max(values)))


class _Steps:
    """For each level, whether a digit has reached it."""

    def __init__(self, machine: Machine, limb: Limb) -> None:
        levels = range(limb.low, limb.high + 1)
        rows = [dict.fromkeys(range(limb.low + 1, level + 1), 1) for level in levels]
        flags = machine.table(limb, limb.low, rows) if rows[1:] else {}
        self._reached = [flags[n].form if n in flags else TRUE * (n <= limb.low) for n in range(11)]

    def within(self, first: int, last: int) -> Linear:
        return self._reached[first] - self._reached[last + 1]


def _boxes(low: int, high: int, count: int) -> Iterator[tuple[Span, ...]]:
    """The numbers from `low` to `high`, as spans for each of `count` digits."""
    low, high = max(low, 0), min(high, 10**count - 1)
    while low <= high:
        free = 0
        while (
            free < count - 1 and not low % 10 ** (free + 1) and low + 10 ** (free + 1) <= high + 1
        ):
            free += 1
        *fixed, first = map(int, f"{low // 10**free:0{count - free}}")
        last = min(9, first + (high + 1 - low) // 10**free - 1)
        yield (*((digit, digit) for digit in fixed), (first, last), *[(0, 9)] * free)
        low += (last + 1 - first) * 10**free
