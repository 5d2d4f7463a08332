"""Sample many continuations at once, with no work spent on padding or on a shared opening."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from graftio.inference.prefix_tree import PrefixTree
from graftio.models.vocabulary import Tokens


@torch.no_grad()
def sampled(model: Any, starts: Sequence[Tokens], tokens: int, top_k: int) -> list[list[int]]:
    """So many tokens after each start, whether or not one of them ends the text. Seeded."""
    from transformers import DynamicCache

    tree, cache, layers = PrefixTree(model, starts), DynamicCache(), range(len(model.model.layers))
    embedded, paths = tree.embed(), [torch.tensor(tree.paths[start]) for start in starts]
    finals = tree.keep(layers, range(len(embedded)), embedded)
    nodes = pad_sequence(paths, batch_first=True, padding_value=-1, padding_side="left")
    nodes = nodes.to(model.device)
    for layer in layers:
        keys, values = tree.kept(layer, nodes)
        cache.update(keys, values, layer)
    states, mask = model.model.norm(finals[nodes[:, -1]]), nodes >= 0
    lots, drawn = torch.Generator().manual_seed(0), list[torch.Tensor]()
    while True:
        logits, likely = model.lm_head(states).topk(top_k)
        chosen = torch.multinomial(logits.softmax(-1).cpu(), 1, generator=lots)
        drawn.append(likely.gather(1, chosen.to(likely.device)))
        if len(drawn) == tokens:
            return torch.cat(drawn, 1).tolist()
        positions, mask = mask.sum(1, keepdim=True), torch.cat([mask, mask[:, -1:]], 1)
        states = model.model(
            drawn[-1], attention_mask=mask, position_ids=positions, cache=cache, use_cache=True
        ).last_hidden_state[:, -1]
