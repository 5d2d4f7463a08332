"""What a user can set about the descent. An overlay records it, so that later edits match."""

from __future__ import annotations

from dataclasses import dataclass

from graftcore.errors import GraftError

ROUTINGS = ("released", "pinned", "free")
KEYS = BY_RELATION, BY_SUBJECT = "relation", "subject"


@dataclass(frozen=True)
class Settings:
    seed: int = 0
    layer: int | None = None  # retrofit: rows enter before it; None is the usual one
    rows_per_fact: int = 40  # native: the budget
    rate: float = 0.07  # the first step, as a share of a typical element of a row
    keep: float = 4.0  # the weight of leaving other talk as it was, where no gate does
    min_epochs: int = 2
    max_epochs: int = 6
    mass_weighting: bool = True
    routing: str = "released"  # native: pinned and then released, pinned throughout, or free
    keys: str = BY_RELATION  # retrofit: rows for each fact, or two for each subject

    def __post_init__(self) -> None:
        if self.routing not in ROUTINGS:
            fix = f"use one of {', '.join(ROUTINGS)}"
            raise GraftError(f"there is no routing `{self.routing}`", fix=fix)
        if self.keys not in KEYS:
            raise GraftError(f"there are no keys `{self.keys}`", fix=f"use {' or '.join(KEYS)}")
        if not (0 < self.rate <= 10 and 0 <= self.keep <= 1000):
            raise GraftError("the rate must be above 0 and at most 10, and `keep` 0 to 1000")
        if min(self.rows_per_fact, self.min_epochs, self.max_epochs) < 1:
            raise GraftError("the row budget and the numbers of epochs must be at least 1")
