"""Move tasks, and add layers where that helps, until few enough channels are alive at once."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from graftld.grow.columns import EMBEDDING
from graftld.grow.precedence import EARLIER, LATER, Moves, Precedence
from graftld.grow.residue import Tenant
from graftld.grow.schedule import Room
from graftld.grow.tasks import Task

_NEAR = 24  # columns under the budget from which a layer's cost rises
_FURTHEST = 4  # layers that a task is moved
_SLOW = 32  # a round that saves under one part in this many is followed by a new layer
_PATIENCE = 3  # layers that are added in a row without making any room
_PER_LAYER = 12  # columns: about the most that one added layer saves
_MAX_TAIL = 4
_MANY_READERS = 64  # no move ends the life of such a channel


@dataclass(eq=False)
class _Bundle:
    """Channels that come and go together."""

    writers: tuple[Task, ...]  # none for tables
    readers: tuple[Task, ...]
    head_start: int
    tail: int
    programs: tuple[str, ...]
    size: int
    first: int = 0  # of the layers in whose middle it needs columns
    last: int = 0

    def span(self) -> tuple[int, int]:
        written = min([task.time for task in self.writers], default=EMBEDDING)
        last = max([task.time for task in self.readers]) // 2 + self.tail
        return max(written - self.head_start + 1, 0) // 2, last


class Narrowing:
    """A local search in whole numbers, so that every machine finds the same schedule."""

    def __init__(self, tasks: Sequence[Task], tenants: Mapping[str, Tenant], room: Room) -> None:
        self._tasks, self._room, self._bundles = tasks, room, _bundles(tasks, tenants)
        self._order, self._fetches = Precedence(tasks), [t for t in tasks if not t.is_bank]
        self._of: dict[Task, list[_Bundle]] = {task: [] for task in tasks}
        for bundle in self._bundles:
            for task in (*bundle.writers, *bundle.readers[:_MANY_READERS]):
                self._of[task].append(bundle)
        self._programs = sorted({name for b in self._bundles for name in b.programs}) or [""]
        self._extra = Counter[int]()  # columns that a layer was found to need beyond the count
        self._budget, self._layers = 0, max(task.layer for task in tasks) + 1
        self._count()

    def fit(self, budget: int, layers: int) -> bool:
        """Whether the count came down to `budget` columns, in at most so many layers."""
        self._budget, history = budget, list[int]()
        while excess := self._excess():
            crowded = [n for n in range(self._layers) if self._needs(n) > budget - _NEAR // 2]
            cost = sum(map(self._cost, crowded))
            for layer in crowded:
                self._relieve(layer)
            if self._excess() and sum(map(self._cost, crowded)) > cost - cost // _SLOW - 1:
                worst = max(crowded, key=self._needs)
                is_stuck = len(history) >= _PATIENCE and excess >= history[-_PATIENCE]
                needed = (self._needs(worst) - budget) // _PER_LAYER if history[1:] else 0
                if is_stuck or self._layers + needed >= layers:
                    return False
                history.append(excess)
                self._insert_layer(worst + 1)
        return True

    def correct(self, layer: int, needed: int) -> None:
        """Not every free column suits every channel."""
        self._extra[layer] += max(needed - self._needs(layer), 1)

    def _excess(self) -> int:
        return sum(max(self._needs(layer) - self._budget, 0) for layer in range(self._layers))

    def _count(self) -> None:
        layers = self._layers
        self._live = {name: [0] * (layers + _MAX_TAIL) for name in ("", *self._programs)}
        self._load = [0] * 2 * (layers + _MAX_TAIL)
        for task in self._tasks:
            self._load[task.time] += task.size
        for bundle in self._bundles:
            bundle.first, bundle.last = bundle.span()
            self._add(bundle, range(bundle.first, bundle.last + 1), 1)
            self._load[2 * bundle.last + 1] += bundle.size

    def _add(self, bundle: _Bundle, layers: range, sign: int) -> None:
        for name in bundle.programs or ("",):
            live = self._live[name]
            for layer in layers:
                live[layer] += sign * bundle.size

    def _by_program(self, layer: int) -> list[int]:
        shared = self._live[""][layer] + self._extra[layer]
        return [shared + (self._live[name][layer] if name else 0) for name in self._programs]

    def _needs(self, layer: int) -> int:
        return max(self._by_program(layer))

    def _cost(self, layer: int) -> int:
        return sum(map(self._penalty, self._by_program(layer)))

    def _penalty(self, needs: int) -> int:
        return max(needs + _NEAR - self._budget, 0) ** 3

    def _insert_layer(self, layer: int) -> None:
        for task in self._tasks:
            task.time += 2 * (task.layer >= layer)
        self._layers += 1
        self._extra = Counter({n + (n >= layer): extra for n, extra in self._extra.items()})
        self._count()

    def _relieve(self, layer: int) -> None:
        """End a bundle's life before this layer, or start it after."""
        tried = set[tuple[tuple[Task, int], ...]]()
        for bundle in self._bundles:
            if not bundle.first <= layer <= bundle.last:
                continue
            wishes = []
            if bundle.last - layer < _FURTHEST and len(bundle.readers) < _MANY_READERS:
                end = 2 * (layer - bundle.tail)
                late = (task for task in bundle.readers if task.time >= end)
                wishes.append(tuple((task, end - 2 + task.is_bank) for task in late))
            if layer - bundle.first < _FURTHEST:
                start = 2 * layer + 1 + bundle.head_start
                early = (task for task in bundle.writers if task.time < start)
                wishes.append(tuple((t, start + (start % 2 != t.is_bank)) for t in early))
            for wish in (wish for wish in wishes if wish and wish not in tried):
                tried.add(wish)
                if self._grant(wish):
                    break

    def _grant(self, wish: Sequence[tuple[Task, int]]) -> bool:
        """If that lowers the cost."""
        moves: Moves = {}
        side, end = LATER if wish[0][1] > wish[0][0].time else EARLIER, 2 * self._layers - 1
        if not all(self._order.push(task, time, side, end, moves) for task, time in wish):
            return False
        if (full := self._overfull(moves)) is None:
            return self._try(moves)
        if not self._try(moves, is_kept=False):
            return False
        # A layer whose heads are all taken can still trade one.
        for other, step in product([t for t in self._fetches if t.time == full], (-side, side)):
            traded = dict(moves)
            is_pushed = other not in moves and self._order.push(
                other, full + 2 * step, step, end, traded
            )
            is_possible = (
                is_pushed and self._overfull(traded) is None and self._order.allows(traded)
            )
            if is_possible and self._try(traded):
                return True
        return False

    def _overfull(self, moves: Moves) -> int | None:
        """A time at which there would be too few heads."""
        change = Counter[int]()
        for task, time in moves.items():
            if not time % 2:
                change[time] += 1
                change[task.time] -= 1
        most = self._room.kv_heads
        return next((time for time, n in change.items() if self._load[time] + n > most), None)

    def _try(self, moves: Moves, is_kept: bool = True) -> bool:
        load, before = defaultdict[int, int](int), {task: task.time for task in moves}
        for task, time in moves.items():
            load[task.time] -= task.size
            load[time] += task.size
            task.time = time
        bundles = dict.fromkeys(bundle for task in moves for bundle in self._of[task])
        spans = {b: span for b in bundles if (span := b.span()) != (b.first, b.last)}
        changes = []
        for bundle, (first, last) in spans.items():
            load[2 * bundle.last + 1] -= bundle.size
            load[2 * last + 1] += bundle.size
            for old, new in ((first, bundle.first), (bundle.last + 1, last + 1)):
                changes.append((bundle, range(min(old, new), max(old, new)), 1 - 2 * (new < old)))
        fits = all(n <= 0 or self._load[t] + n <= self._room.neurons for t, n in load.items())
        is_better = fits and self._gain(changes) > 0
        if is_better and is_kept:
            for bundle, some, sign in changes:
                self._add(bundle, some, sign)
            for bundle, span in spans.items():
                bundle.first, bundle.last = span
            for time, change in load.items():
                self._load[time] += change
            return True
        for task, time in before.items():
            task.time = time
        return is_better

    def _gain(self, changes: Sequence[tuple[_Bundle, range, int]]) -> int:
        added = {name: defaultdict[int, int](int) for name in self._live}
        for bundle, layers, sign in changes:
            for name, layer in product(bundle.programs or ("",), layers):
                added[name][layer] += sign * bundle.size
        gain = 0
        for layer in {layer for own in added.values() for layer in own}:
            for name, needs in zip(self._programs, self._by_program(layer), strict=True):
                more = added[""].get(layer, 0) + (added[name].get(layer, 0) if name else 0)
                gain += self._penalty(needs) - self._penalty(needs + more)
        return gain


def _bundles(tasks: Sequence[Task], tenants: Mapping[str, Tenant]) -> list[_Bundle]:
    writers, readers = (defaultdict[str, list[Task]](list) for _ in range(2))
    for task in tasks:
        for name in task.writes:
            writers[name].append(task)
        for name in task.reads:
            readers[name].append(task)
    alike = Counter(
        (
            () if tenant.is_first else tuple(writers[name]),
            tuple(readers[name]),
            tenant.head_start,
            tenant.tail,
            tuple(sorted(tenant.programs)),
        )
        for name, tenant in tenants.items()
        if readers[name]
    )
    return [_Bundle(*key, size) for key, size in alike.most_common()]
