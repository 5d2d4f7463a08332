"""Write outputs whole or not at all, and never over a file that is not ours to replace."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from filelock import FileLock

from graftcore.errors import GraftError
from graftio.file_names import is_model_file
from graftio.files import STDIN
from graftio.kinds import FOLDER, Kind

_PREFIX, _LOCK, _NEXT, _PREVIOUS = ".graft-", "lock", "next", "previous"
_STALE_SECONDS = 24 * 3600  # for a scratch folder with no lock, as the first releases left them
_ANOTHER = "name another output with -o"


def require_apart(output: Path, inputs: Iterable[str | Path]) -> None:
    """Refuse an output that is an input, lies in one, or holds one."""
    # The files of a model in the hub's cache are links that lead out of its folder.
    targets = {output.resolve(), output.parent.resolve() / output.name}
    for path in (Path(name) for name in inputs if str(name) != STDIN):
        real = path.resolve()
        if any(
            real.is_relative_to(t) or Path(os.path.normpath(t)).is_relative_to(real)
            for t in targets
        ):
            message = (
                f"the output {output} overlaps the input {path}, and inputs are never modified"
            )
            raise GraftError(message, fix=_ANOTHER)


def require_kind(path: Path, kind: Kind) -> None:
    """Refuse to replace a file of another kind. An empty one, as from `mktemp`, loses nothing."""
    with _writing(path):
        if path.is_file() and path.stat().st_size and not kind.holds(path):
            message = f"it exists and is not {kind.noun}, so it stays"
            raise GraftError(message, str(path), f"remove it, or {_ANOTHER}")


@contextmanager
def atomic_file(path: Path, kind: Kind) -> Iterator[Path]:
    """Yields a scratch path that replaces `path` if the block succeeds."""
    if path.is_dir():
        raise GraftError("the output is a folder", str(path), "name a file with -o")
    if is_model_file(path):
        raise GraftError("it is part of a model, which is never modified", str(path), _ANOTHER)
    require_kind(path, kind)
    special = path.exists() and not path.is_file()  # a device or a pipe must not be replaced
    with _writing(path), scratch_folder(None if special else path.parent) as folder:
        scratch = folder / _NEXT
        yield scratch
        if special:
            path.write_bytes(scratch.read_bytes())
        else:
            _flush(scratch)
            require_kind(path, kind)  # a fit takes long, and a file may have been saved since
            scratch.replace(path)


@contextmanager
def text_output(path: Path, kind: Kind, inputs: Iterable[str | Path]) -> Iterator[TextIO]:
    """An `atomic_file`, or stdout for `-`. Entered before long work, a bad path fails at once."""
    if str(path) == STDIN:
        yield sys.stdout
        return
    require_apart(path, inputs)
    with atomic_file(path, kind) as scratch, scratch.open("w", encoding="utf-8") as stream:
        yield stream


@contextmanager
def atomic_folder(path: Path, is_ours: Callable[[Path], bool]) -> Iterator[Path]:
    """Like `atomic_file`. A folder is replaced only if empty or `is_ours`, and left unchanged."""
    name, path = str(path), path.resolve()
    fix = f"remove it, or {_ANOTHER}"
    require_kind(Path(name), FOLDER)
    if path.exists() and not (path.is_dir() and (not any(path.iterdir()) or is_ours(path))):
        raise GraftError(
            "it exists, and holds files that graftld did not write, or that were edited", name, fix
        )
    before = _listing(path)
    with _writing(path), scratch_folder(path.parent) as folder:
        scratch, previous = folder / _NEXT, folder / _PREVIOUS
        scratch.mkdir()
        yield scratch
        for written in filter(Path.is_file, scratch.rglob("*")):
            _flush(written)
        try:
            if path.exists():
                path.rename(previous)  # first, so that nothing arrives after the comparison
            if not _listing(previous) <= before:
                raise GraftError("a file was saved here during the link, and is kept", name, fix)
            scratch.rename(path)
        finally:
            if previous.exists() and not path.exists():
                previous.rename(path)


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """In `parent` or the temporary folder. Its lock tells a later run that it is still in use."""
    _sweep(parent or Path(tempfile.gettempdir()))
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
    try:
        with FileLock(folder / _LOCK):
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _sweep(parent: Path) -> None:
    """Remove what killed runs left. A `previous` may be the only copy of an output, and stays."""
    for folder in parent.glob(_PREFIX + "?" * 8):
        with suppress(OSError):  # also the lock's time-out
            names = {entry.name for entry in folder.iterdir()}
            is_old = time.time() - folder.stat().st_mtime > _STALE_SECONDS
            is_ours = (_LOCK in names and len(names) > 1) or (is_old and names <= {_LOCK, _NEXT})
            if is_ours and _PREVIOUS not in names and not folder.is_symlink():
                with FileLock(folder / _LOCK, timeout=0):
                    shutil.rmtree(folder)


def _listing(path: Path) -> set[tuple[Path, int, int]]:
    entries = (entry for entry in (path, *path.rglob("*")) if entry.is_symlink() or entry.is_file())
    return {(e.relative_to(path), e.lstat().st_size, e.lstat().st_mtime_ns) for e in entries}


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GraftError(f"cannot write it: {error.strerror or error}", str(path)) from error


def _flush(path: Path) -> None:
    """A full disk may show only here."""
    with open(path, "rb+") as stream:
        os.fsync(stream.fileno())
