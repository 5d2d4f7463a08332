"""The record of what a linked model holds. `link.schema.json` checks it."""

from __future__ import annotations

from pathlib import Path
from typing import NotRequired, TypedDict, cast

from graftcore.errors import GraftError
from graftio.file_names import RECORD
from graftio.files import parse_json, read_text
from graftio.formats.link_map import LinkMap
from graftio.formats.schemas import require_valid

RECORD_VERSION = 3
RECORD_KEY = "graft.link"  # in a GGUF file's metadata
_MAX_RECORD_BYTES = 64 * 2**20


class Base(TypedDict):
    model: str
    weights_sha256: str
    dtypes: dict[str, str]  # of the tensors that a link may store in another type
    files: NotRequired[dict[str, str]]  # the sha256 of its tokenizer, template and settings


class Linked(TypedDict):
    name: str
    version: str
    sha256: str


class Size(TypedDict):
    parameters: int
    width: int
    layers: int
    neurons: int


class GgufOptions(TypedDict):
    quant: str | None
    uniform: bool
    wide: bool


class LinkRecord(TypedDict):
    graft_link: int
    linker: str  # the version of graft
    base: Base
    programs: list[Linked]
    priority: list[str]
    host_layers: list[int]  # the number that each of the base's layers now has
    context: int
    reach: int
    dtypes: list[str]  # that it can be run in
    size: dict[str, Size]  # of the `base`, and `linked`
    map: LinkMap
    gguf: NotRequired[GgufOptions]


def read_record(folder: Path) -> LinkRecord:
    return parse_record(read_text(folder / RECORD, _MAX_RECORD_BYTES), str(folder / RECORD))


def parse_record(text: str, name: str) -> LinkRecord:
    record = parse_json(text, name)
    version = record.get("graft_link") if isinstance(record, dict) else None
    if isinstance(version, int) and version > RECORD_VERSION:
        raise GraftError(f"this link has format {version}, which is too new", name, "upgrade graft")
    require_valid(record, "link", name, "link the model again")
    if version != RECORD_VERSION:  # three releases had one number, and differ in their library
        record["linker"] = f"0.1.0 (library {record.pop('library')})"
        base, linked = (record["size"][model]["layers"] for model in ("base", "linked"))
        record.setdefault("host_layers", list(range(linked - base, linked)))
    record.get("gguf", {}).setdefault("wide", True)  # as every file of 0.1.0 is
    return cast(LinkRecord, record)
