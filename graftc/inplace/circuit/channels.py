"""Channels in the host's residual stream: their directions, and how to read them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.linalg import null_space

from graftc.inplace.activations import SINK_MARGIN, View
from graftc.inplace.circuit.forward_pass import ForwardPass
from graftc.inplace.circuit.spare import Spare
from graftc.inplace.fits import Mask, second_moments
from graftc.inplace.lowering import Unfit
from graftcore.errors import GraftError
from graftcore.linear import ONE, TRUE, Linear, channel
from graftrt.kernels import Floats, shortest

PARTITIONS, CHANNELS = 2, 80  # programs in one model, and directions for each
_QUIET = 14
# What attention reads must be quiet, and what it writes must be harmless, as it has no gates.
QUIET, HARMLESS, GATED = range(3)
VETO = "veto"  # a channel that cancels what the veto reads of the host in scope
_OFF_WEIGHT = 1e-3  # of noise off scope, where a veto covers it, against noise in scope
_VETO_WEIGHT, _SPREAD_WEIGHT = 1000.0, 300.0
_VETO_SAFETY, _LEAST_VETO = 3.0, 600.0


class Channels:
    """Every program reserves the same directions, so each can be blind to the other's."""

    def __init__(self, moments: Floats, sensitivity: Floats, taken: Sequence[Floats]) -> None:
        quiet, rest = np.split(np.linalg.eigh(moments)[1].T, [PARTITIONS * _QUIET])
        cost = sum(
            m / np.median(np.linalg.eigvalsh(m)) * w for m, w in ((moments, 1), (sensitivity, 4))
        )
        others = np.linalg.eigh(rest @ cost @ rest.T)[1].T @ rest
        self.reserved = np.concatenate([quiet, others])[: PARTITIONS * CHANNELS]
        self.reserved *= np.sign(self.reserved.sum(axis=1))[:, None]
        partitions = [self.reserved[partition::PARTITIONS] for partition in range(PARTITIONS)]
        free = [
            b for b in partitions if not len(taken) or np.abs(b @ np.array(taken).T).max() < 0.9
        ]
        if not free:
            message = f"a model has room for {PARTITIONS} formulas in place"
            raise GraftError(message, fix="use --placement grow for the others")
        # A partition's first direction is its program's `ONE`, which shuts the gates of the others.
        self._one, *self._quiet = free[0][:_QUIET]
        self._others = list(free[0][_QUIET:])
        self.strangers = [partition[0] for partition in partitions if partition is not free[0]]
        self.directions: dict[str, Floats] = {}
        self.units: dict[str, float] = {}  # the length of a value of 1
        self.shared: list[Floats] = []  # vectors that every program writes

    def declare(self, name: str, unit: float, need: int = GATED) -> Linear:
        free = self._quiet if need == QUIET else self._others
        self.directions[name] = self._one if name == ONE else free.pop(-1 if need == GATED else 0)
        self.units[name] = unit
        return channel(name)

    def borrow(self, name: str, unit: float, lender: str = "") -> Linear:
        """Another channel's direction, or else the quiet one that is given out last."""
        self.directions[name] = self.directions[lender] if lender else self._quiet[-1]
        self.units[name] = unit
        return channel(name)

    def vector(self, form: Linear) -> Floats:
        return np.asarray(
            sum(w * self.units[name] * self.directions[name] for name, w in form.terms.items())
        )

    @property
    def private(self) -> Floats:
        """[vectors, width]: all that any program writes."""
        return np.array([*self.reserved, *self.shared])


