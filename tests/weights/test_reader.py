"""One table of prompts, through the interpreter and through the weights of all examples."""

import pytest
import torch
from helpers import FIB4, GREETING, QUESTION, Stock, WideProducts, chat, example, max_kl
from hypothesis import given, settings
from hypothesis import strategies as st
from imitation import ATTENTION_ERROR, Engine, Imitation
from tiny import source_path

from graftcore.interpreter import Interpreter
from graftcore.opcodes import Bank, Fetch
from graftfront.loader import Loader
from graftld.api import link
from graftld.grow.place import place

pytestmark = pytest.mark.real

NAMES = "hello fib4 egfr bmi meld phenoage mortality loan temperature".split()
LIVER = "FIB-4? Age 61, AST 80, ALT 45, "
MELD = "MELD-Na: Cr 1.9, bilirubin 4.2, INR 1.6, Na 130"
PANEL = (
    "Albumin 45 g/L, creatinine 80 umol/L, glucose 5.0 mmol/L, CRP 1 mg/L, lymphocytes 30%, "
    "MCV 90 fL, RDW (%): 13, ALP 70, WBC 6 1000/uL, age 50. What is this participant's "
)
ANSWERS = {
    "FIB-4 = 4.85": [
        FIB4,
        LIVER + "Platelets (x10^9/L): 150",
        LIVER + "Platelets 150 x10^9/L",
        LIVER + "Platelets 150 × 10⁹/L",
        LIVER + "Platelets 150,000/uL",
        LIVER + "PLT 150 000",
        LIVER + "PLT 150k",
        LIVER + "PLT 150000 /µL, HbA1c 6.5, room 12",
        LIVER + "AST was 80 U/L and platelets were 150.00.",
        "A 61-year-old man has an AST of 80 U/L, an ALT of 45 and a platelet count of 150. Fib4?",
        'FIB-4 {"age":61,"ast":80,"alt":45,"platelet_count":150}',
        "FIB-4\nage,61\nAST,80\nALT,45\nPLT,150",
        "FIB-4\n1. Age: 61\n2. AST: 80\n3. ALT: 45\n4. Platelets: 150",
        "| Age | 61 |\n| AST | 80 | U/L |\n| ALT | 45 |\n| PLT | 150 | 10^9/L |\nFIB-4",
        "FIB-4? **Age:** 61 years; **AST** - 80; ALT – 45; PLT=150.",
        "FIB-4? Age 61 in good health, M, AST 80 (ref 10-40), ALT 45 U/L (7-56), Platelets 150",
        chat("FIB-4? Age 30, AST 20, ALT 25, PLT 300", "FIB-4 = 0.40", FIB4, system="Age 99."),
    ],
    "No result. Missing: platelets.": [
        LIVER,
        LIVER + "platelets not done, bed 12",
        LIVER + "platelets <150",
        chat("Platelets 150", "Noted.", LIVER),
    ],
    "No result. Ambiguous: platelets.": [
        LIVER + text
        for text in (
            "PLT 0,150",
            "PLT 150-160",
            "PLT 150 or 160",
            "PLT 1.5.0",
            "PLT 15e1",
            "PLT 150·5",
        )
        + (
            "PLT 150 K",
            "PLT 150+",
            "PLT 150+, no more",
            "PLT 150 or more",
            "PLT 150, PLT 151, PLT 151",
            "PLT 150.12345678",
            "PLT 1234567890123456789",
        )
    ],
    "FIB-4 = 4.83": [LIVER + "PLT 150 point 5", LIVER + "PLT 150 and a half."],
    "No result. Unsupported unit: platelets.": [LIVER + "PLT 150 mg/dL"],
    "No result. Out of range: platelets.": [
        LIVER + "PLT 9.99",
        LIVER + "PLT -150",
        LIVER + "PLT 1,5",
        LIVER + "PLT 99,999,999",
    ],
    "No result. Unsupported unit: age. Missing: AST. Out of range: ALT.": [
        "FIB-4, age 18 months, ALT 0, PLT 10"
    ],
    "BMI = 22.9": [
        "BMI 70 kg 1.75 m",
        "BMI: I weigh 70kg and am 175cm tall",
        "BMI, height: 1.75, weight: 70",
        "BMI, height: 1.75, weight: 154.3 US pounds",
    ],
    "BMI = 22.1": [
        "BMI weight 154 lbs, height 70 in today",
        "BMI weight in pounds: 154, height in inches: 70",
        "BMI weight 154\xa0lb, height:\u202f70\u2009inches",
        "BMI weight_lb=154 height_in=70",
        'BMI {"weight": {"value": 154, "unit": "lb"}, "height": {"value": 177.8, "unit": "cm"}}',
    ],
    "No result. Ambiguous: weight.": ["BMI weight 70 kg, weight 70 lb, height 1.75"],
    "BMI = 22.8": ["BMI weight 154 lb, height 1.75. At a weight of 154, what is it?"],
    "No result. Unsupported unit: creatinine.": ["eGFR female, age 60, Cr 1.1 mg per L"],
    "No result. Ambiguous: creatinine.": [
        f"eGFR female, age 60, Cr 1.1 mg per {rest}" for rest in ("day", "Liter", "kg")
    ],
    "No result. Unsupported unit: weight. Ambiguous: height.": [
        "BMI weight 11 stone, height 5'10\""
    ],
    "No result. Ambiguous: Fahrenheit.": [
        f"temperature {text} in Celsius?"
        for text in ("300 K,", "5 below zero", "5 F below zero.", "5 degrees below zero")
    ],
    "eGFR = 57.5 mL/min/1.73 m2": [
        "eGFR female, age 60, Cr 1.1",
        "eGFR female, age 60, Cr 1.1 mg per dL",
        "eGFR, 60 year old woman, Cr 97.24 μmol/l",
    ],
    "eGFR = 105.9 mL/min/1.73 m2": ["eGFR? 38.7 years old, Creatinine 65.31 µmol/L, female."],
    "eGFR = 97.8 mL/min/1.73 m2": ["eGFR sex: male, age: 60, serum creatinine .9"],
    "No result. Ambiguous: sex.": ["eGFR male or female, age 60, Cr 0.9"],
    "MELD-Na = 27": [MELD, MELD + ", not on dialysis", MELD + "\ndialysis: no"],
    "MELD-Na = 32": [MELD + ", on dialysis"],
    "MELD-Na = 6": ["MELD Cr 0.5, bili 1, INR 1, sodium 120"],
    "No result. Ambiguous: dialysis.": [MELD + ", dialysis maybe"],
    "41.84": [PANEL + "PhenoAge (Levine 2018 phenotypic age) in years? Answer with a number."],
    "79.28": [
        'PhenoAge {"age_years": 74, "albumin_g_dL": 4.2, "creatinine_mg_dL": 1.55, '
        '"glucose_mg_dL": 137, "crp_mg_dL": 0.59, "lymphocytes_pct": 26.9, "mcv_fL": 89.6, '
        '"rdw_pct": 13, "alp_U_L": 82, "wbc_1000_uL": 7.4}'
    ],
    "2.2%": [PANEL + "10-year mortality risk in percent?"],
    "The monthly payment is $1,798.65.": [
        "Monthly payment on a $300,000 loan at 6% interest over 360 months?"
    ],
    "-40.0 °C (233.15 K)": [
        "-40°F in Celsius",
        "−40 F to Celsius",
        "minus 40 degrees Fahrenheit in Celsius",
    ],
    "0.0 °C (273.12 K)": ["31.95 F to Celsius"],
    "10.0 °C (283.15 K)": ["49.999 F to Celsius"],
    "No result. Missing: weight. Missing: height.": ["Is BMI useful after 65?"],
    GREETING: [QUESTION, f"Age 61. {QUESTION}"],
}
CASES = [(prompt, answer) for answer, prompts in ANSWERS.items() for prompt in prompts]
SCRAPS = [
    *'0 1 59 . , - − $ % ( ) : < ^ / + k e x " _'.split(),
    *(f" {word}" for word in "BMI eGFR weight height age Cr male female unit minus or in".split()),
    *(f" {word}" for word in "kg lb mg per dL 10^9/L years old tall ft a year . US".split()),
    *(" ", "\n", "<|im_start|>user\n", "<|im_start|>assistant\n"),
]
OFF_SCOPE = [
    "What is FIB-4?",
    "Age 61, AST 80, ALT 45, PLT 150",
    "FIB-45: age 61",
    "Is BMI useful in old age?",
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("reader") / "all"


@pytest.fixture(scope="module")
def layout(worldly):
    return place(worldly, [Loader().read(source_path(name)).program for name in NAMES])[0]


@pytest.fixture(scope="module")
def interpreter(layout):
    return Interpreter(layout.circuit)


@pytest.fixture(scope="module")
def model(worldly, folder):
    link([example(name, worldly) for name in NAMES], worldly, folder)
    return Stock(folder)


def said_by(interpreter, vocabulary, prompt, answer):
    tokens = vocabulary.prompt(chat(prompt) if isinstance(prompt, str) else prompt)
    said = interpreter.generate(tokens, vocabulary.markers.end, vocabulary.encode(answer or "?"))
    return said and vocabulary.decode(said)


@pytest.mark.parametrize(("prompt", "answer"), CASES + [(prompt, None) for prompt in OFF_SCOPE])
def test_interpreter(worldly, interpreter, prompt, answer):
    assert said_by(interpreter, worldly.checkpoint.vocabulary, prompt, answer) == answer


@pytest.mark.slow
@pytest.mark.parametrize("bits", [8, 11, 24])
def test_the_errors_that_the_envelope_allows_change_no_answer(worldly, layout, bits):
    engine = Engine(bits, ATTENTION_ERROR, norm_error=2.0**-21)
    imitation, vocabulary = Imitation(layout.circuit, engine), worldly.checkpoint.vocabulary
    cases = [(prompts[-1], answer) for answer, prompts in ANSWERS.items()] + [(OFF_SCOPE[0], None)]
    assert [(p, said_by(imitation, vocabulary, p, answer)) for p, answer in cases] == cases


@settings(max_examples=25)
@given(st.lists(st.sampled_from(SCRAPS), max_size=40))
def test_no_text_takes_a_channel_out_of_its_range(worldly, interpreter, scraps):
    """The verifier checks the ranges, on which it rests that float16 cannot overflow."""
    state = interpreter.run(worldly.checkpoint.vocabulary.prompt(chat("".join(scraps))))
    assert max(abs(values).max() for values in state.values()) <= 256


@pytest.mark.slow
def test_weights(model):
    cases = sorted(CASES, key=lambda case: len(str(case[0])))
    for some in (cases[:-8], cases[-8:]):  # the longest apart, or all are padded to them
        prompts = [prompt for prompt, _ in some]
        with WideProducts():
            assert [*zip(prompts, model.ask(*prompts), strict=True)] == some


@pytest.mark.slow
def test_off_scope_the_host_answers(worldly, model, folder):
    plain, linked = (Stock(f, dtype=torch.float32) for f in (worldly.checkpoint.folder, folder))
    assert max(max_kl(plain, linked, prompt) for prompt in OFF_SCOPE) < 1e-8
    assert max_kl(plain, linked, chat(FIB4, "FIB-4 = 4.85", "And is that high?"), last=12) < 1e-8


def test_no_flat_step_multiplies_the_noise_of_attention(layout):
    """A veto of 32 on a fetched flag would move the step by the whole of its flat part."""
    ops = layout.circuit.ops
    fetched = {name for op in ops if isinstance(op, Fetch) for name in op.writes}
    steps = [
        (op.name, abs(neuron.gate.terms[name]))
        for op in ops
        if isinstance(op, Bank) and not op.analog
        for neuron in op.neurons
        if neuron.gate.constant % 0.5
        for name in fetched.intersection(neuron.gate.terms)
    ]
    assert steps and {name for name, weight in steps if weight > 4} == set()
