"""A program's input as the arithmetic sees it: the digits as written, a sign and a unit."""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction

from graftcore.linear import ZERO, Linear
from graftcore.programs import MAX_DECIMALS, NUMERALS, Kind
from graftlang import units
from graftlang.analysis import exactly
from graftrt.arithmetic.machine import Machine
from graftrt.arithmetic.numbers import Limb, Number, exact, literal
from graftrt.gathering.ranges import written_range
from graftrt.gathering.slots import Slot, whole_digits


class Operand:
    def __init__(self, machine: Machine, slot: Slot, program: str) -> None:
        self._machine, self._slot = machine, slot
        self._item = item = slot.users[program]
        self.choices = slot.marks.choices
        self._factors = {f: slot.marks.factors[f] for f in sorted(set(units.factors(item)))}

    @property
    def written(self) -> Number:
        """Plain digits, with no sign."""
        item, slot = self._item, self._slot
        places = range(0 if item.kind is Kind.INTEGER else -MAX_DECIMALS, whole_digits(item))
        forms = {place: slot.digits[place] for place in places}
        default = literal(abs(exactly(item.default or 0)), is_plain=True)
        for place, digit in default.limbs:
            forms[place] = forms.get(place, ZERO) + digit.low * slot.marks.defaulted
        ends = [float(end) for factor in self._factors for end in written_range(item, factor)]
        ends += [] if item.default is None else [item.default]
        limbs = tuple((place, Limb(forms[place], 0, 9)) for place in sorted(forms))
        return Number(limbs, max(min(ends), -max(ends), 0), max(map(abs, ends)))

    @property
    def is_as_written(self) -> bool:
        """It is a number that no unit converts."""
        return self._item.kind in NUMERALS and set(self._factors) == {1}

    @property
    def negative(self) -> Linear:
        item, marks = self._item, self._slot.marks
        if item.range[0] >= 0:
            return ZERO
        return marks.negative + marks.defaulted * ((item.default or 0) < 0)

    def digits(self, first: int, count: int) -> Number:
        """Of an input that is held as a whole number."""
        held, default = list(self._slot.digits.values()), int(self._item.default or 0)
        top = 1 if self._item.kind is Kind.FLAG else 9
        return exact(
            (p - first, Limb(held[p] + default // 10**p % 10 * self._slot.marks.defaulted, 0, top))
            for p in range(first, first + count)
        )

    def by_unit(self, of: Callable[[Fraction], Fraction | float], budget: float) -> Number:
        """A constant that depends on the factor of the unit that was written."""
        cases = [(flag, literal(of(exactly(f)), budget)) for f, flag in self._factors.items()]
        return self._machine.choose(cases)

    def value(self, scale: float, budget: float) -> Number:
        """`scale` times the input, in its base unit."""
        machine, item, number = self._machine, self._item, self.written
        factor = self.by_unit(lambda f: f * Fraction(scale), budget / 3 / (number.largest or 1))
        number = number.truncated(budget / 3 / (factor.largest or 1))
        if negative := self.negative:
            number = machine.choose([(negative, -number), (1 - negative, number)])
        low, high = sorted(scale * end for end in item.range)
        slack = 2e-6 * (len(self._factors) > 1)
        product = machine.multiply(number, factor, budget / 3)
        return product.within(low - slack * abs(low), high + slack * abs(high))
