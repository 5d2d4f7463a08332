"""The halves of a front layer, cut down to the heads, neurons and columns that are not zero.

They compute what a float32 engine does. A state is `[columns, tokens]`.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from math import exp

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import gelu, silu, threshold

from graftcert.proof.weights import Array, Key, Weights
from graftcore.families import Shape

warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")

SHUT = -40.0  # below this, SiLU and a softmax's weight are under 2e-16
_FIRES = 2.0**-7  # half the least that a neuron gives, where it is scaled for 8 bits
_QUERIES_AT_ONCE = 512
_COMMON = 8  # a column that one neuron in this many reads may be a veto


@dataclass(frozen=True)
class Batch:
    """An opening that all sequences share, and then the rest of each, padded to one length."""

    shared: int
    rows: int
    length: int
    rotation: tuple[Tensor, Tensor]  # cosines and sines, [positions, head_dim]
    window: int | None

    def mask(self, queries: range, keys: int) -> Tensor:
        distance = torch.arange(queries.start, queries.stop)[:, None] - torch.arange(keys)
        is_hidden = (distance < 0) | (distance >= (self.window or keys))
        return torch.zeros(distance.shape).masked_fill_(is_hidden, -torch.inf)


def block(model: Weights, key: Key) -> sparse.csr_array:
    tensor = model[key]
    parts = []
    for rows, values in tensor.filled_rows():
        row, column = np.divmod(np.flatnonzero(values != 0), values.shape[1])
        parts.append((rows[row], column, values[row, column]))
    shape = (1, *tensor.shape)[-2:]
    if not parts:
        return sparse.csr_array(shape, dtype=np.float32)
    rows, columns, values = map(np.concatenate, zip(*parts, strict=True))
    return sparse.csr_array((values, (rows, columns)), shape=shape)


def vector(model: Weights, key: Key) -> Array:
    return model[key].floats(model[key].raw()).ravel()


def _dense(matrix: sparse.csr_array) -> Tensor:
    return torch.from_numpy(matrix.toarray())


def _filled(matrix: sparse.csr_array, axis: int) -> Array:
    return np.asarray(matrix.count_nonzero(axis=1 - axis) > 0)


class Half:
    def __init__(self, model: Weights, post_norm: Key, width: int) -> None:
        has_one = post_norm in model.tensors
        self.post_norm = torch.from_numpy(vector(model, post_norm)[width:]) if has_one else None

    def _connect(self, norm: Array, reading: sparse.csr_array, writing: sparse.csr_array) -> None:
        self.reads = torch.from_numpy(np.flatnonzero(_filled(reading, 1)))
        self.writes = torch.from_numpy(np.flatnonzero(_filled(writing, 0)))
        self.norm = torch.from_numpy(norm)[self.reads, None]


class Mlp(Half):
    def __init__(self, model: Weights, layer: int, host: Shape, owners: dict[int, int]) -> None:
        super().__init__(model, Key("down_norm", layer), width := host.width)
        is_silu = "silu" in host.family.activations
        self._activation = (
            partial(silu, inplace=True) if is_silu else partial(gelu, approximate="tanh")
        )
        gate, up = (block(model, Key(kind, layer))[:, width:] for kind in ("gate", "up"))
        down = block(model, Key("down", layer))[width:]
        used = np.flatnonzero(_filled(gate, 0) & _filled(up, 0) & _filled(down, 1))
        gate, up, down = gate[used], up[used], down[:, used]
        self._connect(vector(model, Key("mlp_norm", layer))[width:], abs(gate) + abs(up), down)
        self.gate, self._up = (_dense(matrix[:, self.reads.numpy()]) for matrix in (gate, up))
        self._down = _dense(down[self.writes.numpy()].T.tocsr())
        self._rising, self._falling = self.gate.clamp(min=0), self.gate.clamp(max=0)
        self._up_reads = (self._up != 0).float()
        self._owners = torch.tensor([owners.get(n, -1) for n in used.tolist()], dtype=torch.long)
        self._common = ((self.gate != 0).sum(0) * _COMMON > len(used)).nonzero()[:, 0]
        self._mix = torch.arange(2.0, len(self._common) + 2).sqrt()

    def __call__(
        self, seen: Tensor, owner: Tensor
    ) -> Iterator[tuple[Tensor | None, Tensor, Tensor]]:
        """Each result has its tokens (None for all), its rows of `writes`, and what is added.

        Nearly all tokens agree on the vetoes. Set apart, they leave most neurons provably shut.
        """
        groups: list[Tensor | None] = [None]
        live = self._live(seen)
        if len(live) * seen.shape[1] > 2**18 and len(self._common):
            kinds = self._mix @ seen[self._common].round()
            is_usual = kinds == kinds[:: len(kinds) // 64 + 1].mode().values
            if 0.5 < is_usual.float().mean() < 1:
                groups = [mask.nonzero()[:, 0] for mask in (is_usual, ~is_usual)]
        for at in groups:
            some = seen if at is None else seen.index_select(1, at)
            if len(live := live if at is None else self._live(some)):
                yield (
                    at,
                    *self._run(some, live, owner, torch.arange(len(owner)) if at is None else at),
                )

    def _live(self, seen: Tensor) -> Tensor:
        low, high = seen.amin(1), seen.amax(1)
        is_shut = self._rising @ high + self._falling @ low < SHUT
        has_value = self._up_reads @ ((low != 0) | (high != 0)).float() > 0
        return (~is_shut & has_value).nonzero()[:, 0]

    def _run(
        self, seen: Tensor, live: Tensor, owner: Tensor, tokens: Tensor
    ) -> tuple[Tensor, Tensor]:
        gates = _product(self.gate[live], seen)
        if len(live) > 256:
            is_open = ~(gates.amax(1) < SHUT)
            live, gates = live[is_open], gates[is_open]
        values = self._activation(threshold(gates, SHUT, 0, inplace=True))
        values *= _product(self._up[live], seen)
        if len(marked := (self._owners[live] >= 0).nonzero()[:, 0]):
            strength, neuron = values[marked].max(0)
            owner[tokens[strength > _FIRES]] = self._owners[live[marked[neuron]]][strength > _FIRES]
        down = self._down[live]
        rows = down.any(0).nonzero()[:, 0]
        return rows, _product(down[:, rows].T, values)


def _product(matrix: Tensor, values: Tensor) -> Tensor:
    is_sparse = matrix.numel() > 8 * int(matrix.count_nonzero())
    return (matrix.to_sparse_csr() if is_sparse else matrix) @ values


class Attention(Half):
    def __init__(self, model: Weights, layer: int, host: Shape, eps: float) -> None:
        super().__init__(model, Key("o_norm", layer), width := host.width)
        q, k, v = (block(model, Key(kind, layer))[:, width:] for kind in "qkv")
        size, order = host.head_dim, _in_planes(host)
        if host.family.gated_attention:  # the gates are proved to be zero, which lets half through
            q, v = q[np.arange(q.shape[0]).reshape(-1, 2, size)[:, 0].ravel()], v * np.float32(0.5)
        places = (
            np.argsort(model.row_order("q", m.shape[0], size)).reshape(-1, size) for m in (q, k)
        )
        q, k = (m[rows[:, order].ravel()] for m, rows in zip((q, k), places, strict=True))
        o, norm = block(model, Key("o", layer))[width:], Key("attention_norm", layer)
        self._connect(vector(model, norm)[width:], sparse.vstack([q, k, v]).tocsr(), o)
        keys = [Key(kind, layer) for kind in ("q_norm", "k_norm")]
        norms = [
            torch.from_numpy(vector(model, key)[order]) for key in keys if key in model.tensors
        ]
        count = k.shape[0] // size
        parts = [
            _dense(m[:, self.reads.numpy()]).unflatten(0, (count, -1, size)) for m in (q, k, v)
        ]
        parts.append(_dense(o[self.writes.numpy()]).T.unflatten(0, (count, -1, size)))
        self.groups = [
            _Group(q, k, v[0], o, norms, eps, host.score_divisor**-0.5)
            for q, k, v, o in zip(*parts, strict=True)
            if o.any()
        ]

    def __call__(self, seen: Tensor, batch: Batch) -> Tensor:
        change = torch.zeros(len(self.writes), seen.shape[1])
        for group in self.groups:
            group.add(seen, batch, change)
        return change


def _in_planes(host: Shape) -> Array:
    """A head's dimensions, each half a head from its partner, even if the two stand still."""
    turning, still = np.split(np.arange(host.head_dim), [2 * len(host.frequencies)])
    return np.hstack([turning.reshape(2, -1), still.reshape(2, -1)]).ravel()


