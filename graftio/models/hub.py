"""Find a model's folder, or fetch its files from the Hugging Face hub, all from one commit."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from graftcore.errors import GraftError, first_line
from graftcore.families import ALIASES
from graftio.file_names import COMPANIONS, CONFIG, INDEX, NOTICES

T = TypeVar("T")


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


def find_model(model: str | Path, opened: Callable[[Path, str], T], weights: bool = True) -> T:
    name = str(model)
    if Path(name).is_dir() and (name.lower() not in ALIASES or Path(name, CONFIG).exists()):
        return opened(Path(name), name)
    name = ALIASES.get(name.lower(), name)
    if Path(name).is_file():
        raise GraftError("this is a file", name, "name a checkpoint's folder, or a .gguf file")
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        raise GraftError(
            f"there is no model folder {name}",
            fix=f"name a folder, a hub id (owner/model) or one of {', '.join(ALIASES)}",
        )
    return download_model(name, opened, weights)


def download_model(name: str, opened: Callable[[Path, str], T], weights: bool = True) -> T:
    snapshot = begin_snapshot(name, CONFIG)
    opened(snapshot, name)
    patterns = [CONFIG, *COMPANIONS] + [INDEX, *NOTICES, "model*.safetensors", "graft/*"] * weights
    return opened(extend_snapshot(name, snapshot, patterns), name)
