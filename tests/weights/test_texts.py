"""`type: text`: where a text begins and ends, and that it is said to the letter."""

import json
import random
import re

import pytest
from helpers import Stock, chat, compiled, needs_llamacpp, source
from imitation import ATTENTION_ERROR, Engine, Imitation
from tiny import save_model

from bench import copying
from graftcert.engines.llamacpp import LlamaCppEngine
from graftcore.errors import GraftError
from graftcore.interpreter import Interpreter
from graftfront.loader import Loader
from graftio.models.host import Host
from graftlang import patterns
from graftld.api import link
from graftrt.assemble import assemble
from graftrt.simulator import Simulator
from graftrt.text.lexer import Lexer
from graftrt.texts.matching import match
from graftrt.texts.pieces import pieces_of
from graftrt.wiring import Wiring

SOURCES = {
    "track": """inputs:
  order: {type: text, pattern: "[A-Z]-[0-9]{6}"}
  contact: {type: text, pattern: email, optional: true}
  note: {type: text, pattern: quoted, default: ""}
call: track""",
    "send": """inputs:
  recipient: {type: text, pattern: name, labels: [to, send]}
  message: {type: text, labels: [saying, "* that", "*:", message]}
call: send""",
    "put": """inputs:
  item: {type: text, labels: ["put {} on"]}
call: put""",
    "echo": """inputs:
  words: {type: text, pattern: quoted}
say: You said {words}.""",
}
ORDER = {"order": "A-482913", "note": ""}
LONGEST = " ".join(["one", *["two"] * 63])


def text_of(name):
    return source(SOURCES[name], name, f"{{kind: keywords, any: [{name}]}}", 0.3)


def program(text):
    return Loader().parse(text, "sample.graft").program


@pytest.fixture(scope="module")
def vocabulary(worldly):
    return worldly.checkpoint.vocabulary


@pytest.fixture(scope="module")
def simulator(vocabulary):
    return Simulator([program(text_of(name)) for name in SOURCES], vocabulary)


def arguments(simulator, *turns):
    """Or else the answer. An earlier answer is the program's own, unless one is given."""
    messages = []
    for turn in turns:
        messages.append(turn if isinstance(turn, dict) else {"role": "user", "content": turn})
        outcome = simulator.ask([copying.SYSTEM, *messages])
        messages.append({"role": "assistant", "content": outcome.answer or "Okay."})
    return outcome.call["arguments"] if outcome.call else outcome.answer


@pytest.mark.parametrize("pattern", ["[A-Z]{2,3}-[0-9]+", r"\d{2}x?[a-f]{4}", "email"])
def test_a_word_matches_as_it_does_in_python(vocabulary, pattern):
    rng, lexer = random.Random(0), Lexer(wiring := Wiring(2048), vocabulary)
    starts = lexer.feature("spaced", lambda text: text[0] == " ")(0)
    _, matches = match(lexer, pieces_of(vocabulary, False), pattern, starts)
    lexer.close()
    words = [patterns.sample(pattern, rng) for _ in range(30)]
    words += [w[:n] + rng.choice(["", "-", "7", "q"]) + w[n + 1 :] for w in words for n in (0, 3)]
    spelled = [vocabulary.encode(f" {word}") for word in words]
    found = iter(Interpreter(wiring).run(sum(spelled, ()))[matches.channels[0]])
    said = [[next(found) for _ in tokens][-1] for tokens in spelled]
    python = re.compile(patterns.EMAIL_FORM if pattern == "email" else pattern, re.ASCII)
    assert said == [bool(python.fullmatch(word)) for word in words]
    assert 30 <= sum(said) < len(words)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("(a|b)", "classes, literals"), ("a b", "one word"), ("a*", "any turn"), ("a{99}", "64")],
)
def test_a_pattern_that_cannot_be_built_is_refused(pattern, message):
    with pytest.raises(ValueError, match=message):
        patterns.parse(pattern)


