"""Turn a number into the digits, sign and commas of a field."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from graftcore.expressions import Expression
from graftcore.linear import TRUE, ZERO, Linear, total
from graftcore.programs import AS_READ, Field
from graftlang import calculations as held
from graftlang.algebra import Unbounded
from graftlang.analysis import INPUT
from graftrt.arithmetic.division import levels
from graftrt.arithmetic.machine import Machine
from graftrt.arithmetic.numbers import Number, exact, literal
from graftrt.arithmetic.operands import Operand

MAX_DIGITS = 12
MAX_EXACT_DIGITS = 45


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
    """A field with no thousands marked, and with a point.

    A model finds its place in a bare number from the tokens that it sees, so a long one has none.
    """
    if sum(not piece.text for piece in pieces) > MAX_DIGITS:
        return []
    kept = (piece for piece in pieces if piece.text not in ("+", "%", marks[0]))
    return [replace(piece, text=".") if piece.text == marks[1] else piece for piece in kept]


def spell(
    machine: Machine, field: Field[Expression], number: Number, marks: tuple[str, str]
) -> list[Piece]:
    """A half goes away from zero, and zero has no minus sign."""
    if field.directive == AS_READ:
        return _as_read(machine, plain_digits(number), marks[1])
    units = number.shifted(field.decimals + 2 * field.percent)
    most = int(units.largest / (1 + 2e-5) + units.worst + 0.5)
    count = max(len(str(most)), field.decimals + 1)
    if count > (limit := MAX_DIGITS if number.error else MAX_EXACT_DIGITS):
        raise Unbounded(
            f"`{field.name}` can reach {number.largest:.3g}, which is {count} digits "
            f"as printed, and the limit is {limit}"
        )
    count = max(len(str(int(units.largest + units.worst + 0.5))), count)
    half, negative = literal(Fraction(1, 2), is_plain=True), ZERO
    size = machine.plain(units + half)
    if units.low - units.error.at(abs(units.low)) <= -0.5:
        negative = total(machine.sign(units + half))
        sizes = (size, machine.plain(half - units))
        whole = [exact((p, limb) for p, limb in n.limbs if p >= 0) for n in sizes]
        size = machine.choose([(1 - negative, whole[0]), (negative, whole[1])])
    return _pieces(machine, field, size, count, negative, marks)


def spell_input(
    machine: Machine, operand: Operand, field: Field[Expression], marks: tuple[str, str]
) -> list[Piece] | None:
    """In one layer, if the field shows the input with every digit that it was written with."""
    if field.expr.op != INPUT or not operand.is_as_written:
        return None
    size = operand.written.shifted(field.decimals + 2 * field.percent)
    if min(size.digits) < 0:
        return None
    negative = operand.negative
    negative -= machine.all_of(negative, 1 - total(limb.form for _, limb in size.limbs))
    return _pieces(machine, field, size, max(size.digits) + 1, negative, marks)


def _pieces(
    machine: Machine,
    field: Field[Expression],
    size: Number,
    count: int,
    negative: Linear,
    marks: tuple[str, str],
) -> list[Piece]:
    """`size` has `count` plain digits, in units of the last one that is printed."""
    digits = {place: limb.form for place, limb in size.digits.items()}

    def has_tail(place: int) -> Linear:
        """A zero at the end of the decimals is trimmed, as one in front of the number is."""
        if not field.trims:
            return TRUE
        return 1 - machine.all_of(1 - total(form for p, form in digits.items() if 0 <= p <= place))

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
        if place < field.decimals:
            shown = has_tail(place)
        pieces.append(Piece("", digits.get(place, ZERO), shown))
        if field.commas and place > field.decimals and (place - field.decimals) % 3 == 0:
            pieces.append(Piece(marks[0], shown=shown))
        if place == field.decimals > 0:
            pieces.append(Piece(marks[1], shown=has_tail(place - 1)))
    return [piece for piece in pieces if piece.shown] + [Piece("%")] * field.percent


def _as_read(machine: Machine, digits: Sequence[Linear], point: str) -> list[Piece]:
    """An expression, from the digits that it is held in."""
    sides = levels(machine, digits[held.BRACKETS], range(len(held.Brackets)))
    left, right = sides[held.Brackets.LEFT], sides[held.Brackets.RIGHT]
    pieces: list[Piece] = []
    for index, (opens, closes) in enumerate([(left, ZERO), (right, left), (ZERO, right)]):
        own, is_there = digits[held.places_of(index)], TRUE
        if index:
            operators = levels(machine, digits[held.FIRST + index - 1], range(len(held.Operator)))
            pieces += [Piece(text, ZERO, operators[n], index) for n, text in held.SIGNS.items()]
            is_there = 1 - operators[held.Operator.NONE] if index > 1 else TRUE
        pieces += [Piece("(", shown=opens), Piece("-", shown=own[held.NEGATIVE])]
        decimals = levels(machine, own[held.DECIMALS], range(held.MAX_DIGITS))
        for place in reversed(range(1, held.MAX_DIGITS)):
            is_whole = total(flag for count, flag in decimals.items() if count < place)
            is_leading_zero = machine.all_of(is_whole, 1 - total(own[place : held.MAX_DIGITS]))
            pieces += [
                Piece("", own[place], 1 - is_leading_zero),
                Piece(point, shown=decimals[place]),
            ]
        pieces += [Piece("", own[0], is_there), Piece(")", shown=closes)]
    return [piece for piece in pieces if piece.shown]
