"""The one form in which a formula is asked for when it is placed in the host's own weights."""

from __future__ import annotations

import math
import random
from collections.abc import Iterable

from graftcore.programs import Input

MAX_CHARACTERS = 5  # of a number
MAX_WHOLE = 4  # digits before its point


def label_of(item: Input) -> str:
    return next((label for label in item.labels if "{}" not in label), item.name)


def request(phrase: str, entries: Iterable[tuple[Input, str]]) -> str:
    return f"{phrase}\n" + ", ".join(f"{label_of(item)} {number}" for item, number in entries)


def drawn(item: Input, rng: random.Random) -> str:
    """A number in the input's range, with as many decimals as people write and the form holds."""
    low, high = item.range
    value = low * (high / low) ** rng.random() if low > 0 else rng.uniform(low, high)
    decimals = max(0, rng.choice([1, 2, 2, 3]) - math.floor(math.log10(abs(value) or 1)))
    texts = (f"{value:.{n}f}" for n in (decimals, *range(MAX_CHARACTERS)))
    fitting = (t for t in texts if len(t) <= MAX_CHARACTERS and low <= float(t) <= high)
    return next(fitting, f"{value:.0f}" if high - low > 1 else f"{high:g}")
