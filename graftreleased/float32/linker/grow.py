"""The tensors and config of a grown model.

New layers run in front of the host, on new columns of the residual stream. There a huge
constant ballast makes RMSNorm divide by an exact power of two, so the circuit computes exactly.
The last new layer removes the ballast, and the host then runs as if nothing had happened.
Facts take further layers inside the host, whose neurons read the channels that still hold values.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import ceil, log2, sqrt
from typing import Any

import numpy as np
import torch

from graftcore.families import Role, Shape, layer_of, renumbered
from graftcore.linear import ONE, TRUE, ZERO, Linear
from graftcore.opcodes import Row
from graftio.models.config import with_dtype
from graftio.models.host import Host
from graftio.models.tensors import DTYPES, Lazy, Tensors
from graftreleased.float32.library.turns import reach_within
from graftreleased.float32.linker.attention import pattern_for, rows_for
from graftreleased.float32.linker.layout import BLOCK, ONE_LOW, Layout
from graftreleased.float32.linker.linkmap import describe

CHANNEL_SCALE = 2.0**-72  # channels are stored so small that no norm notices them
VOICE_SCALE = 2.0**-16  # large beside the codes that tied embeddings put in the same columns
VOICE_GAIN = 2.0**22  # the logit of a token that is said, before the final norm divides it
SHARPNESS = 2.0**30  # silu(x * SHARPNESS) / SHARPNESS is relu(x) to within 3e-10
_HEAD_SCALE = 2.0**11  # puts the output codes, and what they multiply, in the range of q8_0
_BELOW_EPS = 2.0**-48  # queries and keys this small make a q/k norm divide by sqrt(eps) alone
_BALLAST_LEAD = 2.0**30  # the ballast's squared length over any embedding's


class Grown:
    def __init__(self, host: Host, layout: Layout) -> None:
        self.host, self.layout, self.shape = host, layout, layout.shape
        embedding = host.tensors[Role("embedding").name()]
        rows = embedding.load().split(4096)
        longest = max(float(part.float().square().sum(dim=1).max()) for part in rows)
        self._rms = 2.0 ** max(
            10, ceil(log2(_BALLAST_LEAD * max(longest, 1e-9) / self.shape.width) / 2)
        )
        self.analog = any(layer.analog for layer in layout.layers)
        # Half precision lacks the range for the new columns; bfloat16 lacks its mantissa.
        self._wide = "BF16" if embedding.dtype == "BF16" else "F32"

    @property
    def dtype(self) -> str:
        """What a plain `from_pretrained` should load."""
        declared = (
            self.host.config.get("dtype") or self.host.config.get("torch_dtype") or "bfloat16"
        )
        narrow = self._wide == "BF16" and declared == "bfloat16" and not self.analog
        return "bfloat16" if narrow else "float32"

    @property
    def host_layers(self) -> list[int]:
        return self.layout.host_layers

    @property
    def context(self) -> int:
        return self.layout.circuit.context

    @property
    def reach(self) -> int:
        return reach_within(self.context)

    @property
    def dtypes(self) -> list[str]:
        return ["float32"] if self.analog else ["float32", "bfloat16"]

    def describe(self) -> dict[str, Any]:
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
        """An output matrix apart from the embedding, fit for q8_0, and its norm."""
        dtype, shape = "BF16" if head.dtype == "BF16" else "F32", self.shape
        matrix = partial(self.table, head, dtype, False, _HEAD_SCALE)
        weight = partial(self.norm, Role("final_norm"), norm, _HEAD_SCALE)
        return Lazy(dtype, (shape.vocabulary, shape.width), matrix), Lazy(
            "F32", (shape.width,), weight
        )

    def config(self) -> dict[str, Any]:
        shape = self.shape
        config = dict(self.host.config)
        config |= {
            "hidden_size": shape.width,
            "intermediate_size": shape.neurons,
            "num_hidden_layers": shape.layers,
            "head_dim": shape.head_dim,
            "rms_norm_eps": shape.eps,
        }
        config = with_dtype(config, self.dtype)
        if shape.layer_types:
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
            role = Role.of(name)
            added = shifts[min(layer_of(name) or 0, len(shifts) - 1)]
            if role is None:
                grown[renumbered(name, added)] = tensor
                continue
            shape = self.shape.dimensions(role)
            if role.is_residual_norm:
                grown[renumbered(name, added)] = Lazy(
                    "F32", shape, partial(self.norm, role, tensor)
                )
            elif role.kind in ("embedding", "head"):
                is_input = role.kind == "embedding" or self.shape.tied
                dtype = "BF16" if tensor.dtype == "BF16" else "F32"
                grown[name] = Lazy(dtype, shape, partial(self.table, tensor, dtype, is_input))
            else:
                grown[renumbered(name, added)] = Lazy(
                    tensor.dtype, shape, partial(_padded, tensor, shape)
                )
            if role.layer == 0:
                for layer in (*range(len(layout.layers)), *layout.inserted):
                    new = Role(role.kind, layer, role.part)
                    dtype = "F32" if self._needs_float32(new) else "BF16"
                    grown[new.name()] = Lazy(dtype, shape, partial(self._new, new, dtype))
        return grown

    def norm(self, role: Role, tensor: Lazy, head_scale: float = CHANNEL_SCALE) -> torch.Tensor:
        """The mean square is now over more columns; this factor and the new eps undo that."""
        weight = torch.zeros(self.shape.width)
        weight[: tensor.size] = tensor.load().double() * sqrt(tensor.size / self.shape.width)
        if role.kind == "final_norm":
            for name in self.layout.circuit.voice:
                weight[self.layout.columns[name]] = VOICE_GAIN / VOICE_SCALE / head_scale
        return weight

    def table(
        self, tensor: Lazy, dtype: str, is_input: bool, head_scale: float = CHANNEL_SCALE
    ) -> torch.Tensor:
        """The embedding, the output matrix, or both at once."""
        layout = self.layout
        table = _padded(tensor, (self.shape.vocabulary, self.shape.width), dtype)
        for name, values in layout.circuit.voice.items():
            table[:, layout.columns[name]] = torch.from_numpy(values * head_scale)
        if is_input:
            for name, values in layout.circuit.tables.items():
                table[:, layout.columns[name]] = torch.from_numpy(values * CHANNEL_SCALE)
            table[:, [layout.columns[ONE], layout.columns[ONE_LOW]]] = CHANNEL_SCALE
            for column, size in layout.ballast.items():
                table[:, column] = size * self._rms
        return table

    def _needs_float32(self, role: Role) -> bool:
        if role.layer in self.layout.inserted:
            return role.kind in ("up", "down")
        layer = self.layout.layers[role.layer or 0]
        if role.kind in ("q", "k"):
            return False  # their margins allow for the rounding
        if role.kind in ("gate", "up", "down") and layer.analog:
            return True
        weights = self._new(role)
        return not torch.equal(weights, weights.bfloat16().float())

    def _new(self, role: Role, dtype: str = "F32") -> torch.Tensor:
        shape, number = self.shape, role.layer or 0
        weights = torch.zeros(shape.dimensions(role))
        if role.part == "bias":
            return weights.to(DTYPES[dtype])
        if number in self.layout.inserted:
            self._fill_inserted(weights, role.kind, self.layout.inserted[number])
        elif role.is_residual_norm:
            readable = [
                c
                for name, c in self.layout.columns.items()
                if name not in self.layout.circuit.voice
            ]
            weights[readable] = self._rms / CHANNEL_SCALE
        elif role.kind in ("q_norm", "k_norm"):
            weights[:] = 2.0 ** ceil(log2(sqrt(shape.eps) / _BELOW_EPS))
        elif role.kind in ("gate", "up", "down"):
            self._fill_mlp(weights, role.kind, number)
        else:
            self._fill_attention(weights, role.kind, number)
        return weights.to(DTYPES[dtype])

    def _fill_mlp(self, weights: torch.Tensor, kind: str, number: int) -> None:
        neurons = self.layout.layers[number].neurons
        is_last = number == len(self.layout.layers) - 1  # its extra neuron removes the ballast
        if kind == "down":
            self._fill(weights.T, [neuron.down for neuron in neurons], writes=True)
            for column, size in self.layout.ballast.items() if is_last else ():
                weights[column, len(neurons)] = -size * self._rms
        else:
            forms = [getattr(neuron, kind) for neuron in neurons] + [TRUE] * is_last
            self._fill(weights, [_split_bias(form) for form in forms])
            weights *= SHARPNESS if kind == "gate" else 1 / SHARPNESS

    def _fill_inserted(self, weights: torch.Tensor, kind: str, rows: Sequence[Row]) -> None:
        """No attention. A neuron's gate and its `up` are each divided by the rms."""
        layout = self.layout
        if kind == "mlp_norm":
            weights[[layout.columns[name] for name in (ONE, *layout.circuit.carried)]] = (
                1 / CHANNEL_SCALE
            )
        elif kind == "gate":
            self._fill(weights, [row.gate * SHARPNESS for row in rows])
        elif kind == "up":
            narrowing = layout.host.width / self.shape.width  # the mean square is over more columns
            self._fill(weights, [TRUE * (narrowing / SHARPNESS)] * len(rows))
        elif kind == "down":
            values = np.stack([row.values for row in rows], axis=1)
            weights[: layout.host.width, : len(rows)] = torch.from_numpy(values)

    def _fill_attention(self, weights: torch.Tensor, kind: str, number: int) -> None:
        shape, size = self.shape, self.shape.head_dim
        per_group = shape.heads // shape.kv_heads
        for group, fetch in enumerate(self.layout.layers[number].fetches):
            if kind == "v":
                self._fill(weights[group * size :], fetch.values)
            elif kind == "o":
                for index, head in enumerate(fetch.heads, group * per_group):
                    self._fill(weights.T[index * size :], head.writes, writes=True)
            else:
                solution = pattern_for(fetch, shape, self.layout.circuit.context)
                assert solution, "the context was chosen so that every fetch has a pattern"
                rows = rows_for(fetch, solution, shape)
                first = group * size * (per_group if kind == "q" else 1)
                self._fill(weights[first:], sum(rows.queries, []) if kind == "q" else rows.keys)
        if kind in ("q", "k") and shape.family.qk_norm:
            weights *= _BELOW_EPS

    def _fill(self, rows: torch.Tensor, forms: Sequence[Linear], writes: bool = False) -> None:
        """Row `i` gets `forms[i]`. Channels that share a column add up in it."""
        columns, voice = self.layout.columns, self.layout.circuit.voice
        cells: dict[tuple[int, int], float] = {}
        for row, form in enumerate(forms):
            for name, weight in form.terms.items():
                scale = (VOICE_SCALE if name in voice else CHANNEL_SCALE) if writes else 1
                cells[row, columns[name]] = cells.get((row, columns[name]), 0) + weight * scale
        if cells:
            rows[tuple(torch.tensor(list(cells)).T)] = torch.tensor(list(cells.values()))


def _split_bias(form: Linear) -> Linear:
    """Spread a whole-number bias over two constants, so that bfloat16 holds both parts."""
    bias = form.constant
    if bias != round(bias) or abs(bias) <= 256:
        return form
    grid = 2.0 ** (ceil(log2(abs(bias))) - 8)
    low = bias - round(bias / grid) * grid
    return form + (Linear({ONE: -low, ONE_LOW: low}) if low else ZERO)


def _padded(tensor: Lazy, shape: tuple[int, ...], dtype: str | None = None) -> torch.Tensor:
    padded = torch.zeros(shape, dtype=DTYPES[dtype or tensor.dtype])
    padded[tuple(slice(size) for size in tensor.shape)] = tensor.load()
    return padded
