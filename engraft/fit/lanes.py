"""Give each token the lanes by which a gate reads it: one for each class of word that it is in."""

from __future__ import annotations

import hashlib
import re
from functools import cache
from importlib import resources

import numpy as np

from engraft.corpora.names import shortest
from graftcore import fact_reading
from graftcore.fact_graph import FREE, HASHED, Lane, Lanes, Wording
from graftcore.fact_reading import LANES, Reading
from graftcore.table import Key
from graftio.models.vocabulary import Vocabulary, is_word
from graftrt.meaning.words import words_of

_MAX_ABBREVIATION, _LEAST_WORD, _LONGEST = 3, 3, 6
_ENDINGS = re.compile(r"(?<=\w{3})(?:ers?|ors?|ed|ing|e?s|e|y|ies|ied)$")
_PRONOUNS = frozenset("he she it they his her its their him them".split())
_TITLES = frozenset("mr mrs ms dr sir prof professor president".split())
# An answer does not come straight after these: "was born" goes on with "in".
_UNFINISHED = frozenset(
    """, and but who which born died located situated based headquartered employed lives lived
    resides works worked belongs originated originates comes hails aired premiered native citizen
    member known owned produced manufactured written""".split()
)


@cache
def _sections() -> dict[str, dict[str, str]]:
    text = resources.files("engraft.fit").joinpath("words.txt").read_text("utf-8")
    sections: dict[str, dict[str, str]] = {}
    for line in re.findall(r"(?m)^[^#\n].*", re.sub(r"\n +", " ", text)):
        if line[0] == "[":
            sections[line.strip("[]")] = lists = {}
        else:
            name, lists[name] = line.split(": ")
    return sections


@cache
def _numbers() -> dict[str, int]:
    grammar, topics = _sections()["grammar"], _sections()["topics"]
    numbers = {name: int(Lane[name.upper()]) for name in grammar}
    numbers |= {name: number for number, name in enumerate(topics, len(Lane))}
    assert max(numbers.values()) < HASHED.start, "words.txt has too many classes"
    return numbers


@cache
def classes() -> dict[str, Lanes]:
    """Of each listed word. A filler has none."""
    sections = _sections()
    found: dict[str, Lanes] = dict.fromkeys(sections["fillers"]["fillers"].split(), frozenset())
    for name, words in (sections["grammar"] | sections["topics"]).items():
        found |= {word: found.get(word, frozenset()) | {_numbers()[name]} for word in words.split()}
    for name, words in sections["others"].items():
        found |= dict.fromkeys(words.split(), hashed(name) | {Lane.LOWER})
    return {word.replace("_", " "): lanes for word, lanes in found.items()}


@cache
def listed_wordings() -> dict[str, list[Wording]]:
    """By relation."""

    def lanes(names: str) -> Lanes:
        each = (
            {_numbers()[x]} if x in _numbers() else {*hashed(x), Lane.LOWER} for x in names.split()
        )
        return frozenset[int]().union(*each)

    wordings = {}
    for relation, line in _sections()["relations"].items():
        needs, allows = line.split(" ; ")
        wordings[relation] = [
            wording(lanes(own), lanes(allows)).changed(bans=lanes(bans))
            for own, _, bans in (x.partition(" -") for x in needs.split(" | "))
        ]
    return wordings


def wording(needs: Lanes, allows: Lanes) -> Wording:
    """`KIND` only comes with another class, which decides."""
    return Wording(needs, needs | allows | FREE | {Lane.KIND})


def hashed(word: str) -> Lanes:
    """Forms of one word share their lanes."""
    digest = hashlib.sha256(_ENDINGS.sub("", word).encode(errors="replace")).digest()
    return frozenset(
        sorted(HASHED, key=lambda lane: hashlib.sha256(digest + bytes([lane])).digest())[:3]
    )


def reading_of(vocabulary: Vocabulary) -> Reading:
    words = words_of(vocabulary)
    is_whole = np.array([words.vectors(np.array([n])).any() for n in range(len(words.texts))])
    keys = words.texts[words.of_token]
    tokens = zip(vocabulary.texts, keys, is_whole[words.of_token], strict=True)
    own = [_lanes(*token) for token in tokens]
    rows = {lanes: row for row, lanes in enumerate(sorted({*own}, key=sorted))}
    vectors = np.zeros((len(rows), LANES), np.int8)
    for lanes, row in rows.items():
        vectors[row, [*lanes]] = 1
    kinds = np.array([_kind(*token) for token in zip(vocabulary.texts, own, strict=True)], np.uint8)
    headers, line = shortest(vocabulary.markers.answer), vocabulary.encode("\n")[-1]
    return Reading(
        headers,
        kinds,
        np.array([rows[x] for x in own], np.int32),
        vectors,
        line,
        _phrases(vocabulary),
    )


def _phrases(vocabulary: Vocabulary) -> dict[Key, Lanes]:
    """Listed words that take several tokens."""
    spelled = [
        (lead + form, lanes)
        for word, lanes in classes().items()
        for form in dict.fromkeys([word, word.capitalize(), *[word.upper()] * (len(word) <= 4)])
        for lead in (" ", "")
    ]
    keys = vocabulary.encode_all([text for text, _ in spelled])
    return {
        key: lanes
        for key, (_, lanes) in zip(keys, spelled, strict=True)
        if 1 < len(key) <= _LONGEST
    }


def _lanes(text: str, word: str, is_whole: bool) -> Lanes:
    """`word` is empty for a token of the chat template."""
    if not any(map(str.isalnum, word)):
        return frozenset()
    bare = text.strip()
    is_strange = bare[0].isupper() and text != bare
    is_piece = text == bare and bare[0].islower()
    if word in classes() and not (is_piece and len(word) < _LEAST_WORD and classes()[word] - FREE):
        return classes()[word]
    if is_piece and text.isascii() and not (is_whole and len(word) > _LEAST_WORD + 1):
        return frozenset([Lane.FRAGMENT])
    return hashed(word) | {
        Lane.DIGIT if bare[0].isdigit() else Lane.STRANGER if is_strange else Lane.LOWER
    }


def _kind(text: str, lanes: Lanes) -> int:
    word = text.strip()
    tests = {
        fact_reading.GLUED: text and is_word(text[0]),
        fact_reading.OPEN: text and is_word(text[-1]),
        fact_reading.WAITS: word in _UNFINISHED,
        fact_reading.BREAK: re.search("[.?!\n]", text),
        fact_reading.SHORT: word.isdigit() or (word.istitle() and len(word) <= _MAX_ABBREVIATION),
        fact_reading.LEADS: text[:1] == " "
        and word.istitle()
        and Lane.STRANGER in lanes
        and word.lower() not in _TITLES,
        fact_reading.PRONOUN: word.lower() in _PRONOUNS and (text != word or word.istitle()),
        fact_reading.JOINS: "?" in text or text.lower() == " and",
    }
    return sum(bit for bit, holds in tests.items() if holds)
