"""Find the depth and the width at which a circuit costs its target least."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from itertools import count

from graftcore import verifier
from graftcore.families import Shape
from graftcore.opcodes import Bank
from graftld.grow.columns import Columns, share_columns
from graftld.grow.narrowing import Narrowing
from graftld.grow.reserved import Reserved, reserve
from graftld.grow.residue import tenants_of
from graftld.grow.schedule import Room, schedule, schedule_faults
from graftld.grow.target import BLOCK, Target
from graftld.grow.tasks import Task, tasks_for
from graftrt.wiring import Wiring

_FEW_NEURONS = 512  # a host with fewer has its MLPs made wider, and not just more of them
_MAX_SPREAD = 48  # layers that one bank may take, before every MLP is made wider
_MAX_ADDED = 8  # layers, to save one step of width
_NEARLY_NARROWEST = 3  # once a width has cost so many layers, the next step is out of reach
_MAX_CORRECTIONS = 6


@dataclass(frozen=True)
class Fit:
    times: dict[Task, int]
    columns: Columns
    reserved: Reserved
    width: int

    @property
    def layers(self) -> int:
        return max(self.times.values()) // 2 + 1


class Fitting:
    def __init__(self, circuit: Wiring, host: Shape, target: Target) -> None:
        self._circuit, self._host, self._target = circuit, host, target
        self._tasks = tasks_for(circuit, host)
        self._tenants = tenants_of(circuit, target.is_bytewise)
        self._step = target.width_step(host)
        self._tables = sum(tenant.is_first for tenant in self._tenants.values())
        sizes = [len(op.neurons) for op in circuit.ops if isinstance(op, Bank)]
        self._neurons = sum(sizes)
        capacity = host.neurons if host.neurons >= _FEW_NEURONS else 3 * _FEW_NEURONS
        if target.is_bytewise and not target.is_thin:
            capacity -= capacity // BLOCK  # for pilots
        self._capacity = max(capacity, max(sizes) // _MAX_SPREAD)

    def best(self) -> Fit:
        """What a layer has to clear is known only once all is placed, so room is made by trial."""
        spare = 4 * BLOCK
        for _ in range(3):
            fit = self._narrowest(self._capacity - spare)
            excess = max(self._loads(fit).values()) + BLOCK - self._capacity
            if excess <= 0 or self._target.is_thin:
                break
            spare += excess + BLOCK
        return fit

    def _narrowest(self, neurons: int) -> Fit:
        """From the fewest layers, take steps of width away for as long as that pays."""
        room = Room(len(self._tasks) if self._target.is_thin else self._host.kv_heads, neurons)
        schedule(self._tasks, room)
        best = first = self._as_it_stands("schedule")
        narrowing = Narrowing(self._tasks, self._tenants, room)
        while best.layers < first.layers + _NEARLY_NARROWEST:
            if not (reserved := self._reserve(width := best.width - self._step)):
                break
            limit = self._price(best.layers, best.width)
            cheaper = range(best.layers, best.layers + _MAX_ADDED + 1)
            layers = max(n for n in cheaper if self._price(n, width) < limit)
            if not (fit := self._within(narrowing, len(reserved.free), layers)):
                break
            best = fit
        return best

    def _within(self, narrowing: Narrowing, budget: int, layers: int) -> Fit | None:
        for attempt in range(_MAX_CORRECTIONS):
            if not narrowing.fit(budget, layers):
                break
            if (fit := self._as_it_stands("narrow")).columns.count <= budget:
                return fit
            for layer, more in Counter(fit.columns.opened[budget:]).items():
                narrowing.correct(layer, budget + more + 4 * attempt)  # ever bolder
        return None

    def _as_it_stands(self, after: str) -> Fit:
        verifier.require(after, schedule_faults(self._tasks))
        columns = share_columns(self._circuit, self._tasks, self._tenants, self._target.is_bytewise)
        least = (self._host.width + columns.count) // self._step * self._step
        for width in count(least, self._step):
            if (reserved := self._reserve(width)) and len(reserved.free) >= columns.count:
                return Fit({task: task.time for task in self._tasks}, columns, reserved, width)
        raise AssertionError("some width does")

    def _reserve(self, width: int) -> Reserved | None:
        reserved = reserve(self._circuit, self._host, self._target, width)
        return reserved if reserved and reserved.tables >= self._tables else None

    def _price(self, layers: int, width: int) -> int:
        return self._target.price(self._host, layers, width, self._neurons)

    def _loads(self, fit: Fit) -> Counter[int]:
        loads = Counter(time for time, _, _ in fit.columns.clearings)
        for task, time in fit.times.items():
            loads[time] += task.size
        return loads
