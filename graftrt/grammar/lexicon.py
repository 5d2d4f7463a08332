"""Every word and phrase that a link knows, as token patterns, with its roles and its meaning."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from fractions import Fraction
from functools import cache, cached_property, lru_cache
from math import log10
from typing import NamedTuple

from graftcore.programs import MAX_DECIMALS
from graftio.models.vocabulary import Tokens, Vocabulary, is_letter
from graftrt.grammar.syntax import OF_CALLS, WordList, word_lists
from graftrt.text.lexer import DIGITS, suffixes
from graftrt.text.spelling import Pattern

Roles = frozenset[str]
SEPARATORS = (".", ",", " .")
_MAX_TOKENS = 8  # in an everyday phrase: each further token widens the model
_IDLE = frozenset("WORD FILLER PLAIN MARK DASH QUOTE OPEN ARTICLE OF COPULA SUBJECT".split())
_VITAL = frozenset(
    "NO NOT ABSENT REFUSES HEDGES SUPPOSES KIN MODIFIER EARLIER NEXT CUE MINUS LIMIT".split()
)
_OPENING = frozenset(  # words that often begin a turn, with no space before them
    """COURTESY ENTREATS WANTS WITHDRAWS CONSENTS INQUIRES AUXILIARY TEACHES IMAGINES
    RECOUNTS DEFERS UNDOES EXCEPTS""".split()
)
_ONES = "zero one two three four five six seven eight nine".split()
_TEENS = "ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen".split()
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety".split()


class Use(NamedTuple):
    program: str
    slot: int


Sense = tuple[Use, ...]  # what one phrase names, for each program that knows it


class Outcome(NamedTuple):
    """The option of a choice or a flag that a mention gives, by what is said of it."""

    use: Use
    affirmed: int
    denied: int
    agreed: int  # "dialysis: yes"


@dataclass(frozen=True)
class Meaning:
    label: Sense = ()  # of the number after it, or of the first of a pair
    second: Sense = ()
    prefix: Sense = ()
    suffix: Sense = ()  # of the number before it
    unit: str = ""
    value: Fraction | None = None
    power: int | None = None  # of ten, by which it scales the number before it
    outcomes: tuple[Outcome, ...] = ()


@dataclass(frozen=True)
class Entry:
    roles: Roles = frozenset()
    meaning: Meaning = Meaning()

    @staticmethod
    def of(roles: str, meaning: Meaning | None = None) -> Entry:
        return Entry(frozenset(["WORD", *roles.split()]), meaning or Meaning())

    def __or__(self, other: Entry) -> Entry:
        own = ((f.name, getattr(other.meaning, f.name)) for f in fields(Meaning))
        stated = {name: value for name, value in own if value not in ((), "", None)}
        return Entry(self.roles | other.roles, replace(self.meaning, **stated))


SILENT, OTHER, NUMBER, REST = Entry(), Entry.of("OTHER"), Entry.of("NUMBER"), Entry.of("REST")
UNREAD = Entry.of("UNREAD")  # a number or a name, lost in a phrase that came to nothing


@dataclass(frozen=True)
class Node:
    """Several tokens that are a word or a phrase, or the beginning of a phrase."""

    entry: Entry | None  # what they are if the next token does not carry them on
    is_whole: bool
    cuts: tuple[bool, bool] = (False, False)  # a word ends in it: before its last token; earlier


class Lexicon:
    """A word is known on the token after it, by the longest pattern that ends there.

    A word that goes on into a longer phrase is *held*. If that phrase then breaks off, its words
    stand as one.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        sections: frozenset[str],
        own: Mapping[Pattern, Entry],
        exact: Mapping[str, Entry],
    ) -> None:
        """`own` has the link's labels and units, and `exact` single tokens by their text."""
        self.vocabulary = vocabulary
        general, tokens = _general(vocabulary, sections)
        # An everyday phrase must not swallow a source's own word: "return for".
        names = {
            pattern
            for pattern, entry in own.items()
            if (entry.roles & {"LABEL", "TOPIC"} and "LETTER" not in entry.roles)
            or ("KEYWORD" in entry.roles and "COMMAND" not in entry.roles)
        }
        general = {
            p: entry
            for p, entry in general.items()
            if entry.roles & {"NO", "NOT"} or not any({p[:n], p[n:]} & names for n in _cuts(p))
        }
        self.phrases = general | {p: _merged(general.get(p, SILENT), e) for p, e in own.items()}
        self._exact = tokens | dict(exact)

    @cached_property
    def tokens(self) -> list[Entry]:
        """What each token is as a word by itself. A digit is left to the numerals."""
        return list(map(self._token, self.vocabulary.texts, self.vocabulary.classes))

    @cached_property
    def nodes(self) -> dict[Pattern, Node]:
        firsts = ((p, next(_cuts(p), len(p) - 1)) for p in self.phrases if p[1:])
        prefixes = {
            p[:n]: n < len(p) and not _is_apart(*p[n - 1 : n + 1])
            for p, cut in firsts
            for n in range(cut + 1, len(p) + 1)
        }
        nodes = {}
        for pattern, is_inside_a_word in prefixes.items():
            cuts, is_whole, words = [*_cuts(pattern)], pattern in self.phrases, self._words(pattern)
            # Half a word is no unknown word. If it goes on otherwise, it is read when it ends.
            if is_inside_a_word and words[1:] and words[-1] == OTHER:
                words.pop()
            entry = self.phrases[pattern] if is_whole else self._combined(words)
            if not is_whole and pattern[0] in DIGITS and pattern[1:] == ("/",):  # "5/min", not 5/8
                entry = Entry.of("NUMBER RATE", Meaning(value=Fraction(pattern[0])))
            ends = len(pattern) - 1 in cuts, any(cut < len(pattern) - 1 for cut in cuts)
            nodes[pattern] = Node(entry, is_whole, ends)
        return nodes | {pattern: Node(entry, True) for pattern, entry in _template(self.vocabulary)}

    @cached_property
    def entries(self) -> list[Entry]:
        found = (*self.tokens, *(node.entry for node in self.nodes.values()))
        return list(filter(None, dict.fromkeys((*found, OTHER, NUMBER, REST, UNREAD))))

    def _token(self, text: str, kind: str) -> Entry:
        if not text:
            return Entry.of("END")
        known = self.phrases.get((kind,))
        if exact := self._exact.get(text):
            # "K" is a thousand, but also a source's label, or its unit. "M" is never metres.
            if (
                not known
                or "<m>" in known.roles
                or "UNIT" in known.roles - exact.roles
                and "LISTED" not in known.roles
            ):
                return exact
            return known if "LISTED" in known.roles or exact == OTHER else exact | known
        if "..." in text and not text.strip(" ."):  # dots that lead to a value
            return Entry.of("MARK")
        if text[-1] in DIGITS:
            return SILENT
        if any(map(str.isalnum, text)):  # some tokenizers join a mark to the word after it
            return known or self.phrases.get((kind.lstrip('(_-[*|,:\t"/'),), OTHER)
        if known and kind != '"':
            return known if len(text.strip()) > 1 else known | _characters(text, SILENT)
        if (last := self.phrases.get((text[-1],))) and "CURRENCY" in last.roles:
            return last | _characters(text[:-1], SILENT)
        return _characters(text, OTHER)

    def _words(self, pattern: Pattern) -> list[Entry]:
        """Its longest known phrases, from the left."""
        ends = [cut for cut in range(1, len(pattern)) if _is_apart(*pattern[cut - 1 : cut + 1])]
        words, start = [], 0
        while start < len(pattern):
            later = [end for end in (*ends, len(pattern)) if end > start]
            known = [
                e for e in later if pattern[start:e] in self.phrases and e - start < len(pattern)
            ]
            end = max(known, default=later[0])
            part = pattern[start:end]
            single = NUMBER if part[0][0] in DIGITS else self._token("".join(part), part[0])
            words.append(
                self.phrases.get(part, single if not part[1:] or single == NUMBER else OTHER)
            )
            start = end
        return words

    def _combined(self, words: list[Entry]) -> Entry | None:
        """None if the last is a number in digits, which can stand for itself."""
        telling = [word for word in words if word.roles - _IDLE]
        if telling == [NUMBER] == words[-1:]:
            return None
        if NUMBER in telling or (telling[1:] and any(w.meaning != Meaning() for w in telling)):
            kept = [w for w in telling if "FILLER" not in w.roles or w.meaning != Meaning()]
            return kept[0] if len(kept) == 1 and kept != [NUMBER] else UNREAD
        roles = frozenset().union(*(word.roles for word in telling))
        if not telling:
            return next((word for word in reversed(words) if word.roles), SILENT)
        if not all("FILLER" in word.roles for word in telling):
            roles -= {"FILLER"}
        return Entry(roles, telling[0].meaning)


