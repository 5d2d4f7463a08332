"""The tensors and config of a grown model.

New layers run in front of the host, on new columns of the residual stream. There a constant
ballast makes RMSNorm divide by a power of two. The last new layer removes the ballast, and the
host then runs as if nothing had happened. Facts take further layers inside the host.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, partial
from math import isfinite, sqrt
from typing import Any

import numpy as np
import torch

from graftcore.errors import GraftError
from graftcore.families import FAMILIES, MLP_KINDS, Role, Shape, layer_of, renumbered
from graftio.formats.link_map import LinkMap
from graftio.models.host import Host
from graftio.models.tensors import DTYPES, Lazy, Tensors
from graftld.grow.exact_blocks import exact_blocks
from graftld.grow.layers import NewLayers
from graftld.grow.layout import Layout
from graftld.grow.owners import describe
from graftld.grow.scales import CODE_SCALE, Scales, embedding_factor
from graftld.grow.target import BLOCK
from graftrt.text.turns import reach_within

_WINDOW_KEYS = ("layer_types", "max_window_layers", "sliding_window", "use_sliding_window")


class Grown:
    def __init__(self, host: Host, layout: Layout) -> None:
        self.host, self.layout, self.shape = host, layout, layout.shape
        embedding = host.tensors[Role("embedding").name()]
        is_half = embedding.dtype == "F16" and "float16" in self.shape.family.dtypes
        self._narrow = "F16" if is_half and not layout.target.is_gguf else "BF16"
        # An engine may multiply the embedding by this root, and the factor makes that exact.
        self._root = sqrt(self.shape.width) if self.shape.family.scaled_embedding else 1
        rounds = layout.target.rounds_embedding(host.shape)
        self._factor = (rounds and embedding_factor(self.shape.width)) or 1

    @cached_property
    def new_layers(self) -> NewLayers:
        return NewLayers(self.layout, self._scales, self._root * self._factor)

    @cached_property
    def _scales(self) -> Scales:
        host, embedding = self.host, self.host.tensors[Role("embedding").name()]
        squares = sum(float(rows.double().square().sum()) for rows in embedding.float_rows())
        # The first token is left out: many models make its state a hundred times the others'.
        last = float(host.sample.last[0, 1:].square().mean(1).median().sqrt())
        if not isfinite(last):
            raise GraftError(f"{host.name} computes no numbers", fix="fetch or build it again")
        last /= sqrt(host.shape.width) if host.shape.family.scaled_embedding else 1
        return Scales.around(sqrt(squares / embedding.size), last, host.shape)

    @property
    def host_layers(self) -> list[int]:
        return self.layout.host_layers

    @property
    def context(self) -> int:
        return self.layout.circuit.context

    @property
    def reach(self) -> int:
        return reach_within(self.context)

    @cached_property
    def _is_written_as_llama(self) -> bool:
        shape = self.shape
        if not shape.family.grows_as_llama or self.layout.target.is_gguf:
            return False
        is_same = set(shape.layer_lists["layer_types"]) == {"full_attention"}
        return is_same and self.host.checkpoint_for("a folder").splits_as_saved

    def describe(self) -> LinkMap:
        return describe(self.layout)

    @cached_property
    def layer_shapes(self) -> list[Shape]:
        """In a thin model, each layer has only the heads and neurons that it uses."""
        layout, shape = self.layout, self.shape
        if not ((architecture := layout.target.gguf) and architecture.is_thin):
            return [shape] * shape.layers

        def sized(groups: int, per_group: int, neurons: int) -> Shape:
            groups = max(groups, architecture.least_heads)
            neurons = -(-neurons // BLOCK) * BLOCK or BLOCK
            return replace(shape, kv_heads=groups, heads=groups * per_group, neurons=neurons)

        sizes = {
            n: sized(len(own.fetches), own.per_group, len(own.neurons) + (n == layout.last))
            for n, own in enumerate(layout.layers)
        }
        sizes |= {number: sized(0, 1, len(rows)) for number, rows in layout.inserted.items()}
        hosts = replace(shape, neurons=layout.host.neurons)
        return [sizes.get(number, hosts) for number in range(shape.layers)]

    def output_matrix(self, head: Lazy) -> Lazy:
        """Apart from the embedding, even if the two are tied."""
        shape = self.shape.vocabulary, self.shape.width
        return Lazy(head.dtype, shape, partial(self._table, head, False))

    def config(self) -> dict[str, Any]:
        shape = self.shape
        config: dict[str, Any] = self.host.config | {
            "hidden_size": shape.width,
            "intermediate_size": shape.neurons,
            "num_hidden_layers": shape.layers,
            "head_dim": shape.head_dim,
            "rms_norm_eps": shape.eps,
        }
        if shape.heads != self.layout.host.heads:
            config |= {"num_attention_heads": shape.heads, "num_key_value_heads": shape.kv_heads}
        if "rope_theta" in (rope := config.get("rope_parameters") or {}):
            # mlx-lm reads only the older keys, and with other frequencies the graft loses count.
            config["rope_theta"] = shape.rope["rope_theta"]
            config |= {} if shape.rope["rope_type"] == "default" else {"rope_scaling": rope}
        if self._is_written_as_llama:
            config = {key: value for key, value in config.items() if key not in _WINDOW_KEYS}
            return config | FAMILIES["llama"].heading | {"attention_bias": True}
        for key, values in shape.layer_lists.items():
            own, new = dict(zip(self.host_layers, values, strict=True)), shape.new_layer[key]
            config[key] = [own.get(layer, new) for layer in range(shape.layers)]
        if "max_window_layers" in config and shape.layer_lists:
            config["max_window_layers"] += len(self.layout.layers)
        if shape.family.has_experts:
            dense = {*range(shape.layers)} - {self.host_layers[n] for n in shape.expert_layers}
            config |= {"mlp_only_layers": sorted(dense), "decoder_sparse_step": 1}
        return config

    def tensors(self, base: Tensors | None = None) -> dict[str, Lazy]:
        """`base` takes the place of the host's tensors, if some are edited."""
        layout, grown, base = self.layout, {}, base or self.host.tensors
        shifts = [now - before for before, now in enumerate(layout.host_layers)]
        for name, tensor in base.items():
            now = renumbered(name, shifts[min(layer_of(name) or 0, len(shifts) - 1)])
            shape = self.layer_shapes[layer_of(now) or 0].resized(name, tensor.shape)
            if (role := Role.of(name)) is None:
                grown[now] = tensor.padded(shape)
            elif role.is_residual_norm:
                grown[now] = Lazy("F32", shape, partial(self._norm, role, tensor))
            elif role.kind in ("embedding", "head"):
                is_input = role.kind == "embedding" or self.shape.tied
                grown[now] = Lazy(tensor.dtype, shape, partial(self._table, tensor, is_input))
            else:
                grown[now] = tensor.padded(shape, -self._offset * role.is_norm)
        parts = {(r.kind, r.part) for name in base if (r := Role.of(name)) and r.layer is not None}
        parts |= {(kind, "weight") for kind in self.shape.family.layer_kinds}
        for layer in (*range(len(layout.layers)), *layout.inserted):
            for kind, part in sorted(parts):
                grown |= self._new(Role(kind, layer, part))
        for layer in range(self.shape.layers * self._is_written_as_llama):
            zeros = partial(torch.zeros, self.shape.width, dtype=DTYPES[self._narrow])
            grown[Role("o", layer, "bias").name()] = Lazy(self._narrow, (self.shape.width,), zeros)
        return grown

    @property
    def _offset(self) -> int:
        return self.shape.family.norm_offset

    def _norm(self, role: Role, tensor: Lazy) -> torch.Tensor:
        """The mean square is now over more columns; this factor and the new eps undo that."""
        weight = torch.zeros(self.shape.width, dtype=torch.float64)
        own = tensor.load().double() + self._offset
        weight[: tensor.size] = own * sqrt(tensor.size / self.shape.width)
        if role.kind == "final_norm" and (voice := self.layout.circuit.voice):
            weight[[self.layout.columns[name] for name in voice]] = self._scales.voice_gain
        return (weight - self._offset).float()

    def _table(self, tensor: Lazy, is_input: bool) -> torch.Tensor:
        """The embedding, the output matrix, or both at once."""
        layout, first = self.layout, self.layout.host.width
        values: dict[int, Any] = {}
        for name, codes in layout.circuit.voice.items() if self.shape.tied or not is_input else ():
            values[layout.columns[name]] = codes * CODE_SCALE
        if is_input and layout.layers:
            tables: dict[str, Any] = {**layout.circuit.tables, **dict.fromkeys(layout.constants, 1)}
            values |= {layout.columns[n]: own * self._scales.channel for n, own in tables.items()}
            values |= {column: size * self._scales.rms for column, size in layout.ballast.items()}
        new = np.zeros((self.shape.width - first, self.shape.vocabulary), np.float32)
        for column, own in values.items():
            new[column - first] = own * self._factor
        if not tensor.is_quantised:
            return torch.hstack([tensor.load(), torch.from_numpy(new).to(DTYPES[tensor.dtype]).T])
        blocks = exact_blocks(new.T, tensor.dtype)
        assert blocks is not None, f"the new columns do not fit in {tensor.dtype}"
        return torch.hstack([tensor.load(), torch.from_numpy(blocks)])

    def _new(self, role: Role) -> dict[str, Lazy]:
        """Nothing, for attention in a layer that has no heads."""
        own = self.layer_shapes[role.layer or 0]
        if not own.heads and role.kind not in MLP_KINDS:
            return {}
        is_data = role.layer in self.layout.inserted and role.kind == "down"
        offset = self._offset * role.is_norm
        is_wide = is_data or offset or (self.layout.target.is_gguf and len(role.axes) == 1)
        dtype, shape = "F32" if is_wide else self._narrow, own.dimensions(role)

        def load() -> torch.Tensor:
            weights, used = torch.zeros(shape, dtype=DTYPES[dtype]), self.new_layers.weights(role)
            weights[tuple(map(slice, used.shape))] = torch.from_numpy(used)
            return weights - offset if offset else weights

        return {role.name(): Lazy(dtype, shape, load)}
