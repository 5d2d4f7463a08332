"""From a model's config.json to its family and shape."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import torch

from graftcore.errors import GraftError, first_line
from graftcore.families import FAMILIES, Family, Shape

_FULL = "full_attention"


def family_of(config: Any, model: str) -> Family:
    """Refuses, by name, a model that graft cannot edit."""
    if not isinstance(config, dict):
        raise GraftError(f"the config.json of {model} is not a JSON object")
    family = FAMILIES.get(str(config.get("model_type")))
    named = config.get("architectures") or [family.architecture if family else "unnamed"]
    if family is None or named != [family.architecture]:
        shown = ", ".join(map(str, named)) if isinstance(named, list) else named
        raise GraftError(
            f"{model} has the architecture {shown} (model_type {config.get('model_type')}), "
            "which graft does not support",
            fix=f"use one of {', '.join(family.architecture for family in FAMILIES.values())}",
        )
    if config.get("quantization_config"):
        fix = "use its unquantised checkpoint, or a GGUF file"
        raise GraftError(f"{model} is already quantised", fix=fix)
    usual = family.activations[0]
    used = config.get("hidden_activation") or config.get("hidden_act", usual)
    if used not in family.activations:
        raise GraftError(f"{model} uses the activation {used}, and graft needs {usual}")
    for key, value in family.requires.items():
        if config.get(key, value) not in (value, None):
            raise GraftError(f"{model} sets `{key}`, which graft does not support")
    return family


@contextmanager
def quietly() -> Iterator[None]:
    """transformers gives advice on kernels and on configs, which is not for our user."""
    from transformers.utils import logging

    before = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(before)


def full_config(config: dict[str, Any]) -> Any:
    """As transformers reads it, with the defaults filled in."""
    from transformers import CONFIG_MAPPING

    return CONFIG_MAPPING[config["model_type"]].from_dict(deepcopy(config))


def rope_in(full: Any, layer_type: str = _FULL) -> dict[str, Any]:
    return dict(full.rope_parameters.get(layer_type, full.rope_parameters))


def rotation_of(full: Any) -> tuple[dict[str, Any], torch.Tensor, float]:
    """RoPE in a new layer: its settings, its frequencies and its gain."""
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    own = FAMILIES[full.model_type].new_layer_under(rope_in(full)).get("layer_types", _FULL)
    rope, kind = rope_in(full, own), {"layer_type": own} if own in full.rope_parameters else {}
    if rope["rope_type"] != "default":
        return rope, *ROPE_INIT_FUNCTIONS[rope["rope_type"]](full, **kind)
    size = int(_head_dim(full) * rope.get("partial_rotary_factor", 1))
    return rope, 1 / rope["rope_theta"] ** (torch.arange(0, size, 2).float() / size), 1.0


@quietly()
def shape_of(config: dict[str, Any], model: str) -> Shape:
    family = family_of(config, model)
    try:
        full = full_config(config)
        rope, turns, gain = rotation_of(full)
    except Exception as error:  # the config classes raise many kinds
        raise GraftError(f"the config.json of {model} is not valid: {first_line(error)}") from error
    frequencies, head_dim = turns.tolist(), _head_dim(full)
    if rope["rope_type"] == "default":  # in double precision, which every machine rounds alike
        frequencies = [rope["rope_theta"] ** (-i / len(turns)) for i in range(len(turns))]
    if not all(frequencies):
        raise GraftError(f"{model} has rotary planes that stand still, which graft cannot use")
    slides = "sliding_attention" in family.new_layer_under(rope_in(full)).values()
    return Shape(
        family,
        full.hidden_size,
        full.num_hidden_layers,
        full.intermediate_size,
        full.num_attention_heads,
        full.num_key_value_heads,
        head_dim,
        full.vocab_size,
        full.rms_norm_eps,
        bool(full.tie_word_embeddings),
        full.max_position_embeddings,
        full.sliding_window if family.window_everywhere or slides else None,
        {key: tuple(getattr(full, key)[: full.num_hidden_layers]) for key in family.new_layer},
        _expert_layers(full) if family.has_experts else (),
        rope_in(full),
        tuple(float(f"{frequency:.6g}") for frequency in frequencies),
        gain,
        getattr(full, "query_pre_attn_scalar", head_dim),
    )


def require_steady_rope(shape: Shape, model: str) -> None:
    if shape.rope.get("short_factor") != shape.rope.get("long_factor"):
        raise GraftError(
            f"{model} uses LongRoPE: an engine picks one of two sets of frequencies as it runs, "
            "and a graft counts tokens by one",
            fix=f"if {shape.rope['original_max_position_embeddings']:,} tokens will do, copy the "
            "checkpoint, and in its config.json set `long_factor` to the list of `short_factor`",
        )


def _head_dim(full: Any) -> int:
    return int(getattr(full, "head_dim", None) or full.hidden_size // full.num_attention_heads)


def _expert_layers(full: Any) -> tuple[int, ...]:
    layers = range(full.decoder_sparse_step - 1, full.num_hidden_layers, full.decoder_sparse_step)
    return tuple(n for n in layers if full.num_experts and n not in full.mlp_only_layers)


def with_dtype(config: dict[str, Any], dtype: str) -> dict[str, Any]:
    keys = [key for key in ("dtype", "torch_dtype") if key in config]
    return config | dict.fromkeys(keys or ["dtype"], dtype)
