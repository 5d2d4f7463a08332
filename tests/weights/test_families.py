"""Every supported family, from compile to undo, in stock transformers."""

import pytest
import torch
from helpers import (
    FIB4,
    GREETING,
    NO_THOUGHTS,
    QUESTION,
    QUICK,
    Stock,
    assert_same_tensors,
    chat,
    example,
    long_run,
    max_kl,
    source,
)
from tiny import FOLDING, save_model

from graftcert.api import certify
from graftcore.errors import GraftError
from graftfront.loader import Loader
from graftio.models.host import Host
from graftld.api import link
from graftrt.simulator import Simulator


def rope(kind, **more):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 5e5, "factor": 4.0, **more}}


BRIEF = {"enable_thinking": False}
OLD_LENGTH = {"original_max_position_embeddings": 512}
MODELS = {
    "llama, untied, with biases, sharded": dict(
        tie_word_embeddings=False, attention_bias=True, mlp_bias=True, shard="200KB"
    ),
    "llama 3": dict(
        style="llama3", **rope("llama3", low_freq_factor=1.0, high_freq_factor=4.0, **OLD_LENGTH)
    ),
    "llama, linear scaling, float16": dict(dtype=torch.float16, **rope("linear")),
    "llama, dynamic scaling, float32": dict(dtype=torch.float32, **rope("dynamic")),
    "llama, small heads": dict(
        head_dim=24,
        num_attention_heads=4,
        num_key_value_heads=2,
        rope_parameters={"rope_type": "default", "rope_theta": 1e4},
    ),
    "qwen2, sliding": dict(
        family="qwen2", style="qwen", use_sliding_window=True, sliding_window=8, max_window_layers=1
    ),
    "qwen3, yarn": dict(family="qwen3", style="qwen", head_dim=128, **rope("yarn", **OLD_LENGTH)),
    "ministral": dict(family="ministral", style="sentencepiece", sliding_window=128),
    "mistral, sliding": dict(
        family="mistral", style="sentencepiece", sliding_window=128, tie_word_embeddings=False
    ),
}


@pytest.fixture(scope="module", params=MODELS)
def model(request, tmp_path_factory):
    return Host.find(
        save_model(tmp_path_factory.mktemp("family") / "base", **MODELS[request.param])
    )


def test_hello_answers_changes_nothing_else_and_comes_out_again(model, tmp_path):
    folder = model.checkpoint.folder
    link([example("hello", model)], model, tmp_path / "linked")
    chats = [QUESTION, chat("Hi", "Hello.", QUESTION), chat(QUESTION, system="Be brief.")]
    for dtype in (torch.float16, torch.float32, torch.bfloat16):
        assert Stock(tmp_path / "linked", dtype=dtype).ask(*chats, template=BRIEF) == [GREETING] * 3
    base, linked = (Stock(path, dtype=torch.float32) for path in (folder, tmp_path / "linked"))
    assert (
        max_kl(base, linked, "Who maintains this road? It is 12 km long, and full of holes.") < 1e-6
    )
    assert max_kl(base, linked, chat(QUESTION, GREETING, "And who else?"), last=6) < 1e-6
    link([], tmp_path / "linked", tmp_path / "undone", undo=["hello"])
    assert_same_tensors(tmp_path / "undone", folder)
    assert (tmp_path / "undone/config.json").read_bytes() == (folder / "config.json").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("model", [*[*MODELS][1::2], *long_run(*[*MODELS][::2])], indirect=True)
def test_a_formula_works(model, tmp_path):
    link([example("fib4", model)], model, tmp_path / "linked")
    turns = FIB4, "FIB-4? Age 61, AST 80, ALT 45, platelets 150"  # the second ends in a number
    assert Stock(tmp_path / "linked").ask(*turns, template=BRIEF) == ["FIB-4 = 4.85"] * 2


