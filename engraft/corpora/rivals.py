"""What else may be said of a subject: the wordings that a fact's gate learns to leave alone."""

from __future__ import annotations

from functools import cache
from importlib import resources

from engraft.corpora.relations import SUBJECT, built_in
from engraft.corpora.wordings import training_talk, training_wordings


@cache
def rivals() -> tuple[tuple[str, str], ...]:
    """Each without its subject, and with the built-in relation that it asks for, if any.

    No wording of the test split is among them.
    """
    text = resources.files("engraft.corpora").joinpath("other_questions.txt").read_text("utf-8")
    talk = [*(line for line in text.splitlines() if not line.startswith("#")), *training_talk()]
    pairs = [("", wording) for wording in talk]
    pairs += [
        (n, wording)
        for n, own in built_in().items()
        for wording in (*training_wordings(own), *own.cues)
    ]
    return tuple(
        (name, " " + wording.replace(f" {SUBJECT}", "").replace(SUBJECT, "").strip())
        for name, wording in pairs
    )
