"""Lower one instruction at one place, by fitting its vectors to the host's states there."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt
from typing import Any

import numpy as np

from graftc.front.gates import SAID
from graftc.front.opcodes import MAX_DISTANCE, NEURONS, SWITCHES, TAKES, Instruction
from graftc.inplace import fits, opcodes
from graftc.inplace.activations import Activations, View
from graftc.inplace.meaning import Meaning
from graftcore.errors import GraftError
from graftcore.linear import ONE
from graftcore.opcodes import At, Latest
from graftcore.surgery import DOMINANT, MAX_PERTURBATIVE, OUTPUT, PERTURBATIVE
from graftrt.kernels import Floats

CONTEXT = 2048  # over which a switch's pattern holds
# One exact conversation is a single state, so its gate can close right behind it. Near misses
# that the fit has not seen fall between it and those that it has. Without a slope, those few
# would settle the gate's direction, and unrelated text could land anywhere.
_EXACT_LEAD, _EXACT_SLOPES = 0.1, (30.0, 300.0, 3000.0)
_SHARPNESS = 40.0  # of a gate at its lead
_DOMINANT_SIZE, _OUTPUT_SIZE = 10.0, 100.0  # times the token's norm
_KEY_SIZE, _ATTENTION_LEAD, _VALUE_GAIN = 3.0, 24.0, 30.0
_WIDE_MARGIN = 0.5  # of the margin that the fitted tokens have


class Unfit(Exception):
    """This place will not do, for the reason given. Another may."""


@dataclass(frozen=True)
class Place:
    time: int
    slots: tuple[int, ...] = ()


@dataclass(frozen=True)
class Lowered:
    edits: list[opcodes.Edit]
    write: Floats | None = None  # what a value of 1 adds to the residual
    stray: float = 0.0  # for a switch: the most that it reads where its flag is off


def fitted_gate(
    host: Activations,
    states: Floats,
    on: fits.Mask,
    lead: float = 1.0,
    slopes: Sequence[float] = (0.0,),
) -> Floats:
    if not on[host.fitted].any():
        raise Unfit("its gate is on at too few tokens to fit")
    for slope in slopes:
        read = fits.detector(states[host.fitted], on[host.fitted], lead, slope)
        if read is None:
            raise Unfit("no linear read tells its gate's tokens from the others")
        if (states @ read)[~on & ~host.near].max(initial=-1) <= -_WIDE_MARGIN:
            return read * _SHARPNESS / lead
    raise Unfit("its gate's margin on unrelated text is too narrow [rule 4]")


def exact_gate(host: Activations, states: Floats, on: fits.Mask) -> Floats:
    """For tokens that each end one exact conversation."""
    return fitted_gate(host, states, on, _EXACT_LEAD, _EXACT_SLOPES)


def output_matrix(model: Any) -> Floats:
    """[tokens, width]: the read of a normalised state that gives each logit."""
    return np.asarray((model.lm_head.weight * model.model.norm.weight).cpu().double().numpy())


def voice(model: Any, token: int) -> Floats | None:
    """The state in which the model most surely says a token."""
    return fits.token_direction(output_matrix(model), token)


class Lowering:
    def __init__(self, activations: Activations, meaning: Meaning, taken: Sequence[Floats]) -> None:
        self._host, self._meaning, self._shape = activations, meaning, activations.host.shape
        self.taken = list(taken)  # the directions of other channels
        self._gates: dict[tuple[str, int], Floats] = {}
        self._key_sizes: dict[tuple[int, int], float] = {}  # as they were before any switch
        self._voices: dict[int, Floats] = {}

    def lower(self, item: Instruction, place: Place) -> Lowered:
        shape, head = self._shape, item.pins.head or 0
        if item.op in TAKES:
            take = opcodes.head_take if item.op == "head_take" else opcodes.group_kv
            return Lowered(take(shape, head))
        view = self._host.view(place.time)
        if item.op in SWITCHES:
            return self._switch(item, view, place.time // 2)
        on = self._meaning.values[item.id] != 0
        write, value = self._write(item, view), view.row(self._read(item.reads or ONE, view, on))
        if item.op in NEURONS:
            one = view.row(self._read(ONE, view, on)) if item.reads else value
            if item.op == "kink":
                excess = value - item.params.get("threshold", 0) * one
                sharpness = 10 * _SHARPNESS / self._meaning.values[item.id].max()
                return Lowered(opcodes.kink(place.slots[0], excess, one, write, sharpness), write)
            gate = view.row(self._gate(item, view, place.time))
            return Lowered(opcodes.gated_linear(place.slots, gate, one, value, write), write)
        if item.op == "vtake":
            return Lowered(opcodes.vtake(shape, head, place.slots[0], value, write), write)
        own = self._host.projected(place.time // 2, "v")[:, self._value_row(head, place.slots[0])]
        gain = _VALUE_GAIN * (np.abs(own).max() or 1.0)
        return Lowered(opcodes.vadd(shape, head, place.slots[0], value, write, gain), write)

    def _value_row(self, head: int, channel: int) -> int:
        return opcodes.group_of(self._shape, head) * self._shape.head_dim + channel

    def _read(self, channel: str, view: View, stressed: fits.Mask) -> Floats:
        if channel == ONE:
            usual = ~self._host.first
            return fits.constant_read(view.states[usual], stressed[usual])
        return fits.signal_read(view.states, self._meaning.channels[channel])

    def _gate(self, item: Instruction, view: View, time: int) -> Floats:
        if (item.id, time) not in self._gates:
            assert item.gate
            on = self._meaning.holds(item.gate) & ~self._host.first
            fit = exact_gate if item.gate.named(SAID) else fitted_gate
            self._gates[item.id, time] = fit(self._host, view.states, on)
        return self._gates[item.id, time]

    def _write(self, item: Instruction, view: View) -> Floats:
        values = np.abs(self._meaning.values[item.id])
        on = values > 0
        units = view.norms[on] / values[on]  # the write that would equal each token's norm
        if item.writes == OUTPUT:
            return self._voice(item) * _OUTPUT_SIZE * float(units.max())
        direction = fits.quiet_direction(view.states[~self._host.first], self.taken)
        size = item.params.get("size", 1.0)
        if item.regime == PERTURBATIVE:  # a little less, since the constant read is not exactly 1
            return direction * size * 0.8 * MAX_PERTURBATIVE * float(units.min())
        if item.regime == DOMINANT:
            return direction * size * _DOMINANT_SIZE * float(units.max())
        return direction * size * float(np.median(units))

    def _voice(self, item: Instruction) -> Floats:
        assert isinstance(item.says, int)
        if item.says not in self._voices:
            direction = voice(self._host.model, item.says)
            if direction is None:
                raise GraftError(
                    f"no state makes the model say the token of `{item.id}`", item.where
                )
            self._voices[item.says] = direction
        return self._voices[item.says]

    def _switch(self, item: Instruction, view: View, layer: int) -> Lowered:
        shape, head, size = self._shape, item.pins.head or 0, item.params.get("size", 1.0)
        if shape.family.qk_norm:
            message = f"`{item.id}` cannot switch a head whose queries and keys are normalised"
            raise GraftError(message, item.where, "use a model without q/k norm, or `grow`")
        flag = self._meaning.channels[item.reads]
        read = self._read(item.reads, view, flag > 0.5)
        stray = float(np.abs(view.states @ read)[flag == 0].max(initial=0))
        group = head if item.op == "keyswitch" else opcodes.group_of(shape, head)
        # The host's own keys are what a switched key has to outweigh.
        keys = self._host.projected(layer, "k")[:, group * shape.head_dim :][:, : shape.head_dim]
        key_size = self._key_sizes.get((layer, group))
        if key_size is None:
            key_size = _KEY_SIZE * float(np.median(np.linalg.norm(keys, axis=1))) or 1.0
            self._key_sizes[layer, group] = key_size
        if item.op == "keyswitch":
            change = key_size * size * fits.plain_key(shape.head_dim // 2)
            return Lowered(opcodes.switch("k", head, view.row(read), change), stray=stray)
        offset = int(item.params.get("offset", 0))
        kernel = At(MAX_DISTANCE) if offset else Latest(int(item.params["reach"]))
        pattern = fits.attention_pattern(kernel, offset, shape.frequencies, CONTEXT)
        if pattern is None:
            raise GraftError(f"this model's heads cannot attend as `{item.id}` asks", item.where)
        query, _, lead = pattern
        change = size * query * _ATTENTION_LEAD * sqrt(shape.head_dim) / (key_size * lead)
        own = (
            self._host.projected(layer, "q")[flag > 0.5].mean(axis=0).reshape(shape.heads, -1)[head]
        )
        return Lowered(opcodes.switch("q", head, view.row(read), change - own), stray=stray)
