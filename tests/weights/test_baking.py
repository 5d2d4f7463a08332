"""Baked facts: one function with the overlay, in stock transformers and llama.cpp."""

from dataclasses import replace

import pytest
import torch
from helpers import (
    FIB4,
    FILLER,
    GREETING,
    QUESTION,
    Stock,
    assert_same_tensors,
    chat,
    files_in,
    max_kl,
    needs_llamacpp,
)
from helpers import QUICK as QUICK_CERTIFICATE
from hypothesis import given, settings
from hypothesis import strategies as st
from teaching import QUICK, random_overlay, small_corpus
from tiny import save_model

from engraft import api
from graftcert.api import certify, verify
from graftcert.engines.llamacpp import LlamaCppEngine
from graftcore.errors import GraftError
from graftcore.interpreter import Interpreter
from graftcore.table import NO_ROW, says
from graftio.formats import link_map
from graftio.formats.delta import parse_delta
from graftld.api import link
from graftrt.assemble import assemble

SUBJECTS = ["Ada Quill", "Quill", "Ada Quill Ltd.", "Order 12345678901234567890", "Bo"]
CHATS = [
    chat("Who is Ada Quill? And Quill, or Ada Quill Ltd., or Bob?"),
    chat(f"Order 12345678901234567890 {FILLER * 4}"),
    chat("Bo?", "Bo is Bo.", "Name a fruit.", system="Ada Quill"),
]


@pytest.fixture(scope="module")
def dense(base):
    return api.open_host(base)


@pytest.fixture(scope="module")
def overlay(dense):
    return random_overlay(dense, SUBJECTS)


@pytest.fixture(scope="module")
def facts(dense, overlay):
    return api.bake(overlay, "facts", dense)


@pytest.fixture(scope="module")
def interpreter(host, facts):
    return Interpreter(assemble(host.checkpoint.vocabulary, [facts.program]).circuit)


def kl_from_overlay(base, overlay, linked, messages):
    plain = Stock(base, dtype=torch.float32)
    with api.apply(plain.model, overlay):
        return max_kl(plain, linked, messages)


def test_rows_too_large_for_16_bits_are_baked_all_the_same(host, facts):
    """Those of SmolLM2-360M are, since its state is large."""
    table, sizes = facts.program.table, []
    for factor in (1, 2**24):
        large = replace(facts.program, table=replace(table, rows=table.rows * factor))
        plan = link([replace(facts, program=large)], host, None)
        (layer,) = plan.grown.layout.inserted
        up, down = (
            plan.tensors[f"model.layers.{layer}.mlp.{kind}_proj.weight"].load().abs().max().item()
            for kind in ("up", "down")
        )
        sizes.append(up * down)
    assert down < 65504 and sizes[1] == sizes[0] * 2**24


PIECES = [*SUBJECTS, "Ada", " ", ". ", "s", "7", "\n", FILLER, "<|im_start|>user\n"]


@settings(max_examples=60)
@given(st.lists(st.sampled_from(PIECES), max_size=12))
def test_the_circuit_fires_the_rows_that_the_table_reads(host, overlay, interpreter, pieces):
    tokens = host.checkpoint.vocabulary.tokens("So " + "".join(pieces))
    fired = interpreter.fired(tokens)
    rows = [int(column.argmax()) if column.any() else NO_ROW for column in fired.T]
    assert rows == overlay.table.lookup(tokens) and set(fired.sum(axis=0)) <= {0, 1}


@pytest.mark.parametrize(
    ("family", "style", "layer"),
    [
        ("llama", "smollm", 1),
        ("qwen3", "qwen", 0),
        ("qwen2", "llama3", 1),
        ("mistral", "sentencepiece", 1),
    ],
)
def test_the_baked_model_is_the_overlay(tmp_path, family, style, layer):
    base = save_model(tmp_path / "base", family, style)
    host = api.open_host(base)
    overlay = random_overlay(host, SUBJECTS, layer)
    link([api.bake(overlay, "facts", host)], base, tmp_path / "m")
    linked, plain = (Stock(folder, dtype=torch.float32) for folder in (tmp_path / "m", base))
    for messages in CHATS:
        assert max_kl(plain, linked, messages) > 0.05
        assert kl_from_overlay(base, overlay, linked, messages) < 1e-8
    assert max_kl(plain, linked, chat("Who is ada quill, or Ada Quil?")) < 1e-8
    link([], tmp_path / "m", tmp_path / "undone", undo=["facts"])
    assert_same_tensors(tmp_path / "undone", base)


