"""The tensors and settings of a folder or a GGUF file, with one tensor mapped at a time."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from graftcore.errors import GraftError, first_line
from graftcore.k_quants import quantise

Array = NDArray[Any]
PLAIN = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_KINDS = {
    "embedding": ("model.embed_tokens", "token_embd"),
    "final_norm": ("model.norm", "output_norm"),
    "head": ("lm_head", "output"),
    "attention_norm": ("input_layernorm", "attn_norm"),
    "q": ("self_attn.q_proj", "attn_q"),
    "k": ("self_attn.k_proj", "attn_k"),
    "v": ("self_attn.v_proj", "attn_v"),
    "o": ("self_attn.o_proj", "attn_output"),
    "q_norm": ("self_attn.q_norm", "attn_q_norm"),
    "k_norm": ("self_attn.k_norm", "attn_k_norm"),
    "mlp_norm": ("post_attention_layernorm", "ffn_norm"),
    "gate": ("mlp.gate_proj", "ffn_gate"),
    "up": ("mlp.up_proj", "ffn_up"),
    "down": ("mlp.down_proj", "ffn_down"),
}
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

    def raw(self) -> Array:
        """A row of stored items for each row. A vector is one row."""
        item = np.dtype(PLAIN.get(self.type, "u1"))
        mapped = np.memmap(self.path, item, "r", self.offset, self.size // item.itemsize)
        return np.asarray(mapped).reshape(prod(self.shape[:-1]), -1)

    def floats(self, raw: Array) -> Array:
        if self.type == "BF16":
            return (raw.astype(np.uint32) << 16).view(np.float32)
        if self.type in PLAIN:
            return raw.astype(np.float32)
        from gguf import GGMLQuantizationType, dequantize

        return np.asarray(dequantize(raw, GGMLQuantizationType[self.type]))

    def quantised(self, values: Array) -> Array:
        return quantise(values, self.type)

    def rows(self, first: int, count: int) -> Tensor:
        each = self.size // self.shape[0]
        shape = count, self.shape[1]
        return replace(self, offset=self.offset + first * each, size=count * each, shape=shape)

    def pieces(self) -> list[slice]:
        rows, step = prod(self.shape[:-1]), max(1, _ENTRIES_AT_ONCE // self.shape[-1])
        return [slice(first, min(first + step, rows)) for first in range(0, rows, step)]

    def filled_rows(self) -> Iterator[tuple[Array, Array]]:
        """The numbers and values of rows, among them all that are not zero."""
        raw = self.raw()
        for piece in self.pieces():
            if len(rows := piece.start + np.flatnonzero(raw[piece].view(np.uint8).max(axis=1))):
                yield rows, self.floats(raw[rows])


@dataclass(frozen=True)
class Weights:
    path: Path
    tensors: dict[Key, Tensor]
    settings: dict[str, Any]  # config.json, or a GGUF file's metadata but for its tokenizer

    @property
    def is_gguf(self) -> bool:
        return self.path.is_file()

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
        if kind in ("q", "k") and self.settings.get("general.architecture") in ("llama", "deci"):
            return order.reshape(-1, 2, head_dim // 2).swapaxes(1, 2).ravel()
        return order


def open_weights(path: Path) -> Weights:
    try:
        settings, tensors = _gguf(path) if path.is_file() else _folder(path)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, SafetensorError) as error:
        fix = "a file is missing, cut off or damaged; fetch or build it again"
        raise GraftError(f"cannot read this model: {first_line(error)}", str(path), fix) from error
    scheme, found = path.is_file(), dict[Key, Tensor]()
    kinds = {names[scheme]: kind for kind, names in _KINDS.items()}
    for tensor in tensors:
        named = re.fullmatch(_NAMES[scheme], tensor.name)
        layer, stem, part = named.groups() if named else (None, tensor.name, "")
        key = Key(kinds.get(stem, f"`{stem}`"), None if layer is None else int(layer), part)
        is_fused = stem == "attn_qkv" and settings.get("general.architecture") == "openelm"
        for own, rows in _apart(key, tensor, settings) if is_fused else [(key, tensor)]:
            if found.setdefault(own, rows) is not rows:
                fix = "link the model again"
                raise GraftError(f"{tensor.name} is stored twice", str(path), fix)
    return Weights(path, found, settings)


def _apart(key: Key, tensor: Tensor, settings: dict[str, Any]) -> list[tuple[Key, Tensor]]:
    """The q, k and v in one matrix. If it cannot be that, it stays a tensor of no known kind."""
    heads: Any
    heads, size = (settings.get(f"openelm.attention.{n}") for n in ("head_count_kv", "key_length"))
    with suppress(LookupError, TypeError):
        keys = int((heads[key.layer or 0] if isinstance(heads, list) else heads) * size)
        if len(tensor.shape) == 2 and 0 < 2 * keys < tensor.shape[0]:
            queries = tensor.shape[0] - 2 * keys
            spans = {"q": (0, queries), "k": (queries, keys), "v": (queries + keys, keys)}
            return [(key._replace(kind=kind), tensor.rows(*span)) for kind, span in spans.items()]
    return [(key, tensor)]


def weight_files(folder: Path) -> list[Path]:
    if (single := folder / "model.safetensors").exists():
        return [single]
    index = json.loads((folder / "model.safetensors.index.json").read_bytes())
    return [folder / Path(shard).name for shard in sorted(set(index["weight_map"].values()))]


def _folder(folder: Path) -> tuple[dict[str, Any], list[Tensor]]:
    tensors = []
    for path in weight_files(folder):
        # The library checks the header, but gives NumPy no bfloat16.
        with safe_open(path, "numpy") as checked, open(path, "rb") as stream:
            header = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
            for name in checked.keys():  # noqa: SIM118
                (start, end), kind = header[name]["data_offsets"], header[name]["dtype"]
                shape = tuple(header[name]["shape"])
                if kind not in PLAIN or not 0 < len(shape) < 3 or start == end:
                    raise ValueError(f"{name} is no matrix or vector of F32, F16 or BF16")
                tensors.append(Tensor(name, path, stream.tell() + start, end - start, kind, shape))
    return dict(json.loads((folder / "config.json").read_bytes()).items()), tensors


def _gguf(path: Path) -> tuple[dict[str, Any], list[Tensor]]:
    from gguf import GGUFReader

    reader = GGUFReader(path)
    fields = {n: f.contents() for n, f in reader.fields.items() if not n.startswith("tokenizer.")}
    return fields, [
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
