"""How alike a model's tokens are in meaning, and what ordinary requests look like."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from importlib import resources

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from graftcore.interpreter import Floats
from graftio.models.vocabulary import Tokens, Vocabulary, user_turn

Indices = NDArray[np.int64]
_BYTE_TOKENS = 256  # after these, a tokenizer numbers its tokens from the commonest on


@cache
def background(name: str = "background.txt") -> tuple[str, ...]:
    """Model-written requests on all kinds of things."""
    return tuple(resources.files("graftrt.meaning").joinpath(name).read_text("utf-8").splitlines())


@cache
def _table() -> tuple[dict[str, int], NDArray[np.float32]]:
    """Coordinates are small whole numbers, so that their products are the same on any processor."""
    with resources.files("graftrt.meaning").joinpath("words.npz").open("rb") as stream:
        arrays = np.load(stream, allow_pickle=False)
        words, (high, low) = (
            arrays["words"].tobytes().decode(),
            np.unpackbits(arrays["bits"], axis=-1),
        )
    vectors = np.zeros((len(high) + 1, high.shape[1]), np.float32)  # the last is for unknown words
    vectors[:-1] = (4 * high + 2 * low).astype(np.int8) - 3
    return {word: row for row, word in enumerate(words.split("\n"))}, vectors


class Words:
    """Tokens that differ only in letter case or spacing are one word."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary, (rows, self._vectors) = vocabulary, _table()
        first, second = (self._prompts([text])[0] for text in ("a", "7?"))
        pairs = enumerate(zip(reversed(first), reversed(second), strict=False))
        self.tail = first[len(first) - next(n for n, (a, b) in pairs if a != b) :]
        keys = [text.strip().casefold().replace("’", "'") for text in vocabulary.texts]
        # A character that is split into bytes still tells words apart.
        keys = [f"byte {token}" if "\ufffd" in key else key for token, key in enumerate(keys)]
        for token in (*self.tail, *(marker[-1] for marker in vocabulary.markers.user)):
            keys[token] = ""
        self.texts, starts, self.of_token = np.unique(np.array(keys, dtype=object), True, True)
        self.counts = np.array([any(map(str.isalnum, text)) for text in self.texts])
        self.rarity = np.where(starts > _BYTE_TOKENS, np.maximum(starts - 230, 10), np.inf)
        self._rows = np.array([rows.get(text, -1) for text in self.texts])
        self._lengths = np.sqrt(np.maximum((self._vectors**2).sum(axis=1), 1).astype(float))

    def turns(self, texts: Sequence[str]) -> list[tuple[Tokens, Tokens]]:
        """The header of a user's turn with each text, and all that follows it in the prompt."""
        headers, found = self.vocabulary.markers.user, []
        for prompt in self._prompts(texts):
            start, header = next(
                (end, header)
                for end in range(len(prompt), 0, -1)
                for header in sorted(headers, key=len)
                if prompt[max(0, end - len(header)) : end] == header
            )
            found.append((header, prompt[start:]))
        return found

    def bags(self, turns: Sequence[Tokens]) -> sparse.csr_array:
        """[turns, words]: how often each stands in each."""
        words = self.of_token[[token for turn in turns for token in turn]]
        rows = np.repeat(np.arange(len(turns)), [len(turn) for turn in turns])
        return sparse.csr_array((np.ones(len(words)), (rows, words)), (len(turns), len(self.texts)))

    def vectors(self, some: Indices) -> NDArray[np.float32]:
        """Zeros for a word that the table lacks."""
        return np.asarray(self._vectors[self._rows[some]])

    def cosines(self, some: Indices, others: Indices) -> Floats:
        """A word that the table lacks is like itself alone."""
        a, b = self._rows[some], self._rows[others]
        cosines = (self.vectors(some) @ self.vectors(others).T) / self._lengths[a, None]
        cosines /= self._lengths[b]
        cosines[some[:, None] == others] = 1
        return np.asarray(cosines)

    def _prompts(self, texts: Sequence[str]) -> list[Tokens]:
        prompts = self.vocabulary.tokens_of_all([user_turn(text) for text in texts])
        return list(map(self.vocabulary.up_to_header, prompts))


@cache
def words_of(vocabulary: Vocabulary) -> Words:
    return Words(vocabulary)
