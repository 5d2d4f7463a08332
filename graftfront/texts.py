"""Check the inputs of `type: text`, and find where an answer must escape one."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import replace

from graftcore.errors import GraftError
from graftcore.expressions import Expression
from graftcore.programs import EMAIL, MAX_TEXTS, NAME, QUOTED, Field, Input, Kind, Say
from graftfront.document import Document
from graftfront.inputs import listed
from graftlang import patterns

_MAX_DEFAULT = 1000  # characters
_NAMED = EMAIL, NAME, QUOTED
_LABEL_FIX = 'write "note", "add {} to" with the word that ends the text, or "* that" after a name'


def read_text(document: Document, name: str) -> Input:
    entry = document.data["inputs"][name]
    item = Input(
        name,
        _labels(document, name),
        kind=Kind.TEXT,
        is_labelled="labels" in entry,
        pattern=_pattern(document, name),
    )
    if (default := entry.get("default")) is None:
        return item
    if not isinstance(default, str) or len(default) > _MAX_DEFAULT:
        message = f"the default of `{name}` must be a text of at most {_MAX_DEFAULT} characters"
        fix = "shorten it" if isinstance(default, str) else "put quotes round it"
        raise GraftError(message, document.at("inputs", name, "default"), fix)
    return replace(item, default=0, default_text=default)


def _labels(document: Document, name: str) -> tuple[str, ...]:
    given = listed(document.data["inputs"][name].get("labels", name.replace("_", " ")))
    labels = tuple(label.removesuffix("{}").strip() or label for label in given)
    for label in labels:
        before, _, after = label.removeprefix("*").partition("{}")
        if not before.strip() or "{}" in after or "*" in before + after:
            where = document.key("inputs", name, "labels")
            raise GraftError(f"{label!r} is not a label of a text", where, _LABEL_FIX)
    return labels


def _pattern(document: Document, name: str) -> str:
    pattern: str = document.data["inputs"][name].get("pattern", "")
    if pattern and pattern not in _NAMED:
        where = document.at("inputs", name, "pattern")
        fix = f"use {', '.join(_NAMED)}, or classes, literals and counts: '[A-Z]-[0-9]{{6}}'"
        if pattern.isalpha():  # it would match only that word
            raise GraftError(f"there is no pattern `{pattern}`", where, fix)
        try:
            patterns.parse(pattern)
        except ValueError as error:
            raise GraftError(f"graft cannot match this pattern: {error}", where, fix) from error
    return pattern


def require_few_texts(document: Document, inputs: Sequence[Input]) -> None:
    for item in [item for item in inputs if item.kind is Kind.TEXT][MAX_TEXTS:]:
        message = f"a program has at most {MAX_TEXTS} texts"
        raise GraftError(message, document.key("inputs", item.name), "make one of them a choice")


def with_escapes(parts: Sequence[str | Field[Expression]]) -> Say:
    """If the answer is JSON, a text that stands in one of its strings is escaped."""
    texts = [part if isinstance(part, str) else "0" for part in parts]
    if not _is_json("".join(texts)):
        return tuple(parts)
    return tuple(
        replace(part, escapes=_ends_in_string("".join(texts[:n])))
        if isinstance(part, Field) and part.copies is not None
        else part
        for n, part in enumerate(parts)
    )


def _is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict | list)
    except (ValueError, RecursionError):
        return False


def _ends_in_string(text: str) -> bool:
    return re.sub(r"\\.", "", text).count('"') % 2 == 1
