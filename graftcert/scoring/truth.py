"""What a source's formulas come to, worked out from their text with no help from the compiler."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from graftcore.errors import GraftError, first_line

_FUNCTIONS: dict[str, Callable[..., float]] = {
    "ln": math.log,
    "exp": math.exp,
    "sqrt": math.sqrt,
    "tanh": math.tanh,
    "abs": abs,
    "min": min,
    "max": max,
    "clamp": lambda value, low, high: min(max(value, low), high),
    "round": lambda value, places=0: round(value, int(places)),
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: math.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}


def work_out(
    formulas: Iterable[tuple[str, str]], inputs: Mapping[str, float | str]
) -> dict[str, Any]:
    names: dict[str, Any] = dict(inputs)
    for name, text in formulas:
        try:
            names[name] = _value(
                ast.parse(" ".join(text.split("\n")).strip(), mode="eval").body, names
            )
        except (
            SyntaxError,
            KeyError,
            TypeError,
            ValueError,
            ArithmeticError,
            RecursionError,
        ) as error:
            raise GraftError(
                f"cannot work out `{name}` for {dict(inputs)}: {first_line(error)}"
            ) from error
    return names


def _value(node: ast.expr, names: Mapping[str, Any]) -> Any:
    match node:
        case ast.Constant(value=constant):
            return constant if isinstance(constant, str) else float(constant)  # type: ignore[arg-type]
        case ast.Name(id=name):
            return names[name]
        case ast.UnaryOp():
            return _OPERATORS[type(node.op)](_value(node.operand, names))
        case ast.BinOp():
            return _OPERATORS[type(node.op)](
                float(_value(node.left, names)), float(_value(node.right, names))
            )
        case ast.BoolOp():
            return (all if isinstance(node.op, ast.And) else any)(
                _value(v, names) for v in node.values
            )
        case ast.Compare():
            sides = [_value(side, names) for side in (node.left, *node.comparators)]
            if any(isinstance(side, str) for side in sides):  # a choice may be named 1 or "1"
                sides = [side if isinstance(side, str) else f"{side:g}" for side in sides]
            return all(
                _OPERATORS[type(op)](a, b)
                for op, a, b in zip(node.ops, sides, sides[1:], strict=False)
            )
        case ast.IfExp():
            return _value(node.body if _value(node.test, names) else node.orelse, names)
        case ast.Call(func=ast.Name(id=name)):
            return _FUNCTIONS[name](*(_value(argument, names) for argument in node.args))
    raise ValueError(f"{ast.unparse(node)} is not part of the language")
