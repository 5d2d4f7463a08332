"""A GGUF file as the host: its blocks stay as they are."""

import re
import subprocess

import gguf
import numpy as np
import pytest
from helpers import (
    FIB4,
    GREETING,
    QUANTIZE,
    QUESTION,
    QUICK,
    assert_one_error,
    chat,
    example,
    needs_llamacpp,
    run,
)
from teaching import random_overlay
from tiny import EXAMPLES, FAMILIES, save_model

from engraft import api as engraft
from graftc.api import compile_file
from graftcert.api import certify, verify
from graftcert.engines.llamacpp import LlamaCppEngine
from graftcert.proof.weights import Key, open_weights
from graftcert.proving import prove
from graftcore.errors import GraftError
from graftio.models.host import Host
from graftld.api import link

pytestmark = needs_llamacpp
SIZES = {"hidden_size": 256, "intermediate_size": 512}


def quantised(folder, kind="q4_k_m", *options, family="llama", **settings):
    base = save_model(folder / "base", family, **FAMILIES.get(family, {}) | SIZES | settings)
    link([], base, plain := folder / "plain.gguf")
    line = [QUANTIZE, *options, plain, path := folder / "their.gguf", kind]
    subprocess.run(line, capture_output=True, check=True)
    return path


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    return quantised(tmp_path_factory.mktemp("gguf"))


@pytest.fixture(scope="module")
def mine(theirs):
    link([example("hello", theirs)], theirs, path := theirs.with_name("mine.gguf"))
    return path


def contents(path):
    reader = gguf.GGUFReader(path)
    tensors = {t.name: (t.tensor_type, t.shape.tolist(), t.data.tobytes()) for t in reader.tensors}
    own = ("GGUF.", "graft.")
    fields = {n: (f.types, f.contents()) for n, f in reader.fields.items() if not n.startswith(own)}
    return tensors, fields


def assert_extends(path, base, chats, answers):
    record, (ours, theirs) = Host.find(path).record, map(open_weights, (path, base))
    for key, old in theirs.tensors.items():
        layer = key.layer if key.layer is None else record["host_layers"][key.layer]
        new = ours[key._replace(layer=layer)]
        if len(old.shape) == 2:
            corner = new.raw()[: old.shape[0], : old.raw().shape[1]]
            assert new.type == old.type
            assert sorted(map(bytes, corner)) == sorted(map(bytes, old.raw()))  # rows may be paired
    assert prove(path, base).proof.problem is None
    with LlamaCppEngine(path) as engine, LlamaCppEngine(base) as plain:
        said = engine.answer([*map(chat, chats)], 30)
        assert all(map(str.endswith, said, answers)), said
        (found,) = engine.compare(plain, [(QUICK.user_suite[0], 0)], 4)
        assert found.kl_anywhere < 1e-3
    link(
        [],
        path,
        undone := path.with_name("undone.gguf"),
        undo=[p["name"] for p in record["programs"]],
    )
    assert contents(undone) == contents(base)


def test_its_blocks_are_kept_it_answers_and_undo_gives_it_back(mine, theirs):
    assert {"Q4_K", "Q6_K"} <= {tensor.type for tensor in open_weights(mine).tensors.values()}
    assert_extends(mine, theirs, [QUESTION], [GREETING])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "table", "settings"),
    [
        ("q4_k_m", None, dict(tie_word_embeddings=False)),
        ("q5_k_m", "q5_k", dict(family="qwen2", style="qwen")),
        ("q4_k_m", None, dict(family="qwen3", style="qwen")),
        ("q8_0", None, dict(family="qwen3", style="qwen")),
        ("q4_0", "q4_0", dict(family="mistral", style="sentencepiece", sliding_window=None)),
        ("q3_k_m", "q5_1", dict(family="phi3")),
        ("q4_k_m", None, dict(family="smollm3")),
        ("q4_k_m", None, dict(family="gemma3_text")),
        ("f16", None, {}),
        # As in SmolLM2-135M, only rows that do not grow are K-quants.
        ("q4_k_m", None, dict(hidden_size=96)),
        ("q4_k_m", None, dict(hidden_size=96, family="smollm3", intermediate_size=256)),
    ],
    ids=str,
)
def test_other_types_and_families(tmp_path, kind, table, settings):
    base = quantised(tmp_path, kind, *["--token-embedding-type", table] * bool(table), **settings)
    plan = link([example("hello", base)], base, tmp_path / "mine.gguf")
    assert plan.written.base_size == pytest.approx(base.stat().st_size, rel=0.03)
    assert_extends(tmp_path / "mine.gguf", base, [QUESTION], [GREETING])


