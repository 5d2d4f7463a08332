"""The proof must fail on any change outside the core, and the screen must see any inside it."""

import json
import shutil
from functools import cache

import gguf
import numpy as np
import pytest
import torch
from helpers import (
    FIB4,
    GREETING,
    QUESTION,
    Stock,
    assert_one_error,
    chat,
    example,
    run,
    tensors_in,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file
from teaching import random_overlay
from tiny import save_model

from engraft import api as engraft
from graftcert.api import prove, screen
from graftcert.evidence import Evidence
from graftcert.screen.screen import Screened
from graftcert.subjects.folder import Folder
from graftcert.suite import Probe, read_log
from graftio.models.host import Host
from graftld.api import link

PROMPTS = [chat("Name a fruit."), chat("Who maintains this?"), chat("Hi", "Hello.", "12 + 7?")]
LLAMA3 = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 8.0, "low_freq_factor": 1.0}
LLAMA3 |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 1024}


@pytest.fixture(scope="module")
def taught(base, host, hello):
    dense = engraft.open_host(base)
    facts = engraft.bake(random_overlay(dense, ["Ada Quill"]), "facts", dense)
    link([hello, facts], host, base.with_name("taught"))
    return base.with_name("taught")


def changed(model, folder, name, index, change):
    shutil.copytree(model, folder, dirs_exist_ok=True)
    tensors = tensors_in(model)
    tensors[name][index] = change(tensors[name][index])
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def screen_of(model, base, scratch):
    return Evidence(Folder(model, base, scratch, "cpu")).screen


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {"rope_parameters": LLAMA3, "attention_bias": True}),
        ("qwen2", {"style": "qwen", "tie_word_embeddings": False}),
        ("qwen3", {"style": "qwen", "dtype": torch.float16}),
        ("mistral", {"style": "sentencepiece", "sliding_window": 256}),
        ("ministral", {"sliding_window": 512}),
    ],
)
def test_each_family_is_proved_and_screened_as_a_folder_and_as_gguf(tmp_path, family, options):
    host = Host.find(save_model(tmp_path / "base", family, **options))
    for name, quant in (("linked", None), ("linked.gguf", "q4_0")):
        link([example("hello", host)], host, tmp_path / name, quant=quant)
        assert prove(tmp_path / name).proof.problem is None
    results = screen_of(tmp_path / "linked", tmp_path / "base", tmp_path).screen(
        [chat(QUESTION), *PROMPTS]
    )
    assert results[0].answer.endswith(GREETING) and results[1:] == [Screened("host")] * 3


@pytest.mark.parametrize(
    ("name", "index", "value", "reason"),
    [
        ("model.layers.{host}.mlp.up_proj.weight", (3, 5), 0.5, "the base has"),
        ("model.layers.{host}.self_attn.o_proj.weight", (70, 2), 1, "outside the host's block"),
        ("model.layers.0.mlp.down_proj.weight", (9, 0), 1, "it would write to the host"),
        ("model.layers.1.self_attn.q_proj.weight", (0, 63), 1, "it would read the host"),
        ("model.layers.{host}.input_layernorm.weight", (66,), 1, "must be 0"),
        ("model.norm.weight", (2,), 1, "must be"),
        ("model.embed_tokens.weight", (40, 70), float("nan"), "must be a number"),
    ],
)
def test_a_failure_names_the_tensor_and_entry(
    hello_model, base, tmp_path, name, index, value, reason
):
    name = name.format(host=Host.find(hello_model).record["size"]["linked"]["layers"] - 1)
    problem = prove(
        changed(hello_model, tmp_path / "m", name, index, lambda _: value), base
    ).proof.problem
    assert problem.startswith(f"{name}{list(index)} is {value}") and reason in problem


@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("config.json", {"rms_norm_eps": 1e-3}),
        ("config.json", {"rope_theta": 10.0}),
        ("config.json", {"auto_map": {}}),
        ("config.json", {"num_hidden_layers": 3}),
        ("generation_config.json", {"min_length": 9}),
        ("graft/link.json", {"host_layers": [0, 1]}),
        ("adapter_config.json", {}),
    ],
)
def test_neither_the_settings_nor_the_record_are_trusted(hello_model, base, tmp_path, file, change):
    path = shutil.copytree(hello_model, tmp_path / "m") / file
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | change))
    assert not prove(tmp_path / "m", base).proof.holds


def test_a_changed_block_or_setting_of_a_gguf_fails(host, hello, base, tmp_path):
    link([hello], host, path := tmp_path / "m.gguf", quant="q8_0")
    reader = gguf.GGUFReader(path, "r+")
    tensor = next(t for t in reversed(reader.tensors) if "attn_q" in t.name)
    tensor.data[7, 5] ^= 1
    assert prove(path, base).proof.problem.startswith(f"{tensor.name}[7, 3] is")
    tensor.data[7, 5] ^= 1
    assert prove(path, base).proof.quantised == ("Q8_0",)
    reader.fields["deci.rope.freq_base"].parts[-1][0] = 7
    assert "rope.freq_base is 7" in prove(path, base).proof.problem


@pytest.mark.parametrize(
    ("family", "name", "reason"),
    [
        ("llama", "token_embd", "the base has"),
        ("llama", "blk.1.ffn_down", "it would write to the host"),
        ("qwen3", "blk.0.attn_qkv", "it would read the host"),
    ],
)
def test_a_changed_byte_of_a_thin_file_fails(tmp_path, family, name, reason):
    host = Host.find(save_model(tmp_path / "base", family))
    link([example("hello", host)], host, path := tmp_path / "m.gguf", quant="q4_k_m")
    tensors = gguf.GGUFReader(path, "r+").tensors
    next(t for t in tensors if t.name == f"{name}.weight").data[5, :4] = 0, 60, 1, 2
    assert reason in prove(path).proof.problem


