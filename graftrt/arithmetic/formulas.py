"""The arithmetic of all the formulas in a link, in one set of columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from graftcore.contracts import RELATIVE_PROMISE
from graftcore.expressions import Expression
from graftcore.linear import Linear
from graftcore.programs import Field, Formula
from graftlang.algebra import Unbounded
from graftrt.arithmetic.lowering import Lowering
from graftrt.arithmetic.machine import Machine
from graftrt.arithmetic.numbers import Error
from graftrt.arithmetic.operands import Operand
from graftrt.arithmetic.printing import Piece, spell
from graftrt.reading.slots import Slot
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
    errors: dict[Field[Expression], Error]  # before rounding


def lower_formula(machine: Machine, program: Formula, slots: Sequence[Slot]) -> Result:
    machine.begin_program()
    operands = [Operand(machine, slot, program.name) for slot in slots[: len(program.inputs)]]
    lowering, result = Lowering(machine, operands), Result([], {})
    for part in program.say:
        if isinstance(part, str):
            result.pieces.append(Piece(part))
            continue
        try:
            machine.wiring.instruction = "let"
            is_long = max(-part.expr.number.low, part.expr.number.high) > _LONG * part.unit
            aim = Error(_AIM * part.unit, RELATIVE_PROMISE / (20 if is_long else 3))
            number = lowering.number(part.expr, aim)
            machine.wiring.instruction = "digits"
            result.pieces.extend(spell(machine, part, number))
        except Unbounded as error:
            raise TooLarge(part.name, str(error)) from error
        result.errors[part] = number.error
    return result


def give_to_programs(wiring: Wiring, machine: Machine, wanted: dict[str, list[Linear]]) -> None:
    """Drop what no program needs, and let every other neuron work only for those that do."""
    users: dict[str, frozenset[str]] = {}

    def use(names: Sequence[str], programs: frozenset[str]) -> None:
        for name in names:
            users[name] = users.get(name, frozenset()) | programs

    for program, forms in wanted.items():
        use([name for form in forms for name in form.channels], frozenset([program]))
    for bank in reversed(machine.banks):
        bank.neurons = [n for n in bank.neurons if not users.keys().isdisjoint(n.down.terms)]
        written = [name for name in bank.writes if name in users]
        programs = frozenset().union(*(users[name] for name in written))
        use(bank.reads, programs)
        for name in (name for name in written if name in wiring.registers):
            wiring.registers[name] |= programs
        bank.neurons = wiring.only_for(programs, bank.neurons)
