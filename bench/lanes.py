"""Write `engraft/fit/lanes.npy`: the directions in which the words of questions differ most.

python -m bench.lanes engraft/fit/lanes.npy
"""

from __future__ import annotations

import sys

import numpy as np

from engraft.corpora.rivals import rivals
from engraft.fit.lanes import MEANING_LANES
from graftio.models.checkpoint import find_checkpoint
from graftrt.meaning.words import words_of

_COMMON_WORDS, _LEVELS = 3000, 63

if __name__ == "__main__":
    vocabulary = find_checkpoint("smollm2-135m", weights=False).vocabulary
    words = words_of(vocabulary)
    asked = np.unique(words.of_token[[t for _, text in rivals() for t in vocabulary.encode(text)]])
    rows = np.vstack(
        [words.vectors(np.argsort(words.rarity)[:_COMMON_WORDS]), 2 * words.vectors(asked)]
    )
    basis = np.linalg.eigh(rows.T @ rows)[1][:, ::-1][:, :MEANING_LANES]
    # Turned at random, so that a few levels suit every lane.
    basis = basis @ np.linalg.qr(np.random.default_rng(0).normal(size=[MEANING_LANES] * 2))[0]
    np.save(sys.argv[1], np.rint(basis / np.abs(basis).max() * _LEVELS).astype(np.int8))
