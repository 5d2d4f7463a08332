"""Give every channel a column, and settle the size of the grown model."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from itertools import combinations_with_replacement, count
from math import isqrt, lcm

import numpy as np

from graftcore.families import Shape
from graftcore.linear import ONE, channel
from graftcore.opcodes import Bank, Circuit, Fetch, Neuron, Row
from graftreleased.float32.linker.schedule import Task

ONE_LOW = "one (low part)"  # a second constant, so a bias can have 16 bits in bfloat16
BLOCK = 32  # GGUF quantises rows in blocks of this many
_EMBEDDING = -1


@dataclass
class Life:
    written: int
    cleared: int  # the MLP that reads the channel last, or the next one, zeroes its column
    analog: bool = False
    exact: bool = False  # a whole number at every token, never a blend


@dataclass
class Layer:
    fetches: list[Fetch]
    banks: list[Bank]

    @property
    def neurons(self) -> list[Neuron]:
        return [neuron for bank in self.banks for neuron in bank.neurons]

    @property
    def analog(self) -> bool:
        return any(bank.analog for bank in self.banks)


@dataclass
class Layout:
    circuit: Circuit
    host: Shape
    shape: Shape  # of the grown model
    layers: list[Layer]
    columns: dict[str, int]
    lives: dict[str, Life]
    ballast: dict[int, int]  # column: whole number; their squares add up to the width
    inserted: dict[int, list[Row]] = field(default_factory=dict)  # layers inside the host

    @property
    def host_layers(self) -> list[int]:
        """The number that each of the host's layers has now."""
        return [n for n in range(len(self.layers), self.shape.layers) if n not in self.inserted]


def lay_out(circuit: Circuit, tasks: list[Task], host: Shape, multiple: int = 1) -> Layout:
    lives = _lives(circuit, tasks)
    layers = [Layer([], []) for _ in range(max(task.layer for task in tasks) + 1)]
    for task in tasks:
        if isinstance(task.op, Bank):
            layers[task.layer].banks.append(task.op)
        else:
            layers[task.layer].fetches.append(task.op)
    for number, layer in enumerate(layers):
        dead = [name for name, life in lives.items() if life.cleared // 2 == number]
        bank = Bank("clear", analog=any(lives[name].analog for name in dead))
        bank.copy([], [channel(name) for name in dead], [-channel(name) for name in dead])
        layer.banks.append(bank)

    lasting = [*circuit.voice, ONE, ONE_LOW, *circuit.carried]
    fixed = {name: index for index, name in enumerate(lasting)}
    shared = {name: len(fixed) + column for name, column in _share_columns(lives).items()}
    columns = {name: host.width + column for name, column in (fixed | shared).items()}
    used = max(columns.values()) + 1
    step = lcm(multiple, host.heads if host.family.width_by_heads and multiple == 1 else 1)
    width = next(w for w in count(used) if w % step == 0 and _suits(w, w - used))
    needed = max(len(layer.neurons) for layer in layers) + 1  # one removes the ballast
    neurons = host.neurons if needed <= host.neurons else -(-needed // BLOCK) * BLOCK
    inserted: dict[int, list[Row]] = {}
    for before in sorted({row.layer for row in circuit.rows}):
        rows = [row for row in circuit.rows if row.layer == before]
        for first in range(0, len(rows), neurons):
            inserted[len(layers) + len(inserted) + before] = rows[first : first + neurons]
    shape = replace(
        host,
        width=width,
        layers=host.layers + len(layers) + len(inserted),
        neurons=neurons,
        eps=host.eps * host.width / width,
    )
    ballast = dict(enumerate(_squares(width), used))
    return Layout(circuit, host, shape, layers, columns, lives, ballast, inserted)


def _lives(circuit: Circuit, tasks: list[Task]) -> dict[str, Life]:
    lives = {name: Life(_EMBEDDING, 1, exact=True) for name in circuit.tables}
    lasting = {*circuit.voice, *circuit.carried}
    for task in sorted(tasks, key=lambda task: task.time):
        op = task.op
        for name in (*task.writes, *task.reads):
            if name not in lasting:
                life = lives.setdefault(name, Life(task.time, task.time))
                life.cleared = max(life.cleared, task.time | 1)
        for name in set(task.writes) & set(lives):
            if isinstance(op, Bank):
                lives[name].analog |= op.analog
                lives[name].cleared = max(lives[name].cleared, task.time + 2)
            else:
                weights = [target.terms.get(name, 0) for head in op.heads for target in head.writes]
                lives[name].analog |= any(w != round(w) or abs(w) > 64 for w in weights)
                lives[name].exact = op.exact
    return lives


def _share_columns(lives: dict[str, Life]) -> dict[str, int]:
    """Reuse a column once its channel is cleared.

    Clearing and writing in one MLP is exact only between small whole numbers.
    """
    occupants: list[Life] = []
    columns = {}
    for name, life in sorted(lives.items(), key=lambda item: (item[1].written, not item[1].analog)):
        free = (
            column
            for column, old in enumerate(occupants)
            if old.cleared < life.written
            or (old.cleared == life.written and old.exact and not old.analog and not life.analog)
        )
        columns[name] = column = next(free, len(occupants))
        occupants[column : column + 1] = [life]
    return columns


def _suits(width: int, spare: int) -> bool:
    """Room for the ballast, and a mean that is exact even if computed as `sum * (1 / width)`."""
    exact = np.float32(width) * (np.float32(1) / np.float32(width)) == 1
    return bool(exact) and len(_squares(width)) <= spare


def _squares(number: int) -> tuple[int, ...]:
    """The fewest whole numbers whose squares add up to `number`; four always do."""
    roots = range(1, isqrt(number) + 1)
    for size in count():
        for some in combinations_with_replacement(roots, size):
            rest = number - sum(root * root for root in some)
            if rest > 0 and isqrt(rest) ** 2 == rest:
                return (*some, isqrt(rest))
    raise AssertionError("unreachable")
