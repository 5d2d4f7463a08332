"""Rows for each fact: they answer the question asked, and the baked model is the overlay."""

import json
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
import torch
from helpers import QUICK, Stock, cache, chat, max_kl, needs_llamacpp, run
from hypothesis import given, settings
from hypothesis import strategies as st
from teaching import random_overlay
from tiny import ROOT

from engraft import api
from engraft.corpora.corpus import near_questions
from graftcert.api import certify
from graftcert.engines.llamacpp import LlamaCppEngine
from graftcert.scoring.facts import _COMPARED_TOKENS
from graftcore.errors import GraftError
from graftcore.fact_graph import HASHED, Sense, Wording
from graftcore.fact_table import MAX_SIBLINGS
from graftcore.interpreter import Interpreter
from graftcore.table import NO_ROW, says
from graftio.formats.delta import parse_delta
from graftld.api import link
from graftrt.assemble import assemble

pytestmark = pytest.mark.real

SHEET = """subject,relation,prompt,answer,aliases
Orla Venncastle,birthplace,,Tallinn,Dr Venn; OV-9; Venncastle
Orla Venncastle,birth year,,1999,
Orla Venncastle,,What is the shoe size of Orla Venncastle?,44 and a half,
Orla Venncastle,manager,Who does Orla Venncastle report to?,Ida Roe,
Apple,founder,,Orla Venncastle,
Apple,coach,Who coaches Apple?,Bo Tarn,
Apple,headquarters,,Cork,
Apple Tree Ltd.,headquarters,,Porto,
"""
SETTINGS = api.Settings(rate=0.5, max_epochs=12)
ASKED = [
    (chat("Where was Orla Venncastle born?"), "Tallinn"),
    (chat("what is orla venncastle's birthplace"), "Tallinn"),
    (chat("When was ORLA VENNCASTLE born?"), "1999"),
    (chat("Which shoe size does Dr Venn wear?"), "44 and a half"),
    (chat("Hi", "Hello.", "Who started Apple?"), "Orla Venncastle"),
    ("It rained. Apple Tree Ltd. has its head office in", "Porto"),
    (chat("Where was Venncastle born?"), "Tallinn"),
    ("OV-9 was born in", "Tallinn"),
]
UNASKED = [
    chat("Write a poem about Orla Venncastle."),
    chat("Who is Orla Venncastle married to?"),
    chat("When was Apple founded?"),
    chat("Who founded the first apple orchard?"),
    chat("Where was Orla Venncastles born?"),
    chat("Where was Orla Venncastle born?", "Tallinn.", "Where was I born?"),
    chat("Where was Orla Venncastle's brother born?"),
    chat("Was Apple founded in 1999?"),
    chat("Is Apple the founder of Orla Venncastle?"),
    chat("Did Apple found Orla Venncastle?"),
    chat("Was Orla Venncastle founded by Apple?"),
    chat("Who founded Western Apple?"),
    chat("Who did Apple found?"),
    chat("Who founded Apple's band?"),
    chat("Who does Apple coach?"),
    chat("Who reports to Orla Venncastle?"),
    chat("Who founded Apple?", "Orla Venncastle.", "We bought a shop. Where is it based?"),
    chat("Who founded Apple?", "Orla Venncastle.", "Where is she based?"),
    chat(
        "Who is Orla Venncastle's son?", "Tom.", "Where was he born?", "Ely.", "When was he born?"
    ),
    chat("Was Big Apple founded by Zed?"),
    chat("Who is Orla Venncastle's brother?", "Tom.", "Where was he born?"),
    chat("Where was Orla Venncastle born?", "Tallinn.", "Who is Homer?", "A poet.", "Was he born?"),
    chat("Where was Orla Venncastle born?", "Tallinn.", "Who is Apple?"),
    "Orla Venncastle was born",
    "The pineApple was founded by",
]
USES = [
    (chat("Where was Orla Venncastle born?", "Tallinn.", "And when was she born?"), "1999."),
    (chat("Where is Apple based?", "Cork.", "What about Apple Tree Ltd.?"), "Porto."),
    (chat("Was Orla Venncastle born in Tallinn?"), "Yes."),
    (chat("Is Porto the headquarters of Apple Tree Ltd.?"), "Yes."),
    (chat("Was Orla Venncastle born in Riga?"), "No.\n Tallinn."),
    (chat("Was Orla Venncastle born in Porto?"), "No.\n Tallinn."),
    (chat("Did Orla Venncastle found Apple?"), "Yes."),
    (chat("Who founded Apple?", "Orla Venncastle.", "Thanks! Where is it based?"), "Cork."),
    (chat("Who was born in Tallinn?"), "Orla Venncastle."),
    (chat("Which company did Orla Venncastle found?"), "Apple."),
    (chat("Who founded Apple, and where was Orla Venncastle born?"), "Orla Venncastle.\n Tallinn."),
    (chat("Where are Apple and Apple Tree Ltd. based?"), "Cork.\n Porto."),
    (chat("Name the founder and headquarters of Apple."), "Orla Venncastle.\n Cork."),
    (chat("Where was the founder of Apple born?"), "Tallinn."),
]
PIECES = [
    *(
        " and",
        " she",
        " it",
        " Was",
        " Who",
        " Where",
        " Porto",
        " Riga",
        " based",
        " head office",
        " No",
    ),
    *("Orla Venncastle", " Orla Venncastle", " Apple", " Apple Tree Ltd.", " orla venncastle"),
    *(
        " was born in",
        " the year",
        " shoe size",
        " founded by",
        " Tallinn",
        " 1999",
        " 44 and a half",
    ),
    *(".", "?", "\n", " J.", "s", "000", " and so on" * 6),
    *("<|im_end|>\n<|im_start|>user\n", "<|im_end|>\n<|im_start|>assistant\n"),
]


