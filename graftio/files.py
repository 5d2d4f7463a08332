"""Reading text as people save it, and hashing."""

from __future__ import annotations

import hashlib
import json
import logging
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bs4.dammit import UnicodeDammit

from graftcore.errors import GraftError, Location

STDIN = "-"
MAX_PROMPT_BYTES = 2**20
# Windows-1252 would make nonsense of these: bytes that it lacks, another script, or UTF-8.
_NOT_WESTERN = re.compile(
    rb"[\0\x81\x8d\x8f\x90\x9d]|[\xc0-\xff]{4}|\x82[\xa0-\xf1]|[\xc2\xc3][\xa0-\xbf]|\xe2\x80"
)
_VISIBLE = re.compile(r"\S")
logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # it would repeat our error


def display_name(path: str | Path) -> str:
    return "<stdin>" if str(path) == STDIN else str(path)


def read_bytes(path: str | Path, limit: int) -> bytes:
    try:
        if str(path) == STDIN:
            data = sys.stdin.buffer.read(limit + 1)
        else:
            with open(path, "rb") as stream:
                data = stream.read(limit + 1)
    except OSError as error:
        raise GraftError(f"cannot read it: {error.strerror}", str(path)) from error
    if len(data) > limit:
        raise GraftError(f"it is larger than the limit of {limit:,} bytes", display_name(path))
    return data


def read_text(path: str | Path, limit: int) -> str:
    """Unicode, or Windows-1252 as Excel's plain CSV is, with any line ending."""
    data = read_bytes(path, limit)
    decoded = UnicodeDammit(data, user_encodings=[json.detect_encoding(data), "cp1252"])
    text, encoding = decoded.unicode_markup or "", decoded.original_encoding or "utf-8"
    odd = _NOT_WESTERN.search(data)
    if text and (decoded.contains_replacement_characters or (odd and "utf" not in encoding)):
        where = Location(display_name(path), data.count(b"\n", 0, odd.start() if odd else 0) + 1)
        fix = 'save the file as UTF-8, which Excel calls "CSV UTF-8"'
        raise GraftError("this text is neither all UTF-8 nor all Windows-1252", where, fix)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_json(text: str, name: str, first_line: int = 1) -> Any:
    with _decoding(name, first_line):
        return _decoder(name).decode(text)


def json_values(text: str, name: str, as_written: bool = False) -> Iterator[tuple[int, Any]]:
    """The values that follow each other in a text, each with the line on which it starts.

    With `as_written`, a number with decimals stays text, so that 19.90 keeps its zero.
    """
    decoder, line, counted, end = _decoder(name, str if as_written else None), 1, 0, 0
    with _decoding(name):
        while found := _VISIBLE.search(text, end):
            line, counted = line + text.count("\n", counted, found.start()), found.start()
            value, end = decoder.raw_decode(text, found.start())
            yield line, value


def _decoder(name: str, parse_float: Callable[[str], Any] | None = None) -> json.JSONDecoder:
    def refuse(word: str) -> None:
        raise GraftError(f"{word} is not a JSON number", name)

    return json.JSONDecoder(parse_constant=refuse, parse_float=parse_float)


@contextmanager
def _decoding(name: str, first_line: int = 1) -> Iterator[None]:
    try:
        yield
    except json.JSONDecodeError as error:
        where = Location(name, error.lineno + first_line - 1, error.colno)
        raise GraftError(f"this is not valid JSON: {error.msg}", where) from error
    except (RecursionError, ValueError) as error:
        raise GraftError("this JSON is nested too deeply, or holds a huge number", name) from error


def pretty_json(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n"


def file_digest(path: Path) -> str:
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
