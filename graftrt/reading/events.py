"""Mark where labels, units, numbers and the words between them end.

An event stands on the token *after* the thing it describes, since only that token shows that
the thing is complete.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from graftcore.linear import ZERO, Linear
from graftio.models.vocabulary import QUOTES, is_letter
from graftlang import units
from graftrt.reading.glossary import (
    MAYBE_INCHES,
    OTHER_SCALE,
    Entry,
    Glossary,
    Meaning,
    is_wordlike,
)
from graftrt.reading.numerals import Numerals
from graftrt.text.lexer import DIGITS, Feature, Lexer, is_digits, suffixes
from graftrt.text.spelling import Pattern, unit_patterns
from graftrt.wiring import TRIT, Wiring

# Words that may stand between a label and its number, or a number and its unit.
FILLERS = frozenset(
    "of is was are were be been being has had at in as equals equal about around approximately "
    "approx roughly currently now today level levels count value values reading result measured "
    "measures came back showed shows reads stands minus negative e x × 's".split()
)
# Words that join two numbers, as in "60 to 65" or "80 point 5", which makes both suspect.
JOINERS = frozenset("and or to vs point · ..".split())
# After a number, each makes it another number, or none.
_QUALIFIERS = (
    *("+", " plus", " and a half", " and a quarter", " and up", " and over"),
    *(" or more", " or less", " or above", " or below", " or over", " or under"),
)
_FILLING_MARKS = frozenset(":=+*|()[]{_-–—−~≈^/$€£°" + QUOTES)
_REOPENERS = ("unit", "units")
_OPENERS = (*DIGITS, "(", "[", "_", '"', ",", "|")
FILL, JOIN, COMMA, BARRIER = "fill", "join", "comma", "barrier"


@dataclass(frozen=True)
class Name:
    """Channels that say which quantity, and which of its meanings, is named."""

    flag: Linear
    tags: list[Linear]
    sense: list[Linear]

    @staticmethod
    def called(stem: str, wiring: Wiring, glossary: Glossary) -> Name:
        tags = wiring.several(f"{stem} tag", glossary.tags.width)
        sense = wiring.several(f"{stem} sense", glossary.senses.width, TRIT)
        return Name(wiring.channel(stem), tags, sense)

    @property
    def all(self) -> list[Linear]:
        return [self.flag, *self.tags, *self.sense]

    def write(self, meaning: Meaning, glossary: Glossary) -> Linear:
        tags = glossary.tags.write(glossary.quantity(meaning[0][:2]), self.tags)
        return self.flag + tags + glossary.senses.write(glossary.sense(meaning), self.sense)


class Events:
    def __init__(self, lexer: Lexer, numerals: Numerals, glossary: Glossary) -> None:
        self._lexer, self._glossary = lexer, glossary
        wiring, channel = lexer.wiring, lexer.wiring.channel
        self._stops: dict[str, Feature] = {}
        # Each of three looks backwards stops at the nearest event that is a key for it.
        self.label_key = channel("label key")  # a number looks for its label
        self.unit_key = channel("unit key")  # a number looks for a unit before it
        self.number_key = channel("number key")  # a unit looks for its number
        self.label = Name.called("label", wiring, glossary)
        self.trailer = Name.called(
            "trailer", wiring, glossary
        )  # a label after its number, or a choice
        self.choice = channel("choice")
        self.unit = [channel("unit"), *wiring.several("unit code", glossary.unit_code.width, TRIT)]
        self.unit_has_digits = channel("unit has digits")
        self.shy = channel("shy")  # also a label or an initial: no unit if after a comma
        self.number = channel("number")
        self.number_open = channel("number open")  # a unit may follow
        self.after_comma = channel("after comma")
        self.adjacent = channel("adjacent")  # another number here would crowd the last
        self.rounded_off = channel("rounded off")  # but not once a trailing label has come
        self._mark_words()
        self._mark_numbers(numerals.separator)
        self._mark_phrases()
        self._mark_qualifiers()
        self._mark_distant_units()
        self._await_longer_units()

    def _mark_words(self) -> None:
        lexer, glossary = self._lexer, self._glossary
        pairs = list(zip(lexer.vocabulary.texts, lexer.vocabulary.classes, strict=True))
        kinds = [_kind(text, kind, kind in glossary.passable) for text, kind in pairs]
        # A phrase's neuron must know whether its last token is a key already, from its class.
        last = {pattern[-1] for pattern in glossary.entries}
        self._kind_of = {kind: _kind(kind, kind, kind in glossary.passable) for kind in last}
        plain = [self._kind_of.get(c, kind) for (_, c), kind in zip(pairs, kinds, strict=True)]
        reopens = [text.strip().casefold() in _REOPENERS for text, _ in pairs]
        closes = [reopen or kind != FILL for kind, reopen in zip(kinds, reopens, strict=True)]
        flags = [
            ("stops label", [kind != FILL for kind in plain], self.label_key),
            ("stops unit", [kind in (COMMA, BARRIER) for kind in plain], self.unit_key),
            ("stops number", closes, self.number_key),
            ("reopens", reopens, self.number_open),  # {"value": 154, "unit": "lb"}
        ]
        for name, values, target in flags:
            self._stops[name] = lexer.flag(name, values)
            lexer.bank.when([self._stops[name](1)], target)

    def _mark_numbers(self, separator: Feature) -> None:
        lexer, digit = self._lexer, self._lexer.digit
        keys = self.label_key + self.unit_key + self.number_key
        bare = [1 - digit(0), 1 - separator(0)]
        punctuated = [1 - digit(0), separator(1)]
        ends = keys + self.number + self.number_open + self.adjacent
        comma = self.number_open + self.after_comma
        lexer.bank.when(punctuated, keys)
        lexer.bank.when([digit(1), *bare], ends)
        lexer.bank.when([digit(2), *punctuated], self.number)
        lexer.bank.when([digit(2), 1 - digit(0), lexer.token(",", 1)], comma)
        # Digits inside a known phrase, such as 10^9/L, are no number: take those events back.
        inner, final = _digit_runs(list(self._glossary.entries))
        lexer.recognise(dict.fromkeys(inner, -ends), back=0, following=lambda _: [])
        lexer.recognise(dict.fromkeys(final, -ends), following=lambda _: bare)
        lexer.recognise(dict.fromkeys(final, -self.number), back=2, following=lambda _: punctuated)

    def _mark_phrases(self) -> None:
        lexer, entries = self._lexer, self._glossary.entries
        slash = lexer.feature("slash", lambda text: text[0] in "/^")
        opener = lexer.feature("opener", lambda text: text.strip().endswith(_OPENERS))
        word = lexer.feature("word", lambda text: text[0] == " " and is_letter(text[-1]))

        def complete(pattern: Pattern) -> list[Linear]:
            return [condition - slash(0) for condition in lexer.word_ends(pattern)]

        writes = {pattern: self._write(pattern, entry) for pattern, entry in entries.items()}
        for pattern in filter(is_wordlike, entries):
            sure = writes.pop(pattern)
            unsure = self._write(pattern, replace(entries[pattern], unit=MAYBE_INCHES))
            found = [lexer.token(pattern[0], 1), opener(2), *complete(pattern)]
            for longer in writes:
                if longer[-1:] == pattern and longer[-2].strip().endswith(_OPENERS):
                    writes[longer] -= sure
            lexer.bank.when(found, sure)
            lexer.bank.when([*found, word(0)], unsure - sure)
        lexer.recognise(writes, following=complete)

    def _mark_qualifiers(self) -> None:
        """Straight after a number, a qualifier is a unit that no input accepts."""
        lexer, vocabulary = self._lexer, self._lexer.vocabulary
        scale = self.unit[0] + self._glossary.unit_code.write(OTHER_SCALE, self.unit[1:])
        texts = [*_QUALIFIERS, *(text.upper() for text in _QUALIFIERS)]
        patterns = {tuple(vocabulary.classes[t] for t in vocabulary.encode(x)) for x in texts}
        for pattern in sorted(p for p in patterns if not self._is_known(p)):
            found = [lexer.token(kind, len(pattern) - n) for n, kind in enumerate(pattern)]
            found += [lexer.digit(len(pattern) + 1), 1 - lexer.continues(0)]
            lexer.bank.when(found, scale + self.number_open)
            for name, key in (("stops unit", self.unit_key), ("stops number", self.number_key)):
                lexer.bank.when([*found, 1 - self._stops[name](1)], key)

    def _is_known(self, pattern: Pattern) -> bool:
        """Whether a source has a use of its own for this phrase, or for its end."""
        entries = self._glossary.entries
        return pattern in entries or any(suffixes(pattern, entries))

    def _mark_distant_units(self) -> None:
        """A unit that converts stays its number's across one unknown word: "154 US pounds"."""
        lexer, glossary = self._lexer, self._glossary
        vocabulary, ends = lexer.vocabulary, {pattern[-1] for pattern in glossary.entries}
        starts = {p[0] for text in glossary.scaling_units for p in unit_patterns(vocabulary, text)}
        starts -= {f" {units.WORDLIKE}"}
        pairs = list(zip(vocabulary.texts, vocabulary.classes, strict=True))
        begins = lexer.flag("begins unit", [t[:1] == " " and kind in starts for t, kind in pairs])
        unknown = lexer.flag(
            "unknown word",
            [
                text[:1] == " "
                and text[1:].isalpha()
                and kind not in ends
                and _kind(text, kind, kind in glossary.passable) == BARRIER
                for text, kind in pairs
            ],
        )
        lexer.bank.when([lexer.digit(2), unknown(1), begins(0)], self.number_open)

    def _write(self, pattern: Pattern, entry: Entry) -> Linear:
        glossary, kind = self._glossary, self._kind_of[pattern[-1]]
        write = ZERO
        # A trailing label must still see the unit before it: "36 months term".
        trails = bool(entry.suffix and not entry.unit and not entry.choice)
        if entry.label:
            write += self.label.write(entry.label, glossary)
        if (entry.label or trails) and kind == FILL:
            write += self.label_key
        if (entry.label or entry.unit) and not trails and kind in (FILL, JOIN):
            write += self.unit_key
        word = pattern[-1].strip()
        is_only_label = entry.label and not (entry.unit or entry.suffix)
        if is_only_label and kind == FILL and word.isalpha() and word not in _REOPENERS:
            write += self.number_key  # a unit after this label is not the last number's
        write += self.rounded_off * trails
        if entry.choice:
            return write + self.choice + self.trailer.write(entry.choice, glossary)
        if entry.suffix:
            write += self.trailer.write(entry.suffix, glossary)
        if entry.unit:
            code = glossary.unit_code.write(glossary.unit_kind(entry.unit), self.unit[1:])
            write += self.unit[0] + code
            write += self.adjacent * (entry.unit in units.COMPOUND)
            write += self.shy * (bool(entry.label) or _is_initial(pattern))
            write += self.unit_has_digits * any(map(is_digits, pattern))
        return write

    def _await_longer_units(self) -> None:
        """A number gets one unit, so "mg" waits for as long as it may become "mg per dL"."""
        lexer, entries, known = self._lexer, self._glossary.entries, self._glossary.unit_patterns
        waiting: dict[Pattern, tuple[Entry, set[str]]] = {}
        for long in sorted(known):
            ends = [n for n in range(1, len(long)) if long[n][0] == " " and long[:n] in known]
            if not ends or (short := entries[long[: ends[0]]]) != Entry(unit=short.unit):
                continue
            if short.unit != entries[long].unit:
                for end in range(ends[0], len(long) + 1):
                    waiting.setdefault(long[:end], (short, set()))[1].update(long[end : end + 1])
        for pattern, (short, continuations) in waiting.items():
            code = self._glossary.unit_code
            unit = self.unit[0] + code.write(self._glossary.unit_kind(short.unit), self.unit[1:])
            found = lexer.spelled(pattern, 1, True)
            if pattern not in known or not continuations:
                # After the whole of the longer unit, only a word that goes on shows it was not.
                conditions = [*found, *[lexer.continues(0)] * (pattern in known)]
                lexer.bank.when(conditions, unit)
                lexer.bank.when([*conditions, 1 - self._stops["stops unit"](1)], self.unit_key)
            for kind in sorted(continuations):
                lexer.bank.when([*found, lexer.token(kind, 0)], -unit)


