"""All the questions that a set of facts can answer: each fact's own, and those that follow.

A question is a set of *lanes*, one for each class of word in it. A way to ask names the lanes that
must be there and those that may be, so one word that it does not know keeps it shut.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import combinations, product

from graftcore.table import Key

Lanes = frozenset[int]
ALONE, ANY = -1, -2  # in the place of a name: there is no second one; or whichever it is
NO_RELATION = ""
_MUTUAL = ("spouse",)
_MAIN_WORDINGS = 3  # of a fact, from which other questions are derived
_MAX_CHAINS, _MAX_PAIRED = (
    12,
    8,
)  # after one fact; and facts of a subject that can be asked in pairs


class Lane(IntEnum):
    """Those that the rules below use. `engraft/fit/words.txt` has their words, and the rest."""

    WHAT, WHO, WHOSE, WHERE, HOW, BE, DO, TELL, AND, KIND, ACTS, TIME, NUMBER = range(13)
    ARTICLE, FROM, AS, FOR, IN, OF, HE, HAVE = range(13, 21)
    # Of a word that is in no class: it has a capital, has none, or is part of a word.
    STRANGER, LOWER, FRAGMENT = range(21, 24)
    LONGER = 24  # a subject's name comes straight after a capitalised word
    DIGIT = 25  # it is not hidden in a name that is a mere answer


SMALL: Lanes = frozenset(
    [Lane.AND, Lane.ARTICLE, Lane.FROM, Lane.AS, Lane.FOR, Lane.IN, Lane.OF, Lane.HE]
)
FREE: Lanes = SMALL | {
    Lane.WHAT,
    Lane.BE,
    Lane.DO,
    Lane.HAVE,
    Lane.TELL,
}  # any question may have these
# With no more than these beside a name, a clause asks the last question again; or asks nothing.
ELLIPTIC: Lanes = SMALL | {Lane.WHAT, Lane.HOW}
BARE: Lanes = FREE | {Lane.WHO, Lane.WHERE, Lane.HOW, Lane.TIME}
_ASKING: Lanes = frozenset([*BARE - SMALL - {Lane.BE, Lane.DO, Lane.HAVE, Lane.TIME}, Lane.WHOSE])
HASHED = range(92, 128)  # a word that is in no class sets three of these


@dataclass(frozen=True)
class Wording:
    needs: Lanes
    allows: Lanes  # with those that it needs

    def fits(self, lanes: Lanes) -> bool:
        return self.needs <= lanes <= self.allows

    def changed(self, needs: Sequence[int] = (), bans: Lanes = frozenset()) -> Wording:
        """What is newly needed is not banned."""
        return Wording(self.needs - bans | {*needs}, self.allows - bans | {*needs})

    def joined(self, other: Wording) -> Wording:
        return Wording(self.needs | other.needs, self.allows | other.allows)


@dataclass(frozen=True)
class Sense:
    """What one fact says."""

    relation: str
    wordings: tuple[Wording, ...]  # the commonest first
    is_number: bool
    value: tuple[Key, ...]  # the spellings of its answer, unless that is a word of some question


@dataclass(frozen=True)
class Node:
    """A subject. Its numbers are those of things to say."""

    keys: tuple[Key, ...]
    facts: tuple[tuple[Sense, int], ...]
    name: int | None  # says the subject's own name


@dataclass(frozen=True)
class Outcome:
    says: tuple[int, ...]  # one thing, or two
    relation: str = NO_RELATION  # which "And of X?" then asks again


@dataclass(frozen=True)
class Option:
    """A question: its words, its first name, and its second."""

    wording: Wording
    outcome: Outcome
    first: int
    second: int = ALONE
    but_not: int | None = None  # the one name that ANY does not stand for
    is_direct: bool = False  # it comes before all that are not
    in_text: bool = False  # it also counts outside a chat


class Graph:
    """Names are numbered: the subjects, and after them the answers that are no subject."""

    def __init__(self, nodes: Sequence[Node], kinds: Lanes, yes: int, no: int) -> None:
        """`kinds` are the lanes of the words that set `Lane.KIND`."""
        self._nodes, self._kinds, self._yes, self._no = nodes, kinds, yes, no
        self.names = {key: number for number, node in enumerate(nodes) for key in node.keys}
        self.count, self._values = len(nodes), dict[Sense, int]()
        for sense in (sense for node in nodes for sense, _ in node.facts if sense.value):
            known = (self.names[key] for key in sense.value if key in self.names)
            self._values[sense] = value = next(known, self.count)
            self.count += value == self.count
            for key in sense.value if value >= len(nodes) else ():
                self.names.setdefault(key, value)
        self._holders = Counter(
            (sense.relation, self._values.get(sense)) for node in nodes for sense, _ in node.facts
        )
        self.options = [*dict.fromkeys(own for n in range(len(nodes)) for own in self._about(n))]
        self.said = {
            (own.first, own.outcome.relation): own.outcome.says[0]
            for own in self.options
            if own.outcome.relation
        }
        self._by_name: dict[int, list[Option]] = {}
        for option in self.options:
            name = option.second if option.first == ANY else option.first
            self._by_name.setdefault(name, []).append(option)

    def outcome(self, lanes: Lanes, first: int, second: int, is_text: bool) -> Outcome | None:
        """None if the question fits no option, or two that disagree."""

        def is_named(wanted: int, name: int, but_not: int | None) -> bool:
            return name not in (ALONE, but_not) if wanted == ANY else name == wanted

        fitting = [
            own
            for name in {first, second}
            for own in self._by_name.get(name, ())
            if own.wording.fits(lanes) and (own.in_text or not is_text)
            if is_named(own.first, first, own.but_not) and is_named(own.second, second, own.but_not)
        ]
        outcomes = {own.outcome for own in [own for own in fitting if own.is_direct] or fitting}
        return outcomes.pop() if len(outcomes) == 1 else None

    def first_alike(self, count: int) -> list[int]:
        """For each of so many lanes, the first that no question needs or tells from it."""
        wordings = {option.wording for option in self.options}
        needed = {Lane.AND, Lane.WHO, Lane.HE}.union(*(own.needs for own in wordings))
        sets, firsts = [*{ELLIPTIC, BARE, *(own.allows for own in wordings)}], dict[object, int]()

        def kind(lane: int) -> object:
            # A word sets three hashed lanes, and in one they would add up to more noise.
            share = lane % 3 if lane in HASHED else None
            return lane if lane in needed else (share, *(lane in own for own in sets))

        return [firsts.setdefault(kind(lane), lane) for lane in range(count)]

    def _about(self, subject: int) -> Iterator[Option]:
        facts = self._nodes[subject].facts
        for sense, said in facts:
            outcome = Outcome((said,), sense.relation)
            for wording in sense.wordings:
                yield Option(wording, outcome, subject, is_direct=True, in_text=True)
            for wording in sense.wordings[:_MAIN_WORDINGS]:
                yield from self._yes_or_no(subject, sense, said, wording)
                yield from self._reverse(subject, sense, wording)
            yield from self._chains(subject, sense)
        for (one, first), (other, second) in (
            combinations(facts, 2) if len(facts) <= _MAX_PAIRED else ()
        ):
            both = one.wordings[0].joined(other.wordings[0]).changed([Lane.AND])
            yield Option(both, Outcome((first, second)), subject)

    def _yes_or_no(
        self, subject: int, sense: Sense, said: int, wording: Wording
    ) -> Iterator[Option]:
        if (value := self._values.get(sense)) is None:  # it could not tell a right value
            return
        yes, no = Outcome((self._yes,)), Outcome((self._no, said))
        plain = wording.changed(bans=_ASKING | {Lane.NUMBER, Lane.TIME})
        plain = replace(plain, allows=plain.allows | {Lane.LONGER})
        for verb in (Lane.BE, Lane.DO) if plain.needs - {Lane.BE, Lane.DO} else ():
            asked = plain.changed([verb], frozenset([Lane.BE]))
            same = replace(asked, allows=asked.allows | {Lane.DIGIT})
            asked = asked.changed([Lane.DIGIT] * sense.is_number)
            for own in _ordered(same, sense, verb, is_subject_first=True):
                yield Option(own, yes, subject, value, is_direct=True)
            for own in _ordered(same, sense, verb, is_subject_first=False):
                yield Option(own, yes, value, subject, is_direct=True)
            # "Is X a member?" names a relation, and "Is X a Dane?" does not.
            if plain.needs - FREE:
                for own in _ordered(asked, sense, verb, is_subject_first=True):
                    yield Option(own, no, subject, ANY, value, is_direct=True)
                for own in _ordered(asked, sense, verb, is_subject_first=False):
                    yield Option(own, no, ANY, subject, value)
                strange = asked.changed(
                    [Lane.STRANGER] * (not sense.is_number), frozenset([Lane.LONGER])
                )
                allows = strange.allows | {Lane.FRAGMENT, *HASHED}
                yield Option(replace(strange, allows=allows), no, subject)

    def _reverse(self, subject: int, sense: Sense, wording: Wording) -> Iterator[Option]:
        """Words do not show which way a question points, so only a few forms are taken."""
        value, name = self._values.get(sense), self._nodes[subject].name
        if value is None or name is None or self._holders[sense.relation, value] > 1:
            return
        if any(own.relation == sense.relation for own, _ in self._facts_of(value)):
            return
        cue = wording.changed(bans=_ASKING | {Lane.TIME, Lane.NUMBER})
        if not cue.needs - {Lane.BE, Lane.DO}:
            return
        cue = replace(
            cue, allows=cue.allows | self._kinds | {Lane.KIND, *[Lane.DIGIT] * sense.is_number}
        )
        # "Who founded Y?" asks about Y's own founder, and "Who works for Y?" does not.
        is_two_sided = Lane.WHO in wording.allows and sense.relation not in _MUTUAL
        who = [Lane.ACTS if is_two_sided else Lane.WHO]
        if Lane.DO in wording.needs:  # "Who does X report to?", and so "Who reports to Y?"
            cue, who = cue.changed(bans=frozenset([Lane.DO, Lane.BE])), [Lane.WHO]
        outcome = Outcome((name,), f"whose {sense.relation}")
        for asking in (
            [Lane.WHAT, Lane.KIND],
            [Lane.WHAT, *[Lane.DO] * (Lane.DO not in wording.needs)],
            [Lane.WHOSE],
            [Lane.ACTS],
            who,
            *[[Lane.WHERE]] * (is_two_sided and Lane.WHERE not in wording.allows),
        ):
            asked = cue.changed(asking)
            polite = {Lane.TELL, *[Lane.WHAT] * (Lane.WHOSE in asking)}
            yield Option(replace(asked, allows=asked.allows | polite), outcome, value)

    def _chains(self, subject: int, sense: Sense) -> Iterator[Option]:
        for then, said in self._facts_of(self._values.get(sense))[:_MAX_CHAINS]:
            outcome = Outcome((said,), f"{then.relation} of {sense.relation}")
            for one, other in product(sense.wordings[:2], then.wordings[:2]):
                # Each hop must have a word of its own.
                if all(a.needs - b.needs - BARE for a, b in ((one, other), (other, one))):
                    wording = one.joined(other).changed(bans=frozenset([Lane.AND]))
                    yield Option(wording, outcome, subject, in_text=True)

    def _facts_of(self, name: int | None) -> tuple[tuple[Sense, int], ...]:
        return self._nodes[name].facts if name is not None and name < len(self._nodes) else ()


def _ordered(asked: Wording, sense: Sense, verb: Lane, is_subject_first: bool) -> list[Wording]:
    """Where two names could swap their parts, the forms in which this order means the fact.

    Those are "Is X owned by Y?", "Is X's owner Y?", "Is Y the owner of X?" and "Does Y own X?".
    """
    is_post = any(Lane.FOR in own.needs for own in sense.wordings)  # "works for" has one sense
    if Lane.WHO not in sense.wordings[0].allows or sense.relation in _MUTUAL or is_post:
        return [asked]
    if verb is Lane.DO:
        return [asked] * (is_subject_first == (Lane.DO in sense.wordings[0].needs))
    return [
        asked.changed(bans=frozenset([Lane.OF])) if is_subject_first else asked.changed([Lane.OF])
    ]
