"""A base in the terms of the architecture that its link names, where the two differ in shape."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from graftcert.proof import settings
from graftcert.proof.weights import Array, Key, Tensor, Weights
from graftcore import still_planes


@dataclass(frozen=True)
class _Spread(Tensor):
    """A stored matrix with rows or columns of zeros among its own."""

    stored: Tensor = field(kw_only=True)
    axis: int = field(kw_only=True)
    places: Array = field(kw_only=True)

    def raw(self) -> Array:
        own = self.stored.raw()
        spread = np.zeros(self.shape, own.dtype)
        spread[(slice(None),) * self.axis + (self.places,)] = own
        return spread


def restated(base: Weights, linked: Weights) -> Weights:
    own = linked.architecture
    if base.is_gguf or still_planes.KEY not in base.family.new_layer or not (own and own.is_thin):
        return base
    rope, size, tensors = settings.rope_of(base), settings.head_dim(base), dict(base.tensors)
    settings.require("the base's RoPE", rope["rope_type"], "default")
    settings.require(
        "the base's layer types", {*settings.layer_lists(base)["layer_types"]}, {"full_attention"}
    )
    for layer, turns in enumerate(settings.layer_lists(base)[still_planes.KEY]):
        for kind in "qkvo":
            stored, axis = base[Key(kind, layer)], int(kind == "o")
            shape = tuple(length * (1 + (n == axis)) for n, length in enumerate(stored.shape))
            places = still_planes.places(kind, stored.shape[axis], size, turns)
            tensors[Key(kind, layer)] = _Spread(
                **vars(replace(stored, shape=shape)), stored=stored, axis=axis, places=places
            )
    stated = {"max_position_embeddings": 32768} | base.settings
    return Weights(base.path, tensors, still_planes.as_llama(stated, size, rope["rope_theta"]))
