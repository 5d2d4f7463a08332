"""The operations on numbers that take neurons: carries, signs, choices, products and tables.

No neuron holds more than 256, so nothing here is ever rounded. What float32 adds is noise, which
is tracked, and removed by a carry before it comes near the flat part of a step.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import wraps
from itertools import pairwise
from math import hypot
from typing import Any, TypeVar, cast

from graftcore.channels import ChannelType
from graftcore.linear import TRUE, ZERO, Linear, channel, total
from graftlang.algebra import Unbounded
from graftrt.arithmetic.numbers import (
    Error,
    Limb,
    Number,
    balanced,
    joined,
    literal,
    place_below,
    value_of,
)
from graftrt.wiring import MAX_QUARTERED, Gates, Wiring

MAX_LIMB = 240  # with room for rounding the middle of its range
ANY, SMALL = range(-9, 10), range(-6, 6)  # digits that an operation may ask for
MAX_PLACES = 48
MAX_NEURONS = 60_000  # of one program
_RESTORED_LEVELS = 40  # a carry can decode a sum with so many levels, which leaves its noise behind
_ROUNDING = 4e-8  # the noise of a staircase, for each level that it has
_SETTLED_NOISE = 1.5e-3
_KINK_NOISE = 3e-3  # steps that are not flat multiply noise by ten, so they get no more than this
Method = TypeVar("Method", bound=Callable[..., Any])
Cases = tuple[tuple[Linear, Number], ...]


def _once(method: Method) -> Method:
    """The same operation on the same numbers is built once, also for several programs."""

    @wraps(method)
    def cached(machine: Machine, *arguments: Hashable) -> Any:
        key = (method.__name__, *arguments)
        if key not in machine.built:
            machine.built[key] = method(machine, *arguments)
        return machine.built[key]

    return cast(Method, cached)


class Machine:
    def __init__(self, wiring: Wiring) -> None:
        self.wiring = wiring
        self.built: dict[Hashable, Any] = {}
        self.banks: list[Gates] = []
        self._first = 0  # bank of the present program

    def begin_program(self) -> None:
        self._first = len(self.banks)

    def bank(self, name: str) -> Gates:
        if not len(self.banks) % 64 and self.size > MAX_NEURONS:
            raise Unbounded(f"this formula needs more than {MAX_NEURONS:,} neurons")
        self.banks.append(self.wiring.gates(f"{name} {len(self.banks)}"))
        return self.banks[-1]

    @property
    def size(self) -> int:
        return sum(len(bank.neurons) for bank in self.banks[self._first :])

    def register(self, low: int = 0, high: int = 1) -> Linear:
        name = f"register:{len(self.wiring.registers)}"
        self.wiring.registers[name] = frozenset()
        return self.wiring.channel(name, ChannelType(min(low, 0), max(high, 0)))

    def settle(self, number: Number, bound: range = ANY, noise: float = _SETTLED_NOISE) -> Number:
        """The same number with one digit in each place."""
        return number.holding(self._settled(number.limbs, number.top, bound, noise))

    def multiply(self, a: Number, b: Number, budget: float = 0.0) -> Number:
        """Products of digits are left out, smallest first, for as long as `budget` pays."""
        ends = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
        (p, q), (r, s) = ((n.error.absolute, n.error.relative) for n in (a, b))
        absolute = p * b.largest * (1 + s) + r * a.largest * (1 + q) + p * r
        product = Number((), min(ends), max(ends), Error(absolute, q + s + q * s))
        if a.is_constant:
            a, b = b, a
        if b.is_constant:
            b = literal(value_of(b))
        is_shift = b.is_constant and [limb.largest for _, limb in b.limbs] in ([1], [])
        if not is_shift:
            a, b = self.settle(a), self.settle(b)
        pairs = [(i + j, x, y) for i, x in a.limbs for j, y in b.limbs]
        pairs.sort(key=lambda pair: -pair[1].largest * pair[2].largest * 10.0 ** pair[0])
        lost = 0.0
        while pairs and budget:
            place, x, y = pairs[-1]
            if lost + (size := x.largest * y.largest * 10.0**place) > budget:
                break
            lost, pairs = lost + size, pairs[:-1]
        return product.holding(self._products(tuple(pairs))).off_by(lost)

    def choose(self, cases: Sequence[tuple[Linear, Number]]) -> Number:
        """The number whose flag is on. Exactly one must be."""
        tidy = tuple(
            (flag, self.settle(n) if any(d.largest > MAX_LIMB for d in n.digits.values()) else n)
            for flag, n in cases
            if flag
        )
        numbers = [number for _, number in tidy]
        error = Error(
            max(n.error.absolute for n in numbers), max(n.error.relative for n in numbers)
        )
        low, high = min(n.low for n in numbers), max(n.high for n in numbers)
        return Number((), low, high, error).holding(self._chosen(tidy))

    def choose_first(self, counts: Sequence[Linear], numbers: Sequence[Number]) -> Number:
        """The first number whose count is 0, or else the last. A layer sooner than with flags.

        Counts have no noise, and none is above the one before it.
        """
        low, high = min(n.low for n in numbers), max(n.high for n in numbers)
        return Number((), low, high).holding(self._chosen_first(tuple(counts), tuple(numbers)))

    def sign(self, number: Number) -> tuple[Linear, Linear]:
        """Flags for below zero, and for zero. They are of the limbs, not of the true value."""
        borrows, is_zero = self._borrows(self.settle(number).limbs)
        return next(reversed(borrows.values()), ZERO), is_zero

    def plain(self, number: Number) -> Number:
        """With digits from 0 to 9, which are right unless the number is below zero."""
        number = self.settle(number)
        digits, (borrows, _) = number.digits, self._borrows(number.limbs)
        top = place_below(max(number.high + number.worst, 1e-99) * (1 + 1e-9))
        limbs = []
        for place, borrow in list(borrows.items())[:-1]:
            own, owed = digits.get(place, Limb.of(0)), borrows[place + 1]
            limb = Limb(own.form - borrow + 10 * owed, 0, 9, own.noise) if borrow or owed else own
            limbs += [(place, joined([limb]))] * (place <= top)
        return number.holding(limbs)

    def all_of(self, *conditions: Linear) -> Linear:
        return self._any_of((conditions,))

    @_once
    def count_of(self, cases: tuple[tuple[Linear, int], ...]) -> Linear:
        """The count whose condition holds, or else 0. A sum of flags would make too wide a gate."""
        target, bank = self.register(0, max(count for _, count in cases)), self.bank("logic")
        for condition, count in cases:
            bank.when([condition], target * count)
        return target

    def table(self, key: Limb, first: int, rows: Sequence[Mapping[Any, int]]) -> dict[Any, Limb]:
        """Row `key - first`, by column. The key must be one of the rows' numbers."""
        if len(rows) > 2 * MAX_QUARTERED + 1:
            raise Unbounded("a value here ranges over too many powers of ten")
        return self._table(key, first, tuple(tuple(row.items()) for row in rows))

    @_once
    def _table(
        self, key: Limb, first: int, rows: tuple[tuple[tuple[Hashable, int], ...], ...]
    ) -> dict[Any, Limb]:
        middle, entries = len(rows) // 2, [dict(row) for row in rows]
        columns, registers = {}, {}
        for name in dict.fromkeys(name for entry in entries for name in entry):
            values = [entry.get(name, 0) for entry in entries]
            low, high, centre = min(values), max(values), values[middle]
            registers[name] = self.register(low - centre, high - centre) if low < high else ZERO
            columns[name] = Limb(registers[name] + centre, low, high, 4 * _ROUNDING * len(rows))
        writes = [total(registers[name] * n for name, n in entry.items()) for entry in entries]
        self.bank("table").staircase(key.form, first, writes, first + middle)
        return columns

    @_once
    def _settled(
        self, limbs: tuple[tuple[int, Limb], ...], top: int, bound: range, noise: float
    ) -> list[tuple[int, Limb]]:
        """Places from `top` up add up to nothing, once the digit below them is small."""
        is_cut = False
        while True:
            is_cut |= any(place >= top for place, _ in limbs)
            number = Number(tuple(entry for entry in limbs if entry[0] < top), 0, 0)
            digits = number.digits
            if digits and max(digits) - min(digits) > MAX_PLACES:
                raise Unbounded(f"this needs more than {MAX_PLACES} digits")
            if all(
                limb.noise <= noise
                and {limb.low, limb.high} <= {*(SMALL if is_cut and place == top - 1 else bound)}
                for place, limb in digits.items()
            ):
                return list(digits.items())
            limbs = tuple(self._carried(number, noise))

    def _carried(self, number: Number, most_noise: float) -> Iterator[tuple[int, Limb]]:
        """One pass: every place keeps a digit from -5 to 4, and hands on the rest."""
        sums: dict[int, list[Limb]] = {}
        for place, limbs in number.by_place().items():
            chunks = list(_chunks(limbs))
            for limb in chunks:
                if limb.is_constant:
                    yield from ((p, Limb.of(digit)) for p, digit in balanced(limb.low, place))
                    continue
                is_noisy = limb.noise > 0.9 * most_noise
                if not is_noisy and limb.low >= -5 and limb.high <= 4:
                    yield place, limb
                    continue
                levels, centre = range(limb.low, limb.high + 1), (limb.low + limb.high) // 2
                # Several wide sums need a third pass anyway, so the first can take fewer steps.
                is_wide = sum(x.high - x.low for x in chunks) > 2 * MAX_LIMB
                step = 30 if is_wide and len(chunks) <= 3 and limb.noise <= _KINK_NOISE / 2 else 10
                rows = [_split(level, place, step) for level in levels]
                restores, targets = is_noisy and len(levels) <= _RESTORED_LEVELS, {}
                leak = limb.noise * (len(levels) > 2 * MAX_QUARTERED + 1)  # through its steps
                kept = 0 if restores else max(limb.noise, step * leak)
                for p in sorted({p for row in rows for p in row}):
                    values = [row.get(p, 0) for row in rows]
                    noise = hypot(_ROUNDING * len(levels), kept if p == place else leak * step / 10)
                    share = Limb(TRUE * values[centre - limb.low], min(values), max(values), noise)
                    targets[p] = self._accumulate(sums.setdefault(p, []), share)
                bank, slope = self.bank("carry"), ZERO if restores else targets[place]
                writes = _writes(rows, levels, targets, None if restores else place)
                bank.staircase(limb.form, limb.low, writes, centre)
                bank.kink(limb.form - centre, slope)
                bank.kink(centre - limb.form, -slope)
        yield from ((place, limb) for place, limbs in sums.items() for limb in limbs)

    def _accumulate(self, sums: list[Limb], share: Limb) -> Linear:
        """Make room for `share` in the last of `sums`, and return the register to write it to."""
        if not sums or sums[-1].high - sums[-1].low > MAX_LIMB // 2:
            sums.append(Limb(self.register(), 0, 0))
        sums[-1] = limb = joined([sums[-1], share])
        (name,), base = limb.form.channels, limb.form.constant
        self.wiring.types[name] = ChannelType(limb.low - base, limb.high - base)
        return channel(name)

    @_once
    def _products(self, pairs: tuple[tuple[int, Limb, Limb], ...]) -> list[tuple[int, Limb]]:
        limbs = [(place, x.times(y.low)) for place, x, y in pairs if y.is_constant]
        limbs += [(p, y.times(x.low)) for p, x, y in pairs if x.is_constant and not y.is_constant]
        groups: dict[int, list[list[tuple[Limb, Limb]]]] = {}
        for place, x, y in pairs:
            if not (x.is_constant or y.is_constant):
                own = groups.setdefault(place, [[]])
                group = [*own[-1], (x, y)]
                room = MAX_LIMB if _product_noise(group) <= _KINK_NOISE else MAX_QUARTERED
                if own[-1] and sum(a.largest * b.largest for a, b in group) > room:
                    own.append([])
                own[-1].append((y, x) if y.low >= 0 else (x, y))
        for place, group in ((place, group) for place, own in groups.items() for group in own):
            ends = [[a * b for a in (x.low, x.high) for b in (y.low, y.high)] for x, y in group]
            low, high = sum(map(min, ends)), sum(map(max, ends))
            target, bank = self.register(low, high), self.bank("product")
            for x, y in group:
                bank.kink(x.form, target, y.form)
                if x.low < 0:
                    bank.kink(-x.form, -target, y.form)
            limbs.append((place, Limb(target, low, high, _product_noise(group))))
        return limbs

    @_once
    def _chosen(self, cases: Cases) -> list[tuple[int, Limb]]:
        rows = [(flag, number.digits) for flag, number in cases]
        bank, limbs = self.bank("choose"), []
        for place in sorted({place for _, digits in rows for place in digits}):
            options = [(flag, digits.get(place, Limb.of(0))) for flag, digits in rows]
            low, high = min(x.low for _, x in options), max(x.high for _, x in options)
            own = 40 * _ROUNDING * max(-low, high)
            if len({limb for _, limb in options}) == 1:
                form = options[0][1].form
            elif all(limb.is_constant for _, limb in options):
                form = total(flag * limb.low for flag, limb in options)
            else:
                form = self.register(low, high)
                for flag, limb in options:
                    bank.kink(2 * flag - 1, form, limb.form)
            limbs.append((place, Limb(form, low, high, max(x.noise for _, x in options) + own)))
        return limbs

    @_once
    def _chosen_first(
        self, counts: tuple[Linear, ...], numbers: tuple[Number, ...]
    ) -> list[tuple[int, Limb]]:
        """Each count that is 0 puts its number in the place of the next."""
        rows, bank, limbs = [number.digits for number in numbers], self.bank("choose"), []
        for place in sorted({place for digits in rows for place in digits}):
            options = [digits.get(place, Limb.of(0)) for digits in rows]
            low, high = min(x.low for x in options), max(x.high for x in options)
            form = self.register(low, high) if counts else options[0].form
            for count, (own, later) in zip(counts, pairwise(options), strict=True):
                bank.kink(1 - count, form, own.form - later.form)
            bank.kink(TRUE, form * bool(counts), options[-1].form)
            limbs.append((place, Limb(form, low, high, 40 * _ROUNDING * max(-low, high))))
        return limbs

    @_once
    def _borrows(self, limbs: tuple[tuple[int, Limb], ...]) -> tuple[dict[int, Linear], Linear]:
        """For each place, whether those below it add up to less than zero. Then: is all zero?"""
        digits = dict(limbs)
        places = range(min(digits), max(digits) + 2) if digits else range(0)
        signs = {place: self._digit_sign(digits.get(place, Limb.of(0))) for place in places}
        borrows = {
            place: self._any_of(
                tuple(
                    (signs[lead][0], *(signs[p][1] for p in range(lead + 1, place)))
                    for lead in range(places[0], place)
                )
            )
            for place in places
        }
        return borrows, self.all_of(*(is_zero for _, is_zero in signs.values()))

    def _digit_sign(self, limb: Limb) -> tuple[Linear, Linear]:
        if limb.is_constant or limb.low > 0 or limb.high < 0:
            return TRUE * (limb.high < 0), TRUE * (limb.low == limb.high == 0)
        rows: list[dict[Hashable, int]] = [{"below": 1}, {"zero": 1}, {}]
        flags = self.table(limb, -1, rows)
        return flags["below"].form if limb.low < 0 else ZERO, flags["zero"].form

    @_once
    def _any_of(self, cases: tuple[tuple[Linear, ...], ...]) -> Linear:
        """Each case is a list of conditions. No two cases may hold together."""
        possible = [
            [condition for condition in case if condition != TRUE]
            for case in cases
            if not any(not c.channels and c.constant <= 0 for c in case)
        ]
        if not possible or not all(possible):
            return TRUE * bool(possible)
        flag, bank = self.register(), self.bank("logic")
        for conditions in possible:
            bank.when(conditions, flag)
        return flag


