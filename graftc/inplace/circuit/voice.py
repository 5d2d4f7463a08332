"""The last layer's neurons, which say a digit, the point, the answer's end or a refusal."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from graftc.inplace.circuit.builder import Builder
from graftc.inplace.circuit.reader import Reader
from graftc.inplace.circuit.requests import REFUSAL
from graftc.inplace.circuit.terms import Separated
from graftc.inplace.fits import token_direction
from graftc.inplace.lowering import Unfit, output_matrix
from graftcore.linear import ONE, TRUE, Linear, total
from graftcore.surgery import DOMINANT
from graftrt.kernels import Floats

_CHECK_TOLERANCE = 0.04
_DIGIT = 60_000.0  # in usual norms
_LOUDER = 30.0  # each kind of token, than the kinds that it overrules


class Voice:
    def __init__(self, builder: Builder, formula: Separated, loudest: float) -> None:
        """Every digit will be said at most `loudest` times as loud as those in `digits`."""
        self._builder, self._head = builder, output_matrix(builder.forward.model)
        self._size, self._loudest = _DIGIT * builder.norm, loudest
        self.digits = [self.spoken(str(n), 0) for n in range(10)]
        self.ending = self.spoken(formula.suffix, 1)
        self.point = self.spoken(".", 1) if formula.field.decimals else self.ending

    def spoken(self, text: str, rank: int) -> Floats:
        vocabulary = self._builder.forward.host.checkpoint.vocabulary
        tokens = vocabulary.encode(text) or (vocabulary.markers.end,)
        if len(tokens) > 1 or (direction := token_direction(self._head, tokens[0])) is None:
            raise Unfit(f"the model cannot say {text!r} as one token")
        return direction * self._size * _LOUDER**rank * (self._loudest if rank else 1)

    def staircase(
        self, value: Linear, step: Linear, steepness: float, last: int, loudness: float
    ) -> None:
        """Change a 0 that is being said into the number of whole steps in `value`, up to `last`."""
        for n in range(1, last + 1):
            change = (self.digits[n] - self.digits[n - 1]) * loudness
            self._builder.when((value - step * n) * steepness, TRUE, change)


@contextmanager
def saying(
    builder: Builder,
    reader: Reader,
    checks: list[Linear],
    formula: Separated,
    result: Linear,
    loudest: float,
) -> Iterator[Voice]:
    """The caller says the digits, and a point that comes early. All else is added after it."""
    forward, decimals = builder.forward, formula.field.decimals
    # The calibration's answers are random, so a few remainders are huge enough to move the norm.
    usual = builder.view.norms < 1.1 * np.median(builder.view.norms[forward.speaking])
    with builder.instruction("say", forward.speaking & usual, DOMINANT):
        reads, voice = builder.focus(forward.speaking & usual), Voice(builder, formula, loudest)
        yield voice
        builder.kink(1 - reader.shaped("d" * formula.whole, 0) * 2, TRUE, voice.point)
        if decimals:
            misses = [1 - reader.is_point[decimals], *(1 - d for d in reader.is_digit[:decimals])]
            builder.kink(1 - total(misses) * 2, TRUE, voice.ending)
        faults = [check * sign - _CHECK_TOLERANCE for check in checks for sign in (1, -1)]
        if formula.overflows:
            faults += [-result, result - 10**formula.whole]
        refusal = voice.spoken(REFUSAL, 2)
        begun = (reader.is_digit[0] + reader.is_point[0]) * 2  # an answer is refused whole or not
        for fault in faults:
            builder.kink(fault - begun, TRUE * 100, refusal)
        # A suffix or a refusal is a faulty break, and so has been pinned anew and marked.
        counted = reads.share("counted") + reads.share("mark:0")
        # Any pin must shut the gate. Near 0 it leaks, and this write is loud enough to show that.
        pinned = reads.share(ONE) + reads.foreign()
        gate = builder.above(counted - pinned, forward.answering & ~forward.speaking)
        builder.neuron(gate, counted, voice.spoken("", 2))
