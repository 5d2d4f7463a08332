"""Write a plan as a GGUF file for llama.cpp, quantising the host and sparing the graft."""

from __future__ import annotations

import base64
from collections.abc import Iterator, Mapping
from functools import partial
from math import isclose, log, prod
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from gguf import GGMLQuantizationType as Type

from graftcore import __version__
from graftcore.errors import GraftError
from graftcore.families import Role, Shape
from graftcore.hashing import canonical_json
from graftio import kinds
from graftio.cli import progress
from graftio.formats.gguf_record import DELTAS_KEY
from graftio.formats.link_record import RECORD_KEY
from graftio.models.tensors import DTYPES, Lazy, raw
from graftio.outputs import atomic_file
from graftld.grow.layout import BLOCK
from graftld.plan import Plan
from graftld.writers.gguf_vocabulary import add_settings, add_vocabulary

QUANTS = {"q8_0": Type.Q8_0, "q5_0": Type.Q5_0, "q4_1": Type.Q4_1, "q4_0": Type.Q4_0}
# llama-quantize would spoil the new layers. It stops at a matrix that is quantised in another type.
_SEALS = {"q": Type.Q8_0, "k": Type.Q4_0}
_ROWS_AT_ONCE = 1024

Entry = tuple[str, Lazy, Type]


def write_gguf(plan: Plan, output: Path, quant: str | None, uniform: bool) -> None:
    """Unless `uniform`, new layers keep only the heads and neurons that they use."""
    shape = plan.grown.shape if plan.grown else plan.host.shape
    layers = [shape] * shape.layers
    architecture = shape.family.gguf
    if plan.grown and shape.family.gguf_uneven and not uniform:
        layers, architecture = plan.grown.layer_shapes(), shape.family.gguf_uneven
    entries = list(_entries(plan, shape, layers, quant))
    with atomic_file(output, kinds.GGUF) as scratch:
        writer = gguf.GGUFWriter(scratch, architecture)
        try:
            _add_shape(writer, shape, layers, plan.host.name)
            add_vocabulary(writer, plan.host.checkpoint)
            add_settings(writer, plan.host.checkpoint)
            kind = quant or entries[0][2].name
            writer.add_file_type(
                gguf.LlamaFileType["ALL_F32" if kind == "F32" else f"MOSTLY_{kind.upper()}"]
            )
            writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
            writer.add_string("graft.linker", __version__)  # marks a base's file as ours, too
            if plan.record:
                options = {"quant": quant, "uniform": uniform}
                writer.add_string(RECORD_KEY, canonical_json({**plan.record, "gguf": options}))
                writer.add_array(
                    DELTAS_KEY, [base64.b64encode(d.to_bytes()).decode() for d in plan.deltas]
                )
            for name, tensor, stored in entries:
                in_bytes = gguf.quant_shape_to_byte_shape(tensor.shape, stored)
                writer.add_tensor_info(name, in_bytes, np.dtype(np.uint8), prod(in_bytes), stored)
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
            for _, tensor, stored in progress(entries, "writing"):
                writer.write_tensor_data(_encoded(tensor.load(), stored))
        finally:
            writer.close()


def _entries(plan: Plan, shape: Shape, layers: list[Shape], quant: str | None) -> Iterator[Entry]:
    host, grown = plan.host, plan.grown
    hosts = list(grown.host_layers if grown else range(shape.layers))
    edited = {Role(sites[0].kind, hosts[sites[0].layer]) for sites in plan.edited.values()}
    if quant and host.shape.width % BLOCK:
        raise GraftError(
            f"{host.name} is {host.shape.width} wide, and {quant} needs a multiple of {BLOCK}"
        )

    def quantised(tensor: Lazy, wanted: Type) -> Type:
        return wanted if quant and tensor.shape[-1] % BLOCK == 0 else Type[tensor.dtype]

    # The embedding is only looked up, so keeping it wide costs no time. The head gets its own copy.
    embedding = plan.tensors[Role("embedding").name()]
    yield Role("embedding").name("gguf"), embedding, Type[embedding.dtype]
    head = host.tensors[Role("embedding" if shape.tied else "head").name()]
    norm = host.tensors[Role("final_norm").name()]
    if grown:
        head, norm = grown.output_tensors(head, norm)
    yield Role("head").name("gguf"), head, quantised(head, Type.Q8_0)
    yield Role("final_norm").name("gguf"), norm, Type.F32
    if _lists_frequencies(shape):
        plain = [
            shape.rope["rope_theta"] ** (-2 * i / shape.head_dim)
            for i in range(shape.head_dim // 2)
        ]
        factors = torch.tensor(plain) / torch.tensor(shape.frequencies)
        yield "rope_freqs.weight", Lazy("F32", (len(plain),), lambda: factors), Type.F32

    new_layers = grown.layout.layers if grown else []
    sealed = next((number for number, layer in enumerate(new_layers) if not layer.fetches), None)
    roles = [
        (role, t)
        for name, t in plan.tensors.items()
        if (role := Role.of(name)) and role.layer is not None
    ]
    for role, tensor in sorted(roles, key=lambda item: (item[0].layer, item[0].kind, item[0].part)):
        tensor = tensor.corner(layers[role.layer or 0].dimensions(role))
        if role.kind in ("q", "k") and shape.family.gguf_interleaves:
            tensor = Lazy(tensor.dtype, tensor.shape, partial(_interleaved, tensor, shape.head_dim))
        is_hosts_matrix = len(tensor.shape) == 2 and role.layer in hosts and role not in edited
        stored = quantised(tensor, QUANTS[quant or "q8_0"]) if is_hosts_matrix else Type.F32
        # Engines add up products of F16 weights in half precision, and those of BF16 in full.
        is_new_matrix = len(tensor.shape) == 2 and role.layer not in hosts
        if is_new_matrix and tensor.dtype != "F32":
            stored = _SEALS.get(role.kind, Type.BF16) if role.layer == sealed else Type.BF16
        yield role.name("gguf"), tensor, stored


def _interleaved(tensor: Lazy, head_dim: int) -> torch.Tensor:
    """transformers pairs dimension i with i + head_dim/2; llama.cpp pairs 2i with 2i + 1."""
    rows = tensor.load()
    return rows.reshape(-1, 2, head_dim // 2, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)


def _encoded(tensor: torch.Tensor, stored: Type) -> Any:
    if stored.name in DTYPES:
        return np.frombuffer(raw(tensor.to(DTYPES[stored.name])), dtype=np.uint8)
    parts = tensor.split(_ROWS_AT_ONCE)
    return np.concatenate([gguf.quantize(part.float().numpy(), stored) for part in parts])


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
    rope, kind, is_listed = shape.rope, shape.rope["rope_type"], _lists_frequencies(shape)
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


def _lists_frequencies(shape: Shape) -> bool:
    """For these families llama.cpp ignores a file's betas, but can take a factor for each plane."""
    rope = shape.rope
    ramp = rope.get("beta_fast") or 32, rope.get("beta_slow") or 1, rope.get("truncate", True)
    return rope["rope_type"] == "llama3" or (rope["rope_type"] == "yarn" and ramp != (32, 1, True))


def _yarn_gain(rope: Mapping[str, Any], factor: float) -> float:
    """What transformers multiplies queries and keys by."""
    if rope.get("attention_factor") is not None:
        return float(rope["attention_factor"])
    scales = rope.get("mscale", 0), rope.get("mscale_all_dim", 0)
    above, below = (1 + 0.1 * s * log(max(factor, 1)) for s in (scales if all(scales) else (1, 0)))
    return float(above / below)
