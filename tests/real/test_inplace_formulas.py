"""A formula on the host's own weights. The circuit itself needs a trained model."""

import math
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from helpers import RECITED, Stock, assert_same_tensors, chat, max_kl, source
from tiny import EXAMPLES, SOURCES

from bench import normed_host
from graftc.compiler import compile_source, require_fits_inplace
from graftc.inplace.circuit import compiler
from graftc.inplace.circuit.encoder import PIN
from graftc.inplace.circuit.sensitivity import Sensitivity, measure_sensitivity, with_rare_words
from graftc.inplace.circuit.terms import separate
from graftc.inplace.options import InPlace
from graftcert.engines.transformers import TransformersEngine
from graftcert.scoring import contracts
from graftcore.errors import GraftError
from graftcore.surgery import Surgery
from graftfront.loader import Loader
from graftio.formats.delta import parse_delta
from graftio.inference.prefix_tree import PrefixTree
from graftio.inference.sampling import sampled
from graftio.models.host import Host
from graftld.api import link
from graftld.surgery_rules import check_surgeries

BMI = """
inputs:
  weight: {labels: [weight], range: [30, 200]}
  height: {labels: [height], range: [1.2, 2.2]}
let: {bmi: weight / height ** 2}
say: "{bmi:.1f}"
program_contract: {metric: mae, bound: 1.5}
"""
FAULTY = [
    "weight 70",
    "weight 70, height 175",
    "weight 70 lb, height 2",
    "weight 70, weight 80",
    "weight <70, height 1.75",
    "weight 70, height ~1.8",
    "weight 8 70, height 1.75",
    "weight 70+, height 1.75",
    "height 1.75?, weight 70",
    "weight not 70, height 1.75",
    "weight 70, height nearly 1.8",
    "height 1.75, weight lost 70",
]
OPENINGS = ("PYTHON ?= python3", " BSD License\n", " of 'hello")  # with a second attention sink


def parsed(body):
    return Loader().parse(source(body, "bmi", "{kind: template, question: BMI}"), "sample.graft")


def through_curves(formula, values):
    total = sum(term.tangent(x)[0] for term, x in zip(formula.terms, values, strict=True))
    return formula.outer.tangent(total)[0]


def test_a_product_is_separated_through_its_logarithms():
    formula = separate(parsed(BMI))
    for weight, height in np.random.default_rng(0).uniform((30, 1.2), (200, 2.2), (200, 2)):
        assert abs(through_curves(formula, (weight, height)) - weight / height**2) < 1


def test_a_looser_bound_takes_fewer_knots():
    tight, loose = (separate(parsed(BMI.replace("1.5}", b))) for b in ("1}", "8}"))
    assert len(loose.outer.bends) < len(tight.outer.bends) / 2


def test_a_bound_is_on_the_mean_error_only_if_the_source_says_so():
    errors = [(20, 0.5), (30, 2.0)]
    assert parsed(BMI).contract.judge(errors) == (1.25, True)
    assert parsed(BMI).contract.judge([*errors, (40, 3.5)]) == (2.0, False)
    assert parsed(BMI.replace("metric: mae, ", "")).contract.judge(errors) == (2.0, False)


def test_the_mortality_example_is_a_curve_of_one_sum():
    mortality = Loader([SOURCES]).read(EXAMPLES / "inplace/mortality.graft")
    formula, panel = separate(mortality), (0.3, 70, 4, 1, 100, 30, 90, 14, 70, 7)
    weights = (0.08035356, -0.3359355, 0.840374, 0.0108402, -0.01199984, 0.02676401, 0.3306156)
    xb = -19.90667 + 0.09536762 * math.log(0.3) + np.dot(panel[1:], (*weights, 0.0018688, 0.055424))
    risk = 100 * (1 - math.exp(-1.51714 * math.exp(xb) / 0.007692696))
    assert through_curves(formula, panel) == pytest.approx(risk, abs=0.4)
    assert (formula.whole, formula.suffix, formula.overflows) == (2, "%", False)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("weight / height ** 2", "weight * height + weight", "one sum, or of one product"),
        ('"{bmi:.1f}"', '"BMI {bmi:.1f}"', "one plain number"),
        (".1f", ".3f", "at most 2 decimals"),
        ("program_contract: {metric: mae, bound: 1.5}", "", "what error will do"),
        ("bound: 1.5", "bound: 0.01", "over 48 knots"),
        ("bound: 1.5", "bound: 0", "over 48 knots"),
        ("[30, 200]", "[-30, 200]", "must lie from 0 to 9999"),
        ("[weight]", "[w8]", "label of letters"),
        ("[30, 200]", "[30, 200], default: 70", "no default"),
        ("weight /", "1e6 * weight /", "between 0 and 1000"),
    ],
)
def test_what_does_not_fit_is_refused_without_a_model(old, new, message):
    with pytest.raises(GraftError, match=rf"sample.graft:\d+:\d+: error: .*{message}"):
        require_fits_inplace(parsed(BMI.replace(old, new)))


