"""Notice that an answer did not begin as the program began it, and how much of a number is said.

A grammar or a prefilled start puts other tokens in the place of the first ones. To go on by
position would then cut digits off the result, so the program says the bare number instead.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import takewhile

from graftcore.channels import ChannelType
from graftcore.linear import TRUE, Linear
from graftcore.opcodes import Latest
from graftio.models.vocabulary import Tokens
from graftrt.speech.emitter import Segment
from graftrt.text.lexer import MAX_SHORT, WINDOW, Lexer, is_digits
from graftrt.text.turns import Turns

NO_NUMBER = "null"  # which a schema can allow
REACH = 128  # tokens of an answer in which its number is still said
_BEFORE_A_SPACE = tuple(":=,!?)")
_DIGIT = "(digit)"
_CHECKED = 6  # tokens of an opening; each widens the model

Opening = tuple[Tokens, bool]  # an answer's fixed start, and whether a number comes next


class Straying:
    def __init__(self, lexer: Lexer, turns: Turns, longest: int) -> None:
        """`longest` is the most tokens of a bare number."""
        self._lexer, self._turns, self._wiring = lexer, turns, lexer.wiring
        self._classes = lexer.vocabulary.classes
        # The place in a space and then the number: 0 if that space is still needed.
        self.position = self._wiring.channel("number said", ChannelType(0, WINDOW))
        self._count(longest)

    def from_(self, name: str, answers: Iterable[Sequence[Segment]], length: int) -> Linear:
        """With noise, a flag from the first token on that none of these answers has."""
        lexer, vocabulary = self._lexer, self._lexer.vocabulary
        strays, skipped = self._wiring.channel(f"strays from {name}"), len(vocabulary.no_thoughts)
        # Engines split the rest of an empty thinking block in several ways.
        thoughts = [*self._pattern(vocabulary.no_thoughts[:1]), *[None] * (skipped - 1)]
        following: dict[tuple[str | None, ...], dict[str | None, None]] = {}
        for tokens, has_number in (own for answer in answers for own in self._openings(answer)):
            kinds = [*thoughts, *self._pattern(tokens)]
            for end, kind in enumerate([*kinds, *[_DIGIT] * has_number]):
                following.setdefault(tuple(kinds[:end]), {})[kind] = None
            if not has_number:
                following.setdefault(tuple(kinds), {})[None] = None
        for header in map(self._pattern, sorted(vocabulary.markers.answer)):
            for start, allowed in following.items():
                if None in allowed or len(start) > _CHECKED + skipped:
                    continue
                before = (*header, *start)[1 - WINDOW :]
                seen = [lexer.token(k, back) for back, k in enumerate(before[::-1], 1) if k]
                lexer.bank.when(seen, strays)
                for test in self._tests([*filter(None, allowed)]):
                    lexer.bank.when([*seen, test], -strays)
        kernel, key = Latest(length, 4), strays + self._turns.user
        return self._wiring.look(f"strayed from {name}", kernel, key, [strays], late=True)[0]

    def _openings(self, segments: Sequence[Segment]) -> Iterator[Opening]:
        """An answer's fixed start, or if it has none, each token that can come first."""
        fixed = [*takewhile(lambda own: own.tokens and own.shown == TRUE, segments)]
        signs = self._lexer.vocabulary.encode_all(["-", "+"])
        first, *rest = [own for own in segments[len(fixed) :] if own.tokens not in signs] or fixed
        if fixed or not any(first.texts):
            has_number = not (any(first.texts) or first.copy)
            yield tuple(token for own in fixed for token in own.tokens), has_number
            return
        yield from ((tokens[:1], False) for tokens in first.texts if tokens)
        if first.shown != TRUE or not all(first.texts):
            yield from self._openings(rest)

    def _pattern(self, tokens: Tokens) -> list[str]:
        return [self._classes[token] for token in tokens]

    def _tests(self, kinds: list[str]) -> list[Linear]:
        """That this token is of one of the kinds. They exclude each other."""
        if _DIGIT not in kinds:
            return [self._lexer.token(kind, 0) for kind in kinds]
        others = dict.fromkeys(k for k in (*kinds, "-", "+") if k != _DIGIT and not is_digits(k))
        return [self._lexer.digit(0), *self._tests([*others])]

    def _count(self, longest: int) -> None:
        """A run that touches a word, as in "FIB-4", is no start of the number."""
        lexer, bank, position = self._lexer, self._lexer.bank, self.position
        digit, letter, point = lexer.digit, lexer.letter, lexer.feature("just .", ".".__eq__)
        mark = lexer.feature("before a space", lambda text: text.endswith(_BEFORE_A_SPACE))
        bank.when([1 - letter(0) - digit(0) - point(0) - mark(0)], position)
        minus = partial(lexer.token, "-")
        bank.when([minus(0), 1 - letter(1) - digit(1)], position)
        for size in range(1, min(longest + 1, MAX_SHORT)):
            run = [digit(size - 1), *(digit(n) + point(n) for n in range(size - 1))]
            apart = 1 - letter(size) - digit(size) - point(size)
            bank.when([*run, apart], (1 + size) * position)
            bank.when([*run, minus(size)], -(1 + size) * position)
            signed = [minus(size), 1 - letter(size + 1) - digit(size + 1)]
            bank.when([*run, *signed], (2 + size) * position)
        word = self._pattern(lexer.vocabulary.encode(NO_NUMBER))
        for size in range(1, len(word) + 1):
            bank.when(lexer.spelled(tuple(word[:size]), 0, True), (1 + size) * position)
