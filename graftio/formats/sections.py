"""The sections of a delta's manifest beside its program. `gdelta.schema.json` checks them."""

from __future__ import annotations

from typing import Literal, NotRequired, TypedDict

from graftcore.contracts import Claim
from graftlang.trials import Test

StoredSheets = dict[str, list[dict[str, str]]]  # the rows of each, by its name


class Target(TypedDict):
    weights_sha256: str
    arch_class: str


class SearchSettings(TypedDict):
    """Of a build in place."""

    trials: int
    slices: list[tuple[int, str, int]]  # that other deltas hold
    directions: list[list[float]]  # of their channels
    edition: NotRequired[int]  # only in a delta of version 4


class Recipe(TypedDict, total=False):
    """All that is needed to compile a program again. Baked facts have only their overlay's hash."""

    compiler: str  # the tool and its version
    source: str
    includes: dict[str, str]  # the sources that it imports
    sheets: StoredSheets
    inplace: SearchSettings
    overlay: str


class InstructionClaim(Claim):
    id: str
    op: str | list[str]


class StoredTable(TypedDict):
    sheet: str
    keys: list[str]
    bands: list[str]


class StoredArgument(TypedDict):
    key: str
    type: Literal["string", "number", "boolean", "literal"]  # the last is a choice of bare values
    say: str  # as a template, with nothing escaped; a boolean is 0 or 1
    optional: NotRequired[str]  # the input without which it is left out


class OtherQuestions(TypedDict):
    allows_rounding: NotRequired[bool]
    claim: str
    bound: float
    cases: list[tuple[bool, str]]  # whether it is a turn of a chat, and the prompt


class Contracts(TypedDict, total=False):
    program: Claim
    instructions: list[InstructionClaim]
    tests: list[Test]
    # The formulas as text, from which a certifier works out each answer for itself.
    let: list[tuple[str, str]]
    say: str
    when: list[tuple[str, str]]
    tables: dict[str, StoredTable]
    rows: dict[str, str]  # the table of each input that names a row
    locale: str
    arguments: list[StoredArgument]  # of a call
    # Of baked facts.
    cases: list[tuple[bool, str, str]]  # as for `others`, and the answer
    others: OtherQuestions


# `pass` is a keyword, so this has no class statement.
ProgramFigures = TypedDict(
    "ProgramFigures",
    {
        "split": str,
        "cases": int,
        "measured": float,
        "pass": bool,
        "error_bounds": dict[str, dict[str, float]],
    },
    total=False,
)


class Outcomes(TypedDict):
    """Counts of questions. One that is missed goes to the host."""

    stated: int
    hedged: int
    missed: int


class Wordings(Outcomes):
    """`stated` and `hedged` are with the right answer."""

    stated_wrong: int
    hedged_wrong: int


class LeftOut(TypedDict):
    example: str  # the first of its answer
    line: int
    tried: int
    found: int


Confusion = TypedDict("Confusion", {"question": str, "line": int, "with": str, "with_line": int})


class CrossValidation(TypedDict):
    wordings: Wordings
    near_misses: Outcomes
    answers: list[LeftOut]
    strays: dict[str, int]  # `tried` and `fired`
    confused: list[Confusion]
    pinned: int


class Measured(TypedDict, total=False):
    """Figures and local names, which a delta's hash leaves out."""

    model: str
    program: ProgramFigures
    instructions: dict[str, float]  # by id
    likeness: CrossValidation
    # In place.
    max_kl: float
    class_margin: float
    platform: str
