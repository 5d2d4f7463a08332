"""Find the phrases of each program in the user's current turn."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from graftcore.linear import ZERO, Linear, total
from graftcore.opcodes import Latest
from graftcore.programs import Formula, Program
from graftio.models.vocabulary import OPENING_QUOTES
from graftlang.phrases import inflections
from graftrt.codes import Code
from graftrt.text.lexer import MAX_SHORT, Lexer, suffixes
from graftrt.text.spelling import Pattern, label_patterns, prose_patterns
from graftrt.text.turns import Turns
from graftrt.wiring import TRIT

UNLATCHED_LENGTH = 16  # the longest answer that can read the scope afresh at each token
_HEADER_GAP = 6
_BEFORE_A_VALUE = (" ", "=", ": ", " = ", " of ", " is ", " was ")
_TRANSCRIPTS = ("\nASSISTANT:", "\nAssistant:", "\nassistant:", "</chat", "</conversation")
_NAME_TOKENS = 6  # in a phrase that may also be a label

Matches = dict[Pattern, bool]  # False for a longer pattern that takes a phrase back


@dataclass(frozen=True)
class Last:
    """Of some programs, the one whose phrase ends last."""

    code: Code[str]
    found: Linear
    lanes: list[Linear]

    def is_(self, name: str) -> Linear:
        return self.code.matches(name, self.lanes)


class Phrases:
    """A *plain* program is a fixed answer that speaks whenever it is named last."""

    def __init__(
        self,
        lexer: Lexer,
        turns: Turns,
        programs: Sequence[Program],
        plain: Sequence[str],
        length: int,
    ) -> None:
        """With a `length`, only plain programs are linked, and they need no latch."""
        self._wiring = wiring = lexer.wiring
        self._lexer, self._turns = lexer, turns
        tables = {
            p.name: self._table(_forms(p, p.scope.phrases), p.scope.ignore_quoted) for p in programs
        }
        others = [name for name in tables if name not in plain]
        # A program that may stay off must not hide the last plain one, so that has its own look.
        looks = {"asked": (Code([*others, *[""] * bool(plain)] if others else plain), tables)}
        if others and plain:
            looks["plain"] = Code(plain), {name: tables[name] for name in plain}
        writes: dict[str, dict[Pattern, Linear]] = {}
        events = {}
        for stem, (code, own) in looks.items():
            name = "trigger" if stem == "asked" else f"{stem} trigger"
            events[stem] = [wiring.channel(name), *wiring.several(f"{name} code", code.width, TRIT)]
            writes[stem] = {}
            for program, table in own.items():
                entry = events[stem][0] + code.write(
                    program if program in code.points else "", events[stem][1:]
                )
                for pattern, counts in table.items():
                    writes[stem].setdefault(pattern, entry * counts)
        for entries in writes.values():
            lexer.recognise(turns.outside_headers(entries), following=self._following)
        self.quotes = self._mark_transcripts()
        self._plain_triggers = events.get("plain", events["asked"])[1:]
        wiring.instruction = "flag"
        last = {}
        for stem, (code, _) in looks.items():
            is_found, *lanes = self._spread(stem, events[stem], length)
            last[stem] = Last(code, is_found, lanes)
        self.last, self.last_plain = (
            last["asked"],
            last.get("plain", None if others else last["asked"]),
        )
        self.named = {name: self.last.is_(name) for name in others}
        if len(tables) > 1:
            self.named = self._anywhere("named", {name: tables[name] for name in others})
        wary = {p.name: self._table(p.scope.unless, False) for p in programs if p.scope.unless}
        self.stopped = self._anywhere("unless", wary)
        lists = {
            f"{p.name} {n}": self._table(_forms(p, own), False)
            for p in programs
            for n, own in enumerate(p.scope.also)
        }
        found = self._anywhere("also", lists)
        self._also = {
            p.name: [found[f"{p.name} {n}"] for n in range(len(p.scope.also))] for p in programs
        }
        formulas = [program for program in programs if isinstance(program, Formula)]
        self.is_quoted = ZERO  # a link with formulas finds this out with its other signs
        if others and not formulas:
            (self.is_quoted,) = turns.any_of("quoted", self.quotes, [self.quotes])
        self.valued = self._anywhere(
            "valued", {p.name: self._valued(p) for p in formulas if formulas[1:]}, True
        )

    def plain_here(self, name: str) -> Linear:
        """1 on the token after a plain program's phrase."""
        assert self.last_plain
        return self.last_plain.code.matches(name, self._plain_triggers)

    def asks(self, name: str) -> list[Linear]:
        """The conditions for a program that is not plain, at the header of the answer."""
        conditions = [self.named[name], self.last.found, self._turns.answer, 1 - self.stops(name)]
        # Out of reach, the turn may hold anything.
        return (
            conditions + self._also[name] + ([self._turns.is_whole] if name in self.stopped else [])
        )

    def stops(self, name: str) -> Linear:
        """A count that is on if the turn has an `unless` of the program, or is a transcript."""
        return self.stopped.get(name, ZERO) + self.is_quoted

    def _mark_transcripts(self) -> Linear:
        """Front ends quote a conversation to have it titled. That takes back any phrase in it."""
        lexer, vocabulary, flag = (
            self._lexer,
            self._lexer.vocabulary,
            self._wiring.channel("quotes"),
        )
        spelled = (vocabulary.encode(text) for text in _TRANSCRIPTS)
        patterns = {tuple(vocabulary.classes[token] for token in tokens) for tokens in spelled}
        headers = ["".join(header).strip() for header in self._turns.headers]
        own = [p for p in sorted(patterns) if not any("".join(p).strip() in h for h in headers)]
        lexer.recognise({p: flag for p in own if len(p) <= MAX_SHORT}, 0, lambda _: [])
        return flag

    def _table(self, phrases: Sequence[str], ignores_quoted: bool) -> Matches:
        vocabulary, table = self._lexer.vocabulary, Matches()
        for phrase in phrases:
            marks = OPENING_QUOTES * ignores_quoted
            for pattern in prose_patterns(vocabulary, phrase, True, marks):
                table.setdefault(pattern, False)
            for pattern in prose_patterns(vocabulary, phrase):
                table.setdefault(pattern, True)
        return table

    def _valued(self, program: Program) -> Matches:
        """Its name with a number after it, as in "BMI 27", which is more likely data."""
        vocabulary = self._lexer.vocabulary
        names = [p for phrase in program.scope.phrases for p in label_patterns(vocabulary, phrase)]
        gaps = [
            tuple(vocabulary.classes[t] for t in vocabulary.encode(gap)) for gap in _BEFORE_A_VALUE
        ]
        return {name + gap: True for name in names if len(name) <= _NAME_TOKENS for gap in gaps}

    def _anywhere(
        self, stem: str, tables: Mapping[str, Matches], is_valued: bool = False
    ) -> dict[str, Linear]:
        """For each program, whether the turn holds one of its patterns."""
        if not tables:
            return {}
        wiring, lexer = self._wiring, self._lexer
        key = wiring.channel(f"{stem} here")
        flags = dict(zip(tables, wiring.several(f"{stem} here", len(tables)), strict=True))
        entries, patterns = {}, dict.fromkeys(p for table in tables.values() for p in table)
        for pattern in patterns:
            ends = [pattern, *suffixes(pattern, patterns)]
            own = [
                flags[n] for n, t in tables.items() if next((t[e] for e in ends if e in t), False)
            ]
            entries[pattern] = total(own) + key * bool(own)
        following = (lambda _: [lexer.digit(0)]) if is_valued else self._following
        lexer.recognise(self._turns.outside_headers(entries), following=following)
        return dict(zip(tables, self._turns.any_of(stem, key, [*flags.values()]), strict=True))

    def _following(self, pattern: Pattern) -> list[Linear]:
        return [*self._lexer.word_ends(pattern), 1 - self._turns.blank_line]

    def _spread(self, stem: str, found: list[Linear], length: int) -> list[Linear]:
        """Carry the latest trigger forward, in two hops.

        One hop cannot tell whether a distant trigger came just before this turn or just after
        its start. So tokens near an event settle that, and later ones ask them. With a `length`,
        it lasts through an answer of so many tokens.
        """
        wiring, turns, boundary = self._wiring, self._turns, self._turns.paragraph
        reach, gap = (64, 1) if boundary else (96, 3)
        near = Latest(min(reach, turns.reach // 2), gap)
        event = found[0] + turns.user + boundary + self.quotes
        seen = wiring.look(f"near {stem}", near, event, [event, *found])
        in_answer, steep = ZERO, _HEADER_GAP
        if length:
            kernel, key = Latest(UNLATCHED_LENGTH + 8, 3), turns.answer + turns.user
            (answering,) = wiring.look("answering", kernel, key, [turns.answer])
            in_answer = answering - turns.answer
            steep += length
        # A long phrase gathers noise, and a key that is a hundredth weak would lose its place.
        relay, bank = wiring.like(f"relay {stem}", seen), wiring.gates("relay")
        for source, target in zip(seen, relay, strict=True):
            bank.restore(source, target, 2 * in_answer)
        far = Latest(turns.reach, _HEADER_GAP, near=steep, far_gap=near.reach)
        return wiring.look(stem, far, relay[0], relay[1:])


def _forms(program: Program, phrases: Sequence[str]) -> list[str]:
    """A fixed answer cannot ask back, so it keeps to the very phrases that it lists."""
    inflected = phrases if isinstance(program, Formula) else ()
    return [*phrases, *(form for text in inflected for form in inflections(text))]
