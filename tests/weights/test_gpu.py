"""Where there is a GPU, the tools use it in every other test. These put stock code on it too."""

import pytest
import torch
from helpers import FIB4, GREETING, QUESTION, QUICK, chat

from graftcert.api import certify, verify
from graftcert.engines.transformers import TransformersEngine
from graftld.api import link

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.fixture(scope="module")
def linked(base, host, hello, fib4):
    link([hello, fib4], host, base.with_name("on-gpu"))
    return base.with_name("on-gpu")


@pytest.mark.parametrize(
    ("dtype", "precision"),
    [("float32", "highest"), ("float32", "high"), ("bfloat16", "highest"), ("float16", "highest")],
)
def test_a_formula_is_right(linked, dtype, precision):
    engine = TransformersEngine(linked, dtype, "cuda")
    torch.set_float32_matmul_precision(precision)
    try:
        greeting, result = engine.answer([chat(QUESTION), chat(FIB4)], 40)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert greeting == GREETING and result == "FIB-4 = 4.85"


def test_a_certificate_from_a_gpu_verifies_on_a_cpu(linked):
    verdict = verify(certify(linked, QUICK, device="cuda"), linked, "G3", device="cpu")
    assert verdict.problems == []
