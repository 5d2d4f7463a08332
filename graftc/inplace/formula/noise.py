"""What disturbs a read at pinned tokens: the host's own writes, and the loss of some of them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from graftc.inplace.fits import Mask
from graftcore.kernels import Floats


@dataclass(frozen=True)
class Spare:
    """Neurons or value columns of one half layer that another program may take from the host."""

    time: int
    active: Floats  # [tokens, parts]
    writes: Floats  # [parts, width]


@dataclass(frozen=True)
class Noise:
    known: Floats  # [tokens, width]: the part of each state that is not noise
    spares: tuple[Spare, ...] = ()

    def losses(self, among: Mask) -> Floats:
        """[parts, width]: the usual write of each spare part at these tokens."""
        rows = [np.sqrt(np.mean(s.active[among] ** 2, 0))[:, None] * s.writes for s in self.spares]
        return np.concatenate([self.known[:0], *rows])
