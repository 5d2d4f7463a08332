"""The answer that a delta's contracts promise for some inputs, part by part."""

from __future__ import annotations

import json
import re
import string
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Any

from babel.dates import format_date

from graftcert.scoring.calculations import Calculated, calculated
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
    """None if a table lacks a row that the answer needs, or an expression divides by zero."""
    contracts = delta.contracts
    try:
        truth = truth_for(delta, inputs)
        say = next(
            (say for when, say in contracts.get("when", ()) if truth.of(when)), contracts["say"]
        )
        return filled(delta, say, truth)
    except NoRow:
        return None


def truth_for(delta: Delta, inputs: Mapping[str, float | str]) -> Truth:
    program, contracts, tables = delta.program, delta.contracts, _tables(delta)
    present = [x for x in program.inputs if x.name in inputs or not x.is_optional]
    given = {x.name: _given(x, inputs[x.name], tables, contracts) for x in present}
    return Truth(contracts["let"], tables | given, isinstance(program, Formula))


def filled(delta: Delta, template: str, truth: Truth) -> list[str | Figure]:
    parts: list[str | Figure] = []
    for text, name, spec, _ in string.Formatter().parse(template):
        parts += [text, _shown(delta, name, spec or "", truth.of(name)) if name else ""]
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
    if item.kind is Kind.EXPRESSION:
        return calculated(str(value))
    return int(value == "yes") if item.kind is Kind.FLAG else Digits(value)


def _shown(delta: Delta, name: str, spec: str, value: Any) -> str | Figure:
    if spec in _CLDR:
        return format_date(value, _CLDR[spec], delta.contracts.get("locale", "en"))
    if spec == "s" and isinstance(value, Calculated):
        return numbers.localised(value.text, numbers.marks_said(delta.program))
    if spec == "s":
        return str(value)
    if spec == "j":
        return json.dumps(value, ensure_ascii=False)[1:-1]
    value, scale = (
        int(value) if isinstance(value, Digits) else value,
        100 if spec.endswith("%") else 1,
    )
    places = int(re.findall(r"\d+", spec)[-1]) + 2 * (scale > 1)
    printable = Decimal(f"{int(half_away(value, places) * 10**places)}e-{places}")
    text = format(printable, spec.replace("g", "f"))
    text = text.rstrip("0").removesuffix(".") if spec.endswith("g") else text
    text = numbers.localised(text, numbers.marks_said(delta.program))
    return Figure(name, spec, float(value) * scale, text)
