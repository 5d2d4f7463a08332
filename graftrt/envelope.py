"""What the engines that people use have in common."""

from __future__ import annotations

from math import floor, log2

import numpy as np

from graftcore.interpreter import Floats
from graftcore.opcodes import Circuit, Fetch

SMALLEST, LARGEST = 2.0**-14, 65280.0  # both float16 and bfloat16 hold these in full
BITS = 8
SILU_IS_RELU = 16  # from here on the two differ by less than float32 can show


def rounded(values: Floats, bits: int = BITS) -> Floats:
    """To so many significant bits, with a half going to even."""
    fraction, exponent = np.frexp(values)
    return np.asarray(np.ldexp(np.rint(fraction * 2**bits), exponent - bits))


def is_inside(weights: Floats) -> bool:
    sizes = np.abs(weights[weights != 0])
    return bool(((sizes >= SMALLEST) & (sizes <= LARGEST) & (rounded(sizes) == sizes)).all())


def power_below(size: float) -> float:
    return float(2.0 ** floor(log2(size)))


def lane_scale(circuit: Circuit, fetch: Fetch, lane: int) -> float:
    """A cache's error goes by a head's largest value, so all lanes are brought to about 1."""
    sizes = [circuit.types[name].largest for name in fetch.values[lane].channels]
    return 1 / power_below(max([1, *sizes]))
