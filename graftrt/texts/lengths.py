"""Add up the sizes of a span's tokens, in two steps of eight."""

from __future__ import annotations

from collections.abc import Sequence

from graftcore.channels import ChannelType
from graftcore.linear import TRUE, Linear, total
from graftcore.opcodes import At, Fetch, Head
from graftrt.text.lexer import window
from graftrt.texts.spans import REACH
from graftrt.wiring import Wiring

_STEP = 8
_MOST = 28  # in one step, so that all add up to under 256. A span that has so much is given up.
LENGTH = ChannelType(0, 255)


def lengths(
    wiring: Wiring, opens: Linear, sizes: Sequence[Linear]
) -> tuple[list[Linear], list[Linear], Linear]:
    """For each way to count: the sum of the span's tokens before this one, and the last of them.

    Then a count that is on where those sums are too small.
    """
    seen = window(wiring, "span sizes", [opens, *sizes], _STEP)[1:]
    is_found, bank = wiring.channel("opened near"), wiring.gates("add near sizes")
    rough = wiring.several("near size", len(sizes), LENGTH)
    for back, (is_open, *own) in enumerate(seen):
        is_inside = 1 - total(nearer[0] for nearer in seen[:back])
        bank.when([is_inside, is_open], is_found)
        for size, target in zip(own, rough, strict=True):
            bank.when([is_inside], target, size)
    near = [is_found, *wiring.several("step size", len(sizes), ChannelType(0, _MOST))]
    bank = wiring.gates("limit near sizes")
    for source, target in zip(rough, near[1:], strict=True):
        bank.kink(source, target)
        bank.kink(source - _MOST, -target)
    shifts = range(_STEP, REACH, _STEP)
    fetched = [wiring.like(f"sizes@{shift}", near) for shift in shifts]
    heads = [Head(tuple(own), ((TRUE, n),)) for n, own in zip(shifts, fetched, strict=True)]
    wiring.ops.append(Fetch("far sizes", At(REACH), ((TRUE, 0),), tuple(near), heads))
    steps, bank = [near], wiring.gates("restore far sizes")
    for shift, own in zip(shifts, fetched, strict=True):
        steps.append(wiring.like(f"sizes {shift} back", near))
        for source, target in zip(own, steps[-1], strict=True):
            bank.restore(source, target)
    sums, bank = wiring.several("span size", len(sizes), LENGTH), wiring.gates("add far sizes")
    overflows = wiring.channel("span overflows", ChannelType(0, len(steps) * len(sizes)))
    for number, (_, *own) in enumerate(steps):
        is_past = total(nearer[0] for nearer in steps[:number])
        for size, target in zip(own, sums, strict=True):
            bank.when([1 - is_past], target, size)
            bank.when([1 - is_past, size - (_MOST - 1)], overflows)
    return sums, seen[0][1:], overflows
