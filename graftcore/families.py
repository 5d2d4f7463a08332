"""Model families, as described in `families.json`, and the shape of one model.

Inside graft every tensor has the name that a Llama would give it. A `Naming` says how a family's
checkpoints, or an architecture of llama.cpp, store the same tensors.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from importlib import resources
from typing import Any

ARCH_CLASS = "prenorm-rmsnorm-gatedmlp-rope"
_DATA = json.loads(resources.files("graftcore").joinpath("families.json").read_text("utf-8"))
ALIASES: dict[str, str] = _DATA["aliases"]
NO_GGUF: dict[str, str] = _DATA["no_gguf"]  # why graft has no use for these of llama.cpp
_LAYER = re.compile(r"(?:(?<=\.layers\.)|(?<=^blk\.))(?:0|[1-9]\d*)(?=\.)")
_MOST_SLOWED = 4

LAYER_KINDS = [kind for kind, entry in _DATA["tensors"].items() if "{}" in entry["name"]]
MLP_KINDS = ("mlp_norm", "gate", "up", "down", "down_norm")
RESIDUAL_NORMS = ("attention_norm", "mlp_norm", "final_norm")  # these read the residual stream
HEAD_NORMS, POST_NORMS = ("q_norm", "k_norm"), ("o_norm", "down_norm")


@dataclass(frozen=True)
class Role:
    """What a tensor is for, whatever its name."""

    kind: str
    layer: int | None = None
    part: str = "weight"

    @staticmethod
    def of(name: str) -> Role | None:
        return next(iter(_OWN.roles_in(name)), None)

    def name(self, scheme: str = "name") -> str:
        return f"{_DATA['tensors'][self.kind][scheme].format(self.layer)}.{self.part}"

    @property
    def axes(self) -> list[str]:
        axes: list[str] = _DATA["tensors"][self.kind]["axes"]
        return axes[:1] if self.part == "bias" else axes

    @property
    def is_norm(self) -> bool:
        return self.kind in (*RESIDUAL_NORMS, *HEAD_NORMS, *POST_NORMS) and self.part == "weight"

    @property
    def is_residual_norm(self) -> bool:
        return self.kind in RESIDUAL_NORMS and self.part == "weight"


class Naming:
    def __init__(self, scheme: str, own: Mapping[str, Sequence[str]]) -> None:
        """`own` has the tensors that differ from Llama's, with the kinds in each, row under row."""
        taken = {kind for kinds in own.values() for kind in kinds}
        usual = {e[scheme]: [kind] for kind, e in _DATA["tensors"].items() if kind not in taken}
        self._kinds = {**usual, **own}
        self._stems: dict[str, str] = {
            kind: stem for stem, kinds in self._kinds.items() for kind in kinds
        }

    def roles_in(self, name: str) -> list[Role]:
        stem, _, part = name.rpartition(".")
        kinds = self._kinds.get(_LAYER.sub("{}", stem, count=1), ())
        return [Role(kind, layer_of(name), part) for kind in kinds if part in ("weight", "bias")]

    def name_of(self, role: Role) -> str:
        """Of the tensor that holds it."""
        return f"{self._stems[role.kind].format(role.layer)}.{role.part}"

    @property
    def fuses(self) -> bool:
        return self._stems["q"] == self._stems["k"]


_OWN = Naming("name", {})


def layer_of(name: str) -> int | None:
    found = _LAYER.search(name)
    return int(found[0]) if found else None


def renumbered(name: str, shift: int) -> str:
    return _LAYER.sub(lambda layer: str(int(layer[0]) + shift), name, count=1)


