"""The library's arithmetic on its own, for many inputs at once, against Python's fractions."""

import datetime
import random
from contextlib import suppress
from fractions import Fraction
from itertools import product

import drawn
import numpy as np
import pytest
from helpers import source
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st
from imitation import BFLOAT16, Engine, Imitation
from tiny import source_path

from graftc.compiler import compile_source
from graftc.grow import passes
from graftcore.contracts import RANGE_PROMISE
from graftcore.errors import GraftError
from graftcore.interpreter import Interpreter
from graftcore.programs import MAX_DECIMALS, is_whole
from graftfront.loader import Loader
from graftfront.sheets import Sheets
from graftlang.analysis import evaluate, exactly, printed
from graftlang.edges import edge_cases
from graftlang.exactness import inexact_products, is_decimal
from graftrt.arithmetic.formulas import lower_alone, lower_formula
from graftrt.arithmetic.machine import Machine
from graftrt.gathering.slots import slots_for
from graftrt.wiring import Wiring

INPUTS = """inputs:
  a: {range: [0.5, 40]}
  b: {range: [-20, 20]}
  kind: {choices: {hot: [hot], cold: [cold]}}"""
MONEY = "inputs: {a: {range: [0, 999999999]}, b: {range: [-999999999, 999999999]}}"
EXACT = [
    "abs({})", "-({})", "min({}, 7.5)", "max({}, -2)", "2.5 * ({}) + 1", "({}) / 8",
    "round({})", "round({}, 1)", "clamp({}, -3, 3.25)",
]  # fmt: skip
SMOOTH = [
    "ln(1 + abs({}))", "sqrt(abs({}))", "exp(clamp({}, -3, 3))", "({}) ** 2 / 30", "tanh({})",
    "3 / (2 + ({}) ** 2)", "a ** clamp({}, -1, 1)", "({}) / 7", "exp(-abs({}))",
]  # fmt: skip
BINARY = [
    "({}) + ({})", "({}) - ({})", "({}) * ({})", "max({}, {})", "min({}, {})",
    "({}) if kind == 'hot' else ({})", "({}) if a > 3.3 and not b >= 1.25 else ({})",
    "({}) if a < 2 or b == 5 else ({})",
]  # fmt: skip


def formulas(unary, binary):
    return st.recursive(
        st.sampled_from(["a", "b", "a", "b", "round(a)", "1.75"]),
        lambda inner: (
            st.builds(str.format, st.sampled_from(unary), inner)
            | st.builds(str.format, st.sampled_from(binary), inner, inner)
        ),
        max_leaves=5,
    ).filter(lambda text: len(text) > 12)


def parsed(formula, inputs=INPUTS, spec=".2f"):
    text = source(f'{inputs}\nlet:\n  y: "{formula}"\nsay: "{{y:{spec}}}"')
    return Loader().parse(text, "sample.graft")


def points_for(program, count=40):
    rng = random.Random(0)

    def draw(item):
        if item.choices:
            return Fraction(rng.randrange(len(item.choices)))
        low, high = item.range
        value = rng.choice([low, high, *[round(rng.uniform(low, high), rng.randrange(7))] * 8])
        return exactly(min(max(value, low), high))

    return edge_cases(program) + [tuple(map(draw, program.inputs)) for _ in range(count)]


def unit_of(value, factors):
    """The factor of a unit in which it can be written."""
    return next(f for f in (1.0, *factors) if not value / exactly(f) * 10**MAX_DECIMALS % 1)


