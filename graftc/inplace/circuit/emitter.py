"""From the sum of the terms to the answer's tokens. Each digit is taken from what remains."""

from __future__ import annotations

import numpy as np

from graftc.inplace.circuit.accumulator import Accumulator
from graftc.inplace.circuit.builder import Builder
from graftc.inplace.circuit.calibration import REFUSAL
from graftc.inplace.circuit.encoder import PIN, ROOM, Pinned
from graftc.inplace.circuit.reader import Reader
from graftc.inplace.circuit.terms import Separated
from graftc.inplace.fits import token_direction
from graftc.inplace.lowering import Unfit, output_matrix
from graftcore.linear import ONE, TRUE, Linear, total
from graftcore.surgery import DOMINANT
from graftrt.kernels import Floats

_CHECK_TOLERANCE = 0.04
_EDGE = 1e-3  # of a power of ten: how far past it the longer answer begins
_LOUDER = 30.0  # each kind of token, than the kinds that it overrules


def speak(
    builder: Builder, token: Pinned, reader: Reader, accumulator: Accumulator, formula: Separated
) -> None:
    result, checks = _result(builder, accumulator, formula)
    builder.skip()
    digit = _next_digit(builder, token, reader, accumulator, formula, result)
    builder.skip()
    _say(builder, reader, checks, formula, result, digit)


def _result(
    builder: Builder, accumulator: Accumulator, formula: Separated
) -> tuple[Linear, list[Linear]]:
    """With half of the last digit added, so that cutting it off rounds. Also the checks."""
    curve = formula.outer
    with builder.instruction("result", accumulator.sound):
        builder.settle(builder.forward.speaking)
        builder.focus(builder.forward.speaking)
        result = builder.channels.declare("result", ROOM * builder.norm / 10**formula.whole)
        value, slope = curve.tangent(curve.knots[0])
        start = value + 0.5 * 10.0**-formula.field.decimals
        builder.kink(TRUE, (accumulator.sum - curve.knots[0]) * slope + start, result)
        # A kink would let the veto's noise into the value, and a steep pair that of rounding.
        gaps = np.diff(curve.knots)
        for (knot, bend), gap in zip(curve.bends, np.minimum(gaps[1:], gaps[:-1]), strict=True):
            past = accumulator.sum - knot
            builder.when(past * float(0.4 / gap), past * bend, result)
        checks = [
            builder.copy(c, f"checked:{n}", ROOM / 4) for n, c in enumerate(accumulator.checks)
        ]
    return result, checks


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
    forward, decimals = builder.forward, formula.field.decimals
    vocabulary = forward.host.checkpoint.vocabulary
    size = _LOUDER * PIN * builder.norm

    head = output_matrix(forward.model)

    def spoken(text: str, rank: int) -> Floats:
        tokens = vocabulary.encode(text) or (vocabulary.markers.end,)
        if len(tokens) > 1 or (direction := token_direction(head, tokens[0])) is None:
            raise Unfit(f"the model cannot say {text!r} as one token")
        return direction * size * _LOUDER**rank

    # The calibration's answers are random, so a few remainders are huge enough to move the norm.
    usual = builder.view.norms < 1.1 * np.median(builder.view.norms[forward.speaking])
    with builder.instruction("say", forward.speaking & usual, DOMINANT):
        reads, digits = (
            builder.focus(forward.speaking & usual),
            [spoken(str(n), 0) for n in range(10)],
        )
        builder.kink(TRUE, TRUE, digits[0])
        for n in range(1, 10):
            builder.when((digit - n) * 10, TRUE, digits[n] - digits[n - 1])
        ending = spoken(formula.suffix, 1)
        point = spoken(".", 1) if decimals else ending
        for count in reader.said:
            builder.kink(_at_most(builder, 0, count, reader, result), TRUE, point)
        builder.kink(1 - reader.shaped("d" * formula.whole, 0) * 2, TRUE, point)
        if decimals:
            misses = [1 - reader.is_point[decimals], *(1 - d for d in reader.is_digit[:decimals])]
            builder.kink(1 - total(misses) * 2, TRUE, ending)
        faults = [check * sign - _CHECK_TOLERANCE for check in checks for sign in (1, -1)]
        if formula.overflows:
            faults += [-result, result - 10**formula.whole]
        refusal = spoken(REFUSAL, 2)
        begun = (reader.is_digit[0] + reader.is_point[0]) * 2  # an answer is refused whole or not
        for fault in faults:
            builder.kink(fault - begun, TRUE * 100, refusal)
        # A suffix or a refusal is a faulty break, and so has been pinned anew and marked.
        counted, ended = (
            reads.share("counted") + reads.share("mark:0"),
            forward.answering & ~forward.speaking,
        )
        builder.neuron(builder.above(counted - reads.share(ONE), ended), counted, spoken("", 2))
