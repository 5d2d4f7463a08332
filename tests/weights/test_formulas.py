"""Random programs must agree in Python, in the interpreter and in weights."""

import math

import pytest
from helpers import Stock, chat, compiled, source
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from graftc.grow import passes
from graftcert.scoring.truth import Truth
from graftcore.errors import GraftError
from graftfront.loader import Loader
from graftld.api import link
from graftrt.simulator import Simulator

INPUTS = """inputs:
  a: {labels: [alpha], range: [0.5, 40]}
  b: {labels: [beta], range: [-20, 20]}
  kind: {choices: {hot: [hot], cold: [cold]}}"""
UNARY = [
    "ln(1 + abs({}))", "sqrt(abs({}) + 0.5)", "exp(clamp({}, -3, 3))", "({}) ** 2 / 30", "-({})",
    "min({}, 7.5)", "max({}, -2)", "3 / (2 + ({}) ** 2)", "2.5 * ({}) + 1", "a ** clamp({}, -1, 1)",
]  # fmt: skip
BINARY = [
    "({}) + ({})", "({}) - ({})", "({}) * ({})", "({}) / (1 + abs({}))",
    "max({}, {})", "min({}, {})",
    "({}) if kind == 'hot' else ({})", "({}) if a > 3.3 and not b >= 1.25 else ({})",
    "({}) if a < 2 or b == 5 else ({})",
]  # fmt: skip
formulas = st.recursive(
    st.sampled_from(["a", "b", "a", "b", "round(a)", "1.75"]),
    lambda inner: (
        st.builds(str.format, st.sampled_from(UNARY), inner)
        | st.builds(str.format, st.sampled_from(BINARY), inner, inner)
    ),
    max_leaves=5,
)
cases = st.fixed_dictionaries(
    {
        "a": st.integers(50, 4000).map(lambda n: n / 100) | st.sampled_from([3.3, 2.0]),
        "b": st.integers(-2000, 2000).map(lambda n: n / 100) | st.sampled_from([1.25, 5.0]),
        "kind": st.sampled_from(["hot", "cold"]),
    }
)


def program(formula):
    return source(f'{INPUTS}\nlet:\n  y: "{formula}"\nsay: "{{y:.2f}}"')


@settings(max_examples=5, phases=[Phase.generate])
@given(formulas.filter(lambda text: len(text) > 25), st.lists(cases, min_size=8, max_size=8))
@pytest.mark.slow
@pytest.mark.long
def test_python_interpreter_and_weights_agree(host, tmp_path_factory, formula, points):
    delta, folder = compiled(program(formula), host), tmp_path_factory.mktemp("random") / "linked"
    link([delta], host, folder)
    prompts = [f"sample: alpha {p['a']}, beta = {p['b']}; {p['kind']}" for p in points]
    simulator = Simulator(delta.program, host.checkpoint.vocabulary)
    for point, prompt, said in zip(points, prompts, Stock(folder).ask(*prompts), strict=True):
        truth = Truth([("y", formula)], point, False).of("y")
        for answer in (said, simulator.ask(prompt).answer):
            assert math.isclose(float(answer), truth, abs_tol=0.01, rel_tol=1e-4)


FORMATS = "{x:.2f}|{x:+,.0f}|{share:.1%}|{big:,.1f}|{flag}"


