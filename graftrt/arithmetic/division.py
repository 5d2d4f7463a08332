"""Divide long numbers exactly, several digits at a time and with no comparison on the way.

Both numbers are multiplied until the divisor is 1 - e, for a tiny e. The leading digits of what is
left to divide are then digits of the quotient, and all that they leave is their product with e.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from math import floor

from graftcore.linear import TRUE, Linear, total
from graftrt.arithmetic.machine import SMALL, Machine
from graftrt.arithmetic.numbers import Limb, Number, balanced, exact, joined, literal, place_below

_CLOSE = 1e-5  # an e at which another step on it costs more layers than it saves
_NOISE = 3e-4  # more would make each product with such a digit take another carry
_TAIL = 0.67  # all that small digits below a place can come to, in units of that place
_KEYS = range(11 * SMALL[0], 11 * SMALL[-1] + 1)  # two small digits
_LEAST_KEY = 10 + SMALL[0]


@dataclass(frozen=True)
class Divisor:
    digits: Number  # small ones. The first is in the place of the units, and is not 0.
    lead: Linear  # the place that it had
    is_zero: Linear


def gated(machine: Machine, cases: Sequence[tuple[Linear, Number]]) -> Number:
    """The number whose condition is 1, or else 0. The others' conditions are at most 0."""
    return machine.choose([*cases, (TRUE, literal(0))])


def small(machine: Machine, number: Number) -> Number:
    """With small digits, fit for a long product. The first is narrowed to what its size allows."""
    *lower, (place, first) = sorted(machine.settle(number, SMALL, _NOISE).digits.items())
    most = floor(number.largest / 10.0**place + _TAIL)
    first = replace(first, low=max(first.low, -most), high=min(first.high, most))
    return number.holding([*lower, *[(place, first)] * bool(most)])


def levels(machine: Machine, value: Linear, among: range) -> dict[int, Linear]:
    """A flag for each value that it may have."""
    flags = machine.table(Limb(value, among[0], among[-1]), among[0], [{n: 1} for n in among])
    return {n: flags[n].form for n in among}


def normalised(machine: Machine, cases: Sequence[tuple[Linear, Number]]) -> Divisor:
    """Of the whole number whose flag is on. All have small digits."""
    leads = []
    for flag, number in cases:
        zeros = {p: levels(machine, x.form, range(-1, 2))[0] for p, x in number.digits.items()}
        for place, is_zero in zeros.items():
            missing = is_zero + total(1 - above for p, above in zeros.items() if p > place)
            kept = number.holding((p, limb) for p, limb in number.limbs if p <= place)
            leads.append((flag - missing, place, kept.shifted(-place)))
    digits = gated(machine, [(holds, own) for holds, _, own in leads])
    lead = machine.count_of(tuple((holds, place) for holds, place, _ in leads))
    return Divisor(digits, lead, 1 - machine.count_of(tuple((holds, 1) for holds, _, _ in leads)))


def quotient(
    machine: Machine, a: Number, b: Divisor, shifts: dict[int, Linear], most: float, decimals: int
) -> Number:
    """`a / b.digits`, times ten to the shift whose flag is on. It must be at most `most`.

    Whatever follows the `decimals` is replaced by a 5.
    """
    a, excess = _prescaled(machine, a, b.digits)
    rest = Number((), -most, most)
    cases = [
        (flag, rest.holding((p + shift, limb) for p, limb in a.limbs if p + shift < rest.top))
        for shift, flag in shifts.items()
    ]
    size, found = 1.01 * most, literal(0)
    rest = gated(machine, cases)
    # The true quotient is `found + rest / (1 - excess)` throughout.
    while size > 0.99 * 10.0**-decimals:
        cut = max(place_below(size * excess.largest), -decimals)
        block, rest, size = _step(machine, rest.within(-size, size), excess, cut)
        found += block
    below, is_zero = machine.sign(rest)
    half = exact([(-decimals - 1, Limb(5 - 10 * below - 5 * is_zero, -5, 5))])
    return (machine.settle(found.within(-most, most), SMALL) + half).within(-most, most)


def _step(machine: Machine, rest: Number, excess: Number, cut: int) -> tuple[Number, Number, float]:
    """Its digits from `cut` up, then `rest - those * (1 - excess)`, and a bound on that."""
    tail = _TAIL * 10.0**cut
    most = rest.largest + tail
    block = Number(tuple(entry for entry in rest.limbs if entry[0] >= cut), -most, most)
    owed, size = machine.multiply(block, excess), tail + most * excess.largest
    lowest = min(place for place, _ in owed.limbs)
    touched = [*owed.limbs, *(entry for entry in rest.limbs if lowest <= entry[0] < cut)]
    settled = small(machine, Number(tuple(touched), -size, size))
    untouched = (entry for entry in rest.limbs if entry[0] < lowest)
    return block, settled.holding([*untouched, *settled.limbs]), size


def _prescaled(machine: Machine, a: Number, b: Number) -> tuple[Number, Number]:
    """`a` and e, such that the quotient is `a / (1 - e)`. Each step about squares e."""
    guess, size = _reciprocal(machine, b)
    excess = literal(1) - machine.multiply(b, guess)
    excess = small(machine, excess.within(-size, size))
    a = small(machine, machine.multiply(a, guess))
    while size > _CLOSE:
        block, excess, size = _step(machine, excess, excess, place_below(size**2))
        a = small(machine, a + machine.multiply(a, block))
    return a, excess


def _reciprocal(machine: Machine, b: Number) -> tuple[Number, float]:
    """From its first two digits, and with how far from 1 their product can be."""
    rows: list[dict[Hashable, int]] = []
    worst = most = 0.0
    for key in _KEYS:
        hundredths = round(Fraction(1000, key)) if abs(key) >= _LEAST_KEY else 0
        rows.append(dict(balanced(hundredths, -2)))
        if hundredths:
            worst = max(worst, *(abs(1 - (key + x) * hundredths / 1000) for x in (-_TAIL, _TAIL)))
            most = max(most, abs(hundredths) / 100)
    columns = machine.table(joined([b.digits[0].times(10), b.digits[-1]]), _KEYS[0], rows)
    return Number(tuple(sorted(columns.items())), -most, most), worst