def _kind(text: str, kind: str, passable: bool) -> str:
    """What a token does to the link between a label, a number and a unit."""
    word = kind.strip()
    if text in JOINERS:
        return JOIN
    if "\n" in text or "\r" in text or kind in (" .", ".…"):
        return FILL if text == " ." else BARRIER
    if word in JOINERS:
        return JOIN
    if text in (".", ",") or is_digits(text) or word in FILLERS or text.strip() in ("->", "=>"):
        return FILL
    marks = set("".join(text.split())) - _FILLING_MARKS - (set(kind) if passable else set())
    if (text and not marks) or (passable and any(map(str.isalnum, kind))):
        return FILL
    return COMMA if marks == {","} else BARRIER


def _is_initial(pattern: Pattern) -> bool:
    text = "".join(pattern).strip()
    return len(text) == 1 and text.isalpha()


def _digit_runs(patterns: list[Pattern]) -> tuple[list[Pattern], list[Pattern]]:
    """Starts of patterns that end one token past a run of digits, and those that end in one."""
    inner = [
        pattern[: end + 1]
        for pattern in patterns
        for end in range(1, len(pattern))
        if is_digits(pattern[end - 1])
        and not is_digits(pattern[end])
        and pattern[end] not in (".", ",")
    ]
    return inner, [pattern for pattern in patterns if is_digits(pattern[-1])]
