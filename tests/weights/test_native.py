"""Overlays for a `qwen4_exp` model's own table."""

import struct
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import files_in
from hypothesis import given, settings
from hypothesis import strategies as st
from native import native_config, save_native
from safetensors.torch import load_file, save_file
from teaching import QUICK, random_overlay, small_corpus
from tiny import tokenizer
from transformers import AutoConfig, AutoModelForCausalLM, Qwen4ExpForConditionalGeneration
from transformers.models.qwen4_exp.modeling_qwen4_exp import Qwen4ExpTextNGramEmbedding

from bench.native import with_sparse_table
from engraft import api
from engraft.fit.examples import lessons
from engraft.hosts.disk_table import Stored
from engraft.hosts.native_model import addressing_of, hashing_in
from graftcore.errors import GraftError
from graftcore.table import says

SETTINGS = replace(QUICK, layer=None, rate=0.5, min_epochs=40, max_epochs=40, rows_per_fact=100)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_native(tmp_path_factory.mktemp("native") / "native")


@pytest.fixture(scope="module")
def native(folder):
    return api.open_host(folder)


@pytest.fixture(scope="module")
def taught(native):
    return api.fit(
        small_corpus([("Ada Quill", "age", "model"), ("Bo Tarn", "age", "value")]), native, SETTINGS
    )


class Numbers(torch.nn.Module):
    """A table whose rows are their own numbers."""

    weight = torch.empty(0)

    def forward(self, numbers):
        return numbers[..., None]


@settings(max_examples=40)
@given(st.data(), st.integers(2, 4), st.integers(0, 1), st.sampled_from([50, 20_000_000]))
def test_addressing_agrees_with_transformers(data, order, table, size):
    vocabulary, end = 248_320, data.draw(st.sampled_from([0, 248_044]))
    tokens = data.draw(
        st.lists(st.just(end) | st.integers(0, vocabulary - 1), min_size=1, max_size=20)
    )
    changes = {
        "vocab_size": vocabulary,
        "eos_token_id": [end, 5],
        "ngram_size": order,
        "ple_embed_dim": 48,
    }
    config = native_config(
        tokenizer("smollm"), ngram_vocab_size_base=size, seed=len(tokens), **changes
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.nn, "Embedding", lambda *_: Numbers())
        hashing = Qwen4ExpTextNGramEmbedding(config, 48, 1, table)
    assert (
        addressing_of(hashing).rows(tokens).tolist()
        == hashing(torch.tensor([tokens]), None)[0].tolist()
    )


def test_exported_rows_teach_a_stock_model(folder, native, taught, tmp_path):
    data = api.export_pleo(taught)
    mark, count, width = struct.unpack_from("<4sII", data)
    assert (mark, count, width, len(data)) == (b"PLEO", len(taught.rows), 16, 12 + count * 68)
    numbers = torch.tensor(np.frombuffer(data, "<i4", count, 12)).long()
    stock = AutoModelForCausalLM.from_pretrained(folder).requires_grad_(False)
    prompt = torch.tensor([native.files.vocabulary.tokens("So Bo Tarn has the age")])

    def answer():
        said = stock.generate(prompt, max_new_tokens=2, do_sample=False)[0, prompt.shape[1] :]
        return native.files.vocabulary.decode(tuple(said.tolist()))

    with api.apply(stock, taught):
        assert says(answer(), "value")
    assert not says(answer(), "value")
    rows = np.frombuffer(data, "<f4", offset=12 + 4 * count).reshape(count, width)
    hashing_in(stock, 1).ngram_embedding.weight[numbers] = torch.tensor(rows)
    assert says(answer(), "value")
    (tmp_path / "a.pleo").write_bytes(data)
    api.import_pleo(tmp_path / "a.pleo", native).write(tmp_path / "a.overlay")
    assert api.export_pleo(tmp_path / "a.overlay") == data
    assert api.ask(tmp_path / "a.overlay", ["So Ada Quill has the age"], folder, 1, False) == [
        "model"
    ]
    assert api.export_pleo(api.merge([taught, tmp_path / "a.overlay"])) == data


def test_the_budget_goes_to_a_subjects_own_rows(native):
    overlay = api.fit(small_corpus(), native, replace(SETTINGS, rows_per_fact=10, max_epochs=1))
    assert [len(entry.rows) for entry in overlay.entries] == [20, 10]
    read = addressing_of(hashing_in(native.model, 1)).rows(
        native.files.vocabulary.tokens("So Cy has the age")
    )
    assert not set(read.flat) & overlay.replacements.keys()
    assert api.evaluate(overlay, native, "Hi there.")["neutral_text"]["max_kl"] == 0