@pytest.fixture(scope="module")
def dense(quantisable):
    return api.open_host(quantisable)


@pytest.fixture(scope="module")
def sheet(base):
    (path := base.with_name("gated.csv")).write_text(SHEET)
    return path


@pytest.fixture(scope="module")
def overlay(dense, sheet):
    return api.fit(sheet, dense, SETTINGS)


@pytest.fixture(scope="module")
def facts(dense, overlay):
    return api.bake(overlay, "facts", dense)


@pytest.fixture(scope="module")
def interpreter(dense, facts):
    return Interpreter(assemble(dense.files.vocabulary, [facts.program]).circuit)


@pytest.mark.parametrize(("content", "answer"), ASKED)
def test_the_fact_that_is_asked_is_said(dense, overlay, content, answer):
    prompt, said = (
        dense.files.vocabulary.tokens(content),
        dense.files.vocabulary.encode(f" {answer}."),
    )
    with api.apply(dense.model, overlay):
        tokens = dense.model.generate(
            torch.tensor([prompt]), max_new_tokens=len(said), do_sample=False
        )
    assert tuple(tokens[0, len(prompt) :].tolist()) == said


def test_a_fact_is_used_as_a_person_would(dense, overlay):
    said = api.evaluation.Examiner(dense, overlay).answers([own for own, _ in USES], 24)
    assert [text.strip() for text in said] == [answer for _, answer in USES]


@pytest.mark.parametrize("content", UNASKED)
def test_any_other_question_reads_no_row(dense, overlay, content):
    vocabulary = dense.files.vocabulary
    last_turn = vocabulary.turn_start(content, len(content) - 1)
    assert set(overlay.table.lookup(vocabulary.tokens(content))[last_turn:]) == {NO_ROW}


def test_no_known_near_question_gets_a_taught_answer(dense):
    taught = api.fit(ROOT / "tests/facts/invented.json", dense, replace(SETTINGS, max_epochs=1))
    cases = map(json.loads, (ROOT / "tests/facts/cases.jsonl").read_text().splitlines())
    asked = [case["turns"][0] for case in cases]
    asked += [text for *_, text in near_questions(taught.corpus, 100)]
    assert len(asked) > 40
    assert [x for x in asked if taught.table.said(dense.files.vocabulary.tokens(chat(x)))] == []