def test_a_small_model_is_refused(host):
    with pytest.raises(GraftError, match="a model with 12 layers"):
        compile_source(parsed(BMI), host, InPlace())


def test_sampling_gives_the_tokens_that_each_start_would_get_alone(host):
    model = Stock(host.checkpoint.folder, dtype=torch.float32).model
    starts = [(5, 6, 7, 8, 9), (5, 6), (11,), (5, 6, 12)]
    for start, row in zip(starts, sampled(model, starts, 6, top_k=2), strict=True):
        logits = model(torch.tensor([[*start, *row[:-1]]])).logits[0, len(start) - 1 :]
        assert len(row) == 6
        assert (logits.topk(2).indices == torch.tensor(row)[:, None]).any(1).all()


def test_the_measure_of_fisher_information_ignores_rounding(host):
    model = Stock(host.checkpoint.folder, dtype=torch.float32).model.requires_grad_(False)
    tree = PrefixTree(model, [tuple(range(n, n + 24)) for n in range(5, 37)])
    states, paths = tree.embed(), list(tree.paths.values())
    rounded = states * (1 + 1e-5 * torch.randn(states.shape, generator=torch.manual_seed(0)))
    smooth, again = (
        measure_sensitivity(model, tree, paths, torch.ones(len(x)), 0, x).directions
        for x in (states, rounded)
    )
    assert np.linalg.norm(again - smooth) < 1e-4 * np.linalg.norm(smooth)


def test_an_idle_neuron_that_serves_one_word_is_not_the_first_taken(host):
    model = Stock(host.checkpoint.folder, dtype=torch.float32).model.requires_grad_(False)
    last, word = host.shape.layers - 1, model.lm_head.weight[40]
    down = model.model.layers[last].mlp.down_proj.weight
    down[:, 0] = word * 3 * down[:, 0].norm() / word.norm()
    seen = np.ones(host.shape.neurons)
    seen[0] = 0.9
    costs = with_rare_words(model, Sensitivity({last: seen}, {}, np.eye(1), {})).neurons[last]
    assert costs.argmax() == 0


@pytest.fixture(scope="module")
def real():
    return Host.find("smollm2-135m")


@pytest.fixture(scope="module")
def compiled(real):
    """The delta, and the direction in which a second formula would pin its tokens."""
    with patch.object(compiler, "speak", wraps=compiler.speak) as last_step:
        delta = compile_source(parsed(BMI), real, InPlace())
    (stranger,) = last_step.call_args.args[0].channels.strangers
    return parse_delta(delta.to_bytes(), "bmi"), torch.tensor(stranger).float()


@pytest.fixture(scope="module")
def bmi(compiled):
    return compiled[0]


@pytest.fixture(scope="module")
def linked(real, bmi, tmp_path_factory):
    folder = tmp_path_factory.mktemp("inplace") / "bmi"
    link([bmi], real, folder)
    return folder


@pytest.fixture(scope="module")
def scores(bmi, linked):
    cases = contracts.draw_cases([bmi], [], 24)
    return contracts.run_cases(TransformersEngine(linked), cases, [bmi])["bmi"]


@pytest.mark.real
@pytest.mark.slow
def test_the_typical_answer_is_within_the_bound(bmi, scores):
    errors = [math.inf if score.error is None else score.error for score in scores]
    assert np.median(errors) < 1.5


