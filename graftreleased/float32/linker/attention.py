"""Lower a fetch to the rows of one key-value head."""

from __future__ import annotations

from dataclasses import dataclass
from math import ceil, log2, sqrt

import numpy as np

from graftcore.families import Shape
from graftcore.linear import ZERO, Linear, total
from graftcore.opcodes import Fetch, Latest, Shifted
from graftrt.kernels import Solution, solve

LEAD = 128  # nats between the winner and any rival, whose weight then underflows to 0
# The smallest leads, relative to the scores, that stay about six deviations clear of rounding.
MARGIN_BFLOAT16, MARGIN_FLOAT16 = 0.02, 0.003
_MAX_TAG_ANGLE = 1.5  # a tag's plane must keep its cosine above 0.07 over the whole context
_TAG_PENALTY = 128  # outweighs any score even at that cosine


@dataclass(frozen=True)
class Rows:
    keys: list[Linear]  # [head_dim]
    queries: list[list[Linear]]  # [heads][head_dim]


def pattern_for(fetch: Fetch, shape: Shape, context: int) -> Solution | None:
    """None if this model's rotary planes cannot do it safely over so long a context."""
    free = len(shape.frequencies) - len(fetch.tags)
    if free < 1 or max(shape.frequencies[free:], default=0) * context > _MAX_TAG_ANGLE:
        return None
    solution = solve(fetch.kernel, shape.frequencies[:free], context)
    needed = MARGIN_BFLOAT16 if fetch.coarse else MARGIN_FLOAT16
    return solution if solution and solution.margin >= needed else None


def rows_for(fetch: Fetch, solution: Solution, shape: Shape) -> Rows:
    """Tags take the slowest planes, where a key that is wanted adds an exact zero."""
    kernel = fetch.kernel
    per_token = max(kernel.gap, kernel.far_gap) if isinstance(kernel, Latest) else 1
    scores = LEAD * per_token / solution.margin * sqrt(shape.head_dim)
    # Queries and keys share the size equally, so that both fit a 16-bit cache.
    size = 2.0 ** ceil(log2(scores) / 2)
    penalty = 2.0 ** ceil(log2(size * sqrt(_TAG_PENALTY)))
    omega = np.array(shape.frequencies[: len(solution.amplitudes)])

    def rows(
        shifted: Shifted, amplitudes: np.ndarray, turn: int, tags: list[Linear]
    ) -> list[Linear]:
        waves = [(flag, size * amplitudes * np.exp(turn * 1j * omega * s)) for flag, s in shifted]
        real = [total(flag * wave[i].real for flag, wave in waves) for i in range(len(omega))]
        imaginary = [total(flag * wave[i].imag for flag, wave in waves) for i in range(len(omega))]
        return [*real, *(tag * penalty for tag in tags), *imaginary, *[ZERO] * len(tags)]

    return Rows(
        rows(fetch.keys, np.ones(len(omega)), 1, list(fetch.tags)),
        [rows(h.shifts, solution.amplitudes, -1, [-r for r in h.refuses]) for h in fetch.heads],
    )
