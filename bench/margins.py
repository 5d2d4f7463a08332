"""The margins that convex programs give in place, beside those of least squares."""

from __future__ import annotations

from typing import Any

import cvxpy as cp
import numpy as np
import torch

from graftc.inplace import calibration, fits, patterns
from graftc.inplace.activations import Activations
from graftcore.interpreter import Floats
from graftcore.opcodes import At, Latest
from graftio.inference.generation import load_model
from graftio.models.host import Host
from graftio.models.vocabulary import user_turn
from graftrt.kernels import solve

_ROTATIONS = {"SmolLM2": (64, 1e5), "Qwen3": (128, 1e6)}  # a head's size, and RoPE's base
_KERNELS: dict[str, At | Latest] = {"an offset": At(128), "the latest within 16": Latest(16)}
_CONTEXT, _QUESTION, _NEAREST = 2048, "Who maintains this model?", 400


def measure() -> dict[str, Any]:
    attention = {
        f"{family}, {name}": _leads(kernel, tuple(base ** (-np.arange(0, size, 2) / size)))
        for family, (size, base) in _ROTATIONS.items()
        for name, kernel in _KERNELS.items()
    }
    return {"attention": attention, "detector": _detector()}


def _leads(kernel: At | Latest, frequencies: tuple[float, ...]) -> dict[str, float]:
    """For a query and a key of length 1, which share each plane equally."""
    pattern = solve(kernel, frequencies, _CONTEXT)
    sizes = patterns.amplitudes(kernel, frequencies, _CONTEXT)
    assert pattern and sizes is not None
    least_squares = pattern.margin / np.abs(pattern.amplitudes).sum()
    return {"least squares": round(least_squares, 3), "cone program": round(1 / sizes.sum(), 3)}


@torch.no_grad()
def _detector() -> dict[str, float]:
    """Half the gap between the question's state and the nearest others, along a unit read."""
    host = Host.find("smollm2-135m")
    vocabulary = host.checkpoint.vocabulary
    samples = calibration.samples(vocabulary, [_QUESTION], (vocabulary.markers.end,), [])
    activations = Activations(host, load_model(host.checkpoint.path, "float32", "cpu"), samples)
    states = activations.view(2 * host.shape.layers - 1).states
    on = np.array([text == vocabulary.prompt(user_turn(_QUESTION)) for text in activations.texts])
    nearest = np.argsort(-states @ states[on][0])[:_NEAREST]
    states, on = states[nearest], on[nearest]
    signs, read = np.where(on, 1.0, -1.0), cp.Variable(host.shape.width)
    cp.Problem(cp.Minimize(cp.sum_squares(read)), [signs[:, None] * states @ read >= 1]).solve(
        cp.CLARABEL
    )

    def margin(found: Floats | None) -> float:
        assert found is not None
        scores = states @ found / np.linalg.norm(found)
        return round(float(scores[on].min() - scores[~on].max()) / 2, 4)

    return {
        "least squares": margin(np.linalg.lstsq(states, signs)[0].astype(float)),
        "SVM, by cvxpy": margin(read.value),
        "SVM, as compiled": margin(fits.detector(states, on)),
    }
