"""What a program with inputs says: its result, or why there is none."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import groupby

from graftcore.channels import FLAG, ChannelType
from graftcore.linear import TRUE, ZERO, Linear, dot, total
from graftcore.programs import NO_RESULT, Formula
from graftrt.arithmetic.fields import AnyPiece, Copied
from graftrt.arithmetic.formulas import give_to_programs, lower_formula
from graftrt.arithmetic.machine import Machine
from graftrt.arithmetic.printing import Piece, plain_digits
from graftrt.gathering.fetching import Slots
from graftrt.gathering.slots import FAULTS
from graftrt.grammar.lexicon import Use
from graftrt.soundness import sums_are_whole
from graftrt.speech.copying import Copy
from graftrt.speech.emitter import Column, Emitter, Segment
from graftrt.speech.refusals import TOO_LONG, UNCLEAR, UNCLEAR_REQUEST, refusal
from graftrt.speech.straying import NO_NUMBER, REACH, Straying
from graftrt.text.lexer import Lexer
from graftrt.text.turns import Turns
from graftrt.texts.wanted import texts_of
from graftrt.wiring import DIGIT, Gates

_STATUS = ChannelType(0, len(FAULTS))  # 0, or which of the faults an input has


@dataclass(frozen=True)
class Script:
    """What to say when all `conditions` hold, for one program or (with no name) for all."""

    program: str
    conditions: list[Linear]
    segments: list[Segment]
    length: int
    is_bare: bool = False  # it is what is said once the answer has strayed from its opening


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
        muted: Linear,
    ) -> None:
        """Where `muted` is on, `speaks` still shows that a formula would have spoken."""
        self._wiring, self._vocabulary, self._turns = lexer.wiring, lexer.vocabulary, turns
        self._lanes: dict[str, tuple[Linear, Linear]] = {}
        self._first: list[Linear] = []
        self._faults: list[tuple[Linear, list[Linear]]] = []
        self.speaks = self._wiring.channel("formula speaks")
        self._is_fit = sums_are_whole(self._wiring)
        self._is_alone = len(programs) == 1
        self._texts_of = {text.use: text for text in texts_of(programs)}
        self._judge(on, slots, programs, [1 - muted])
        machine = Machine(self._wiring)
        self.results = {p.name: lower_formula(machine, p, slots.all) for p in programs}
        self._wiring.instruction = "emit"
        longest = max(len(number) for own in self.results.values() for number in own.bare)
        self._straying = Straying(lexer, turns, longest)
        self._strayed = self._wiring.channel("strayed")
        unclear = UNCLEAR_REQUEST if all(program.call for program in programs) else UNCLEAR
        shared = {"long": TOO_LONG} | ({"unclear": unclear} if slots.unclear else {})
        self.scripts = [
            self._script("", [self._lanes[lane][1]], [self._text(text)])
            for lane, text in shared.items()
        ]
        self._said: dict[str, list[Linear]] = {}  # what each program's answers read
        for program in programs:
            self.scripts += [*self._results(program), *self._refusals(program)]
            self._said[program.name] += self.results[program.name].limbs * keeps_values
        speaks = total(self._lanes[lane][1] for lane in shared)
        speaks += total(self._speaks(program.name) for program in programs)
        self.scripts.append(self._bare("", [speaks, 1 - self._lanes["result"][1]], []))
        give_to_programs(self._wiring, machine, self._said)

    def say(self, emitter: Emitter, unfit: Linear, length: int) -> None:
        sources = [source for source, _ in (*self._lanes.values(), *self._faults)]
        length = max(length, REACH)
        held = iter(latched := self._turns.latch("held", sources, length))
        # While no program runs, a register may hold anything.
        for source, lane in zip(sources, latched, strict=True):
            low, high = self._wiring.span(source)
            self._wiring.types[lane.channels[0]] = ChannelType(min(low, 0), max(high, 0))
        by_name = dict(zip(self._lanes, latched, strict=False))
        speaks = [flag for name, flag in by_name.items() if name.startswith("speaks ")]
        is_result = by_name["result"]
        strayed = {
            is_due: self._straying.from_(name, self._texts(name == "results"), length)
            for name, is_due in (("results", is_result), ("refusals", 1 - is_result))
        }
        emitter.break_off([total(speaks), 1 - self._is_fit, 1 - unfit])
        bank = self._wiring.gates("restore answer")
        bank.analog = True
        # Past the context, the latch may fetch from an answer long ago.
        veto = 2 * (unfit + 1 - self._is_fit)
        for _, target in self._lanes.values():
            bank.restore(next(held), target, veto if self._wiring.kind(target) == FLAG else ZERO)
        for _, flags in self._faults:
            bank.staircase(next(held), 0, [ZERO, *flags])
        for is_due, flag in strayed.items():
            bank.any(flag + is_due - 1, self._strayed)
        (said,) = self._wiring.like("held number said", [self._straying.position])
        bank.restore(self._straying.position, said)
        for script in self.scripts:
            is_its_turn = self._strayed if script.is_bare else 1 - self._strayed
            conditions = [*script.conditions, is_its_turn]
            emitter.compose(script.segments, conditions, script.program, said * script.is_bare)
        emitter.close()

    def _texts(self, is_result: bool) -> list[list[Segment]]:
        """Of the results, or of the refusals, after their empty thinking block."""
        result, skipped = self._lanes["result"][1], bool(self._vocabulary.no_thoughts)
        own = (script for script in self.scripts if (result in script.conditions) == is_result)
        return [script.segments[skipped:] for script in own if not script.is_bare]

    def _lane(self, name: str, kind: ChannelType = FLAG) -> Linear:
        if name not in self._lanes:
            wiring = self._wiring
            self._lanes[name] = wiring.channel(name, kind), wiring.channel(f"held {name}", kind)
        return self._lanes[name][0]

    def _judge(
        self, on: Mapping[str, Linear], slots: Slots, programs: Sequence[Formula], may: list[Linear]
    ) -> None:
        wiring, turns, bank = self._wiring, self._turns, self._wiring.gates("verdict")
        bank.when([total(on.values())], self.speaks)
        asked = [total(on.values()) - slots.unclear]
        bank.when(
            [slots.unclear, turns.is_whole, *may], self._lane("unclear") if slots.unclear else ZERO
        )
        faults = total(count for slot in slots.all for count in slot.faults.values())
        sound = 1 - faults - slots.unconfirmed
        bank.when([slots.unconfirmed], self._lane("unconfirmed") if slots.unconfirmed else ZERO)
        bank.when([total(on.values()), 1 - turns.is_whole, self._is_fit, *may], self._lane("long"))
        bank.when([*asked, turns.is_whole, sound], self._lane("result"))
        running = {name: wiring.channel(f"running {name}") for name in on}
        for name, flag in on.items():
            speaks = [flag, 1 - slots.unclear, turns.is_whole, self._is_fit, *may]
            bank.when(speaks, self._lane(f"speaks {name}"))
            bank.when([flag, 1 - slots.unclear, sound], running[name])
        for slot in slots.all:
            status = wiring.channel(f"status:{slot.index}", _STATUS)
            counts = list(slot.faults.values())
            # It counts the faults up to the first that applies, or is taken back if none does.
            for number in range(len(counts)):
                bank.when([asked[0], 1 - total(counts[:number])], status)
            bank.when([asked[0], 1 - total(counts)], -len(counts) * status)
            self._faults.append((status, wiring.several(f"fault {slot.index}", len(FAULTS))))
            wiring.exclusive(self._faults[-1][1])
        if slots.all and any(p.converses or p.refusal for p in programs):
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

    def _results(self, program: Formula) -> list[Script]:
        """Programs share the lanes of their digits, since only one of them runs."""
        name = program.name
        wiring, bank = self._wiring, self._wiring.gates(f"output {name}")
        lanes: dict[tuple[Linear, ChannelType], Linear] = {}

        def held(form: Linear, kind: ChannelType) -> Linear:
            if not form.channels:
                return form
            if (form, kind) not in lanes:
                stem = "shown" if kind == FLAG else "said digit"
                lane = f"{stem}:{sum(own == kind for _, own in lanes)}"
                bank.kink(TRUE, self._lane(lane, kind) * (not self._is_alone), form)
                if self._is_alone:  # it is latched from its register, a layer sooner
                    self._lanes[lane] = form, self._lanes[lane][1]
                lanes[form, kind] = self._lanes[lane][1]
            return lanes[form, kind]

        def segment(piece: AnyPiece) -> Segment:
            if isinstance(piece, Copied):
                size = dot([held(x, DIGIT) for x in piece.forms], [1, 10][: len(piece.forms)])
                return Segment(copy=Copy(self._texts_of[Use(name, piece.slot)], size))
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

        scripts, result = [], self.results[name]
        for (flag, pieces), number in zip(result.answers, result.bare, strict=True):
            segments = list(map(segment, pieces))
            # Of the texts that a field may have, only one is said.
            sizes = [
                [s.length for _, s in group]
                for field, group in groupby(zip(pieces, segments, strict=True), _field_of)
                if field
            ]
            spare = sum(sum(own) - max(own) for own in sizes)
            conditions = [self._speaks(name), self._lanes["result"][1], held(flag, FLAG)]
            if program.call and pieces is result.answers[-1][1]:
                calling = self._vocabulary.calling
                around = calling.before(program.call.name), calling.after
                segments = [Segment(around[0]), *segments, *[Segment(around[1])] * bool(around[1])]
            scripts.append(self._script(name, conditions, segments, spare))
            scripts.append(self._bare(name, conditions, [*map(segment, number)]))
        bank.neurons = wiring.only_for(frozenset([name]), bank.neurons)
        self._said[name] = [form for form, _ in lanes]
        return scripts

    def _refusals(self, program: Formula) -> Iterator[Script]:
        """Nothing is asked about the arguments of a call that may not be wanted."""
        conditions = [self._speaks(program.name), 1 - self._lanes["result"][1]]
        if program.call:
            is_unsure = self._lanes["unconfirmed"][1]
            text = program.call.question if program.converses else NO_RESULT
            yield self._script(program.name, [conditions[0], is_unsure], [self._text(text)])
            conditions.append(1 - is_unsure)
        faults = [flags for _, flags in self._faults]
        if program.inputs:
            said = refusal(self._vocabulary, program, faults, self._first)
            yield self._script(program.name, conditions, *said)

    def _speaks(self, name: str) -> Linear:
        return self._lanes[f"speaks {name}"][1]

    def _text(self, words: str, shown: Linear = TRUE) -> Segment:
        return Segment(self._vocabulary.encode(words), shown=shown)

    def _bare(self, name: str, conditions: list[Linear], number: list[Segment]) -> Script:
        end = Segment((self._vocabulary.markers.end,))
        segments = [self._text(" "), *(number or [self._text(NO_NUMBER)]), end]
        return Script(name, conditions, segments, 0, is_bare=True)

    def _script(
        self, name: str, conditions: list[Linear], segments: list[Segment], spare: int = 0
    ) -> Script:
        vocabulary = self._vocabulary
        opening = [Segment(vocabulary.no_thoughts)] * bool(vocabulary.no_thoughts)
        segments = [*opening, *segments, Segment((vocabulary.markers.end,))]
        length = sum(segment.length for segment in segments) - spare
        return Script(name, conditions, segments, length)


def _field_of(pair: tuple[AnyPiece, Segment]) -> object:
    return pair[0].among if isinstance(pair[0], Piece) else None
