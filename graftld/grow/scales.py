"""How large the graft's numbers are in the residual stream. That goes by the host's own."""

from __future__ import annotations

from dataclasses import dataclass
from math import sqrt

import numpy as np

from graftcore.families import Shape
from graftrt.envelope import BITS, SMALLEST, power_below, rounded

NORM_GAIN = 2.0**15  # the largest power of two that a norm's weight can be
CODE_SCALE = 128  # of a token's code in the output matrix
# The logit of a token that is said: far above the host's own, and far below float16's limit.
_QUIETEST, _LOUDEST = 2.0**8, 2.0**12
_OPENING, _USUAL_GROWTH = 2.0**12, 256  # a fact's gate is the first over the stream's growth
# A norm on what a layer adds would rescale it. At this size, its eps is all that it divides by.
WHISPER = 2.0**-40


@dataclass(frozen=True)
class Scales:
    """What a channel's 1 is in the residual stream. All are powers of two."""

    rms: float  # in the new layers, where the ballast outweighs all else
    voice: float
    voice_gain: float  # in the final norm
    carried: float
    host: float  # about the root mean square of the embedding
    opening: float  # of a fact's gate, where the host's state is of that size

    @staticmethod
    def around(embedding_rms: float, last_rms: float, shape: Shape) -> Scales:
        """`last_rms` is that of the host's state after its last layer, in the same unit."""
        host = power_below(max(embedding_rms, 2.0**-9) * sqrt(2))
        # The ballast must outweigh the embedding, and the voice's codes if they are in it too.
        rms = min(max(host * 2**13, 2.0**9 if shape.tied else 1), 2.0**10)
        # The host's norm sees the voice, and more so among fewer columns.
        voice = max(host / (32 if shape.width >= 256 else 64), SMALLEST)
        logit = voice * NORM_GAIN * CODE_SCALE / max(last_rms, host)
        louder = min(1 / power_below(logit / _QUIETEST), power_below(sqrt(shape.width) / 8))
        return Scales(
            rms,
            voice * max(louder, 1),
            NORM_GAIN * min(power_below(_LOUDEST / logit), 1),
            max(host / 64, SMALLEST),
            host,
            _OPENING / min(power_below(_USUAL_GROWTH * host / max(last_rms, host)), 1),
        )

    @property
    def channel(self) -> float:
        return self.rms * SMALLEST


def embedding_factor(width: int) -> float | None:
    """Times the root of the width, this is a power of two in bfloat16, and in float32 nearly so.

    None if this width has no such number.
    """
    factor, root = (float(rounded(np.array(x))) for x in (1 / sqrt(width), sqrt(width)))
    is_near = abs(factor * sqrt(width) - 1) < 2.0 ** -(BITS + 1)
    is_exact = rounded(np.array(factor * root)) == 1
    return factor / power_below(factor) if is_near and is_exact else None
