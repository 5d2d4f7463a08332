"""Work out an expression that was read, whichever operators it has.

Every expression is rearranged to fit one fixed circuit: a sum or a product, then another, and then
a division. Its numbers are whole, each with a count of decimals, until the quotient is found.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import product

from graftcore.linear import ZERO, Linear, total
from graftlang import calculations as held
from graftlang.calculations import MAX_DIGITS, Brackets, Operator
from graftrt.arithmetic.division import gated, levels, normalised, quotient, small
from graftrt.arithmetic.machine import SMALL, Machine
from graftrt.arithmetic.numbers import Limb, Number, exact, literal

_SUMS = {Operator.PLUS: 1, Operator.MINUS: -1, Operator.NONE: 1}
_MAX_DECIMALS = MAX_DIGITS - 1
_INNER, _OUTER = "inner", "outer"
_PERCENT = 2  # decimals
# The divisor's decimals, less the place of its first digit and the dividend's decimals.
_SHIFTS = range(-3 * _MAX_DECIMALS - 2 * _PERCENT, _MAX_DECIMALS + 1)

Plan = dict[Hashable, int]  # by a part of the circuit, or by a part, a number's index and a sign


@dataclass(frozen=True)
class _Scaled:
    whole: Number
    decimals: Linear
    most_decimals: int = _MAX_DECIMALS


class Worked:
    def __init__(self, machine: Machine, digits: Sequence[Limb]) -> None:
        """`digits` are those that the input is held in."""
        self._machine = machine
        self._numbers = [digits[held.places_of(n)] for n in range(held.NUMBERS)]
        brackets, first, second = (digits[p].form for p in (held.BRACKETS, held.FIRST, held.SECOND))
        plans = [_plan(a, b, c) for c, b, a in product(Brackets, Operator, held.SIGNS)]
        key = first - 1 + len(held.SIGNS) * (second + len(Operator) * brackets)
        columns = machine.table(Limb(key, 0, len(plans) - 1), 0, plans)
        self._plan = {name: column.form for name, column in columns.items()}
        inner = self._combined(_INNER, self._picked("start"), 2 * MAX_DIGITS)
        self._dividend = self._combined(_OUTER, inner, 3 * MAX_DIGITS)
        lone, is_inner = self._picked("divisor"), self._plan["divides by inner"]
        self._divisor = normalised(machine, [(is_inner, inner.whole), (1 - is_inner, lone.whole)])
        self._shift = lone.decimals - self._dividend.decimals - self._divisor.lead
        self._shift += self._count([(is_inner, inner.decimals)], inner.most_decimals)

    @property
    def is_undefined(self) -> Linear:
        """In "a / (b / c)" the circuit divides by b alone."""
        machine, last = self._machine, self._numbers[-1][:MAX_DIGITS]
        hidden = machine.all_of(self._plan["hides a divisor"], 1 - total(x.form for x in last))
        return 1 - machine.all_of(1 - self._divisor.is_zero, 1 - hidden)

    def value(self, decimals: int) -> Number:
        """As `graftlang.calculations.result`."""
        machine, dividend = self._machine, self._dividend.whole
        shifts = levels(machine, self._shift, _SHIFTS)
        return quotient(machine, dividend, self._divisor, shifts, held.LARGEST, decimals)

    def _picked(self, part: str) -> _Scaled:
        """The number that the plan gives to this part of the circuit, or else 0."""
        machine, cases, counts = self._machine, [(self._plan.get((part, 1), ZERO), literal(1))], []
        for index, own in enumerate(self._numbers):
            size = machine.settle(exact(enumerate(own[:MAX_DIGITS])), SMALL)
            plus, minus = (self._plan.get((part, index, sign), ZERO) for sign in (1, -1))
            negative = own[held.NEGATIVE].form
            for flag, number in ((plus, size), (minus, -size)):
                cases += [(flag - negative, number), (flag + negative - 1, -number)] * bool(flag)
            counts.append((plus + minus, own[held.DECIMALS].form))
        return _Scaled(gated(machine, cases), self._count(counts, _MAX_DECIMALS))

    def _count(self, cases: Sequence[tuple[Linear, Linear]], most: int) -> Linear:
        counts = [(flag, exact([(0, Limb(count, 0, most))])) for flag, count in cases]
        return gated(self._machine, counts).digits[0].form

    def _combined(self, stage: str, start: _Scaled, length: int) -> _Scaled:
        """`start` times a factor, or plus a term. The result has `length` digits."""
        machine, factor, term = self._machine, *map(self._picked, (f"{stage} *", f"{stage} +"))
        # In a sum, the one with fewer decimals is shifted to match the other.
        spread = range(-start.most_decimals, _MAX_DECIMALS + 1)
        flags = levels(machine, term.decimals - start.decimals, spread)
        cases = [[(total(flags[n] for n in spread if n * side <= 0), 0)] for side in (1, -1)]
        for n in filter(None, spread):
            cases[n < 0].append((flags[n], abs(n)))
        is_kept = self._plan[f"{stage} keeps"]
        whole = gated(machine, [(f + is_kept - 1, start.whole.shifted(n)) for f, n in cases[0]])
        whole += gated(machine, [(flag, term.whole.shifted(n)) for flag, n in cases[1]])
        whole += machine.multiply(start.whole, factor.whole)
        decimals = start.decimals + factor.decimals + machine.count_of(tuple(cases[0]))
        most = 1.2 * 10.0**length
        return _Scaled(
            small(machine, whole.within(-most, most)),
            decimals + _PERCENT * self._plan[f"{stage} %"],
            start.most_decimals + _MAX_DECIMALS + _PERCENT,
        )


def _plan(first: Operator, second: Operator, brackets: Brackets) -> Plan:
    """The expression is `x inner y`, joined to z by `outer`."""
    is_right = bool(second) and held.starts_right(first, second, brackets)
    inner, outer, (x, y, z) = (second, first, (1, 2, 0)) if is_right else (first, second, (0, 1, 2))
    sign = _SUMS.get(outer, 1)
    pair_sign, z_sign = (sign, 1) if is_right else (1, sign)
    keeps: Plan = {"outer keeps": 1}

    def stage(name: str, operator: Operator, index: int, sign: int = 1) -> Plan:
        if operator in _SUMS:
            return {f"{name} keeps": 1, (f"{name} +", index, sign): 1}
        return {(f"{name} *", index, 1): 1, f"{name} %": operator is Operator.PERCENT_OF}

    def pair(a: int, operator: Operator, b: int, sign: int = 1) -> Plan:
        return {("start", a, sign): 1} | stage(_INNER, operator, b, sign * _SUMS.get(operator, 1))

    def under(index: int) -> Plan:
        return {("outer +", index, 1): 1, "divides by inner": 1}

    def over(index: int) -> Plan:
        return {("divisor", index, 1): 1}

    if inner is not Operator.OVER:
        if outer is Operator.OVER:
            return pair(x, inner, y) | (under(z) if is_right else {**keeps, **over(z)})
        return {
            **pair(x, inner, y, pair_sign),
            **stage(_OUTER, outer, z, z_sign),
            ("divisor", 1): 1,
        }
    if outer in _SUMS:  # x/y + z is (z*y + x) / y
        return pair(z, Operator.TIMES, y, z_sign) | stage(_OUTER, outer, x, pair_sign) | over(y)
    if outer is not Operator.OVER:
        return {**pair(x, outer, z), **keeps, **over(y)}
    if is_right:
        return {**pair(z, Operator.TIMES, y), **keeps, **over(x), "hides a divisor": 1}
    return pair(y, Operator.TIMES, z) | under(x)
