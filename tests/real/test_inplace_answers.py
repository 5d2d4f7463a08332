"""Fixed answers and opcodes on the trained weights of a real model."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import GREETING, QUESTION, RECITED, Stock, chat, max_kl, needs_llamacpp

from graftc.compiler import compile_source
from graftc.inplace import opcodes, patterns
from graftc.inplace.options import InPlace
from graftcert.engines.llamacpp import LlamaCppEngine
from graftcore.opcodes import Latest
from graftcore.surgery import Site, install
from graftfront.loader import Loader
from graftio.models.host import Host
from graftld.api import link

pytestmark = [pytest.mark.real, pytest.mark.slow]

WORDINGS = (QUESTION, "who maintains this model", "Who looks after this model?")
NEAR = ("Who maintains this road?", "Who made this model?")


@pytest.fixture(scope="module")
def real():
    return Host.find("smollm2-135m")


@pytest.fixture(scope="module")
def plain(real):
    return Stock(real.checkpoint.folder, dtype=torch.float32)


def compiled(real, questions, body):
    scope = f"{{kind: template, question: {list(questions)}}}"
    source = Loader().parse(f"graft: 0.3\nname: a\nscope: {scope}\n{body}", "a.graft")
    return compile_source(source, real, InPlace(trials=1))


@pytest.fixture(scope="module")
def hello(real):
    return compiled(real, WORDINGS, f"say: {GREETING}")


def test_hello_in_float32_and_bfloat16(real, plain, hello, tmp_path):
    link([hello], real, tmp_path / "m")
    linked, rounded = Stock(tmp_path / "m"), Stock(tmp_path / "m", dtype=torch.bfloat16)
    assert linked.model.num_parameters() == plain.model.num_parameters()
    assert linked.ask(*WORDINGS) == rounded.ask(*WORDINGS) == [GREETING] * len(WORDINGS)
    assert not any(said.startswith("Hello") for said in rounded.ask(*NEAR, tokens=2))
    assert max(max_kl(plain, linked, chat(text)) for text in NEAR) < 0.05
    assert max_kl(plain, linked, chat(QUESTION, GREETING, "Where is Peru?"), last=12) < 0.05


@needs_llamacpp
def test_hello_at_q8_0(real, hello, tmp_path):
    link([hello], real, tmp_path / "m.gguf", quant="q8_0")
    with LlamaCppEngine(tmp_path / "m.gguf") as engine:
        said = engine.answer([chat(text) for text in (*WORDINGS, *NEAR)], 12)
    assert [text == GREETING for text in said] == [True, True, True, False, False]


@pytest.mark.long
def test_the_neurons_that_are_taken_are_not_those_of_rare_words(real, plain, tmp_path):
    question = "Where do I report a bug in this assistant?"
    link([compiled(real, [question], "say: Write to the help desk.")], real, tmp_path / "m")
    linked = Stock(tmp_path / "m")
    assert linked.ask(question) == ["Write to the help desk."]
    for text in (
        "Why do doctors look at the anion gap?",
        "Does the Treaty of Tordesillas mention longitude?",
        "Compare mutexes, semaphores and spinlocks.",
    ):
        assert max_kl(plain, linked, chat(text)) < 0.05
    assert max_kl(plain, linked, chat(RECITED)) < 2


LAYER, TOKENS = 20, torch.arange(500, 524)[None]
KEYS, QUERIES = np.isin(range(24), [2, 5, 9, 16]), np.isin(range(24), [5, 8, 12, 18])


@pytest.fixture
def model(real):
    return Stock(real.checkpoint.folder, dtype=torch.float32).model.requires_grad_(False)


def edit(model, edits):
    for kind, index, mode, values in edits:
        place = Site("test", LAYER, kind, index, mode, values, values)
        matrix = model.get_parameter(place.tensor).data
        install(matrix, [replace(place, original=place.of(matrix).numpy().copy())])


@pytest.mark.parametrize("opcode", ["vtake", "vadd"])
@pytest.mark.parametrize(
    ("kernel", "shift", "fetched"),
    [(patterns.Alone(8), 3, [2, 5, 9, 0]), (Latest(8), 0, [5, 5, 9, 16])],
)
def test_a_switched_head_fetches_from_its_key(real, model, opcode, kernel, shift, fetched):
    """The flags and the value lie in directions that the host's own states leave free."""
    shape, block = real.shape, model.model.layers[LAYER]
    states = block.input_layernorm(model(TOKENS, output_hidden_states=True).hidden_states[LAYER])
    is_key, is_query, value, out = np.linalg.svd(states[0].numpy())[2][-4:]
    key = patterns.key_for(patterns.amplitudes(kernel, shape.frequencies, 256))
    query = patterns.query_for(key, kernel, shift, shape.frequencies, 256)
    carry = (shape, 4, 10, value, 1e8 * out)
    rotation = model.model.rotary_emb(states, torch.arange(24)[None])
    before = block.self_attn(states, rotation, None)[0]
    edit(
        model,
        opcodes.switch("k", 1, is_key, 300 * key) + opcodes.switch("q", 4, is_query, 300 * query),
    )
    assert torch.allclose(block.self_attn(states, rotation, None)[0], before, atol=0.01)
    edit(model, opcodes.vtake(*carry) if opcode == "vtake" else opcodes.vadd(*carry, 1e4))
    flags = np.outer(KEYS, is_key) + np.outer(QUERIES, is_query) + np.outer(KEYS * range(24), value)
    written = block.self_attn(states + torch.tensor(flags).float(), rotation, None)[0][0].numpy()
    assert np.allclose((written @ out / 1e8)[QUERIES], fetched, atol=0.05)


@pytest.mark.parametrize(
    ("take", "heads"), [(opcodes.head_take, [1]), (opcodes.group_kv, [3, 4, 5])]
)
def test_a_take_silences_its_heads_and_no_other(real, model, take, heads):
    shape, attention = real.shape, model.model.layers[LAYER].self_attn
    kept = torch.tensor([head not in heads for head in range(shape.heads)]).repeat_interleave(
        shape.head_dim
    )
    whole = model(TOKENS).logits
    with attention.o_proj.register_forward_pre_hook(lambda _, fetched: fetched[0] * kept):
        wanted = model(TOKENS).logits
    edit(model, take(shape, 1))
    assert torch.allclose(model(TOKENS).logits, wanted, atol=1e-3)
    assert not torch.allclose(whole, wanted, atol=0.1)
