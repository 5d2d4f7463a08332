"""A fit as the numbers that go into the weights, and the turns that it cannot be trusted with."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from math import ceil, log

import numpy as np

from graftcore.interpreter import Floats
from graftio.models.vocabulary import Tokens, Vocabulary
from graftrt.envelope import rounded
from graftrt.meaning.fit import DAMPING, Fit
from graftrt.meaning.keys import MAX_COUNT, Keys, fits
from graftrt.meaning.lesson import NONE, Lesson, Topic
from graftrt.meaning.levels import RIVALRY, Levels
from graftrt.meaning.sentences import is_one_passage
from graftrt.meaning.words import Indices, words_of

LEVELS = 127  # of a lane, on either side of zero
_ONE_DIGIT, _RADIX = 32, 12  # more answers than the first are told apart by digits in the second
_USUAL_LEAD, _MOST_LEAD, _MOST_GATE = 64, 1200, 14_000  # the last two keep inside float16
_SMALLEST_WEIGHT = 2.0**-10
_NOISE = 0.1  # more than any engine's error, as a share of a score
_TURNS_AT_ONCE = 512


class LikenessGate:
    """Each answer adds its lead over the threshold to one tally for each digit of its number.

    An answer is chosen if its tally is the largest at every digit. The last digit is a check, so
    that two near rivals do not make up a third answer's number between them.
    """

    def __init__(self, vocabulary: Vocabulary, topics: Sequence[Topic]) -> None:
        self.words = words = words_of(vocabulary)
        self.lesson = lesson = Lesson(topics)
        self.keys = keys = Keys(vocabulary, lesson)
        turns = [turn for _, turn in words.turns(lesson.texts)]
        counts, count = keys.counts(turns), len(lesson.programs)
        self.fit = fit = Fit(words, lesson, words.bags(turns), counts)
        self.signatures = [
            keys.signatures(n, counts[rows]) for n, rows in enumerate(lesson.rows_of)
        ]
        self.levels = levels = Levels(lesson, fit, keys, counts)
        self.radix = max(count, 2) if count <= _ONE_DIGIT else _RADIX
        self.digits = _numbered(count, self.radix)

        lanes = np.zeros((len(words.texts), len(fit.readout)))
        lanes[words.counts] = fit.lanes(np.flatnonzero(words.counts))
        unit = max(np.abs(lanes).max(), 1e-9) / LEVELS
        # [words, lanes], of which the last is a word's squared weight.
        self.table = np.rint(np.column_stack([lanes / unit, fit.weights**2 * LEVELS]))
        # Each is [the table's lanes, one for the sentence's start, the keys; answers].
        self.hedged, stated = (
            np.vstack([fit.readout * unit, -level / LEVELS, -level * DAMPING, fit.key_readout])
            for level in (levels.hedged, levels.stated)
        )
        taught = turns[: lesson.rows_of[-1].stop]
        usual = np.median((self.means(taught[:: len(taught) // 500 + 1]) @ self.hedged).max(axis=1))
        highest = [*[2 * LEVELS] * self.table.shape[1], 2, *[2 * MAX_COUNT] * keys.width]
        spans = highest @ np.abs(stated)
        gain = min(
            _USUAL_LEAD / max(usual, 1e-9), _MOST_LEAD / self._most(), _MOST_GATE / spans.max()
        )
        self.hedged, self.stated = (_stored(own, gain) for own in (self.hedged, stated))
        self.most = ceil(self._most()) + 1
        self.pins = self._pinned()

    def means(self, turns: Sequence[Tokens]) -> Floats:
        """Over the header's last token and the turn."""
        sums = [self.words.bags(turns) @ self.table, np.ones(len(turns)), self.keys.counts(turns)]
        return np.asarray(np.column_stack(sums) / np.array([[len(turn) + 1] for turn in turns]))

    def _most(self) -> float:
        """Of all leads together. That is convex in the mean, so one word alone gives the most."""
        size = self.table.shape[1]
        parts = np.array_split(self.table, len(self.table) // _TURNS_AT_ONCE + 1)
        words = max(np.maximum(part @ self.hedged[:size], 0).sum(axis=1).max() for part in parts)
        keys = np.sort(np.maximum(self.hedged[size + 1 :], 0).sum(axis=1))[-MAX_COUNT:].sum()
        return max(float(words + keys), 1e-9)

    def _pinned(self) -> dict[Tokens, int]:
        """Turns that are matched token by token, since their scores could go wrong."""
        lesson, size = self.lesson, self.table.shape[1]
        asked = [(text, answer, NONE) for answer, some in enumerate(lesson.groups) for text in some]
        spelled = [
            (spelling, answer, shunner)
            for text, answer, shunner in (*asked, *((text, NONE, n) for text, n in lesson.shunned))
            for spelling in _spellings(text)
        ]
        turns, pins = self.words.turns([text for text, _, _ in spelled]), dict[Tokens, int]()
        known = {turn for (_, turn), own in zip(turns, spelled, strict=True) if own[1] != NONE}
        for first in range(0, len(turns), _TURNS_AT_ONCE):
            means = self.means([turn for _, turn in turns[first : first + _TURNS_AT_ONCE]])
            bars = means[:, size - 1 : size + 1] @ self.hedged[size - 1 : size + 1]
            rows = zip(
                means,
                all_leads := means @ self.hedged,
                1 + _NOISE * (all_leads - bars).clip(0),
                strict=True,
            )
            for number, (mean, leads, noise) in enumerate(rows, first):
                (header, turn), (_, answer, shunner) = turns[number], spelled[number]
                is_read = is_one_passage(self.words, turn)
                if answer == NONE:
                    is_own = (lesson.programs == shunner) | (shunner == NONE)
                    if turn in known or (is_read and (leads + noise)[is_own].max() < 0):
                        continue
                    rivals = np.where(is_own, -np.inf, mean @ self.stated)
                    answer = int(rivals.argmax()) if rivals.max() > 1 else NONE
                elif is_read and fits(mean[size + 1 :], self.signatures[answer]):
                    worst = np.maximum(leads + noise, 0)
                    against = 2 + noise[answer] + max(RIVALRY, 1) * (worst.sum() - worst[answer])
                    if mean @ self.stated[:, answer] > against:
                        continue
                pins.setdefault((*header, *turn[: -len(self.words.tail)]), int(answer))
        return pins


@lru_cache(maxsize=2)
def gate_for(vocabulary: Vocabulary, topics: tuple[Topic, ...]) -> LikenessGate:
    """One fit for all programs of a link, so that each learns from the others' examples."""
    return LikenessGate(vocabulary, topics)


def _stored(readout: Floats, gain: float) -> Floats:
    weights = rounded(readout * float(f"{gain:.2g}") / 1.06)
    return np.where(np.abs(weights) < _SMALLEST_WEIGHT, 0, weights)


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
