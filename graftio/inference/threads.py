"""Results that do not depend on how many cores a machine has."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from threadpoolctl import threadpool_limits

_THREADS = 2


@contextmanager
def fixed_threads() -> Iterator[None]:
    """Long sums are split among threads, so their number shows in the last bits."""
    before = torch.get_num_threads()
    torch.set_num_threads(_THREADS)
    try:
        with threadpool_limits(_THREADS, "blas"):
            yield
    finally:
        torch.set_num_threads(before)
