"""A host in the form in which it can have thin layers, where that is not its own."""

from __future__ import annotations

from functools import cached_property, partial

import torch

from graftcore import still_planes
from graftcore.families import Role
from graftio.models.checkpoint import Checkpoint
from graftio.models.host import Host
from graftio.models.tensors import Lazy


def for_thin_layers(host: Host) -> Host:
    """A GGUF host's blocks would have to be cut up, so it stays as it is."""
    is_plain = host.shape.rope["rope_type"] == "default" and not host.config.get("attention_bias")
    needs_it = still_planes.KEY in host.shape.layer_lists
    return (
        _WithStillPlanes(host)
        if needs_it and is_plain and isinstance(host.checkpoint, Checkpoint)
        else host
    )


class _WithStillPlanes(Host):
    def __init__(self, host: Host) -> None:
        self._host, self.checkpoint, self.record, self.name = (
            host,
            host.checkpoint,
            host.record,
            host.name,
        )
        stated = host.config | {"max_position_embeddings": host.shape.positions}
        self.config = still_planes.as_llama(
            stated, host.shape.head_dim, host.shape.rope["rope_theta"]
        )

    @property
    def as_stored(self) -> Host:
        return self._host

    @cached_property
    def weights_sha256(self) -> str:
        return self._host.weights_sha256

    @cached_property
    def tensors(self) -> dict[str, Lazy]:
        tensors = dict(self._host.tensors)
        for role in (Role(kind, layer) for layer in range(self.shape.layers) for kind in "qkvo"):
            own, shape = tensors[role.name()], self.shape.dimensions(role)
            tensors[role.name()] = Lazy(own.dtype, shape, partial(self._spread, role, own))
        return tensors

    def _spread(self, role: Role, tensor: Lazy) -> torch.Tensor:
        shape, axis, own = self._host.shape, int(role.kind == "o"), tensor.load()
        turns = shape.layer_lists[still_planes.KEY][role.layer or 0]
        places = still_planes.places(role.kind, own.shape[axis], shape.head_dim, turns)
        return own.new_zeros(self.shape.dimensions(role)).index_copy_(
            axis, torch.tensor(places), own
        )
