"""`type: expression`: the reader and the arithmetic each alone, and then the calculator."""

import random
import re
from contextlib import suppress
from fractions import Fraction

import numpy as np
import pytest
from helpers import Stock, chat, compiled, source
from imitation import ATTENTION_ERROR, BFLOAT16, Engine, Imitation
from tiny import EXAMPLES, ROOT, save_model

from bench import calculator
from graftc.api import compile_file
from graftcert.hunt.numbers import odd_whole
from graftcert.scoring.calculations import calculated
from graftcert.scoring.contracts import score
from graftcert.scoring.prompts import Case, cases_for, edges_for
from graftcore.errors import GraftError
from graftcore.interpreter import Interpreter
from graftfront.loader import Loader
from graftio.formats.delta import read_delta
from graftio.models.host import Host
from graftlang import calculations
from graftlang.calculations import Calculation
from graftld.api import link
from graftrt.arithmetic.calculations import Worked
from graftrt.arithmetic.machine import Machine
from graftrt.arithmetic.numbers import Limb
from graftrt.simulator import Simulator
from graftrt.text.lexer import Lexer
from graftrt.text.turns import MAX_CONTEXT, Turns
from graftrt.values.expressions import read_expressions
from graftrt.wiring import DIGIT, Wiring

SOURCE = EXAMPLES / "calculator.graft"
# A turn, and its normal form, or "doubt", or "-" for the host.
FORMS = dict(
    x.split(" | ") for x in (ROOT / "tests/values/expressions.txt").read_text("utf-8").splitlines()
)
INPUT = "inputs: {x: {type: expression}}\n"


def parsed(body, **options):
    return Loader().parse(source(body, version=0.3, **options), "sample.graft")


def values_of(state, form):
    return np.rint(sum(weight * state.get(name, 0) for name, weight in form.terms.items()))


def reader_for(vocabulary, engine=None):
    wiring = Wiring(MAX_CONTEXT)
    lexer = Lexer(wiring, vocabulary)
    programs = [Loader().read(SOURCE).program]
    ((_, seen),) = read_expressions(lexer, Turns(wiring, lexer), programs)
    lexer.close()
    interpreter = Imitation(wiring, engine) if engine else Interpreter(wiring)

    def read(*turns):
        state = interpreter.run(vocabulary.up_to_header(vocabulary.prompt(chat(*turns))))
        forms = seen.gives, seen.doubt, *seen.found.digits
        gives, doubt, *digits = (int(values_of(state, form)[-1]) for form in forms)
        if doubt or not gives:
            return "doubt" if doubt else "-"
        return str(Calculation.of(sum(digit * 10**n for n, digit in enumerate(digits))))

    return read


@pytest.mark.real
def test_an_expression_is_read_whole_or_not_at_all(worldly):
    read = reader_for(worldly.checkpoint.vocabulary)
    assert {turn: read(turn) for turn in FORMS} == FORMS
    assert read("(1+2)*3", "9 (nine", "4-5") == "4 - 5"
    assert read("1+2", "3", "Thanks") == "-"


@pytest.mark.real
@pytest.mark.slow
@pytest.mark.long
def test_whatever_is_read_of_a_mistyped_turn_is_what_python_reads(worldly):
    read, rng, count = reader_for(worldly.checkpoint.vocabulary), random.Random(0), 0
    for _ in range(1500):
        typed = list(rng.choice(["1+2*3", "(4.5-6)/7", "-8 * (9 + 1,000)", "20 / -3", "(-1)-(2)"]))
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(typed) + 1)
            typed[at : at + rng.randrange(2)] = rng.choice(["", *"()()+-*/ .,05^%\n"])
        if (meant := read(turn := "".join(typed))) not in ("-", "doubt"):
            plain = re.sub(r"(?<=\d),(?=\d{3}\b)", "", turn.strip(" .,\n"))
            with suppress(ZeroDivisionError):
                assert eval(plain) == pytest.approx(eval(meant)), turn
                count += 1
    assert count > 100


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("style", ["smollm", "qwen", "llama3", "sentencepiece"])
def test_other_tokenizers_read_the_same_through_noise(tmp_path, style):
    vocabulary = Host.find(save_model(tmp_path / "m", style=style)).checkpoint.vocabulary
    read = reader_for(vocabulary, engine=Engine(8, ATTENTION_ERROR))
    rng = random.Random(0)
    for turn, meant in FORMS.items():
        # These tokenizers spell most words in letters, and a word may then be declined.
        may_decline = meant in ("-", "doubt") or any(map(str.isalpha, turn))
        assert read(turn) in (meant, *("-", "doubt") * may_decline), turn
    for text in (str(calculations.drawn(rng)) for _ in range(100)):
        assert read(text) == text


