"""The tabs of an xlsx file, with each cell as Excel shows it."""

from __future__ import annotations

import copy
import datetime
import io
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from openpyxl import load_workbook
from openpyxl.cell.rich_text import CellRichText
from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format
from openpyxl.utils import range_boundaries
from openpyxl.utils.escape import unescape
from ssf import SSF

from graftcore.errors import GraftError, Location, first_line, note
from graftio.sheets.rows import Cell, Line

_MAX_COLUMNS, _MAX_UNPACKED_BYTES, _MAX_MERGED_CELLS = 256, 2**26, 500_000
_MERGED = re.compile(rb"""mergeCell\s+ref=["']([^"']+)""")
_FORMATS = SSF(errors="raise", locale_support=False)
# Excel shows these in the order of whoever opens the file.
_UNORDERED = {BUILTIN_FORMATS[14]: "yyyy-mm-dd", BUILTIN_FORMATS[22]: "yyyy-mm-dd h:mm"}
_LONG_DATE = re.compile(r"(?i)\[\$-(F800|x-sysdate)\].*")  # it shows as the system has it
_FOREIGN_NAMES = re.compile(r"(?i)\[\$-(?!\w*09\]|en|F[48]00|x-sys)[^]]*\].*(mmm|ddd)")
_TYPED_DIGITS = 12  # a number with more is a formula's result


@dataclass(frozen=True)
class Tab:
    name: str
    lines: list[Line]  # those that hold something
    is_hidden: bool


def read_tabs(data: bytes, name: str) -> list[Tab]:
    try:
        _require_small(zipfile.ZipFile(io.BytesIO(data)), name)
        with warnings.catch_warnings(action="ignore"):
            book, typed = (
                load_workbook(io.BytesIO(data), data_only=only, keep_links=False, rich_text=only)
                for only in (True, False)
            )
    except GraftError:
        raise
    except Exception as error:  # openpyxl raises many kinds
        message = f"cannot read this workbook: {first_line(error)}"
        raise GraftError(message, name, "save it again as .xlsx, with no password") from error
    return [
        Tab(sheet.title, list(_lines(sheet, formulas, name)), sheet.sheet_state != "visible")
        for sheet, formulas in zip(book.worksheets, typed.worksheets, strict=True)
    ]


def _require_small(archive: zipfile.ZipFile, name: str) -> None:
    """openpyxl makes an object for each cell, merged ones too."""
    if sum(part.file_size for part in archive.infolist()) > _MAX_UNPACKED_BYTES:
        message = f"it unpacks to more than {_MAX_UNPACKED_BYTES:,} bytes"
        raise GraftError(message, name, "save the tab as CSV")
    ranges = (found for part in archive.namelist() for found in _MERGED.findall(archive.read(part)))
    corners = (range_boundaries(found.decode()) for found in ranges)
    if sum((c - a + 1) * (d - b + 1) for a, b, c, d in corners) > _MAX_MERGED_CELLS:
        raise GraftError(f"more than {_MAX_MERGED_CELLS:,} cells are merged", name, "unmerge them")


def _lines(sheet: Any, formulas: Any, name: str) -> Iterator[Line]:
    # `iter_rows` would fill in all empty cells, and a style may reach down to row 1,048,576.
    filled = {place: cell for place, cell in sheet._cells.items() if cell.value is not None}
    shown = {place: _shown(cell) for place, cell in filled.items()}
    for place, cell in formulas._cells.items():
        # A formula whose result is an empty text has the type of that.
        if cell.data_type == "f" and place not in filled and sheet.cell(*place).data_type == "n":
            shown[place] = Cell("#")
            shown[place].fault = "this formula has no saved result", "open the file, and save it"
    for merged in (merged for merged in sheet.merged_cells.ranges if merged.top[0] in shown):
        for row, column in merged.cells:
            shown[row, column] = copy.copy(shown[merged.top[0]])
            shown[row, column].is_continuation = column > merged.min_col
    rows: dict[int, dict[int, Cell]] = {}
    spans = (own for own in sheet.column_dimensions.values() if own.hidden)
    hidden = {column for own in spans for column in range(own.min, min(own.max, _MAX_COLUMNS) + 1)}
    for column in sorted(hidden & {column for _, column in filled}):
        where = Location(name, 1, column, tab=sheet.title)
        note("this column is hidden, and is left out", where)
    for (row, column), cell in shown.items():
        if cell and column <= _MAX_COLUMNS and column not in hidden:
            rows.setdefault(row, {})[column] = cell
    for row, cells in sorted(rows.items()):
        fonts = [filled[row, column].font for column in cells if (row, column) in filled]
        is_struck = bool(fonts) and all(font.strike for font in fonts)
        size = sheet.row_dimensions[row]
        yield Line(
            Location(name, row, tab=sheet.title),
            [cells.get(column, "") for column in range(1, max(cells) + 1)],
            all(font.bold for font in fonts) or any(c.is_continuation for c in cells.values()),
            is_struck or size.hidden or (size.height is not None and size.height < 1),
        )


def _shown(stored: Any) -> Cell:
    value, form = stored.value, _UNORDERED.get(stored.number_format, stored.number_format)
    if isinstance(value, CellRichText):
        value = "".join(str(run) for run in value if isinstance(run, str) or not run.font.strike)
    try:
        cell = Cell(_formatted(value, form).strip())
    except Exception:  # ssf raises many kinds
        cell = Cell(value)
        message = f"graft cannot show {value} in this cell's format, `{form}`"
        cell.fault = message, "type the cell as text"
    if stored.font.strike and not isinstance(stored.value, CellRichText):
        cell.fault = "this cell is struck out", "type the new value, or strike out the whole row"
    letters = set(re.sub(r'"[^"]*"|\[[^]]*\]|\\.', "", form).lower())
    if isinstance(value, datetime.datetime) and {"d", "y"} <= letters:
        is_whole = "h" not in letters or value.time() == datetime.time()
        cell.value = value.date() if is_whole else None
    elif type(value) in (int, float):
        cell.value = value
    return cell


def _formatted(value: Any, form: str) -> str:
    if isinstance(value, str):
        text = unicodedata.normalize("NFC", re.sub("\r\n?", "\n", unescape(value)))
        return str(_FORMATS.format(form, text)) if '"' in form and "@" in form else text
    if form.startswith(('General"', "General\\", "General ")) and ";" not in form:
        return _formatted(value, "General") + re.sub(r'["\\]', "", form.removeprefix("General"))
    if type(value) in (int, float) and form in ("General", "@"):
        # Excel would cut a barcode short, as 4.00638E+12.
        number = Decimal(f"{value:.15g}")
        if number == round(number) or len(number.as_tuple().digits) <= _TYPED_DIGITS:
            return f"{number:f}"
    if is_date_format(form := _LONG_DATE.sub("dddd, mmmm d, yyyy", form)):
        if _FOREIGN_NAMES.search(form):
            raise ValueError("ssf would name the month or the day in English")
        form = re.sub(r"(?i)(?<=[dmy])\.", r"\\.", form)  # ssf takes it for a second's decimals
    elif isinstance(value, float):
        value *= 1 + 2**-51  # Excel rounds the decimal that was typed, so 1.005 shows as 1.01
    return str(_FORMATS.format(form, value))
