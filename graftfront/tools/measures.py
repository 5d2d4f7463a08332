"""The range and the units of a numeric parameter."""

from __future__ import annotations

import math
import re
from fractions import Fraction
from functools import cache
from typing import Any, TypeGuard

from graftfront.tools.schemas import Parameter, Unreadable
from graftlang import english, units
from graftlang.english import words_of

LARGEST = 10**11 - 1  # where a schema sets no bound
_MAX_UNITS = 32
_RANKS = "first", "second", "third", "fourth"
_FRACTION = re.compile(
    r"(?i)decimal\b(?! place)|fraction|\b0(\.0)?( and | to |, ?|[-–])1(\.0)?\b(?![.,]\d)"
)
_PERCENT = re.compile(r"(?i)per ?cent|\bpct\b|\bin %|\(%\)")
_EXAMPLE = re.compile(
    r"(?i)(?:e\.g\.|example|such as|defaults?(?: to| is)?)[,:]? (\d+\.?\d*+)(?! ?%)"
)
_ANNOUNCES = r"(?:\bin|\(|\bunits?(?: is| of|:)?|\bnumber of|\bmany) ?(?:degrees? (?=[CFK]))?"


def range_of(parameter: Parameter, accepted: dict[str, float]) -> list[float]:
    """It is cut down to what can be written in the smallest of its units."""
    most = round((LARGEST + 1) * min([1, *accepted.values()])) - 1
    schema, step = parameter.schema, 1 if parameter.type == "integer" else 1e-6
    ends = []
    for key, side, whole in (("minimum", -1, math.ceil), ("maximum", 1, math.floor)):
        strict = schema.get(f"exclusive{key.title()}")
        end = strict if is_number(strict) else schema.get(key)
        if end is not None and not is_number(end):
            raise Unreadable(f"its `{key}` is not a number", "write it with no quotes")
        end = max(-most, min(most, side * most if end is None else end))
        is_strict = strict is True or is_number(strict)
        inner = whole(end) if step == 1 else end
        ends.append(round(inner - side * step * (is_strict and inner == end), 6))
    if ends[0] >= ends[1]:
        raise Unreadable("its range holds at most one value", "lower `minimum`, or raise `maximum`")
    return ends


def is_number(value: Any) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool)


def units_of(parameter: Parameter) -> dict[str, float]:
    """A unit that the schema states is converted to. With none, a number goes as it is written."""
    if is_fraction(parameter):
        return {"%": 0.01, units.BARE: 1}
    if stated := _unit_or_percent(parameter):
        (sizes,) = (own for _, own in _families() if stated in own)
        ratios = {unit: size / sizes[stated] for unit, size in sizes.items()}
        exact = {
            unit: int(ratio) if ratio >= 1 else float(ratio)
            for unit, ratio in ratios.items()
            if ratio <= 3600
            and (ratio * (1 if parameter.type == "integer" else 1000)).denominator == 1
        }
        return _spelled({stated: 1} | exact, True) | {units.BARE: 1}
    if is_unsure_share(parameter):
        return {units.BARE: 1}
    dimension = dimension_of(parameter)
    likely: dict[str, float] = {
        unit: 1 for name, own in _families() if name == dimension for unit in own
    }
    return _spelled(likely, False) | {units.UNLISTED: 1} if likely else {}


def is_identifier(parameter: Parameter) -> bool:
    """Whether it names a thing, as `room_number` does, and measures nothing."""
    *thing, last = words_of(parameter.key)
    is_named = bool(thing) and last in ("number", "no", "id") and parameter.type == "integer"
    return is_named and not english.is_common(thing[-1]) and thing[-1] not in _RANKS


def is_fraction(parameter: Parameter) -> bool:
    """Whether 5% is 0.05 to it."""
    schema, text = parameter.schema, parameter.description
    if parameter.type == "integer":
        return False
    if _FRACTION.search(text) or schema.get("maximum") == 1:
        return True
    is_small = "probability" in words_of(f"{parameter.key} {text}") or 0 < _typical(parameter) < 1
    return (
        is_small
        and dimension_of(parameter) == "share"
        and not _PERCENT.search(parameter.key + text)
    )


