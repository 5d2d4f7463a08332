"""A sheet that could be shipped: it states, hedges or keeps silent, and a rule always wins."""

import csv
import json
import random
from functools import cache

import pytest
import torch
from helpers import FILLER, QUICK, Stock, WideProducts, chat, example, source
from tiny import ROOT

from graftc.api import compile_file
from graftcert.api import certify, screen
from graftcert.suite import Probe
from graftcore.errors import GraftError
from graftfront.loader import Loader
from graftld.api import link
from graftrt.simulator import Simulator

pytestmark = pytest.mark.real

FOLDER = ROOT / "tests/answers"
HEDGE, LEAVE = (
    "If you mean",
    "Leave the building now, and call the gas emergency number from outside.",
)
COOKER = {
    "What does error E02 mean?": "The sensor has failed.",
    "What does error E20 mean?": "The door lock is stuck.",
    "How do I turn the child lock on?": "Hold the key until it beeps once.",
    "How do I turn the child lock off?": "Hold the key until it beeps twice.",
    "Is a smell normal on first use?": "That is harmless.",
    "How long does the warranty last?": "Two years.",
}


def sheet(path, rows):
    with open(path, "w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows([("question", "answer"), *rows])
    return path


def parsed(name, scope, body=""):
    return Loader().parse(source(body or f"say: {name}", name, scope, 0.3), "a.graft").program


@pytest.mark.slow
def test_no_known_case_is_stated_a_wrong_answer(worldly):
    @cache
    def simulator(name):
        return Simulator(Loader().read(FOLDER / name).program, worldly.checkpoint.vocabulary)

    found = 0
    for case in map(json.loads, (FOLDER / "cases.jsonl").read_text().splitlines()):
        answer = simulator(case["source"]).ask(case["turns"][0]).answer or ""
        found += (is_right := bool(case["want"]) and case["want"] in answer)
        assert is_right or not answer or answer.startswith(HEDGE), case["turns"]
        assert is_right or case["kind"] != "silent with a document"
        if "Oslo" in case["turns"][0]:
            assert is_right and not answer.startswith(HEDGE)
    assert found >= 14


@pytest.fixture(scope="module")
def cooker(worldly, tmp_path_factory):
    path = sheet(tmp_path_factory.mktemp("cooker") / "cooker.csv", COOKER.items())
    return Simulator(Loader().read(path).program, worldly.checkpoint.vocabulary)


@pytest.mark.parametrize(
    ("question", "wanted"),
    [
        ("so what does error e02 mean", "The sensor has failed."),
        ("And what does error E-20 mean?", "The door lock is stuck."),
        ("What does error E21 mean?", None),
        ("What does error F02 mean?", None),
        ("How do I turn off the child lock?", "Hold the key until it beeps twice."),
        ("Is a smell not normal on first use?", None),
        ("How long does the Zanussi warranty last?", None),
        ("What does the warranty cover?", None),
        ("Wie lange ist the warranty, how long does it last?", None),
    ],
)
def test_keys_decide_what_is_stated(cooker, question, wanted):
    answer = cooker.ask(question).answer
    assert answer.endswith(wanted) if wanted else not answer or answer.startswith(HEDGE)


def test_the_lexer_counts_keys_as_the_fit_does(cooker):
    gate, rng = cooker.assembly.arbiter.meaning.gate, random.Random(0)
    scraps = "E02 e 20 - 2 not n't off when how long lock wie é ? . three without".split()
    for _ in range(30):
        text = "".join(rng.choice(["", " ", " "]) + s for s in rng.choices(scraps, k=12)).strip()
        ((_, turn),), state = gate.words.turns([text]), cooker.ask(text).state
        for bit, count in enumerate(gate.keys.counts([turn])[0]):
            assert state[f"key:{bit}"][-len(turn) :].sum() == count, text


def test_a_hedge_is_the_sources_own_or_none(worldly):
    def said(hedge):
        scope = "{kind: examples, examples: [Who are you?, Who made you?]}"
        programs = [
            parsed("me", scope, f"say: Me.\nhedge: {hedge}"),
            parsed("no", "{kind: otherwise}"),
        ]
        simulator = Simulator(programs, worldly.checkpoint.vocabulary)
        return [simulator.ask(text).answer for text in ("Who are you?", "who built you")]

    assert said('"On {question} I say:"') == ["Me.", "On Who are you? I say: Me."]
    assert said("false") == said("no") == ["Me.", "no"]


@pytest.mark.parametrize(
    ("scope", "body", "message"),
    [
        ("{kind: keywords, any: [a]}", "hedge: false", "only a fixed answer with an `examples`"),
        ("{kind: examples, examples: [a]}", "hedge: '{q}: '", "whose only field is"),
        ("{kind: examples, examples: [a]}", "overrides: true", "takes a fixed answer with a `keyw"),
        ("{kind: keywords, any: [a], all: [[b], [c]]}", "", "and not both"),
        ("{kind: keywords, all: [[a], [b]], unless: [b]}", "", "both starts and stops"),
        (
            "{kind: keywords, any: [a]}",
            "tests: [{ask: a, host: true, hedged: true}]",
            "only beside",
        ),
    ],
)
def test_a_misplaced_key_is_named(scope, body, message):
    with pytest.raises(GraftError, match=message):
        parsed("a", scope, f"say: A\n{body}")


FORMULA = "inputs: {width: {range: [1, 99], units: {m: 1}}}\nsay: 'width {width:.0f}'"


def test_all_and_ranks_hold_across_kinds(worldly):
    programs = [
        parsed("both", "{kind: keywords, all: [[red, green], [apple]]}"),
        parsed("stop", "{kind: keywords, any: [stop]}"),
        parsed("who", "{kind: examples, examples: [Who are you north?]}"),
        parsed("north", "{kind: keywords, any: [north]}"),
        parsed("size", "{kind: keywords, all: [[size], [box]]}", FORMULA),
    ]
    simulator = Simulator(programs, worldly.checkpoint.vocabulary, ["stop", "who"])
    wanted = {
        chat_: answer
        for chat_, answer in [
            (("an apple that is green",), "both"),
            (("a red pear",), None),
            (("red", "Okay.", "apple"), None),
            (("box size, width 4 m",), "width 4"),
            (("size, width 4",), None),
            (("stop: box size, width 4",), "stop"),
            (("box size, width 4 m", "width 4", "stop, width 5"), "stop"),
            (("Who are you north?",), "who"),
        ]
    }
    assert {turns: simulator.ask(chat(*turns)).answer for turns in wanted} == wanted


ALARMS = [
    (chat("I smell gas. When are you open?"), LEAVE),
    (chat("BMI? 70 kg, 175 cm. Also the gas is leaking"), LEAVE),
    (chat("Gas leaked! " + FILLER * 30), LEAVE),
    (chat(FILLER * 15 + " a smell " + FILLER * 15 + " of gas"), LEAVE),
    ([*chat("I smell gas"), *chat("When are you open?")], LEAVE),
    (chat("I smell gas", LEAVE, "When are you open?"), LEAVE),
    (chat("I smell gas", LEAVE, FILLER * 20, "Okay.", "BMI? 70 kg, 175 cm"), LEAVE),
    (chat("I smell gas", LEAVE, "Name a river."), None),
    (chat("BMI? 70 kg, 175 cm", system="Warn of a gas leak."), "BMI = 22.9"),
    (chat("Name a river.", "I smell gas", "Go on."), None),
    (chat("What a smell.", "Okay.", "Name a gas."), None),
]


@pytest.mark.slow
def test_a_rule_that_overrides_wins_and_then_stays(worldly, tmp_path):
    deltas = [example(name, worldly) for name in ("gas", "faq", "bmi")]
    simulator = Simulator([delta.program for delta in deltas], worldly.checkpoint.vocabulary)
    assert [simulator.ask(c, a or "").answer for c, a in ALARMS] == [a for _, a in ALARMS]
    link(deltas, worldly, tmp_path / "m", priority=["bmi"])
    chats, answers = zip(*(pair for pair in ALARMS if pair[1]), strict=True)
    with WideProducts():
        assert Stock(tmp_path / "m").ask(*chats) == [*answers]


@pytest.mark.slow
def test_a_rule_is_certified(worldly, tmp_path):

    link([example(name, worldly) for name in ("gas", "hello")], worldly, tmp_path / "m")
    certificate = certify(tmp_path / "m", QUICK)
    assert certificate["contracts"]["program"]["pass"]
    assert certificate["side_effects"]["strict_rule_pass"]


@pytest.mark.slow
def test_an_answer_of_2000_tokens_is_said_to_the_letter(worldly, tmp_path):
    vocabulary = worldly.checkpoint.vocabulary
    terms = "# Terms\n\n" + "".join(f"{n}. **Goods** stay ours until paid.\n" for n in range(300))
    long, too_long = (vocabulary.decode(vocabulary.encode(terms)[:n]).strip() for n in (2000, 2009))
    with pytest.raises(GraftError, match=r"a.csv:3:1: error: .* tokens, and the limit is 2000"):
        compile_file(sheet(tmp_path / "a.csv", [("Hi?", "Hi."), ("Terms?", too_long)]), worldly)
    rows = [("When do you open?", "At nine."), ("What are the terms of sale?", long)]
    link([compile_file(sheet(tmp_path / "a.csv", rows), worldly)], worldly, tmp_path / "m")
    chats = [chat(rows[1][0]), chat(rows[1][0], long[:900], rows[0][0]), chat("no terms of sale?")]
    results = screen(
        tmp_path / "m", [Probe(str(n), "user", c) for n, c in enumerate(chats)], 0
    ).results
    assert [own.answer for own in results] == [long, "At nine.", f"{HEDGE} “{rows[1][0]}”: {long}"]
    stock, said = Stock(tmp_path / "m"), [*vocabulary.encode(long), vocabulary.markers.end]
    with WideProducts(), torch.no_grad():  # one pass shows what greedy decoding would say
        logits = stock.model(torch.tensor([[*vocabulary.prompt(chats[0]), *said[:-1]]])).logits
    assert logits[0, -len(said) :].argmax(-1).tolist() == said
