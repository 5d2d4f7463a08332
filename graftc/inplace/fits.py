"""Fits, each in closed form or by a convex solver. States are [tokens, width]."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from graftrt.kernels import Floats, shortest

Mask = NDArray[np.bool_]
_RIDGE = 1e-4  # of the mean variance
_UNSEEN_NOISE = 0.06  # in every direction, over that of the samples
_FADING, _FADED_EVERY = 0.5, 3
_SOFTNESS, _NEWTON_STEPS = 3.0, 30


def constant_read(states: Floats, stressed: Mask) -> Floats:
    """A stand-in for a bias, by ridge regression: about 1, and closest where stressed."""
    weights = np.where(stressed, len(states) / max(stressed.sum(), 1), 1.0)
    weights /= weights.sum()
    return np.asarray(np.linalg.solve(second_moments(states, weights), weights @ states))


def quiet_direction(states: Floats, taken: Sequence[Floats]) -> Floats:
    """The direction that the host uses least, at right angles to those that are taken."""
    moments = second_moments(states)
    free = np.linalg.svd(np.array(taken))[2][len(taken) :].T if taken else np.eye(len(moments))
    direction = free @ np.linalg.eigh(free.T @ moments @ free)[1][:, 0]
    return np.asarray(direction * np.sign(direction[np.abs(direction).argmax()]))


def signal_read(states: Floats, values: Floats) -> Floats:
    """The read of least variance on all else, among those that give a signal at its full size."""
    signature = values @ states / (values @ values)
    read = np.linalg.solve(second_moments(states - np.outer(values, signature)), signature)
    return np.asarray(read / (read @ signature))


def detector(
    states: Floats,
    on: Mask,
    lead: float = 1.0,
    slope: float | Floats = 0.0,
    noise: Floats | None = None,
) -> Floats | None:
    """A hard-margin linear SVM: at least `lead` where on, and at most -1 elsewhere.

    With a `slope`, a state must be that much further below for each unit of cosine distance.
    With samples of `noise`, the margin is measured in their spread.
    """
    units = states / np.linalg.norm(states, axis=1, keepdims=True).clip(1e-12)
    distances = 1 - (units @ units[on].T).max(axis=1) if np.any(slope) else 0
    rows, leads = np.where(on[:, None], states, -states), np.where(on, lead, 1 + slope * distances)
    if noise is None:
        return shortest(rows, leads)
    width = noise.shape[1]
    spread = noise.T @ noise + _UNSEEN_NOISE * np.sum(noise**2) / width * np.eye(width)
    whitening = np.linalg.inv(np.linalg.cholesky(spread / np.mean(spread.diagonal()))).T
    read = shortest(rows @ whitening, leads)
    return None if read is None else whitening @ read


def faded(states: Floats) -> Floats:
    """Some of these states, with less of what they all have in common.

    A gate has no bias but that common part, and the odd rare token has almost none of it.
    """
    common, some = states.mean(axis=0) / np.linalg.norm(states.mean(axis=0)), states[::_FADED_EVERY]
    less = some - _FADING * np.outer(some @ common, common)
    return np.asarray(less * (np.linalg.norm(some, axis=1) / np.linalg.norm(less, axis=1))[:, None])


def soft_detector(states: Floats, on: Mask, ridge: float = 0.0) -> Floats:
    """An SVM with a squared hinge, by Newton's method, that measures its margin in the states' own
    spread. So it finds faint directions, such as what is left of a token's embedding.

    A `ridge` makes it trust the faintest less.
    """
    signed = np.where(on[:, None], states, -states)
    penalty = _SOFTNESS * second_moments(states) + ridge * np.eye(states.shape[1])
    short = np.ones(len(states), bool)
    for _ in range(_NEWTON_STEPS):
        rows = signed[short]
        read = np.linalg.solve(rows.T @ rows + penalty, rows.sum(axis=0))
        short, before = signed @ read < 1, short
        if np.array_equal(short, before):
            break
    return np.asarray(read)


def token_direction(head: Floats, token: int) -> Floats | None:
    """The same SVM on the output matrix: the direction in which one token leads most."""
    gaps = np.delete(head[token] - head, token, axis=0)
    vector = shortest(gaps, np.full(len(gaps), np.linalg.norm(head[token]) / 100))
    return None if vector is None else vector / np.linalg.norm(vector)


def second_moments(states: Floats, weights: Floats | None = None) -> Floats:
    weighted = states / len(states) if weights is None else states * weights[:, None]
    moments = states.T @ weighted
    return np.asarray(moments + (_RIDGE * moments.diagonal().mean() + 1e-12) * np.eye(len(moments)))
