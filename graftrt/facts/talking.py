"""Do what `Graph.outcome` and `graftcore.fact_talk` do."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from graftcore.channels import ChannelType
from graftcore.fact_graph import ALONE, ANY, BARE, ELLIPTIC, Lane, Lanes, Option, Wording
from graftcore.fact_reading import SUMMED, TURN_REACH
from graftcore.fact_table import FactTable
from graftcore.linear import TRUE, Linear, total
from graftcore.opcodes import At, Latest
from graftrt.codes import Code, Tags
from graftrt.facts.picks import Picks
from graftrt.facts.scanning import Places
from graftrt.wiring import TRIT, Wiring

_CLAUSES = Latest(TURN_REACH, 2)  # the ends of two are never side by side
_VOTES, _VOTE_BITS = ChannelType(0, 48), 5
_COMMON, _WORTH_A_COLUMN = 48, 16  # questions that get a channel, and neurons that each must save

Question = tuple[tuple[Wording, bool], ...]  # its ways, each with whether it counts outside a chat


class Talk:
    def __init__(self, wiring: Wiring, table: FactTable, places: Places, picks: Picks) -> None:
        self._wiring, self._graph, self._places, self._picks = wiring, table.graph, places, picks
        self._relations = Code(relation for _, relation in table.graph.said)
        counts, bank = places.sums[:SUMMED], wiring.analog("notice lanes")
        flags = {own: wiring.channel(f"has lane:{counts.index(own)}") for own in counts}
        for count, flag in flags.items():
            places.notice(bank, count, flag)
        self._has = [flags[count] for count in counts]
        self._subject = self._find_subject()
        self._says, self._then = picks.lanes("clause says"), picks.lanes("clause then says")
        self._relation = [
            wiring.channel("relation"),
            *wiring.several("relation", self._relations.width, TRIT),
        ]
        self._choose()
        self._is_clause, self._is_bare, self._is_elliptic = self._sort_clauses()
        self._deliver(table, *self._combine())

    def _only(self, lanes: Lanes) -> Linear:
        return 1 - total(dict.fromkeys(x for lane, x in enumerate(self._has) if lane not in lanes))

    def _find_subject(self) -> list[Linear]:
        wiring, places, name = self._wiring, self._places, self._places.name
        offered = wiring.like("named topic", name)
        wiring.gates("offer topics").copy([places.is_due_in_chat], name, offered)
        topic = wiring.look("topic", _CLAUSES, offered[0], offered, late=True)
        subject, bank = wiring.like("subject", name), wiring.gates("find subjects", late=True)
        bank.copy([], name, subject)
        bank.copy([1 - name[0], places.is_seen], topic, subject)
        return subject

    def _choose(self) -> None:
        """Each option that fits votes with its outcome's bits. Those of two make up no third's."""
        wiring, picks, earlier = self._wiring, self._picks, list[Linear]()
        questions = _questions(self._graph.options)
        fits = self._fit_common(questions.values())
        banks = [wiring.gates(name) for name in ("fit options", "count votes", "read votes")]
        for is_direct in (True, False):
            options = [own for own in questions if own.is_direct == is_direct]
            tags = Tags((own.outcome for own in options), _VOTE_BITS)
            votes = wiring.several(f"votes {len(earlier)}", tags.width, _VOTES)
            bits = wiring.several(f"voted {len(earlier)}", tags.width)
            for option in options:
                question, vote = questions[option], tags.write(option.outcome, votes)
                for named, sign in self._names(option):
                    if question in fits:
                        banks[0].when(named, sign * vote, fits[question])
                    for way in () if question in fits else question:
                        banks[0].when([*self._is_asked(*way), *named], sign * vote)
            for count, bit in zip(votes, bits, strict=True):
                banks[1].any(count, bit)
            for outcome, own in tags.bits.items():
                lanes = zip(outcome.says, (self._says, self._then), strict=False)
                write = total(picks.write(*pair) for pair in lanes)
                if outcome.relation:
                    write += self._relation[0] + self._relations.write(
                        outcome.relation, self._relation[1:]
                    )
                alone = [bit if is_on else 1 - bit for bit, is_on in zip(bits, own, strict=True)]
                banks[2].when([*alone, 1 - total(earlier)], write)
            earlier = bits

    def _fit_common(self, questions: Iterable[Question]) -> dict[Question, Linear]:
        """For those that are asked of many names, how many of their ways fit."""
        uses, bank = Counter(questions), self._wiring.gates("fit questions")
        saved = Counter({own: (len(own) - 1) * (count - 1) for own, count in uses.items()})
        fits: dict[Question, Linear] = {}
        for question, neurons in saved.most_common(_COMMON):
            if neurons >= _WORTH_A_COLUMN:
                kind = ChannelType(0, min(len(question), _VOTES.high))
                fits[question] = self._wiring.channel(f"question {len(fits)} fits", kind)
                for way in question:
                    bank.when(self._is_asked(*way), fits[question])
        return fits

    def _is_asked(self, wording: Wording, in_text: bool) -> list[Linear]:
        is_due = self._places.is_due_in_chat + self._places.is_due_in_text * in_text
        return [is_due, self._only(wording.allows), *(self._has[n] for n in sorted(wording.needs))]

    def _names(self, option: Option) -> Iterator[tuple[list[Linear], int]]:
        places, conditions, unwanted = self._places, list[Linear](), list[Linear]()
        for wanted, name in ((option.first, self._subject), (option.second, places.second)):
            if wanted == ANY and option.but_not is not None:
                unwanted = places.is_name(option.but_not, name)
            is_there = name[0] if wanted == ANY else 1 - name[0]
            conditions += [is_there] if wanted in (ANY, ALONE) else places.is_name(wanted, name)
        yield conditions, 1
        yield from [([*conditions, *unwanted], -1)] * bool(unwanted)

    def _sort_clauses(self) -> list[Linear]:
        places, bank = self._places, self._wiring.gates("sort clauses", late=True)
        is_clause, is_bare, is_elliptic = flags = self._wiring.several("clause sort", 3)
        due, is_named = places.is_due_in_chat, places.name[0]
        bank.when([due], is_clause)
        bank.when(empty := [due, 1 - is_named, self._only(ELLIPTIC)], -is_clause)
        bank.when([*empty, places.is_header, 1 - places.is_seen], is_clause)
        for flag, lanes in ((is_bare, BARE), (is_elliptic, ELLIPTIC)):
            bank.when([due, is_named, 1 - places.second[0], self._only(lanes)], flag)
        return flags

    def _recall(self) -> tuple[list[Linear], list[Linear], list[Linear], list[Linear]]:
        """Of the clause before: five flags, its saying and subject; and the latest relation."""
        wiring, stop = self._wiring, self._places.is_stop
        groups = (
            [self._is_clause, self._is_bare, self._is_elliptic, self._has[Lane.AND]],
            [self._places.name[0], self._has[Lane.WHO]],
            self._says,
            self._subject,
            self._relation,
        )
        seen = iter(
            wiring.look("clause before", At(1), TRUE, [x for own in groups for x in own], shift=1)
        )
        (
            (is_clause, is_bare, is_elliptic, is_joined),
            (is_named, asks_who),
            says,
            subject,
            relation,
        ) = ([next(seen) for _ in own] for own in groups)
        key, follows, asks, is_single, is_open = wiring.several("last clause is", 5)
        sets_it, means_it, sets_he, means_he = wiring.several("last pronoun", 4)
        kept, asked = (
            wiring.like("last clause", [*says, *subject]),
            wiring.like("last relation", relation),
        )
        bank = wiring.gates("keep clauses")
        bank.when([is_clause], key + asks + sets_it + sets_he)
        bank.when([is_elliptic, 1 - says[0]], -asks)
        bank.when([is_clause, 1 - stop], follows)
        bank.when(leans := [is_clause, says[0], 1 - is_named], -sets_it)
        bank.when([*leans, 1 - asks_who], -sets_he)
        bank.when(answered := [is_clause, says[0], is_named], means_it)
        bank.when([*answered, 1 - asks_who], means_he)
        bank.when([is_bare, 1 - says[0]], means_it + means_he)
        bank.when([is_bare, is_joined, 1 - says[0]], is_open)
        bank.copy(
            [is_clause], [relation[0], *says, *subject, *relation], [is_single, *kept, *asked]
        )
        found = wiring.look("last", _CLAUSES, key, [is_single, is_open, *kept])
        flags, lanes = found[:2], found[2:]
        flags += wiring.look("it", _CLAUSES, sets_it, [means_it])
        flags += wiring.look("he", _CLAUSES, sets_he, [means_he])
        flags += wiring.look("same turn", _CLAUSES, follows + stop, [follows])
        return (
            flags,
            lanes[: len(says)],
            lanes[len(says) :],
            wiring.look("asked last", _CLAUSES, asks, asked),
        )

    def _combine(self) -> tuple[list[Linear], list[Linear]]:
        """At a clause's end: the first thing to say, and the second."""
        wiring, places, picks = self._wiring, self._places, self._picks
        flags, last, last_subject, last_relation = self._recall()
        is_single, is_open, means_it, means_he, follows = flags
        own, then, before, back = map(
            picks.lanes, ("own", "own next", "last says", "last would say")
        )
        can_pair, pairs, pairs_back = wiring.several("pairing", 3)
        bank, is_named = wiring.gates("resolve clauses"), places.name[0]
        he = self._has[Lane.HE]
        for known in ([is_named], [1 - is_named, 1 - he, means_it], [1 - is_named, he, means_he]):
            bank.copy(
                [self._is_clause, *known],
                [*self._says, *self._then, self._relation[0]],
                [*own, *then, can_pair],
            )
        for (subject, relation), number in self._graph.said.items():
            again = [self._is_elliptic, 1 - self._says[0], *places.is_name(subject, self._subject)]
            bank.when(
                [*again, self._relations.matches(relation, last_relation[1:])],
                picks.write(number, own) + can_pair,
            )
            alike = self._relations.matches(relation, self._relation[1:])
            bank.when([alike, *places.is_name(subject, last_subject)], picks.write(number, back))
        bank.copy([], last, before)
        bank.when([follows, is_single, means_it], pairs)
        bank.when([follows, is_open, self._says[0], is_named], pairs_back)
        first, second, bank = (
            picks.lanes("says first"),
            picks.lanes("says second"),
            wiring.gates("pair answers"),
        )
        for conditions, sources in (
            ([can_pair, pairs], [*before, *own]),
            ([can_pair, pairs_back, back[0]], [*back, *own]),
            ([can_pair, 1 - pairs - pairs_back], [*own, *then]),
            ([1 - can_pair], [*own, *then]),
        ):
            bank.copy(conditions, sources, [*first, *second])
        return first, second

    def _deliver(self, table: FactTable, first: list[Linear], second: list[Linear]) -> None:
        """The first at the header, and the second after the line break that follows it."""
        wiring, places, picks = self._wiring, self._places, self._picks
        found = wiring.look(
            "turn says", _CLAUSES, self._is_clause + places.is_stop, [*first, *second]
        )
        waiting, bank = picks.lanes("waiting"), wiring.gates("pick a fact")
        at_header = [places.is_header, places.is_due_in_chat]
        bank.copy(at_header, [*found, found[len(first)]], [*picks.now, *waiting, picks.has_more])
        bank.copy([places.is_due_in_text], self._says, picks.now)
        marks, line = places.is_header + places.is_stop, wiring.channel("answer's line")
        assert table.reading.line is not None
        wiring.gates("find lines").when(
            [*places.window.holds((table.reading.line,), 0), places.after_mark, 1 - marks], line
        )
        waited = wiring.look("still to say", Latest(TURN_REACH, 3), marks, waiting)
        wiring.gates("pick a second fact").copy([line], waited, picks.now)


def _questions(options: Iterable[Option]) -> dict[Option, Question]:
    """Options that differ only in their words, under one that has none."""
    ways: dict[Option, list[tuple[Wording, bool]]] = {}
    for own in options:
        bare = replace(own, wording=Wording(frozenset(), frozenset()), in_text=False)
        ways.setdefault(bare, []).append((own.wording, own.in_text))
    return {option: tuple(own) for option, own in ways.items()}
