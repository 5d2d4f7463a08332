import numpy as np
import torch
from threadpoolctl import threadpool_limits

from graftio.inference.threads import fixed_threads


def test_long_sums_do_not_depend_on_the_threads_that_were_set():
    numbers, before = np.random.default_rng(0).normal(size=(8, 10**5)), torch.get_num_threads()

    def sums():
        return [(row @ row, torch.from_numpy(row).sum().item()) for row in numbers]

    free, fixed = [], []
    for threads in (1, 3):
        with threadpool_limits(threads, "blas"):
            torch.set_num_threads(threads)
            free.append(sums())
            with fixed_threads():
                fixed.append(sums())
            assert torch.get_num_threads() == threads
    torch.set_num_threads(before)
    assert free[0] != free[1]
    assert fixed[0] == fixed[1]
