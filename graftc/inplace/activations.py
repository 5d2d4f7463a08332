"""The host, with its states on the calibration text cached for every layer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from graftc.inplace.calibration import Sample
from graftc.inplace.fits import Mask
from graftc.inplace.opcodes import Edit
from graftcore.surgery import Site, Surgery, by_tensor, install, restore
from graftio.inference.generation import divergence
from graftio.inference.prefix_tree import PrefixTree
from graftio.models.host import Host
from graftio.models.vocabulary import Tokens
from graftrt.kernels import Floats

_ROWS_AT_ONCE = 256
_MEASURED_TOKENS = 768
_LIKELY_TOKENS = 8
_SINK_NORM = 3.0  # in usual norms
# An attention sink's state is like no other, and varies little. A read that gave it a full margin
# would have less for unseen text.
SINK_MARGIN = 0.3


@dataclass(frozen=True)
class View:
    """What one attention or MLP sees."""

    states: Floats  # [tokens, width], divided by their rms
    norms: Floats  # [tokens], before that
    gain: Floats  # the norm's weight; 1 where that is too small to read through

    def row(self, read: Floats) -> Floats:
        """The row of weights that makes this read of `states`."""
        return read / self.gain


class Activations:
    """A token is numbered once, however many samples share the text up to it.

    Time counts half layers: attention of layer `n` runs at `2n`, and its MLP at `2n + 1`.
    """

    _least_gain = 1e-3  # of a norm's usual weight, for a dimension to be read in 16 bits

    def __init__(self, host: Host, model: Any, samples: Sequence[Sample]) -> None:
        self.host, self.model = host, model
        self._tree = PrefixTree(model, [sample.tokens for sample in samples])
        self.paths = self._tree.paths
        embedded = self._tree.embed()
        self.texts: list[Tokens] = [()] * len(embedded)  # for each token, all tokens up to it
        self.fitted, self.near = np.zeros(len(embedded), bool), np.ones(len(embedded), bool)
        for sample in samples:
            path = self.paths[sample.tokens]
            self.fitted[path] |= not sample.held_out
            self.near[path] &= sample.is_near
            for length, token in enumerate(path, 1):
                self.texts[token] = sample.tokens[:length]
        self.first = np.array([len(text) == 1 for text in self.texts])
        self.sites: list[Site] = []
        self._before = [embedded, *self._first_run(embedded)]  # each layer's input, then the output
        self._base = self._before[-1]
        norms = _array(self._before[host.shape.layers // 2].norm(dim=1))
        self.sinks = norms > _SINK_NORM * np.median(norms)  # first tokens, and a few second ones
        self._views: dict[int, View] = {}

    def view(self, time: int) -> View:
        if time not in self._views:
            layer = self.model.model.layers[time // 2]
            norm = layer.post_attention_layernorm if time % 2 else layer.input_layernorm
            states, gain = self.residual(time).cpu().double().numpy(), _array(norm.weight)
            usable = np.abs(gain) > self._least_gain * np.median(np.abs(gain))
            rms = np.sqrt(np.mean(states**2, axis=1) + self.host.shape.eps)
            norms = np.linalg.norm(states, axis=1)
            self._views[time] = View(
                states / rms[:, None] * usable, norms, np.where(usable, gain, 1)
            )
        return self._views[time]

    def residual(self, time: int) -> torch.Tensor:
        """Just before `time`, with the weights as they are now in that layer."""
        layer, middle = time // 2, list[torch.Tensor]()
        if time % 2 == 0:
            return self._before[layer]
        norm = self.model.model.layers[layer].post_attention_layernorm
        with norm.register_forward_pre_hook(lambda _, inputs: middle.append(inputs[0][0])):
            self._layer(layer, self._before[layer])
        return torch.cat(middle)

    def matrix(self, site: Site) -> torch.Tensor:
        weights: torch.Tensor = self.model.get_parameter(site.tensor).data
        return weights

    def sites_for(self, instruction: str, layer: int, edits: Sequence[Edit]) -> list[Site]:
        """A slice that this delta has already edited keeps the original that it had then."""
        known, sites = {site.slice: site.original for site in self.sites}, []
        for kind, index, mode, exact in edits:
            values = exact.astype(np.float32)
            place = Site(instruction, layer, kind, index, mode, values, values)
            now = place.of(self.matrix(place)).cpu().numpy().copy()
            sites.append(
                Site(instruction, layer, kind, index, mode, values, known.get(place.slice, now))
            )
        return sites

    def attempt(self, sites: Sequence[Site], time: int) -> tuple[Floats, list[torch.Tensor]]:
        """What the sites add to the residual at `time`, and the states after each later layer."""
        layer = time // 2
        before = self.residual(time + 1)
        try:
            self._install([*self.sites, *sites])
            later = self._run(layer, self._before[layer])
            return _array((later[0] if time % 2 else self.residual(time + 1)) - before), later
        finally:
            for site in sites:
                restore(self.matrix(site), [site])
            self._install(self.sites)

    def commit(self, sites: Sequence[Site], time: int, later: list[torch.Tensor]) -> None:
        self.sites += sites
        self._install(self.sites)
        self._before[time // 2 + 1 :] = later
        self._views = {earlier: view for earlier, view in self._views.items() if earlier <= time}

    def worst_kl(self, final: torch.Tensor, among: Mask) -> tuple[float, int]:
        """The largest KL from the base, and its token, of those whose state moved most."""
        norm = self.model.model.norm
        moved = _array((norm(final) - norm(self._base)).norm(dim=1))
        tokens = np.flatnonzero(among)
        tokens = tokens[np.argsort(-moved[tokens], kind="stable")][:_MEASURED_TOKENS]
        kl = torch.cat(
            [
                divergence(*(self.logits(x[some]).log_softmax(-1) for x in (self._base, final)))
                for some in torch.from_numpy(tokens).split(_ROWS_AT_ONCE)
            ]
        )
        return float(kl.max()), int(tokens[int(kl.argmax())])

    def logits(self, final: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.model.lm_head(self.model.model.norm(final))
        return logits

    def projected(self, layer: int, kind: str, among: Mask | None = None) -> Floats:
        """[tokens, heads, head_dim] of one of a layer's q, k and v matrices."""
        block = self.model.model.layers[layer]
        states = self._before[layer]
        inputs = block.input_layernorm(states if among is None else states[torch.from_numpy(among)])
        outputs = getattr(block.self_attn, f"{kind}_proj")(inputs)
        return _array(outputs.unflatten(1, (-1, self.host.shape.head_dim)))

    def gains(self, layer: int, kind: str) -> Floats:
        """[head_dim]: the weights of a layer's q or k norm, or else ones."""
        if not self.host.shape.family.qk_norm:
            return np.ones(self.host.shape.head_dim)
        return _array(getattr(self.model.model.layers[layer].self_attn, f"{kind}_norm").weight)

    def scored(self, layer: int, kind: str, among: Mask | None = None) -> Floats:
        """The queries or keys after any norm, before they are turned."""
        shape, own = self.host.shape, self.projected(layer, kind, among)
        rms = np.sqrt(np.mean(own**2, 2, keepdims=True) + shape.eps) if shape.family.qk_norm else 1
        return own / rms * self.gains(layer, kind)

    def loudness(self, layer: int) -> Floats:
        """For each neuron, an estimate of the KL that its loss would cause, mostly at its worst."""
        block, states = self.model.model.layers[layer], self.residual(2 * layer + 1)
        inputs, down = block.post_attention_layernorm(states), block.mlp.down_proj.weight
        active = block.mlp.act_fn(block.mlp.gate_proj(inputs)) * block.mlp.up_proj(inputs)
        if layer < len(self.model.model.layers) - 1:  # all that is known is how much it writes
            effects = (down.norm(dim=0) / states.norm(dim=1, keepdim=True)).square()
        else:
            effects = torch.cat(
                [self._spread(some, down) for some in self._base.split(_ROWS_AT_ONCE)]
            )
        return _array((active.square() * effects).norm(dim=0))

    def _spread(self, final: torch.Tensor, down: torch.Tensor) -> torch.Tensor:
        """[tokens, neurons]: the variance that a unit of each gives the likeliest logits."""
        logits, likely = self.logits(final).topk(_LIKELY_TOKENS)
        rms = final.square().mean(1).sqrt()[:, None, None]
        direct = (self.model.lm_head.weight[likely] * self.model.model.norm.weight) @ down / rms
        through_norm = logits[..., None] * (final @ down)[:, None] / (rms.square() * final.shape[1])
        moves, weights = direct - through_norm, logits.softmax(-1)[..., None]
        return torch.sum(weights * (moves - (weights * moves).sum(1, keepdim=True)).square(), 1)

    def _install(self, sites: Sequence[Site]) -> None:
        for some in by_tensor([Surgery(tuple(sites), ())]).values():
            install(self.matrix(some[0]), some)

    def _first_run(self, embedded: torch.Tensor) -> list[torch.Tensor]:
        return self._run(0, embedded)

    def _run(self, first: int, states: torch.Tensor) -> list[torch.Tensor]:
        layers = range(first, len(self.model.model.layers))
        return [states := self._layer(layer, states) for layer in layers]

    def _layer(self, layer: int, states: torch.Tensor) -> torch.Tensor:
        states = self._tree.keep(range(layer, layer + 1), range(len(states)), states)
        self._tree.forget()
        return states


def _array(tensor: torch.Tensor) -> Floats:
    return tensor.detach().cpu().double().numpy()
