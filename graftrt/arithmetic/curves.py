"""Smooth functions of one number: its leading digits pick a polynomial in the rest."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from itertools import product
from math import ceil, floor, log

import numpy as np

from graftcore.interpreter import Floats
from graftcore.linear import TRUE, ZERO, total
from graftrt.arithmetic.machine import SMALL, Machine
from graftrt.arithmetic.numbers import (
    Error,
    Limb,
    Number,
    added,
    balanced,
    exact,
    joined,
    literal,
    place_below,
)

Function = Callable[[Floats], Floats]
HALF_WIDTH = 2.9  # an argument is scaled to this, so that two digits name its cell
BALANCED = (-2 / 3, 5 / 9)  # what the digits after a cell's can add up to
_GRID = np.linspace(0, 1, 25)
_SAFETY = 1.05  # for the error between the points of the grid
LN10 = log(10)


@dataclass(frozen=True)
class Fit:
    """In cell `first + i`, the value is the sum of `coefficients[i, k] * rest ** k`."""

    place: int  # a cell is one unit of this place
    first: int
    coefficients: Floats
    error: float
    slope: float  # the steepest, against the argument
    low: float
    high: float


def fit(
    function: Function,
    low: float,
    high: float,
    rest: tuple[float, float],
    budget: float,
    places: tuple[int, ...] = (0, -1),
) -> Fit:
    """The lowest degree, then the widest cells, within `budget`; failing that, the closest."""
    fits = []
    for degree, place in product((1, 2, 3), places):
        fits.append(_fit(function, low, high, rest, degree, place))
        if fits[-1].error <= budget:
            break
    return min(fits, key=lambda found: found.error)


def _fit(
    function: Function, low: float, high: float, rest: tuple[float, float], degree: int, place: int
) -> Fit:
    unit = 10.0**place
    low, high = low / unit, high / unit
    # An argument may be a hair outside its range.
    cells = np.arange(ceil(low - rest[1] - 1e-3), floor(high - rest[0] + 1e-3) + 1)[:, None]
    least = min(high - low, 0.5)  # a sliver at an end would give wild coefficients
    start = np.clip(cells + rest[0], low, high - least) - cells
    end = np.clip(cells + rest[1], low + least, high) - cells
    nodes = (1 - np.cos(np.pi * (np.arange(degree + 1) + 0.5) / (degree + 1))) / 2
    at, grid = (start + (end - start) * points for points in (nodes, _GRID))
    powers = np.arange(degree + 1)
    with np.errstate(all="ignore"):
        values, truth = (function(np.clip(cells + t, low, high) * unit) for t in (at, grid))
    if not (np.isfinite(truth).all() and np.isfinite(values).all()):
        return Fit(place, 0, values, np.inf, 0, 0, 0)
    coefficients = np.linalg.solve(at[..., None] ** powers, values[..., None])[..., 0]
    fitted = (grid[..., None] ** powers * coefficients[:, None]).sum(-1)
    error = np.abs(fitted - truth).max() + 1e-15 * np.abs(truth).max()
    slope = np.abs(np.diff(truth) / np.diff(grid)).max() / unit
    figures = _SAFETY * error, _SAFETY * slope, truth.min(), truth.max()
    # Few digits, so that choices made from them do not vary with a processor's last bits.
    error, slope, low, high = (float(f"{figure:.5g}") for figure in figures)
    margin = 1e-3 * (high - low) + 1e-4 * max(-low, high)
    return Fit(place, int(cells[0, 0]), coefficients, error, slope, low - margin, high + margin)


def evaluate(machine: Machine, curve: Fit, argument: Number, budget: float) -> Number:
    """`argument` has the digits that `curve` was fitted for. `budget` pays for those cut off."""
    key = joined(x.times(10 ** (p - curve.place)) for p, x in argument.limbs if p >= curve.place)
    rest = exact((p - curve.place, x) for p, x in argument.limbs if p < curve.place)
    count = curve.coefficients.shape[1] if rest.limbs else 1
    share = budget / (count + 1)  # most cuts cost far less than their share
    sizes = [max(rest.largest, 1e-30) ** power for power in range(count)]
    lowest = [place_below(2 * share / size) for size in sizes]
    rows: list[dict[Hashable, int]] = [
        {
            (power, place): digit
            for power in range(count)
            for place, digit in balanced(round(row[power] / 10.0 ** lowest[power]), lowest[power])
        }
        for row in curve.coefficients.tolist()
    ]
    columns = machine.table(key, curve.first, rows)
    terms = []
    for power, values in enumerate(curve.coefficients.T[:count]):
        limbs = sorted((place, limb) for (own, place), limb in columns.items() if own == power)
        low, high = (float(f"{end:.3g}") for end in (values.min(), values.max()))
        slack = 0.01 * max(-low, high)
        rounding = Error(0.5 * 10.0 ** lowest[power])
        terms.append(Number((), low - slack, high + slack, rounding).holding(limbs))
    parts = [terms[0]] + [machine.multiply(term, rest, share) for term in terms[1:2]]
    if count > 2:  # Estrin's scheme, so that both factors are worked out side by side
        cubic = [machine.multiply(term, rest, share / sizes[2]) for term in terms[3:]]
        factor = added([terms[2], *cubic])
        square = machine.multiply(rest, rest, share / (factor.largest + factor.worst))
        parts.append(machine.multiply(factor, square.within(0, sizes[2]), share))
    result = added(parts).within(curve.low, curve.high).truncated(share)
    return result.off_by(curve.error + curve.slope * argument.worst)


def logarithm(machine: Machine, number: Number, weight: float, budget: float) -> Number:
    """`weight * log10(number)`, for plain digits and a range above zero."""
    digits, steepest = number.digits, abs(weight) / LN10
    first, last = place_below(number.low - number.error.at(number.low)), max(digits)
    last = min(last, place_below((number.high + number.worst) * (1 + 1e-9)))
    places = range(first, last + 1)
    # Each is 0 if the number has no digit but zeros above that place.
    above = [total(limb.form for p, limb in digits.items() if p > lead) for lead in places]
    shifted = [exact((p - lead, x) for p, x in digits.items() if p <= lead) for lead in places]
    none_above = [*(machine.all_of(1 - count) for count in above[:-1]), TRUE]
    flags = [now - below for below, now in zip([ZERO, *none_above], none_above, strict=False)]
    leads = dict(zip(places, flags, strict=True))
    if any(limb.noise for limb in digits.values()):
        mantissa = machine.choose(list(zip(flags, shifted, strict=True)))
    else:
        mantissa = machine.choose_first(above[:-1], shifted)
    mantissa = mantissa.within(1, 10).truncated(budget / 8 / steepest)
    # Taking 4 from every digit halves the products that they go into.
    centred = tuple((p, joined([limb, Limb.of(-4 * (p < -1))])) for p, limb in mantissa.limbs)
    offset = sum(4 * 10.0**p for p, _ in centred if p < -1)
    rest = (-10 * offset, 1 - 10 * offset)
    low, high = 1 - offset, 9.999 - offset
    curve = fit(lambda x: weight * np.log10(x + offset), low, high, rest, budget / 2, (-1,))
    exponent = machine.choose([(f, literal(weight * p, budget / 8)) for p, f in leads.items()])
    result = evaluate(machine, curve, mantissa.holding(centred), budget * 0.4) + exponent
    share = number.error.relative + number.error.absolute / number.low
    low, high = sorted(weight * np.log10([number.low, number.high]))
    return result.within(float(low), float(high)).off_by(steepest * share / (1 - share))


def power_of_ten(machine: Machine, exponent: Number, tolerance: float) -> Number:
    """`10 ** exponent`, within `tolerance` of itself, apart from the exponent's own error."""
    settled = machine.settle(exponent.truncated(tolerance / 8 / LN10), SMALL)
    whole = joined(x.times(10**p) for p, x in settled.limbs if p >= 0)
    fraction = exact((p + 1, x) for p, x in settled.limbs if p < 0)
    least = 10 ** BALANCED[0]
    curve = fit(lambda x: 10 ** (x / 10), -20 / 3, 50 / 9, BALANCED, tolerance * least / 2)
    mantissa = machine.settle(evaluate(machine, curve, fraction, tolerance * least / 2))
    first = max(whole.low, ceil(settled.low - settled.worst - BALANCED[1]))
    shifts = range(first, min(whole.high, floor(settled.high + settled.worst - BALANCED[0])) + 1)
    flags = machine.table(whole, first, [{shift: 1} for shift in shifts])
    result = machine.choose([(flags[n].form, mantissa.shifted(n)) for n in shifts])
    own, inherited = mantissa.worst / least, 10**settled.worst - 1
    error = Error(0, own + inherited + own * inherited)
    return Number(result.limbs, 10**settled.low, 10**settled.high, error)
