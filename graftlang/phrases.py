"""When two phrases are the same."""

from __future__ import annotations

import re
import unicodedata


def normal_form(phrase: str) -> str:
    """What is left of a phrase when letter case and spacing are ignored."""
    spaced = " ".join(unicodedata.normalize("NFC", phrase).casefold().replace("’", "'").split())
    return re.sub(r" (?=[?!])", "", spaced)


def plain_form(question: str) -> str:
    """The same, and without the marks at its end."""
    return normal_form(question).rstrip(" .?!") or question


def without_numbers(question: str) -> str:
    return " ".join(word for word in question.split() if not re.match(r"\W*\d", word)) or question
