"""How far an engine of low precision moves the host's states."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch.nn.functional import linear, pad
from torch.overrides import TorchFunctionMode

from graftio.inference.prefix_tree import PrefixTree
from graftio.models.vocabulary import Tokens
from graftrt.kernels import Floats

_BLOCK, _LEVELS = 32, 127


def shifts(model: Any, prompts: Sequence[Tokens], answer: Tokens) -> list[Floats]:
    """For each half layer, [tokens, width]: what rounding adds to the states over their rms.

    The tokens are those of the answer, and the last before it.
    """
    tree = PrefixTree(model, [prompt + answer for prompt in prompts])
    ends = [node for prompt in prompts for node in tree.paths[prompt + answer][-len(answer) - 1 :]]
    exact = _states(model, tree)
    with _Rounded():
        return [(a - b)[ends] for a, b in zip(_states(model, tree), exact, strict=True)]


def _states(model: Any, tree: PrefixTree) -> list[Floats]:
    seen = list[torch.Tensor]()
    with ExitStack() as hooks:
        for layer in model.model.layers:
            for norm in (layer.input_layernorm, layer.post_attention_layernorm):
                hooks.enter_context(
                    norm.register_forward_pre_hook(lambda _, x: seen.append(x[0][0]))
                )
        embedded = tree.embed()
        tree.run(range(len(model.model.layers)), range(len(embedded)), embedded)
    return [(x / x.square().mean(1, True).sqrt()).cpu().double().numpy() for x in seen]


class _Rounded(TorchFunctionMode):
    """Products as llama.cpp makes them at q8_0, with their results in bfloat16."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is linear:
            return func(*map(_quantised, args[:2]), *args[2:]).bfloat16().float()
        return func(*args, **(kwargs or {}))


def _quantised(rows: torch.Tensor) -> torch.Tensor:
    blocks = pad(rows, (0, -rows.shape[-1] % _BLOCK)).unflatten(-1, (-1, _BLOCK))
    steps = (blocks.abs().amax(-1, True) / _LEVELS).clamp(min=1e-30)
    return torch.flatten((blocks / steps).round() * steps, -2)[..., : rows.shape[-1]]
