"""The config with which transformers would compute what llama.cpp does from a file's settings."""

from __future__ import annotations

from math import log
from typing import Any

from graftcore.errors import GraftError
from graftcore.families import FAMILIES, Architecture, Role
from graftio.models.tensors import Tensors

_NAMES = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
}
_OPTIONAL = (
    "vocab_size attention.head_count_kv attention.key_length attention.value_length "
    "attention.sliding_window rope.dimension_count rope.freq_base rope.freq_base_swa "
    "rope.scaling.type rope.scaling.factor rope.scaling.original_context_length "
    "rope.scaling.attn_factor rope.scaling.finetuned"
).split()


def config_of(
    architecture: Architecture, settings: dict[str, Any], stored: Tensors, model: str
) -> dict[str, Any]:
    """A setting that is not known here might change the network, so it is refused."""
    family, embedding = FAMILIES[architecture.family], Role("embedding").name("gguf")
    for key, value in settings.items():
        if value and (key not in (*_NAMES, *_OPTIONAL) or isinstance(value, list)):
            message = f"{model} sets `{architecture.name}.{key}`, which graft does not support"
            raise GraftError(message)
    absent = [key for key in _NAMES if not settings.get(key)]
    if absent := absent + [embedding] * (embedding not in stored):
        raise GraftError(f"this GGUF file has no {absent[0]}", model, "name a language model")
    config = {name: settings[key] for key, name in _NAMES.items()}
    heads, width = config["num_attention_heads"], config["hidden_size"]
    size = settings.get("attention.key_length", width // heads)
    config |= {
        **family.heading,
        "vocab_size": stored[embedding].shape[0],
        "num_key_value_heads": settings.get("attention.head_count_kv", heads),
        "head_dim": size,
        "tie_word_embeddings": Role("head").name("gguf") not in stored,
        "attention_bias": any(name.endswith("attn_q.bias") for name in stored),
        "mlp_bias": any(name.endswith("ffn_up.bias") for name in stored),
        "rope_parameters": _rope(architecture, settings, stored, size),
        **dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id")),
    }
    if family.slides:
        if not (window := settings.get("attention.sliding_window")):
            raise GraftError(f"{model} has no sliding window, unlike the others of its family")
        is_odd = config["num_hidden_layers"] == architecture.odd_depth
        near = {"rope_type": "default", "rope_theta": settings.get("rope.freq_base_swa", 1e4)}
        config["rope_parameters"] = {
            "full_attention": config["rope_parameters"],
            "sliding_attention": near,
        }
        config["sliding_window"] = window
        config["query_pre_attn_scalar"] = width // heads if is_odd else size
    return config


def _rope(
    architecture: Architecture, settings: dict[str, Any], stored: Tensors, size: int
) -> dict[str, Any]:
    rope: dict[str, Any] = {"rope_theta": settings.get("rope.freq_base", 1e4)}
    if (turning := settings.get("rope.dimension_count", size)) != size:
        rope["partial_rotary_factor"] = turning / size
    kind = settings.get("rope.scaling.type", "linear")
    factor = (settings.get("rope.scaling.factor") if kind != "none" else 0) or 1.0
    length = settings.get("rope.scaling.original_context_length") or settings["context_length"]
    gain = settings.get("rope.scaling.attn_factor", 1.0)
    scaled = {"factor": factor, "original_max_position_embeddings": length}
    if kind == "yarn":
        gain *= 1 + log(max(factor, 1)) / 10
        return rope | scaled | {"rope_type": "yarn", "attention_factor": gain}
    names = [name for stem in architecture.frequencies if (name := f"{stem}.weight") in stored]
    if lists := [(stored[name].floats() * factor).tolist() for name in names]:
        rope |= scaled | {"long_factor": lists[0], "short_factor": lists[-1]}
        return rope | {"rope_type": "longrope", "attention_factor": gain}
    if factor != 1:
        return rope | {"rope_type": "linear", "factor": factor}
    return rope | {"rope_type": "default"}
