"""Give every channel a column, and say where each column is cleared."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from graftld.grow.residue import Tenant, residue_of
from graftld.grow.tasks import Task
from graftrt.wiring import Wiring, size_class

EMBEDDING = -1  # the time at which a table is written
_NEVER = -100
_MAX_SCRUBS = 4
_SPOTLESS = 2.0**-11  # a residue that the host cannot notice


@dataclass(frozen=True)
class Life:
    written: int
    cleared: int  # the MLP that reads the channel last, or the next one, subtracts it
    programs: frozenset[str] = frozenset()  # of a register; other channels are everyone's


@dataclass
class Columns:
    """Counted from the first that channels share."""

    lives: dict[str, Life]
    numbers: dict[str, int] = field(default_factory=dict)
    # When, which channel, and the most that may be left of it.
    clearings: list[tuple[int, str, float]] = field(default_factory=list)
    opened: list[int] = field(default_factory=list)  # the layer in which each is first needed

    @property
    def count(self) -> int:
        return len(self.opened)


class _Pool:
    """What each column has held so far. A row of `_registers` is a program's."""

    def __init__(self, size: int, programs: Sequence[str], is_bytewise: bool) -> None:
        self._is_bytewise = is_bytewise
        self.used, self._rows = 0, {name: row for row, name in enumerate(programs)}
        self.shared = [""] * size  # the last tenant that was everyone's
        self.vacated = np.full(size, _NEVER)  # by that one
        self.residue = np.zeros((_MAX_SCRUBS + 1, size))  # as it is, and after each scrub
        self._emptied, self._class = np.full(size, _NEVER), np.zeros(size, dtype=int)
        # When a program's last register is cleared, and when a small one may follow it.
        self._registers = np.full((2, len(programs) + 1, size), _NEVER)

    def scrub(self, column: int, most: float, end: int) -> Iterator[tuple[int, str, float]]:
        """Until the residue is at `most`, or time is up."""
        while (size := float(self.residue[0, column])) > most and self.vacated[column] < end:
            self.vacated[column] += 2
            self._leave(column, size)
            yield int(self.vacated[column]), self.shared[column], size

    def _leave(self, column: int, size: float) -> None:
        for scrubs in range(_MAX_SCRUBS + 1):
            self.residue[scrubs, column] = size = residue_of(size, self._is_bytewise)

    def choose(self, tenant: Tenant, written: int) -> int:
        """The free column that others could use least well, or else a new one."""
        known = slice(self.used + 1)
        scrubs = (self.residue[:, known] > tenant.bears).sum(axis=0)
        is_noisy_sum = (scrubs == 0) & (not tenant.shares_an_mlp)
        is_free = self.vacated[known] + 2 * scrubs + is_noisy_sum <= written
        cleared, followed = self._registers[:, :, known]
        is_blocked = (followed if tenant.shares_an_mlp else cleared + 1) > written
        is_taken = is_blocked.any(axis=0)
        is_alongside = (self._class[known] == size_class(tenant.size)) & bool(tenant.programs)
        is_free &= ~is_taken | (is_alongside & ~is_blocked[self._own(tenant)].any(axis=0))
        suits = 1000 * (8 * is_taken + (self.residue[:, known] > _SPOTLESS).sum(axis=0))
        return int(np.where(is_free, suits + self._emptied[known], 2 * _NEVER).argmax())

    def let(self, column: int, name: str, tenant: Tenant, life: Life) -> None:
        self.used = max(self.used, column + 1)
        self._emptied[column] = max(self._emptied[column], life.cleared)
        self._class[column] = size_class(tenant.size)
        self._registers[0, self._own(tenant), column] = life.cleared
        self._registers[1, self._own(tenant), column] = life.cleared + (not tenant.shares_an_mlp)
        if not tenant.programs:
            self.shared[column], self.vacated[column] = name, life.cleared
            self._leave(column, tenant.size)

    def _own(self, tenant: Tenant) -> list[int]:
        return [self._rows[name] for name in tenant.programs]


def share_columns(
    circuit: Wiring, tasks: Sequence[Task], tenants: Mapping[str, Tenant], is_bytewise: bool
) -> Columns:
    """Channels take columns in the order in which they need them, so tables take the first.

    Registers of one size also share a column across programs.
    """
    found = Columns(_lives(circuit, tasks, tenants))
    pool = _Pool(len(found.lives) + 1, [*circuit.running], is_bytewise)

    def needed_from(name: str) -> int:
        start = found.lives[name].written - tenants[name].head_start
        return EMBEDDING if tenants[name].is_first else max(start, 0)

    for name in sorted(found.lives, key=lambda name: (needed_from(name), -tenants[name].size)):
        life, tenant = found.lives[name], tenants[name]
        found.numbers[name] = column = pool.choose(tenant, life.written)
        found.opened += [(needed_from(name) + 1) // 2] * (column == pool.used)
        found.clearings += pool.scrub(column, tenant.bears, life.written)
        found.clearings.append((life.cleared, name, tenant.size))
        pool.let(column, name, tenant, life)
    end = max(task.time for task in tasks)
    for column in range(pool.used):
        found.clearings += pool.scrub(column, _SPOTLESS, end)
    return found


def _lives(
    circuit: Wiring, tasks: Sequence[Task], tenants: Mapping[str, Tenant]
) -> dict[str, Life]:
    written = {name: EMBEDDING for name, tenant in tenants.items() if tenant.is_first}
    used = dict.fromkeys(written, 0)
    for task in sorted(tasks, key=lambda task: task.time):
        for name in task.writes:
            written.setdefault(name, task.time)
        used |= dict.fromkeys(task.reads, task.time) | dict.fromkeys(task.writes, task.time + 1)
    end = max(task.time for task in tasks)
    # The neurons that clear a register are vetoed too.
    last = max((used[name] for name in used if name in circuit.registers), default=0)
    used |= {name: max(used[name], last) for name in circuit.vetoes if name in used}
    return {
        name: Life(time, min(used[name] | 1, end), tenants[name].programs)
        for name, time in written.items()
        if name in tenants
    }


def column_faults(lives: Mapping[str, Life], columns: Mapping[str, int]) -> Iterator[str]:
    """For each program, a channel must be cleared before the next one is written."""
    everyone = {program for life in lives.values() for program in life.programs} or {""}
    tenants: dict[tuple[int, str], str] = {}
    for name, life in sorted(lives.items(), key=lambda item: item[1].written):
        for program in sorted(life.programs or everyone):
            old, tenants[columns[name], program] = tenants.get((columns[name], program)), name
            if old and lives[old].cleared > life.written:
                yield f"column {columns[name]} holds `{old}` when `{name}` is written"
                break
