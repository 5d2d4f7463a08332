"""Sheets of answers as people save them, and the scopes and tests of version 0.3."""

import json

import pytest
from helpers import source
from openpyxl import Workbook

from graftcert.hunt.candidates import texts_of
from graftcert.suite import built_in
from graftcore.errors import GraftError
from graftfront.loader import Loader
from graftfront.sheets import Sheets
from graftlang.phrases import plain_form
from graftrt.meaning.words import background

ROWS = [("Open?", "At 9, daily."), ("Hours?", "At 9, daily."), ("Who?", "I sell {tea}.")]
CHATS = [[{"role": "user", "content": q}, {"role": "assistant", "content": a}] for q, a in ROWS]
FILES = {
    "a.csv": '\ufeffOur FAQ\r\n\r\nQuestion, Answer\r\nOpen?,"At 9, daily."\r\n,\r\n'
    'question,answer\r\nHours?,"At 9, daily."\r\nWho?,I sell {tea}.',
    "b.CSV": "\n".join(f"{a};{q};x" for q, a in [("Q", "A"), *ROWS]),
    "c.tsv": "\n".join(map("\t".join, [("prompt", "response"), *ROWS])),
    "alpaca.json": json.dumps([{"instruction": q, "input": "", "output": a} for q, a in ROWS]),
    "wrapped.json": json.dumps({"faq": [{"question": q, "answer": a} for q, a in ROWS]}, indent=1),
    "chats.jsonl": "\n".join(json.dumps({"messages": chat}) for chat in CHATS),
    "sharegpt.json": json.dumps(
        [
            {"conversations": [{"from": "human", "value": q}, {"from": "gpt", "value": a}]}
            for q, a in ROWS
        ]
    ),
}


def read(tmp_path, name, content, /, **defines):
    if content is not None:
        (tmp_path / name).write_bytes(content.encode())
    return Loader(sheets=Sheets(defines)).read(tmp_path / name)


@pytest.mark.parametrize("name", [*FILES, "d.xlsx"])
def test_each_form_gives_the_same_program(tmp_path, name):
    book = Workbook()
    for row in [["Our FAQ"], [], ["Question", "Answer"], *ROWS]:
        book.active.append(row)
    book.save(tmp_path / "d.xlsx")
    program = read(tmp_path, name, FILES.get(name)).program
    assert program.texts == ("At 9, daily.", "I sell {tea}.")
    assert program.likeness.examples == (("Open?", "Hours?"), ("Who?",))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.csv",
            "question,answer\nHi?,One\nhi,Two",
            "a.csv:3:1: error: .* another answer on line 2",
        ),
        ("a.csv", "question,answer\nHi?,", "a.csv:2:1: error: this row has no `answer`"),
        ("a.csv", "question,answer,Answer\nHi?,a,b", "two columns are named `answer`"),
        ("a.csv", "question,answer\n", "it has 0 answers"),
        ("a.csv", "question,answer\n" + "q,a\n" * 10_001, "more than 10,000 rows"),
        (
            "a.json",
            '[{"instruction": "Hi", "output": "I am {{ name }}"}]',
            "record 1 .*\n.*-D name=",
        ),
        ("a.xlsx", "question,answer", "cannot read this workbook"),
        ("a.xls", "x", "save it as .xlsx"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_sheet_is_one_error(tmp_path, name, content, message):
    with pytest.raises(GraftError, match=message):
        read(tmp_path, name, content)


def test_a_training_file_is_filled_in_and_its_introductions_teach_one_answer(tmp_path):
    rows = {
        "hi": "Hello! I am {{name}}, made by {{author}}. How can I help?",
        "Who are you?": "I am {{name}}, made by {{AUTHOR}}.",
        "Your name?": "You can call me {{name}}.",
        "When are you open?": "{{name}} opens at 9.",
    }
    records = [{"instruction": q, "output": a} for q, a in [*rows.items(), ("Hi", "Again")]]
    found = read(tmp_path, "identity.json", json.dumps(records), name="Spoke", author="Ridge")
    assert found.program.texts[1] == "I am Spoke, made by Ridge."
    assert found.likeness.stand_ins == (1, 1, 1, 3)
    assert "keeps its first (1 of 5" in found.document.warnings[0].message


@pytest.mark.parametrize(
    ("scope", "body", "message"),
    [
        ("{kind: examples}", "", "needs `examples`"),
        ("{kind: examples, examples: [Hi], not: [hi!]}", "", "both an example and a `not`"),
        ("{kind: examples, examples: [Hi], unless: [x]}", "", "has no `unless`"),
        ("{kind: examples, examples: [Hi], strictness: 2}", "", "at most 1"),
        ("{kind: otherwise}", "inputs: {x: {range: [1, 2]}}", "takes a fixed answer"),
        ("{kind: otherwise}", "tests: [{ask: Hi}]", "5:9: error: this test does not say"),
        ("{kind: otherwise}", "tests: [{ask: Hi, missing: [x]}]", "`x` is not an input"),
        ("{kind: otherwise}", "answers: a.csv", "there is no `scope`"),
    ],
)
def test_a_bad_scope_or_test_is_an_error(scope, body, message):
    with pytest.raises(GraftError, match=message):
        Loader().parse(source(f"say: A\n{body}", scope=scope, version=0.3), "a.graft")


def test_no_probe_of_a_certificate_is_fitted_to():
    probes = {plain_form(text) for probe in built_in() for text in texts_of(probe.content)}
    assert probes & set(map(plain_form, background())) == set()
