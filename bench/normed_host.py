"""A trained host with q/k norm: a Llama made into a Qwen3, with its attention fitted again."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Any

import torch
from transformers import Qwen3Config, Qwen3ForCausalLM

from graftc.inplace import calibration
from graftio.inference.generation import divergence, load_model
from graftio.inference.sampling import sampled
from graftio.models.checkpoint import Checkpoint
from graftio.models.vocabulary import user_turn

_TEXTS, _HELD_OUT, _LENGTH, _TOP_K = 272, 16, 128, 40
_STEPS, _BATCH = 200, 4
_GAIN_RATE, _WEIGHT_RATE = 2e-2, 2e-3


def converted(base: Checkpoint, folder: Path) -> dict[str, float]:
    """Writes the model. Returns how near it is to the base, on text that it was not fitted on."""
    original = load_model(base.folder, "float32", "cpu").requires_grad_(False)
    settings = original.config.to_dict()
    del settings["model_type"], settings["architectures"]
    model = Qwen3ForCausalLM(Qwen3Config(**settings)).requires_grad_(False).eval()
    model.load_state_dict(original.state_dict(), strict=False)
    fitted, unseen = _texts(original, base).split([_TEXTS - _HELD_OUT, _HELD_OUT])
    states = wanted = original.model.embed_tokens(fitted)
    rotation = original.model.rotary_emb(states, torch.arange(_LENGTH)[None])
    for layer, theirs in zip(model.model.layers, original.model.layers, strict=True):
        wanted = _attended(theirs, wanted, rotation)
        _fit(layer, states, wanted, rotation)
        states = _fed(layer, _attended(layer, states, rotation))
        wanted = _fed(theirs, wanted)
    shutil.copytree(base.folder, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    model.bfloat16().save_pretrained(folder)
    before, after = (own.float()(unseen).logits.log_softmax(-1) for own in (original, model))
    return {
        "mean KL": round(float(divergence(before, after).mean()), 3),
        "same top token": round(float((before.argmax(-1) == after.argmax(-1)).float().mean()), 3),
    }


def _texts(model: Any, base: Checkpoint) -> torch.Tensor:
    """The model's own answers. They run on past their ends, into turns that it invents."""
    starts = [base.vocabulary.prompt(user_turn(text)) for text in calibration.requests(_TEXTS)]
    rests = sampled(model, starts, _LENGTH - min(map(len, starts)), _TOP_K)
    return torch.tensor([[*a, *b][:_LENGTH] for a, b in zip(starts, rests, strict=True)])


def _attended(layer: Any, states: torch.Tensor, rotation: Any) -> torch.Tensor:
    written, _ = layer.self_attn(layer.input_layernorm(states), rotation, None)
    return torch.add(states, written)


def _fed(layer: Any, states: torch.Tensor) -> torch.Tensor:
    parts = states.split(_HELD_OUT)
    return torch.cat([x + layer.mlp(layer.post_attention_layernorm(x)) for x in parts])


def _fit(layer: Any, states: torch.Tensor, wanted: torch.Tensor, rotation: Any) -> None:
    """Its queries and keys, so that the states after attention are the original's."""
    attention, inputs = layer.self_attn, layer.input_layernorm(states[:_HELD_OUT])
    matrices, norms = (attention.q_proj, attention.k_proj), (attention.q_norm, attention.k_norm)
    for matrix, norm in zip(matrices, norms, strict=True):
        norm.weight.fill_(matrix(inputs).square().mean().sqrt())
    groups = [
        {"params": [own.requires_grad_().weight for own in some], "lr": rate}
        for some, rate in ((norms, _GAIN_RATE), (matrices, _WEIGHT_RATE))
    ]
    optimiser, lots = torch.optim.Adam(groups), torch.Generator().manual_seed(0)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, _STEPS)
    for some in torch.randint(len(states), (_STEPS, _BATCH), generator=lots):
        errors = _attended(layer, states[some], rotation) - wanted[some]
        (errors.square().sum(-1) / wanted[some].square().sum(-1)).mean().backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    layer.requires_grad_(False)
