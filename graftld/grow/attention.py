"""Lower a fetch to the queries and keys of one key-value head.

A cache of 8 bits adds an error to each score that goes by the lengths of the query and the key.
So a pattern's cost is that product, in units of the smallest lead that it must keep.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from math import cos, sqrt

import numpy as np
from numpy.typing import NDArray

from graftcore.families import Shape
from graftcore.interpreter import Floats
from graftcore.linear import Linear
from graftcore.opcodes import Beyond, Fetch, Kernel, Mean, Shifted
from graftrt.kernels import shortest, solve
from graftrt.soundness import Probe
from graftrt.text.turns import Since

Waves = NDArray[np.complex128]  # one for each rotary plane
MAX_COST = 170  # the error of a q8_0 cache has a deviation of about a thousandth of the cost
_LEAD = 128  # nats between the winner and any rival, if float16 has the range for it
_MAX_SCORE = 56_000
_MAX_TAG_ANGLE, _MAX_PROBE_ANGLE = 1.5, 1.2  # that a slow plane may turn over the whole context
_TURN_GAP = 3  # tokens between a turn's boundary and the nearest key on either side
_MEAN_LEAD = 14  # nats: thousands of other tokens then weigh next to nothing
_PROBE_BIAS = 0.028  # many times the error of an 8-bit key, and under half a step of a 5-bit one


@dataclass(frozen=True)
class Pattern:
    amplitudes: Waves  # score(d) = Re(amplitudes @ exp(1j * frequencies * d)), with leads of 1
    penalty: float  # of a tag that is refused

    @property
    def length(self) -> float:
        return float(np.abs(self.amplitudes).sum())


@dataclass(frozen=True)
class Rows:
    """Rows of a matrix: `weights[i, j]` times `forms[j]`, summed over j."""

    weights: Floats  # [the dimensions of a head that rotate, forms]
    forms: list[Linear]


def pattern_for(fetch: Fetch, shape: Shape, context: int) -> Pattern | None:
    """None if this model's rotary planes cannot do it safely over so long a context."""
    # Tags take the slowest planes. The last always stays free, for a norm on queries and keys.
    is_probe = isinstance(fetch.kernel, Probe)
    free = len(shape.frequencies) - (2 if is_probe else max(len(fetch.tags), 1))
    if free < 1:
        return None
    turn = shape.frequencies[free] * context
    if turn > (_MAX_PROBE_ANGLE if is_probe else _MAX_TAG_ANGLE if fetch.tags else np.inf):
        return None
    solved = _solved(fetch.kernel, shape.frequencies[:free], context)
    if solved is None:
        return None
    amplitudes, height = solved
    pattern = Pattern(amplitudes, (height + 2) / cos(turn / 4) if fetch.tags else 0)
    cost = pattern.length + pattern.penalty * len(fetch.tags) / 2
    return pattern if cost <= MAX_COST * (1 + bool(fetch.tags) / 4) else None


@cache
def _solved(
    kernel: Kernel, frequencies: tuple[float, ...], context: int
) -> tuple[Waves, float] | None:
    """The amplitudes, and the highest score."""
    omega, first = np.array(frequencies), 0
    if isinstance(kernel, Since):
        first, vector = -kernel.span, shortest(*_since(kernel, omega, context))
        if vector is None:
            return None
        cosines, sines = np.split(np.round(vector * 2**9) / 2**9, 2)  # hides the solver's last bits
        amplitudes = cosines - 1j * sines
    else:
        solution = solve(Beyond() if isinstance(kernel, Probe) else kernel, frequencies, context)
        if solution is None:
            return None
        amplitudes = solution.amplitudes / solution.margin
    scores = (np.exp(1j * np.outer(np.arange(first, context), omega)) @ amplitudes).real
    return amplitudes, round(float(scores.max()), 1)


def _since(kernel: Since, omega: Floats, context: int) -> tuple[Floats, Floats]:
    """Distances count from the far end of the zone. Nearer than the zone, order does not matter."""

    def score(first: int, last: int) -> Floats:
        angles = np.outer(np.arange(first, last + 1), omega)
        return np.hstack([np.cos(angles), np.sin(angles)])

    edge = -kernel.zone - 1 - _TURN_GAP
    parts = [
        (score(-kernel.span - 1, edge - 1) - score(edge, edge), 0.0),
        (score(edge, -1) - score(edge + 1, 0), 1 / _TURN_GAP),
        (score(0, 0), 0.5),
        (-score(1, context), 0.5),
    ]
    leads = [np.full(len(rows), lead) for rows, lead in parts]
    return np.vstack([rows for rows, _ in parts]), np.concatenate(leads)


def rows_for(fetch: Fetch, pattern: Pattern, shape: Shape) -> tuple[Rows, list[Rows]]:
    """The keys, and each head's queries. The two share every plane's amplitude equally."""
    if isinstance(fetch.kernel, Probe):
        return _probe(fetch, pattern, shape)
    planes, used = len(shape.frequencies), len(pattern.amplitudes)
    largest = pattern.length + pattern.penalty * (len(fetch.tags) + 1) // 2
    lead = _MEAN_LEAD if isinstance(fetch.kernel, Mean) else _LEAD
    gain = sqrt(min(lead * sqrt(shape.score_divisor), _MAX_SCORE / largest)) / shape.rope_gain
    roots, omega = np.sqrt(np.abs(pattern.amplitudes)), np.array(shape.frequencies[:used])

    def rows(shifted: Shifted, waves: Waves, turn: int, tags: list[Linear]) -> Rows:
        weights = np.zeros((planes, len(shifted) + len(tags)), dtype=np.complex128)
        shifts = np.array([shift for _, shift in shifted])
        weights[:used, : len(shifted)] = waves[:, None] * np.exp(
            turn * 1j * np.outer(omega, shifts)
        )
        weights[planes - len(tags) :, len(shifted) :] = np.eye(len(tags)) * sqrt(pattern.penalty)
        return Rows(gain * np.vstack([weights.real, weights.imag]), [f for f, _ in shifted] + tags)

    queries = np.divide(pattern.amplitudes, roots, where=roots > 0, out=np.zeros(used, complex))
    return (
        rows(fetch.keys, roots + 0j, 1, list(fetch.tags)),
        [rows(h.shifts, queries, -1, [-refused for refused in h.refuses]) for h in fetch.heads],
    )


def _probe(fetch: Fetch, pattern: Pattern, shape: Shape) -> tuple[Rows, list[Rows]]:
    """A key is long, and loses to the other tokens by a bias that only a fine cache keeps."""
    planes, used = len(shape.frequencies), len(pattern.amplitudes)
    key = np.array([1.0] * used + [-_PROBE_BIAS] * 2 + [0.0] * planes)
    tests = np.zeros((3, 2 * planes))
    waves = pattern.amplitudes / pattern.length
    tests[0, :used], tests[0, planes : planes + used] = waves.real, waves.imag
    tests[1, used] = tests[2, used + 1] = 1
    size = 64 * sqrt(shape.score_divisor)
    return Rows(16 * key[:, None], [fetch.keys[0][0]]), [
        Rows(size * tests[test, :, None], [flag])
        for head in fetch.heads
        for flag, test in head.shifts
    ]
