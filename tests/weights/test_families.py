"""Every supported family, from compile to undo, in stock transformers."""

import pytest
import torch
from helpers import FIB4, GREETING, QUESTION, Stock, assert_same_tensors, chat, example, max_kl
from tiny import save_model

from graftcore.errors import GraftError
from graftio.models.host import Host
from graftld.api import link


def rope(kind, **more):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 5e5, "factor": 4.0, **more}}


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
        head_dim=16,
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
    for dtype in ("auto", torch.float32, torch.bfloat16):
        assert Stock(tmp_path / "linked", dtype=dtype).ask(*chats) == [GREETING] * 3
    base, linked = (Stock(path, dtype=torch.float32) for path in (folder, tmp_path / "linked"))
    assert (
        max_kl(base, linked, "Who maintains this road? It is 12 km long, and full of holes.") < 1e-6
    )
    assert max_kl(base, linked, chat(QUESTION, GREETING, "And who else?"), last=6) < 1e-6
    link([], tmp_path / "linked", tmp_path / "undone", undo=["hello"])
    assert_same_tensors(tmp_path / "undone", folder)
    assert (tmp_path / "undone/config.json").read_bytes() == (folder / "config.json").read_bytes()


def test_a_formula_works_or_the_tokenizer_is_refused_by_name(model, tmp_path):
    if "<|eot_id|>" in model.checkpoint.vocabulary.tokenizer.get_vocab():
        with pytest.raises(GraftError, match=r"tokenizer of .*base groups digits"):
            example("fib4", model)
        return
    link([example("fib4", model)], model, tmp_path / "linked")
    assert Stock(tmp_path / "linked").ask(FIB4) == ["FIB-4 = 4.85"]


def test_an_answer_starts_after_an_empty_thinking_block(tmp_path):
    model = save_model(tmp_path / "base", "qwen3", "qwen")
    link([example("hello", model)], model, tmp_path / "linked")
    assert Stock(tmp_path / "linked").ask(QUESTION, template={"enable_thinking": False}) == [
        GREETING
    ]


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
