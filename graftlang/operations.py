"""The operations of the formula language. Each is defined here, once."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from typing import Any

from graftlang import algebra, calculations, lookups
from graftlang.algebra import Expr

MAX_EXACT_POWER = 8
RESULT, UNDEFINED = "result", "undefined"  # of an input that is an expression
# Functions that are written in the language itself, and so need nothing from a back end.
DERIVED: dict[str, tuple[tuple[str, ...], str]] = {  # name: parameters and formula
    "tanh": (("x",), "1 - 2 / (1 + exp(2 * clamp(x, -12, 12)))"),
}


@dataclass(frozen=True)
class Operation:
    """`signature` has n for a number and c for a condition; + repeats the last argument."""

    signature: str
    meaning: Callable[..., Any]  # exact on fractions, wherever the result is one
    simplify: Callable[..., Expr] | None = None  # with none, floats see only its range
    is_exact: bool = True  # exact arguments give an exact result

    @property
    def gives_condition(self) -> bool:
        return self.signature.endswith("c")

    def takes(self, count: int) -> str | None:
        """The kinds of so many arguments, or None if it takes another number."""
        kinds = self.signature.partition(" ")[0]
        if kinds.endswith("+"):
            kinds = kinds[:-1].ljust(count, kinds[-2])
        return kinds if len(kinds) == count else None


def _difference(a: Expr, b: Expr) -> Expr:
    return algebra.weighted([(a, 1), (b, -1)])


def _equal(a: Expr, b: Expr) -> Expr:
    excess = _difference(a, b)
    sides = algebra.compared(excess, False), algebra.compared(algebra.negated(excess), False)
    return algebra.both(*sides)


def _ordering(meaning: Callable[..., bool], is_strict: bool, is_reversed: bool) -> Operation:
    def simplify(a: Expr, b: Expr) -> Expr:
        excess = _difference(a, b)
        return algebra.compared(algebra.negated(excess) if is_reversed else excess, is_strict)

    return Operation("nn c", meaning, simplify)


def _either(*conditions: Expr) -> Expr:
    return algebra.opposite(reduce(algebra.both, map(algebra.opposite, conditions)))


def _rounded(x: Expr, places: Fraction) -> Expr:
    scale = 10 ** float(places)
    return algebra.weighted([(algebra.rounded(algebra.weighted([(x, scale)])), 1 / scale)])


def _power(base: Any, exponent: Any) -> Any:
    is_small = exponent == int(exponent) and abs(exponent) <= MAX_EXACT_POWER
    return base**exponent if is_small else math.pow(base, exponent)


def _nearest(x: Any, places: Fraction) -> Fraction:
    scale = Fraction(10) ** int(places)
    return math.floor(abs(Fraction(x)) * scale + Fraction(1, 2)) / scale * (-1 if x < 0 else 1)


def _cell(index: Fraction, first: Fraction, *values: Fraction) -> Fraction:
    return values[int(index - first)]


# An expression's `params` follow its arguments, in `meaning` and `simplify`.
OPERATIONS = {
    "+": Operation("nn n", operator.add, lambda a, b: algebra.weighted([(a, 1), (b, 1)])),
    "-": Operation("nn n", operator.sub, _difference),
    "*": Operation("nn n", operator.mul, lambda a, b: algebra.product([(a, 1), (b, 1)])),
    "/": Operation("nn n", operator.truediv, lambda a, b: algebra.product([(a, 1), (b, -1)])),
    "**": Operation("nn n", _power, algebra.power),
    "negate": Operation("n n", operator.neg, algebra.negated),
    "ln": Operation("n n", math.log, algebra.ln, is_exact=False),
    "exp": Operation("n n", math.exp, algebra.exp, is_exact=False),
    "sqrt": Operation("n n", math.sqrt, lambda x: algebra.product([(x, 0.5)]), is_exact=False),
    "abs": Operation("n n", abs, algebra.absolute),
    "min": Operation("nn+ n", min, lambda *all_: reduce(algebra.smaller, all_)),
    "max": Operation("nn+ n", max, lambda *all_: reduce(algebra.larger, all_)),
    "clamp": Operation(
        "nnn n",
        lambda x, low, high: min(max(x, low), high),
        lambda x, low, high: algebra.smaller(algebra.larger(x, low), high),
    ),
    "round": Operation("n n", lambda x, places: round(Fraction(x), int(places)), _rounded),
    "nearest": Operation("n n", _nearest),  # as `round`, but a half goes away from zero
    "floor": Operation("n n", lambda x: Fraction(math.floor(x))),
    "%": Operation("nn n", operator.mod),
    "cell": Operation("n n", _cell),
    "row": Operation("n+ n", lookups.row_of),
    RESULT: Operation("n n", calculations.result),
    UNDEFINED: Operation(
        "n n", lambda held: Fraction(calculations.Calculation.of(held).value is None)
    ),
    "if": Operation("cnn n", lambda holds, yes, no: yes if holds else no, algebra.select),
    "count": Operation("c n", Fraction, algebra.as_number),
    "<": _ordering(operator.lt, True, False),
    "<=": _ordering(operator.le, False, False),
    ">": _ordering(operator.gt, True, True),
    ">=": _ordering(operator.ge, False, True),
    "==": Operation("nn c", operator.eq, _equal),
    "not": Operation("c c", operator.not_, algebra.opposite),
    "and": Operation("cc+ c", lambda *all_: all(all_), lambda *all_: reduce(algebra.both, all_)),
    "or": Operation("cc+ c", lambda *all_: any(all_), _either),
}
COMPARISONS = ("<", "<=", ">", ">=", "==")
ROUNDINGS = ("round", "nearest", "floor")
LOOKUPS = ("cell", "row")


def meaning(op: str, args: Sequence[Any], params: Sequence[Fraction]) -> Any:
    """A `row` has any number of both arguments and parameters."""
    function = OPERATIONS[op].meaning
    return Fraction(function(args, params)) if op == "row" else function(*args, *params)
