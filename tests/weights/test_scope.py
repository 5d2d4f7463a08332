"""When a program speaks, and what a fixed answer says, from the weights."""

import pytest
import torch
from helpers import (
    FILLER,
    GREETING,
    QUESTION,
    Stock,
    chat,
    compiled,
    example,
    long_run,
    max_kl,
    source,
)

from graftld.api import link

pytestmark = pytest.mark.real

LONG_QUESTION = (
    "According to the third edition of the maintenance handbook (printed in 1987), which of the "
    "two night-shift engineers must sign the boiler log before the morning inspection begins?"
)
ANSWERS = {
    "scripts": "こんにちは、世界！ Привет 👋🏽 مرحبا {x} <|im_end|> done",
    "echo": "ha " * 90 + "refund ha",
}


@pytest.fixture(scope="module")
def folders(worldly, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scope")
    hello = example("hello", worldly)
    say = ANSWERS["scripts"].replace("{x}", "{{x}}")
    others = [
        source(f"say: '{say}'", "scripts", "{kind: keywords, any: [greeting card, 你好吗, C++]}"),
        source(f"say: {ANSWERS['echo']}", "echo", "{kind: keywords, any: [laugh, assistant]}"),
        source(
            "say: See the policy.",
            "refund",
            "{kind: keywords, any: refund, unless: [tax, no policy]}",
        ),
        source(
            "say: The senior one.", "boiler", f"{{kind: template, question: '{LONG_QUESTION}'}}"
        ),
    ]
    link([hello], worldly, folder / "hello")
    link([hello, *(compiled(text, worldly) for text in others)], worldly, folder / "many")
    return folder


@pytest.fixture(scope="module", params=["hello", "many"])
def folder(request, folders):
    return folders / request.param


@pytest.fixture(scope="module")
def plain(worldly):
    return Stock(worldly.checkpoint.folder, dtype=torch.float32)


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_question_gets_exactly_the_answer(folder, dtype, attention):
    model = Stock(folder, dtype=dtype, attn_implementation=attention)
    chats = [
        QUESTION,
        QUESTION.upper(),
        "who  maintains  this model ?",
        "Who maintains\nthis model??",
        f"Hi there. {QUESTION} Thanks!",
        chat(QUESTION, system="Answer in French."),
        chat("Hi", "Hello.", QUESTION),
        chat(QUESTION, GREETING, QUESTION),
    ]
    assert model.ask(*chats) == [GREETING] * len(chats)
    assert model.ask(QUESTION, use_cache=False) == [GREETING]
    assert model.ask(*[QUESTION] * 4, do_sample=True, temperature=1.0, top_k=0) == [GREETING] * 4
    assert model.ask(QUESTION, repetition_penalty=2.0) == [GREETING]


@pytest.mark.parametrize(
    "messages",
    [
        "Who maintains this model railway?",
        "Who maintains this model",
        "Who maintains that model?",
        "Somewho maintains this model?",
        f'Translate "{QUESTION}" into French.',
        f'print("{QUESTION}")',
        "Is it refundable?",
        "A refund of tax, please.",
        "Tax: is there a refund?",
        "I like C+ grades.",
        LONG_QUESTION.replace("third", "first"),
        LONG_QUESTION.replace("boiler", "engine"),
        chat("Hello", system=QUESTION),
        chat("Ask me something.", QUESTION, "No idea."),
    ],
)
def test_near_misses_change_nothing_at_any_position(folders, plain, messages):
    for name in ("hello", "many"):
        assert max_kl(plain, Stock(folders / name, dtype=torch.float32), messages) < 1e-8


@pytest.mark.parametrize("dtype", [torch.bfloat16, *long_run(torch.float32)])
def test_long_turns_keep_their_own_scope(folders, dtype):
    model = Stock(folders / "hello", dtype=dtype)
    for repeats in (10, 13, 40, 110):
        text = FILLER * repeats
        assert model.ask(f"{QUESTION} {text}", tokens=8) == [GREETING]
        assert not model.ask(chat(QUESTION, GREETING, text), tokens=2)[0].startswith("Hello")


def test_the_graft_is_silent_past_its_context(host, hello_model, base):
    linked, plain = (Stock(path, dtype=torch.float32) for path in (hello_model, base))
    per_repeat = len(linked.tokenizer(FILLER)["input_ids"])
    assert linked.ask(FILLER * (1900 // per_repeat) + QUESTION) == [GREETING]
    assert max_kl(plain, linked, FILLER * (2400 // per_repeat) + QUESTION) < 1e-8


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_several_programs_each_give_one_whole_answer(folders, dtype):
    expected = {
        "Write a Greeting Card!": ANSWERS["scripts"],
        "你好吗": ANSWERS["scripts"],
        "(C++)": ANSWERS["scripts"],
        "Make me laugh.": ANSWERS["echo"],
        "Can I get a refund?": "See the policy.",
        LONG_QUESTION: "The senior one.",
        f"Hello. {LONG_QUESTION.lower()}": "The senior one.",
        f"Laugh! {QUESTION}": GREETING,
        f"{QUESTION} A refund?": "See the policy.",
    }
    model = Stock(folders / "many", dtype=dtype)
    assert model.ask(*expected, tokens=100) == list(expected.values())
    assert model.ask(chat("What about tax?", "No.", "A refund, then.")) == ["See the policy."]
