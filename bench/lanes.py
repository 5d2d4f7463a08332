"""Write `engraft/fit/lanes.npz`, from which each word gets its lanes.

python -m bench.lanes engraft/fit/lanes.npz

One softmax regression tells the built-in relations, and other talk, from the sum of a wording's
words. A word takes its evidence from the like words that the wordings hold.
"""

from __future__ import annotations

import random
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import log_softmax

from engraft.corpora.relations import built_in
from engraft.corpora.rivals import FRAME, is_question, rivals
from engraft.fit.lanes import ENDINGS, MEANING_LANES, SMALL_WORDS, TOPICS
from graftcore.fact_table import LEVELS, Arrays
from graftcore.interpreter import Floats
from graftio.models.checkpoint import find_checkpoint
from graftrt.meaning.words import Words, words_of

_COMMON_WORDS, _BASIS_LEVELS = 3000, 63
_UNLIKE = 0.1  # words with a cosine below this lend each other nothing
_PADDING = (
    "I wonder|can you tell me|remind me|does anyone know|please|exactly|actually|currently|"
    "I would like to know|let me know|I need to find out|any idea|by the way|hey|again|really|"
    "I heard that|it is said that|we found that|reports show that|everyone knows that|of course|"
    "I checked, and|in fact|these days|mostly|officially|the name of|called|just|at first|"
    "her|his|their|its|he|she|they|it|test|fill it in|reply briefly|including|such as"
).split("|")
# Any sentence on a subject may start so.
_OPENINGS = "'s|was|is|has|had|was the|is the|has a|has the|has been|is not|was also".split("|")
_OPENING_WEIGHT = 12
_HELPERS = "that does did do has".split()
# The larger a feature, the less the ridge holds its weights back.
_SMALL_SIZE, _ENDING_SIZE, _BIAS_SIZE = 0.7, 0.5, 3.0
_RIDGE, _OTHER_WEIGHT, _STEPS = 0.3, 1.0, 200


def lanes(words: Words) -> Arrays:
    labels, texts = zip(*_padded(), strict=True)
    tokens = words.vocabulary.encode_all(texts)
    bags = words.bags(tokens) @ sparse.diags_array(words.counts * 1.0)
    asked = np.flatnonzero(bags.sum(axis=0))
    likeness = (words.cosines(np.arange(len(words.texts)), asked) - _UNLIKE).clip(0) / (1 - _UNLIKE)
    is_small = np.isin(words.texts, SMALL_WORDS + _HELPERS)
    likeness[is_small | ~words.counts] = likeness[:, is_small[asked]] = 0
    likeness[asked[is_small[asked]], is_small[asked]] = _SMALL_SIZE
    lasts = words.texts[words.of_token[[own[-1] for own in tokens]]]
    endings = np.array([np.isin(lasts, ending.split()) for ending in ENDINGS]).T
    kinds = np.eye(2)[[int(is_question(text)) for text in texts]]
    weights = _regression(
        np.hstack([bags @ likeness, endings * _ENDING_SIZE, kinds * _BIAS_SIZE]), labels
    )
    by_word, by_ending, biases = np.split(weights, [len(asked), -2])
    topics = likeness @ by_word
    # Only differences count, so each word is shifted until its strongest topic fits.
    topics -= np.maximum(np.median(topics, axis=1), topics.max(axis=1) - LEVELS)[:, None]
    levels = np.rint(topics).clip(-LEVELS, LEVELS).astype(np.int8)
    kept = levels.any(axis=1) & [len(text.split()) == 1 for text in words.texts]
    return {
        "basis": _basis(words, asked),
        "words": np.frombuffer("\n".join(words.texts[kept]).encode(), np.uint8),
        "topics": levels[kept],
        "endings": (by_ending * _ENDING_SIZE).round(2),
        "biases": (biases * _BIAS_SIZE).round(2),
    }


def _padded() -> Iterator[tuple[str, str]]:
    """Each wording, and again after words that ask for nothing, which so come to count little."""
    rng, frames = random.Random(0), [text for name, text in rivals() if name == FRAME]
    frames += [f" {text}" for text in _PADDING]
    for name, text in rivals():
        if name != FRAME:
            yield name, text
            yield name, rng.choice(frames) + text
    yield from [("", f" {text}") for text in _OPENINGS] * _OPENING_WEIGHT


def _regression(features: Floats, labels: Sequence[str]) -> Floats:
    """[features, topics]."""
    names, rows = ["", *built_in()], features.astype(np.float32)
    topics = np.array([names.index(name) if name in names else 0 for name in labels])
    wanted, heed = np.eye(TOPICS)[topics], np.where(topics, 1, _OTHER_WEIGHT)[:, None]

    def loss(flat: Floats) -> tuple[float, Floats]:
        logs = log_softmax(rows @ flat.reshape(-1, TOPICS).astype(np.float32), axis=1)
        slopes = rows.T @ ((np.exp(logs) - wanted) * heed).astype(np.float32)
        return _RIDGE / 2 * flat @ flat - np.sum(
            heed * wanted * logs
        ), slopes.ravel() + _RIDGE * flat

    start = np.zeros(rows.shape[1] * TOPICS)
    found = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": _STEPS})
    return np.asarray(found.x.reshape(-1, TOPICS))


def _basis(words: Words, asked: Any) -> Any:
    """The directions in which the words of questions differ most."""
    common = words.vectors(np.argsort(words.rarity)[:_COMMON_WORDS])
    rows = np.vstack([common, 2 * words.vectors(asked)])
    basis = np.linalg.eigh(rows.T @ rows)[1][:, ::-1][:, :MEANING_LANES]
    # Turned at random, so that a few levels suit every lane.
    basis = basis @ np.linalg.qr(np.random.default_rng(0).normal(size=[MEANING_LANES] * 2))[0]
    return np.rint(basis / np.abs(basis).max() * _BASIS_LEVELS).astype(np.int8)


if __name__ == "__main__":
    arrays: Any = lanes(words_of(find_checkpoint("smollm2-135m", weights=False).vocabulary))
    np.savez_compressed(sys.argv[1], **arrays)
