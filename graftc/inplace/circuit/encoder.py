"""Find the question, and pin each later token of its turn to a state that says what it is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graftc.inplace import fits
from graftc.inplace.circuit import sinks
from graftc.inplace.circuit.builder import SHARPNESS, Builder
from graftc.inplace.circuit.calibration import Role
from graftc.inplace.circuit.channels import HARMLESS, QUIET
from graftc.inplace.circuit.sinks import COVER_SHARE
from graftc.inplace.lowering import Unfit, exact_gate
from graftc.inplace.opcodes import group_of
from graftcore.linear import ONE, TRUE, Linear, channel, dot, total
from graftcore.surgery import DOMINANT, MAX_PERTURBATIVE, MIN_DOMINANT
from graftlang.fixed_form import MAX_CHARACTERS
from graftrt.kernels import Floats, shortest

# In usual norms. A larger pin would drown what attention writes in float32's rounding.
PIN, _HOLD, _ANCHOR = 2000.0, 60.0, 10.0
ROOM = 0.02 * PIN  # for a neuron's write to a pinned token
LARGE = (ONE, *(f"bit:{n}" for n in range(8)))  # the channels that make up a pin
_ONE_SHARE, _BIT_SHARE, _SCORE_SHARE = 0.45, 0.205, 0.005
REACH = MAX_CHARACTERS + 1  # so the token before a number is seen
_DIGITS = 0.7  # in usual norms; attention has no gate, so its writes stray in proportion
_FAINTEST_HINT = 0.7  # of the whole, that must still tell a stop
_STOP_LURE = 2.5  # times the anchor's, which it must beat even far off, where both have faded
_HINT_STRESS, _NO_HEADER_LEAD = 30.0, 8.0
_LEAST_MARGIN = 0.1  # of a fitted token's class, where 1 is the aim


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
        size = _ANCHOR * builder.view.norms[anchors].max()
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
        size = _ANCHOR * builder.view.norms[stops].max()
        stop = channels.borrow("stop", size) if is_sparing else channels.declare("stop", size / 20)
        write = channels.vector(stop) + size * sink
        _step(builder, SHARPNESS * _stop_read(builder), stops, write)
        # The anchor draws the next layer's head too, but less than a stop does.
        reads, size = builder.focus(anchors), _ANCHOR * builder.view.norms[anchors].max()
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


def _stop_read(builder: Builder) -> Floats:
    """Positive at a user's header that has the hint. Where it errs, the next turn is lost."""
    forward, channels, view = builder.forward, builder.channels, builder.view
    hidden, hint = np.linalg.qr(channels.private.T)[0], channels.directions["hint"]
    visible = np.eye(len(hint)) - hidden @ hidden.T + np.outer(hint, hint)
    among, stops = ~forward.having(Role.ANCHOR), forward.having(Role.STOP)
    if not builder.is_sparing:
        seen = view.states[among] @ visible
        return np.asarray(visible @ _classified(seen, stops[among], "a turn"))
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
        covering = _ANCHOR * builder.view.norms[drawn].max() * cover
        builder.neuron(builder.above(drawing, drawn), drawing, covering)
        level, scores = float(np.median(states[forward.pinned] @ gate)), []
        # After a stranger the request is refused, whatever its later tokens are taken for.
        vital = forward.unspoilt | forward.having(Role.STRANGER)
        for number, (on, known) in enumerate(_classes(builder)):
            fitted, unseen = (
                forward.pinned & known & some for some in (forward.fitted, ~forward.fitted)
            )
            read = _classified(states[fitted], on[fitted], "a token's class", vital[fitted])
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


def _classified(states: Floats, on: fits.Mask, what: str, vital: fits.Mask | None = None) -> Floats:
    read = fits.soft_detector(states, on)
    margins = np.where(on, states @ read, -states @ read)
    if (margins if vital is None else margins[vital]).min() < _LEAST_MARGIN:
        raise Unfit(f"no linear read of the host's state tells {what} [rule 4]")
    return read


def _step(builder: Builder, gate: Floats, on: fits.Mask, write: Floats) -> None:
    usual = ~builder.forward.first & (builder.forward.off | on)
    one = fits.constant_read(builder.view.states[usual], on[usual])
    builder.pair(gate, 2 * one, one, write, 4)
