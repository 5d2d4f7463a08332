"""GGUF files in the real llama.cpp."""

import subprocess

import gguf
import pytest
import torch
from helpers import (
    FIB4,
    FILLER,
    GREETING,
    NO_THOUGHTS,
    QUANTIZE,
    QUESTION,
    QUICK,
    Stock,
    cache,
    chat,
    example,
    long_run,
    needs_llamacpp,
    run,
)
from tiny import EXAMPLES, INST, save_model
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from graftc.api import compile_file
from graftcert.api import certify, verify
from graftcert.engines.llamacpp import LlamaCppEngine
from graftcert.proof.weights import Key, open_weights
from graftcert.proving import prove
from graftcert.scoring.prompts import cases_for
from graftcore.errors import GraftError
from graftio.models.host import Host
from graftld.api import link
from graftrt.simulator import Simulator

pytestmark = needs_llamacpp
CHATS = [
    chat(QUESTION),
    chat(FIB4),
    chat("Hi", "Hello.", "FIB-4? Age 61, AST 1-5"),
    chat(FIB4.replace("61", "30"), "?", f"{FIB4} {FILLER * 15}"),
]
ANSWERS = [
    GREETING,
    "FIB-4 = 4.85",
    "No result. Ambiguous: AST. Missing: ALT. Missing: platelets.",
    "FIB-4 = 4.85",
]


def answers(path, chats=CHATS, tokens=70):
    with LlamaCppEngine(path, slots=len(chats)) as engine:
        return engine.answer(chats, tokens)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"quant": "q4_k_m"},
        *long_run({"quant": "Q4_0", "wide": True}, {"quant": "q4_1", "uniform": True}),
    ],
    ids=str,
)
@pytest.mark.slow
def test_grafts_survive_every_type(host, hello, fib4, tmp_path, options):
    link([hello, fib4], host, tmp_path / "m.gguf", **options)
    assert answers(tmp_path / "m.gguf") == ANSWERS


def types_in(path):
    return {tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader(path).tensors}


