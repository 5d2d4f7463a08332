"""The arithmetic of all the formulas in a link, in one set of columns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial

from graftcore.contracts import RANGE_PROMISE, RELATIVE_PROMISE
from graftcore.expressions import Expression
from graftcore.linear import TRUE, ZERO, Linear
from graftcore.opcodes import Bank
from graftcore.programs import Field, Formula, Say
from graftlang.algebra import Unbounded
from graftlang.analysis import INPUT
from graftlang.texts import escaped
from graftrt.arithmetic.lowering import Lowering
from graftrt.arithmetic.machine import Machine
from graftrt.arithmetic.numbers import Error, Limb, Number, exact, literal
from graftrt.arithmetic.operands import Operand
from graftrt.arithmetic.printing import Lookup, Piece, bare, plain_digits, spell, spell_input
from graftrt.gathering.slots import Slot, slots_for
from graftrt.wiring import Wiring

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


@dataclass(frozen=True)
class Result:
    answers: list[tuple[Linear, list[AnyPiece]]]  # each with the flag that it is said
    numbers: dict[Field[Expression], Number]  # before rounding
    bare: list[list[Piece]]  # of each answer, its first result as JSON writes it, if it has one

    @property
    def forms(self) -> list[Linear]:
        parts = [form for _, pieces in self.answers for piece in pieces for form in piece.forms]
        return [*(flag for flag, _ in self.answers), *parts]

    @property
    def limbs(self) -> list[Linear]:
        """Those above a field's first digit cancel, so an answer does not need them all."""
        return [limb.form for number in self.numbers.values() for _, limb in number.limbs]


def lower_formula(machine: Machine, program: Formula, slots: Sequence[Slot]) -> Result:
    machine.begin_program()
    operands = [Operand(machine, slot, program.name) for slot in slots[: len(program.inputs)]]
    lowering, result, unmet = Lowering(machine, operands), Result([], {}, []), list[Linear]()
    for branch, say in zip([*program.branches, None], program.answers, strict=True):
        with _blaming("", machine):
            holds = lowering.condition(branch.when) if branch else TRUE
        pieces: list[AnyPiece] = []
        result.answers.append((machine.all_of(holds, *unmet), pieces))
        result.bare.append([])
        unmet.append(1 - holds)
        main = _main_field(program, say)
        for parts, shown in _parts(machine, program, slots) if not branch else [(say, TRUE)]:
            first = len(pieces)
            for part in parts:
                if isinstance(part, str):
                    pieces.append(Piece(part))
                elif part.copies is not None:
                    pieces += _copied(machine, slots[part.copies], program.name, part)
                else:
                    with _blaming(part.name, machine):
                        own = _field(lowering, operands, program, part, result)
                    pieces += own
                    if part is main:
                        result.bare[-1] = bare(
                            [x for x in own if isinstance(x, Piece)], program.marks
                        )
            pieces[first:] = [_only_if(machine, piece, shown) for piece in pieces[first:]]
    return result


def _parts(
    machine: Machine, program: Formula, slots: Sequence[Slot]
) -> Iterator[tuple[Say, Linear]]:
    """Of its last answer, each with the flag that it is said. A call may leave arguments out."""
    if not program.call:
        yield program.say, TRUE
        return
    yield ("{",), TRUE
    earlier: list[Linear] = []
    for argument in program.call.arguments:
        slot = argument.optional
        shown = TRUE if slot is None else 1 - slots[slot].marks.defaulted
        if TRUE in earlier or not earlier:
            yield (", " * bool(earlier) + argument.lead, *argument.value), shown
        else:
            yield (", ",), shown - machine.all_of(shown, *(1 - flag for flag in earlier))
            yield (argument.lead, *argument.value), shown
        earlier.append(shown)
    yield ("}",), TRUE


def _only_if(machine: Machine, piece: AnyPiece, shown: Linear) -> AnyPiece:
    """A text that is left out has no length, and what is looked up is never left out."""
    if shown == TRUE or not isinstance(piece, Piece):
        return piece
    return replace(
        piece, shown=shown if piece.shown == TRUE else machine.all_of(piece.shown, shown)
    )


def _copied(machine: Machine, slot: Slot, program: str, field: Field[Expression]) -> list[AnyPiece]:
    item, digits = slot.users[program], slot.text_lengths.get(program, [ZERO, ZERO])
    if item.default is None:
        return [Copied(slot.index, digits)]
    length, defaulted = (
        exact((p, Limb(x, 0, 9)) for p, x in enumerate(digits)),
        slot.marks.defaulted,
    )
    length = machine.choose([(defaulted, literal(0)), (1 - defaulted, length)])
    text = escaped(item.default_text) if field.escapes else item.default_text
    return [Copied(slot.index, plain_digits(length)), *[Piece(text, shown=defaulted)] * bool(text)]


