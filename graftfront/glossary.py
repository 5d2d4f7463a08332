"""Give an input the synonyms, units, pair forms and look-alikes of the quantity that it names."""

from __future__ import annotations

import difflib
import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from pathlib import Path
from typing import Any

from graftcore.errors import GraftError, Location
from graftcore.programs import Input
from graftio.sheets.reader import Layout, read_sheet
from graftlang import units
from graftlang.phrases import normal_form

SHIPPED = Path(__file__).with_name("glossary.csv")
MAX_BYTES, MAX_ROWS, _MAX_PHRASE = 2**20, 2000, 60
_FOR_PINT = {"st": "stone", "in": "inch", "U/L": "enzyme_unit/L"}
_AMOUNT = re.compile(r"(\d+(?:\.\d+)?) +(\S+)")
_UNIT = re.compile(r"(10\^\d\d?)?[^\W\d]*%?(/[^\W\d]+)?")


@dataclass(frozen=True)
class Entry:
    """A row of a glossary, as its cells stand. Semicolons part the items of a cell."""

    quantity: str
    labels: str = ""
    hints: str = ""
    lookalikes: str = ""
    pairs: str = ""
    units: str = ""
    typical: str = ""
    molar_mass: str = ""
    choices: str = ""

    def to_json(self) -> dict[str, str]:
        return {column: cell for column, cell in vars(self).items() if cell}


COLUMNS = tuple(column.name for column in fields(Entry))


def read_glossary(path: Path) -> list[Entry]:
    rows = read_sheet(path, Layout([COLUMNS[:1]], MAX_BYTES, MAX_ROWS, is_sparse=True))
    return [entry_of(row, row.where) for row in rows]


@cache
def shipped() -> list[Entry]:
    return read_glossary(SHIPPED)


def entry_of(record: dict[str, Any], where: Location) -> Entry:
    cells = {re.sub("[ -]", "_", key): str(cell or "").strip() for key, cell in record.items()}
    for key in (key for key in cells if key not in COLUMNS):  # others, such as notes, are ignored
        for meant in difflib.get_close_matches(key, COLUMNS, 1, 0.75):
            raise GraftError(f"a glossary has no column `{key}`", where, f"did you mean `{meant}`?")
    cells = {key: " ".join(cell.split()) for key, cell in cells.items() if key in COLUMNS}
    if any(unicodedata.category(c) == "Cc" for cell in cells.values() for c in cell):
        raise GraftError("this row holds a control character", where, "remove it")
    if not cells.get("quantity"):
        raise GraftError("this row names no quantity", where, "fill in the column `quantity`")
    entry = Entry(**{key: cell for key, cell in cells.items() if cell})
    word = rf"[^{{}}]{{0,{_MAX_PHRASE}}}[^\s{{}}.,:=][^{{}}]{{0,{_MAX_PHRASE}}}"
    for column, form, example in (
        ("labels", rf"(\{{\}})?{word}", "age; {} years old"),
        ("hints", rf"\{{\}}{word}|{word}\{{\}}", "{} kg; ${}"),
        ("lookalikes", word, "bone age"),
        ("pairs", rf"({word} )?(\{{\}}/|/\{{\}})", "BP {}/"),
        ("units", rf"[^\s=]*[^\s\d.,=][^\s=]*( = {_AMOUNT.pattern})?", "mmol/L; mEq/L = 1 mmol/L"),
        ("typical", _AMOUNT.pattern, "70 kg"),
        ("molar_mass", r"[1-9]\d*(\.\d+)?", "113.12"),
        ("choices", rf"{word} = {word}", "female = woman, lady"),
    ):
        for item in _items(getattr(entry, column)):
            if not re.fullmatch(form, item):
                message = f"{item!r} does not fit the column `{column}`"
                raise GraftError(message, where, f"write it like this: {example}")
    return entry


def find_entry(entries: Sequence[Entry], item: Input) -> Entry | None:
    """By the input's name, or else by a label. Its range tells a parcel's weight from a body's."""
    for name in (item.name.replace("_", " "), *(x for x in item.labels if "{}" not in x)):
        fitting = []
        for entry in (entry for entry in entries if bool(entry.choices) == bool(item.choices)):
            names = map(normal_form, (entry.quantity, *_items(entry.labels)))
            if normal_form(name) in names and (factors := _units(entry, item)) is not None:
                fitting.append((entry, [*factors.values(), 1].index(1) if factors else 0))
        if fitting:  # a range of up to 40 is more likely in kilograms than in stone
            return min(fitting, key=lambda pair: pair[1])[0]
    return None


