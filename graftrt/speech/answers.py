"""What a program with inputs says: its result, or why there is none."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import groupby

from graftcore.channels import FLAG, ChannelType
from graftcore.linear import TRUE, ZERO, Linear, dot, total
from graftcore.programs import NO_RESULT, PROBLEMS, WHOLES, Formula, Input, Kind
from graftrt.arithmetic.formulas import give_to_programs, lower_formula
from graftrt.arithmetic.machine import Machine
from graftrt.arithmetic.printing import Lookup, Piece, plain_digits
from graftrt.gathering.fetching import Slots
from graftrt.gathering.slots import AMBIGUOUS, FAULTS, MISSING, OUT_OF_RANGE
from graftrt.reading.phrases import question
from graftrt.soundness import sums_are_whole
from graftrt.speech.emitter import Column, Emitter, Segment
from graftrt.text.lexer import Lexer
from graftrt.text.turns import Turns
from graftrt.wiring import DIGIT, Gates

TOO_LONG = f"{NO_RESULT} The message is too long."
_STATUS = ChannelType(0, len(FAULTS))  # 0, or which of the faults an input has
_UNCLEAR = {AMBIGUOUS: AMBIGUOUS, MISSING: MISSING}
_FAULTS_OF: dict[Kind, dict[str, str]] = {  # with what a refusal calls each
    Kind.DATE: _UNCLEAR | {OUT_OF_RANGE: OUT_OF_RANGE},
    Kind.DIGITS: _UNCLEAR,
    Kind.ROW: _UNCLEAR | {MISSING: "Missing or unknown"},
}


@dataclass(frozen=True)
class Script:
    """What to say when all `conditions` hold, for one program or (with no name) for all."""

    program: str
    conditions: list[Linear]
    segments: list[Segment]
    length: int


class Answers:
    """Each value that an answer needs has a lane: worked out at the header, and held after it."""

    def __init__(
        self,
        lexer: Lexer,
        turns: Turns,
        on: Mapping[str, Linear],
        slots: Slots,
        programs: Sequence[Formula],
        keeps_values: bool,
    ) -> None:
        self._wiring, self._vocabulary, self._turns = lexer.wiring, lexer.vocabulary, turns
        self._lanes: dict[str, tuple[Linear, Linear]] = {}
        self._faults: list[tuple[Linear, list[Linear]]] = []
        self.speaks = self._wiring.channel("formula speaks")
        self._is_fit = sums_are_whole(self._wiring)
        self._judge(on, slots, programs)
        machine = Machine(self._wiring)
        self.results = {p.name: lower_formula(machine, p, slots.all) for p in programs}
        self._wiring.instruction = "emit"
        self.scripts = [self._script("", [self._lanes["long"][1]], [self._text(TOO_LONG)])]
        self._said: dict[str, list[Linear]] = {}  # what each program's answers read
        for program in programs:
            self.scripts += [*self._results(program.name), self._refusal(program)]
            self._said[program.name] += self.results[program.name].limbs * keeps_values
        give_to_programs(self._wiring, machine, self._said)

    def say(self, emitter: Emitter, unfit: Linear, length: int) -> None:
        sources = [source for source, _ in (*self._lanes.values(), *self._faults)]
        held = iter(latched := self._turns.latch("held", sources, length))
        speaks = [
            flag
            for name, flag in zip(self._lanes, latched, strict=False)
            if name.startswith("speaks ")
        ]
        emitter.break_off([total(speaks), 1 - self._is_fit, 1 - unfit])
        bank = self._wiring.gates("restore answer")
        bank.analog = True
        # Past the context, the latch may fetch from an answer long ago.
        veto = 2 * (unfit + 1 - self._is_fit)
        for _, target in self._lanes.values():
            bank.restore(next(held), target, veto if self._wiring.kind(target) == FLAG else ZERO)
        for _, flags in self._faults:
            bank.staircase(next(held), 0, [ZERO, *flags])
        for script in self.scripts:
            emitter.compose(script.segments, script.conditions, script.program)
        emitter.close()

    def _lane(self, name: str, kind: ChannelType = FLAG) -> Linear:
        if name not in self._lanes:
            wiring = self._wiring
            self._lanes[name] = wiring.channel(name, kind), wiring.channel(f"held {name}", kind)
        return self._lanes[name][0]

    def _judge(self, on: Mapping[str, Linear], slots: Slots, programs: Sequence[Formula]) -> None:
        wiring, turns, bank = self._wiring, self._turns, self._wiring.gates("verdict")
        asked = [total(on.values()), 1 - slots.nothing]
        bank.when(asked, self.speaks)
        sound = 1 - total(count for slot in slots.all for count in slot.faults.values())
        bank.when([*asked, 1 - turns.is_whole, self._is_fit], self._lane("long"))
        bank.when([*asked, turns.is_whole, sound], self._lane("result"))
        running = {name: wiring.channel(f"running {name}") for name in on}
        for name, flag in on.items():
            bank.when([flag, asked[1], turns.is_whole, self._is_fit], self._lane(f"speaks {name}"))
            bank.when([flag, sound], running[name])
        for slot in slots.all:
            status = wiring.channel(f"status:{slot.index}", _STATUS)
            counts = list(slot.faults.values())
            # It counts the faults up to the first that applies, or is taken back if none does.
            for number in range(len(counts)):
                bank.when([asked[0], 1 - total(counts[:number])], status)
            bank.when([asked[0], 1 - total(counts)], -len(counts) * status)
            self._faults.append((status, wiring.several(f"fault {slot.index}", len(FAULTS))))
        if any(program.converses or program.refusal for program in programs):
            self._find_first(bank, asked[0], slots)
        wiring.idle, wiring.running = wiring.channel("idle"), running
        wiring.exclusive([wiring.idle, *running.values()])
        bank.staircase(2 - asked[0] - sound, 0, [ZERO, wiring.idle])

    def _find_first(self, bank: Gates, asked: Linear, slots: Slots) -> None:
        """Of the inputs with a fault, by the same count as a status."""
        counts = [total(slot.faults.values()) for slot in slots.all]
        first = self._wiring.channel("first fault", ChannelType(0, len(counts)))
        for number in range(len(counts)):
            bank.when([asked, 1 - total(counts[:number])], first)
        bank.when([asked, 1 - total(counts)], -len(counts) * first)
        self._first = self._wiring.several("is first fault", len(counts))
        self._wiring.exclusive(self._first)
        self._faults.append((first, self._first))

    def _results(self, name: str) -> list[Script]:
        """Programs share the lanes of their digits, since only one of them runs."""
        wiring, bank = self._wiring, self._wiring.gates(f"output {name}")
        lanes: dict[tuple[Linear, ChannelType], Linear] = {}

        def held(form: Linear, kind: ChannelType) -> Linear:
            if not form.channels:
                return form
            if (form, kind) not in lanes:
                stem = "shown" if kind == FLAG else "said digit"
                lane = f"{stem}:{sum(own == kind for _, own in lanes)}"
                bank.kink(TRUE, self._lane(lane, kind), form)
                lanes[form, kind] = self._lanes[lane][1]
            return lanes[form, kind]

        def segment(piece: Piece | Lookup) -> Segment:
            if isinstance(piece, Piece):
                tokens = self._vocabulary.encode(piece.text) if piece.text else ()
                return Segment(tokens, held(piece.digit, DIGIT), held(piece.shown, FLAG))
            rows = tuple(self._vocabulary.encode_all(piece.texts))
            length = plain_digits(piece.column([Fraction(len(tokens)) for tokens in rows]))
            index = tuple(held(digit, DIGIT) for digit in piece.index)
            return Segment(
                column=Column(
                    rows, index, dot([held(x, DIGIT) for x in length], [1, 10][: len(length)])
                )
            )

        scripts, conditions = [], [self._speaks(name), self._lanes["result"][1]]
        for flag, pieces in self.results[name].answers:
            segments = list(map(segment, pieces))
            # Of the texts that a field may have, only one is said.
            sizes = [
                [s.length for _, s in group]
                for field, group in groupby(zip(pieces, segments, strict=True), _field_of)
                if field
            ]
            spare = sum(sum(own) - max(own) for own in sizes)
            scripts.append(self._script(name, [*conditions, held(flag, FLAG)], segments, spare))
        bank.neurons = wiring.only_for(frozenset([name]), bank.neurons)
        self._said[name] = [form for form, _ in lanes]
        return scripts

    def _refusal(self, program: Formula) -> Script:
        conditions = [self._speaks(program.name), 1 - self._lanes["result"][1]]
        if program.refusal:
            return self._script(program.name, conditions, self._own_refusal(program))
        segments, spare = [self._text(NO_RESULT)], 0
        for item, (_, flags) in zip(program.inputs, self._faults, strict=False):
            if item.kind is Kind.FLAG:  # it has no faults
                continue
            kinds = dict(zip(FAULTS, flags, strict=True))
            if item.choices:
                kinds = {kind: kinds[kind] for kind in (AMBIGUOUS, MISSING)}
            elif item.kind in WHOLES:
                kinds = {word: kinds[fault] for fault, word in _FAULTS_OF[item.kind].items()}
            reasons = [self._text(f" {kind}:", flag) for kind, flag in kinds.items()]
            named = f" {item.spoken_name}{_form_of(item)}."
            segments += [*reasons, self._text(named, total(kinds.values()))]
            sizes = [len(reason.tokens) for reason in reasons]
            spare += sum(sizes) - max(sizes)  # an input has one fault at most
            self._wiring.exclusive(flags)
        if program.converses:
            asks = [
                self._text(question(x), f)
                for x, f in zip(program.inputs, self._first, strict=False)
                if x.kind is not Kind.FLAG
            ]
            sizes = [len(ask.tokens) for ask in asks]
            segments, spare = segments + asks, spare + sum(sizes) - max(sizes, default=0)
        return self._script(program.name, conditions, segments, spare)

    def _own_refusal(self, program: Formula) -> list[Segment]:
        names = []
        for item, (_, flags), first in zip(program.inputs, self._faults, self._first, strict=False):
            self._wiring.exclusive(flags)
            names += [self._text(item.spoken_name, first)]
            names += [self._text(f", {item.spoken_name}", total(flags) - first)]
        before, found, after = program.refusal.partition(PROBLEMS)
        segments = [self._text(before), *names * bool(found), self._text(after)]
        return [segment for segment in segments if segment.tokens]

    def _speaks(self, name: str) -> Linear:
        return self._lanes[f"speaks {name}"][1]

    def _text(self, words: str, shown: Linear = TRUE) -> Segment:
        return Segment(self._vocabulary.encode(words), shown=shown)

    def _script(
        self, name: str, conditions: list[Linear], segments: list[Segment], spare: int = 0
    ) -> Script:
        vocabulary = self._vocabulary
        opening = [Segment(vocabulary.no_thoughts)] * bool(vocabulary.no_thoughts)
        segments = [*opening, *segments, Segment((vocabulary.markers.end,))]
        length = sum(segment.length for segment in segments) - spare
        return Script(name, conditions, segments, length)


def _field_of(pair: tuple[Piece | Lookup, Segment]) -> object:
    return pair[0].among if isinstance(pair[0], Piece) else None


def _form_of(item: Input) -> str:
    """How to write an input, where a refusal would puzzle without that."""
    forms = {
        Kind.INTEGER: "a whole number",
        Kind.DATE: "YYYY-MM-DD",
        Kind.DIGITS: f"{item.length} digits",
    }
    return f" ({forms[item.kind]})" if item.kind in forms else ""
