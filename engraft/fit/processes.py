"""Share a fit among the processes that `accelerate launch` or `torchrun` has started."""

from __future__ import annotations

import atexit
import os
from datetime import timedelta

_PATIENCE = timedelta(hours=6)  # for the slowest process to finish a group


def rank() -> int:
    return int(os.environ.get("RANK", 0)) if count() > 1 else 0


def count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def take_device() -> None:
    """Each process of a machine gets a GPU of its own, if there are some."""
    import torch

    if count() > 1 and torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())


def gathered(data: bytes) -> list[bytes]:
    """What each process gave. Bytes travel as tensors, since objects would be pickled."""
    if count() == 1:
        return [data]
    import torch
    from torch import distributed

    if not distributed.is_initialized():
        distributed.init_process_group("gloo", timeout=_PATIENCE)
        atexit.register(distributed.destroy_process_group)
    sizes = [torch.tensor(0) for _ in range(count())]
    distributed.all_gather(sizes, torch.tensor(len(data)))
    most = max(map(int, sizes)) + 1
    parts = [torch.empty(most, dtype=torch.uint8) for _ in sizes]
    distributed.all_gather(parts, torch.frombuffer(bytearray(data.ljust(most)), dtype=torch.uint8))
    return [part[: int(size)].numpy().tobytes() for part, size in zip(parts, sizes, strict=True)]
