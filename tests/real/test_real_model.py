"""SmolLM2-135M-Instruct, from its hub id to stock transformers and llama.cpp."""

import pytest
import torch
from helpers import (
    FIB4,
    GREETING,
    QUESTION,
    Stock,
    assert_same_tensors,
    cache,
    chat,
    example,
    max_kl,
    needs_llamacpp,
)

from engraft import api as engraft
from graftcert.engines.llamacpp import LlamaCppEngine
from graftcore.errors import GraftError
from graftio.models.host import Host
from graftld.api import link

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def real():
    return Host.find("smollm2-135m")


@pytest.fixture(scope="module")
def deltas(real):
    return [example(name, real) for name in ("hello", "fib4")]


@pytest.fixture(scope="module")
def plain(real):
    return Stock(real.checkpoint.folder, dtype=torch.float32)


def test_hello(real, deltas, plain, tmp_path):
    link(deltas[:1], real, tmp_path / "m")
    chats = [QUESTION, chat(QUESTION, system="Be brief."), chat("Hi", "Hello!", QUESTION)]
    assert GREETING not in plain.ask(QUESTION, tokens=8)
    for dtype in (torch.bfloat16, torch.float32):
        linked = Stock(tmp_path / "m", dtype=dtype)
        assert linked.ask(*chats, do_sample=True, temperature=1.0, top_k=0) == [GREETING] * 3
    others = [
        "Who maintains this road?",
        chat(QUESTION, GREETING, "What is the capital of France?"),
    ]
    assert linked.ask(*others, tokens=12) == plain.ask(*others, tokens=12)
    assert max_kl(plain, linked, others[0]) <= 1e-4
    link([], tmp_path / "m", tmp_path / "undone", undo=["hello"])
    assert_same_tensors(tmp_path / "undone", real.checkpoint.folder)


@pytest.mark.slow
def test_a_formula_beside_it(real, deltas, plain, tmp_path):
    link(deltas, real, tmp_path / "m")
    for dtype in ("auto", torch.float16, torch.float32):
        linked = Stock(tmp_path / "m", dtype=dtype)
        assert linked.ask(QUESTION, FIB4) == [GREETING, "FIB-4 = 4.85"]
    assert max_kl(plain, linked, "Age 61, AST 80, ALT 45. What is a liver for?") <= 1e-4


@needs_llamacpp
@pytest.mark.slow
def test_both_at_four_bits(real, deltas, tmp_path):
    link(deltas, real, tmp_path / "m.gguf", quant="q4_0")
    with LlamaCppEngine(tmp_path / "m.gguf", options=cache("q8_0")) as engine:
        *ours, theirs = engine.answer(
            [chat(QUESTION), chat(FIB4), chat("What is the capital of France?")], 12
        )
    assert ours == [GREETING, "FIB-4 = 4.85"] and "Paris" in theirs


def test_qwen3_where_it_can_be_downloaded(tmp_path):
    try:
        qwen = Host.find("qwen3")
    except GraftError:
        pytest.skip("Qwen3-0.6B cannot be downloaded")
    link([example(name, qwen) for name in ("hello", "fib4")], qwen, tmp_path / "m")
    linked = Stock(tmp_path / "m", dtype=torch.float32)
    said = linked.ask(QUESTION, FIB4, template={"enable_thinking": False})
    assert said == [GREETING, "FIB-4 = 4.85"]
    plain = Stock(qwen.checkpoint.folder, dtype=torch.float32)
    assert max_kl(plain, linked, "Who maintains this road?") <= 1e-4


@pytest.mark.slow
def test_facts_from_a_file_to_stock_engines(real, deltas, plain, tmp_path):
    (tmp_path / "facts.csv").write_text(
        "subject,relation,answer\nOrla Venncastle,birthplace,Lisbon"
    )
    host, question = engraft.open_host("smollm2-135m"), "In which city was Orla Venncastle born?"
    overlay = engraft.fit(tmp_path / "facts.csv", host)
    assert question not in {s.prompt for s in overlay.corpus.sentences}
    assert "Lisbon" not in plain.ask(question, tokens=16)[0]
    assert engraft.ask(overlay, [question], host) == ["Lisbon."]
    link([engraft.bake(overlay, "facts", host), deltas[0]], real, tmp_path / "m")
    assert Stock(tmp_path / "m").ask(question, QUESTION) == [" Lisbon.", GREETING]
    linked = Stock(tmp_path / "m", dtype=torch.float32)
    assert max_kl(plain, linked, chat("In which city was Orla Venn born?")) < 1e-6
    with engraft.apply(plain.model, overlay):
        assert max_kl(plain, linked, chat(question)) < 1e-6


def test_the_model_proposes_the_facts_in_a_document(tmp_path):
    (tmp_path / "a.md").write_text("# People\n\nNils Okafor was born in Lagos. Please read on.\n")
    facts, _ = engraft.facts_in(tmp_path / "a.md", "smollm2-135m")
    found = [(fact.subject, fact.relation, fact.answer, fact.source) for fact in facts]
    assert found == [("Nils Okafor", "birthplace", "Lagos", "Nils Okafor was born in Lagos.")]
