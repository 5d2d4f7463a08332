"""Answers in the Bot Framework's `.qna` files."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from graftcore.errors import GraftError, Location
from graftfront.answers import entries
from graftfront.answers.entries import Entry, Notes
from graftio import files

_QUESTION = re.compile(r"#+\s*\?(.*)")
_ITEM = re.compile(r"[-*+](?!\*)\s*(.*)")
_FENCE = re.compile(r"(`{3,})\s*\w*")
_SECTION = re.compile(r"(?i)\*{2,3}(filters|prompts)\s*:?\*{2,3}:?")
_ANCHOR = re.compile(r"""<a\s+id\s*=\s*["']?([^"'>\s]+)["']?\s*>\s*</a>""")
_REFERENCE = re.compile(r"\[[^]]*\]\([^)]*\)")
_FOLLOW_UP = re.compile(r"\[[^]]*\]\(\s*#(.*)\)\s*`?context-only`?", re.IGNORECASE)


@dataclass
class _Pair:
    id: str
    questions: list[tuple[Location, str]]
    answer: str | None = None
    answer_where: Location | None = None
    sections: dict[str, Location] = field(default_factory=dict)
    follow_ups: list[tuple[Location, str]] = field(default_factory=list)


def read_qna(path: Path, notes: Notes) -> Iterator[Entry]:
    pairs = _pairs(files.read_text(path, entries.MAX_BYTES), str(path), notes)
    context_only = _context_only(pairs)
    for number, pair in enumerate(pairs):
        if number in context_only:
            notes.add(entries.CONTEXT_ONLY, pair.questions[0][0])
            continue
        for name, where in pair.sections.items():
            notes.add(entries.FILTERS if name == "filters" else entries.PROMPTS, where)
        for where, question in pair.questions:
            yield Entry(question, pair.answer, where, "this pair", answer_where=pair.answer_where)


def _pairs(text: str, name: str, notes: Notes) -> list[_Pair]:
    pairs, anchor, section = list[_Pair](), "", ""
    lines = (Location(name, n, 1, line) for n, line in enumerate(text.split("\n"), 1))
    for where in lines:
        if not (line := where.text.strip()) or line.startswith(">"):
            continue
        item = _ITEM.fullmatch(line)
        if found := _QUESTION.fullmatch(line):
            pairs.append(_Pair(anchor, [(where, found[1])]))
            anchor, section = "", "questions"
        elif found := _ANCHOR.fullmatch(line):
            anchor = found[1]
        elif _REFERENCE.fullmatch(item[1] if item and section == "questions" else line):
            notes.add("a reference to another file or page is not followed", where)
        elif pairs and (found := _SECTION.fullmatch(line)):
            pairs[-1].sections[section := found[1].lower()] = where
        elif pairs and pairs[-1].answer is None and (found := _FENCE.fullmatch(line)):
            pairs[-1].answer, pairs[-1].answer_where = _fenced(lines, found[1], where), where
            section = ""
        elif item and section:
            if section == "questions":
                pairs[-1].questions.append((where, item[1]))
            elif found := _FOLLOW_UP.match(item[1]):
                pairs[-1].follow_ups.append((where, found[1]))
        else:
            fix = "write `# ? question`, any `- other wording`, then one answer between ``` lines"
            raise GraftError("this line is not part of a question or its answer", where, fix)
    return pairs


def _fenced(lines: Iterator[Location], fence: str, start: Location) -> str:
    body = list[str]()
    for where in lines:
        if (line := where.text.strip()) == fence:
            return textwrap.dedent("\n".join(body))
        if _QUESTION.match(line):  # or else the next pair would be said as part of this answer
            break
        if line.startswith(fence):
            fix = "close the answer with a bare ```, or put ```` round an answer that holds code"
            raise GraftError("a second fence opens inside this answer", where, fix)
        body.append(where.text)
    raise GraftError("this answer is never closed", start, f"end it with a line of {fence}")


def _context_only(pairs: list[_Pair]) -> set[int]:
    """A prompt marks the pair that it leads to: by its id, or the first with that question."""
    targets, marked = dict[str, int](), set[int]()
    for number, pair in enumerate(pairs):
        for link in (pair.id, *(f"?{question}" for _, question in pair.questions)):
            targets.setdefault(_target(link), number)
    for where, link in (follow_up for pair in pairs for follow_up in pair.follow_ups):
        if _target(link) not in targets:
            fix = "link to an id, as in (#1), or to a question, as in (#?store-hours)"
            raise GraftError("this prompt leads to no pair of this file", where, fix)
        marked.add(targets[_target(link)])
    return marked


def _target(link: str) -> str:
    return "?" * link.lstrip().startswith("?") + re.sub(r"\W", "", link.lower())
