"""The three promises, in the number formats and engines that people use."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import (
    FIB4,
    FILLER,
    GREETING,
    QUESTION,
    Stock,
    cache,
    chat,
    compiled,
    long_run,
    max_kl,
    needs_llamacpp,
    source,
    tensors_in,
)
from imitation import ATTENTION_ERROR, add_up_in_parts
from tiny import ROOT

from graftcert.engines.llamacpp import LlamaCppEngine
from graftcore.errors import GraftError
from graftcore.interpreter import Interpreter
from graftcore.linear import channel
from graftld.api import link
from graftrt import envelope
from graftrt.assemble import assemble
from graftrt.speech.answers import TOO_LONG

LAVAPIPE = ROOT / ".llama.cpp/share/vulkan/icd.d/lvp_icd.x86_64.json"
OVERDRAFT = """inputs: {payment: {range: [0, 1000000000]}, balance: {range: [0, 1000000000]}}
let: {fee: 35 if payment > balance else 0}
say: '${fee:.2f} on {payment:.2f}'"""
ANSWERS = {
    QUESTION: GREETING,
    "sample: payment 1500, balance 900": "$35.00 on 1500.00",
    "sample: payment 777777, balance 777777": "$0.00 on 777777.00",
    "sample: balance 999,999,998.99, payment 999,999,999": "$35.00 on 999999999.00",
    "sample: payment 5, balance 7, payment 6": "No result. Ambiguous: payment.",
}
OFF_SCOPE = ["What is the capital of France?", "payment 1500, balance 900"]


@pytest.fixture(scope="module")
def deltas(host, hello):
    return [hello, compiled(source(OVERDRAFT), host)]


@pytest.fixture(scope="module")
def folder(host, deltas, tmp_path_factory):
    link(deltas, host, path := tmp_path_factory.mktemp("engines") / "linked")
    return path


@pytest.fixture(scope="module")
def gguf(host, deltas, folder):
    link(deltas, host, folder.with_suffix(".gguf"), quant="q8_0")
    return folder.with_suffix(".gguf")


@pytest.mark.parametrize("attention", ["sdpa", *long_run("eager")])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_a_padded_batch_in_every_type(folder, dtype, attention):
    linked = Stock(folder, dtype=dtype, attn_implementation=attention)
    assert linked.ask(*ANSWERS) == list(ANSWERS.values())


def test_the_model_keeps_its_type_and_new_weights_are_inside_the_envelope(base, folder):
    config, own = (json.loads((f / "config.json").read_text()) for f in (folder, base))
    assert config["dtype"] == own["dtype"] == "bfloat16"
    assert config["rope_theta"] == own["rope_parameters"]["rope_theta"]
    added = config["num_hidden_layers"] - own["num_hidden_layers"]
    for name, tensor in tensors_in(folder).items():
        if name.startswith(tuple(f"model.layers.{n}." for n in range(added))):
            assert envelope.is_inside(tensor.double().numpy()), name
    assert not any(envelope.is_inside(np.array([x])) for x in (257.0, 2.0**-15, 65536.0))


@pytest.mark.parametrize(
    ("part", "factor", "message"),
    [("down", 257, "cannot hold"), ("gate", 2**13, "too wide for float16")],
)
def test_rule_3_refuses_what_leaves_the_envelope(host, hello, part, factor, message):
    plan = link([hello], host, None)
    bank = plan.grown.layout.layers[-1].banks[0]
    bank.neurons[0] = replace(bank.neurons[0], **{part: channel("unfit") * factor})
    with pytest.raises(GraftError, match=rf"{message}.*\[rule 3"):
        for tensor in plan.tensors.values():
            tensor.load()


def test_a_long_phrase_is_relayed_at_full_strength(host):
    class Faint(Interpreter):
        checks_types = False

        def _attended(self, fetch, values):
            return values * (1 - ATTENTION_ERROR / 2)

    vocabulary = host.checkpoint.vocabulary
    delta = compiled(source("say: Yes", scope="{kind: keywords, any: [qzxjqzxjqzxj]}"), host)
    circuit = assemble(vocabulary, [delta.program]).circuit
    state = Faint(circuit).run(vocabulary.prompt(chat("So qzxjqzxjqzxj it is")))
    assert 0.8 < state["trigger"].max() < 0.99
    assert state["relay asked:0"][-1] == pytest.approx(1, abs=1e-9)


@pytest.mark.slow
def test_a_norm_that_is_a_few_ulp_off(base, host, fib4, tmp_path):
    link([fib4], host, tmp_path / "m")
    linked, noise = Stock(tmp_path / "m", dtype="float32"), torch.Generator().manual_seed(0)

    def nudged(module, inputs, output):
        return output * (
            1 + 2.0**-21 * (2 * torch.rand(*output.shape[:-1], 1, generator=noise) - 1)
        )

    for name, module in linked.model.named_modules():
        if name.endswith("norm"):
            module.register_forward_hook(nudged)
    assert linked.ask(FIB4) == ["FIB-4 = 4.85"]
    assert max_kl(Stock(base, dtype="float32"), linked, OFF_SCOPE[0]) < 1e-6


def test_sums_in_half_precision_are_noticed(base, folder):
    linked = Stock(folder, dtype="float32")

    def in_half(module, inputs, output):
        total = torch.zeros_like(output).half()
        for neuron in module.weight.any(dim=0).nonzero()[:, 0]:
            total += (inputs[0][..., neuron, None] * module.weight[:, neuron]).half()
        return total.float()

    linked.model.model.layers[0].mlp.down_proj.register_forward_hook(in_half)
    assert max_kl(Stock(base, dtype="float32"), linked, list(ANSWERS)[1]) < 1e-4


@pytest.fixture(scope="module")
def fib4_model(host, hello, fib4, tmp_path_factory):
    link([hello, fib4], host, path := tmp_path_factory.mktemp("engines") / "fib4")
    return path


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "parts", "dtype"),
    [("gate", 4, "bfloat16"), ("up", 2, "float16"), ("down", 2, "bfloat16")],
)
def test_a_formula_is_silent_if_an_mlp_adds_up_in_parts(fib4_model, kind, parts, dtype):
    linked = Stock(fib4_model, dtype=dtype)
    add_up_in_parts(linked.model, [kind], parts)
    # A token that the graft says has a probability of 1, and none of this host's comes near.
    assert linked.log_probs(FIB4)[-1].max() < -2
    assert linked.ask(QUESTION) == [GREETING]


@pytest.mark.slow
def test_attention_bears_sums_in_parts(fib4_model):
    linked = Stock(fib4_model)
    add_up_in_parts(linked.model, ["q", "k", "v", "o"], 8)
    assert linked.ask(FIB4) == ["FIB-4 = 4.85"]


@pytest.mark.slow
def test_an_answer_breaks_off_if_only_its_own_tokens_add_up_in_parts(folder):
    linked = Stock(folder)
    add_up_in_parts(linked.model, ["gate", "up", "down"], 3, after_prompt=True)
    (said,) = linked.ask(list(ANSWERS)[1])
    assert re.fullmatch(r"\$ ?[a-z]+", said)


@pytest.mark.slow
def test_inputs_are_read_from_far_back_and_only_in_this_turn(host, folder):
    linked, request = Stock(folder), "sample: payment 1500, balance 900"
    length = len(host.checkpoint.vocabulary.encode(FILLER))
    for count in (1, 2, 7, 950 // length):
        turns = chat("payment 7", "balance 8", f"balance 900 {FILLER * count} sample")
        assert linked.ask(turns) == ["No result. Missing: payment."]
    assert linked.ask(f"{request}. {FILLER * (950 // length)}") == [ANSWERS[request]]
    assert linked.ask(f"payment 99. {FILLER * (1100 // length)} {request}") == [TOO_LONG]


@needs_llamacpp
@pytest.mark.slow
def test_an_8_bit_cache(gguf):
    with LlamaCppEngine(gguf, options=cache("q8_0")) as engine:
        assert engine.answer([chat(text) for text in ANSWERS], 30) == list(ANSWERS.values())


@needs_llamacpp
@pytest.mark.parametrize(
    "types", [("q4_0", "q4_0"), ("q4_0", "f16"), ("f16", "q4_1"), ("q5_0",) * 2]
)
@pytest.mark.slow
def test_a_coarser_cache_leaves_everything_to_the_host(host, gguf, types):
    def likeliest(path):
        with LlamaCppEngine(path, options=cache(*types)) as engine:
            prompts = [host.checkpoint.vocabulary.prompt(chat(x)) for x in (*ANSWERS, *OFF_SCOPE)]
            valid = [[host.checkpoint.vocabulary.encode("a")[0], 999]]  # as UTF-8
            asking = {"n_predict": 1, "n_probs": 1, "logit_bias": valid}
            replies = [engine.call("completion", asking | {"prompt": p}) for p in prompts]
        return [r["completion_probabilities"][0]["top_logprobs"][0]["logprob"] for r in replies]

    link([], host, gguf.with_name("base.gguf"), quant="q8_0")
    # A token that the graft says has a probability of 1, and none of this host's comes near.
    ours, theirs = likeliest(gguf), likeliest(gguf.with_name("base.gguf"))
    assert max(ours) < -2 and ours == pytest.approx(theirs, abs=0.5)


@needs_llamacpp
@pytest.mark.slow
@pytest.mark.skipif(not LAVAPIPE.exists(), reason="`make llama.cpp` installs lavapipe on Linux")
def test_vulkan(gguf, monkeypatch):
    monkeypatch.setenv("VK_DRIVER_FILES", str(LAVAPIPE))
    monkeypatch.setenv("GGML_VK_VISIBLE_DEVICES", "0")
    options = ["--device", "Vulkan0", "-ngl", "999", "-fit", "off", "--no-warmup", "-c", "256"]
    request = list(ANSWERS)[1]
    with LlamaCppEngine(gguf, options=options) as engine:
        assert engine.answer([chat(request)], 30) == [ANSWERS[request]]
