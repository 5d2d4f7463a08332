"""Check a source against its schema, and say what to type where it fails."""

from __future__ import annotations

import difflib
import json
from collections.abc import Iterable, Iterator
from typing import Any

from jsonschema.exceptions import ValidationError

from graftcore.errors import Diagnostic, raise_all
from graftfront.document import Document, Path
from graftio.formats.schemas import validator

_TYPE_NAMES = {"object": "a mapping", "array": "a list", "string": "text", "number": "a number"}
_TYPE_NAMES |= {"integer": "a whole number", "boolean": "true or false"}
_PLAIN = {"object": "{}", "array": "[]", "string": "some text", "number": "1", "integer": "1"}
_NOUNS = {"Length": " characters long", "imum": ""}


def validated(document: Document) -> Document:
    errors = validator("graft").iter_errors(document.data)
    found = [diagnostic for error in errors for diagnostic in _explain(document, error)]
    found.sort(key=lambda d: (d.where.line, d.where.column) if d.where else (0, 0))
    raise_all(found[:20])
    return document


def _explain(document: Document, error: ValidationError) -> Iterator[Diagnostic]:
    is_loose = str(document.data.get("graft")) == "0.1"  # published files stray from their spec
    path: Path = tuple(error.absolute_path)
    name = f"`{'.'.join(map(str, path))}`" if path else "the source"
    schema: Any = error.schema
    value: Any = error.instance
    if error.validator == "additionalProperties":
        for key in (key for key in value if key not in schema["properties"]):
            problem, where = f"`{key}` is not a key of {name}", document.key(*path, key)
            fix = _instead_of(key, schema["properties"])
            if is_loose:
                document.warn(f"{problem}, and is ignored", where, fix)
            else:
                yield Diagnostic(problem, where, fix)
    elif error.validator == "required":
        key = error.message.split("'")[1]
        strangers = [given for given in value if given not in schema["properties"]]
        is_misspelt = any(_nearest(given, schema["properties"]) == key for given in strangers)
        if not is_misspelt or is_loose:
            line = f"{key}: {_example(schema['properties'][key])}"
            yield Diagnostic(f"{name} lacks `{key}`", document.key(*path), f"add `{line}`")
    else:
        problem, fix = _wrong_value(error, path)
        yield Diagnostic(f"{name} {problem}", document.at(*path), fix)


def _wrong_value(error: ValidationError, path: Path) -> tuple[str, str]:
    rule: Any = error.validator_value
    value: Any = error.instance
    key = f"{path[-1]}: " * isinstance(path[-1], str)
    like = f"write it like this: `{key}{_example(error.schema)}`"
    if error.validator == "type":
        kinds = [rule] if isinstance(rule, str) else rule
        if isinstance(value, dict) and "string" in kinds:
            like = "put quotes round text that starts with `{` or holds `: `"
        return f"must be {' or '.join(_TYPE_NAMES[kind] for kind in kinds)}", like
    if error.validator == "enum":
        options = list(dict.fromkeys(map(str, rule)))
        best = _nearest(str(value), options) or options[-1]
        return f"must be one of {', '.join(options)}", f"write `{key}{best}`"
    if error.validator == "pattern":
        if rule == r"\S":
            return "is blank", "type the text, or remove this entry"
        return "is not a valid name", "use up to 64 letters, digits, `_`, `.` and `-`"
    bound = "at least" if str(error.validator).startswith("min") else "at most"
    noun = _NOUNS.get(str(error.validator)[3:], " entries long")
    if path[-1] == "range" and len(value) > 2:
        like = "write two numbers with no comma inside either: `range: [0, 1000]`"
    elif bound == "at most" and noun:
        like = "shorten it"
    return f"must be {bound} {rule:g}{noun}", like


def _instead_of(key: str, known: Iterable[str]) -> str:
    if key.isdigit():
        return "write numbers with no comma in them: 2000, or 2.5"
    everything: Any = validator("graft").schema
    homes = {"the top level": everything, "`scope`": everything["properties"]["scope"]}
    homes["an input"] = everything["properties"]["inputs"]["additionalProperties"]
    home = next((name for name, inner in homes.items() if key in inner["properties"]), None)
    if home:
        return f"move it to {home}"
    close = _nearest(key, known)
    return f"did you mean `{close}`?" if close else f"use one of {', '.join(known)}"


def _nearest(word: str, known: Iterable[str]) -> str | None:
    lowered = {option.lower(): option for option in known}
    close = difflib.get_close_matches(word.lower(), lowered, 1)
    return lowered[close[0]] if close else None


def _example(schema: Any) -> str:
    """A value in YAML's one-line style."""
    if "examples" in schema:
        return json.dumps(schema["examples"][0], ensure_ascii=False).replace('"', "")
    kind = schema.get("type", "string")
    return _PLAIN[kind if isinstance(kind, str) else kind[0]]