def _field(
    lowering: Lowering,
    operands: Sequence[Operand],
    program: Formula,
    field: Field[Expression],
    result: Result,
) -> Sequence[Piece | Lookup]:
    machine = lowering.machine
    if field.words:
        return _text(
            lowering, field, may_look_up=not program.call or not _is_optional(program, field)
        )
    if field.expr.op == INPUT and (field.trims or program.call):
        machine.wiring.instruction = "digits"
        if pieces := spell_input(
            machine, operands[int(field.expr.params[0])], field, program.marks
        ):
            return pieces
        machine.wiring.instruction = "let"
    result.numbers[field] = number = lowering.number(field.expr, _aim(field))
    machine.wiring.instruction = "digits"
    return spell(machine, field, number, program.marks)


def _is_optional(program: Formula, field: Field[Expression]) -> bool:
    return any(item.name == field.name and item.is_optional for item in program.inputs)


def _main_field(program: Formula, say: Say) -> Field[Expression] | None:
    """The first number that is not an input, if there is one. Parts of a date are none."""
    inputs = {item.name for item in program.inputs}
    fields = [part for part in say if isinstance(part, Field) and not program.call]
    numbers = [p for p in fields if not (p.words or p.directive or p.width) and p.copies is None]
    return min(
        (p for p in numbers if "[" not in p.name), key=lambda p: p.name in inputs, default=None
    )


def _aim(field: Field[Expression]) -> Error:
    low, high = field.expr.number.low, field.expr.number.high
    size = max(-low, high, field.unit)
    relative = RELATIVE_PROMISE / (20 if size > _LONG * field.unit else 3)
    # Far from 0, a narrow range asks for more than that.
    allowed = max(RANGE_PROMISE * (high - low), field.unit)
    return Error(_AIM * field.unit, min(relative, allowed / size / 3))


@contextmanager
def _blaming(name: str, machine: Machine) -> Iterator[None]:
    machine.wiring.instruction = "let"
    try:
        yield
    except Unbounded as error:
        raise TooLarge(name, str(error)) from error
    except RecursionError as error:
        raise TooLarge(name, "this formula is nested too deeply") from error


def _text(
    lowering: Lowering, field: Field[Expression], may_look_up: bool
) -> Sequence[Piece | Lookup]:
    """Each of a few texts has a flag. Of many, the emitter looks one up."""
    places, column = range(len(field.words)), partial(lowering.column, field.expr)
    if len(places) > _FEW_TEXTS and may_look_up:
        return [Lookup(field.words, plain_digits(column([*map(Fraction, places)])), column)]
    among = object()
    return [
        Piece(text, ZERO, plain_digits(column([Fraction(n == own) for n in places]))[0], among)
        for own, text in enumerate(field.words)
        if text
    ]


def lower_alone(program: Formula) -> tuple[Result, Machine]:
    """Its arithmetic is the same for every model."""
    machine = Machine(wiring := Wiring(context=0))
    result = lower_formula(machine, program, slots_for(wiring, [program]))
    _drop_unused(machine, {program.name: result.forms})
    return result, machine


def give_to_programs(wiring: Wiring, machine: Machine, wanted: dict[str, list[Linear]]) -> None:
    """Let every neuron work only for the programs that need it."""
    for bank, programs in _drop_unused(machine, wanted):
        for name in bank.writes:
            wiring.registers[name] |= programs
        bank.neurons = wiring.only_for(programs, bank.neurons)


def _drop_unused(
    machine: Machine, wanted: dict[str, list[Linear]]
) -> list[tuple[Bank, frozenset[str]]]:
    """Returns each bank with the programs that need it."""
    users: dict[str, frozenset[str]] = {}

    def use(names: Sequence[str], programs: frozenset[str]) -> None:
        users.update((name, users.get(name, programs) | programs) for name in names)

    for program, forms in wanted.items():
        use([name for form in forms for name in form.channels], frozenset([program]))
    needed: list[tuple[Bank, frozenset[str]]] = []
    for bank in reversed(machine.banks):
        bank.neurons = [n for n in bank.neurons if not users.keys().isdisjoint(n.down.terms)]
        programs = frozenset[str]().union(*(users.get(name, ()) for name in bank.writes))
        use(bank.reads, programs)
        needed.append((bank, programs))
    return needed
