"""Lower the parts of an answer to the pieces that are said."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial

from graftcore.contracts import RANGE_PROMISE, RELATIVE_PROMISE
from graftcore.expressions import Expression
from graftcore.linear import TRUE, ZERO, Linear
from graftcore.programs import Call, Field, Formula, Say
from graftlang.algebra import Unbounded
from graftlang.analysis import INPUT
from graftlang.texts import escaped
from graftrt.arithmetic.lowering import Lowering
from graftrt.arithmetic.machine import Machine
from graftrt.arithmetic.numbers import Error, Limb, Number, exact, literal
from graftrt.arithmetic.operands import Operand
from graftrt.arithmetic.printing import Lookup, Piece, plain_digits, spell, spell_input
from graftrt.gathering.slots import Slot

_AIM = 0.03  # of the last digit, so that it is nearly always the right one
_FEW_TEXTS = 12
_LONG = 1e7  # units of the last digit. A longer number, such as money, is worked out more closely.


class TooLarge(Unbounded):
    def __init__(self, field: str, reason: str) -> None:
        super().__init__(reason)
        self.field = field


@dataclass(frozen=True)
class Copied:
    """Part of an answer: a text of the user's."""

    slot: int
    forms: list[Linear]  # the digits of its length, lowest first


AnyPiece = Piece | Lookup | Copied


class Fields:
    def __init__(self, machine: Machine, program: Formula, slots: Sequence[Slot]) -> None:
        self._machine, self._program, self._slots = machine, program, slots
        self._operands = [Operand(machine, x, program.name) for x in slots[: len(program.inputs)]]
        self._lowering = Lowering(machine, self._operands)
        self.numbers: dict[Field[Expression], Number] = {}  # before rounding
        self.digits: dict[Field[Expression], list[Piece]] = {}  # of each number

    def condition(self, when: Expression) -> Linear:
        with self._blaming(""):
            return self._lowering.condition(when)

    def answer(self, say: Say, shown: Linear = TRUE) -> list[AnyPiece]:
        """A text that is not `shown` has no length."""
        pieces = [piece for part in say for piece in self._part(part, shown == TRUE)]
        return [self._only_if(x, shown) if isinstance(x, Piece) else x for x in pieces]

    def arguments(self, call: Call) -> list[AnyPiece]:
        pieces, earlier = self.answer(("{",)), list[Linear]()
        for argument in call.arguments:
            slot, lead = argument.optional, argument.lead
            shown = TRUE if slot is None else 1 - self._slots[slot].marks.defaulted
            if TRUE in earlier:
                lead = f", {lead}"
            elif earlier:
                is_first = self._machine.all_of(shown, *(1 - flag for flag in earlier))
                pieces.append(Piece(", ", shown=shown - is_first))
            pieces += self.answer((lead, *argument.value), shown)
            earlier.append(shown)
        return [*pieces, Piece("}")]

    def _only_if(self, piece: Piece, shown: Linear) -> Piece:
        if shown == TRUE:
            return piece
        both = shown if piece.shown == TRUE else self._machine.all_of(piece.shown, shown)
        return replace(piece, shown=both)

    def _part(self, part: str | Field[Expression], is_certain: bool) -> Sequence[AnyPiece]:
        if isinstance(part, str):
            return [Piece(part)]
        if part.copies is not None:
            return self._copied(self._slots[part.copies], part.escapes)
        with self._blaming(part.name):
            if part.words:
                return self._words(part, is_certain)
            self.digits[part] = self._as_read(part) or self._worked_out(part)
        return self.digits[part]

    def _copied(self, slot: Slot, escapes: bool) -> list[AnyPiece]:
        name, defaulted = self._program.name, slot.marks.defaulted
        item, digits = slot.users[name], slot.text_lengths.get(name, [ZERO, ZERO])
        if item.default is None:
            return [Copied(slot.index, digits)]
        length = exact((place, Limb(digit, 0, 9)) for place, digit in enumerate(digits))
        length = self._machine.choose([(defaulted, literal(0)), (1 - defaulted, length)])
        text = escaped(item.default_text) if escapes else item.default_text
        default = [Piece(text, shown=defaulted)] * bool(text)
        return [Copied(slot.index, plain_digits(length)), *default]

    def _words(self, field: Field[Expression], is_certain: bool) -> Sequence[Piece | Lookup]:
        """Each of a few has a flag. Of many the emitter looks one up, and cannot then skip it."""
        places, column = range(len(field.words)), partial(self._lowering.column, field.expr)
        if len(places) > _FEW_TEXTS and is_certain:
            return [Lookup(field.words, plain_digits(column([*map(Fraction, places)])), column)]
        among = object()
        return [
            Piece(text, ZERO, plain_digits(column([Fraction(n == own) for n in places]))[0], among)
            for own, text in enumerate(field.words)
            if text
        ]

    def _as_read(self, field: Field[Expression]) -> list[Piece] | None:
        if field.expr.op != INPUT or not (field.trims or self._program.call):
            return None
        operand = self._operands[int(field.expr.params[0])]
        self._machine.wiring.instruction = "digits"
        return spell_input(self._machine, operand, field, self._program.spoken_marks)

    def _worked_out(self, field: Field[Expression]) -> list[Piece]:
        self._machine.wiring.instruction = "let"
        self.numbers[field] = number = self._lowering.number(field.expr, _aim(field))
        self._machine.wiring.instruction = "digits"
        return spell(self._machine, field, number, self._program.spoken_marks)

    @contextmanager
    def _blaming(self, name: str) -> Iterator[None]:
        self._machine.wiring.instruction = "let"
        try:
            yield
        except Unbounded as error:
            raise TooLarge(name, str(error)) from error
        except RecursionError as error:
            raise TooLarge(name, "this formula is nested too deeply") from error


def _aim(field: Field[Expression]) -> Error:
    low, high = field.expr.number.low, field.expr.number.high
    size = max(-low, high, field.unit)
    relative = RELATIVE_PROMISE / (20 if size > _LONG * field.unit else 3)
    # Far from 0, a narrow range asks for more than that.
    allowed = max(RANGE_PROMISE * (high - low), field.unit)
    return Error(_AIM * field.unit, min(relative, allowed / size / 3))
