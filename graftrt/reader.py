"""Read a turn: its numbers, choices, flags, dates and names, and what holds of it as a whole."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from graftcore.linear import ZERO, Linear, total
from graftcore.programs import Formula, Input, Kind
from graftrt.grammar.lexicon import Use
from graftrt.grammar.marks import Marks
from graftrt.grammar.syntax import both, either, negation
from graftrt.grammar.words import Words
from graftrt.reading.arguments import calculates
from graftrt.reading.asking import request_marks
from graftrt.reading.entries import Entries, label_role, own_role, value_role
from graftrt.reading.keywords import (
    is_optional_name,
    shares_keyword,
    takes_loose_names,
    takes_remarks,
)
from graftrt.reading.mentions import Votes, read_mentions
from graftrt.reading.numerals import Notation
from graftrt.reading.quantities import Quantities
from graftrt.reading.readings import Readings
from graftrt.reading.skipping import mark_skips
from graftrt.text.lexer import Lexer
from graftrt.text.turns import Turns
from graftrt.texts.finding import Texts
from graftrt.values.expressions import read_expressions
from graftrt.values.whole_inputs import read_wholes

# Of a text: it is in doubt, a long one began, it holds another text, or a word of another input.
DOUBTED, BEGUN, SWALLOWS, OVERLAPS = "doubted", "begun", "swallows", "overlaps"
_EARLY = "has_number", "unknown", "cue"  # these decide who answers
_LATE = "new_case", "is_reply", "leftover", "stray_unit", "sweeps", "name_unsure", "moves_date"


class Reader:
    """`readings` and `sightings` stand in the turn. The other channels are flags at its end."""

    def __init__(
        self,
        lexer: Lexer,
        turns: Turns,
        programs: Sequence[Formula],
        notation: Notation,
        quotes: Linear,
        texts: Texts | None,
    ) -> None:
        self._wiring, self._turns, self._stages = lexer.wiring, turns, 0
        self.texts, self._hidden = texts, set[Linear]()
        self.quantities = quantities = Quantities(lexer.vocabulary, programs)
        self.entries = entries = Entries(lexer.vocabulary, programs, quantities)
        lexer.wiring.instruction = "bits"
        self.words = words = Words(lexer, entries.lexicon, turns.answer, entries.facts)
        lexer.wiring.instruction = "bind"
        self.marks = marks = Marks(lexer.wiring, words)
        self.readings = None
        if quantities.inputs:
            self.readings = Readings(lexer, marks, entries, quantities, notation, turns.user)
        self.sightings = read_wholes(lexer, marks, programs)
        self.sightings += read_expressions(lexer, turns, programs)
        votes = read_mentions(lexer.wiring, marks, entries.lexicon, programs)
        early, late = (
            {
                rule: total(marks(rule, d) for d in words.delays)
                for rule in self._needed(rules, programs)
            }
            for rules in (_EARLY, _LATE)
        )
        early["quotes"] = quotes
        requests = request_marks(marks, programs)
        self._hidden.update(filter(None, requests.values()))
        if any(program.call for program in programs):  # a reply names a tool less easily
            early["is_reply"] = late.pop("is_reply", ZERO)
        is_word = either(negation("SHY"), "AFTER_DIGIT")
        named = {p.name: words.where(both(own_role(p.name), is_word), 0) for p in programs}
        valued = {p.name: words.where(value_role(p.name), 0) for p in programs}
        # Each sign takes a head. Tools that their keywords tell apart can share one.
        tools = [p for p in programs if p.call and p.likeness and not calculates(p)]
        apart = [p.name for p in tools if not shares_keyword(p, tools)]
        any_option = words.where(either(*map(value_role, apart)), 0)
        options = dict(valued)
        named |= {p.name: ZERO for p in tools}
        valued |= {name: any_option for name in apart if valued[name]}
        unread = {
            Use(p.name, slot): words.where(label_role(Use(p.name, slot)), 0)
            + total(marks(rule, d) for rule in _may_give(p, item, entries) for d in words.delays)
            for p in programs
            for slot, item in enumerate(p.inputs)
            if item.default is not None
        }
        sides = {(use, n): x for use, own in votes.items() for n, x in enumerate(sum(own, ()))}
        tags = self.readings.reading.tags if self.readings else []
        marks.close([*tags, *sides.values(), *early.values(), *requests.values()])
        maybe = dict.fromkeys(valued, ZERO)
        for name, seen in self.sightings:
            valued[name] += seen.gives
            maybe[name] += seen.found.maybe
            first = Use(name, next(iter(seen.wanted)))
            unread[first] = unread.get(first, ZERO) + seen.found.nearly + seen.found.maybe
        found, doubted = self._text_signs(early["has_number"], options)
        early |= requests | {"withdrawn": texts.withdrawn if texts else ZERO}
        skips = mark_skips(lexer, programs)
        # The turn holds a value of each program, may name one, and names an input.
        self.signs, self.named, self.valued, self.maybe, self.has_text, self.skips = self._in_turn(
            early, named, valued, maybe, found, skips
        )
        self.signs["retracts"] = self.signs.get("retracts", ZERO) + self.signs["withdrawn"]
        rest, voted, self.mentioned, self.text_signs = self._in_turn(late, sides, unread, doubted)
        self.signs = dict.fromkeys((*_EARLY, *_LATE), ZERO) | self.signs | rest
        self.votes: dict[Use, Votes] = {
            use: [(voted[use, 2 * bit], voted[use, 2 * bit + 1]) for bit in range(len(own))]
            for use, own in votes.items()
        }

    def _text_signs(
        self, number: Linear, valued: Mapping[str, Linear]
    ) -> tuple[dict[Use, Linear], dict[tuple[Use, str], Linear]]:
        """Where each text is found, and what may be wrong with it."""
        found, doubted = {}, {}
        for text, own in self.texts.findings.items() if self.texts else ():
            use, name = text.use, text.use.program
            found[use], doubted[use, DOUBTED] = own.found, own.doubts
            doubted[use, BEGUN], doubted[use, SWALLOWS] = total(own.chunks[:1]), own.swallows
            if own.is_prose and (word := number * self._has_numbers(name) + valued[name]):
                doubted[use, OVERLAPS] = flag = self._wiring.channel(f"overlap {name} {use.slot}")
                bank = self._wiring.gates("note overlaps")
                bank.when([own.is_in], flag)
                bank.when([own.is_in, 1 - word], -flag)
        return found, doubted

    def _has_numbers(self, program: str) -> bool:
        return any(use.program == program for use in self.quantities.inputs)

    def _needed(self, rules: Sequence[str], programs: Sequence[Formula]) -> list[str]:
        """Each takes a head, so a link has only those that it reads."""
        inputs = [item for program in programs for item in program.inputs]
        converses = any(program.converses for program in programs)
        has_default = any(item.default is not None for item in self.quantities.inputs.values())
        needed = dict.fromkeys(rules, converses) | {
            "has_number": True,
            "leftover": bool(self.readings) and (converses or has_default),
            "stray_unit": bool(self.readings),
            "sweeps": sum(item.kind is Kind.FLAG for item in inputs) > 0,
            "name_unsure": any(item.kind is Kind.ROW for item in inputs),
            "moves_date": any(item.kind is Kind.DATE for item in inputs),
        }
        return [rule for rule in rules if needed[rule]]

    def _in_turn(self, *groups: Mapping[Any, Linear]) -> list[dict[Any, Linear]]:
        """For each count, whether it is on anywhere in the turn."""
        wiring, self._stages = self._wiring, self._stages + 1
        counts = list(dict.fromkeys(count for own in groups for count in own.values() if count))
        key, *flags = wiring.several(f"sign {self._stages}", len(counts) + 1)
        bank = wiring.gates(f"note signs {self._stages}")
        for count, flag in zip([total(counts), *counts], [key, *flags], strict=True):
            is_hidden = self.texts.inside * (count in self._hidden) if self.texts else ZERO
            bank.when([1 - self._turns.user - is_hidden], flag)
            bank.when([1 - self._turns.user - is_hidden, 1 - count], -flag)
        seen = self._turns.any_of(f"in turn {self._stages}", key, flags)
        found = {ZERO: ZERO} | dict(zip(counts, seen, strict=True))
        return [{name: found[count] for name, count in own.items()} for own in groups]


def _may_give(program: Formula, item: Input, entries: Entries) -> list[str]:
    """The rules for an unknown word that may be meant as the value of an input with a default."""
    is_worded = item.kind in (Kind.TEXT, Kind.CHOICE) and "true" not in dict(item.choices)
    may_choose = is_worded and "SEVERAL" in entries.facts and calculates(program)
    # Any name at all, if no other input takes one.
    is_sole = [x for x in program.inputs if x.kind is Kind.TEXT] == [item]
    names = ["may_name", *["is_name"] * is_sole] * is_optional_name(item)
    names += ["loose_name"] * takes_loose_names(program, item)
    return names + ["may_choose"] * may_choose + ["remarks"] * takes_remarks(program, item)