@cache
def known_words() -> frozenset[str]:
    lists = (*word_lists(), *_spelled_numbers())
    return frozenset(x.lower() for own in lists if own.section not in OF_CALLS for x in own.phrases)


def endings_of(pattern: Pattern, among: Mapping[Pattern, object]) -> Iterator[Pattern]:
    """The shorter patterns that match wherever this one does, longest first."""
    for ending in suffixes(pattern, among):
        if not (ending[0][0] in DIGITS and pattern[-len(ending) - 1] in SEPARATORS):
            yield ending


def _is_apart(before: str, after: str) -> bool:
    is_letters = is_letter(before[-1]) and is_letter(after[0])
    return not (is_letters or (before[-1] in DIGITS and after[0] in DIGITS))


def _cuts(pattern: Pattern) -> Iterator[int]:
    """Where a word inside it ends, and is held."""
    for cut in range(1, len(pattern)):
        is_mark = pattern[cut - 1] == " " or pattern[:cut] == ('"',)
        if _is_apart(pattern[cut - 1], pattern[cut]) and not is_mark:
            yield cut


def _merged(general: Entry, own: Entry) -> Entry:
    """A source's own phrase means what it says, whatever else it is: "normal", "over"."""
    if own.roles & {"LABEL", "MENTION", "TOPIC"} and "OPTION" not in own.roles:
        kept = general.roles if "LETTER" in own.roles else general.roles & _lasting_roles()
        return Entry(kept) | own
    is_number = general.meaning.value is not None or "SCALE" in general.roles
    if is_number and "LISTED" in own.roles:
        return own
    return general | own


