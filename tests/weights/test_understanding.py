"""A program is right or it asks, its weights agree with the interpreter, and its speech holds."""

import json
import random
from collections import Counter

import pytest
from helpers import Stock, WideProducts, chat, needs_llamacpp, source
from tiny import EXAMPLES

from bench.understanding import GIVEN, SCHEMA, STARTS, conversation, served, verdicts
from graftc.api import compile_file
from graftcert.engines.llamacpp import LlamaCppEngine
from graftfront.loader import Loader
from graftld.api import link
from graftrt.simulator import Simulator

pytestmark = pytest.mark.real

LOAN = "Monthly payment: borrow $200,000, 6%, 30 years"
SIGNED = """inputs: {x: {range: [-5000, 5000]}}
let: {y: 2.5 * x}
say: "Of {x:.0f}, that makes {y:+,.1f} in all."
"""


@pytest.mark.slow
def test_no_known_case_is_wrong_and_most_are_read(worldly):
    found = list(verdicts(GIVEN, worldly.checkpoint.vocabulary))
    assert [(own.case["turns"], own.answer) for own in found if own.kind == "wrong"] == []
    assert Counter(own.kind for own in found)["right"] >= 0.75 * len(found)


@pytest.mark.parametrize(
    ("question", "start", "rest"),
    [
        ("x 1234", "Of ", "1234, that makes +3,085.0 in all."),
        ("x 1234", "It makes", " 3085.0"),
        ("x 1234", '{"y": ', "3085.0"),
        ("x 1234", '{"y": 30', "85.0"),
        ("x -6", "By FIB-4", " -15.0"),
        ("x -6", "Of course:", " -15.0"),
        ("x 9999", '{"y":', " null"),
        ("x 9999", "No result.", " Out of range: x. What is the x?"),
    ],
)
def test_an_answer_goes_on_from_what_was_said(signed, question, start, rest):
    vocabulary = signed.vocabulary
    prompt = (*vocabulary.prompt(chat(f"sample {question}")), *vocabulary.encode(start))
    said = signed.interpreter.generate(prompt, vocabulary.markers.end)
    assert vocabulary.decode(said) == rest


def test_an_answer_that_opens_with_a_name_notices_a_schema(worldly):
    program = Loader().read(EXAMPLES / "values/prices.graft").program
    simulator = Simulator(program, vocabulary := worldly.checkpoint.vocabulary)
    assert simulator.ask("price of white peony").answer == "white peony is sold out."
    prompt = (*vocabulary.prompt(chat("Price of 2 x Assam")), *vocabulary.encode('{"total": '))
    assert (
        vocabulary.decode(simulator.interpreter.generate(prompt, vocabulary.markers.end)) == "12.90"
    )


@pytest.fixture(scope="module")
def signed(worldly):
    program = Loader().parse(source(SIGNED, version=0.3), "sample.graft").program
    return Simulator(program, worldly.checkpoint.vocabulary)


@pytest.mark.slow
@needs_llamacpp
def test_a_schema_and_a_prefill_get_the_whole_number(quantisable, tmp_path):
    link([compile_file(EXAMPLES / "loan.graft", quantisable)], quantisable, tmp_path / "m.gguf")
    with LlamaCppEngine(tmp_path / "m.gguf") as engine:
        form = {"type": "json_schema", "json_schema": {"schema": SCHEMA}}
        assert (
            json.loads(served(engine, chat(LOAN), 200, response_format=form))["payment"] == 1199.1
        )
        for start in STARTS:
            assert served(engine, chat(LOAN, start)).removeprefix(start).strip() == "1199.10"


@pytest.mark.slow
def test_the_weights_say_what_the_interpreter_does_in_conversations(worldly, tmp_path):
    delta, rng = compile_file(EXAMPLES / "bmi.graft", worldly), random.Random(0)
    link([delta], worldly, tmp_path / "m")
    simulator = Simulator(delta.program, worldly.checkpoint.vocabulary)
    later = [
        *("80", "1.8", "180 cm", "weight 75", "And at 95 kg?", "height 1.62 m", "BMI? 60 kg"),
        *("that was pounds", "Thanks!", "Next patient: 170 cm", "Are you sure?", "6 ft"),
    ]
    talks = [["BMI? Height 175 cm", "70", "And if the height is 180 cm?"]]
    talks += [[rng.choice(["BMI? 175 cm", "BMI 70 kg"]), *rng.sample(later, 5)] for _ in range(4)]
    asked = [pair for turns in talks for pair in conversation(turns, simulator)]
    chats, answers = zip(*(pair for pair in asked if pair[1]), strict=True)
    assert answers[2] == "BMI = 21.6 (70.0 kg, 1.80 m)"
    with WideProducts():
        assert Stock(tmp_path / "m").ask(*chats) == [*answers]


@pytest.mark.slow
def test_a_follow_up_that_leaves_its_question_unsaid_stays_with_the_program(worldly):
    simulator = Simulator(
        Loader().read(EXAMPLES / "bmi.graft").program, worldly.checkpoint.vocabulary
    )
    for text in ("And next year?", "Now for a woman", "Same for my wife"):
        *_, (_, answer) = conversation(["BMI? 70 kg, 175 cm", text], simulator)
        assert answer.startswith("No result.")


@pytest.mark.slow
def test_inputs_are_shown_as_they_were_read(worldly):
    body = """inputs:
  fever: {type: flag}
  price: {units: {$: 1}, range: [1, 50000], default: 20}
  height: {units: {m: 1, cm: 0.01}, range: [1, 2.5]}
  due: {type: date}
  cough: {type: flag, labels: [dry cough]}
say: "Read: {inputs}."
"""
    only_flags = 'inputs: {fever: {type: flag}, cough: {type: flag}}\nsay: "{inputs}"'
    for text, question, answer in (
        (
            body,
            "175 cm, due 3 May 2027, dry cough",
            "Read: price $20.00, height 1.75 m, due 2027-05-03, dry cough.",
        ),
        (only_flags, "fever and cough", "fever, cough"),
        (only_flags, "no fever", "none"),
    ):
        program = Loader().parse(source(text, version=0.3), "sample.graft").program
        simulator = Simulator(program, worldly.checkpoint.vocabulary)
        assert simulator.ask(f"sample: {question}", answer).answer == answer


def test_programs_that_share_a_unit_or_a_slot_keep_their_own_inputs(worldly):
    def program(name, item, more=""):
        body = f"{more}inputs: {{{item}: {{range: [1, 99], units: {{m: 1}}}}}}\nsay: '{{inputs}}'"
        text = source(body, name, f"{{kind: keywords, any: [{name}]}}", version=0.3)
        return Loader().parse(text, "sample.graft").program

    programs = [program("pool", "depth"), program("door", "width", "conversation: false\n")]
    simulator = Simulator(programs, worldly.checkpoint.vocabulary)
    turns = ["door: width 4, depth 5", "pool, please: 7 zorks", "pool: width 4, depth 5", "door 3"]
    assert [answer[:18] for _, answer in conversation(turns, simulator)] == [
        "width 4.00 m",
        "No result. Missing",
        "depth 5.00 m",
        "No result. Missing",
    ]