def row_spans(roles: Sequence[Role], rows: int, per_group: int) -> list[range]:
    """Of the parts of one tensor, where so many query heads share a key-value head."""
    shares = [per_group if role.kind == "q" else 1 for role in roles]
    ends = [rows * sum(shares[:n]) // sum(shares) for n in range(len(shares) + 1)]
    return [range(ends[n], ends[n + 1]) for n in range(len(shares))]


@dataclass(frozen=True)
class Architecture:
    """One of llama.cpp's."""

    name: str
    family: str  # whose network it is
    tensors: Mapping[str, Sequence[str]] = field(default_factory=dict)  # as for `Naming`
    frequencies: Sequence[str] = ()  # tensors that can slow each rotary plane by a factor
    interleaves: bool = False  # it pairs rotary dimensions side by side
    is_thin: bool = False  # each layer has its own number of heads and neurons
    least_heads: int = 0  # in such a layer
    is_tied: bool = False  # it has no output matrix
    odd_depth: int = 0  # with so many layers, it scales attention another way

    @property
    def naming(self) -> Naming:
        return Naming("gguf", self.tensors)


@dataclass(frozen=True)
class Cycle:
    """A list of the config that repeats. llama.cpp knows only the cycle, and no list."""

    key: str
    length_key: str
    length: int
    usual: Any
    last: Any

    def values(self, layers: int, length: int = 0) -> list[Any]:
        each = length or self.length
        return [self.usual if (n + 1) % each else self.last for n in range(layers)]


@dataclass(frozen=True)
class Family:
    name: str  # the config's `model_type`
    architecture: str
    wrapper: str = ""  # the type of a model that also sees images, and has this one for its text
    requires: Mapping[str, Any] = field(default_factory=dict)  # of a config that has these keys
    # Where a config is silent.
    tied_by_default: bool = False
    usual_eps: float = 1e-6
    usual_theta: float = 1e4
    # Tensors.
    tensors: Mapping[str, Sequence[str]] = field(default_factory=dict)  # as for `Naming`
    readers: Sequence[str] = ()  # matrices of no known kind that read the residual stream
    writers: Sequence[str] = ()  # and those that add to it
    # Norms and activation.
    activations: Sequence[str] = ("silu", "swish")
    norm_offset: int = 0  # a checkpoint stores each norm's weights less this
    qk_norm: bool = False
    post_norms: bool = False  # what attention or an MLP adds goes through a norm first
    keeps_eps: bool = False  # it counts for more inside its heads than in the residual stream
    scaled_embedding: bool = False  # by the root of the width
    gated_attention: bool = False  # each head's queries are followed by a gate on its result
    # Layers, positions and windows.
    new_layer: Mapping[str, Any] = field(default_factory=dict)  # its entry in the config's lists
    cycle: Cycle | None = None
    has_experts: bool = False  # in each layer that `mlp_only_layers` leaves out
    window_everywhere: bool = False  # a sliding window applies to every layer
    # The width.
    width_by_heads: bool = False  # its config wants one that the head count divides
    heads_fill_width: bool = False  # it must be the heads times their size
    grows_as_llama: bool = False  # some engines ignore its `head_dim`, and Llama with biases is it
    # In llama.cpp.
    gguf: Architecture | None = None
    thin_gguf: Architecture | None = None
    no_gguf: str = ""  # or else its key in `NO_GGUF`

    @property
    def naming(self) -> Naming:
        return Naming("name", self.tensors)

    @property
    def heading(self) -> dict[str, Any]:
        """The keys by which a config names it."""
        return {"model_type": self.name, "architectures": [self.architecture]}

    @property
    def layer_kinds(self) -> list[str]:
        """The tensors of a new layer."""
        absent = HEAD_NORMS * (not self.qk_norm) + POST_NORMS * (not self.post_norms)
        return [kind for kind in LAYER_KINDS if kind not in absent]

    @property
    def dtypes(self) -> tuple[str, ...]:
        """That new layers run in. Their weights in front of a norm are too small for float16."""
        return ("float32", "bfloat16", "float16")[: 2 if self.post_norms else 3]

    @property
    def slides(self) -> bool:
        """Whether most of its layers see only a window, and have a RoPE of their own."""
        return bool(self.cycle and self.cycle.usual == "sliding_attention")

    def new_layer_under(self, rope: Mapping[str, Any]) -> Mapping[str, Any]:
        """A RoPE that is slowed too much cannot tell neighbours apart, so new layers then slide."""
        if self.slides and (rope.get("factor") or 1) > _MOST_SLOWED:
            return {**self.new_layer, "layer_types": "sliding_attention"}
        return self.new_layer

    def width_axis(self, name: str) -> int | None:
        """Of one of `readers` or `writers`."""
        for axis, patterns in enumerate((self.writers, self.readers)):
            if any(fnmatchcase(name, f"model.layers.*.{stem}.weight") for stem in patterns):
                return axis
        return None


def _family(name: str, entry: dict[str, Any]) -> Family:
    parts: dict[str, Any] = {k: GGUF[entry[k]] for k in ("gguf", "thin_gguf") if k in entry}
    parts |= {"cycle": Cycle(**entry["cycle"])} if "cycle" in entry else {}
    return Family(name, **entry | parts)


GGUF = {name: Architecture(name, **entry) for name, entry in _DATA["gguf"].items()}
FAMILIES = {name: _family(name, entry) for name, entry in _DATA["families"].items()}
_WRAPPED = {family.wrapper: family for family in FAMILIES.values() if family.wrapper}
_SHARED = ("dtype", "torch_dtype", "eos_token_id", "tie_word_embeddings", "quantization_config")


def text_config(config: dict[str, Any]) -> dict[str, Any]:
    """Of a model that also sees images, the config of its text model alone."""
    family, inner = _WRAPPED.get(str(config.get("model_type"))), config.get("text_config")
    if family is None or not isinstance(inner, dict):
        return config
    shared = {key: config[key] for key in _SHARED if key in config}
    return inner | shared | family.heading


def text_name(name: str, is_wrapped: bool) -> str | None:
    """A tensor's name in the text model. None if it sees images, or drafts further tokens."""
    if not is_wrapped:
        return None if name.startswith("mtp.") else name
    is_text = "language_model." in name or name.startswith("lm_head.")
    return name.replace("language_model.", "") if is_text else None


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
    layer_lists: Mapping[str, tuple[Any, ...]]  # those of the config that `new_layer` names
    expert_layers: tuple[int, ...]
    rope: dict[str, Any]  # of the layers that see the whole prompt
    frequencies: tuple[float, ...]  # in a new layer: one per rotary plane, fastest first
    rope_gain: float  # by which it lengthens queries and keys
    score_divisor: float  # attention divides its scores by the root of this

    @property
    def new_layer(self) -> Mapping[str, Any]:
        return self.family.new_layer_under(self.rope)

    def dimensions(self, role: Role) -> tuple[int, ...]:
        sizes = {
            "width": self.width,
            "neurons": self.neurons,
            "vocabulary": self.vocabulary,
            "queries": self.heads * self.head_dim * (1 + self.family.gated_attention),
            "keys": self.kv_heads * self.head_dim,
            "results": self.heads * self.head_dim,
            "head": self.head_dim,
        }
        return tuple(sizes[axis] for axis in role.axes)

    def resized(self, name: str, dimensions: tuple[int, ...]) -> tuple[int, ...]:
        """What a tensor of another model of this family would measure in this one."""
        if role := Role.of(name):
            return self.dimensions(role)
        axis = self.family.width_axis(name)
        return tuple(self.width if n == axis else size for n, size in enumerate(dimensions))

    def roles(self) -> list[Role]:
        """The weights of a known kind that it must have."""
        found = [Role("embedding"), Role("final_norm")] + [Role("head")] * (not self.tied)
        for layer in range(self.layers):
            absent = ["gate", "up", "down"] * (layer in self.expert_layers)
            if "linear_attention" in self.layer_lists.get("layer_types", ())[layer : layer + 1]:
                absent += [*"qkvo", *HEAD_NORMS]
            found += [Role(kind, layer) for kind in self.family.layer_kinds if kind not in absent]
        return found
