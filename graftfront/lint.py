"""Warn of a source that is valid, and is unlikely to be what its author meant."""

from __future__ import annotations

import ast
import re
import unicodedata
from itertools import pairwise

from graftcore.errors import Location
from graftcore.programs import Scope
from graftfront.document import Document, Path
from graftfront.parser import one_line
from graftlang.phrases import normal_form

_PROSE = ("say", "summary", "question", "any", "unless", "labels", "choices")
_OPENERS, _CLOSERS = "“‘„‚«‹", "”’“‘»›"
# A comment is usually set off by two spaces before its sign, and one after it.
_SWALLOWED = re.compile(r"\s#(?!\s*$)|\s+#\S")
_SPLIT_NUMBER = re.compile(r"(\d+),(\d+)")
_JOINERS = "\u200c\u200d"  # invisible, and part of the spelling in some scripts


def lint(document: Document, scope: Scope) -> None:
    for path, text, rest in document.plain_scalars():
        key = next((part for part in path if part in _PROSE), None)
        if key and path[0] != "let" and path[-1] not in ("range", "default", "pattern"):
            _check_prose(document, path, text, rest)
    for name, formula in document.data.get("let", {}).items():
        _check_commas(document, name, one_line(str(formula)))
    for phrase in (phrase for own in (*scope.lists, scope.unless) for phrase in own):
        if re.search(r"\w\*$", phrase):
            message = f"the `*` of {phrase!r} is no wildcard"
            document.warn(message, document.key("scope"), "list each form of the word")
        hidden = [c for c in phrase if unicodedata.category(c) == "Cf" and c not in _JOINERS]
        if hidden:
            message = f"{phrase!r} holds an invisible character, U+{ord(hidden[0]):04X}"
            document.warn(message, document.key("scope"), "type the phrase again")
    for phrase in scope.phrases:
        for stop in scope.unless:
            if f" {normal_form(stop)} " in f" {normal_form(phrase)} ":
                message = f"{phrase!r} never starts the program, since {stop!r} stops it"
                document.warn(message, document.at("scope", "unless"), "remove one of the two")


def _check_prose(document: Document, path: Path, text: str, rest: str) -> None:
    where = document.at(*path)
    if _SWALLOWED.match(rest):
        message = f"` #` starts a comment, so this text is only {text!r}"
        document.warn(
            message, where, f"write {_quoted(text + rest)}, or two spaces before a comment"
        )
    elif text[-1:].isdigit() and re.match(r",\d{3}(?!\d)", rest) and isinstance(path[-1], int):
        whole = text + re.split(r",(?!\d)|\]", rest)[0]
        message = f"the comma ends this entry, so it is only {text!r}"
        document.warn(message, where, f"write {_quoted(whole)}")
    elif text and text[0] in _OPENERS and (text[-1] in _CLOSERS or path[0] != "say"):
        message = "YAML does not know these quotation marks, so they are part of the text"
        document.warn(message, where, f"write {_quoted(text.strip(_OPENERS + _CLOSERS))}")


def _check_commas(document: Document, name: str, formula: str) -> None:
    try:
        calls = [n for n in ast.walk(ast.parse(formula, mode="eval")) if isinstance(n, ast.Call)]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return  # the parser says why
    data = formula.encode()
    for call in calls:
        gaps = [(a.end_col_offset or 0, b.col_offset) for a, b in pairwise(call.args)]
        is_spaced = any(data[start:end] != b"," for start, end in gaps)
        for start, _ in gaps:
            before = re.search(rb"(?<![\w.])\d{1,3}$", data[:start])
            found = before and _SPLIT_NUMBER.match(data[before.start() :].decode())
            if before and found and (is_spaced or found[2].startswith("00")):
                where = document.at("let", name, offset=len(data[: before.start()].decode()))
                _warn_of_comma(document, found, where)


def _warn_of_comma(document: Document, number: re.Match[str], where: Location) -> None:
    meant = number[1] + "." * (len(number[2]) != 3) + number[2]
    message = f"`{number[0]}` is two arguments, {number[1]} and {int(number[2])}"
    document.warn(message, where, f"write {meant}, or put a space after the comma")


def _quoted(text: str) -> str:
    return "'" + text.rstrip().replace("'", "''") + "'"
