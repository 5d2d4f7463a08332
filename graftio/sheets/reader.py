"""Find a sheet's header, and tell its records from the titles, headings and totals round them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from graftcore.errors import GraftError, Location, note
from graftio import files
from graftio.sheets import delimited
from graftio.sheets.rows import Line, Row

WORKBOOK_SUFFIXES, _UNREAD_SUFFIXES = (".xlsx", ".xlsm"), (".xls", ".ods", ".numbers")
SHEET_SUFFIXES = (".csv", ".tsv", *WORKBOOK_SUFFIXES, *_UNREAD_SUFFIXES)
_PREAMBLE_LINES = 20
_TOTAL = re.compile(r"(?i)((grand|sub)[ -]?)?(totals?|sum|summe|gesamt|totale|totaal|average):?")
_AMOUNT = re.compile(r"\D{0,4}[\d.,' \xa0]*\d\D{0,4}")


@dataclass(frozen=True)
class Layout:
    """What one kind of sheet must have."""

    needs: Sequence[Sequence[str]]  # for each column that it needs, the names that it may have
    max_bytes: int
    max_rows: int
    naming: Callable[[str], str] = str  # a column's name, from its heading in lower case
    is_sparse: bool = False  # whether one cell is enough for a record
    has_even_tabs: bool = False  # whether a later tab must have all the columns of the first
    # Whether these top rows, each with just the needed cells, are surely records and no header.
    are_records: Callable[[Sequence[Sequence[str]]], bool] | None = None

    def names_in(self, line: Line) -> list[str]:
        return [self.naming(cell.strip(' "\xa0\n\t\ufeff:*').lower()) for cell in line.own_cells]

    def fit(self, line: Line) -> tuple[int, bool]:
        """How well a line would do as the header. A title may have a column's name, too."""
        names = self.names_in(line)
        return sum(not set(own).isdisjoint(names) for own in self.needs), sum(map(bool, names)) > 1

    def implied_header(self, where: Location) -> Line:
        return Line(replace(where, line=0), [names[0] for names in self.needs])


def is_workbook(path: str | Path) -> bool:
    return Path(path).suffix.lower() in (*WORKBOOK_SUFFIXES, *_UNREAD_SUFFIXES)


def read_sheet(path: str | Path, layout: Layout) -> list[Row]:
    name, suffix = files.display_name(path), Path(path).suffix.lower()
    if suffix in _UNREAD_SUFFIXES:
        raise GraftError(f"graft does not read {suffix} files", name, "save it as .xlsx or .csv")
    if suffix in WORKBOOK_SUFFIXES:
        return _workbook_rows(files.read_bytes(path, layout.max_bytes), name, layout)
    return parse_sheet(files.read_text(path, layout.max_bytes), name, layout)


def parse_sheet(text: str, name: str, layout: Layout) -> list[Row]:
    text = unicodedata.normalize("NFC", text)
    splits = delimited.first_lines(text, name, _PREAMBLE_LINES)
    separator, header = max(splits, key=lambda split: layout.fit(split[1]), default=("", None))
    if not header or not layout.fit(header)[0]:
        header = layout.implied_header(Location(name))
        for separator in delimited.SEPARATORS:
            with suppress(GraftError):  # a wrong separator gives rows of any width
                if _starts_with_records(delimited.lines_under(header, text, separator), layout):
                    break
        else:
            raise _no_header(layout, name)
    return _rows(header, delimited.lines_under(header, text, separator), layout, separator)


def _starts_with_records(lines: Iterable[Line], layout: Layout) -> bool:
    if not layout.are_records:
        return False
    width = len(layout.needs)
    top = list(islice((line.cells for line in lines if any(line.cells)), _PREAMBLE_LINES))
    if not top or any(any(cells[width:]) for cells in top):
        return False
    return layout.are_records([(cells + [""] * width)[:width] for cells in top])