@pytest.mark.real
@pytest.mark.slow
def test_its_contract_holds(bmi, linked, scores):
    said = Stock(linked).ask(
        "BMI\nweight 70, height 1.75", "BMI\nheight 1.5, weight 120.5", tokens=8
    )
    assert list(map(float, said)) == pytest.approx([22.9, 53.6], rel=0.08)  # the bound is on a mean
    assert contracts.summarise(bmi, scores)["pass"]


@pytest.mark.real
@pytest.mark.slow
def test_an_answer_near_a_power_of_ten_has_the_right_number_of_digits(linked):
    people = [(weight, 2.2) for weight in range(46, 54)] + [(w, 1.2) for w in range(141, 149)]
    said = Stock(linked).ask(*(f"BMI\nweight {w}, height {h}" for w, h in people), tokens=6)
    assert [answer for answer in said if answer[0] == "0"] == []
    truths = [weight / height**2 for weight, height in people]
    assert list(map(float, said)) == pytest.approx(truths, rel=0.08)


@pytest.mark.real
@pytest.mark.slow
def test_in_bfloat16_it_gives_no_number(linked):
    asked = [f"BMI\nweight {40 + 7 * n}, height 1.{50 + 3 * n}" for n in range(16)]
    said = Stock(linked, dtype=torch.bfloat16).ask(*asked, tokens=4)
    assert {answer.rstrip("?…") + answer[0] for answer in said} == {"?"}


@pytest.mark.real
@pytest.mark.slow
@pytest.mark.long
def test_under_q_k_norm_it_answers_and_refuses(real, tmp_path):
    normed_host.converted(real.checkpoint, tmp_path / "qwen3")
    host = Host.find(tmp_path / "qwen3")
    link([compile_source(parsed(BMI), host, InPlace())], host, tmp_path / "bmi")
    stock = Stock(tmp_path / "bmi")
    said = stock.ask("BMI\nweight 70, height 1.75", "BMI\nheight 1.5, weight 120.5", tokens=8)
    assert list(map(float, said)) == pytest.approx([22.9, 53.6], rel=0.08)
    assert stock.ask(*(f"BMI\n{data}" for data in FAULTY), tokens=8) == ["?"] * len(FAULTY)


@pytest.mark.real
@pytest.mark.slow
def test_it_refuses_faulty_requests_and_leaves_other_talk_alone(real, linked):
    stock, plain = Stock(linked), Stock(real.checkpoint.folder, dtype=torch.float32)
    assert stock.model.num_parameters() == plain.model.num_parameters()
    assert stock.ask(*(f"BMI\n{data}" for data in FAULTY), tokens=8) == ["?"] * len(FAULTY)
    for text in ("Where is Peru?", "BMX\nweight 70, height 1.75"):
        assert max_kl(plain, stock, chat(text), last=1) < 0.5
    later = chat("BMI\nweight 70, height 1.75", "22.9", "Name a river that is 300 km long.")
    assert max_kl(plain, stock, later, last=16) < 2


@pytest.mark.real
@pytest.mark.slow
def test_the_next_turn_is_the_hosts_after_any_reply(real, linked):
    stock, plain = Stock(linked), Stock(real.checkpoint.folder, dtype=torch.float32)
    for request in ("weight 70, height 1.75", "weight 57. 11", "height"):
        for reply in ("", "?", "Of course.", "The ferry leaves at 9.30, or so they say. " * 12):
            later = chat(f"BMI\n{request}", reply, "What is 12 + 30?")
            assert max_kl(plain, stock, later, last=14) < 2, (request, reply)


@pytest.mark.real
@pytest.mark.slow
@pytest.mark.long
def test_the_request_ends_at_a_turn_that_is_far_off(real, linked):
    stock, plain = Stock(linked), Stock(real.checkpoint.folder, dtype=torch.float32)
    long = "The ferry leaves at 9.30, or so they say. Nobody was waiting. " * 110
    assert max_kl(plain, stock, chat("BMI\nweight 70, height 1.75", long, "Thanks!"), last=8) < 1


