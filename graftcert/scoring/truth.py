"""What a source's formulas come to, worked out from their text with no help from the compiler."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from typing import Any

from graftcore.errors import GraftError, first_line

Number = Callable[[Any], Any]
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
    ast.Pow: lambda base, exponent: _power(base, exponent),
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
    formulas: Iterable[tuple[str, str]], inputs: Mapping[str, float | str], is_exact: bool = False
) -> dict[str, Any]:
    """In floats, or if `is_exact`, in fractions for as long as the results are fractions."""
    number: Number = _fraction if is_exact else float
    names: dict[str, Any] = {n: x if isinstance(x, str) else number(x) for n, x in inputs.items()}
    for name, text in formulas:
        try:
            names[name] = _value(
                ast.parse(" ".join(text.split("\n")).strip(), mode="eval").body, names, number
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


def _fraction(value: Any) -> Fraction:
    """A float stands for the decimal that was written."""
    return Fraction(f"{value:.15g}") if isinstance(value, float) else Fraction(value)


def _power(base: Any, exponent: Any) -> Any:
    is_exact = isinstance(base, Fraction) and exponent in range(-8, 9)
    return base**exponent if is_exact else math.pow(base, exponent)


def _value(node: ast.expr, names: Mapping[str, Any], number: Number) -> Any:
    def of(part: ast.expr) -> Any:
        return _value(part, names, number)

    match node:
        case ast.Constant(value=constant):
            return constant if isinstance(constant, str) else number(constant)
        case ast.Name(id=name):
            return names[name]
        case ast.UnaryOp():
            return _OPERATORS[type(node.op)](of(node.operand))
        case ast.BinOp():
            return _OPERATORS[type(node.op)](number(of(node.left)), number(of(node.right)))
        case ast.BoolOp():
            return (all if isinstance(node.op, ast.And) else any)(of(v) for v in node.values)
        case ast.Compare():
            sides = [of(side) for side in (node.left, *node.comparators)]
            if any(isinstance(side, str) for side in sides):  # a choice may be named 1 or "1"
                sides = [side if isinstance(side, str) else f"{float(side):g}" for side in sides]
            return all(
                _OPERATORS[type(op)](a, b)
                for op, a, b in zip(node.ops, sides, sides[1:], strict=False)
            )
        case ast.IfExp():
            return of(node.body if of(node.test) else node.orelse)
        case ast.Call(func=ast.Name(id=name)):
            return _FUNCTIONS[name](*(of(argument) for argument in node.args))
    raise ValueError(f"{ast.unparse(node)} is not part of the language")
