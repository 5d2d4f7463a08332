"""What each token does to the link between a label, a number and a unit."""

from __future__ import annotations

from collections.abc import Callable

from graftcore.linear import Linear
from graftio.models.vocabulary import QUOTES
from graftlang import units
from graftrt.reading import words
from graftrt.reading.glossary import Glossary
from graftrt.reading.words import JOINERS
from graftrt.text.lexer import Feature, Lexer, is_digits
from graftrt.text.spelling import Pattern

DASHES = "-−–"
_FILLING_MARKS = frozenset(":=+*|()[]{_-–—−~≈^/$€£°@" + QUOTES)
_ARROWS = ("->", "=>", "→")
FILL, PART, COMMA, OPENER, HARMLESS, STRANGE = range(6)  # a PART is of a unit or a suffix


class Tokens:
    def __init__(self, lexer: Lexer, glossary: Glossary) -> None:
        self._lexer, self._glossary = lexer, glossary
        halves = [lexer.vocabulary.encode(f" {w}") for w in words.FILLERS]
        halves_of = [[lexer.vocabulary.classes[t] for t in tokens] for tokens in halves]
        # Of the fillers that take two tokens. A single letter could be part of any word.
        self._halves = {k for ks in halves_of for k in ks if len(ks) == 2 and len(k.strip()) > 1}
        pairs = list(zip(lexer.vocabulary.texts, lexer.vocabulary.classes, strict=True))
        kinds = [self._kind(text, kind) for text, kind in pairs]
        starts = {pattern[0] for pattern in glossary.leads}

        def flag(name: str, test: Callable[[str, str, int], bool]) -> Feature:
            values = zip(pairs, kinds, strict=True)
            return lexer.flag(name, [test(text, kind, role) for (text, kind), role in values])

        def passes(text: str, kind: str, role: int) -> bool:
            word = kind.strip()
            is_mark = role == FILL and (
                not word.isalpha() or word in words.NUMBERS or word == "half"
            )
            is_part = kind in glossary.passable and role != COMMA and not _ends_sentence(text)
            return is_mark or is_part or _spills(text) or word in words.TRAILING

        changes = words.MOVES | {"around"}

        def misleads(text: str, kind: str, role: int) -> bool:
            is_known = role != STRANGE and kind.strip() not in changes
            return not (is_known or kind in starts)

        self.stop = flag("stops label", lambda text, kind, role: role >= OPENER)
        self.strange = flag("strange word", lambda text, kind, role: role == STRANGE)
        self.opener = flag("opens clause", lambda text, kind, role: role == OPENER and text != ".")
        self.comma = flag("comma", lambda text, kind, role: role == COMMA)
        self.part = flag("part", lambda text, kind, role: role == PART)
        # A point or a comma may be inside a number, so what follows it decides.
        self.closes = flag(
            "closes", lambda *token: token[0] not in (".", ",") and not passes(*token)
        )
        self.spills = lexer.feature("spills", _spills)
        self.misleads = flag("misleads", misleads)
        self.line = lexer.feature("line", lambda text: "\n" in text)
        self.bar = lexer.feature("bar", lambda t: "\n" not in t and ("|" in t or "\t" in t))
        self.blank = lexer.feature("blank", lambda text: text[0] == " ")
        self.dash = lexer.feature("dash", lambda text: text.strip() in [*DASHES])
        self.arrow = lexer.feature("arrow", lambda text: text.strip() in _ARROWS)
        self.currency = lexer.feature("currency", lambda text: text[-1] in units.CURRENCIES)
        self.joiner = lexer.feature("joiner", lambda text: text.strip().casefold() in JOINERS)
        self.slash = lexer.feature("slash", lambda text: text[0] in "/^")
        self.sentence_end, self.comma_end = lexer.wiring.several("ended", 2)
        stop = flag("ends sentence", lambda text, *_: text != "." and _ends_sentence(text))
        lexer.bank.when([stop(1)], self.sentence_end)
        self.full_stop = lexer.wiring.channel("full stop")
        lexer.bank.when(
            [lexer.token(".", 1), 1 - lexer.digit(0)], self.full_stop + self.sentence_end
        )
        lexer.bank.when([self.comma(1), 1 - lexer.digit(0)], self.comma_end)

    def edge(self, back: int) -> Linear:
        """Of a table's cell."""
        return self.line(back) + self.bar(back)

    def complete(self, pattern: Pattern) -> list[Linear]:
        """The conditions for a label or a unit to end where its pattern does."""
        return [condition - self.slash(0) for condition in self._lexer.word_ends(pattern)]

    def _kind(self, text: str, kind: str) -> int:
        word = kind.strip()
        if text in (".", " .") or is_digits(text) or text.strip() in _ARROWS:
            return FILL
        if not text or "\n" in text or "\r" in text or word in words.OPENERS:
            return OPENER
        if word in words.FILLERS or word in words.NUMBERS or word == "half":
            return FILL
        if kind in self._halves and kind not in self._glossary.passable:
            return FILL
        if word in words.HARMLESS:
            return HARMLESS
        marks = set("".join(text.split())) - _FILLING_MARKS
        if not marks:
            return FILL
        if _spills(text):
            return OPENER
        if marks == {","}:
            return COMMA
        if kind in self._glossary.passable and not _ends_sentence(text):
            return PART
        return OPENER if marks <= set(".,;?!}•") else STRANGE


def _ends_sentence(text: str) -> bool:
    return not text or any(mark in text for mark in "\n.;?!")


def _spills(text: str) -> bool:
    """A unit that shares its token with the punctuation after it."""
    return text.strip()[:1] in ("%", *units.CURRENCIES) and any(m in text for m in "\n.,;?!")
