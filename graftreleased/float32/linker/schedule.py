"""Give every opcode a layer.

Time counts half layers: attention of layer `n` runs at `2n`, and its MLP at `2n + 1`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from graftcore.families import Shape
from graftcore.linear import TRUE, channel, total
from graftcore.opcodes import At, Bank, Circuit, Fetch, Head

# A float32 this large has no fraction, so adding a value to it rounds that value.
ROUNDER = 1.5 * 2**23
_PIECE = 192  # neurons of a bank that spreads


@dataclass(eq=False)
class Task:
    """A bank, or as much of a fetch as one key-value head can do."""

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
    def size(self) -> int:
        return len(self.op.neurons) if isinstance(self.op, Bank) else 1


def schedule(circuit: Circuit, shape: Shape) -> list[Task]:
    """Each task as early as its inputs and the free heads allow; `late` ones then move back."""
    tasks = [task for op in circuit.ops for task in _tasks(op, shape)]
    writers: dict[str, list[Task]] = {}
    for task in tasks:
        task.before = list(dict.fromkeys(w for name in task.reads for w in writers.get(name, [])))
        for earlier in task.before:
            earlier.after.append(task)
        for name in task.writes:
            writers.setdefault(name, []).append(task)
    busy: Counter[int] = Counter()  # key-value heads, or neurons

    def has_room(task: Task, time: int) -> bool:
        if isinstance(task.op, Fetch):
            return time % 2 == 0 and busy[time] < shape.kv_heads
        return time % 2 == 1 and not (task.op.spreads and busy[time] + task.size > _room(shape))

    def settle(task: Task, times: Iterator[int]) -> None:
        task.time = next(time for time in times if has_room(task, time))
        busy[task.time] += task.size

    def place(task: Task) -> None:
        if task.time < 0:
            for earlier in task.before:
                place(earlier)
            start = max((earlier.time for earlier in task.before), default=-1) + 1
            settle(task, iter(range(start, start + 2 * len(tasks) + 2)))

    # A late task waits until another needs it, so that it takes no head from an urgent one.
    for task in tasks:
        if not task.op.late:
            place(task)
    for task in reversed(tasks):
        if task.op.late and task.time >= 0:
            busy[task.time] -= task.size
            settle(task, iter(range(min(later.time for later in task.after) - 1, -1, -1)))
    return [task for task in tasks if task.time >= 0]


def _room(shape: Shape) -> int:
    """Neurons of a layer that banks may fill; the rest clear channels."""
    return max(shape.neurons - _PIECE, 2 * _PIECE)


def _tasks(op: Bank | Fetch, shape: Shape) -> Iterator[Task]:
    if isinstance(op, Fetch):
        for part in _split(op, shape):
            yield Task(part, [*part.reads, *op.after.channels], part.writes)
    elif op.spreads:
        reads, writes = op.reads, op.writes
        for first in range(0, len(op.neurons), _PIECE):
            piece = replace(op, neurons=op.neurons[first : first + _PIECE])
            yield Task(piece, reads, writes)
    elif not op.rounds:
        yield Task(op, op.reads, op.writes)
    else:
        # The rounder goes in before the bank, and the next attention takes it out for free.
        rounder = total(map(channel, op.rounds)) * ROUNDER
        load = Bank(f"round {op.name}", analog=True, late=True)
        load.when([], rounder)
        unload = Fetch(f"round {op.name}", At(1), ((TRUE, 0),), (TRUE,), [Head((-rounder,))])
        yield Task(load, [], list(op.rounds))
        yield Task(op, [*op.reads, *op.rounds], op.writes)
        yield Task(unload, list(op.rounds), list(op.rounds))


def _split(fetch: Fetch, shape: Shape) -> Iterator[Fetch]:
    per_group = shape.heads // shape.kv_heads
    for first in range(0, len(fetch.heads), per_group):
        heads = fetch.heads[first : first + per_group]
        used = [
            i for i, value in enumerate(fetch.values) if value and any(h.writes[i] for h in heads)
        ]
        for start in range(0, len(used), shape.head_dim):
            lanes = used[start : start + shape.head_dim]
            yield replace(
                fetch,
                values=tuple(fetch.values[i] for i in lanes),
                heads=[
                    replace(head, writes=tuple(head.writes[i] for i in lanes)) for head in heads
                ],
            )
