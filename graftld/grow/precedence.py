"""Move a task together with whatever is then in its way."""

from __future__ import annotations

from collections.abc import Sequence

from graftld.grow.tasks import Task

_MAX_PUSHED = 48
LATER, EARLIER = 1, -1

Moves = dict[Task, int]  # new times


class Precedence:
    def __init__(self, tasks: Sequence[Task]) -> None:
        """`tasks` are in an order in which they can run."""
        self._next = {side: {task: list[tuple[Task, int]]() for task in tasks} for side in (1, -1)}
        # For each side, the fewest half layers from a task to that end.
        self._rest = {side: dict.fromkeys(tasks, 0) for side in (1, -1)}
        numbers, ancestors = {task: n for n, task in enumerate(tasks)}, dict[Task, int]()
        for task in tasks:
            ancestors[task], self._rest[EARLIER][task] = 0, task.is_bank
            # Most of what a task reads also leads to something else that it reads.
            for other in sorted(task.before, key=numbers.__getitem__, reverse=True):
                if not ancestors[task] >> numbers[other] & 1:
                    ancestors[task] |= ancestors[other] | 1 << numbers[other]
                    self._next[EARLIER][task].append((other, task.gap_to(other)))
                    self._next[LATER][other].append((task, task.gap_to(other)))
        for side, order in ((EARLIER, tasks), (LATER, tasks[::-1])):
            rest = self._rest[side]
            for task in order:
                rest[task] = max(
                    [rest[task], *(rest[t] + gap for t, gap in self._next[side][task])]
                )

    def push(self, task: Task, time: int, side: int, end: int, moves: Moves) -> bool:
        """Add to `moves`. False if that takes too many, or more time than there is."""
        if (end - time if side == LATER else time) < self._rest[side][task]:
            return False
        waiting, neighbours = [(task, time)], self._next[side]
        while waiting:
            task, time = waiting.pop()
            if (time - moves.get(task, task.time)) * side > 0:
                moves[task] = time
                waiting += [(other, time + side * gap) for other, gap in neighbours[task]]
                if len(moves) > _MAX_PUSHED:
                    return False
        return True

    def allows(self, moves: Moves) -> bool:
        return all(
            moves.get(other, other.time) * side > time * side
            for side, neighbours in self._next.items()
            for task, time in moves.items()
            for other, _ in neighbours[task]
        )
