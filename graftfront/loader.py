"""Read a source and, from the search path, the sources that it imports."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from graftcore.errors import GraftError, Location
from graftfront import answers
from graftfront.answers.entries import MAX_BYTES
from graftfront.answers.rasa import is_rasa
from graftfront.answers.reading import YAML_SUFFIXES
from graftfront.document import MAX_SOURCE_BYTES, Document, parse_document
from graftfront.sheets import Sheets
from graftfront.source import Source, check_source
from graftfront.tools.schemas import is_tools
from graftfront.tools.sources import documents_of
from graftfront.validation import validated
from graftio import files
from graftio.formats.delta import is_delta, read_delta

MAX_IMPORT_DEPTH = 8


class Loader:
    def __init__(
        self,
        search: Sequence[Path] = (),
        texts: Mapping[str, str] | None = None,
        sheets: Sheets | None = None,
    ) -> None:
        """`texts` holds sources by name, as a delta's recipe does."""
        self._search = list(search)
        self._texts = dict(texts or {})
        self.sheets = sheets or Sheets()
        self._open: list[str] = []
        self.imported: dict[str, Source] = {}

    def read_all(self, path: str | Path) -> list[Source]:
        """A file of function schemas holds a program for each tool, and any other file one."""
        if is_tools(path):
            return [self._check(document) for document in documents_of(path)]
        return [self._read_one(path)]

    def read(self, path: str | Path) -> Source:
        source, *others = self.read_all(path)
        if others:
            message = f"this file holds {len(others) + 1} tools, and a delta holds one"
            raise GraftError(message, str(path), "use graftc, or `compile_tools` in graftc.api")
        return source

    def _read_one(self, path: str | Path) -> Source:
        if is_delta(path):
            raise GraftError(
                "this is a compiled delta, not a source", str(path), "link it with graftld"
            )
        if Path(path).suffix.lower() in answers.SUFFIXES and not _is_source(path):
            return self.parse(_around(Path(path)), str(path))
        self._search.append(Path(path).parent)
        return self.parse(files.read_text(path, MAX_SOURCE_BYTES), files.display_name(path))

    def parse(self, text: str, file: str) -> Source:
        return self._check(parse_document(text, file))

    def _check(self, document: Document) -> Source:
        self._open.append(validated(document).data["name"])
        source = check_source(document, self._find, self.sheets)
        self._open.pop()
        return source

    def _find(self, name: str, where: Location) -> Source:
        if name in self._open:
            raise GraftError(
                f"these imports form a circle: {' -> '.join([*self._open, name])}", where
            )
        if len(self._open) > MAX_IMPORT_DEPTH:
            raise GraftError(f"imports are nested more than {MAX_IMPORT_DEPTH} deep", where)
        if name not in self.imported:
            self.imported[name] = self.parse(*self._text_of(name, where))
        return self.imported[name]

    def _text_of(self, name: str, where: Location) -> tuple[str, str]:
        if name in self._texts:
            return self._texts[name], f"{name}.graft"
        for folder in self._search if re.fullmatch(r"[\w.-]+", name) else ():
            for path in (folder / f"{name}.graft", folder / f"{name}.graft.yaml"):
                if path.is_file():
                    return files.read_text(path, MAX_SOURCE_BYTES), str(path)
            if (path := folder / f"{name}.gdelta").is_file():
                if "source" not in (recipe := read_delta(path).recipe):
                    raise GraftError(f"{path} holds facts, and has nothing to import", where)
                self._texts |= recipe["includes"]
                return recipe["source"], str(path)
        searched = ", ".join(dict.fromkeys(map(str, self._search))) or "no folder"
        raise GraftError(
            f"there is no {name}.graft or {name}.gdelta in {searched}",
            where,
            "add its folder with -I",
        )


def _is_source(path: str | Path) -> bool:
    """Rasa's files are YAML too, and JSON is YAML, so these suffixes do not settle it."""
    suffix, size = Path(path).suffix.lower(), os.path.getsize(path) if os.path.isfile(path) else 0
    if suffix in YAML_SUFFIXES:
        return not (size and is_rasa(files.read_text(path, MAX_BYTES)))
    is_small_json = suffix == ".json" and 0 < size <= MAX_SOURCE_BYTES
    return is_small_json and bool(
        re.search(r'(?i)"graft"\s*:', files.read_text(path, MAX_SOURCE_BYTES))
    )


def _around(sheet: Path) -> str:
    """The source that a sheet stands for."""
    if not sheet.is_file():
        raise GraftError("cannot read it: there is no such file", str(sheet))
    name = re.sub(r"[^A-Za-z0-9_.-]+", "-", sheet.stem).strip("-._")[:64] or "answers"
    quoted = json.dumps(sheet.name, ensure_ascii=False)
    return f"graft: 0.3\nname: {json.dumps(name)}\nanswers: {quoted}\n"
