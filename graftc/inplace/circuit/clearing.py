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


class Clearing:
    """One layer's clearing neurons. They read nothing until they are settled."""

    def __init__(self, forward: ForwardPass, reads: Reads, ours: Floats, opened: Floats) -> None:
        """`ours` is what we have written at each token, and `opened` how far the gate is open."""
        self.layer = forward.layer
        self.slots: dict[str, list[int]] = {}  # by channel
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
        # The tokens have grown since, and a little is left where norms vary.
        later, usual = forward.view(forward.time), float(np.median(view.norms[tokens]))
        scale = usual / float(np.median(later.norms[tokens]))
        hosts = self._hosts * (self._opened * usual / view.norms)[:, None]
        reads = Reads(channels, later, ours + hosts, tokens, forward, spares=spares)
        edits, written = list[Edit](), np.zeros_like(ours)
        for name, slots in self.slots.items():
            read = reads.exact(channel(name)) + (reads.raw_veto if name == VETO else 0)
            read = self._reads.like(reads, read) * scale
            edits += [("up", slot, SET, view.row(read)) for slot in slots]
            written -= np.outer(self._opened * (view.states @ read), channels.vector(channel(name)))
        forward.amend(self.layer, edits, written)
        return reads
