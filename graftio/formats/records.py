"""Records in JSON Lines, or in a JSON list."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from graftcore.errors import Location
from graftio import files

Records = list[tuple[Location, Any]]
_GAP = re.compile(r"[\s,:]*")


def is_json(text: str) -> bool:
    """Whether it starts as JSON records do, and not as a title in brackets might."""
    return bool(re.match(r'\s*(\[\s*[]{["\d]|\{)', text))


def json_records(text: str, name: str, as_written: bool = False) -> Records:
    """The entries of a list have no line."""
    values = list(files.json_values(text, name, as_written))
    if len(values) == 1 and isinstance(values[0][1], list):
        return [(Location(name), entry) for entry in values[0][1]]
    return [(Location(name, line), value) for line, value in values]


def placed_entries(text: str, name: str, key: str | None = None) -> Records:
    """Those of the list that valid JSON is, or has under `key`, each with its line and column."""
    start = len(text) - len(text.lstrip())
    if key is not None:
        members = list(_members(text, start))
        start = {k: at for (_, k), (at, _) in zip(members[::2], members[1::2], strict=True)}[key]
    records, line, line_start, counted = Records(), 1, 0, 0
    for at, value in _members(text, start):
        line += text.count("\n", counted, at)
        line_start, counted = text.rfind("\n", counted, at) + 1 or line_start, at
        records.append((Location(name, line, at - line_start + 1), value))
    return records


def _members(text: str, start: int) -> Iterator[tuple[int, Any]]:
    """Of the list or object that opens there. An object's keys and values take turns."""
    decoder, end = json.JSONDecoder(), start + 1
    while (gap := _GAP.match(text, end)) and text[gap.end()] not in "]}":
        value, end = decoder.raw_decode(text, gap.end())
        yield gap.end(), value
