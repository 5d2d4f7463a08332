"""Recognise token sequences: every token sees the last few, and a pattern is one neuron."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import chain, product

from numpy.typing import ArrayLike

from graftcore.channels import FLAG, ChannelType
from graftcore.errors import GraftError
from graftcore.linear import TRUE, ZERO, Linear, channel, total
from graftcore.opcodes import At, Fetch, Head, Neuron
from graftio.models.vocabulary import Vocabulary, is_letter, is_word
from graftrt.codes import Code
from graftrt.soundness import Soundness
from graftrt.text.spelling import Pattern
from graftrt.wiring import TRIT, Wiring

WINDOW = 16  # a token and the 15 before it: one for each head of SmolLM2-360M
MAX_SHORT = WINDOW - 2  # tokens in a pattern that leaves room for both of its neighbours
DIGITS = tuple("0123456789")
_DIGIT_GROUP = 3
_LINK = WINDOW - 1  # tokens in one link of the chain that matches a longer pattern
_PENDING = "is "  # marks a test of a token's class, until the classes have codes

Feature = Callable[[int], Linear]  # a property of the token that many places back


def is_digits(text: str) -> bool:
    return text.isascii() and text.isdigit()


class Lexer:
    """On an engine that is not fit it recognises nothing, and so nothing else happens."""

    def __init__(self, wiring: Wiring, vocabulary: Vocabulary) -> None:
        self.wiring = wiring
        self.vocabulary = vocabulary
        self._window = Fetch("window", At(WINDOW), ((TRUE, 0),), (), [])
        wiring.ops.append(self._window)
        self.soundness = Soundness(wiring)
        self.bank = wiring.gates("lexer")
        self.bank.analog = True  # it reads `unfit`
        # What only helps a program that is already on can start before the engine is tested.
        self.early = wiring.gates("early lexer")
        self._features: list[str] = []
        self._classes: dict[str, None] = {}
        self.letter = self.feature("letter", lambda text: is_letter(text[-1]))
        self.digit = self.feature("digit", lambda text: text[-1] in DIGITS)
        self.continues = self.feature("continues", lambda text: is_word(text[0]))
        self.soundness.test_keys(self.letter(0))

    def feature(self, name: str, test: Callable[[str], int], kind: ChannelType = FLAG) -> Feature:
        """Give every token a value, from its text. One name always stands for one test."""
        if name in self._features:
            return lambda back: _seen(name, back)
        return self.flag(name, [test(text) if text else 0 for text in self.vocabulary.texts], kind)

    def flag(self, name: str, values: ArrayLike, kind: ChannelType = FLAG) -> Feature:
        if name in self._features:
            return lambda back: _seen(name, back)
        self.wiring.table(name, values)
        self.wiring.declare(name, kind, "pins")
        for back in range(1, WINDOW):
            self.wiring.declare(f"{name}@{back}", kind, "shift")
        self._features.append(name)
        return lambda back: _seen(name, back)

    def token(self, kind: str, back: int) -> Linear:
        """A condition for this lexer's bank: the token `back` places back is of this class."""
        self._classes[kind] = None
        return channel(f"{_PENDING}{back} {kind}")

    def recognise(
        self,
        entries: Mapping[Pattern, Linear],
        back: int = 1,
        following: Callable[[Pattern], list[Linear]] | None = None,
    ) -> None:
        """Write the entry of the longest pattern that ends `back` tokens back.

        `following` gives conditions on what comes next, from a pattern's last token alone.
        """
        following = following or self.word_ends
        chained: dict[Pattern, Linear] = {}
        for pattern, entry in entries.items():
            # Shorter patterns fire too, so each neuron writes only the difference.
            shorter = next(suffixes(pattern, entries), None)
            change = entry - entries[shorter] if shorter else entry
            if change and back + len(pattern) >= WINDOW:
                chained[pattern] = change
            elif change:
                self.bank.when([*self.spelled(pattern, back, True), *following(pattern)], change)
        if chained:
            self._chain(chained, back, following)

    def word_ends(self, pattern: Pattern) -> list[Linear]:
        return [1 - self.continues(0)] if is_word(pattern[-1][-1]) else []

    def close(self) -> None:
        """Give codes to the classes that patterns test, and fetch them into the window."""
        code = Code(sorted(self._classes))
        names = [f"code:{index}" for index in range(code.width)]
        points = [code.points.get(kind, (0,) * code.width) for kind in self.vocabulary.classes]
        for name, column in zip(names, zip(*points, strict=True), strict=True):
            self.flag(name, column, TRIT)
        tests: dict[str, Linear] = {}

        def resolved(name: str) -> Linear:
            if name not in tests:
                tests[name] = channel(name)
                if name.startswith(_PENDING):
                    _, back, kind = name.split(" ", 2)
                    tests[name] = code.matches(kind, [_seen(n, int(back)) for n in names])
            return tests[name]

        def coded(form: Linear) -> Linear:
            return total(resolved(name) * weight for name, weight in form.terms.items())

        self.bank.neurons = [
            Neuron(coded(n.gate) - self.soundness.unfit, coded(n.up), n.down)
            for n in self.bank.merged()
        ]
        self.early.neurons = [
            Neuron(coded(n.gate), coded(n.up), n.down) for n in self.early.merged()
        ]
        self._window.values = tuple(map(channel, self._features))
        self._window.heads = [
            Head(tuple(_seen(name, back) for name in self._features), ((TRUE, back),))
            for back in range(1, WINDOW)
        ]
        self.soundness.test_values(self._window)

    def spelled(self, pattern: Pattern, back: int, bounded: bool) -> list[Linear]:
        start = back + len(pattern)
        conditions = [self.token(kind, start - 1 - index) for index, kind in enumerate(pattern)]
        if bounded and is_letter(pattern[0][0]):
            conditions.append(1 - self.letter(start))
        elif bounded and pattern[0][0] in DIGITS:
            conditions.append(1 - self.digit(start))
        return conditions

    def _chain(
        self,
        changes: Mapping[Pattern, Linear],
        back: int,
        following: Callable[[Pattern], list[Linear]],
    ) -> None:
        """Match patterns longer than the window: name their links, then match the names."""
        chains = {
            pattern: [
                (pattern[max(0, end - _LINK) : end], end <= _LINK)
                for end in range(len(pattern), 0, -_LINK)
            ]
            for pattern in changes
        }
        links = sorted({link for parts in chains.values() for link in parts})
        heads = {tokens for tokens, bounded in links if bounded}
        inner = {tokens for tokens, bounded in links if not bounded}
        stem = f"chain{len(self.wiring.ops)}"
        code = Code(links)
        named = self.wiring.several(stem, code.width, TRIT)
        implied_by = {link: [link] for link in links}
        for link in links:
            tokens, bounded = link
            implied = [(tokens, False)] if bounded and tokens in inner else []
            implied += [(suffix, True) for suffix in suffixes(tokens, heads)]
            for other in implied:
                implied_by[other].append(link)
            change = code.write(link, named) - (code.write(implied[0], named) if implied else ZERO)
            self.bank.when(self.spelled(tokens, 0, bounded), change)
        places = range(max(map(len, chains.values())))
        seen = [self.wiring.like(f"{stem}@{place}", named) for place in places]
        queries = [Head(tuple(seen[place]), ((TRUE, back + place * _LINK),)) for place in places]
        span = back + len(places) * _LINK
        self.wiring.ops.append(Fetch(stem, At(span), ((TRUE, 0),), tuple(named), queries))
        bank = self.wiring.gates(f"long phrases {stem}")
        for pattern, parts in chains.items():
            for names in product(*(implied_by[link] for link in parts)):
                found = [code.matches(name, seen[place]) for place, name in enumerate(names)]
                bank.when([*found, *following(pattern)], changes[pattern])


