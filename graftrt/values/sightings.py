"""Give each date, string of digits or name to one input of a program, by the label before it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from graftcore.channels import ChannelType
from graftcore.linear import ZERO, Linear, total
from graftcore.programs import Input, Kind
from graftrt.codes import Tags
from graftrt.grammar.lexicon import Use
from graftrt.grammar.marks import Marks
from graftrt.reading.entries import label_role
from graftrt.wiring import Gates, Wiring

UNMISTAKABLE = 9  # so many digits are not some other number
_NOBODY = -1


@dataclass(frozen=True)
class Found:
    """A value, on the token after it. All but the last three are zero elsewhere."""

    flag: Linear
    digits: list[Linear]  # lowest first
    doubt: Linear = ZERO
    is_weak: Linear = ZERO  # it may turn out to be part of a longer one
    goes_on: Linear = ZERO  # on the next token, if the value was not yet over
    nearly: Linear = ZERO  # a count: something was meant as one, and cannot be read
    maybe: Linear = ZERO  # the same, but less sure


@dataclass(frozen=True)
class Sighting:
    """What a program makes of a value."""

    found: Found
    tags: list[Linear]
    doubt: Linear  # a count
    wanted: dict[int, tuple[int, ...]]  # each slot's tags
    gives: Linear  # a count: the turn is about this program, though it may hold no number


def bind(
    wiring: Wiring, marks: Marks, program: str, found: Found, inputs: Mapping[int, Input]
) -> Sighting:
    """A value with no label goes to the first of the inputs that it could be."""
    first, item = next(iter(inputs.items()))
    stem, code = f"{program}'s value {first}", Tags([_NOBODY, *inputs])
    tags, doubt = (
        wiring.several(f"{stem} tag", code.width),
        wiring.channel(f"{stem} doubt", ChannelType(0, 1)),
    )
    is_plain = item.kind is Kind.ROW or (item.kind is Kind.DIGITS and item.length >= UNMISTAKABLE)
    is_lenient = len(inputs) == 1 and (is_plain or not item.is_labelled)
    shifted = marks("value_shifted") if item.kind is Kind.DATE else ZERO
    labels: list[Linear] = []
    labelled = free = ZERO
    # A labelled value wins over one with no label. Among names, the longer one does.
    is_row = item.kind is Kind.ROW
    weak = found.is_weak if is_row else wiring.channel(f"{stem} weak")
    if not (is_lenient and is_row):
        own = [marks.words.where(label_role(Use(program, slot)), 0) for slot in inputs]
        labels = marks.latest("to_label", own, 0)
        labelled, free = marks("has_label"), ZERO if is_lenient else marks("value_free")

    def write(bank: Gates) -> None:
        nobodys = code.write(_NOBODY, tags)
        bank.when([found.flag], code.write(first, tags) if is_lenient else nobodys)
        bank.when([found.flag], weak * (not is_row))
        for slot, label in zip(inputs, labels, strict=False):
            own = (code.write(slot, tags) - nobodys) * (not is_lenient)
            bank.when([found.flag, labelled, label], own - weak * (not is_row))
        for others in ([1 - labelled], [labelled, 1 - total(labels)]) if free else ():
            bank.when([found.flag, free, *others], code.write(first, tags) - nobodys)
        if shifted:
            bank.when([found.flag, shifted], doubt)

    marks.bank(f"bind {stem}", write)
    gives = (found.flag + found.nearly) * is_row
    wanted = {slot: code.bits[slot] for slot in inputs}
    return Sighting(
        replace(found, is_weak=weak), tags, found.doubt + doubt * bool(shifted), wanted, gives
    )
