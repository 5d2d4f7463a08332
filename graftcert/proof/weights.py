"""The tensors and settings of a folder or a GGUF file, with one tensor mapped at a time."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from hashlib import sha256
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from graftcore.errors import GraftError, first_line
from graftcore.families import (
    FAMILIES,
    GGUF,
    Architecture,
    Family,
    row_spans,
    text_config,
    text_name,
)
from graftcore.k_quants import quantise

Array = NDArray[Any]
PLAIN = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_NAMES = (r"(?:model\.layers\.(0|[1-9]\d*)\.)?(.*)\.(.*)", r"(?:blk\.(0|[1-9]\d*)\.)?(.*)\.(.*)")
_ENTRIES_AT_ONCE = 2**20


class Refuted(Exception):
    """A condition of the theorem does not hold."""


class Key(NamedTuple):
    kind: str
    layer: int | None = None
    part: str = "weight"


@dataclass(frozen=True)
class Tensor:
    name: str
    path: Path
    offset: int
    size: int  # in bytes
    type: str
    shape: tuple[int, ...]
    shift: int = 0  # the model adds this to what is stored

    def raw(self) -> Array:
        """A row of stored items for each row. A vector is one row."""
        item = np.dtype(PLAIN.get(self.type, "u1"))
        mapped = np.memmap(self.path, item, "r", self.offset, self.size // item.itemsize)
        return np.asarray(mapped).reshape(prod(self.shape[:-1]), -1)

    def floats(self, raw: Array) -> Array:
        return self._decoded(raw) + self.shift if self.shift else self._decoded(raw)

    def _decoded(self, raw: Array) -> Array:
        if self.type == "BF16":
            return (raw.astype(np.uint32) << 16).view(np.float32)
        if self.type in PLAIN:
            return raw.astype(np.float32)
        from gguf import GGMLQuantizationType, dequantize

        return np.asarray(dequantize(raw, GGMLQuantizationType[self.type]))

    def quantised(self, values: Array) -> Array:
        return quantise(values, self.type)

    def rows(self, span: range) -> Tensor:
        each, shape = self.size // self.shape[0], (len(span), *self.shape[1:])
        offset = self.offset + span.start * each
        return replace(self, offset=offset, size=len(span) * each, shape=shape)

    def pieces(self) -> list[slice]:
        rows, step = prod(self.shape[:-1]), max(1, _ENTRIES_AT_ONCE // self.shape[-1])
        return [slice(first, min(first + step, rows)) for first in range(0, rows, step)]

    def filled_rows(self) -> Iterator[tuple[Array, Array]]:
        """The numbers and values of rows, among them all that are not zero."""
        raw = self.raw()
        for piece in self.pieces():
            is_filled = raw[piece].view(np.uint8).max(axis=1) | self.shift
            if len(rows := piece.start + np.flatnonzero(is_filled)):
                yield rows, self.floats(raw[rows])


@dataclass(frozen=True)
class Weights:
    path: Path
    tensors: dict[Key, Tensor]
    settings: dict[str, Any]  # config.json, or a GGUF file's metadata with its tokenizer hashed
    is_whole: bool = True  # false if it is the text model of a larger one

    @property
    def is_gguf(self) -> bool:
        return self.path.is_file()

    @property
    def architecture(self) -> Architecture | None:
        return GGUF.get(str(self.settings.get("general.architecture"))) if self.is_gguf else None

    @property
    def family(self) -> Family:
        """The theorem is about these networks, whose layers add what they read through a norm."""
        name = self.settings.get("general.architecture" if self.is_gguf else "model_type")
        if family := FAMILIES.get(self.architecture.family if self.architecture else str(name)):
            return family
        raise Refuted(f"nothing is proved of the model type {name}")

    @property
    def layers(self) -> int:
        return len({key.layer for key in self.tensors} - {None})

    def __getitem__(self, key: Key) -> Tensor:
        if key == Key("head") and key not in self.tensors:
            key = Key("embedding")
        if key not in self.tensors:
            raise Refuted(f"the {key.part} of {key.kind} is missing from layer {key.layer}")
        return self.tensors[key]

    def row_order(self, kind: str, rows: int, head_dim: int) -> Array:
        """The checkpoint's row that each row here holds: llama.cpp pairs rotary dimensions."""
        order = np.arange(rows)
        if kind in ("q", "k") and self.architecture and self.architecture.interleaves:
            return order.reshape(-1, 2, head_dim // 2).swapaxes(1, 2).ravel()
        return order


def open_weights(path: Path) -> Weights:
    fix = "a file is missing, cut off or damaged; fetch or build it again"
    try:
        model, tensors = _gguf(path) if path.is_file() else _folder(path)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, SafetensorError) as error:
        raise GraftError(f"cannot read this model: {first_line(error)}", str(path), fix) from error
    try:
        for key, tensor in (part for whole in tensors for part in _parts(whole, model)):
            if model.tensors.setdefault(key, tensor) is not tensor:
                raise GraftError(
                    f"{tensor.name} is stored twice", str(path), "link the model again"
                )
    except (LookupError, TypeError, ArithmeticError) as error:
        raise GraftError("its numbers of heads are damaged", str(path), fix) from error
    return model


