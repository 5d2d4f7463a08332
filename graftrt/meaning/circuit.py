"""Judge each passage of a turn by the mean of its words, and find the one that is the question."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import permutations

import numpy as np

from graftcore.channels import ChannelType, signed
from graftcore.interpreter import Floats
from graftcore.linear import TRUE, ZERO, Linear, total
from graftcore.opcodes import Latest
from graftcore.programs import Program
from graftrt.codes import Code
from graftrt.envelope import rounded
from graftrt.meaning.gate import LEVELS, gate_for
from graftrt.meaning.keys import TASK
from graftrt.meaning.lesson import NONE, Topic
from graftrt.meaning.levels import RIVALRY
from graftrt.meaning.sentences import Passages
from graftrt.text.lexer import Lexer
from graftrt.text.turns import NEAR, Turns
from graftrt.wiring import TRIT

_FRACTION = ChannelType(0, 1, is_whole=False)
_STEEP, _PRESENT = 128, 0.625  # a key is there if its mean is above this share of one token


class Meaning:
    """`meant` holds whether the match is sure, and an answer's number, at the answer's header."""

    def __init__(
        self, lexer: Lexer, turns: Turns, programs: Sequence[Program], hidden: Linear = ZERO
    ) -> None:
        """`hidden` is on at the tokens of texts that are copied, which are no part of a request."""
        self._wiring = wiring = lexer.wiring
        self._turns = turns
        self.gate = gate = gate_for(lexer.vocabulary, tuple(map(Topic.of, programs)))
        self.answers = [
            (p.name, n) for p in programs if p.likeness for n in range(len(p.likeness.examples))
        ]
        self._numbers = {answer: number for number, answer in enumerate(self.answers)}
        self._code = Code(range(gate.radix))
        wiring.instruction = "anchor"
        size = self._code.width * gate.digits.shape[1]
        self._rough = wiring.several("likeliest", size, signed(1, is_whole=False))
        self._pinned, self._listed = wiring.channel("pinned"), self._verdict("listed")
        self._pin(lexer)
        passages, keys = Passages(lexer, turns, gate.words), gate.keys.mark(lexer)
        lanes = wiring.several("lane", gate.table.shape[1], signed(2 * LEVELS, is_whole=False))
        for lane, column in zip(lanes, gate.table.T, strict=True):
            wiring.table(lane.channels[0], column[gate.words.of_token].astype(np.float32))
        task = keys[TASK]
        share, opening, *keys = passages.mean(lanes, [passages.opening, *keys], hidden)
        is_first, *present = self._present([opening, *keys], share)
        leaders, unsure = self._leaders(*self._score([*lanes, share, *keys], passages.unready))
        self.meant = self._find_question(
            passages, task, is_first, *self._choose(leaders, unsure, present)
        )

    def matches(self, answer: tuple[str, int], sources: Sequence[Linear]) -> list[Linear]:
        """`sources` are `meant`, or a copy of it."""
        digits = enumerate(self.gate.digits[self._numbers[answer]])
        return [self._code.matches(value, self._digit(sources[1:], p)) for p, value in digits]

    def _digit(self, forms: Sequence[Linear], place: int) -> Sequence[Linear]:
        return forms[place * self._code.width : (place + 1) * self._code.width]

    def _verdict(self, stem: str) -> list[Linear]:
        """Whether there is an answer, and then the lanes of `meant`."""
        wiring = self._wiring
        return [*wiring.several(stem, 2), *wiring.several(f"{stem} code", len(self._rough), TRIT)]

    def _written(self, place: int, value: int, code: Sequence[Linear]) -> Linear:
        return self._code.write(value, self._digit(code, place))

    def _pin(self, lexer: Lexer) -> None:
        def written(answer: int) -> Linear:
            digits = enumerate(self.gate.digits[answer])
            _, is_sure, *code = self._listed
            return is_sure + total(self._written(*digit, code) for digit in digits)

        classes = lexer.vocabulary.classes
        pins = {
            tuple(classes[token] for token in tokens): self._pinned + written(n) * (n != NONE)
            for tokens, n in self.gate.pins.items()
        }
        lexer.recognise(pins, back=len(self.gate.words.tail), following=lambda _: [])

    def _present(self, means: Sequence[Linear], share: Linear) -> list[Linear]:
        """In two steps, of which neither takes the difference of large numbers."""
        wiring = self._wiring
        lacks = wiring.several("lack of key", len(means), ChannelType(0, 2 * _STEEP, False))
        flags = wiring.several("has key", len(means), _FRACTION)
        first, second = wiring.analog("miss keys"), wiring.analog("find keys")
        for mean, lack, flag in zip(means, lacks, flags, strict=True):
            first.kink(_STEEP * (_PRESENT * share - mean), lack)
            second.kink(1 - lack, flag)
        return flags

    def _score(self, lanes: list[Linear], unready: Linear) -> tuple[list[list[Linear]], Linear]:
        """The tallies, and how far any answer is above the level for stating it."""
        wiring, gate, bank = self._wiring, self.gate, self._wiring.analog("score answers")
        tallies = self._for_digits("tally", gate.most)
        certainty = wiring.channel("certainty", ChannelType(0, gate.most, is_whole=False))
        names = [lane.channels[0] for lane in lanes]
        wiring.graded.update(names)

        def add(weights: Floats, target: Linear) -> None:
            lead = Linear(dict(zip(names, weights.tolist(), strict=True)))
            veto = float(rounded(np.array(1.02 * wiring.span(lead)[1] + 64)))
            bank.kink(lead - veto * unready, target)

        for hedged, stated, digits in zip(gate.hedged.T, gate.stated.T, gate.digits, strict=True):
            add(hedged, total(tallies[place][value] for place, value in enumerate(digits)))
            add(stated, certainty)
        return tallies, certainty

    def _leaders(
        self, tallies: list[list[Linear]], certainty: Linear
    ) -> tuple[list[list[Linear]], Linear]:
        """For each digit, a flag for the value whose tally leads all others by 1; and any doubt."""
        wiring, gate, bank = self._wiring, self.gate, self._wiring.analog("compare tallies")
        shortfalls = self._for_digits("shortfall", gate.most + gate.radix)
        margins = wiring.several("margin", len(tallies), ChannelType(0, 3 * gate.most, False))
        rivalry = float(rounded(np.array(RIVALRY)))
        for own, short, margin in zip(tallies, shortfalls, margins, strict=True):
            for value, rival in permutations(range(gate.radix), 2):
                bank.kink(own[rival] - own[value] + 1, short[value])
            for tally in own:
                excess = certainty - rivalry * (total(own) - tally)
                wiring.promised[excess] = gate.most
                bank.kink(excess, margin)
        leaders, bank = self._for_digits("leader", 1), self._wiring.analog("find leaders")
        unsure = wiring.channel("unsure", ChannelType(0, len(margins), is_whole=False))
        for short, flags, margin in zip(shortfalls, leaders, margins, strict=True):
            bank.kink(TRUE - margin - 2 * self._pinned, unsure)
            for shortfall, flag in zip(short, flags, strict=True):
                bank.kink(TRUE - shortfall - 2 * self._pinned, flag)
        return leaders, unsure

    def _choose(
        self, leaders: list[list[Linear]], unsure: Linear, present: list[Linear]
    ) -> tuple[Linear, Linear]:
        """Conditions that a passage has an answer, and that it is sure.

        A leader is a fraction at the very edge of its margin. Two steps leave next to none.
        """
        wiring, gate, bank = self._wiring, self.gate, self._wiring.analog("choose answer")
        led = wiring.channel("digits led", ChannelType(0, len(leaders), is_whole=False))
        fits = wiring.channel("keys fit", _FRACTION)
        for place, flags in enumerate(leaders):
            for value, flag in enumerate(flags):
                bank.step(flag, led + self._written(place, value, self._rough))
        for digits, signatures in zip(gate.digits, gate.signatures, strict=True):
            own = [leaders[place][value] for place, value in enumerate(digits)]
            for signature in signatures:
                keys = [
                    present[bit] if is_on else 1 - present[bit] for bit, is_on in signature.items()
                ]
                bank.when([*own, *keys], fits)
        bank.step(unsure, doubt := wiring.channel("doubt", _FRACTION))
        return led - (len(leaders) - 1), fits - doubt

    def _find_question(
        self, passages: Passages, task: Linear, is_first: Linear, is_led: Linear, is_sure: Linear
    ) -> list[Linear]:
        """The whole turn, if it is one passage. Or else its last question, if that has an answer.

        Failing that, any passage of a short turn that has one, which is then never sure. A turn
        that asks for work on a text has none.
        """
        wiring, turns, opening = self._wiring, self._turns, passages.opening
        is_short, is_task = wiring.look(
            "request", Latest(NEAR, 3), opening + task, [opening, task], late=True
        )
        bank = wiring.analog("settle answer")

        def settled(stem: str, is_wanted: Linear) -> list[Linear]:
            verdict = self._verdict(stem)
            for source, target in zip([is_led, is_sure, *self._rough], verdict, strict=True):
                for side in (1, -1)[: 1 + (target in verdict[2:])]:
                    bank.step(side * source - 2 * (1 - is_wanted), side * target)
            return verdict

        _, *whole = settled("whole turn's", turns.answer)
        bank.copy([turns.answer], self._listed[1:], whole)
        question = settled("question's", passages.is_question)
        is_offered, _, *offer = settled("passage's", is_short + passages.is_apart - 1)
        bank.step(is_first + self._pinned, is_whole := wiring.channel("one passage"))
        offered = wiring.look("offered", Latest(NEAR, 3), is_offered + opening, offer)
        asked = turns.latest("last question", passages.is_question + opening, question)
        meant, bank = wiring.like("meant", whole), wiring.gates("find the question")
        bank.copy([is_whole, 1 - is_task], whole, meant)
        for is_found, (has_answer, *own) in asked:
            conditions = [is_found, turns.answer, 1 - is_whole, 1 - is_task]
            bank.copy([*conditions, has_answer], own, meant)
            bank.copy([*conditions, 1 - has_answer], offered, meant[1:])
        return meant

    def _for_digits(self, stem: str, most: float) -> list[list[Linear]]:
        kind, places = ChannelType(0, most, is_whole=False), range(self.gate.digits.shape[1])
        return [self._wiring.several(f"{stem} {place}", self.gate.radix, kind) for place in places]
