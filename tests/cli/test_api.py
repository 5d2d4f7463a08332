"""The public API: four modules, and the names that each lists."""

import importlib
import json
import re

import pytest
from helpers import FIB4, GREETING, QUESTION, QUICK, chat, source
from tiny import ROOT, SOURCES

from graftc.api import GraftError, ask
from graftcert.api import Settings, certify, verify
from graftld.api import link

TOOLS = ["graftc", "graftld", "graftcert", "engraft"]
DOUBLE = "inputs: {x: {range: [0, 99]}}\nlet: {y: x * 2}\nsay: '{y:.0f}'"


@pytest.mark.parametrize("tool", TOOLS)
def test_the_manual_names_all_that_is_public(tool):
    api = importlib.import_module(f"{tool}.api")
    page = (ROOT / "docs/python.md").read_text()
    section = page.partition(f"## `{tool}.api`")[2].partition("\n## ")[0]
    assert api.GraftError is GraftError and all(hasattr(api, name) for name in api.__all__)
    assert set(api.__all__) - {"GraftError"} <= set(re.findall(r"`(\w+)", section))


def test_ask_says_who_answers_and_what_was_read(base):
    programs = [SOURCES / "hello.graft", SOURCES / "fib4.graft"]
    turns = QUESTION, FIB4, FIB4.replace("ALT 45, ", ""), "Name a fruit."
    hello, whole, partial, other = ask(programs, *turns, model=base)
    assert (hello.answer, hello.program) == (GREETING, "hello")
    assert whole.answer == "FIB-4 = 4.85"
    assert whole.inputs == {"age": 61, "ast": 80, "alt": 45, "platelets": 150}
    assert partial.faults == {"alt": "missing"}
    assert (other.answer, other.program) == (None, None)


def test_ask_takes_a_linked_model(hello_model):
    assert ask(hello_model, chat(QUESTION, system="Be brief."))[0].answer == GREETING


@pytest.mark.parametrize(
    ("version", "more", "answer"),
    [(0.3, "", "14"), (0.3, "conversation: false", None), (0.2, "", None)],
)
@pytest.mark.slow
def test_a_follow_up_is_answered_whatever_the_neighbour(base, tmp_path, version, more, answer):
    (tmp_path / "a.graft").write_text(source(f"{DOUBLE}\n{more}", version=version))
    other = DOUBLE.replace("x", "width")
    (tmp_path / "b.graft").write_text(source(other, "b", "{kind: keywords, any: [bee]}", 0.3))
    for names in ("a", "ab"):
        paths = [tmp_path / f"{name}.graft" for name in names]
        assert ask(paths, ["sample, x 5", "x 7"], model=base)[0].answer == answer


@pytest.mark.parametrize(
    ("version", "function", "answer"),
    [(0.2, "round", "2"), (0.3, "round", "3"), (0.3, "round_even", "2")],
)
def test_a_half_is_rounded_as_the_version_of_the_source_says(
    base, tmp_path, version, function, answer
):
    text = source(DOUBLE.replace("x * 2", f"{function}(x)"), version=version)
    (tmp_path / "a.graft").write_text(text)
    assert ask(tmp_path / "a.graft", "sample, x 2.5", model=base)[0].answer == answer


@pytest.mark.parametrize("conversation", [42, [{"role": "user"}], []])
def test_what_is_no_conversation_is_refused(base, conversation):
    with pytest.raises(GraftError, match="turn"):
        ask(SOURCES / "hello.graft", conversation, model=base)


def test_a_path_may_stand_for_a_delta_or_a_certificate(base, hello, hello_model, tmp_path):
    hello.write(tmp_path / "a.gdelta")
    assert link(str(tmp_path / "a.gdelta"), base, None).record["programs"][0]["name"] == "hello"
    (tmp_path / "a.gcert").write_text(json.dumps(certify(hello_model, QUICK)))
    verdict = verify(tmp_path / "a.gcert", hello_model, "G0")
    assert verdict.holds and not verdict.failed
    with pytest.raises(GraftError, match="not a certificate"):
        verify(tmp_path / "a.gdelta", hello_model)
    with pytest.raises(GraftError, match="read_suite"):
        Settings(user_suite="suite.txt")


def test_bad_input_is_a_graft_error_with_its_place(tmp_path):
    (tmp_path / "a.graft").write_text(source("sya: Hi"))
    with pytest.raises(GraftError, match=r"a.graft:4:1: error: .*\n(.*\n)*.*did you mean `say`"):
        ask(tmp_path / "a.graft", "sample")
