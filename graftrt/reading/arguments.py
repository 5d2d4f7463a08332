"""What the names of a call's numbers say of the ways in which they can come without a label."""

from __future__ import annotations

import re
from collections.abc import Sequence

from graftcore.programs import NUMERALS, Formula, Kind
from graftlang.english import singular, words_of
from graftlang.patterns import is_clock
from graftrt.grammar.lexicon import Roles

MAX_PLACES = 4  # numbers that are taken in order
LONE, SPAN, BOX = "lone", ("origin", "goal"), ("length", "width", "depth")
_ENDS = (
    {"start", "starting", "begin", "beginning", "initial", "from", "old", "original"}
    | {"min", "minimum", "lower", "low", "current"},
    {"end", "ending", "stop", "final", "to", "new", "max", "maximum", "upper", "high", "target"},
)
_SIDES = {"length", "row"}, {"width", "breadth", "column", "col"}, {"height", "depth"}
_RANKS = ("1 2 3 4".split(), "a b c d".split(), "first second third fourth".split())
_AXES = "x y z lat latitude lon long lng longitude".split()


def takes_questions(program: Formula) -> bool:
    likeness = program.likeness
    return not likeness or any(text.endswith("?") for text in likeness.examples[0])


def calculates(program: Formula) -> bool:
    """Such a tool changes nothing, and its numbers may come in a story or a supposition."""
    needed = [item for item in program.inputs if item.default is None]
    has_text = any(item.kind is Kind.TEXT for item in needed)
    return takes_questions(program) and bool(needed_numbers(program)) and not has_text


def takes_time(program: Formula) -> bool:
    return any(x.kind is Kind.TEXT and is_clock(x.pattern) for x in program.inputs)


def needs_nothing(program: Formula) -> bool:
    return all(item.default is not None for item in program.inputs)


def needed_numbers(program: Formula) -> list[int]:
    return [slot for slot in _numbers(program) if program.inputs[slot].default is None]


def takes_any_number(program: Formula) -> bool:
    """It needs one number, which counts no noun. In "a room for 2", that is not the nights."""
    needed = [program.inputs[slot] for slot in needed_numbers(program)]
    return len(needed) == 1 and f"{{}} {needed[0].labels[0].split()[-1]}" not in needed[0].labels


def facts_of(programs: Sequence[Formula]) -> Roles:
    """They choose the sections of calls.txt, and every word of the link has them."""
    calls = [program for program in programs if program.call]
    shared = frozenset(["CALLS"] * bool(calls) + ["CLOCKS"] * any(map(takes_time, calls)))
    if len(calls) < len(programs):
        return shared.union(["MIXED"] * bool(calls))
    counting = [program for program in programs if _numbers(program)]
    kinds = {item.kind for program in programs for item in program.inputs}
    is_lone = kinds.isdisjoint([Kind.DATE, Kind.DIGITS]) and all(
        len(_numbers(p)) == 1 and takes_any_number(p) and not calculates(p) for p in counting
    )
    facts = {
        "ONLY_CALLS": True,
        "LONE": is_lone,
        "SEVERAL": not is_lone,
        "CALCULATES": all(map(calculates, counting)),
        "SPANS": any(map(_span, counting)),
        "BOXES": any(map(_box, counting)),
        "ORDERED": any(map(series_of, counting)),
    }
    return shared.union(fact for fact, holds in facts.items() if holds)


def shapes_of(program: Formula, facts: Roles) -> dict[str, int]:
    """The slot that each rule `by_...` of calls.txt gives a number to."""
    if "LONE" in facts:
        return dict.fromkeys([LONE], _numbers(program)[0]) if _numbers(program) else {}
    pairs = [*zip(SPAN, _span(program), strict=False), *zip(BOX, _box(program), strict=False)]
    return dict(pairs) if "SEVERAL" in facts else {}


def count_places(programs: Sequence[Formula]) -> int:
    if "SEVERAL" not in facts_of(programs):
        return 0
    return max(1, *(len(series_of(program)) for program in programs))


def series_of(program: Formula) -> list[int]:
    """The slots whose names give only their order, as `a` and `b`, `side1`, or `x1` and `y1` do."""
    ranked: dict[int, tuple[int, str]] = {}
    for slot in needed_numbers(program):
        words = _words(program, slot)
        ranks = [(own.index(word), word) for word in words for own in _RANKS if word in own]
        if ranks or (len(words) == 1 and words[0] in _AXES):
            rank, mark = ranks[-1] if ranks else (0, "")
            ranked[slot] = rank, " ".join(word for word in words if word != mark)
    stems = {stem for _, stem in ranked.values()}
    if stems <= {*_AXES}:
        slots = sorted(ranked, key=lambda slot: (ranked[slot][0], _AXES.index(ranked[slot][1])))
    else:
        slots = sorted(ranked, key=ranked.__getitem__) * (len(stems) == 1)
    return slots if 1 < len(slots) <= MAX_PLACES else []


def _numbers(program: Formula) -> list[int]:
    return [slot for slot, item in enumerate(program.inputs) if item.kind in NUMERALS]


def _words(program: Formula, slot: int) -> list[str]:
    item = program.inputs[slot]
    return words_of(re.sub("(?<=[a-z])(?=[A-Z]$)", " ", (*item.labels, item.name)[0]))


def _one_each(program: Formula, names: Sequence[set[str]]) -> list[int]:
    """The slots that these name in turn, or none if one names two."""
    found = [
        [slot for slot in _numbers(program) if own & {*map(singular, _words(program, slot))}]
        for own in names
    ]
    slots = [slot for own in found for slot in own]
    return slots if all(len(own) < 2 for own in found) and len({*slots}) == len(slots) > 1 else []


def _span(program: Formula) -> list[int]:
    return _one_each(program, _ENDS)


def _box(program: Formula) -> list[int]:
    return _one_each(program, _SIDES)