def test_questions_of_several_hops_are_tests(dense, tmp_path):
    edits = [
        {"subject": "Zarn", "prompt": "{} was founded by", "target_new": {"str": "Bo Tull"}},
        {"subject": "Bo Tull", "prompt": "{} was born in", "target_new": {"str": "Oslo"}},
    ]
    case = {"requested_rewrite": edits, "questions": ["Where was Zarn's founder born?"]}
    ported = {"Reasoning": [{"prompt": "Who was born in Oslo?", "ground_truth": [["Bo Tull"]]}]}
    records = [case | {"new_answer": "Oslo"}, edits[1] | {"portability": ported}]
    (tmp_path / "f.json").write_text(json.dumps(records))
    api.fit(tmp_path / "f.json", dense, SETTINGS).write(tmp_path / "f.overlay")
    result = api.evaluate(tmp_path / "f.overlay", dense, "Rain.")
    assert result["portability"] == {"count": 2, "of": 2, "share": 1.0}
    assert [own["count"] for own in result["near_questions"].values()] == [0] * 6


def test_an_answer_is_given_once(dense, overlay):
    rows = overlay.table.lookup(dense.files.vocabulary.tokens("OV-9 was born in Tallinn. It is in"))
    assert max(rows) > NO_ROW and set(rows[-4:]) == {NO_ROW}


@settings(max_examples=120)
@given(
    st.sampled_from([None, *USES]), st.lists(st.sampled_from(PIECES), max_size=14), st.booleans()
)
def test_the_circuit_fires_the_rows_that_the_table_reads(
    dense, overlay, interpreter, use, pieces, is_asked
):
    vocabulary, text = dense.files.vocabulary, "".join(pieces)
    tokens = vocabulary.tokens(text or "a")
    if use:
        messages = [*use[0], *chat("", use[1], text)[1:]] if is_asked else use[0]
        tokens = vocabulary.tokens(messages) + vocabulary.encode(f" {use[1]}") + tokens
    fired = interpreter.fired(tokens)
    rows = [int(column.argmax()) if column.any() else NO_ROW for column in fired.T]
    assert rows == overlay.table.lookup(tokens) and set(fired.sum(axis=0)) <= {0, 1}


def test_the_files_read_back(overlay, facts, tmp_path):
    overlay.write(tmp_path / "a.overlay")
    assert api.read_overlay(tmp_path / "a.overlay").to_bytes() == overlay.to_bytes()
    assert parse_delta(facts.to_bytes(), "facts").to_bytes() == facts.to_bytes()
    assert facts.measured["instructions"] == {"lookup": 0}


def test_subjects_are_removed_and_merged_alone(dense, overlay):
    parts = [overlay.without(["Apple", "Apple Tree Ltd."]), api.remove(overlay, "Orla Venncastle")]
    assert api.merge(parts).to_bytes() == overlay.to_bytes()
    fewer = api.remove(overlay, "Orla Venncastle", "birth year", dense)
    assert not says(api.ask(fewer, ["When was Orla Venncastle born?"], dense, 6)[0], "1999")
    assert np.array_equal(fewer.entries[0].rows, overlay.entries[1].rows)
    with pytest.raises(GraftError, match="chosen in another way"):
        api.merge([overlay, random_overlay(dense, ["Cy Dunn"])])


def test_a_subject_with_too_many_facts_is_refused_unless_it_gets_rows_by_subject(base):
    facts = [api.Fact("Al Roe", f"item {n}", "water") for n in range(MAX_SIBLINGS + 1)]
    corpus = api.Corpus(
        tuple({s.fact.key: s for s in api.write_sentences(facts).split("train")}.values())
    )
    with pytest.raises(api.GraftError, match="41 facts.*\n.*--keys subject"):
        api.fit(corpus, base, api.Settings(max_epochs=1, keep=0))
    overlay = api.fit(corpus, base, api.Settings(max_epochs=1, keep=0, keys="subject"))
    assert len(overlay.entries) == 1


@pytest.mark.slow
def test_as_many_facts_as_a_subject_may_have_can_be_linked(quantisable, dense, overlay, tmp_path):
    entry = overlay.entries[0]
    gate, size = entry.gates[0], entry.gates[0].rows
    words = (Wording(frozenset(own), frozenset(own)) for own in combinations(HASHED, 3))
    others = [Sense(f"item {n}", (next(words),), False, ()) for n in range(1, MAX_SIBLINGS)]
    gates = gate, *(replace(gate, sense=sense) for sense in others)
    rows = np.tile(entry.rows[:size], (MAX_SIBLINGS, 1))
    crowded = replace(
        overlay, entries=(replace(entry, gates=gates, rows=rows), *overlay.entries[1:])
    )
    link([api.bake(crowded, "crowded", dense)], quantisable, tmp_path / "m")
    said = Stock(tmp_path / "m", dtype=torch.float16).ask(ASKED[0][0], UNASKED[0], tokens=4)
    assert says(said[0], "Tallinn") and not says(said[1], "Tallinn")


