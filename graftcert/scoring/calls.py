"""A call of a tool is judged as a client sees it: by its name and its parsed arguments."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from graftcert.scoring.answers import Figure, filled, truth_for
from graftcert.scoring.truth import NoRow
from graftio.formats.delta import Delta

Arguments = dict[str, Figure | str | bool | int | Decimal]
_WRAPPING = r"[^{}]{0,80}"  # whatever a chat template puts round a name and its arguments
_DECODER = json.JSONDecoder(parse_float=Decimal)


def call_in(answer: str, name: str) -> dict[str, Any] | None:
    """In any host's form, if the answer is one call of this tool."""
    named = rf"(?<![\w.-]){re.escape(name)}(?![\w.-])"
    if not (start := re.match(rf"{_WRAPPING}\{{?{_WRAPPING}{named}{_WRAPPING}(?=\{{)", answer)):
        return None
    try:
        arguments, end = _DECODER.raw_decode(answer, start.end())
    except (ValueError, RecursionError):
        return None
    closing = (_WRAPPING + r"\}") * start[0].count("{") + _WRAPPING
    return {"name": name, "arguments": arguments} if re.fullmatch(closing, answer[end:]) else None


def promised_arguments(delta: Delta, inputs: Mapping[str, float | str]) -> Arguments | None:
    """None if a table lacks a row that the call needs."""
    try:
        truth, arguments = truth_for(delta, inputs), Arguments()
    except NoRow:
        return None
    for entry in delta.contracts.get("arguments", ()):
        if "optional" in entry and entry["optional"] not in inputs:
            continue
        try:
            parts = filled(delta, entry["say"], truth)
        except NoRow:
            return None
        key, text = entry["key"], "".join(map(str, parts))
        if entry["type"] == "string":
            arguments[key] = text
        elif entry["type"] == "boolean":
            arguments[key] = text == "1"
        else:
            figures = [part for part in parts if isinstance(part, Figure)]
            arguments[key] = figures[0] if figures else _DECODER.decode(text)
    return arguments


def figures_said(wanted: Arguments, call: dict[str, Any] | None) -> list[tuple[Figure, str]] | None:
    """Each computed number, and what the call has for it. None if anything else differs."""
    if call is None or (said := call["arguments"]).keys() != wanted.keys():
        return None
    pairs = []
    for key, value in wanted.items():
        if isinstance(value, Figure) and is_number(said[key]):
            pairs.append((value, format(Decimal(said[key]), "f")))
        elif type(said[key]) is not type(value) or said[key] != value:
            return None
    return pairs


def is_number(value: object) -> bool:
    return type(value) in (int, Decimal)


def shown(name: str, arguments: Arguments) -> str:
    """For a report."""
    entries = (
        f"{key}={json.dumps(x, ensure_ascii=False) if isinstance(x, str | bool) else x}"
        for key, x in arguments.items()
    )
    return f"{name}({', '.join(entries)})"
