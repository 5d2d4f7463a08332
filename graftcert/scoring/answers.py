"""The answer that a delta's contracts promise for some inputs, part by part."""

from __future__ import annotations

import re
import string
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Any

from babel.dates import format_date

from graftcert.scoring.truth import Digits, NoRow, TrueTable, Truth, half_away
from graftcore.programs import Formula, Input, Kind, is_whole
from graftio.formats.delta import Delta
from graftio.formats.sections import Contracts
from graftlang import numbers
from graftlang.cells import column_of

_CLDR = {"%Y": "y", "%m": "MM", "%d": "dd", "%-m": "M", "%-d": "d"}
_CLDR |= {"%B": "MMMM", "%b": "MMM", "%A": "EEEE", "%a": "EEE"}
_READ: dict[str, dict[str, TrueTable]] = {}  # of the latest delta: its cases come one after another


@dataclass(frozen=True)
class Figure:
    """A number in an answer."""

    name: str
    spec: str
    value: float  # as it is printed: 12.5 for 12.5%
    text: str

    def __str__(self) -> str:
        return self.text


def templates(delta: Delta) -> list[str]:
    return [*(say for _, say in delta.contracts.get("when", ())), delta.contracts["say"]]


def promised(delta: Delta, inputs: Mapping[str, float | str]) -> list[str | Figure] | None:
    """None if a table lacks a row that the answer needs."""
    program, contracts, tables = delta.program, delta.contracts, _tables(delta)
    given = {x.name: _given(x, inputs[x.name], tables, contracts) for x in program.inputs}
    truth = Truth(contracts["let"], tables | given, isinstance(program, Formula))
    parts: list[str | Figure] = []
    try:
        say = next(
            (say for when, say in contracts.get("when", ()) if truth.of(when)), contracts["say"]
        )
        for text, name, spec, _ in string.Formatter().parse(say):
            parts += [text, _shown(delta, name, spec or "", truth.of(name)) if name else ""]
    except NoRow:
        return None
    return parts


def _tables(delta: Delta) -> dict[str, TrueTable]:
    if delta.sha256 not in _READ:
        _READ.clear()
        _READ[delta.sha256] = _read_tables(delta)
    return _READ[delta.sha256]


def _read_tables(delta: Delta) -> dict[str, TrueTable]:
    tables, marks = {}, numbers.marks_of(delta.program)
    for name, entry in delta.contracts.get("tables", {}).items():
        texts, keys, bands = delta.recipe["sheets"][entry["sheet"]], entry["keys"], entry["bands"]
        columns = {
            column: column_of([row[column] for row in texts], marks, column in {*keys} - {*bands})
            for column in dict.fromkeys([*keys, *texts[0]])
        }
        rows = [
            dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)
        ]
        tables[name] = TrueTable(rows, texts, keys, bands)
    return tables


def _given(
    item: Input, value: float | str, tables: Mapping[str, TrueTable], contracts: Contracts
) -> Any:
    if not is_whole(item):
        return value
    if item.kind is Kind.ROW:
        place = next(place for place, names in enumerate(item.names) if value in names)
        return tables[contracts["rows"][item.name]].rows[place]
    if item.kind is Kind.DATE:
        return date.fromisoformat(str(value))
    return int(value == "yes") if item.kind is Kind.FLAG else Digits(value)


def _shown(delta: Delta, name: str, spec: str, value: Any) -> str | Figure:
    if spec in _CLDR:
        return format_date(value, _CLDR[spec], delta.contracts.get("locale", "en"))
    if spec == "s":
        return str(value)
    value, scale = (
        int(value) if isinstance(value, Digits) else value,
        100 if spec.endswith("%") else 1,
    )
    places = int(re.findall(r"\d+", spec)[-1]) + 2 * (scale > 1)
    printable = Decimal(int(half_away(value, places) * 10**places)).scaleb(-places)
    text = numbers.localised(format(printable, spec), numbers.marks_of(delta.program))
    return Figure(name, spec, float(value) * scale, text)
