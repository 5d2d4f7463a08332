"""Attention patterns for a head whose query and key are each of limited length.

A rotary plane's amplitude is the product of the query's and the key's parts in it. Both are
shortest when they share each amplitude equally, so it is the sum of the amplitudes that counts,
and not the sum of their squares. This is the published method's linear program, with a cone for
each plane in the place of a polygon.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np

from graftcore.opcodes import At, Latest
from graftrt.kernels import Floats, constraints, shortest

_ROWS_PER_ROUND, _ROUNDS, _SLACK = 100, 40, 1e-3
_LEAST_SHARE = 1e-3  # of the largest amplitude; less is the solver's noise


@dataclass(frozen=True)
class Alone(At):
    """Like `At`, where not every token is a key: one at another distance must lose to the rest."""


def _constraints(kernel: At | Latest, omega: Floats, context: int) -> tuple[Floats, Floats]:
    rows, leads = constraints(kernel, omega, context)
    if not isinstance(kernel, Alone):
        return rows, leads
    peak = np.repeat([1.0, 0.0], len(omega))
    return np.vstack([peak, rows - peak]), np.full(1 + len(rows), 0.5)


@cache
def amplitudes(
    kernel: At | Latest, frequencies: tuple[float, ...], context: int, gains: tuple[float, ...] = ()
) -> Floats | None:
    """For each plane, the size of its part in a lead of 1, over the plane's gain."""
    import cvxpy as cp

    rows, leads = _constraints(kernel, np.array(frequencies), context)
    rows = rows * np.tile(gains or np.ones(len(frequencies)), 2)
    waves, active = (
        cp.Variable(rows.shape[1]),
        np.arange(0, len(rows), len(rows) // _ROWS_PER_ROUND + 1),
    )
    sizes = cp.norm(cp.reshape(waves, (2, len(frequencies)), "C"), 2, axis=0)
    for _ in range(_ROUNDS):  # few of the distances bind, so they are added as they show
        problem = cp.Problem(cp.Minimize(cp.sum(sizes)), [rows[active] @ waves >= leads[active]])
        problem.solve(cp.CLARABEL)
        if waves.value is None:
            return None
        shortfalls = 1 - rows @ waves.value / leads
        if shortfalls.max() < _SLACK:
            break
        active = np.union1d(active, np.argsort(-shortfalls)[:_ROWS_PER_ROUND])
    found = np.hypot(*np.split(waves.value, 2))
    return np.asarray(found * (found > _LEAST_SHARE * found.max()))


def key_for(sizes: Floats) -> Floats:
    """[head_dim]: half of each amplitude, on the first axis of its plane."""
    return np.concatenate([np.sqrt(sizes), 0 * sizes])


def query_for(
    key: Floats,
    kernel: At | Latest,
    shift: int,
    frequencies: tuple[float, ...],
    context: int,
    gains: Floats | None = None,
) -> Floats | None:
    """The shortest query that leads by 1 on such a key, once it is multiplied by `gains`."""
    omega = np.array(frequencies)
    scores, leads = _constraints(kernel, omega, context)
    cosines, sines = np.split(scores, 2, axis=1)
    turned = (cosines + 1j * sines) * np.exp(1j * omega * shift) * np.split(key, 2)[0]
    rows = np.hstack([turned.real, -turned.imag]) * (1 if gains is None else gains)
    return shortest(rows, leads)
