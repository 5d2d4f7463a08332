"""The arithmetic of all the formulas in a link, in one set of columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from graftcore.contracts import RELATIVE_PROMISE
from graftcore.expressions import Expression
from graftcore.linear import Linear
from graftcore.opcodes import Bank
from graftcore.programs import Field, Formula
from graftlang.algebra import Unbounded
from graftrt.arithmetic.lowering import Lowering
from graftrt.arithmetic.machine import Machine
from graftrt.arithmetic.numbers import Error, Number
from graftrt.arithmetic.operands import Operand
from graftrt.arithmetic.printing import Piece, spell
from graftrt.reading.slots import Slot, slots_for
from graftrt.wiring import Wiring

_AIM = 0.03  # of the last digit, so that it is nearly always the right one
_LONG = 1e7  # units of the last digit. A longer number, such as money, is worked out more closely.


class TooLarge(Unbounded):
    def __init__(self, field: str, reason: str) -> None:
        super().__init__(reason)
        self.field = field


@dataclass(frozen=True)
class Result:
    pieces: list[Piece]
    numbers: dict[Field[Expression], Number]  # before rounding

    @property
    def forms(self) -> list[Linear]:
        return [form for piece in self.pieces for form in (piece.digit, piece.shown)]


def lower_formula(machine: Machine, program: Formula, slots: Sequence[Slot]) -> Result:
    machine.begin_program()
    operands = [Operand(machine, slot, program.name) for slot in slots[: len(program.inputs)]]
    lowering, result = Lowering(machine, operands), Result([], {})
    for part in program.say:
        if isinstance(part, str):
            result.pieces.append(Piece(part))
            continue
        if part.words:
            flags = operands[[item.name for item in program.inputs].index(part.name)].choices
            result.pieces.extend(Piece(w, shown=f) for w, f in zip(part.words, flags, strict=False))
            continue
        try:
            machine.wiring.instruction = "let"
            is_long = max(-part.expr.number.low, part.expr.number.high) > _LONG * part.unit
            aim = Error(_AIM * part.unit, RELATIVE_PROMISE / (20 if is_long else 3))
            number = lowering.number(part.expr, aim)
            machine.wiring.instruction = "digits"
            result.pieces.extend(spell(machine, part, number, program.marks))
        except Unbounded as error:
            raise TooLarge(part.name, str(error)) from error
        except RecursionError as error:
            raise TooLarge(part.name, "this formula is nested too deeply") from error
        result.numbers[part] = number
    return result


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
