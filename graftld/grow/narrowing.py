"""Move tasks within their slack, so that fewer channels are alive at once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from graftcore.opcodes import Bank, Fetch
from graftld.grow.schedule import Task

_SHARPNESS = 12  # columns over which a layer's cost grows by a factor of e
_ROUNDS, _NEAR_PEAK = 4, 40
_FURTHEST, _MAX_PUSHED = 4, 24  # layers that a task is moved, and others that go with it

Span = tuple[int, int, int]  # when a channel is written, is cleared, and leaves its column
Moves = dict[Task, int]


class Narrowing:
    def __init__(
        self, tasks: Sequence[Task], span: Callable[[str], Span | None], heads: int, neurons: int
    ) -> None:
        """`span` goes by the tasks' times. It is None for a channel that is not counted."""
        self._tasks, self._span, self._end = tasks, span, max(task.time for task in tasks)
        self._limits = np.resize([heads, neurons], self._end + 6)
        self._live, self._load = np.zeros((2, self._end + 6), dtype=np.int64)
        self._spans: dict[str, Span] = {}
        for name in dict.fromkeys(name for task in tasks for name in (*task.reads, *task.writes)):
            if own := span(name):
                self._spans[name] = own
                _count(own, 1, self._live, self._load)
        for task in tasks:
            self._load[task.time] += task.size
        self._names = {t: [n for n in (*t.reads, *t.writes) if n in self._spans] for t in tasks}

    def run(self) -> None:
        for _ in range(_ROUNDS):
            moved = [self._improve(task) for task in reversed(self._tasks)]
            if not any(moved):
                return

    def _improve(self, task: Task) -> bool:
        near = self._live[max(task.time - 2 * _FURTHEST, 0) : task.time + 2 * _FURTHEST]
        if near.max() < self._live.max() - _NEAR_PEAK:
            return False
        return any(self._try(moves) for moves in self._options(task))

    def _options(self, task: Task) -> Iterator[Moves]:
        for side in (1, -1):
            for layers in range(1, _FURTHEST + 1):
                moves: Moves = {}
                if not self._push(task, task.time + 2 * side * layers, side, moves):
                    break
                yield moves
                # A layer whose heads are all taken can still trade one.
                for other in self._tasks if isinstance(task.op, Fetch) else ():
                    swap = moves | {other: task.time}
                    if (
                        other.time == moves[task]
                        and other not in moves
                        and _is_in_order(other, swap)
                    ):
                        yield swap

    def _push(self, task: Task, time: int, side: int, moves: Moves) -> bool:
        """With whatever is then in its way."""
        moves[task] = time
        if not 0 <= time <= self._end or len(moves) > _MAX_PUSHED:
            return False
        for other in task.after if side > 0 else task.before:
            if (moves.get(other, other.time) - time) * side <= 0:
                step = 1 + (isinstance(other.op, Bank) == isinstance(task.op, Bank))
                if not self._push(other, time + side * step, side, moves):
                    return False
        return True

    def _try(self, moves: Moves) -> bool:
        live, load, before = self._live.copy(), self._load.copy(), {t: t.time for t in moves}
        for task, time in moves.items():
            load[task.time] -= task.size
            load[time] += task.size
        limits = np.maximum(self._limits, self._load)
        if (load > limits)[::2].any():
            return False
        for task, time in moves.items():
            task.time = time
        spans = {name: self._span(name) for task in moves for name in self._names[task]}
        changes: dict[Span, int] = defaultdict(int)
        for name, span in spans.items():
            assert span
            changes[self._spans[name]] -= 1
            changes[span] += 1
        for span, count in changes.items():
            _count(span, count, live, load)
        if (load <= limits).all() and _cost(live) < 0.999 * _cost(self._live):
            self._live, self._load = live, load
            self._spans |= {name: span for name, span in spans.items() if span}
            return True
        for task, time in before.items():
            task.time = time
        return False


def _is_in_order(task: Task, moves: Moves) -> bool:
    earlier, later = ([moves.get(t, t.time) for t in some] for some in (task.before, task.after))
    return max(earlier, default=-1) < moves[task] < min(later, default=moves[task] + 1)


def _count(span: Span, count: int, live: np.ndarray, load: np.ndarray) -> None:
    written, cleared, free = span
    if count:
        live[max(written, 0) : free] += count
        load[cleared : cleared + (3 if free > cleared else 1) : 2] += count


def _cost(live: np.ndarray) -> float:
    return float(np.exp((live - 512) / _SHARPNESS).sum())
