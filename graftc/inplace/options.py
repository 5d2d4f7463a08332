"""The settings of one `inplace` build. Its recipe records them, so that it can be repeated."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from graftcore.surgery import OUTPUT, Slice
from graftio.formats.delta import Delta, surgeries_in

DEFAULT_TRIALS = 24
EDITION = 4  # of the calibration: its text, and how a formula is fitted to it
STEADY_SINCE = 3  # before, a formula's reads did not allow for another program in the model
# Before, a formula hid its request from eight layers of later turns, neurons were chosen on less
# text, and gates made no allowance for rounding.
SPARING_SINCE = 4


@dataclass(frozen=True)
class InPlace:
    trials: int = DEFAULT_TRIALS
    slices: tuple[Slice, ...] = ()  # that other deltas hold
    directions: tuple[tuple[float, ...], ...] = ()  # of their channels
    edition: int = EDITION

    @staticmethod
    def avoiding(deltas: Sequence[Delta], trials: int = DEFAULT_TRIALS) -> InPlace:
        surgeries = list(surgeries_in(deltas).values())
        slices = {site.slice for surgery in surgeries for site in surgery.sites}
        writes = [w for surgery in surgeries for w in surgery.writes if w.channel != OUTPUT]
        directions = {tuple(round(x, 6) for x in write.direction.tolist()) for write in writes}
        return InPlace(trials, tuple(sorted(slices)), tuple(sorted(directions)))

    def to_json(self) -> dict[str, Any]:
        lists = {key: list(map(list, getattr(self, key))) for key in ("slices", "directions")}
        return (
            {"trials": self.trials}
            | lists
            | ({"edition": self.edition} if self.edition > 1 else {})
        )

    @staticmethod
    def from_json(entry: dict[str, Any]) -> InPlace:
        slices = tuple((layer, kind, index) for layer, kind, index in entry["slices"])
        directions = tuple(map(tuple, entry["directions"]))
        return InPlace(entry["trials"], slices, directions, entry.get("edition", 1))
