"""Small corpora and overlays for the tests of engraft."""

from dataclasses import replace

import numpy as np

from engraft import api
from engraft.corpora.corpus import corpus_from
from engraft.corpora.facts import record
from engraft.fit.examples import lessons
from graftcore.errors import Location

# A small random model can tell two facts apart only if the relation is the last token.
FRAMES = [
    ("train", "statement", "So {1} has the {0}"),
    ("test", "cloze", "And {1} has one {0}"),
]
FACTS = [("Ada Quill", "age", "model"), ("Ada Quill", "year", "water"), ("Bo Tarn", "age", "value")]
QUICK = api.Settings(layer=0, rate=0.3, keep=0, min_epochs=60, max_epochs=60, keys="subject")


def small_corpus(facts=FACTS):
    rows = [
        {
            "split": split,
            "family": family,
            "subject": s,
            "relation": r,
            "answer": a,
            "prompt": frame.format(r, s),
        }
        for s, r, a in facts
        for split, family, frame in FRAMES
    ]
    return corpus_from([record(row, Location("facts", line)) for line, row in enumerate(rows, 1)])


def random_overlay(host, subjects, layer=1, seed=0):
    """Rows that change what a tiny model says, with no descent."""
    corpus, settings = (
        small_corpus([(s, "age", "model") for s in subjects]),
        api.Settings(layer=layer, keys="subject"),
    )
    empty = api.Overlay(host.target(settings), (), api.Corpus(()), settings)
    entries = host.untaught(
        corpus, lessons(corpus, host.files.vocabulary, empty.target), empty
    ).values()
    rng = np.random.default_rng(seed)
    filled = [replace(e, rows=rng.normal(size=e.rows.shape).astype(np.float32)) for e in entries]
    return replace(empty, entries=tuple(filled), corpus=corpus)
