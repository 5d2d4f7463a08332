"""Work out the ways to ask for each fact, from the classes of its own sentences' words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from engraft.fit.examples import Example, Lesson
from engraft.fit.lanes import classes, hashed, listed_wordings, wording
from graftcore.fact_graph import BARE, FREE, HASHED, Lane, Lanes, Sense, Wording
from graftcore.fact_table import FactGate, FactTable
from graftcore.table import Key
from graftio.models.vocabulary import Vocabulary
from graftrt.meaning.words import words_of

_MAX_WORDINGS = 12
_SYNONYM, _SYNONYMS = 0.6, 3  # the least cosine of one in the table of words, and how many count
_MARKS: Lanes = frozenset([Lane.KIND, Lane.DIGIT, Lane.STRANGER, Lane.LOWER, Lane.FRAGMENT])
_KEPT: Lanes = frozenset([Lane.TIME, Lane.NUMBER])
_QUESTION_WORDS: Lanes = frozenset([Lane.WHO, Lane.WHOSE, Lane.WHERE, Lane.HOW])


class GateFitter:
    def __init__(self, vocabulary: Vocabulary, table: FactTable) -> None:
        """Only the names of `table` are used."""
        self._vocabulary, self._table, self._words = vocabulary, table, words_of(vocabulary)
        # Words that only say what sort of answer is due: "In which city ...?"
        self._generic = frozenset[int]().union(
            *(classes()[x] for x in ("type", "hold", "belong", "located", "came"))
        )
        self._sorts = self._generic.union(
            *(classes()[x] for x in "city country company person book use play".split())
        )
        self._others = [
            *dict.fromkeys(own - _MARKS for own in classes().values() if Lane.LOWER in own)
        ]
        self._synonyms: dict[int, list[Lanes]] = {}

    def held_out(self, lesson: Lesson) -> float:
        """The share of held-out sentences that ask for their fact, by gates that lack them."""
        senses = self._senses(replace(lesson, held_out=[]))

        def is_found(example: Example) -> bool:
            lanes = self._table.lanes_asked(example.prompt)
            fitting = {
                name
                for name, own in senses.items()
                if lanes is not None and any(w.fits(lanes) for w in own)
            }
            return fitting == {example.relation}

        return fmean(map(is_found, lesson.held_out or lesson.train))

    def fit(self, lesson: Lesson, values: dict[str, tuple[Key, ...]]) -> tuple[FactGate, ...]:
        """`values` has the spellings of each relation's answer."""
        answers = {e.relation: e.sentence_end for e in reversed(lesson.train)}
        return tuple(
            FactGate(
                answers[name],
                Sense(name, own, _is_number(self._vocabulary.decode(answers[name])), values[name]),
            )
            for name, own in self._senses(lesson).items()
        )

    def _senses(self, lesson: Lesson) -> dict[str, tuple[Wording, ...]]:
        facts: dict[str, list[Example]] = {}
        for example in (*lesson.train, *lesson.held_out):
            facts.setdefault(example.relation, []).append(example)
        asked = {name: self._asked(examples) for name, examples in facts.items()}
        found = {name: self._wordings(name, asked[name], facts[name]) for name in facts}
        for name, own in found.items():
            rivals = [w for other, some in found.items() if other != name for w in some]
            own += _spare(own, rivals, asked[name])
        return {name: _apart(name, found, asked) for name in facts}

    def _asked(self, examples: Sequence[Example]) -> list[Lanes]:
        """The commonest first."""
        found = (self._table.lanes_asked(example.prompt) for example in examples)
        return [lanes for lanes, _ in Counter(x for x in found if x is not None).most_common()]

    def _wordings(
        self, relation: str, asked: list[Lanes], examples: list[Example]
    ) -> list[Wording]:
        answer = self._vocabulary.decode(examples[0].answer).strip()
        found = [*listed_wordings().get(relation, ())]
        if not found and asked:
            found = self._borrowed(asked[0], answer) + [
                _directed(own, asked[0]) for own in self._own(asked[0], answer, examples[0])
            ]
        return [*dict.fromkeys(found)]

    def _borrowed(self, lanes: Lanes, answer: str) -> list[Wording]:
        """Those of the listed relation that these words ask for most plainly."""
        fitting = [
            (len(own.needs - FREE), -place, wordings)
            for wordings in listed_wordings().values()
            for place, own in enumerate(wordings)
            if own.fits(lanes) and (_is_number(answer) or Lane.TIME not in own.needs)
        ]
        return max(fitting, key=lambda own: own[:2])[2] if fitting else []

    def _own(self, lanes: Lanes, answer: str, example: Example) -> list[Wording]:
        """Any of its telling words will do, or a synonym. A time, a count or "first" must stay."""
        texts = {self._words.texts[word]: word for word in self._words.of_token[[*example.prompt]]}
        words = {hashed(text): word for text, word in texts.items() if text not in classes()}
        parts = [own for own in dict.fromkeys([*words, *self._others]) if own <= lanes]
        parts += [frozenset([n]) for n in sorted(lanes - BARE - _MARKS - _KEPT - {*HASHED})]
        kept = lanes & _KEPT | (never if (never := hashed("never")) <= lanes else frozenset())
        telling = (
            [own for own in parts if not own <= self._sorts | kept] or parts or [lanes - _MARKS]
        )
        allows = {*lanes, *self._generic, *[Lane.LOWER] * (not lanes.isdisjoint(HASHED))}
        allows |= {Lane.HOW} if lanes.isdisjoint([Lane.WHO, Lane.WHERE]) else set()
        if answer[:1].isupper() and lanes.isdisjoint(_QUESTION_WORDS | _KEPT):
            allows.add(Lane.WHO)
        first = [wording(own | kept, frozenset(allows)) for own in telling if own | kept]
        return first + [
            wording(other | kept, frozenset(allows - own))
            for own in (own for own in telling if own in words and len(telling) < 3)
            for other in self._like(int(words[own]))
        ]

    def _like(self, word: int) -> list[Lanes]:
        if word not in self._synonyms:
            words = self._words
            cosines = words.cosines(np.array([word]), np.arange(len(words.texts)))[0]
            nearest = np.argsort(-cosines, kind="stable")[: 4 * _SYNONYMS]
            texts = [words.texts[n] for n in nearest if cosines[n] > _SYNONYM]
            found = dict.fromkeys(hashed(text) for text in texts if text not in classes())
            self._synonyms[word] = [*found][1 : 1 + _SYNONYMS]
        return self._synonyms[word]


