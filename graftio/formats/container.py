"""The envelope of `.gdelta` and `.overlay` files: safetensors with one hashed JSON manifest."""

from __future__ import annotations

import hashlib
import json
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors import numpy as safetensors

from graftcore.errors import GraftError, first_line
from graftcore.hashing import canonical_json
from graftio import files
from graftio.formats.schemas import require_valid

HASH_RULE = (
    "sha256 of the manifest as canonical JSON, without `sha256` and `measured`, "
    "then of each tensor's name and bytes in order of name"
)
_PICKLES = (b"\x80\x02", b"\x80\x04\x95", b"\x80\x05\x95", b"PK\x03\x04")

Manifest = dict[str, Any]
Arrays = dict[str, NDArray[Any]]
T = TypeVar("T")


def content_digest(manifest: Manifest, arrays: Arrays) -> str:
    content = hashlib.sha256(canonical_json(manifest).encode())
    for name in sorted(arrays):
        content.update(name.encode() + arrays[name].tobytes())
    return content.hexdigest()


def hashed_part(manifest: Manifest) -> Manifest:
    return {key: value for key, value in manifest.items() if key not in ("sha256", "measured")}


def frozen(value: Any) -> Any:
    """JSON with tuples for its lists."""
    if isinstance(value, dict):
        return {key: frozen(item) for key, item in value.items()}
    return tuple(map(frozen, value)) if isinstance(value, list) else value


def pack(manifest: Manifest, arrays: Arrays, measured: Mapping[str, object]) -> bytes:
    whole = manifest | {"sha256": content_digest(manifest, arrays), "measured": measured}
    # One key, because safetensors does not keep the order of several.
    return safetensors.save(arrays, metadata={"graft": canonical_json(whole)})


@dataclass(frozen=True)
class Format:
    suffix: str  # also the manifest's key for the version, and the schema's name
    noun: str
    newest: int
    make: str  # how a user gets such a file
    remake: str

    def unpack(self, data: bytes, name: str, decode: Callable[[Manifest, Arrays], T]) -> T:
        """`decode` gets a valid manifest, and may raise ValueError at what a schema cannot see."""
        if data.startswith(_PICKLES) and data[8:9] != b"{":
            raise GraftError("this is a pickle, which graft never opens", name, self.make)
        try:
            arrays = safetensors.load(data)
            (length,) = struct.unpack_from("<Q", data)
            text = json.loads(data[8 : 8 + length])["__metadata__"]["graft"]
        except (SafetensorError, KeyError, TypeError) as error:
            message = f"this is cut off, or is not a .{self.suffix} ({first_line(error)})"
            raise GraftError(message, name, self.make) from error
        manifest = files.parse_json(text, name)
        version = manifest.get(self.suffix) if isinstance(manifest, dict) else None
        if version is None:
            raise GraftError(f"this is not a .{self.suffix}", name, self.make)
        if isinstance(version, int) and version > self.newest:
            message = f"this {self.noun} has format {version}, which is too new"
            raise GraftError(message, name, "upgrade graft")
        require_valid(manifest, self.suffix, name, self.remake)
        if manifest["sha256"] != content_digest(hashed_part(manifest), arrays):
            message = f"this {self.noun} is damaged: it does not have the hash it claims"
            raise GraftError(message, name, self.remake)
        try:
            return decode(manifest, arrays)
        except (KeyError, IndexError, TypeError, ValueError) as error:
            message = f"this {self.noun} is malformed: {first_line(error)}"
            raise GraftError(message, name, self.remake) from error
