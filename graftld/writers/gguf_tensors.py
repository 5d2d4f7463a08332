"""The tensors of a GGUF file, each with its name and its type there."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

import gguf
import numpy as np
import torch
from gguf import GGMLQuantizationType as Type

from graftcore.families import Role, Shape
from graftcore.k_quants import quantise
from graftio.formats.link_record import GgufOptions
from graftio.models.tensors import DTYPES, Lazy, raw
from graftld.grow.target import BLOCK
from graftld.plan import Plan
from graftld.writers.gguf_types import Mix, exact_blocks

_ROWS_AT_ONCE = 1024
# llama-quantize would spoil the new layers. It stops at a matrix that is quantised in another type.
_SEAL, _ZEROS = Type.Q8_0, Type.Q4_0


@dataclass(frozen=True)
class Entry:
    role: Role | None
    name: str
    tensor: Lazy
    stored: Type
    exact_from: int | None = None  # the first column that must not be rounded

    @property
    def byte_shape(self) -> tuple[int, ...]:
        return tuple(gguf.quant_shape_to_byte_shape(self.tensor.shape, self.stored))

    @property
    def size(self) -> int:
        return prod(self.byte_shape)

    def encoded(self) -> Any:
        tensor = self.tensor.load()
        if self.stored.name in DTYPES:
            return np.frombuffer(raw(tensor.to(DTYPES[self.stored.name])), dtype=np.uint8)
        return np.concatenate(
            [self._blocks(p.float().numpy()) for p in tensor.split(_ROWS_AT_ONCE)]
        )

    def _blocks(self, rows: Any) -> Any:
        if self.exact_from is None:
            return quantise(rows, self.stored.name)
        hosts, own = np.hsplit(rows, [self.exact_from])
        exact = exact_blocks(own)
        assert exact is not None, f"{self.name} does not fit in 8 bits"
        return np.hstack([quantise(hosts, self.stored.name), exact]) if hosts.size else exact


def entries_of(plan: Plan, options: GgufOptions) -> list[Entry]:
    entries = list(_entries(plan, options))
    is_fused = plan.grown and plan.target.is_thin and plan.shape.family.gguf_fused
    return list(_fused(entries)) if is_fused else entries


def _entries(plan: Plan, options: GgufOptions) -> Iterator[Entry]:
    shape, grown, mix = plan.shape, plan.widened, Mix(plan.host.shape, options["quant"])
    yield from _tables(plan, options)
    final = Role("final_norm")
    yield Entry(final, final.name("gguf"), plan.tensors[final.name()], Type.F32)
    if lists_frequencies(shape):
        planes = range(shape.head_dim // 2)
        plain = [shape.rope["rope_theta"] ** (-2 * i / shape.head_dim) for i in planes]
        factors = torch.tensor(plain) / torch.tensor(shape.frequencies)
        yield Entry(
            None, "rope_freqs.weight", Lazy("F32", (len(plain),), lambda: factors), Type.F32
        )
    hosts = list(grown.host_layers if grown else range(shape.layers))
    edited = {Role(sites[0].kind, hosts[sites[0].layer]) for sites in plan.edited.values()}
    roles = [role for name in plan.tensors if (role := Role.of(name)) and role.layer is not None]
    is_sealed = False
    for role in sorted(roles, key=lambda role: (role.layer, role.kind, role.part)):
        tensor, exact_from = plan.tensors[role.name()], None
        if role.kind in ("q", "k") and shape.family.gguf_interleaves:
            tensor = Lazy(tensor.dtype, tensor.shape, partial(_interleaved, tensor, shape.head_dim))
        if len(tensor.shape) == 1 or role in edited:
            stored = Type.F32
        elif role.layer in hosts:
            stored = mix.type_of(role.kind, hosts.index(role.layer)) or Type[tensor.dtype]
        elif grown and grown.new_layers.is_blank(role) and not tensor.shape[1] % BLOCK:
            is_seal = not is_sealed and role.kind in ("down", "o")
            stored, is_sealed = _SEAL if is_seal else _ZEROS, is_sealed or is_seal
        elif grown and grown.new_layers.bears_rounding(role) and _fits_in_bytes(tensor):
            stored, exact_from = Type.Q8_0, 0
        else:  # engines add up products of F16 weights in half precision, and those of BF16 in full
            stored = Type[tensor.dtype]
        yield Entry(role, role.name("gguf"), tensor, stored, exact_from)


def _tables(plan: Plan, options: GgufOptions) -> Iterator[Entry]:
    """A wide embedding is only looked up, which costs no time. The head then gets its own copy."""
    shape, width = plan.shape, plan.host.shape.width
    is_apart = bool(options["quant"]) and options["wide"]
    embedding, head = Role("embedding"), Role("head")
    tables = {embedding: plan.tensors[embedding.name()]}
    if is_apart or not shape.tied:
        own = plan.host.tensors[(embedding if shape.tied else head).name()]
        tables[head] = plan.widened.output_matrix(own) if plan.widened else own
    for role, tensor in tables.items():
        if not options["quant"] or (is_apart and role == embedding):
            yield Entry(role, role.name("gguf"), tensor, Type[tensor.dtype])
        else:
            exact_from = width if shape.width > width else None
            yield Entry(role, role.name("gguf"), tensor, Type.Q8_0, exact_from)


def _fits_in_bytes(tensor: Lazy) -> bool:
    return exact_blocks(tensor.load().float().numpy()) is not None


def _fused(entries: list[Entry]) -> Iterator[Entry]:
    """With each layer's q, k and v in one matrix."""
    by_role = {entry.role: entry for entry in entries}
    for entry in entries:
        if entry.role is None or entry.role.kind not in ("q", "k", "v"):
            yield entry
        elif entry.role.kind == "q":
            parts = [by_role[Role(kind, entry.role.layer)] for kind in "qkv"]
            tensors, (rows, width) = [part.tensor for part in parts], entry.tensor.shape
            shape = rows + 2 * tensors[1].shape[0], width
            tensor = Lazy(entry.tensor.dtype, shape, partial(_stacked, tensors))
            widest = max(parts, key=lambda part: part.byte_shape[1])
            yield replace(widest, name=f"blk.{entry.role.layer}.attn_qkv.weight", tensor=tensor)


def _stacked(tensors: list[Lazy]) -> torch.Tensor:
    return torch.cat([tensor.load() for tensor in tensors])


def _interleaved(tensor: Lazy, head_dim: int) -> torch.Tensor:
    """transformers pairs dimension i with i + head_dim/2; llama.cpp pairs 2i with 2i + 1."""
    rows = tensor.load()
    return rows.reshape(-1, 2, head_dim // 2, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)


def lists_frequencies(shape: Shape) -> bool:
    """For these families llama.cpp ignores a file's betas, but can take a factor for each plane."""
    rope = shape.rope
    ramp = rope.get("beta_fast") or 32, rope.get("beta_slow") or 1, rope.get("truncate", True)
    return rope["rope_type"] == "llama3" or (rope["rope_type"] == "yarn" and ramp != (32, 1, True))
