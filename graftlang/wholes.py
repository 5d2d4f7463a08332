"""Inputs that are held as whole numbers: values to try, and how a prompt writes them."""

from __future__ import annotations

import calendar
import datetime
import random
from collections import Counter
from functools import lru_cache

from graftcore.programs import FIRST_YEAR, LAST_YEAR, Input, Kind
from graftlang import calculations
from graftlang.phrases import normal_form

# Leap days, the days round those that are none, and the ends of months, years and the range.
_HARD_DAYS = (
    *(19000101, 19000228, 19000301, 19991231, 20000229, 20230228, 20240229, 20240301),
    *(20260131, 20260430, 20261231, 20270101, 21000228, 21001231),
)


def hard_values(item: Input) -> list[int]:
    if item.kind is Kind.DATE:
        return list(_HARD_DAYS)
    if item.kind is Kind.EXPRESSION:
        return [own.held for own in calculations.HARD]
    if item.kind is Kind.ROW:
        rows = [*own_names(item.names)]
        longest = max(rows, key=lambda row: len(shown(item, row)))
        return list(dict.fromkeys([rows[0], rows[-1], longest]))
    return [0, 1] if item.kind is Kind.FLAG else [0, 10**item.length - 1, 10 ** (item.length - 1)]


def drawn(item: Input, rng: random.Random) -> int:
    if item.kind is Kind.DATE:
        year, month = rng.randint(FIRST_YEAR, LAST_YEAR), rng.randint(1, 12)
        last = calendar.monthrange(year, month)[1]
        return year * 10**4 + month * 100 + rng.choice([1, last, *rng.sample(range(1, last), 2)])
    if item.kind is Kind.ROW:
        return rng.choice([*own_names(item.names)])
    if item.kind is Kind.EXPRESSION:
        return calculations.drawn(rng).held
    return rng.randrange(2 if item.kind is Kind.FLAG else 10**item.length)


def shown(item: Input, value: int) -> str:
    """The value alone, in its plainest form."""
    if item.kind is Kind.EXPRESSION:
        return str(calculations.Calculation.of(value))
    text = f"{value:0{item.length}}"
    if item.kind is Kind.DATE:
        return f"{text[:4]}-{text[4:6]}-{text[6:]}"
    if item.kind is Kind.ROW:
        return own_names(item.names).get(value, item.names[value])[0]
    return ("no", "yes")[value] if item.kind is Kind.FLAG else text


def entry(item: Input, value: int, rng: random.Random | None = None) -> str:
    """With its label. With `rng`, in one of the forms that people use."""
    if item.kind is Kind.EXPRESSION:  # it needs no label, and "x" would be an operator
        return shown(item, value)
    label, texts = rng.choice(item.labels) if rng else item.labels[0], [shown(item, value)]
    if item.kind is Kind.DATE:
        day = datetime.date.fromisoformat(texts[0])
        month = item.names[day.month - 1][0]
        texts += [f"{month} {day.day}, {day.year}", f"{day.day} {month} {day.year}"]
        if item.order or day.day > 12:
            texts.append(f"{day:%m/%d/%Y}" if item.order == "mdy" else f"{day:%d.%m.%Y}")
    elif item.kind is Kind.DIGITS:
        groups = [texts[0][first : first + 4] for first in range(0, item.length, 4)]
        texts += [" ".join(groups), "-".join(groups)]
    elif item.kind is Kind.ROW:
        texts += own_names(item.names).get(value, ())
    entries = [f"{label}: {text}" for text in texts]
    if item.kind is Kind.FLAG:
        entries.append(f"has {label}" if value else f"{label} absent")
    return rng.choice(entries) if rng else entries[0]


@lru_cache(maxsize=4)
def own_names(names: tuple[tuple[str, ...], ...]) -> dict[int, tuple[str, ...]]:
    """Of each row that has some which no other has."""
    counts = Counter(name for own in names for name in {*map(normal_form, own)})
    rows = (tuple(name for name in own if counts[normal_form(name)] == 1) for own in names)
    return {row: own for row, own in enumerate(rows) if own}
