"""From a model's config.json to its family and shape."""

from __future__ import annotations

import json
from typing import Any

from graftcore.errors import GraftError, first_line
from graftcore.families import FAMILIES, Family, Shape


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
        raise GraftError(f"{model} is already quantised", fix="use its unquantised checkpoint")
    if config.get("hidden_act", "silu") not in ("silu", "swish"):
        raise GraftError(
            f"{model} uses the activation {config['hidden_act']}, and graft needs silu"
        )
    return family


def shape_of(config: dict[str, Any], model: str) -> Shape:
    """transformers fills in the defaults and applies any RoPE scaling."""
    from transformers import CONFIG_MAPPING
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    family = family_of(config, model)
    try:
        full: Any = CONFIG_MAPPING[config["model_type"]].from_dict(json.loads(json.dumps(config)))
        head_dim = getattr(full, "head_dim", None) or full.hidden_size // full.num_attention_heads
        rope = dict(full.rope_parameters)
        frequencies = [rope["rope_theta"] ** (-i / head_dim) for i in range(0, head_dim, 2)]
        if rope["rope_type"] != "default":
            frequencies = ROPE_INIT_FUNCTIONS[rope["rope_type"]](full)[0].tolist()
    except Exception as error:  # the config classes raise many kinds
        raise GraftError(f"the config.json of {model} is not valid: {first_line(error)}") from error
    if len(frequencies) * 2 != head_dim or not all(frequencies):
        raise GraftError(f"{model} rotates only part of each head, which graft does not support")
    positions = full.max_position_embeddings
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
        positions,
        full.sliding_window if family.window_everywhere else None,
        tuple(full.layer_types) if family.typed_layers else (),
        rope,
        tuple(float(f"{frequency:.6g}") for frequency in frequencies),
        rope["original_max_position_embeddings"] if rope["rope_type"] == "longrope" else positions,
    )


def with_dtype(config: dict[str, Any], dtype: str) -> dict[str, Any]:
    keys = [key for key in ("dtype", "torch_dtype") if key in config]
    return config | dict.fromkeys(keys or ["dtype"], dtype)
