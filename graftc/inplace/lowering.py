"""Lower one instruction at one place, by fitting its vectors to the host's states there."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from graftc.inplace import fits, opcodes
from graftc.inplace.activations import SINK_MARGIN, Activations, View
from graftc.inplace.meaning import Meaning
from graftc.inplace.switches import Switches
from graftcore.errors import GraftError
from graftcore.linear import ONE
from graftcore.surgery import DOMINANT, MAX_PERTURBATIVE, OUTPUT, PERTURBATIVE
from graftfront.gates import SAID
from graftfront.opcodes import NEURONS, SWITCHES, TAKES, Instruction
from graftrt.kernels import Floats

# One exact conversation is a single state, so its gate can close right behind it. Near misses
# that the fit has not seen fall between it and those that it has. Without a slope, those few
# would settle the gate's direction, and unrelated text could land anywhere.
_EXACT_LEAD, _EXACT_SLOPES = 0.1, (30.0, 300.0, 3000.0)
_SHARPNESS = 40.0  # of a gate at its lead
_DOMINANT_SIZE, _OUTPUT_SIZE = 10.0, 100.0  # times the token's norm
# To allow for rounding, a gate takes the first of these leads that is so many times its
# noise. Its pair is twice as sharp and lies far apart, or 16-bit weights would make the two equal.
_ROUNDED_LEADS, _NOISES, _ROUNDED_WIDTH = (0.1, 0.35, 1.0), 4.0, 32.0
_TEXT_SLOPES, _VALUE_GAIN = (0.0, 3.0, 30.0), 30.0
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
    lead: float,
    slopes: Sequence[float],
    noise: Floats | None,
    is_wary: bool = False,
) -> Floats:
    if not on[host.fitted].any():
        raise Unfit("its gate is on at too few tokens to fit")
    rows, wanted = states[host.fitted], on[host.fitted]
    shares = np.ones(len(rows))
    if is_wary:
        rare = fits.faded(states[host.fitted & ~(on | host.near | host.first | host.sinks)])
        rows, wanted = np.vstack([rows, rare]), np.pad(wanted, (0, len(rare)))
        shares = np.where(np.pad(host.sinks[host.fitted], (0, len(rare))), SINK_MARGIN, 1)
    for slope in slopes:
        read = fits.detector(rows, wanted, lead, slope * shares, noise)
        if read is None:
            raise Unfit("no linear read tells its gate's tokens from the others")
        if (states @ read)[~on & ~host.near].max(initial=-1) <= -_WIDE_MARGIN:
            return read * _SHARPNESS / lead
    raise Unfit("its gate's margin on unrelated text is too narrow [rule 4]")


def exact_gate(
    host: Activations,
    states: Floats,
    on: fits.Mask,
    lead: float = _EXACT_LEAD,
    noise: Floats | None = None,
) -> Floats:
    """For tokens that each end one exact conversation."""
    with suppress(Unfit):  # in some hosts, faded states cannot be told from the question's
        return fitted_gate(host, states, on, lead, _EXACT_SLOPES, noise, is_wary=True)
    return fitted_gate(host, states, on, lead, _EXACT_SLOPES, noise)


def _rounded_gate(
    host: Activations,
    states: Floats,
    on: fits.Mask,
    shifts: Floats,
    is_exact: bool,
) -> tuple[Floats, float]:
    """With its lead over the noise of rounding, on shifts that its fit has not seen."""
    seen, unseen = np.split(shifts, [-len(shifts) // 4])
    for lead in _ROUNDED_LEADS if is_exact else (1.0,):
        if is_exact:
            gate = exact_gate(host, states, on, lead, seen)
        else:
            gate = fitted_gate(host, states, on, lead, _TEXT_SLOPES, seen)
        margin = _SHARPNESS / max(float(np.sqrt(np.mean((unseen @ gate) ** 2))), 1e-9)
        if margin >= _NOISES:
            break
    return 2 * gate, margin


def output_matrix(model: Any) -> Floats:
    """[tokens, width]: the read of a normalised state that gives each logit."""
    return np.asarray((model.lm_head.weight * model.model.norm.weight).cpu().double().numpy())


class Lowering:
    def __init__(
        self,
        activations: Activations,
        meaning: Meaning,
        taken: Sequence[Floats],
        shifts: Sequence[Floats],
    ) -> None:
        """`shifts` are those of `rounding`."""
        self._host, self._meaning, self._shape = activations, meaning, activations.host.shape
        self.taken = list(taken)  # the directions of other channels
        self._gates: dict[tuple[str, int], Floats] = {}
        self._shifts, self._switches = shifts, Switches(activations, meaning)
        self.margins: dict[tuple[str, int], float] = {}  # of each gate, over its noise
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
            return Lowered(
                opcodes.gated_linear(place.slots, gate, one, value, write, _ROUNDED_WIDTH), write
            )
        if item.op == "vtake":
            return Lowered(opcodes.vtake(shape, head, place.slots[0], value, write), write)
        own = self._host.projected(place.time // 2, "v")[:, opcodes.group_of(shape, head)]
        gain = _VALUE_GAIN * (np.abs(own[:, place.slots[0]]).max() or 1.0)
        return Lowered(opcodes.vadd(shape, head, place.slots[0], value, write, gain), write)

    def _read(self, channel: str, view: View, stressed: fits.Mask) -> Floats:
        if channel == ONE:
            usual = ~self._host.first
            return fits.constant_read(view.states[usual], stressed[usual])
        return fits.signal_read(view.states, self._meaning.channels[channel])

    def _gate(self, item: Instruction, view: View, time: int) -> Floats:
        if (item.id, time) not in self._gates:
            assert item.gate
            on = self._meaning.holds(item.gate) & ~self._host.first
            is_exact = bool(item.gate.named(SAID))
            self._gates[item.id, time], self.margins[item.id, time] = _rounded_gate(
                self._host, view.states, on, self._shifts[time], is_exact
            )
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
            direction = fits.token_direction(output_matrix(self._host.model), item.says)
            if direction is None:
                raise GraftError(
                    f"no state makes the model say the token of `{item.id}`", item.where
                )
            self._voices[item.says] = direction
        return self._voices[item.says]

    def _switch(self, item: Instruction, view: View, layer: int) -> Lowered:
        flag = self._meaning.channels[item.reads]
        read = self._read(item.reads, view, flag > 0.5)
        stray = float(np.abs(view.states @ read)[flag == 0].max(initial=0))
        change = self._switches.change(item, layer)
        return Lowered(
            opcodes.switch(item.op[0], item.pins.head or 0, view.row(read), change), stray=stray
        )
