"""The lists of `english.txt`, which both the reader and the converter of schemas use."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import cache
from importlib import resources

Row = tuple[list[str], list[str]]  # its heads, and its phrases


@cache
def rows(section: str) -> list[Row]:
    text = resources.files("graftlang").joinpath("english.txt").read_text("utf-8")
    (body,) = re.findall(rf"(?ms)^\[{section}\]$(.*?)(?=^\[|\Z)", re.sub(r"\n +", " ", text))
    pairs = (line.split(": ") for line in re.findall(r"(?m)^[^#\n].*", body))
    return [(heads.split(", "), phrases.split(", ")) for heads, phrases in pairs]


def related(section: str, words: Iterable[str]) -> list[str]:
    """The phrases of every row that one of the words heads."""
    stems = {form for word in words for form in (word, singular(word))}
    return [*dict.fromkeys(x for heads, own in rows(section) if stems & {*heads} for x in own)]


def kind_of(section: str, words: Iterable[str]) -> str:
    """The head of the row that has the first of the words that any row has."""
    found = (h[0] for w in words for h, own in rows(section) if {w, singular(w)} & {*own})
    return next(found, "")


def sort_of_text(name: str) -> str:
    """Such as "person" for `pet_name`, or "" if no word of the name tells."""
    return kind_of("texts", [word for word in words_of(name) if word != "name"][::-1])


@cache
def listed(name: str) -> frozenset[str]:
    return frozenset(related("lists", [name]))


def is_common(word: str) -> bool:
    return not listed("common").isdisjoint([word, singular(word)])


def is_verb(word: str) -> bool:
    return word in listed("asking") or any(word in heads + own for heads, own in rows("verbs"))


def are_verbs(options: Sequence[str]) -> bool:
    """Whether they are things to do, as "lock" and "unlock" are, but not "email" and "vpn"."""
    return 2 * sum(map(is_verb, options)) > len(options)


def names_sort(key: str, tool: Iterable[str]) -> bool:
    """Whether a parameter says which of the things that a tool is named for is wanted."""
    return listed("sorts").union(map(singular, tool)).issuperset(words_of(key))


def words_of(text: str) -> list[str]:
    """In lower case. A name such as `maxSpeed_kmh` has three."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub("(?<=[a-z]{2})(?=[A-Z][a-z])", " ", text).lower())


def singular(word: str) -> str:
    if len(word) < 4 or not re.search("[^sui]s$", word):
        return word
    return re.sub("ie$", "y", re.sub("(ss|x|ch|sh)e$", r"\1", word[:-1]))


def plural(word: str) -> str:
    return re.sub("(?<=[^aeiou])y$", "ie", re.sub("(s|x|z|ch|sh)$", r"\1e", word)) + "s"


def participle(verb: str, ending: str) -> str:
    """With "ing" or "ed"."""
    if re.fullmatch("[^aeiou]+[aeiou][^aeiouwxy]|.*(?:sfer|mit|trol)", verb):
        return verb + verb[-1] + ending
    return re.sub("(?<!e)e$", "", verb) + ending
