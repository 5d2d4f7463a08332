"""Settle which program answers a turn.

A formula with inputs in the turn comes first, then a fixed answer by its phrase, then a likeness,
and then the fallback. Among equals the ranked ones come first, and then the one named last.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from graftcore.linear import ZERO, Linear
from graftcore.programs import FixedAnswer, Formula
from graftrt.codes import Code
from graftrt.gathering.memory import Memory
from graftrt.meaning.circuit import Meaning
from graftrt.reader import Reader
from graftrt.text.lexer import Lexer
from graftrt.text.scope import UNLATCHED_LENGTH, Phrases
from graftrt.text.turns import Turns
from graftrt.wiring import TRIT, Wiring

Answer = tuple[str, int]  # a program, and which of its texts
Conditions = list[Linear]


class Arbiter:
    def __init__(
        self,
        lexer: Lexer,
        turns: Turns,
        programs: Sequence[FixedAnswer | Formula],
        ranked: Sequence[str],
        length: int,
    ) -> None:
        """`length` is that of the longest fixed answer."""
        self._wiring = wiring = lexer.wiring
        self._turns, self._programs, self._length = turns, programs, length
        self._ranked = ranked
        phrased = [program for program in programs if program.scope.phrases]
        plain = [
            p.name for p in phrased if not (p.inputs or p.scope.unless or p.name in self._ranked)
        ]
        self._is_latched = length > UNLATCHED_LENGTH or len(plain) < len(programs)
        self.phrases = self.meaning = None
        if phrased:
            self.phrases = Phrases(lexer, turns, phrased, plain, length * (not self._is_latched))
        if alike := [program for program in programs if program.likeness]:
            self.meaning = Meaning(lexer, turns, turns.user + turns.paragraph, alike)
        wiring.instruction = "flag"
        self._wary = [p.name for p in phrased if not p.inputs and p.name not in plain]
        # These are on only at the header of the answer.
        self.on = {p.name: wiring.channel(f"on {p.name}") for p in programs if p.inputs}
        wiring.exclusive(self.on.values())
        self._given: Mapping[str, Linear] = {}

    def choose_formula(self, reader: Reader) -> Mapping[str, Linear]:
        """Returns whether this turn itself asks for each.

        A number or a near name is enough for a formula that is named, if no other program answers.
        """
        given, hinted, keeps = self._weigh(reader)
        phrases, meaning, contest = self.phrases, self.meaning, _Contest(self._wiring, "formula")
        asks: dict[str, Conditions] = {}
        self._given = given
        conversing = [p.name for p in self._programs if isinstance(p, Formula) and p.converses]
        on = {n: self._wiring.channel(f"named {n}") for n in self.on} if conversing else self.on
        if phrases:
            phrases.is_quoted = phrases.is_quoted or reader.signs["quotes"]
            asks = {n: [*phrases.asks(n), given[n]] for n in self.on if n in phrases.named}
            for name in (name for name in self._ranked if name in asks):
                contest.tier([(asks[name], on[name])])
            for is_strict in (True, False)[not phrases.valued :]:
                own = {
                    n: [*c, *[1 - phrases.valued.get(n, ZERO)] * is_strict] for n, c in asks.items()
                }
                if len(own) > 1:
                    contest.tier([([*c, phrases.last.is_(n)], on[n]) for n, c in own.items()])
                for name, conditions in own.items():
                    contest.tier([(conditions, on[name])])
        alike = [name for name in self.on if name not in asks]
        for conditions, _ in self._fixed_by_phrase():
            contest.tier([(conditions, ZERO)])
        if meaning:
            for signs in (given, hinted) if alike else ():
                contest.tier(
                    [([*meaning.matches((n, 0), meaning.meant), signs[n]], on[n]) for n in alike]
                )
            others = [answer for answer in meaning.answers if answer[0] not in alike]
            contest.tier([(meaning.matches(answer, meaning.meant), ZERO) for answer in others])
        for name, conditions in asks.items():
            contest.tier([([*conditions[:-1], hinted[name]], on[name])])
        contest.rest(write=(unclaimed := self._wiring.channel("unclaimed")))
        contest.close()
        if conversing:
            follows = {
                name: [
                    [*own, 1 - (phrases.stops(name) if phrases else ZERO)]
                    for own in ([given[name]], [1 - given[name], keeps[name], unclaimed])
                ]
                for name in conversing
            }
            Memory(self._turns).carry_on(on, follows, self.on)
        return on

    def _weigh(self, reader: Reader) -> list[dict[str, Linear]]:
        """For each formula: the turn holds an input, may hold one, or is about its last answer."""
        wiring, signs, bank = (
            self._wiring,
            reader.signs,
            self._wiring.gates("weigh turn", late=True),
        )
        given, hinted, keeps = (
            {name: wiring.channel(f"{stem} {name}") for name in self.on}
            for stem in ("given", "hinted", "keeps")
        )
        number, cue, is_short = signs["has_number"], signs["cue"], self._turns.is_short
        for name in self.on:
            named, valued, maybe = (
                own[name] for own in (reader.named, reader.valued, reader.maybe)
            )
            for flag, options in (
                (given[name], [[valued], [1 - valued, named, number]]),
                (hinted[name], [[number], [1 - number, maybe]]),
                (keeps[name], [[is_short, cue], [is_short, 1 - cue, named]]),
                (keeps[name], [[is_short, 1 - cue - named, number, 1 - signs["unknown"]]]),
            ):
                for conditions in filter(all, options):
                    bank.when(conditions, flag)
        return [given, hinted, keeps]

    def has_input(self, name: str) -> Linear:
        return self._given.get(name, ZERO)

    def choose_answer(self, formula_speaks: Linear) -> dict[Answer, Conditions]:
        """The conditions for each fixed answer, which hold at every token of it."""
        wiring, phrases, meaning = self._wiring, self.phrases, self.meaning
        wiring.instruction, last = "flag", phrases and phrases.last_plain
        if last and not self._is_latched:
            return {(name, 0): [last.is_(name)] for name in last.code.points}
        fixed = [program for program in self._programs if isinstance(program, FixedAnswer)]
        fallback = [program.name for program in fixed if program.is_fallback]
        code = Code([*self._wary, *fallback] or [""])
        lanes = {"own": wiring.several("allowed", code.width * bool(self._wary or fallback), TRIT)}
        lanes["plain"] = wiring.like("allowed plain", last.lanes if last else [])
        contest = _Contest(self._wiring, "answer", formula_speaks)
        for conditions, name in self._fixed_by_phrase():
            copies = zip(last.lanes, lanes["plain"], strict=True) if last and not name else ()
            contest.tier(
                [(conditions, code.write(name, lanes["own"]) if name else ZERO)], [*copies]
            )
        alike = [(p.name, n) for p in fixed if p.likeness for n in range(len(p.texts))]
        lanes["meant"] = meaning.meant if meaning and alike else []
        if meaning and alike and not contest.is_empty:
            lanes["meant"] = wiring.like("allowed meaning", meaning.meant)
            contest.rest(list(zip(meaning.meant, lanes["meant"], strict=True)))
        if fallback:
            matches = [meaning.matches(answer, meaning.meant) for answer in alike if meaning]
            contest.tier([(conditions, ZERO) for conditions in matches])
            contest.tier([([self._turns.answer], code.write(fallback[0], lanes["own"]))])
        contest.close()
        sources = [lane for some in lanes.values() for lane in some]
        latched = iter(self._turns.latch("chosen", sources, self._length))
        held = {key: [next(latched) for _ in some] for key, some in lanes.items()}
        chosen = {(name, 0): [code.matches(name, held["own"])] for name in (*self._wary, *fallback)}
        if last:
            chosen |= {
                (name, 0): [last.code.matches(name, held["plain"])] for name in last.code.points
            }
        return chosen | {
            answer: meaning.matches(answer, held["meant"]) for answer in alike if meaning
        }

    def _fixed_by_phrase(self) -> list[tuple[Conditions, str]]:
        """In order. The last plain program has no name here."""
        if not (phrases := self.phrases):
            return []
        claims = [(phrases.asks(name), name) for name in self._ranked if name in self._wary]
        rest = [name for name in self._wary if name not in self._ranked]
        if len(rest) + bool(phrases.last_plain) > 1:
            claims += [([*phrases.asks(name), phrases.last.is_(name)], name) for name in rest]
        plain = [([phrases.last_plain.found, self._turns.answer], "")] if phrases.last_plain else []
        return claims + plain + [(phrases.asks(name), name) for name in rest]


class _Contest:
    """Tiers of claims, of which the first that holds writes. A tier's claims exclude each other."""

    def __init__(self, wiring: Wiring, stem: str, taken: Linear = ZERO) -> None:
        self._wiring, self._stem, self._taken = wiring, stem, taken
        self._claims = self._wiring.gates(f"claim {stem}", late=True)
        self._writes: list[tuple[Conditions, Linear, list[tuple[Linear, Linear]]]] = []

    @property
    def is_empty(self) -> bool:
        return not self._taken

    def tier(
        self,
        claims: Sequence[tuple[Conditions, Linear]],
        copies: Sequence[tuple[Linear, Linear]] = (),
    ) -> None:
        flag = self._wiring.channel(f"{self._stem} claim {len(self._claims.neurons)}")
        for conditions, write in claims:
            self._claims.when(conditions, flag)
            self._writes.append(([*conditions, 1 - self._taken], write, [*copies]))
        self._taken += flag * bool(claims)

    def rest(self, copies: Sequence[tuple[Linear, Linear]] = (), write: Linear = ZERO) -> None:
        self._writes.append(([1 - self._taken], write, [*copies]))

    def close(self) -> None:
        bank = self._wiring.gates(f"select {self._stem}", late=True)
        for conditions, write, copies in self._writes:
            bank.when(conditions, write)
            bank.copy(
                conditions, [source for source, _ in copies], [target for _, target in copies]
            )
