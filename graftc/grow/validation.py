"""Estimate how a likeness will do on other wordings, by fitting it without some of its texts."""

from __future__ import annotations

from collections import Counter

import numpy as np

from graftfront.source import Source
from graftio.formats.sections import Confusion, CrossValidation
from graftio.models.vocabulary import Vocabulary
from graftrt.meaning.fit import Fit
from graftrt.meaning.gate import NONE, gate_for, scope_of

FOLDS = 5
_LARGE = 2500  # texts, past which one fold has to do
_CONFUSIONS_KEPT = 100


def cross_validate(source: Source, vocabulary: Vocabulary) -> CrossValidation:
    """An answer with one example cannot be tried. Its row can still be mistaken for others."""
    gate = gate_for(vocabulary, (scope_of(source.program),))
    lesson, answers = gate.lesson, gate.lesson.answers
    sizes = Counter(answers.tolist())
    is_held = np.array([answer == NONE or sizes[answer] > 1 for answer in answers])
    folds = np.where(is_held, np.arange(len(answers)) % FOLDS, -1)
    said: dict[int, int] = {}
    for fold in range(FOLDS if len(answers) <= _LARGE else 1):
        held = np.flatnonzero(folds == fold)
        leads = Fit(gate.words, lesson, gate.bags, np.flatnonzero(folds != fold)).leads(
            gate.bags[held]
        )
        chosen = np.where(leads.max(axis=1) > 0, leads.argmax(axis=1), NONE)
        said |= dict(zip(held.tolist(), chosen.tolist(), strict=True))
    tried = Counter(int(answers[row]) for row in said)
    right = Counter(answer for row, answer in said.items() if answer == answers[row])
    lines = {row.question: row.where.line for row in source.rows}
    first = dict(zip(reversed(answers.tolist()), reversed(lesson.texts), strict=True))
    confused: list[Confusion] = [
        {
            "question": text,
            "line": lines.get(text, 0),
            "with": other,
            "with_line": lines.get(other, 0),
        }
        for row, answer in sorted(said.items())
        if NONE not in (answer, answers[row]) and answer != answers[row]
        for text, other in [(lesson.texts[row], first.get(answer, ""))]
    ]
    return {
        "answers": [
            {"example": first[answer], "tried": tried[answer], "found": right[answer]}
            for answer in sorted(set(sizes) - {NONE})
        ],
        "strays": {"tried": tried[NONE], "fired": tried[NONE] - right[NONE]},
        "confused": confused[:_CONFUSIONS_KEPT],
        "pinned": len(gate.pins),
    }
