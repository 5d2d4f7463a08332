"""Notice an engine that is too coarse for the circuit, so that the graft stays silent on it."""

from __future__ import annotations

from dataclasses import dataclass

from graftcore.channels import ChannelType, signed
from graftcore.linear import TRUE, ZERO, Linear, constant
from graftcore.opcodes import Bank, Beyond, Fetch, Head
from graftrt.wiring import Wiring

# No coarse grid comes near all of these. An 8-bit cache is off by 2^-8, a 4-bit one by 2^-4.
_SAMPLES = [n / 128 for n in (127, -103, 89, -75, 57, -43, 25, -9, 117, -69, 37, -21)]
_TOLERANCE, _GAIN, _MOST = 2.0**-6, 128, 4
SWAMPING = 2048  # in either 16-bit type, this plus 1 is this


@dataclass(frozen=True)
class Probe(Beyond):
    """The first head finds keys past the context. The others find one only if keys are coarse."""


class SpreadSums(Bank):
    """Three neurons that write 1, from sums whose terms the linker puts as far apart as it can."""


def sums_are_whole(wiring: Wiring) -> Linear:
    """0 if an MLP's products are added up in parts, and each part is rounded to 16 bits.

    Only formulas need this, so it is no part of `unfit`. A GPU chooses by the size of the batch,
    and so may do it for a prompt, for the tokens of an answer, or for both.
    """
    whole = wiring.channel("whole sums")
    wiring.ops.append(bank := SpreadSums("test sums in parts", analog=True))
    for index, weight in enumerate((1, SWAMPING, -SWAMPING)):  # equal neurons would be merged
        bank.kink(constant(2**index), whole * weight, constant(2**-index))
    return whole


class Soundness:
    """`unfit` is an exact zero on an engine that will do, and well above 1 on any other."""

    def __init__(self, wiring: Wiring, name: str = "unfit") -> None:
        self._wiring, self._name = wiring, name
        self.unfit = wiring.channel(name, ChannelType(0, 128, is_whole=False))
        wiring.alarms.add(name)
        self._bank = wiring.gates("test the engine")
        self._bank.analog = True

    def test_values(self, window: Fetch) -> None:
        """Send known numbers through the cache, in spare lanes of a head that reads any token."""
        seen = self._wiring.several(
            f"{self._name} sample", len(_SAMPLES), signed(1, is_whole=False)
        )
        window.values = (*window.values, *map(constant, _SAMPLES))
        window.heads = [
            Head((*head.writes, *([ZERO] * len(seen) if index else seen)), head.shifts)
            for index, head in enumerate(window.heads)
        ]
        for sample, value in zip(_SAMPLES, seen, strict=True):
            for side in (1, -1):
                # It levels off, since a padding token attends to nothing and so reads zeros.
                excess = ((value - sample) * side - _TOLERANCE) * _GAIN
                self._bank.kink(excess, self.unfit)
                self._bank.kink(excess - _MOST, -self.unfit)

    def test_keys(self, key: Linear) -> None:
        """`key` must be on at many tokens of any prompt, and off at some."""
        found = self._wiring.channel("stray keys", ChannelType(0, 3))
        heads = [Head((found,), ((TRUE, test),)) for test in range(3)]
        self._wiring.ops.insert(0, Fetch("probe", Probe(), ((key, 0),), (key,), heads))
        self._bank.kink(8 * found - 0.25, self.unfit)

    def test_sums(self) -> None:
        """These cancel, unless the matrix product adds them up in 16 bits."""
        for index, weight in enumerate((4096, -1, -1, -4096, 2)):
            self._bank.kink(constant(2**index), self.unfit * weight, constant(2**-index))
