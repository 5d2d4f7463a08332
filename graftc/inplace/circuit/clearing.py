"""Take the host's own part out of a channel, along the read that a later layer makes of it."""

from __future__ import annotations

import numpy as np

from graftc.inplace.circuit.channels import VETO, Channels, Reads
from graftc.inplace.circuit.forward_pass import ForwardPass
from graftc.inplace.fits import Mask
from graftc.inplace.opcodes import Edit
from graftcore.linear import channel
from graftcore.surgery import SET
from graftrt.kernels import Floats

_UNPINNED = 0.5  # a token this much smaller than later was cleared in the layer that pinned it


class Clearing:
    """One layer's clearing neurons. They read nothing until they are settled."""

    def __init__(self, forward: ForwardPass, reads: Reads, ours: Floats, opened: Floats) -> None:
        """`ours` is what we have written at each token, and `opened` how far the gate is open."""
        self.layer = forward.layer
        self.slots: dict[str, int] = {}  # by channel
        self._forward, self._view = forward, forward.view(forward.time)
        self._reads, self._opened = reads, opened
        states = self._view.states
        rms = self._view.norms[:, None] / np.sqrt(states.shape[1])
        self._hosts = (states * rms - ours) * states.any(axis=0)

    def settle(self, channels: Channels, ours: Floats, tokens: Mask) -> Reads:
        """Fit the reads of the cleared channels to what the host wrote since, and clear along them.

        At pinned tokens the host writes few different things, so a read can be blind to them all.
        """
        forward, view = self._forward, self._view
        spares = [spare for spare in forward.spares if spare.time > 2 * self.layer]
        reads = Reads(
            channels, forward.view(forward.time), ours + self._hosts, tokens, forward, spares=spares
        )
        edits, written = list[Edit](), np.zeros_like(ours)
        shrunk = np.median(view.norms[tokens] / forward.view(forward.time).norms[tokens])
        scale = shrunk if shrunk < _UNPINNED else 1
        for name, slot in self.slots.items():
            read = reads.exact(channel(name)) + (reads.raw_veto if name == VETO else 0)
            read = self._reads.like(reads, read) * scale
            edits.append(("up", slot, SET, view.row(read)))
            written -= np.outer(self._opened * (view.states @ read), channels.vector(channel(name)))
        forward.amend(self.layer, edits, written)
        return reads
