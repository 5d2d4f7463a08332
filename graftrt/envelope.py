"""What the engines that people use have in common, and an interpreter that imitates them."""

from __future__ import annotations

from dataclasses import dataclass
from math import floor, log2

import numpy as np

from graftcore.interpreter import Floats, Interpreter
from graftcore.opcodes import Circuit, Fetch

SMALLEST, LARGEST = 2.0**-14, 65280.0  # both float16 and bfloat16 hold these in full
BITS = 8
ATTENTION_ERROR = 2.0**-7  # of the largest value in a head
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


@dataclass(frozen=True)
class Engine:
    bits: int  # that a stored value keeps
    attention_error: float = 0.0  # the most, as a share of a head's largest value
    norm_error: float = 0.0


BFLOAT16 = Engine(BITS)


class Imitation(Interpreter):
    """Rounds what an engine would store, and adds random errors of the size that it may have."""

    def __init__(self, circuit: Circuit, engine: Engine, seed: int = 0) -> None:
        super().__init__(circuit)
        self._engine, self._random = engine, np.random.default_rng(seed)
        self.checks_types = False

    def _stored(self, values: Floats) -> Floats:
        error = self._engine.norm_error * self._random.uniform(-1, 1, values.shape[1])
        return rounded(values * (1 + error), self._engine.bits)

    def _attended(self, fetch: Fetch, values: Floats) -> Floats:
        lanes = range(len(fetch.values))
        scales = np.array([lane_scale(self.circuit, fetch, lane) for lane in lanes])[:, None]
        most = self._engine.attention_error * np.abs(values * scales).max(axis=0)
        return self._stored(values + most / scales * self._random.uniform(-1, 1, values.shape))
