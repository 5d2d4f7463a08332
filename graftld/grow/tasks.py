"""Cut opcodes into tasks, the parts that are given a layer each.

Time counts half layers: attention of layer `n` runs at `2n`, and its MLP at `2n + 1`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from math import ceil

from graftcore.families import Shape
from graftcore.linear import ONE
from graftcore.opcodes import Bank, Circuit, Fetch, Neuron

PIECE = 256  # the most neurons in a task


@dataclass(eq=False)
class Task:
    """Part of a bank, or as much of a fetch as one key-value head can do."""

    op: Bank | Fetch
    reads: list[str]
    writes: list[str]
    time: int = -1
    before: list[Task] = field(default_factory=list)
    after: list[Task] = field(default_factory=list)

    @property
    def layer(self) -> int:
        return self.time // 2

    @property
    def is_bank(self) -> bool:
        return isinstance(self.op, Bank)

    @property
    def size(self) -> int:
        return len(self.op.neurons) if isinstance(self.op, Bank) else 1

    def gap_to(self, other: Task) -> int:
        """The fewest half layers between the two."""
        return 1 + (self.is_bank == other.is_bank)


def tasks_for(circuit: Circuit, shape: Shape) -> list[Task]:
    """In an order in which they can run."""
    sinks, writers, tasks = dict[str, set[int]](), dict[str, list[Task]](), list[Task]()
    for number, op in enumerate(circuit.ops):
        for name in op.reads:
            sinks.setdefault(name, set()).add(number)
    for op in circuit.ops:
        for part in [
            *(_banks(op, writers, sinks) if isinstance(op, Bank) else _fetches(op, shape))
        ]:
            tasks.append(task := Task(part, part.reads, part.writes))
            task.before = [*dict.fromkeys(w for name in task.reads for w in writers.get(name, ()))]
            for earlier in task.before:
                earlier.after.append(task)
            for name in task.writes:
                writers.setdefault(name, []).append(task)
    return tasks


def _banks(
    bank: Bank, writers: Mapping[str, list[Task]], sinks: Mapping[str, set[int]]
) -> Iterator[Bank]:
    """Neurons stay together if they add to one channel, or have the same sources and readers."""
    parts: dict[object, list[Neuron]] = {}
    for neurons in _by_channel(bank.neurons):
        part = replace(bank, neurons=neurons)
        before = frozenset(task for name in part.reads for task in writers.get(name, ()))
        after = frozenset(number for name in part.writes for number in sinks.get(name, ()))
        parts.setdefault((before, after), []).extend(neurons)
    for neurons in parts.values():
        for first in range(0, len(neurons), PIECE):
            yield replace(bank, neurons=neurons[first : first + PIECE])


def _by_channel(neurons: Iterable[Neuron]) -> Iterable[list[Neuron]]:
    """The smallest sets of which no two write one channel."""
    sets: dict[str, set[str]] = {}
    for names in dict.fromkeys(frozenset(neuron.down.terms) for neuron in neurons):
        joined = set(names).union(*(sets.get(name, ()) for name in names))
        sets |= dict.fromkeys(joined, joined)
    found: dict[int, list[Neuron]] = {}
    for neuron in neurons:
        found.setdefault(id(sets[next(iter(neuron.down.terms), ONE)]), []).append(neuron)
    return found.values()


def _fetches(fetch: Fetch, shape: Shape) -> list[Fetch]:
    """Where a head cannot hold all the values, the first of them come from every head first."""
    per_group, parts = shape.heads // shape.kv_heads, list[tuple[int, Fetch]]()
    for first in range(0, len(fetch.heads), per_group):
        heads = fetch.heads[first : first + per_group]
        used = [i for i, x in enumerate(fetch.values) if x and any(h.writes[i] for h in heads)]
        size = ceil(len(used) / ceil(len(used) / shape.head_dim))
        for start in range(0, len(used), size):
            lanes = used[start : start + size]
            kept = [replace(head, writes=tuple(head.writes[i] for i in lanes)) for head in heads]
            values = tuple(fetch.values[i] for i in lanes)
            parts.append((start, replace(fetch, values=values, heads=kept)))
    return [part for _, part in sorted(parts, key=lambda entry: entry[0])]
