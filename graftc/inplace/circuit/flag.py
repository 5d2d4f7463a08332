"""Find the question, and flag every token from there to the user's next turn, faintly."""

from __future__ import annotations

import numpy as np
import torch

from graftc.inplace import fits
from graftc.inplace.circuit import sinks
from graftc.inplace.circuit.builder import SHARPNESS, Builder
from graftc.inplace.circuit.channels import HARMLESS, QUIET, Channels
from graftc.inplace.circuit.forward_pass import ForwardPass
from graftc.inplace.circuit.lure import choose_lure, draw
from graftc.inplace.circuit.requests import Role
from graftc.inplace.lowering import Unfit, exact_gate
from graftcore.linear import ONE, channel
from graftcore.surgery import DOMINANT, MODERATE
from graftrt.kernels import Floats, shortest

MARK = 10.0  # in usual norms: the size of an anchor or a stop
_HINT, _FLAG = 18.0, 48.0  # times the host's noise, which is about a hundredth of a usual norm
_FAINTEST_HINT = 0.7  # of the whole, that must still tell a stop
_HINT_STRESS, _NO_HEADER_LEAD = 30.0, 8.0
_WIDER = 600.0  # of the anchor's gate, which bfloat16 moves by up to about 100
_ABSORBS = 1024.0  # in bfloat16, so many times a number is not changed by adding it
_OVERWRITTEN = 100.0  # times its norm


def flag_request(builder: Builder) -> tuple[Floats, Floats]:
    """Two and a half layers. Returns the state that the marks share, and one that covers it."""
    forward, channels = builder.forward, builder.channels
    near, far = (choose_lure(forward, channels.reserved, forward.layer + n) for n in (1, 2))
    cover = sinks.cover(forward, channels.reserved, forward.layer + 3)
    channels.shared += [near.sink, far.sink, cover]
    anchors, stops = forward.having(Role.ANCHOR), forward.having(Role.STOP)
    _mark_anchor(builder, near.sink)

    hinted = ~forward.off & ~anchors
    # A hint first, so that the next turn can be told and left alone.
    with builder.instruction("hint", stops, MODERATE):
        anchor = builder.focus(anchors).quiet(channel("anchor"))
        builder.carry(anchor, {near.head: builder.above_noise("hint", _HINT, HARMLESS)})
        draw(builder, near, {"anchor": anchors})
    with builder.instruction("stop", stops, DOMINANT):
        size = MARK * builder.view.norms[stops].max()
        write = channels.vector(channels.borrow("stop", size)) + size * far.sink
        _step(builder, SHARPNESS * _stop_read(builder), stops, write)
        _drop_hint(builder, hinted)
        # The flag strays less where the anchor's own channel is more of its state.
        _redraw_anchor(builder, 2 * channels.directions["anchor"] + far.sink)
    builder.calibrate("anchor", anchors)

    with builder.instruction("flag", forward.pinned, MODERATE):
        anchor = builder.focus(anchors).quiet(channel("anchor"))
        builder.carry(anchor, {far.head: builder.above_noise("flag", _FLAG, HARMLESS)})
        draw(builder, far, {"anchor": anchors, "stop": stops})
    return far.sink, cover


def say_after_stops(builder: Builder) -> None:
    """In the last layer, give a stop the state in which the host ends a user's header."""
    forward, view = builder.forward, builder.view
    stops, marked = forward.having(Role.STOP), builder.reads.share("hint")
    gate = builder.above(marked - builder.reads.share(ONE) - builder.reads.foreign(), stops)
    level = np.min((view.states[stops] @ gate) * (view.states[stops] @ marked) / view.norms[stops])
    # The host is not always sure there, so take the state whose worst KL from the others is least.
    headers = np.flatnonzero(_headers(forward) & forward.off).tolist()
    finals = forward.residual(2 * builder.shape.layers)[headers]
    logs = forward.logits(finals).log_softmax(-1)
    crossed = logs.exp() @ logs.T
    own = finals[(crossed.diagonal()[:, None] - crossed).amax(0).argmin()].cpu().double().numpy()
    builder.neuron(gate, marked, _OVERWRITTEN * own / np.linalg.norm(own) / level)


