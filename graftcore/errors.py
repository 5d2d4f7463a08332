"""Errors and warnings in the manner of a C compiler."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase

EXCERPT_WIDTH = 100


@dataclass(frozen=True)
class Location:
    file: str
    line: int = 0  # from 1; 0 stands for the whole file
    column: int = 1
    text: str = ""  # the line itself, to show under the message
    tab: str = ""  # of a workbook, in which the line and the column are a cell's

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}" if self.line else self.file

    @property
    def cell(self) -> str:
        """As a spreadsheet names it: Prices!C7."""
        first, last = divmod(self.column - 1, 26)
        letters = ascii_uppercase[first - 1] * (first > 0) + ascii_uppercase[last]
        return f"{self.tab}!{letters}{self.line}"

    @property
    def row(self) -> str:
        """For a message about another place in the same file."""
        return f"row {self.line} of {self.tab}" if self.tab else f"line {self.line}"


@dataclass(frozen=True)
class Diagnostic:
    message: str
    where: Location | None = None
    fix: str = ""
    severity: str = "error"

    def render(self, tool: str = "graft") -> str:
        cell = f"{self.where.cell}: " if self.where and self.where.tab else ""
        lines = [f"{self.where or tool}: {self.severity}: {cell}{self.message}"]
        if self.where and self.where.text.strip():
            start = max(0, self.where.column - EXCERPT_WIDTH // 2 - 1)
            lines.append("  " + self.where.text[start : start + EXCERPT_WIDTH].replace("\t", " "))
            lines.append("  " + " " * (self.where.column - 1 - start) + "^")
        if self.fix:
            lines.append(f"  fix: {self.fix}")
        return "\n".join(printable(line) for line in lines)


class GraftError(Exception):
    """Bad input, with one or more diagnostics for the user."""

    def __init__(self, message: str, where: Location | str | None = None, fix: str = "") -> None:
        super().__init__(message)
        location = Location(where) if isinstance(where, str) else where
        self.diagnostics = [Diagnostic(message, location, fix)]

    def __str__(self) -> str:
        return "\n".join(diagnostic.render() for diagnostic in self.diagnostics)


def raise_all(diagnostics: Sequence[Diagnostic]) -> None:
    """Raise one error that lists every diagnostic, if there is any."""
    if diagnostics:
        error = GraftError(diagnostics[0].message)
        error.diagnostics = list(diagnostics)
        raise error


def note(message: str, where: Location) -> None:
    """Something that the user should know, and need not mend. By default it goes to stderr."""
    logging.getLogger("graft").warning(Diagnostic(message, where, severity="note").render())


def printable(text: str) -> str:
    """Escape control characters, so that a user's text cannot drive the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def first_line(error: BaseException) -> str:
    """The gist of another library's exception."""
    lines = str(error).strip().splitlines()
    return lines[0][:200] if lines else type(error).__name__


_RULES = {
    1: "a slice has one owner",
    2: "a channel has one writer, and is read while it holds its value",
    3: "the declared regime holds at every write",
    4: "a graft is subtracted before it is installed again",
}


def breach(rule: int, message: str, fix: str) -> Diagnostic:
    """Of one of the linker's rules."""
    return Diagnostic(f"{message} [rule {rule}: {_RULES[rule]}]", fix=fix)
