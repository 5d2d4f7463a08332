"""From the sum of the terms to the answer's tokens. Each digit is taken from what remains."""

from __future__ import annotations

import numpy as np

from graftc.inplace.fits import token_direction
from graftc.inplace.formula.front import PIN, ROOM, Pinned
from graftc.inplace.formula.reader import Reader
from graftc.inplace.formula.summer import Summer
from graftc.inplace.formula.terms import Separated
from graftc.inplace.formula.text import REFUSAL
from graftc.inplace.formula.theatre import Theatre
from graftc.inplace.lowering import Unfit, output_matrix
from graftcore.kernels import Floats
from graftcore.linear import ONE, TRUE, Linear, total
from graftcore.surgery import DOMINANT

_CHECK_TOLERANCE = 0.04
_EDGE = 1e-3  # of a power of ten: how far past it the longer answer begins
_LOUDER = 30.0  # each kind of token, than the kinds that it overrules


def speak(
    theatre: Theatre, token: Pinned, reader: Reader, summer: Summer, formula: Separated
) -> None:
    result, checks = _result(theatre, summer, formula)
    theatre.skip()
    digit = _next_digit(theatre, token, reader, summer, formula, result)
    theatre.skip()
    _say(theatre, reader, checks, formula, result, digit)


def _result(theatre: Theatre, summer: Summer, formula: Separated) -> tuple[Linear, list[Linear]]:
    """With half of the last digit added, so that cutting it off rounds. Also the checks."""
    curve = formula.outer
    with theatre.instruction("result", summer.sound):
        theatre.settle(theatre.walk.speaking)
        theatre.focus(theatre.walk.speaking)
        result = theatre.channels.declare("result", ROOM * theatre.norm / 10**formula.whole)
        value, slope = curve.tangent(curve.knots[0])
        start = value + 0.5 * 10.0**-formula.field.decimals
        theatre.kink(TRUE, (summer.sum - curve.knots[0]) * slope + start, result)
        # A kink would let the veto's noise into the value, and a steep pair that of rounding.
        gaps = np.diff(curve.knots)
        for (knot, bend), gap in zip(curve.bends, np.minimum(gaps[1:], gaps[:-1]), strict=True):
            past = summer.sum - knot
            theatre.when(past * float(0.4 / gap), past * bend, result)
        checks = [theatre.copy(c, f"checked:{n}", ROOM / 4) for n, c in enumerate(summer.checks)]
    return result, checks


def _next_digit(
    theatre: Theatre,
    token: Pinned,
    reader: Reader,
    summer: Summer,
    formula: Separated,
    result: Linear,
) -> Linear:
    """Its whole part is the digit. Up to the point, the result's size says which place is next."""
    with theatre.instruction("remainder", summer.sound):
        theatre.focus(theatre.walk.speaking)
        digit = theatre.channels.declare("next", theatre.norm)
        for count in range(formula.whole):
            here = reader.said[count] if count else 1 - token.is_digit - token.is_point
            said, places = reader.spelt("d" * count, 0), formula.whole - count
            theatre.kink(here * 2 - 1, result * 10.0 ** (1 - places) - said * 10, digit)
            for place in range(1, places):
                gain = result * (0.9 * 10.0 ** (1 - place))
                if count:
                    theatre.when(_at_most(theatre, place, count, reader, result), gain, digit)
                else:
                    below = 1 + _EDGE - result * 10.0**-place - (1 - here) * 2
                    theatre.when(below * (0.5 / _EDGE), gain, digit)
        for whole in range(1, formula.whole + 1):
            for decimals in range(formula.field.decimals):
                shape = "d" * whole + "." + "d" * decimals
                rest = result * 10 ** (decimals + 1) - reader.spelt(shape, 0) * 10
                theatre.when(0.5 - reader.shaped(shape, 0), rest, digit)
    return digit


def _at_most(theatre: Theatre, places: int, count: int, reader: Reader, result: Linear) -> Linear:
    """Whether `count` digits have been said, and at most `places` whole ones remain."""
    # Just enough to shut it elsewhere, since it also multiplies the noise in `said`.
    shut = 6 * 10.0**count if theatre.is_steady else 100.0**count
    said, here = reader.spelt("d" * count, 0), reader.said[count]
    return said * 5 + 2 - result * 10.0**-places - (1 - here) * shut


def _say(
    theatre: Theatre,
    reader: Reader,
    checks: list[Linear],
    formula: Separated,
    result: Linear,
    digit: Linear,
) -> None:
    walk, decimals = theatre.walk, formula.field.decimals
    vocabulary = walk.host.checkpoint.vocabulary
    size = _LOUDER * PIN * theatre.norm

    head = output_matrix(walk.model)

    def spoken(text: str, rank: int) -> Floats:
        tokens = vocabulary.encode(text) or (vocabulary.markers.end,)
        if len(tokens) > 1 or (direction := token_direction(head, tokens[0])) is None:
            raise Unfit(f"the model cannot say {text!r} as one token")
        return direction * size * _LOUDER**rank

    # The calibration's answers are random, so a few remainders are huge enough to move the norm.
    usual = theatre.view.norms < 1.1 * np.median(theatre.view.norms[walk.speaking])
    with theatre.instruction("say", walk.speaking & usual, DOMINANT):
        reads, digits = theatre.focus(walk.speaking & usual), [spoken(str(n), 0) for n in range(10)]
        theatre.kink(TRUE, TRUE, digits[0])
        for n in range(1, 10):
            theatre.when((digit - n) * 10, TRUE, digits[n] - digits[n - 1])
        ending = spoken(formula.suffix, 1)
        point = spoken(".", 1) if decimals else ending
        for count in reader.said:
            theatre.kink(_at_most(theatre, 0, count, reader, result), TRUE, point)
        theatre.kink(1 - reader.shaped("d" * formula.whole, 0) * 2, TRUE, point)
        if decimals:
            misses = [1 - reader.is_point[decimals], *(1 - d for d in reader.is_digit[:decimals])]
            theatre.kink(1 - total(misses) * 2, TRUE, ending)
        faults = [check * sign - _CHECK_TOLERANCE for check in checks for sign in (1, -1)]
        if formula.overflows:
            faults += [-result, result - 10**formula.whole]
        refusal = spoken(REFUSAL, 2)
        begun = (reader.is_digit[0] + reader.is_point[0]) * 2  # an answer is refused whole or not
        for fault in faults:
            theatre.kink(fault - begun, TRUE * 100, refusal)
        # A suffix or a refusal is a faulty break, and so has been pinned anew and marked.
        counted, ended = (
            reads.share("counted") + reads.share("mark:0"),
            walk.answering & ~walk.speaking,
        )
        theatre.neuron(theatre.above(counted - reads.share(ONE), ended), counted, spoken("", 2))
