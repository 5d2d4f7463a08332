"""The metadata of a GGUF file that say what network it holds."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from math import isclose, log, sqrt
from typing import Any

import gguf

from graftcore.errors import GraftError
from graftio.formats.gguf_record import BASE_NORM_KEYS, BASE_SETTING_KEYS
from graftio.models.config import full_config, require_steady_rope
from graftio.models.gguf_model import ARCHITECTURE_KEY, GgufModel
from graftio.models.tensors import raw
from graftld.plan import Plan
from graftld.writers.gguf_tensors import architecture_of, lists_frequencies


def add_sizes(writer: gguf.GGUFWriter, plan: Plan) -> None:
    """All that growing changes, and what llama.cpp would else work out from that."""
    shape = plan.shape
    layers = plan.grown.layer_shapes if plan.grown else [shape]
    writer.add_block_count(shape.layers)
    writer.add_embedding_length(shape.width)
    for add, sizes in (
        (writer.add_feed_forward_length, [layer.neurons for layer in layers]),
        (writer.add_head_count, [layer.heads for layer in layers]),
        (writer.add_head_count_kv, [layer.kv_heads for layer in layers]),
    ):
        add(sizes if len(set(sizes)) > 1 else sizes[0])
    writer.add_key_length(shape.head_dim)
    writer.add_value_length(shape.head_dim)
    writer.add_layer_norm_rms_eps(shape.eps)
    writer.add_rope_dimension_count(2 * len(shape.frequencies))


def copy_settings(writer: gguf.GGUFWriter, plan: Plan, base: GgufModel) -> None:
    """All that a GGUF host has. A link keeps the originals of what it changes, for an undo."""
    old = f"{base.architecture.name}."
    if plan.grown:
        add_sizes(writer, plan)
        for name, norm in plan.host.residual_norms.items():
            writer.add_string(BASE_NORM_KEYS + name, base64.b64encode(raw(norm.floats())).decode())
    for key, field in sorted(base.fields.items()):
        value, names = field.contents(), [key]
        if plan.grown and (key.startswith(old) or key == ARCHITECTURE_KEY):
            names = [key.replace(old, f"{writer.arch}.", 1), BASE_SETTING_KEYS + key]
        for name in (name for name in names if name not in writer.kv_data[0]):
            item = field.types[-1] if field.types[1:] else None
            writer.add_key_value(name, value, field.types[0], item)
        if key == gguf.Keys.General.ALIGNMENT:
            writer.data_alignment = value


def add_network(writer: gguf.GGUFWriter, plan: Plan) -> None:
    """The rest of a checkpoint's config."""
    shape = plan.shape
    writer.add_context_length(shape.positions)
    writer.add_vocab_size(shape.vocabulary)
    writer.add_rope_freq_base(shape.rope["rope_theta"])
    _add_scaling(writer, plan)
    if shape.family.slides:
        full = full_config(plan.host.config)
        near = full.rope_parameters["sliding_attention"]
        if near["rope_type"] != "default":
            raise _refusal(plan, f"`{near['rope_type']}` in its sliding layers")
        writer.add_sliding_window(full.sliding_window)
        writer.add_rope_freq_base_swa(near["rope_theta"])


def _add_scaling(writer: gguf.GGUFWriter, plan: Plan) -> None:
    shape, gain = plan.shape, 1.0
    rope, kind, is_listed = shape.rope, shape.rope["rope_type"], lists_frequencies(shape)
    if not (
        architecture_of(plan).frequencies if is_listed else kind in ("default", "linear", "yarn")
    ):
        own = " and its own `beta_fast`, `beta_slow` or `truncate`" * (kind == "yarn")
        raise _refusal(plan, f"`{kind}`{own}")
    length = rope.get("original_max_position_embeddings", shape.positions)
    factor = rope.get("factor") or shape.positions / length
    if kind == "linear":
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(factor)
    elif kind == "longrope":
        require_steady_rope(shape, plan.host.name)
        gain = rope.get("attention_factor") or sqrt(1 + log(max(factor, 1)) / log(length))
    elif kind == "yarn":
        gain = _yarn_gain(rope, factor)
        if not is_listed:
            writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)
            writer.add_rope_scaling_factor(factor)
            writer.add_rope_scaling_orig_ctx_len(length)
            gain /= _yarn_gain({}, factor)  # llama.cpp applies the usual one by itself
    if not isclose(gain, 1):
        writer.add_rope_scaling_attn_factors(gain)


def _refusal(plan: Plan, scaling: str) -> GraftError:
    message = f"llama.cpp cannot run {plan.host.name} with RoPE scaling of the type {scaling}"
    return GraftError(message, fix="write a folder, and run that in another engine")


def _yarn_gain(rope: Mapping[str, Any], factor: float) -> float:
    """What transformers multiplies queries and keys by."""
    if rope.get("attention_factor") is not None:
        return float(rope["attention_factor"])
    scales = rope.get("mscale", 0), rope.get("mscale_all_dim", 0)
    above, below = (1 + 0.1 * s * log(max(factor, 1)) for s in (scales if all(scales) else (1, 0)))
    return float(above / below)
