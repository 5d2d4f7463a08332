"""Files of records as people save them: JSON Lines, a JSON list, CSV, TSV or a spreadsheet."""

from __future__ import annotations

import csv
import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any

from graftcore.errors import GraftError, Location, first_line
from graftio import files

Numbered = list[tuple[int, Any]]  # each record with its line, or 0 if that is not known
Rows = Iterable[tuple[int, list[str]]]
Naming = Callable[[str], str]
SHEET_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xlsm")
_UNREAD_SUFFIXES = (".xls", ".ods", ".numbers")
WORKBOOK_SUFFIXES = (*SHEET_SUFFIXES[2:], *_UNREAD_SUFFIXES)
_PREAMBLE_LINES = 20
_MAX_COLUMNS, _MAX_INFLATION = 256, 8  # a workbook may unpack to this many times a text's limit


def is_json(text: str) -> bool:
    """Whether it starts as JSON records do, and not as a title in brackets might."""
    return bool(re.match(r'\s*(\[\s*[]{["\d]|\{)', text))


def json_records(text: str, name: str, as_written: bool = False) -> Numbered:
    """Of JSON Lines, or of one list. The entries of a list have no line."""
    values = list(files.json_values(text, name, as_written))
    if len(values) == 1 and isinstance(values[0][1], list):
        return [(0, entry) for entry in values[0][1]]
    return values


def read_sheet(
    path: str | Path, known: Sequence[str], limit: int, most: int, naming: Naming = str
) -> Numbered:
    """Up to `most` rows in `limit` bytes, under the first that names a `known` column.

    `naming` gives a column's name from its heading in lower case.
    """
    name, suffix = files.display_name(path), Path(path).suffix.lower()
    if suffix in _UNREAD_SUFFIXES:
        raise GraftError(f"graft does not read {suffix} files", name, "save it as .xlsx or .csv")
    if suffix not in SHEET_SUFFIXES[2:]:
        return table_rows(files.read_text(path, limit), name, known, most, naming)
    for rows in _worksheets(files.read_bytes(path, limit), name, limit, most):
        for start, (line, cells) in enumerate(rows[:_PREAMBLE_LINES], 1):
            if header := _header(cells, known, Location(name, line), naming):
                fix = "give that column a name"
                return _records(rows[start:], header, name, most, fix, naming)
    raise _no_header(known, name)


def table_rows(
    text: str, name: str, known: Sequence[str], most: int = 2**62, naming: Naming = str
) -> Numbered:
    """The header is the first row that names a `known` column; it also shows the separator."""
    lines = io.StringIO(text)
    for number, line in enumerate(islice(lines, _PREAMBLE_LINES), 1):
        for separator in sorted(",;\t|", key=line.count, reverse=True):
            if header := _header(line.split(separator), known, Location(name, number), naming):
                fix = f"put quotes round text that holds {separator!r}"
                return _records(
                    _cells(lines, number, separator, name), header, name, most, fix, naming
                )
    raise _no_header(known, name)


def _column(cell: str) -> str:
    return cell.strip(' "\u00a0\n\t\ufeff').lower()


def _header(cells: list[str], known: Sequence[str], where: Location, naming: Naming) -> list[str]:
    header = [naming(_column(cell)) for cell in cells]
    if set(known).isdisjoint(header):
        return []
    for twice in (column for column in header if column and header.count(column) > 1):
        raise GraftError(f"two columns are named `{twice}`", where, "remove or rename one")
    return header


def _no_header(known: Sequence[str], name: str) -> GraftError:
    wanted = " or ".join(f"`{column}`" for column in known[:3])
    return GraftError(
        f"no column is named {wanted}", Location(name, 1), "name them in a header row"
    )


def _cells(lines: Iterable[str], start: int, separator: str, name: str) -> Rows:
    rows, line = (
        csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True),
        start + 1,
    )
    try:
        for row in rows:
            yield line, row
            line = start + rows.line_num + 1
    except csv.Error as error:
        raise GraftError(f"this row is broken: {error}", Location(name, line)) from error


def _records(
    rows: Rows, header: list[str], name: str, most: int, fix: str, naming: Naming
) -> Numbered:
    records: Numbered = []
    for line, row in rows:
        row = [cell.strip() for cell in row]
        if any(row[len(header) :]):
            raise GraftError("this row has more cells than the header", Location(name, line), fix)
        # Files that were joined have the header again.
        if any(row) and any(naming(_column(a)) != b for a, b in zip(row, header, strict=False)):
            records.append((line, dict(zip(header, row, strict=False))))
        if len(records) > most:
            raise GraftError(f"it has more than {most:,} rows", Location(name, line), "split it")
    return records


def _worksheets(
    data: bytes, name: str, limit: int, most: int
) -> Iterator[list[tuple[int, list[str]]]]:
    from openpyxl import load_workbook

    try:
        if (
            sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist())
            > _MAX_INFLATION * limit
        ):
            raise GraftError(f"it unpacks to more than {_MAX_INFLATION * limit:,} bytes", name)
        with warnings.catch_warnings(action="ignore"):
            book = load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
                sheet.reset_dimensions()  # some writers state a wrong size
                rows = enumerate(
                    ([*map(_shown, row[:_MAX_COLUMNS])] for row in sheet.iter_rows()), 1
                )
                yield list(islice((row for row in rows if any(row[1])), 2 * most + _PREAMBLE_LINES))
    except GraftError:
        raise
    except Exception as error:  # openpyxl raises many kinds
        raise GraftError(
            f"cannot read this workbook: {first_line(error)}", name, "save it again"
        ) from error


def _shown(cell: Any) -> str:
    """As the sheet shows it, where that matters: a code's leading zeros, and a price's last."""
    value, form = cell.value, cell.number_format or ""
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if type(value) not in (int, float):
        return "" if value is None else str(value)
    number = Decimal(f"{value:.15g}")
    decimals = re.search(r"\.(0+)", form)
    if decimals and "%" not in form and number == round(number, len(decimals[1])):
        return f"{number:.{len(decimals[1])}f}"
    return f"{number:f}".zfill(len(form) * (set(form) == {"0"}))
