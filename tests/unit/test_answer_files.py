"""The files in which chatbot tools keep their answers."""

import json
from pathlib import Path

import pytest
from openpyxl import Workbook

from graftcore.errors import GraftError
from graftfront.loader import Loader
from graftfront.sheets import Sheets

SAMPLES = Path(__file__).parents[1] / "answers" / "files"
OPEN, DAILY = "When does the kiosk open?", "Daily from 8 to 8."
EXPORT = "Question\tAnswer\tSource\tMetadata\tIsContextOnly\tPrompts\tQnaId\n"
NLU = "nlu:\n- intent: hi\n  examples: |\n    - Hello\n"
HI = NLU + "responses:\n  utter_hi:\n"


def answers(path, **defines):
    return {row.question: row.answer for row in Loader(sheets=Sheets(defines)).read(path).rows}


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    ("name", "question", "answer"),
    [
        ("kiosk.qna", "Can you post overseas?", "We ship within the country only."),
        ("kiosk_headless.csv", OPEN, DAILY),
        ("kiosk_intents.json", "What time do you unlock?", DAILY),
        ("kiosk_long.csv", OPEN, DAILY),
        ("kiosk_nlu.yml", "What time do you unlock the door?", DAILY),
        ("kiosk_qnalist.json", "What time do you unlock?", DAILY),
        ("kiosk_qnamaker.tsv", OPEN, f"{DAILY}\n\nClosed on holidays."),
    ],
)
def test_each_sample_is_read_alone_and_from_a_source(write, name, question, answer):
    source = write("a.yml", f"graft: 0.3\nname: a\nanswers: {SAMPLES / name}")
    assert answers(SAMPLES / name)[question] == answers(source)[question] == answer


def test_a_rasa_project_is_read_from_its_files(write, caplog):
    nlu = """nlu:
- intent: hours
  examples:
  - text: |
      Open in [Rome]{"entity": "city"} or [Oslo][{"entity": "a"}, {"entity": "b"}]?
- {intent: price, examples: [Price]}
- {intent: affirm, examples: [Yes]}
- {intent: ask_name, examples: [Name]}
- {intent: map, examples: [Map]}
- {intent: order, examples: [Order]}
- {synonym: tea, examples: [chai]}
"""
    domain = """responses:
  utter_times:
  - {text: For members, condition: [{type: slot, name: member, value: true}]}
  - {text: "**{shop}** opens at 9.", buttons: [{title: More}]}
  utter_cost: [text: 1.10]
  utter_ask_name: [text: What is your name?]
  utter_map: [image: map.png]
  utter_order: [text: "It is {state}."]
"""
    rules = """rules:
- steps: [or: [intent: hours], action: utter_times]
- steps: [intent: ask_name, action: action_name]
"""
    story = (
        "stories: [steps: [intent: price, action: utter_cost, intent: affirm, action: utter_cost]]"
    )
    written = {"data/nlu.yml": nlu, "data/rules.yml": rules, "data/stories.yml": story}
    written |= {"data/responses.yml": "# none yet", "domain.yml": domain}
    paths, sheets = [write(*file) for file in written.items()], Sheets({"shop": "Ridge"})
    rows = Loader(sheets=sheets).read(paths[0]).rows
    assert [(row.question, row.answer) for row in rows] == [
        ("Open in Rome or Oslo?", "**Ridge** opens at 9."),
        ("Price", "1.10"),
    ]
    assert set(sheets.files) == set(paths)
    for note in (
        "nlu.yml:7:3: note: this intent has no response",
        "nlu.yml:8:3: note: this intent leads to code",
        "nlu.yml:11:3: note: this is no intent",
        "domain.yml:4:5: note: only the text",
        "domain.yml:6:3: note: no intent gets",
        "domain.yml:7:3: note: this response has no text",
        "domain.yml:8:3: note: this response has {state}",
    ):
        assert note in caplog.text


def test_a_qna_file_keeps_markdown_and_serves_no_follow_up(write, caplog):
    text = """> !# @kb.name = shop
[more](./more.qna)
### ? Hours?
- Open?
**Filters:**
- city = Rome
\t```
\t> **Nine**
\t  - daily\\n
\t```
**Prompts:**
- [One](#1) `context-only`
- [Two](#?on-sundays) `context-only`
- [Three](#?where)
<a id = "1"></a>
"""
    text += "".join(f"# ?{q}\n```markdown\nA\n```\n" for q in ("Yes", "On Sundays?", "Where"))
    said = "> **Nine**\n  - daily\\n"
    assert answers(write("a.qna", text)) == {"Hours?": said, "Open?": said, "Where": "A"}
    assert all(f"a.qna:{line}:1: note" in caplog.text for line in (2, 5, 11, 16))
    assert "(also on line 20)" in caplog.text


