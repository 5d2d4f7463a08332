"""The channels in which a header holds the inputs of the program that is asked for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import floor, log10

from graftcore.channels import ChannelType
from graftcore.linear import ZERO, Linear
from graftcore.programs import (
    MAX_DECIMALS,
    MAX_WHOLE_DIGITS,
    NUMERALS,
    Input,
    Kind,
    Program,
    whole_inputs,
)
from graftlang import units
from graftrt.wiring import DIGIT, Wiring

# In the order in which they are reported: an input has only the first that applies.
FAULTS = AMBIGUOUS, MISSING, BAD_UNIT, NO_UNIT, OUT_OF_RANGE = (
    "Ambiguous",
    "Missing",
    "Unsupported unit",
    "No unit",
    "Out of range",
)


def whole_digits(item: Input) -> int:
    """How many digits before the point a value in range can have, in any of its units."""
    if item.kind not in NUMERALS:
        return 0
    most = max(map(abs, item.range)) / min(units.factors(item)) * (1 + 1e-6)
    return min(MAX_WHOLE_DIGITS, floor(log10(max(most, 1))) + 1)


@dataclass(frozen=True)
class Marks:
    """Flags that say how an input was written."""

    negative: Linear
    defaulted: Linear
    factors: dict[float, Linear]  # of its unit
    choices: list[Linear]

    @property
    def all(self) -> list[Linear]:
        return [self.negative, self.defaulted, *self.factors.values(), *self.choices]


@dataclass(frozen=True)
class Slot:
    """Input number `index` of whichever program is on. All of it is zero off the header."""

    index: int
    users: dict[str, Input]
    digits: dict[int, Linear]  # as written, by power of ten
    too_long: Linear  # it has more than those
    positive: Linear
    unread: Linear  # above a half unless there is a number in a unit that the input lists
    has_unit: Linear  # else `early` has the factor of the unit that it had last, if any
    early: Marks
    marks: Marks  # the same once settled, with no trace of noise
    faults: dict[str, Linear]  # counts
    # Of each program's text: the digits of its latest one's length, which may be of another case.
    text_lengths: dict[str, list[Linear]] = field(default_factory=dict)


def slots_for(wiring: Wiring, programs: Sequence[Program]) -> list[Slot]:
    return [
        _slot(wiring, index, {p.name: p.inputs[index] for p in programs if p.inputs[index:]})
        for index in range(max(len(program.inputs) for program in programs))
    ]


def _slot(wiring: Wiring, index: int, users: dict[str, Input]) -> Slot:
    items = users.values()
    most = max(map(whole_digits, items))
    # An input that is held as a whole number fills them from the lowest.
    count = max([most and most + MAX_DECIMALS, *(x.length for x in whole_inputs(items).values())])
    places = range(-MAX_DECIMALS, count - MAX_DECIMALS)
    digits = {place: wiring.channel(f"input {index} place {place}", DIGIT) for place in places}
    # Decimals can then only be a fault, and count as digits too many.
    if all(item.kind is Kind.INTEGER for item in items):
        digits |= dict.fromkeys(range(-MAX_DECIMALS, 0), ZERO)
    factors = sorted({factor for item in items for factor in units.factors(item)})

    def marks(stem: str) -> Marks:
        return Marks(
            wiring.channel(f"{stem} negative"),
            wiring.channel(f"{stem} defaulted"),
            {factor: wiring.channel(f"{stem} times {factor!r}") for factor in factors},
            wiring.several(f"{stem} choice", max(len(item.choices) for item in items)),
        )

    return Slot(
        index,
        users,
        digits,
        wiring.channel(f"input {index} too long"),
        wiring.channel(f"slot {index} positive"),
        wiring.channel(f"slot {index} unread", ChannelType(0, 2)),
        wiring.channel(f"slot {index} has unit"),
        marks(f"slot {index}"),
        marks(f"input {index}"),
        {f: wiring.channel(f"input {index} {f.lower()}", ChannelType(0, 4)) for f in FAULTS},
    )