@pytest.fixture(scope="module")
def printer(host, tmp_path_factory):
    body = f"""inputs:
  x: {{range: [-99999, 99999]}}
let:
  share: x / 100000
  big: x * 524288
  flag: x >= 1.2
say: '{FORMATS}'"""
    folder = tmp_path_factory.mktemp("printer") / "linked"
    link([compiled(source(body), host)], host, folder)
    return Stock(folder)


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        ("9.996", "10.00|+10|0.0%|"),
        ("999.999", "1000.00|+1,000|1.0%|"),
        ("-0.004", "0.00|+0|0.0%|-2,097.2|0"),
        ("-0.006", "-0.01|+0|0.0%|-3,145.7|0"),
        ("0", "0.00|+0|0.0%|0.0|0"),
        ("-12,345.25", "-12345.25|-12,345|-12.3%|"),
        ("1.2", "1.20|+1|0.0%|629,145.6|1"),
        ("1.19999", "1.20|+1|0.0%|629,140.4|0"),
        ("99,999", "99999.00|+99,999|100.0%|"),
    ],
)
def test_signs_carries_commas_and_several_fields(printer, x, expected):
    (answer,) = printer.ask(chat(f"sample, x = {x}"), tokens=60)
    assert answer.startswith(expected)
    big = float(answer.split("|")[3].replace(",", ""))
    assert math.isclose(big, float(x.replace(",", "")) * 524288, rel_tol=1e-6, abs_tol=0.1)


@pytest.mark.slow
def test_values_on_a_small_edge_or_threshold(host, tmp_path):
    body = """inputs: {x: {range: [0.002, 0.03]}, z: {range: [0, 9]}}
let: {y: (100 if z > 0 else 200) + (10 if x >= 0.01 else 20) + (1 if z == 0 else 2)}
say: '{y}'"""
    link([compiled(source(body), host)], host, tmp_path / "m")
    expected = {
        "x 0.002, z 0": "221",
        "x 0.01, z 0.000001": "112",
        "x 0.009999, z 9": "122",
        "x 0.03, z -0": "211",
        "x 0.001999, z -0.000001": "No result. Out of range: x. Out of range: z.",
    }
    answers = Stock(tmp_path / "m").ask(*(f"sample {text}" for text in expected), tokens=50)
    assert answers == list(expected.values())


def test_inputs_need_not_be_numbers_nor_be_said(host, tmp_path):
    body = "inputs: {size: {choices: {s: small, l: large}}}\nsay: Noted."
    link([compiled(source(body), host)], host, tmp_path / "m")
    answers = Stock(tmp_path / "m").ask("sample, large", "sample, large or small")
    assert answers == ["Noted.", "No result. Ambiguous: size."]


@pytest.mark.slow
def test_a_function_that_is_written_in_the_language(host, tmp_path):
    body = "inputs: {x: {range: [-50, 50]}}\nlet: {y: tanh(x)}\nsay: '{y:.3f}'"
    link([compiled(source(body), host)], host, tmp_path / "m")
    answers = Stock(tmp_path / "m").ask("sample x 0.5", "sample x -1", "sample x 50")
    assert answers == ["0.462", "-0.762", "1.000"]


@pytest.mark.parametrize(
    ("formula", "column", "message"),
    [
        ("1 + ln(b)", 11, "ln needs a value above 0, and this one ranges from -20 to 20"),
        ("a / b", 7, "a divisor must not be 0"),
        ("sqrt(b)", 7, "a root needs a value of at least 0"),
        ("b ** a", 7, "a varying power needs a base above 0"),
        ("exp(a * 100)", 7, "too large"),
        ("exp(a)", 6, "the limit is"),
        ("9 ** 9 ** 9 ** 9", 12, "too large"),
        ("a ^ 2", 7, "`^` is not an operator"),
        ("log(a)", 7, "no function `log`"),
        ("a + alfa", 11, "`alfa` is not defined"),
        ("kind + 1", 7, "a number is needed"),
        ("1 if kind == 'warm' else 2", 20, "has no choice 'warm'"),
        ("1 if a else 2", 12, "a condition is needed"),
        ("min(a)", 7, "takes 2 to 16"),
        ("__import__('os').getcwd()", 7, "not part of the language"),
        ("(a + ", 7, "not a formula"),
    ],
)
def test_what_cannot_be_bounded_or_read_is_refused_at_its_place(formula, column, message):
    with pytest.raises(GraftError) as caught:
        passes.lower(Loader().parse(program(formula), "sample.graft"))
    assert str(caught.value).startswith(f"sample.graft:9:{column}: error: ")
    assert message in str(caught.value)
