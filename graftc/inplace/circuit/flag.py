"""Find the question, and flag every token from there to the user's next turn."""

from __future__ import annotations

import numpy as np

from graftc.inplace import fits
from graftc.inplace.circuit import sinks
from graftc.inplace.circuit.builder import SHARPNESS, Builder
from graftc.inplace.circuit.calibration import Role
from graftc.inplace.circuit.channels import HARMLESS, QUIET, Channels
from graftc.inplace.lowering import Unfit, exact_gate
from graftcore.linear import channel
from graftcore.surgery import DOMINANT, MAX_PERTURBATIVE, MIN_DOMINANT
from graftrt.kernels import Floats

MARK = 10.0  # in usual norms: the size of an anchor or a stop
_LEAST_MARGIN = 0.1  # of a fitted token's class, where 1 is the aim


def flag_request(builder: Builder) -> tuple[Floats, Floats]:
    """Two and a half layers. Returns the state that the marks share, and one that covers it."""
    forward, channels = builder.forward, builder.channels
    first_sink, near, _ = sinks.sink(forward, channels.reserved, forward.layer + 1, is_strong=False)
    sink, far, is_sure = sinks.sink(forward, channels.reserved, forward.layer + 2, is_strong=True)
    cover = sinks.cover(forward, channels.reserved)
    channels.shared += [first_sink, sink, cover]
    anchors, stops = forward.having(Role.ANCHOR), forward.having(Role.STOP)
    mark_anchor(builder, first_sink)

    # A faint flag first, so that the next turn can be told and left alone.
    with builder.instruction("hint", stops):
        size = 0.8 * MAX_PERTURBATIVE * builder.view.norms[stops].min()
        anchor = builder.focus(anchors).quiet(channel("anchor"))
        builder.carry(anchor, {near: channels.declare("hint", size, HARMLESS)}, anchors)
    with builder.instruction("stop", stops, DOMINANT):
        size = MARK * builder.view.norms[stops].max()
        write = channels.vector(channels.declare("stop", size / 20)) + size * sink
        visible = with_hint_alone(channels)
        read = classified(builder.view.states[~anchors] @ visible, stops[~anchors], "a turn")
        step(builder, SHARPNESS * (visible @ read), stops, write)
        redraw_anchor(builder, channels.directions["anchor"] + sink)
    builder.calibrate("anchor", anchors)

    with builder.instruction("flag", forward.pinned, DOMINANT):
        size = (1.1 if is_sure else 2.0) * MIN_DOMINANT * builder.view.norms[forward.pinned].max()
        anchor = builder.focus(anchors).quiet(channel("anchor"))
        builder.carry(anchor, {far: channels.declare("flag", size, HARMLESS)})
    return sink, cover


def mark_anchor(builder: Builder, sink: Floats) -> None:
    """One layer, whose neurons find the end of the question."""
    forward, channels = builder.forward, builder.channels
    anchors = forward.having(Role.ANCHOR)
    builder.skip()
    with builder.instruction("anchor", anchors, DOMINANT):
        size = MARK * builder.view.norms[anchors].max()
        write = channels.vector(channels.declare("anchor", size, QUIET)) + size * sink
        states, spread = builder.view.states, None
        if forward.is_sparing:  # a gate that varies little on seen text errs less on unseen text
            usual = states[forward.general & forward.fitted & ~forward.first]
            spread = usual - usual.mean(axis=0)
        gate = exact_gate(forward, states, anchors, forward.is_sparing, noise=spread)
        step(builder, gate, anchors, write)


def redraw_anchor(builder: Builder, state: Floats) -> None:
    """The anchor draws the next layer's head too, but less than a stop does."""
    anchors = builder.forward.having(Role.ANCHOR)
    anchor, size = builder.focus(anchors).share("anchor"), MARK * builder.view.norms[anchors].max()
    builder.pair(builder.above(anchor, anchors), 2 * anchor, anchor, 2 * size * state, 4)


def with_hint_alone(channels: Channels) -> Floats:
    """[width, width]: takes all else that programs write out of a state."""
    hidden, hint = np.linalg.qr(channels.private.T)[0], channels.directions["hint"]
    return np.asarray(np.eye(len(hint)) - hidden @ hidden.T + np.outer(hint, hint))


def classified(
    states: Floats, on: fits.Mask, what: str, vital: fits.Mask | None = None, ridge: float = 0.0
) -> Floats:
    read = fits.soft_detector(states, on, ridge)
    margins = np.where(on, states @ read, -states @ read)
    if (margins if vital is None else margins[vital]).min() < _LEAST_MARGIN:
        raise Unfit(f"no linear read of the host's state tells {what} [rule 4]")
    return read


def step(builder: Builder, gate: Floats, on: fits.Mask, write: Floats) -> None:
    usual = ~builder.forward.first & (builder.forward.off | on)
    one = fits.constant_read(builder.view.states[usual], on[usual])
    builder.pair(gate, 2 * one, one, write, 4)
