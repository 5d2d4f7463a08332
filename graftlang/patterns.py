"""The patterns of texts: regular expressions of classes, literals and counts."""

from __future__ import annotations

import random
import re
import string
import warnings
from dataclasses import dataclass
from functools import cache

from graftcore.programs import EMAIL, MAX_TEXT_TOKENS

CLOSING = ".,;:!?)]>\"'”’"  # a word may have these after it, and so cannot end in one
EMAIL_FORM = r"\w[\w.%+'-]*@[A-Za-z0-9][A-Za-z0-9.-]*\.[A-Za-z]{2,}"
_ATOM = re.compile(
    r"(\[\^?(?:\\.|[^\]\\])+\]|\\[dwDWS\W_]|[^\\()|\[{?*+^$])([?*+]|\{\d{1,4}(?:,\d{0,4})?\})?"
)
_COUNTS = {"": (1, 1), "?": (0, 1), "*": (0, None), "+": (1, None)}
_PRINTED = string.ascii_letters + string.digits + string.punctuation


@dataclass(frozen=True)
class Place:
    """Of one character."""

    takes: re.Pattern[str]
    is_optional: bool
    repeats: bool


@cache
def parse(text: str) -> tuple[Place, ...]:
    """Raises ValueError, with words for the user."""
    rest = EMAIL_FORM if text == EMAIL else re.sub(r"(?<!\\)\$$", "", text.removeprefix("^"))
    places: list[Place] = []
    while rest:
        if not (found := _ATOM.match(rest)):
            raise ValueError(
                f"a pattern has only classes, literals and counts, and this has {rest[:12]!r}"
            )
        takes, (least, most) = _compiled(found[1]), _count(found[2] or "")
        places += [Place(takes, n >= least, False) for n in range(least if most is None else most)]
        places += [Place(takes, True, True)] * (most is None)
        if len(places) > MAX_TEXT_TOKENS:
            raise ValueError(f"a pattern may spell out {MAX_TEXT_TOKENS} characters")
        rest = rest[found.end() :]
    needed = [place for place in places if not place.is_optional]
    if not needed:
        raise ValueError("this pattern would match nothing at all, and so any turn")
    last = "" if places[-1].is_optional else _among(places[-1], _PRINTED)
    if last and not last.strip(CLOSING):
        raise ValueError("a pattern cannot end in punctuation, which belongs to the sentence")
    return tuple(places)


def longest(text: str) -> int | None:
    """In characters, if there is an end to it."""
    places = parse(text)
    return None if any(place.repeats for place in places) else len(places)


def matches(text: str, word: str) -> bool:
    return bool(re.fullmatch(EMAIL_FORM if text == EMAIL else text, word, re.ASCII))


def is_clock(text: str) -> bool:
    """Whether it is for a time of day."""
    return matches(text, "11:30") and not matches(text, "1130")


def sample(text: str, rng: random.Random) -> str:
    """A match, with letters and digits wherever they may stand."""
    drawn = []
    for place in parse(text):
        options = _among(place, string.ascii_letters + string.digits) or _among(place, _PRINTED)
        options = options or _among(place, place.takes.pattern)
        count = rng.randint(0, 1 + 3 * place.repeats) if place.is_optional else 1
        drawn += rng.choices(options, k=count) if options else []
    return "".join(drawn)


def _among(place: Place, characters: str) -> str:
    return "".join(filter(place.takes.match, characters))


def _compiled(atom: str) -> re.Pattern[str]:
    if atom.strip("[]\\").isspace():
        raise ValueError("a pattern is of one word, so it cannot hold a space")
    try:
        with warnings.catch_warnings(action="ignore"):
            return re.compile(atom, re.ASCII)
    except re.error as error:
        raise ValueError(f"{atom!r} is not a class of characters: {error.msg}") from error


def _count(text: str) -> tuple[int, int | None]:
    if text in _COUNTS:
        return _COUNTS[text]
    least, comma, most = text.strip("{}").partition(",")
    if most and int(most) < int(least):
        raise ValueError(f"the count {text} must run from low to high")
    return int(least), int(most) if most else None if comma else int(least)
