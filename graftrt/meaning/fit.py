"""Fit what each word says for each answer, by kernel ridge regression. No gradient is taken.

A turn's score for an answer is `sum(evidence) / (sum(weight ** 2) + DAMPING)` over its words.
So whether it passes a threshold is linear in the mean of a table, which one head can take.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg import cholesky, solve_triangular

from graftcore.interpreter import Floats
from graftrt.meaning.keys import Counts
from graftrt.meaning.lesson import NONE, Lesson
from graftrt.meaning.words import Indices, Words

MAX_LANES = 112  # with those for keys and thresholds, two heads of 64 hold them
DAMPING = 6.0
_COMMON = 0.01  # a word that is this share of all words counts half
_RIDGE, _JITTER = 0.25, 1e-3  # as shares of a text's likeness to itself
_SYNONYMS = 0.3  # how much less a merely related word counts
_NEAR, _SHUNNED = 0.08, 0.2  # a near miss that scores above the first is aimed this far below 0
_KEY_WEIGHT = 1.1
_ANSWER_WORDS = 10  # an answer's rarest words are one more example
_MAX_BASIS = 1400  # texts that span the fit, so that more cost time only in proportion
_SOLVES, _MAX_SOLVED = 20, 3e5
_MAX_TRIED, _FOLDS, _ANSWER_FOLDS = 2000, 5, 8
_WORDS_AT_ONCE = 2048


@dataclass(frozen=True)
class Scored:
    """Examples or strays, as a fit that had not seen them would take them."""

    rows: Indices  # of the lesson
    scores: Floats  # [rows, answers]


class Fit:
    def __init__(self, words: Words, lesson: Lesson, bags: sparse.csr_array, bits: Counts) -> None:
        """`bags` and `bits` are those of the lesson's texts."""
        self._words, self._lesson, count = words, lesson, len(lesson.programs)
        counts = bags.sum(axis=0)
        shares = (counts / counts.sum() + 0.1 / words.rarity) / 2
        self.weights = words.counts / (1 + shares / _COMMON)
        self._bags = bags = sparse.vstack([bags, self._gists()], format="csr")
        self._answers = answers = np.append(lesson.answers, [*lesson.said]).astype(int)
        rows = np.flatnonzero(answers != NONE)

        shares = sparse.csr_array(bags * self.weights / self.sizes(bags)[:, None])
        keyed = np.zeros((len(answers), bits.shape[1]))
        keyed[: len(bits)] = bits * _KEY_WEIGHT / self.sizes(bags)[: len(bits), None]
        spanning = np.append(
            _spread(rows, _MAX_BASIS // 2),
            _spread(np.flatnonzero(answers == NONE), _MAX_BASIS // 2),
        )
        self._used = np.unique(shares[spanning].indices)
        own, present = shares[spanning][:, self._used], np.unique(shares.indices)
        kernel = keyed @ keyed[spanning].T
        for part in _parts(present):
            kernel += shares[:, part] @ (own @ self._alike(part).T).T
        self._hat, to_duals = _whitened(kernel, spanning)

        self._targets = sparse.csr_array(
            (np.ones(len(rows)), (rows, answers[rows])), (len(answers), count)
        )
        self._solution = self._solved(np.zeros(len(answers), bool))
        # [answers, lanes]. Scores go through fewer lanes than there are answers, if those are many.
        self._basis = basis = _basis(self._hat, self._solution)
        self.readout = (basis / np.maximum((basis**2).sum(axis=1, keepdims=True), 1e-3)).T
        self._coefficients = own.T @ (to_duals @ (self._solution @ basis))
        self.key_readout = _KEY_WEIGHT * (keyed[spanning].T @ to_duals) @ self._solution
        self._keyed = keyed / _KEY_WEIGHT

    def sizes(self, bags: sparse.csr_array) -> Floats:
        return np.asarray(bags @ self.weights**2 + DAMPING)

    def lanes(self, some: Indices) -> Floats:
        """[words, lanes]: their evidence."""
        evidence = [self._alike(part) @ self._coefficients for part in _parts(some)]
        return np.asarray(np.concatenate(evidence) * self.weights[some, None])

    def left_out(self) -> list[Scored]:
        """Examples, each with the rest of its answer's to go by; and strays."""
        lesson, folds = self._lesson, np.full(len(self._answers), NONE)
        examples = _spread(np.flatnonzero(lesson.answers != NONE), _MAX_TRIED)
        # An answer's rows lie together, so they fall into different folds.
        examples = examples[np.argsort(lesson.answers[examples], kind="stable")]
        for rows in (examples, lesson.strays):
            folds[rows] = np.arange(len(rows)) % _FOLDS
        return self._tried(folds, examples, lesson.strays)

    def near_misses(self) -> Scored:
        """Examples, had their answers not been in the link."""
        rows = _spread(np.flatnonzero(self._lesson.answers != NONE), _MAX_TRIED)
        folds = np.where(self._answers == NONE, NONE, self._answers % _ANSWER_FOLDS)
        return self._tried(folds, rows)[0]

    def _tried(self, folds: Indices, *groups: Indices) -> list[Scored]:
        """Each row is scored by a fit that lacks its fold."""
        found = [Scored(rows, np.zeros((len(rows), self._targets.shape[1]))) for rows in groups]
        for fold in np.unique(folds[folds != NONE]):
            solution = self._solved(folds == fold)
            for own in found:
                rows = own.rows[is_held := folds[own.rows] == fold]
                own.scores[is_held] = self._narrowed(rows, self._hat[rows] @ solution)
        return found

    def _narrowed(self, rows: Indices, scores: Floats) -> Floats:
        """As the lanes give them."""
        keyed = self._keyed[rows] @ self.key_readout
        return np.asarray((scores - keyed) @ self._basis @ self.readout + keyed)

    def _gists(self) -> sparse.csr_array:
        """A bag for each answer of a sheet, of the words that the other answers have least."""
        spoken = self._words.bags(self._words.vocabulary.encode_all([*self._lesson.said.values()]))
        spread, ends = np.bincount(spoken.indices, minlength=spoken.shape[1]), spoken.indptr
        for first, end in zip(ends, ends[1:], strict=False):
            own = spoken.indices[first:end]
            ranks = np.argsort(np.argsort(-self.weights[own] / np.sqrt(spread[own]), kind="stable"))
            spoken.data[first:end] = (ranks < _ANSWER_WORDS) & (self.weights[own] > 0.5)
        spoken.eliminate_zeros()
        return spoken

    def _alike(self, some: Indices) -> Floats:
        cosines = self._words.cosines(some, self._used)
        return np.asarray(cosines * (1 - _SYNONYMS + _SYNONYMS * cosines))

    def _solved(self, is_held: NDArray[np.bool_]) -> Floats:
        """What `_hat` takes to scores, without the rows that are held out."""
        held, kept = self._hat[is_held], np.flatnonzero(~is_held)
        without = np.linalg.inv(np.eye(held.shape[1]) - held.T @ held) if len(held) else None
        hat, targets, lesson = self._hat[kept], self._targets[kept], self._lesson

        def solve(goals: Floats | sparse.csr_array) -> Floats:
            return np.asarray((goals.T @ hat).T if without is None else without @ (goals.T @ hat).T)

        solution = solve(targets)
        if np.prod(targets.shape) > _MAX_SOLVED:
            return solution
        shunners = np.append(lesson.shunners, [NONE] * len(lesson.said))[kept, None]
        is_near = (self._answers[kept] == NONE) & ~np.isin(kept, lesson.strays)
        most = np.where((shunners == NONE) | (shunners == lesson.programs), 0, np.inf)
        most -= _SHUNNED * (is_near[:, None] & (hat @ solution > _NEAR))
        # A score that is past its target is no error, so that target is moved to it.
        for is_wanted in [targets.toarray() > 0] * _SOLVES:
            scores = hat @ solution
            solution = solve(np.where(is_wanted, np.maximum(scores, 1), np.minimum(scores, most)))
        return solution


def _parts(some: Indices) -> Iterator[Indices]:
    yield from np.array_split(some, len(some) // _WORDS_AT_ONCE + 1)


def _spread(rows: Indices, most: int) -> Indices:
    """So many of them, from all over."""
    return np.sort(np.random.RandomState(0).permutation(rows)[:most])


def _whitened(kernel: Floats, spanning: Indices) -> tuple[Floats, Floats]:
    """`H` such that `H @ H.T` takes targets to scores, and what takes `H.T @ targets` to duals."""
    square, eye = kernel[spanning], np.eye(len(spanning))
    usual = max(float(np.diag(square).mean()), 1e-9)
    to_features = solve_triangular(cholesky(square + _JITTER * usual * eye), eye)
    features = kernel @ to_features
    whitening = solve_triangular(cholesky(features.T @ features + _RIDGE * usual * eye), eye)
    return features @ whitening, to_features @ whitening


def _basis(hat: Floats, solution: Floats) -> Floats:
    """Eigenvectors would not repeat where answers are alike, so this starts from a fixed draw."""
    count = solution.shape[1]
    if count <= MAX_LANES:
        return np.eye(count)
    drawn = np.random.RandomState(0).standard_normal((count, MAX_LANES))
    spanned = solution.T @ (hat.T @ (hat @ (solution @ drawn)))
    spanned += drawn * np.abs(spanned).mean() / 100
    return np.asarray(np.linalg.solve(np.linalg.cholesky(spanned.T @ spanned), spanned.T).T)
