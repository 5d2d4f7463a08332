"""What a program promises of its answers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from statistics import fmean
from typing import NotRequired, TypedDict, cast

RELATIVE_PROMISE = 1e-4  # a field is within one unit of its last digit, or this share of itself
RANGE_PROMISE = 1e-3  # before it is rounded, it is within that unit or this share of its range


class Metric(StrEnum):
    """The values are how files spell them."""

    WRONG_ANSWERS = "wrong answers"
    WRONG_OPENINGS = "wrong openings"  # an answer need only start with the text
    WRONG_SHARE = "share of wrong answers"
    MAX_ERROR = "max absolute error"
    MEAN_ERROR = "mean absolute error"


class Claim(TypedDict):
    """A contract as files hold it."""

    claim: str
    metric: str
    bound: float
    relative_bound: NotRequired[float]
    split: NotRequired[str]


@dataclass(frozen=True)
class Contract:
    claim: str
    metric: Metric
    bound: float
    relative_bound: float | None = None
    split: str | None = None

    @staticmethod
    def from_json(entry: Claim) -> Contract:
        optional = entry.get("relative_bound"), entry.get("split")
        return Contract(entry["claim"], Metric(entry["metric"]), entry["bound"], *optional)

    def to_json(self) -> Claim:
        given = {key: value for key, value in vars(self).items() if value is not None}
        return cast(Claim, given | {"metric": self.metric.value})

    def allows(self, truth: float, error: float) -> bool:
        return error <= max(self.bound, (self.relative_bound or 0) * abs(truth)) + 1e-9

    def judge(self, errors: Sequence[tuple[float, float]]) -> tuple[float, bool]:
        """The figure for some numbers and whether it holds, from each true value and its error."""
        sizes = [error for _, error in errors] or [0.0]
        if self.metric is Metric.MEAN_ERROR:
            return fmean(sizes), fmean(sizes) <= self.bound
        return max(sizes), all(self.allows(*pair) for pair in errors)