def _workbook_rows(data: bytes, name: str, layout: Layout) -> list[Row]:
    from graftio.sheets.workbooks import read_tabs  # openpyxl is slow to import

    tabs = [tab for tab in read_tabs(data, name) if tab.lines]
    headers = {
        tab.name: max(tab.lines[:_PREAMBLE_LINES], key=layout.fit)
        for tab in tabs
        if not tab.is_hidden
    }
    if not any(layout.fit(header)[0] for header in headers.values()):
        headers = {
            tab.name: layout.implied_header(tab.lines[0].where)
            for tab in tabs
            if not tab.is_hidden and _starts_with_records(tab.lines, layout)
        }
    first = max(headers.values(), key=layout.fit, default=None)
    if not first or not layout.fit(first)[0]:
        raise _no_header(layout, name)
    columns, rows = {*layout.names_in(first)} - {""}, list[Row]()

    def is_alike(header: Line) -> bool:
        if layout.has_even_tabs:
            return columns <= set(layout.names_in(header))
        return layout.fit(header)[0] == layout.fit(first)[0]

    for tab in tabs:
        if (header := headers.get(tab.name)) and is_alike(header):
            under = (line for line in tab.lines if line.where.line > header.where.line)
            rows += _rows(header, under, layout, "")
            _require_few(len(rows), layout, header.where)
        else:
            why = "is hidden" if tab.is_hidden else "has other columns"
            note(f"the tab {tab.name!r} {why}, and is left out", Location(name))
    return rows


def _rows(header: Line, lines: Iterable[Line], layout: Layout, separator: str) -> list[Row]:
    names = layout.names_in(header)
    for twice in (name for name in names if name and names.count(name) > 1):
        raise GraftError(f"two columns are named `{twice}`", header.where, "remove or rename one")
    columns, body = {name: n for n, name in enumerate(names) if name}, list[Line]()
    for line in lines:
        # Files that were joined have the header again.
        pairs = zip(layout.names_in(line), line.cells, names, strict=False)
        if any(cell and name and own != name for own, cell, name in pairs):
            body.append(line)
            _require_few(len(body), layout, line.where)
    if not header.where.line and body:
        read_as = " and ".join(f"`{name}`" for name in names)
        note(f"there is no header, so the columns are read as {read_as}", body[0].where)
    left_out = {line.where: "hidden or struck out" for line in body if line.is_hidden}
    if not layout.is_sparse and len(columns) > 1:
        left_out = dict(_asides(body, list(columns.values()))) | left_out
    for why in dict.fromkeys(left_out.values()):
        first, *more = (where for where, own in left_out.items() if own == why)
        others = f"; so {'are' if more[1:] else 'is'} {len(more):,} more" * bool(more)
        note(f"this row is {why}, and is left out{others}", first)
    rows = [Row(line, columns, separator) for line in body if line.where not in left_out]
    for row in rows:
        row.require_results(name for own in layout.needs for name in own)
    return rows


def _asides(body: Sequence[Line], places: Sequence[int]) -> Iterator[tuple[Location, str]]:
    """Rows that a reader would not take for records. One that only lacks a cell is none."""
    filled = [{n: c for n, c in enumerate(line.own_cells) if c and n in places} for line in body]
    shapes = {_shape(cells[places[0]]) for cells in filled if places[0] in cells and len(cells) > 1}
    for line, cells in zip(body, filled, strict=True):
        labels = [cell for cell in cells.values() if not _AMOUNT.fullmatch(cell)]
        is_total = _TOTAL.fullmatch(labels[0]) if len(labels) == 1 else None
        if list(cells) == places[:1] and not (text := cells[places[0]]).endswith("?"):
            if line.stands_out or (shapes and _shape(text) not in shapes):
                yield line.where, "a heading or a footnote"
        elif is_total and (is_total[1] or len(cells) < len(places) or line is body[-1]):
            yield line.where, "a total"


def _shape(text: str) -> tuple[bool, ...]:
    """Enough to tell a heading from the questions, codes or names in its column."""
    is_code = bool(re.fullmatch(r"\S*\d\S*", text))
    is_remark = len(text.split()) > 2 or text.startswith("*") or text.endswith((":", "."))
    return (True,) if text.endswith(("?", "？")) else (is_code, is_remark)


def _require_few(count: int, layout: Layout, where: Location) -> None:
    if count > layout.max_rows:
        raise GraftError(f"it has more than {layout.max_rows:,} rows", where, "split it")


def _no_header(layout: Layout, name: str) -> GraftError:
    wanted = " or ".join(f"`{column}`" for column in layout.needs[0][:3])
    fix = "name the columns in a header row"
    return GraftError(f"no column is named {wanted}", Location(name, 1), fix)
