"""Round numbers, and divide them into a whole quotient and a remainder."""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction

from graftcore.linear import ZERO, Linear, total
from graftlang.algebra import Unbounded
from graftrt.arithmetic.machine import Machine
from graftrt.arithmetic.numbers import Error, Limb, Number, decimal_places, literal, place_below


def unit_of(*numbers: Number) -> Fraction:
    """What their lowest digit stands for, or 1."""
    return Fraction(10) ** min([0, *(place for number in numbers for place, _ in number.limbs)])


def floor(machine: Machine, number: Number, place: int) -> tuple[Number, Number]:
    """Rounded down to `place`, and the plain digits behind that. These have an even offset."""
    least = number.low - number.worst
    offset = literal(0 if least >= 0 else 2 * Fraction(10) ** max(place_below(-least) + 1, place))
    plain = machine.plain(number + offset)
    kept = plain.holding((p, limb) for p, limb in plain.limbs if p >= place)
    low, high = least - 10.0**place, number.high + number.worst
    return Number((kept - offset).limbs, low if least < 0 else max(low, 0), high), plain


def snapped(machine: Machine, number: Number, tolerance: Error) -> Number:
    """Without the digits that its error reaches, so that a true tie is seen as one.

    A bound far above `tolerance` is a loose one, and would make ties of values that differ.
    """
    if not number.worst:
        return number
    lowest = place_below(min(number.worst, 3 * tolerance.absolute) / 0.3) + 1
    return floor(machine, number + literal(Fraction(10) ** lowest / 2), lowest)[0]


def half_to_even(machine: Machine, number: Number, place: int) -> Number:
    result, plain = floor(machine, number + literal(Fraction(10) ** place / 2), place)
    if number.error or place not in plain.digits:
        return result
    is_half = machine.all_of(1 - total(x.form for p, x in plain.limbs if p < place))
    lowered = Limb(-machine.all_of(is_half, is_odd(machine, plain, place)), -1, 0)
    return result.holding([*result.limbs, (place, lowered)])


def is_odd(machine: Machine, plain: Number, place: int) -> Linear:
    if place not in plain.digits:
        return ZERO
    return machine.table(plain.digits[place], 0, [{0: n % 2} for n in range(10)])[0].form


def half_away(machine: Machine, number: Number, place: int) -> Number:
    """Below zero, a hair less than a half is added."""
    half = literal(Fraction(10) ** place / 2, is_plain=True)
    if number.low < 0 and not number.error:
        below, lowest = machine.sign(number)[0], min(p for p, _ in (*number.limbs, *half.limbs))
        half += Number(((lowest, Limb(-below, -1, 0)),), -(10.0**lowest), 0)
    return floor(machine, number + half, place)[0]


def divided_by_constant(machine: Machine, a: Number, b: Fraction) -> tuple[Number, Number]:
    """For `b` above 0. The quotient is found so closely that its floor needs no correction."""
    if decimal_places(1 / b) is not None:
        quotient, plain = floor(machine, machine.multiply(a, literal(1 / b)), 0)
        rest = Number(tuple(entry for entry in plain.limbs if entry[0] < 0), 0, 1)
        return quotient, machine.multiply(rest, literal(b))
    step = float(unit_of(a) / b.numerator)  # every quotient is a multiple of this
    close = machine.multiply(a, literal(1 / b, step / 8 / (a.largest or 1)), step / 8)
    quotient = floor(machine, close + literal(step / 2, step / 8), 0)[0]
    return quotient, a - machine.multiply(quotient, literal(b))


def divided(
    machine: Machine, a: Number, b: Number, estimate: Number, reciprocal: Callable[[], Number]
) -> tuple[Number, Number]:
    """For `b` above 0. The whole number nearest to a close estimate is right, or one too large."""
    guess = floor(machine, estimate + literal(Fraction(1, 2)), 0)[0]
    rest = machine.settle(a - machine.multiply(guess, b))
    if estimate.worst >= 0.5:  # as in long division, what is left is divided again
        most = estimate.worst + 0.5
        rest = rest.within(-most * b.high, most * b.high)
        closer = machine.multiply(rest, reciprocal(), 0.1).within(-most, most)
        if closer.worst > estimate.worst / 2:
            raise Unbounded("this quotient can be too large to find exactly")
        more, rest = divided(machine, rest, b, closer, reciprocal)
        return guess + more, rest
    over = machine.sign(rest)[0]
    owed = machine.choose([(over, b), (1 - over, literal(0))])
    return guess + Number(((0, Limb(-over, -1, 0)),), -1, 0), rest + owed
