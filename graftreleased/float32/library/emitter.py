"""Say tokens.

Each token that a program can say has a code in a few new columns of the output matrix. Writing
that code to the matching channels lifts the token above all others, whatever the host says.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from graftcore.linear import TRUE, ZERO, Linear, channel, channels, total
from graftcore.opcodes import Bank, Circuit
from graftio.models.vocabulary import Tokens, Vocabulary
from graftreleased.float32.library.codes import TOLERANT_NORM, Code
from graftreleased.float32.library.lexer import DIGITS
from graftreleased.float32.library.turns import Turns

_DIGIT_STRIDE = 16  # room for a table of ten digits between one position and the next
_MUTE = 2**14  # more than any position times the stride


@dataclass(frozen=True)
class Segment:
    """Tokens (or with none, the digit in `digit`) that are said where `shown` is 1."""

    tokens: Tokens = ()
    digit: Linear = ZERO
    shown: Linear = TRUE


class Emitter:
    def __init__(
        self,
        circuit: Circuit,
        turns: Turns,
        vocabulary: Vocabulary,
        tokens: Iterable[int],
        length: int,
        formulas: bool,
    ) -> None:
        self._digits = tuple(vocabulary.encode(digit)[-1] for digit in DIGITS) if formulas else ()
        self._code = Code(sorted({*tokens, *self._digits}), TOLERANT_NORM)
        self._voice = channels("voice", self._code.width)
        self._others = channel("voice:others")
        table = np.zeros((vocabulary.size, self._code.width + 1), dtype=np.float32)
        for token, point in self._code.points.items():
            table[token] = (*point, 1)
        for form, column in zip([*self._voice, self._others], table.T, strict=True):
            circuit.voice[form.channels[0]] = column
        self._counter = turns.counter(length)
        self._overrun = turns.overrun
        self._bank: Bank = circuit.bank("emit", analog=formulas)

    def recite(self, tokens: Tokens, condition: Linear, owner: str) -> None:
        """Say fixed tokens. Each is one neuron, which tolerates noise in `condition`."""
        for count, token in enumerate(tokens):
            conditions = [condition, *self._counter.equals(count), 1 - 64 * self._overrun]
            self._bank.when(conditions, self._sound(token), owners=(owner,))

    def compose(
        self, segments: Sequence[Segment], conditions: Sequence[Linear], owner: str
    ) -> None:
        """Say the segments that are shown, each straight after the one before."""
        muted = self._overrun + total(1 - condition for condition in conditions)
        position = self._counter.value
        for segment in segments:
            tokens = segment.tokens or self._digits
            index = position if segment.tokens else _DIGIT_STRIDE * position + segment.digit
            table = [self._sound(token) for token in tokens]
            # Another program's digits may fill `shown`, so its veto must weigh more.
            veto = _MUTE * (32 * muted + 1 - segment.shown)
            lookup(self._bank, index, table, veto, (owner,) if owner else ())
            position -= segment.shown * (len(segment.tokens) or 1)

    def _sound(self, token: int) -> Linear:
        """Scores +1 for `token`, at most -1 for the other coded tokens and 0 for the rest.

        The signs survive a repetition penalty, which a mere lead would not.
        """
        return 2 * self._code.write(token, self._voice) - (2 * self._code.norm - 1) * self._others


def lookup(
    bank: Bank, index: Linear, table: Sequence[Linear], veto: Linear, owners: tuple[str, ...] = ()
) -> None:
    """Write `table[index]` for a whole number in range, and nothing for any other."""
    padded = [ZERO, ZERO, *table, ZERO, ZERO]
    for knot in range(-1, len(table) + 1):
        bend = padded[knot + 1] - 2 * padded[knot + 2] + padded[knot + 3]
        bank.kink(knot - index - veto, bend, owners=owners)
