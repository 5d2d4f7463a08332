"""Files of records as people save them: JSON Lines, a JSON list, CSV or TSV."""

from __future__ import annotations

import csv
import io
from collections.abc import Sequence
from typing import Any

from graftcore.errors import GraftError, Location
from graftio.files import parse_json

Numbered = list[tuple[int, Any]]  # each record with its line, or 0 if that is not known
_PREAMBLE_LINES = 20


def json_lines(text: str, name: str) -> Numbered:
    lines = enumerate(text.split("\n"), 1)
    return [(number, parse_json(line, name, number)) for number, line in lines if line.strip()]


def table_rows(text: str, name: str, known: Sequence[str]) -> Numbered:
    """The header is the first row that names a `known` column; it also shows the separator."""
    lines = text.split("\n")
    for skipped, line in enumerate(lines[:_PREAMBLE_LINES]):
        for separator in sorted(",;\t|", key=line.count, reverse=True):
            header = [cell.strip(' "\u00a0').lower() for cell in line.split(separator)]
            if set(known) & set(header):
                twice = next((cell for cell in known if header.count(cell) > 1), None)
                if twice:
                    where = Location(name, skipped + 1)
                    raise GraftError(f"two columns are named `{twice}`", where, "remove one")
                return _body(lines, skipped + 1, header, separator, name)
    wanted = " or ".join(f"`{column}`" for column in known)
    raise GraftError(f"no column is named {wanted}", Location(name, 1), "add a header row")


def _body(lines: list[str], start: int, header: list[str], separator: str, name: str) -> Numbered:
    body = io.StringIO("\n".join(lines[start:]))
    rows = csv.reader(body, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        numbered = [(start + rows.line_num, [cell.strip() for cell in row]) for row in rows]
    except csv.Error as error:
        where = Location(name, start + rows.line_num)
        raise GraftError(f"this row is broken: {error}", where) from error
    for number, row in numbered:
        if any(row[len(header) :]):
            fix = f"put quotes round text that holds {separator!r}"
            raise GraftError("this row has more cells than the header", Location(name, number), fix)
    return [(number, dict(zip(header, row, strict=False))) for number, row in numbered if any(row)]
