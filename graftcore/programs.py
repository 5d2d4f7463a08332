"""The kinds of program: what a delta carries, and what a link is built from."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Generic, TypeVar

from graftcore.expressions import Expression
from graftcore.fact_table import FactTable
from graftcore.surgery import Surgery
from graftcore.table import SubjectTable

MAX_INPUTS = 16
MAX_ANSWER_TOKENS = 256  # of a formula, with the end of the turn
MAX_FIXED_TOKENS = 2000  # of a fixed answer, without its hedge
MAX_PHRASE_TOKENS = 200
MAX_WHOLE_DIGITS = 12
MAX_DECIMALS = 6
MAX_CELL_TOKENS = 99  # of a text that is looked up
MAX_TEXT_TOKENS = 64  # of a text that is copied from the turn
MAX_TEXTS = 3  # inputs of that kind in one program
EMAIL, NAME, QUOTED = "email", "name", "quoted"  # the patterns of a text that have names
AS_READ = "s"  # the directive of a field that shows an expression, and not its value
FIRST_YEAR, LAST_YEAR = 1900, 2100  # of a date that is read
MARKS = (",", ".")  # between groups of digits, and before the decimals
NO_RESULT = "No result."
PROBLEMS = "{problems}"
QUESTION = "{question}"
HEDGE = f"If you mean “{QUESTION}”: "
_STRAY_SHARE, _STRAY_BOUND = 0.04, 0.05  # at the default strictness
_ROUND_A_CALL = 128  # bytes that a chat template may add to its name and its arguments
_BYTES_IN_A_TOKEN = 4  # as a rule
_EXPRESSION_BYTES = 45  # three numbers with signs and points, "% of" twice, and brackets
E = TypeVar("E")


@dataclass(frozen=True)
class Scope:
    phrases: tuple[str, ...]
    unless: tuple[str, ...] = ()
    ignore_quoted: bool = False  # a question in quotes is mentioned, not asked
    also: tuple[tuple[str, ...], ...] = ()  # the turn must hold a phrase of each of these too

    @property
    def lists(self) -> tuple[tuple[str, ...], ...]:
        return self.phrases, *self.also

    @property
    def questions(self) -> tuple[str, ...]:
        """For each phrase, a text that is in scope."""
        return tuple(" ".join([phrase, *(own[0] for own in self.also)]) for phrase in self.phrases)


@dataclass(frozen=True)
class Likeness:
    """A scope by meaning, in place of phrases."""

    examples: tuple[tuple[str, ...], ...]  # for each of the program's answers
    others: tuple[str, ...] = ()  # that must not set it off
    strictness: float = 0.5
    stand_ins: tuple[int, ...] = ()  # for each answer, the one that other wordings of it get
    hedge: str = HEDGE  # what comes before a probable answer; empty if that is left to the host

    @property
    def stray_share(self) -> float:
        """Of ordinary requests, the share that its fit lets fire: 40% at 0, and 0.4% at 1."""
        return float(_STRAY_SHARE * 10 ** (1 - 2 * self.strictness))

    @property
    def stray_bound(self) -> float:
        """What it promises of requests that the fit has not seen."""
        return round(self.stray_share * _STRAY_BOUND / _STRAY_SHARE, 4)


class Kind(StrEnum):
    """Of an input. The values are how files spell them."""

    NUMBER = "number"
    INTEGER = "integer"
    CHOICE = "choice"
    DATE = "date"
    DIGITS = "digits"
    FLAG = "flag"
    ROW = "row"
    TEXT = "text"
    EXPRESSION = "expression"


NUMERALS = Kind.NUMBER, Kind.INTEGER
# Each is held as one whole number.
WHOLES = Kind.DATE, Kind.DIGITS, Kind.FLAG, Kind.ROW, Kind.EXPRESSION


@dataclass(frozen=True)
class Input:
    """Its slot is its place among the program's inputs."""

    name: str
    labels: tuple[str, ...] = ()  # a leading "{}" stands for the number
    range: tuple[float, float] = (0, 0)
    units: tuple[tuple[str, float], ...] = ()
    choices: tuple[tuple[str, tuple[str, ...]], ...] = ()
    default: float | None = None  # for a choice, its index
    kind: Kind = Kind.NUMBER
    unit_labels: tuple[str, ...] = ()  # those labels, such as "{} kg", that count only as hints

    # What it inherited from the glossary. The inherited units are among its `units`.
    own_units: int = 0  # how many of those its source lists, which come first
    quantity: str = ""
    synonyms: tuple[str, ...] = ()  # further labels
    hints: tuple[str, ...] = ()  # "{} kg" or "${}": they count only where no label does
    lookalikes: tuple[str, ...] = ()  # end in a label, and are something else
    pairs: tuple[str, ...] = ()  # "BP {}/" for the first of two numbers, "BP /{}" for the second
    choice_synonyms: tuple[tuple[str, ...], ...] = ()

    # Of one that is held as a whole number: a date as YYYYMMDD, and a row as its place.
    length: int = 0  # in digits
    is_labelled: bool = False  # its source lists labels
    names: tuple[tuple[str, ...], ...] = ()  # of each row, or of each month
    order: str = ""  # of a date in numbers alone, "dmy" or "mdy", if a locale settles that

    # Of a text. Its labels may be "add {} to", which also ends it, or "* that", after a name.
    pattern: str = ""  # a named one, or a regular expression; with none, a label finds it
    default_text: str = ""  # its `default` is then 0

    # A call leaves it out if it is not given. Its `default` is then only a value in range.
    is_optional: bool = False

    @property
    def spoken_name(self) -> str:
        """The name in the letter case that its labels use: `AST` for `ast`."""
        return next((x for x in self.labels if x.casefold() == self.name.casefold()), self.name)


