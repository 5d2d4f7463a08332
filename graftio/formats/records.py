"""Records in JSON Lines, or in a JSON list."""

from __future__ import annotations

import re
from typing import Any

from graftcore.errors import Location
from graftio import files

Records = list[tuple[Location, Any]]


def is_json(text: str) -> bool:
    """Whether it starts as JSON records do, and not as a title in brackets might."""
    return bool(re.match(r'\s*(\[\s*[]{["\d]|\{)', text))


def json_records(text: str, name: str, as_written: bool = False) -> Records:
    """The entries of a list have no line."""
    values = list(files.json_values(text, name, as_written))
    if len(values) == 1 and isinstance(values[0][1], list):
        return [(Location(name), entry) for entry in values[0][1]]
    return [(Location(name, line), value) for line, value in values]
