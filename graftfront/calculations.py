"""Check an input of `type: expression`, and give its value to formulas and answers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction

from graftcore.errors import GraftError
from graftcore.expressions import Expression
from graftcore.programs import (
    AS_READ,
    NO_RESULT,
    PROBLEMS,
    Branch,
    Field,
    Input,
    Kind,
    Scope,
    whole_inputs,
)
from graftfront.document import Document
from graftfront.values import whole
from graftlang import analysis
from graftlang.calculations import KEPT_DECIMALS, LENGTH, is_operator
from graftlang.operations import RESULT, UNDEFINED

Apply = Callable[..., Expression]


def as_expression(item: Input) -> Input:
    return replace(item, range=(0, 10.0**LENGTH), length=LENGTH)


def require_alone(document: Document, inputs: Sequence[Input], scope: Scope) -> None:
    """Its reader accounts for every word of the turn, and knows none of another input."""
    for item in whole_inputs(inputs, Kind.EXPRESSION).values():
        if other := next((own for own in inputs if own is not item), None):
            raise GraftError(
                f"`{item.name}` is an expression, which must be its program's only input",
                document.key("inputs"),
                f"move `{other.name}` to another source",
            )
        if scope.phrases and all(map(is_operator, scope.phrases)):
            message = "every phrase of this scope is a part of an expression"
            raise GraftError(message, document.key("scope"), "add one that asks, as `calculate`")


def _held(slot: int, item: Input) -> Expression:
    return analysis.digits(slot, item, 0, LENGTH)


def value_of(apply: Apply, slot: int, item: Input) -> Expression:
    return apply(RESULT, [_held(slot, item)], Fraction(KEPT_DECIMALS))


def as_read(slot: int, item: Input) -> Field[Expression]:
    return Field(item.name, _held(slot, item), 0, directive=AS_READ)


def shortened(apply: Apply, field: Field[Expression]) -> Field[Expression]:
    """One decimal more than is printed rounds the same, and takes a shorter division."""
    if field.expr.op != RESULT:
        return field
    decimals = Fraction(field.decimals + 2 * field.percent + 1)
    return replace(field, expr=apply(RESULT, field.expr.args, decimals))


def refusals(apply: Apply, inputs: Sequence[Input], refusal: str) -> list[Branch]:
    """Of a division by zero. `refusal` is the source's own text, if it has one."""
    return [
        Branch(
            apply("==", [apply(UNDEFINED, [_held(slot, item)]), whole(1)]),
            (refusal.replace(PROBLEMS, item.spoken_name) or f"{NO_RESULT} That divides by zero.",),
            (item.name,),
        )
        for slot, item in whole_inputs(inputs, Kind.EXPRESSION).items()
    ]
