"""Check each number against its range as it was written, before any unit is converted."""

from __future__ import annotations

from decimal import Context
from fractions import Fraction
from math import ceil, floor

from graftcore.channels import signed
from graftcore.linear import TRUE, ZERO, Linear, total
from graftcore.programs import MAX_DECIMALS, NUMERALS, Input, Kind
from graftlang import units
from graftlang.analysis import exactly
from graftrt.gathering.slots import OUT_OF_RANGE, Slot
from graftrt.values.dates import check_calendar
from graftrt.wiring import Gates, Wiring

_SLACK = Fraction(1, 2**20)  # for factors that are rounded: 12 months must not be under a year
_SCALE = 10**MAX_DECIMALS
_SIGNIFICANT = 12
_MUTE = 184  # more than any digits of one test add up to


def written_range(item: Input, factor: float) -> tuple[Fraction, Fraction]:
    """The least and the most that may be written in a unit."""
    low, high = (exactly(end) / exactly(factor) for end in item.range)
    slack = _SLACK * (factor != 1)
    low, high = low - slack * abs(low), high + slack * abs(high)
    return Fraction(ceil(low * _SCALE), _SCALE), Fraction(floor(high * _SCALE), _SCALE)


def check_ranges(wiring: Wiring, slot: Slot, on: dict[str, Linear]) -> None:
    if not slot.digits:
        return
    over, under = wiring.several(f"slot {slot.index} order", 2, signed(255))
    cases: dict[tuple[float, int, int, int], list[str]] = {}
    for name, item in slot.users.items():
        for factor in sorted(set(units.factors(item))) if item.kind in NUMERALS else ():
            low, high = (int(end * _SCALE) for end in written_range(item, factor))
            for sign, least, most in ((1, low, high), (-1, -high, -low)):
                cases.setdefault((factor, sign, 1, max(most, -1)), []).append(name)
                if 0 < least <= most:
                    cases.setdefault((factor, sign, -1, least), []).append(name)
    bank = wiring.gates(f"compare input {slot.index}")
    for (factor, sign, side, bound), names in cases.items():
        # Each term is an exact zero in this case, so the veto adds no noise to it.
        rivals = [flag for name, flag in on.items() if name not in names]
        rivals += [flag for other, flag in slot.early.factors.items() if other != factor]
        rivals += [slot.early.negative if sign > 0 else slot.positive]
        rivals += [slot.unread]
        target = over if side > 0 else -under
        _order(bank, slot.digits, bound, target, _MUTE * total(rivals))
    fault, held = slot.faults[OUT_OF_RANGE], [*slot.digits.values()]
    integers, dates = (
        total(on[name] for name, x in slot.users.items() if x.kind is kind)
        for kind in (Kind.INTEGER, Kind.DATE)
    )
    if integers:
        bank.staircase(total(held[:MAX_DECIMALS]), 0, [ZERO, fault], veto=64 * (1 - integers))
    if dates:
        check_calendar(wiring, f"slot {slot.index}", held, dates - slot.unread, fault)
    bank = wiring.gates(f"check range {slot.index}")
    for order in (over, under):
        bank.kink(order, fault)
        bank.kink(order - 1, -fault)


def _order(
    bank: Gates, digits: dict[int, Linear], bound: int, target: Linear, veto: Linear
) -> None:
    """Write a number with the sign of `digits - bound`. Each test outweighs all that follow it."""
    if bound < 0:
        bank.kink(TRUE - veto, target)
        return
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
