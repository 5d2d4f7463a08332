"""The value of a formula: as its neurons compute it."""

from __future__ import annotations

from collections.abc import Mapping

from graftcore.interpreter import Floats, Interpreter
from graftcore.linear import ONE, channel
from graftcore.opcodes import Circuit
from graftcore.programs import Input
from graftio.formats.lowered import choice_channel, value_channel
from graftlang.algebra import Expr, as_number
from graftreleased.float32.compiler.lowering import Lowering


def as_lowered(
    expr: Expr, lowering: Lowering, inputs: tuple[Input, ...], slots: Mapping[int, Floats]
) -> Floats:
    """Runs the arithmetic alone, with one case standing in for each token."""
    form, cases = lowering.value(as_number(expr)).form, len(slots[0])
    circuit = Circuit(cases)
    for slot, item in enumerate(inputs):
        circuit.table(value_channel(slot), slots[slot].tolist())
        for index in range(len(item.choices)):
            circuit.table(choice_channel(slot, index), (slots[slot] == index).tolist())
    for step in lowering.registers.needed([form]):
        bank = circuit.bank(step.register)
        bank.rounds = (step.register,) * step.whole
        for gate, up, weight in step.neurons:
            bank.kink(gate, channel(step.register) * weight, up)
    state = Interpreter(circuit).run(range(cases))
    return sum((weight * state[name] for name, weight in form.terms.items()), 0 * state[ONE])
