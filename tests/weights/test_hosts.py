"""Families that are no Llama with other sizes: from compile to certificate and undo."""

import json

import gguf
import pytest
import torch
from helpers import (
    FIB4,
    GREETING,
    QUESTION,
    QUICK,
    Stock,
    assert_same_tensors,
    chat,
    example,
    max_kl,
    needs_llamacpp,
    tensors_in,
)
from safetensors.torch import save_file
from teaching import random_overlay
from tiny import FAMILIES, save_family, save_model, source_path
from transformers import AutoTokenizer

from engraft import api as engraft
from graftc.api import compile_file
from graftc.inplace.options import InPlace
from graftcert.api import certify
from graftcert.engines.llamacpp import LlamaCppEngine
from graftcert.proof.weights import open_weights
from graftcert.proving import prove
from graftcore.errors import GraftError
from graftio.inference.generation import load_model
from graftio.inference.prefix_tree import PrefixTree
from graftio.models.host import Host
from graftld.api import link
from graftld.grow import grown, scales
from graftrt.text.lexer import digits_per_token

BRIEF = {"enable_thinking": False}
OFF_SCOPE = "Who maintains this road? It is 12 km long, and full of holes."
IN_LLAMA_CPP = ("smollm3", "gemma3_text", "phi3")
ONE_TABLE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "partial_rotary_factor": 0.75,
    **dict.fromkeys(("short_factor", "long_factor"), [1 + n / 20 for n in range(24)]),
}
PHI_4_MINI = dict(
    num_key_value_heads=2,
    tie_word_embeddings=True,
    original_max_position_embeddings=512,
    rope_parameters=ONE_TABLE,
)


SLOWED = {"full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6}}
GEMMA_4B = dict(
    sliding_window=128, rope_parameters=FAMILIES["gemma3_text"]["rope_parameters"] | SLOWED
)
VARIANTS = {"phi-4-mini": ("phi3", PHI_4_MINI), "gemma-3-4b": ("gemma3_text", GEMMA_4B)}


@pytest.fixture(scope="module", params=[*FAMILIES, *VARIANTS])
def model(request, tmp_path_factory):
    family, more = VARIANTS.get(request.param, (request.param, {}))
    return Host.find(save_family(tmp_path_factory.mktemp("family") / "base", family, **more))


def test_hello_answers_changes_nothing_else_and_comes_out_again(model, tmp_path):
    folder, linked = model.checkpoint.folder, tmp_path / "linked"
    plan = link([example("hello", model)], model, linked)
    for dtype in plan.record["dtypes"]:
        said = Stock(linked, dtype=dtype).ask(QUESTION, chat("Hi", "Hi.", QUESTION), template=BRIEF)
        assert said == [GREETING] * 2
    assert max_kl(*(Stock(path, dtype="float32") for path in (folder, linked)), OFF_SCOPE) < 1e-6
    assert prove(linked, folder).proof.problem is None
    link([], linked, tmp_path / "undone", undo=["hello"])
    assert_same_tensors(tmp_path / "undone", folder)
    assert (tmp_path / "undone/config.json").read_bytes() == (folder / "config.json").read_bytes()


@pytest.mark.slow
@pytest.mark.long
def test_a_formula_works(model, tmp_path):
    link([example("fib4", model)], model, tmp_path / "linked")
    assert Stock(tmp_path / "linked").ask(FIB4, template=BRIEF) == ["FIB-4 = 4.85"]


@pytest.mark.slow
def test_it_is_certified(model, tmp_path):
    link([example("hello", model)], model, tmp_path / "linked")
    certificate = certify(tmp_path / "linked", QUICK, base=model.checkpoint.folder)
    assert certificate["conformance"]["level"] == "G3" and not certificate["doubts"]
    assert certificate["side_effects"]["pass"] and certificate["contracts"]["program"]["pass"]


def with_facts(model):
    teacher = engraft.open_host(model.checkpoint.path)
    overlay = random_overlay(teacher, ["Ada Quill"])
    return overlay, engraft.bake(overlay, "facts", teacher)


@pytest.mark.slow
def test_baked_facts_do_what_their_overlay_does(model, tmp_path):
    (overlay, facts), folder = with_facts(model), model.checkpoint.folder
    link([facts], model, tmp_path / "linked")
    plain, linked = (Stock(path, dtype="float32") for path in (folder, tmp_path / "linked"))
    assert max_kl(plain, linked, "Who is Ada Quill?") > 1e-3
    with engraft.apply(plain.model, overlay):
        assert max_kl(plain, linked, "Who is Ada Quill?") < 1e-5
    assert prove(tmp_path / "linked", folder).proof.problem is None


def test_a_tree_of_prompts_is_run_as_each_would_be(model):
    loaded, texts = load_model(model.checkpoint.folder), [(*range(5, 20), n, 7) for n in (3, 4)]
    tree, layers = PrefixTree(loaded, texts), range(model.shape.layers)
    embedded = tree.embed()
    first = tree.keep(layers, range(6), embedded[:6])
    rest = tree.run(layers, range(6, len(embedded)), embedded[6:])
    states = loaded.model.norm(torch.cat([first, rest]))
    for text in texts:
        wanted = loaded.model(torch.tensor([text])).last_hidden_state[0]
        assert torch.allclose(states[tree.paths[text]], wanted, atol=1e-3)


@needs_llamacpp
@pytest.mark.slow
def test_in_llama_cpp_it_answers_or_is_refused_by_name(model, tmp_path):
    deltas, path = [example("hello", model), with_facts(model)[1]], tmp_path / "m.gguf"
    if model.shape.family.name not in IN_LLAMA_CPP:
        with pytest.raises(GraftError, match=r"cannot be written as GGUF: .*(dense|linear)"):
            link(deltas, model, path)
        return
    link(deltas, model, path, quant="q8_0")
    link([], model, base := tmp_path / "base.gguf")
    assert prove(path, model.checkpoint.folder).proof.problem is None
    tokens = list(model.checkpoint.vocabulary.prompt(chat(OFF_SCOPE)))
    wanted = load_model(model.checkpoint.folder)(torch.tensor([tokens])).logits[0, -1].softmax(0)
    for file, error in ((base, 0.05), (path, 0.25)):
        with LlamaCppEngine(file) as engine:
            request = {"prompt": tokens, "n_predict": 1, "n_probs": 5, "temperature": 0}
            top = engine.call("completion", request)["completion_probabilities"][0]["top_logprobs"]
            assert all(abs(own["logprob"] - wanted[own["id"]].log()) < error for own in top)
            assert engine.answer([chat(QUESTION)], 20)[0].endswith(GREETING) == (file == path)


@needs_llamacpp
@pytest.mark.slow
@pytest.mark.parametrize(("uniform", "architecture"), [(False, "deci"), (True, "smollm3")])
def test_smollm3_is_certified_in_both_architectures(tmp_path, uniform, architecture):
    base, path = save_family(tmp_path / "base", "smollm3"), tmp_path / "m.gguf"
    link([example("hello", base)], base, path, quant="q8_0", uniform=uniform)
    assert open_weights(path).architecture.name == architecture
    certificate = certify(path, QUICK, base=base)
    assert certificate["conformance"]["level"] == "G3" and not certificate["doubts"]
    assert certificate["side_effects"]["pass"] and certificate["contracts"]["program"]["pass"]
    if uniform:
        tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(path, "r+").tensors}
        block = tensors["blk.3.attn_output.weight"].data[-1]
        block[:2] = 1
        assert "layer 3 attends" in prove(path, base).proof.problem
        block[:2] = 0
    config = json.loads((base / "config.json").read_text())
    (base / "config.json").write_text(json.dumps(config | {"no_rope_layers": [1, 0, 1, 0]}))
    assert prove(path, base).proof.problem


