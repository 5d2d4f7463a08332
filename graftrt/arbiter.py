"""Settle which program answers a turn.

A rule that overrides comes first, and then the ranked programs. Of the others a formula with inputs
in the turn comes first, then a fixed answer by its phrase, then a likeness, and then the fallback.
Among equals, the one that is named last wins.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from graftcore.channels import ChannelType
from graftcore.linear import ZERO, Linear, total
from graftcore.programs import NUMERALS, FixedAnswer, Formula, Kind, whole_inputs
from graftrt.codes import Code
from graftrt.gathering.memory import Memory
from graftrt.meaning.circuit import Meaning
from graftrt.reader import Reader
from graftrt.reading.arguments import calculates
from graftrt.requests import Requests, tool_replied
from graftrt.text.lexer import Lexer
from graftrt.text.overrides import Overrides
from graftrt.text.scope import UNLATCHED_LENGTH, Phrases
from graftrt.text.turns import Turns
from graftrt.wiring import TRIT, Gates, Wiring

Answer = tuple[str, int]  # a program, and which of its texts; hedged ones come after all the stated
Conditions = list[Linear]


class Arbiter:
    def __init__(
        self,
        lexer: Lexer,
        turns: Turns,
        programs: Sequence[FixedAnswer | Formula],
        ranked: Sequence[str],
        length: int,
        hidden: Linear,
    ) -> None:
        """`length` is that of the longest fixed answer. `hidden` is on inside a copied text."""
        self._formulas = {p.name: p for p in programs if isinstance(p, Formula)}
        self._wiring = wiring = lexer.wiring
        self._turns, self._programs, self._length = turns, programs, length
        rules = [p for p in programs if isinstance(p, FixedAnswer) and p.overrides]
        rules.sort(key=lambda rule: [*ranked, rule.name].index(rule.name))
        self._ranked = [
            p.name for name in ranked for p in programs if p.name == name and p not in rules
        ]
        phrased = [
            program for program in programs if program.scope.phrases and program not in rules
        ]
        plain = [
            p.name
            for p in phrased
            if not (p.scope.unless or p.scope.also or p.name in (*self._formulas, *self._ranked))
        ]
        self._is_latched = length > UNLATCHED_LENGTH or len(plain) < len(programs)
        self.phrases = self.meaning = self.rules = None
        self.alarm = ZERO  # a count that is on once a rule that overrides has been asked for
        if rules:
            self.rules = Overrides(lexer, turns, rules)
            self.alarm = total(self.rules.raised.values())
        if phrased:
            self.phrases = Phrases(lexer, turns, phrased, plain, length * (not self._is_latched))
        if alike := [program for program in programs if program.likeness]:
            self.meaning = Meaning(lexer, turns, alike, hidden)
        wiring.instruction = "flag"
        self._meant = self._mark_meant(
            [p.name for p in alike if p.name in (*self._formulas, *self._ranked)]
        )
        self._wary = [p.name for p in phrased if p.name not in (*self._formulas, *plain)]
        # These are on only at the header of the answer.
        self.on = {name: wiring.channel(f"on {name}") for name in self._formulas}
        self._calls = [program for program in self._formulas.values() if program.call]
        self.replied = tool_replied(lexer, turns) if self._calls else ZERO
        self.consent = ZERO  # to the call that is on
        wiring.exclusive(self.on.values())
        self._given: Mapping[str, Linear] = {}

    def choose_formula(self, reader: Reader) -> Mapping[str, Linear]:
        """Returns whether this turn itself asks for each.

        A number or a near name is enough for a formula that is named, if no other program answers.
        """
        given, hinted, keeps = self._weigh(reader)
        phrases, meaning, contest = self.phrases, self.meaning, _Contest(self._wiring, "formula")
        is_sure = meaning.meant[0] if meaning else ZERO
        requests = Requests(self._turns, reader, self._calls, is_sure) if self._calls else None
        fits_alone, requested = requests.naming(given) if requests else ({}, {})
        is_about = given | requested
        asks: dict[str, Conditions] = {}
        self._given = given
        conversing = [name for name, program in self._formulas.items() if program.converses]
        on = {n: self._wiring.channel(f"named {n}") for n in self.on} if conversing else self.on
        if phrases:
            phrases.is_quoted = phrases.is_quoted or reader.signs["quotes"]
            asks = {n: [*phrases.asks(n), is_about[n]] for n in self.on if n in phrases.named}
        alike, outranked = (
            [name for name in self.on if name not in asks],
            self._wiring.channel("outranked"),
        )
        contest.tier([([self.replied], outranked)] * bool(self.replied))
        for name in self._ranked:
            if name in asks or name in alike:
                contest.tier([(asks.get(name) or [self._meant[name], is_about[name]], on[name])])
            elif conditions := self._claim_of(name):
                contest.tier([(conditions, outranked)])
        if phrases:
            for is_strict in (True, False)[not phrases.valued :]:
                own = {
                    n: [*c, *[1 - phrases.valued.get(n, ZERO)] * is_strict] for n, c in asks.items()
                }
                if len(own) > 1:
                    contest.tier([([*c, phrases.last.is_(n)], on[n]) for n, c in own.items()])
                for name, conditions in own.items():
                    contest.tier([(conditions, on[name])])
        for conditions, _ in self._fixed_by_phrase():
            contest.tier([(conditions, ZERO)])
        if meaning:
            by_likeness = [([self._meant[name], is_about[name]], name) for name in alike]
            contest.tier([(own, on[name]) for own, name in by_likeness if name not in requested])
            contest.tier([([self._meant[name], is_sure, hinted[name]], on[name]) for name in alike])
            contest.tier([([is_sure, 1 - total(self._meant[name] for name in alike)], ZERO)])
            contest.tier([([flag], on[name]) for name, flag in fits_alone.items()])
            contest.tier([(own, on[name]) for own, name in by_likeness if name in requested])
        for name, conditions in asks.items():
            contest.tier([([*conditions[:-1], hinted[name]], on[name])])
        contest.rest(write=(unclaimed := self._wiring.channel("unclaimed")))
        contest.close()
        if conversing:
            follows = {}
            for name in conversing:
                stops = outranked + (phrases.stops(name) if phrases else ZERO)
                more = requests.follows() if requests and name in requested else []
                options = [given[name]], [1 - given[name], keeps[name], unclaimed]
                follows[name] = [
                    [*x, *more, 1 - stops - reader.signs["withdrawn"]] for x in options
                ]
            Memory(self._turns).carry_on(on, follows, self.on)
        self.consent = requests.consent(on) if requests else ZERO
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
            program = self._formulas[name]
            if program.call and program.likeness and not calculates(program):  # no label is needed
                named = number * any(item.kind in NUMERALS for item in program.inputs)
            texts = [flag for use, flag in reader.has_text.items() if use.program == name]
            gives = [[flag, 1 - total(texts[:n])] for n, flag in enumerate(texts)]
            gives += [[*x, 1 - total(texts)] for x in ([valued], [1 - valued, named, number])]
            hints = [[number], [1 - number, maybe]] * (not program.call)
            if whole_inputs(program.inputs, Kind.EXPRESSION):  # its reader judges the whole turn
                gives, hints = [[valued]], []
            agrees = signs["consents"] + total(reader.skips.values()) if program.call else ZERO
            for flag, options in (
                (given[name], gives),
                (hinted[name], hints),
                (keeps[name], [[agrees, is_short, 1 - cue - named - number]]),
                (keeps[name], [[is_short, cue], [is_short, 1 - cue, named]]),
                (keeps[name], [[is_short, 1 - cue - named, number, 1 - signs["unknown"]]]),
            ):
                for conditions in filter(all, options):
                    bank.when(conditions, flag)
        return [given, hinted, keeps]

    def has_input(self, name: str) -> Linear:
        return self._given.get(name, ZERO)

    def choose_answer(
        self, formula_speaks: Linear, facts_speak: Sequence[Linear]
    ) -> dict[Answer, Conditions]:
        """The conditions for each fixed answer, which hold at every token of it."""
        wiring, phrases, meaning = self._wiring, self.phrases, self.meaning
        wiring.instruction, last = "flag", phrases and phrases.last_plain
        if last and not self._is_latched:
            return {(name, 0): [last.is_(name)] for name in last.code.points}
        fixed = [program for program in self._programs if isinstance(program, FixedAnswer)]
        fallback = [program.name for program in fixed if program.is_fallback]
        named = [*(self.rules.asked if self.rules else ()), *self._wary, *fallback]
        code, meant = Code(named or [""]), meaning.meant if meaning else []
        alike = self._by_likeness(meant)
        lanes = {"own": wiring.several("allowed", code.width * bool(named), TRIT)}
        lanes["plain"] = wiring.like("allowed plain", last.lanes if last else [])
        lanes["meant"] = wiring.like("allowed meaning", meant if alike else [])
        to_meant = list(zip(meant, lanes["meant"], strict=False))
        by_phrase, contest = self._fixed_by_phrase(), _Contest(wiring, "answer")
        if self.rules:
            claims = [
                *(own for own, _ in by_phrase),
                *filter(None, map(self._claim_of, self._ranked)),
            ]
            claims += [*alike.values(), *([x] for x in facts_speak)]
            is_wanted = self._any("wanted", [*claims, [formula_speaks], *[[]] * len(fallback)])
            for flags in (self.rules.asked, self.rules.raised):
                for name, flag in flags.items():
                    conditions = [flag, *[is_wanted] * (flags is self.rules.raised)]
                    contest.tier([(conditions, code.write(name, lanes["own"]))])
        contest.yield_to(formula_speaks + self.replied)
        for name in (name for name in self._ranked if self._claim_of(name)):
            write = code.write(name, lanes["own"]) if name in named else ZERO
            contest.tier([(self._claim_of(name), write)], to_meant * (name not in named))
        for conditions, name in by_phrase:
            copies = zip(last.lanes, lanes["plain"], strict=True) if last and not name else ()
            contest.tier(
                [(conditions, code.write(name, lanes["own"]) if name else ZERO)], [*copies]
            )
        if contest.is_empty:
            lanes["meant"] = meant
        else:
            contest.rest(to_meant)
        if fallback:
            contest.tier([(conditions, ZERO) for conditions in alike.values()])
            contest.tier([([self._turns.answer], code.write(fallback[0], lanes["own"]))])
        contest.close()
        sources = [lane for some in lanes.values() for lane in some]
        latched = iter(self._turns.latch("chosen", sources, self._length))
        held = {key: [next(latched) for _ in some] for key, some in lanes.items()}
        chosen = {(name, 0): [code.matches(name, held["own"])] for name in named}
        if last:
            chosen |= {
                (name, 0): [last.code.matches(name, held["plain"])] for name in last.code.points
            }
        return chosen | self._by_likeness(held["meant"])

    def _by_likeness(self, lanes: Sequence[Linear]) -> dict[Answer, Conditions]:
        """Each fixed answer that these lanes can name, stated and hedged."""
        return {
            (p.name, n): [
                *self.meaning.matches((p.name, n % len(p.texts)), lanes),
                lanes[0] if n < len(p.texts) else 1 - lanes[0],
            ]
            for p in self._programs
            if self.meaning and isinstance(p, FixedAnswer) and p.likeness
            for n in range(len(p.texts) * (1 + bool(p.likeness.hedge)))
        }

    def _mark_meant(self, names: Sequence[str]) -> dict[str, Linear]:
        """For each of these likenesses, whether the turn means one of its answers."""
        flags = {name: self._wiring.channel(f"means {name}") for name in names}
        bank = self._wiring.gates("name likenesses")
        for answer in self.meaning.answers if self.meaning else ():
            if self.meaning and answer[0] in flags:
                bank.when(self.meaning.matches(answer, self.meaning.meant), flags[answer[0]])
        return flags

    def _claim_of(self, name: str) -> Conditions:
        """Of a ranked fixed answer. A likeness outranks others only where it is sure."""
        if self.phrases and name in self._wary:
            return self.phrases.asks(name)
        is_alike = self.meaning and name in self._meant and name not in self.on
        return [self._meant[name], self.meaning.meant[0]] if self.meaning and is_alike else []

    def _any(self, name: str, claims: Sequence[Conditions]) -> Linear:
        """At a header."""
        count, flag = (
            self._wiring.channel(f"{name} by", ChannelType(0, 2 * len(self._programs) + 2)),
            self._wiring.channel(name),
        )
        bank = self._wiring.gates("count claims", late=True)
        for conditions in (own for own in claims if all(own)):
            bank.when([*conditions, self._turns.answer], count)
        self._wiring.gates(name, late=True).any(count, flag)
        return flag

    def _fixed_by_phrase(self) -> list[tuple[Conditions, str]]:
        """Those that are not ranked, in order. The last plain program has no name here."""
        if not (phrases := self.phrases):
            return []
        claims: list[tuple[Conditions, str]] = []
        rest = [name for name in self._wary if name not in self._ranked]
        if len(rest) + bool(phrases.last_plain) > 1:
            claims += [([*phrases.asks(name), phrases.last.is_(name)], name) for name in rest]
        plain = [([phrases.last_plain.found, self._turns.answer], "")] if phrases.last_plain else []
        return claims + plain + [(phrases.asks(name), name) for name in rest]


class _Contest:
    """Tiers of claims, of which the first that holds writes. A tier's claims exclude each other."""

    def __init__(self, wiring: Wiring, stem: str) -> None:
        self._wiring, self._stem, self._taken = wiring, stem, ZERO
        self._claims = Gates(f"claim {stem}", late=True, types=wiring.types)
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

    def yield_to(self, flag: Linear) -> None:
        self._taken += flag

    def rest(self, copies: Sequence[tuple[Linear, Linear]] = (), write: Linear = ZERO) -> None:
        self._writes.append(([1 - self._taken], write, [*copies]))

    def close(self) -> None:
        self._wiring.ops.append(self._claims)
        bank = self._wiring.gates(f"select {self._stem}", late=True)
        for conditions, write, copies in self._writes:
            bank.when(conditions, write)
            bank.copy(
                conditions, [source for source, _ in copies], [target for _, target in copies]
            )