def test_exports_serve_no_follow_up_and_only_they_have_escapes(write, tmp_path, caplog):
    book = Workbook()
    book.active.append([*EXPORT.split()[:4], "Is Context Only", "Prompts", "QnA Id"])
    book.active.append(["Hi", r"A\nB", "", "", False, "[]", 1])
    book.active.append(["Yes", "C", "", "", True, "[]", 2])
    book.save(tmp_path / "a.xlsx")
    pairs = [
        {"questions": ["Hi"], "answer": "A\nB"},
        {"questions": ["Yes"], "answer": "C", "context": {"isContextOnly": True}},
    ]
    listed = write("a.json", json.dumps({"urls": [], "qnaDocuments": pairs}, indent=1))
    assert answers(tmp_path / "a.xlsx") == answers(listed) == {"Hi": "A\nB"}
    assert "a.xlsx:3:1: note" in caplog.text and "a.json:10:3: note" in caplog.text
    assert answers(write("a.tsv", "Question\tAnswer\nHi\tC:\\new")) == {"Hi": r"C:\new"}


def test_an_intent_gets_its_first_response(write, caplog):
    text = """{"intents": [
{"patterns": ["Hi"], "responses": ["A", "B"]},
{"patterns": [""], "responses": ["Sorry?"]},
{"patterns": ["Bye"], "responses": []},
{"patterns": ["Yes"], "responses": ["C"], "context_filter": "rental"}]}"""
    assert answers(write("intents.json", text)) == {"Hi": "A"}
    assert all(f"intents.json:{line}:1: note" in caplog.text for line in (2, 3, 4, 5))


def test_two_columns_need_no_header(write, tmp_path, caplog):
    book = Workbook()
    book.active.append([OPEN, "Daily, from 8."])
    book.save(tmp_path / "a.xlsx")
    for path in (tmp_path / "a.xlsx", write("a.csv", f"\n{OPEN};Daily, from 8.;\n")):
        assert answers(path) == {OPEN: "Daily, from 8."}
    assert "a.csv:2:1: note: there is no header" in caplog.text


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        *(
            ("a.csv", f"{top}\n{OPEN};{DAILY}\nIs it free?;No.", "no column is named")
            for top in ("Frage;Antwort", "Frage?;Antw.", "What do they ask?;What we tell them")
        ),
        ("a.csv", f"{OPEN},{DAILY},hours", "no column is named"),
        ("a.csv", "q,a\nHi," + "x" * 16_001, "more than 16,000 characters"),
        ("a.csv", "q,a\nHi,A\0", "holds a null"),
        ("a.csv", f"{DAILY},{OPEN}\nNo.,Is it free?", "no column is named"),
        ("a.tsv", EXPORT + "Hi\tA\t\t\tWAHR\t[]\t1", "2:5: error: `IsContextOnly` is 'WAHR'"),
        ("a.qna", "# ? A\n```\nB\n# ? C\n```\nD\n```", "2:1: error: this answer is never closed"),
        ("a.qna", "# ? A\nB", "2:1: error: this line is not part"),
        ("a.qna", "# ? A\n", "1:1: error: this pair has no `answer`"),
        ("a.qna", "# ? A\n**Prompts:**\n- [B](#2) `context-only`", "3:1: .* leads to no pair"),
        ("a.json", '{"qnaList": [\n{"questions": [], "answer": "A"}]}', "2:1: .* no `question`"),
        ("a.json", '{"intents": ' + "[" * 100_000, "nested too deeply"),
        ("a.yml", NLU, "1:1: error: there are no `responses`"),
        ("a.yml", "responses: {}", "has no `nlu`"),
        ("a.yml", "name: a\nsay: A", "`graft`"),
        ("a.yml", HI + "    text: A", "7:5: error: Rasa has a list here"),
        ("a.yml", HI + "  - text: {name}", "7:11: error: Rasa has text here"),
        ("a.yml", HI + "  - text: Hi {{name}}", "7:5: .* placeholder"),
        ("a.yml", HI.replace("|", ">\n    - Hi") + "  - text: A", "3:13: .* joins these"),
        ("a.yml", "nlu: !!python/name:os.getcwd", "tag .* is not allowed"),
        ("a.yml", "nlu: " + "[" * 40 + "]" * 40, "nested more than 32"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_file_is_one_error(write, name, text, message):
    with pytest.raises(GraftError, match=message):
        answers(write(name, text))
