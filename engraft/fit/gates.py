"""Fit the gate of each fact: which words ask for it. This takes no gradient and no model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import log
from statistics import fmean

import numpy as np

from engraft.corpora.relations import built_in
from engraft.corpora.rivals import rivals
from engraft.fit.examples import Example, Lesson
from engraft.fit.lanes import ASKING_WORDS, UNIT
from graftcore.fact_table import (
    LANES,
    MARK_LANE,
    MAX_EVIDENCE,
    MAX_SIBLINGS,
    MAX_THRESHOLD,
    FactTable,
    Gate,
    evidence,
)
from graftcore.interpreter import Floats
from graftio.models.vocabulary import Vocabulary

_AIM, _RIDGE, _SOLVES = 1.7, 10.0, 4  # a fact's own wordings aim at the first, and others at 0
_OWN_WEIGHT, _CUE_WEIGHT, _SIBLING_WEIGHT = 90.0, 45.0, 10.0  # of all of each kind together
# A decoy must keep well off the facts that it guards, unless only one of them asks for a number.
_DECOY_WEIGHTS = 80.0, 10.0
_NEAR = 0.5  # a rival whose cosine with a fact's wordings is above this may ask the same
_THRESHOLDS = 0.1, 0.2  # in a statement, and in a question
_CROWDING = 0.2  # each fact is a chance to be wrong, so thresholds rise with the log of their count
_MAX_TAKEN = 0.04
_HANDICAPS = 1.2, 0.05  # by how much a decoy must win, in a statement and in a question
# "Who", "where" and "when" are all that some questions differ by, so their weights may be large.
_PENALTIES = np.full(LANES, _RIDGE)
_PENALTIES[MARK_LANE - len(ASKING_WORDS) : MARK_LANE] /= 10
_SCALE = 128  # of a score of 1


class GateFitter:
    def __init__(self, vocabulary: Vocabulary, table: FactTable) -> None:
        """Only the names of `table` are used."""
        self._vocabulary, self._table = vocabulary, table
        self._relations = np.array([relation for relation, _ in rivals()])
        self._rivals = self._bags([text for _, text in rivals()])

    def held_out(self, lesson: Lesson) -> float:
        """The share of held-out sentences that pick their fact, by gates fitted without them."""
        gates, asked = self.fit(replace(lesson, held_out=[])), lesson.held_out or lesson.train
        return fmean(picks_its_fact(example, self._table, gates) for example in asked)

    def fit(self, lesson: Lesson) -> tuple[Gate, ...]:
        facts: dict[str, list[Example]] = {}
        for example in (*lesson.train, *lesson.held_out):
            facts.setdefault(example.relation, []).append(example)
        bags = {relation: self._asked(own) for relation, own in facts.items()}
        own = np.array([self._weights(relation, bags) for relation in bags])
        low, high = (least + _CROWDING * log(len(facts)) for least in _THRESHOLDS)
        decoys = self._decoys(bags, own, high)[: MAX_SIBLINGS - len(facts)]
        weights, vectors = np.vstack([own, *decoys]) / UNIT, self._table.reading.vectors
        # One word must not count for so much that a sum of them overflows.
        scale = float(_SCALE)
        while (most := evidence(vectors, np.rint(weights * scale)).max()) > MAX_EVIDENCE:
            scale *= 0.98 * MAX_EVIDENCE / most
        answers = [examples[0].sentence_end for examples in facts.values()] + [()] * len(decoys)
        gates = []
        for row, answer in zip(np.rint(weights * scale).astype(int).tolist(), answers, strict=True):
            pairs = zip((low, high), (0, 0) if answer else _HANDICAPS, strict=True)
            a, b = (min(round(sum(pair) * scale), MAX_THRESHOLD) for pair in pairs)
            gates.append(Gate(tuple(row), (a, b), answer))
        return tuple(gates)

    def _decoys(self, bags: dict[str, Floats], own: Floats, threshold: float) -> list[Floats]:
        """Of built-in relations that would get a taught answer, those that would most often."""
        # A relation in the user's own words may be any of them, so it gets none.
        known = own[[relation in built_in() for relation in bags]]
        scores, found = (self._rivals @ known.T).max(axis=1, initial=0), list[Floats]()
        taught = {n: np.vstack([x, self._wordings(n)]) for n, x in bags.items()}
        cues = {cue for n in bags if n in built_in() for cue in built_in()[n].cues if " " in cue}
        kinds = {built_in()[n].number for n in bags if n in built_in()}
        mistaken = {
            n: scores[self._relations == n] - threshold for n in built_in() if n not in bags
        }
        for relation in sorted(mistaken, key=lambda n: -mistaken[n].clip(0).mean()):
            # "Where is it from?" asks for an origin and for a birthplace alike.
            if mistaken[relation].max() > 0 and cues.isdisjoint(built_in()[relation].cues):
                is_apart = built_in()[relation].number not in kinds
                heed = _DECOY_WEIGHTS[is_apart]
                weights = self._weights(
                    relation, {relation: self._wordings(relation)} | taught, heed
                )
                # One that takes a fact's own wordings is that fact under another name.
                takes = (
                    np.mean(x @ weights > x @ w)
                    for x, w in zip(bags.values(), own, strict=True)
                    if len(x)
                )
                found += [weights] * bool(max(takes, default=0) <= _MAX_TAKEN)
        return found

    def _wordings(self, relation: str) -> Floats:
        return np.asarray(self._rivals[self._relations == relation])

    def _weights(
        self, relation: str, bags: dict[str, Floats], heed: float = _SIBLING_WEIGHT
    ) -> Floats:
        """Ridge regression. A wording that is past its aim is left out of the next solve."""
        own, known = bags[relation], built_in().get(relation)
        cues = self._bags([f" {cue}" for cue in known.cues] if known else [])
        siblings = [other for name, other in bags.items() if name != relation]
        centre = own.sum(axis=0)
        sizes = np.linalg.norm(self._rivals, axis=1) * np.linalg.norm(centre)
        is_near = self._rivals @ centre > _NEAR * sizes
        heeded = np.where(is_near, 0.5 * bool(known), 1) * (self._relations != relation)
        groups = [
            (own, _OWN_WEIGHT),
            (cues, _CUE_WEIGHT),
            *((x, heed) for x in siblings),
        ]
        rows = np.vstack([*(some for some, _ in groups), self._rivals])
        weights = np.concatenate(
            [*(np.full(len(x), w / max(len(x), 1)) for x, w in groups), heeded]
        )
        aims = np.where(np.arange(len(rows)) < len(own) + len(cues), _AIM, 0)
        is_short = np.ones(len(rows), bool)
        for _ in range(_SOLVES):
            weighted = rows.T * (weights * is_short)
            solved = np.linalg.solve(weighted @ rows + np.diag(_PENALTIES), weighted @ aims)
            is_short = np.where(aims > 0, rows @ solved < aims, rows @ solved > 0)
        return np.asarray(solved)

    def _asked(self, examples: Sequence[Example]) -> Floats:
        return _scaled([own.bag for e in examples if (own := self._table.asked(e.prompt))])

    def _bags(self, texts: Sequence[str]) -> Floats:
        encoded = self._vocabulary.encode_all(texts)
        return _scaled([self._table.reading.of(tokens).sum(axis=0) for tokens in encoded])


def _scaled(bags: Sequence[object]) -> Floats:
    scaled: Floats = np.array(bags, float).reshape(-1, MARK_LANE + 1) / UNIT
    scaled[:, MARK_LANE] = 0
    return scaled


def picks_its_fact(example: Example, table: FactTable, gates: Sequence[Gate]) -> bool:
    asked = table.asked(example.prompt)
    picked = asked.pick(gates) if asked else None
    return picked is not None and gates[picked].answer == example.sentence_end
