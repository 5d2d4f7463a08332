"""Numbers in the marks of a program's locale."""

from __future__ import annotations

import re

from graftcore.programs import MARKS, Formula, Program


def marks_of(program: Program) -> tuple[str, str]:
    return program.marks if isinstance(program, Formula) else MARKS


def marks_said(program: Program) -> tuple[str, str]:
    return program.spoken_marks if isinstance(program, Formula) else MARKS


def localised(number: str, marks: tuple[str, str]) -> str:
    """From a number as Python writes it."""
    return number.translate(str.maketrans(dict(zip(MARKS, marks, strict=True))))


def plain(number: str, marks: tuple[str, str]) -> str:
    """Back to one that Python reads."""
    return number.replace(marks[0], "").replace(marks[1], ".")


def pattern(marks: tuple[str, str]) -> str:
    """A regular expression, with one group, for a number in an answer."""
    group, point = map(re.escape, marks)
    return rf"([-+]?\d+(?:{group}\d{{3}})*(?:{point}\d+)?)"


def for_prompts(program: Program) -> tuple[str, str]:
    """The reader takes a point or a comma between groups, whatever else the locale has."""
    return (".", ",") if marks_of(program)[1] == "," else MARKS


def as_typed(text: str, program: Program) -> str:
    """A prompt, with each number in the program's marks."""
    return re.sub(r"\d[\d,.]*\d", lambda found: localised(found[0], for_prompts(program)), text)