def digits_per_token(vocabulary: Vocabulary) -> int:
    """One, or three from the left as in Llama 3."""
    numeric = [text for text in vocabulary.texts if re.search("[0-9]", text)]
    longest = max(map(len, numeric))
    strange = next(
        (text for text in numeric if not is_digits(text) or len(text) > _DIGIT_GROUP), None
    )
    if strange:
        raise GraftError(
            f"the tokenizer of {vocabulary.name} has the token {strange!r}, and formulas read "
            "digits that stand alone or in groups of three",
            fix="use a model such as smollm2, qwen3 or Llama 3",
        )
    if longest > 1:
        split = (n for n in range(1000) if len(vocabulary.encode(f" {n:03}")) != 2)
        if (number := next(split, None)) is not None:
            raise GraftError(
                f"the tokenizer of {vocabulary.name} groups digits, but not those of {number:03}",
                fix="use a model such as smollm2, qwen3 or Llama 3",
            )
    return _DIGIT_GROUP if longest > 1 else 1


def window(wiring: Wiring, stem: str, values: Sequence[Linear], length: int) -> list[list[Linear]]:
    """`values` at this token and at so many before it, with no noise."""
    backs = range(1, length + 1)
    seen = [wiring.like(f"{stem}@{back}", values) for back in backs]
    heads = [Head(tuple(own), ((TRUE, back),)) for back, own in zip(backs, seen, strict=True)]
    wiring.ops.append(Fetch(stem, At(max(length, WINDOW)), ((TRUE, 0),), tuple(values), heads))
    clean, bank = [wiring.like(f"{stem} {b} back", values) for b in backs], wiring.gates(stem)
    for source, target in zip(chain(*seen), chain(*clean), strict=True):
        bank.restore(source, target)
    return [list(values), *clean]


def suffixes(pattern: Pattern, among: Collection[Pattern]) -> Iterator[Pattern]:
    """The shorter patterns that match wherever this one does, longest first."""
    for start in range(1, len(pattern)):
        before, first = pattern[start - 1][-1], pattern[start][0]
        glued = (is_letter(before) and is_letter(first)) or (before in DIGITS and first in DIGITS)
        if not glued and pattern[start:] in among:
            yield pattern[start:]


def _seen(name: str, back: int) -> Linear:
    return channel(f"{name}@{back}" if back else name)
