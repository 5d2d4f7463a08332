"""Probe suites: the built-in one, which is model-written, and users' own."""

from __future__ import annotations

from dataclasses import dataclass, replace
from importlib import resources
from pathlib import Path
from typing import Any, cast

from graftcert.certificate import ProbeRow
from graftcore.errors import GraftError, Location
from graftio import files
from graftio.formats.records import Records, is_json, json_records
from graftio.models.vocabulary import Chat
from graftio.models.vocabulary import user_turn as user_turn
from graftio.sheets.reader import SHEET_SUFFIXES, Layout, read_sheet

BUILT_IN = "graft-probes-1"
MAX_SUITE_BYTES = 8 * 2**20
MAX_PROBES = 10_000
MAX_LOG_BYTES, MAX_LOG_PROMPTS = 256 * 2**20, 1_000_000
MAX_PROBE_CHARACTERS = 32_000
_FORMS = 'give each probe "prompt" (a user\'s turn), "messages" (a chat) or "text" (no template)'


@dataclass(frozen=True)
class Probe:
    id: str
    kind: str
    content: Chat | str  # a conversation, or raw text
    answer: str = ""  # the right letter, for multiple choice
    expect: str = ""  # a program's whole answer, if the probe asks for one

    def to_json(self) -> ProbeRow:
        content = {"text" if isinstance(self.content, str) else "messages": self.content}
        wanted = {key: text for key in ("answer", "expect") if (text := getattr(self, key))}
        return cast(ProbeRow, {"id": self.id, "kind": self.kind, **content} | wanted)


def built_in() -> list[Probe]:
    text = resources.files("graftcert").joinpath("probes.jsonl").read_text("utf-8")
    return parse_probes(json_records(text, BUILT_IN), BUILT_IN)


def read_suite(path: str | Path) -> list[Probe]:
    """JSON Lines, a JSON list, a sheet with a `prompt` column, or one prompt a line."""
    if str(path) == BUILT_IN and not Path(path).exists():
        return built_in()
    return parse_probes(_entries(path, MAX_SUITE_BYTES), files.display_name(path))


def read_log(path: str | Path) -> list[Probe]:
    """A suite, but larger. Each prompt is named by its line, and a logged reply is dropped."""
    name, entries, prompts = files.display_name(path), _entries(path, MAX_LOG_BYTES), []
    _require_count(entries, MAX_LOG_PROMPTS, "a log", name)
    for number, (where, entry) in enumerate(entries, 1):
        probe = _probe(entry, number, where, f"line-{where.line}" if where.line else "")
        chat = probe.content
        while not isinstance(chat, str) and chat[1:] and chat[-1]["role"] == "assistant":
            chat = chat[:-1]
        prompts.append(replace(probe, content=chat))
    return prompts


def _entries(path: str | Path, limit: int) -> Records:
    name, suffix = files.display_name(path), Path(path).suffix.lower()
    if suffix in SHEET_SUFFIXES:
        layout = Layout([("prompt", "text", "messages")], limit, MAX_LOG_PROMPTS, is_sparse=True)
        return [(row.where, row) for row in read_sheet(path, layout)]
    text = files.read_text(path, limit)
    if suffix in (".jsonl", ".json") or (is_json(text) and suffix != ".txt"):
        return json_records(text, name)
    lines = enumerate(map(str.strip, text.split("\n")), 1)
    return [(Location(name, number), line) for number, line in lines if line]


def parse_probes(entries: Records, name: str) -> list[Probe]:
    _require_count(entries, MAX_PROBES, "a suite", name)
    return [_probe(entry, number, where) for number, (where, entry) in enumerate(entries, 1)]


def _require_count(entries: list[Any], most: int, what: str, name: str) -> None:
    if not 0 < len(entries) <= most:
        raise GraftError(f"{what} holds 1 to {most:,} probes, and this has {len(entries):,}", name)


def _text(content: Any) -> Any:
    """A request may give a turn in parts, or with none beside a call of a tool."""
    if isinstance(content, list) and all(isinstance(part, dict) for part in content):
        return "\n".join(str(part["text"]) for part in content if "text" in part)
    return "" if content is None else content


def _probe(entry: Any, number: int, where: Location, name: str = "") -> Probe:
    fields = (
        {str(k).strip().lower(): v for k, v in entry.items()}
        if isinstance(entry, dict)
        else {"prompt": entry}
    )
    for wrapper in (fields.get(key) for key in ("body", "request")):
        fields = wrapper | fields if isinstance(wrapper, dict) else fields
    if fields.get("messages") and isinstance(fields["messages"], str):  # a cell of a sheet
        fields["messages"] = files.parse_json(fields["messages"], where.file, where.line or 1)
    content = (
        user_turn(fields["prompt"])
        if fields.get("prompt")
        else fields.get("messages") or fields.get("text")
    )
    texts = [content]
    if isinstance(content, list) and all(isinstance(turn, dict) for turn in content):
        content = [
            {
                "role": str(turn.get("role")).lower().replace("developer", "system"),
                "content": _text(turn.get("content")),
            }
            for turn in content
        ]
        texts = [turn["content"] for turn in content]
        if not {turn["role"] for turn in content} <= {"system", "user", "assistant", "tool"}:
            raise GraftError(
                f"probe {number} has a role other than system, user, assistant or tool", where
            )
    if not all(
        isinstance(text, str) and text == text.encode(errors="replace").decode() for text in texts
    ):
        raise GraftError(f"probe {number} has no text", where, _FORMS)
    if not 0 < sum(map(len, texts)) <= MAX_PROBE_CHARACTERS:  # type: ignore[arg-type]
        raise GraftError(
            f"probe {number} must have 1 to {MAX_PROBE_CHARACTERS:,} characters", where
        )
    answer = str(fields.get("answer") or "").strip().upper()
    return Probe(
        str(fields.get("id") or name or f"probe-{number}"),
        str(fields.get("kind") or "user"),
        content,  # type: ignore[arg-type]
        answer if answer in [*"ABCD"] else "",
        str(fields.get("expect") or ""),
    )
