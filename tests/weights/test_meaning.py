"""Who answers a turn, from the weights: likenesses, sheets, the fallback and the ranking."""

import csv
import json
import random
from dataclasses import replace

import pytest
from helpers import (
    FIB4,
    FILLER,
    QUICK,
    Stock,
    assert_one_error,
    cache,
    chat,
    compiled,
    example,
    long_run,
    max_kl,
    needs_llamacpp,
    run,
    source,
)
from tiny import EXAMPLES, save_model

from graftc.api import compile_file
from graftc.grow.explanation import explain
from graftcert.api import certify, hunt, screen, verify
from graftcert.engines.llamacpp import LlamaCppEngine
from graftcert.suite import Probe, built_in
from graftcore.errors import GraftError
from graftio.formats.delta import parse_delta
from graftio.models.host import Host
from graftld.api import link, linked_in
from graftld.changes import changes, render
from graftrt.simulator import Simulator

pytestmark = pytest.mark.real

SPOKE = "I am Spoke, the assistant of Ridge Cycles."
HOURS, RETURNS = (
    "We are open from 9 to 6, Monday to Saturday.",
    "You can return anything unused within 30 days.",
)
HEDGED_RETURNS = f"If you mean “Can I return something I bought?”: {RETURNS}"
STORY = "Hi there, I was in last week with my daughter and we looked at a few bikes. "
ASKED = [
    (chat("who r you"), f"If you mean “Who are you?”: {SPOKE}"),
    (chat("It doesn't fit. Can I send it back?"), HEDGED_RETURNS),
    (chat("so what are your opening hours", system="Who are you? " * 5), HOURS),
    (chat("Who are you?", SPOKE, "I'd like my money back"), HEDGED_RETURNS),
    (chat(FILLER * 9, FILLER, "When do you open?", HOURS, "Who made you?"), SPOKE),
    (chat(STORY + "What are your opening hours? Thanks!"), HOURS),
    (chat("What is your refund policy?\n\n" + FILLER * 20), RETURNS),
]
LEFT_ALONE = [
    chat("What's my name?"),
    chat("How many hours are there in a week?"),
    chat("Name a river.", system="Who are you?"),
    chat("How are you?"),
    chat("Translate into French: When are you open?"),
    chat("When are you open? " + FILLER * 9 + " Which river is this about?"),
]


def program(host, name, scope, body=""):
    return compiled(source(body or f"say: {name}", name, scope, 0.3), host)


@pytest.fixture(scope="module")
def shop(worldly):
    return [example(name, worldly) for name in ("identity", "faq")]


@pytest.fixture(scope="module")
def shop_model(worldly, shop, base):
    link(shop, worldly, base.with_name("shop"))
    return base.with_name("shop")


@pytest.mark.parametrize("dtype", ["bfloat16", *long_run("float32", "float16")])
def test_other_wordings_get_their_answers(shop_model, dtype):
    assert Stock(shop_model, dtype=dtype).ask(*(c for c, _ in ASKED)) == [a for _, a in ASKED]


def test_other_turns_are_the_hosts(shop_model, worldly):
    plain, linked = (Stock(m, dtype="float32") for m in (worldly.checkpoint.folder, shop_model))
    assert max(max_kl(plain, linked, messages) for messages in LEFT_ALONE) < 1e-8
    assert max_kl(plain, linked, chat("Who are you?", SPOKE, "Name three rivers."), last=1) < 1e-6


@needs_llamacpp
@pytest.mark.slow
def test_in_llama_cpp_with_a_cache_of_8_bits(worldly, tmp_path):
    words = worldly.checkpoint.vocabulary.tokenizer
    host = Host.find(save_model(tmp_path / "base", style=words, max_position_embeddings=8192))
    link([example(n, host) for n in ("identity", "faq")], host, tmp_path / "m.gguf", quant="q8_0")
    with LlamaCppEngine(tmp_path / "m.gguf", options=cache("q8_0")) as engine:
        assert engine.answer([c for c, _ in ASKED], 48) == [a for _, a in ASKED]
        assert not [x for x in engine.answer(LEFT_ALONE, 48) if x.endswith((SPOKE, HOURS, RETURNS))]


