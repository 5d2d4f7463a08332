"""Give every task a first layer, so that there are as few layers as can be."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from graftld.grow.tasks import Task


@dataclass(frozen=True)
class Room:
    """In one layer."""

    kv_heads: int
    neurons: int


def schedule(tasks: list[Task], room: Room) -> None:
    """The most urgent tasks first. A channel takes a neuron to clear, after its last reader."""
    urgency = _urgencies(tasks)
    waiting = {task: len(task.before) for task in tasks}
    readers = Counter(name for task in tasks for name in task.reads)
    ready, busy = [task for task in tasks if not task.before], Counter[int]()

    def fits(task: Task, time: int, clears: int = 0) -> bool:
        if not task.is_bank:
            return time % 2 == 0 and busy[time] < room.kv_heads
        return time % 2 == 1 and (not busy[time] or busy[time] + task.size + clears <= room.neurons)

    for time in count():
        if not ready:
            break
        # A late bank adds channels, and any other tends to use some up.
        candidates = sorted(ready, key=lambda task: (task.op.late and task.is_bank, -urgency[task]))
        ready = []
        for task in candidates:
            clears = sum(readers[name] == 1 for name in task.reads)
            if not fits(task, time, clears):
                ready.append(task)
                continue
            task.time = time
            readers.subtract(task.reads)
            busy[time] += task.size
            busy[time | 1] += clears
            for later in task.after:
                waiting[later] -= 1
                ready += [later] * (not waiting[later])
    # A late task then moves up to its readers, so that it holds its channels briefly.
    end = max(task.time for task in tasks)
    for task in reversed(tasks):
        if task.op.late:
            busy[task.time] -= task.size
            last = min((later.time - 1 for later in task.after), default=end)
            times = (t for t in range(last, task.time, -1) if fits(task, t, len(task.reads)))
            task.time = next(times, task.time)
            busy[task.time] += task.size


def _urgencies(tasks: list[Task]) -> dict[Task, int]:
    """Half layers from each task to the end."""
    urgency: dict[Task, int] = {}
    for task in reversed(tasks):
        urgency[task] = max((urgency[t] + task.gap_to(t) for t in task.after), default=0)
    # The window is wide, and can go only once all of it has come.
    most = max(urgency.values())
    return urgency | {task: most for task in tasks if task.op.name == "window"}


def schedule_faults(tasks: list[Task]) -> Iterator[str]:
    for task in tasks:
        if task.time % 2 != task.is_bank:
            yield f"`{task.op.name}` is in the wrong half of layer {task.layer}"
        for earlier in (other for other in task.before if not 0 <= other.time < task.time):
            yield f"`{task.op.name}` does not run after `{earlier.op.name}`, which it reads"
