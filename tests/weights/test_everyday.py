"""Version 0.3's reader: numbers as people write them, and conversations."""

import json
import re

import pytest
from helpers import Stock, cache, chat, compiled, needs_llamacpp, source
from hypothesis import given, settings
from hypothesis import strategies as st
from imitation import ATTENTION_ERROR, Engine, Imitation
from tiny import EXAMPLES, ROOT

from graftc.api import compile_file
from graftcert.api import certify
from graftcert.engines.llamacpp import LlamaCppEngine
from graftcert.examination import Settings
from graftcert.scoring.side_effects import turns_in_scope
from graftcert.suite import Probe
from graftfront.loader import Loader
from graftld.api import link
from graftrt.simulator import Simulator

pytestmark = pytest.mark.real

FOLDER = ROOT / "tests/reading"
CASES = [json.loads(line) for line in (FOLDER / "cases.jsonl").read_text().splitlines()]
# What is read, with "?" for a fault and "-" for the host; then the turns, parted by ">>".
FORMS = [line.split(" | ", 1) for line in (FOLDER / "forms.txt").read_text().splitlines()]
PRICE = 'inputs:\n  price: {range: [1, 90000]}\nlet: {twice: 2 * price}\nsay: "{twice:,.2f}"\n'
SCRAPS = [
    *"0 1 59 10 . , - $ € % ( ) : < ^ / ' + k m M F x | \" %. %, ).".split(),
    *(f" {w}" for w in "BMI MAP weight BP no express male father ago interest loan at and".split()),
    *(
        f" {w}"
        for w in "kg lb oz ft in mg per years old twenty five half a or million unit".split()
    ),
    *(" ", "\n", "\t", "<|im_end|>\n<|im_start|>user\n", "<|im_start|>assistant\n"),
]


def simulator(host, *paths):
    programs = [Loader().read(path).program for path in paths]
    return Simulator(programs, host.checkpoint.vocabulary)


@pytest.fixture(scope="module")
def seven(worldly):
    return simulator(worldly, *sorted(FOLDER.glob("*.graft")))


@pytest.fixture(scope="module")
def ten(worldly):
    paths = [EXAMPLES / f"{name}.graft" for name in "bmi egfr fib4 meld loan temperature".split()]
    return simulator(
        worldly, *paths, *(FOLDER / f"{n}.graft" for n in "map ldl parcel sale".split())
    )


def small(host, text):
    program = Loader().parse(source(text, version=0.3), "sample.graft").program
    return Simulator(program, host.checkpoint.vocabulary)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["kind"])
def test_a_known_case_gets_the_right_number_or_an_allowed_refusal(seven, case):
    answer = seven.ask(case["prompt"]).answer
    if answer.startswith("No result."):
        assert case.get("or_refuse")
    else:
        assert float(re.search(r"[\d,.]+$", answer)[0].replace(",", "")) == case["right"]


@pytest.mark.slow
@pytest.mark.parametrize(("wanted", "turns"), FORMS, ids=lambda text: text[:24])
def test_what_is_read(ten, wanted, turns):
    def shown(name, value):
        if name in outcome.faults:
            return "?"
        return (
            value if isinstance(value, str) else f"{value:.3g}" if value < 1000 else f"{value:.0f}"
        )

    outcome = ten.ask(chat(*turns.replace(r"\n", "\n").replace(r"\t", "\t").split(" >> ")))
    assert (" ".join(shown(*pair) for pair in outcome.inputs.items()) or "-") == wanted


@pytest.mark.slow
@settings(max_examples=60)
@given(st.lists(st.sampled_from(SCRAPS), max_size=40))
def test_no_text_takes_a_channel_out_of_its_range(seven, scraps):
    state = seven.interpreter.run(seven.vocabulary.prompt(chat("".join(scraps))))
    assert max(abs(values).max() for values in state.values()) <= 256


CONVERSATION = [
    ("BMI? I'm 5'10\"", "No result. Missing: weight. What is the weight?"),
    ("172 lb", "BMI = 24.7"),
    ("And if I weigh 90 kg?", "BMI = 28.5"),
    ("| Height (cm) | Weight (kg) |\n| 190 | 90 |", "BMI = 24.9"),
]


def prefixes():
    turns = [text for exchange in CONVERSATION for text in exchange]
    return [chat(*turns[:end]) for end in range(1, len(turns), 2)], turns[1::2]


