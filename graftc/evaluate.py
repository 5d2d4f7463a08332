"""The value of a formula: as written, in float64, and as its neurons compute it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np

from graftc.expression import Expr
from graftc.formula import as_number
from graftc.lowering import Lowering
from graftcore.interpreter import Floats, Interpreter
from graftcore.linear import ONE, channel
from graftcore.opcodes import Circuit
from graftcore.program import Input, choice_channel, value_channel

_PLAIN: dict[str, Callable[..., Any]] = {
    "ln": np.log,
    "exp": np.exp,
    "abs": np.abs,
    "max": np.maximum,
    "round": np.rint,
    "select": np.where,
    "and": np.logical_and,
    "not": np.logical_not,
    "below 0": lambda x: x < -1e-12,
    "at most 0": lambda x: x <= 1e-12,
}


def as_written(
    expr: Expr, slots: Mapping[int, Floats], known: Mapping[Expr, Floats] | None = None
) -> Floats:
    """`slots` holds each input's values or its choices' indices; `known`, those of any part."""

    @cache
    def of(node: Expr) -> Any:
        if known and node in known:
            return known[node]
        if node.op == "input":
            return slots[int(node.numbers[0])]
        if node.op == "is":
            return np.isin(slots[int(node.numbers[0])], node.numbers[2:])
        if node.op == "sum":
            return node.numbers[0] + sum(weight * of(arg) for arg, weight in node.terms)
        if node.op == "product":
            return np.prod(np.broadcast_arrays(*(of(arg) ** p for arg, p in node.terms)), axis=0)
        if node.op == "clamp":
            return np.clip(of(node.args[0]), node.numbers[0], node.numbers[1])
        return _PLAIN[node.op](*map(of, node.args))

    return np.full(len(slots[0]), of(expr), dtype=np.float64)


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
