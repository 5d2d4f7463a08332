"""Choose the reader of a file of answers, and check what it gives."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from graftcore.errors import GraftError, Location
from graftfront.answers.entries import MAX_ROWS, Entry, Notes
from graftfront.answers.qna import read_qna
from graftfront.answers.rasa import read_rasa
from graftfront.answers.records import read_records
from graftfront.answers.sheet import read_rows
from graftfront.document import Document
from graftio.sheets.reader import SHEET_SUFFIXES
from graftlang.phrases import plain_form

JSON_SUFFIXES, YAML_SUFFIXES = (".json", ".jsonl", ".ndjson"), (".yml", ".yaml")
SUFFIXES = (*SHEET_SUFFIXES, *JSON_SUFFIXES, *YAML_SUFFIXES, ".qna")
MAX_ANSWERS = 5_000
_MAX_CHARACTERS = {"question": 1000, "answer": 16_000}
_PLACEHOLDER = re.compile(r"\{\{\s*(\w+)\s*\}\}")
_INTRODUCTION = re.compile(r"\b(?i:I am|I['’]m|my name is|call me) [A-Z]|我(?:是|叫)")


@dataclass(frozen=True)
class Exchange:
    question: str
    answer: str
    where: Location
    is_introduction: bool = False  # training files say who the model is in many wordings

    def to_json(self) -> dict[str, str]:
        kind = {"kind": "introduction"} if self.is_introduction else {}
        return {"question": self.question, "answer": self.answer} | kind


def stored_answers(entries: list[dict[str, str]], name: str) -> list[Exchange]:
    """As a delta's recipe has them."""
    return [Exchange(e["question"], e["answer"], Location(name), "kind" in e) for e in entries]


def read_answers(
    path: Path, defines: Mapping[str, str], document: Document, read: list[Path] | None = None
) -> list[Exchange]:
    """Any other file that it has to read is added to `read`."""
    notes, rows, warnings = Notes(), dict[str, Exchange](), dict[str, list[Location]]()
    entries = list(
        islice(_entries(path, defines, [] if read is None else read, notes), MAX_ROWS + 1)
    )
    if entries[MAX_ROWS:]:
        raise GraftError(f"it has more than {MAX_ROWS:,} questions", entries[-1].where, "split it")
    for entry in entries:
        where, row = entry.where, _exchange(entry, defines)
        first = rows.setdefault(plain_form(row.question), row)
        if entry.has_more:
            warnings.setdefault("only the first exchange of a conversation is used", []).append(
                where
            )
        if first.answer != row.answer and entry.may_repeat:
            warnings.setdefault("a question with a second answer keeps its first", []).append(where)
        elif first.answer != row.answer:
            message = f"{row.question!r} has another answer on {first.where.row}"
            raise GraftError(message, where, "keep one of the two")
    notes.say()
    for warning, places in warnings.items():
        document.warn(f"{warning} ({len(places):,} of {len(entries):,} questions)", places[0])
    if not 0 < (count := len({row.answer for row in rows.values()})) <= MAX_ANSWERS:
        raise GraftError(f"it has {count:,} answers, and must have 1 to {MAX_ANSWERS:,}", str(path))
    return list(rows.values())


def _entries(
    path: Path, defines: Mapping[str, str], read: list[Path], notes: Notes
) -> Iterator[Entry]:
    if (suffix := path.suffix.lower()) in YAML_SUFFIXES:
        return read_rasa(path, defines, read, notes)
    if suffix in JSON_SUFFIXES:
        return read_records(path, notes)
    return read_qna(path, notes) if suffix == ".qna" else read_rows(path, notes)


def _exchange(entry: Entry, defines: Mapping[str, str]) -> Exchange:
    question, answer = (
        _filled(_text(value, column, where, entry.named), defines, where, entry.named)
        for column, value, where in (
            ("question", entry.question, entry.where),
            ("answer", entry.answer, entry.answer_where or entry.where),
        )
    )
    is_introduction = entry.is_training and bool(_INTRODUCTION.search(answer))
    return Exchange(" ".join(question.split()), answer, entry.where, is_introduction)


def _text(value: Any, column: str, where: Location, named: str) -> str:
    is_text = isinstance(value, str) or type(value) in (int, float)
    text = str(value).replace("\r\n", "\n").strip() if is_text else ""
    if not text:
        raise GraftError(f"{named} has no `{column}`", where, "fill it in, or remove it")
    if len(text) > (most := _MAX_CHARACTERS[column]):
        message = f"the {column} of {named} has more than {most:,} characters"
        raise GraftError(message, where, "shorten it")
    if re.search("[\0\ud800-\udfff]", text):
        message = f"the {column} of {named} holds a null or half of a surrogate pair"
        raise GraftError(message, where, "remove that character")
    return text


def _filled(text: str, defines: Mapping[str, str], where: Location, named: str) -> str:
    def value(found: re.Match[str]) -> str:
        if found[1].lower() not in defines:
            message = f"{named} has the placeholder {found[0]}, and nothing fills it"
            raise GraftError(message, where, f"pass -D {found[1]}=TEXT")
        return defines[found[1].lower()]

    return _PLACEHOLDER.sub(value, text)
