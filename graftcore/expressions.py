"""Typed expressions: what a formula means, in no number format.

`graftlang.operations` defines each operation, and infers the types.
"""

from __future__ import annotations

import hashlib
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property


@dataclass(frozen=True)
class Number:
    low: float
    high: float
    denominator: int | None  # each value is a whole number over this; None if it is approximate

    def __str__(self) -> str:
        kind = {None: "approximate", 1: "whole"}.get(self.denominator, "exact")
        return f"{kind} number from {self.low:.12g} to {self.high:.12g}"


@dataclass(frozen=True)
class Condition:
    settled: bool | None = None  # what the inputs' ranges already decide

    def __str__(self) -> str:
        return "condition" + ("" if self.settled is None else f", always {self.settled}".lower())


Type = Number | Condition


@dataclass(frozen=True, eq=False)
class Expression:
    """`params` hold a constant's value, an input's slot, the places to round to, or a table."""

    op: str
    args: tuple[Expression, ...]
    params: tuple[Fraction, ...]
    type: Type

    def __post_init__(self) -> None:
        _ = self.key  # while the arguments' keys are at hand, so that no recursion is needed

    @cached_property
    def key(self) -> str:
        parts = self.op, [arg.key for arg in self.args], self.params, self.type
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]

    @property
    def number(self) -> Number:
        assert isinstance(self.type, Number)
        return self.type

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


def walk(roots: Iterable[Expression], known: Container[Expression] = ()) -> Iterator[Expression]:
    """Every part that is not `known`, once, and after its arguments."""
    seen, stack = set[Expression](), [(root, False) for root in roots][::-1]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            yield node
        elif node not in seen and node not in known:
            seen.add(node)
            stack += [(node, True), *((arg, False) for arg in reversed(node.args))]
