"""The lines of a CSV or TSV file."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from graftcore.errors import GraftError, Location
from graftio.sheets.rows import Line

SEPARATORS = ",;\t|"
# "It is $1,200" with no quotes round it. The row need not have too many cells for that.
_CUT_AMOUNT = re.compile(r"\w [$€£¥₹]\d{1,3}$")


def first_lines(text: str, name: str, count: int) -> Iterator[tuple[str, Line]]:
    """Each way to split each of them. One is the header, and shows the file's separator."""
    for number, line in enumerate(islice(io.StringIO(text), count), 1):
        for separator in sorted(SEPARATORS, key=line.count, reverse=True):
            cells = re.split(f'[{separator}](?=[^"]*(?:"[^"]*"[^"]*)*$)', line[:4096])
            yield separator, Line(Location(name, number), cells)


def lines_under(header: Line, text: str, separator: str) -> Iterator[Line]:
    start, name = header.where.line, header.where.file
    rest = islice(io.StringIO(text), start, None)
    rows = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)
    where = Location(name, start + 1)
    fix = f"put quotes round text that holds {separator!r}, or give that column a name"
    width = max(n for n, cell in enumerate(header.cells, 1) if cell.strip(' "\n'))
    try:
        for cells in rows:
            if any(map(str.strip, cells[width:])):
                message = f"this row has more cells than the header, after {cells[width - 1]!r}"
                raise GraftError(message, replace(where, column=width), fix)
            for n, (cell, after) in enumerate(zip(cells, cells[1:], strict=False), 1):
                is_cut = _CUT_AMOUNT.search(cell) and re.match(r"\d{3}\b", after)
                if is_cut and f"{cell},{after}" in text:
                    message = f"a comma cuts {f'{cell},{after}'!r} in two"
                    raise GraftError(message, replace(where, column=n), "put quotes round the cell")
            yield Line(where, [cell.strip() for cell in cells])
            where = Location(name, start + rows.line_num + 1)
    except csv.Error as error:
        message = "a cell of this row opens with a quotation mark, and does not end with one"
        fix = 'put the whole cell in quotation marks, and write each one inside it as ""'
        is_quoting = "limit" not in str(error)
        raise GraftError(message if is_quoting else str(error), where, fix * is_quoting) from error