def test_an_answer_comes_after_an_empty_thinking_block(tmp_path):
    model = save_model(tmp_path / "base", "qwen3", "qwen")
    link([example("hello", model)], model, tmp_path / "linked")
    linked = Stock(tmp_path / "linked")
    prompt = linked.encode([QUESTION])
    said = linked.model.generate(**prompt, max_new_tokens=30)[0, prompt["input_ids"].shape[1] :]
    assert linked.tokenizer.decode(said) == f"{NO_THOUGHTS}{GREETING}<|im_end|>"
    assert linked.ask(QUESTION, template=BRIEF) == [GREETING]
    assert certify(tmp_path / "linked", QUICK)["contracts"]["program"]["pass"]


def test_a_qwen2_is_written_as_a_llama_unless_its_tokens_would_change(tmp_path):
    base = save_model(tmp_path / "base", "qwen2", "qwen")
    for kind in ("qwen2", "llama"):
        link([example("hello", base)], base, tmp_path / kind)
        linked, plain = (Stock(path, dtype="float32") for path in (tmp_path / kind, base))
        assert linked.model.config.model_type == kind
        assert linked.ask(QUESTION, template=BRIEF) == [GREETING]
        assert max_kl(plain, linked, "Is e\u0301 an accent, or 1234?") < 1e-6
        if kind == "qwen2":
            plain.tokenizer.save_pretrained(base)  # as its makers do
    link([], tmp_path / "llama", tmp_path / "undone", undo=["hello"])
    assert_same_tensors(tmp_path / "undone", base)
    assert certify(tmp_path / "llama", QUICK)["conformance"]["level"] == "G3"


def simulated(text, base):
    program = Loader().parse(text, "sample.graft").program
    return Simulator(program, Host.find(base).checkpoint.vocabulary)


def test_a_system_prompt_inside_the_users_turn_sets_nothing_off(tmp_path):
    base = save_model(tmp_path / "base", "mistral", "sentencepiece")
    (base / "chat_template.jinja").write_text(FOLDING)
    link([example("hello", base)], base, tmp_path / "linked")
    linked, plain = Stock(tmp_path / "linked", dtype="float32"), Stock(base, dtype="float32")
    assert linked.ask(QUESTION, chat(QUESTION, system="Be brief.")) == [GREETING] * 2
    for system in (QUESTION, f"{QUESTION} Say so."):
        assert max_kl(plain, linked, chat("Hi", system=system)) < 1e-8


def test_digits_in_groups_of_three_are_read(tmp_path):
    base = save_model(tmp_path, style="llama3")
    simulator = simulated(source("inputs: {x: {range: [-1e8, 1e8]}}\nsay: '{x:.3f}'"), base)
    assert len(simulator.vocabulary.encode(" 1234567")) == 4
    for text in "0 7 61 150 007 1234 12345.6 1,234,567.891 -1000000 .062 99999999.999".split():
        assert simulator.ask(f"sample x {text}").answer == f"{float(text.replace(',', '')):.3f}"
    for text in "1234,567 0,150 1.2.3 1.12345678".split():
        assert simulator.ask(f"sample x {text}").faults == {"x": "ambiguous"}


def test_other_groups_of_digits_are_refused_by_name(tmp_path):
    with pytest.raises(GraftError, match=r"tokenizer of .* groups digits, but not those of"):
        example("fib4", save_model(tmp_path, style="some groups"))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / "chat_template.jinja").unlink(), "has no chat template"),
        (lambda f: (f / "model.safetensors").rename(f / "pytorch_model.bin"), "never unpickles"),
        (lambda f: (f / "model.safetensors").write_bytes(b"x" * 99), "cut off or damaged"),
        (lambda f: (f / "config.json").write_text("{"), "not valid JSON"),
        (lambda f: (f / "tokenizer.json").write_text("{}"), "cannot load the tokenizer"),
    ],
)
def test_a_broken_model_is_one_error(tmp_path, damage, message):
    damage(save_model(tmp_path))
    with pytest.raises(GraftError, match=message):
        example("hello", tmp_path)
