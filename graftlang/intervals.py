"""Interval arithmetic, on many intervals at once, with Taylor terms up to the third."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

Floats = Any  # a float or an array of them


@dataclass(frozen=True)
class Interval:
    low: Floats
    high: Floats

    @property
    def largest(self) -> Floats:
        return np.maximum(np.abs(self.low), np.abs(self.high))

    @property
    def smallest(self) -> Floats:
        return np.maximum(0, np.maximum(self.low, -self.high))

    @property
    def _ends(self) -> tuple[Floats, ...]:
        return (self.low,) if self.low is self.high else (self.low, self.high)

    def __add__(self, other: Interval) -> Interval:
        return Interval(self.low + other.low, self.high + other.high)

    def __mul__(self, other: Interval) -> Interval:
        # An exact zero times an infinite slope is zero: that term is simply absent.
        ends = [
            np.where((a == 0) | (b == 0), 0.0, np.multiply(a, b))
            for a in self._ends
            for b in other._ends
        ]
        return Interval(reduce(np.minimum, ends), reduce(np.maximum, ends))

    def times(self, factor: float) -> Interval:
        return self * Interval(factor, factor)

    def power(self, exponent: float) -> Interval:
        if exponent == 0:
            return Interval(1.0, 1.0)
        if exponent % 2 == 1:
            a, b = np.float_power(self.low, exponent), np.float_power(self.high, exponent)
        else:
            a, b = np.float_power(self.smallest, exponent), np.float_power(self.largest, exponent)
        pole = (exponent < 0) & (self.low < 0) & (self.high >= 0)
        return Interval(
            np.where(pole, -np.inf, np.minimum(a, b)), np.where(pole, np.inf, np.maximum(a, b))
        )

    def exp(self) -> Interval:
        return Interval(np.exp(self.low), np.exp(self.high))

    def ln(self) -> Interval:
        return Interval(np.log(np.maximum(self.low, 0)), np.log(self.high))


NOTHING = Interval(0.0, 0.0)


@dataclass(frozen=True)
class Jet:
    """Bounds on f, f', f''/2 and f'''/6 over an interval."""

    terms: tuple[Interval, Interval, Interval, Interval]

    @staticmethod
    def constant(value: float) -> Jet:
        return Jet((Interval(value, value), NOTHING, NOTHING, NOTHING))

    @staticmethod
    def variable(over: Interval) -> Jet:
        return Jet((over, Interval(1.0, 1.0), NOTHING, NOTHING))

    def __add__(self, other: Jet) -> Jet:
        (a, b, c, d), (e, f, g, h) = self.terms, other.terms
        return Jet((a + e, b + f, c + g, d + h))

    def __mul__(self, other: Jet) -> Jet:
        (a, b, c, d), (e, f, g, h) = self.terms, other.terms
        return Jet((a * e, a * f + b * e, a * g + b * f + c * e, a * h + b * g + c * f + d * e))

    def exp(self) -> Jet:
        value = self.terms[0].exp()
        return self._through(value, value, value.times(1 / 2), value.times(1 / 6))

    def ln(self) -> Jet:
        x = self.terms[0]
        return self._through(
            x.ln(), x.power(-1), x.power(-2).times(-1 / 2), x.power(-3).times(1 / 3)
        )

    def power(self, p: float) -> Jet:
        factors = (1, p, p * (p - 1) / 2, p * (p - 1) * (p - 2) / 6)
        return self._through(*(self.terms[0].power(p - k).times(f) for k, f in enumerate(factors)))

    def _through(self, *outer: Interval) -> Jet:
        """The chain rule, given the outer function's own Taylor terms."""
        (_, a, b, c), (f0, f1, f2, f3) = self.terms, outer
        third = f1 * c + (f2 * a * b).times(2) + f3 * a.power(3)
        return Jet((f0, f1 * a, f1 * b + f2 * a.power(2), third))