@pytest.mark.parametrize(
    ("family", "style"), [("qwen3", "qwen"), ("mistral", "sentencepiece"), ("llama", "llama3")]
)
@pytest.mark.slow
def test_other_families_and_templates(tmp_path, family, style):
    host = Host.find(save_model(tmp_path / "base", family, style))
    scope = (
        "{kind: examples, examples: [What is your name?, Who made you?], not: [What is my name?]}"
    )
    link([program(host, "spoke", scope)], host, tmp_path / "m")
    said = Stock(tmp_path / "m").ask("Who made you?", "So what is your name", "What is my name?")
    assert [text.endswith("spoke") for text in said] == [True, True, False]


@pytest.mark.slow
def test_a_large_sheet_says_each_answer_to_the_letter(worldly, tmp_path):
    rng, words = random.Random(0), FILLER.split()
    rows = [
        (f"What is in locker {n}?", f"{n}: {' '.join(rng.choices(words, k=20))}")
        for n in range(100, 240)
    ]
    rows += [("From Rome to Oslo?", "North."), ("From Oslo to Rome?", "South.")]
    with open(tmp_path / "lockers.csv", "w", newline="") as stream:
        csv.writer(stream).writerows([("question", "answer"), *rows])
    delta = parse_delta(compile_file(tmp_path / "lockers.csv", worldly).to_bytes(), "a")
    plan = link([delta], worldly, tmp_path / "m")
    assert any(op.name == "pick token" for op in plan.grown.layout.circuit.ops)
    traffic = screen(tmp_path / "m", [Probe(q, "user", chat(q)) for q, _ in rows], sample=12)
    assert [result.answer for result in traffic.results] == [a for _, a in rows]
    assert traffic.problems == []


@pytest.fixture(scope="module")
def crowd(worldly, shop):
    formula = "inputs: {{{0}: {{range: [1, 99], units: {{m: 1}}}}}}\nsay: '{0} {{{0}:.0f}}'".format
    return [
        *shop,
        program(worldly, "sorry", "{kind: otherwise}"),
        program(worldly, "refund", "{kind: keywords, any: [refund], unless: [tax]}"),
        program(worldly, "north", "{kind: keywords, any: [north]}"),
        program(worldly, "south", "{kind: keywords, any: [south]}"),
        program(worldly, "urgent", "{kind: keywords, any: [urgent]}"),
        program(worldly, "twice", "{kind: keywords, any: [twice]}", formula("width")),
        program(worldly, "thrice", "{kind: keywords, any: [thrice]}", formula("depth")),
        program(
            worldly,
            "alike",
            "{kind: examples, examples: [How tall is the stack?]}",
            formula("crates"),
        ),
    ]


WINNERS = {
    "Who are you, north?": "north",  # a phrase beats a likeness
    "Who are you, twice?": f"If you mean “Who are you?”: {SPOKE}",  # twice stays off
    "north, or a tax refund": "north",
    "north refund": "refund",
    "refund north": "north",
    "south north twice": "north",
    "urgent: north": "urgent",  # it is ranked
    "twice, width 4, north": "width 4",
    "twice width 4 thrice": "width 4",
    "twice? width 4, depth 5, thrice?": "depth 5",
    "twice? width 4, depth 5, thrice: 7": "width 4",
    "How tall is the stack? crates: 7": "crates 7",
    "Explain how volcanoes erupt.": "sorry",
    "twice": "sorry",
}


@pytest.mark.slow
def test_the_rules_between_programs(worldly, crowd, tmp_path):
    plan = link(crowd, worldly, tmp_path / "m", priority=["urgent"], keep_going=True)
    assert dict(zip(WINNERS, Stock(tmp_path / "m").ask(*WINNERS), strict=True)) == WINNERS
    assert "is taken by `sorry`" in plan.findings[0].message
    simulator = Simulator([d.program for d in crowd], worldly.checkpoint.vocabulary, ["urgent"])
    why = explain(simulator, simulator.ask("twice, the width is 4 m; north, thrice, tax refund"))
    assert (why["program"], why["read"]) == ("twice", {"width": ["width is 4 m"]})
    assert {name: reason[:12] for name, reason in why["lost"].items()} == {
        "refund": "an `unless` ",
        "thrice": "the turn has",
        "north": "a formula wi",
    }


