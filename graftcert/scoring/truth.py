"""What a source's formulas come to, worked out from their text with no help from the compiler."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from itertools import pairwise
from typing import Any

from graftcore.errors import GraftError, first_line
from graftlang.cells import key_of

_DATE_PARTS = "year", "month", "day", "weekday"
Number = Callable[[Any], Any]
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "ln": math.log,
    "exp": math.exp,
    "sqrt": math.sqrt,
    "tanh": math.tanh,
    "abs": abs,
    "min": min,
    "max": max,
    "clamp": lambda value, low, high: min(max(value, low), high),
    "round": lambda value, places=0: half_away(value, places),
    "round_even": lambda value, places=0: round(value, int(places)),
    "floor": math.floor,
    "ceil": math.ceil,
    "sum": lambda terms: sum(map(_counted, terms)),
    "any": any,
    "all": all,
    "range": lambda *ends: range(*map(int, ends)),
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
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


class NoRow(Exception):
    pass


@dataclass(frozen=True)
class TrueTable:
    rows: list[dict[str, Any]]
    texts: list[dict[str, str]]  # the same as they were written
    keys: list[str]
    bands: list[str]

    def find(self, given: Sequence[Any]) -> dict[str, Any]:
        wanted = dict(zip(self.keys, given, strict=True))

        def fits(place: int, key: str) -> bool:
            cell, value = self.rows[place][key], wanted[key]
            if isinstance(value, dict):  # a row stands for its first key
                value = next(iter(value.values()))
            if isinstance(value, Digits) and not isinstance(cell, str):
                value = int(value)
            if isinstance(value, str):
                return key_of(self.texts[place][key]) == key_of(value)
            return bool(value <= cell if key in self.bands else value == cell)

        rows = [row for n, row in enumerate(self.rows) if all(fits(n, key) for key in self.keys)]
        if not rows:
            raise NoRow
        return min(rows, key=lambda row: [row[key] for key in self.keys if key in self.bands])


class Digits(str):
    """A text that counts as a number."""


class Truth:
    """A definition is worked out when it is needed, so a row that is not needed may be missing."""

    def __init__(
        self,
        formulas: Iterable[tuple[str, str]],
        given: Mapping[str, Any],
        is_exact: bool,
    ) -> None:
        """In floats, or if `is_exact`, in fractions for as long as the results are fractions."""
        self._number: Number = _fraction if is_exact else float
        self._formulas = dict(formulas)
        self._names = {
            n: self._number(x) if isinstance(x, int | float) else x for n, x in given.items()
        }

    def of(self, text: str) -> Any:
        try:
            return self._value(ast.parse(" ".join(text.split("\n")).strip(), mode="eval").body)
        except (
            SyntaxError,
            LookupError,
            AttributeError,
            TypeError,
            ValueError,
            ArithmeticError,
            RecursionError,
        ) as error:
            raise GraftError(f"cannot work out `{text[:60]}`: {first_line(error)}") from error

    def _value(self, node: ast.expr) -> Any:
        of = self._value
        match node:
            case ast.Constant(value=constant):
                return constant if isinstance(constant, str) else self._number(constant)
            case ast.Name(id=name):
                if name not in self._names:
                    self._names[name] = self.of(self._formulas[name])
                return self._names[name]
            case ast.Tuple() | ast.List():
                return list(map(of, node.elts))
            case ast.GeneratorExp() | ast.ListComp():
                return self._loop(node.elt, node.generators[0])
            case ast.Attribute():
                if isinstance(value := of(node.value), dict):
                    return value[node.attr.lower()]
                return dict(
                    zip(_DATE_PARTS, (*value.timetuple()[:3], value.weekday()), strict=True)
                )[node.attr]
            case ast.Subscript():
                return self._part(of(node.value), node.slice)
            case ast.UnaryOp():
                return _OPERATORS[type(node.op)](_counted(of(node.operand)))
            case ast.BinOp():
                return self._arithmetic(node.op, *_dated([of(node.left), of(node.right)]))
            case ast.BoolOp():
                return (all if isinstance(node.op, ast.And) else any)(of(v) for v in node.values)
            case ast.Compare():
                pairs = pairwise(map(of, (node.left, *node.comparators)))
                return all(_holds(op, *pair) for op, pair in zip(node.ops, pairs, strict=True))
            case ast.IfExp():
                return of(node.body if of(node.test) else node.orelse)
            case ast.Call(func=ast.Name(id=name)):
                return _FUNCTIONS[name](*map(_counted, _dated(list(map(of, node.args)))))
        raise ValueError(f"{ast.unparse(node)} is not part of the language")

    def _loop(self, term: ast.expr, loop: ast.comprehension) -> Iterator[Any]:
        name = ast.unparse(loop.target)
        for step in self._value(loop.iter):
            self._names[name] = self._number(step)
            if all(map(self._value, loop.ifs)):
                yield self._value(term)

    def _part(self, whole: TrueTable | Digits, index: ast.expr) -> Any:
        if isinstance(whole, TrueTable):
            return whole.find(
                self._value(index) if isinstance(index, ast.Tuple) else [self._value(index)]
            )
        if isinstance(index, ast.Slice):
            return Digits(
                whole[
                    slice(*(int(self._value(x)) if x else None for x in (index.lower, index.upper)))
                ]
            )
        return self._number(int(whole[int(self._value(index))]))

    def _arithmetic(self, op: ast.operator, *sides: Any) -> Any:
        dates = [isinstance(side, date) for side in sides]
        numbers = (
            self._number(x.toordinal() if isinstance(x, date) else _counted(x)) for x in sides
        )
        result = _OPERATORS[type(op)](*numbers)
        return date.fromordinal(int(result)) if sum(dates) == 1 else result


def half_away(value: Any, places: Any = 0) -> Fraction:
    exact, wide = Fraction(value), Context(prec=200, rounding=ROUND_HALF_UP)
    return Fraction(
        wide.quantize(
            wide.divide(exact.numerator, exact.denominator), Decimal(1).scaleb(-int(places))
        )
    )


def _counted(value: Any) -> Any:
    return int(value) if isinstance(value, Digits) else value


def _dated(values: list[Any]) -> list[Any]:
    """Beside a date, a text is one too."""
    has_date = any(isinstance(value, date) for value in values)
    return [date.fromisoformat(x) if has_date and type(x) is str else x for x in values]


def _holds(op: ast.cmpop, a: Any, b: Any) -> bool:
    if isinstance(op, ast.In | ast.NotIn):
        return any(_holds(ast.Eq(), a, other) for other in b) == isinstance(op, ast.In)
    sides = list(map(_counted, _dated([a, b])))
    if any(isinstance(side, str) for side in sides):  # a choice may be named 1 or "1"
        sides = [side if isinstance(side, str) else f"{float(side):g}" for side in sides]
    return bool(_OPERATORS[type(op)](*sides))


def _fraction(value: Any) -> Fraction:
    """A float stands for the decimal that was written."""
    return Fraction(f"{value:.15g}") if isinstance(value, float) else Fraction(value)


def _power(base: Any, exponent: Any) -> Any:
    is_exact = isinstance(base, Fraction) and exponent in range(-8, 9)
    return base**exponent if is_exact else math.pow(base, exponent)
