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

from graftcore.families import Architecture, Role, Shape
from graftcore.k_quants import quantise
from graftio.formats.link_record import GgufOptions
from graftio.models.gguf_model import GgufModel
from graftio.models.storage import to_gguf
from graftio.models.tensors import DTYPES, Lazy, raw, stacked
from graftld.grow.exact_blocks import exact_blocks
from graftld.grow.grown import Grown
from graftld.grow.target import BLOCK
from graftld.plan import Plan
from graftld.writers.gguf_types import Mix

_ROWS_AT_ONCE = 1024
# llama-quantize would spoil the new layers. It stops at a matrix that is quantised in another type.
_SEAL, _ZEROS = Type.Q8_0, Type.Q4_0


@dataclass(frozen=True)
class Entry:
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
        if self.tensor.is_quantised:
            return tensor.contiguous().numpy()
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


def architecture_of(plan: Plan) -> Architecture:
    """With no new layers, it is the usual one."""
    base = plan.host.checkpoint
    usual = base.architecture if isinstance(base, GgufModel) else plan.shape.family.gguf
    architecture = plan.target.gguf if plan.grown else usual
    assert architecture, "the plan is for a GGUF file"
    return architecture


def entries_of(plan: Plan, options: GgufOptions) -> list[Entry]:
    architecture, found = architecture_of(plan), dict[str, Entry]()
    naming, parts = architecture.naming, dict(_by_role(plan, options))
    for name in dict.fromkeys(map(naming.name_of, parts)):
        roles = naming.roles_in(name)
        tensors = [to_gguf(role, parts[role].tensor, plan.shape, architecture) for role in roles]
        widest = max((parts[role] for role in roles), key=lambda part: part.byte_shape[-1])
        found[name] = replace(widest, name=name, tensor=stacked(tensors))
    return [*found.values(), *_frequencies(plan)]


def _frequencies(plan: Plan) -> Iterator[Entry]:
    shape = plan.shape
    for name in (f"{stem}.weight" for stem in architecture_of(plan).frequencies):
        if name in plan.tensors:
            yield Entry(name, plan.tensors[name], Type.F32)
        elif lists_frequencies(shape) and not isinstance(plan.host.checkpoint, GgufModel):
            planes = len(shape.frequencies)
            plain = [shape.rope["rope_theta"] ** (-i / planes) for i in range(planes)]
            factors = torch.tensor(plain) / torch.tensor(shape.frequencies)
            yield Entry(name, Lazy("F32", (planes,), factors.clone), Type.F32)


def _by_role(plan: Plan, options: GgufOptions) -> Iterator[tuple[Role, Entry]]:
    shape, grown, mix = plan.shape, plan.widened, Mix(plan.host.shape, options["quant"])
    yield from _tables(plan, options)
    final = Role("final_norm")
    yield final, Entry(final.name(), plan.tensors[final.name()], Type.F32)
    hosts = list(grown.host_layers if grown else range(shape.layers))
    edited = {Role(sites[0].kind, hosts[sites[0].layer]) for sites in plan.edited.values()}
    roles = [role for name in plan.tensors if (role := Role.of(name)) and role.layer is not None]
    is_sealed = False
    for role in sorted(roles, key=lambda role: (role.layer, role.kind, role.part)):
        tensor, exact_from = plan.tensors[role.name()], None
        if len(tensor.shape) == 1 or role in edited:
            stored = Type.F32
        elif role.layer in hosts:
            stored = mix.type_of(role.kind, hosts.index(role.layer)) or Type[tensor.dtype]
        elif grown and grown.new_layers.is_blank(role) and not tensor.shape[1] % BLOCK:
            is_seal = not is_sealed and role.kind in ("down", "o")
            stored, is_sealed = _SEAL if is_seal else _ZEROS, is_sealed or is_seal
            size = gguf.quant_shape_to_byte_shape(tensor.shape, stored)
            tensor = Lazy(stored.name, tensor.shape, partial(torch.zeros, size, dtype=torch.uint8))
        elif grown and grown.new_layers.bears_rounding(role) and _fits_in_bytes(grown, role):
            stored, exact_from = Type.Q8_0, 0
        else:  # engines add up products of F16 weights in half precision, and those of BF16 in full
            stored = Type[tensor.dtype]
        yield role, Entry(role.name(), tensor, stored, exact_from)


def _tables(plan: Plan, options: GgufOptions) -> Iterator[tuple[Role, Entry]]:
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
            yield role, Entry(role.name(), tensor, Type[tensor.dtype])
        else:
            exact_from = width if shape.width > width else None
            yield role, Entry(role.name(), tensor, Type.Q8_0, exact_from)


def _fits_in_bytes(grown: Grown, role: Role) -> bool:
    used = grown.new_layers.weights(role)
    length = grown.layer_shapes[role.layer or 0].dimensions(role)[1]
    whole = np.pad(used, ((0, 0), (0, -used.shape[1] % BLOCK)))
    return not length % BLOCK and exact_blocks(whole) is not None


def lists_frequencies(shape: Shape) -> bool:
    """For these families llama.cpp ignores a file's betas, but can take a factor for each plane."""
    rope = shape.rope
    ramp = rope.get("beta_fast") or 32, rope.get("beta_slow") or 1, rope.get("truncate", True)
    kind = rope["rope_type"]
    return kind in ("llama3", "longrope") or (kind == "yarn" and ramp != (32, 1, True))
