"""Answers in a sheet, which may lack a header, or be QnA Maker's export."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from graftcore.errors import GraftError
from graftfront.answers import entries
from graftfront.answers.entries import Entry, Notes, pair_in
from graftio.sheets.reader import Layout, read_sheet
from graftio.sheets.rows import Row

_MARKS = ("?", "？", "؟")
_STATEMENT = re.compile(r"""[.!。！]["'”)*]*$|\d""")
_FIRST_EXPORTS = ["question", "answer", "source", "metadata"]  # before it had follow-ups


def read_rows(path: Path, notes: Notes) -> Iterator[Entry]:
    needs = (entries.QUESTIONS, entries.ANSWERS)
    layout = Layout(needs, entries.MAX_BYTES, entries.MAX_ROWS, _name, are_records=_are_exchanges)
    for row in read_sheet(path, layout):
        question, answer = pair_in(row)
        is_export = "qnaid" in row or "iscontextonly" in row
        if is_export or (list(row) == _FIRST_EXPORTS and row.separator in ("\t", "")):
            if _is_context_only(row):
                notes.add(entries.CONTEXT_ONLY, row.where)
                continue
            for column, message in (("metadata", entries.FILTERS), ("prompts", entries.PROMPTS)):
                if row.get(column, "").strip("[] "):
                    notes.add(message, row.at(column))
            answer = answer and re.sub(r"(\\r)?\\n", "\n", answer)
        yield Entry(question, answer, row.where)


def _name(heading: str) -> str:
    """People retype an export's headings with spaces."""
    joined = re.sub(r"[\s_-]", "", heading)
    return joined if joined in ("qnaid", "iscontextonly") else heading


def _is_context_only(row: Row) -> bool:
    cell = row.get("iscontextonly", "")
    if cell.lower() not in ("true", "1", "false", "0", ""):
        message = f"`IsContextOnly` is {cell!r}"
        raise GraftError(message, row.at("iscontextonly"), "write True or False")
    return cell.lower() in ("true", "1")


def _are_exchanges(rows: Sequence[Sequence[str]]) -> bool:
    """A heading may ask too, as in `Frage?;Antwort`, but it is short, and its mate is no answer."""
    (question, answer), *others = rows
    is_sentence = len(question.split()) > 2 or (question.endswith("？") and len(question) > 5)
    is_answer = bool(_STATEMENT.search(answer)) or answer in (a for _, a in others if a)
    are_asked = 2 * sum(first.endswith(_MARKS) for first, _ in rows) > len(rows)
    return question.endswith(_MARKS) and is_sentence and is_answer and are_asked
