"""Model families, as described in `families.json`, and the shape of one model."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from importlib import resources
from typing import Any

ARCH_CLASS = "prenorm-rmsnorm-gatedmlp-rope"
_DATA = json.loads(resources.files("graftcore").joinpath("families.json").read_text("utf-8"))
ALIASES: dict[str, str] = _DATA["aliases"]
_LAYER = re.compile(r"(?<=\.layers\.)\d+")
_ROLES = {entry["name"]: role for role, entry in _DATA["tensors"].items()}


@dataclass(frozen=True)
class Family:
    architecture: str
    gguf: str
    gguf_uneven: str = ""  # the same network in llama.cpp, with a size for each layer
    gguf_least_heads: int = 0  # in a layer of that one
    gguf_fused: bool = False  # that one has q, k and v in one matrix, and no output matrix
    width_by_heads: bool = False  # its config wants a width that the head count divides
    window_everywhere: bool = False  # a sliding window applies to every layer
    typed_layers: bool = False  # its config lists which layers slide
    qk_norm: bool = False
    gguf_interleaves: bool = False  # llama.cpp pairs rotary dimensions side by side
    grows_as_llama: bool = False  # some engines ignore its `head_dim`, and Llama with biases is it


FAMILIES = {name: Family(**entry) for name, entry in _DATA["families"].items()}


@dataclass(frozen=True)
class Role:
    """What a tensor is for, whatever its name."""

    kind: str
    layer: int | None = None
    part: str = "weight"

    @staticmethod
    def of(name: str) -> Role | None:
        stem, _, part = name.rpartition(".")
        kind = _ROLES.get(_LAYER.sub("{}", stem, count=1))
        if kind is None or part not in ("weight", "bias"):
            return None
        return Role(kind, layer_of(name), part)

    def name(self, scheme: str = "name") -> str:
        return f"{_DATA['tensors'][self.kind][scheme].format(self.layer)}.{self.part}"

    @property
    def axes(self) -> list[str]:
        axes: list[str] = _DATA["tensors"][self.kind]["axes"]
        return axes[:1] if self.part == "bias" else axes

    @property
    def is_residual_norm(self) -> bool:
        return self.axes == ["width"] and self.part == "weight"


LAYER_KINDS = [role for name, role in _ROLES.items() if "{}" in name]
MLP_KINDS = ("mlp_norm", "gate", "up", "down")


def layer_of(name: str) -> int | None:
    found = _LAYER.search(name)
    return int(found[0]) if found else None


def renumbered(name: str, shift: int) -> str:
    return _LAYER.sub(lambda layer: str(int(layer[0]) + shift), name, count=1)


@dataclass(frozen=True)
class Shape:
    family: Family
    width: int
    layers: int
    neurons: int
    heads: int
    kv_heads: int
    head_dim: int
    vocabulary: int
    eps: float
    tied: bool
    positions: int
    window: int | None  # the sliding window that new layers would have
    layer_types: tuple[str, ...]
    rope: dict[str, Any]
    frequencies: tuple[float, ...]  # one per rotary plane, fastest first
    steady_positions: int  # past this many, dynamic scaling changes the frequencies

    def dimensions(self, role: Role) -> tuple[int, ...]:
        sizes = {
            "width": self.width,
            "neurons": self.neurons,
            "vocabulary": self.vocabulary,
            "queries": self.heads * self.head_dim,
            "keys": self.kv_heads * self.head_dim,
            "head": self.head_dim,
        }
        return tuple(sizes[axis] for axis in role.axes)