def test_a_follow_up_is_no_side_effect():
    programs, (*_, turns) = [Loader().read(FOLDER / "bmi.graft").program], prefixes()[0]
    assert turns_in_scope(Probe("a", "user", turns), programs) == len(turns)
    assert turns_in_scope(Probe("b", "user", [*turns[:2], *chat("Thanks!")]), programs) == 2


def test_a_conversation_bears_the_errors_of_eight_bits(worldly):
    bmi = simulator(worldly, FOLDER / "bmi.graft")
    noisy = Imitation(bmi.circuit, Engine(8, ATTENTION_ERROR, norm_error=2.0**-21))
    vocabulary = bmi.vocabulary
    for turns, answer in zip(*prefixes(), strict=True):
        said = noisy.generate(
            vocabulary.prompt(turns), vocabulary.markers.end, vocabulary.encode(answer)
        )
        assert vocabulary.decode(said) == answer
    assert bmi.ask([*turns, *chat("", answer, "Thanks!")[1:]]).answer is None


@pytest.mark.slow
def test_a_conversation_in_the_weights(worldly, tmp_path):
    link([compile_file(FOLDER / "bmi.graft", worldly)], worldly, tmp_path / "m")
    chats, answers = prefixes()
    assert Stock(tmp_path / "m").ask(*chats) == answers


@pytest.mark.slow
@needs_llamacpp
@pytest.mark.long
def test_a_conversation_in_llama_cpp_with_an_8_bit_cache(quantisable, tmp_path):
    link(
        [compile_file(FOLDER / "bmi.graft", quantisable)],
        quantisable,
        tmp_path / "m.gguf",
        quant="q8_0",
    )
    chats, answers = prefixes()
    with LlamaCppEngine(tmp_path / "m.gguf", options=cache("q8_0")) as engine:
        assert engine.answer(chats, 24) == answers


@pytest.mark.parametrize(
    ("locale", "answers"),
    [
        ("", {"1,150": "2,300.00", "1.150": "2.30", "49,90": "99.80", "1.150,50": "2,301.00"}),
        ("locale: de\n", {"1,150": "2,30", "1.150": "2.300,00", "49.90": "99,80"}),
    ],
)
def test_a_locale_settles_what_has_two_readings(worldly, locale, answers):
    program = small(worldly, locale + PRICE)
    assert {text: program.ask(f"sample, price {text}").answer for text in answers} == answers


def test_a_refusal_of_the_sources_own(worldly):
    text = PRICE.replace("inputs:\n", "inputs:\n  a: {range: [0, 9]}\n  tax: {range: [0, 30]}\n")
    program = small(worldly, text + """refusal: '{"missing": "{problems}"}'""")
    assert json.loads(program.ask("sample tax 5").answer) == {"missing": "a, price"}


@pytest.mark.slow
@pytest.mark.long
def test_a_source_with_a_locale_and_a_glossary_reaches_g3(worldly, tmp_path):
    text = "locale: de\n" + PRICE.replace('{twice:,.2f}"', '{twice:,.2f} (von {price:.0f})"')
    link([compiled(source(text, version=0.3), worldly)], worldly, tmp_path / "m")
    suite = [Probe("a", "user", "1, 2,")]
    certificate = certify(tmp_path / "m", Settings(samples=4, answer_tokens=2, user_suite=suite))
    assert certificate["conformance"]["level"] == "G3"


AREA = """inputs:
  area: {labels: [area, "{} sqm"], units: {sqm: 1, sq ft: 0.1}, range: [1, 900]}
say: "{area:.0f}"
"""


@pytest.mark.slow
def test_a_range_or_a_strange_unit_is_not_read_as_a_plain_number(worldly):
    reader = small(worldly, AREA)
    parts = "20-25 sqm", "20 - 25 sqm", "2e30 sqm", "3 rooms of 10 sqm"
    for text in (*parts, "area 2 acres", "area 10 by 12 feet"):
        assert [*reader.ask(f"sample, {text}").faults] == ["area"]
    for text in (
        "20 sqm",
        "20 sqm (15-25)",
        "area 200 sq ft",
        "area 200 sqft",
        "area 20 sqm please",
    ):
        assert reader.ask(f"sample, {text}").answer == "20"
