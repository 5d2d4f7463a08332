"""Probe suites: the built-in one, which is model-written, and users' own."""

from __future__ import annotations

from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from graftcore.errors import GraftError, Location
from graftio import files
from graftio.formats.records import json_lines, table_rows
from graftio.models.vocabulary import Chat
from graftio.models.vocabulary import user_turn as user_turn

BUILT_IN = "graft-probes-1"
MAX_SUITE_BYTES = 8 * 2**20
MAX_PROBES = 10_000
MAX_PROBE_CHARACTERS = 32_000
_FORMS = 'give each probe "prompt" (a user\'s turn), "messages" (a chat) or "text" (no template)'


@dataclass(frozen=True)
class Probe:
    id: str
    kind: str
    content: Chat | str  # a conversation, or raw text
    answer: str = ""  # the right letter, for multiple choice

    def to_json(self) -> dict[str, Any]:
        content = {"text" if isinstance(self.content, str) else "messages": self.content}
        return {"id": self.id, "kind": self.kind, **content} | (
            {"answer": self.answer} if self.answer else {}
        )


def built_in() -> list[Probe]:
    text = resources.files("graftcert.scoring").joinpath("probes.jsonl").read_text("utf-8")
    return parse_probes(json_lines(text, BUILT_IN), BUILT_IN)


def read_suite(path: str | Path) -> list[Probe]:
    """JSON Lines, a JSON list, a CSV or TSV with a `prompt` column, or one prompt a line."""
    name, text = files.display_name(path), files.read_text(path, MAX_SUITE_BYTES)
    suffix, start = Path(path).suffix.lower(), text.lstrip()[:1]
    entries: list[tuple[int, Any]]
    if suffix in (".csv", ".tsv"):
        entries = table_rows(text, name, ("prompt", "text"))
    elif start == "[" and suffix != ".txt":
        entries = [(0, entry) for entry in files.parse_json(text, name)]
    elif suffix in (".jsonl", ".json") or (start == "{" and suffix != ".txt"):
        entries = json_lines(text, name)
    else:
        entries = [(n, line.strip()) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    return parse_probes(entries, name)


def parse_probes(entries: list[tuple[int, Any]], name: str) -> list[Probe]:
    """Each entry comes with its line number."""
    if not 0 < len(entries) <= MAX_PROBES:
        raise GraftError(
            f"a suite holds 1 to {MAX_PROBES:,} probes, and this has {len(entries):,}", name
        )
    return [_probe(entry, n, Location(name, line)) for n, (line, entry) in enumerate(entries, 1)]


def _probe(entry: Any, number: int, where: Location) -> Probe:
    fields = (
        {str(k).strip().lower(): v for k, v in entry.items()}
        if isinstance(entry, dict)
        else {"prompt": entry}
    )
    content = (
        user_turn(fields["prompt"])
        if fields.get("prompt")
        else fields.get("messages") or fields.get("text")
    )
    texts = [content]
    if isinstance(content, list) and all(isinstance(turn, dict) for turn in content):
        content = [
            {"role": str(turn.get("role")).lower(), "content": turn.get("content")}
            for turn in content
        ]
        texts = [turn["content"] for turn in content]
        if not {turn["role"] for turn in content} <= {"system", "user", "assistant"}:
            raise GraftError(
                f"probe {number} has a role other than system, user or assistant", where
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
        str(fields.get("id") or f"probe-{number}"),
        str(fields.get("kind") or "user"),
        content,  # type: ignore[arg-type]
        answer if answer in [*"ABCD"] else "",
    )
