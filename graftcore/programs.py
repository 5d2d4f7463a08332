"""The kinds of program: what a delta carries, and what a link is built from."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from graftcore.expressions import Expression
from graftcore.moved import released
from graftcore.surgery import Surgery
from graftcore.table import Table

MAX_INPUTS = 16
MAX_ANSWER_TOKENS = 256  # with the end of the turn
MAX_PHRASE_TOKENS = 200
MAX_WHOLE_DIGITS = 12
MAX_DECIMALS = 6
MARKS = (",", ".")  # between groups of digits, and before the decimals
PROBLEMS = "{problems}"
E = TypeVar("E")


@dataclass(frozen=True)
class Scope:
    phrases: tuple[str, ...]
    unless: tuple[str, ...] = ()
    ignore_quoted: bool = False  # a question in quotes is mentioned, not asked


@dataclass(frozen=True)
class Likeness:
    """A scope by meaning, in place of phrases."""

    examples: tuple[tuple[str, ...], ...]  # for each of the program's answers
    others: tuple[str, ...] = ()  # that must not set it off
    strictness: float = 0.5
    stand_ins: tuple[int, ...] = ()  # for each answer, the one that other wordings of it get


@dataclass(frozen=True)
class Input:
    """A number (with a range) or a choice. Its slot is its place among the program's inputs."""

    name: str
    labels: tuple[str, ...] = ()  # a leading "{}" stands for the number
    range: tuple[float, float] = (0, 0)
    units: tuple[tuple[str, float], ...] = ()
    choices: tuple[tuple[str, tuple[str, ...]], ...] = ()
    default: float | None = None  # for a choice, its index

    @property
    def spoken_name(self) -> str:
        """The name in the letter case that its labels use: `AST` for `ast`."""
        return next((x for x in self.labels if x.casefold() == self.name.casefold()), self.name)


@dataclass(frozen=True)
class GlossedInput(Input):
    """An input with what it inherited from the glossary. Its `units` hold the inherited ones."""

    quantity: str = ""
    synonyms: tuple[str, ...] = ()  # further labels
    hints: tuple[str, ...] = ()  # "{} kg" or "${}": they count only where no label does
    lookalikes: tuple[str, ...] = ()  # end in a label, and are something else
    pairs: tuple[str, ...] = ()  # "BP {}/" for the first of two numbers, "BP /{}" for the second
    choice_synonyms: tuple[tuple[str, ...], ...] = ()


@dataclass(frozen=True)
class Import:
    program: str
    version: str
    symbol: str
    status: str  # REUSED, REFIT or NEW
    definition: str  # digest of the symbol's formula and inputs
    weights: str  # digest of the neurons that compute it here


@dataclass(frozen=True)
class Field(Generic[E]):
    """A number in an answer, with its format."""

    name: str
    expr: E
    decimals: int
    commas: bool = False
    plus: bool = False
    percent: bool = False
    words: tuple[str, ...] = ()  # of a choice, whose value is the place of one

    @property
    def spec(self) -> str:
        """The format as Python writes it."""
        if self.words:
            return "s"
        return f"{'+' * self.plus}{',' * self.commas}.{self.decimals}{'%' if self.percent else 'f'}"

    @property
    def unit(self) -> float:
        """What the last printed digit stands for, in the value's own terms."""
        return 10.0 ** -(self.decimals + 2 * self.percent)


def template(say: Iterable[str | Field[Any]]) -> str:
    """An answer as a Python format string."""
    return "".join(
        re.sub("[{}]", r"\g<0>\g<0>", part)
        if isinstance(part, str)
        else f"{{{part.name}:{part.spec}}}"
        for part in say
    )


@dataclass(frozen=True)
class Program:
    name: str
    version: str
    scope: Scope
    inputs: tuple[Input, ...] = field(default=(), kw_only=True)
    likeness: Likeness | None = field(default=None, kw_only=True)
    language: float = field(default=0.2, kw_only=True)  # the version of its source, from 0.2 on

    @property
    def longest(self) -> str:
        """A text at least as long as any result."""
        return ""

    if not TYPE_CHECKING:  # a release had one class with the fields of every kind

        def __getattr__(self, name):
            return released("program_attribute", self, name)


@dataclass(frozen=True, kw_only=True)
class GrowProgram(Program):
    """One that speaks from new layers."""

    imports: tuple[Import, ...] = ()
    # symbol: (digest of its definition, digest of its neurons or "" if it has none of its own)
    exports: dict[str, tuple[str, str]] = field(default_factory=dict)


@dataclass(frozen=True)
class FixedAnswer(GrowProgram):
    text: str
    more: tuple[str, ...] = ()  # a sheet's further answers

    @property
    def texts(self) -> tuple[str, ...]:
        return self.text, *self.more

    @property
    def is_fallback(self) -> bool:
        return not (self.scope.phrases or self.likeness)

    @property
    def longest(self) -> str:
        return max(self.texts, key=lambda text: len(text.encode()))


@dataclass(frozen=True)
class Formula(GrowProgram):
    say: tuple[str | Field[Expression], ...]
    definitions: tuple[tuple[str, Expression], ...] = ()
    refusal: str = field(default="", kw_only=True)  # with PROBLEMS in it; or else the usual one
    marks: tuple[str, str] = field(default=MARKS, kw_only=True)

    @property
    def converses(self) -> bool:
        return self.language >= 0.3

    @property
    def fields(self) -> list[Field[Expression]]:
        return [part for part in self.say if isinstance(part, Field)]

    def echoes(self, name: str) -> bool:
        """A field that only shows an input is held to its last digit, and not to the contract."""
        inputs = {item.name for item in self.inputs}
        has_result = any(part.name not in inputs for part in self.fields)
        return self.converses and has_result and name in inputs

    @property
    def longest(self) -> str:
        return "".join(
            part
            if isinstance(part, str)
            else max(part.words, key=lambda word: len(word.encode()))
            if part.words
            else format(-max(-part.expr.number.low, part.expr.number.high) - 1, part.spec)
            for part in self.say
        )


@dataclass(frozen=True)
class Facts(Program):
    """Its scope lists the subjects."""

    table: Table


@dataclass(frozen=True)
class InPlaceProgram(Program):
    """One that is placed on the host's own weights."""

    text: str  # the answer, or a formula's longest
    surgery: Surgery

    @property
    def longest(self) -> str:
        return self.text


class InPlaceAnswer(InPlaceProgram):
    """Answers one of its questions, as the whole first turn."""


class InPlaceFormula(InPlaceProgram):
    """Answers a request in the form of `graftlang.fixed_form`."""
