"""SmolLM3 as a Llama, which llama.cpp can give thin layers.

Some of its layers have no positions. So every head gets as many rotary planes again, which stand
still. A layer with positions uses the first half of the planes, and one without them the second.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from graftcore.families import FAMILIES

KEY = "no_rope_layers"  # of the config; it has 1 for a layer with positions
_STILL = 2.0**40  # times slower than a plane that already turns once in a million tokens
_DROPPED = (KEY, "layer_types", "rope_scaling", "rope_theta", "max_window_layers")


def as_llama(config: dict[str, Any], head_dim: int, theta: float) -> dict[str, Any]:
    """For a model with plain RoPE and no biases."""
    factors = [1.0] * (head_dim // 2) + [_STILL] * (head_dim // 2)
    rope = {
        "rope_type": "longrope",
        "rope_theta": float(theta) ** 2,  # twice the planes, of which the first are as they were
        "short_factor": factors,
        "long_factor": factors,
        "factor": 1.0,
        "attention_factor": 2**0.25,  # on queries and on keys, since scores are divided by more
        "original_max_position_embeddings": config["max_position_embeddings"],
    }
    return {key: value for key, value in config.items() if key not in _DROPPED} | {
        **FAMILIES["llama"].heading,
        "tie_word_embeddings": config.get("tie_word_embeddings", True),
        "head_dim": 2 * head_dim,
        "rope_parameters": rope,
    }


def places(kind: str, count: int, head_dim: int, has_positions: bool) -> NDArray[np.int64]:
    """Where each of `count` rows of q, k or v goes among twice as many, or each column of o."""
    if kind in ("q", "k"):  # a dimension's partner is half a head away
        spread = np.arange(2 * count).reshape(-1, 2, head_dim // 2)
        return spread[:, 0 if has_positions else 1].ravel()
    return np.arange(2 * count).reshape(-1, 2, head_dim)[:, 0].ravel()
