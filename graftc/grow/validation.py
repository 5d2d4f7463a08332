"""Estimate how a likeness will do, by what its fit would make of texts that it had not seen."""

from __future__ import annotations

from collections import Counter

import numpy as np

from graftfront.source import Source
from graftio.formats.sections import Confusion, CrossValidation, Outcomes
from graftio.models.vocabulary import Vocabulary
from graftrt.meaning.gate import gate_for
from graftrt.meaning.lesson import NONE, Topic
from graftrt.meaning.levels import Verdicts

_CONFUSIONS_KEPT = 100


def cross_validate(source: Source, vocabulary: Vocabulary) -> CrossValidation:
    """An answer with one example cannot be tried. Its row can still be mistaken for others."""
    gate = gate_for(vocabulary, (topic := Topic.of(source.program),))
    lesson, levels, wordings = gate.lesson, gate.levels, gate.levels.wordings
    sizes, meant = Counter(lesson.answers.tolist()), lesson.answers[wordings.rows]

    def outcomes(verdicts: Verdicts, among: np.ndarray) -> Outcomes:
        stated = among & levels.are_stated(verdicts)
        hedged = among & ~stated & (verdicts.answers != NONE) & bool(topic.likeness.hedge)
        missed = among & ~stated & ~hedged
        return {
            "stated": int(stated.sum()),
            "hedged": int(hedged.sum()),
            "missed": int(missed.sum()),
        }

    is_tried = np.array([sizes[answer] > 1 for answer in meant.tolist()], bool)
    right, wrong = (
        outcomes(wordings, is_tried & ((wordings.answers == meant) == x)) for x in (1, 0)
    )
    tried, found = (
        Counter(meant[own].tolist()) for own in (is_tried, is_tried & (wordings.answers == meant))
    )
    lines, firsts = (
        {row.question: row.where.line for row in source.rows},
        [g[0] for g in lesson.groups],
    )
    confused: list[Confusion] = [
        {
            "question": text,
            "line": lines.get(text, 0),
            "with": other,
            "with_line": lines.get(other, 0),
        }
        for at in np.argsort(-wordings.certainty, kind="stable")
        if is_tried[at] and wordings.answers[at] not in (NONE, meant[at])
        for text, other in [(lesson.texts[wordings.rows[at]], firsts[wordings.answers[at]])]
    ]
    strays = outcomes(levels.strays, np.ones(len(levels.strays.rows), bool))
    return {
        "wordings": {
            "stated": right["stated"],
            "hedged": right["hedged"],
            "stated_wrong": wrong["stated"],
            "hedged_wrong": wrong["hedged"],
            "missed": right["missed"] + wrong["missed"],
        },
        "near_misses": outcomes(
            levels.near_misses, np.full(len(levels.near_misses.rows), len(sizes) > 2)
        ),
        "answers": [
            {
                "example": firsts[n],
                "line": lines.get(firsts[n], 0),
                "tried": tried[n],
                "found": found[n],
            }
            for n in sorted(set(sizes) - {NONE})
        ],
        "strays": {"tried": len(levels.strays.rows), "fired": strays["stated"] + strays["hedged"]},
        "confused": confused[:_CONFUSIONS_KEPT],
        "pinned": len(gate.pins),
    }
