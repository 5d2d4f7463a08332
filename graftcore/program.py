"""A compiled program: what a delta carries, and what the library is built around."""

from __future__ import annotations

from dataclasses import dataclass, field

from graftcore.linear import TRUE, ZERO, Linear
from graftcore.surgery import Surgery
from graftcore.table import Table

MAX_INPUTS = 16
MAX_ANSWER_TOKENS = 256  # with the end of the turn
MAX_PHRASE_TOKENS = 200
MAX_WHOLE_DIGITS = 12
MAX_DECIMALS = 6


@dataclass(frozen=True)
class Scope:
    phrases: tuple[str, ...]
    unless: tuple[str, ...] = ()
    ignore_quoted: bool = False  # a question in quotes is mentioned, not asked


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


def value_channel(slot: int) -> str:
    return f"input:{slot}"


def choice_channel(slot: int, index: int) -> str:
    return f"choice:{slot}:{index}"


@dataclass(frozen=True)
class Step:
    """Neurons `(gate, up, weight)` whose sum is one register.

    Registers are named after their content, so programs that need the same one share it.
    Stages count from 1; negative ones count back from the last stage of the whole link.
    """

    register: str
    stage: int
    kind: str
    neurons: tuple[tuple[Linear, Linear, float], ...]
    bound: float  # the register's largest size while the inputs are in range
    whole: bool = False  # the sum is rounded to a whole number


@dataclass(frozen=True)
class Piece:
    """Part of an answer: `text`, or the digit in a register, said if `shown` is 1."""

    text: str = ""
    digit: Linear = ZERO
    shown: Linear = TRUE


@dataclass(frozen=True)
class Import:
    program: str
    version: str
    symbol: str
    status: str  # REUSED, REFIT or NEW
    definition: str  # digest of the symbol's formula and inputs
    weights: str  # digest of the neurons that compute it here


@dataclass(frozen=True)
class Program:
    """One with a `table` teaches facts: its scope lists their subjects, and it has no answer."""

    name: str
    version: str
    scope: Scope
    answer: tuple[Piece, ...]
    inputs: tuple[Input, ...] = ()
    steps: tuple[Step, ...] = ()
    imports: tuple[Import, ...] = ()
    # symbol: (digest of its definition, digest of its neurons or "" if they were fused away)
    exports: dict[str, tuple[str, str]] = field(default_factory=dict)
    table: Table | None = None
    surgery: Surgery | None = None  # if it is placed on the host's own weights
