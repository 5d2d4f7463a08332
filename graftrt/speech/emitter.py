"""Say tokens.

Each token that a program can say has a code in a few new columns of the output matrix. Writing
that code to the matching channels lifts the token above all others, whatever the host says.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from graftcore.channels import signed
from graftcore.linear import TRUE, ZERO, Linear, total
from graftio.models.vocabulary import Tokens
from graftrt.codes import Code
from graftrt.text.lexer import DIGITS, Lexer
from graftrt.text.turns import Turns
from graftrt.wiring import TRIT

_UNPACKED_TOKENS = 3000  # two layers of neurons, which is what packing them costs
_MUTE = 16  # more than any digit


@dataclass(frozen=True)
class Segment:
    """Tokens (or with none, the digit in `digit`) that are said where `shown` is 1."""

    tokens: Tokens = ()
    digit: Linear = ZERO
    shown: Linear = TRUE


class Emitter:
    def __init__(
        self,
        lexer: Lexer,
        turns: Turns,
        tokens: Iterable[int],
        length: int,
        formulas: bool,
        recited: int = 0,
    ) -> None:
        """`recited` counts the tokens of all fixed answers."""
        self._is_packed = recited > _UNPACKED_TOKENS
        self._wiring = wiring = lexer.wiring
        vocabulary, self._unfit, self._length = lexer.vocabulary, lexer.soundness.unfit, length
        self._digits = tuple(vocabulary.encode(digit)[-1] for digit in DIGITS) if formulas else ()
        self._code = Code(sorted({*tokens, *self._digits}))
        self._voice = wiring.several("voice", self._code.width, signed(2))
        self._others = wiring.channel("voice:others", signed(2 * self._code.weight))
        table = np.zeros((vocabulary.size, self._code.width + 1), dtype=np.float32)
        for token, point in self._code.points.items():
            table[token] = (*point, 1)
        for form, column in zip([*self._voice, self._others], table.T, strict=True):
            wiring.voice[form.channels[0]] = column
        self._counter = turns.counter(length, self._is_packed)
        self._turns: dict[Linear, Linear] = {}  # for each digit, the flag that it is next

    def recite(self, answers: Sequence[tuple[str, Tokens, Sequence[Linear]]]) -> None:
        """Say each owner's fixed tokens under its conditions, which may hold noise.

        A token is one neuron. Of many answers, a neuron holds a whole line of tokens, and the next
        layer picks one of those.
        """
        wiring, counter, width = self._wiring, self._counter, self._code.width
        size = len(counter.fine) if self._is_packed else 1
        places = range(size * self._is_packed)
        line = [wiring.several(f"line {place}", width + 1, TRIT) for place in places]
        bank = wiring.gates("recite", late=True)
        bank.analog = True  # it reads `unfit`
        for owner, tokens, conditions in answers:
            for first in range(0, len(tokens), size):
                now = counter.equals(first)[: 1 if line else None]
                pairs = zip(tokens[first : first + size], line, strict=False)
                down = total(self._code.write(token, at[1:]) + at[0] for token, at in pairs)
                missing = total(1 - condition for condition in (*conditions, *now))
                gate = 1 - 2 * missing - self._unfit
                bank.kink(gate, down or self._sound(tokens[first]), 1 + 2 * missing, (owner,))
        bank = wiring.gates("pick token", late=True)
        for turn, (is_said, *code) in zip(counter.fine, line, strict=False):
            bank.when([turn, is_said], (1 - 2 * self._code.weight) * self._others)
            bank.copy([turn], code, [2 * lane for lane in self._voice])

    def compose(
        self, segments: Sequence[Segment], conditions: Sequence[Linear], owner: str
    ) -> None:
        """Say the segments that are shown, each straight after the one before.

        All that this reads must be exact, which noise from attention is not.
        """
        position, muted = self._position, total(1 - condition for condition in conditions)
        bank, owners = self._wiring.gates(f"compose {owner}".strip()), (owner,) if owner else ()
        size = 8 * (self._length // 8 + 1)
        for segment in segments:
            table = [self._sound(token) for token in segment.tokens] or [self._turn(segment.digit)]
            padded, veto = [ZERO, ZERO, *table, ZERO, ZERO], size * (muted + 1 - segment.shown)
            for knot in range(-1, len(table) + 1):
                bend = padded[knot + 1] - 2 * padded[knot + 2] + padded[knot + 3]
                bank.kink(knot - position - veto, bend, owners=owners)
            position -= segment.shown * len(table)

    def close(self) -> None:
        """Say each digit when its turn comes."""
        bank = self._wiring.gates("say digits")
        sounds = [self._sound(token) for token in self._digits]
        for digit, turn in self._turns.items():
            bank.when([turn], sounds[0])
            bank.staircase(digit, 0, sounds, veto=_MUTE * (1 - turn))

    @cached_property
    def _position(self) -> Linear:
        """Of this token in the answer. Outside one, it is past any answer's end."""
        bank, counter = self._wiring.gates("count", late=True), self._counter
        counts = self._wiring.like("count", [yeses for yeses, _ in counter.remaining])
        position = ZERO
        for (yeses, weight), count in zip(counter.remaining, counts, strict=True):
            bank.restore(yeses, count)
            position += weight * (self._wiring.kind(count).high - count)
        return position

    def _turn(self, digit: Linear) -> Linear:
        if digit not in self._turns:
            self._turns[digit] = self._wiring.channel(f"next digit:{len(self._turns)}")
        return self._turns[digit]

    def _sound(self, token: int) -> Linear:
        """Scores +1 for `token`, at most -1 for the other coded tokens and 0 for the rest.

        The signs survive a repetition penalty, which a mere lead would not.
        """
        return 2 * self._code.write(token, self._voice) - (2 * self._code.weight - 1) * self._others
