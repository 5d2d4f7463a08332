"""Store numbers in GGUF's quantised types with no error, where they are multiples of one scale."""

from __future__ import annotations

from typing import Any

import gguf
import numpy as np

from graftcore.k_quants import Bytes, pack_offset, pack_symmetric
from graftrt.envelope import LARGEST, SMALLEST

# Each type holds every whole number that is smaller than this, of either sign.
REACH = {
    "Q8_0": 128,
    "Q6_K": 32,
    "Q5_K": 16,
    "Q4_K": 8,
    "Q5_0": 16,
    "Q5_1": 16,
    "Q4_0": 8,
    "Q4_1": 8,
}
_FINEST = 2**24  # steps in 1; float16 holds nothing smaller
_ROWS_AT_ONCE = 8192


def block_of(kind: str) -> int:
    return int(gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]][0])


def exact_blocks(matrix: Any, kind: str = "Q8_0") -> Bytes | None:
    """Each block's scale is its greatest common divisor. None if the result would be inexact."""
    found = []
    for first in range(0, len(matrix), _ROWS_AT_ONCE):
        if (some := _encoded(matrix[first : first + _ROWS_AT_ONCE], kind)) is None:
            return None
        found.append(some)
    return np.concatenate(found)


def _encoded(matrix: Any, kind: str) -> Bytes | None:
    blocks = matrix.reshape(-1, block_of(kind))
    filled = np.flatnonzero(blocks.any(axis=1))
    values, stored = blocks[filled].astype(np.float64), gguf.GGMLQuantizationType[kind]
    result = np.zeros((len(blocks), gguf.GGML_QUANT_SIZES[stored][1]), np.uint8)
    if len(filled):
        if np.abs(values).max() > LARGEST:
            return None
        scales = np.gcd.reduce((values * _FINEST).astype(np.int64), axis=1)[:, None] / _FINEST
        if (scales < SMALLEST).any():  # some engines take a smaller float16 for zero
            return None
        pack = _in_sub_blocks if kind.endswith("K") else _plain
        result[filled] = pack((values / scales).astype(np.int32), scales.astype("<f2"), kind)
        if (gguf.dequantize(result[filled], stored) != values).any():
            return None
    return result.reshape(len(matrix), -1)


def _plain(levels: Any, scales: Any, kind: str) -> Any:
    if kind == "Q8_0":
        return np.hstack([scales.view(np.uint8), levels.clip(-127, 127).astype(np.uint8)])
    if kind.endswith("1"):
        low = levels.min(axis=1, keepdims=True)
        q, parts = (levels - low).astype(np.uint8), [scales, (low * scales).astype("<f2")]
    else:  # these reach one step further below zero than above, which a negative scale turns round
        q, parts = (REACH[kind] - levels).astype(np.uint8), [-scales]
    if kind.startswith("Q5"):
        parts.append(np.packbits(q >> 4, axis=1, bitorder="little"))
    return np.hstack([part.view(np.uint8) for part in (*parts, q[:, :16] & 15 | q[:, 16:] << 4)])


def _in_sub_blocks(levels: Any, unit: Any, kind: str) -> Any:
    """Each sub-block takes the smallest factor that brings its numbers within reach."""
    has_offset = kind != "Q6_K"
    parts = levels.reshape(-1, 32 if has_offset else 16)
    offsets = -parts.min(axis=1, initial=0) * has_offset
    parts = parts + offsets[:, None]
    sizes, common = np.abs(parts).max(axis=1), np.gcd.reduce(parts, axis=1)
    factors, top = np.ones(len(parts), np.int32), REACH[kind] * (1 + has_offset) - 1
    large = np.flatnonzero(sizes > top)
    for factor in range(63, 1, -1):
        factors[large[(common[large] % factor == 0) & (sizes[large] <= top * factor)]] = factor
    q, scales = parts // factors[:, None], factors.reshape(len(levels), -1)
    if not has_offset:
        return pack_symmetric(q, scales, unit)
    return pack_offset(q, scales, offsets.reshape(scales.shape), (unit, unit), int(kind[1]))
