"""The host on a formula's calibration text, edited and run again one half layer at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from graftc.inplace.activations import Activations
from graftc.inplace.circuit.requests import Part, Role, Text
from graftc.inplace.circuit.sensitivity import measure_sensitivity, with_rare_words
from graftc.inplace.circuit.spare import Spare
from graftc.inplace.fits import Mask
from graftc.inplace.opcodes import Edit
from graftio.models.host import Host
from graftrt.kernels import Floats

_PROMPT_WEIGHT = 25.0  # an answer's first token steers all that follow
_PINNED = (Role.DIGIT, Role.POINT, Role.LABEL, Role.BREAK, Role.STRANGER, Role.FILLER, Role.FOREIGN)


class _Nothing(torch.nn.Module):
    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return inputs.new_zeros(())


class ForwardPass(Activations):
    """States from `time` on are those of the base, until the pass gets there."""

    # A norm may all but hide the dimension that marks an attention sink. Gates that cannot see it
    # must find a sink by what other tokens fetch from one, and so drift in a long text.
    _least_gain = 1e-8

    def __init__(self, host: Host, model: Any, text: Text, layer: int) -> None:
        """Past `layer`, only tokens off scope have the base's states: no others are looked at."""
        self._text, self._first_layer = text, layer
        super().__init__(host, model, text.samples)
        self.parts = [text.parts.get(tokens, Part()) for tokens in self.texts]
        self.off, self.pinned = self.having(Role.OFF), self.having(*_PINNED)
        self.unpinned = self.having(Role.OFF, Role.LATER)
        self.answering = np.array([part.answering for part in self.parts])
        self.breaks = self.having(Role.BREAK) & ~self.answering  # of a request
        self.speaking = self.answering & ~self.having(Role.BREAK)
        self.unspoilt = ~self.having(Role.STRANGER, Role.FOREIGN)  # with none up to here
        for path in self.paths.values():
            self.unspoilt[path] = np.logical_and.accumulate(self.unspoilt[path])
        self.time = 2 * layer
        self.spares: list[Spare] = []
        self._middle: dict[int, torch.Tensor] = {}
        self._before[:layer] = [torch.empty(0)] * layer

    @cached_property
    def general(self) -> Mask:
        found = np.zeros(len(self.texts), bool)
        found[[token for tokens in self._text.general for token in self.paths[tokens]]] = True
        return found

    def _first_run(self, embedded: torch.Tensor) -> list[torch.Tensor]:
        """It measures `sensitivity` too, which runs the last layers on the general text."""
        found, first, layers = [embedded], self._first_layer, self.host.shape.layers
        for layer in range(first):
            found.append(self._layer(layer, found[-1]))
        is_left = ~self.general & [text not in self._text.parts for text in self.texts]
        for path in self.paths.values():  # with all that comes before them
            is_left[path] = np.logical_or.accumulate(is_left[path][::-1])[::-1]
        left = np.flatnonzero(is_left).tolist()
        for layer in range(first, layers):
            found.append(found[-1].clone())
            found[-1][left] = self._tree.keep(range(layer, layer + 1), left, found[-2][left])
            self._tree.forget()
        prompts = set(self._text.prompts)
        measured = measure_sensitivity(
            self.model,
            self._tree,
            [self.paths[tokens] for tokens in self._text.general],
            torch.tensor([_PROMPT_WEIGHT if text in prompts else 1.0 for text in self.texts]),
            first,
            found[first],
            found[first + 1 :],
        )
        self.sensitivity = with_rare_words(self.model, measured)
        return found[1:]

    @property
    def layer(self) -> int:
        return self.time // 2

    @property
    def block(self) -> Any:
        return self.model.model.layers[self.layer]

    def having(self, *roles: Role) -> Mask:
        return np.array([part.role in roles for part in self.parts])

    def residual(self, time: int) -> torch.Tensor:
        return self._middle[time] if time % 2 else self._before[time // 2]

    def normalised(self, layer: int, among: Mask) -> Floats:
        states = self._before[layer][torch.from_numpy(among)].cpu().double()
        return np.asarray((states / states.square().mean(1, keepdim=True).sqrt()).numpy())

    def edit(self, instruction: str, layer: int, edits: Sequence[Edit]) -> None:
        self.sites += self.sites_for(instruction, layer, edits)
        self._install([site for site in self.sites if site.layer == layer])

    def amend(self, layer: int, edits: Sequence[Edit], written: Floats) -> None:
        """Change our edits in an earlier layer, by which `written` is added to the states here."""
        new = {site.slice: site.values for site in self.sites_for("", layer, edits)}
        self.sites = [replace(site, values=new.get(site.slice, site.values)) for site in self.sites]
        self._install([site for site in self.sites if site.layer == layer])
        states = self.residual(self.time)
        states += states.new_tensor(written)
        self._views.clear()

    def attended(self, layer: int) -> torch.Tensor:
        """[tokens, heads * head_dim]: what the heads fetch, before they write it."""
        block, fetched = self.model.model.layers[layer], list[torch.Tensor]()
        attention, kept = block.self_attn, (block.mlp, block.self_attn.o_proj)
        # Neither is needed, and they are most of the work.
        block.mlp, attention.o_proj = torch.nn.Identity(), _Nothing()
        try:
            with attention.o_proj.register_forward_pre_hook(
                lambda _, inputs: fetched.append(inputs[0][0])
            ):
                self._layer(layer, self._before[layer])
        finally:
            block.mlp, attention.o_proj = kept
        return torch.cat(fetched)

    def advance(self, ours: Sequence[int], spare: Sequence[int] = ()) -> Floats:
        """Runs this half layer. Returns what the neurons or value columns `ours` wrote."""
        block, states = self.block, self.residual(self.time)
        if self.time % 2:
            inputs = block.post_attention_layernorm(states)
            active = block.mlp.act_fn(block.mlp.gate_proj(inputs)) * block.mlp.up_proj(inputs)
            writer = block.mlp.down_proj
            self._before[self.layer + 1] = states + writer(active)
        else:
            active, writer = self.attended(self.layer), block.self_attn.o_proj
            self._middle = {self.time + 1: states + writer(active)}
        if some := list(spare):
            parts = active[:, some], writer.weight[:, some].T
            self.spares.append(Spare(self.time, *(x.cpu().double().numpy() for x in parts)))
        self.time += 1
        self._views.clear()
        written = active[:, list(ours)].double() @ writer.weight[:, list(ours)].double().T
        return np.asarray(written.cpu().numpy())
