"""A native model's n-gram table, left on disk and read a row at a time."""

from __future__ import annotations

import json
import re
import struct
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch

from graftcore.errors import GraftError
from graftio.models.tensors import DTYPES

TABLE = re.compile(r"layers\.(\d+)\.ple\.ple_embedding\.ngram_embedding\.(?:shard_(\d+)\.)?weight$")
_MAX_HEADER = 100 * 2**20
_ROWS_REMEMBERED = 200_000


@dataclass(frozen=True)
class Stored:
    """Where one tensor lies in a safetensors file."""

    path: Path
    dtype: str
    shape: tuple[int, ...]
    start: int
    end: int

    def read(self, offset: int = 0, size: int | None = None) -> bytearray:
        with open(self.path, "rb", buffering=0) as stream:
            stream.seek(self.start + offset)
            return bytearray(stream.read(self.end - self.start if size is None else size))


def stored_tensors(path: Path) -> dict[str, Stored]:
    """The library would map the whole file, which fails once that is larger than memory."""
    try:
        with open(path, "rb") as stream:
            (length,) = struct.unpack("<Q", stream.read(8))
            header = json.loads(stream.read(min(length, _MAX_HEADER)))
        header.pop("__metadata__", None)
        found = {
            name: Stored(
                path, e["dtype"], tuple(e["shape"]), *(8 + length + x for x in e["data_offsets"])
            )
            for name, e in header.items()
        }
        if max(tensor.end for tensor in found.values()) <= path.stat().st_size:
            return found
    except (OSError, struct.error, ValueError, KeyError, TypeError, AttributeError):
        pass
    fix = "the file is missing, cut off or damaged; fetch it again"
    raise GraftError("cannot read these weights", str(path), fix)


class DiskTable(torch.nn.Module):
    """Takes the place of the table's `nn.Embedding`."""

    def __init__(self, shards: Sequence[Stored], device: Any, dtype: torch.dtype) -> None:
        super().__init__()
        if any(shard.dtype not in DTYPES for shard in shards):
            message = f"its n-gram table is of type {shards[0].dtype}"
            raise GraftError(message, str(shards[0].path), "use the unquantised checkpoint")
        self._shards = shards
        self._starts = [0, *accumulate(shard.shape[0] for shard in shards)]
        self.num_embeddings, self.embedding_dim = self._starts[-1], shards[0].shape[1]
        self.weight = torch.empty(0, device=device, dtype=dtype)  # transformers asks where it is
        self._remembered: dict[int, torch.Tensor] = {}

    def read(self, numbers: Sequence[int]) -> torch.Tensor:
        """[numbers, width], in float32."""
        if len(self._remembered) > _ROWS_REMEMBERED:
            self._remembered.clear()
        for number in set(numbers) - self._remembered.keys():
            index = bisect_right(self._starts, number) - 1
            dtype = DTYPES[self._shards[index].dtype]
            size = self.embedding_dim * dtype.itemsize
            data = self._shards[index].read((number - self._starts[index]) * size, size)
            self._remembered[number] = torch.frombuffer(data, dtype=dtype).float()
        rows = [self._remembered[number] for number in numbers]
        return torch.stack(rows) if rows else torch.zeros(0, self.embedding_dim)

    def forward(self, numbers: torch.Tensor) -> torch.Tensor:
        distinct, places = numbers.unique(return_inverse=True)
        return self.read(distinct.tolist()).to(self.weight)[places]
