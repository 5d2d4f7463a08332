"""Read YAML into plain data that remembers its lines."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from graftcore.errors import Diagnostic, GraftError, Location, first_line
from graftfront.dialects import Dialect, dialect_of
from graftio.formats.schemas import validator

MAX_SOURCE_BYTES = 256 * 1024
MAX_DEPTH = 32
MAX_NODES = 20_000  # with every alias written out
_NOT_IN_0_1 = (
    "answers",
    "call",
    "conversation",
    "hedge",
    "not",
    "overrides",
    "strictness",
    "tables",
    "tests",
)
_NUMBER = re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)


Path = tuple[str | int, ...]


@dataclass
class _Node:
    where: Location
    value: str | list[_Node] | dict[str, tuple[Location, _Node]]
    style: str | None = None  # None for a plain scalar, else its quote or block sign
    size: int = 1
    depth: int = 0
    rest: str = ""  # of the line on which a scalar ends


@dataclass
class Document:
    file: str
    text: str
    data: dict[str, Any] = field(default_factory=dict)
    warnings: list[Diagnostic] = field(default_factory=list)
    _nodes: dict[Path, _Node] = field(default_factory=dict)
    _keys: dict[Path, Location] = field(default_factory=dict)

    def at(self, *path: str | int, offset: int | None = None) -> Location:
        """Where a value stands, or else what holds it; `offset` points into its text."""
        while path not in self._nodes:
            path, offset = path[:-1], None
        node = self._nodes[path]
        where, start = node.where, node.where.column - 1 + bool(node.style)
        if offset is None or not where.text[start:].startswith(str(node.value)[: offset + 1]):
            return where
        return Location(where.file, where.line, start + offset + 1, where.text)

    def key(self, *path: str | int) -> Location:
        return self._keys.get(path) or self.at(*path)

    def warn(self, message: str, where: Location, fix: str = "") -> None:
        self.warnings.append(Diagnostic(message, where, fix, "warning"))

    @property
    def dialect(self) -> Dialect:
        return dialect_of(self.data["graft"])

    def within(self, path: Path, offset: int) -> Location:
        return self.at(*path, offset=offset)

    def plain_scalars(self) -> Iterator[tuple[Path, str, str]]:
        """Each value that has no quotes, with what follows it on its last line."""
        for path, node in self._nodes.items():
            if isinstance(node.value, str) and node.style is None:
                yield path, node.value, node.rest


def parse_document(text: str, file: str) -> Document:
    document = Document(file, text)
    root = _Composer(text, file).compose()
    if not isinstance(root.value, dict):
        raise GraftError(
            "a source is a mapping of keys to values", root.where, "start with `graft: 0.3`"
        )
    schema: Any = validator("graft").schema
    document.data = _typed(document, root, (), schema, schema["$defs"])
    for key in _NOT_IN_0_1 if str(document.data.get("graft")) == "0.1" else ():
        if document.data.pop(key, None) is not None:  # a published file may mean anything by it
            document.warn(f"`{key}` is not a key of version 0.1, and is ignored", document.key(key))
    return document


def parse_yaml(text: str, file: str) -> Document:
    """Another tool's file, within the same limits. Every value stays text, and it may be empty."""
    document, anything = Document(file, text), {"$ref": "text"}
    root = _Composer(text, file).compose(_Node(Location(file, 1), {}))
    if not isinstance(root.value, dict):
        raise GraftError("this file is not a mapping of keys to values", root.where)
    schema = {"type": "string", "items": anything, "additionalProperties": anything}
    document.data = _typed(document, root, (), schema, {"text": schema})
    return document