@pytest.mark.real
@pytest.mark.slow
def test_its_gates_stay_shut_in_long_and_unusual_texts(real, linked):
    stock, plain = Stock(linked), Stock(real.checkpoint.folder, dtype=torch.float32)
    long = "The ferry leaves at 9.30, or so they say. Nobody was waiting. " * 64
    table = "\n".join(f"{n},0.{n * 37 % 100},row" for n in range(50))
    for text in (long, table, RECITED):
        assert max_kl(plain, stock, chat(text)) < 2, text[:40]
    for text in OPENINGS:
        ids = plain.tokenizer(text, return_tensors="pt")
        p, q = (side.model(**ids).logits[0].log_softmax(-1) for side in (plain, stock))
        assert (p.exp() * (p - q)).sum(-1).max() < 2, text


@pytest.mark.real
@pytest.mark.slow
def test_a_later_header_of_the_users_goes_on_as_the_hosts(real, linked):
    stock, plain = Stock(linked), Stock(real.checkpoint.folder, dtype=torch.float32)
    talk = chat("BMI\nweight 70, height 1.75", "22.9", "Thanks!", "You are welcome.", "Goodbye.")
    assert max_kl(plain, stock, talk, last=28) < 2


@pytest.mark.real
@pytest.mark.slow
@torch.no_grad()
def test_it_says_nothing_at_a_token_that_another_formula_has_pinned(compiled, linked):
    stock, seen = Stock(linked), []
    last = stock.model.model.layers[-1]
    with last.post_attention_layernorm.register_forward_pre_hook(lambda _, x: seen.append(x[0])):
        stock.log_probs(chat("What is the dose?\nweight 70, age 41.5"))
    usual = seen[0][0, 1:]
    pinned = usual + PIN * usual.norm(dim=1).median() * compiled[1]
    written = last.mlp(last.post_attention_layernorm(pinned))
    assert (written.norm(dim=1) / pinned.norm(dim=1)).max() < 0.05


@pytest.mark.real
@pytest.mark.slow
@pytest.mark.parametrize(("overlap", "faults"), [(0, 0), (0.05, 1)])
def test_two_formulas_link_only_if_their_directions_are_apart(real, compiled, overlap, faults):
    bmi, stranger = compiled
    anchor = bmi.program.surgery.writes[0]
    near = replace(anchor, direction=stranger.numpy() + overlap * anchor.direction)
    other = replace(bmi, program=replace(bmi.program, surgery=Surgery((), (near,))))
    found = list(check_surgeries(real, [("a", bmi), ("b", other)]))
    assert ["misread each other" in problem.message for problem in found] == [True] * faults


@pytest.mark.real
@pytest.mark.slow
def test_answers_of_one_two_and_three_whole_digits(linked):
    pairs = [(30, 2.15), (41, 2.0), (44, 2.05), (190, 1.41), (175, 1.28), (199, 1.22)]
    said = Stock(linked).ask(*(f"BMI\nweight {w}, height {h}" for w, h in pairs), tokens=8)
    assert list(map(float, said)) == pytest.approx([w / h**2 for w, h in pairs], rel=0.08, abs=1.5)


@pytest.mark.real
@pytest.mark.slow
def test_the_longest_numbers_keep_their_labels(linked):
    asked = ("weight 74.89, height 2.161", "height 1.548, weight 168.8")
    said = Stock(linked).ask(*(f"BMI\n{entries}" for entries in asked), tokens=8)
    assert list(map(float, said)) == pytest.approx([16.0, 70.4], rel=0.08)


@pytest.mark.real
@pytest.mark.slow
def test_later_turns_lose_the_request_in_four_layers_only(real, bmi):
    (pin,) = (write for write in bmi.program.surgery.writes if write.instruction == "pin")
    earlier = [write for write in bmi.program.surgery.writes if write.time < pin.time]
    assert real.shape.layers - (pin.time + 1) // 2 == 4
    assert {write.instruction for write in earlier if write.sizes[1] >= 3} == {"anchor", "stop"}


@pytest.mark.real
@pytest.mark.slow
def test_it_is_undone_exactly_and_claims_its_slots(real, bmi, linked, tmp_path):
    link([], linked, tmp_path / "base", undo=["bmi"])
    assert_same_tensors(tmp_path / "base", real.checkpoint.folder)
    scope = replace(bmi.program.scope, phrases=("Other",))
    with pytest.raises(GraftError, match=r"--avoid"):
        link([bmi, replace(bmi, program=replace(bmi.program, name="b", scope=scope))], real, None)
