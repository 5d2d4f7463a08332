"""Check the inputs that have a `type`, or that name a row."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from babel import Locale
from babel.dates import get_month_names

from graftcore.errors import GraftError
from graftcore.programs import FIRST_YEAR, LAST_YEAR, Input, Kind
from graftfront.calculations import as_expression
from graftfront.document import Document
from graftfront.inputs import listed, read_input, read_labels
from graftfront.manners import date_order
from graftfront.tables import LookupTable, column_name
from graftfront.texts import read_text
from graftlang.phrases import normal_form
from graftlang.wholes import own_names

MAX_NAME_CHARACTERS = 200
_KEYS = {  # that each kind takes, beside `type`, `labels` and `glossary`
    Kind.NUMBER: ("range", "units", "choices", "default", "optional"),
    Kind.INTEGER: ("range", "units", "default", "optional"),
    Kind.DATE: ("optional",),
    Kind.DIGITS: ("length", "optional"),
    Kind.FLAG: (),
    Kind.ROW: ("row_of", "named_by", "default"),
    Kind.TEXT: ("pattern", "default", "optional"),
    Kind.EXPRESSION: (),
}


def read_any_input(
    document: Document, name: str, tables: Mapping[str, LookupTable], locale: Locale | None
) -> Input:
    entry = document.data["inputs"][name]
    kind = Kind(entry.get("type", Kind.ROW if "row_of" in entry else Kind.NUMBER))
    for key in (key for key in entry if key not in (*_KEYS[kind], "type", "labels", "glossary")):
        raise GraftError(
            f"`{name}` is of the type {kind}, so it cannot have `{key}`",
            document.key("inputs", name, key),
            "remove it",
        )
    item = _of_kind(document, name, kind, tables, locale)
    return _optional(document, item) if entry.get("optional") else item


def _optional(document: Document, item: Input) -> Input:
    """Its default is never said. It only keeps the arithmetic within its ranges."""
    where = document.key("inputs", item.name, "optional")
    if "call" not in document.data:
        raise GraftError("only an argument of a `call` can be left out", where, "give a `default`")
    if item.default is not None:
        raise GraftError(f"`{item.name}` has a default, so it is never left out", where, "keep one")
    low, high = item.range
    return replace(item, is_optional=True, default=min(max(0, low), high))


def _of_kind(
    document: Document,
    name: str,
    kind: Kind,
    tables: Mapping[str, LookupTable],
    locale: Locale | None,
) -> Input:
    entry = document.data["inputs"][name]
    if kind is Kind.TEXT:
        return read_text(document, name)
    if kind is Kind.NUMBER:
        return read_input(document, name)
    if kind is Kind.INTEGER:
        return _integer(document, read_input(document, name))
    labels = read_labels(document, name)
    for label in (label for label in labels if "{}" in label):
        raise GraftError(
            f"only a number can stand before its label, as in {label!r}",
            document.key("inputs", name, "labels"),
        )
    item = Input(name, labels, kind=kind, is_labelled="labels" in entry)
    if kind is Kind.FLAG:
        return replace(item, range=(0, 1), default=0, length=1)
    if kind is Kind.DATE:
        days = FIRST_YEAR * 10**4 + 101, LAST_YEAR * 10**4 + 1231
        return replace(item, range=days, length=8, names=_months(locale), order=date_order(locale))
    if kind is Kind.EXPRESSION:
        return as_expression(item)
    if kind is Kind.ROW:
        return _row(document, item, entry, tables)
    if entry.get("length", 0.5) % 1:
        raise GraftError(
            f"`{name}` needs a whole `length`", document.key("inputs", name), "add `length: 16`"
        )
    return replace(item, range=(0, 10 ** int(entry["length"]) - 1), length=int(entry["length"]))


def as_integer(item: Input) -> Input:
    """A unit that would make a fraction of it is not inherited."""
    whole = tuple((unit, factor) for unit, factor in item.units if factor == int(factor))
    return replace(item, kind=Kind.INTEGER, units=whole)


def _integer(document: Document, item: Input) -> Input:
    numbers = {
        "range": item.range,
        "default": [item.default or 0],
        "units": dict(item.units).values(),
    }
    for key, own in numbers.items():
        if any(number != int(number) for number in own):
            message = f"`{item.name}` is an integer, so its `{key}` holds whole numbers"
            raise GraftError(message, document.key("inputs", item.name, key), "or remove `type`")
    return as_integer(item)


def _months(locale: Locale | None) -> tuple[tuple[str, ...], ...]:
    lists = [
        get_month_names(width, context, own)
        for own in ("en", "en_GB", locale or "en")
        for width in ("wide", "abbreviated")
        for context in ("format", "stand-alone")
    ]
    months = [dict.fromkeys(names[month].rstrip(".") for names in lists) for month in range(1, 13)]
    return tuple(tuple(name for name in own if not re.search(r"\d", name)) for own in months)


def _row(
    document: Document, item: Input, entry: dict[str, Any], tables: Mapping[str, LookupTable]
) -> Input:
    if not (table := tables.get(entry["row_of"])):
        fix = f"use one of {', '.join(tables)}" if tables else "add it under `tables`"
        raise GraftError(
            f"there is no table `{entry['row_of']}`",
            document.at("inputs", item.name, "row_of"),
            fix,
        )
    where = document.key("inputs", item.name, "named_by" if "named_by" in entry else "row_of")
    columns = [
        table.texts(column_name(name), where)
        for name in listed(entry.get("named_by", table.keys[:1]))
    ]
    names = tuple(tuple(dict.fromkeys(listed(list(own)))) for own in zip(*columns, strict=True))
    places: dict[str, int] = {}
    for place, name in ((place, name) for place, own in enumerate(names) for name in own):
        if len(name) > MAX_NAME_CHARACTERS or not any(map(str.isalnum, name)):
            message = f"{name[:40]!r} cannot be a name"
            fix = f"give it letters or digits, and at most {MAX_NAME_CHARACTERS} characters"
            raise GraftError(message, table.where(place), fix)
        if (first := places.setdefault(normal_form(name), place)) != place:
            message = f"{name!r} also names the row on {table.where(first).row}"
            document.warn(f"{message}, so it is refused as ambiguous", table.where(place))
    if not own_names(names):
        raise GraftError(f"these names do not tell the rows of `{table.name}` apart", where)
    default = places.get(normal_form(str(entry["default"]))) if "default" in entry else None
    if default is None and "default" in entry:
        raise GraftError(
            f"no row of `{table.name}` is named {entry['default']!r}",
            document.at("inputs", item.name, "default"),
        )
    last = len(table) - 1
    return replace(item, range=(0, last), length=len(str(last)), names=names, default=default)