@pytest.mark.parametrize(
    ("count", "engine"),
    [
        (300, None),
        pytest.param(5000, BFLOAT16, marks=[pytest.mark.slow, pytest.mark.long]),
        pytest.param(5000, Engine(24, 0, 2e-7), marks=[pytest.mark.slow, pytest.mark.long]),
    ],
)
def test_every_arrangement_is_worked_out_exactly(count, engine):
    rng, wiring = random.Random(0), Wiring(context=0)
    cases = [*calculations.HARD, *(calculations.drawn(rng) for _ in range(count))]
    digits = wiring.several("held", calculations.LENGTH, DIGIT)
    for place, digit in enumerate(digits):
        wiring.table(digit.channels[0], [case.held // 10**place % 10 for case in cases])
    worked = Worked(Machine(wiring), [Limb(digit, 0, 9) for digit in digits])
    value, is_undefined = worked.value(7), worked.is_undefined
    state = (Imitation(wiring, engine) if engine else Interpreter(wiring)).run(range(len(cases)))
    limbs = [(Fraction(10) ** p, values_of(state, limb.form)) for p, limb in value.limbs]
    for n, (case, lacks) in enumerate(zip(cases, values_of(state, is_undefined), strict=True)):
        assert lacks == (case.value is None), case
        found = sum(unit * int(own[n]) for unit, own in limbs)
        assert lacks or found == calculations.result(case.held, 7), case


def test_the_compiler_and_the_certifier_mean_the_same():
    rng = random.Random(1)
    for case in (calculations.drawn(rng) for _ in range(300)):
        assert Calculation.of(case.held) == case
        assert case.value is None or calculated(str(case)) == calculations.result(case.held, 12)


@pytest.mark.parametrize(
    ("body", "scope", "message"),
    [
        ("inputs: {x: {type: expression}, n: {range: [0, 9]}}", "[sum]", "4:1: .*only input"),
        ("inputs: {x: {type: expression, range: [0, 9]}}", "[sum]", "4:32: .*cannot have `range`"),
        (INPUT, "['+', times]", "3:1: .*a part of an expression"),
    ],
)
def test_a_source_that_cannot_work_is_refused(body, scope, message):
    with pytest.raises(GraftError, match=f"sample.graft:{message}"):
        parsed(f"{body}\nsay: '{{x}}'", scope=f"{{kind: keywords, any: {scope}}}")


@pytest.mark.real
@pytest.mark.slow
@pytest.mark.long
class TestWholePrograms:
    def test_the_calculator_keeps_its_promises(self, worldly, tmp_path):
        (tmp_path / "c.gdelta").write_bytes(compile_file(SOURCE, worldly).to_bytes())
        delta, rng = read_delta(tmp_path / "c.gdelta"), random.Random(0)
        ask = Simulator(delta.program, worldly.checkpoint.vocabulary).ask
        for case in calculator.drawn(20):
            assert ask(case.ask, case.answer).answer == case.answer
        for case in cases_for(delta.program, 6) + edges_for(delta.program):
            assert score(delta, case, ask(case.chat).answer or "").right, case
        for text, meant in (odd_whole(*delta.program.inputs, rng) for _ in range(12)):
            assert ask(f"calculate {text}").inputs.get("expression") in (meant, None)
        wrong = "999999999 * 999999999 = 999,999,998,000,000,000"
        assert not score(delta, Case([], {"expression": "999999999 * 999999999"}), wrong).right

    def test_its_value_is_a_number_and_its_marks_follow_the_locale(self, worldly):
        body = f"""locale: de\n{INPUT}let: {{gross: x * 1.19}}
say:
  - {{when: x < 0, text: negative}}
  - {{text: "{{inputs}}: {{gross:,.2f}}"}}"""
        delta = compiled(source(body, version=0.3), worldly)
        ask = Simulator(delta.program, worldly.checkpoint.vocabulary).ask
        assert ask("sample 1.000,5 * 2 / 3").answer == "x 1000,5 * 2 / 3: 793,73"
        assert ask("sample -1 / 999999999 / 999999999").answer == "negative"
        assert ask(chat("sample 1+1", "x 1 + 1: 2,38", "and 2*2")).answer == "x 2 * 2: 4,76"
        for turn in ("2**3", "1+1+1+1", "double it", "and 5?"):
            assert "2,38" not in (ask(chat("sample 1+1", "x 1 + 1: 2,38", turn)).answer or "")

    def test_it_leaves_other_programs_their_turns(self, worldly):
        programs = [Loader().read(path).program for path in (SOURCE, EXAMPLES / "bmi.graft")]
        both, alone = (Simulator(x, worldly.checkpoint.vocabulary) for x in (programs, programs[1]))
        assert both.ask("What is 70 / 1.75 / 1.75?").answer == "70 / 1.75 / 1.75 = 22.857143"
        for turn in ("What is my BMI? weight - 70 kg, height 1.75 m", "BMI, weight 70-75 kg"):
            assert both.ask(turn).answer == alone.ask(turn).answer

    def test_the_weights_agree_with_decimal(self, worldly, tmp_path):
        link([compile_file(SOURCE, worldly)], worldly, tmp_path / "m")
        cases = calculator.drawn(4)
        answers = Stock(tmp_path / "m").ask(*(case.chat for case in cases), tokens=90)
        assert answers == [case.answer for case in cases]
