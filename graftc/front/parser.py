"""Parse the text of a `let` into a typed expression. Python's parser reads it; nothing runs it."""

from __future__ import annotations

import ast
import difflib
import math
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

from graftcore.errors import GraftError, Location
from graftcore.expressions import Condition, Expression
from graftcore.programs import Input
from graftlang import analysis
from graftlang.algebra import Unbounded
from graftlang.analysis import Analysis, Simplifier
from graftlang.operations import DERIVED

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
_OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.Pow: "**",
}
_COMPARISONS: dict[type, str] = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_COMPARISONS |= {ast.Eq: "==", ast.NotEq: "=="}
_RANGE_FIX = "narrow the inputs' `range`, or bound the value with min(), max() or clamp()"


def names_in(text: str) -> list[str]:
    """The inputs and definitions that a valid formula reads."""
    nodes = list(ast.walk(ast.parse(one_line(text), mode="eval")))
    called = [node.func for node in nodes if isinstance(node, ast.Call)]
    return list(dict.fromkeys(n.id for n in nodes if isinstance(n, ast.Name) and n not in called))


def one_line(text: str) -> str:
    return " ".join(text.split("\n")).strip()


@dataclass
class Names:
    """What a formula may read, and what is known of it so far."""

    inputs: Sequence[Input]
    definitions: Mapping[str, Expression]
    analysis: Analysis = field(default_factory=Analysis)
    simplifier: Simplifier = field(default_factory=Simplifier)


