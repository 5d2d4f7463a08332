"""The record of what a linked model holds."""

from __future__ import annotations

from typing import Any

from graftio.files import parse_json
from graftio.formats.schemas import require_valid

RECORD_KEY = "graft.link"  # in a GGUF file's metadata


def parse_record(text: str, name: str) -> dict[str, Any]:
    record: dict[str, Any] = parse_json(text, name)
    require_valid(record, "link", name, "link the model again")
    return record


def host_layers(record: dict[str, Any]) -> list[int]:
    """The number that each of the base's layers has in the linked model."""
    base, linked = (record["size"][model]["layers"] for model in ("base", "linked"))
    return list(record.get("host_layers") or range(linked - base, linked))
