"""Run stock transformers in little memory, with the weights of half a layer at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from graftcore.errors import GraftError
from graftcore.families import FAMILIES, Role
from graftio.models.config import full_config, quietly
from graftio.models.storage import put_together
from graftio.models.tensors import Tensors
from graftio.models.vocabulary import Tokens


@dataclass(frozen=True)
class States:
    """Each is [sequences, tokens, width], with short sequences padded at the end."""

    last: torch.Tensor  # of the residual stream
    normed: torch.Tensor  # what the output matrix reads


@torch.inference_mode()
@quietly()
def run_streamed(config: dict[str, Any], tensors: Tensors, sequences: Sequence[Tokens]) -> States:
    """In float32. A layer may have any number of heads and neurons."""
    decoder = _without_weights(config)
    ids = pad_sequence([torch.tensor(tokens) for tokens in sequences], batch_first=True)
    stored = put_together(tensors, FAMILIES[config["model_type"]].naming)
    stored[Role("embedding").name()] = tensors[Role("embedding").name()].rows(ids.ravel().tolist())
    decoder.embed_tokens.padding_idx = None
    for number, layer in enumerate(decoder.layers):
        _fit_heads(layer, tensors, number, decoder.config)
    names = {module: name for name, module in decoder.named_modules(prefix="model")}
    parts = (part for layer in decoder.layers for part in layer.children())
    for part in (decoder.embed_tokens, *parts, decoder.norm):
        part.register_forward_pre_hook(partial(_load, stored, names[part]))
        part.register_forward_hook(_unload)
    seen: list[torch.Tensor] = []
    decoder.norm.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    normed = decoder(torch.arange(ids.numel()).view_as(ids), use_cache=False).last_hidden_state
    return States(seen[0], normed)


def _without_weights(config: dict[str, Any]) -> Any:
    from accelerate import init_empty_weights
    from transformers import AutoModel

    # A GGUF file may have a width that the config's class would refuse.
    heads, width = config.get("num_attention_heads"), config["hidden_size"]
    usual = {"hidden_size": heads * config["head_dim"]} if heads and config.get("head_dim") else {}
    full = full_config(config | usual)
    full.hidden_size = width
    with init_empty_weights():
        model: Any = AutoModel.from_config
        return model(full, dtype=torch.float32, experts_implementation="eager").eval()


def _fit_heads(layer: Any, tensors: Tensors, number: int, config: Any) -> None:
    q, k = (tensors.get(Role(kind, number).name()) for kind in "qk")
    if Role("attention_norm", number).name() not in tensors:
        layer.input_layernorm, layer.self_attn = torch.nn.Identity(), _NoAttention()
    elif q and k and not FAMILIES[config.model_type].gated_attention:
        layer.self_attn.num_key_value_groups = q.shape[0] // k.shape[0]


class _NoAttention(torch.nn.Module):
    def forward(self, hidden_states: torch.Tensor, **_: Any) -> tuple[torch.Tensor, None]:
        return torch.zeros_like(hidden_states), None


def _load(stored: Tensors, prefix: str, part: Any, _: Any) -> None:
    def read(name: str) -> torch.Tensor:
        if name not in stored:
            raise GraftError(f"the model has no tensor {name}", fix="fetch or build it again")
        return stored[name].floats()

    for name, __ in list(part.named_parameters(prefix)):
        path, _, key = name.rpartition(".")
        module = part.get_submodule(path[len(prefix) + 1 :])
        if key == "bias" and name not in stored:  # as llama.cpp allows
            module.bias = None
            continue
        if path.endswith(".experts"):  # a checkpoint has each of them apart
            kinds = [f"{kind}_proj.weight" for kind in key.split("_")[:-1]]
            each = ([f"{path}.{n}.{kind}" for kind in kinds] for n in range(module.num_experts))
            weights = torch.stack([torch.cat([*map(read, names)]) for names in each])
        else:
            weights = read(name)
        setattr(module, key, torch.nn.Parameter(weights, requires_grad=False))


def _unload(part: Any, *_: Any) -> None:
    part.to("meta")
