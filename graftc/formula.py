"""Parse the text of a `let` into an expression. Python's parser reads it; nothing runs it."""

from __future__ import annotations

import ast
import difflib
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import reduce

from graftc import expression as ex
from graftc.expression import Expr
from graftcore.errors import GraftError, Location
from graftcore.program import Input

FUNCTIONS = {  # name: fewest and most arguments
    "ln": (1, 1),
    "exp": (1, 1),
    "sqrt": (1, 1),
    "abs": (1, 1),
    "min": (2, 16),
    "max": (2, 16),
    "clamp": (3, 3),
    "round": (1, 2),
}
_UNARY = {"ln": ex.ln, "exp": ex.exp, "abs": ex.absolute, "round": ex.rounded}
_RANGE_FIX = "narrow the inputs' `range`, or bound the value with min(), max() or clamp()"


def names_in(text: str) -> list[str]:
    """The inputs and definitions that a valid formula reads."""
    nodes = ast.walk(ast.parse(_one_line(text), mode="eval"))
    return list(
        dict.fromkeys(n.id for n in nodes if isinstance(n, ast.Name) and n.id not in FUNCTIONS)
    )


def _one_line(text: str) -> str:
    return " ".join(text.split("\n")).strip()


class Formula:
    def __init__(
        self,
        text: str,
        inputs: Sequence[Input],
        known: Mapping[str, Expr],
        locate: Callable[[int], Location],
    ) -> None:
        self._text, self._known, self._locate = _one_line(text), known, locate
        self._inputs = {item.name: (slot, item) for slot, item in enumerate(inputs)}

    def parse(self) -> Expr:
        try:
            with warnings.catch_warnings(action="ignore"):
                return self._any(ast.parse(self._text, mode="eval").body)
        except SyntaxError as error:
            where = self._locate(min(max((error.offset or 1) - 1, 0), len(self._text) - 1))
            raise GraftError(f"this is not a formula: {error.msg}", where) from error
        except (RecursionError, MemoryError) as error:
            raise GraftError("this formula is nested too deeply", self._locate(0)) from error

    def _fail(self, node: ast.expr, message: str, fix: str = "") -> GraftError:
        offset = len(self._text.encode()[: node.col_offset].decode())
        return GraftError(message, self._locate(offset), fix)

    def _number(self, node: ast.expr) -> Expr:
        return as_number(self._any(node))

    def _condition(self, node: ast.expr) -> Expr:
        value = self._any(node)
        if value.op not in ex.CONDITIONS:
            raise self._fail(
                node, "this is a number, and a condition is needed", "compare it: `x > 0`"
            )
        return value

    def _any(self, node: ast.expr) -> Expr:
        try:
            return self._translate(node)
        except ex.Unbounded as error:
            raise self._fail(node, str(error), _RANGE_FIX) from error
        except OverflowError as error:
            raise self._fail(node, "this number is too large") from error

    def _translate(self, node: ast.expr) -> Expr:
        match node:
            case ast.Constant(value=int() | float() as value):
                return ex.number(float(value))
            case ast.Name():
                return self._name(node)
            case ast.UnaryOp(op=ast.Not()):
                return ex.opposite(self._condition(node.operand))
            case ast.UnaryOp(op=ast.USub() | ast.UAdd()):
                return ex.weighted(
                    [(self._number(node.operand), -1 if isinstance(node.op, ast.USub) else 1)]
                )
            case ast.BinOp(op=ast.Add() | ast.Sub()):
                sign = 1 if isinstance(node.op, ast.Add) else -1
                return ex.weighted([(self._number(node.left), 1), (self._number(node.right), sign)])
            case ast.BinOp(op=ast.Mult() | ast.Div()):
                sign = 1 if isinstance(node.op, ast.Mult) else -1
                return ex.product([(self._number(node.left), 1), (self._number(node.right), sign)])
            case ast.BinOp(op=ast.Pow()):
                return ex.power(self._number(node.left), self._number(node.right))
            case ast.BinOp(op=ast.BitXor()):
                raise self._fail(node, "`^` is not an operator here", "write a power as `x ** 2`")
            case ast.BoolOp(op=ast.And()):
                return reduce(ex.both, map(self._condition, node.values))
            case ast.BoolOp(op=ast.Or()):
                return ex.opposite(
                    reduce(ex.both, (ex.opposite(self._condition(v)) for v in node.values))
                )
            case ast.Compare():
                sides = [node.left, *node.comparators]
                return reduce(ex.both, map(self._compare, sides, node.ops, sides[1:]))
            case ast.IfExp():
                return ex.select(
                    self._condition(node.test), self._number(node.body), self._number(node.orelse)
                )
            case ast.Call(func=ast.Name(id=name), keywords=[]):
                return self._call(node, name)
        fix = f"use + - * / **, comparisons, and, or, not, `a if c else b`, {', '.join(FUNCTIONS)}"
        raise self._fail(node, f"`{ast.unparse(node)[:40]}` is not part of the language", fix)

    def _name(self, node: ast.Name) -> Expr:
        if node.id in self._known:
            return self._known[node.id]
        if node.id not in self._inputs:
            close = difflib.get_close_matches(node.id, [*self._known, *self._inputs], 1)
            fix = (
                f"did you mean `{close[0]}`?"
                if close
                else "define it under `inputs`, or above this line"
            )
            raise self._fail(node, f"`{node.id}` is not defined", fix)
        slot, item = self._inputs[node.id]
        if item.choices:
            fix = f'compare it: `{item.name} == "{item.choices[0][0]}"`'
            raise self._fail(node, f"`{item.name}` is a choice, not a number", fix)
        return ex.variable(slot, *item.range)

    def _compare(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Expr:
        equal = None
        for name, value in ((left, right), (right, left)):
            slot, item = self._inputs.get(getattr(name, "id", ""), (0, None))
            if (
                item
                and item.choices
                and isinstance(value, ast.Constant)
                and isinstance(op, ast.Eq | ast.NotEq)
            ):
                options = [option for option, _ in item.choices]
                if str(value.value) not in options:
                    fix = f"use one of {', '.join(options)}"
                    raise self._fail(value, f"`{item.name}` has no choice {value.value!r}", fix)
                equal = ex.chosen(slot, len(options), [options.index(str(value.value))])
        if equal is None:
            excess = ex.weighted([(self._number(left), 1), (self._number(right), -1)])
            if isinstance(op, ast.Lt | ast.LtE):
                return ex.compared(excess, isinstance(op, ast.Lt))
            if isinstance(op, ast.Gt | ast.GtE):
                return ex.compared(ex.negated(excess), isinstance(op, ast.Gt))
            if not isinstance(op, ast.Eq | ast.NotEq):
                raise self._fail(
                    left, "this comparison is not part of the language", "use < <= > >= == or !="
                )
            equal = ex.both(ex.compared(excess, False), ex.compared(ex.negated(excess), False))
        return equal if isinstance(op, ast.Eq) else ex.opposite(equal)

    def _call(self, node: ast.Call, name: str) -> Expr:
        if name not in FUNCTIONS:
            fix = (
                "write ln(x), or ln(x) / ln(10)" if "log" in name else f"use {', '.join(FUNCTIONS)}"
            )
            raise self._fail(node, f"there is no function `{name}`", fix)
        fewest, most = FUNCTIONS[name]
        if not fewest <= len(node.args) <= most:
            wanted = fewest if fewest == most else f"{fewest} to {most}"
            raise self._fail(node, f"`{name}` takes {wanted} argument(s), not {len(node.args)}")
        first, *rest = map(self._number, node.args)
        if name in ("min", "max"):
            return reduce(ex.smaller if name == "min" else ex.larger, rest, first)
        if name == "clamp":
            if rest[0].low > rest[1].high:
                raise self._fail(
                    node,
                    "the low end of this clamp is above its high end",
                    "write clamp(x, low, high)",
                )
            return ex.smaller(ex.larger(first, rest[0]), rest[1])
        if name == "sqrt":
            return ex.product([(first, 0.5)])
        if not rest:
            return _UNARY[name](first)
        if not rest[0].is_constant or rest[0].low not in range(-12, 7):
            raise self._fail(
                node.args[1], "the places to round to must be a whole number from -12 to 6"
            )
        scale = 10 ** rest[0].low
        return ex.weighted([(ex.rounded(ex.weighted([(first, scale)])), 1 / scale)])


def as_number(value: Expr) -> Expr:
    """A condition counts as 1 or 0."""
    return ex.select(value, ex.number(1), ex.number(0)) if value.op in ex.CONDITIONS else value