def is_whole(item: Input) -> bool:
    return item.kind in WHOLES


def whole_inputs(inputs: Iterable[Input], *kinds: Kind) -> dict[int, Input]:
    """By slot."""
    return {slot: item for slot, item in enumerate(inputs) if item.kind in (kinds or WHOLES)}


@dataclass(frozen=True)
class Import:
    program: str
    version: str
    symbol: str
    status: str  # REUSED, REFIT or NEW
    definition: str  # digest of the symbol's formula and inputs


@dataclass(frozen=True)
class Field(Generic[E]):
    """A number in an answer, with its format."""

    name: str
    expr: E
    decimals: int
    commas: bool = False
    plus: bool = False
    percent: bool = False
    words: tuple[str, ...] = ()  # of a text, whose value is the place of one
    width: int = 0  # that zeros fill
    directive: str = ""  # such as %Y, if it is a part of a date; or AS_READ
    trims: bool = False  # zeros at the end of its decimals are not said, nor then the point
    copies: int | None = None  # the slot of a text that is copied; `expr` is then 0
    escapes: bool = False  # that text stands in a string of JSON

    @property
    def spec(self) -> str:
        """The format as Python writes it, but "g" counts decimals and "j" escapes for JSON."""
        if self.is_text:
            return "j" if self.escapes else "s"
        return f"{self.padded_spec[:-1]}g" if self.trims else self.padded_spec

    @property
    def is_text(self) -> bool:
        return bool(self.words) or self.copies is not None

    @property
    def padded_spec(self) -> str:
        """Of a number, with all its decimals."""
        zeros = f"0{self.width}" * bool(self.width)
        style = f"{'+' * self.plus}{zeros}{',' * self.commas}"
        return f"{style}.{self.decimals}{'%' if self.percent else 'f'}"

    @property
    def unit(self) -> float:
        """What the last printed digit stands for, in the value's own terms."""
        return 10.0 ** -(self.decimals + 2 * self.percent)


def joined(parts: Iterable[str | Field[E]]) -> tuple[str | Field[E], ...]:
    """Texts that follow each other are one."""
    say: list[str | Field[E]] = []
    for part in filter(None, parts):
        if say and isinstance(last := say[-1], str) and isinstance(part, str):
            say[-1] = last + part
        else:
            say.append(part)
    return tuple(say)


def template(say: Iterable[str | Field[Any]]) -> str:
    """An answer as a Python format string."""
    return "".join(
        re.sub("[{}]", r"\g<0>\g<0>", part)
        if isinstance(part, str)
        else f"{{{part.name}:{part.directive or part.spec}}}"
        for part in say
    )


@dataclass(frozen=True)
class Program:
    name: str
    version: str
    scope: Scope
    inputs: tuple[Input, ...] = field(default=(), kw_only=True)
    likeness: Likeness | None = field(default=None, kw_only=True)

    @property
    def longest(self) -> str:
        """A text with at least as many bytes as any result has tokens."""
        return ""


class SourceOnly(Program):
    """Of a delta in an earlier format. `graftfront.recipes` reads the program from its source."""


@dataclass(frozen=True, kw_only=True)
class GrowProgram(Program):
    """One that speaks from new layers."""

    imports: tuple[Import, ...] = ()
    exports: dict[str, str] = field(default_factory=dict)  # the digest of each definition