def is_unsure_share(parameter: Parameter) -> bool:
    """Nothing in the schema says whether 5% is 5 or 0.05 to it."""
    is_whole = parameter.type != "number" or _typical(parameter) > 1
    is_sure = is_whole or _unit_or_percent(parameter) or is_fraction(parameter)
    return dimension_of(parameter) == "share" and not is_sure


def _unit_or_percent(parameter: Parameter) -> str:
    text = f"{' '.join(words_of(parameter.key))} {parameter.description}"
    return stated_unit(parameter) or "%" * bool(_PERCENT.search(text))


def _typical(parameter: Parameter) -> float:
    """Its default, an example in its description, or its maximum. 0 if it has none."""
    found = _EXAMPLE.search(parameter.description)
    values = parameter.schema.get("default"), found and float(found[1])
    return next((x for x in (*values, parameter.schema.get("maximum")) if is_number(x) and x), 0)


def dimension_of(parameter: Parameter) -> str:
    """By the last word of its name that has one, or else by what its description begins with."""
    head = re.split(r"(?i) (?:of|in|for|to|at|on|per|between|from) ", parameter.description)[0]
    words = [*reversed(words_of(parameter.key)), *reversed(words_of(head)[:4])]
    return "" if counted_noun(parameter) else english.kind_of("dimensions", words)


def counted_noun(parameter: Parameter) -> str:
    """The "trials" of `num_trials`, or of "The number of independent trials"."""
    words = words_of(parameter.key)
    found = re.match(
        r"(?i)(?:\w+ ){0,2}?(?:number of|count of|how many) (.*)", parameter.description
    )
    nouns = words_of(found[1])[:2] if found else []
    if words[1:] and (words[0] in ("n", "num", "number") or words[-1] == "count"):
        nouns += [*words, *[english.plural(words[0])] * (words[-1] == "count")]
    return next((word for word in nouns if english.singular(word) != word), "")


def stated_unit(parameter: Parameter) -> str:
    """Empty if it names none, several, or one that graft does not know."""
    spellings = _spellings()
    names = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    pattern = rf"{_ANNOUNCES}(?:US )?({names})(?![\w²³])( per | or |[/^*·]| squared| [a-zA-Z]+/)?"
    for found in re.finditer(pattern, parameter.description, re.IGNORECASE):
        unit = spellings.get(found[1].lower() if found[1][1:] else found[1], "")
        if unit:
            return "" if found[2] and unit not in (*units.CURRENCIES, "%") else unit
    *others, last = words_of(parameter.key) or [""]
    is_unit = "per" not in others and (len(last) > 3 or (bool(others) and last != "min"))
    return spellings.get(last, "") * is_unit


@cache
def _families() -> list[tuple[str, dict[str, Fraction]]]:
    return [
        (heads[0], {unit: Fraction(size) for unit, size in map(str.split, own)})
        for heads, own in english.rows("units")
    ]


def _others(unit: str) -> list[str]:
    return [text for heads, own in english.rows("spellings") if unit in heads for text in own]


@cache
def _spellings() -> dict[str, str]:
    """In a description, a unit of one letter must be in its own case."""
    found: dict[str, str] = {}
    for unit in (unit for _, own in _families() for unit in own):
        own = [text for text in _others(unit) if len(text) > 1 or text == "K"]
        for text in (unit, *units.KNOWN.get(unit, ()), *own):
            found.setdefault(text.lower() if text[1:] else text, unit)
    return {text: unit for text, unit in found.items() if text not in ("in", "second", "y")}


def _spelled(factors: dict[str, float], is_stated: bool) -> dict[str, float]:
    """The reader has the other spellings of the units that it knows."""
    more = {text: factor for unit, factor in factors.items() for text in _others(unit)}
    more = {text: factor for text, factor in more.items() if is_stated or text != "second"}
    return dict([*(factors | more).items()][: _MAX_UNITS - 1])
