"""Fit the gate of each fact: which words ask for it. This takes no gradient and no model.

A built-in relation has a lane of its own, and all other topics are its decoys. Any other relation
gets a ridge regression on the fact's own wordings. Scores are in nats, above other talk.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import log
from statistics import fmean

import numpy as np

from engraft.corpora.relations import built_in
from engraft.corpora.rivals import rivals
from engraft.fit.examples import Example, Lesson
from engraft.fit.lanes import ASKING_WORDS, MEANING_LANES, TOPICS, trained
from graftcore.fact_table import (
    LANES,
    LEVELS,
    MARK_LANE,
    MAX_EVIDENCE,
    MAX_THRESHOLD,
    SUMMED,
    FactGate,
    FactTable,
    bag_of,
    evidence,
)
from graftcore.interpreter import Floats
from graftcore.table import Key
from graftio.models.vocabulary import Vocabulary

_SCALE = 12  # of a nat
# Each pair is for a statement and for a question. A fact still wins where another topic is so
# much likelier: less with the log of its subject's facts, as each is a chance to be wrong.
_FAVOURS, _CROWDING, _LEAST_FAVOUR = np.array([2.0, 2.0]), np.array([1.4, 0.6]), 0.5
_HANDICAPS = np.array([1.0, 1.0])  # more, against another relation than against other talk
_ENDED = 1.0  # more, after a word that an answer often follows
# A relation that is not built in aims high, so as to beat the decoys of its siblings. Its first
# threshold is for statements, if it was only taught in questions.
_AIM, _THRESHOLDS = 34.0, np.array([10.0, 6.0])
_OWN_WEIGHT, _SIBLING_WEIGHT = 90.0, 10.0  # of all of a fact's wordings together
_RIVAL_WEIGHT, _TASK_WEIGHT, _SOLVES = 0.12, 2.0, 4  # a task is never a rephrased question
_NEAR = 0.5  # a rival whose cosine with a fact's wordings is above this may ask the same
_PENALTIES = np.full(LANES, 2500.0)
# "Who", "where" and "when" are all that some questions differ by, so their weights may be large.
_PENALTIES[MARK_LANE - len(ASKING_WORDS) : MARK_LANE] /= 10
_CLEAR = 15.0  # its wordings must lead a decoy by this, to leave room for rephrasings
_MARGIN, _MENDS, _MEND_WEIGHT = 1.5, 3, 100.0  # for a fact's own wordings that it loses


class GateFitter:
    """A bag ends in two flags, statement and question, so a gate's weights end in its biases."""

    def __init__(self, vocabulary: Vocabulary, table: FactTable) -> None:
        """Only the names of `table` are used."""
        self._table, texts = table, vocabulary.encode_all([text for _, text in rivals()])
        self._rivals = np.array([bag_of(table.reading.of(tokens)) for tokens in texts], float)
        self._rivals[:, MARK_LANE] = 0
        self._lengths = np.linalg.norm(self._rivals[:, :MEANING_LANES], axis=1)
        is_task = [not name and not text.endswith("?") for name, text in rivals()]
        self._heed = np.where(is_task, _TASK_WEIGHT, _RIVAL_WEIGHT)
        self._moments = self._rivals.T * self._heed @ self._rivals + np.diag(_PENALTIES)
        topics = np.zeros((TOPICS, LANES + 2))
        topics[:, MEANING_LANES : MEANING_LANES + TOPICS] = np.eye(TOPICS)
        topics[:, SUMMED:] = np.vstack([trained()["endings"] / LEVELS, trained()["biases"]]).T
        topics -= topics[0]
        self._topics = dict(zip(built_in(), topics[1:], strict=True))
        self._decoys = topics[1:] - np.pad(_HANDICAPS, (LANES, 0))
        self._shared = [_gate(weights, ()) for weights in self._decoys]

    def held_out(self, lesson: Lesson) -> float:
        """The share of held-out sentences that pick their fact, by gates fitted without them."""
        gates, asked = self.fit(replace(lesson, held_out=[])), lesson.held_out or lesson.train
        return fmean(picks_its_fact(example, self._table, gates) for example in asked)

    def fit(self, lesson: Lesson) -> tuple[FactGate, ...]:
        facts: dict[str, list[Example]] = {}
        for example in (*lesson.train, *lesson.held_out):
            facts.setdefault(example.relation, []).append(example)
        own, decoys = self.weights({name: self._asked(some) for name, some in facts.items()})
        answers = (examples[0].sentence_end for examples in facts.values())
        return (*map(_gate, map(self._bounded, own), answers), *(self._shared[n] for n in decoys))

    def weights(self, bags: dict[str, Floats]) -> tuple[Floats, list[int]]:
        """Of each fact, and the numbers of the decoys that suit them all."""
        own = np.array([self._first_guess(relation, bags) for relation in bags])
        is_apart = np.full(len(self._decoys), not built_in().keys().isdisjoint(bags))
        # A relation in the user's own words may be one of the topics under another name.
        for (relation, x), weights in zip(bags.items(), own, strict=True):
            if relation not in built_in() and len(x):
                is_apart &= np.median(x @ (weights - self._decoys).T, axis=0) > _CLEAR
        decoys = self._decoys[is_apart]
        for _ in range(_MENDS):
            for place, x in enumerate(bags.values()):
                others = np.vstack([np.delete(own, place, axis=0), decoys])
                lacking = _MARGIN + (x @ others.T).max(axis=1, initial=0) - x @ own[place]
                if (lacking >= _MARGIN).any():
                    own[place, :LANES] += self._mend(x[:, :LANES], lacking.clip(0))
        return own, np.flatnonzero(is_apart).tolist()

    def _first_guess(self, relation: str, bags: dict[str, Floats]) -> Floats:
        crowding = _CROWDING * log(len(bags))
        if relation in self._topics:
            ended = np.full(LANES - SUMMED, _ENDED / LEVELS)
            favours = np.append(ended, (_FAVOURS - crowding).clip(_LEAST_FAVOUR - _HANDICAPS))
            return np.asarray(self._topics[relation] + np.pad(favours, (SUMMED, 0)))
        own = bags[relation][:, :LANES]
        siblings = [x[:, :LANES] for name, x in bags.items() if name != relation]
        thresholds = _THRESHOLDS if bags[relation][:, -1].all() else _THRESHOLDS.min()
        return np.append(self._regression(own, siblings), -thresholds - 2 * crowding)

    def _regression(self, own: Floats, siblings: Sequence[Floats]) -> Floats:
        """Ridge regression. A wording that is past its aim is left out of the next solve."""
        meanings, centre = self._rivals[:, :MEANING_LANES], own[:, :MEANING_LANES].sum(axis=0)
        sizes = self._lengths * np.linalg.norm(centre)
        is_far = meanings @ centre <= _NEAR * sizes
        groups = [(own, _OWN_WEIGHT), *((x, _SIBLING_WEIGHT) for x in siblings)]
        rows = np.vstack([*(some for some, _ in groups), self._rivals[is_far]])
        heeds = [np.full(len(x), weight / max(len(x), 1)) for x, weight in groups]
        weights = np.concatenate([*heeds, self._heed[is_far]])
        aims = np.where(np.arange(len(rows)) < len(own), _AIM, 0)
        is_short = np.ones(len(rows), bool)
        for _ in range(_SOLVES):
            weighted = rows[is_short].T * weights[is_short]
            moments = weighted @ rows[is_short] + np.diag(_PENALTIES)
            solved = np.linalg.solve(moments, weighted @ aims[is_short])
            is_short = np.where(aims > 0, rows @ solved < aims, rows @ solved > 0)
        return np.asarray(solved)

    def _mend(self, own: Floats, lacking: Floats) -> Floats:
        """The change that lifts a fact's own wordings, and moves the rivals least."""
        weighted = own[lacking > 0].T * _MEND_WEIGHT
        moments = self._moments + weighted @ own[lacking > 0]
        return np.asarray(np.linalg.solve(moments, weighted @ lacking[lacking > 0]))

    def _bounded(self, weights: Floats) -> Floats:
        """One word must not count for so much that a sum of them overflows."""
        vectors = self._table.reading.vectors
        while (
            most := evidence(vectors, np.rint(weights[None, :LANES] * _SCALE))[0]
        ) > MAX_EVIDENCE:
            weights = weights * 0.98 * MAX_EVIDENCE / most
        return weights

    def _asked(self, examples: Sequence[Example]) -> Floats:
        asked = (own for example in examples if (own := self._table.asked(example.prompt)))
        rows = [[*own.bag, not own.is_question, own.is_question] for own in asked]
        bags = np.array(rows, float).reshape(-1, LANES + 2)
        bags[:, MARK_LANE] = 0
        return bags


def _gate(weights: Floats, answer: Key) -> FactGate:
    *own, low, high = (
        np.rint(weights * _SCALE).clip(-MAX_THRESHOLD, MAX_THRESHOLD).astype(int).tolist()
    )
    return FactGate(tuple(own), (-low, -high), answer)


def picks_its_fact(example: Example, table: FactTable, gates: Sequence[FactGate]) -> bool:
    asked = table.asked(example.prompt)
    picked = asked.pick(gates) if asked else None
    return picked is not None and gates[picked].answer == example.sentence_end
