"""The few words that decide a question's answer, however alike the rest is.

Each *key* sets some bits: a code or a number, a denial, "off", an end of a route, or a strange
name or language. An answer is stated only if they are as in one of its examples.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources

import numpy as np
from numpy.typing import NDArray

from graftcore.channels import FLAG, ChannelType
from graftcore.linear import Linear, total
from graftio.models.vocabulary import Tokens, Vocabulary, is_word
from graftlang.phrases import normal_form
from graftrt.codes import Tags
from graftrt.meaning.lesson import NONE, Lesson
from graftrt.text.lexer import DIGITS, MAX_SHORT, WINDOW, Lexer, suffixes
from graftrt.text.spelling import Pattern

Counts = NDArray[np.float64]  # [turns, bits]: how often each is set
Signature = dict[int, bool]  # the bits that matter, and whether each must be on
NUMBER, FOREIGN, TASK, _FIRST_FREE = range(4)
MAX_COUNT = 2  # of a bit, at one token
_ONE_HOT, _MAX_WEIGHT = 8, 3  # more keys of a kind than the first share their bits
_CODE = re.compile(r"(?:\b[^\W\d_]+-?)?[0-9]+")
_NAMED_CODE = re.compile(r"(?i)(?:[a-z]-?|(?:error|code|fault|model|version|route|line|#) ?)[0-9]")
_DENIED = re.compile(r"(?:n't|\bnot|\bno|\bnever|\bwithout) ((?:(?:an?|the|my|been|yet) )*)(\w+)")
_ROUTE = re.compile(r"\b(from|to) ((?:the |my |an? )?)([^\W\d_]+)", re.IGNORECASE)
_DENIALS = "not", "didn't", "can't", "no", "never", "without"  # in each of their tokenizations


def _word_lists() -> dict[str, dict[str, list[str]]]:
    """By section, and then by name."""
    text = resources.files("graftrt.meaning").joinpath("keys.txt").read_text("utf-8")
    sections: dict[str, dict[str, list[str]]] = {}
    for line in re.findall(r"(?m)^[^#\n].*", re.sub(r"\n +", " ", text)):
        if line[0] == "[":
            sections[line.strip("[]")] = lists = {}
        else:
            name, words = line.split(": ")
            lists[name] = [word.replace("_", " ") for word in words.split()]
    return sections


class Keys:
    def __init__(self, vocabulary: Vocabulary, lesson: Lesson) -> None:
        self._vocabulary, lists = vocabulary, _word_lists()
        rows = [
            (text, answer)
            for text, answer in zip(lesson.texts, lesson.answers.tolist(), strict=True)
            if answer != NONE and not lesson.topics[lesson.programs[answer]].is_formula
        ]
        self.patterns: dict[Pattern, frozenset[int]] = {}
        self.width = _FIRST_FREE
        spelled = dict(enumerate(lists["other"]["number"], 2))
        self._add([*spelled.values()], NUMBER)
        written = " ".join([*(text for some in lesson.groups for text in some)]).casefold()
        words = set(re.findall(r"\w+", written))
        self._add([word for word in lists["other"]["task"] if word not in words], TASK)
        for markers in (
            own for own in lists["languages"].values() if len(words.intersection(own)) < 2
        ):
            self._add([word for word in markers if word not in words], FOREIGN)
        known = " ".join([written, *lesson.said.values(), *lesson.texts]).casefold()
        self._is_foreign = _foreign_tokens(vocabulary, known, set(written))
        self._codes = [NUMBER, *self._share(dict(_codes(rows, spelled)))]
        self._take_any_number = _taking_any_number(rows, lesson.said)
        self._routes = self._share(dict(_routes(rows)))
        self._always = [FOREIGN, *self._share(lists["decide"]), *self._share(dict(_denied(rows)))]
        self._lasts = {pattern[-1] for pattern in self.patterns}

    def mark(self, lexer: Lexer) -> list[Linear]:
        """A channel for each bit, which is on at the token after a key."""
        bits = lexer.wiring.several("key", self.width, ChannelType(0, MAX_COUNT))
        lexer.wiring.types[bits[TASK].channels[0]] = FLAG

        def following(pattern: Pattern) -> list[Linear]:
            return [1 - lexer.digit(0)] if pattern[-1][-1] in DIGITS else lexer.word_ends(pattern)

        entries = {p: total(bits[bit] for bit in sorted(own)) for p, own in self.patterns.items()}
        lexer.recognise(entries, following=following)
        lexer.bank.when([lexer.digit(1), 1 - lexer.digit(0)], bits[NUMBER])
        lexer.bank.when([lexer.flag("foreign", self._is_foreign)(1)], bits[FOREIGN])
        return bits

    def counts(self, turns: Sequence[Tokens]) -> Counts:
        """What `mark` adds up to."""
        found, vocabulary = np.zeros((len(turns), self.width)), self._vocabulary
        for own, turn in zip(found, turns, strict=True):
            kinds = ("\n", *(vocabulary.classes[token] for token in turn))
            own[FOREIGN] = self._is_foreign[[*turn]].sum()
            for end in range(2, len(kinds)):
                last, after = kinds[end - 1], kinds[end]
                is_number = last[-1] in DIGITS
                if after[-1] in DIGITS if is_number else is_word(after[0]):
                    continue
                own[NUMBER] += is_number
                if last in self._lasts:
                    longest = next(suffixes(kinds[:end][-WINDOW:], self.patterns), None)
                    own[[*self.patterns[longest]] if longest else []] += 1
        return found

    def signatures(self, answer: int, examples: Counts) -> list[Signature]:
        """They exclude each other, since the same bits matter in all."""
        fields = [self._routes, *[self._codes] * (answer not in self._take_any_number)]
        matter = [*self._always, *(bit for own in fields if examples[:, own].any() for bit in own)]
        rows = dict.fromkeys(map(tuple, (examples[:, matter] > 0).tolist()))
        return [dict(zip(matter, row, strict=True)) for row in rows]

    def _share(self, spellings: dict[str, list[str]]) -> list[int]:
        """Give bits to the keys of one kind."""
        if not spellings:
            return []
        tags = Tags(spellings, 1 if len(spellings) <= _ONE_HOT else _MAX_WEIGHT)
        bits, self.width = range(self.width, self.width + tags.width), self.width + tags.width
        for key, texts in spellings.items():
            self._add(texts, *(bit for bit, on in zip(bits, tags.bits[key], strict=True) if on))
        return [*bits]

    def _add(self, texts: Sequence[str], *bits: int) -> None:
        cased = [
            form for text in texts for form in (text, text.lower(), text.title(), text.upper())
        ]
        cased += [text.replace("'", "’") for text in cased if "'" in text]
        spelled = [lead + text for text in dict.fromkeys(cased) for lead in ("", " ")]
        for tokens in self._vocabulary.encode_all(spelled):
            pattern = tuple(self._vocabulary.classes[token] for token in tokens)
            if 0 < len(pattern := pattern[pattern[0] == " " :]) <= MAX_SHORT:
                self.patterns[pattern] = self.patterns.get(pattern, frozenset()).union(bits)


def _foreign_tokens(vocabulary: Vocabulary, known: str, letters: set[str]) -> NDArray[np.bool_]:
    """Those of another alphabet, and those that begin a name that no known word begins with."""
    starts = {word[:end] for word in set(re.findall(r"\w+", known)) for end in range(len(word) + 1)}

    def is_foreign(text: str) -> bool:
        if text.isascii():
            return (
                text[:1] == " "
                and text.istitle()
                and text[1:].isalpha()
                and text[1:].lower() not in starts
            )
        return any(c > "z" and c.isalpha() for c in {*text.casefold()} - letters)

    return np.array([*map(is_foreign, vocabulary.texts)])


def fits(counts: Counts, signatures: Sequence[Signature]) -> bool:
    return any(all((counts[bit] > 0) == is_on for bit, is_on in own.items()) for own in signatures)


Rows = Sequence[tuple[str, int]]  # examples, with their answers
Spelled = Iterator[tuple[str, list[str]]]  # keys, with their spellings


def _codes(rows: Rows, spelled: dict[int, str]) -> Spelled:
    """A code such as "E02" is also written "E-02" and "E 02", and 3 as "three"."""
    said = {word for text, _ in rows for word in re.findall(r"\w+", text.casefold())}
    codes = [code for text, _ in rows for code in _CODE.findall(text)]
    for code in dict.fromkeys([*codes, *(str(n) for n, word in spelled.items() if word in said)]):
        letters, digits = code.rstrip("0123456789").rstrip("-"), re.sub(r"\D", "", code)
        texts = [letters + gap + digits for gap in ("", "-", " ")[: 3 if letters else 1]]
        texts += [word for number, word in spelled.items() if code == str(number)]
        yield letters.casefold() + digits, texts


def _taking_any_number(rows: Rows, said: Mapping[int, str]) -> set[int]:
    """As "a timer for 5 minutes" and "a timer for 20" show, if neither is a code or is answered."""
    numbers: dict[int, set[frozenset[str]]] = {}
    for text, answer in rows:
        numbers.setdefault(answer, set()).update(
            [frozenset(_CODE.findall(text))] * bool(_CODE.search(text))
        )
    varied = {
        answer
        for answer, own in numbers.items()
        if len(own) > 1 and frozenset().union(*own).isdisjoint(_CODE.findall(said.get(answer, "")))
    }
    return varied - {answer for text, answer in rows if _NAMED_CODE.search(text)}


def _routes(rows: Rows) -> Spelled:
    """The ends of "from A to B", if they are names, or if the sheet has both ways."""
    found = [_ROUTE.findall(text) for text, _ in rows]
    origins = {end.lower() for own in found for lead, _, end in own if lead.lower() == "from"}
    goals = {end.lower() for own in found for lead, _, end in own if lead.lower() == "to"}
    for own in found:
        for lead, article, end in own:
            is_route = [lead.lower() for lead, _, _ in own][:2] == ["from", "to"]
            if end.lower() in origins & goals or (end.istitle() and is_route):
                forms = [f"{lead} {gap}{x}" for gap in (article, "") for x in (end, end.title())]
                yield f"{lead} {end}".lower(), forms


def _denied(rows: Rows) -> Spelled:
    """Words that one answer's example denies, and another's does not."""
    plain: dict[str, set[int]] = {}
    for text, answer in rows:
        for word in re.findall(r"\w+", _DENIED.sub("", normal_form(text))):
            plain.setdefault(word, set()).add(answer)
    for text, answer in rows:
        for gap, word in _DENIED.findall(normal_form(text)):
            if plain.get(word, set()) - {answer}:
                yield word, [f"{no} {own}{word}" for no in _DENIALS for own in (gap, "")]