def test_pinning_keeps_the_base_models_experts(native):
    overlay = random_overlay(native, ["Ada Quill"])
    todo = lessons(overlay.corpus, native.files.vocabulary, overlay.target)
    stage, picked = native.capture(todo, overlay), []
    experts = native.model.model.layers[-1].mlp.experts
    with experts.register_forward_pre_hook(lambda _, inputs: picked.append(inputs[1])):
        logits = [
            stage.logits([(todo[0].train[0], 0)], rows, pinned)
            for rows, pinned in (
                (stage.base, False),
                (stage.base, True),
                (stage.rows, True),
                (stage.rows, False),
            )
        ]
    assert torch.allclose(logits[0], logits[1], atol=1e-5)
    assert torch.equal(picked[0], picked[2]) and not torch.equal(picked[0], picked[3])


def test_a_table_of_320_million_rows_is_read_a_row_at_a_time(folder, tmp_path, monkeypatch):
    assert with_sparse_table(folder, tmp_path / "huge", 20_000_000) > 320_000_000
    read, sizes = Stored.read, []
    monkeypatch.setattr(Stored, "read", lambda *a: sizes.append(len(data := read(*a))) or data)
    overlay = api.fit(small_corpus(), tmp_path / "huge", replace(SETTINGS, max_epochs=1))
    (tmp_path / "huge/table.safetensors").unlink()
    assert max(overlay.replacements) > 300_000_000 and overlay.rows.any()
    assert sum(sizes) < 10 * 2**20


def test_a_checkpoint_with_a_vision_tower_is_a_host_too(tmp_path):
    words = tokenizer("smollm")
    vision = {
        "depth": 1,
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_heads": 2,
        "out_hidden_size": 48,
    }
    config = AutoConfig.for_model(
        "qwen4_exp", text_config=native_config(words).to_dict(), vision_config=vision
    )
    stock = Qwen4ExpForConditionalGeneration(config).eval()
    stock.save_pretrained(tmp_path)
    words.save_pretrained(tmp_path)
    host, before = api.open_host(tmp_path), files_in(tmp_path)
    overlay = random_overlay(host, ["Ada Quill"])
    tokens = torch.tensor([host.files.vocabulary.tokens("So Ada Quill is")])
    with api.apply(stock, overlay), api.apply(host.model, overlay):
        assert torch.allclose(stock(tokens).logits, host.model(tokens).logits, atol=1e-5)
    assert files_in(tmp_path) == before


def test_another_table_is_refused(taught, tmp_path):
    tensors = load_file(save_native(tmp_path) / "model.safetensors")
    save_file(
        {n: -t if ".shard_" in n else t for n, t in tensors.items()}, tmp_path / "model.safetensors"
    )
    with pytest.raises(GraftError, match="another n-gram table"):
        api.ask(taught, ["Hi"], tmp_path)


def test_rows_in_conflict_and_the_wrong_way_to_ship(base, native, taught):
    first, *rest = taught.entries
    changed = replace(
        first, subject="", rows=first.rows + (np.arange(len(first.rows)) < 3)[:, None].astype("f4")
    )
    with pytest.raises(GraftError, match="3 rows are in conflict"):
        api.merge([taught, replace(taught, entries=(changed, *rest))])
    with pytest.raises(GraftError, match="engraft export"):
        api.bake(taught, "facts", native)
    with pytest.raises(GraftError, match="engraft bake"):
        api.export_pleo(random_overlay(api.open_host(base), ["Ada"]))


def pleo(numbers, rows, width=16):
    return (
        struct.pack(f"<4sII{len(numbers)}i", b"PLEO", len(numbers), width, *numbers)
        + np.repeat(np.array(rows, "<f4"), width).tobytes()
    )


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"GGUF", "not a .pleo"),
        (pleo([1], [0])[:-1], "should take 80 bytes"),
        (pleo([1], [0], width=160), "160 wide"),
        (pleo([-1], [0]), "do not all lie"),
        (pleo([1], [np.nan]), "not finite"),
        (pleo([1, 1], [0, 1]), "row 1 twice"),
    ],
    ids=range(6),
)
def test_a_bad_pleo_is_refused(native, tmp_path, data, message):
    (tmp_path / "a.pleo").write_bytes(data)
    with pytest.raises(GraftError, match=message):
        api.import_pleo(tmp_path / "a.pleo", native)
