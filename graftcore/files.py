"""Reading text as people save it, hashing, and writing outputs whole or not at all."""

from __future__ import annotations

import codecs
import hashlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from graftcore.errors import GraftError, Location

STDIN = "-"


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
    """UTF-8, or UTF-16 with a byte order mark, with any line ending."""
    data = read_bytes(path, limit)
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        column = error.start - data.rfind(b"\n", 0, error.start)
        where = Location(display_name(path), data.count(b"\n", 0, error.start) + 1, column)
        raise GraftError("this is not UTF-8 text", where, "save the file as UTF-8") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_json(text: str, name: str, first_line: int = 1) -> Any:
    def refuse(word: str) -> None:
        raise GraftError(f"{word} is not a JSON number", name)

    try:
        return json.loads(text, parse_constant=refuse)
    except json.JSONDecodeError as error:
        where = Location(name, error.lineno + first_line - 1, error.colno)
        raise GraftError(f"this is not valid JSON: {error.msg}", where) from error
    except (RecursionError, ValueError) as error:
        raise GraftError("this JSON is nested too deeply, or holds a huge number", name) from error


def canonical_json(value: Any) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False)


def pretty_json(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n"


def digest(value: Any) -> str:
    """The sha256 of a value's canonical JSON."""
    return hashlib.sha256(canonical_json(value).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def require_apart(output: Path, inputs: Iterable[str | Path]) -> None:
    """Refuse an output that is an input, lies in one, or holds one."""
    target = output.resolve()
    for path in (Path(name) for name in inputs if str(name) != STDIN):
        if target.is_relative_to(path.resolve()) or path.resolve().is_relative_to(target):
            raise GraftError(
                f"the output {output} overlaps the input {path}, and inputs are never modified",
                fix="name another output with -o",
            )


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yields a scratch path that replaces `path` if the block succeeds."""
    if path.is_dir():
        raise GraftError("the output is a folder", str(path), "name a file with -o")
    special = path.exists() and not path.is_file()  # a device or a pipe must not be replaced
    with _scratch(path, None if special else path.parent) as scratch:
        yield scratch
        if special:
            path.write_bytes(scratch.read_bytes())
        else:
            _flush(scratch)
            scratch.replace(path)


@contextmanager
def text_output(path: Path, inputs: Iterable[str | Path]) -> Iterator[TextIO]:
    """An `atomic_file`, or stdout for `-`. Entered before long work, a bad path fails at once."""
    if str(path) == STDIN:
        yield sys.stdout
        return
    require_apart(path, inputs)
    with atomic_file(path) as scratch, scratch.open("w", encoding="utf-8") as stream:
        yield stream


@contextmanager
def atomic_folder(path: Path, is_ours: Callable[[Path], bool]) -> Iterator[Path]:
    """Like `atomic_file`. An existing folder is replaced only if empty or `is_ours`."""
    if path.exists() and not (path.is_dir() and (not any(path.iterdir()) or is_ours(path))):
        raise GraftError(
            "it exists, and holds files that graftld did not write",
            str(path),
            "remove it, or name another output with -o",
        )
    path = path.resolve()
    with _scratch(path, path.parent) as scratch:
        scratch.mkdir()
        yield scratch
        for written in filter(Path.is_file, scratch.rglob("*")):
            _flush(written)
        previous = scratch.with_name("previous")
        try:
            if path.exists():
                path.rename(previous)
            scratch.rename(path)
        finally:
            if previous.exists() and not path.exists():
                previous.rename(path)


@contextmanager
def _scratch(path: Path, parent: Path | None) -> Iterator[Path]:
    folder = None
    try:
        folder = tempfile.mkdtemp(prefix=".graft-", dir=parent)
        yield Path(folder, "next")
    except OSError as error:
        raise GraftError(f"cannot write it: {error.strerror or error}", str(path)) from error
    finally:
        if folder:
            shutil.rmtree(folder, ignore_errors=True)


def _flush(path: Path) -> None:
    """A full disk may show only here."""
    with open(path, "rb+") as stream:
        os.fsync(stream.fileno())
