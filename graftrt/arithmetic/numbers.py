"""Numbers as sums of small limbs, and what can be done to them with no neuron."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from math import floor, hypot, inf, log10

from graftcore.linear import Linear, constant, total


@dataclass(frozen=True)
class Limb:
    """A whole number. 16-bit types round its noise away, and float32 keeps it."""

    form: Linear
    low: int
    high: int
    noise: float = 0.0  # a high estimate of its standard deviation

    @staticmethod
    def of(value: int) -> Limb:
        return Limb(constant(value), value, value)

    @property
    def largest(self) -> int:
        return max(-self.low, self.high)

    @property
    def is_constant(self) -> bool:
        return not self.form.channels

    def times(self, factor: int) -> Limb:
        low, high = sorted((self.low * factor, self.high * factor))
        return Limb(self.form * factor, low, high, self.noise * abs(factor))


def joined(limbs: Iterable[Limb]) -> Limb:
    limbs = list(limbs)
    form = total(limb.form for limb in limbs)
    if not form.channels:
        return Limb.of(round(form.constant))
    low, high = sum(limb.low for limb in limbs), sum(limb.high for limb in limbs)
    return Limb(form, low, high, hypot(*(limb.noise for limb in limbs)))


@dataclass(frozen=True)
class Error:
    """At most `absolute`, plus `relative` of the true value. Also serves as a tolerance."""

    absolute: float = 0.0
    relative: float = 0.0

    def at(self, size: float) -> float:
        return self.absolute + self.relative * size

    def share(self, part: float) -> Error:
        return Error(self.absolute * part, self.relative * part)

    def __bool__(self) -> bool:
        return bool(self.absolute or self.relative)


@dataclass(frozen=True)
class Number:
    """The sum of `limb * 10 ** place`. Limbs may be negative, above 9, and share a place."""

    limbs: tuple[tuple[int, Limb], ...]
    low: float  # of the true value
    high: float
    error: Error = Error()

    @property
    def largest(self) -> float:
        return max(-self.low, self.high)

    @property
    def smallest(self) -> float:
        return max(self.low, -self.high, 0)

    @property
    def worst(self) -> float:
        return self.error.at(self.largest)

    @property
    def top(self) -> int:
        """Places from here up add up to nothing, so their limbs need not be built."""
        return place_below(max(self.largest + self.worst, 1e-99) / 0.3) + 1

    @property
    def is_constant(self) -> bool:
        return all(limb.is_constant for _, limb in self.limbs)

    @property
    def digits(self) -> dict[int, Limb]:
        """One limb for each place, lowest first."""
        return {place: joined(limbs) for place, limbs in self.by_place().items()}

    def by_place(self) -> dict[int, list[Limb]]:
        places: dict[int, list[Limb]] = {}
        for place, limb in sorted(self.limbs, key=lambda entry: entry[0]):
            places.setdefault(place, []).append(limb)
        return places

    def holding(self, limbs: Iterable[tuple[int, Limb]]) -> Number:
        return replace(self, limbs=tuple((place, limb) for place, limb in limbs if limb.form))

    def within(self, low: float, high: float) -> Number:
        return replace(self, low=low, high=high)

    def off_by(self, absolute: float, relative: float = 0.0) -> Number:
        error = Error(self.error.absolute + absolute, self.error.relative + relative)
        return replace(self, error=error)

    def relatively(self, tolerance: float) -> Number:
        """With all its error counted as relative, if that is within `tolerance`."""
        share = self.error.at(self.smallest) / self.smallest if self.smallest else inf
        return replace(self, error=Error(0, share)) if share <= tolerance else self

    def shifted(self, places: int) -> Number:
        scale = 10.0**places
        limbs = tuple((place + places, limb) for place, limb in self.limbs)
        error = Error(self.error.absolute * scale, self.error.relative)
        return Number(limbs, self.low * scale, self.high * scale, error)

    def truncated(self, budget: float) -> Number:
        """Without the lowest places that `budget` can pay for."""
        lost, kept = 0.0, list(self.by_place().items())
        while kept and lost + (size := joined(kept[0][1]).largest * 10.0 ** kept[0][0]) <= budget:
            lost, kept = lost + size, kept[1:]
        return self.holding((p, limb) for p, limbs in kept for limb in limbs).off_by(lost)

    def __neg__(self) -> Number:
        limbs = tuple((place, limb.times(-1)) for place, limb in self.limbs)
        return Number(limbs, -self.high, -self.low, self.error)

    def __add__(self, other: Number) -> Number:
        return added([self, other])

    def __sub__(self, other: Number) -> Number:
        return added([self, -other])


def added(numbers: list[Number]) -> Number:
    limbs = tuple(entry for number in numbers for entry in number.limbs)
    low, high = sum(n.low for n in numbers), sum(n.high for n in numbers)
    error = Error(sum(n.worst for n in numbers))
    if all(n.low >= 0 for n in numbers) or all(n.high <= 0 for n in numbers):
        absolute = sum(n.error.absolute for n in numbers)
        error = Error(absolute, max((n.error.relative for n in numbers), default=0))
    return Number(limbs, low, high, error)


def exact(limbs: Iterable[tuple[int, Limb]]) -> Number:
    """The number that these limbs are, in all the range that they allow."""
    kept = tuple((place, limb) for place, limb in limbs if limb.form)
    low = sum(limb.low * 10.0**place for place, limb in kept)
    return Number(kept, low, sum(limb.high * 10.0**place for place, limb in kept))


def balanced(whole: int, place: int = 0) -> Iterator[tuple[int, int]]:
    """Digits from -5 to 4, with their places. They keep products small, and need no sign."""
    while whole:
        whole, digit = divmod(whole + 5, 10)
        yield place, digit - 5
        place += 1


def place_below(size: float) -> int:
    """The highest place whose unit is at most `size`."""
    return floor(log10(size) + 1e-9)


def decimal_places(value: Fraction | int) -> int | None:
    """How many decimals it has, or None if they never end."""
    return next((n for n in range(61) if 10**n % value.denominator == 0), None)


def literal(value: Fraction | float, budget: float = 0.0, *, is_plain: bool = False) -> Number:
    """A constant, rounded within `budget`. Plain digits, of one sign, compare with inputs."""
    true = Fraction(value)
    lowest = place_below(2 * budget) if budget else -(decimal_places(true) or 0)
    whole = round(true / Fraction(10) ** lowest)
    digits: Iterable[tuple[int, int]] = balanced(whole, lowest)
    if is_plain:
        sign = -1 if whole < 0 else 1
        digits = enumerate((sign * int(digit) for digit in reversed(str(abs(whole)))), lowest)
    limbs = tuple((place, Limb.of(digit)) for place, digit in digits if digit)
    lost = abs(float(true - whole * Fraction(10) ** lowest))
    return Number(limbs, float(true), float(true), Error(lost))


def value_of(number: Number) -> Fraction:
    """Of a constant."""
    return sum((limb.low * Fraction(10) ** place for place, limb in number.limbs), Fraction(0))
