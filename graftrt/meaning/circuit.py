"""Take the mean of a turn's words, and choose the answer that leads."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import permutations

import numpy as np

from graftcore.channels import ChannelType, signed
from graftcore.linear import TRUE, ZERO, Linear, total
from graftcore.opcodes import Fetch, Head, Latest, Mean
from graftcore.programs import Program
from graftrt.codes import Code
from graftrt.envelope import rounded
from graftrt.meaning.gate import LEVELS, MAX_TURN_TOKENS, NONE, gate_for, scope_of
from graftrt.text.lexer import Lexer
from graftrt.text.turns import Turns, measure
from graftrt.wiring import TRIT

_ZONE = 8  # tokens, to which the turn's length is measured


class Meaning:
    """`meant` holds an answer's number, at the header of the answer alone."""

    def __init__(
        self, lexer: Lexer, turns: Turns, start: Linear, programs: Sequence[Program]
    ) -> None:
        self._wiring = wiring = lexer.wiring
        self._turns = turns
        self.gate = gate = gate_for(lexer.vocabulary, tuple(map(scope_of, programs)))
        self.answers = [
            (p.name, n) for p in programs if p.likeness for n in range(len(p.likeness.examples))
        ]
        self._numbers = {answer: number for number, answer in enumerate(self.answers)}
        self._code = Code(range(gate.radix))
        wiring.instruction = "anchor"
        size = self._code.width * gate.digits.shape[1]
        rough, self.meant = (
            wiring.several("likeliest", size, TRIT),
            wiring.several("meant", size, TRIT),
        )
        pinned, classes = wiring.channel("pinned"), lexer.vocabulary.classes
        pins = {
            tuple(classes[token] for token in tokens): pinned + self._write(answer, rough)
            for tokens, answer in gate.pins.items()
        }
        lexer.recognise(pins, back=len(gate.words.tail), following=lambda _: [])
        leaders = self._leaders(*self._mean(start), pinned)
        # A leader is a fraction at the very edge of its margin. Two steps leave next to none.
        bank = self._wiring.analog("choose answer")
        for place, flags in enumerate(leaders):
            for value, flag in enumerate(flags):
                bank.step(flag, self._code.write(value, self._digit(rough, place)))
        bank = wiring.gates("settle answer")
        for source, target in zip(rough, self.meant, strict=True):
            for side in (1, -1):
                bank.step(side * source - 2 * (1 - turns.answer), side * target)

    def matches(self, answer: tuple[str, int], sources: Sequence[Linear]) -> list[Linear]:
        digits = enumerate(self.gate.digits[self._numbers[answer]])
        return [self._code.matches(value, self._digit(sources, place)) for place, value in digits]

    def _write(self, number: int, targets: Sequence[Linear]) -> Linear:
        digits = enumerate(self.gate.digits[number] if number != NONE else ())
        return total(
            self._code.write(value, self._digit(targets, place)) for place, value in digits
        )

    def _digit(self, forms: Sequence[Linear], place: int) -> Sequence[Linear]:
        return forms[place * self._code.width : (place + 1) * self._code.width]

    def _mean(self, start: Linear) -> tuple[list[Linear], Linear]:
        """The lanes, and a flag that is an exact zero where they hold a whole turn's mean."""
        wiring, turns, gate = self._wiring, self._turns, self.gate
        lanes = wiring.several("lane", gate.table.shape[1], signed(2 * LEVELS, is_whole=False))
        for lane, column in zip(lanes, gate.table.T, strict=True):
            wiring.table(lane.channels[0], column[gate.words.of_token].astype(np.float32))
        reach = Latest(MAX_TURN_TOKENS + _ZONE, 2)
        (is_users,) = wiring.look("whose token", reach, start + turns.answer, [start])
        counter = measure(wiring, "words so far", start, MAX_TURN_TOKENS // _ZONE, _ZONE)
        zones, key = wiring.like("word zone", counter.fine), wiring.channel("user's token")
        share = wiring.channel("share of start", ChannelType(0, 2, is_whole=False))
        unready, bank = wiring.channel("no mean"), wiring.gates("bound the turn")
        bank.copy([], [is_users, *counter.fine], [key, *zones])
        bank.staircase(2 - turns.answer - total(counter.fine), 0, [ZERO, unready])
        shifts = tuple((flag, (index + 1) * _ZONE - 1) for index, flag in enumerate(zones))
        # The header has no word of its own, so the mean can go where the words were.
        head = Head((*lanes, share), shifts)
        wiring.ops.append(
            Fetch("mean", Mean(MAX_TURN_TOKENS), ((key, 0),), (*lanes, start), [head])
        )
        return [*lanes, share], unready

    def _leaders(self, lanes: list[Linear], unready: Linear, pinned: Linear) -> list[list[Linear]]:
        """For each digit, a flag for the value whose tally leads all others by 1."""
        wiring, gate = self._wiring, self.gate
        places = range(gate.digits.shape[1])

        def several(stem: str, most: float) -> list[list[Linear]]:
            return [
                wiring.several(f"{stem} {p}", gate.radix, ChannelType(0, most, False))
                for p in places
            ]

        tallies, bank = several("tally", gate.most), self._wiring.analog("score answers")
        names = [lane.channels[0] for lane in lanes]
        wiring.graded.update(names)
        for weights, digits in zip(gate.readout.T, gate.digits, strict=True):
            lead = Linear(dict(zip(names, weights.tolist(), strict=True)))
            veto = float(rounded(np.array(1.02 * wiring.span(lead)[1] + 64)))
            bank.kink(lead - veto * unready, total(tallies[p][v] for p, v in enumerate(digits)))
        shortfalls, bank = (
            several("shortfall", gate.most + gate.radix),
            self._wiring.analog("compare tallies"),
        )
        for own, short in zip(tallies, shortfalls, strict=True):
            for value, rival in permutations(range(gate.radix), 2):
                bank.kink(own[rival] - own[value] + 1, short[value])
        leaders, bank = several("leader", 1), self._wiring.analog("find leaders")
        for short, flags in zip(shortfalls, leaders, strict=True):
            for shortfall, flag in zip(short, flags, strict=True):
                bank.kink(TRUE - shortfall - 2 * pinned, flag)
        return leaders
