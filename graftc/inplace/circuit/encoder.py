"""Pin each token of a request and its answer, as late as the rest of the circuit allows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from graftc.inplace import fits
from graftc.inplace.circuit.builder import Builder
from graftc.inplace.circuit.channels import HARMLESS, QUIET
from graftc.inplace.circuit.flag import MARK, flag_request
from graftc.inplace.circuit.requests import Role
from graftc.inplace.circuit.sinks import COVER_SHARE
from graftc.inplace.lowering import Unfit
from graftcore.linear import ONE, TRUE, Linear, dot, total
from graftcore.surgery import DOMINANT, MODERATE
from graftlang.fixed_form import MAX_CHARACTERS
from graftrt.kernels import Floats

# In usual norms. A gate's veto grows with the pin, and so does float32's rounding of the gate.
PIN = 400.0
REACH = MAX_CHARACTERS + 1  # tokens back, so the one before a number is seen
LARGE = (ONE, *(f"bit:{n}" for n in range(8)))  # the channels that make up a pin
_ONE_SHARE, _BIT_SHARE = 0.45, 0.205
_CLASS_RIDGE, _LEAST_MARGIN = 3.0, 0.1  # the margin of a fitted token's class, where 1 is the aim
_SCORE = 12.0  # times the host's noise, for a margin of 1
_BROUGHT = 1.2  # in usual norms, for a 1 or the largest digit; its strays are in proportion
_NARROW = 768  # in a narrower host, reads cannot avoid as much of its noise
_STEEP, _RAMP = 2560.0, 86.0  # a gate for each unit of its condition, and a pair's two apart
_OF_STRANGERS = slice(2, 4)  # the bits for a label and a break
_OTHERS_WEIGHT, _RIDGE = 0.05, 3e-4
_MARKED = 0.1  # of a mark, in the spent channel of the hint, for the last layer to find it by
_UNCOVERED = 0.04  # in usual norms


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


def pin_tokens(builder: Builder) -> tuple[Pinned, list[Linear]]:
    """Four layers. Until the last, the host's heads can still read the tokens.

    Also returns the channels that it clears for the reader.
    """
    sink, cover = flag_request(builder)
    scores, margin = _score(builder, sink, cover)
    builder.skip()
    return _pin(builder, scores, cover, margin)


def _pin(
    builder: Builder, scores: list[Linear], cover: Floats, margin: float
) -> tuple[Pinned, list[Linear]]:
    forward, channels, norm = builder.forward, builder.channels, builder.norm
    with builder.instruction("pin", forward.pinned, DOMINANT):
        # A veto is steadier on fewer kinds of token, and a stranger has only two bits that count.
        reads = builder.focus(forward.pinned & forward.unspoilt, "flag")
        gates = [reads.gate(reads.quiet(score * _STEEP)) for score in scores]
        reads = builder.focus(forward.pinned, "flag")
        gates[_OF_STRANGERS] = [reads.gate(reads.quiet(s * _STEEP)) for s in scores[_OF_STRANGERS]]
        flagged = reads.gate(reads.quiet(TRUE * _STEEP))
        # A pair writes the product of two reads, and the second makes up for the first.
        one = _fitted(builder, np.ones(len(forward.texts)))
        rest = _fitted(builder, 1 / (builder.view.states @ one).clip(0.5))
        common, signed = _declare_pin(builder, cover)
        builder.pair(flagged, one * _RAMP / 2, rest, common, _RAMP)
        for gate, bit in zip(gates, signed, strict=True):
            builder.pair(gate, one * _RAMP / 2, rest, channels.vector(bit), _RAMP)
        unit = _BROUGHT * norm * (2 if builder.shape.width < _NARROW else 1)
        cleared = [channels.declare("brought", unit, HARMLESS)]
        cleared += [channels.declare(f"digit:{n}", unit / 9, HARMLESS) for n in range(1, REACH)]
        norms = builder.view.norms
        size = _fitted(builder, norms / np.median(norms[_readers(builder)]))
        for form in (*cleared, builder.veto()):
            builder.clear_unpinned(form, flagged, size * _RAMP / 2, _RAMP)
    is_digit, is_point, is_label, is_break, *bits = (bit + 0.5 for bit in signed)
    return Pinned(is_digit, is_point, is_label, is_break, bits, cover, margin), cleared


def _readers(builder: Builder) -> fits.Mask:
    """The tokens to which attention brings numbers."""
    forward = builder.forward
    return np.asarray(forward.unspoilt & (forward.breaks | forward.speaking))


def _fitted(builder: Builder, wanted: Floats) -> Floats:
    """The read that comes nearest to these values at flagged tokens, and most so at the readers."""
    among = builder.forward.pinned & builder.forward.fitted
    states = builder.view.states[among]
    weights = np.where(_readers(builder), 1, _OTHERS_WEIGHT)[among]
    weighted = states.T * weights / weights.sum()
    moments = weighted @ states + _RIDGE * np.eye(len(weighted))
    return np.asarray(np.linalg.solve(moments, weighted @ wanted[among]))


def _score(builder: Builder, sink: Floats, cover: Floats) -> tuple[list[Linear], float]:
    """Keep the scores of each flagged token's classes, so that no other token has any."""
    forward = builder.forward
    with builder.instruction("score", forward.pinned, MODERATE):
        reads = builder.focus(forward.pinned)
        gate = builder.above(reads.share("flag") - reads.share("anchor") / 4, forward.pinned)
        _cover_marks(builder, sink, cover + _MARKED * builder.channels.directions["hint"])
        level = float(np.median(builder.view.states[forward.pinned] @ gate))
        scores = [builder.above_noise(f"score:{n}", _SCORE) for n in range(8)]
        margin = _keep_scores(builder, gate, level, scores)
        # These writes weaken a token's keys, and less than no cover makes up for that.
        one = fits.constant_read(
            builder.view.states[forward.pinned], forward.speaking[forward.pinned]
        )
        builder.neuron(gate, one, -_UNCOVERED * builder.norm * cover / level)
    builder.calibrate("flag", forward.pinned)
    return scores, margin