@cache
def _lasting_roles() -> Roles:
    """With those that only requests have, so that "off" as one tool's option spoils no other."""
    of_calls, others = (
        {role for own in word_lists() if (own.section in OF_CALLS) == side for role in own.roles}
        for side in (True, False)
    )
    return frozenset({"OVER", "PERSON", "AGREES", "REFUSES"} | of_calls - others)


def _characters(text: str, unknown: Entry) -> Entry:
    lists = [own for own in word_lists() if own.is_characters]
    marks = [[own.roles for own in lists if c in own.phrases] for c in text if c != " "]
    if not all(marks):
        return unknown
    return (
        Entry.of(" ".join(role for own in marks for roles in own for role in roles))
        if marks
        else SILENT
    )


def _template(vocabulary: Vocabulary) -> Iterator[tuple[Pattern, Entry]]:
    """The chat template's own words. Nothing is held there, since the answer cannot wait."""
    closing, between = vocabulary.before_answer, vocabulary.between_turns
    for tokens, role in ((closing, "STOP HEADER"), (between, "TURN")):
        pattern = tuple(vocabulary.classes[token] for token in tokens)
        for end in range(2, len(pattern) + 1):
            yield pattern[:end], Entry.of(role)


@lru_cache(maxsize=4)
def _general(
    vocabulary: Vocabulary, sections: frozenset[str]
) -> tuple[dict[Pattern, Entry], dict[str, Entry]]:
    texts: list[tuple[str, Entry]] = []
    exact: dict[str, Entry] = {}
    for own in (own for own in (*word_lists(), *_spelled_numbers()) if own.section in sections):
        entry = Entry.of(" ".join(own.roles), Meaning(value=own.value))
        if own.value and "SCALE" in own.roles:
            entry = Entry(entry.roles, Meaning(power=round(log10(own.value))))
        entry = SILENT if "SILENT" in own.roles else entry
        for phrase in () if own.is_characters else own.phrases:
            if phrase[0] == phrase[-1] == '"':
                exact[phrase[1:-1]] = entry
            else:
                texts += [(text, entry) for text in _forms(phrase, own.roles)]
    phrases: dict[Pattern, Entry] = {}
    for (text, entry), tokens in zip(
        texts, vocabulary.encode_all([t for t, _ in texts]), strict=True
    ):
        pattern = _pattern(vocabulary, tokens, keeps_space=text[1:2] == "0")
        if 0 < len(pattern) <= _MAX_TOKENS:
            phrases[pattern] = phrases.get(pattern, SILENT) | entry
    # A header of plain text must be known by its last token.
    closing = vocabulary.before_answer
    if vocabulary.texts[closing[0]] and closing[1:]:
        phrases[_pattern(vocabulary, closing[:-1], True)] = Entry.of("END")
    return phrases, exact


