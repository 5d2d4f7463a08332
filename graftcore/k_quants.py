"""Round matrices to GGUF's types, with the K-quants that the `gguf` package can only read.

The proof rounds the base again, so the result must be the same on every machine. All arithmetic
is therefore in float32, one element at a time, and sums run down the first axis in order.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

SUPER_BLOCK = 256
_AT_ONCE = 512  # super-blocks, which then stay in the cache
_STRETCHES = (0.0, 0.5, -0.5, 1.0)  # levels added to a block's range, for a fit to start from
_TINY = np.float32(1e-30)

Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]


def quantise(matrix: Floats, kind: str) -> Bytes:
    """Each row as blocks of the type, such as `Q8_0` or `Q4_K`."""
    if kind not in ("Q4_K", "Q5_K", "Q6_K"):
        import gguf

        return np.asarray(gguf.quantize(matrix, gguf.GGMLQuantizationType[kind]))
    blocks, bits = matrix.reshape(-1, SUPER_BLOCK), int(kind[1])

    def encoded(some: Floats) -> Bytes:
        return _symmetric(some) if bits == 6 else _offset(some, bits)

    zero = encoded(np.zeros((1, SUPER_BLOCK), np.float32))
    result, filled = np.repeat(zero, len(blocks), axis=0), np.flatnonzero(blocks.any(axis=1))
    for first in range(0, len(filled), _AT_ONCE):
        some = filled[first : first + _AT_ONCE]
        result[some] = encoded(blocks[some])
    return result.reshape(len(matrix), -1)


def _offset(blocks: Floats, bits: int) -> Bytes:
    """Q4_K and Q5_K: eight blocks of 32, each `scale * level - offset`, with both in 6 bits."""
    x, top = np.ascontiguousarray(blocks.reshape(-1, 32).T), 2**bits - 1
    low, mean = np.minimum(x.min(axis=0), 0), x.sum(axis=0) / 32
    span, centred, fits = x.max(axis=0) - low, x - mean, []
    for stretch in _STRETCHES:
        levels = _levels(x - low, span / (top + stretch), 0, top)
        middle = levels.sum(axis=0) / 32
        slope = (levels * centred).sum(axis=0)
        scale = _ratio(slope, (levels * levels).sum(axis=0) - 32 * middle * middle)
        fits.append((scale * slope, scale, np.maximum(scale * middle - mean, 0)))
    scale, offset = _best(fits)
    scale = np.where(scale > 0, scale, span / top)  # a block of equal numbers has no slope
    (scales, unit), (offsets, offset_unit) = (_in_units(own, 8, 63) for own in (scale, offset))
    scale, offset = (
        (n * u.astype(np.float32)).ravel() for n, u in ((scales, unit), (offsets, offset_unit))
    )
    levels = _levels(x + offset, scale, 0, top).T
    return pack_offset(levels, scales, offsets, (unit, offset_unit), bits)


def pack_offset(levels: Any, scales: Any, offsets: Any, units: tuple[Any, Any], bits: int) -> Bytes:
    """`units` are the float16s that the scales and the offsets count in."""
    q = levels.astype(np.uint8).reshape(-1, 8, 32)
    s, m = scales.astype(np.uint8), offsets.astype(np.uint8)
    parts = [*units, *(own[:, :4] | own[:, 4:] >> 4 << 6 for own in (s, m))]
    parts.append(s[:, 4:] & 15 | m[:, 4:] << 4)
    if bits == 5:
        parts.append(np.bitwise_or.reduce(q >> 4 << np.arange(8, dtype=np.uint8)[:, None], axis=1))
    return _joined([*parts, q[:, ::2] & 15 | q[:, 1::2] << 4])


def _symmetric(blocks: Floats) -> Bytes:
    """Q6_K: sixteen blocks of 16, each `scale * level` for levels from -32 to 31."""
    x, fits = np.ascontiguousarray(blocks.reshape(-1, 16).T), []
    low, high = x.min(axis=0), x.max(axis=0)
    for stretch in (*_STRETCHES, -1.0):
        levels = _levels(x, np.where(high > -low, high, low) / -(32 + stretch), -32, 31)
        slope = (levels * x).sum(axis=0)
        scale = _ratio(slope, (levels * levels).sum(axis=0))
        fits.append((scale * slope, scale))
    scales, unit = _in_units(_best(fits)[0], 16, 127)
    levels = _levels(x, (scales * unit.astype(np.float32)).ravel(), -32, 31)
    return pack_symmetric(levels.T, scales, unit)


def pack_symmetric(levels: Any, scales: Any, unit: Any) -> Bytes:
    q = (levels + 32).astype(np.uint8).reshape(-1, 2, 4, 32)
    upper = np.bitwise_or.reduce(q >> 4 << np.arange(0, 8, 2, dtype=np.uint8)[:, None], axis=2)
    return _joined([q[:, :, :2] & 15 | q[:, :, 2:] << 4, upper, scales.astype(np.int8), unit])


def _ratio(above: Floats, below: Floats) -> Floats:
    """Zero over zero is zero."""
    return np.divide(above, below, out=np.zeros_like(above), where=np.abs(below) > _TINY)


def _levels(x: Floats, scale: Floats, low: int, high: int) -> Floats:
    levels: Floats = x * _ratio(np.ones_like(scale), scale)
    return np.clip(np.rint(levels, out=levels), low, high, out=levels)


def _best(fits: list[Any]) -> Floats:
    """Of least-squares fits that each start with how much they explain, the rest of the best."""
    table = np.array(fits)
    return np.asarray(np.take_along_axis(table, table[:, 0].argmax(axis=0)[None, None], 0)[0, 1:])


def _in_units(values: Floats, count: int, most: int) -> tuple[Floats, NDArray[np.float16]]:
    """Each `count` of them as whole multiples of one float16."""
    rows = values.reshape(-1, count)
    unit = (np.abs(rows).max(axis=1, keepdims=True) / most).astype("<f2")
    return _levels(rows, unit.astype(np.float32), -most, most), unit


def _joined(parts: list[Any]) -> Bytes:
    rows = (np.ascontiguousarray(part).reshape(len(part), -1) for part in parts)
    return np.hstack([row.view(np.uint8) for row in rows])
