"""Find the question, and flag every token from there to the user's next turn."""

from __future__ import annotations

import numpy as np

from graftc.inplace import fits
from graftc.inplace.circuit import sinks
from graftc.inplace.circuit.builder import SHARPNESS, Builder
from graftc.inplace.circuit.calibration import Role
from graftc.inplace.circuit.channels import HARMLESS, QUIET
from graftc.inplace.lowering import Unfit, exact_gate
from graftc.inplace.opcodes import group_of
from graftcore.linear import channel
from graftcore.surgery import DOMINANT, MAX_PERTURBATIVE, MIN_DOMINANT
from graftrt.kernels import Floats, shortest

MARK = 10.0  # in usual norms: the size of an anchor or a stop
_FAINTEST_HINT = 0.7  # of the whole, that must still tell a stop
_STOP_LURE = 2.5  # times the anchor's, which it must beat even far off, where both have faded
_HINT_STRESS, _NO_HEADER_LEAD = 30.0, 8.0
_LEAST_MARGIN = 0.1  # of a fitted token's class, where 1 is the aim


def flag_request(builder: Builder) -> tuple[Floats, Floats]:
    """Two and a half layers. Returns the state that the marks share, and one that covers it."""
    forward, channels, is_sparing = builder.forward, builder.channels, builder.is_sparing
    if is_sparing:
        first_sink, near = sinks.lured_head(forward, channels.reserved, forward.layer + 1)
        (sink, far), is_sure = sinks.lured_head(forward, channels.reserved, forward.layer + 2), True
    else:
        first_sink, near, _ = sinks.sink(
            forward, channels.reserved, forward.layer + 1, is_strong=False
        )
        sink, far, is_sure = sinks.sink(
            forward, channels.reserved, forward.layer + 2, is_strong=True
        )
    cover = sinks.cover(forward, channels.reserved)
    channels.shared += [first_sink, sink, cover]
    anchors, stops = forward.having(Role.ANCHOR), forward.having(Role.STOP)

    builder.skip()
    with builder.instruction("anchor", anchors, DOMINANT):
        size = MARK * builder.view.norms[anchors].max()
        write = channels.vector(channels.declare("anchor", size, QUIET)) + size * first_sink
        gate = exact_gate(forward, builder.view.states, anchors, is_wary=is_sparing)
        _step(builder, gate, anchors, write)

    # A faint flag first, so that the next turn can be told and left alone.
    with builder.instruction("hint", stops):
        size = 0.8 * MAX_PERTURBATIVE * builder.view.norms[stops].min()
        anchor = builder.focus(anchors).quiet(channel("anchor"))
        if is_sparing:  # it must reach further than the flag, which it ends
            builder.carry(anchor, {near: channels.borrow("hint", size, "anchor")})
            _lure(builder, near, stops, {"anchor": (anchors, 2)})
        else:
            builder.carry(anchor, {near: channels.declare("hint", size, HARMLESS)}, anchors)
    with builder.instruction("stop", stops, DOMINANT):
        size = MARK * builder.view.norms[stops].max()
        stop = channels.borrow("stop", size) if is_sparing else channels.declare("stop", size / 20)
        write = channels.vector(stop) + size * sink
        _step(builder, SHARPNESS * _stop_read(builder), stops, write)
        # The anchor draws the next layer's head too, but less than a stop does.
        reads, size = builder.focus(anchors), MARK * builder.view.norms[anchors].max()
        anchor = reads.share("anchor")
        gate = builder.above(anchor, anchors)
        stress = 2 if is_sparing else 1  # the flag strays less where this is more of the state
        write = 2 * size * (stress * channels.directions["anchor"] + sink)
        builder.pair(gate, 2 * anchor, anchor, write, 4)
    builder.calibrate("anchor", anchors)

    with builder.instruction("flag", forward.pinned, DOMINANT):
        size = (1.1 if is_sure else 2.0) * MIN_DOMINANT * builder.view.norms[forward.pinned].max()
        anchor = builder.focus(anchors).quiet(channel("anchor"))
        builder.carry(anchor, {far: channels.declare("flag", size, HARMLESS)})
        if is_sparing:
            drawn = (forward.general | ~forward.off) & ~(forward.first | anchors | stops)
            _lure(builder, far, drawn, {"anchor": (anchors, 1), "stop": (stops, _STOP_LURE)})
    return sink, cover


def _stop_read(builder: Builder) -> Floats:
    """Positive at a user's header that has the hint. Where it errs, the next turn is lost."""
    forward, channels, view = builder.forward, builder.channels, builder.view
    hidden, hint = np.linalg.qr(channels.private.T)[0], channels.directions["hint"]
    visible = np.eye(len(hint)) - hidden @ hidden.T + np.outer(hint, hint)
    among, stops = ~forward.having(Role.ANCHOR), forward.having(Role.STOP)
    if not builder.is_sparing:
        seen = view.states[among] @ visible
        return np.asarray(visible @ classified(seen, stops[among], "a turn"))
    # Each state counts with the hint and without, so that nothing else can stand in for it.
    header = min(forward.host.checkpoint.vocabulary.markers.user, key=len)
    headers = np.array([text[-len(header) :] == header for text in forward.texts])
    hints = np.outer(channels.units["hint"] * np.sqrt(len(hint)) / view.norms, hint)
    bare = view.states - builder.written("hint")[:, None] * hints
    rows = [(bare + _FAINTEST_HINT * hints)[headers], -bare[headers]]
    rows.append(-(bare + hints)[among & ~headers])
    leads = np.repeat([1, 1, _NO_HEADER_LEAD], list(map(len, rows)))
    visible += _HINT_STRESS * np.outer(hint, hint)
    if (read := shortest(np.vstack(rows) @ visible, leads)) is None:
        raise Unfit("no linear read of the host's state tells a turn [rule 4]")
    return np.asarray(visible @ read)


def _lure(
    builder: Builder, head: int, drawn: fits.Mask, marks: dict[str, tuple[fits.Mask, float]]
) -> None:
    """Give the tokens of each channel a key that draws one head, so many times as it must."""
    forward, shape = builder.forward, builder.shape
    key = sinks.luring_key(forward, head, drawn)
    group, rows = group_of(shape, head), np.zeros((shape.head_dim, shape.width))
    for name, (tokens, strength) in marks.items():
        keys = forward.projected(forward.layer, "k", tokens).mean(axis=0)
        own, read = keys.reshape(shape.kv_heads, -1)[group], builder.reads.share(name)
        rows += np.outer(strength * key - own, read / np.mean(builder.view.states[tokens] @ read))
    builder.switch("k", group, rows)


def classified(states: Floats, on: fits.Mask, what: str, vital: fits.Mask | None = None) -> Floats:
    read = fits.soft_detector(states, on)
    margins = np.where(on, states @ read, -states @ read)
    if (margins if vital is None else margins[vital]).min() < _LEAST_MARGIN:
        raise Unfit(f"no linear read of the host's state tells {what} [rule 4]")
    return read


def _step(builder: Builder, gate: Floats, on: fits.Mask, write: Floats) -> None:
    usual = ~builder.forward.first & (builder.forward.off | on)
    one = fits.constant_read(builder.view.states[usual], on[usual])
    builder.pair(gate, 2 * one, one, write, 4)