class Reads:
    """The reads of one half layer, scaled for the tokens in `focus`, which are pinned alike."""

    def __init__(
        self,
        channels: Channels,
        view: View,
        ours: Floats,
        focus: Mask,
        forward: ForwardPass,
        one: str = ONE,
        spares: Sequence[Spare] = (),
    ) -> None:
        self._channels, self._one, off = channels, one, forward.unpinned
        self._margins = np.where(forward.sinks[off], SINK_MARGIN, 1)
        self._off, self._focus = view.states[off], view.states[focus]
        root = np.sqrt(view.states.shape[1])
        self._rms = float(np.median(view.norms[focus])) / root
        hosts = self._focus * (view.norms[focus] / root)[:, None] - ours[focus]
        is_seen = view.states.any(axis=0)  # a norm's weight may hide a dimension
        self._hosts = hosts * is_seen * root / np.median(view.norms[off])
        losses = np.concatenate([hosts[:0], *(spare.losses(focus) for spare in spares)])
        losses = losses * is_seen * root / np.median(view.norms[off])
        self._losses, self._private = losses.T @ losses, channels.private * is_seen

    def reuse(self, other: Reads) -> None:
        """What does not depend on the focus, from reads of the same view."""
        self._off = other._off
        if "_moments" in vars(other):
            self._moments = other._moments

    def adopt(self, other: Reads, names: Sequence[str]) -> None:
        """Read these channels, and the veto, as `other` does."""
        for name in names:
            column = self._column(self._channels.directions[name])
            self._exact[:, column] = other._exact[:, column]
        if VETO in names:
            self.raw_veto = other.raw_veto + other.exact(channel(VETO))

    def like(self, later: Reads, read: Floats) -> Floats:
        """A later layer's read, for this one, whose norm may hide other dimensions."""
        return np.asarray(read + self._exact @ ((later._private - self._private) @ read))

    def share(self, name: str) -> Floats:
        """The cosine of a state with a channel, with the least stray reading off scope."""
        return self.along(self._channels.directions[name])

    def along(self, private: Floats) -> Floats:
        """The same for any of the private vectors."""
        return self._dual(self._quiet, private) / float(np.sqrt(len(private)))

    def foreign(self) -> Floats:
        """The cosine with another program's pin."""
        return np.asarray(sum(map(self.along, self._channels.strangers)))

    def quiet(self, form: Linear) -> Floats:
        return self._scaled(self._quiet, form)

    def exact(self, form: Linear) -> Floats:
        """With the least of the host's noise in scope."""
        return self._scaled(self._exact, form)

    def gate(self, read: Floats) -> Floats:
        """The same in scope, and far below 0 at every other token."""
        worst = np.max(np.abs(self._off @ read) / (self._off @ self._veto).clip(0.5))
        return np.asarray(read - (_VETO_SAFETY * worst + _LEAST_VETO) * self._veto)

    @cached_property
    def natural(self) -> Floats:
        """At least 1 at the host's usual states, and 0 for all that programs write."""
        return self._positive(np.eye(self._off.shape[1]))

    @cached_property
    def raw_veto(self) -> Floats:
        """Like `natural`, but steady at our pinned tokens, and positive at another program's."""
        varying = second_moments(self._hosts - self._hosts.mean(axis=0)) + self._losses
        weight = _VETO_WEIGHT * (3 * _SPREAD_WEIGHT)
        read = self._positive(np.eye(len(varying)) + weight * varying)
        return np.asarray(read + self.foreign())

    @cached_property
    def _veto(self) -> Floats:
        return np.asarray(self.raw_veto - np.mean(self._focus @ self.raw_veto) * self.exact(TRUE))

    @cached_property
    def _moments(self) -> Floats:
        return second_moments(self._off)

    @cached_property
    def _quiet(self) -> Floats:
        return self._duals(self._moments)

    @cached_property
    def _exact(self) -> Floats:
        hosts = self._hosts.T @ self._hosts / len(self._hosts) + self._losses
        return self._duals(hosts + _OFF_WEIGHT * self._moments)

    def _duals(self, moments: Floats) -> Floats:
        """[width, vectors]: the reads of least variance that each see one private vector."""
        solved = np.linalg.solve(moments, self._private.T)
        return np.asarray(solved @ np.linalg.inv(self._private @ solved))

    def _positive(self, cost: Floats) -> Floats:
        """The widest margin, since text unlike any in the calibration must stay on its side."""
        mean = self._off.mean(axis=0)  # a read that varies little on seen text errs less on unseen
        cost = cost + _SPREAD_WEIGHT * (self._moments - np.outer(mean, mean))
        free = null_space(self._private)
        basis = free @ np.linalg.inv(np.linalg.cholesky(free.T @ cost @ free)).T
        if (read := shortest(self._off @ basis, self._margins)) is None:
            raise Unfit("no linear read is positive on all of the host's states")
        return np.asarray(basis @ read)

    def _column(self, private: Floats) -> int:
        return int(np.argmax(self._channels.private @ private))

    def _dual(self, duals: Floats, private: Floats) -> Floats:
        return np.asarray(duals[:, self._column(private)])

    def _scaled(self, duals: Floats, form: Linear) -> Floats:
        terms = ((self._one if name == ONE else name, w) for name, w in form.terms.items())
        directions, units = self._channels.directions, self._channels.units
        reads = (self._dual(duals, directions[name]) * w / units[name] for name, w in terms)
        return np.asarray(self._rms * sum(reads))
