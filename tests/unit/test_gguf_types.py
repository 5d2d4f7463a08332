"""Rounding to GGUF's types, checked with the `gguf` package's readers."""

import gguf
import numpy as np
import pytest

from graftcore.k_quants import quantise
from graftld.grow.exact_blocks import REACH, block_of, exact_blocks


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


@pytest.mark.parametrize("kind", REACH)
def test_each_type_holds_small_numbers_and_the_ballast(kind):
    matrix = np.random.default_rng(0).integers(1 - REACH[kind], REACH[kind], (4, 512)) / 16
    matrix[:, 256:] = 0
    matrix[:, 280:288], matrix[:, 319::32] = (*[128, -128] * 3, 0, 1024), 1024 * np.arange(57, 64)
    assert np.array_equal(read(exact_blocks(matrix, kind), kind), matrix)
    matrix[0, block_of(kind) - 2 : block_of(kind)] = 1 / 16, 256 * REACH[kind] + 1
    assert exact_blocks(matrix, kind) is None
