"""From the sum of the terms to the answer's tokens, in a layer and a half."""

from __future__ import annotations

import numpy as np

from graftc.inplace.circuit.accumulator import Accumulator
from graftc.inplace.circuit.builder import Builder
from graftc.inplace.circuit.encoder import PIN
from graftc.inplace.circuit.flag import say_after_stops
from graftc.inplace.circuit.reader import Reader
from graftc.inplace.circuit.terms import Separated
from graftc.inplace.circuit.voice import saying
from graftcore.linear import TRUE, ZERO, Linear, dot, total
from graftcore.surgery import MODERATE

_ROOM = 0.4 * PIN
_CHECKED = 10.0  # in usual norms, for a check of 1
_TWO_DIGITS = 20  # 50 times this is above any result
_SLACK = 0.3  # above the noise of a relayed value
_LOUDER = 10.0  # a place's digit, than that of the place below


def speak(builder: Builder, reader: Reader, accumulator: Accumulator, formula: Separated) -> None:
    """Each whole place has a staircase of its own, and the highest that is yet to be said wins."""
    whole, decimals = formula.whole, formula.field.decimals
    most = min(10**whole, formula.outer.values.max())
    with builder.instruction("result", accumulator.sound, MODERATE):
        # Only breaks have anything in the directions that are borrowed here.
        result = builder.channels.borrow("result", _ROOM * builder.norm / 10**whole, "large")
        checks = _write_result(builder, accumulator, formula, result)
        # The decimals share the staircase of the units, with smaller steps.
        step = reader.unit - dot(reader.places, [1 - 0.1 ** (n + 1) for n in range(decimals)])
        unit = _relay(builder, reader.unit, 4, reader.under)
        step = _relay(builder, step, 4, reader.over)
        before = _relay(builder, reader.before, 10 ** (whole - 1), reader.small)
        after = _relay(builder, reader.after, 10**whole, reader.labels[0])
        hundreds = _relay_hundreds(builder, reader) if whole > 2 else ZERO
    builder.skip()
    with saying(builder, reader, checks, formula, result, _LOUDER ** (whole - 1)) as voice:
        builder.kink(TRUE, TRUE, voice.digits[0])
        voice.staircase(result - before * 10 - after, step, 3 * 10**decimals, 9, 1)
        for place in range(1, whole):
            size, loudness = 10**place, _LOUDER**place
            zero, one = (digit * loudness for digit in voice.digits[:2])
            # What shuts a place off is no larger than it must be, since its noise moves each step.
            if place < whole - 1:
                # If this place is due, the result is 10 times what was said, and if not, under 2.
                is_due = result - after - (hundreds * 5 + unit) * size
                left, last = result - after - hundreds * 10 * size, 9
                # It passes through a 1, so that noise cannot begin an answer with a 0.
                builder.when((is_due + unit * _SLACK) * 10, TRUE, one)
                builder.when((is_due - unit * _SLACK) * 10, TRUE, zero - one)
            else:
                left = result - (reader.is_digit[0] + reader.is_point[0]) * 1.5 * most
                last = min(9, int(most / size))
                builder.when((left - unit * size) * 10, TRUE, zero)
            voice.staircase(left, unit * size, 10, last, loudness)
        # The point is due if the result is far below 10 times what was said, and so after a 0.
        no_whole = 1 - reader.is_digit[0] + total(reader.is_point[1 : decimals + 1])
        builder.kink(before * 4 + unit * 3 - result - no_whole * 6, TRUE, voice.point)
        say_after_stops(builder)


def _relay(builder: Builder, value: Linear, most: float, idle: Linear) -> Linear:
    """Through a neuron, as the result has come, so that a token's norm scales both alike."""
    (lender,) = idle.terms
    relayed = builder.channels.borrow(f"relayed:{lender}", _ROOM * builder.norm / most, lender)
    builder.kink(TRUE, value, relayed)
    return relayed


def _relay_hundreds(builder: Builder, reader: Reader) -> Linear:
    """What has been said, if it is one digit. It is exactly 0 at first, and never above 20."""
    unit = _ROOM * builder.norm / _TWO_DIGITS
    relayed = builder.channels.borrow("hundreds", unit, "mark:1")
    for knot, bend in ((0.5, 2), (1, -1), (_TWO_DIGITS, -1)):
        builder.kink(reader.before - reader.unit * knot, TRUE * bend, relayed)
    return relayed


def _write_result(
    builder: Builder, accumulator: Accumulator, formula: Separated, result: Linear
) -> list[Linear]:
    """With half of the last digit added, so that cutting it off rounds. Returns the checks."""
    curve, one = formula.outer, accumulator.one
    builder.settle(builder.forward.speaking)
    builder.focus(builder.forward.speaking)
    value, slope = curve.tangent(curve.knots[0])
    start = value + 0.5 * 10.0**-formula.field.decimals
    builder.kink(one, (accumulator.sum - one * curve.knots[0]) * slope + one * start, result)
    # A kink would let the veto's noise into the value, and a steep pair that of rounding.
    gaps = np.diff(curve.knots)
    for (knot, bend), gap in zip(curve.bends, np.minimum(gaps[1:], gaps[:-1]), strict=True):
        past = accumulator.sum - one * knot
        builder.when(past * float(0.4 / gap), past * bend, result, one)
    checks = []
    for n, check in enumerate(accumulator.checks):  # enlarged, so that later layers can gate on it
        checks.append(builder.channels.declare(f"checked:{n}", _CHECKED * builder.norm))
        builder.kink(TRUE, check, checks[-1])
    return checks