def _drop_hint(builder: Builder, hinted: fits.Mask) -> None:
    """It has been read, and would otherwise stay with every token of every later turn."""
    forward, states = builder.forward, builder.view.states
    one = fits.constant_read(states[~forward.first], hinted[~forward.first])
    read = builder.reads.share("hint")
    gate = SHARPNESS * (read / np.median(states[hinted] @ read) - _FAINTEST_HINT * one)
    _step(builder, gate, hinted, -builder.channels.vector(channel("hint")))


def _headers(forward: ForwardPass) -> fits.Mask:
    header = min(forward.host.checkpoint.vocabulary.markers.user, key=len)
    return np.array([text[-len(header) :] == header for text in forward.texts])


def _stop_read(builder: Builder) -> Floats:
    """Positive at a user's header that has the hint. Where it errs, the next turn is lost."""
    forward, channels, view = builder.forward, builder.channels, builder.view
    hint, visible = channels.directions["hint"], _with_hint_alone(channels)
    among = ~forward.having(Role.ANCHOR)
    # Each state counts with the hint and without, so that nothing else can stand in for it.
    headers = _headers(forward)
    hints = np.outer(channels.units["hint"] * np.sqrt(len(hint)) / view.norms, hint)
    bare = view.states - builder.written("hint")[:, None] * hints
    rows = [(bare + _FAINTEST_HINT * hints)[headers], -bare[headers]]
    rows.append(-(bare + hints)[among & ~headers])
    leads = np.repeat([1, 1, _NO_HEADER_LEAD], list(map(len, rows)))
    visible += _HINT_STRESS * np.outer(hint, hint)
    if (read := shortest(np.vstack(rows) @ visible, leads)) is None:
        raise Unfit("no linear read of the host's state tells a turn [rule 4]")
    return np.asarray(visible @ read)


def _mark_anchor(builder: Builder, sink: Floats) -> None:
    """One layer, whose neurons find the end of the question."""
    forward, channels = builder.forward, builder.channels
    anchors = forward.having(Role.ANCHOR)
    builder.skip()
    with builder.instruction("anchor", anchors, DOMINANT):
        size = MARK * builder.view.norms[anchors].max()
        write = channels.vector(channels.declare("anchor", size, QUIET)) + size * sink
        # A gate that varies little on seen text errs less on unseen text.
        states = builder.view.states
        usual = states[forward.general & forward.fitted & ~forward.first]
        gate = exact_gate(forward, states, anchors, noise=usual - usual.mean(axis=0))
        _step(builder, gate, anchors, write)
        _mark_in_bfloat16(builder, gate, states[anchors][0], write)


def _mark_in_bfloat16(builder: Builder, gate: Floats, state: Floats, write: Floats) -> None:
    """Rounding can shut so narrow a gate, and the host would then make up a number.

    These neurons have a wider one. They cancel, unless their weights have been rounded too.
    """
    cosine = state / (state @ state)
    large = torch.from_numpy(_ABSORBS * write).bfloat16().double().numpy()
    for part in (large - write, -large, write):
        builder.neuron(gate + _WIDER * cosine, cosine / _WIDER, part, is_signal=False)


def _redraw_anchor(builder: Builder, state: Floats) -> None:
    """The anchor draws the next layer's head too, but less than a stop does."""
    anchors = builder.forward.having(Role.ANCHOR)
    anchor, size = builder.focus(anchors).share("anchor"), MARK * builder.view.norms[anchors].max()
    builder.pair(builder.above(anchor, anchors), 2 * anchor, anchor, 2 * size * state, 4)


def _with_hint_alone(channels: Channels) -> Floats:
    """[width, width]: takes all else that programs write out of a state."""
    hidden, hint = np.linalg.qr(channels.private.T)[0], channels.directions["hint"]
    return np.asarray(np.eye(len(hint)) - hidden @ hidden.T + np.outer(hint, hint))


def _step(builder: Builder, gate: Floats, on: fits.Mask, write: Floats) -> None:
    usual = ~builder.forward.first & (builder.forward.off | on)
    one = fits.constant_read(builder.view.states[usual], on[usual])
    builder.pair(gate, 2 * one, one, write, 4)
