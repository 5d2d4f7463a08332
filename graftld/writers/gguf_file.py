"""Write a plan as a GGUF file for llama.cpp, rounding the host and keeping the graft exact."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from math import isclose, log
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from graftcore import __version__
from graftcore.errors import GraftError
from graftcore.families import Shape
from graftcore.hashing import canonical_json
from graftio import kinds
from graftio.cli import progress
from graftio.formats.gguf_record import DELTAS_KEY
from graftio.formats.link_record import RECORD_KEY, GgufOptions
from graftio.models.host import Host
from graftio.outputs import atomic_file
from graftld.grow.target import BLOCK, Target
from graftld.plan import Plan, Written
from graftld.writers.gguf_tensors import entries_of, lists_frequencies
from graftld.writers.gguf_types import QUANTS, Mix
from graftld.writers.gguf_vocabulary import add_settings, add_vocabulary


def target_for(host: Host, options: GgufOptions) -> Target:
    shape, quant = host.shape, options["quant"]
    if quant and shape.width % BLOCK:
        message = f"{host.name} is {shape.width} wide, and {quant} needs a multiple of {BLOCK}"
        raise GraftError(message)
    has_one_table = shape.tied and not (quant and options["wide"])
    can_fuse = has_one_table and not host.config.get("attention_bias")
    is_thin = not options["uniform"] and (can_fuse or not shape.family.gguf_fused)
    block = gguf.GGML_QUANT_SIZES[QUANTS[quant]][0] if quant else 0
    return Target(True, is_thin, block, bool(quant) and not options["wide"])


def write_gguf(plan: Plan, output: Path, options: GgufOptions) -> Written:
    shape, quant, entries = plan.shape, options["quant"], entries_of(plan, options)
    layers, architecture = [shape] * shape.layers, shape.family.gguf
    if plan.grown and plan.target.is_thin:
        layers, architecture = plan.grown.layer_shapes, shape.family.gguf_uneven
    record = canonical_json({**plan.record, "gguf": options}) if plan.record else ""
    deltas = [base64.b64encode(delta.to_bytes()).decode() for delta in plan.deltas]
    with atomic_file(output, kinds.GGUF) as scratch:
        writer = gguf.GGUFWriter(scratch, architecture)
        try:
            _add_shape(writer, shape, layers, plan.host.name)
            add_vocabulary(writer, plan.host.checkpoint)
            add_settings(writer, plan.host.checkpoint)
            kind = quant or entries[0].stored.name
            writer.add_file_type(
                gguf.LlamaFileType["ALL_F32" if kind == "F32" else f"MOSTLY_{kind.upper()}"]
            )
            writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
            writer.add_string("graft.linker", __version__)  # marks a base's file as ours, too
            if record:
                writer.add_string(RECORD_KEY, record)
                writer.add_array(DELTAS_KEY, deltas)
            for own in entries:
                writer.add_tensor_info(
                    own.name, own.byte_shape, np.dtype(np.uint8), own.size, own.stored
                )
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
            for entry in progress(entries, "writing"):
                writer.write_tensor_data(entry.encoded())
        finally:
            writer.close()
    size, base = output.stat().st_size, Plan(plan.host, [], [], None, None, plan.target)
    settings = size - sum(entry.size for entry in entries) - sum(map(len, (record, *deltas)))
    base_size = settings + sum(entry.size for entry in entries_of(base, options))
    return Written(size, base_size, Mix(plan.host.shape, quant).notes())


def _add_shape(writer: gguf.GGUFWriter, shape: Shape, layers: list[Shape], name: str) -> None:
    writer.add_name(name)
    writer.add_block_count(shape.layers)
    writer.add_context_length(shape.positions)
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
    writer.add_vocab_size(shape.vocabulary)
    writer.add_rope_dimension_count(shape.head_dim)
    writer.add_rope_freq_base(shape.rope["rope_theta"])
    _add_scaling(writer, shape, name)


def _add_scaling(writer: gguf.GGUFWriter, shape: Shape, name: str) -> None:
    rope, kind, is_listed = shape.rope, shape.rope["rope_type"], lists_frequencies(shape)
    is_known = shape.family.gguf == "llama" if is_listed else kind in ("default", "linear", "yarn")
    if not is_known:
        own = " and its own `beta_fast`, `beta_slow` or `truncate`" * (kind == "yarn")
        message = f"llama.cpp cannot run {name} with RoPE scaling of the type `{kind}`{own}"
        raise GraftError(message, fix="write a folder, and run that in another engine")
    if kind == "linear":
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(rope["factor"])
    elif kind == "yarn":
        length = rope["original_max_position_embeddings"]
        factor = rope["factor"] or shape.positions / length
        gain = _yarn_gain(rope, factor)
        if not is_listed:
            writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)
            writer.add_rope_scaling_factor(factor)
            writer.add_rope_scaling_orig_ctx_len(length)
            gain /= _yarn_gain({}, factor)  # llama.cpp applies the usual one by itself
        if not isclose(gain, 1):
            writer.add_rope_scaling_attn_factors(gain)


def _yarn_gain(rope: Mapping[str, Any], factor: float) -> float:
    """What transformers multiplies queries and keys by."""
    if rope.get("attention_factor") is not None:
        return float(rope["attention_factor"])
    scales = rope.get("mscale", 0), rope.get("mscale_all_dim", 0)
    above, below = (1 + 0.1 * s * log(max(factor, 1)) for s in (scales if all(scales) else (1, 0)))
    return float(above / below)
