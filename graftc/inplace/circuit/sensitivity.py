"""How much the host's output depends on each thing that a formula might take from it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from graftio.inference.prefix_tree import PrefixTree
from graftrt.kernels import Floats

_PATHS_AT_ONCE = 16
_SHIFTS = 4096  # of one row of random signs
_DIRECT_LAYERS, _COMMON_TOKENS, _OWN_TOKENS, _UNSEEN_WEIGHT = 5, 20_000, 5, 0.2


@dataclass(frozen=True)
class Sensitivity:
    """Fisher information: to second order, the KL that a loss or a stray write would cause."""

    neurons: dict[int, Floats]  # by layer: [neurons]
    values: dict[int, Floats]  # by layer: [groups, head_dim]
    directions: Floats  # [width, width], for a write of a token's own norm
    heads: dict[int, Floats]  # by layer: [heads]


def measure_sensitivity(
    model: Any,
    tree: PrefixTree,
    paths: Sequence[list[int]],
    weights: torch.Tensor,
    first: int,
    states: torch.Tensor,
    outputs: Sequence[torch.Tensor] = (),
) -> Sensitivity:
    """`states` enter layer `first`. The gradients only measure; no weight follows them.

    What each layer gives on the way is put into its own one of `outputs`, if there are any.
    """
    layers, config = range(first, len(model.model.layers)), model.config
    lots = torch.Generator().manual_seed(0)
    totals: dict[tuple[str, int], torch.Tensor] = {}
    for start in range(0, len(paths), _PATHS_AT_ONCE):
        nodes = sorted({node for path in paths[start : start + _PATHS_AT_ONCE] for node in path})
        seen, given = list[torch.Tensor](), list[torch.Tensor]()
        with ExitStack() as hooks, torch.enable_grad():
            for block in (model.model.layers[layer] for layer in layers):
                for reader in (
                    block.self_attn.o_proj,
                    block.post_attention_layernorm,
                    block.mlp.down_proj,
                ):
                    keep = reader.register_forward_pre_hook(
                        lambda _, x, kept=seen: kept.append(x[0])
                    )
                    hooks.enter_context(keep)
                hooks.enter_context(
                    block.register_forward_hook(lambda _, __, x, kept=given: kept.append(x))
                )
            final = tree.run(layers, nodes, states[nodes].requires_grad_())
            loss = _signed_logits(model.lm_head, model.model.norm(final), lots)
            slopes = torch.autograd.grad(loss @ weights[nodes].sqrt().to(loss.device), seen)
        for output, found in zip(outputs, given, strict=False):
            output[nodes] = found.detach()[0]
        pairs = iter([(x.detach()[0], slope[0]) for x, slope in zip(seen, slopes, strict=True)])
        for layer, (fetched, by_fetched), (middle, by_middle), (active, by_active) in zip(
            layers, pairs, pairs, pairs, strict=True
        ):
            by_group = (fetched * by_fetched).reshape(
                len(nodes),
                config.num_key_value_heads,
                -1,
                model.model.layers[layer].self_attn.head_dim,
            )
            pushes = by_middle * middle.norm(dim=1, keepdim=True).clamp(
                max=float(middle.norm(dim=1).median()) * 2
            )
            sums = {
                ("neurons", layer): (active * by_active).square().sum(0),
                ("values", layer): by_group.sum(2).square().sum(0),
                ("heads", layer): by_group.sum(3).square().sum(0).flatten(),
                ("directions", 0): pushes.T @ pushes,
            }
            totals |= {
                key: totals.get(key, 0) + value.cpu().double() for key, value in sums.items()
            }
    neurons, values, heads = (
        {n: totals[kind, n].numpy() for n in layers} for kind in ("neurons", "values", "heads")
    )
    return Sensitivity(neurons, values, totals["directions", 0].numpy(), heads)


def _signed_logits(head: Any, states: torch.Tensor, lots: torch.Generator) -> torch.Tensor:
    """A sum with random signs, whose gradient has the covariance of a drawn token's surprise.

    Rounding can change a drawn token, and two formulas must find the very same directions.
    """
    chances = head(states.detach()).softmax(-1)
    signs = torch.randint(2, (chances.shape[1] + _SHIFTS,), generator=lots).to(chances) * 2 - 1
    shifts = torch.randint(_SHIFTS, (len(states),), generator=lots)
    parts = signs.unfold(0, chances.shape[1], 1)[shifts].mul_(chances.sqrt())
    parts.addcmul_(chances, parts.sum(1, keepdim=True), value=-1)
    return torch.sum(states * (parts @ head.weight), 1)


def with_rare_words(model: Any, measured: Sensitivity) -> Sensitivity:
    """Many late neurons serve one word each, and look idle on any text that lacks it.

    So a neuron also costs more the further it moves the few logits that it moves most.
    """
    head = model.lm_head.weight[:_COMMON_TOKENS] * model.model.norm.weight
    head, neurons = head - head.mean(0), dict(measured.neurons)
    for layer in sorted(neurons)[-_DIRECT_LAYERS:]:
        moves = model.model.layers[layer].mlp.down_proj.weight.T @ head.T
        unseen = moves.abs().topk(_OWN_TOKENS).values.mean(1).square().cpu().double().numpy()
        scale = _UNSEEN_WEIGHT * np.median(neurons[layer]) / np.median(unseen)
        neurons[layer] = neurons[layer] + scale * unseen
    return replace(measured, neurons=neurons)
