"""Show each token the exact tokens before it. The lexer's window ignores letter case."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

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
        least: int = 0,
    ) -> None:
        """It knows the tokens of `keys` and `others`, and shows `flags` beside each."""
        self._code = code = Code(sorted({*others, *(token for key in keys for token in key)}))
        points = np.zeros((vocabulary, code.width), np.float32)
        points[list(code.points)] = list(code.points.values())
        own = wiring.several(stem, code.width, TRIT)
        for form, column in zip(own, points.T, strict=True):
            wiring.table(form.channels[0], column)
        own += flags
        places = range(1, max(least, *map(len, keys)) + 1)
        self._seen = [own, *(wiring.like(f"{stem}@{back}", own) for back in places)]
        heads = [Head(tuple(self._seen[back]), ((TRUE, back),)) for back in places]
        fetch = Fetch(f"{stem}s", At(MAX_KEY_TOKENS + 1), ((TRUE, 0),), tuple(own), heads)
        wiring.ops.append(fetch)
        soundness = Soundness(wiring, f"unfit for {stem}s")
        soundness.test_values(fetch)
        self._unfit = soundness.unfit

    def holds(self, key: Key, back: int) -> list[Linear]:
        """The conditions for `key` to end `back` tokens back."""
        tokens, width = enumerate(reversed(key), back), self._code.width
        return [self._code.matches(token, self._seen[place][:width]) for place, token in tokens]

    def flags(self, back: int) -> list[Linear]:
        return self._seen[back][self._code.width :]

    def silence_if_unfit(self, bank: Gates) -> None:
        bank.analog = True
        bank.neurons = [Neuron(n.gate - self._unfit, n.up, n.down, n.owners) for n in bank.neurons]
