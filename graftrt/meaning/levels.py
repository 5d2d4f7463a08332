"""How high a score must be for an answer to be hedged, and to be stated."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from graftcore.interpreter import Floats
from graftrt.meaning.fit import Fit, Scored
from graftrt.meaning.keys import Counts, Keys, fits
from graftrt.meaning.lesson import NONE, Lesson, Topic
from graftrt.meaning.words import Indices

_COMPARED = 100  # examples of one answer
RIVALRY = 0.8  # what the leads of other answers count against a sure one
_LEAST_HEDGED = 0.11, 0.16  # the second in a sheet with several questions to an answer
# A few dozen near misses give a noisy level, so it counts for under half, beside a fixed part.
_NEAR_MISS_QUANTILE, _NEAR_MISS_SHARE, _FIXED_PART, _LEAST_LEVEL = 0.8, 0.45, 0.25, 0.12
_ONE_WORD_OFF = 0.49  # about the most that an example scores once its main word is another
# Examples that do not find each other cannot show which of their words matter. Nor can few answers.
_ENOUGH_AGREEMENT, _THIN_SPAN = 0.27, 0.12


@dataclass(frozen=True)
class Verdicts:
    rows: Indices  # of the lesson
    answers: Indices  # NONE where the host would speak
    certainty: Floats  # the score less its rivals' leads, or 0 if the keys do not fit


def _least(topic: Topic) -> float:
    """One shared word must not be enough for a hedge, and more examples give it more weight."""
    usual = np.median([len(own) for own in topic.likeness.examples]) if topic.answers else 1
    return float(np.interp(usual, [1, 4], _LEAST_HEDGED))


class Levels:
    """Each has a figure for each answer."""

    def __init__(self, lesson: Lesson, fit: Fit, keys: Keys, counts: Counts) -> None:
        self._lesson, self._keys, self._counts = lesson, keys, counts
        (wordings, strays), programs = fit.left_out(), lesson.programs
        scopes = [topic.likeness for topic in lesson.topics]
        best = strays.scores.max(axis=1)
        hedged = [
            max(np.quantile(best, 1 - scope.stray_share), _least(topic) * 2 * scope.strictness)
            for topic, scope in zip(lesson.topics, scopes, strict=True)
        ]
        self.hedged: Floats = np.round(hedged, 3)[programs]
        self.strays, self.wordings = self._judged(strays), self._judged(wordings)
        self.near_misses = self._judged(fit.near_misses())
        answers = lesson.answers[wordings.rows]
        own_scores, stated = wordings.scores[np.arange(len(answers)), answers], []
        for number, scope in enumerate(scopes):
            is_own = programs[lesson.answers[self.near_misses.rows]] == number
            misses = self.near_misses.certainty[is_own].tolist() or [0]
            level = max(float(np.quantile(misses, _NEAR_MISS_QUANTILE)), _LEAST_LEVEL)
            level = _FIXED_PART + _NEAR_MISS_SHARE * level
            agreement = np.mean(own_scores[programs[answers] == number].tolist() or [0])
            enough = _ENOUGH_AGREEMENT * (1 + 1 / len(scope.examples))
            level += np.clip((enough - agreement) / _THIN_SPAN, 0, 1) * max(
                _ONE_WORD_OFF - level, 0
            )
            stated.append(max(level * (0.5 + scope.strictness), hedged[number]))
        self.stated: Floats = np.round(stated, 3)[programs]

    def are_stated(self, verdicts: Verdicts) -> np.ndarray:
        return np.asarray(verdicts.certainty > self.stated[verdicts.answers])

    def _judged(self, scored: Scored) -> Verdicts:
        leads = np.maximum(scored.scores - self.hedged, 0)
        best, most = leads.argmax(axis=1), leads.max(axis=1)
        is_fit = np.zeros(len(best), bool)
        for place, (row, answer) in enumerate(zip(scored.rows, best.tolist(), strict=True)):
            others = [own for own in self._lesson.rows_of[answer][:_COMPARED] if own != row]
            is_fit[place] = fits(
                self._counts[row], self._keys.signatures(answer, self._counts[others])
            )
        certainty = self.hedged[best] + most - RIVALRY * (leads.sum(axis=1) - most)
        return Verdicts(
            scored.rows, np.where(most > 0, best, NONE), certainty * (is_fit & (most > 0))
        )
