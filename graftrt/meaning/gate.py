"""A fit as the numbers that go into the weights, and what they decide."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from math import ceil, log

import numpy as np

from graftcore.interpreter import Floats
from graftcore.programs import Likeness, Program, is_whole
from graftio.models.vocabulary import Tokens, Vocabulary
from graftlang import wholes
from graftlang.fixed_form import label_of
from graftlang.phrases import without_numbers
from graftrt.envelope import rounded
from graftrt.meaning.fit import DAMPING, Fit, Lesson
from graftrt.meaning.words import Indices, words_of

LEVELS = 127  # of a lane, on either side of zero
MAX_TURN_TOKENS = 96
NONE = -1
_ONE_DIGIT, _RADIX = 32, 12  # more answers than the first are told apart by digits in the second
_USUAL_LEAD, _MOST_LEAD, _MOST_GATE = 64, 1900, 14_000  # the last two keep inside float16
_SMALLEST_WEIGHT = 2.0**-10
_NOISE = 0.12  # more than any engine's error, as a share of a score


class LikenessGate:
    """Each answer adds its lead over the threshold to one tally for each digit of its number.

    An answer is chosen if its tally is the largest at every digit. The last digit is a check, so
    that two near rivals do not make up a third answer's number between them.
    """

    def __init__(self, vocabulary: Vocabulary, scopes: Sequence[Likeness]) -> None:
        self.words = words = words_of(vocabulary)
        self.scopes, self.lesson = scopes, (lesson := Lesson.of(scopes))
        self.bags = words.bags([turn for _, turn in words.turns(lesson.texts)])
        self.fit = fit = Fit(words, lesson, self.bags, np.arange(len(lesson.texts)))
        count = len(lesson.programs)
        self.radix = max(count, 2) if count <= _ONE_DIGIT else _RADIX
        self.digits = _numbered(count, self.radix)

        lanes = np.zeros((len(words.texts), fit.basis.shape[1]))
        lanes[words.counts] = fit.lanes(np.flatnonzero(words.counts))
        unit = max(np.abs(lanes).max(), 1e-9) / LEVELS
        # [words, lanes]. Then comes a word's squared weight, and then a lane for the turn's start.
        self.table = np.rint(np.column_stack([lanes / unit, fit.weights**2 * LEVELS]))
        against = [-(fit.thresholds + fit.drag) / LEVELS, -fit.thresholds * DAMPING]
        self.readout = np.vstack([fit.readout * unit, *against])
        examples = np.flatnonzero(lesson.answers >= 0)
        turns = [
            turn
            for _, turn in words.turns(
                [lesson.texts[n] for n in examples[:: len(examples) // 500 + 1]]
            )
        ]
        usual = np.median(self.leads(turns).max(axis=1))
        spans = np.append(np.full(len(self.readout) - 1, 2 * LEVELS), 2) @ np.abs(self.readout)
        gain = min(
            _USUAL_LEAD / max(usual, 1e-9), _MOST_LEAD / self._most(), _MOST_GATE / spans.max()
        )
        self.readout = rounded(self.readout * float(f"{gain:.2g}") / 1.06)
        self.readout[np.abs(self.readout) < _SMALLEST_WEIGHT] = 0
        self.most = ceil(self._most()) + 1
        self.pins = self._pinned()

    def means(self, turns: Sequence[Tokens]) -> Floats:
        """Over the header's last token and the turn, but for the last token before the answer."""
        sums = np.column_stack([self.words.bags(turns) @ self.table, np.ones(len(turns))])
        return np.asarray(sums / np.array([len(turn) for turn in turns])[:, None])

    def leads(self, turns: Sequence[Tokens]) -> Floats:
        return np.asarray(self.means(turns) @ self.readout)

    def _most(self) -> float:
        """Of all leads together. That is convex in the mean, so one word alone gives the most."""
        parts = np.array_split(self.table, len(self.table) // 2048 + 1)
        return max(1e-9, *(np.maximum(p @ self.readout[:-1], 0).sum(axis=1).max() for p in parts))

    def _pinned(self) -> dict[Tokens, int]:
        """Turns that are matched token by token, since their scores could go wrong."""
        lesson, groups = self.lesson, [some for scope in self.scopes for some in scope.examples]
        asked = [(text, answer, NONE) for answer, some in enumerate(groups) for text in some]
        asked += [(text, NONE, n) for n, scope in enumerate(self.scopes) for text in scope.others]
        spelled = [(spelling, a, n) for text, a, n in asked for spelling in _spellings(text)]
        turns, pins = self.words.turns([text for text, _, _ in spelled]), dict[Tokens, int]()
        known = {
            turn for (_, turn), (_, answer, _) in zip(turns, spelled, strict=True) if answer >= 0
        }
        for first in range(0, len(turns), 1024):
            means = self.means([turn for _, turn in turns[first : first + 1024]])
            for number, (mean, leads) in enumerate(
                zip(means, means @ self.readout, strict=True), first
            ):
                (header, turn), (_, answer, shunned) = turns[number], spelled[number]
                noise = 1 + _NOISE * (leads - mean[-2:] @ self.readout[-2:]).clip(0)
                if answer == NONE:
                    is_own = lesson.programs == shunned
                    if turn in known or (leads + noise)[is_own].max() < 0:
                        continue
                    best = np.where(is_own, -np.inf, leads)
                    answer = int(best.argmax()) if best.max() > 1 else NONE
                elif len(turn) < MAX_TURN_TOKENS and self._surely_wins(answer, leads, noise):
                    continue
                pins.setdefault((*header, *turn[: -len(self.words.tail)]), int(answer))
        return pins

    def _surely_wins(self, answer: int, leads: Floats, noise: Floats) -> bool:
        worst = np.maximum(leads + noise, 0)
        worst[answer] = leads[answer] - noise[answer]
        for digit in self.digits.T:
            tallies = np.bincount(digit, worst, self.radix)
            if tallies[digit[answer]] < 1 + np.delete(tallies, digit[answer]).max():
                return False
        return True


def scope_of(program: Program) -> Likeness:
    """A request for a formula also holds its inputs."""
    assert program.likeness
    if not program.inputs:
        return program.likeness
    given = [
        wholes.entry(item, wholes.hard_values(item)[0])
        if is_whole(item)
        else item.choices[0][1][0]
        if item.choices
        else f"{label_of(item)}: 25"
        for item in program.inputs
    ]
    (examples,) = program.likeness.examples
    longer = ("\n".join([without_numbers(example), *given]) for example in examples)
    return replace(program.likeness, examples=((*examples, *longer),))


@lru_cache(maxsize=2)
def gate_for(vocabulary: Vocabulary, scopes: tuple[Likeness, ...]) -> LikenessGate:
    """One fit for all programs of a link, so that each learns from the others' examples."""
    return LikenessGate(vocabulary, scopes)


def _spellings(text: str) -> list[str]:
    return list(dict.fromkeys([text, text.lower(), text.lower().rstrip(" .?!") or text]))


def _numbered(count: int, radix: int) -> Indices:
    """[answers, digits]. Neighbours in a sheet are often alike, so they get unrelated numbers."""
    if count <= radix:
        return np.arange(count)[:, None]
    places = ceil(log(count, radix) - 1e-9)
    numbers = np.random.RandomState(0).permutation(radix**places)[:count]
    digits = numbers[:, None] // radix ** np.arange(places) % radix
    return np.column_stack([digits, digits.sum(axis=1) % radix])
