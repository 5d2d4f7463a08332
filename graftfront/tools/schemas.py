"""Read a file of function schemas, in the forms of OpenAI, Anthropic and MCP."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from graftcore.errors import GraftError, Location
from graftio import files

MAX_BYTES, MAX_TOOLS, MAX_DESCRIPTION = 2**20, 64, 4000
_SCHEMAS = "parameters", "input_schema", "inputSchema"
_READ = "type", "enum", "minimum", "maximum", "pattern", "format", "default", "description"
_LISTS = "tools", "functions"
_SIGN = re.compile(r'"(parameters|input_schema|inputSchema)"\s*:\s*\{|"type"\s*:\s*"function"')
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}")
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|[\[\]{},]|[^\s\[\]{},:"]+')
_TYPES = {"float": "number", "double": "number", "int": "integer", "str": "string"}
_TYPES |= {"bool": "boolean", "dict": "object", "list": "array", "tuple": "array"}
_KINDS = {str: "string", bool: "boolean", int: "integer", float: "number"}
_FORM = 'write {"name": ..., "description": ..., "parameters": {"properties": {...}}}'

Route = tuple[str | int, ...]


@dataclass(frozen=True)
class Parameter:
    key: str
    type: str  # of JSON Schema, or empty if it has none or several
    description: str
    schema: dict[str, Any]
    is_required: bool
    where: Location


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: tuple[Parameter, ...]
    where: Location


class Unreadable(Exception):
    """Why a parameter cannot be an input, and what would mend that."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause)
        self.cause, self.fix = cause, fix