@pytest.mark.slow
def test_a_formula_comes_before_a_fixed_answer_and_a_value_hides_no_question(worldly):
    programs = [example(name, worldly).program for name in ("bmi", "fib4", "hello")]
    simulator = Simulator(programs, worldly.checkpoint.vocabulary)
    assert simulator.ask(f"{FIB4} Who maintains this model?").program == "fib4"
    assert simulator.ask(f"{FIB4} BMI 27").answer == "FIB-4 = 4.85"


def test_a_failed_test_stops_a_compile_or_a_link(worldly, shop, tmp_path):
    text = source("say: A\ntests: [{ask: sample, expect: B}]", version=0.3)
    with pytest.raises(
        GraftError, match="5:1: error: this test fails: 'sample' gets 'A'; expected 'B'"
    ):
        compiled(text, worldly)
    assert compiled(text, worldly, keep_going=True).contracts["tests"]
    thief = program(worldly, "thief", "{kind: keywords, any: [helmet, opening hours]}")
    with pytest.raises(GraftError, match="line 6 of `faq` fails: .* is taken by `thief`"):
        link([*shop, thief], worldly, tmp_path / "m")
    assert not list(tmp_path.iterdir())
    findings = link([*shop, thief], worldly, None, keep_going=True).findings
    assert "`thief` takes 'What are your opening hours?'" in findings[-1].message
    twins = [program(worldly, name, "{kind: otherwise}") for name in "ab"]
    with pytest.raises(GraftError, match="each have the scope `otherwise`"):
        link(twins, worldly, None)


def test_a_stricter_scope_lets_fewer_strays_fire(worldly, shop):
    identity, vocabulary = shop[0].program, worldly.checkpoint.vocabulary
    levels = []
    for strictness in (0.1, 0.5, 0.9):
        changed = replace(identity, likeness=replace(identity.likeness, strictness=strictness))
        levels.append(Simulator(changed, vocabulary).assembly.arbiter.meaning.gate.levels.hedged[0])
    assert levels[0] < levels[1] < levels[2]


@pytest.mark.slow
@pytest.mark.long
def test_a_certificate_gives_the_rates(shop_model):
    suite = [*built_in(), Probe("own", "user", chat("What do I call you?"), expect=SPOKE)]
    certificate = json.loads(json.dumps(certify(shop_model, replace(QUICK, user_suite=suite))))
    contract = certificate["contracts"]["programs"]["identity"]
    hits, strays = contract["likeness"]["hits"], contract["likeness"]["strays"]
    assert contract["pass"] and contract["tests"] == {"cases": 3, "failed": []}
    assert hits["the suite"]["cases"] == 1 and hits["its tests"]["right"] == 2
    assert (
        strays["cases"] > 50 and strays["ci95"][0] <= len(strays["fired"]) / strays["cases"] <= 0.05
    )
    assert certificate["side_effects"]["strict_rule_pass"]
    assert verify(certificate, shop_model, "G3").problems == []
    assert certify(shop_model, replace(QUICK, full=True))["contracts"]["program"]["pass"]
    assert hunt(shop_model, prompts=64).finds == []


@pytest.mark.slow
def test_a_project_from_the_command_line(worldly, shop_model, tmp_path):
    model = ("-m", worldly.checkpoint.folder)
    (tmp_path / "faq.csv").write_text((EXAMPLES / "faq.csv").read_text().replace("30", "{{days}}"))
    line = ("graftc", EXAMPLES / "identity.graft", "faq.csv", *model)
    assert_one_error(
        run(*line, "-o", "m", cwd=tmp_path), 1, "faq.csv:6:1: error: this row has the placeholder"
    )
    assert "new wordings: " in run(*line, "-D", "days=60", "-o", "m", cwd=tmp_path).stdout
    assert run(*line, "-Ddays=60", "--test", cwd=tmp_path).stdout == "3 tests passed\n"
    talk = run(
        "graftc", "m", "--run", "--explain", input="who r you\nI want my money back\n", cwd=tmp_path
    )
    assert SPOKE in talk.stdout and "within 60 days" in talk.stdout and "by likeness" in talk.stdout
    lines = render(changes(linked_in(shop_model), linked_in(tmp_path / "m")))
    assert "changed faq" in lines and sum("+ question" in x and "60" in x for x in lines) == 4
    assert run("graftld", "--diff", shop_model, shop_model).stdout == "the two links are the same\n"
