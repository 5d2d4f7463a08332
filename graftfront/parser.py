"""Parse the text of a `let` into a typed expression. Python's parser reads it; nothing runs it."""

from __future__ import annotations

import ast
import difflib
import math
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import TypeVar

from graftcore.errors import GraftError, Location
from graftcore.expressions import Condition, Expression
from graftcore.programs import Input, Kind, is_whole
from graftfront.calculations import value_of
from graftfront.dialects import TODAY, Dialect
from graftfront.tables import LookupTable
from graftfront.values import (
    Date,
    Digits,
    TableRow,
    Text,
    Value,
    Values,
    blame_cells,
    called,
    digits_at,
    held,
    whole,
)
from graftlang import analysis
from graftlang.algebra import Unbounded
from graftlang.analysis import Analysis, Simplifier
from graftlang.operations import DERIVED

T = TypeVar("T")
MAX_UNROLLED = 256  # terms of one formula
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
RESERVED = frozenset(FUNCTIONS)  # the others are common names for a definition, and may be one
FUNCTIONS |= dict.fromkeys(("floor", "ceil", "sum", "any", "all"), (1, 1)) | {"round_even": (1, 2)}
_ROUNDINGS = {"round": "nearest", "round_even": "round"}  # each function's operation
_DATE_PARTS = "year", "month", "day", "weekday"
_OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
}
_COMPARISONS: dict[type, str] = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_COMPARISONS |= {ast.Eq: "==", ast.NotEq: "=="}
_LOOP_FIX = "write `sum(x[i] for i in range(4))`"
_RANGE_FIX = "narrow the inputs' `range`, or bound the value with min(), max() or clamp()"


def names_in(text: str) -> list[str]:
    """The inputs and definitions that a valid formula reads."""
    nodes = list(ast.walk(ast.parse(one_line(text), mode="eval")))
    functions = [node.func for node in nodes if isinstance(node, ast.Call)]
    names = [node for node in nodes if isinstance(node, ast.Name) and node not in functions]
    counters = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    return list(dict.fromkeys(name.id for name in names if name.id not in counters))


def one_line(text: str) -> str:
    return " ".join(text.split("\n")).strip()


@dataclass
class Names:
    """What a formula may read, and what is known of it so far."""

    inputs: Sequence[Input]
    definitions: Mapping[str, Value]
    analysis: Analysis = field(default_factory=Analysis)
    simplifier: Simplifier = field(default_factory=Simplifier)
    tables: Mapping[str, LookupTable] = field(default_factory=dict)
    rows: Mapping[str, LookupTable] = field(default_factory=dict)  # of each input that names a row
    lookups: dict[Expression, LookupTable] = field(default_factory=dict)  # that may find no row
    columns: dict[Expression, tuple[LookupTable, str]] = field(default_factory=dict)  # of each cell

    def apply(self, op: str, args: Sequence[Expression], *params: Fraction) -> Expression:
        result = self.analysis.apply(op, args, *params)
        self.simplifier.simplified(result)  # now, so that an error has its place
        return result


