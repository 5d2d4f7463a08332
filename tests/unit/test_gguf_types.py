"""Rounding to GGUF's types, checked with the `gguf` package's readers."""

import gguf
import numpy as np
import pytest

from graftcore.k_quants import quantise
from graftld.writers.gguf_types import exact_blocks


def read(blocks, kind):
    return gguf.dequantize(blocks, gguf.GGMLQuantizationType[kind])


@pytest.mark.parametrize(("kind", "error"), [("Q4_K", 0.075), ("Q5_K", 0.038), ("Q6_K", 0.019)])
def test_k_quants_read_back_and_keep_their_padding_at_zero(kind, error):
    matrix = np.random.default_rng(0).normal(size=(64, 768)).astype(np.float32)
    matrix[:, 320:], matrix[0, :32], matrix[1, :32], matrix[2] = 0, 2, -2, 1e-20
    found = read(quantise(matrix, kind), kind)
    assert np.sqrt(np.mean((found - matrix)[3:, :320] ** 2)) < error
    assert np.abs(found - matrix)[:3].max() < 5 * error and not found[:, 320:].any()


@pytest.mark.parametrize(
    ("values", "fits"),
    [
        ((127, -3, 1), True),
        ((2**15, -(2**9)), True),
        ((255 / 64, -255 / 64), True),
        ((128, 1), False),
        ((2**-15,), False),
        ((2**16,), False),
    ],
)
def test_blocks_are_exact_or_refused(values, fits):
    matrix = np.zeros((2, 64), np.float32)
    matrix[1, 32 : 32 + len(values)] = values
    blocks = exact_blocks(matrix)
    assert np.array_equal(read(blocks, "Q8_0"), matrix) if fits else blocks is None