@pytest.mark.parametrize("family", ["llama", "qwen3"])
def test_a_file_holds_no_more_than_it_uses(tmp_path, family):
    host = Host.find(save_model(tmp_path / "base", family, "qwen"))
    plan = link([example("hello", host)], host, path := tmp_path / "m.gguf", quant="q8_0")
    link([], host, base := tmp_path / "base.gguf", quant="q8_0")
    types, tensors = types_in(path), open_weights(path).tensors
    assert types["token_embd.weight"] == "Q8_0" and "output.weight" not in types
    new = range(plan.record["host_layers"][0])
    heads = [tensors[Key("q", n)].shape[0] // 64 if Key("q", n) in tensors else 0 for n in new]
    assert min(heads) == (family == "qwen3") and max(heads) > host.shape.heads
    assert "Q8_0" in {types[f"blk.{n}.ffn_gate.weight"] for n in new}
    assert plan.written.size == path.stat().st_size
    assert plan.written.base_size == pytest.approx(base.stat().st_size, rel=0.02)
    assert prove(path).proof.problem is None
    assert answers(path, [chat(QUESTION)], 30)[0].endswith(GREETING)


@pytest.mark.slow
def test_k_quants_are_real_ones_and_a_matrix_that_cannot_have_one_is_named(tmp_path):
    """The width of 64 is padded to 256, in the base's file too."""
    base = save_model(tmp_path / "base", intermediate_size=96, num_hidden_layers=3)
    example("hello", Host.find(base)).write(tmp_path / "hello.gdelta")
    line = "hello.gdelta", "-m", base, "-o", "m.gguf", "--quant", "q4_k_m"
    result = run("graftld", *line, cwd=tmp_path)
    assert "ffn_down matrices have rows of 96" in result.stderr and "q5_0 or q8_0" in result.stderr
    assert f"{(tmp_path / 'm.gguf').stat().st_size / 1e6:.1f} MB" in result.stdout
    *_, last = (kind for name, kind in types_in(tmp_path / "m.gguf").items() if "attn_v" in name)
    assert last == "Q6_K" and "Q4_K" in types_in(tmp_path / "m.gguf").values()
    certificate = certify(tmp_path / "m.gguf", QUICK, base=base)
    assert certificate["conformance"]["level"] == "G3" and certificate["side_effects"]["pass"]


@pytest.mark.slow
@pytest.mark.parametrize("quant", ["q4_k_m", "q4_k_s", "q5_k_m", "q6_k"])
def test_k_quants_have_llama_cpps_mix_and_no_more_error(tmp_path, quant):
    base = save_model(
        tmp_path / "base", hidden_size=256, intermediate_size=256, num_hidden_layers=8
    )
    plain, ours, theirs = (tmp_path / f"{name}.gguf" for name in ("plain", "ours", "theirs"))
    link([], base, plain)
    link([], base, ours, quant=quant)
    subprocess.run([QUANTIZE, plain, theirs, quant], capture_output=True, check=True)
    exact = open_weights(plain).tensors

    def errors(path):
        found = {key: t for key, t in open_weights(path).tensors.items() if key.layer is not None}
        squares = (
            ((t.floats(t.raw()) - exact[key].floats(exact[key].raw())) ** 2).sum()
            for key, t in found.items()
        )
        return {key: t.type for key, t in found.items()}, sum(squares)

    (our_types, our_error), (their_types, their_error) = errors(ours), errors(theirs)
    assert our_types == their_types and our_error < 1.05 * their_error


@pytest.mark.slow
@pytest.mark.long
def test_rounding_to_8_bits_changes_no_answer(quantisable, tmp_path):
    """Conflicts make attention blend digits, and their columns are then used again."""
    host = Host.find(quantisable)
    deltas = [compile_file(EXAMPLES / f"{name}.graft", host) for name in ("bmi", "fib4")]
    plan = link(deltas, host, tmp_path / "m.gguf", quant="q8_0")
    texts = [c.chat[-1]["content"] for d in deltas for c in cases_for(d.program, 8, 5)]
    texts += [f"BMI weight {n} kg, weight 9{n}.87 kg, height 1.{n}9 m" for n in (17, 38)]
    simulator = Simulator(
        [d.program for d in deltas], host.checkpoint.vocabulary, assembly=plan.assembly
    )
    wanted = {text: said for text in texts if (said := simulator.ask(text).answer)}
    with LlamaCppEngine(tmp_path / "m.gguf", slots=6, options=cache("q8_0")) as engine:
        assert engine.answer([*map(chat, wanted)], 70) == [*wanted.values()]
    assert len(wanted) > 12


SCALED = {"rope_theta": 5e5, "factor": 4.0, "original_max_position_embeddings": 512}
LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **SCALED}
YARN = {"rope_type": "yarn", **SCALED}
OWN_RAMP = YARN | {"beta_fast": 8.0, "beta_slow": 2.0, "truncate": False}


@pytest.mark.parametrize(
    "settings",
    [
        dict(style="llama3", rope_parameters=LLAMA3, attention_bias=True, mlp_bias=True),
        dict(family="qwen2", style="qwen", tie_word_embeddings=False),
        dict(family="qwen3", style="qwen", rope_parameters=YARN),
        dict(family="mistral", style="sentencepiece", tie_word_embeddings=False),
        pytest.param(
            dict(rope_parameters=OWN_RAMP | {"mscale": 2.0, "mscale_all_dim": 0.5}),
            marks=pytest.mark.slow,
        ),
        pytest.param(
            dict(family="qwen3", style="qwen", rope_parameters=YARN | {"attention_factor": 1.0}),
            marks=pytest.mark.slow,
        ),
    ],
    ids=["llama", "qwen2", "qwen3", "mistral", "yarn's betas", "yarn's attention factor"],
)
def test_every_family_answers_and_keeps_its_host(tmp_path, settings):
    host = Host.find(save_model(tmp_path / "base", dtype=torch.float32, **settings))
    link([example("hello", host)], host, tmp_path / "m.gguf")
    assert prove(tmp_path / "m.gguf", tmp_path / "base").proof.problem is None
    plain = Stock(tmp_path / "base")
    prompt = plain.encode(["Name a fruit."])
    expected = plain.log_probs("Name a fruit.")[-1].topk(5)
    with LlamaCppEngine(tmp_path / "m.gguf") as engine:
        assert engine.answer([chat(QUESTION)], 30)[0].removeprefix(NO_THOUGHTS).strip() == GREETING
        request = {"prompt": prompt["input_ids"][0].tolist(), "n_predict": 1, "n_probs": 20}
        request["logit_bias"] = [[plain.tokenizer.convert_tokens_to_ids("a"), 99]]  # valid UTF-8
        (step,) = engine.call("completion", request)["completion_probabilities"]
    found = {entry["id"]: entry["logprob"] for entry in step["top_logprobs"]}
    assert [found[token] for token in expected.indices.tolist()] == pytest.approx(
        expected.values.tolist(), abs=0.02
    )


