"""The cells and rows of a sheet, each with its place."""

from __future__ import annotations

import datetime
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from graftcore.errors import GraftError, Location

# What a spreadsheet shows in place of a result, also in the text that it exports.
_FAILURE = re.compile(
    r"#[¡¿]?[A-ZÀ-Ü]{3,}(/0)?[!?]|#N/?[ADVB]|#{4,}|Err:5\d\d"  # in any language: #REF!, #BEZUG!
)


class Cell(str):
    """What a workbook shows in a cell."""

    value: float | datetime.date | None = None  # that it holds, if it is a number or a whole date
    fault: tuple[str, str] | None = None  # why it cannot be read, and the fix
    is_continuation: bool = False  # of a merged cell to its left


@dataclass(frozen=True)
class Line:
    """A row before it is known to be a title, a header or a record."""

    where: Location
    cells: list[str]
    stands_out: bool = False  # in bold, or merged across columns
    is_hidden: bool = False

    @property
    def own_cells(self) -> list[str]:
        return ["" if isinstance(c, Cell) and c.is_continuation else c for c in self.cells]


class Row(dict[str, str]):
    """A record, by the names of its columns."""

    def __init__(self, line: Line, columns: Mapping[str, int], separator: str) -> None:
        cells = line.cells
        super().__init__({name: cells[n] if n < len(cells) else "" for name, n in columns.items()})
        self.where, self._columns = line.where, columns
        self.separator = separator  # of its file; a workbook has none

    def at(self, column: str) -> Location:
        return replace(self.where, column=self._columns.get(column, 0) + 1)

    def require_results(self, columns: Iterable[str]) -> None:
        """Only the cells that are read must have one."""
        for column in (column for column in columns if column in self):
            cell = self[column]
            if _FAILURE.fullmatch(cell):
                message = f"`{column}` is {cell}, a spreadsheet's error"
                raise GraftError(message, self.at(column), "mend the cell, and save again")
            if isinstance(cell, Cell) and cell.fault:
                raise GraftError(cell.fault[0], self.at(column), cell.fault[1])
