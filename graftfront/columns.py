"""Settle what a table's column means, and write it so that it has only that reading.

A sheet may have `1.200 €`, `($2.00)` or `3/31/2027`. A delta stores 1200, -2 and 2027-03-31.
"""

from __future__ import annotations

import datetime
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction

from babel import Locale

from graftcore.errors import GraftError
from graftcore.programs import MARKS
from graftfront.manners import date_order, marks_in
from graftio.sheets.rows import Cell as Shown
from graftio.sheets.rows import Row
from graftlang.cells import NOTATIONS, Cell, column_of, must_stay_text, number_in
from graftlang.numbers import localised

_SIGNS = "".join(c for c in map(chr, range(0x20D0)) if unicodedata.category(c) == "Sc")
_CODES = "USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR|SGD|HKD|AED"
_CURRENCY = re.compile(rf"(?:US|R|CA?|AU?|NZ|HK)\$|[{_SIGNS}]|{_CODES}|(?:kr|Rs|Fr)\.?|zł|Kč|Ft")
_SYNONYMS = {"EUR": "€", "GBP": "£", "USD": "$", "INR": "₹"}
_NAMED_DATES = [f for m in "bB" for f in (f"%d %{m} %Y", f"%{m} %d %Y", f"%d-%{m}-%Y")]
_DATES = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", *_NAMED_DATES)
_ORDERS = {"mdy": ("%m/%d/%Y", "%m-%d-%Y"), "dmy": ("%d/%m/%Y", "%d-%m-%Y")}
_MIDNIGHT = re.compile(r"[ T]0?0:00(:00)?$")
_LOCALE_FIX = "say which is meant in the source, as with `locale: de` or `locale: en-US`"


def settled(rows: Sequence[Row], name: str, locale: Locale | None, is_code: bool) -> list[str]:
    """A cell that is unlike the others stays as it is, and so does a column of texts."""
    texts, marks = [row[name] for row in rows], marks_in(locale)
    if any(must_stay_text(text, is_code) for text in texts):
        return list(map(str, texts))
    cells = _dates(texts, locale) or _numbers(rows, name, locale, is_code)
    if not cells or cells == column_of(texts, marks, is_code):
        return list(map(str, texts))
    return [_written(cell, text, marks) for cell, text in zip(cells, texts, strict=True)]


def why_text(text: str) -> tuple[str, str]:
    """What a cell is, in a column that is neither numbers nor dates, and the fix."""
    if re.fullmatch(r"\d\d?[/-]\d\d?[/-]\d{4}", text):
        return "a date whose order no cell settles", _LOCALE_FIX
    if re.fullmatch(r"\d\d?[/.-]\w+[/.-]\d\d", text):
        return "a date with no century", "write the year with four digits"
    return "a text", "write only a number or a date in each cell of the column"


def _written(cell: Cell, text: str, marks: tuple[str, str]) -> str:
    if not isinstance(cell, Fraction):
        return str(cell)
    sign, cell = ("%", cell * 100) if text.endswith("%") else ("", cell)
    return localised(f"{Decimal(cell.numerator) / cell.denominator:f}", marks) + sign


def _is_usual(cells: Sequence[Cell], is_code: bool = False) -> bool:
    return _texts_in(cells) <= (0 if is_code else len(cells) / 2)


def _texts_in(cells: Sequence[Cell]) -> int:
    return sum(isinstance(cell, str) for cell in cells)


def _dates(texts: Sequence[str], locale: Locale | None) -> list[Cell]:
    """One cell such as 3/31 settles the order of all. If none does, the locale must."""
    readings = {order: [_date(text, forms) for text in texts] for order, forms in _ORDERS.items()}
    first, second = sorted(readings.values(), key=_texts_in)
    if _texts_in(first) == _texts_in(second) and first != second:
        first = readings.get(date_order(locale), [])
    return first if _is_usual(first) else []


def _date(text: str, forms: Sequence[str]) -> Cell:
    if isinstance(text, Shown) and isinstance(text.value, datetime.date):
        return text.value
    if len(text) < 32 and re.search(r"\d{4}", text) and len(re.findall(r"\w+", text)) > 2:
        for form in (*_DATES, *forms):
            with suppress(ValueError):
                bare = _MIDNIGHT.sub("", text).replace(",", "")
                return datetime.datetime.strptime(bare, form).date()
    return text


