"""Attention patterns, solved over a model's rotary frequencies.

Under RoPE a query and a key `d` tokens apart score `sum(a*cos(w*d) + b*sin(w*d))` over the
planes. Rounding noise grows with the length of `(a, b)`, so each pattern is the shortest vector
that keeps a lead of 1 wherever it must. That optimum is unique, so builds repeat.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

from graftcore.opcodes import At, Beyond, Kernel, Latest, Mean, Within

Floats = NDArray[np.float64]
ROWS_PER_ROUND = 200
ROUNDS = 200


@dataclass(frozen=True)
class Solution:
    amplitudes: NDArray[np.complex128]  # [planes]; score(d) = Re(amplitudes @ exp(1j * w * d))
    margin: float  # the smallest lead, for amplitudes of length 1


@cache
def solve(kernel: Kernel, frequencies: tuple[float, ...], context: int) -> Solution | None:
    """The best scores for `kernel` on keys up to `context` back, or None if there are none."""
    omega = np.array(frequencies)
    if isinstance(kernel, Beyond):
        return _beyond(omega, context)
    rows, leads = constraints(kernel, omega, context)
    vector = shortest(rows, leads)
    if vector is None:
        return None
    length = float(np.linalg.norm(vector))
    # A coarse grid hides the solver's last digits, which vary with the processor.
    cosines, sines = np.split(np.round(vector / length * 2**16) / 2**16, 2)
    return Solution(cosines - 1j * sines, float(f"{1 / length:.2g}"))


def _beyond(omega: Floats, context: int) -> Solution | None:
    """One plane whose score turns positive just short of `context`."""
    slow_enough = np.flatnonzero(omega * context < 2.8)
    if not len(slow_enough):
        return None
    plane = slow_enough[0]
    amplitudes = np.zeros(len(omega), dtype=np.complex128)
    amplitudes[plane] = -1j * np.exp(-1j * omega[plane] * context * Beyond.FRACTION)
    return Solution(amplitudes, 2.0**-5)


def constraints(
    kernel: At | Mean | Within | Latest, omega: Floats, context: int
) -> tuple[Floats, Floats]:
    """Rows and leads such that `rows @ (a, b) >= leads`. Tokens that are no key score 0."""

    def score(first: int, last: int, later: int | NDArray[np.int64] = 0) -> Floats:
        angles = np.outer(np.arange(first, last + 1) + later, omega)
        return np.hstack([np.cos(angles), np.sin(angles)])

    parts: list[tuple[Floats, float | Floats]]
    if isinstance(kernel, At):
        peak = score(0, 0)
        parts = [(peak - score(-kernel.span, -1), 1), (peak - score(1, context), 1)]
    elif isinstance(kernel, Mean):
        parts = [(score(0, 0), 1), (score(0, 0) - score(1, context + kernel.span), 1)]
    elif isinstance(kernel, Within):
        parts = [(score(-kernel.span, 0), 0.5), (-score(1, context), 0.5)]
    else:
        first, last = -kernel.slack, kernel.reach
        near = last if kernel.near is None else kernel.near
        gaps = np.where(np.arange(first, last) <= near, kernel.gap, kernel.far_gap)
        parts = [
            (score(first, last - 1) - score(first, last - 1, 1), 1 / gaps),
            (score(last, last), 0.5 / gaps[-1]),
            (-score(last + 1, context + kernel.slack), 0.5 / gaps[-1]),
        ]
    leads = [np.broadcast_to(lead, len(rows)) for rows, lead in parts]
    return np.vstack([rows for rows, _ in parts]), np.concatenate(leads)


def shortest(rows: Floats, leads: Floats) -> Floats | None:
    """Least-distance programming (Lawson and Hanson), adding violated rows as they show."""
    lengths = np.linalg.norm(rows, axis=1)
    rows, leads = rows / lengths[:, None], leads / lengths
    active = np.arange(0, len(rows), max(1, len(rows) // ROWS_PER_ROUND))
    target = np.append(np.zeros(rows.shape[1]), 1.0)
    for _ in range(ROUNDS):
        system = np.vstack([rows[active].T, leads[active] / 100])
        try:
            weights, distance = nnls(system, target, maxiter=100 * len(active))
        except RuntimeError:
            return None
        if distance < 1e-4:
            return None
        residual = system @ weights - target
        vector: Floats = -100 * residual[:-1] / residual[-1]
        shortfall = leads - rows @ vector
        violated = np.flatnonzero(shortfall > 1e-6 * leads + 1e-7)
        if not len(violated):
            return vector
        spread = violated[:: max(1, len(violated) // ROWS_PER_ROUND)]
        active = np.union1d(active[weights > 0], np.append(spread, shortfall.argmax()))
    return None
