"""Give every channel a column, and settle the size of the grown model."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement, count, islice
from math import isqrt, lcm

import numpy as np

from graftcore.families import Shape
from graftcore.linear import ONE, TRUE, ZERO, channel
from graftcore.opcodes import Bank, Fetch, Neuron, RowNeuron
from graftld.grow.narrowing import Narrowing, Span
from graftld.grow.schedule import Task, schedule
from graftrt.soundness import SpreadSums
from graftrt.wiring import MAX_WHOLE, Wiring

ONE_LOW = "one (low part)"  # a second constant, so that a bias can have 16 bits
BLOCK = 32  # GGUF quantises rows in blocks of this many
MAX_BALLAST = 63  # in one column, so that float16 holds it
VOICE_CLEARINGS = 3  # layers that remove the codes which tied embeddings put in the voice
_EMBEDDING = -1
_FEW_NEURONS = 512  # a host with fewer has its MLPs made wider, and not just more of them
_MAX_SPREAD = 48  # layers that one bank may take, before every MLP is made wider


@dataclass
class Life:
    written: int
    cleared: int  # the MLP that reads the channel last, or the next one, subtracts it
    free: int = 0  # when its column may be written again
    programs: frozenset[str] = frozenset()  # of a register; other channels are everyone's

    @property
    def is_cleared_twice(self) -> bool:
        return self.free > self.cleared + 1


@dataclass
class Layer:
    fetches: list[Fetch]
    banks: list[Bank]

    @property
    def neurons(self) -> list[Neuron]:
        return [neuron for bank in self.banks for neuron in bank.neurons]

    @property
    def tests_sums(self) -> bool:
        return any(isinstance(bank, SpreadSums) for bank in self.banks)


@dataclass
class Layout:
    circuit: Wiring
    host: Shape
    shape: Shape  # of the grown model
    layers: list[Layer]
    columns: dict[str, int]
    lives: dict[str, Life]
    ballast: dict[int, int]  # column: whole number; their squares add up to the width
    inserted: dict[int, list[RowNeuron]]  # layers inside the host

    @property
    def host_layers(self) -> list[int]:
        """The number that each of the host's layers has now."""
        return [n for n in range(len(self.layers), self.shape.layers) if n not in self.inserted]


