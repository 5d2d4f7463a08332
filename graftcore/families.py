"""Model families, as described in `families.json`, and the shape of one model."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from importlib import resources
from typing import Any

from graftcore.errors import GraftError, first_line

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
    width_by_heads: bool = False  # its config wants a width that the head count divides
    window_everywhere: bool = False  # a sliding window applies to every layer
    typed_layers: bool = False  # its config lists which layers slide
    qk_norm: bool = False
    gguf_interleaves: bool = False  # llama.cpp pairs rotary dimensions side by side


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


def layer_of(name: str) -> int | None:
    found = _LAYER.search(name)
    return int(found[0]) if found else None


def renumbered(name: str, shift: int) -> str:
    return _LAYER.sub(lambda layer: str(int(layer[0]) + shift), name, count=1)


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