def _split(level: int, place: int, step: int) -> dict[int, int]:
    """What is handed on is a multiple of `step`."""
    handed = (level + step // 2) // step * step
    return {place: level - handed, **dict(balanced(handed // 10, place + 1))}


def _writes(
    rows: list[dict[int, int]], levels: range, targets: dict[int, Linear], sloped: int | None
) -> list[Linear]:
    """In the place `sloped` a straight line does most of the work, so that steps are few."""
    names = {place: target.channels[0] for place, target in targets.items()}
    values = [
        tuple([row.get(p, 0) - level * (p == sloped) for p in names])
        for level, row in zip(levels, rows, strict=True)
    ]
    forms = {own: Linear(dict(zip(names.values(), own, strict=True))) for own in set(values)}
    return [forms[own] for own in values]


def _product_noise(pairs: Sequence[tuple[Limb, Limb]]) -> float:
    terms = [(a.noise + _ROUNDING) * b.largest for pair in pairs for a, b in (pair, pair[::-1])]
    return 0.6 * hypot(*terms)  # a digit's root mean square, over its largest


def _chunks(limbs: list[Limb]) -> Iterator[Limb]:
    """Sums that one staircase can take."""
    chunk: list[Limb] = []
    for limb in limbs:
        is_quiet = hypot(*(x.noise for x in [*chunk, limb])) <= _KINK_NOISE
        room = 2 * (MAX_LIMB if is_quiet else MAX_QUARTERED)
        if chunk and sum(x.high - x.low for x in [*chunk, limb]) > room:
            yield joined(chunk)
            chunk = []
        chunk.append(limb)
    yield joined(chunk)
