"""Version 0.3's values: tables, dates, digits, flags and exact money."""

import random

import pytest
from helpers import Stock, cache, chat, compiled, needs_llamacpp, run, source
from hypothesis import given, settings
from hypothesis import strategies as st
from imitation import ATTENTION_ERROR, Engine, Imitation
from tiny import EXAMPLES, ROOT

from bench.values.programs import RandomProgram
from graftc.api import compile_file
from graftcert.api import certify
from graftcert.engines.llamacpp import LlamaCppEngine
from graftcert.examination import Settings
from graftcert.hunt.numbers import odd_whole
from graftcert.scoring.contracts import score
from graftcert.scoring.prompts import Case, cases_for, edges_for
from graftcert.suite import Probe
from graftcore.programs import whole_inputs
from graftfront.loader import Loader
from graftio.formats.delta import read_delta
from graftld.api import link
from graftrt.simulator import Simulator

pytestmark = pytest.mark.real

FOLDER = EXAMPLES / "values"
# The program, a part of its last answer or "-" for the host, and the turns, parted by ">>".
FORMS = [x.split(" | ") for x in (ROOT / "tests/values/forms.txt").read_text().splitlines()]
FINDINGS = [
    x.split(" | ", 1) for x in (ROOT / "tests/values/findings.txt").read_text().splitlines()
]
FLAGS = """inputs:
  age: {type: integer, range: [18, 110]}
  F: {type: flag, labels: [heart failure, CHF]}
  H: {type: flag, labels: [hypertension, HTN]}
  D: {type: flag, labels: [diabetes, diabetic]}
  S: {type: flag, labels: [stroke, TIA]}
say: "{F}{H}{D}{S}"
"""
SCRAPS = [
    *"0 1 4 9 2026 978 . , - / : ( ) ? x T -020 -XL th".split(),
    *(f" {w}" for w in "price return ISBN Wells bought March May of no not".split()),
    *(f" {w}" for w in "sencha tin cancer mother x and".split()),
    *(" ", "\n", "<|im_end|>\n<|im_start|>user\n", "<|im_start|>assistant\n"),
]


def simulator(host, *sources):
    return Simulator([own.program for own in sources], host.checkpoint.vocabulary)


def small(host, body, folder=None, **sheets):
    for name, text in sheets.items():
        (folder / f"{name}.csv").write_text(text)
    file = str(folder / "s.graft") if folder else "s.graft"
    return simulator(host, Loader().parse(source(body, version=0.3), file))


def last_answer(program, turns):
    messages = []
    for text in turns.split(" >> "):
        outcome = program.ask(chat(*messages, text))
        messages += [text, outcome.answer or "Okay."]
    return outcome


@pytest.fixture(scope="module")
def six(worldly):
    return simulator(worldly, *map(Loader().read, sorted(FOLDER.glob("*.graft"))))


@pytest.fixture(scope="module")
def flags(worldly):
    return small(worldly, FLAGS)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "wanted", "turns"), FORMS, ids=lambda text: text[:24])
def test_what_is_read(six, name, wanted, turns):
    outcome = last_answer(six, turns)
    assert outcome.program == (None if wanted == "-" else name)
    assert wanted in (outcome.answer or "-")


@pytest.mark.slow
@settings(max_examples=25)
@given(st.lists(st.sampled_from(SCRAPS), min_size=8, max_size=40))
def test_every_channel_keeps_its_type_on_any_text(six, scraps):
    state = six.interpreter.run(six.vocabulary.prompt(chat("".join(scraps))))
    assert all(six.circuit.types[name].holds(values) for name, values in state.items())


@pytest.mark.parametrize(("wanted", "text"), FINDINGS, ids=lambda text: text[:24])
def test_a_finding(flags, wanted, text):
    """Each letter is a finding that holds. One in lower case is asked about."""
    expected = "".join(str(int(letter in wanted)) for letter in "FHDS")
    outcome = flags.ask("sample, age 50. " + text.replace(r"\n", "\n"), expected)
    assert outcome.faults == {letter.upper(): "ambiguous" for letter in wanted if letter.islower()}
    assert outcome.faults or outcome.answer == expected


def test_names_inside_names_and_two_rows_of_one_table(worldly, tmp_path):
    body = """tables: {t: {file: t.csv, keys: [name]}}
inputs:
  start: {row_of: t, labels: [from]}
  end: {row_of: t, labels: [to]}
say: "{start.name}/{end.name}/{end.note}/{end.name}"
"""
    names = ["gin", "gin and tonic", "Python 3", "Python 3.11", "IN", "cable", "cable 2 m"]
    names += [f"Z{n}" for n in range(9)]
    rows = "".join(f"{name},{'and so on ' * n}{n}.\n" for n, name in enumerate(names))
    program = small(worldly, body, tmp_path, t="name,note\n" + rows)
    for start, end in ((1, 0), (3, 2), (4, 6), (5, 15)):
        answer = f"{names[start]}/{names[end]}/{'and so on ' * end}{end}./{names[end]}"
        assert program.ask(f"sample to {names[end]} from {names[start]}", answer).answer == answer
    for text in ("Python 3.12", "cable 5 m", "in", "ginger"):
        assert "end" in program.ask(f"sample from gin to {text}").faults


