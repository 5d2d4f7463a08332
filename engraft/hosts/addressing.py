"""Which rows of a native table a token reads: the hash of `qwen4_exp`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Addressing:
    multipliers: tuple[int, ...]  # for the token itself, the one before it, and so on
    sizes: tuple[int, ...]  # for each head: those of bigrams first, then those of trigrams
    offsets: tuple[int, ...]
    end_of_text: int

    @property
    def orders(self) -> list[int]:
        """How many tokens each head hashes."""
        per_order = len(self.sizes) // (len(self.multipliers) - 1)
        return [2 + head // per_order for head in range(len(self.sizes))]

    def rows(self, tokens: Sequence[int]) -> NDArray[np.int64]:
        """[tokens, heads]. End-of-text pads the text, and hides all that lies before it."""
        current = np.array(tokens, np.int64)
        earlier, cut = current, np.zeros(len(current), bool)
        hashes = [current * self.multipliers[0]]
        for multiplier in self.multipliers[1:]:
            earlier = np.append(self.end_of_text, earlier)[:-1]
            cut |= earlier == self.end_of_text
            hashes.append(hashes[-1] ^ np.where(cut, self.end_of_text, earlier) * multiplier)
        by_head = np.stack([hashes[order - 1] for order in self.orders], axis=1)
        return np.asarray(by_head % np.array(self.sizes) + np.array(self.offsets))