class Parser:
    def __init__(self, text: str, names: Names, locate: Callable[[int], Location]) -> None:
        self._text, self._names, self._locate = one_line(text), names, locate
        self._inputs = {item.name: (slot, item) for slot, item in enumerate(names.inputs)}

    def parse(self) -> Expression:
        try:
            with warnings.catch_warnings(action="ignore"):
                return self._any(ast.parse(self._text, mode="eval").body)
        except SyntaxError as error:
            where = self._locate(min(max((error.offset or 1) - 1, 0), len(self._text) - 1))
            raise GraftError(f"this is not a formula: {error.msg}", where) from error
        except (RecursionError, MemoryError) as error:
            raise GraftError("this formula is nested too deeply", self._locate(0)) from error

    def as_number(self, value: Expression) -> Expression:
        """A condition counts as 1 or 0."""
        return self._apply("count", [value]) if isinstance(value.type, Condition) else value

    def _apply(self, op: str, args: Sequence[Expression], *params: Fraction) -> Expression:
        result = self._names.analysis.apply(op, args, *params)
        self._names.simplifier.simplified(result)  # now, so that an error has its place
        return result

    def _fail(self, node: ast.expr, message: str, fix: str = "") -> GraftError:
        offset = len(self._text.encode()[: node.col_offset].decode())
        return GraftError(message, self._locate(offset), fix)

    def _number(self, node: ast.expr) -> Expression:
        return self.as_number(self._any(node))

    def _condition(self, node: ast.expr) -> Expression:
        value = self._any(node)
        if not isinstance(value.type, Condition):
            raise self._fail(
                node, "this is a number, and a condition is needed", "compare it: `x > 0`"
            )
        return value

    def _any(self, node: ast.expr) -> Expression:
        try:
            return self._translate(node)
        except Unbounded as error:
            raise self._fail(node, str(error), _RANGE_FIX) from error
        except OverflowError as error:
            raise self._fail(node, "this number is too large") from error

    def _translate(self, node: ast.expr) -> Expression:
        match node:
            case ast.Constant(value=int() | float() as value):
                if math.isinf(value):
                    raise OverflowError
                return analysis.constant(analysis.exactly(value + 0))
            case ast.Name():
                return self._name(node)
            case ast.UnaryOp(op=ast.Not()):
                return self._apply("not", [self._condition(node.operand)])
            case ast.UnaryOp(op=ast.USub()):
                return self._apply("negate", [self._number(node.operand)])
            case ast.UnaryOp(op=ast.UAdd()):
                return self._number(node.operand)
            case ast.BinOp() if type(node.op) in _OPERATORS:
                sides = [self._number(node.left), self._number(node.right)]
                return self._apply(_OPERATORS[type(node.op)], sides)
            case ast.BinOp(op=ast.BitXor()):
                raise self._fail(node, "`^` is not an operator here", "write a power as `x ** 2`")
            case ast.BoolOp():
                op = "and" if isinstance(node.op, ast.And) else "or"
                return self._apply(op, list(map(self._condition, node.values)))
            case ast.Compare():
                tests = list(
                    map(self._compare, [node.left, *node.comparators], node.ops, node.comparators)
                )
                return self._apply("and", tests) if tests[1:] else tests[0]
            case ast.IfExp():
                test = self._condition(node.test)
                return self._apply("if", [test, self._number(node.body), self._number(node.orelse)])
            case ast.Call(func=ast.Name(id=name), keywords=[]):
                return self._call(node, name)
        fix = f"use + - * / **, comparisons, and, or, not, `a if c else b`, {_function_names()}"
        if isinstance(node, ast.Tuple) and re.search(r"\d,\d", self._text):
            fix = "write numbers with no comma in them: 2000, or 2.5"
        raise self._fail(node, f"`{ast.unparse(node)[:40]}` is not part of the language", fix)

    def _name(self, node: ast.Name) -> Expression:
        known = self._names.definitions
        if node.id in known:
            return known[node.id]
        if node.id not in self._inputs:
            close = difflib.get_close_matches(node.id, [*known, *self._inputs], 1)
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
        return analysis.variable(slot, item)

    def _compare(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Expression:
        if type(op) not in _COMPARISONS:
            raise self._fail(
                left, "this comparison is not part of the language", "use < <= > >= == or !="
            )
        symbol = _COMPARISONS[type(op)]
        test = (symbol == "==" and (self._chosen(left, right) or self._chosen(right, left))) or (
            self._apply(symbol, [self._number(left), self._number(right)])
        )
        return self._apply("not", [test]) if isinstance(op, ast.NotEq) else test

    def _chosen(self, name: ast.expr, value: ast.expr) -> Expression | None:
        slot, item = self._inputs.get(getattr(name, "id", ""), (0, None))
        if not (item and item.choices and isinstance(value, ast.Constant)):
            return None
        options = [option for option, _ in item.choices]
        if str(value.value) not in options:
            fix = f"use one of {', '.join(options)}"
            raise self._fail(value, f"`{item.name}` has no choice {value.value!r}", fix)
        return analysis.choice(slot, item, options.index(str(value.value)))

    def _call(self, node: ast.Call, name: str) -> Expression:
        if name not in FUNCTIONS and name not in DERIVED:
            fix = "write ln(x), or ln(x) / ln(10)" if "log" in name else f"use {_function_names()}"
            raise self._fail(node, f"there is no function `{name}`", fix)
        fewest, most = FUNCTIONS.get(name) or (len(DERIVED[name][0]),) * 2
        if not fewest <= len(node.args) <= most:
            wanted = fewest if fewest == most else f"{fewest} to {most}"
            raise self._fail(node, f"`{name}` takes {wanted} argument(s), not {len(node.args)}")
        args = list(map(self._number, node.args))
        if name in DERIVED:
            parameters, text = DERIVED[name]
            given = replace(self._names, definitions=dict(zip(parameters, args, strict=True)))
            return Parser(text, given, lambda _: self._locate(node.col_offset)).parse()
        first, *rest = map(self._names.simplifier.simplified, args)
        if name == "clamp" and rest[0].low > rest[1].high:
            message = "the low end of this clamp is above its high end"
            raise self._fail(node, message, "write clamp(x, low, high)")
        if name != "round":
            return self._apply(name, args)
        if rest and (not rest[0].is_constant or rest[0].low not in range(-12, 7)):
            raise self._fail(
                node.args[1], "the places to round to must be a whole number from -12 to 6"
            )
        return self._apply(name, args[:1], Fraction(rest[0].low if rest else 0))


def _function_names() -> str:
    return ", ".join([*FUNCTIONS, *DERIVED])
