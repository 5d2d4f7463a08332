"""Pin each token of a request and its answer to a state that says what it is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graftc.inplace import fits
from graftc.inplace.circuit.builder import Builder
from graftc.inplace.circuit.calibration import Role
from graftc.inplace.circuit.channels import HARMLESS, QUIET
from graftc.inplace.circuit.flag import MARK, classified, flag_request
from graftc.inplace.circuit.sinks import COVER_SHARE
from graftcore.linear import ONE, TRUE, Linear, channel, dot, total
from graftcore.surgery import DOMINANT
from graftlang.fixed_form import MAX_CHARACTERS
from graftrt.kernels import Floats

# In usual norms. A larger pin would drown what attention writes in float32's rounding.
PIN, _HOLD = 2000.0, 60.0
ROOM = 0.02 * PIN  # for a neuron's write to a pinned token
LARGE = (ONE, *(f"bit:{n}" for n in range(8)))  # the channels that make up a pin
_ONE_SHARE, _BIT_SHARE, _SCORE_SHARE = 0.45, 0.205, 0.005
REACH = MAX_CHARACTERS + 1  # so the token before a number is seen
_DIGITS = 0.7  # in usual norms; attention has no gate, so its writes stray in proportion


@dataclass(frozen=True)
class Pinned:
    """What a pinned token says of itself. Each is 0 or 1."""

    is_digit: Linear
    is_point: Linear
    is_label: Linear
    is_break: Linear
    bits: list[Linear]
    cover: Floats  # as part of a state, it keeps the host's heads away
    margin: float  # the least on held-out requests; below 0, a token is misread
    earlier: Sequence[Linear] = ()  # cleared channels, for the digits before it

    @property
    def value(self) -> Linear:
        return dot(self.bits, (1, 2, 4, 8))


def pin_tokens(builder: Builder, is_compact: bool = False) -> Pinned:
    """Four layers. Only neurons make the large writes, since only they have gates.

    With `is_compact`, the last also clears the channels that the reader needs.
    """
    forward, channels, is_sparing = builder.forward, builder.channels, builder.is_sparing
    sink, cover = flag_request(builder)
    scores, margin = _hold(builder, sink, cover)

    builder.skip()
    with builder.instruction("pin", forward.pinned, DOMINANT):
        reads = builder.focus(forward.pinned, "held")
        if is_sparing:  # a pin's size is the unit of every number
            reads.level()
        size = PIN * builder.norm
        one = channels.declare(ONE, _ONE_SHARE * size, QUIET)
        signed = [channels.declare(f"bit:{n}", 2 * _BIT_SHARE * size, QUIET) for n in range(8)]
        builder.kink(
            TRUE, TRUE, channels.vector(one - total(signed) * 0.5) + COVER_SHARE * size * cover
        )
        for score, bit in zip(scores, signed, strict=True):
            builder.when(score * 4, TRUE, bit)
        earlier = []
        if is_compact:
            builder.gauge(channel("flag"), forward.pinned & forward.unspoilt)
            earlier = cleared_digits(builder, builder.norm)
            builder.clear_veto()
    is_digit, is_point, is_label, is_break, *bits = (bit + 0.5 for bit in signed)
    return Pinned(is_digit, is_point, is_label, is_break, bits, cover, margin, earlier)


def cleared_digits(builder: Builder, norm: float) -> list[Linear]:
    """A channel for the digit at each distance back, from 1."""
    digits = []
    for back in range(1, REACH):
        digits.append(builder.channels.declare(f"digit:{back}", _DIGITS * norm / 9, HARMLESS))
        builder.clear(digits[-1])
    return digits


def _hold(builder: Builder, sink: Floats, cover: Floats) -> tuple[list[Linear], float]:
    """Give flagged tokens one norm, and keep the scores of their classes."""
    forward, channels, margins = builder.forward, builder.channels, []
    with builder.instruction("hold", forward.pinned, DOMINANT):
        reads, states = builder.focus(forward.pinned), builder.view.states
        flag, size = reads.share("flag"), _HOLD * builder.norm
        gate = builder.above(flag - reads.share("anchor"), forward.pinned)
        held = channels.vector(channels.declare("held", size * np.sqrt(1 - COVER_SHARE**2)))
        builder.pair(gate, 2 * flag, flag, held + COVER_SHARE * size * cover, 4)
        # The sinks have done their work, and would draw the heads of later turns.
        drawn, drawing = forward.having(Role.ANCHOR, Role.STOP), reads.along(sink)
        covering = MARK * builder.view.norms[drawn].max() * cover
        builder.neuron(builder.above(drawing, drawn), drawing, covering)
        level, scores = float(np.median(states[forward.pinned] @ gate)), []
        # After a stranger the request is refused, whatever its later tokens are taken for.
        vital = forward.unspoilt | forward.having(Role.STRANGER)
        for number, (on, known) in enumerate(_classes(builder)):
            fitted, unseen = (
                forward.pinned & known & some for some in (forward.fitted, ~forward.fitted)
            )
            read = classified(states[fitted], on[fitted], "a token's class", vital[fitted])
            margins.append(
                np.where(on, states @ read, -states @ read)[unseen & forward.unspoilt].min()
            )
            scores.append(channels.declare(f"score:{number}", _SCORE_SHARE * size))
            builder.neuron(gate, read, channels.vector(scores[-1]) / level)
    builder.calibrate("held", forward.pinned)
    return scores, float(min(margins))


def _classes(builder: Builder) -> list[tuple[fits.Mask, fits.Mask]]:
    """For each of a pin's bits, the tokens where it is on, and those where it matters."""
    forward = builder.forward
    codes = np.array([part.code for part in forward.parts])
    signs = np.array([part.is_sign for part in forward.parts])
    plain = ~forward.having(Role.STRANGER, Role.FOREIGN)
    # A sign is a break and a label at once. An answer may end in one.
    labelled = plain & ~(forward.answering & ~forward.speaking & signs.any()) | signs
    return [
        (forward.having(Role.DIGIT), plain),
        (forward.having(Role.POINT), plain),
        (forward.having(Role.LABEL) | signs, labelled),
        (forward.having(Role.BREAK, Role.STRANGER), ~forward.having(Role.FOREIGN)),
        *((codes >> bit & 1 == 1, plain) for bit in range(4)),
    ]
