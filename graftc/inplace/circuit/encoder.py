"""Pin each token of a request and its answer to a state that says what it is."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from graftc.inplace import fits
from graftc.inplace.circuit.builder import Builder
from graftc.inplace.circuit.calibration import Role
from graftc.inplace.circuit.channels import QUIET
from graftc.inplace.circuit.flag import MARK, classified, flag_request
from graftc.inplace.circuit.sinks import COVER_SHARE
from graftcore.linear import ONE, TRUE, Linear, dot, total
from graftcore.surgery import DOMINANT
from graftrt.kernels import Floats

# In usual norms. A larger pin would drown what attention writes in float32's rounding.
PIN, _HOLD = 2000.0, 60.0
ROOM = 0.02 * PIN  # for a neuron's write to a pinned token
LARGE = (ONE, *(f"bit:{n}" for n in range(8)))  # the channels that make up a pin
_ONE_SHARE, _BIT_SHARE, _SCORE_SHARE = 0.45, 0.205, 0.005
_CLASS_RIDGE = 3.0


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

    @property
    def value(self) -> Linear:
        return dot(self.bits, (1, 2, 4, 8))


def pin_tokens(builder: Builder) -> Pinned:
    """Four layers. Only neurons make the large writes, since only they have gates."""
    sink, cover = flag_request(builder)
    scores, margin = _hold(builder, sink, cover)

    builder.skip()
    with builder.instruction("pin", builder.forward.pinned, DOMINANT):
        builder.focus(builder.forward.pinned, "held")
        common, signed = declare_pin(builder, cover, PIN)
        builder.kink(TRUE, TRUE, common)
        for score, bit in zip(scores, signed, strict=True):
            builder.when(score * 4, TRUE, bit)
    is_digit, is_point, is_label, is_break, *bits = (bit + 0.5 for bit in signed)
    return Pinned(is_digit, is_point, is_label, is_break, bits, cover, margin)


def declare_pin(builder: Builder, cover: Floats, norms: float) -> tuple[Floats, list[Linear]]:
    """The pin whose bits are all off, and the channel of each bit, which is -0.5 or 0.5."""
    channels, size = builder.channels, norms * builder.norm
    one = channels.declare(ONE, _ONE_SHARE * size, QUIET)
    signed = [channels.declare(f"bit:{n}", 2 * _BIT_SHARE * size, QUIET) for n in range(8)]
    return channels.vector(one - total(signed) * 0.5) + COVER_SHARE * size * cover, signed


def _hold(builder: Builder, sink: Floats, cover: Floats) -> tuple[list[Linear], float]:
    """Give flagged tokens one norm, and keep the scores of their classes."""
    forward, channels = builder.forward, builder.channels
    with builder.instruction("hold", forward.pinned, DOMINANT):
        reads, states = builder.focus(forward.pinned), builder.view.states
        flag, size = reads.share("flag"), _HOLD * builder.norm
        gate = builder.above(flag - reads.share("anchor"), forward.pinned)
        held = channels.vector(channels.declare("held", size * np.sqrt(1 - COVER_SHARE**2)))
        builder.pair(gate, 2 * flag, flag, held + COVER_SHARE * size * cover, 4)
        cover_marks(builder, sink, cover)
        level = float(np.median(states[forward.pinned] @ gate))
        scores = [channels.declare(f"score:{n}", _SCORE_SHARE * size) for n in range(8)]
        margin = keep_scores(builder, gate, level, scores)
    builder.calibrate("held", forward.pinned)
    return scores, margin


def cover_marks(builder: Builder, sink: Floats, cover: Floats) -> None:
    """The sinks have done their work, and would draw the heads of later turns."""
    drawn, drawing = builder.forward.having(Role.ANCHOR, Role.STOP), builder.reads.along(sink)
    covering = MARK * builder.view.norms[drawn].max() * cover
    builder.neuron(builder.above(drawing, drawn), drawing, covering)


def keep_scores(builder: Builder, gate: Floats, level: float, scores: list[Linear]) -> float:
    """Write each class's score, in full where the gate reads `level`. Returns the least margin."""
    forward, states, margins = builder.forward, builder.view.states, []
    # After a stranger the request is refused, whatever its later tokens are taken for.
    vital = forward.unspoilt | forward.having(Role.STRANGER)
    ridge = _CLASS_RIDGE * builder.is_sparing
    for score, (on, known) in zip(scores, _classes(builder), strict=True):
        fitted, unseen = (
            forward.pinned & known & some for some in (forward.fitted, ~forward.fitted)
        )
        read = classified(states[fitted], on[fitted], "a token's class", vital[fitted], ridge)
        margins.append(np.where(on, states @ read, -states @ read)[unseen & forward.unspoilt].min())
        if builder.is_sparing:  # so faint a score needs the host's own part taken out
            read = read - builder.reads.quiet(score)
        builder.neuron(gate, read, builder.channels.vector(score) / level)
    return float(min(margins))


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
