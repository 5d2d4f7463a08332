"""Read the name of a row. A name beside an unknown word is another name, and is not read."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graftcore.channels import ChannelType
from graftcore.linear import ONE, TRUE, ZERO, Linear, total
from graftcore.opcodes import Neuron
from graftcore.programs import Formula, Input
from graftio.models.vocabulary import is_letter
from graftrt.codes import Code
from graftrt.grammar.syntax import phrases_with
from graftrt.reading.phrases import patterns_of
from graftrt.reading.spellings import EVERYDAY, GAP, SHARED, spellings_of
from graftrt.text.lexer import Lexer, is_digits, window
from graftrt.text.spelling import Pattern
from graftrt.values.sightings import Found
from graftrt.wiring import DIGIT, TRIT, Gates

_COUNT = ChannelType(0, 16)
_PRONOUNS = {*"it that this these those them one you me us all each both".split()}
_VERB_ENDINGS = ("ed", "ing", "ly")


class Names:
    def __init__(self, lexer: Lexer, item: Input, stem: str, programs: Sequence[Formula]) -> None:
        self._lexer, self._stem, wiring = lexer, stem, lexer.wiring
        self._spellings = spellings = spellings_of(lexer.vocabulary, item.names)
        phrases = patterns_of(lexer.vocabulary, [text for p in programs for text in _phrases(p)])
        describing = phrases_with("DESCRIBES", "KIN", "PERSON", "MODIFIER")
        self._before = EVERYDAY.difference(describing) | {
            pattern[-1].strip() for pattern in phrases
        }
        self._after = EVERYDAY | {pattern[0].strip() for pattern in phrases}
        self._code = code = Code(sorted(spellings.words))
        points = np.array([code.points.get(kind, (0,) * code.width) for kind in spellings.classes])
        lanes = wiring.several(f"{stem} code", code.width, TRIT)
        for lane, column in zip(lanes, points.T, strict=True):
            wiring.table(lane.channels[0], column)
        longest = max(map(len, spellings.rows))
        self._seen = window(wiring, f"{stem} window", [*lanes, *self._mark_starts()], longest)
        self._tests: dict[tuple[str, int], dict[str, float]] = {}
        self._sizes = wiring.several(f"{stem} size", longest)
        self._rough = wiring.several(f"{stem} rough", item.length, DIGIT)
        self._is_code, self._is_shared, self._covers, self._is_extended = wiring.several(
            f"{stem} is", 4
        )
        self._nearly = wiring.channel(f"{stem} nearly", _COUNT)
        self._match(wiring.gates(f"match {stem}"))
        self.found = self._judge(self._maybe(programs))

    def _mark_starts(self) -> list[Linear]:
        """Whether a name that started here would be inside a word, or after an unknown one."""
        lexer, bank = self._lexer, self._lexer.bank
        is_glued, is_modified = lexer.wiring.several(f"{self._stem} start", 2)
        hyphen = lexer.feature("hyphen inside", lambda text: text in ("-", "_"))
        bank.when([lexer.continues(0), lexer.letter(1) + lexer.digit(1)], is_glued)
        bank.when([lexer.continues(0), hyphen(1), lexer.letter(2) + lexer.digit(2)], is_glued)
        unknown = lexer.feature(
            f"{self._stem} unknown before",
            lambda text: (
                is_letter(text[-1]) and text.strip().casefold().lstrip("'’") not in self._before
            ),
        )
        bank.when([unknown(1), 1 - lexer.continues(0)], is_modified)
        return [is_glued, is_modified]

    def _gate(self, pattern: Pattern) -> Linear:
        """1 if the pattern ends on the token before this one, and else at most -1."""
        terms = {ONE: 1.0 - 2 * self._code.weight * len(pattern)}
        for back, kind in enumerate(reversed(pattern), 1):
            if (kind, back) not in self._tests:
                self._tests[kind, back] = (2 * self._code.write(kind, self._seen[back][:-2])).terms
            terms |= self._tests[kind, back]
        return Linear.taking(terms)

    def _match(self, bank: Gates) -> None:
        """Shorter names fire too, so each neuron writes only the difference."""
        rows, writes = self._spellings.rows, dict[Pattern, Linear]()
        extended = {
            p[:n] for p in rows for n in range(1, len(p) - 1) if p[n] == GAP and is_digits(p[n + 1])
        }
        for pattern in sorted(rows, key=len):
            row, flags = rows[pattern], [self._sizes[len(pattern) - 1]]
            flags += [self._is_code] * (pattern in self._spellings.codes)
            flags += [self._is_shared] * (row == SHARED) + [self._is_extended] * (
                pattern in extended
            )
            flags += [self._covers] * self._holds_another(pattern)
            digits = (max(row, 0) // 10**p % 10 * lane for p, lane in enumerate(self._rough))
            writes[pattern] = total([*flags, *digits])
            endings = (pattern[start:] for start in range(1, len(pattern)))
            shorter = next((writes[ending] for ending in endings if ending in rows), ZERO)
            bank.neurons.append(Neuron(self._gate(pattern), TRUE, writes[pattern] - shorter))
        for stem in sorted(self._spellings.stems()):
            apart = 1 - self._lexer.digit(0) + self._seen[len(stem)][-2]
            bank.kink(self._gate(stem) - 2 * apart, self._nearly)

    def _holds_another(self, pattern: Pattern) -> bool:
        """One that is read before this one is over, as "gin" in "gin and tonic"."""
        ends = (
            end
            for end, kind in enumerate(pattern)
            if self._may_follow(kind.lower()) or not (kind[0].isalnum() or kind == GAP)
        )
        return any(
            pattern[start:end] in self._spellings.rows for end in ends for start in range(end)
        )

    def _may_follow(self, word: str) -> bool:
        return word in self._after or word.endswith(_VERB_ENDINGS)

    def _maybe(self, programs: Sequence[Formula]) -> Linear:
        """Signs that a turn names something: one word of a name, a code, or "price of"."""
        lexer, spellings, stem = self._lexer, self._spellings, self._stem
        maybe, bank = lexer.wiring.channel(f"{stem} maybe", _COUNT), lexer.bank
        nouns = (
            {p[-1] for p in spellings.rows if len(p[-1]) > 2 and p[-1].isalpha()}
            - self._after
            - self._before
        )
        pairs = zip(lexer.vocabulary.texts, spellings.classes, strict=True)
        noun = lexer.flag(
            f"{stem} noun", [text[:1] == " " and kind in nouns for text, kind in pairs]
        )
        bank.when([noun(1), 1 - lexer.continues(0)], maybe)
        capital = lexer.feature("capitals", lambda text: text[-1].isupper())
        for gap in ([], [lexer.token("-", 1)]) if spellings.stems() else ():
            bank.when([lexer.digit(0), *gap, capital(1 + len(gap))], maybe)
        thing = lexer.feature(
            f"{stem} thing",
            lambda text: (
                text[0] == " "
                and is_letter(text[-1])
                and text[1:].lower() not in _PRONOUNS
                and (text[1:].lower() in EVERYDAY or text[1:].lower() not in self._after)
            ),
        )
        naming = [*phrases_with("NAMING"), "is the", "is a", "is an", "is your", "are the"]
        frames = [
            f"{phrase} {words}" for p in programs for phrase in p.scope.phrases for words in naming
        ]
        texts = [
            lead + text
            for frame in frames
            for text in (frame, frame.capitalize())
            for lead in ("", " ")
        ]
        classes = lexer.vocabulary.classes
        patterns = (
            tuple(classes[t] for t in tokens) for tokens in lexer.vocabulary.encode_all(texts)
        )
        lexer.recognise(dict.fromkeys(patterns, maybe), following=lambda _: [thing(0)])
        return maybe

    def _judge(self, maybe: Linear) -> Found:
        lexer, wiring, stem, words = (
            self._lexer,
            self._lexer.wiring,
            self._stem,
            self._spellings.words,
        )

        def is_unknown(text: str) -> bool:
            return (
                text[0] == " " and is_letter(text[-1]) and not self._may_follow(text[1:].casefold())
            )

        unknown = lexer.feature(f"{stem} unknown after", is_unknown)(0)
        suffix = lexer.feature(
            f"{stem} suffix", lambda t: is_unknown(t) and (t.isupper() or t[1:].casefold() in words)
        )(0)
        glue = lexer.feature("glue", lambda text: text[0] in "-_/+" and len(text) == 1)(0)
        space = lexer.feature("lone space", lambda text: text == " ")(0)
        is_whole, bank = wiring.channel(f"{stem} whole"), wiring.gates(f"bound {stem}")
        doubts, is_code = wiring.channel(f"{stem} doubts", _COUNT), self._is_code
        for size, (*_, is_glued, is_modified) in zip(self._sizes, self._seen[1:], strict=True):
            bank.when([size, 1 - is_glued, 1 - lexer.continues(0)], is_whole)
            bank.when([size, is_modified, 1 - is_code], doubts)
        for conditions in (
            [glue],
            [unknown, 1 - is_code],
            [suffix, is_code],
            [space, self._is_extended],
        ):
            bank.when(conditions, doubts)
        flag, doubt, is_weak, is_near, goes_on = wiring.several(stem, 5)
        digits, bank, clear = (
            wiring.like(f"{stem} digit", self._rough),
            wiring.gates(f"keep {stem}"),
            [is_whole, 1 - doubts],
        )
        bank.when(clear, flag - is_near)
        bank.when([is_whole], is_near)
        bank.when([*clear, self._is_shared], doubt)
        bank.when([*clear, 1 - self._covers], is_weak)
        for source, target in zip(self._rough, digits, strict=True):
            bank.when(clear, target, source)
        lexer.bank.when([lexer.digit(2), lexer.token(".", 1), lexer.digit(0)], goes_on)
        return Found(flag, digits, doubt, is_weak, goes_on, self._nearly + is_near, maybe)


def _phrases(program: Formula) -> list[str]:
    labels = [label.replace("{}", "") for item in program.inputs for label in item.labels]
    units = [unit for item in program.inputs for unit, _ in item.units]
    choices = [text for item in program.inputs for _, some in item.choices for text in some]
    return [*program.scope.phrases, *labels, *units, *choices]
