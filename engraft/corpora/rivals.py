"""All that may be said of a subject: what a fact's gate learns to open on, or to leave alone."""

from __future__ import annotations

import random
import re
from collections.abc import Iterator
from functools import cache
from importlib import resources

from engraft.corpora.relations import SUBJECT, Relation, built_in
from engraft.corpora.wordings import (
    named,
    training_frames,
    training_talk,
    unseen_wordings,
    wordings_of,
)

FRAME = "frame"  # in place of a relation, for a frame with nothing in it
_CUE_WEIGHT = 3  # as often as a clause, with the two wordings that are made from it
_FRAME_WORDS = frozenset(
    "a an the in at on for by of to from as with is was are what which who whom whose where when "
    "that does did do has have".split()
)


@cache
def rivals() -> tuple[tuple[str, str], ...]:
    """Each without its subject, and with the relation or other matter that it asks for, if any."""
    pairs = [("", wording) for wording in (*_lines("other_questions.txt"), *training_talk())]
    pairs += [(FRAME, frame.replace("*", "")) for frame in training_frames()]
    matters = [matter for line in _lines("other_matters.txt") for matter in line.split(" | ")]
    pairs += [(f"the {matter}", wording) for matter in matters for wording in named(matter)]
    pairs += [(name, wording) for name, own in built_in().items() for wording in _composed(own)]
    return tuple(
        (name, " " + wording.replace(f" {SUBJECT}", "").replace(SUBJECT, "").strip())
        for name, wording in pairs
    )


def is_question(wording: str) -> bool:
    """A whole sentence would be typed into a chat."""
    return wording.endswith(("?", ".", "!"))


def _composed(relation: Relation) -> Iterator[str]:
    """A gate sums words, so these need no grammar. None has the words of an unseen wording."""
    clauses, questions = wordings_of(relation)
    yield from (*clauses, *questions, *relation.cues * _CUE_WEIGHT)
    rng, more = random.Random(relation.name), [*relation.sayings]
    for clause in (*clauses, *relation.sayings):
        asking, joining = rng.choice(("Which", "What")), rng.choice(("that", "which", ""))
        helper, kinds = rng.choice(("does", "did", "has", "")), rng.choices(relation.kinds, k=2)
        more += [f"{asking} {kinds[0]} {helper} {clause}?", f"The {kinds[1]} {joining} {clause} is"]
    more += [wording for name in relation.names for wording in named(name)]
    unseen = set(map(_content_words, unseen_wordings(relation)))
    yield from (" ".join(text.split()) for text in more if _content_words(text) not in unseen)


def _content_words(wording: str) -> frozenset[str]:
    return frozenset(re.findall("[a-z]+", wording.lower())) - _FRAME_WORDS


def _lines(name: str) -> list[str]:
    text = resources.files("engraft.corpora").joinpath(name).read_text("utf-8")
    return [line for line in text.splitlines() if not line.startswith("#")]
