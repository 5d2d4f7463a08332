"""Between graft's own tensors and those that a checkpoint or a GGUF file stores."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch

from graftcore.families import Architecture, Naming, Role, Shape, row_spans
from graftio.models.tensors import Lazy, Tensors, stacked


def taken_apart(
    stored: Tensors, naming: Naming, per_group: Callable[[int], int]
) -> dict[str, Lazy]:
    """`per_group` gives a layer's query heads for each key-value head."""
    found = {}
    for name, tensor in stored.items():
        roles = naming.roles_in(name)
        if not roles[1:]:
            found[roles[0].name() if roles else name] = tensor
            continue
        spans = row_spans(roles, tensor.shape[0], per_group(roles[0].layer or 0))
        found |= {role.name(): tensor.rows(span) for role, span in zip(roles, spans, strict=True)}
    return found


def put_together(tensors: Tensors, naming: Naming) -> dict[str, Lazy]:
    stored = {}
    for name, tensor in tensors.items():
        if role := Role.of(name):
            name = naming.name_of(role)
            tensor = stacked([tensors[part.name()] for part in naming.roles_in(name)])
        stored[name] = tensor
    return stored


def to_gguf(role: Role, tensor: Lazy, shape: Shape, architecture: Architecture) -> Lazy:
    """transformers pairs dimension i with i + head_dim/2; llama.cpp may pair 2i with 2i + 1."""
    if role.kind in ("q", "k") and architecture.interleaves:
        return _transposed(tensor, 2, shape.head_dim // 2)
    return _shifted(tensor, shape.family.norm_offset * role.is_norm)


def from_gguf(role: Role, tensor: Lazy, shape: Shape, architecture: Architecture) -> Lazy:
    if role.kind in ("q", "k") and architecture.interleaves:
        return _transposed(tensor, shape.head_dim // 2, 2)
    return _shifted(tensor, -shape.family.norm_offset * role.is_norm)


def _transposed(tensor: Lazy, *each_head: int) -> Lazy:
    order = torch.arange(tensor.shape[0]).reshape(-1, *each_head).mT
    return tensor.rows(order.flatten().tolist())


def _shifted(tensor: Lazy, offset: int) -> Lazy:
    if not offset:
        return tensor
    return tensor.corner(tensor.shape, "F32").changed(partial(torch.add, other=offset))
