"""Pin each token of a request and its answer, as late as the rest of the circuit allows."""

from __future__ import annotations

import numpy as np

from graftc.inplace import fits
from graftc.inplace.circuit.builder import Builder
from graftc.inplace.circuit.channels import HARMLESS
from graftc.inplace.circuit.encoder import Pinned, cover_marks, declare_pin, keep_scores
from graftc.inplace.circuit.reader import REACH
from graftc.inplace.circuit.shallow.flag import flag_request
from graftcore.linear import TRUE, Linear
from graftcore.surgery import DOMINANT, MODERATE
from graftrt.kernels import Floats

# In usual norms. A gate's veto grows with the pin, and so does float32's rounding of the gate.
SHALLOW_PIN = 400.0
_SCORE = 12.0  # times the host's noise, for a margin of 1
_BROUGHT = 1.2  # in usual norms, for a 1 or the largest digit; its strays are in proportion
_STEEP, _RAMP = 2560.0, 86.0  # a gate for each unit of its condition, and a pair's two apart
_OF_STRANGERS = slice(2, 4)  # the bits for a label and a break
_OTHERS_WEIGHT, _RIDGE = 0.05, 3e-4
_MARKED = 0.1  # of a mark, in the spent channel of the hint, for the last layer to find it by
_UNCOVERED = 0.04  # in usual norms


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
        common, signed = declare_pin(builder, cover, SHALLOW_PIN)
        builder.pair(flagged, one * _RAMP / 2, rest, common, _RAMP)
        for gate, bit in zip(gates, signed, strict=True):
            builder.pair(gate, one * _RAMP / 2, rest, channels.vector(bit), _RAMP)
        cleared = [channels.declare("brought", _BROUGHT * norm, HARMLESS)]
        for back in range(1, REACH):
            cleared.append(channels.declare(f"digit:{back}", _BROUGHT * norm / 9, HARMLESS))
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
        cover_marks(builder, sink, cover + _MARKED * builder.channels.directions["hint"])
        level = float(np.median(builder.view.states[forward.pinned] @ gate))
        scores = [builder.above_noise(f"score:{n}", _SCORE) for n in range(8)]
        margin = keep_scores(builder, gate, level, scores)
        # These writes weaken a token's keys, and less than no cover makes up for that.
        one = fits.constant_read(
            builder.view.states[forward.pinned], forward.speaking[forward.pinned]
        )
        builder.neuron(gate, one, -_UNCOVERED * builder.norm * cover / level)
    builder.calibrate("flag", forward.pinned)
    return scores, margin
