"""Show each token the exact tokens before it. The lexer's window ignores letter case."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from copy import copy

import numpy as np

from graftcore.linear import TRUE, Linear
from graftcore.opcodes import At, Fetch, Head, Neuron
from graftcore.table import MAX_KEY_TOKENS, Key
from graftrt.codes import Code
from graftrt.soundness import Soundness
from graftrt.wiring import TRIT, Gates, Wiring

# Inside the host the norm is not known, so a row's gate must stay small where it is off.
ROW_WEIGHT = 3


class TokenWindow:
    def __init__(
        self,
        wiring: Wiring,
        stem: str,
        keys: Sequence[Key],
        vocabulary: int,
        others: Iterable[int] = (),
        flags: Sequence[Linear] = (),
    ) -> None:
        """It knows the tokens of `keys` and `others`, and shows `flags` beside each."""
        self._code = code = Code(sorted({*others, *(token for key in keys for token in key)}))
        points = np.zeros((vocabulary, code.width), np.float32)
        points[list(code.points)] = list(code.points.values())
        own = wiring.several(stem, code.width, TRIT)
        for form, column in zip(own, points.T, strict=True):
            wiring.table(form.channels[0], column)
        self._wiring, self._stem = wiring, stem
        self._seen, fetch = self._look(stem, [*own, *flags], max(map(len, keys)))
        soundness = Soundness(wiring, f"unfit for {stem}s")
        soundness.test_values(fetch)
        self._unfit = soundness.unfit

    def again(self, length: int) -> TokenWindow:
        """For a much later layer: to fetch them twice takes fewer columns than to keep them."""
        window, codes = copy(self), self._seen[0][: self._code.width]
        window._seen, _ = self._look(f"late {self._stem}", codes, length, late=True)
        return window

    def _look(
        self, stem: str, own: list[Linear], length: int, late: bool = False
    ) -> tuple[list[list[Linear]], Fetch]:
        places = range(1, length + 1)
        seen = [own, *(self._wiring.like(f"{stem}@{back}", own) for back in places)]
        heads = [Head(tuple(seen[back]), ((TRUE, back),)) for back in places]
        kernel = At(MAX_KEY_TOKENS + 1)
        fetch = Fetch(f"{stem}s", kernel, ((TRUE, 0),), tuple(own), heads, late=late)
        self._wiring.ops.append(fetch)
        return seen, fetch

    def holds(self, key: Key, back: int) -> list[Linear]:
        """The conditions for `key` to end `back` tokens back."""
        tokens, width = enumerate(reversed(key), back), self._code.width
        return [self._code.matches(token, self._seen[place][:width]) for place, token in tokens]

    def flags(self, back: int) -> list[Linear]:
        return self._seen[back][self._code.width :]

    def silence_if_unfit(self, bank: Gates) -> None:
        bank.analog = True
        bank.neurons = [Neuron(n.gate - self._unfit, n.up, n.down, n.owners) for n in bank.neurons]
