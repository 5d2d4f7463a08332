"""`.pleo`, the published format for rows of a native table."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from engraft.overlay import MAX_OVERLAY_BYTES
from graftcore.errors import GraftError
from graftio import files

_HEADER = struct.Struct("<4sII")  # the mark, the number of rows, their width
_MARK = b"PLEO"
Rows = Mapping[int, NDArray[np.float32]]


def pleo_bytes(rows: Rows, width: int) -> bytes:
    numbers = sorted(rows)
    if numbers and numbers[-1] >= 2**31:
        raise GraftError(f"a .pleo cannot hold the row number {numbers[-1]:,}")
    values = np.array([rows[number] for number in numbers], "<f4")
    header = _HEADER.pack(_MARK, len(numbers), width)
    return header + np.array(numbers, "<i4").tobytes() + values.tobytes()


def read_pleo(path: str | Path, table_rows: int, table_width: int) -> Rows:
    name, data = files.display_name(path), files.read_bytes(path, MAX_OVERLAY_BYTES)
    if len(data) < _HEADER.size or not data.startswith(_MARK):
        raise GraftError("this is not a .pleo: it does not start with PLEO", name)
    _, count, width = _HEADER.unpack_from(data)
    if len(data) != (size := _HEADER.size + 4 * count * (1 + width)):
        message = f"its {count:,} rows should take {size:,} bytes, and it has {len(data):,}"
        raise GraftError(message, name, "it is cut off or damaged; fetch it again")
    numbers = np.frombuffer(data, "<i4", count, _HEADER.size).tolist()
    values = np.frombuffer(data, "<f4", offset=_HEADER.size + 4 * count).reshape(count, width)
    if width != table_width or not all(0 <= number < table_rows for number in numbers):
        raise GraftError(
            f"its rows, which are {width} wide, do not all lie in this model's table "
            f"({table_rows:,} rows, {table_width} wide)",
            name,
            "pass the model that it was made for",
        )
    if not np.isfinite(values).all():
        raise GraftError("a row in it is not finite", name)
    rows = dict(zip(numbers, values, strict=True))
    for number, row in zip(numbers, values, strict=True):
        if not np.array_equal(rows[number], row):
            raise GraftError(f"it gives the row {number} twice, with different values", name)
    return rows
