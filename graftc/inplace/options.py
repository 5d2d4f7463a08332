"""The settings of one `inplace` build. Its recipe records them, so that it can be repeated."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from graftcore.surgery import OUTPUT, Slice
from graftio.formats.delta import Delta, surgeries_in
from graftio.formats.sections import SearchSettings

DEFAULT_TRIALS = 24


@dataclass(frozen=True)
class InPlace:
    trials: int = DEFAULT_TRIALS
    slices: tuple[Slice, ...] = ()  # that other deltas hold
    directions: tuple[tuple[float, ...], ...] = ()  # of their channels

    @staticmethod
    def avoiding(deltas: Sequence[Delta], trials: int = DEFAULT_TRIALS) -> InPlace:
        surgeries = list(surgeries_in(deltas).values())
        slices = {site.slice for surgery in surgeries for site in surgery.sites}
        writes = [w for surgery in surgeries for w in surgery.writes if w.channel != OUTPUT]
        directions = {tuple(round(x, 6) for x in write.direction.tolist()) for write in writes}
        return InPlace(trials, tuple(sorted(slices)), tuple(sorted(directions)))

    @staticmethod
    def of(delta: Delta) -> InPlace | None:
        """Those that a delta was built with, if it is in place."""
        if not (entry := delta.recipe.get("inplace")):
            return None
        slices = tuple((layer, kind, index) for layer, kind, index in entry["slices"])
        return InPlace(entry["trials"], slices, tuple(map(tuple, entry["directions"])))

    def to_json(self) -> SearchSettings:
        directions = list(map(list, self.directions))
        return {"trials": self.trials, "slices": list(self.slices), "directions": directions}
