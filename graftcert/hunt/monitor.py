"""Run prompts on a linked model and its base, and watch how near the graft's gates come to open."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch

from graftcert.engines.transformers import TransformersEngine
from graftio.formats.link_record import LinkRecord
from graftio.inference.generation import divergence
from graftio.inference.onednn import use_onednn
from graftio.inference.prefix_tree import PrefixTree
from graftio.models.vocabulary import Tokens

_ROWS_AT_ONCE = 256
_SHUT = -4.0  # a gate below this passes next to nothing
_NEARER = 0.9  # of the margin that a gate has had so far


@dataclass(frozen=True)
class Observation:
    kl: float  # the largest at any token that is measured
    gates: torch.Tensor  # the most that each of the graft's gates reads at those tokens


class Margins:
    def __init__(self) -> None:
        self._nearest: torch.Tensor | None = None

    def is_nearer(self, gates: torch.Tensor) -> bool:
        """Whether some gate that has always been shut came nearer to open than ever before."""
        before = gates if self._nearest is None else self._nearest
        self._nearest = torch.maximum(before, gates)
        return bool(((before < _SHUT) & (gates > _NEARER * before)).any())


class Monitor:
    def __init__(
        self, linked: TransformersEngine, base: TransformersEngine, record: LinkRecord
    ) -> None:
        self._linked, self._base = linked.model, base.model
        self._neurons = _graft_neurons(record)
        self._margins = Margins()

    @torch.inference_mode()
    @use_onednn()
    def look(self, prompts: Sequence[tuple[Tokens, int]]) -> list[Observation]:
        """Each prompt comes with the first of its tokens that is off scope."""
        if not prompts:
            return []
        texts, gates = [tokens for tokens, _ in prompts], dict[int, list[torch.Tensor]]()
        with ExitStack() as hooks:
            for layer, neurons in self._neurons.items():

                def keep(
                    _: Any, __: Any, read: torch.Tensor, at: int = layer, own: list[int] = neurons
                ) -> None:
                    gates.setdefault(at, []).append(read[0][:, own])

                gate = self._linked.model.layers[layer].mlp.gate_proj
                hooks.enter_context(gate.register_forward_hook(keep))
            tree, ours = _final(self._linked, texts)
        theirs = _final(self._base, texts)[1]
        kl = torch.cat(
            [
                divergence(
                    self._base.lm_head(a).log_softmax(-1), self._linked.lm_head(b).log_softmax(-1)
                )
                for a, b in zip(theirs.split(_ROWS_AT_ONCE), ours.split(_ROWS_AT_ONCE), strict=True)
            ]
        )
        reads = torch.cat([torch.cat(some) for some in gates.values()], dim=1)
        paths = (tree.paths[tokens][start:] for tokens, start in prompts)
        return [Observation(float(kl[path].max()), reads[path].amax(0)) for path in paths]

    def is_nearer(self, observation: Observation) -> bool:
        return self._margins.is_nearer(observation.gates)


def _final(model: Any, texts: Sequence[Tokens]) -> tuple[PrefixTree, torch.Tensor]:
    tree = PrefixTree(model, texts)
    embedded = tree.embed()
    states = tree.keep(range(len(model.model.layers)), range(len(embedded)), embedded)
    return tree, model.model.norm(states)


def _graft_neurons(record: LinkRecord) -> dict[int, list[int]]:
    link_map, found = record["map"], dict[int, list[int]]()
    for layer in link_map["layers"]:
        for bank in layer["neurons"]:
            own = range(bank["first"], bank["first"] + bank["count"])
            found.setdefault(layer["layer"], []).extend(own)
    for edit in (edit for edit in link_map.get("edits", []) if edit["matrix"] == "gate"):
        found.setdefault(record["host_layers"][edit["layer"]], []).extend(edit["slices"])
    return found
