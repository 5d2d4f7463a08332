"""Write out `{inputs}`, which shows each input as it was understood, in ordinary fields."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from math import floor, log10, sqrt

from graftcore.programs import MAX_DECIMALS, Input, Kind, template
from graftfront.tables import LookupTable
from graftlang import units

ECHO = "inputs"
_SIGNIFICANT = 3  # digits, of a value in the middle of its range


def echo_of(
    inputs: Sequence[Input], rows: Mapping[str, LookupTable], define: Callable[[str, str], str]
) -> str:
    """Flags come last, and only if they hold. `define` adds a `let`, and returns its name."""
    flags = [item for item in inputs if item.kind is Kind.FLAG]
    text = ", ".join(_shown(item, rows) for item in inputs if item not in flags)
    has_values, earlier = bool(text), ["0 > 1"]
    for item in flags:
        first, later = repr(item.labels[0]), repr(f", {item.labels[0]}")
        said = later if has_values else f"({later} if {' or '.join(earlier)} else {first})"
        text += "{" + define(f"{item.name}_read", f"{said} if {item.name} else ''") + "}"
        earlier.append(item.name)
    if flags and not has_values:
        text += "{" + define("none_read", f"'' if {' or '.join(earlier)} else 'none'") + "}"
    return text


def _shown(item: Input, rows: Mapping[str, LookupTable]) -> str:
    name = template([item.spoken_name.replace("_", " ")])
    if item.kind is Kind.ROW:
        return f"{name} {{{item.name}.{rows[item.name].keys[0]}}}"
    if item.kind is not Kind.NUMBER or item.choices:
        return f"{name} {{{item.name}}}"
    unit = next((text for text, factor in item.units if factor == 1), "")
    low, high = sorted(map(abs, item.range))
    middle = sqrt(max(low, high / 100) * high) or 1
    decimals = min(max(_SIGNIFICANT - 1 - floor(log10(middle)), 0), MAX_DECIMALS)
    if is_money := units.unit_of(unit) in [*units.CURRENCIES]:
        decimals = max(decimals, 2)
    number = f"{{{item.name}:{',' * (high >= 10_000)}.{decimals}f}}"
    if is_money:
        return f"{name} {units.unit_of(unit)}{number}"
    return f"{name} {number}{' ' * (unit not in ('', '%'))}{template([unit])}"
