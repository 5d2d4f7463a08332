"""Fit a smooth function with quadratic pieces, one gated neuron each.

Pieces come from halving power-of-two intervals until a proven error bound is met. So two
programs that need the same function get the same knots, and the linker keeps one copy.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from math import ceil, log2, sqrt

import numpy as np
from numpy.typing import NDArray

from graftlang.algebra import Expr, jet
from graftlang.intervals import Interval

Floats = NDArray[np.float64]
ULP = 2.0**-24  # the relative error of one float32 operation
MAX_PIECES = 1024
# A parabola through the ends and the middle of a piece is off by at most |f'''|/6 * h^3 * this.
_REMAINDER = 1 / (12 * sqrt(3))
_LEBESGUE = 1.25  # and, whatever f''' does, by at most this much of the function's own swing


@dataclass(frozen=True)
class Quality:
    """An error of `tolerance` times the value, or times `floor` of the largest value if more."""

    tolerance: float
    floor: float


@dataclass(frozen=True)
class Curve:
    """`offset + sum(relu(side * (x - knot)) * (slope + bend * (x - knot)))`."""

    offset: float
    kinks: list[tuple[float, float, float, float]]  # side, knot, slope, bend
    # Bounds on each piece:
    size: Floats  # the least |f|
    reach: Floats  # the largest |x|
    steepness: Floats
    swing: Floats  # the highest f less the lowest
    fit_error: Floats
    rounding: Floats
    small: float  # below this |f|, errors are not relative
    is_log: bool


@lru_cache(maxsize=512)
def fit(expr: Expr, base: Expr, quality: Quality, operand: tuple[float, float]) -> Curve:
    """`expr` as a function of `base`, and flat wherever `operand` goes beyond `base`."""
    whole = jet(expr, base, base.range).terms[0]
    largest = min(float(whole.largest), float(expr.range.largest))
    # An error in a logarithm becomes a relative error later, so it must be absolute here.
    is_log = expr.op == "ln"
    small = (1.0 if expr.low <= 0 <= expr.high else 0.0) if is_log else largest * quality.floor
    cap = 1.0 if is_log else np.inf

    def bounds(lows: Floats, highs: Floats) -> tuple[Floats, Floats, Floats, Floats, Floats]:
        value, slope, _, third = jet(expr, base, Interval(lows, highs)).terms
        swing = value.high - value.low
        error = np.fmin(third.largest * (highs - lows) ** 3 * _REMAINDER, _LEBESGUE * swing)
        allowed = quality.tolerance * np.clip(value.smallest, small, cap)
        return error, allowed, value.smallest, slope.largest + 0 * lows, swing

    top = 2.0 ** ceil(log2(base.range.largest))
    knots = np.array([-top, 0, top])
    for _ in range(64):
        ends = np.clip(knots, base.low, base.high)
        with np.errstate(all="ignore"):
            error, allowed, *_ = bounds(ends[:-1], ends[1:])
        widths = np.diff(knots)
        split = ~(error <= allowed) & (np.diff(ends) > 0) & (widths > 16 * ULP * np.abs(knots[1:]))
        if not split.any() or len(np.unique(ends)) + split.sum() > MAX_PIECES:
            break
        knots = np.union1d(knots, (knots[:-1] + widths / 2)[split])
    knots = np.unique(np.clip(knots, base.low, base.high))
    with np.errstate(all="ignore"):
        error, allowed, size, steepness, swing = bounds(knots[:-1], knots[1:])

    def at(points: Floats) -> Floats:
        values: Floats = jet(expr, base, Interval(points, points)).terms[0].low
        return values

    values, widths = at(knots), np.diff(knots)
    bends = 2 * (values[:-1] - 2 * at(knots[:-1] + widths / 2) + values[1:]) / widths**2
    bends[np.abs(bends) * widths**2 < 1e-13 * np.abs(values[1:])] = 0  # float64 noise
    chords = np.diff(values) / widths
    anchors = {0, len(widths), int(np.abs(values).argmin()), int(np.abs(chords).argmin())}
    options = []
    for anchor in sorted(anchors, reverse=True):
        kinks = _kinks(
            knots, chords, bends, anchor, (operand[0] < base.low, operand[1] > base.high)
        )
        rounding = _rounding(kinks, float(values[anchor]), knots, operand)
        options.append((float((rounding / allowed).max()), anchor, kinks, rounding))
    _, anchor, kinks, rounding = min(options, key=lambda option: float(f"{option[0]:.2g}"))
    reach = Interval(knots[:-1], knots[1:]).largest
    return Curve(
        float(values[anchor]), kinks, size, reach, steepness, swing, error, rounding, small, is_log
    )


def _kinks(
    knots: Floats, chords: Floats, bends: Floats, anchor: int, flat: tuple[bool, bool]
) -> list[tuple[float, float, float, float]]:
    """Kinks open away from the anchor. Each turns one piece into the next."""
    tilt = bends * np.diff(knots)
    right = np.vstack([np.column_stack([chords - tilt, bends]), [0, 0]])  # [knots, 2]
    left = np.vstack([[0, 0], np.column_stack([chords + tilt, bends])])
    kinks = []
    for index, knot in enumerate(knots.tolist()):
        if index >= anchor and (index < len(chords) or flat[1]):
            kinks.append((1.0, knot, *(right[index] - left[index] * (index > anchor)).tolist()))
        if index <= anchor and (index > 0 or flat[0]):
            kinks.append((-1.0, knot, *(right[index] * (index < anchor) - left[index]).tolist()))
    return [(side, knot, slope, bend) for side, knot, slope, bend in kinks if slope or bend]


def _rounding(
    kinks: list[tuple[float, float, float, float]],
    offset: float,
    knots: Floats,
    operand: tuple[float, float],
) -> Floats:
    """What float32 loses on each piece, from the sizes of the terms that it adds up."""
    points = np.array([operand[0], *knots, operand[1]])[:, None]
    side, knot, slope, bend = np.array(kinks or [(1.0, 0.0, 0.0, 0.0)]).T
    gate = np.maximum(side * (points - knot), 0)
    terms = np.abs(gate * (slope + bend * (points - knot))).sum(axis=1) + abs(offset)
    inner = (gate * np.abs(bend) * (np.abs(points) + np.abs(knot))).sum(axis=1)
    # The roundings of many small terms mostly cancel.
    lost = ULP * ((3 + log2(len(knot)) / 2) * terms + inner / sqrt(len(knot)))
    lost[1], lost[-2] = lost[:2].max(), lost[-2:].max()
    return np.asarray(np.maximum(lost[1:-2], lost[2:-1]))
