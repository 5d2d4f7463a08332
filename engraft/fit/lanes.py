"""Give each token the small vector by which a gate reads it.

Its lanes are: what the word means; its evidence for other talk, and for each built-in
relation; which small word it is; a question mark; and which ending it is.
"""

from __future__ import annotations

import hashlib
import re
from functools import cache
from importlib import resources

import numpy as np
from numpy.typing import NDArray

from engraft.corpora.names import shortest
from engraft.corpora.relations import built_in
from graftcore import fact_table
from graftcore.fact_table import LANES, LEVELS, MARK_LANE, SUMMED, Arrays, Reading
from graftio.models.vocabulary import Vocabulary, is_word
from graftrt.meaning.words import words_of

# These tell "works for" from "works as", so each has a lane of its own.
ASKING_WORDS = "who where when".split()
SMALL_WORDS = "a an the in at on for by of to from as with is was about what which how why".split()
SMALL_WORDS += ASKING_WORDS
TOPICS = 1 + len(built_in())
MEANING_LANES = MARK_LANE - len(SMALL_WORDS) - TOPICS
# The last word says what kind of answer is due: "is a" wants a trade, and "works for" a firm.
ENDINGS = "is was|:|in at|of|a an|the|by|for|on|to|as|from".split("|")
_LENGTH = 13  # of a word's meaning
_MAX_ABBREVIATION = 3
# An answer does not come straight after these: "was born" goes on with "in".
_UNFINISHED = frozenset(
    """, and but who which born died located situated based headquartered employed lives lived
    resides works worked belongs originated originates comes hails aired premiered native citizen
    member known owned produced manufactured written""".split()
)


@cache
def trained() -> Arrays:
    """What `bench.lanes` wrote. A level of a topic is one nat."""
    with resources.files("engraft.fit").joinpath("lanes.npz").open("rb") as stream:
        return dict(np.load(stream, allow_pickle=False))


def reading_of(vocabulary: Vocabulary) -> Reading:
    """In whole numbers throughout, so that overlays from two machines can be merged."""
    words = words_of(vocabulary)
    basis = trained()["basis"]
    meanings = (words.vectors(np.arange(len(words.texts))) @ basis.astype(np.float32)).astype(float)
    vectors = np.zeros((len(words.texts), LANES), np.int8)
    for place, text in enumerate(words.texts):
        if text.startswith("byte ") or (words.counts[place] and not text.isascii()):
            meanings[place] = _drawn(text)
    lengths = np.sqrt(np.maximum((meanings**2).sum(axis=1, keepdims=True), 1))
    vectors[:, :MEANING_LANES] = np.rint(meanings / lengths * _LENGTH).clip(-LEVELS, LEVELS)
    vectors[~words.counts | np.isin(words.texts, [*SMALL_WORDS, *"0123456789"])] = 0
    places = {word: row for row, word in enumerate(trained()["words"].tobytes().decode().split())}
    known = np.array([places.get(text, -1) for text in words.texts])
    vectors[known >= 0, MEANING_LANES : MEANING_LANES + TOPICS] = trained()["topics"][
        known[known >= 0]
    ]
    for lane, word in enumerate(SMALL_WORDS, MEANING_LANES + TOPICS):
        vectors[words.texts == word, lane] = LEVELS
    vectors[:, MARK_LANE] = [bool(re.search("[?？]", text)) for text in words.texts]
    for lane, ending in enumerate(ENDINGS, SUMMED):
        vectors[np.isin(words.texts, ending.split()), lane] = LEVELS
    distinct, rows = np.unique(vectors, axis=0, return_inverse=True)
    kinds = np.array(list(map(_kind, vocabulary.texts)), np.uint8)
    own = rows.reshape(-1)[words.of_token].astype(np.int32)
    return Reading(shortest(vocabulary.markers.answer), kinds, own, distinct)


def _drawn(text: str) -> NDArray[np.float64]:
    """A word of another script is like itself alone."""
    digest = np.frombuffer(hashlib.sha256(text.encode(errors="replace")).digest(), np.uint8)
    return np.unpackbits(digest)[:MEANING_LANES] * 2.0 - 1


def _kind(text: str) -> int:
    word = text.strip()
    tests = {
        fact_table.GLUED: text and is_word(text[0]),
        fact_table.OPEN: text and is_word(text[-1]),
        fact_table.WAITS: word in _UNFINISHED,
        fact_table.BREAK: re.search("[.?!\n]", text),
        fact_table.SHORT: word.isdigit() or (word.istitle() and len(word) <= _MAX_ABBREVIATION),
    }
    return sum(bit for bit, holds in tests.items() if holds)
