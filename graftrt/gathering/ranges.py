"""Check each number against its range as it was written, and settle the unit of a bare one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from decimal import Context
from fractions import Fraction
from itertools import pairwise
from math import ceil, floor

from graftcore.channels import signed
from graftcore.linear import ZERO, Linear, total
from graftcore.programs import MAX_DECIMALS, NUMERALS, Input, Kind
from graftlang import units
from graftlang.analysis import exactly
from graftrt.gathering.slots import NO_UNIT, OUT_OF_RANGE, Slot
from graftrt.values.dates import check_calendar
from graftrt.wiring import Gates, Wiring

_SLACK = Fraction(1, 2**20)  # for factors that are rounded: 12 months must not be under a year
_SCALE = 10**MAX_DECIMALS
_SIGNIFICANT = 12
_MUTE = 184  # more than any digits of one test add up to
_ORDER = signed(255)

Conditions = list[Linear]


def written_range(item: Input, factor: float) -> tuple[Fraction, Fraction]:
    """The least and the most that may be written in a unit."""
    low, high = (exactly(end) / exactly(factor) for end in item.range)
    slack = _SLACK * (factor != 1)
    low, high = low - slack * abs(low), high + slack * abs(high)
    return Fraction(ceil(low * _SCALE), _SCALE), Fraction(floor(high * _SCALE), _SCALE)


def check_ranges(
    wiring: Wiring, slots: Sequence[Slot], on: dict[str, Linear], stray: Linear
) -> None:
    """`stray` is on if the turn has a measure that no number took, which may be a bare one's."""
    scales = [_Scale(wiring, slot) for slot in slots]
    for slot in slots:
        _check_kinds(wiring, slot, on)
    banks = [wiring.gates(f"settle unit {slot.index}") for slot in slots]
    for name, flag in on.items():
        own = [s for s in scales if name in s.slot.users and s.slot.users[name].kind in NUMERALS]
        others = total(other for other in on.values() if other != flag)
        for scale in own:
            slot, item = scale.slot, scale.slot.users[name]
            bank = banks[slot.index]
            if units.MEASURES.intersection(units.accepted_units(item) or ()):
                bank.when([flag, 1 - slot.unread, 1 - slot.has_unit, stray], slot.faults[NO_UNIT])
            if len(set(units.factors(item))) == 1:
                bank.when([flag], slot.marks.factors[1])
                scale.require(item, others)
            else:
                _settle_unit(bank, flag, name, scale, [s for s in own if s is not scale])


class _Scale:
    """Where the number in a slot stands among the ends of its users' ranges."""

    def __init__(self, wiring: Wiring, slot: Slot) -> None:
        self.slot, self._wiring = slot, wiring
        self._compare = wiring.gates(f"compare input {slot.index}")
        self._check = wiring.gates(f"check range {slot.index}")
        self._orders: dict[int, Linear] = {}
        self._flags: dict[int, Linear] = {}

    def require(self, item: Input, others: Linear) -> None:
        """With only one unit, a fault needs no flags, and so comes a layer sooner."""
        fault, veto = self.slot.faults[OUT_OF_RANGE], 2 * _MUTE * (others + self.slot.unread)
        for bound, must_exceed in zip(_ends(item, 1), (True, False), strict=True):
            order = self._order(bound)
            self._check.above(1 - order if must_exceed == (bound >= 0) else order, 0, fault, veto)

    def above(self, bound: int) -> Linear:
        if bound not in self._flags:
            self._flags[bound] = flag = self._wiring.channel(f"slot {self.slot.index} past {bound}")
            self._check.above(self._order(bound), 0, flag)
        return self._flags[bound] if bound >= 0 else 1 - self._flags[bound]

    def zones(self, item: Input) -> Iterator[tuple[Linear, set[float]]]:
        """A flag for each stretch in which some unit fits a bare number, and those units."""
        ranges = {factor: _ends(item, factor) for factor in units.guesses(item)}
        for low, high in pairwise(sorted({end for own in ranges.values() for end in own})):
            if fitting := {f for f, (a, b) in ranges.items() if a <= low and high <= b}:
                yield self.above(low) - self.above(high), fitting

    def _order(self, bound: int) -> Linear:
        """Above 0 if the number is further from zero than the bound, on that side of it."""
        if bound not in self._orders:
            slot = self.slot
            self._orders[bound] = order = self._wiring.channel(
                f"slot {slot.index} order {bound}", _ORDER
            )
            # The flag is an exact zero on this side, so the veto adds no noise.
            veto = _MUTE * (slot.early.negative if bound >= 0 else slot.positive)
            _order(self._compare, slot.digits, bound if bound >= 0 else -bound - 1, order, veto)
        return self._orders[bound]


def _ends(item: Input, factor: float) -> tuple[int, int]:
    """In millionths: the number must be above the first, and not above the second."""
    low, high = (int(end * _SCALE) for end in written_range(item, factor))
    return low - 1, high


