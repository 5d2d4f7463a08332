"""Give every opcode a layer.

Time counts half layers: attention of layer `n` runs at `2n`, and its MLP at `2n + 1`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import count

from graftcore.families import Shape
from graftcore.opcodes import Bank, Circuit, Fetch

PIECE = 256  # neurons of a bank that stay together


@dataclass(eq=False)
class Task:
    """Part of a bank, or as much of a fetch as one key-value head can do."""

    op: Bank | Fetch
    reads: list[str]
    writes: list[str]
    time: int = -1
    before: list[Task] = field(default_factory=list)
    after: list[Task] = field(default_factory=list)
    urgency: int = 0  # half layers from here to the end

    @property
    def layer(self) -> int:
        return self.time // 2

    @property
    def size(self) -> int:
        return len(self.op.neurons) if isinstance(self.op, Bank) else 1


def tasks_for(circuit: Circuit, shape: Shape) -> list[Task]:
    parts = [part for op in circuit.ops for part in _split(op, shape)]
    tasks = [Task(part, part.reads, part.writes) for part in parts]
    writers: dict[str, list[Task]] = {}
    for task in tasks:
        task.before = list(dict.fromkeys(w for name in task.reads for w in writers.get(name, [])))
        for earlier in task.before:
            earlier.after.append(task)
        for name in task.writes:
            writers.setdefault(name, []).append(task)
    for task in reversed(tasks):
        steps = (
            t.urgency + 1 + (isinstance(t.op, Bank) == isinstance(task.op, Bank))
            for t in task.after
        )
        task.urgency = max(steps, default=0)
    # The window is wide, and can go only once all of it has come.
    for task in (task for task in tasks if task.op.name == "window"):
        task.urgency = max(other.urgency for other in tasks)
    return tasks


def schedule(tasks: list[Task], heads: int, room: Counter[int], neurons: int) -> None:
    """The most urgent tasks first. `room` holds the neurons that each layer keeps for others."""
    waiting = {task: len(task.before) for task in tasks}
    ready, busy = [task for task in tasks if not task.before], Counter[int]()

    def fits(task: Task, time: int) -> bool:
        if isinstance(task.op, Fetch):
            return time % 2 == 0 and busy[time] < heads
        return time % 2 == 1 and (not busy[time] or busy[time] + task.size + room[time] <= neurons)

    for time in count():
        if not ready:
            break
        candidates, ready = sorted(ready, key=_priority), []
        for task in candidates:
            if not fits(task, time):
                ready.append(task)
                continue
            task.time = time
            busy[time] += task.size
            for later in task.after:
                waiting[later] -= 1
                ready += [later] * (not waiting[later])
    # A late task then moves up to its readers, so that it holds its channels briefly.
    end = max(task.time for task in tasks)
    for task in reversed(tasks):
        if task.op.late:
            busy[task.time] -= task.size
            last = min((later.time - 1 for later in task.after), default=end)
            task.time = next((t for t in range(last, task.time, -1) if fits(task, t)), task.time)
            busy[task.time] += task.size


def _priority(task: Task) -> tuple[bool, int]:
    """A late bank adds channels, and any other tends to use some up."""
    return task.op.late and isinstance(task.op, Bank), -task.urgency


def schedule_faults(tasks: list[Task]) -> Iterator[str]:
    for task in tasks:
        if task.time % 2 != isinstance(task.op, Bank):
            yield f"`{task.op.name}` is in the wrong half of layer {task.layer}"
        for earlier in (other for other in task.before if not 0 <= other.time < task.time):
            yield f"`{task.op.name}` does not run after `{earlier.op.name}`, which it reads"


def _split(op: Bank | Fetch, shape: Shape) -> Iterator[Bank | Fetch]:
    if isinstance(op, Bank):
        for first in range(0, len(op.neurons), PIECE):
            yield replace(op, neurons=op.neurons[first : first + PIECE])
        return
    per_group = shape.heads // shape.kv_heads
    for first in range(0, len(op.heads), per_group):
        heads = op.heads[first : first + per_group]
        used = [i for i, value in enumerate(op.values) if value and any(h.writes[i] for h in heads)]
        for start in range(0, len(used), shape.head_dim):
            lanes = used[start : start + shape.head_dim]
            kept = [replace(head, writes=tuple(head.writes[i] for i in lanes)) for head in heads]
            yield replace(op, values=tuple(op.values[i] for i in lanes), heads=kept)
