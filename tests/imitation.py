"""An interpreter, and matrices, that round as engines do."""

from dataclasses import dataclass

import numpy as np
import torch

from graftcore.interpreter import Interpreter
from graftrt.envelope import BITS, lane_scale, rounded

ATTENTION_ERROR = 2.0**-7  # of the largest value in a head


@dataclass(frozen=True)
class Engine:
    bits: int  # that a stored value keeps
    attention_error: float = 0.0  # the most, as a share of a head's largest value
    norm_error: float = 0.0


BFLOAT16 = Engine(BITS)


class Imitation(Interpreter):
    """Rounds what an engine would store, and adds random errors of the size that it may have."""

    def __init__(self, circuit, engine, seed=0):
        super().__init__(circuit)
        self._engine, self._random = engine, np.random.default_rng(seed)
        self.checks_types = False

    def _stored(self, values):
        error = self._engine.norm_error * self._random.uniform(-1, 1, values.shape[1])
        return rounded(values * (1 + error), self._engine.bits)

    def _attended(self, fetch, values):
        lanes = range(len(fetch.values))
        scales = np.array([lane_scale(self.circuit, fetch, lane) for lane in lanes])[:, None]
        most = self._engine.attention_error * np.abs(values * scales).max(axis=0)
        return self._stored(values + most / scales * self._random.uniform(-1, 1, values.shape))


def add_up_in_parts(model, kinds, parts, after_prompt=False):
    """As a GPU may: cut each product's sum into parts, and keep their totals in the model's type.

    Other products are summed whole. Most weights are zeros, which are skipped to save time.
    """

    def product(matrix, is_cut):
        rows, columns = (matrix.any(dim=axis).nonzero()[:, 0] for axis in (1, 0))
        weights, part = matrix[rows][:, columns].float(), columns * parts // matrix.shape[1]

        def forward(x):
            cuts = part * (is_cut and not (after_prompt and x.shape[1] > 1))
            read, result = x[..., columns].float(), x.new_zeros(*x.shape[:-1], len(matrix))
            for among in (cuts == cut for cut in cuts.unique()):
                result[..., rows] += (read[..., among] @ weights[:, among].T).to(x.dtype)
            return result

        return forward

    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Linear) and name.endswith("_proj"):
            kind = name.rpartition(".")[2].removesuffix("_proj")
            module.forward = product(module.weight.detach(), kind in kinds)
