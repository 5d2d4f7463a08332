"""Facts and the sentences that teach them, and how both are read from a user's file."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from engraft.corpora.layouts import cells_of, flattened
from engraft.corpora.relations import SUBJECT, plain, recognise
from graftcore.errors import Diagnostic, GraftError, Location, note, raise_all
from graftio import files
from graftio.formats.records import Records, is_json, json_records
from graftio.sheets.reader import Layout, is_workbook, parse_sheet, read_sheet
from graftio.sheets.rows import Row

MAX_FILE_BYTES = 128 * 2**20
MAX_FACTS = 10_000
MAX_NAME_CHARACTERS, MAX_PROMPT_CHARACTERS = 200, 1000
_PROBLEMS_SHOWN, _FEW = 20, 0.1  # all are shown while they are under this share of the rows
_KEEP_GOING = "`engraft fit --keep-going` leaves such rows out"
MAX_ROWS = 500_000  # a corpus has up to fifty for each fact
_COLUMNS = {"target_new": "answer", "alt": "answer", "question": "prompt", "src": "prompt"}
_COLUMNS |= dict.fromkeys(("pred", "answers", "target_true", "ground_truth"), "old")
_LAYOUT = Layout([("subject", "name")], MAX_FILE_BYTES, MAX_ROWS)
# In a sheet with none of these, each column is a relation.
_LONG = {"answer", "relation", "prompt", "value", "object", *_COLUMNS}
_NO_RELATIONS = {"subject", "aliases", "alias", "source", "id", "notes", "note", "comments"}
# A spreadsheet would take such a cell for a formula, so a corpus has an apostrophe before it.
FORMULA = re.compile(r"'*[=+@\t\r-]")

Record = tuple[Location, dict[str, str]]


@dataclass(frozen=True)
class Fact:
    subject: str
    relation: str
    answer: str
    old: str = ""  # the answer that it replaces, for scores by rank
    source: str = ""  # the sentence of a document that it came from
    prompts: tuple[str, ...] = ()  # the user's own wordings, with {} for the subject
    where: Location | None = field(default=None, compare=False)
    aliases: tuple[str, ...] = ()  # other names of its subject
    locality: tuple[str, ...] = ()  # prompts whose answers must not change
    rephrasings: tuple[str, ...] = ()  # for the test split
    portability: tuple[str, ...] = ()  # questions that follow from it, each with its answer

    @property
    def key(self) -> tuple[str, str]:
        return self.subject, self.relation


def read_records(path: str | Path) -> list[Record]:
    name = files.display_name(path)
    if is_workbook(path):
        entries = _from_rows(read_sheet(path, _LAYOUT))
    else:
        entries = _entries(files.read_text(path, MAX_FILE_BYTES), name)
    if not entries:
        raise GraftError("it holds no facts", name, "add a row for each fact")
    return [
        record(flat, where if where.line else Location(f"{name} (record {number})"))
        for number, (where, entry) in enumerate(entries, 1)
        for flat in flattened(entry)
    ]


def _entries(text: str, name: str) -> Records:
    if text.lstrip().startswith("```"):  # as pasted from a chat
        text = re.sub(r"(?m)\A\s*?^```\w*$|^```\s*\Z", "", text)
    if not text.strip():
        raise GraftError("it is empty", name, "give it `subject`, `answer` and `prompt` columns")
    opener, each = ("{", 4) if is_json(text) else ("\n", 2)
    if text.count(opener) > MAX_ROWS * each:
        raise GraftError(
            f"it has more than {MAX_ROWS:,} rows, and so over {MAX_FACTS:,} facts", name, "split it"
        )
    if is_json(text):
        return json_records(text, name, as_written=True)
    return _from_rows(parse_sheet(text, name, _LAYOUT))


def _from_rows(rows: Sequence[Row]) -> Records:
    records: Records = []
    relations: dict[str, None] = {}
    for row in rows:
        key = "subject" if "subject" in row else "name"
        if _LONG.isdisjoint(row):
            own = [column for column in row if column not in {key, *_NO_RELATIONS}]
            relations |= dict.fromkeys(own)
            row.require_results(own)
            about = {"subject": row[key], "aliases": row.get("aliases", row.get("alias", ""))}
            records += [
                (row.at(column), about | {"relation": column, "answer": row[column]})
                for column in own
                if row[column]
            ]
        else:
            row.require_results(sorted(_LONG))
            cells = {"subject": row[key]} | row
            records.append((row.where, _unescaped(cells) if "split" in row else cells))
    if relations:
        note(f"each column is a relation: {', '.join(relations)}", Location(rows[0].where.file))
    return records


def _unescaped(row: dict[str, str]) -> dict[str, str]:
    return {k: v[1:] if v[:1] == "'" and FORMULA.match(v) else v for k, v in row.items()}


def record(entry: Any, where: Location) -> Record:
    if not isinstance(entry, dict):
        raise GraftError("this is not an object with `subject` and `answer`", where)
    cells = {}
    for column, value in cells_of(entry).items():
        if isinstance(value, int | float) and not isinstance(value, bool):
            value = str(value)
        if isinstance(value, str) and value.strip():
            if "\0" in value or value != value.encode(errors="replace").decode():
                raise GraftError(f"`{column}` holds a character that is not text", where)
            cells[column] = unicodedata.normalize("NFC", value).replace("\u00a0", " ").strip()
    renamed = {ours: cells[theirs] for theirs, ours in _COLUMNS.items() if theirs in cells}
    return where, renamed | cells


def facts_from(records: Sequence[Record], keep_going: bool = False) -> list[Fact]:
    """Rows that say the same thing become one fact with all their wordings.

    With `keep_going`, a bad row is left out with a note, and so is the later of two that disagree.
    """
    facts: dict[tuple[str, str], Fact] = {}
    asked: dict[tuple[str, str], Fact] = {}
    problems: list[Diagnostic] = []
    for where, cells in records:
        try:
            fact = fact_from(where, cells)
        except GraftError as error:
            problems += error.diagnostics
            continue
        questions = [(fact.subject.casefold(), plain(q)) for q in (fact.relation, *fact.prompts)]
        rivals = [asked.setdefault(question, fact) for question in questions]
        if clashes := [*contradictions(fact, rivals)]:
            problems += clashes[:1]
            continue
        first = facts.setdefault(fact.key, fact)
        facts[fact.key] = joined(first, fact)
        if len(facts) > MAX_FACTS:
            raise GraftError(f"there are more than {MAX_FACTS:,} facts", where, "split the file")
    if keep_going and facts:
        for problem in problems:
            note(f"left out: {problem.message}", problem.where or records[0][0])
    elif problems and len(problems) <= _FEW * len(records):
        raise_all([*problems[:-1], replace(last := problems[-1], fix=f"{last.fix}; {_KEEP_GOING}")])
    else:
        raise_some(problems)
    return list(facts.values())


def joined(first: Fact, other: Fact) -> Fact:
    lists: dict[str, Any] = {
        name: tuple(dict.fromkeys(getattr(first, name) + getattr(other, name)))
        for name in ("prompts", "aliases", "locality", "rephrasings", "portability")
    }
    return replace(first, old=first.old or other.old, **lists)


def fact_from(where: Location, cells: dict[str, str]) -> Fact:
    for column in ("subject", "answer"):
        if column not in cells:
            raise GraftError(f"this fact has no `{column}`", where, "fill it in, or remove the row")
    if "prompt" not in cells and "relation" not in cells:
        fix = "give a question, an unfinished sentence, or a relation such as `birthplace`"
        raise GraftError("this fact has neither a `prompt` nor a `relation`", where, fix)
    for column in ("subject", "answer", "old", "relation", "prompt"):
        limit = MAX_PROMPT_CHARACTERS if column in ("prompt", "relation") else MAX_NAME_CHARACTERS
        if len(cells.get(column, "")) > limit:
            raise GraftError(f"`{column}` is longer than {limit} characters", where, "shorten it")
    subject, answer = (" ".join(cells[column].split()) for column in ("subject", "answer"))
    if not any(map(str.isalnum, subject)) or SUBJECT in subject:
        raise GraftError(f"the subject {subject!r} is not a name", where)
    relation = cells.get("relation", "")
    prompt = cells.get("prompt") or (relation if SUBJECT in relation else "")
    prompts = (wording_of(prompt, subject, answer, where),) if prompt else ()
    asked = relation or "".join(prompts)
    known = recognise(asked, answer)
    name = known.name if known else plain(asked)
    if not name:
        raise GraftError(f"the relation {relation!r} has no words", where)
    aliases, locality, rephrasings, portability = (
        tuple(cells[column].split("\n")) if column in cells else ()
        for column in ("aliases", "locality", "rephrasings", "portability")
    )
    for alias in (
        a for a in aliases if len(a) > MAX_NAME_CHARACTERS or not any(map(str.isalnum, a))
    ):
        raise GraftError(f"the alias {alias[:40]!r} is not a name", where)
    if any(len(text) > MAX_PROMPT_CHARACTERS for text in (*locality, *rephrasings, *portability)):
        raise GraftError(
            f"a prompt for testing is longer than {MAX_PROMPT_CHARACTERS} characters", where
        )
    notes = cells.get("old", ""), cells.get("source", "")
    return Fact(
        subject, name, answer, *notes, prompts, where, aliases, locality, rephrasings, portability
    )


def wording_of(prompt: str, subject: str, answer: str, where: Location) -> str:
    """The prompt with {} in the subject's place, and without a last blank or the answer itself."""
    prompt = prompt.replace("{subject}", SUBJECT)
    wording = prompt if SUBJECT in prompt else mention(subject).sub(SUBJECT, prompt)
    if SUBJECT not in wording:
        raise GraftError(
            f"the prompt does not name the subject {subject!r}, and facts are keyed on that name",
            where,
            "spell the subject in the prompt as in its own column, or write {} for it",
        )
    return re.sub(rf"\s*(_{{2,}}|\.{{3}}|…|(?<=\s){re.escape(answer)})\.?$", "", wording)


def mention(subject: str) -> re.Pattern[str]:
    """Finds a name in any letter case, but not inside a longer word."""
    words = r"\s+".join(map(re.escape, subject.split()))
    return re.compile(rf"(?<![A-Za-z0-9]){words}(?![A-Za-z0-9])", re.IGNORECASE)


def contradictions(fact: Fact, rivals: Iterable[Fact]) -> Iterator[Diagnostic]:
    for rival in rivals:
        if rival.answer.casefold() != fact.answer.casefold():
            yield Diagnostic(
                f"this says {fact.answer!r} for {fact.subject} ({fact.relation}), "
                f"and {rival.where or 'the overlay'} says {rival.answer!r}",
                fact.where,
                "keep one; if they are different questions, give each its own wording and relation",
            )


def raise_some(problems: Sequence[Diagnostic]) -> None:
    """A file that is wrong throughout gets a screenful, not thousands of lines."""
    more = len(problems) - _PROBLEMS_SHOWN
    raise_all([*problems[:_PROBLEMS_SHOWN], *[Diagnostic(f"and {more:,} more")] * (more > 0)])