def _settle_unit(
    bank: Gates, on: Linear, program: str, scale: _Scale, neighbours: Sequence[_Scale]
) -> None:
    """A bare number has the unit that it had last, the one that fits, or that of its system."""
    slot, item = scale.slot, scale.slot.users[program]
    written, settled, faults = slot.early.factors, slot.marks.factors, slot.faults
    is_read, bare = 1 - slot.unread, [on, 1 - slot.unread, 1 - slot.has_unit]
    bank.when([on, 1 - is_read], settled[1])
    fits = {}
    for factor in sorted(set(units.factors(item))):
        low, high = _ends(item, factor)
        fits[factor] = scale.above(low) - scale.above(high)
        bank.when([on, slot.has_unit, written[factor]], settled[factor])
        bank.when([on, slot.has_unit, written[factor], 1 - fits[factor]], faults[OUT_OF_RANGE])
    zones = list(scale.zones(item))
    bank.when([*bare, 1 - total(flag for flag, _ in zones)], settled[1] + faults[OUT_OF_RANGE])
    for zone, fitting in zones:
        for factor in fitting:
            bank.when([*bare, zone, written[factor]], settled[factor])
        found = [*bare, zone, 1 - total(written[factor] for factor in fitting)]
        bank.when(found, faults[NO_UNIT])
        for conditions, factor in _likeliest(item, fitting, program, neighbours):
            bank.when([*found, *conditions], settled[factor] - faults[NO_UNIT])


def _likeliest(
    item: Input, fitting: set[float], program: str, neighbours: Sequence[_Scale]
) -> Iterator[tuple[Conditions, float]]:
    """Cases that exclude each other, in which one of the factors is meant."""

    def only(factors: set[float]) -> list[float]:
        is_plain = 1 in factors and factors.isdisjoint(units.rivals(item))
        return [1.0] if is_plain else list(factors) * (len(factors) == 1)

    systems = {factor: units.system_of(unit) for factor, unit in units.guesses(item).items()}
    own = next((system for system in systems.values() if system is not None), None)
    if len(fitting) == 1 or own is None or not units.guesses(item)[1.0]:
        yield from (([], factor) for factor in only(fitting))
        return
    signs = {s: [*_signs_of(s, program, neighbours)] for s in (own, own ^ 1)}
    yield from (([1 - total(signs[own] + signs[own ^ 1])], factor) for factor in only(fitting))
    for system, flags in signs.items():
        for factor in only({factor for factor in fitting if systems[factor] == system}):
            # Laboratories mix their systems, so one is no ground to leave the base unit.
            is_safe = factor == 1 or 1 not in fitting or "/" not in units.guesses(item)[factor]
            for place, flag in enumerate(flags * is_safe):
                yield [flag, 1 - total(flags[:place] + signs[system ^ 1])], factor


def _signs_of(system: int, program: str, neighbours: Sequence[_Scale]) -> Iterator[Linear]:
    """Flags that another input is in this system, though it could be in the other."""
    for scale in neighbours:
        item = scale.slot.users[program]
        accepted = units.accepted_units(item) or {}
        sides = [
            {f for u, f in accepted.items() if units.system_of(u) == s}
            for s in (system, system ^ 1)
        ]
        if all(sides) and (own := sides[0] - sides[1]):
            yield total(scale.slot.early.factors[factor] for factor in sorted(own))
            if zones := [flag for flag, fitting in scale.zones(item) if fitting <= own]:
                yield total(zones)


def _check_kinds(wiring: Wiring, slot: Slot, on: dict[str, Linear]) -> None:
    fault, held = slot.faults[OUT_OF_RANGE], [*slot.digits.values()]
    integers, dates = (
        total(on[name] for name, x in slot.users.items() if x.kind is kind)
        for kind in (Kind.INTEGER, Kind.DATE)
    )
    if integers and held[0]:
        bank = wiring.gates(f"check whole {slot.index}")
        bank.staircase(total(held[:MAX_DECIMALS]), 0, [ZERO, fault], veto=64 * (1 - integers))
    if dates:
        check_calendar(wiring, f"slot {slot.index}", held, dates - slot.unread, fault)


def _order(
    bank: Gates, digits: dict[int, Linear], bound: int, target: Linear, veto: Linear
) -> None:
    """Write a number with the sign of `digits - bound`. Each test outweighs all that follow it."""
    bound = min(int(Context(_SIGNIFICANT).create_decimal(bound)), 10 ** len(digits) - 1)
    pairs = list(zip(reversed(digits.values()), f"{bound:0{len(digits)}}", strict=True))
    used = [index for index, (_, digit) in enumerate(pairs) if digit != "0"] or [len(pairs)]
    tests = [(total(form for form, _ in pairs[: used[0]]), 0)]
    end = used[0]
    for start in range(used[0], min(used[-1] + 1, len(pairs)), 2):
        forms, places = zip(*pairs[start : start + 2], strict=True)
        tests.append((forms[-1] + 10 * total(forms[:-1]), int("".join(places))))
        end = start + 2
    tests.append((total(form for form, _ in pairs[end:]), 0))
    for power, (value, level) in enumerate(reversed([test for test in tests if test[0]])):
        for side in (1, -1) if level else (1,):
            beyond = (value - level) * side - veto
            bank.kink(beyond, target * side * 2**power)
            bank.kink(beyond - 1, -target * side * 2**power)
