"""Check the `tables` of a source. A column is checked, and kept, once something reads it."""

from __future__ import annotations

import difflib
import re
from collections.abc import Sequence
from fractions import Fraction

from graftcore.errors import GraftError, Location
from graftcore.programs import MAX_WHOLE_DIGITS
from graftfront.document import Document
from graftfront.inputs import listed
from graftfront.sheets import Sheets
from graftlang.cells import Cell, column_of, key_of, notations_of


def column_name(heading: str) -> str:
    """As a formula writes it: `in_stock` for "In stock"."""
    return re.sub(r"\W+", "_", heading.lower()).strip("_")


class LookupTable:
    def __init__(
        self, document: Document, name: str, sheets: Sheets, marks: tuple[str, str]
    ) -> None:
        entry, self.name, self.marks = document.data["tables"][name], name, marks
        self.label = f"{entry['file']} ({document.data['name']}.{name})"  # among a recipe's sheets
        self.keys, self.bands = (
            [*map(column_name, listed(entry.get(key, [])))] for key in ("keys", "bands")
        )
        if len(set(self.keys)) < len(self.keys):
            raise GraftError("a column is listed twice", document.at("tables", name, "keys"))
        for band in (band for band in self.bands if band not in self.keys):
            raise GraftError(
                f"the band `{band}` is not a key",
                document.at("tables", name, "bands"),
                "add it to `keys`",
            )
        self.file, records = sheets.table(document, name, self.label, self.keys, column_name)
        if not records:
            raise GraftError("this table has no rows", self.file)
        self._lines = [line for line, _ in records]
        self._rows = [row for _, row in records]
        self._headings = [h for h in dict.fromkeys(h for row in self._rows for h in row) if h]
        self._columns: dict[str, list[Cell]] = {}
        where = document.at("tables", name, "keys")
        columns = [self.column(key, where) for key in self.keys]
        for band in (band for band in self.bands if isinstance(self._columns[band][0], str)):
            raise self._fail(
                0,
                f"the band `{band}` holds {self._rows[0][band]!r}",
                "write its upper limit as a number",
            )
        seen: dict[tuple[Cell, ...], int] = {}
        for place, keys in enumerate(zip(*columns, strict=True)):
            if (first := seen.setdefault(tuple(map(key_of, keys)), place)) != place:
                message = f"the key {self._key(place)} is also on line {self._lines[first]}"
                raise self._fail(place, message, "remove one row, or add a column to `keys`")

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def stored(self) -> list[dict[str, str]]:
        """A column that nothing reads, such as what the shop pays, stays out of the delta."""
        return [{name: row[name] for name in self._columns} for row in self._rows]

    def texts(self, name: str, where: Location) -> list[str]:
        """As they were written."""
        if name not in self._headings:
            close = difflib.get_close_matches(name, self._headings, 1)
            fix = f"did you mean `{close[0]}`?" if close else f"it has {', '.join(self._headings)}"
            raise GraftError(f"{self.file} has no column `{name}`", where, fix)
        texts = [row.get(name, "") for row in self._rows]
        if "" in texts:
            place = texts.index("")
            row = f"the row {self._key(place)}" if name not in self.keys else "this row"
            raise self._fail(place, f"{row} has no `{name}`", "fill in the cell")
        if name not in self._columns:
            self._columns[name] = column_of(
                texts, self.marks, name in self.keys and name not in self.bands
            )
        return texts

    def column(self, name: str, where: Location) -> Sequence[Cell]:
        """All of one type."""
        texts, cells = self.texts(name, where), self._columns[name]
        self._require_one_reading(name, texts)
        kind = next((type(cell) for cell in cells if not isinstance(cell, str)), str)
        for place, cell in enumerate(cells):
            if type(cell) is not kind:
                fault = f"in a column of {'numbers' if kind is Fraction else 'dates'}"
            elif _is_long(cell):
                fault = f"and the limit is {MAX_WHOLE_DIGITS} digits on each side of the point"
            else:
                continue
            message = f"`{name}` of the row {self._key(place)} is {texts[place]!r}, {fault}"
            raise self._fail(place, message, "write it as the others are")
        return cells

    def _require_one_reading(self, name: str, texts: list[str]) -> None:
        """A cell such as 1.200 is in doubt if another column has other marks than the source."""
        marked = next((n for n, text in enumerate(texts) if re.search("[.,]", text)), None)
        if marked is None or len(notations_of(texts)) < 2:
            return
        for other in self._headings:
            own = notations_of([row[other] for row in self._rows if row.get(other)])
            if len(own) == 1 and own[0][1] != self.marks[1]:
                message = f"{texts[marked]!r} has two readings, given how `{other}` is written"
                raise self._fail(marked, message, "say which is meant, as with `locale: de`")

    def where(self, place: int) -> Location:
        return Location(self.file, self._lines[place])

    def _key(self, place: int) -> str:
        return ", ".join(self._rows[place].get(key, "") for key in self.keys)

    def _fail(self, place: int, message: str, fix: str = "") -> GraftError:
        return GraftError(message, self.where(place), fix)


def _is_long(cell: Cell) -> bool:
    most = 10**MAX_WHOLE_DIGITS
    return isinstance(cell, Fraction) and (abs(cell) >= most or most % cell.denominator > 0)
