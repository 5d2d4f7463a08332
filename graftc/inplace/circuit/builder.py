"""Take neurons and value channels from the host, and keep the record of what they write."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from graftc.inplace import opcodes
from graftc.inplace.activations import View
from graftc.inplace.circuit.channels import GATED, VETO, Channels, Reads
from graftc.inplace.circuit.clearing import Clearing
from graftc.inplace.circuit.forward_pass import ForwardPass
from graftc.inplace.fits import Mask
from graftc.inplace.lowering import Unfit
from graftcore.linear import ONE, TRUE, Linear, channel
from graftcore.surgery import ADD, OUTPUT, PERTURBATIVE, SET, Slice, Write
from graftrt.kernels import Floats

SHARPNESS = 160.0  # of a gate, for each unit of its condition
_RAMP = 0.27  # a pair is off below minus this, and on above it
_KINK_SHARPNESS = 4000.0
_CHANNELS_OF_A_GROUP = 6
_GATE_SIZE, _LEAST_RATIO = 100.0, 4.0
_FAINTER = 2.5  # than any seen, a flag must still count; beyond that, the margin goes to the host
_SPARES, _MORE_SPARES = 1.5, 4  # for each slot that we take in a half layer, and besides
_VETO_UNIT = 8000.0  # in usual norms; at a pinned token the veto reads about a thousandth


class Builder:
    def __init__(
        self, forward: ForwardPass, channels: Channels, avoided: Collection[Slice]
    ) -> None:
        self.forward, self.channels, self.shape = forward, channels, forward.host.shape
        self.writes: list[Write] = []
        self.strays: dict[str, float] = {}  # the most that each writes off scope, over the norm
        self._avoided = set(avoided)
        self._ours = np.zeros((len(forward.texts), self.shape.width))
        self._edits: list[opcodes.Edit] = []
        self._signals: list[int] = []  # the neurons or columns among them that carry a channel
        self._slots: Iterator[int] = iter(())
        self._focused: View | None = None
        self._clearing: Clearing | None = None
        self._settled: tuple[int, Reads, list[str]] | None = None

    @property
    def view(self) -> View:
        return self.forward.view(self.forward.time)

    @property
    def norm(self) -> float:
        """Of a usual token here."""
        return float(np.median(self.view.norms[self.forward.general]))

    def focus(self, tokens: Mask, one: str = ONE) -> Reads:
        forward = self.forward
        reads = Reads(self.channels, self.view, self._ours, tokens, forward, one, forward.spares)
        if self._focused is self.view:
            reads.reuse(self.reads)
        self.reads: Reads = reads
        self._focused = self.view
        if self._settled and self._settled[0] == forward.time:
            self.reads.adopt(*self._settled[1:])
        return self.reads

    def above_noise(self, name: str, times: float, need: int = GATED) -> Linear:
        """A new channel, whose 1 is this many times the spread of the host's own part of it."""
        form = self.channels.declare(name, 1, need)
        noise = np.std(self.view.states[self.forward.off] @ self.reads.share(name))
        self.channels.units[name] = times * float(noise) * self.norm
        return form

    def calibrate(self, name: str, tokens: Mask) -> None:
        """Call 1 what was written at these tokens."""
        written = self._ours[tokens] @ self.channels.directions[name]
        self.channels.units[name] = float(np.median(written))

    def written(self, name: str) -> Floats:
        """The value that we have put into a channel, at each token."""
        return np.asarray(self._ours @ self.channels.directions[name] / self.channels.units[name])

    def skip(self) -> None:
        self.forward.advance([])

    @contextmanager
    def instruction(self, name: str, on: Mask, regime: str = PERTURBATIVE) -> Iterator[None]:
        """One half layer. Its first new channel stands for it in the delta's record."""
        forward, known = self.forward, len(self.channels.directions)
        time, norms = forward.time, self.view.norms
        if time % 2:
            order = np.argsort(forward.sensitivity.neurons[forward.layer], kind="stable").tolist()
            self._slots = (n for n in order if (time // 2, "gate", n) not in self._avoided)
        yield
        forward.edit(name, forward.layer, self._edits)
        written = forward.advance(self._signals, self._spares())
        if time % 2 == 0:  # all else that a head writes takes back the host's own write
            directions = np.array([*{id(d): d for d in self.channels.directions.values()}.values()])
            written = written @ directions.T @ directions
        self._ours += written
        self._edits, self._signals = [], []
        sizes = np.linalg.norm(written, axis=1) / norms
        self.strays[name] = float(sizes[forward.off].max())
        least, most = (float(f"{size:.2g}") for size in (sizes[on].min(), sizes[on].max()))
        new = list(self.channels.directions.values())[known:]
        direction = new[0] if new else written[on][0] / np.linalg.norm(written[on][0])
        target, last = name if new else OUTPUT, 2 * self.shape.layers - 1
        self.writes.append(
            Write(name, target, time, last, regime, (least, most), direction.astype(np.float32))
        )
        if not self.writes[-1].keeps_regime:
            raise Unfit(
                f"`{name}` writes {least} to {most} of the norm, which is not {regime} [rule 3]"
            )

    def neuron(self, gate: Floats, up: Floats, write: Floats, is_signal: bool = True) -> None:
        slot, row = next(self._slots), self.view.row
        self._edits += opcodes.neuron(slot, row(gate), row(up), write)
        self._signals += [slot] * is_signal

    def pair(self, gate: Floats, half: Floats, up: Floats, write: Floats, width: float) -> None:
        """`up` where the gate is above `half`, which reads half the `width`."""
        self.neuron(gate + half, up, write / width)
        self.neuron(gate - half, up, -write / width)

    def above(self, share: Floats, on: Mask) -> Floats:
        """A gate that is open where a dominant write has left little of the host's own state."""
        states = self.view.states
        ratios = states @ share / np.abs(states @ self.reads.natural).clip(1e-6)
        least, most = ratios[on].min(), ratios[self.forward.unpinned].max()
        threshold = min(max(np.sqrt(least * most), least / _FAINTER), 1.0)
        # A token of the next turn may fetch part of the flag, and must only stay below the gate.
        if not (least > _LEAST_RATIO * ratios[self.forward.off].max() and most < threshold < least):
            raise Unfit("a flag is too faint to gate on [rule 4]")
        return np.asarray(_GATE_SIZE * (share - threshold * self.reads.natural) / threshold)

    def when(
        self, condition: Linear, value: Linear, write: Linear | Floats, gain: Linear = TRUE
    ) -> None:
        """`value` where the condition is 0.5 or more, and nothing from -0.5 down.

        It is multiplied by `gain`, which must be near 1.
        """
        read = self.reads.exact
        gate, half = self.reads.gate(read(condition * SHARPNESS)), read(gain * SHARPNESS * _RAMP)
        self.pair(gate, half, read(value), self._vector(write), 2 * SHARPNESS * _RAMP)

    def kink(self, excess: Linear, value: Linear, write: Linear | Floats) -> None:
        """`max(0, excess) * value`."""
        gate = self.reads.gate(self.reads.exact(excess * _KINK_SHARPNESS))
        self.neuron(gate, self.reads.exact(value), self._vector(write) / _KINK_SHARPNESS)

    def clear(self, form: Linear) -> None:
        """Take the host's own part out of a channel, so that a faint write can be read there."""
        (name,) = form.terms
        gate = self.reads.gate(self.reads.exact(TRUE * SHARPNESS))
        self.neuron(gate, 0 * gate, -self._vector(form) / SHARPNESS, is_signal=False)
        self._clear_later(name, (self.view.states @ gate).clip(0) / SHARPNESS, 1)

    def clear_unpinned(self, form: Linear, gate: Floats, half: Floats, width: float) -> None:
        """The same in the layer that pins, by a pair whose `half` is in proportion to the norm."""
        (name,) = form.terms
        for sign in (1, -1):
            write = -sign * self._vector(form) / width
            self.neuron(gate + sign * half, 0 * gate, write, is_signal=False)
        upper, lower = ((self.view.states @ (gate + sign * half)).clip(0) for sign in (1, -1))
        self._clear_later(name, (upper - lower) / width, 2)

    def _clear_later(self, name: str, opened: Floats, neurons: int) -> None:
        if not self._clearing or self._clearing.layer != self.forward.layer:
            self._clearing = Clearing(self.forward, self.reads, self._ours, opened)
        slots = [slot for kind, slot, *_ in self._edits if kind == "up"]
        self._clearing.slots[name] = slots[-neurons:]

    def clear_veto(self) -> None:
        """The veto is part of every gate, so its noise would move each kink."""
        self.clear(self.veto())

    def veto(self) -> Linear:
        if VETO not in self.channels.directions:
            self.channels.declare(VETO, _VETO_UNIT * self.norm)
        return channel(VETO)

    def settle(self, tokens: Mask) -> None:
        """Fix the reads of the channels cleared last, for this half layer and these tokens."""
        if self._clearing:
            reads = self._clearing.settle(self.channels, self._ours, tokens)
            self._settled = self.forward.time, reads, list(self._clearing.slots)
            self._clearing = None

    def carry(self, value: Floats, writes: Mapping[int, Linear], mute: Mask | None = None) -> None:
        """Each of these heads, all of one group, fetches `value` into a channel of its own.

        From the `mute` tokens, where the value is 1, the group then fetches nothing else.
        """
        shape, layer = self.shape, self.forward.layer
        group, size = opcodes.group_of(shape, next(iter(writes))), shape.head_dim
        taken = self._avoided | {(layer, kind, index) for kind, index, *_ in self._edits}
        order = np.argsort(self.forward.sensitivity.values[layer][group], kind="stable").tolist()
        slot = next(n for n in order if (layer, "v", group * size + n) not in taken)
        vectors = {head: self.channels.vector(form) for head, form in writes.items()}
        if mute is not None:
            own = self.forward.projected(layer, "v", mute).mean(axis=0)[group]
            own[slot] = 0
            columns = self.forward.block.self_attn.o_proj.weight.cpu().double().numpy()
            for head in opcodes.heads_of(shape, group):
                fetched = columns[:, head * size :][:, :size] @ own
                reserved = self.channels.reserved
                vectors[head] = vectors.get(head, 0) - fetched + fetched @ reserved.T @ reserved
        self._edits += opcodes.vshare(shape, group, slot, self.view.row(value), vectors)
        self._signals += [head * size + slot for head in writes]

    def switch(self, kind: str, head: int, rows: Floats) -> None:
        """Add [head_dim, width] reads to a head's queries, or a group's keys."""
        for index, read in enumerate(rows, head * self.shape.head_dim):
            self._edits += [(kind, index, ADD, self.view.row(read))] * bool(read.any())

    def take(self, kind: str, index: int, read: Floats) -> None:
        """One dimension of this layer's queries or keys becomes `read`."""
        self._edits.append((kind, index, SET, self.view.row(read)))

    def is_free(self, kind: str, index: int) -> bool:
        return (self.forward.layer, kind, index) not in self._avoided

    def quietest_groups(self, layer: int) -> list[int]:
        cheapest = np.sort(self.forward.sensitivity.values[layer], axis=1)[:, :_CHANNELS_OF_A_GROUP]
        order: list[int] = np.argsort(cheapest.sum(axis=1)).tolist()
        return order

    def _spares(self) -> list[int]:
        """The slots that another program has taken here, or would be the first to take."""
        layer, size = self.forward.layer, self.shape.head_dim
        writer = "down" if self.forward.time % 2 else "o"
        taken = {index for kind, index, *_ in self._edits if kind == writer}
        if writer == "down":
            sensitivity = dict(enumerate(self.forward.sensitivity.neurons[layer]))
        else:
            groups = {opcodes.group_of(self.shape, index // size) for index in taken}
            sensitivity = {
                head * size + n: cost
                for group in groups
                for head in opcodes.heads_of(self.shape, group)
                for n, cost in enumerate(self.forward.sensitivity.values[layer][group])
            }
        next_best = sorted(sorted(sensitivity.keys() - taken), key=sensitivity.__getitem__)
        avoided = {index for at, kind, index in self._avoided if (at, kind) == (layer, writer)}
        return sorted(avoided.union(next_best[: int(_SPARES * len(taken)) + _MORE_SPARES]))

    def _vector(self, write: Linear | Floats) -> Floats:
        return self.channels.vector(write) if isinstance(write, Linear) else write
