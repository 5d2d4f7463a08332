"""From the sum of the terms to the answer's tokens. Each digit is taken from what remains."""

from __future__ import annotations

import numpy as np

from graftc.inplace.circuit.accumulator import Accumulator
from graftc.inplace.circuit.builder import Builder
from graftc.inplace.circuit.encoder import ROOM, Pinned
from graftc.inplace.circuit.reader import Reader
from graftc.inplace.circuit.terms import Separated
from graftc.inplace.circuit.voice import saying
from graftcore.linear import TRUE, Linear

_EDGE = 1e-3  # of a power of ten: how far past it the longer answer begins


def speak(
    builder: Builder, token: Pinned, reader: Reader, accumulator: Accumulator, formula: Separated
) -> None:
    with builder.instruction("result", accumulator.sound):
        result = builder.channels.declare("result", ROOM * builder.norm / 10**formula.whole)
        checks = write_result(builder, accumulator, formula, result)
    builder.skip()
    digit = _next_digit(builder, token, reader, accumulator, formula, result)
    builder.skip()
    _say(builder, reader, checks, formula, result, digit)


def write_result(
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
    checks = [builder.copy(c, f"checked:{n}", ROOM / 4) for n, c in enumerate(accumulator.checks)]
    return checks


def _next_digit(
    builder: Builder,
    token: Pinned,
    reader: Reader,
    accumulator: Accumulator,
    formula: Separated,
    result: Linear,
) -> Linear:
    """Its whole part is the digit. Up to the point, the result's size says which place is next."""
    with builder.instruction("remainder", accumulator.sound):
        builder.focus(builder.forward.speaking)
        digit = builder.channels.declare("next", builder.norm)
        for count in range(formula.whole):
            here = reader.said[count] if count else 1 - token.is_digit - token.is_point
            said, places = reader.spelt("d" * count, 0), formula.whole - count
            builder.kink(here * 2 - 1, result * 10.0 ** (1 - places) - said * 10, digit)
            for place in range(1, places):
                gain = result * (0.9 * 10.0 ** (1 - place))
                if count:
                    builder.when(_at_most(builder, place, count, reader, result), gain, digit)
                else:
                    below = 1 + _EDGE - result * 10.0**-place - (1 - here) * 2
                    builder.when(below * (0.5 / _EDGE), gain, digit)
        for whole in range(1, formula.whole + 1):
            for decimals in range(formula.field.decimals):
                shape = "d" * whole + "." + "d" * decimals
                rest = result * 10 ** (decimals + 1) - reader.spelt(shape, 0) * 10
                builder.when(0.5 - reader.shaped(shape, 0), rest, digit)
    return digit


def _at_most(builder: Builder, places: int, count: int, reader: Reader, result: Linear) -> Linear:
    """Whether `count` digits have been said, and at most `places` whole ones remain."""
    # Just enough to shut it elsewhere, since it also multiplies the noise in `said`.
    shut = 6 * 10.0**count if builder.is_steady else 100.0**count
    said, here = reader.spelt("d" * count, 0), reader.said[count]
    return said * 5 + 2 - result * 10.0**-places - (1 - here) * shut


def _say(
    builder: Builder,
    reader: Reader,
    checks: list[Linear],
    formula: Separated,
    result: Linear,
    digit: Linear,
) -> None:
    with saying(builder, reader, checks, formula, result) as voice:
        builder.kink(TRUE, TRUE, voice.digits[0])
        voice.staircase(digit, TRUE, 10, 9, 1)
        for count in reader.said:
            builder.kink(_at_most(builder, 0, count, reader, result), TRUE, voice.point)