class _Composer:
    """Builds nodes from the parser's events, so that limits stop it at once."""

    def __init__(self, text: str, file: str) -> None:
        self._file, self._lines = file, text.split("\n")
        self._events: Iterator[Any] = YAML(typ="safe", pure=True).parse(text)
        self._anchors: dict[str, _Node] = {}
        self._size = 0

    def compose(self, if_empty: _Node | None = None) -> _Node:
        roots = []
        try:
            for event in self._events:
                if (
                    isinstance(event, events.NodeEvent)
                    and (node := self._node(event, 0)).value != ""
                ):
                    roots.append(node)
        except MarkedYAMLError as error:
            where = self._where(error.problem_mark or error.context_mark)
            fix = "indent with spaces, and put quotes round text that holds `: `, `#` or `{`"
            raise GraftError(f"this is not valid YAML: {error.problem}", where, fix) from error
        except (YAMLError, AssertionError, ValueError, OverflowError) as error:
            line = "\n".join(self._lines)[: getattr(error, "position", 0)].count("\n") + 1
            message = f"this is not valid YAML: {first_line(error)}"
            raise GraftError(message, Location(self._file, line)) from error
        if not roots and if_empty:
            return if_empty
        if not roots:
            raise GraftError(
                "the source is empty", Location(self._file, 1), "start with `graft: 0.3`"
            )
        if len(roots) > 1:
            raise GraftError(
                "a second program starts here", roots[1].where, "give each its own file"
            )
        return roots[0]

    def _node(self, event: Any, depth: int) -> _Node:
        where, before = self._where(event.start_mark), self._size
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                raise GraftError(
                    f"the alias *{event.anchor} has no finished anchor above it", where
                )
            node = self._anchors[event.anchor]
            self._count(node.size, depth + node.depth, where)
            return node
        self._count(1, depth, where)
        if event.tag not in (None, "!", "tag:yaml.org,2002:str"):
            raise GraftError(f"the YAML tag {event.tag} is not allowed", where, "remove it")
        if isinstance(event, events.ScalarEvent):
            if re.search("[\0\ud800-\udfff]", event.value):
                raise GraftError("this text holds a null or half of a surrogate pair", where)
            end = self._where(event.end_mark)
            node = _Node(where, event.value, event.style or None, rest=end.text[end.column - 1 :])
        else:
            children = []
            while not isinstance(child := next(self._events), events.CollectionEndEvent):
                children.append(self._node(child, depth + 1))
            is_list = isinstance(event, events.SequenceStartEvent)
            node = _Node(where, children if is_list else _mapping(children))
            node.depth = 1 + max((child.depth for child in children), default=0)
        node.size = self._size - before
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _count(self, size: int, depth: int, where: Location) -> None:
        self._size += size
        if depth > MAX_DEPTH:
            raise GraftError(f"this is nested more than {MAX_DEPTH} deep", where)
        if self._size > MAX_NODES:
            raise GraftError(
                f"with its aliases written out, the source has over {MAX_NODES:,} values", where
            )

    def _where(self, mark: Any) -> Location:
        line = min(mark.line, len(self._lines) - 1)
        return Location(self._file, line + 1, mark.column + 1, self._lines[line])


def _mapping(children: list[_Node]) -> dict[str, tuple[Location, _Node]]:
    own: dict[str, tuple[Location, _Node]] = {}
    merged: dict[str, tuple[Location, _Node]] = {}
    for key, value in zip(children[::2], children[1::2], strict=True):
        if not isinstance(key.value, str):
            raise GraftError(
                "a key must be text", key.where, "put quotes round text that starts with `{`"
            )
        if key.value in own:
            raise GraftError(
                f"`{key.value}` was already given on line {own[key.value][0].line}", key.where
            )
        if key.value == "<<" and isinstance(value.value, dict):
            merged |= value.value
        else:
            own[key.value] = key.where, value
    return merged | own


def _typed(document: Document, node: _Node, path: Path, schema: Any, defs: Any) -> Any:
    """The schema decides what is a number, so `version: 1.10` and `say: 42` stay text."""
    schema = defs[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
    document._nodes[path] = node
    if isinstance(node.value, list):
        items = schema.get("items", {})
        return [
            _typed(document, item, (*path, i), items, defs) for i, item in enumerate(node.value)
        ]
    if isinstance(node.value, dict):
        known, mapping = schema.get("properties", {}), {}
        for key, (where, value) in node.value.items():
            key = key.lower() if key.lower() in known and key.lower() not in node.value else key
            if twin := document._keys.get((*path, key)):
                message = f"`{key}` was already given on line {twin.line}, which this replaces"
                document.warn(message, where, "remove one of the two")
            document._keys[*path, key] = where
            if not (key in known and value.style is None and value.value in ("", "~", "null")):
                inner = known.get(key, schema.get("additionalProperties") or {})
                mapping[key] = _typed(document, value, (*path, key), inner, defs)
        return mapping
    kinds = schema.get("type", "number")
    if _NUMBER.fullmatch(node.value) and (
        kinds == "number" or "number" in kinds and not node.style
    ):
        number = float(node.value.replace("_", ""))
        if not math.isfinite(number):
            raise GraftError("this number is too large", node.where)
        if "type" in schema or not node.style:
            return int(number) if number.is_integer() and abs(number) < 2**53 else number
    options = {str(option).lower(): option for option in schema.get("enum", [])}
    return options.get(node.value.lower(), node.value)
