"""The host's parts that another program may take, whose loss would disturb a read."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from graftc.inplace.fits import Mask
from graftrt.kernels import Floats


@dataclass(frozen=True)
class Spare:
    """Neurons or value columns of one half layer."""

    time: int
    active: Floats  # [tokens, parts]
    writes: Floats  # [parts, width]

    def losses(self, among: Mask) -> Floats:
        """[parts, width]: the usual write of each part at these tokens."""
        return np.asarray(np.sqrt(np.mean(self.active[among] ** 2, 0))[:, None] * self.writes)
