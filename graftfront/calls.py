"""Check `call`, and write each of its arguments as JSON."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from graftcore.errors import GraftError, Location
from graftcore.expressions import Condition, Expression
from graftcore.programs import Argument, Call, Field, Kind, Say, joined, template
from graftfront.document import Document
from graftfront.parser import Names, names_in
from graftfront.saying import FIELD, Part, Saying
from graftfront.values import Date, Digits, TableRow, Text
from graftio.formats.sections import StoredArgument
from graftlang.texts import escaped

_BRACED = re.compile(r"\{([^:{}]*)(?::([^{}]*))?\}")
_BARE = re.compile(r"true|false|-?(0|[1-9][0-9]*)(\.[0-9]+)?")  # values of JSON with no quotes
_JSON_NUMBER = re.compile(r"(\.\d+[fg]|[dg])?")
_TRUTHS = "false", "true"


def read_call(
    document: Document, names: Names, formulas: Mapping[str, str], saying: Saying
) -> tuple[Call, list[StoredArgument]]:
    """The call, and its arguments as a certifier needs them."""
    given = document.data["call"]
    entry: dict[str, Any] = given if isinstance(given, dict) else {"name": given}
    optional = {item.name: slot for slot, item in enumerate(names.inputs) if item.is_optional}
    _require_unread(document, optional, formulas)
    pairs: list[tuple[Argument, StoredArgument]] = []
    for key, text in entry.get("arguments", {x.name: x.name for x in names.inputs}).items():
        is_listed = "arguments" in entry
        where = document.at("call", "arguments", key) if is_listed else document.key("inputs", key)
        name, spec = _field_in(text, where)
        for part in optional.keys() & (set(names_in(name)) - {name}):
            message = f"`{part}` is optional, so it can only be an argument by itself"
            raise GraftError(message, where, "give it a `default` instead")
        value, stored = _value(saying, key, name, spec, where)
        if saying.text_slot(name) is not None and any(own.value == value for own, _ in pairs):
            message = f"`{name}` is a text, which a call can pass only once"
            raise GraftError(message, where, "remove one of the two")
        if name in optional:
            stored["optional"] = name
        pairs.append((Argument(key, value, optional.get(name)), stored))
    pairs.sort(key=lambda pair: pair[0].optional is not None)
    for name in sorted(optional.keys() - {stored.get("optional") for _, stored in pairs}):
        where = document.key("inputs", name, "optional")
        raise GraftError(f"`{name}` is optional, and no argument", where, "add it to `arguments`")
    question = " ".join(entry.get("question", "").split()) or _question(document, entry["name"])
    call = Call(entry["name"], tuple(argument for argument, _ in pairs), question)
    saying.refuse_lacking([part.expr for part in call.say if isinstance(part, Field)], None)
    return call, [stored for _, stored in pairs]


def _require_unread(
    document: Document, optional: Mapping[str, int], formulas: Mapping[str, str]
) -> None:
    for defined, text in formulas.items():
        for name in (name for name in names_in(text) if name in optional):
            message = f"`{name}` is optional, so it may have no value for `{defined}`"
            raise GraftError(message, document.at("let", defined), "give it a `default` instead")


def _field_in(text: str, where: Location) -> tuple[str, str]:
    """Its name and its format."""
    braced = _BRACED.fullmatch(text := text.strip())
    name, spec = (braced[1], braced[2] or "") if braced else (text, "")
    try:
        if FIELD.fullmatch(name) and names_in(name):
            return name, spec
    except SyntaxError:
        pass
    fix = 'name an input or a `let`, or write one field: "{total:.2f}"'
    raise GraftError(f"{text[:40]!r} cannot be an argument", where, fix)


def _value(
    saying: Saying, key: str, name: str, spec: str, where: Location
) -> tuple[Say, StoredArgument]:
    value = saying.value(name, where) if saying.text_slot(name) is None else None
    if isinstance(value, TableRow):
        return _value(saying, key, f"{name}.{value.table.keys[0]}", spec, where)
    stored: StoredArgument = {"key": key, "type": "string", "say": ""}
    if isinstance(value, Expression) and isinstance(value.type, Condition) and not spec:
        stored["type"], spec = "boolean", "d"
    elif isinstance(value, Expression) or (isinstance(value, Digits) and spec):
        stored["type"], spec = "number", spec or "g"
        if not _JSON_NUMBER.fullmatch(spec):
            fix = f"write {{{name}:.2f}}, or {{{name}:g}} for no zeros at the end"
            raise GraftError(f"JSON has no number in the format `{spec}`", where, fix)
    elif isinstance(value, Date):
        spec = spec or "%Y-%m-%d"
    elif isinstance(value, Text) and saying.kind_of(name) is Kind.CHOICE:
        stored["type"] = "literal" if all(map(_BARE.fullmatch, value.words)) else "string"
    parts = saying.fields(name, spec, where)
    stored["say"] = template(parts)
    return _as_json(stored["type"], parts), stored


def _as_json(kind: str, parts: Sequence[Part]) -> Say:
    if kind == "string":
        return joined(['"', *map(_escaped, parts), '"'])
    if kind == "boolean":
        (part,) = parts
        return (_TRUTHS[int(part)] if isinstance(part, str) else replace(part, words=_TRUTHS),)
    return tuple(parts)


def _escaped(part: Part) -> Part:
    if isinstance(part, str):
        return escaped(part)
    return replace(part, words=tuple(map(escaped, part.words)), escapes=part.copies is not None)


def _question(document: Document, name: str) -> str:
    summary = " ".join(document.data.get("summary", "").split()).rstrip(".!?")
    if not summary[1:2].isupper():  # as in "SMS a contact"
        summary = summary[:1].lower() + summary[1:]
    return f"Shall I {summary or f'run {name}'}?"
