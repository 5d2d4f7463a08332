"""What the reader of each format gives: entries, and notes of what it passed over."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from graftcore.errors import Location, note

MAX_BYTES, MAX_ROWS = 16 * 2**20, 10_000
QUESTIONS = ("question", "questions", "prompt", "instruction", "query", "q")
ANSWERS = ("answer", "answers", "response", "output", "completion", "reply", "a")

NO_EXAMPLES = "this intent has no examples, and is left out"
NO_RESPONSE = "this intent has no response, and is left out"
SEVERAL = "of several responses, the first that can be said is used"
CONTEXT_ONLY = "this answer is only for a follow-up, and is left out"
FILTERS = "filters are left out, so this answer is given to everyone"
PROMPTS = "follow-up prompts are left out"


@dataclass(frozen=True)
class Entry:
    """A question and its answer as a file has them, not yet checked."""

    question: Any
    answer: Any
    where: Location
    named: str = "this row"  # in a message
    may_repeat: bool = False  # whether its tool allows a question two answers
    is_training: bool = False
    has_more: bool = False  # whether a conversation goes on round it
    answer_where: Location | None = None  # if it stands apart from the question


class Notes:
    """Each is said once, with all its lines, since an export may earn it hundreds of times."""

    def __init__(self) -> None:
        self._places: dict[tuple[str, str, str], list[Location]] = {}

    def add(self, message: str, where: Location) -> None:
        self._places.setdefault((message, where.file, where.tab), []).append(where)

    def say(self) -> None:
        for (message, *_), places in self._places.items():
            first, *more = sorted(set(places), key=lambda where: (where.line, where.column))
            lines = [f"{w.line}" + f":{w.column}" * (w.line == first.line) for w in more]
            also = f" (also on line{'s' * (len(lines) > 1)} {', '.join(lines)})"
            note(message + also * bool(lines), first)


def pair_in(fields: dict[str, Any]) -> tuple[Any, Any]:
    question, answer = (
        next((fields[key] for key in keys if key in fields), None) for keys in (QUESTIONS, ANSWERS)
    )
    return question, answer