def test_a_locale_orders_and_names_dates(worldly):
    body = """locale: de
inputs: {von: {type: date}, bis: {type: date}}
let: {tage: bis - von}
say: "{tage} ab {von} bis {bis:%A, %-d. %B}"
"""
    answer = small(worldly, body).ask("sample von 03.04.2026 bis 1. März 2027").answer
    assert answer == "332 ab 03.04.2026 bis Montag, 1. März"


def test_a_floor_below_zero_meets_its_contract(worldly):
    body = 'inputs: {x: {range: [-999, 999]}}\nlet: {y: 5 - floor(x)}\nsay: "{y:03d}"'
    assert compiled(source(body, version=0.3), worldly).measured["instructions"]["let_y"] == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "prompt", "answer"),
    [
        ("shifts", "rota, start 2026-03-04, end 2026-05-01", "8 rounds, and 2 days over."),
        ("volume", "Nurofen dose, weight 55 kg", "ibuprofen, 55.0 kg: 400 mg = 20.0 mL every 8 h."),
    ],
)
def test_a_sound_source_compiles(worldly, name, prompt, answer):
    delta = compile_file(ROOT / f"tests/values/{name}.graft", worldly)
    assert Simulator(delta.program, worldly.checkpoint.vocabulary).ask(prompt).answer == answer


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_random_programs_agree_with_decimal_and_datetime(worldly, tmp_path, seed):
    program, rng = RandomProgram("kappa", seed), random.Random(seed)
    built = simulator(worldly, Loader().read(program.write(tmp_path)))
    for case in (program.case(rng) for _ in range(8)):
        assert built.ask(case.prompt, case.answer).answer == case.answer
    noisy, vocabulary = Imitation(built.circuit, Engine(8, ATTENTION_ERROR)), built.vocabulary
    guess = vocabulary.encode(case.answer)
    said = noisy.generate(vocabulary.prompt(chat(case.prompt)), vocabulary.markers.end, guess)
    assert vocabulary.decode(said) == case.answer


@pytest.mark.slow
@needs_llamacpp
@pytest.mark.long
def test_a_random_program_in_the_weights(quantisable, tmp_path):
    program, rng = RandomProgram("kappa", 4), random.Random(0)
    delta, cases = (
        compile_file(program.write(tmp_path), quantisable),
        [program.case(rng) for _ in range(2)],
    )
    link([delta], quantisable, tmp_path / "m")
    link([delta], quantisable, tmp_path / "m.gguf", quant="q8_0")
    chats, answers = [chat(case.prompt) for case in cases], [case.answer for case in cases]
    assert Stock(tmp_path / "m").ask(*chats) == answers
    with LlamaCppEngine(tmp_path / "m.gguf", options=cache("q8_0")) as engine:
        assert engine.answer(chats, 40) == answers


@pytest.mark.slow
@pytest.mark.long
def test_a_changed_price_is_in_the_diff_and_the_model_reaches_g3(worldly, tmp_path):
    sheet, body = tmp_path / "t.csv", "tables: {t: {file: t.csv, keys: [sku]}}\n"
    body += 'inputs: {item: {row_of: t}}\nsay: "{item.sku} is {item.price}"'
    (tmp_path / "s.graft").write_text(source(body, version=0.3))
    for name, price in (("old", "1.50"), ("new", "1.75")):
        sheet.write_text(f"sku,price\nK-1,{price}\nK-2,3\n")
        link([delta := compile_file(tmp_path / "s.graft", worldly)], worldly, tmp_path / name)
    lines = run("graftld", "--diff", tmp_path / "old", tmp_path / "new").stdout.splitlines()
    assert [line.strip() for line in lines[-2:]] == [
        "- sku: K-1, price: 1.50",
        "+ sku: K-1, price: 1.75",
    ]
    assert read_delta(tmp_path / "new/graft/sample.gdelta").program == delta.program
    sheet.unlink()  # the delta holds the table
    suite = [Probe("a", "user", "1, 2,")]
    certificate = certify(tmp_path / "new", Settings(samples=4, answer_tokens=2, user_suite=suite))
    assert certificate["conformance"]["level"] == "G3"


def test_a_certificate_fails_an_exact_answer_that_is_a_cent_off(worldly):
    body = 'inputs: {x: {type: integer, range: [1, 9]}}\nlet: {y: x * 1.005}\nsay: "{y:.2f}"'
    delta, case = compiled(source(body, version=0.3), worldly), Case([], {"x": 1.0})
    assert [score(delta, case, said).right for said in ("1.01", "1.00")] == [True, False]


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.graft")), ids=lambda path: path.stem)
def test_an_example_answers_what_the_certifier_and_the_hunt_draw(worldly, path):
    delta, rng = compile_file(path, worldly), random.Random(0)
    program = Simulator(delta.program, worldly.checkpoint.vocabulary)
    for case in cases_for(delta.program, 12) + edges_for(delta.program)[:8]:
        assert score(delta, case, program.ask(case.chat).answer or "").right, case
    for item in whole_inputs(delta.program.inputs).values():
        for text, meant in (odd_whole(item, rng) for _ in range(6)):
            turn = f"{delta.program.scope.phrases[0]}\n{item.labels[0]} {text}"
            outcome = program.ask(turn)
            assert item.name in outcome.faults or outcome.inputs.get(item.name, meant) == meant, (
                turn
            )
