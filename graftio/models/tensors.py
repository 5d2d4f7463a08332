"""Tensors that are read or computed only when needed, and a writer that streams them."""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from math import prod
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open

from graftcore.errors import GraftError, first_line
from graftcore.hashing import canonical_json, digest
from graftio.cli import progress

DTYPES = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}


@dataclass(frozen=True)
class Lazy:
    dtype: str  # as safetensors names it
    shape: tuple[int, ...]
    load: Callable[[], torch.Tensor]

    @property
    def size(self) -> int:
        return prod(self.shape)

    def corner(self, shape: tuple[int, ...], dtype: str | None = None) -> Lazy:
        """The first rows and columns."""
        kind = dtype or self.dtype
        return Lazy(kind, shape, lambda: self.load()[tuple(map(slice, shape))].to(DTYPES[kind]))

    def changed(self, change: Callable[[torch.Tensor], torch.Tensor]) -> Lazy:
        """`change` gets a copy, which it may edit."""
        return Lazy(self.dtype, self.shape, lambda: change(self.load().clone()))


Tensors = Mapping[str, Lazy]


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