@pytest.mark.parametrize(
    ("family", "wrapper", "prefix"),
    [
        ("gemma3_text", "gemma3", "language_model.model."),
        ("qwen3_5_text", "qwen3_5", "model.language_model."),
    ],
)
@pytest.mark.slow
def test_of_a_model_that_sees_images_the_text_model_is_linked(tmp_path, family, wrapper, prefix):
    text, whole = (save_family(tmp_path / name, family) for name in ("text", "whole"))
    tensors = {name.replace("model.", prefix, 1): t for name, t in tensors_in(text).items()}
    tensors |= {"model.visual.patch.weight": torch.ones(2, 2, 2, 2), "mtp.fc.weight": torch.ones(2)}
    save_file(tensors, whole / "model.safetensors")
    config = {"model_type": wrapper, "text_config": json.loads((text / "config.json").read_text())}
    (whole / "config.json").write_text(json.dumps(config))
    link([example("hello", whole)], whole, tmp_path / "linked")
    assert Stock(tmp_path / "linked").ask(QUESTION, template=BRIEF) == [GREETING]
    assert prove(tmp_path / "linked", whole).proof.problem is None
    link([], tmp_path / "linked", tmp_path / "undone", undo=["hello"])
    assert_same_tensors(tmp_path / "undone", text)
    config["text_config"] = json.loads((tmp_path / "linked/config.json").read_text())
    (tmp_path / "linked/config.json").write_text(json.dumps(config))
    assert "more than a text model" in prove(tmp_path / "linked", whole).proof.problem


@pytest.mark.parametrize(
    ("family", "key", "value"),
    [
        ("smollm3", "no_rope_layers", lambda old: [1] * len(old)),
        ("gemma3_text", "layer_types", lambda old: old[::-1]),
        ("gemma3_text", "rms_norm_eps", lambda old: old * 1.02),
        ("qwen3_moe", "mlp_only_layers", lambda old: old[1:]),
        ("qwen3_5_text", "linear_conv_kernel_dim", lambda old: old + 1),
    ],
)
@pytest.mark.slow
def test_the_proof_reads_each_familys_own_settings(tmp_path, family, key, value):
    base = save_family(tmp_path / "base", family)
    link([example("hello", base)], base, tmp_path / "linked")
    config = json.loads((path := tmp_path / "linked/config.json").read_text())
    path.write_text(json.dumps(config | {key: value(config[key])}))
    assert f"config.json: {key} is" in prove(tmp_path / "linked", base).proof.problem


