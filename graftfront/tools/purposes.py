"""What a tool's name and description say that it does."""

from __future__ import annotations

import re
from dataclasses import dataclass

from graftfront.tools.schemas import Tool
from graftlang import english
from graftlang.english import is_common, is_verb, singular, words_of

_MAX_WORDS = 24
_PREAMBLE = re.compile(
    r"(?i)^(use )?(this|an?|the) (function|tool|method|endpoint|api)( is used)?( to| that| which)? "
)
_ADVERB = re.compile(r"(?i)^[a-z]{3,}(?<![pb])ly (?=\w+ (an?|the) )")  # "Temporarily freeze a card"
_TAKES_OBJECT = "a an the or and all my your one some several".split()


@dataclass(frozen=True)
class Purpose:
    verbs: tuple[str, ...]  # the description's come first
    rest: str  # of its first sentence, after those
    named: tuple[str, ...]  # the words of the name, but for a verb
    asks: bool  # it changes nothing
    order: str  # that sentence as one, in lower case and with no full stop

    @property
    def words(self) -> list[str]:
        return [*dict.fromkeys(w for w in (*self.named, *words_of(self.rest)) if not is_common(w))]

    def does(self, verb: str) -> bool:
        """Whether it has this verb, or one that is much the same."""
        return any(verb in heads and {*heads} & {*self.verbs} for heads, _ in english.rows("verbs"))


def first_sentence(text: str) -> str:
    sentence = re.split(
        r"(?<=[^\s.]{2})[.;!?](?: |$)|(?<= .)\.$|,? (?:e\.g|such as|for example)", text
    )
    return " ".join(re.sub(r"\(.*?(\)|$)|[{}#\"]", " ", sentence[0]).split()[:_MAX_WORDS])[:240]


def purpose_of(tool: Tool) -> Purpose:
    named = [word for word in words_of(tool.name) if not word.isdigit()]
    sentence = first_sentence(_ADVERB.sub("", _PREAMBLE.sub("", tool.description)))
    first, second, third, *_ = [*sentence.lower().split(), "", "", ""]
    verbs, skipped = [], 0
    if first.isalpha() and (is_verb(singular(first)) or second in _TAKES_OBJECT):
        verbs, skipped = [singular(first)], 1
        if second in ("or", "and") and third.isalpha():
            verbs, skipped = [*verbs, singular(third)], 3
    particle = f" {second}" * (skipped == 1 and second in ("up", "out"))  # "look up"
    # In `math.calculate_area`, the verb comes after the dot.
    own = [w for part in tool.name.split(".") for w in words_of(part)[:1] if is_verb(w)][-1:]
    # "power" and "draw" are nouns too, so the description's own verb counts for more.
    is_plain = english.listed("acting").union(english.listed("asking"), verbs).issuperset(own)
    needed = {own.type for own in tool.parameters if own.is_required}
    is_plain = is_plain or ("string" in needed and all(map(is_common, own)))
    own = own if is_plain or not sentence else []
    if singular(first) in english.listed("light") and named[1:] and named[0] == third:
        own = [third]  # "Request a refill"
    named = [word for word in named if word not in own]
    named = named[named[:1] == verbs[:1] and bool(named[1:]) :]
    if not (sentence or own) and named[1:]:
        own, named = named[:1], named[1:]
    rest = " ".join(sentence.split()[skipped + bool(particle) :]) or f"the {' '.join(named)}"
    if sentence and not skipped:
        rest = rest if rest[1:2].isupper() else rest[0].lower() + rest[1:]
        rest = rest if first in _TAKES_OBJECT else f"the {rest}"
    has_numbers = any(own.type in ("number", "integer") for own in tool.parameters)
    verbs = [*dict.fromkeys([*verbs, *own])] or ["calculate" if has_numbers else "get"]
    asks = english.listed("asking").issuperset(own or verbs[:1])
    if needed and needed <= {"number", "integer"}:
        is_deed = bool(own) or verbs[0] in (*english.listed("acting"), *named[:1])
        asks = asks or not is_deed or "numbers" in words_of(sentence)
    if verbs[0] == "report":  # the range, or a fault that the user describes
        said = (english.sort_of_text(own.key) for own in tool.parameters)
        asks = {"message", "reason"}.isdisjoint(said)
    is_shop = "add" in verbs and not english.listed("orders").isdisjoint(words_of(sentence))
    lead, rest = f" {second} ".join(verbs[: 1 + (skipped > 1)]), rest.strip(" ,:")
    return Purpose(
        (*verbs, *["order"] * is_shop), rest, tuple(named), asks, f"{lead}{particle} {rest}"
    )