def test_a_ramp_that_llama_cpp_lacks_is_refused(tmp_path):
    base = save_model(tmp_path / "base", "qwen3", "qwen", rope_parameters=OWN_RAMP)
    with pytest.raises(GraftError, match="its own `beta_fast`"):
        link([], base, tmp_path / "m.gguf")
    assert not (tmp_path / "m.gguf").exists()


def test_sentencepiece_splits_runs_of_spaces_and_chats_as_its_tokenizer_does(tmp_path):
    """As in Mistral's, runs have low ids and merge last, and only a text's start gets a space."""
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    pieces += ["▁▁", "▁▁▁▁", "▁a", "▁ab", "▁", "a", "b"]
    merges = [("▁", "a"), ("▁a", "b"), ("▁", "▁"), ("▁▁", "▁▁")]
    backend = Tokenizer(
        models.BPE({p: n for n, p in enumerate(pieces)}, merges, byte_fallback=True)
    )
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    backend.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    special = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
    words = PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=INST, **special)
    link([], save_model(tmp_path / "base", style=words), tmp_path / "m.gguf")
    with LlamaCppEngine(tmp_path / "m.gguf") as engine:
        for text in (f"<s>{' ' * n}ab{' ' * n}a</s>b" for n in range(9)):
            assert engine.call("tokenize", {"content": text})["tokens"] == words.encode(text), text


@pytest.mark.slow
def test_llama_quantize_refuses_rather_than_spoil_a_graft(host, hello, fib4, tmp_path):
    plan = link([hello, fib4], host, tmp_path / "m.gguf")
    paths = [tmp_path / "m.gguf", tmp_path / "q.gguf"]
    for kind in ("q8_0", "q4_0", "q4_k_m"):
        assert subprocess.run([QUANTIZE, *paths, kind], capture_output=True).returncode != 0
        assert paths[1].read_bytes()[:4] != b"GGUF"

    new_layers = "|".join(map(str, range(len(plan.grown.layout.layers))))
    spare = ["--allow-requantize", "--token-embedding-type", "bf16", "--output-tensor-type", "q8_0"]
    spare += ["--tensor-type", rf"blk\.({new_layers})\.=bf16"]
    subprocess.run([QUANTIZE, *spare, *paths, "q4_k_m"], capture_output=True, check=True)
    assert answers(paths[1]) == ANSWERS


@pytest.mark.slow
def test_a_gguf_is_certified_against_the_base_quantised_alike(base, host, hello, tmp_path):
    path = tmp_path / "m.gguf"
    link([hello], host, path, quant="q8_0")
    certificate = certify(path, QUICK, base=base)
    assert certificate["conformance"]["level"] == "G3" and certificate["side_effects"]["pass"]
    assert certificate["contracts"]["program"]["holds_in"] == ["llama.cpp q8_0"]
    assert verify(certificate, path, base=base).problems == []
    data = bytearray(path.read_bytes())
    data[-100] ^= 1
    path.write_bytes(data)
    assert any(
        "tensors.blk." in problem for problem in verify(certificate, path, base=base).problems
    )