def _pattern(vocabulary: Vocabulary, tokens: Tokens, keeps_space: bool) -> Pattern:
    skipped = vocabulary.texts[tokens[0]] == " " and not keeps_space
    return tuple(vocabulary.classes[token] for token in tokens[skipped:])


def _forms(phrase: str, roles: Roles) -> Iterable[str]:
    """Each form of several tokens costs a neuron, and one that is missed is an unknown word.

    That is safe unless the word denies or excludes something, so only such words have all forms.
    """
    if phrase[0] == " ":
        return [phrase]
    if phrase[0] == "~":
        return [phrase[1:], phrase[1:].upper()]
    capital = phrase[0].upper() + phrase[1:]
    forms = [f" {phrase}", f" {capital}"]
    is_short = not (" " in phrase or len(phrase) > 8)
    if not phrase[0].isalpha() or roles & _VITAL or (is_short and "SPELLED" not in roles):
        forms += [
            capital,
            *[phrase] * (not phrase[0].isalpha() or bool(roles & _VITAL) or len(phrase) < 5),
        ]
    forms += [phrase, capital] * (("SPELLED" in roles and is_short) or bool(roles & _OPENING))
    forms += [f" {phrase.upper()}"] * bool(roles & (_VITAL | {"AFFIRMS", "BUT"}))
    forms += [phrase.upper()] * bool(roles & _VITAL and (" " not in phrase or "NO" in roles))
    return dict.fromkeys([*forms, *(text.replace("'", "’") for text in forms)])


def _spelled_numbers() -> Iterator[WordList]:
    def spelled(roles: str, value: Fraction | int, *phrases: str) -> WordList:
        return WordList(frozenset([*roles.split(), "SPELLED"]), phrases, "numbers", Fraction(value))

    for value, word in enumerate(_ONES + _TEENS):
        yield spelled("NUMBER" + " ONES" * (0 < value < 10), value, word)
    for tens, word in enumerate(_TENS, 2):
        yield spelled("NUMBER TENS", 10 * tens, word)
        for ones in range(1, 10):
            yield spelled(
                "NUMBER", 10 * tens + ones, f"{word}-{_ONES[ones]}", f"{word} {_ONES[ones]}"
            )
    for value, word in enumerate(_ONES):
        yield from [spelled("NUMBER HUNDREDS", 100 * value, f"{word} hundred")] * (value > 0)
        yield spelled("FRACTION", Fraction(value, 10), f"point {word}")
        for next_value, next_word in enumerate(_ONES[1:], 1):
            yield spelled(
                "FRACTION", Fraction(10 * value + next_value, 100), f"point {word} {next_word}"
            )


def decimals_of(value: Fraction) -> dict[int, int]:
    """Its digits by their power of ten, rounded to as many decimals as are read."""
    digits = reversed(str(round(value * 10**MAX_DECIMALS)))
    return {place: int(digit) for place, digit in enumerate(digits, -MAX_DECIMALS)}