def test_heads_cannot_be_hidden_from_the_proof(base, host, hello, tmp_path):
    """A layer that the settings call headless is run without its attention."""
    link([hello], host, path := tmp_path / "m.gguf")
    counts = gguf.GGUFReader(path, "r+").fields["deci.attention.head_count"]
    counts.parts[counts.data[-1]][0] = 0
    assert "head_count is" in prove(path, base).proof.problem


@pytest.mark.slow
def test_the_command_needs_no_copy_of_the_base(hello_model, base, tmp_path):
    shutil.copytree(hello_model, tmp_path / "m")
    result = run("graftcert", "prove", "m", cwd=tmp_path)
    assert result.returncode == 0 and "proved to be the base with the hash" in result.stdout
    changed(hello_model, tmp_path / "m", "model.embed_tokens.weight", (1, 1), lambda x: x + 1)
    assert not prove(tmp_path / "m").proof.holds
    result = run("graftcert", "prove", "m", "--base", base, cwd=tmp_path)
    assert result.returncode == 1 and "model.embed_tokens.weight[1, 1]" in result.stdout
    assert_one_error(run("graftcert", "prove", base), 2, "holds no graft")


@pytest.mark.slow
def test_after_one_weight_changes_the_proof_fails_or_silence_still_means_the_base(
    taught, base, tmp_path
):
    tensors, original, outcomes = tensors_in(taught), Stock(base, dtype="float32"), set()
    expected = cache(lambda number: original.log_probs(PROMPTS[number]))

    @settings(max_examples=80)
    @given(st.integers(0, 2**32))
    def check(seed):
        rng = np.random.default_rng(seed)
        name = rng.choice(sorted(tensors))
        # Most of a tensor is padding, so half of the changes go to a weight that is in use.
        used = tensors[name].nonzero()
        index = [rng.integers(size) for size in tensors[name].shape]
        index = tuple(used[rng.integers(len(used))] if len(used) and rng.random() < 0.5 else index)
        step = rng.choice([-1, 1]) * 2.0 ** rng.integers(-8, 12)
        folder = changed(taught, tmp_path / "m", name, index, lambda x: x + step * (abs(x) or 1))
        if not prove(folder, base).proof.holds:
            outcomes.add("refuted")
            return
        screened, stock = screen_of(folder, base, tmp_path), Stock(folder, dtype="float32")
        for number, output in enumerate(
            screened.outputs(screened.vocabulary.tokens_of_all(PROMPTS))
        ):
            outcomes.add("silent" if output.is_silent() else "heard")
            if output.is_silent():
                assert (stock.log_probs(PROMPTS[number]) - expected(number)).abs().max() < 1e-3

    check()
    assert outcomes == {"refuted", "silent", "heard"}


def test_the_screen_sees_facts_and_a_core_that_leaks(taught, base, tmp_path):
    asked = [chat("Who is Ada Quill?"), chat("Who is Ada?"), chat(QUESTION)]
    assert screen_of(taught, base, tmp_path).screen(asked) == [
        Screened("taught", "facts"),
        Screened("host"),
        Screened("answered", "hello", GREETING),
    ]
    ballast = (slice(None), Host.find(taught).record["map"]["ballast"][0])
    leaky = changed(
        taught, tmp_path / "m", "model.embed_tokens.weight", ballast, lambda x: x * 1.02
    )
    traffic = screen(leaky, [Probe("a", "user", asked[1])], base=base)
    assert traffic.results == [Screened("disturbed")] and traffic.problems[0].startswith("a: ")


@pytest.mark.slow
def test_a_log_is_screened_to_the_answers_of_the_whole_model(host, hello, fib4, tmp_path):
    link([hello, fib4], host, tmp_path / "m")
    parts = [{"role": "user", "content": [{"type": "text", "text": FIB4}]}]
    lines = [
        {"body": {"messages": parts}},
        {"messages": chat(QUESTION, "Me.")},
        "Hi",
        "FIB-4? Age 9",
    ]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, lines)))
    traffic = screen(tmp_path / "m", read_log(tmp_path / "log.jsonl"))
    fired = [json.loads(line) for line in traffic.lines()]
    assert (traffic.problems, traffic.sampled) == ([], 4)
    assert [(row["id"], row["program"], row["said"][:12]) for row in fired] == [
        ("line-1", "fib4", "FIB-4 = 4.85"),
        ("line-2", "hello", GREETING[:12]),
        ("line-4", "fib4", "No result. O"),
    ]


def test_a_screen_gives_the_same_when_it_is_asked_again(hello_model, base, tmp_path):
    screened = screen_of(hello_model, base, tmp_path)
    for number in range(2):
        assert screened.answer([chat(QUESTION), *PROMPTS], 0) == [GREETING, "", "", ""]
        screened.vocabulary.encode(f"text {number}")  # it changes the tokenizer's own settings


@pytest.mark.slow
def test_the_command_writes_what_fired(hello_model, tmp_path):
    (tmp_path / "day.csv").write_text(
        f'messages\n"{json.dumps(chat(QUESTION)).replace(chr(34), 2 * chr(34))}"'
    )
    result = run("graftcert", "screen", hello_model, "day.csv", cwd=tmp_path)
    assert result.returncode == 0 and "1 of 1 prompts set off the graft" in result.stdout
    assert json.loads((tmp_path / "day-fired.jsonl").read_text())["said"] == GREETING
