"""Lower `keyswitch` and `qswitch`: by how much a head's keys and queries move under a flag."""

from __future__ import annotations

from math import sqrt

import numpy as np

from graftc.inplace import opcodes, patterns
from graftc.inplace.activations import Activations
from graftc.inplace.meaning import Meaning
from graftcore.errors import GraftError
from graftcore.linear import ONE
from graftcore.opcodes import At, Latest
from graftfront.opcodes import MAX_DISTANCE, Instruction
from graftrt.kernels import Floats

CONTEXT = 2048  # over which a switch's pattern holds
_KEY_SIZE, _LEAD = 3.0, 24.0  # times the host's own keys, and in nats
# Under q/k norm only a direction counts, so a switch outweighs the host's own by this much,
_NORMED_SIZE = 8.0
_LEAST_LEAD = 5.0  # and the norms' weights decide how many nats it leads by.


class Switches:
    def __init__(self, activations: Activations, meaning: Meaning) -> None:
        self._host, self._meaning, self._shape = activations, meaning, activations.host.shape
        self._key_sizes: dict[tuple[int, int], float] = {}  # as they were before any switch

    def change(self, item: Instruction, layer: int) -> Floats:
        shape, head, size = self._shape, item.pins.head or 0, item.params.get("size", 1.0)
        group = head if item.op == "keyswitch" else opcodes.group_of(shape, head)
        if (layer, group) not in self._key_sizes:
            keys = self._host.projected(layer, "k")[:, group]
            self._key_sizes[layer, group] = _KEY_SIZE * _length(keys) or 1.0
        key_size, is_normed = self._key_sizes[layer, group], shape.family.qk_norm
        key = self._key(item, layer, group)
        if item.op == "keyswitch":
            return (_NORMED_SIZE / _KEY_SIZE if is_normed else 1) * key_size * size * key
        query = self._query(item, layer, key)
        own = self._host.projected(layer, "q")[:, head]
        if is_normed:
            nats = sqrt(shape.head_dim) / np.linalg.norm(query)
            if nats < _LEAST_LEAD:
                message = f"under its q/k norm, `{item.id}` would lead by only {nats:.2g} nats"
                raise GraftError(message, item.where, "pin it to another layer, or use `grow`")
            change = size * query / np.linalg.norm(query) * _NORMED_SIZE * (_length(own) or 1.0)
        else:
            change = size * query * _LEAD * sqrt(shape.head_dim) / key_size
        return np.asarray(change - own[self._meaning.channels[item.reads] > 0.5].mean(axis=0))

    def _key(self, item: Instruction, layer: int, group: int) -> Floats:
        """It suits all the queries that the program aims at this group."""
        shape = self._shape
        by_query, by_key = (self._host.gains(layer, kind) for kind in "qk")
        gains = np.abs(by_query).reshape(2, -1).min(axis=0) * np.abs(np.split(by_key, 2)[0])
        sizes = [
            patterns.amplitudes(self._kernel(other), shape.frequencies, CONTEXT, tuple(gains))
            for other in self._meaning.program
            if other.op == "qswitch"
            and other.pins.layers == item.pins.layers
            and opcodes.group_of(shape, other.pins.head or 0) == group
        ]
        key = patterns.key_for(sum((s for s in sizes if s is not None), np.zeros(len(gains))))
        key = key if key.any() else patterns.key_for(np.ones(len(gains)))
        return np.asarray(
            key / np.linalg.norm(key) * (1 if shape.family.qk_norm else sqrt(len(gains)))
        )

    def _query(self, item: Instruction, layer: int, key: Floats) -> Floats:
        """It leads by 1 on that key."""
        by_query, by_key = (self._host.gains(layer, kind) for kind in "qk")
        kernel, offset = self._kernel(item), int(item.params.get("offset", 0))
        frequencies = self._shape.frequencies
        query = patterns.query_for(key * by_key, kernel, offset, frequencies, CONTEXT, by_query)
        if query is None:
            raise GraftError(f"this model's heads cannot attend as `{item.id}` asks", item.where)
        return query

    def _kernel(self, query: Instruction) -> At | Latest:
        if not query.params.get("offset"):
            return Latest(int(query.params["reach"]))
        group = opcodes.group_of(self._shape, query.pins.head or 0)
        is_sparse = any(
            (item.op, item.pins.layers, item.pins.head) == ("keyswitch", query.pins.layers, group)
            and item.reads != ONE
            for item in self._meaning.program
        )
        return (patterns.Alone if is_sparse else At)(MAX_DISTANCE)


def _length(vectors: Floats) -> float:
    return float(np.median(np.linalg.norm(vectors, axis=1)))
