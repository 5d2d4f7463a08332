"""Find the sheets that sources name: beside them, or in a delta's recipe."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path

from graftcore.errors import GraftError, Location
from graftfront.answers import Exchange, read_answers, stored_answers
from graftfront.document import Document
from graftfront.glossary import Entry, entry_of, read_glossary, shipped
from graftio.formats.sections import StoredSheets
from graftio.sheets.reader import Layout, read_sheet
from graftio.sheets.rows import Line, Row

MAX_TABLE_ROWS, MAX_TABLE_BYTES = 10_000, 2**23
GLOSSARY = "(glossary)"  # its name among a recipe's sheets


class Sheets:
    def __init__(
        self, defines: Mapping[str, str] | None = None, stored: StoredSheets | None = None
    ) -> None:
        """With `stored`, no file is read: a recipe must not reach into its reader's files."""
        self._defines = {name.lower(): text for name, text in (defines or {}).items()}
        self._stored = stored
        self._read_glossary = cache(read_glossary)  # each input of a source asks for it
        self.files: list[Path] = []  # that were read

    @property
    def are_stored(self) -> bool:
        return self._stored is not None

    def answers(self, document: Document) -> list[Exchange]:
        name, where = document.data["answers"], document.at("answers")
        if self._stored is not None:
            return stored_answers(self._recalled(name, where), name)
        return read_answers(self._path(document, name, where), self._defines, document, self.files)

    def glossary(self, document: Document) -> list[Entry]:
        """The user's entries come first. A recipe holds those that were used, shipped ones too."""
        name = str(document.data.get("glossary", document.dialect.glossary))
        if name.lower() == "false":
            return []
        if self._stored is not None:
            return [entry_of(row, document.at()) for row in self._stored.get(GLOSSARY, ())]
        if name.lower() == "true":
            return shipped()
        return self._read_glossary(self._path(document, name, document.at("glossary"))) + shipped()

    def table(
        self,
        document: Document,
        name: str,
        label: str,
        keys: Sequence[str],
        naming: Callable[[str], str],
    ) -> tuple[str, list[Row]]:
        """Its file, and its rows. A recipe has it under `label`."""
        where = document.at("tables", name, "file")
        if self._stored is not None:
            records = self._recalled(label, where)
            columns = {column: n for n, column in enumerate(records[0])}
            lines = (
                Line(Location(label, n), [record.get(column, "") for column in columns])
                for n, record in enumerate(records, 2)
            )
            return label, [Row(line, columns, "") for line in lines]
        path = self._path(document, document.data["tables"][name]["file"], where)
        layout = Layout([keys], MAX_TABLE_BYTES, MAX_TABLE_ROWS, naming, has_even_tabs=True)
        return str(path), read_sheet(path, layout)

    def _recalled(self, name: str, where: Location) -> list[dict[str, str]]:
        if not self._stored or not self._stored.get(name):
            raise GraftError(f"the delta lacks its sheet {name}", where, "compile it again")
        return self._stored[name]

    def _path(self, document: Document, name: str, where: Location) -> Path:
        path = Path(document.file).parent / name
        if not path.is_file():
            raise GraftError(
                f"there is no file {path}", where, "name it from the source's own folder"
            )
        self.files.append(path)
        return path