def _is_number(answer: str) -> bool:
    return any(map(str.isdigit, answer))


def _directed(own: Wording, lanes: Lanes) -> Wording:
    """Keep "Who does X lead?" apart from "Who leads X?", whichever of them the lanes are of."""
    if Lane.WHO not in lanes:
        return own
    return own.changed([Lane.DO]) if Lane.DO in lanes else own.changed(bans=frozenset([Lane.DO]))


def _spare(own: list[Wording], rivals: list[Wording], asked: list[Lanes]) -> list[Wording]:
    """A sentence that no wording fits is taken just as it is, unless another fact has its words."""
    found: list[Wording] = []
    asking = own[0].allows & _QUESTION_WORDS if own else frozenset()
    for lanes in asked:
        needs = lanes - FREE - _MARKS or lanes - _MARKS
        if needs and not any(other.fits(lanes) for other in (*own, *rivals, *found)):
            found.append(
                _directed(wording(needs | lanes & {Lane.HAVE}, lanes | asking), lanes | asking)
            )
    return found


def _apart(
    name: str, wordings: dict[str, list[Wording]], asked: dict[str, list[Lanes]]
) -> tuple[Wording, ...]:
    """A wording gives way where another fact's own sentence would fit it, and that fits closer."""
    kept = []
    for own in wordings[name]:
        for other in (other for other in wordings if other != name):
            for rival in wordings[other]:
                is_shared = any(own.fits(lanes) and rival.fits(lanes) for lanes in asked[other])
                if is_shared and (
                    extra := rival.needs - own.needs - FREE or rival.needs - own.needs
                ):
                    own = replace(own, allows=own.allows - extra)
        kept.append(own)
    return tuple(dict.fromkeys(kept))[:_MAX_WORDINGS]


def picks_its_fact(example: Example, table: FactTable) -> bool:
    said = table.said(example.prompt)
    return said == (example.sentence_end,)