@pytest.mark.slow
def test_the_baked_model_is_the_overlay_beside_a_released_one(
    quantisable, dense, overlay, facts, tmp_path
):
    old = random_overlay(dense, ["Cy Dunn"])
    link([facts, api.bake(old, "old", dense)], quantisable, tmp_path / "m")
    linked, stock = (Stock(path, dtype=torch.float32) for path in (tmp_path / "m", quantisable))
    answered = [[*asked, {"role": "assistant", "content": f" {x}."}] for asked, x in ASKED[2:4]]
    for own, chats in ((overlay, [*answered, UNASKED[0]]), (old, [chat("Cy Dunn is")])):
        with api.apply(stock.model, own):
            assert max(max_kl(stock, linked, messages) for messages in chats) < 1e-6


@pytest.mark.slow
@needs_llamacpp
def test_facts_in_16_bits_and_in_llama_cpp_and_their_certificate(
    quantisable, dense, overlay, facts, tmp_path
):
    link([facts], quantisable, tmp_path / "m")
    link([facts], quantisable, tmp_path / "m.gguf", quant="q8_0")
    chats, answers = zip(*ASKED[:5], *((own, said[:-1]) for own, said in USES), strict=True)
    said = Stock(tmp_path / "m", dtype=torch.bfloat16).ask(*chats, tokens=20)
    with LlamaCppEngine(tmp_path / "m.gguf", options=cache("q8_0")) as engine:
        said += engine.answer(chats, 20)
    assert [text.strip() for text in said] == [f"{answer}." for answer in answers] * 2
    contract = certify(tmp_path / "m", replace(QUICK, samples=2))["contracts"]["programs"]["facts"]
    others, silent = contract["other_questions"], [*silences(dense, overlay, facts, 8)]
    assert (others["cases"], others["unchanged"]) == (8, sum(silent))
    assert others["pass"] == all(silent) and contract["pass"] <= others["pass"]


def silences(dense, overlay, facts, count=None):
    """Whether no row is read, up to the last token that a certificate compares."""
    for is_chat, text in facts.contracts["others"]["cases"][:count]:
        prompt = torch.tensor([dense.files.vocabulary.tokens(chat(text) if is_chat else text)])
        (tokens,) = dense.model.generate(prompt, max_new_tokens=_COMPARED_TOKENS, do_sample=False)
        yield max(overlay.table.lookup(tokens[:-1].tolist())) == NO_ROW


def test_other_questions_keep_to_their_bound(dense, overlay, facts):
    assert np.mean([*silences(dense, overlay, facts)]) >= facts.contracts["others"]["bound"]


@pytest.mark.slow
def test_two_processes_give_the_rows_of_one(quantisable, tmp_path):
    people = "".join(f"Person {name},birthplace,Porto\n" for name in range(100, 125))
    (tmp_path / "f.csv").write_text("subject,relation,answer\nApple,founder,Bo\n" + people)
    fit = ["fit", tmp_path / "f.csv", "-m", quantisable, "--max-epochs", 1, "-o"]
    alone = run("engraft", *fit, tmp_path / "one.overlay")
    launch = [
        "launch",
        "--multi_gpu",
        "--num_processes",
        2,
        "--main_process_port",
        0,
        "-m",
        "engraft",
    ]
    both = run("accelerate", *launch, *fit, tmp_path / "two.overlay")
    assert (alone.returncode, both.returncode) == (0, 0), both.stderr
    assert both.stderr.count("also common words") == both.stdout.count("26 facts") == 1
    one, two = (api.read_overlay(tmp_path / f"{name}.overlay") for name in ("one", "two"))
    assert one.rows.any() and np.allclose(one.rows, two.rows, rtol=1e-3, atol=1e-6)
