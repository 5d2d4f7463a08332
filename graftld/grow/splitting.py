"""Store a table as several digits, where the embedding cannot hold its values in one column."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from graftcore.channels import ChannelType
from graftcore.linear import TRUE, channel
from graftcore.opcodes import Bank, Neuron
from graftrt.wiring import Wiring


def with_tables_split(circuit: Wiring, base: int) -> Wiring:
    """A table keeps its lowest digit, and the first MLP adds the others to it."""
    split = replace(
        circuit,
        tables=dict(circuit.tables),
        types=dict(circuit.types),
        instructions=dict(circuit.instructions),
    )
    bank = Bank("join digits")
    for name, values in circuit.tables.items():
        split.tables[name], place = np.fmod(values, base), base
        while (rest := np.trunc(values / place)).any():
            if (digits := np.fmod(rest, base)).any():
                own = f"{name} in {place}s"
                kind = ChannelType(min(int(digits.min()), 0), max(int(digits.max()), 0))
                split.declare(own, kind, circuit.instructions[name])
                bank.neurons.append(Neuron(TRUE, split.table(own, digits), channel(name) * place))
            place *= base
    bank.analog = not all(circuit.types[name].is_whole for name in bank.writes)
    split.ops = [bank] * bool(bank.neurons) + circuit.ops
    return split