def _declare_pin(builder: Builder, cover: Floats) -> tuple[Floats, list[Linear]]:
    """The pin whose bits are all off, and the channel of each bit, which is -0.5 or 0.5."""
    channels, size = builder.channels, PIN * builder.norm
    one = channels.declare(ONE, _ONE_SHARE * size, QUIET)
    signed = [channels.declare(f"bit:{n}", 2 * _BIT_SHARE * size, QUIET) for n in range(8)]
    return channels.vector(one - total(signed) * 0.5) + COVER_SHARE * size * cover, signed


def _cover_marks(builder: Builder, sink: Floats, cover: Floats) -> None:
    """The sinks have done their work, and would draw the heads of later turns."""
    drawn, drawing = builder.forward.having(Role.ANCHOR, Role.STOP), builder.reads.along(sink)
    covering = MARK * builder.view.norms[drawn].max() * cover
    builder.neuron(builder.above(drawing, drawn), drawing, covering)


def _keep_scores(builder: Builder, gate: Floats, level: float, scores: list[Linear]) -> float:
    """Write each class's score, in full where the gate reads `level`. Returns the least margin."""
    forward, states, margins = builder.forward, builder.view.states, []
    # After a stranger the request is refused, whatever its later tokens are taken for.
    vital = forward.unspoilt | forward.having(Role.STRANGER)
    for score, (on, known) in zip(scores, _classes(builder), strict=True):
        fitted, unseen = (
            forward.pinned & known & some for some in (forward.fitted, ~forward.fitted)
        )
        read = fits.soft_detector(states[fitted], on[fitted], _CLASS_RIDGE)
        leads = np.where(on, states @ read, -states @ read)
        if leads[fitted & vital].min() < _LEAST_MARGIN:
            raise Unfit("no linear read of the host's state tells a token's class [rule 4]")
        margins.append(leads[unseen & forward.unspoilt].min())
        read = read - builder.reads.quiet(score)  # so faint a score needs the host's part taken out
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