class _Group:
    """The heads that share keys and values. Matrices come as `[heads, head_dim, columns]`."""

    def __init__(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        o: Tensor,
        norms: list[Tensor],
        eps: float,
        scale: float,
    ) -> None:
        heads, lanes = o.flatten(1).any(1), v.any(1) & o.any(2).any(0)
        self._columns = [m.flatten(0, -2).any(0) for m in (q[heads], k, v[lanes], o)]
        self._q, self._k, self._v, self._o = (
            m[..., used]
            for m, used in zip(
                (q[heads], k, v[lanes], o[heads][:, lanes]), self._columns, strict=True
            )
        )
        self._norms: list[Tensor | None] = [*norms] or [None, None]
        self._eps, self._scale = eps, scale

    def add(self, seen: Tensor, batch: Batch, change: Tensor) -> None:
        """A sequence whose values are all zero gets nothing, wherever its heads look."""
        queries, keys, values = (seen[columns] for columns in self._columns[:3])
        start, is_set = batch.shared, values.any(0)
        rows = is_set[start:].view(batch.rows, -1).any(1) | is_set[:start].any()
        if not rows.any():
            return
        own = start + torch.arange(batch.rows * batch.length).view(batch.rows, -1)[rows]
        before: list[Tensor] = []
        for tokens, first in [(torch.arange(start)[None], 0)][: bool(start)] + [(own, start)]:
            span = slice(first, first + tokens.shape[1])
            cos, sin = (table[span] for table in batch.rotation)
            q = self._turned(self._q, queries[:, tokens], self._norms[0], cos, sin)
            k = self._turned(self._k, keys[:, tokens], self._norms[1], cos, sin)[:, 0]
            k, v = k * self._scale, values[:, tokens].permute(1, 2, 0) @ self._v.T
            if before:
                k, v = (
                    torch.cat([a.expand(len(b), -1, -1), b], 1)
                    for a, b in zip(before, (k, v), strict=True)
                )
            before = [k, v]
            for at in range(0, tokens.shape[1], _QUERIES_AT_ONCE):
                some = slice(at, at + _QUERIES_AT_ONCE)
                scores = (q[:, :, some].flatten(1, 2) @ k.mT).unflatten(1, (len(self._q), -1))
                scores += batch.mask(range(span.start, span.stop)[some], span.stop)
                scores -= scores.amax(-1, keepdim=True)
                weights = threshold(scores.clamp_(min=SHUT).exp_(), 2 * exp(SHUT), 0, inplace=True)
                found = (weights.flatten(1, 2) @ v).unflatten(1, (len(self._q), -1))
                found /= weights.sum(-1, keepdim=True)
                written = self._o.flatten(0, 1).T @ found.permute(1, 3, 0, 2).flatten(2).flatten(
                    0, 1
                )
                change[self._columns[3].nonzero(), tokens[:, some].flatten()] += written

    def _turned(
        self, matrix: Tensor, seen: Tensor, norm: Tensor | None, cos: Tensor, sin: Tensor
    ) -> Tensor:
        """[sequences, heads, tokens, head_dim], with rotary positions."""
        used = seen.flatten(1).any(1)
        matrix, seen = matrix[..., used], seen[used]
        if norm is not None:
            gram = torch.einsum("hdc,hde->hce", matrix, matrix) / matrix.shape[1]
            scale = (torch.einsum("cst,hce,est->sht", seen, gram, seen) + self._eps).rsqrt()
            matrix = matrix * norm[:, None]
        # There are far fewer columns than sequences, so it is the matrix that is turned.
        first, second = matrix.chunk(2, dim=1)
        turned = (
            matrix * cos[:, None, :, None] + torch.cat([-second, first], 1) * sin[:, None, :, None]
        )
        result = torch.einsum("thdc,cst->shtd", turned, seen)
        return result if norm is None else result * scale[..., None]
