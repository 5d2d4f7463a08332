"""Find the new matrices that stay exact in q8_0.

For that type an engine also rounds a matrix's input, in blocks of 32, to 127ths of each block's
largest. So every block gets a *pilot*, a constant that is 127 steps. All else is scaled by a power
of two to fewer steps than that, and a whole number then falls on a step and is not changed.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from graftcore.linear import ONE, TRUE, ZERO, constant
from graftcore.opcodes import Bank, Fetch, Neuron
from graftld.grow.residue import step_for
from graftld.grow.target import BLOCK
from graftrt.wiring import Wiring, size_class

STEP = 2.0**-6  # as a matrix sees it, so that a flag stays 1
PILOT = 127 * STEP
_PILOT_NEURON = Neuron(TRUE, constant(PILOT), ZERO)

Steps = dict[str, float]  # for each channel that is read, what one step stands for


@dataclass
class Clearing(Bank):
    sizes: list[float] = field(default_factory=list)  # the most that each neuron has to remove


def attention_steps(circuit: Wiring, fetches: Sequence[Fetch]) -> Steps | None:
    """None if they read something that a step is too coarse for."""
    return _steps(circuit, {name for fetch in fetches for name in fetch.reads})


def brings_only_flags(circuit: Wiring, fetches: Sequence[Fetch]) -> bool:
    """Those are all of one size, so each can stand in for a pilot."""
    values = [value for fetch in fetches for value in fetch.values]
    kinds = [circuit.types[name] for value in values for name in value.channels]
    is_whole = all(weight in (1, -1) for value in values for weight in value.terms.values())
    return is_whole and all(kind.is_whole and kind.largest <= 1 for kind in kinds)


def mlp_steps(circuit: Wiring, banks: Sequence[Bank]) -> Steps | None:
    """A channel that is only cleared need not be read exactly, unless it is a register."""
    names = {name for bank in banks if not isinstance(bank, Clearing) for name in bank.reads}
    cleared = dict(_cleared(banks))
    steps = _steps(circuit, names | (cleared.keys() & circuit.registers.keys()))
    return None if steps is None else {n: step_for(size) for n, size in cleared.items()} | steps


def neuron_steps(circuit: Wiring, banks: Sequence[Bank]) -> list[float] | None:
    """For each neuron's result. None if one of them needs more steps than there are."""
    steps: list[float] = []
    for bank in banks:
        if isinstance(bank, Clearing):
            own = [(name in circuit.registers, step_for(size)) for name, size in _cleared([bank])]
            if any(is_exact and step > 1 for is_exact, step in own):
                return None
            steps += [step for _, step in own]
        elif not all(_is_whole(circuit, name) for name in (*bank.reads, *bank.writes)):
            return None
        else:
            steps += [_neuron_step(circuit, neuron) for neuron in bank.neurons]
    return steps if all(steps) else None


def with_pilots(banks: Sequence[Bank], steps: Sequence[float]) -> tuple[list[Bank], list[float]]:
    """A pilot opens each block of neurons. It belongs to the next, to keep the map short."""
    piloted, found, rest = list[Bank](), list[float](), iter(steps)
    for bank in banks:
        neurons = []
        for neuron in bank.neurons:
            if not len(found) % BLOCK:
                neurons.append(replace(_PILOT_NEURON, owners=neuron.owners))
                found.append(STEP)
            neurons.append(neuron)
            found.append(next(rest))
        piloted.append(Bank(bank.name, neurons))
    return piloted, found


def _steps(circuit: Wiring, names: set[str]) -> Steps | None:
    steps = {
        name: 1 if name in circuit.alarms else step_for(largest_in_column(circuit, name))
        for name in names
    }
    is_exact = all(step <= 1 and _is_whole(circuit, name) for name, step in steps.items())
    return steps if is_exact else None


def largest_in_column(circuit: Wiring, name: str) -> float:
    largest = max(circuit.types[name].largest, 1)
    return (
        size_class(largest) if name in circuit.registers and len(circuit.running) > 1 else largest
    )


def _is_whole(circuit: Wiring, name: str) -> bool:
    return circuit.types[name].is_whole or name in circuit.alarms


def _cleared(banks: Sequence[Bank]) -> Iterator[tuple[str, float]]:
    for bank in (bank for bank in banks if isinstance(bank, Clearing)):
        for neuron, size in zip(bank.neurons, bank.sizes, strict=True):
            yield neuron.up.channels[0], size


def _neuron_step(circuit: Wiring, neuron: Neuron) -> float:
    """Neurons that cancel each other get the same one. It is 0 if none will do."""
    gate, up = neuron.gate, neuron.up
    if neuron.is_condition:
        return STEP
    weights = [*(w for name, w in gate.terms.items() if name != ONE), *up.terms.values()]
    step = 0.25 if gate.constant % 1 else 1
    low, high = circuit.span(up)
    most = max(circuit.span(gate)[1] * max(-low, high), step)
    is_on_steps = not (gate.constant % step or any(weight % 1 for weight in weights))
    return step * (is_on_steps and step_for(most) <= step)
