"""Turn a number into the digits, sign and commas of a field."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from graftcore.expressions import Expression
from graftcore.linear import TRUE, ZERO, Linear, total
from graftcore.programs import Field
from graftlang.algebra import Unbounded
from graftrt.arithmetic.machine import Machine
from graftrt.arithmetic.numbers import Number, exact, literal

MAX_DIGITS = 12


@dataclass(frozen=True)
class Piece:
    """Part of an answer: `text`, or else the digit in `digit`, said if `shown` is 1."""

    text: str = ""
    digit: Linear = ZERO
    shown: Linear = TRUE
    among: object = None  # neighbours that have the same one exclude each other

    @property
    def forms(self) -> list[Linear]:
        return [self.digit, self.shown]


@dataclass(frozen=True)
class Lookup:
    """Part of an answer: one of many texts."""

    texts: tuple[str, ...]
    index: list[Linear]  # its digits, lowest first
    column: Callable[[Sequence[Fraction]], Number]  # from a value for each text, to this one's

    @property
    def forms(self) -> list[Linear]:
        return self.index


def plain_digits(number: Number) -> list[Linear]:
    """Of a column of whole numbers, lowest first."""
    digits = number.digits
    return [digits[p].form if p in digits else ZERO for p in range(max(digits, default=0) + 1)]


def bare(pieces: Sequence[Piece], marks: tuple[str, str]) -> list[Piece]:
    """A field with no thousands marked, and with a point."""
    kept = (piece for piece in pieces if piece.text not in ("+", "%", marks[0]))
    return [Piece(".") if piece.text == marks[1] else piece for piece in kept]


def spell(
    machine: Machine, field: Field[Expression], number: Number, marks: tuple[str, str]
) -> list[Piece]:
    """A half goes away from zero, and zero has no minus sign."""
    units = number.shifted(field.decimals + 2 * field.percent)
    most = int(units.largest / (1 + 2e-5) + units.worst + 0.5)
    count = max(len(str(most)), field.decimals + 1)
    if count > MAX_DIGITS:
        raise Unbounded(
            f"`{field.name}` can reach {number.largest:.3g}, which is {count} digits "
            f"as printed, and the limit is {MAX_DIGITS}"
        )
    count = max(len(str(int(units.largest + units.worst + 0.5))), count)
    half, negative = literal(Fraction(1, 2), is_plain=True), ZERO
    size = machine.plain(units + half)
    if units.low - units.error.at(abs(units.low)) <= -0.5:
        negative = total(machine.sign(units + half))
        sizes = (size, machine.plain(half - units))
        whole = [exact((p, limb) for p, limb in n.limbs if p >= 0) for n in sizes]
        size = machine.choose([(1 - negative, whole[0]), (negative, whole[1])])
    digits = {place: limb.form for place, limb in size.digits.items()}
    pieces = [Piece("-", shown=negative)] if negative else []
    if field.plus:
        pieces.append(Piece("+", shown=1 - negative))
    filled = field.width - field.plus - field.percent - bool(field.decimals)  # digits, with zeros
    for place in reversed(range(max(count, filled))):
        # A leading zero is not said: the condition is at most 0 unless all so far are zeros.
        leading = total(form for p, form in digits.items() if p >= place)
        shown = TRUE if place <= field.decimals else 1 - machine.all_of(1 - leading)
        if field.decimals < place < filled:  # a minus sign takes the first of them
            is_lost = place == filled - 1 and not field.plus
            shown = 1 - machine.all_of(1 - leading, negative) if is_lost else TRUE
        pieces.append(Piece("", digits.get(place, ZERO), shown))
        if field.commas and place > field.decimals and (place - field.decimals) % 3 == 0:
            pieces.append(Piece(marks[0], shown=shown))
        if place == field.decimals > 0:
            pieces.append(Piece(marks[1]))
    return [piece for piece in pieces if piece.shown] + [Piece("%")] * field.percent
