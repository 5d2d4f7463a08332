"""Answers in JSON: training records, QnA Maker's export, and `intents.json`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from graftcore.errors import GraftError, Location
from graftfront.answers import entries
from graftfront.answers.entries import Entry, Notes, pair_in
from graftio import files
from graftio.formats.records import Records, placed_entries

_WRAPPERS = ("qnalist", "qnadocuments", "intents")  # other lists stand beside these
_CHATS = ("messages", "conversations", "conversation")
_USERS, _MODELS = ("user", "human"), ("assistant", "gpt", "model", "bot")


def read_records(path: Path, notes: Notes) -> Iterator[Entry]:
    for number, (where, record) in enumerate(_records(path), 1):
        fields, named = _fields(record), f"record {number}"
        if "patterns" in fields and fields.keys().isdisjoint(entries.QUESTIONS):
            yield from _intent(fields, where, named, notes)
        elif isinstance(fields.get("questions"), list):
            yield from _qna_pair(fields, where, named, notes)
        else:
            question, answer, has_more = _training(record, fields)
            yield Entry(
                question, answer, where, named, may_repeat=True, is_training=True, has_more=has_more
            )


def _records(path: Path) -> Records:
    name, text = str(path), files.read_text(path, entries.MAX_BYTES)
    records = [(Location(name, line), value) for line, value in files.json_values(text, name)]
    whole = records[0][1] if len(records) == 1 else None
    if isinstance(whole, list):
        records = placed_entries(text, name)
    elif isinstance(whole, dict):  # it may wrap a list of them
        keys = [k for k, v in whole.items() if isinstance(v, list) and k.lower() not in _CHATS]
        keys = [key for key in keys if key.lower() in _WRAPPERS] or keys
        if len(keys) == 1 and set(whole).isdisjoint(entries.QUESTIONS):
            records = placed_entries(text, name, keys[0])
    if len(records) > entries.MAX_ROWS:
        raise GraftError(f"it has more than {entries.MAX_ROWS:,} records", name, "split it")
    return records


def _fields(record: Any) -> dict[str, Any]:
    pairs = record.items() if isinstance(record, dict) else ()
    return {key.strip().lower(): value for key, value in pairs}


def _intent(fields: dict[str, Any], where: Location, named: str, notes: Notes) -> Iterator[Entry]:
    patterns, responses = (
        [text for text in (some if isinstance(some, list) else [some]) if text not in ("", None)]
        for some in (fields["patterns"], fields.get("responses", fields.get("response")))
    )
    if fields.get("context_filter"):
        notes.add(entries.CONTEXT_ONLY, where)
    elif not (patterns and responses):
        notes.add(entries.NO_RESPONSE if patterns else entries.NO_EXAMPLES, where)
    else:
        if responses[1:]:
            notes.add(entries.SEVERAL, where)
        yield from (Entry(text, responses[0], where, named, may_repeat=True) for text in patterns)


def _qna_pair(fields: dict[str, Any], where: Location, named: str, notes: Notes) -> Iterator[Entry]:
    context = _fields(fields.get("context") or fields.get("dialog"))
    if str(context.get("iscontextonly")).lower() == "true":
        notes.add(entries.CONTEXT_ONLY, where)
        return
    if fields.get("metadata"):
        notes.add(entries.FILTERS, where)
    if context.get("prompts"):
        notes.add(entries.PROMPTS, where)
    for question in fields["questions"] or [None]:
        yield Entry(question, pair_in(fields)[1], where, named)


def _training(record: Any, fields: dict[str, Any]) -> tuple[Any, Any, bool]:
    """A question, its answer, and whether a conversation goes on round them."""
    chat = next((fields[key] for key in _CHATS if key in fields), record)
    if isinstance(chat, list):
        turns = list(_turns(chat))
        question, answer = (
            next((t for r, t in turns if r in some), None) for some in (_USERS, _MODELS)
        )
        return question, answer, len(turns) > 2
    question, answer = pair_in(fields)
    if "instruction" in fields or question is None:  # Alpaca's `input` goes on from it
        question = "\n".join(str(part) for part in (question, fields.get("input")) if part)
    return question, answer, bool(fields.get("history"))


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
