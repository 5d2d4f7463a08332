"""The arithmetic of all the formulas in a link, in one set of columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from graftcore.expressions import Expression
from graftcore.linear import TRUE, Linear
from graftcore.opcodes import Bank
from graftcore.programs import Field, Formula, Say
from graftrt.arithmetic.fields import AnyPiece, Fields
from graftrt.arithmetic.machine import Machine
from graftrt.arithmetic.numbers import Number
from graftrt.arithmetic.printing import Piece, bare
from graftrt.gathering.slots import Slot, slots_for
from graftrt.wiring import Wiring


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
    fields, unmet = Fields(machine, program, slots), list[Linear]()
    result = Result([], fields.numbers, [])
    for branch, say in zip([*program.branches, None], program.answers, strict=True):
        holds = fields.condition(branch.when) if branch else TRUE
        is_said, call = machine.all_of(holds, *unmet), None if branch else program.call
        result.answers.append((is_said, fields.arguments(call) if call else fields.answer(say)))
        main = _main_field(program, say)
        result.bare.append(bare(fields.digits[main], program.spoken_marks) if main else [])
        unmet.append(1 - holds)
    return result


def _main_field(program: Formula, say: Say) -> Field[Expression] | None:
    """The first number that is not an input, if there is one. Parts of a date are none."""
    inputs = {item.name for item in program.inputs}
    fields = [part for part in say if isinstance(part, Field) and not program.call]
    numbers = [p for p in fields if not (p.words or p.directive or p.width) and p.copies is None]
    return min(
        (p for p in numbers if "[" not in p.name), key=lambda p: p.name in inputs, default=None
    )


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
