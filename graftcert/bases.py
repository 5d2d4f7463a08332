"""Find a copy of a linked model's base that does not come out of the model itself."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from graftcore.errors import GraftError
from graftio.file_names import CONFIG, RECORD
from graftio.formats.gguf_record import is_gguf
from graftio.formats.link_record import LinkRecord
from graftio.models.hub import download_model, find_model


@dataclass(frozen=True)
class Base:
    path: Path  # of a folder or a GGUF file
    name: str  # a hub id, or a folder's own name
    revision: str | None = None  # its commit on the hub


def find_base(record: LinkRecord, linked: Path, given: str | Path | None) -> Base | None:
    """The one that is `given`, or else the one that the record names, if it can be had."""
    name, base = record["base"]["model"], None
    if given:
        base = Base(Path(given), Path(given).name) if is_gguf(given) else find_model(given, _opened)
    elif "/" in name:  # never a folder of that name, which may have come with the model
        with suppress(GraftError):
            base = download_model(name, _opened)
    else:
        near = (folder / name for folder in (linked.resolve().parent, Path()))
        plain = (path for path in near if _may_be_base(path, linked))
        base = next((Base(path, name) for path in plain), None)
    if base and (base.path / RECORD).exists():
        raise GraftError(f"{base.name} holds a graft", fix="pass the model that it was linked to")
    return base


def _may_be_base(path: Path, linked: Path) -> bool:
    if is_gguf(path):
        return path.is_file() and not path.samefile(linked)
    return (path / CONFIG).exists() and not (path / RECORD).exists()


def _opened(folder: Path, name: str) -> Base:
    if Path(name) == folder:
        return Base(folder, folder.resolve().name)
    return Base(folder, name, folder.name)