def is_tools(path: str | Path) -> bool:
    """Whether a file of JSON holds schemas, and not a source or answers."""
    if Path(path).suffix.lower() != ".json" or not os.path.isfile(path):
        return False
    with open(path, "rb") as stream:
        head = stream.read(MAX_BYTES)
    text = head.decode("utf-16" if head[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8", "replace")
    if re.search(r'(?i)"graft"\s*:|"(messages|conversations)"\s*:\s*\[', text):
        return False
    is_bare = re.match(r'\W*(("tools"|"functions")\W*)?"name"\s*:\s*"[^"]*"\W*"description"', text)
    return bool(_SIGN.search(text) or is_bare)


def read_tools(path: str | Path) -> list[Tool]:
    return _Reader(files.read_text(path, MAX_BYTES), files.display_name(path)).tools()


class _Reader:
    def __init__(self, text: str, file: str) -> None:
        self._text, self._file = text, file
        self._data = files.parse_json(text, file)
        self._offsets = _offsets(text)

    def tools(self) -> list[Tool]:
        route: Route = ()
        entries = self._data
        if isinstance(entries, dict) and (key := next(filter(entries.get, _LISTS), None)):
            route, entries = (key,), entries[key]
        if isinstance(entries, dict):
            return [self._tool(entries, route)]
        if not isinstance(entries, list) or not entries:
            raise GraftError("this is not a list of tools", self._at(route), _FORM)
        if len(entries) > MAX_TOOLS:
            message = f"there are {len(entries):,} tools, and the limit is {MAX_TOOLS}"
            raise GraftError(message, self._at((*route, MAX_TOOLS)), "keep those that are needed")
        tools: dict[str, Tool] = {}
        for tool in (self._tool(entry, (*route, n)) for n, entry in enumerate(entries)):
            if (first := tools.setdefault(tool.name, tool)) is not tool:
                message = f"the tool on {first.where.row} is also named `{tool.name}`"
                raise GraftError(message, tool.where, "rename one")
        return [*tools.values()]

    def _tool(self, entry: Any, route: Route) -> Tool:
        if isinstance(entry, dict) and isinstance(entry.get("function"), dict):
            entry, route = entry["function"], (*route, "function")
        if not isinstance(entry, dict) or "name" not in entry:
            raise GraftError("this tool has no `name`", self._at(route), _FORM)
        name, where = entry["name"], self._at((*route, "name"))
        if not (isinstance(name, str) and _NAME.fullmatch(name) and re.search("[A-Za-z]", name)):
            fix = "use up to 64 letters, digits, `_`, `.` and `-`"
            raise GraftError(f"{json.dumps(name)[:70]} cannot name a tool", where, fix)
        self._refuse_slips(entry, route, (*_SCHEMAS, "description"))
        key = next((key for key in _SCHEMAS if key in entry), _SCHEMAS[0])
        schema = self._get(entry, route, key, dict)
        inner = (*route, key)
        self._refuse_slips(schema, inner, ("properties", "required"))
        properties = self._get(schema, inner, "properties", dict)
        required = self._get(schema, inner, "required", list)
        for n, own in enumerate(required):
            if not isinstance(own, str) or own not in properties:
                message = f"{json.dumps(own)[:70]} is required, but is not among the `properties`"
                close = get_close_matches(str(own), properties, 1)
                fix = f"did you mean `{close[0]}`?" if close else "add it there"
                raise GraftError(message, self._at((*inner, "required", n)), fix)
        parameters = (
            self._parameter(properties, (*inner, "properties"), own, own in required, schema)
            for own in properties
        )
        return Tool(name, self._description(entry, route), tuple(parameters), where)

    def _parameter(
        self, properties: dict[str, Any], route: Route, key: str, is_required: bool, root: Any
    ) -> Parameter:
        schema = _flattened(self._get(properties, route, key, dict), root)
        self._refuse_slips(schema, (*route, key), _READ)
        kinds = schema.get("type", [])
        if "const" in schema:
            schema["enum"] = [schema["const"]]
        if "enum" in schema:
            options = self._get(schema, (*route, key), "enum", list)
            schema["enum"] = options = [option for option in options if option is not None]
            kinds = kinds or [_KINDS.get(type(option), "object") for option in options]
        named = (str(kind).lower() for kind in (kinds if isinstance(kinds, list) else [kinds]))
        kinds = {_TYPES.get(kind, kind) for kind in named} - {"null"}
        kind = "number" if kinds == {"integer", "number"} else "".join([*kinds] * (len(kinds) == 1))
        description = self._description(schema, (*route, key))
        return Parameter(key, kind, description, schema, is_required, self._at((*route, key)))

    def _refuse_slips(self, entry: dict[str, Any], route: Route, known: Sequence[str]) -> None:
        """Other keys are allowed, but a misspelt one would leave the tool with less to check."""
        for key in (key for key in entry if key not in known):
            for meant in get_close_matches(
                key.lower(), [x for x in known if x not in entry], 1, 0.85
            ):
                message = f"`{key[:64]}` is not a key of a schema"
                raise GraftError(message, self._at((*route, key)), f"did you mean `{meant}`?")

    def _description(self, entry: dict[str, Any], route: Route) -> str:
        text = self._get(entry, route, "description", str)[:MAX_DESCRIPTION]
        text = re.sub(r"</?[a-z]+>|\*\*|`", "", text)  # of HTML and Markdown
        return " ".join("".join(c if c.isprintable() else " " for c in text).split())

    def _get(self, entry: dict[str, Any], route: Route, key: str, kind: type) -> Any:
        """One that is left out, or null, is empty."""
        if (value := entry.get(key)) is None:
            return kind()
        if not isinstance(value, kind):
            wanted = {"dict": "an object", "list": "a list", "str": "a string"}[kind.__name__]
            raise GraftError(f"`{key[:64]}` must be {wanted}", self._at((*route, key)), _FORM)
        return value

    def _at(self, route: Route) -> Location:
        while route not in self._offsets:
            route = route[:-1]
        text, offset = self._text, self._offsets[route]
        start = text.rfind("\n", 0, offset) + 1
        line = text[start : offset + 200].partition("\n")[0]
        return Location(self._file, text.count("\n", 0, start) + 1, offset - start + 1, line)


def _flattened(schema: dict[str, Any], root: dict[str, Any]) -> dict[str, Any]:
    """Pydantic writes an optional value as one of it and null, and an enum as a reference."""
    for key in ("anyOf", "oneOf", "allOf"):
        options = schema[key] if isinstance(schema.get(key), list) else []
        options = [own for own in options if isinstance(own, dict) and own.get("type") != "null"]
        schema = options[0] | schema if len(options) == 1 else schema
    _, home, name, *_ = [*str(schema.get("$ref")).split("/"), "", ""]
    defined = root[home].get(name) if isinstance(root.get(home), dict) else None
    return (defined if isinstance(defined, dict) else {}) | schema


def _offsets(text: str) -> dict[Route, int]:
    """In valid JSON, where each member's key stands, and each entry of a list."""
    offsets: dict[Route, int] = {}
    route: list[str | int] = []
    wants_key = False
    for found in _TOKEN.finditer(text):
        token = found[0]
        if token in ("]", "}"):
            route.pop()
        elif token == "," and isinstance(route[-1], int):
            route[-1] += 1
        elif wants_key:
            route[-1] = json.loads(token)
        if token not in ("]", "}", ","):
            offsets.setdefault(tuple(route), found.start())
        if token in ("[", "{"):
            route.append(0 if token == "[" else "")
        wants_key = token in ("{", ",") and isinstance(route[-1], str)
    return offsets