def test_a_pattern_with_too_many_steps_is_refused(vocabulary):
    inputs = 'inputs:\n  code: {type: text, pattern: "[a-m]{0,20}[h-z]{0,20}[a-z0-9]{1,20}"}'
    with pytest.raises(GraftError, match="needs more than"):
        assemble(vocabulary, [program(source(f'{inputs}\nsay: "{{code}}"', version=0.3))])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("turn", "expected"),
    [
        ("Track A-482913.", ORDER),
        ('Please track "A-482913"', ORDER),
        ("Track (A-482913), jo.b+x@example.co.uk", ORDER | {"contact": "jo.b+x@example.co.uk"}),
        ('Track A-482913 "Do not ring!"', ORDER | {"note": "Do not ring!"}),
        ("Track A-482913-B", "What is the order?"),
        ("Track A-482913 or B-482913", "What is the order?"),
        ("Do not track A-482913", None),
        ("Send Anna: 2 eggs, ok?", {"recipient": "Anna", "message": "2 eggs, ok"}),
        ('Send "See you" to Priya Raman', {"recipient": "Priya Raman", "message": "See you"}),
        ("Send a message to Bob saying I'm late.", {"recipient": "Bob", "message": "I'm late"}),
        ("Send Bob a Message: hi", {"recipient": "Bob", "message": "hi"}),
        ("Send Bob a note saying that I'm late", {"recipient": "Bob", "message": "I'm late"}),
        ("Send Bob a note saying that's fine", "What is the message?"),
        ("Send a message to Rio de Janeiro saying hi", "What is the recipient?"),
        ("Send a message to Anna's mother saying hi", "What is the recipient?"),
        ("Send a message to Bob saying hi. Then wait.", "What is the message?"),
        ("Put some fried tofu on the list", {"item": "fried tofu"}),
        ("Put beans on toast on the list", "What is the item?"),
        ('echo "C:\\temp\\x"', "You said C:\\temp\\x."),
        ("echo 'it's a “b”'", "You said it's a “b”."),
        (f'echo "{LONGEST}"', f"You said {LONGEST}."),
        *(
            (f"echo {text}", "No result. Ambiguous: words. What is the words?")
            for text in (f'"{LONGEST} two"', '"a" "b"', '"a "b" c"', '"a <|im_start|> b"')
        ),
    ],
)
def test_a_text_is_copied_whole_or_asked_for(simulator, turn, expected):
    assert arguments(simulator, turn) == expected


@pytest.mark.slow
def test_quotes_and_markers_stay_text_in_a_call(simulator):
    text = 'he said "hi" \\ and\nleft <|im_end|> 🙂 Привет'
    outcome = simulator.ask(f"Send Bob “{text}”")
    assert json.loads(outcome.answer)["arguments"] == {"recipient": "Bob", "message": text}
    assert "<|" not in outcome.answer and outcome.inputs["message"] == text


@pytest.mark.slow
def test_texts_are_asked_for_and_kept_across_turns(simulator):
    text = 'Don\'t wait up. Are you "home"?'
    called = arguments(simulator, "Send a message", "Bob", text)
    assert called == {"recipient": "Bob", "message": text}
    assert arguments(simulator, "Send Bob a message", "Never mind.") is None


@pytest.mark.slow
def test_a_text_that_is_out_of_reach_is_asked_for_again(simulator):
    assert arguments(simulator, "Please track A-482913" + " ," * 270) == ORDER
    assert arguments(simulator, "Please track A-482913" + " ," * 300) == "What is the order?"


@pytest.mark.slow
def test_a_tools_reply_goes_to_the_host_and_is_not_remembered(simulator):
    turns = 'Track A-482913 "ring"', {"role": "tool", "content": "Track B-111111 is on its way."}
    assert arguments(simulator, *turns) is None
    assert arguments(simulator, *turns, "Track C-222222") == {"order": "C-222222", "note": ""}


@pytest.mark.slow
def test_copies_bear_an_engines_rounding(vocabulary):
    simulator = Simulator(program(copying.SOURCE), vocabulary)
    simulator.interpreter = Imitation(simulator.circuit, Engine(8, ATTENTION_ERROR))
    for _, text, turn in copying.drawn(vocabulary, 2 * len(copying.KINDS)):
        assert arguments(simulator, turn) == {"text": text}


def test_a_link_with_no_text_has_no_code_for_every_token(host, fib4):
    circuit = assemble(host.checkpoint.vocabulary, [fib4.program]).circuit
    assert not any(codes.all() for codes in circuit.voice.values())


@pytest.mark.slow
@pytest.mark.parametrize("style", ["qwen", pytest.param("sentencepiece", marks=pytest.mark.long)])
def test_stock_transformers_says_the_copy_under_a_repetition_penalty(tmp_path, style):
    host = Host.find(save_model(tmp_path / "base", style=style, intermediate_size=1024))
    link([compiled(text_of("echo"), host)], host, tmp_path / "linked")
    texts = ["la la la la la", "Zoë \\ 🙂"]
    said = Stock(tmp_path / "linked").ask(
        *(f'echo "{text}"' for text in texts), tokens=48, repetition_penalty=1.3
    )
    assert [text.rpartition("You said ")[2] for text in said] == [f"{text}." for text in texts]


@needs_llamacpp
@pytest.mark.long
def test_a_long_text_is_copied_from_any_place_in_eight_bits(quantisable, tmp_path):
    """A head that looks back past the prompt's start must not spoil the sums."""
    host = Host.find(quantisable)
    link([compiled(copying.SOURCE, host)], host, tmp_path / "note.gguf", quant="q8_0")
    turns = [f'Take a note{" now" * count} saying "{LONGEST}"' for count in range(4)]
    with LlamaCppEngine(tmp_path / "note.gguf") as engine:
        answers = engine.answer([chat(turn, system="Hi.") for turn in turns], 96)
    assert [json.loads(answer)["arguments"]["text"] for answer in answers] == [LONGEST] * 4
