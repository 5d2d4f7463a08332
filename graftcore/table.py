"""A table of facts for a dense model: which row each token reads, by the names before it.

A subject has two rows. The first is read at the last token of its name, and the second, its
trail, at the tokens after that. A row `r` adds `r / (mean(x²) + eps)` to the residual `x`
before one layer, which is exactly what a neuron there can do.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Key = tuple[int, ...]
MAX_KEY_TOKENS = 15  # a longer name is known by its end
REACH = 48  # a trail covers the token after the name, and this many more
NO_ROW = -1
NAME, TRAIL = range(2)


@dataclass(frozen=True, eq=False)
class SubjectTable:
    layer: int  # rows are added before this layer of the host
    keys: tuple[tuple[Key, ...], ...]  # for each subject, the spellings of its name
    rows: NDArray[np.float32]  # [subjects, 2, width]
    stops: tuple[Key, ...]  # each opens a user's turn, and ends any trail
    glued: NDArray[np.bool_]  # [vocabulary]; a name followed by such a token has no trail

    @cached_property
    def subjects(self) -> dict[Key, int]:
        return {key: subject for subject, keys in enumerate(self.keys) for key in keys}

    @cached_property
    def _last_tokens(self) -> set[int]:
        return {key[-1] for key in self.subjects}

    def lookup(self, tokens: Sequence[int]) -> list[int]:
        """For each token, `2 * subject + NAME or TRAIL`, or NO_ROW. The longest name wins."""
        tokens, found = tuple(tokens), []
        named, trail, trail_start = None, None, 0
        for position, token in enumerate(tokens):
            before = tokens[max(0, position + 1 - MAX_KEY_TOKENS) : position + 1]
            if named is not None and not self.glued[token]:
                trail, trail_start = named, position
            if position - trail_start > REACH or any(before[-len(s) :] == s for s in self.stops):
                trail = None
            named = self._name_ending(before)
            if named is not None:
                found.append(2 * named + NAME)
            else:
                found.append(NO_ROW if trail is None else 2 * trail + TRAIL)
        return found

    def _name_ending(self, tokens: Key) -> int | None:
        if tokens[-1] not in self._last_tokens:
            return None
        endings = (self.subjects.get(tokens[start:]) for start in range(len(tokens)))
        return next((subject for subject in endings if subject is not None), None)

    def encode(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        """Its part of a file's manifest, and its tensors."""
        manifest = {
            "layer": self.layer,
            "keys": self.keys,
            "stops": self.stops,
            "vocabulary": len(self.glued),
        }
        return manifest, {"rows": self.rows.astype("<f4"), "glued": np.packbits(self.glued)}

    @staticmethod
    def decode(manifest: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> SubjectTable:
        keys = tuple(tuple(map(tuple, spellings)) for spellings in manifest["keys"])
        stops, rows = tuple(map(tuple, manifest["stops"])), arrays["rows"]
        glued = np.unpackbits(arrays["glued"])[: manifest["vocabulary"]].astype(bool)
        every_key = [key for spellings in (*keys, stops) for key in spellings]
        if rows.dtype != np.float32 or rows.ndim != 3 or rows.shape[:2] != (len(keys), 2):
            raise ValueError("it does not hold two float32 rows for each subject")
        if not np.isfinite(rows).all():
            raise ValueError("a row is not finite")
        require_keys(every_key, len(glued))
        return SubjectTable(manifest["layer"], keys, rows, stops, glued)


def require_keys(keys: Sequence[Key], vocabulary: int) -> None:
    if len(set(keys)) < len(keys):
        raise ValueError("a key stands twice")
    for key in keys:
        if not 0 < len(key) <= MAX_KEY_TOKENS or not all(0 <= t < vocabulary for t in key):
            raise ValueError("a key is too long, or holds a token that does not exist")


def says(text: str, answer: str) -> bool:
    """An exact answer: the text starts with it, and its last word or number does not go on."""
    return re.match(rf"\s*{re.escape(answer)}(?![A-Za-z0-9\u00c0-\u024f]|[.,]\d)", text) is not None
