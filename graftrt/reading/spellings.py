"""The token sequences in which the names of a table's rows can arrive."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache

from graftio.models.vocabulary import Vocabulary
from graftrt.grammar.lexicon import known_words
from graftrt.text.lexer import is_digits
from graftrt.text.spelling import Pattern

MAX_NAME_TOKENS = 30
SHARED = -1  # in place of a row: several have this name
GAP = "-"  # the class of both a hyphen and a space
EVERYDAY = known_words()
Names = tuple[tuple[str, ...], ...]


class Spellings:
    """Classes ignore the space before a token, and a plural's s, so that patterns are few."""

    def __init__(self, vocabulary: Vocabulary, names: Names) -> None:
        self.classes = list(map(_class_of, vocabulary.texts, vocabulary.classes))
        self._vocabulary, self.codes = vocabulary, set[Pattern]()
        self.rows = self._patterns(
            [(row, text) for row, own in enumerate(names) for name in own for text in _cases(name)]
        )
        self.words = {kind for pattern in self.rows for kind in pattern}
        self.classes = [
            kind[:-1]
            if kind[3:].endswith("s") and kind not in self.words and kind[:-1] in self.words
            else kind
            for kind in self.classes
        ]
        others = [
            (row, text)
            for row, own in enumerate(names)
            for name in own
            for text in _other_forms(name)
        ]
        self.rows = self._patterns(others) | self.rows
        self.words = {kind for pattern in self.rows for kind in pattern}

    def _patterns(self, texts: list[tuple[int, str]]) -> dict[Pattern, int]:
        spelled = [(row, lead + text) for row, text in texts for lead in ("", " ")]
        rows: dict[Pattern, int] = {}
        for (row, text), tokens in zip(
            spelled, self._vocabulary.encode_all([text for _, text in spelled]), strict=True
        ):
            skipped = self._vocabulary.texts[tokens[0]] == " "
            pattern = tuple(self.classes[token] for token in tokens[skipped:])
            if 0 < len(pattern) <= MAX_NAME_TOKENS:
                rows[pattern] = row if rows.get(pattern, row) == row else SHARED
                self.codes.update([pattern] * _is_code(text.strip()))
        return rows

    def stems(self) -> set[Pattern]:
        """What comes before the first digit of a code, such as "LK-"."""
        cuts = (
            (p, next((n for n, kind in enumerate(p) if is_digits(kind)), 0)) for p in self.codes
        )
        return {pattern[:cut] for pattern, cut in cuts if cut}


@lru_cache(maxsize=4)
def spellings_of(vocabulary: Vocabulary, names: Names) -> Spellings:
    return Spellings(vocabulary, names)


def _class_of(text: str, kind: str) -> str:
    word = text.strip()
    if text in (" ", "_", "–", "‑"):
        return GAP
    return word if word.isupper() and word.lower() in EVERYDAY else kind.strip() or kind


def _is_code(name: str) -> bool:
    return " " not in name and (name.isupper() or any(map(str.isdigit, name)))


def _cases(name: str) -> list[str]:
    """A name such as IN or A-1 is an everyday phrase in lower case."""
    if EVERYDAY.issuperset(re.findall(r"[^\W\d_]+", name.lower())):
        return [name, name.upper()]
    return [name, name.lower(), name.upper(), name.title(), name.capitalize()]


def _other_forms(name: str) -> Iterator[str]:
    """These give way to any name that is spelled so itself."""
    if "-" in name and any(map(str.isalpha, name)):
        for gap in ("", " "):
            yield from _cases(name.replace("-", gap))[:2]
    if not _is_code(name) and name[-1].isalpha() and name.lower() not in EVERYDAY:
        plural = re.sub("(?<=[^aeiou])y$", "ie", re.sub("(s|x|z|ch|sh)$", r"\1e", name)) + "s"
        yield from (plural, plural.lower(), plural.title())