def run(program, points, engine=None):
    """Each point is a token, whose tables hold its digits. Returns the texts and the numbers."""
    wiring = Wiring(context=0)
    slots = slots_for(wiring, [program])
    result = lower_formula(Machine(wiring), program, slots)
    for slot, values in zip(slots, zip(*points, strict=True), strict=True):
        item = slot.users[program.name]
        units = [unit_of(x, slot.marks.factors) for x in values]
        scale = 10**MAX_DECIMALS if is_whole(item) else 1  # these start in the lowest place
        sizes = [abs(x) / exactly(unit) / scale for x, unit in zip(values, units, strict=True)]
        tables = {f: [x // Fraction(10) ** p % 10 for x in sizes] for p, f in slot.digits.items()}
        tables |= {flag: [x == n for x in values] for n, flag in enumerate(slot.marks.choices)}
        tables |= {flag: [unit == f for unit in units] for f, flag in slot.marks.factors.items()}
        tables[slot.marks.negative] = [x < 0 for x in values]
        for form in filter(None, tables):  # a whole number has no decimals
            wiring.table(form.channels[0], tables[form])
    interpreter = Imitation(wiring, engine) if engine else Interpreter(wiring)
    state = interpreter.run(range(len(points)))

    def read(form):
        parts = (weight * state.get(name, 0) for name, weight in form.terms.items())
        return np.rint(sum(parts, np.zeros(len(points)))).astype(int).tolist()

    pieces = [
        (piece.text, read(piece.digit), np.multiply(read(is_said), read(piece.shown)))
        for is_said, own in result.answers
        for piece in own
    ]
    texts = [
        "".join(text or str(digit[n]) for text, digit, shown in pieces if shown[n])
        for n in range(len(points))
    ]
    numbers = {}
    for field, number in result.numbers.items():
        limbs = [(Fraction(10) ** place, read(limb.form)) for place, limb in number.limbs]
        numbers[field] = number.error, [sum(u * x[n] for u, x in limbs) for n in range(len(points))]
    return texts, numbers


def check(program):
    points = points_for(program)
    texts, numbers = run(program, points)
    truths = [evaluate([field.expr for field in program.fields], point) for point in points]
    for field, (error, values) in numbers.items():
        for value, truth in zip(values, (own[field.expr] for own in truths), strict=True):
            slack = 0 if is_decimal(field.expr) else 1e-12 * max(1, abs(truth))
            assert abs(value - Fraction(truth)) <= error.at(abs(truth)) + slack
    held = [{field: own[n] for field, (_, own) in numbers.items()} for n in range(len(points))]
    assert texts == [
        "".join(p if isinstance(p, str) else printed(values[p], p) for p in program.say)
        for values in held
    ]
    for engine in (BFLOAT16, Engine(24, norm_error=2.0**-21)):
        assert run(program, points, engine)[0] == texts
    return numbers


@settings(max_examples=12)
@given(formulas(EXACT, BINARY))
def test_sums_products_and_comparisons_are_exact(formula):
    program = parsed(formula).program
    assume(not inexact_products(field.expr for field in program.fields))
    assert not any(error for error, _ in check(program).values())


@settings(max_examples=12)
@given(formulas(SMOOTH + EXACT[:5], [*BINARY, "({}) / (1 + abs({}))"]))
def test_the_reported_error_bound_holds(formula):
    checked = parsed(formula)
    check(checked.program)
    passes.lower(checked)
    assert not checked.document.warnings


@pytest.mark.parametrize(
    ("formula", "spec"),
    [
        ("35 if a > b else 0", ".2f"),
        ("a - b", "+,.2f"),
        ("a * 0.075 + min(b, 1000000)", ",.2f"),
        ("round(a / 2) + (a == b)", ".0f"),
        ("b / 1000", ".1%"),
    ],
)
def test_large_numbers_lose_no_digit(formula, spec):
    assert not any(error for error, _ in check(parsed(formula, MONEY, spec).program).values())


@pytest.mark.parametrize("name", "bmi egfr fib4 loan meld mortality phenoage temperature".split())
def test_an_example(name):
    for field, (error, _) in check(Loader().read(source_path(name)).program).items():
        assert error.absolute < field.unit / 10 and error.relative < 3e-5


@pytest.mark.parametrize(
    ("formula", "x", "text"),
    [
        ("x", "2.675", "2.68"),
        ("-x", "0.125", "-0.13"),
        ("-x", "0.004", "0.00"),
        ("round(x)", "2.5", "2.00"),
        ("round(-x)", "3.5", "-4.00"),
        ("round(x / 6)", "15", "2.00"),
        ("x + 0.1 + 0.2 > 0.3", "0", "0.00"),
        ("x / 3 >= 1", "3", "1.00"),
        ("sqrt(x) == 3", "9", "1.00"),
    ],
)
def test_halves_and_ties(formula, x, text):
    program = parsed(formula, "inputs: {x: {range: [0, 99]}}").program
    assert run(program, [(Fraction(x),)])[0] == [text]


def test_contracts_are_drawn_at_thresholds_and_at_every_magnitude():
    points = edge_cases(parsed("35 if a > b else 0", MONEY).program)
    assert {a - b for a, b in points} >= {0, Fraction("0.001"), Fraction("-0.001")}
    assert {len(str(int(a))) for a, _ in points} == set(range(1, 10))


def test_what_cannot_be_exact_is_a_warning():
    checked = parsed("a * a * a * b * b * b / 1000")
    passes.lower(checked)
    (warning,) = checked.document.warnings
    assert "`y` is not exact" in warning.message


def test_what_is_too_large_is_refused_at_its_line():
    with pytest.raises(GraftError, match=r"sample.graft:9:6: error: .*the limit is 12"):
        passes.lower(parsed("exp(a)"))


def test_a_chain_of_sums_does_not_explode():
    lets = "".join(f"\n  x{n + 1}: x{n} + x{n} - x{n}" for n in range(12))
    text = source(f"inputs: {{x0: {{range: [0, 9]}}}}\nlet:{lets}\nsay: '{{x12:.2f}}'")
    assert run(Loader().parse(text, "sample.graft").program, [(Fraction("1.25"),)])[0] == ["1.25"]


def drawn_source(terms, decimals):
    text = source(drawn.source_body(terms, decimals), version=0.3)
    return Loader(sheets=Sheets(stored=drawn.SHEETS)).parse(text, "sample.graft")


def assert_agrees_with_python(program, terms, decimals):
    """Exact terms to the letter, and the others to the precision that the manual promises."""
    rng = random.Random(0)
    cases = [drawn.given(rng) for _ in range(60)]

    def held(x):
        return Fraction(f"{x:%Y%m%d}" if isinstance(x, datetime.date) else x)

    points = [tuple(held(case[item.name]) for item in program.inputs) for case in cases]
    texts, numbers = run(program, points)
    found = {field.name: own for field, own in numbers.items()}
    for (n, case), (index, term) in product(enumerate(cases), enumerate(terms)):
        with suppress(drawn.Tie):
            truth, where = term.value(case), f"{term.text} at {case}"
            said = Fraction(texts[n].split()[index])
            if term.decimals is not None:
                assert said == drawn.half_away(truth, decimals), where
                continue
            assert abs(said - truth) <= max(10**-decimals, 1e-4 * abs(truth)), where
            if f"y{index}" in found:  # a constant is said as a text
                error, values = found[f"y{index}"]
                assert abs(values[n] - truth) <= error.at(abs(truth)) + 1e-11 * term.size, where


@st.composite
def terms(draw, depths):
    return drawn.Formulas(lambda some: draw(st.sampled_from(some))).number(draw(depths))


@pytest.mark.slow
@settings(max_examples=30)
@given(terms(st.integers(2, 3)), st.sampled_from([2, 0, 1, 4]))
def test_a_sound_formula_agrees_with_python(term, decimals):
    assert_agrees_with_python(
        passes.lower(drawn_source([term], decimals)).program, [term], decimals
    )


@pytest.mark.real
@pytest.mark.slow
@settings(max_examples=2, phases=[Phase.generate])  # shrinking would take minutes
@given(st.lists(terms(st.just(2)), min_size=4, max_size=4))
def test_sound_formulas_meet_their_contracts(worldly, some):
    assert_agrees_with_python(compile_source(drawn_source(some, 2), worldly).program, some, 2)


@pytest.mark.parametrize(
    ("formula", "spec"),
    [
        ("min(a, 2 + abs(b)) / (30 + b)", ".2f"),  # inside, a `min` is a `max` below zero
        ("sqrt(abs(a * b) / 3600)", ".2f"),
        ("abs(b) ** 0.1", ".3f"),
        ("abs(b) ** 1.5", ".0f"),
        ("5000 * abs(b) / a", ".2f"),
        ("20000 + a / 7", ".4f"),
    ],
)
def test_signs_and_zeros_in_quotients_and_roots(formula, spec):
    checked = parsed(formula, spec=spec)
    check(passes.lower(checked).program)
    assert not checked.document.warnings


@pytest.mark.parametrize(
    ("formula", "a", "b", "text"),
    [
        ("9 / max(a, 0.01)", "0.010009", "0", "899.19"),
        ("ln(max(min(a * a, 1e7), 0.01))", "0.5", "0", "-1.39"),
        ("ln(clamp(clamp(a, 1, 20) ** clamp(b, 1, 3) - b, 1, 9)) > 0", "2.001", "1", "1.00"),
    ],
)
def test_the_small_end_of_a_wide_range_keeps_its_digits(formula, a, b, text):
    inputs = "inputs: {a: {range: [0, 99999]}, b: {range: [-9, 9]}}"
    assert run(parsed(formula, inputs).program, [(Fraction(a), Fraction(b))])[0] == [text]


def test_a_root_of_an_approximate_zero():
    program = parsed("sqrt(abs(ln(a) - b))").program
    assert run(program, [(Fraction(1), Fraction(n), Fraction(0)) for n in (0, 4)])[0] == [
        "0.00",
        "2.00",
    ]


@pytest.mark.parametrize("divisor", ["a", "-a", "6", "-0.7"])
@pytest.mark.parametrize(("name", "function"), [("round", drawn.half_away), ("round_even", round)])
def test_a_quotient_is_rounded_exactly(name, function, divisor):
    """At a half, and at the nearest that an input can be to one."""
    text = source(
        f"{INPUTS}\nlet: {{y: '{name}(b / {divisor}, 1)'}}\nsay: '{{y:.1f}}'", version=0.3
    )
    points, truths = [], []
    for a, tenths, hair in product((Fraction(3), Fraction("5.3")), range(-30, 30), (-1, 0, 1)):
        by = {"a": a, "-a": -a}.get(divisor) or Fraction(divisor)
        points.append((a, b := by * (2 * tenths + 1) / 20 + Fraction(hair, 10**6), Fraction(0)))
        truths.append(function(b / by, 1))
    texts, _ = run(Loader().parse(text, "sample.graft").program, points)
    assert list(map(Fraction, texts)) == truths


@pytest.mark.slow
def test_a_long_quotient_is_exact():
    program = parsed(
        "b // -a", "inputs: {a: {range: [0.01, 9]}, b: {range: [-9000000, 9000000]}}"
    ).program
    assert not any(error for error, _ in check(program).values())


@pytest.mark.parametrize("formula", ["9000 + tanh(b)", "5000 + sqrt(a) / 9"])
def test_a_narrow_range_far_from_zero_meets_its_contract(formula):
    ((field, number),) = lower_alone(parsed(formula, spec=".3f").program)[0].numbers.items()
    assert number.worst <= RANGE_PROMISE * (field.expr.number.high - field.expr.number.low)
