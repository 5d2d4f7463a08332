"""Faster matrix products on a CPU, for long runs whose results allow for rounding."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode


@contextmanager
def use_onednn() -> Iterator[None]:
    """Float32 linear layers run in oneDNN, since PyTorch's default, MKL, is slow on AMD."""
    with _OneDnn():
        yield


class _OneDnn(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is linear and not kwargs and _suits(*args):
            rows = args[0].reshape(-1, args[0].shape[-1]).to_mkldnn()
            return linear(rows, *args[1:]).to_dense().reshape(*args[0].shape[:-1], -1)
        return func(*args, **(kwargs or {}))


def _suits(*tensors: torch.Tensor | None) -> bool:
    return bool(torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled) and all(
        t.is_cpu
        and not t.is_mkldnn
        and t.dtype == torch.float32
        and t.numel()
        and not t.requires_grad
        for t in tensors
        if t is not None
    )
