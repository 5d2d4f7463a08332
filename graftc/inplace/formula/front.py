"""Find the question, and pin each later token of its turn to a state that says what it is."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from graftc.inplace import fits
from graftc.inplace.formula import lures
from graftc.inplace.formula.channels import HARMLESS, QUIET
from graftc.inplace.formula.lures import COVER_SHARE
from graftc.inplace.formula.text import Role
from graftc.inplace.formula.theatre import SHARPNESS, Theatre
from graftc.inplace.lowering import Unfit, exact_gate
from graftcore.kernels import Floats
from graftcore.linear import ONE, TRUE, Linear, channel, dot, total
from graftcore.surgery import DOMINANT, MAX_PERTURBATIVE, MIN_DOMINANT

# In usual norms. A larger pin would drown what attention writes in float32's rounding.
PIN, _HOLD, _ANCHOR = 2000.0, 60.0, 10.0
ROOM = 0.02 * PIN  # for a neuron's write to a pinned token
LARGE = (ONE, *(f"bit:{n}" for n in range(8)))  # the channels that make up a pin
_ONE_SHARE, _BIT_SHARE, _SCORE_SHARE = 0.45, 0.205, 0.005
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

    @property
    def value(self) -> Linear:
        return dot(self.bits, (1, 2, 4, 8))


def pin_tokens(theatre: Theatre) -> Pinned:
    """Four layers. Only neurons make the large writes, since only they have gates."""
    walk, channels = theatre.walk, theatre.channels
    first_lure, near, _ = lures.lure(walk, channels.reserved, walk.layer + 1, is_strong=False)
    lure, far, is_sure = lures.lure(walk, channels.reserved, walk.layer + 2, is_strong=True)
    cover = lures.cover(walk, channels.reserved)
    channels.shared += [first_lure, lure, cover]
    anchors, stops = walk.having(Role.ANCHOR), walk.having(Role.STOP)

    theatre.skip()
    with theatre.instruction("anchor", anchors, DOMINANT):
        size = _ANCHOR * theatre.view.norms[anchors].max()
        write = channels.vector(channels.declare("anchor", size, QUIET)) + size * first_lure
        _step(theatre, exact_gate(walk, theatre.view.states, anchors), anchors, write)

    # A faint flag first, so that the next turn can be told and left alone.
    with theatre.instruction("hint", stops):
        size = 0.8 * MAX_PERTURBATIVE * theatre.view.norms[stops].min()
        anchor = theatre.focus(anchors).quiet(channel("anchor"))
        theatre.carry(anchor, {near: channels.declare("hint", size, HARMLESS)}, anchors)
    with theatre.instruction("stop", stops, DOMINANT):
        size = _ANCHOR * theatre.view.norms[stops].max()
        write = channels.vector(channels.declare("stop", size / 20)) + size * lure
        hidden = np.linalg.qr(channels.private.T)[0]
        hint = channels.directions["hint"]
        visible = np.eye(len(hint)) - hidden @ hidden.T + np.outer(hint, hint)
        among = ~anchors
        read = visible @ _classified(theatre.view.states[among] @ visible, stops[among], "a turn")
        _step(theatre, SHARPNESS * read, stops, write)
        # The anchor lures the next layer's head too, but less than a stop does.
        reads, size = theatre.focus(anchors), _ANCHOR * theatre.view.norms[anchors].max()
        anchor = reads.share("anchor")
        gate = theatre.above(anchor, anchors)
        theatre.pair(gate, 2 * anchor, anchor, 2 * size * (channels.directions["anchor"] + lure), 4)
    theatre.calibrate("anchor", anchors)

    with theatre.instruction("flag", walk.pinned, DOMINANT):
        size = (1.1 if is_sure else 2.0) * MIN_DOMINANT * theatre.view.norms[walk.pinned].max()
        anchor = theatre.focus(anchors).quiet(channel("anchor"))
        theatre.carry(anchor, {far: channels.declare("flag", size, HARMLESS)})
    scores, margin = _hold(theatre, lure, cover)

    theatre.skip()
    with theatre.instruction("pin", walk.pinned, DOMINANT):
        theatre.focus(walk.pinned, "held")
        size = PIN * theatre.norm
        one = channels.declare(ONE, _ONE_SHARE * size, QUIET)
        signed = [channels.declare(f"bit:{n}", 2 * _BIT_SHARE * size, QUIET) for n in range(8)]
        theatre.kink(
            TRUE, TRUE, channels.vector(one - total(signed) * 0.5) + COVER_SHARE * size * cover
        )
        for score, bit in zip(scores, signed, strict=True):
            theatre.when(score * 4, TRUE, bit)
    is_digit, is_point, is_label, is_break, *bits = (bit + 0.5 for bit in signed)
    return Pinned(is_digit, is_point, is_label, is_break, bits, cover, margin)


def _hold(theatre: Theatre, lure: Floats, cover: Floats) -> tuple[list[Linear], float]:
    """Give flagged tokens one norm, and keep the scores of their classes."""
    walk, channels, margins = theatre.walk, theatre.channels, []
    codes, plain = np.array([part.code for part in walk.parts]), ~walk.having(Role.STRANGER)
    classes = [(walk.having(role), plain) for role in (Role.DIGIT, Role.POINT, Role.LABEL)]
    classes.append((walk.having(Role.BREAK, Role.STRANGER), walk.pinned))
    classes += [(codes >> bit & 1 == 1, plain) for bit in range(4)]
    with theatre.instruction("hold", walk.pinned, DOMINANT):
        reads, states = theatre.focus(walk.pinned), theatre.view.states
        flag, size = reads.share("flag"), _HOLD * theatre.norm
        gate = theatre.above(flag - reads.share("anchor"), walk.pinned)
        held = channels.vector(channels.declare("held", size * np.sqrt(1 - COVER_SHARE**2)))
        theatre.pair(gate, 2 * flag, flag, held + COVER_SHARE * size * cover, 4)
        # The lures have done their work, and would draw the heads of later turns.
        lured, luring = walk.having(Role.ANCHOR, Role.STOP), reads.along(lure)
        covering = _ANCHOR * theatre.view.norms[lured].max() * cover
        theatre.neuron(theatre.above(luring, lured), luring, covering)
        level, scores = float(np.median(states[walk.pinned] @ gate)), []
        # After a stranger the request is refused, whatever its later tokens are taken for.
        vital = walk.unspoilt | walk.having(Role.STRANGER)
        for number, (on, known) in enumerate(classes):
            fitted, unseen = (walk.pinned & known & some for some in (walk.fitted, ~walk.fitted))
            read = _classified(states[fitted], on[fitted], "a token's class", vital[fitted])
            margins.append(
                np.where(on, states @ read, -states @ read)[unseen & walk.unspoilt].min()
            )
            scores.append(channels.declare(f"score:{number}", _SCORE_SHARE * size))
            theatre.neuron(gate, read, channels.vector(scores[-1]) / level)
    theatre.calibrate("held", walk.pinned)
    return scores, float(min(margins))


def _classified(states: Floats, on: fits.Mask, what: str, vital: fits.Mask | None = None) -> Floats:
    read = fits.soft_detector(states, on)
    margins = np.where(on, states @ read, -states @ read)
    if (margins if vital is None else margins[vital]).min() < _LEAST_MARGIN:
        raise Unfit(f"no linear read of the host's state tells {what} [rule 4]")
    return read


def _step(theatre: Theatre, gate: Floats, on: fits.Mask, write: Floats) -> None:
    usual = ~theatre.walk.first & (theatre.walk.off | on)
    one = fits.constant_read(theatre.view.states[usual], on[usual])
    theatre.pair(gate, 2 * one, one, write, 4)
