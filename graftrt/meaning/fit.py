"""Fit what each word says for each answer, by kernel ridge regression. No gradient is taken.

A turn's score for an answer is `sum(evidence) / (sum(weight ** 2) + DAMPING)` over its words.
So whether it passes a threshold is linear in the mean of a table, which one head can take.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from graftcore.interpreter import Floats
from graftcore.programs import Likeness
from graftlang.phrases import plain_form
from graftrt.meaning.words import Indices, Words, background

MAX_LANES = 126  # with two more for the threshold, two heads of 64 hold them
DAMPING = 6.0
_COMMON = 0.01  # a word that is this share of all words counts half
_NEAR, _NEAR_SHARE = 0.3, 0.25  # a cosine above the first with an example's word is evidence too
_LEAST_THRESHOLD = 0.12
_MAX_SOLVES, _SOLVING_BUDGET = 10, 2e11
_WORDS_AT_ONCE = 2048


@dataclass(frozen=True)
class Lesson:
    """Answers are numbered through all programs. A text with the answer -1 is no request."""

    texts: list[str]
    answers: Indices
    heeded: Floats  # [texts, programs]: 0 where a text is no lesson for a program
    programs: Indices  # of each answer
    scopes: Sequence[Likeness]  # of each program

    @staticmethod
    def of(scopes: Sequence[Likeness]) -> Lesson:
        groups = [(number, some) for number, s in enumerate(scopes) for some in s.examples]
        taught: list[int] = []
        for scope in scopes:
            taught += [len(taught) + n for n in scope.stand_ins or range(len(scope.examples))]
        rows = [(text, n, -1) for n, (_, some) in zip(taught, groups, strict=True) for text in some]
        known = {plain_form(text) for text, _, _ in rows}
        others = [(text, -1, n) for n, scope in enumerate(scopes) for text in scope.others]
        others += [(text, -1, -1) for text in background()]
        rows += [row for row in others if plain_form(row[0]) not in known]
        texts, answers, owners = zip(*rows, strict=True)
        heeded = (np.array(owners)[:, None] < 0) | (np.array(owners)[:, None] == range(len(scopes)))
        programs = np.array([number for number, _ in groups])
        return Lesson([*texts], np.array(answers), heeded, programs, scopes)


class Fit:
    def __init__(self, words: Words, lesson: Lesson, bags: sparse.csr_array, rows: Indices) -> None:
        """Only these `rows` of the lesson, and of its `bags`, are looked at."""
        self._words, bags, answers = words, bags[rows], lesson.answers[rows]
        counts, is_example = bags.sum(axis=0), answers >= 0
        shares = (counts / counts.sum() + 0.1 / words.rarity) / 2
        self.weights = words.counts / (1 + shares / _COMMON)
        self._used = np.flatnonzero(counts * self.weights)
        features = sparse.csr_array(bags * self.weights / self._sizes(bags)[:, None])[:, self._used]
        targets = answers[:, None] == np.arange(len(lesson.programs))
        self._own = sparse.csr_array(sparse.csr_array(targets.T.astype(float)) @ features)
        cosines = words.cosines(self._used, self._used)
        kernel = features @ (features @ _sharpened(cosines)).T
        is_heeded = lesson.heeded[rows][:, lesson.programs]
        duals, left_out = _solve(kernel, targets, is_heeded)
        self._coefficients = features.T @ duals
        strongest = (_sharpened(cosines) @ self._coefficients).max(axis=0)
        self._nearness = _NEAR_SHARE * np.median(strongest[targets.any(axis=0)])
        left_out += features @ self._near(self._used, cosines)
        # [answers, lanes]. Scores go through fewer lanes than there are answers, if those are many.
        self.basis = _basis(left_out[is_example] + targets[is_example])
        self._coefficients = self._coefficients @ self.basis
        self.readout = (self.basis / np.maximum((self.basis**2).sum(axis=1, keepdims=True), 1e-3)).T
        is_ordinary = ~is_example & lesson.heeded[rows].all(axis=1)
        drag = self._drag(bags[np.flatnonzero(is_ordinary)])
        strays = (left_out[is_ordinary] @ self.basis @ self.readout).max(axis=1) - drag
        levels = [
            max(np.quantile(strays, 1 - s.stray_share), _LEAST_THRESHOLD * 2 * s.strictness)
            for s in lesson.scopes
        ]
        self.thresholds = np.round(levels, 3)[lesson.programs]

    @property
    def drag(self) -> float:
        """What each word counts against every answer, times its squared weight."""
        return float(self._nearness * _NEAR)

    def lanes(self, some: Indices) -> Floats:
        """[words, lanes]: their evidence."""
        parts = []
        for part in np.array_split(some, len(some) // _WORDS_AT_ONCE + 1):
            cosines = self._words.cosines(part, self._used)
            evidence = (
                _sharpened(cosines) @ self._coefficients + self._near(part, cosines) @ self.basis
            )
            parts.append(evidence * self.weights[part, None])
        return np.concatenate(parts)

    def leads(self, bags: sparse.csr_array) -> Floats:
        """[turns, answers]: each score less its threshold."""
        some = np.unique(bags.indices)
        scores = bags[:, some] @ self.lanes(some) @ self.readout / self._sizes(bags)[:, None]
        return np.asarray(scores - self._drag(bags)[:, None] - self.thresholds)

    def _sizes(self, bags: sparse.csr_array) -> Floats:
        return np.asarray(bags @ self.weights**2 + DAMPING)

    def _drag(self, bags: sparse.csr_array) -> Floats:
        return self.drag * (1 - DAMPING / self._sizes(bags))

    def _near(self, some: Indices, cosines: Floats) -> Floats:
        """[words, answers]: how near each word is to the nearest word of an answer's examples."""
        near = np.zeros((self._own.shape[0], len(some)))
        close = np.flatnonzero(cosines.max(axis=1) > _NEAR)
        by_word, ends = np.ascontiguousarray(cosines[close].T), self._own.indptr
        for answer in np.flatnonzero(np.diff(ends)):
            own = self._own.indices[ends[answer] : ends[answer + 1]]
            near[answer, close] = np.maximum(by_word[own].max(axis=0) - _NEAR, 0)
        return np.asarray(near.T * (self._nearness * self.weights[some, None]))


