"""The link record and deltas that a GGUF file carries in its metadata."""

from __future__ import annotations

import base64
from pathlib import Path
from typing import Any

from graftcore.errors import GraftError
from graftio.formats.delta import Delta, parse_delta
from graftio.formats.link_record import RECORD_KEY, LinkRecord, parse_record

DELTAS_KEY = "graft.deltas"
# If the base was a GGUF file, keys that start so hold what the link changed of it.
BASE_SETTING_KEYS, BASE_NORM_KEYS = "graft.base.", "graft.base_norm."


def is_gguf(path: str | Path) -> bool:
    return Path(path).suffix.lower() == ".gguf"


def is_linked_model(path: str | Path) -> bool:
    """Of a command's argument, as against a source or a delta."""
    return Path(path).is_dir() or is_gguf(path)


def open_gguf(path: Path) -> Any:
    from gguf import GGUFReader

    try:
        return GGUFReader(path)
    except OSError as error:
        raise GraftError(f"cannot read this file: {error.strerror}", str(path)) from error
    except (ValueError, IndexError, KeyError) as error:
        message = "this is not a whole GGUF file: it is cut off, damaged, or of another kind"
        raise GraftError(message, str(path), "fetch or build it again") from error


def linked_in(reader: Any, name: str) -> tuple[LinkRecord, list[Delta]]:
    if RECORD_KEY not in reader.fields or DELTAS_KEY not in reader.fields:
        raise GraftError(
            "this GGUF holds no link record", name, "write it with graftld -o model.gguf"
        )
    record = parse_record(reader.fields[RECORD_KEY].contents(), name)
    try:
        contents = [base64.b64decode(text) for text in reader.fields[DELTAS_KEY].contents()]
    except ValueError as error:
        raise GraftError(
            "the deltas in this GGUF are damaged", name, "link the model again"
        ) from error
    return record, [parse_delta(data, name) for data in contents]
