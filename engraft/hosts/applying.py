"""Put an overlay on a model that transformers has loaded, and take it off."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any, Self

import torch

from engraft.hosts.host import require_same_model
from engraft.hosts.native import replace_rows, require_same_rows
from engraft.hosts.native_model import hashing_in
from engraft.overlay import NATIVE, Overlay, read_overlay
from graftcore.errors import GraftError
from graftcore.fact_table import HISTORY, FactTable
from graftcore.table import NO_ROW, SubjectTable

_APPLIED = "_engraft_overlay"
_PADDING = -1


class Applied:
    """`remove()` takes the overlay off; so does leaving a `with` block."""

    def __init__(self, decoder: Any, handles: list[Any]) -> None:
        self._decoder, self._handles = decoder, handles
        setattr(decoder, _APPLIED, self)

    def remove(self) -> None:
        for handle in self._handles:
            handle.remove()
        if getattr(self._decoder, _APPLIED) is self:
            setattr(self._decoder, _APPLIED, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


def apply(model: Any, overlay: Overlay | str | Path) -> Applied:
    """No weight changes, so the model is exactly its old self once the overlay is removed."""
    overlay, decoder = read_overlay(overlay), model.get_decoder()
    if getattr(decoder, _APPLIED, None):
        raise GraftError("this model already has an overlay", fix="remove it, or merge the two")
    require_same_model(model, overlay.target)
    if not overlay.entries:
        return Applied(decoder, [])
    if overlay.target.kind == NATIVE:
        table = hashing_in(model, overlay.target.layer).ngram_embedding
        require_same_rows(table, overlay)
        numbers = sorted(overlay.replacements)
        rows = torch.stack([torch.tensor(overlay.replacements[number]) for number in numbers])
        device = table.weight.device
        hook = partial(replace_rows, torch.tensor(numbers, device=device), rows.to(device))
        return Applied(decoder, [table.register_forward_hook(hook)])
    reader = _Reader(overlay.table, decoder)
    layer = decoder.layers[overlay.target.layer]
    handles = [
        decoder.register_forward_pre_hook(reader.note_tokens, with_kwargs=True),
        layer.register_forward_pre_hook(reader.add_rows, with_kwargs=True),
    ]
    return Applied(decoder, handles)


class _Reader:
    """A retrofit's table at run time."""

    def __init__(self, table: SubjectTable | FactTable, decoder: Any) -> None:
        self._table, self._eps = table, decoder.config.rms_norm_eps
        self._layers = len(decoder.layers)
        self._rows = torch.tensor(table.rows).flatten(0, -2)
        self._tokens = torch.empty(0)

    def note_tokens(self, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        tokens = args[0] if args else kwargs.get("input_ids")
        if tokens is None:
            raise GraftError("an overlay reads tokens", fix="pass input_ids, not inputs_embeds")
        mask = args[1] if args[1:] else kwargs.get("attention_mask")
        if isinstance(mask, torch.Tensor) and mask.ndim == 2:
            tokens = tokens.masked_fill(mask[:, -tokens.shape[1] :] == 0, _PADDING)
        self._tokens = tokens

    def add_rows(self, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        states, new = args[0], self._tokens.shape[1]
        history = self._history(kwargs.get("cache"))
        read = torch.tensor([self._lookup(row, new) for row in history.tolist()])
        if (read == NO_ROW).all():
            return None
        rows = (self._rows[read.clamp(min=0)] * (read != NO_ROW)[..., None]).to(states.device)
        added = rows / (states.float().square().mean(-1, keepdim=True) + self._eps)
        return (states + added.to(states.dtype), *args[1:]), kwargs

    def _history(self, cache: Any) -> torch.Tensor:
        """Earlier tokens ride in the cache as one more layer, so beams and copies carry them."""
        from transformers.cache_utils import DynamicLayer

        if cache is None:
            return self._tokens
        while len(cache.layers) <= self._layers:
            cache.layers.append(DynamicLayer())
        tokens = self._tokens[:, None, :, None].float()
        history: torch.Tensor = cache.layers[self._layers].update(tokens, tokens)[0]
        return history[:, 0, :, 0].long()

    def _lookup(self, history: list[int], new: int) -> list[int]:
        real = [token for token in history if token != _PADDING]
        found = self._table.lookup(real[-(new + HISTORY) :])
        read = [NO_ROW if token == _PADDING else found.pop() for token in reversed(history[-new:])]
        return read[::-1]
