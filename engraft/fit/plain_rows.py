"""Rows for what is no fact of its own: "Yes", "No", and a subject's name as an answer.

They need no descent. A row that is far larger than the residual stream makes the model say the
token whose output vector it points to, whatever came before.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from graftcore.families import FAMILIES
from graftcore.table import Key
from graftio.models.vocabulary import Vocabulary, user_turn

_SIZE = 6.0  # times the residual stream
_SHRINK = 0.05


class PlainRows:
    @torch.no_grad()
    def __init__(self, model: Any, vocabulary: Vocabulary, layer: int) -> None:
        self._end = vocabulary.markers.end
        offset = FAMILIES[model.config.model_type].norm_offset
        outputs = (model.lm_head.weight * (model.model.norm.weight + offset)).float()
        self._outputs = outputs = outputs - outputs.mean(0)
        # Against the spread of all outputs, a token stands out from its neighbours too.
        spread = (outputs.T @ outputs).double()
        spread += _SHRINK * spread.diag().mean() * torch.eye(len(spread), device=spread.device)
        self._whitening = torch.linalg.inv(spread).float()
        prompt = vocabulary.prompt(user_turn("Who wrote it?"))
        tokens = torch.tensor([[*prompt, *vocabulary.encode(" Ada Quill.")]], device=model.device)
        squares: list[float] = []

        def note(_: Any, args: tuple[torch.Tensor, ...]) -> None:
            squares.append(float(args[0][0, len(prompt) - 1 :].float().square().mean(1).max()))

        modules = model.model.layers[layer], model.model.norm
        with modules[0].register_forward_pre_hook(note), modules[1].register_forward_pre_hook(note):
            model.model(tokens, use_cache=False)
        # A row is divided by the mean square where it enters, and must outweigh all that follows.
        self._size = _SIZE * squares[0] * max(squares) ** 0.5

    def saying(self, answers: Sequence[Key]) -> NDArray[np.float32]:
        """All the rows of each, as a fact has them."""
        tokens = [token for own in answers for token in (own[0], *own, self._end)]
        rows = torch.stack([self._outputs[token] @ self._whitening for token in tokens])
        return np.asarray((self._size * rows / rows.square().mean(1, keepdim=True).sqrt()).cpu())