class Parser:
    def __init__(
        self, text: str, names: Names, locate: Callable[[int], Location], dialect: Dialect = TODAY
    ) -> None:
        self._dialect = dialect
        self._text, self._names, self._locate = one_line(text), names, locate
        self._inputs = {item.name: (slot, item) for slot, item in enumerate(names.inputs)}
        self._apply, self._values = names.apply, Values(names.apply)
        self._counters: dict[str, Expression] = {}
        self._unrolled = 0

    def parse(self) -> Expression:
        return held(self.value())

    def value(self) -> Value:
        return self._whole(self._any)

    def condition(self) -> Expression:
        return self._whole(self._condition)

    def _whole(self, read: Callable[[ast.expr], T]) -> T:
        try:
            with warnings.catch_warnings(action="ignore"):
                return read(ast.parse(self._text, mode="eval").body)
        except SyntaxError as error:
            where = self._locate(min(max((error.offset or 1) - 1, 0), len(self._text) - 1))
            raise GraftError(f"this is not a formula: {error.msg}", where) from error
        except (RecursionError, MemoryError) as error:
            raise GraftError("this formula is nested too deeply", self._locate(0)) from error

    def as_number(self, value: Expression) -> Expression:
        return self._values.number(value)

    def _where(self, node: ast.expr) -> Location:
        return self._locate(len(self._text.encode()[: node.col_offset].decode()))

    def _fail(self, node: ast.expr, message: str, fix: str = "") -> GraftError:
        return GraftError(message, self._where(node), fix)

    def _number(self, node: ast.expr) -> Expression:
        with self._at(node):
            return self._values.number(self._any(node))

    def _condition(self, node: ast.expr) -> Expression:
        value = self._any(node)
        if isinstance(value, Expression) and getattr(value.type, "denominator", 0) == 1:  # `i % 2`
            return self._apply("not", [self._apply("==", [held(value), whole(0)])])
        if not (isinstance(value, Expression) and isinstance(value.type, Condition)):
            raise self._fail(
                node, f"this is {called(value)}, and a condition is needed", "compare it: `x > 0`"
            )
        return value

    def _constant(self, node: ast.expr) -> int:
        value = self._names.analysis.constant_value(self._number(node))
        if value is None or value.denominator != 1:
            raise self._fail(node, "this must be a whole number that no input changes")
        return int(value)

    def _any(self, node: ast.expr) -> Value:
        with self._at(node):
            return self._translate(node)

    @contextmanager
    def _at(self, node: ast.expr) -> Iterator[None]:
        try:
            yield
        except Unbounded as error:
            raise self._fail(node, str(error), _RANGE_FIX) from error
        except OverflowError as error:
            raise self._fail(node, "this number is too large") from error
        except ValueError as error:
            raise self._fail(node, str(error)) from error

    def _translate(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(value=int() | float() as value):
                if math.isinf(value):
                    raise OverflowError
                return analysis.constant(analysis.exactly(value + 0))
            case ast.Constant(value=str() as text):
                return Text(whole(0), (text,))
            case ast.Attribute():
                return self._attribute(node)
            case ast.Subscript():
                return self._subscript(node)
            case ast.Name():
                return self._name(node)
            case ast.UnaryOp(op=ast.Not()):
                return self._apply("not", [self._condition(node.operand)])
            case ast.UnaryOp(op=ast.USub()):
                return self._apply("negate", [self._number(node.operand)])
            case ast.UnaryOp(op=ast.UAdd()):
                return self._number(node.operand)
            case ast.BinOp() if op := _OPERATORS.get(type(node.op)):
                return self._values.arithmetic(op, self._any(node.left), self._any(node.right))
            case ast.BinOp(op=ast.BitXor()):
                raise self._fail(node, "`^` is not an operator here", "write a power as `x ** 2`")
            case ast.BoolOp():
                op = "and" if isinstance(node.op, ast.And) else "or"
                return self._apply(op, list(map(self._condition, node.values)))
            case ast.Compare():
                tests = list(
                    map(self._compare, [node.left, *node.comparators], node.ops, node.comparators)
                )
                return self._joined("and", tests)
            case ast.IfExp():
                test = self._condition(node.test)
                known = self._names.analysis.constant_value(self._values.number(test))
                if known is not None and self._counters:  # the other arm may index past the end
                    return self._any(node.body if known else node.orelse)
                return self._values.select(test, self._any(node.body), self._any(node.orelse))
            case ast.Call(func=ast.Name(id=name), keywords=[]):
                return self._call(node, self._dialect.round if name == "round" else name)
        fix = (
            f"use + - * / // % **, comparisons, and, or, not, `a if c else b`, {_function_names()}"
        )
        if isinstance(node, ast.Tuple) and re.search(r"\d,\d", self._text):
            fix = "write numbers with no comma in them: 2000, or 2.5"
        raise self._fail(node, f"`{ast.unparse(node)[:40]}` is not part of the language", fix)

    def _attribute(self, node: ast.Attribute) -> Value:
        value = self._any(node.value)
        if isinstance(value, TableRow):
            cell = self._values.column(value, node.attr, self._where(node))
            self._names.columns[held(cell)] = value.table, node.attr.lower()
            return cell
        if isinstance(value, Date) and node.attr in _DATE_PARTS:
            return self._values.part(value, node.attr)
        if node.attr in _DATE_PARTS:
            blame_cells([value])
        fix = f"use {', '.join(_DATE_PARTS)}" * isinstance(value, Date)
        raise self._fail(node, f"{called(value)} has no `.{node.attr}`", fix)

    def _subscript(self, node: ast.Subscript) -> Value:
        index = node.slice
        if table := self._names.tables.get(getattr(node.value, "id", "")):
            keys = list(map(self._any, index.elts if isinstance(index, ast.Tuple) else [index]))
            row = self._values.row(table, keys, self._where(node))
            if row.expr.number.low == len(table):
                raise self._fail(node, f"`{table.name}` has no such row")
            self._names.lookups[row.expr] = table
            return row
        if not isinstance(value := self._any(node.value), Digits):
            raise self._fail(node, f"{called(value)} has no parts", "index a table, or digits")
        if isinstance(index, ast.Slice) and not index.step:
            start, stop = (
                self._constant(end) if end else None for end in (index.lower, index.upper)
            )
            places = value.places[start:stop]
        else:
            at = self._constant(index)
            places = value.places[at : at + 1 or None]
        if not places:
            raise self._fail(node, f"there are {len(value.places)} digits, and the first is [0]")
        part = digits_at(value.slot, value.item, places)
        return part if isinstance(index, ast.Slice) else part.expr

    def _name(self, node: ast.Name) -> Value:
        known = {**self._names.definitions, **self._counters}
        if table := self._names.tables.get(node.id):
            fix = f"pick a row: `{node.id}[{', '.join(table.keys)}]`"
            raise self._fail(node, f"`{node.id}` is a table", fix)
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
        if item.kind is Kind.TEXT:
            message = f"`{node.id}` is a text, which can be copied, and not computed with"
            raise self._fail(node, message, f"say it whole, as {{{node.id}}}, or pass it to a call")
        if is_whole(item):
            return self._whole_input(slot, item)
        if item.choices:
            return self._values.choice(slot, item)
        return analysis.variable(slot, item)

    def _whole_input(self, slot: int, item: Input) -> Value:
        if item.kind is Kind.FLAG:
            return analysis.flag(slot)
        if item.kind is Kind.DATE:
            return self._values.date(slot, item)
        if item.kind is Kind.EXPRESSION:
            return value_of(self._apply, slot, item)
        digits = digits_at(slot, item, range(item.length)[::-1])
        return (
            TableRow(digits.expr, self._names.rows[item.name]) if item.kind is Kind.ROW else digits
        )

    def _compare(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Expression:
        if (
            isinstance(op, ast.In | ast.NotIn)
            and isinstance(right, ast.Tuple | ast.List)
            and right.elts
        ):
            test = self._joined("or", [self._compare(left, ast.Eq(), x) for x in right.elts])
            return self._apply("not", [test]) if isinstance(op, ast.NotIn) else test
        if type(op) not in _COMPARISONS:
            raise self._fail(
                left, "this comparison is not part of the language", "use < <= > >= == or !="
            )
        symbol = _COMPARISONS[type(op)]
        test = (symbol == "==" and (self._chosen(left, right) or self._chosen(right, left))) or (
            self._values.compare(symbol, self._any(left), self._any(right))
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

    def _joined(self, op: str, tests: list[Expression]) -> Expression:
        return self._apply(op, tests) if tests[1:] else tests[0]

    def _unroll(self, node: ast.expr, read: Callable[[ast.expr], Expression]) -> list[Expression]:
        match node:
            case ast.Tuple(elts=[_, *_]) | ast.List(elts=[_, *_]):
                return list(map(read, node.elts))
            case ast.GeneratorExp(generators=[loop]) | ast.ListComp(generators=[loop]):
                pass
            case _:
                raise self._fail(node, "this is not a list of terms", _LOOP_FIX)
        match loop:
            case ast.comprehension(
                target=ast.Name(id=name),
                iter=ast.Call(func=ast.Name(id="range"), args=ends, keywords=[]),
            ) if 0 < len(ends) <= 3:
                steps = range(*map(self._constant, ends))
            case _:
                raise self._fail(loop.iter, "a loop goes over a range", _LOOP_FIX)
        if name in (*self._inputs, *self._names.definitions, *self._names.tables, *self._counters):
            raise self._fail(loop.target, f"`{name}` is already defined", "rename it")
        self._unrolled += len(steps)
        if self._unrolled > MAX_UNROLLED:
            raise self._fail(node, f"the loops of this formula have more than {MAX_UNROLLED} steps")
        terms = []
        for step in steps:
            self._counters[name] = whole(step)
            kept = [
                self._names.analysis.constant_value(self._values.number(self._condition(x)))
                for x in loop.ifs
            ]
            if None in kept:
                raise self._fail(loop.ifs[0], "this depends on an input", "write `x if c else 0`")
            terms += [read(node.elt)] if all(kept) else []
        if not terms:
            raise self._fail(node, "this loop has no steps")
        del self._counters[name]
        return terms

    def _sum(self, terms: list[Expression]) -> Expression:
        """In halves, so that it is not nested deeply."""
        half = len(terms) // 2
        return (
            self._apply("+", [self._sum(terms[:half]), self._sum(terms[half:])])
            if half
            else terms[0]
        )

    def _call(self, node: ast.Call, name: str) -> Value:
        if name not in FUNCTIONS and name not in DERIVED:
            fix = "write ln(x), or ln(x) / ln(10)" if "log" in name else f"use {_function_names()}"
            raise self._fail(node, f"there is no function `{name}`", fix)
        fewest, most = FUNCTIONS.get(name) or (len(DERIVED[name][0]),) * 2
        if not fewest <= len(node.args) <= most:
            wanted = fewest if fewest == most else f"{fewest} to {most}"
            raise self._fail(node, f"`{name}` takes {wanted} argument(s), not {len(node.args)}")
        if name == "sum":
            return self._sum(self._unroll(node.args[0], self._number))
        if name in ("any", "all"):
            return self._joined(
                "or" if name == "any" else "and", self._unroll(node.args[0], self._condition)
            )
        if name in ("min", "max"):
            return self._values.combine(name, list(map(self._any, node.args)))
        args = list(map(self._number, node.args))
        if name == "ceil":
            return self._values.ceiling(args[0])
        if name in DERIVED:
            parameters, text = DERIVED[name]
            given = replace(self._names, definitions=dict(zip(parameters, args, strict=True)))
            return Parser(text, given, lambda _: self._locate(node.col_offset)).parse()
        first, *rest = map(self._names.simplifier.simplified, args)
        if name == "clamp" and rest[0].low > rest[1].high:
            message = "the low end of this clamp is above its high end"
            raise self._fail(node, message, "write clamp(x, low, high)")
        if name not in _ROUNDINGS:
            return self._apply(name, args)
        if rest and (not rest[0].is_constant or rest[0].low not in range(-12, 7)):
            raise self._fail(
                node.args[1], "the places to round to must be a whole number from -12 to 6"
            )
        return self._apply(_ROUNDINGS[name], args[:1], Fraction(rest[0].low if rest else 0))


def _function_names() -> str:
    return ", ".join([*FUNCTIONS, *DERIVED])
