"""Check the `tables` of a source. A column is checked, and kept, once something reads it."""

from __future__ import annotations

import difflib
import re
from collections.abc import Sequence
from fractions import Fraction

from babel import Locale

from graftcore.errors import GraftError, Location
from graftcore.programs import MAX_DECIMALS, MAX_WHOLE_DIGITS
from graftfront.columns import settled, why_text
from graftfront.document import Document
from graftfront.inputs import listed
from graftfront.manners import marks_in
from graftfront.sheets import Sheets
from graftlang.cells import Cell, column_of, key_of


def column_name(heading: str) -> str:
    """As a formula writes it: `in_stock` for "In stock"."""
    return re.sub(r"\W+", "_", heading.lower()).strip("_")


class LookupTable:
    def __init__(
        self, document: Document, name: str, sheets: Sheets, locale: Locale | None
    ) -> None:
        entry, self.name, self._locale = document.data["tables"][name], name, locale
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
        self.file, self._rows = sheets.table(document, name, self.label, self.keys, column_name)
        if not self._rows:
            raise GraftError("this table has no rows", self.file)
        self._is_settled = sheets.are_stored
        self._texts: dict[str, list[str]] = {}
        self._columns: dict[str, list[Cell]] = {}
        where = document.at("tables", name, "keys")
        columns = [self.column(key, where) for key in self.keys]
        for band in (band for band in self.bands if isinstance(self._columns[band][0], str)):
            raise self.text_fault(band, "a band is an upper limit")
        seen: dict[tuple[Cell, ...], int] = {}
        for place, keys in enumerate(zip(*columns, strict=True)):
            if (first := seen.setdefault(tuple(map(key_of, keys)), place)) != place:
                message = f"the key {self._key(place)} is also on {self.where(first).row}"
                fix = "remove or hide one row, or add a column to `keys`"
                raise GraftError(message, self.where(place), fix)

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def stored(self) -> list[dict[str, str]]:
        """A column that nothing reads, such as what the shop pays, stays out of the delta."""
        return [{name: own[n] for name, own in self._texts.items()} for n in range(len(self))]

    def texts(self, name: str, where: Location) -> list[str]:
        """As the delta stores them."""
        if name in self._texts:
            return self._texts[name]
        if name not in (headings := list(self._rows[0])):
            close = difflib.get_close_matches(name, headings, 1)
            fix = f"did you mean `{close[0]}`?" if close else f"it has {', '.join(headings)}"
            raise GraftError(f"{self.file} has no column `{name}`", where, fix)
        for place, row in enumerate(self._rows):
            row.require_results([name])
            if not row[name]:
                which = f"the row {self._key(place)}" if name not in self.keys else "this row"
                raise GraftError(f"{which} has no `{name}`", row.at(name), "fill in the cell")
        is_code = name in self.keys and name not in self.bands
        self._texts[name] = (
            [row[name] for row in self._rows]
            if self._is_settled
            else settled(self._rows, name, self._locale, is_code)
        )
        self._columns[name] = column_of(self._texts[name], marks_in(self._locale), is_code)
        return self._texts[name]

    def column(self, name: str, where: Location) -> Sequence[Cell]:
        """All of one type."""
        self.texts(name, where)
        cells = self._columns[name]
        kind = next((type(cell) for cell in cells if not isinstance(cell, str)), str)
        for place, cell in enumerate(cells):
            if type(cell) is not kind:
                fault = f"in a column of {'numbers' if kind is Fraction else 'dates'}"
                raise self._fault(name, place, fault, "write it as the others are")
            if _is_long(cell):
                fault = f"and the limit is {MAX_WHOLE_DIGITS} digits on each side of the point"
                raise self._fault(name, place, fault, "round it")
        return cells

    def text_fault(self, name: str, need: str) -> GraftError:
        """For a column of texts where numbers or dates are needed. It names a cell that is none."""
        alone = (column_of([text], marks_in(self._locale), False)[0] for text in self._texts[name])
        place = next((n for n, cell in enumerate(alone) if isinstance(cell, str)), 0)
        what, fix = why_text(self._texts[name][place])
        return self._fault(name, place, f"{what}, and {need}", fix)

    def usual_format(self, name: str) -> str:
        """For a column of numbers that is said with none: the decimals that it needs."""
        is_share = all(text.endswith("%") for text in self._texts[name])
        numbers = [Fraction(str(cell)) * (100 if is_share else 1) for cell in self._columns[name]]
        decimals = [next(n for n in range(99) if not 10**n % x.denominator) for x in numbers]
        if (most := max(decimals)) > MAX_DECIMALS:
            fault = f"and at most {MAX_DECIMALS} decimals are said"
            fix = "show fewer in the sheet, or give the field a format such as `:.2f`"
            raise self._fault(name, decimals.index(most), fault, fix)
        return f".{most}%" if is_share else f".{most}f" if most else "d"

    def where(self, place: int) -> Location:
        return self._rows[place].where

    def _key(self, place: int) -> str:
        return ", ".join(self._rows[place].get(key, "") for key in self.keys)

    def _fault(self, name: str, place: int, fault: str, fix: str) -> GraftError:
        row = self._rows[place]
        message = f"`{name}` of the row {self._key(place)} is {row[name]!r}, {fault}"
        return GraftError(message, row.at(name), fix)


def _is_long(cell: Cell) -> bool:
    most = 10**MAX_WHOLE_DIGITS
    return isinstance(cell, Fraction) and (abs(cell) >= most or most % cell.denominator > 0)
