"""Features of tokens that are first read in a late layer, and share a short code until then."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from graftcore.linear import TRUE, Linear, channel, total
from graftcore.opcodes import At, Fetch, Head
from graftrt.codes import Code
from graftrt.text.lexer import WINDOW, Feature, Lexer
from graftrt.wiring import TRIT

_BACK = 2  # tokens before this one at which they can be read


class Packed:
    """Its flags may hold noise. It comes before all that reads them, and is closed after."""

    def __init__(self, lexer: Lexer) -> None:
        self._lexer, self._wiring = lexer, lexer.wiring
        self._bank = lexer.wiring.gates("unpack features", late=True)
        self._fetch = Fetch("features", At(WINDOW), ((TRUE, 0),), (), [], late=True)
        lexer.wiring.ops.append(self._fetch)
        self._tables: dict[str, NDArray[np.bool_]] = {}

    def feature(self, name: str, test: Callable[[str], object]) -> Feature:
        return self.flag(name, [bool(text and test(text)) for text in self._lexer.vocabulary.texts])

    def flag(self, name: str, values: ArrayLike) -> Feature:
        self._tables[name] = np.asarray(values, bool)
        lanes = self._wiring.several(f"{name}@", _BACK + 1)
        return lanes.__getitem__

    def close(self) -> None:
        rows = np.array(list(self._tables.values())).T
        kinds, kind_of = np.unique(rows, axis=0, return_inverse=True)
        code = Code(range(len(kinds)))
        points = np.array([code.points[kind] for kind in range(len(kinds))])[kind_of]
        lanes = [self._lexer.flag(f"packed:{n}", own, TRIT)(0) for n, own in enumerate(points.T)]
        for number, kind in enumerate(kinds):
            flags = (flag for flag, is_on in zip(self._at(0), kind, strict=True) if is_on)
            self._bank.when([code.matches(number, lanes)], total(flags))
        self._fetch.values = self._at(0)
        self._fetch.heads = [Head(self._at(back), ((TRUE, back),)) for back in range(1, _BACK + 1)]

    def _at(self, back: int) -> tuple[Linear, ...]:
        return tuple(channel(f"{name}@:{back}") for name in self._tables)
