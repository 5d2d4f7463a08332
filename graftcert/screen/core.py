"""The graft's core, cut out of the saved weights: its columns, front layers and output."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from graftcert.proof.settings import eps_of
from graftcert.proof.weights import Array, Key, Weights
from graftcert.screen.layers import Attention, Batch, Half, Mlp, block, vector
from graftio.cli import progress
from graftio.formats.link_record import LinkRecord
from graftio.models.config import full_config, rotation_of, shape_of
from graftio.models.vocabulary import Tokens

SILENT = -1
# The host's state is not known here, so these are in units of its embedding's root mean square.
_QUIET, _LOUD = 2.0**-6, 2.0**9  # a logit that is lost in rounding, and the least of a voice
_FAINT_ROW = 2.0**-12
_RESIDUE, _RESIDUE_OF_VOICE = 2.0**-16, 2.0**-9  # added to the mean square that a norm takes
_SILU_DIP = 0.5  # z * z * sigmoid(-z) is never more, nor is the like for GELU
_NAMING = ("recite", "compose", "emit", "rows")  # the banks that show whose answer it is
_WATCHED_LAYERS = 3  # where phrases are recognised


@dataclass(frozen=True)
class Output:
    """What the graft does at each token of a sequence."""

    said: Array  # the next token, or `SILENT`
    taught: Array  # a fact's row is added
    stray: Array  # it is neither zero, nor a token, nor a row
    owner: Array  # an index into `Core.names`, or -1
    gates: Tensor | None = None  # [neurons, tokens], of the first layers

    def is_silent(self, start: int = 0) -> bool:
        """A token that is said changes no later one, so those before `start` may be."""
        return not ((self.said[start:] != SILENT).any() or self.taught.any() or self.stray.any())


class Core:
    """Use it only on weights of which the proof holds. The record gives names, and nothing else."""

    def __init__(self, model: Weights, base: dict[str, Any], record: LinkRecord) -> None:
        hosts = record["host_layers"]
        shape, embedding = shape_of(base, "the base"), model[Key("embedding")]
        self._host_width, self._width = width, _ = shape.width, embedding.shape[1]
        self._eps = eps_of(model)
        self._window = None if model.is_gguf and shape.family.window_everywhere else shape.window
        _, self._frequencies, self._rope_gain = rotation_of(full_config(base))
        self._planes = shape.head_dim // 2
        root = self._width**0.5 if shape.family.scaled_embedding else 1
        self.names = [program["name"] for program in record["programs"]]
        owners = _owners(record, self.names)

        raw, squares, own = embedding.raw(), [], []
        for values in (embedding.floats(raw[piece]) * root for piece in embedding.pieces()):
            squares.append(np.einsum("ij,ij->i", values[:, :width], values[:, :width]))
            own.append(values[:, width:].copy())
        self._squares = torch.from_numpy(np.concatenate(squares)).double()
        self._table = torch.from_numpy(np.concatenate(own))
        self._unit = max(float(self._squares.mean() / width) ** 0.5, 2.0**-9)
        self._layers = [
            (
                Attention(model, layer, shape, self._eps)
                if Key("q", layer) in model.tensors
                else None,
                Mlp(model, layer, shape, owners.get(layer, {})),
            )
            for layer in progress(range(hosts[0]), "cutting out the core")
        ]
        inner = [layer for layer in range(hosts[0], model.layers) if layer not in hosts]
        self._rows = [_Rows(model, n, width, self._eps, owners.get(n, {})) for n in inner]
        head, gain = model[Key("head")], vector(model, Key("final_norm"))[width:]
        self._voice, raw = np.flatnonzero(gain), head.raw()
        codes = np.concatenate([head.floats(raw[p])[:, width + self._voice] for p in head.pieces()])
        self._sayable = np.flatnonzero(codes.any(axis=1))
        self._codes = torch.from_numpy(codes[self._sayable].astype(float) * gain[self._voice])

    @torch.inference_mode()
    def run(self, sequences: Sequence[Tokens], with_gates: bool = False) -> list[Output]:
        """One batch. Sequences of about one length waste the least."""
        batch, tokens = self._batch(sequences)
        state = self._table[tokens].T.contiguous()
        squares = self._squares[tokens] + state.square().sum(0, dtype=torch.float64)
        owner, gates = torch.full((len(tokens),), -1), []

        def seen_by(half: Half) -> Tensor:
            scale = (squares / self._width + self._eps).rsqrt().float()
            return state[half.reads].mul_(scale).mul_(half.norm)

        def add(half: Half, columns: Tensor, change: Tensor, at: Tensor | None = None) -> None:
            if half.post_norm is not None:
                scale = (change.square().sum(0) / self._width + self._eps).rsqrt()
                change = change * scale * half.post_norm[columns, None]
            if at is not None:
                change = torch.zeros(len(columns), len(tokens)).index_copy_(1, at, change)
            before = state[columns]
            state[columns] = after = before + change
            squares.add_(before.add_(after).mul_(change).sum(0))

        for number, (attention, mlp) in enumerate(self._layers):
            if attention and attention.groups:
                add(attention, attention.writes, attention(seen_by(attention), batch))
            seen = seen_by(mlp)
            if with_gates and number < _WATCHED_LAYERS:
                gates.append(mlp.gate @ seen)
            for at, rows, change in mlp(seen, owner):
                add(mlp, mlp.writes[rows], change, at)
        parts = [part.numpy() for part in (*self._output(state, owner), owner)]
        outputs, watched = [], torch.cat(gates) if gates else None
        for row, sequence in enumerate(sequences):
            path = np.arange(len(sequence))
            path[batch.shared :] += row * batch.length
            said, taught, stray, owners = (part[path] for part in parts)
            outputs.append(
                Output(said, taught, stray, owners, None if watched is None else watched[:, path])
            )
        return outputs

    def _batch(self, sequences: Sequence[Tokens]) -> tuple[Batch, Tensor]:
        longest = max(map(len, sequences))
        opening = os.path.commonprefix([sequence[:-1] for sequence in sequences])
        start = len(opening) * (len(sequences) > 1)
        rests = [(*s[start:], *s[-1:] * (longest - len(s))) for s in sequences]
        tokens = np.concatenate([np.array(opening[:start], dtype=int), np.array(rests).ravel()])
        angles = torch.arange(float(longest))[:, None] * self._frequencies
        still = 0, self._planes - len(self._frequencies)
        cos = pad(angles.cos() * self._rope_gain, still, value=1).repeat(1, 2)
        sin = pad(angles.sin() * self._rope_gain, still).repeat(1, 2)
        batch = Batch(start, len(sequences), longest - start, (cos, sin), self._window)
        return batch, torch.from_numpy(tokens)

    def _output(self, state: Tensor, owner: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        voice = state[self._voice].double() / self._unit
        said = torch.full(owner.shape, SILENT)
        taught, stray = (torch.zeros(owner.shape, dtype=torch.bool) for _ in range(2))
        if len(self._sayable):
            heard = (~(self._codes.abs().amax(0) @ voice.abs() <= _QUIET)).nonzero()[:, 0]
            scores = self._codes @ voice[:, heard]
            top, choice = scores.max(0)
            is_clear = (top >= _LOUD) & ((scores > top / 2).sum(0) == 1)
            said[heard[is_clear]] = torch.from_numpy(self._sayable)[choice[is_clear]]
            stray[heard[~is_clear]] = True
        for rows in self._rows:
            size, row = rows.sizes(state, self._unit).max(0)
            taught |= (fires := ~(size <= _FAINT_ROW))
            owner[fires & (owner < 0)] = rows.owners[row][fires & (owner < 0)]
        residue = state.double().square().sum(0) / (self._host_width * self._unit**2)
        stray |= ~(residue <= torch.where(taught | (said != SILENT), _RESIDUE_OF_VOICE, _RESIDUE))
        return said, taught, stray


class _Rows:
    """An inner layer. Its neurons are divided by the host's norm, which is not known."""

    def __init__(
        self, model: Weights, layer: int, width: int, eps: float, owners: dict[int, int]
    ) -> None:
        norm = vector(model, Key("mlp_norm", layer))[width:].astype(float)
        self._reads = np.flatnonzero(norm)
        self._gate, self._up = (
            torch.from_numpy(
                (block(model, Key(kind, layer))[:, width:].toarray() * norm)[:, self._reads]
            )
            for kind in ("gate", "up")
        )
        down = block(model, Key("down", layer)).astype(float)
        if (after := Key("down_norm", layer)) in model.tensors:  # it divides by no less than this
            down = down * vector(model, after)[:, None] / eps**0.5
        self._lengths = torch.from_numpy(np.sqrt((down * down).sum(axis=0) / width))[:, None]
        self.owners = torch.tensor([owners.get(n, -1) for n in range(len(self._gate))])

    def sizes(self, state: Tensor, unit: float) -> Tensor:
        """[neurons, tokens]: the most that each adds to a state no shorter than the embedding."""
        gate, up = (m @ state[self._reads].double() / unit for m in (self._gate, self._up))
        most = torch.where(gate < 0, torch.minimum(-gate, _SILU_DIP / -gate), gate)
        return most * up.abs() * self._lengths / unit


def _owners(record: LinkRecord, names: list[str]) -> dict[int, dict[int, int]]:
    found: dict[int, dict[int, int]] = {}
    for layer in record["map"]["layers"]:
        for bank in layer["neurons"]:
            if bank["op"].startswith(_NAMING) and bank["owners"][0] in names:
                own = range(bank["first"], bank["first"] + bank["count"])
                found.setdefault(layer["layer"], {}).update(
                    dict.fromkeys(own, names.index(bank["owners"][0]))
                )
    return found
