"""Take the host's own part out of a channel, along the read that a later layer makes of it."""

from __future__ import annotations

import numpy as np

from graftc.inplace.fits import Mask
from graftc.inplace.formula.channels import VETO, Channels, Reads
from graftc.inplace.formula.walk import Walk
from graftc.inplace.opcodes import Edit
from graftcore.kernels import Floats
from graftcore.linear import channel
from graftcore.surgery import SET


class Clearing:
    """One layer's clearing neurons. They read nothing until they are settled."""

    def __init__(self, walk: Walk, reads: Reads, ours: Floats, opened: Floats) -> None:
        """`ours` is what we have written at each token, and `opened` how far the gate is open."""
        self.layer = walk.layer
        self.slots: dict[str, int] = {}  # by channel
        self._walk, self._view = walk, walk.view(walk.time)
        self._reads, self._opened = reads, opened
        states = self._view.states
        rms = self._view.norms[:, None] / np.sqrt(states.shape[1])
        self._hosts = (states * rms - ours) * states.any(axis=0)

    def settle(self, channels: Channels, ours: Floats, tokens: Mask) -> Reads:
        """Fit the reads of the cleared channels to what the host wrote since, and clear along them.

        At pinned tokens the host writes few different things, so a read can be blind to them all.
        """
        walk, view = self._walk, self._view
        spares = [spare for spare in walk.spares if spare.time > 2 * self.layer]
        reads = Reads(
            channels, walk.view(walk.time), ours + self._hosts, tokens, walk, spares=spares
        )
        edits, written = list[Edit](), np.zeros_like(ours)
        for name, slot in self.slots.items():
            read = reads.exact(channel(name)) + (reads.raw_veto if name == VETO else 0)
            read = self._reads.like(reads, read)
            edits.append(("up", slot, SET, view.row(read)))
            written -= np.outer(self._opened * (view.states @ read), channels.vector(channel(name)))
        walk.amend(self.layer, edits, written)
        return reads