def _numbers(rows: Sequence[Row], name: str, locale: Locale | None, is_code: bool) -> list[Cell]:
    texts = [row[name] for row in rows]
    readings = {marks: _read(texts, marks, is_code) for marks in (marks_in(locale), *NOTATIONS)}
    marks, cells = min(readings.items(), key=lambda reading: _texts_in(reading[1]))
    if not _is_usual(cells, is_code):
        return []
    if not _texts_in(cells):
        _require_one_unit(rows, name, cells)
    for other in (own for own in readings.values() if _texts_in(own) == _texts_in(cells)):
        doubtful = [row for row, a, b in zip(rows, cells, other, strict=True) if a != b]
        if doubtful and not _texts_in(cells) and (why := _doubt(rows, name, marks, locale)):
            message = f"{doubtful[0][name]!r} has two readings, {why}"
            raise GraftError(message, doubtful[0].at(name), _LOCALE_FIX)
    return cells


def _read(texts: Sequence[str], marks: tuple[str, str], is_code: bool) -> list[Cell]:
    # Brackets round every number of a column are no minus signs.
    is_plain = is_code or all(re.fullmatch(r"\(\d+\)", text) for text in texts)
    cells: list[Cell] = []
    for text in texts:
        held = text.value if isinstance(text, Shown) else None
        cell = number_in(text if is_plain else _bare(text), marks if held is None else MARKS)
        if isinstance(cell, str) and isinstance(held, int | float) and not is_code:
            cell = _amount(text, held)
        if isinstance(cell, Fraction) and isinstance(held, int | float) and held < 0 < cell:
            cell = -cell  # only its colour shows the sign
        cells.append(text if isinstance(cell, str) else cell)
    return cells


def _bare(text: str) -> str:
    """Without its currency and rarer groupings, and with a plain minus sign."""
    bare, currencies = _CURRENCY.subn("", text, 1)
    bare = re.sub(r"(?<=\d)['’](?=\d{3})", "", bare.strip())
    if re.fullmatch(r"\d\d?(,\d\d)+,\d{3}(\.\d+)?", bare):  # lakhs and crores
        bare = bare.replace(",", "")
    if currencies and bare in ("-", "–"):  # an accountant's zero
        return "0"
    bare = re.sub(r"[.,][-–]$", "", bare)  # 45,-
    return re.sub(r"^\(\s*(.+?)\s*\)$|^([\d.,]+)-$|^[-−–]\s*(.+)", r"-\1\2\3", bare)


def _amount(text: str, held: float) -> Cell:
    """A workbook's number whose format adds a unit, as in `30 kg`, or makes it a fraction."""
    if not re.fullmatch(r"-|-?[\d,.]+\D+|-?(\d+ +)?\d+/\d+", text):
        return text
    shown = number_in(re.sub(r"\D+$", "", text), MARKS)
    is_rounded = isinstance(shown, Fraction) and abs(shown - Fraction(held)) <= Fraction(1, 2)
    return shown if is_rounded else Fraction(f"{held:.10g}")


def _currency(text: str) -> str:
    return _SYNONYMS.get(found[0], found[0]) if (found := _CURRENCY.search(text)) else ""


def _require_one_unit(rows: Sequence[Row], name: str, cells: Sequence[Cell]) -> None:
    """A currency or a unit may be left out of some cells. A percent sign changes the number."""
    some = [row for row, cell in zip(rows, cells, strict=True) if cell]
    has_percent = any(row[name].endswith("%") for row in some)
    units = [
        (row, _currency(row[name]) or re.split(r"[\d)–-]", row[name])[-1].strip()) for row in some
    ]
    units = [(row, unit) for row, unit in units if unit or has_percent]
    for row, _ in (pair for pair in units if pair[1] != units[0][1]):
        first, noun = units[0][0], "currencies" if _currency(row[name]) else "units"
        other = f"{first[name]!r} on {first.where.row}"
        message = f"`{name}` has several {noun}: {row[name]!r} here, and {other}"
        raise GraftError(message, row.at(name), "use one, or give it a column of its own")


def _doubt(rows: Sequence[Row], name: str, marks: tuple[str, str], locale: Locale | None) -> str:
    """Why 1.200 or 1,200 may not be what `marks` make of it."""
    points = dict(_decimal_marks(rows))
    for other in (other for other, point in points.items() if point != marks[1]):
        return f"given how `{other}` is written"
    if locale or points:
        return ""
    if rows[0].separator not in ("", ","):
        return f"in a file that parts its cells with {rows[0].separator!r}"
    amounts = (row[name] for row in rows if _currency(row[name]) not in ("", "$"))
    is_foreign = any("." in text or not text[-1].isdigit() for text in amounts)
    return "in this currency" if is_foreign else ""


def _decimal_marks(rows: Sequence[Row]) -> Iterator[tuple[str, str]]:
    """Of the columns that are numbers in only one of the two usual notations."""
    for name in rows[0]:
        texts = [row[name] for row in rows if row.get(name)]
        fitting = [marks for marks in NOTATIONS[:2] if not _texts_in(_read(texts, marks, False))]
        if len(fitting) == 1:
            yield name, fitting[0][1]