def inherit(item: Input, entry: Entry) -> Input:
    known = {
        normal_form(option): tuple(_items(phrases, ","))
        for option, _, phrases in (cell.partition(" = ") for cell in _items(entry.choices))
    }
    choices = tuple(
        next((known[n] for n in map(normal_form, (option, *phrases)) if n in known), ())
        for option, phrases in item.choices
    )
    accepted = _units(entry, item) or {}
    own = {units.unit_of(spelling) for spelling, _ in item.units}
    inherited = tuple((unit, factor) for unit, factor in accepted.items() if unit not in own)
    hints = [text for hint in _items(entry.hints) for text in _spellings(hint, accepted)]
    return replace(
        item,
        units=item.units + inherited,
        own_units=len(item.units),
        quantity=entry.quantity,
        synonyms=() if item.choices else tuple(_items(entry.labels)),
        hints=tuple(hints),
        lookalikes=tuple(_items(entry.lookalikes)),
        pairs=tuple(_items(entry.pairs)),
        choice_synonyms=choices,
    )


def _items(cell: str, separator: str = ";") -> list[str]:
    return [" ".join(item.split()) for item in cell.split(separator) if item.strip()]


def _spellings(hint: str, accepted: dict[str, float]) -> list[str]:
    """A hint that is a unit stands for all its spellings, if the input takes that unit."""
    unit = units.unit_of(hint.replace("{}", ""))
    if unit not in units.KNOWN or unit in units.NEVER_ASSUMED:
        return [hint]
    spellings = [f"{{}} {s}" for s in units.KNOWN[unit] if s not in (units.WORDLIKE, "yo", "y/o")]
    return (spellings if hint.startswith("{}") else [hint]) if unit in accepted else []


def _units(entry: Entry, item: Input) -> dict[str, float] | None:
    """Each unit's factor for this input, or None if the entry is about something else."""
    own = units.accepted_units(item) or {}
    names = [units.unit_of(cell.partition(" = ")[0]) for cell in _items(entry.units)]
    if not (typical := _AMOUNT.fullmatch(entry.typical)):  # such as currencies: none converts
        return own or dict.fromkeys(names, 1.0)
    sizes = {name: _size(entry, name) for name in names}
    usual = float(typical[1]) * _size(entry, units.unit_of(typical[2]))
    low, high = item.range
    if own:
        bases = [sizes[unit] / factor for unit, factor in own.items() if unit in sizes]
    else:
        bases = list(sizes.values())
    base = next((base for base in bases if low <= usual / base <= high), None)
    if base is None:
        return None
    # A unit that is one of the input's own under another name keeps the source's factor.
    factors = {name: float(f"{size / base:.10g}") for name, size in sizes.items()}
    close = (1.0, *own.values())
    return {
        name: next((c for c in close if math.isclose(c, factor, rel_tol=1e-6)), factor)
        for name, factor in factors.items()
    } | own


@cache
def _size(entry: Entry, unit: str) -> float:
    """In terms of the entry's first unit."""
    cells = [cell.partition(" = ") for cell in _items(entry.units)]
    first, defined = (
        units.unit_of(cells[0][0]) if cells else unit,
        {units.unit_of(u): d for u, _, d in cells},
    )
    if unit == first:
        return 1.0
    if amount := _AMOUNT.fullmatch(defined.get(unit, "")):
        other = units.unit_of(amount[2])
        return float(amount[1]) * (1.0 if other == first else _ratio(entry, other, first))
    return _ratio(entry, unit, first)


def _ratio(entry: Entry, unit: str, first: str) -> float:
    import pint  # slow to load, and most sources need no conversion

    spellings = {
        units.unit_of(c.partition(" = ")[0]): c.partition(" = ")[0] for c in _items(entry.units)
    }
    texts = [
        _FOR_PINT.get(name, name if name in units.KNOWN else spellings.get(name, name))
        for name in (unit, first)
    ]
    try:
        if not all(map(_UNIT.fullmatch, texts)):
            raise pint.UndefinedUnitError(unit)
        size, base = (_registry()("1" * text.startswith("/") + text) for text in texts)
        ratio = size / base
        if not ratio.dimensionless and entry.molar_mass:
            mass = float(entry.molar_mass) * _registry()("g/mol")
            ratio = ratio * mass if (ratio * mass).dimensionless else ratio / mass
        return float(ratio.to("dimensionless").magnitude)
    except pint.PintError as error:
        raise GraftError(
            f"the glossary cannot convert {unit} to {first} for `{entry.quantity}`",
            fix=f"give a molar mass, or define it: `{unit} = 2.5 {first}`",
        ) from error


@cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry()