def _sharpened(cosines: Floats) -> Floats:
    """Words that are merely related count for less than synonyms."""
    return np.asarray(cosines * np.sqrt(np.abs(cosines)))


def _solve(kernel: Floats, targets: Floats, is_heeded: Floats) -> tuple[Floats, Floats]:
    """The dual weights, and each text's scores if it had been left out.

    A score that is past its target is no error, so that target is moved to it for the next solve.
    """
    ridge = max(float(np.diag(kernel).mean()), 1e-9)
    inverse = np.linalg.inv(kernel + ridge * np.eye(len(kernel)))
    goals = targets.astype(float)
    for _ in range(min(_MAX_SOLVES, int(_SOLVING_BUDGET / (inverse.size * goals.shape[1])))):
        scores = goals - ridge * (inverse @ goals)
        goals = np.where(
            targets, np.maximum(scores, 1), np.where(is_heeded, np.minimum(scores, 0), scores)
        )
    duals = inverse @ goals
    return duals, goals - duals / np.diag(inverse)[:, None]


def _basis(scores: Floats) -> Floats:
    """Eigenvectors would not repeat where answers are alike, so this starts from a fixed draw."""
    count = scores.shape[1]
    if count <= MAX_LANES:
        return np.eye(count)
    drawn = np.random.RandomState(0).standard_normal((count, MAX_LANES))
    centred = scores - scores.mean(axis=1, keepdims=True)
    spanned = centred.T @ (centred @ drawn)
    spanned += drawn * np.abs(spanned).mean() / 100
    return np.asarray(np.linalg.solve(np.linalg.cholesky(spanned.T @ spanned), spanned.T).T)
