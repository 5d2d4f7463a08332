"""Fixed answers and opcodes on the trained weights of a real model."""

import pytest
import torch
from helpers import GREETING, QUESTION, Stock, chat, max_kl, needs_llamacpp

from graftc.api import compile_source
from graftc.front.loader import Loader
from graftc.inplace import opcodes
from graftc.inplace.options import InPlace
from graftcert.engines.llamacpp import LlamaCppEngine
from graftcore.surgery import Site, install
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


def compiled(real, questions, body, version=0.3):
    scope = f"{{kind: template, question: {list(questions)}}}"
    source = Loader().parse(f"graft: {version}\nname: a\nscope: {scope}\n{body}", "a.graft")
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


# One head fetches the mark from two tokens back, and one the latest within eight.
CIRCUIT = """
instructions:
  - {id: at, op: step, at: {layer: 28}, gate: 'text("@")', writes: [mark]}
  - {id: hash, op: step, at: {layer: 28}, gate: 'text("#", "@ x #", "@ x y z #")', writes: [ask]}
  - {id: k0, op: keyswitch, at: {layer: 29, group: 0}, reads: [mark]}
  - {id: q0, op: qswitch, at: {layer: 29, head: 1}, reads: [ask], params: {offset: 2}}
  - {id: v0, op: vtake, at: {layer: 29, head: 1}, reads: [mark], writes: [close]}
  - {id: k1, op: keyswitch, at: {layer: 29, group: 2}, reads: [mark]}
  - {id: q1, op: qswitch, at: {layer: 29, head: 7}, reads: [ask], params: {reach: 8}}
  - {id: v1, op: vadd, at: {layer: 29, head: 7}, reads: [mark], writes: [within]}
  - {id: both, op: step, gate: close AND within, writes: [output], params: {token: Z}}
"""


def test_switches_and_values_carry_a_flag_through_trained_heads(real, plain, tmp_path):
    link([compiled(real, ["Hi?"], CIRCUIT, 0.1)], real, tmp_path / "m")
    linked = Stock(tmp_path / "m")
    for text, is_said in (
        ("Send it @ x #", True),
        ("Send it @ x y z #", False),
        ("See x #", False),
    ):
        logits = linked.model(**linked.tokenizer(text, return_tensors="pt")).logits
        assert (linked.tokenizer.decode(logits[0, -1].argmax()) == "Z") == is_said
    assert max_kl(plain, linked, chat("Where is Peru?")) < 0.5


@pytest.mark.parametrize(
    ("take", "heads"), [(opcodes.head_take, [1]), (opcodes.group_kv, [3, 4, 5])]
)
def test_a_take_silences_its_heads_and_no_other(real, take, heads):
    model, shape = (
        Stock(real.checkpoint.folder, dtype=torch.float32).model.requires_grad_(False),
        real.shape,
    )
    tokens, attention = torch.arange(500, 520)[None], model.model.layers[20].self_attn
    kept = torch.tensor([head not in heads for head in range(shape.heads)]).repeat_interleave(
        shape.head_dim
    )
    whole = model(tokens).logits
    with attention.o_proj.register_forward_pre_hook(lambda _, fetched: fetched[0] * kept):
        wanted = model(tokens).logits
    for kind, index, mode, values in take(shape, 1):
        site = Site("take", 20, kind, index, mode, values, values)
        install(model.get_parameter(site.tensor).data, [site])
    assert torch.allclose(model(tokens).logits, wanted, atol=1e-3)
    assert not torch.allclose(whole, wanted, atol=0.1)