@pytest.mark.parametrize(
    ("family", "name", "place"),
    [
        ("gemma3_text", "0.input_layernorm", 0),
        ("gemma3_text", "{}.post_feedforward_layernorm", 0),
        ("phi3", "{}.self_attn.qkv_proj", (-1, 0)),
        ("qwen3_moe", "{}.mlp.gate", (0, -1)),
        ("qwen3_moe", "{}.mlp.experts.3.down_proj", (-1, 0)),
        ("qwen3_5_text", "{}.linear_attn.in_proj_z", (0, -1)),
        ("qwen3_5_text", "0.self_attn.q_proj", (128, -1)),
    ],
)
@pytest.mark.slow
def test_the_proof_reads_each_familys_own_tensors(tmp_path, family, name, place):
    base, linked = save_family(tmp_path / "base", family), tmp_path / "linked"
    first = link([example("hello", base)], base, linked).record["host_layers"][0]
    tensors, name = tensors_in(linked), f"model.layers.{name.format(first)}.weight"
    tensors = {key: tensor.clone() for key, tensor in tensors.items()}
    tensors[name][place] += 1
    save_file(tensors, linked / "model.safetensors")
    assert prove(linked, base).proof.problem.startswith(name)


@pytest.mark.parametrize(
    ("family", "settings", "message"),
    [
        ("gemma3_text", {"final_logit_softcapping": 30.0}, "sets `final_logit_softcapping`"),
        (
            "phi3",
            PHI_4_MINI | {"rope_parameters": ONE_TABLE | {"long_factor": [2.0] * 24}},
            "uses LongRoPE",
        ),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(tmp_path, family, settings, message):
    with pytest.raises(GraftError, match=message):
        link([example("hello", base := save_family(tmp_path, family, **settings))], base, None)


@pytest.mark.slow
def test_a_gemma_that_was_saved_in_float16_is_not_loaded_in_it(tmp_path):
    base = save_family(tmp_path / "base", "gemma3_text", dtype=torch.float16)
    link([example("hello", base)], base, tmp_path / "linked")
    assert Stock(tmp_path / "linked").ask(QUESTION) == [GREETING]


def test_placeholders_are_no_numbers_and_added_line_breaks_are_text(tmp_path):
    path = save_family(tmp_path, "gemma3_text") / "tokenizer.json"
    spec = json.loads(path.read_text())
    pieces = spec["model"]["vocab"]
    pieces |= {"<unused0>": len(pieces), "[PAD2001]": len(pieces) + 1}
    path.write_text(json.dumps(spec))
    words = AutoTokenizer.from_pretrained(tmp_path)
    words.add_tokens(["\n\n"])
    words.save_pretrained(tmp_path)
    vocabulary = Host.find(tmp_path).checkpoint.vocabulary
    assert digits_per_token(vocabulary) == 1
    assert vocabulary.classes[vocabulary.encode("\n\n")[-1]] == "\n"


def test_in_place_is_refused_for_these(model):
    with pytest.raises(GraftError, match="in place, graft cannot edit a"):
        compile_file(source_path("hello"), model, inplace=InPlace())


def with_growth(folder, factor):
    """A host whose last layer adds so much more to the residual stream."""
    tensors = {
        name: t.clone() for name, t in tensors_in(save_model(folder, hidden_size=1024)).items()
    }
    for name in (name for name in tensors if name.endswith(("down_proj.weight", "o_proj.weight"))):
        tensors[name] *= factor
    save_file(tensors, folder / "model.safetensors")
    return folder


@pytest.mark.parametrize("factor", [0, 16])
@pytest.mark.slow
def test_the_voice_is_set_by_how_much_the_hosts_state_grows(tmp_path, factor):
    base = with_growth(tmp_path / "base", factor)
    link([example("hello", base)], base, tmp_path / "linked")
    linked = Stock(tmp_path / "linked", dtype="float32")
    assert 128 < linked.model(**linked.encode([QUESTION])).logits[0, -1].max() < 8192


def test_a_link_that_the_host_would_drown_is_not_written(tmp_path):
    base = with_growth(tmp_path / "base", 2**14)
    with pytest.raises(GraftError, match=r"on the weights of base, `hello` says '.*', not 'Hello"):
        link([example("hello", base)], base, tmp_path / "linked")
    assert not (tmp_path / "linked").exists()


def test_a_link_that_would_change_the_host_is_not_written(host, hello, tmp_path, monkeypatch):
    monkeypatch.setattr(grown, "sqrt", lambda x: 1 if x < 1 else x**0.5)  # norms stay as they are
    with pytest.raises(GraftError, match="would change what base says by itself"):
        link([hello], host, tmp_path / "linked")


def test_most_widths_have_a_factor_for_the_embedding():
    found = [scales.embedding_factor(width) for width in range(1024, 6000, 64)]
    assert found[0] == 1 and sum(factor is not None for factor in found) > len(found) / 2
