"""The labels of numeric parameters: each word that only one of a tool's numbers has a claim to."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from graftfront.tools.measures import counted_noun, is_identifier, stated_unit
from graftfront.tools.purposes import Purpose, first_sentence
from graftfront.tools.schemas import Parameter
from graftlang import english, units
from graftlang.english import is_common, singular, words_of

_MAX_LABELS, _MAX_WORDS, _MAX_LENGTH = 32, 4, 40
_ORDINALS = "first second third fourth".split()
_VAGUE = {"integer", "positive", "whole", "real", "target", "annual", "term", "point", "object"}
AMOUNTS = {"quantity", "qty", "count", "amount", "limit"}
_ENDS_HEAD = re.compile(
    r"[,:]| (?:of|in|for|to|at|on|by|as|per|between|from|that|which|with|is|are|under|until|used)\b"
)


def labels_of(
    numbers: Sequence[Parameter], purpose: Purpose, things: Sequence[str]
) -> list[list[str]]:
    """Each parameter's name comes first. `things` are what a quantity may count."""
    claims: dict[str, dict[int, int]] = {}
    for slot, parameter in enumerate(numbers):
        for rank, label in _claims(parameter, purpose, things, is_alone=len(numbers) == 1):
            if len(label) <= _MAX_LENGTH and re.search(r"[^\W\d_]", label):
                claims.setdefault(label, {}).setdefault(slot, rank)
    labels: list[list[str]] = [[] for _ in numbers]
    for label, ranks in claims.items():
        best = [slot for slot, rank in ranks.items() if rank == min(ranks.values())]
        if len(best) == 1:
            labels[best[0]].append(label)
    ranked = (sorted(own, key=lambda label: min(claims[label].values())) for own in labels)
    return [own[:_MAX_LABELS] for own in ranked]


def spoken(key: str) -> str:
    """A key as words: `maxSpeed` and `max_speed` are "max speed", and `x1` stays."""
    parted = re.sub("(?<=[a-z]{2})(?=[A-Z][a-z])", " ", key)
    return " ".join(re.findall(r"[^\W_]+", parted)).lower()


def head_of(parameter: Parameter) -> list[str]:
    """What its description calls it: "initial velocity", of "The initial velocity of the ball"."""
    words = words_of(_ENDS_HEAD.split(first_sentence(parameter.description).lower())[0])
    words = words[words[0] in ("the", "a", "an") :] if words else []
    return words if len(words) <= _MAX_WORDS and all(map(str.isalpha, words)) else []


def _claims(
    parameter: Parameter, purpose: Purpose, things: Sequence[str], is_alone: bool
) -> Iterator[tuple[int, str]]:
    """Each with its rank. The lowest wins, and a label that two claim equally is nobody's."""
    words, head = words_of(parameter.key), head_of(parameter)
    yield 0, spoken(parameter.key)
    if stated_unit(parameter) and words[1:] and units.unit_of(words[-1]) in units.KNOWN:
        words = words[: -2 if words[-2] == "in" else -1]
        yield 1, " ".join(words)
    if is_identifier(parameter):  # "room 412"
        yield 1, " ".join(words[:-1])
        return
    # "Timer 5". It needs labels only beside programs that call nothing.
    if is_alone and any(map(purpose.does, ("set", "start"))):
        yield from ((2, word) for word in (*purpose.named[-1:], *head[-1:]) if _tells(word))
        return
    noun = counted_noun(parameter)
    if (
        not noun
        and len(words) == 1
        and singular(words[0]) != words[0]
        and parameter.type == "integer"
    ):
        noun = words[0]
    if AMOUNTS.issuperset(words) and not stated_unit(parameter):
        yield from ((2, f"{{}} {thing}") for thing in things)
    if noun and units.unit_of(noun) not in units.KNOWN:
        yield from ((1, f"{{}} {form}") for form in (noun, singular(noun)))
        if parameter.is_required or singular(noun) not in map(singular, purpose.words):
            yield 1, noun
        kinds = re.findall(rf"(?i)\bof (\w+) {noun}\b", parameter.description)
        yield from ((1, f"{{}} {kind.lower()} {noun}") for kind in kinds[:1] if kind.isalpha())
    # An optional number is asked for if it is named, so a word of the tool's must not name it.
    shunned = [noun, *purpose.words * (not parameter.is_required)]
    yield from ((2, word) for word in words if _tells(word) and word not in shunned)
    if head[1:] and any(map(_tells, head)):
        yield 2, " ".join(head)
    said = words_of(first_sentence(parameter.description))
    if re.search(
        r"(?i)(times|periods?|frequency).*compound|compound\w* (per|freq)", parameter.description
    ):
        yield 1, "compounded"
    ordinals = [word for word in (*said, *words) if word in _ORDINALS][:1]
    yield from ((2, word) for word in ordinals)
    # A word of the tool's own name is in every request, and so says little of a number beside it.
    own = [
        word for word in head if _tells(word) and (word not in purpose.named or word in head[-1:])
    ]
    own = [word for word in own if word not in shunned][0 if parameter.is_required else -1 :]
    yield from ((3, word) for word in own)
    for rank, some in ((3, words), (4, own[-1:])):
        yield from ((rank, label) for label in english.related("labels", some))


def _tells(word: str) -> bool:
    is_unit = units.unit_of(word) in units.KNOWN
    return len(word) > 2 and word.isalpha() and not (is_common(word) or is_unit or word in _VAGUE)


class Quantities:
    """The linker joins inputs that share a label, and refuses to join two inputs of one tool."""

    def __init__(self) -> None:
        self._owners: dict[str, tuple[str, str]] = {}
        self._groups: dict[tuple[str, str], frozenset[tuple[str, str]]] = {}

    def admits(self, tool: str, key: str, label: str) -> bool:
        """Notes the label, unless it would do that."""
        ends = (tool, key), self._owners.setdefault(label, (tool, key))
        joined = frozenset().union(*(self._groups.get(end, [end]) for end in ends))
        if len({name for name, _ in joined}) < len(joined):
            return False
        self._groups |= dict.fromkeys(joined, joined)
        return True
