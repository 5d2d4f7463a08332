"""Fetch a model's files from the Hugging Face hub, all from one commit."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from graftcore.errors import GraftError, first_line


def begin_snapshot(name: str, file: str) -> Path:
    """The folder of the commit that transformers would load, with at least this file in it."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RemoteEntryNotFoundError

    with _downloading(name), suppress(RemoteEntryNotFoundError):
        return Path(hf_hub_download(name, file)).parent
    raise GraftError(f"there is no {file} here, so this is not a model", name)


def extend_snapshot(name: str, snapshot: Path, patterns: list[str]) -> Path:
    """By commit, since `main` may have moved, and a mirror may list another than it serves."""
    from huggingface_hub import snapshot_download

    with _downloading(name):
        return Path(snapshot_download(name, revision=snapshot.name, allow_patterns=patterns))


@contextmanager
def _downloading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub's client has many kinds
        raise GraftError(
            f"{name} is not a folder, and cannot be downloaded: {first_line(error)}",
            fix="check the name and the network, or pass a local folder",
        ) from error
