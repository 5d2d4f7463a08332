"""The tensors and config of a grown model.

New layers run in front of the host, on new columns of the residual stream. There a constant
ballast makes RMSNorm divide by a power of two. The last new layer removes the ballast, and the
host then runs as if nothing had happened. Facts take further layers inside the host.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, partial
from math import sqrt
from typing import Any

import torch

from graftcore.families import FAMILIES, MLP_KINDS, Role, Shape, layer_of, renumbered
from graftio.formats.link_map import LinkMap
from graftio.models.host import Host
from graftio.models.tensors import DTYPES, Lazy, Tensors
from graftld.grow.layers import NORM_GAIN, NewLayers, Scales
from graftld.grow.layout import CODE_SCALE, Layout
from graftld.grow.owners import describe
from graftld.grow.target import BLOCK
from graftrt.text.turns import reach_within

_WINDOW_KEYS = ("layer_types", "max_window_layers", "sliding_window", "use_sliding_window")


class Grown:
    dtypes = ("float32", "bfloat16", "float16")

    def __init__(self, host: Host, layout: Layout) -> None:
        self.host, self.layout, self.shape = host, layout, layout.shape
        embedding = host.tensors[Role("embedding").name()]
        squares = sum(float(x.double().square().sum()) for x in embedding.load().split(4096))
        self._scales = Scales.around(max(sqrt(squares / embedding.size), 2.0**-9), host.shape)
        self.new_layers = NewLayers(layout, self._scales)
        self._narrow = "F16" if embedding.dtype == "F16" and not layout.target.is_gguf else "BF16"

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
        shape, checkpoint = self.shape, self.host.checkpoint
        is_same = shape.family.grows_as_llama and set(shape.layer_types) <= {"full_attention"}
        return is_same and checkpoint.splits_as_saved and not self.layout.target.is_gguf

    def describe(self) -> LinkMap:
        return describe(self.layout)

    @cached_property
    def layer_shapes(self) -> list[Shape]:
        """In a thin model, each layer has only the heads and neurons that it uses."""
        layout, shape = self.layout, self.shape
        if not layout.target.is_thin:
            return [shape] * shape.layers

        def sized(groups: int, per_group: int, neurons: int) -> Shape:
            groups = max(groups, shape.family.gguf_least_heads)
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
        config = self.host.config | {
            "hidden_size": shape.width,
            "intermediate_size": shape.neurons,
            "num_hidden_layers": shape.layers,
            "head_dim": shape.head_dim,
            "rms_norm_eps": shape.eps,
        }
        if rope := config.get("rope_parameters"):
            # mlx-lm reads only the older keys, and with other frequencies the graft loses count.
            config["rope_theta"] = shape.rope["rope_theta"]
            config |= {} if shape.rope["rope_type"] == "default" else {"rope_scaling": rope}
        if self._is_written_as_llama:
            config = {key: value for key, value in config.items() if key not in _WINDOW_KEYS}
            config |= {"model_type": "llama", "architectures": [FAMILIES["llama"].architecture]}
            config["attention_bias"] = True
        elif shape.layer_types:
            types = dict(zip(self.layout.host_layers, shape.layer_types, strict=True))
            config["layer_types"] = [types.get(n, "full_attention") for n in range(shape.layers)]
            if "max_window_layers" in config:
                config["max_window_layers"] += len(self.layout.layers)
        return config

    def tensors(self, base: Tensors | None = None) -> dict[str, Lazy]:
        """`base` takes the place of the host's tensors, if some are edited."""
        layout, grown = self.layout, {}
        shifts = [now - before for before, now in enumerate(layout.host_layers)]
        for name, tensor in (base or self.host.tensors).items():
            now = renumbered(name, shifts[min(layer_of(name) or 0, len(shifts) - 1)])
            if (role := Role.of(name)) is None:
                grown[now] = tensor
                continue
            shape = self.layer_shapes[layer_of(now) or 0].dimensions(role)
            if role.is_residual_norm:
                grown[now] = Lazy("F32", shape, partial(self._norm, role, tensor))
            elif role.kind in ("embedding", "head"):
                is_input = role.kind == "embedding" or self.shape.tied
                grown[now] = Lazy(tensor.dtype, shape, partial(self._table, tensor, is_input))
            else:
                grown[now] = Lazy(tensor.dtype, shape, partial(_padded, tensor, shape))
            for layer in (*range(len(layout.layers)), *layout.inserted) if role.layer == 0 else ():
                grown |= self._new(Role(role.kind, layer, role.part))
        for layer in range(self.shape.layers * self._is_written_as_llama):
            zeros = partial(torch.zeros, self.shape.width, dtype=DTYPES[self._narrow])
            grown[Role("o", layer, "bias").name()] = Lazy(self._narrow, (self.shape.width,), zeros)
        return grown

    def _norm(self, role: Role, tensor: Lazy) -> torch.Tensor:
        """The mean square is now over more columns; this factor and the new eps undo that."""
        weight = torch.zeros(self.shape.width)
        weight[: tensor.size] = tensor.load().double() * sqrt(tensor.size / self.shape.width)
        if role.kind == "final_norm":
            weight[[self.layout.columns[name] for name in self.layout.circuit.voice]] = NORM_GAIN
        return weight

    def _table(self, tensor: Lazy, is_input: bool) -> torch.Tensor:
        """The embedding, the output matrix, or both at once."""
        layout, unit = self.layout, self._scales.channel
        table = _padded(tensor, (self.shape.vocabulary, self.shape.width))
        for name, values in layout.circuit.voice.items() if self.shape.tied or not is_input else ():
            table[:, layout.columns[name]] = torch.from_numpy(values * CODE_SCALE)
        if is_input:
            for name, values in layout.circuit.tables.items():
                table[:, layout.columns[name]] = torch.from_numpy(values * unit)
            table[:, [layout.columns[name] for name in layout.constants]] = unit
            for column, size in layout.ballast.items():
                table[:, column] = size * self._scales.rms
        return table

    def _new(self, role: Role) -> dict[str, Lazy]:
        """Nothing, for attention in a layer that has no heads."""
        own = self.layer_shapes[role.layer or 0]
        if not own.heads and role.kind not in MLP_KINDS:
            return {}
        is_data = role.layer in self.layout.inserted and role.kind == "down"
        is_wide = is_data or (self.layout.target.is_gguf and len(role.axes) == 1)
        dtype, shape = "F32" if is_wide else self._narrow, own.dimensions(role)

        def load() -> torch.Tensor:
            weights, used = torch.zeros(shape, dtype=DTYPES[dtype]), self.new_layers.weights(role)
            weights[tuple(map(slice, used.shape))] = torch.from_numpy(used)
            return weights

        return {role.name(): Lazy(dtype, shape, load)}


def _padded(tensor: Lazy, shape: tuple[int, ...]) -> torch.Tensor:
    padded = torch.zeros(shape, dtype=DTYPES[tensor.dtype])
    padded[tuple(map(slice, tensor.shape))] = tensor.load()
    return padded