def _parts(tensor: Tensor, model: Weights) -> list[tuple[Key, Tensor]]:
    """What a tensor holds. One of no known kind is keyed by its own name."""
    family = None if model.is_gguf else FAMILIES.get(str(model.settings.get("model_type")))
    roles = known.naming.roles_in(tensor.name) if (known := model.architecture or family) else []
    if not roles:
        named = re.fullmatch(_NAMES[model.is_gguf], tensor.name)
        layer, stem, part = named.groups() if named else (None, tensor.name, "")
        return [(Key(f"`{stem}`", None if layer is None else int(layer), part), tensor)]
    if family and roles[0].is_norm:
        tensor = replace(tensor, shift=family.norm_offset)
    per_group = _per_group(model, roles[0].layer or 0) if roles[1:] else 1
    spans = zip(roles, row_spans(roles, tensor.shape[0], per_group), strict=True)
    return [(Key(role.kind, role.layer, role.part), tensor.rows(span)) for role, span in spans]


def _per_group(model: Weights, layer: int) -> int:
    keys = ["num_attention_heads", "num_key_value_heads"]
    if model.architecture:
        keys = [f"{model.architecture.name}.attention.head_count{end}" for end in ("", "_kv")]
    both = model.settings[keys[0]], model.settings.get(keys[1]) or model.settings[keys[0]]
    heads, groups = (own[layer] if isinstance(own, list) else own for own in both)
    return int(heads // groups)


def weight_files(folder: Path) -> list[Path]:
    if (single := folder / "model.safetensors").exists():
        return [single]
    index = json.loads((folder / "model.safetensors.index.json").read_bytes())
    return [folder / Path(shard).name for shard in sorted(set(index["weight_map"].values()))]


def _folder(folder: Path) -> tuple[Weights, list[Tensor]]:
    stated = dict(json.loads((folder / "config.json").read_bytes()).items())
    config, tensors = text_config(stated), []
    is_whole = config is stated
    for path in weight_files(folder):
        # The library checks the header, but gives NumPy no bfloat16.
        with safe_open(path, "numpy") as checked, open(path, "rb") as stream:
            header = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
            for name in checked.keys():  # noqa: SIM118
                (start, end), kind = header[name]["data_offsets"], header[name]["dtype"]
                shape = tuple(header[name]["shape"])
                if not (own := text_name(name, config is not stated)):
                    is_whole = False
                    continue
                if kind not in PLAIN or not shape or start == end:
                    raise ValueError(f"{name} is no matrix or vector of F32, F16 or BF16")
                shape = shape if len(shape) < 3 else (prod(shape[:-1]), shape[-1])
                tensors.append(Tensor(own, path, stream.tell() + start, end - start, kind, shape))
    return Weights(folder, {}, config, is_whole), tensors


def _gguf(path: Path) -> tuple[Weights, list[Tensor]]:
    from gguf import GGUFReader

    reader = GGUFReader(path)
    fields = {
        name: sha256(b"".join(map(bytes, field.parts))).hexdigest()
        if name.startswith("tokenizer.")
        else field.contents()
        for name, field in reader.fields.items()
    }
    return Weights(path, {}, fields), [
        Tensor(
            t.name,
            path,
            t.data_offset,
            t.n_bytes,
            t.tensor_type.name,
            tuple(t.shape.tolist()[::-1]),
        )
        for t in reader.tensors
    ]