def lay_out(circuit: Wiring, tasks: list[Task], host: Shape, multiple: int = 1) -> Layout:
    longest = max(len(op.neurons) for op in circuit.ops if isinstance(op, Bank))
    capacity = host.neurons if host.neurons >= _FEW_NEURONS else 3 * _FEW_NEURONS
    capacity = max(capacity, longest // _MAX_SPREAD)
    # What a layer has to clear is known only once all is placed, so room is made by trial.
    room = Counter[int]()
    for _ in range(12):
        schedule(tasks, host.kv_heads, room, capacity)
        if multiple == BLOCK:
            _leave_a_layer_without_attention(tasks)
        lives = _lives(circuit, tasks)
        sizes, clearing = Counter[int](), _clearings(circuit, lives, host)
        for task in tasks:
            sizes[task.time] += task.size
        spare = {time: len(names) + 1 for time, names in clearing.items()}
        if all(sizes[time] + extra <= capacity for time, extra in spare.items()):
            break
        for time, extra in spare.items():
            for near in (time - 2, time, time + 2):
                room[near] = max(room[near], extra + BLOCK // 2)
    if circuit.running:  # only formulas are wide
        _narrow(circuit, tasks, host.kv_heads, capacity - BLOCK)
        if multiple == BLOCK:
            _leave_a_layer_without_attention(tasks)
        lives = _lives(circuit, tasks)
    layers = [Layer([], []) for _ in range(max(task.layer for task in tasks) + 1)]
    for task in tasks:
        if isinstance(task.op, Bank):
            layers[task.layer].banks.append(task.op)
        else:
            layers[task.layer].fetches.append(task.op)
    shared = _share_columns(circuit, lives)
    for time, names in _clearings(circuit, lives, host).items():
        neurons = [Neuron(TRUE, channel(name), -channel(name)) for name in names]
        for index, life in enumerate(lives.get(name) for name in names):
            if life and life.programs:
                (neurons[index],) = circuit.only_for(life.programs, [neurons[index]])
        layers[time // 2].banks.append(Bank("clear", neurons))

    lasting = [*circuit.voice, ONE, ONE_LOW, *circuit.carried]
    fixed = {name: index for index, name in enumerate(lasting)}
    shared = {name: len(fixed) + at for name, at in shared.items()}
    columns = {name: host.width + column for name, column in (fixed | shared).items()}
    used = max(columns.values()) + 1
    by_heads = host.family.width_by_heads or host.family.grows_as_llama
    step = lcm(multiple, host.heads if by_heads and multiple == 1 else 1)
    width = next(w for w in count(used) if w % step == 0 and len(_squares(w)) <= w - used)
    needed = max(len(layer.neurons) for layer in layers) + 1  # one removes the ballast
    for layer in (layer for layer in layers if layer.tests_sums):
        _spread(layer, needed - 1)
    neurons_now = host.neurons if needed <= host.neurons else -(-needed // BLOCK) * BLOCK
    inserted: dict[int, list[RowNeuron]] = {}
    for before in sorted({row.layer for row in circuit.rows}):
        rows = [row for row in circuit.rows if row.layer == before]
        for first in range(0, len(rows), neurons_now):
            inserted[len(layers) + len(inserted) + before] = rows[first : first + neurons_now]
    shape = replace(
        host,
        width=width,
        layers=host.layers + len(layers) + len(inserted),
        neurons=neurons_now,
        eps=host.eps * host.width / width,
    )
    ballast = dict(enumerate(_squares(width), used))
    return Layout(circuit, host, shape, layers, columns, lives, ballast, inserted)


def _narrow(circuit: Wiring, tasks: list[Task], heads: int, neurons: int) -> None:
    """The registers of several programs share columns in ways that a count does not show."""
    writers, readers = (dict[str, list[Task]]() for _ in range(2))
    for task in tasks:
        for names, users in ((task.writes, writers), (task.reads, readers)):
            for name in names:
                users.setdefault(name, []).append(task)
    ignored = {*circuit.voice, *circuit.carried, *circuit.idle.terms}
    ignored |= {*circuit.registers} if len(circuit.running) > 1 else set()

    def span(name: str) -> Span | None:
        if name in ignored or name not in readers:
            return None
        written = min([task.time for task in writers.get(name, ())], default=_EMBEDDING)
        cleared = max([task.time for task in readers[name]]) | 1
        if name in circuit.registers or name in circuit.rough:
            return written, cleared, cleared + (name in circuit.rough)
        return written - written % 2, cleared, cleared + 3

    Narrowing(tasks, span, heads, neurons).run()


def _spread(layer: Layer, size: int) -> None:
    """Whatever parts the neurons of any layer then parts the test's last from its others."""
    (test,) = (bank for bank in layer.banks if isinstance(bank, SpreadSums))
    gap = Bank("unused", [Neuron(ZERO, ZERO, ZERO)] * (size - len(layer.neurons)))
    first, last = (replace(test, neurons=some) for some in (test.neurons[:-1], test.neurons[-1:]))
    layer.banks = [first, *(bank for bank in layer.banks if bank is not test), gap, last]


def _leave_a_layer_without_attention(tasks: list[Task]) -> None:
    """A GGUF file stores its matrices, which are zero, in types that stop `llama-quantize`."""
    attending = {task.layer for task in tasks if isinstance(task.op, Fetch)}
    if len(attending) > max(task.layer for task in tasks):
        for task in tasks:
            task.time += 2


def _lives(circuit: Wiring, tasks: list[Task]) -> dict[str, Life]:
    lives = {name: Life(_EMBEDDING, 1) for name in circuit.tables}
    lasting = {*circuit.voice, *circuit.carried}
    end = max(task.time for task in tasks)
    for task in sorted(tasks, key=lambda task: task.time):
        for names, time in ((task.writes, task.time + 1), (task.reads, task.time)):
            for name in (name for name in names if name not in lasting):
                life = lives.setdefault(name, Life(task.time, task.time))
                life.cleared = min(max(life.cleared, time | 1), end)
    for name, life in lives.items():
        life.programs = circuit.registers.get(name, frozenset())
        # A register is exact, so one MLP can clear it and write the next, if their sum fits.
        is_small = circuit.types[name].largest <= MAX_WHOLE / 2
        life.free = life.cleared + (not is_small) if life.programs else life.cleared + 3
    # These are multiplied by vetoes, so nothing may have been in their columns before.
    last = max((life.cleared for life in lives.values() if life.programs), default=0)
    for name in (name for flag in (circuit.idle, *circuit.running.values()) for name in flag.terms):
        if name in lives:
            cleared = max(last, lives[name].cleared)
            lives[name] = Life(_EMBEDDING, cleared, cleared + 3)
    return lives


def _clearings(circuit: Wiring, lives: dict[str, Life], host: Shape) -> dict[int, list[str]]:
    """An engine may round what a neuron reads, so what holds noise is cleared twice."""
    end = max(life.cleared for life in lives.values())
    clearing: dict[int, list[str]] = {time: [] for time in range(1, end + 1, 2)}
    for name, life in lives.items():
        for time in (life.cleared, life.cleared + 2)[: 1 + life.is_cleared_twice]:
            clearing.get(time, []).append(name)
    for layer in range(VOICE_CLEARINGS * host.tied * bool(circuit.voice)):
        clearing[2 * layer + 1] += circuit.voice
    return clearing


def _share_columns(circuit: Wiring, lives: dict[str, Life]) -> dict[str, int]:
    """Channels share a column in turn. Registers of one size also share it across programs.

    A rough channel moves in as soon as another has been cleared once, which then has to do.
    """
    programs = {name: index for index, name in enumerate(circuit.running)}
    free = np.full((len(lives), max(len(programs), 1)), 2 * _EMBEDDING)
    sizes, columns, used = np.zeros(len(lives)), {}, 0
    rough: dict[int, Life] = {}  # the last tenant of each column, if it is such
    for name, life in sorted(lives.items(), key=lambda item: (item[1].written, -item[1].free)):
        own = [programs[program] for program in life.programs] or slice(None)
        size = circuit.size_class(name) if life.programs else 0
        start = life.written - (not life.programs or size > MAX_WHOLE / 2) * (life.written % 2)
        is_empty = free[:used].max(axis=1) <= start
        is_shared = (free[:used, own].max(axis=1) <= start) & (sizes[:used] == size) & ~is_empty
        found = [*np.flatnonzero(is_shared)[:1], *np.flatnonzero(is_empty)[:1], used]
        if name in circuit.rough:
            leaving = (
                c for c, old in rough.items() if old.cleared <= life.written and old.free > start
            )
            found = [*islice(leaving, 1), *found]
        columns[name] = column = int(found[0])
        if (old := rough.pop(column, None)) and old.free > start:
            old.free = old.cleared
        if name in circuit.rough:
            rough[column] = life
        free[column, own], sizes[column], used = life.free, size, max(used, column + 1)
    return columns


def _squares(number: int) -> tuple[int, ...]:
    """A few whole numbers whose squares add up to `number`."""
    if number > MAX_BALLAST**2:
        return MAX_BALLAST, *_squares(number - MAX_BALLAST**2)
    for size in count():
        for some in combinations_with_replacement(range(1, isqrt(number) + 1), size):
            rest = number - sum(root * root for root in some)
            if rest > 0 and isqrt(rest) ** 2 == rest:
                return (*some, isqrt(rest))
    raise AssertionError("four always do")