@pytest.mark.slow
@pytest.mark.long
def test_tables_that_four_bits_cannot_hold_are_split(tmp_path):
    base = quantised(tmp_path, tie_word_embeddings=False)
    deltas = [example("fib4", base), compile_file(EXAMPLES / "faq.csv", base)]
    link(deltas, base, path := tmp_path / "mine.gguf")
    assert open_weights(path)[Key("embedding")].type == "Q4_K"
    assert_extends(
        path, base, [FIB4, "When are you open?"], ["FIB-4 = 4.85", "Monday to Saturday."]
    )


@pytest.mark.slow
def test_it_can_be_added_to_and_certified(mine, theirs, tmp_path):
    teacher = engraft.open_host(theirs)
    facts = engraft.bake(random_overlay(teacher, ["Ada Quill"]), "facts", teacher)
    link([facts], mine, more := tmp_path / "more.gguf")
    assert_extends(more, theirs, [QUESTION], [GREETING])
    link([], more, tmp_path / "again.gguf", undo=["facts"])
    assert (tmp_path / "again.gguf").read_bytes() == mine.read_bytes()
    certificate = certify(mine, QUICK)
    assert certificate["base"]["checked_against"] == "their.gguf"
    assert certificate["conformance"]["level"] == "G3" and certificate["side_effects"]["pass"]
    assert certificate["binding"]["quantisation"] == "q4_k_m"
    assert verify(certificate, mine).holds


@pytest.mark.parametrize(
    ("place", "message"),
    [
        (lambda r: r.tensors[-1].data, "ffn|attn"),
        (lambda r: r.fields["tokenizer.chat_template"].parts[-1], "chat_template differs"),
        (lambda r: r.fields["deci.rope.freq_base"].parts[-1][::-1], "rope.freq_base is"),
    ],
)
@pytest.mark.slow
def test_the_proof_notices_a_change(mine, theirs, tmp_path, place, message):
    (path := tmp_path / "changed.gguf").write_bytes(mine.read_bytes())
    data = place(gguf.GGUFReader(path, "r+"))
    data.flat[1 % data.size] += np.ones(1, data.dtype)[0]
    assert re.search(message, prove(path, theirs).proof.problem)


@pytest.mark.slow
@pytest.mark.parametrize("style", ["smollm", "qwen", "llama3", "sentencepiece"])
def test_its_tokenizer_splits_as_llama_cpp_does(tmp_path, style):
    link([], save_model(tmp_path / "base", style=style), path := tmp_path / "m.gguf")
    vocabulary = Host.find(path).checkpoint.vocabulary
    with LlamaCppEngine(path) as engine:
        for text in (FIB4, "a  12345.6,  7\n\n  b's É ✓", " x"):
            prompt = vocabulary.render(chat(text, "So.", text))
            wanted = engine.call("tokenize", {"content": prompt, "parse_special": True})["tokens"]
            assert list(vocabulary.prompt(chat(text, "So.", text))) == wanted


@pytest.mark.slow
def test_what_cannot_be_done_is_refused(theirs, base, hello, tmp_path):
    delta, output = example("hello", theirs), tmp_path / "m.gguf"
    for options, message in (
        ({"quant": "q8_0"}, "keeps its own types"),
        ({"adapter": tmp_path / "lora"}, "an adapter needs a checkpoint"),
    ):
        with pytest.raises(GraftError, match=message):
            link([delta], theirs, output, **options)
    with pytest.raises(GraftError, match="linked only into another"):
        link([delta], theirs, tmp_path / "folder")
    with pytest.raises(GraftError, match="compiled for another model"):
        link([hello], theirs, output)
    with pytest.raises(GraftError, match="Q2_K, which cannot hold new columns"):
        link([], quantised(tmp_path, "q2_k", tie_word_embeddings=False), output)
    link([hello], base, output)
    with pytest.raises(GraftError, match="was converted from a checkpoint as it was linked"):
        link([], output, tmp_path / "undone.gguf", undo=["hello"])


@pytest.mark.slow
def test_one_command_does_it_and_never_overwrites_the_host(theirs, tmp_path):
    source, before = EXAMPLES / "faq.csv", theirs.read_bytes()
    result = run("graftc", source, "--model", theirs, "-o", "mine.gguf", cwd=tmp_path)
    assert result.returncode == 0 and "mine.gguf: faq" in result.stdout
    assert run("graftc", "mine.gguf", "-o", "again.gguf", cwd=tmp_path).returncode == 0
    assert contents(tmp_path / "again.gguf") == contents(tmp_path / "mine.gguf")
    assert_one_error(run("graftc", source, "--model", theirs, "-o", theirs), 1, "input")
    (cut := tmp_path / "cut.gguf").write_bytes(before[: len(before) // 2])
    assert_one_error(run("graftc", source, "--model", cut, "-o", "x.gguf"), 1, "whole GGUF file")
    assert theirs.read_bytes() == before
