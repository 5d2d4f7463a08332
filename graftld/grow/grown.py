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

from graftcore.families import FAMILIES, Role, Shape, layer_of, renumbered
from graftcore.linear import ONE
from graftio.formats.link_map import LinkMap
from graftio.models.host import Host
from graftio.models.tensors import DTYPES, Lazy, Tensors
from graftld.grow.layers import NORM_GAIN, NewLayers, Scales
from graftld.grow.layout import BLOCK, ONE_LOW, Layout
from graftld.grow.owners import describe
from graftrt.assemble import Assembly
from graftrt.text.turns import reach_within

# With the norm's gain, a token that is said gets a logit of 131072 over the ratio of the host's
# last rms to its first. That is above the host's own and below 65504 for ratios of 2 to 3000.
CODE_SCALE = 128
_WINDOW_KEYS = ("layer_types", "max_window_layers", "sliding_window", "use_sliding_window")


class Grown:
    dtypes = ("float32", "bfloat16", "float16")

    def __init__(self, host: Host, layout: Layout, assembly: Assembly) -> None:
        self.assembly = assembly
        self.host, self.layout, self.shape = host, layout, layout.shape
        embedding = host.tensors[Role("embedding").name()]
        squares = sum(float(x.double().square().sum()) for x in embedding.load().split(4096))
        self._scales = Scales.around(max(sqrt(squares / embedding.size), 2.0**-9), host.shape)
        self._new_layers = NewLayers(layout, self._scales)
        self._narrow = "F16" if embedding.dtype == "F16" else "BF16"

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
        return is_same and checkpoint.splits_as_saved

    def describe(self) -> LinkMap:
        return describe(self.layout)

    def layer_shapes(self) -> list[Shape]:
        """Each layer with only the heads and neurons that it uses."""
        layout = self.layout
        shape, per_group = layout.shape, layout.shape.heads // layout.shape.kv_heads

        def sized(groups: int, neurons: int) -> Shape:
            neurons = min(shape.neurons, (neurons // BLOCK + 1) * BLOCK)
            return replace(shape, kv_heads=groups, heads=groups * per_group, neurons=neurons)

        sizes = {
            n: sized(max(len(x.fetches), 1), len(x.neurons)) for n, x in enumerate(layout.layers)
        }
        sizes |= {number: sized(1, len(rows)) for number, rows in layout.inserted.items()}
        hosts = replace(shape, neurons=layout.host.neurons)
        return [sizes.get(number, hosts) for number in range(shape.layers)]

    def output_tensors(self, head: Lazy, norm: Lazy) -> tuple[Lazy, Lazy]:
        """An output matrix apart from the embedding, and its norm."""
        shape = self.shape
        return (
            Lazy(head.dtype, (shape.vocabulary, shape.width), partial(self._table, head, False)),
            Lazy("F32", (shape.width,), partial(self._norm, Role("final_norm"), norm)),
        )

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
            shape = self.shape.dimensions(role)
            if role.is_residual_norm:
                grown[now] = Lazy("F32", shape, partial(self._norm, role, tensor))
            elif role.kind in ("embedding", "head"):
                is_input = role.kind == "embedding" or self.shape.tied
                grown[now] = Lazy(tensor.dtype, shape, partial(self._table, tensor, is_input))
            else:
                grown[now] = Lazy(tensor.dtype, shape, partial(_padded, tensor, shape))
            for layer in (*range(len(layout.layers)), *layout.inserted) if role.layer == 0 else ():
                new = Role(role.kind, layer, role.part)
                dtype = "F32" if layer in layout.inserted and role.kind == "down" else self._narrow
                grown[new.name()] = Lazy(dtype, shape, partial(self._new, new, dtype))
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
            table[:, [layout.columns[ONE], layout.columns[ONE_LOW]]] = unit
            for column, size in layout.ballast.items():
                table[:, column] = size * self._scales.rms
        return table

    def _new(self, role: Role, dtype: str) -> torch.Tensor:
        weights, used = (
            torch.zeros(self.shape.dimensions(role), dtype=DTYPES[dtype]),
            self._new_layers.weights(role),
        )
        weights[tuple(map(slice, used.shape))] = torch.from_numpy(used)
        return weights


def _padded(tensor: Lazy, shape: tuple[int, ...]) -> torch.Tensor:
    padded = torch.zeros(shape, dtype=DTYPES[tensor.dtype])
    padded[tuple(map(slice, tensor.shape))] = tensor.load()
    return padded
