"""Run a model's layers on a tree of tokens, so that a shared opening is run only once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.utils.rnn import pad_sequence

from graftio.models.vocabulary import Tokens

_NODES_AT_ONCE = 384  # more make the matrix products no faster, and attention slower


class PrefixTree:
    """A node is a token with all that stands before it. Parents have lower numbers."""

    def __init__(self, model: Any, sequences: Iterable[Tokens]) -> None:
        self._model = model.model
        self._kinds = getattr(model.config, "layer_types", None) or [""] * len(self._model.layers)
        self.paths: dict[Tokens, list[int]] = {}
        self._ancestors: list[NDArray[np.int32]] = []  # with the node itself
        nodes: dict[tuple[int, int], int] = {}
        for tokens in sorted(set(sequences)):
            path = self.paths[tokens] = []
            for token in tokens:
                path.append(nodes.setdefault((path[-1] if path else -1, token), len(nodes)))
                if len(nodes) > len(self._ancestors):
                    self._ancestors.append(np.array(path, np.int32))
        self._tokens = torch.tensor([token for _, token in nodes], device=model.device)
        self._kept: dict[int, torch.Tensor] = {}  # layer: [2, kv_heads, nodes, head_dim]

    def embed(self) -> torch.Tensor:
        embedded: torch.Tensor = self._model.embed_tokens(self._tokens)
        return embedded

    @torch.no_grad()
    def keep(self, layers: range, nodes: Sequence[int], states: torch.Tensor) -> torch.Tensor:
        """Like `run`, in pieces, and remembering keys and values for later nodes to attend to."""
        results = [states[:0]]
        for start in range(0, len(nodes), _NODES_AT_ONCE):
            piece = slice(start, start + _NODES_AT_ONCE)
            results.append(self.run(layers, nodes[piece], states[piece], keep=True))
        return torch.cat(results)

    def kept(self, layer: int, nodes: torch.Tensor) -> torch.Tensor:
        """[2, texts, kv_heads, tokens, head_dim]: the keys and values of [texts, tokens] nodes."""
        return self._kept[layer][:, :, nodes].transpose(1, 2)

    def forget(self) -> None:
        self._kept.clear()

    def run(
        self, layers: range, nodes: Sequence[int], states: torch.Tensor, keep: bool = False
    ) -> torch.Tensor:
        """Takes and gives [nodes, width]. Ancestors that are not among `nodes` must be kept."""
        device = states.device
        ancestors = [self._ancestors[node] for node in nodes]
        lengths, seen = list(map(len, ancestors)), np.concatenate(ancestors)
        earlier = np.setdiff1d(seen, nodes).tolist()
        columns = np.zeros(len(self._ancestors), np.int64)
        columns[[*earlier, *nodes]] = range(size := len(earlier) + len(nodes))
        mask = torch.full((len(nodes), size), -torch.inf, dtype=states.dtype, device=device)
        pairs = np.stack([np.repeat(np.arange(len(nodes)), lengths), columns[seen]])
        mask[tuple(torch.from_numpy(pairs).to(device))] = 0
        positions = torch.tensor([lengths], device=device) - 1
        cache = _Cache(self._kept, earlier, nodes if keep else (), len(self._ancestors))
        depths = torch.tensor([len(self._ancestors[n]) for n in (*earlier, *nodes)], device=device)
        states, rotations = states[None], dict[str, Any]()
        for number in layers:
            layer, kind = self._model.layers[number], self._kinds[number]
            if kind == "linear_attention":
                inputs = cache.update(states[None], states[None], number)[0][0, 0]
                states = _along_paths(layer, inputs, [columns[own] for own in ancestors])[None]
                continue
            if kind not in rotations:
                rotations[kind] = self._rotation(states, positions, kind)
            window = getattr(layer.self_attn, "sliding_window", None)
            shown = (
                mask.masked_fill(positions.T + 1 - depths >= window, -torch.inf) if window else mask
            )
            states = layer(
                states,
                attention_mask=shown[None, None],
                position_embeddings=rotations[kind],
                cache=cache,
            )
        return states[0]

    def _rotation(self, states: torch.Tensor, positions: torch.Tensor, kind: str) -> Any:
        is_by_kind = kind in self._model.config.rope_parameters
        return self._model.rotary_emb(states, positions, *[kind] * is_by_kind)


def _along_paths(layer: Any, inputs: torch.Tensor, paths: list[NDArray[np.int64]]) -> torch.Tensor:
    """At each path's end. A recurrent layer knows no tree, so a branch is run from the root."""
    branches, places = list[torch.Tensor](), dict[int, tuple[int, int]]()
    for path in sorted(paths, key=len, reverse=True):
        if path[-1] not in places:
            places |= {node: (len(branches), depth) for depth, node in enumerate(path.tolist())}
            branches.append(inputs[path])
    outputs: torch.Tensor = layer(pad_sequence(branches, True), position_embeddings=None)
    rows, depths = zip(*(places[path[-1]] for path in paths), strict=True)
    return outputs[list(rows), list(depths)]


class _Cache:
    """Stands in for transformers' cache, of which a layer calls only `update`."""

    def __init__(
        self, kept: dict[int, torch.Tensor], earlier: list[int], new: Sequence[int], size: int
    ) -> None:
        self._kept, self._earlier, self._new, self._size = kept, earlier, list(new), size

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, layer: int, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        both = torch.cat([keys, values])
        if layer not in self._kept:
            self._kept[layer] = both.new_empty((2, both.shape[1], self._size, both.shape[3]))
        if self._new:
            self._kept[layer][:, :, self._new] = both
        both = torch.cat([self._kept[layer][:, :, self._earlier], both], dim=2)
        return both[:1], both[1:]
