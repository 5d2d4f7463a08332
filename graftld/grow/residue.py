"""How clean a column must be before each channel moves in.

An engine may round what a clearing neuron reads, so clearing a value that is not whole leaves a
*residue*. Most channels are read only by neurons that remove such noise. For the others the column
is *scrubbed* first: cleared again.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from graftcore.linear import TRUE
from graftcore.opcodes import Bank, Fetch, Neuron
from graftrt.envelope import power_below
from graftrt.soundness import SpreadSums
from graftrt.wiring import MAX_WHOLE, Wiring

_SMALL = 2  # a sum of two such numbers is rounded by no more than attention's noise
_BEARABLE, _CLEAN = 2.0**-7, 2.0**-13  # residues


def step_for(size: float) -> float:
    """The finest power of two of which 127 reach this size, with its noise."""
    return 2 * power_below(1.03 * size) / 128


def residue_of(size: float, is_bytewise: bool) -> float:
    """Half a step. Sixteen-bit types have one more bit."""
    return step_for(size) / (2 if is_bytewise else 4)


@dataclass(frozen=True)
class Tenant:
    """A channel, as its column sees it."""

    size: float
    bears: float  # the largest residue
    programs: frozenset[str]  # of a register, which is exact; other channels are everyone's
    tail: int  # layers in which its column is scrubbed, whichever channel comes next
    is_first: bool  # it has its column from the embedding on

    @property
    def shares_an_mlp(self) -> bool:
        """Whether one MLP may both clear its column and write it."""
        return self.size <= (MAX_WHOLE / 2 if self.programs else _SMALL)

    @property
    def head_start(self) -> int:
        """Half layers before it is written in which its column is likely to be needed."""
        if self.bears < _BEARABLE and not self.programs:
            return 2
        return not self.shares_an_mlp


def tenants_of(circuit: Wiring, is_bytewise: bool) -> dict[str, Tenant]:
    """Every channel that gives its column up again."""
    delicate: set[str] = set()
    for op in reversed(circuit.ops):
        if isinstance(op, Bank):
            delicate.update(name for neuron in op.neurons for name in _delicate(neuron))
        else:
            delicate.update(_delicate_in_fetch(op, delicate))
    delicate.update(circuit.registers)
    lasting = {*circuit.voice, *circuit.carried}
    # The test of sums is moved to the fullest layer once all else is placed.
    tests = (op for op in circuit.ops if isinstance(op, SpreadSums))
    first = {*circuit.tables, *(name for op in tests for name in op.writes)}
    # Vetoes are multiplied by hundreds, so nothing may have been in their columns before.
    first.update(circuit.vetoes)

    def tenant(name: str) -> Tenant:
        size, programs = max(circuit.types[name].largest, 1), circuit.registers.get(name)
        tail, residue = 0, residue_of(size, is_bytewise)
        while not programs and (residue := residue_of(residue, is_bytewise)) > _CLEAN:
            tail += 1
        bears = _CLEAN if name in delicate else _BEARABLE
        return Tenant(size, bears, programs or frozenset(), tail, name in first)

    return {name: tenant(name) for name in circuit.channels if name not in lasting}


def _delicate(neuron: Neuron) -> list[str]:
    """The channels whose noise it passes on. A condition squares it, and a flat step hides it."""
    gate, up = neuron.gate.terms, neuron.up.terms
    if neuron.up == TRUE and neuron.gate.constant % 0.5 == 0.25:
        return [name for name, weight in gate.items() if abs(weight) > 1]
    if neuron.is_condition:
        return [name for name, weight in gate.items() if abs(weight) > 2 or name not in up]
    return [*gate, *up]


def _delicate_in_fetch(fetch: Fetch, delicate: set[str]) -> Iterator[str]:
    """All that steers a head, and the values that go to a delicate channel."""
    forms = [*(flag for flag, _ in fetch.keys), *fetch.tags]
    for head in fetch.heads:
        forms += [*(flag for flag, _ in head.shifts), *head.refuses]
        lanes = zip(fetch.values, head.writes, strict=True)
        forms += [value for value, target in lanes if not delicate.isdisjoint(target.terms)]
    return (name for form in forms for name in form.terms)
