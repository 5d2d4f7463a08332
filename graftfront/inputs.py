"""Check the `inputs` of a source."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from graftcore.errors import GraftError
from graftcore.programs import MAX_WHOLE_DIGITS, Input, Kind
from graftfront.document import Document
from graftlang import units
from graftlang.phrases import normal_form


def listed(value: str | list[str]) -> tuple[str, ...]:
    """One phrase or several, each on one line."""
    return tuple(" ".join(text.split()) for text in ([value] if isinstance(value, str) else value))


def read_labels(document: Document, name: str) -> tuple[str, ...]:
    entry, where = document.data["inputs"][name], partial(document.key, "inputs", name, "labels")
    labels = listed(entry.get("labels", [] if "choices" in entry else name.replace("_", " ")))
    labels = tuple(label.removesuffix("{}").strip() or label for label in labels)
    for label in labels:
        words = label.removeprefix("{}")
        if "{}" in words or not words.strip(" .,:="):
            raise GraftError(f"{label!r} is not a label", where(), 'write "age", or "{} years old"')
        if words != label and ("choices" in entry or re.search("[0-9]", words)):
            raise GraftError(
                f"{label!r} follows a number, so it cannot hold a digit or name a choice",
                where(),
                "remove it; list a unit such as m2 under `units`, to be read after a label",
            )
    return labels


def read_input(document: Document, name: str) -> Input:
    entry = document.data["inputs"][name]

    def fail(key: str, message: str, fix: str = "") -> GraftError:
        return GraftError(message, document.key("inputs", name, key), fix)

    labels = read_labels(document, name)
    default = entry.get("default")
    if "choices" in entry:
        for key in sorted({"range", "units"} & set(entry)):
            raise fail(key, f"`{name}` has `choices`, so it cannot have `{key}`")
        options = list(entry["choices"])
        if default is not None and str(default) not in options:
            raise fail(
                "default", f"`{name}` has no choice {default!r}", f"use one of {', '.join(options)}"
            )
        choices = tuple((option, listed(phrases)) for option, phrases in entry["choices"].items())
        return Input(
            name,
            labels,
            kind=Kind.CHOICE,
            choices=choices,
            default=None if default is None else options.index(str(default)),
        )
    if "range" not in entry:
        raise GraftError(
            f"`{name}` lacks `range`", document.key("inputs", name), "add `range: [low, high]`"
        )
    low, high = entry["range"]
    if low >= high:
        raise fail("range", f"the range of `{name}` must run from low to high")
    if max(-low, high) >= 10**MAX_WHOLE_DIGITS:
        raise fail("range", f"an input has at most {MAX_WHOLE_DIGITS} digits before the point")
    if default is not None and (isinstance(default, str) or not low <= default <= high):
        raise fail("default", f"the default of `{name}` must be a number from {low:g} to {high:g}")
    seen: dict[str, tuple[str, float]] = {}
    for spelling, factor in entry.get("units", {}).items():
        if not re.search(r"[^\d\s.,]", spelling) or len(spelling) > 200:
            raise fail("units", f"{spelling!r} is not a unit")
        twin, its_factor = seen.setdefault(units.unit_of(spelling), (spelling, factor))
        if abs(its_factor - factor) > 1e-9 * factor:
            raise fail(
                "units", f"{twin!r} and {spelling!r} are the same unit, with different factors"
            )
    item = Input(name, labels, (low, high), tuple(entry.get("units", {}).items()), default=default)
    if document.dialect.has_unit_labels:
        item = replace(item, unit_labels=tuple(filter(_is_unit, labels)))
    if not item.units and len(named := units.accepted_units(item) or {}) > 1:
        message = (
            f"the labels of `{name}` name {' and '.join(named)}; without `units`, all count as 1"
        )
        document.warn(message, document.key("inputs", name))
    return item


def _is_unit(label: str) -> bool:
    return units.unit_of(label.replace("{}", "").strip().lstrip("-")) in units.KNOWN


def require_distinct_labels(document: Document, inputs: Sequence[Input]) -> None:
    owners: dict[str, str] = {}
    for item in inputs:
        # A choice's phrase may repeat its own label; it then wins.
        phrases = [(label, f"`{item.name}`") for label in item.labels if not item.choices]
        phrases += [(p, f"`{item.name}` = {option}") for option, some in item.choices for p in some]
        for phrase, owner in phrases:
            first = owners.setdefault(normal_form(phrase.replace("_", " ")).rstrip(".,:="), owner)
            if first != owner:
                where = document.key("inputs", item.name)
                raise GraftError(
                    f"{phrase!r} stands for both {first} and {owner}", where, "keep it for one"
                )
