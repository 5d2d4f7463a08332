"""Read questions and answers from a sheet, or from a file that a fine-tuning tool keeps."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graftcore.errors import GraftError, Location
from graftfront.document import Document
from graftio import files
from graftio.formats.records import Records, json_records
from graftio.sheets.reader import SHEET_SUFFIXES, Layout, read_sheet
from graftlang.phrases import plain_form

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
SUFFIXES = (*SHEET_SUFFIXES, *JSON_SUFFIXES)
MAX_BYTES, MAX_ROWS, MAX_ANSWERS = 16 * 2**20, 10_000, 5_000
_MAX_CHARACTERS = {"question": 1000, "answer": 4000}
_QUESTIONS = ("question", "questions", "prompt", "instruction", "query", "q")
_ANSWERS = ("answer", "answers", "response", "output", "completion", "reply", "a")
_LAYOUT = Layout((_QUESTIONS, _ANSWERS), MAX_BYTES, MAX_ROWS)
_CHATS = ("messages", "conversations", "conversation")
_USERS, _MODELS = ("user", "human"), ("assistant", "gpt", "model", "bot")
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


def read_answers(path: Path, defines: Mapping[str, str], document: Document) -> list[Exchange]:
    is_json, rows = path.suffix.lower() in JSON_SUFFIXES, dict[str, Exchange]()
    records = _json_records(path) if is_json else [(r.where, r) for r in read_sheet(path, _LAYOUT)]
    notes: dict[str, list[Location]] = {}
    for number, (where, record) in enumerate(records, 1):
        named = "this row" if where.line else f"record {number}"
        question, answer, has_more = _exchange(record, where, named)
        question, answer = (_filled(text, defines, where, named) for text in (question, answer))
        row = Exchange(
            " ".join(question.split()),
            answer,
            where,
            is_json and bool(_INTRODUCTION.search(answer)),
        )
        first = rows.setdefault(plain_form(question), row)
        if has_more:
            notes.setdefault("only the first exchange of a conversation is used", []).append(where)
        if first.answer != answer and is_json:
            notes.setdefault("a question with a second answer keeps its first", []).append(where)
        elif first.answer != answer:
            message = f"{question!r} has another answer on {first.where.row}"
            raise GraftError(message, where, "keep one of the two")
    for note, places in notes.items():
        document.warn(f"{note} ({len(places):,} of {len(records):,} records)", places[0])
    if not 0 < (count := len({row.answer for row in rows.values()})) <= MAX_ANSWERS:
        raise GraftError(f"it has {count:,} answers, and must have 1 to {MAX_ANSWERS:,}", str(path))
    return list(rows.values())


def _json_records(path: Path) -> Records:
    name = str(path)
    records = json_records(files.read_text(path, MAX_BYTES), name)
    if len(records) == 1 and isinstance(whole := records[0][1], dict):  # it may wrap a list of them
        lists = [v for k, v in whole.items() if isinstance(v, list) and k.lower() not in _CHATS]
        if len(lists) == 1 and set(whole).isdisjoint(_QUESTIONS):
            records = [(Location(name), record) for record in lists[0]]
    if len(records) > MAX_ROWS:
        raise GraftError(f"it has more than {MAX_ROWS:,} records", name, "split it")
    return records


def _exchange(record: Any, where: Location, named: str) -> tuple[str, str, bool]:
    """A question, its answer, and whether a conversation goes on round them."""
    fields = (
        {str(k).strip().lower(): v for k, v in record.items()} if isinstance(record, dict) else {}
    )
    chat = next((fields[key] for key in _CHATS if key in fields), record)
    if isinstance(chat, list):
        turns = list(_turns(chat))
        question, answer = (
            next((t for r, t in turns if r in some), None) for some in (_USERS, _MODELS)
        )
        has_more = len(turns) > 2
    else:
        question, answer = (
            next((fields[k] for k in keys if k in fields), None) for keys in (_QUESTIONS, _ANSWERS)
        )
        if "instruction" in fields or question is None:  # Alpaca's `input` goes on from it
            question = "\n".join(str(part) for part in (question, fields.get("input")) if part)
        has_more = bool(fields.get("history"))
    texts = []
    for (column, most), value in zip(_MAX_CHARACTERS.items(), (question, answer), strict=True):
        is_text = isinstance(value, str) or type(value) in (int, float)
        text = str(value).replace("\r\n", "\n").strip() if is_text else ""
        if not text:
            raise GraftError(f"{named} has no `{column}`", where, "fill it in, or remove it")
        if len(text) > most or re.search("[\0\ud800-\udfff]", text):
            raise GraftError(
                f"the {column} of {named} is not text of up to {most:,} characters", where
            )
        texts.append(text)
    return texts[0], texts[1], has_more


def _turns(chat: list[Any]) -> Iterator[tuple[str, Any]]:
    for turn in (turn for turn in chat if isinstance(turn, dict)):
        role, text = (
            str(turn.get("role", turn.get("from"))).lower(),
            turn.get("content", turn.get("value")),
        )
        if isinstance(text, list):
            text = "\n".join(str(part.get("text", "")) for part in text if isinstance(part, dict))
        if role in (*_USERS, *_MODELS):
            yield role, text


def _filled(text: str, defines: Mapping[str, str], where: Location, named: str) -> str:
    def value(found: re.Match[str]) -> str:
        if found[1].lower() not in defines:
            message = f"{named} has the placeholder {found[0]}, and nothing fills it"
            raise GraftError(message, where, f"pass -D {found[1]}=TEXT")
        return defines[found[1].lower()]

    return _PLACEHOLDER.sub(value, text)
