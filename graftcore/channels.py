"""The types of channels: what a number format must be able to hold."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class ChannelType:
    """It holds at every token of every prompt, whether or not a program is on."""

    low: float
    high: float
    is_whole: bool = True

    @property
    def largest(self) -> float:
        return max(-self.low, self.high)

    def holds(self, values: ArrayLike) -> bool:
        array = np.asarray(values)
        inside = (self.low <= array) & (array <= self.high)
        return bool(inside.all() and (not self.is_whole or (array == np.rint(array)).all()))

    def __str__(self) -> str:
        kind = "whole" if self.is_whole else "real"
        return "flag" if self == FLAG else f"{kind} {self.low:g}..{self.high:g}"


FLAG = ChannelType(0, 1)


def signed(largest: float, is_whole: bool = True) -> ChannelType:
    return ChannelType(-largest, largest, is_whole)
