"""Mark the words that show whether a turn asks for a tool, and for which."""

from __future__ import annotations

from collections.abc import Sequence

from graftcore.linear import Linear, total
from graftcore.programs import Formula, Kind
from graftrt.grammar.marks import Marks
from graftrt.grammar.syntax import Test, both, either, negation
from graftrt.reading.arguments import (
    calculates,
    count_places,
    needs_nothing,
    takes_questions,
    takes_time,
)
from graftrt.reading.keywords import has_prose, things_of
from graftrt.reading.request_words import can_cancel, familiar_role, keyword_role, opposite_role


def has_keyword(program: str) -> str:
    return f"keyword of {program}"


def misfits(program: str) -> str:
    """The sign of a verb, a time or a thing that is not the tool's."""
    return f"misfit of {program}"


def request_marks(marks: Marks, programs: Sequence[Formula]) -> dict[str, Linear]:
    """Counts on words, by the name of the sign that each gives to its turn."""
    calls, delays = [program for program in programs if program.call], marks.words.delays
    needed = dict.fromkeys("retracts wavers narrates consents counts".split(), bool(calls))
    needed |= dict.fromkeys(["orders", "enquires"], not all(map(calculates, calls)))
    needed |= {"urges": any(map(has_prose, calls)), "solicits": any(map(calculates, calls))}
    needed["cancels"] = len({*map(can_cancel, calls)}) > 1
    needed["has_verb"] = any(any(things_of(program)) for program in calls)
    needed["apart"] = count_places(programs) > 1
    found = {rule: total(marks(rule, d) for d in delays if own) for rule, own in needed.items()}
    for program in calls:
        found[has_keyword(program.name)] = marks.words.where(keyword_role(program.name), 0)
        found[misfits(program.name)] = marks.where(misfits(program.name), _misfit(program))
    return found


def _misfit(program: Formula) -> Test:
    if calculates(program):
        return False
    has_date = any(item.kind is Kind.DATE for item in program.inputs)
    # A scope of phrases does not show which verbs the tool has.
    verb: Test = "any_verb" if program.likeness else "UNDOES"
    word = both(either(verb, not has_date and "DEFERS"), negation(familiar_role(program.name)))
    is_timed = not takes_time(program) and both("CLOCKS", "timed")
    return either(word, is_timed, opposite_role(program.name), _other_thing(program))


def _other_thing(program: Formula) -> Test:
    labels = (label for item in program.inputs for label in item.labels)
    has_frame = has_prose(program) and any("{}" in label for label in labels)
    acts = not (takes_questions(program) or has_prose(program))
    is_own = either(familiar_role(program.name), keyword_role(program.name))
    return either(
        acts and either("modifies", both("object", negation(is_own))),
        "modifies_thing",
        has_frame and "modified",
        needs_nothing(program) and either("qualified", acts and "mere"),
    )
