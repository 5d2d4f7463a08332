"""Tensors that are read or computed only when needed, and a writer that streams them."""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from pathlib import Path

import gguf
import torch
from safetensors import SafetensorError, safe_open

from graftcore.errors import GraftError, first_line
from graftcore.hashing import canonical_json, digest
from graftio.cli import progress

DTYPES = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Lazy:
    dtype: str  # as safetensors or GGUF names it
    shape: tuple[int, ...]
    load: Callable[[], torch.Tensor]  # of a quantised one, the bytes of each row

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_quantised(self) -> bool:
        return self.dtype not in DTYPES

    def floats(self) -> torch.Tensor:
        return self._floats(self.load())

    def float_rows(self) -> Iterator[torch.Tensor]:
        """A few thousand at a time."""
        return map(self._floats, self.load().split(_ROWS_AT_ONCE))

    def rows(self, numbers: Sequence[int]) -> Lazy:
        return Lazy(self.dtype, (len(numbers), *self.shape[1:]), lambda: self.load()[list(numbers)])

    def corner(self, shape: tuple[int, ...], dtype: str | None = None) -> Lazy:
        """The first rows and columns."""
        kind = dtype or self.dtype

        def load() -> torch.Tensor:
            part = self.load()[tuple(map(slice, self._as_loaded(shape)))]
            return part.to(DTYPES[kind]) if kind != self.dtype else part

        return Lazy(kind, shape, load)

    def padded(self, shape: tuple[int, ...], filler: int = 0) -> Lazy:
        """In every quantised type, a block of zero bytes is zeros."""

        def load() -> torch.Tensor:
            own = self.load()
            whole = torch.full(self._as_loaded(shape), filler, dtype=own.dtype)
            whole[tuple(map(slice, own.shape))] = own
            return whole

        return self if shape == self.shape else Lazy(self.dtype, shape, load)

    def changed(self, change: Callable[[torch.Tensor], torch.Tensor]) -> Lazy:
        """`change` gets a copy, which it may edit."""
        return Lazy(self.dtype, self.shape, lambda: change(self.load().clone()))

    def _as_loaded(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        if not self.is_quantised:
            return shape
        return tuple(gguf.quant_shape_to_byte_shape(shape, gguf.GGMLQuantizationType[self.dtype]))

    def _floats(self, loaded: torch.Tensor) -> torch.Tensor:
        if not self.is_quantised:
            return loaded.float()
        kind = gguf.GGMLQuantizationType[self.dtype]
        return torch.from_numpy(gguf.dequantize(loaded.contiguous().numpy(), kind))


Tensors = Mapping[str, Lazy]


def stacked(parts: Sequence[Lazy]) -> Lazy:
    """Row under row."""
    if len(parts) == 1:
        return parts[0]
    shape = sum(part.shape[0] for part in parts), *parts[0].shape[1:]
    return Lazy(parts[0].dtype, shape, lambda: torch.cat([part.load() for part in parts]))


def open_tensors(path: Path) -> dict[str, Lazy]:
    try:
        with safe_open(path, "pt") as file:
            slices = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
            found = {
                name: Lazy(part.get_dtype(), tuple(part.get_shape()), partial(_load, path, name))
                for name, part in slices.items()
            }
    except (OSError, SafetensorError) as error:
        raise GraftError(
            f"cannot read these weights: {first_line(error)}",
            str(path),
            "the file is missing, cut off or damaged; fetch or build it again",
        ) from error
    for name, tensor in found.items():
        if tensor.dtype not in DTYPES:
            raise GraftError(
                f"{name} is of type {tensor.dtype}; graft reads F32, F16 and BF16", str(path)
            )
    return found


def _load(path: Path, name: str) -> torch.Tensor:
    with safe_open(path, "pt") as file:  # opened anew, so that mapped pages do not pile up
        tensor: torch.Tensor = file.get_tensor(name)
        return tensor


def raw(tensor: torch.Tensor) -> memoryview:
    return tensor.contiguous().reshape(-1).view(torch.uint8).numpy().data


def tensor_digest(tensor: Lazy) -> str:
    content = hashlib.sha256(canonical_json([tensor.dtype, tensor.shape]).encode())
    content.update(raw(tensor.load()))
    return content.hexdigest()


def tensor_digests(tensors: Tensors) -> dict[str, str]:
    return {name: tensor_digest(tensors[name]) for name in progress(sorted(tensors), "hashing")}


def weights_digest(tensors: Tensors) -> str:
    """The identity of a model's weights, however they are sharded."""
    return digest(tensor_digests(tensors))


def write_tensors(path: Path, tensors: Tensors) -> None:
    """Write safetensors one tensor at a time; the library wants them all in memory."""
    names = sorted(tensors, key=lambda name: (-DTYPES[tensors[name].dtype].itemsize, name))
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    offset = 0
    for name in names:
        tensor = tensors[name]
        span = offset, offset + tensor.size * DTYPES[tensor.dtype].itemsize
        header[name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": span}
        offset = span[1]
    text = canonical_json(header).encode()
    text += b" " * (-len(text) % 8)
    with open(path, "wb") as stream:
        stream.write(struct.pack("<Q", len(text)) + text)
        for name in progress(names, "writing"):
            stream.write(raw(tensors[name].load().to(DTYPES[tensors[name].dtype])))