@pytest.mark.slow
def test_facts_run_beside_programs_and_leave_without_a_trace(
    base, host, overlay, facts, hello, fib4, hello_model, tmp_path
):
    assert parse_delta(facts.to_bytes(), "facts").to_bytes() == facts.to_bytes()
    assert facts.measured["instructions"] == {"lookup": 0}
    plan = link([facts, hello, fib4], host, tmp_path / "m")
    linked = Stock(tmp_path / "m", dtype=torch.float32)
    assert linked.ask(f"Ada Quill asks: {QUESTION}", f"Bo: {FIB4}") == [GREETING, "FIB-4 = 4.85"]
    assert kl_from_overlay(base, overlay, linked, CHATS[0]) < 1e-8
    assert "rows                   facts" in link_map.render(plan.record["map"])
    link([], tmp_path / "m", tmp_path / "hello", undo=["facts", "fib4"])
    assert files_in(tmp_path / "hello") == files_in(hello_model)


def test_many_facts_take_more_layers_and_no_wider_ones(tmp_path):
    base = save_model(tmp_path / "base", intermediate_size=576)
    host = api.open_host(base)
    overlay = random_overlay(host, [f"Item {number}x" for number in range(300)])
    layout = link([api.bake(overlay, "facts", host)], base, tmp_path / "m").grown.layout
    assert layout.shape.neurons == 576 and len(layout.inserted) == 2
    messages = chat("Item 299x is next to Item 0x, and Item 150x is not.")
    assert (
        kl_from_overlay(base, overlay, Stock(tmp_path / "m", dtype=torch.float32), messages) < 1e-8
    )


def test_two_deltas_may_differ_in_depth_but_not_share_a_subject(base, dense, facts, tmp_path):
    early = random_overlay(dense, ["Cy Dunn"], layer=0)
    link([facts, api.bake(early, "early", dense)], base, tmp_path / "m")
    assert (
        kl_from_overlay(base, early, Stock(tmp_path / "m", dtype=torch.float32), chat("Cy Dunn is"))
        < 1e-8
    )
    with pytest.raises(GraftError, match=r"both hold facts about 'Bo' \[rule 1"):
        link([facts, api.bake(random_overlay(dense, ["Bo"]), "rival", dense)], base, None)


@pytest.fixture(scope="module")
def learned(dense):
    fitted = api.fit(api.Corpus(tuple(small_corpus().split("train"))), dense, QUICK)
    return api.bake(fitted, "facts", dense)


@pytest.mark.slow
def test_a_certificate_for_facts_stops_at_g2_and_records_a_miss(
    host, learned, facts, hello, tmp_path
):
    link([learned, hello], host, tmp_path / "m")
    certificate = certify(tmp_path / "m", QUICK_CERTIFICATE)
    contract = certificate["contracts"]["programs"]["facts"]
    assert (contract["right"], contract["cases"], contract["holds_in"]) == (
        3,
        3,
        ["float32", "bfloat16", "float16"],
    )
    assert certificate["conformance"]["level"] == "G2"
    assert certificate["side_effects"]["max_kl_any_position"] < 1e-8
    assert verify(certificate, tmp_path / "m").holds
    assert not verify(certificate, tmp_path / "m", "G3").holds
    link([facts], host, tmp_path / "untrained")
    assert not certify(tmp_path / "untrained", QUICK_CERTIFICATE)["contracts"]["program"]["pass"]


@needs_llamacpp
@pytest.mark.parametrize("options", [{"quant": "q8_0"}, {"uniform": True}])
@pytest.mark.slow
def test_facts_in_llama_cpp(base, host, learned, hello, tmp_path, options):
    link([learned, hello], host, tmp_path / "m.gguf", **options)
    cases = learned.contracts["cases"]
    with LlamaCppEngine(tmp_path / "m.gguf") as engine:
        said = engine.answer([chat(p) if is_chat else p for is_chat, p, _ in cases], 3)
        assert engine.answer([chat(QUESTION)], 20) == [GREETING]
    assert all(says(text, answer) for text, (_, _, answer) in zip(said, cases, strict=True))
    if "quant" in options:
        certificate = certify(tmp_path / "m.gguf", replace(QUICK_CERTIFICATE, samples=1), base)
        assert certificate["conformance"]["level"] == "G2"
