"""What the tokens round a word show of it. Token 1 is its last, and token 0 the one after."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from graftio.models.vocabulary import Vocabulary, is_letter
from graftlang import units
from graftrt.grammar.lexicon import Entry, Lexicon
from graftrt.grammar.syntax import grammar, names_in
from graftrt.text.lexer import digits_per_token, is_digits

Condition = tuple[str, int, bool]  # a feature, how many tokens back, and whether it must be on
Trait = list[list[Condition]]  # alternatives that exclude each other
_PAUSES = ",.;?!\n"
_OF_TEXT: dict[str, Callable[[str], object]] = {
    "letter": lambda text: is_letter(text[-1]),
    "digit": lambda text: is_digits(text),
    "opens word": lambda text: is_letter(text[0]),
    "spaced": lambda text: text[0].isspace(),
    "query": lambda text: "?" in text,
    "colon": lambda text: ":" in text,
    "point": lambda text: text in (".", " ."),
    "separator": lambda text: text in (".", ",", " ."),
    "foot": lambda text: text in ("'", "’", "′", "m"),
    "zero": lambda text: text[0] == "0",
    "just 1": lambda text: text == "1",
    "up to 2": lambda text: text in ("0", "1", "2", "10", "11", "12"),
    "in": lambda text: text.strip().lower() == "in",
    "sign": lambda text: text[-1] in units.CURRENCIES,
    "spills": lambda text: text.strip()[:1] in [*"%€£$]"] and any(c in text for c in _PAUSES),
    "capitals": lambda text: text.isupper(),
    "verb": lambda text: text.lower().endswith(("ed", "ing", "ly")),
    "BEFORE_DIGIT": is_digits,
    "BEFORE_LETTER": lambda text: is_letter(text[0]),
    "BEFORE_CAPITAL": lambda text: text[0] == " " and text[1:2].isupper(),
    "BEFORE_DASH": lambda text: text in ("-", "–"),
    "BEFORE_SLASH": lambda text: text[0] == "/",
    "BEFORE_MARK": lambda text: text.strip()[:1] in [*'):=|"]'],
    "BEFORE_BRACKET": lambda text: text[0] == ")",
    "BEFORE_EDGE": lambda text: any(c in text for c in "|\t\n"),
    "TOUCHES": lambda text: text[0] in "0123456789." + units.CURRENCIES,
}


class Traits:
    def __init__(self, lexicon: Lexicon) -> None:
        self._lexicon, vocabulary = lexicon, lexicon.vocabulary
        self._table = partial(_table, vocabulary)
        # Most tokens are unknown words of no class that matters, so tests go by kinds of token.
        firsts, kinds = {pattern[0] for pattern in lexicon.phrases}, dict[tuple[int, str], int]()
        pairs = zip(lexicon.tokens, vocabulary.classes, strict=True)
        entries = {id(entry): entry for entry in lexicon.tokens}
        keys = ((id(entry), kind if kind in firsts else "") for entry, kind in pairs)
        self._kind_of = np.array([kinds.setdefault(key, len(kinds)) for key in keys])
        self._kinds = [(entries[entry], kind) for entry, kind in kinds]
        self._group = digits_per_token(lexicon.vocabulary)
        self.features: dict[str, NDArray[np.bool_]] = {
            name: self._table(test) for name, test in _OF_TEXT.items()
        }
        self.features |= {
            f"{size} digits": self._table(re.compile(f"[0-9]{{{size}}}").fullmatch)
            for size in range(1, self._group + 1)
        }
        self._add_lookaheads()
        self.all: dict[str, Trait] = {n: [[(n, 0, True)]] for n in self.features if n[0].isupper()}
        self.all |= {
            "SPILLS": [[("spills", 1, True)]],
            "CAPITALS": [[("capitals", 1, True)]],
            "ASKS": [[("query", 1, True), ("BEFORE_END", 0, True)]],
            "VERB": [[("verb", 1, True)]],
            "AFTER_DIGIT": [[("digit", 2, True)]],
            "AFTER_ONE_DIGIT": [[(self._size(1), 2, True), ("digit", 3, False)]],
            "AFTER_COLON": [[("colon", 1, True)], [("colon", 1, False), ("colon", 2, True)]],
            "ATTACHED": [[("spaced", 1, False), (kind, 2, True)] for kind in ("letter", "digit")],
            "GLUED": [[("letter", 1, True), ("digit", 0, True)]],
            "ONE_DIGIT": [self._run(1)],
            "ZERO": [[*self._run(1), ("zero", 1, True)]],
            "UNITY": [[*self._run(1), ("just 1", 1, True)]],
            "TWO_DIGITS": [self._run(2)],
            "HOUR": [
                self._run(1),
                [*self._run(2), ("up to 2", 1, True), *[("just 1", 2, True)] * (self._group == 1)],
            ],
            "THREE_DIGITS": [self._run(3)],
            "LONG": [[("digit", back, True) for back in range(1, 9 // self._group + 1)]],
            "YEAR": [self._run(4)],
            "AFTER_IN": [self._run(4, ("spaced", True), ("in", True))],
            "SECOND_PART": [self._run(n, ("foot", True), ("digit", True)) for n in (1, 2)],
            "POINTED": [self._run(size, ("point", True)) for size in range(1, 7)],
            "AFTER_SIGN": [self._run(size, ("sign", True)) for size in range(1, 8)],
            "PADDED": [
                [*(run := self._run(n)), ("zero", run[-1][1] - 1, True)] for n in range(2, 7)
            ],
        }

    def _size(self, size: int) -> str:
        return f"{size} digits" if self._group > 1 else "digit"

    def _run(self, size: int, *before: tuple[str, bool]) -> list[Condition]:
        """So many digits and no more, which tokenizers group from the left."""
        sizes = [min(self._group, size - first) for first in range(0, size, self._group)]
        tests = [(self._size(own), True) for own in reversed(sizes)]
        tests += before or [("digit", False)]
        return [(name, back, is_on) for back, (name, is_on) in enumerate(tests, 1)]

    def _opening(self, test: Callable[[Entry], object]) -> NDArray[np.bool_]:
        """The tokens that are such a word, or may begin one."""
        phrases = self._lexicon.phrases.items()
        firsts = {p[0] for p, entry in phrases if p[1:] and p[0] != " " and test(entry)}
        passes = [
            test(own) or (kind in firsts and "OTHER" in own.roles) for own, kind in self._kinds
        ]
        return np.asarray(np.array(passes, dtype=bool)[self._kind_of])

    def _add_lookaheads(self) -> None:
        def has(*roles: str) -> NDArray[np.bool_]:
            return self._opening(lambda entry: not entry.roles.isdisjoint(roles))

        is_blank = self._table(lambda text: not text.strip(" \xa0\u2009\u202f"))
        number = is_blank | self.features["digit"] | self.features["sign"] | has("NUMBER", "MINUS")
        number |= self._table(lambda text: text in (" -", " ."))
        end = ~self._table(bool)
        self.features |= {
            "BEFORE_NUMBER": number,
            "BEFORE_VALUE": number
            | has("COPULA", "OF")
            | self.features["BEFORE_MARK"]
            | has("OPEN"),
            "BEFORE_END": end,
            "BEFORE_PAUSE": end
            | has("COMMA", "STOP", "LINE", "AND", "BUT", "BAR")
            | self._closing(),
            "BEFORE_UNIT": has("UNIT", "SCALE") & ~has("FOOT", "CURRENCY") | has("<cents>"),
            "BEFORE_NAME": has("NAME") & ~has("UNIT", "FILLER", "PLAIN", "AND"),
            "BEFORE_TOPIC": has("TOPIC", "KEYWORD"),
            "BEFORE_LABEL": has("QUANTITY", "SUFFIX") & ~has("LETTER"),
            "BEFORE_COPULA": has("COPULA"),
            "BEFORE_MEASURAND": has("MEASURAND"),
            "BEFORE_MONTH": has("MONTH", "ORDINAL"),
        }
        for unit in smaller_units():
            self.features[f"BEFORE<{unit}>"] = self._opening(partial(_is_unit, unit))

    def _closing(self) -> NDArray[np.bool_]:
        return self._table(lambda text: text[0] in ')}"')


@lru_cache(maxsize=128)
def _table(vocabulary: Vocabulary, test: Callable[[str], object]) -> NDArray[np.bool_]:
    return np.array([bool(text and test(text)) for text in vocabulary.texts])


def _is_unit(unit: str, entry: Entry) -> bool:
    return entry.meaning.unit == unit


def smaller_units() -> Iterator[str]:
    """Those that a rule looks ahead for."""
    tests = (step.test for own in grammar().rules.values() for steps in own for step in steps)
    names = dict.fromkeys(name for test in tests for name in names_in(test))
    return (name[7:-1] for name in names if name.startswith("BEFORE<"))