@dataclass(frozen=True)
class FixedAnswer(GrowProgram):
    text: str
    more: tuple[str, ...] = ()  # a sheet's further answers
    overrides: bool = field(default=False, kw_only=True)

    @property
    def texts(self) -> tuple[str, ...]:
        return self.text, *self.more

    @property
    def hedged(self) -> tuple[str, ...]:
        """Each text as it is said to a probable match, if it ever is."""
        if not (self.likeness and (hedge := self.likeness.hedge)):
            return ()
        pairs = zip(self.likeness.examples, self.texts, strict=True)
        return tuple(hedge.replace(QUESTION, examples[0]) + text for examples, text in pairs)

    def forms_of(self, text: str) -> list[str]:
        """An answer, stated and hedged."""
        return [text, *(h for own, h in zip(self.texts, self.hedged, strict=False) if own == text)]

    @property
    def is_fallback(self) -> bool:
        return not (self.scope.phrases or self.likeness)

    @property
    def longest(self) -> str:
        return _longest(self.texts + self.hedged)


Say = tuple[str | Field[Expression], ...]


@dataclass(frozen=True)
class Branch:
    """An answer that is said if its condition is the first that holds."""

    when: Expression
    say: Say
    blames: tuple[str, ...] = ()  # inputs, if it refuses them because a table has no such row


@dataclass(frozen=True)
class Argument:
    key: str
    value: Say  # as JSON, with the quotation marks of a string
    optional: int | None = None  # the slot of an input without which it is left out

    @property
    def lead(self) -> str:
        return f"{json.dumps(self.key, ensure_ascii=False)}: "


@dataclass(frozen=True)
class Call:
    """Of a tool. The host's chat template decides what stands round its arguments."""

    name: str
    arguments: tuple[Argument, ...]  # the optional ones come last
    question: str  # asked if the turn may not be a request for it; "yes" then makes the call

    @property
    def say(self) -> Say:
        """All its arguments, as an object of JSON."""
        parts = (
            part
            for n, own in enumerate(self.arguments)
            for part in (", " * bool(n) + own.lead, *own.value)
        )
        return joined(["{", *parts, "}"])


@dataclass(frozen=True)
class Formula(GrowProgram):
    """One that reads inputs, or calls a tool."""

    say: Say  # if no branch holds; of a call, its own `say`
    definitions: tuple[tuple[str, Expression], ...] = ()
    refusal: str = field(default="", kw_only=True)  # with PROBLEMS in it; or else the usual one
    marks: tuple[str, str] = field(default=MARKS, kw_only=True)
    branches: tuple[Branch, ...] = field(default=(), kw_only=True)
    call: Call | None = field(default=None, kw_only=True)
    converses: bool = field(default=True, kw_only=True)  # it asks for inputs, and remembers them
    # Names of fields. One that only shows an input is held to its last digit, and not to the
    # contract's bound. An exact one must also be right to the letter.
    echoes: tuple[str, ...] = field(default=(), kw_only=True)
    exact: tuple[str, ...] = field(default=(), kw_only=True)
    # As 0.1.0 linked it: it guessed where it now asks. Only its certificates need to know.
    guesses: bool = field(default=False, kw_only=True)

    @property
    def answers(self) -> list[Say]:
        return [*(branch.say for branch in self.branches), self.say]

    @property
    def roots(self) -> list[Expression]:
        """All that an answer depends on."""
        return [*(branch.when for branch in self.branches), *(part.expr for part in self.fields)]

    @property
    def fields(self) -> list[Field[Expression]]:
        return [part for say in self.answers for part in say if isinstance(part, Field)]

    @property
    def longest(self) -> str:
        texts = ["".join(map(_at_most, say)) for say in self.answers]
        if self.call:
            texts += [self.call.question, self.call.name + texts[-1] + " " * _ROUND_A_CALL]
        return _longest(texts)

    @property
    def spoken_marks(self) -> tuple[str, str]:
        """Of the numbers in its answer. JSON has no locale."""
        return MARKS if self.call else self.marks


def _longest(texts: Iterable[str]) -> str:
    return max(texts, key=lambda text: len(text.encode()))


def _at_most(part: str | Field[Expression]) -> str:
    if isinstance(part, str):
        return part
    if part.words:
        return _longest(part.words)
    if part.copies is not None:
        return " " * MAX_TEXT_TOKENS * _BYTES_IN_A_TOKEN
    if part.directive == AS_READ:
        return " " * _EXPRESSION_BYTES
    return format(-max(-part.expr.number.low, part.expr.number.high) - 1, part.padded_spec)


@dataclass(frozen=True)
class Facts(Program):
    """Its scope lists the subjects."""

    table: SubjectTable | FactTable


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
