"""What a table's cells mean. The compiler and the certifier read them alike."""

from __future__ import annotations

import datetime
import re
from collections.abc import Sequence
from fractions import Fraction

from graftcore.programs import MARKS
from graftlang.numbers import plain
from graftlang.phrases import normal_form

Cell = Fraction | datetime.date | str
_SIGNS = "$€£¥ "
_POWER = "(?:[eE][-+][0-9]{1,2})?"
NOTATIONS = MARKS, (".", ","), (" ", "."), (" ", ",")


def column_of(texts: Sequence[str], marks: tuple[str, str], is_code: bool) -> list[Cell]:
    """Numbers or dates if most cells are, with a text left for each that is not. Else all texts.

    One leading zero makes them all texts. If it `is_code`, so does one text, or a long number.
    """
    notations = dict.fromkeys([marks, *NOTATIONS])
    readings: list[list[Cell]] = [[number_in(text, own) for text in texts] for own in notations]
    readings.append(list(map(_date, texts)))
    best = min(readings, key=_texts_in)
    is_padded = any(must_stay_text(text, is_code) for text in texts)
    is_text = is_padded or _texts_in(best) > (0 if is_code else len(texts) / 2)
    return list(texts) if is_text else best


def must_stay_text(text: str, is_code: bool) -> bool:
    """Digits with a leading zero, a phone number, or a code that is too long for a number."""
    return bool(re.fullmatch(r"0\d+|\+\d{9,}" + r"|\d{13,}" * is_code, text))


def key_of(cell: Cell) -> Cell:
    """Letter case and spacing do not tell two keys apart."""
    return normal_form(cell) if isinstance(cell, str) else cell


def _texts_in(cells: list[Cell]) -> int:
    return sum(isinstance(cell, str) for cell in cells)


def number_in(text: str, marks: tuple[str, str]) -> Cell:
    """The text itself, if it is no number with these marks."""
    marks = re.sub(r"\s", " ", marks[0]), marks[1]
    group, point = map(re.escape, marks)
    bare = re.sub(f"^(-?)[{_SIGNS}]+|[{_SIGNS}]+$", r"\1", " ".join(text.replace("−", "-").split()))
    whole = rf"[0-9]{{1,24}}|[1-9][0-9]{{0,2}}({group}[0-9]{{3}}){{1,7}}"
    found = re.fullmatch(
        rf"([-+]?(?:{whole}|(?={point}))(?:{point}[0-9]{{1,24}})?{_POWER}) ?(%?)", bare
    )
    if not found:
        return text
    return Fraction(plain(found[1], marks)) / (100 if found[3] else 1)


def _date(text: str) -> Cell:
    try:
        return datetime.date.fromisoformat(text) if len(text) == len("2000-01-01") else text
    except ValueError:
        return text
