"""The values of a formula that are not numbers. Each is held as one, in a typed expression."""

from __future__ import annotations

import calendar
import datetime
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from math import ceil, floor

from graftcore.errors import GraftError, Location
from graftcore.expressions import Condition, Expression
from graftcore.programs import FIRST_YEAR, Input
from graftfront.tables import LookupTable
from graftlang import analysis, lookups
from graftlang.cells import Cell, key_of

EPOCH = datetime.date(FIRST_YEAR, 1, 1)  # a Monday
MAX_YEARS = 1000  # over which one date may range
_COMMON, _LEAP = 2001, 2004


@dataclass(frozen=True)
class Text:
    expr: Expression  # the place of one of `words`
    words: tuple[str, ...]
    # Of a table's column: the error, at a cell, if it is taken for a number or a date.
    fault: GraftError | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Date:
    expr: Expression  # days since the epoch
    parts: tuple[Expression, ...] = ()  # its year, month and day, if they were read


@dataclass(frozen=True)
class TableRow:
    expr: Expression  # its place, or the table's length if there is none
    table: LookupTable


@dataclass(frozen=True)
class Digits:
    expr: Expression
    slot: int
    item: Input
    places: range  # from the first to the last


Value = Expression | Text | Date | TableRow | Digits


def held(value: Value) -> Expression:
    return value if isinstance(value, Expression) else value.expr


def called(value: Value) -> str:
    """For a message."""
    if isinstance(value, Expression):
        return "a condition" if isinstance(value.type, Condition) else "a number"
    return {Text: "a text", Date: "a date", TableRow: "a row", Digits: "a string of digits"}[
        type(value)
    ]


def blame_cells(values: Sequence[Value]) -> None:
    """Where no text will do, one from a table is the sheet's fault more often than the source's."""
    for value in values:
        if isinstance(value, Text) and value.fault:
            raise value.fault


def whole(value: int) -> Expression:
    return analysis.constant(Fraction(value))


def digits_at(slot: int, item: Input, places: range) -> Digits:
    return Digits(analysis.digits(slot, item, places[-1], len(places)), slot, item, places)


def _number(cell: Cell) -> Fraction:
    return Fraction((cell - EPOCH).days) if isinstance(cell, datetime.date) else Fraction(cell)


def _first_day(year: int, month: int = 1) -> int:
    return (datetime.date(year + month // 13, (month - 1) % 12 + 1, 1) - EPOCH).days


class Values:
    """Raises ValueError, with words for the user, where values do not fit."""

    def __init__(self, apply: Callable[..., Expression]) -> None:
        self._apply = apply

    def cell(
        self, index: Expression, values: Sequence[int | Fraction], first: int = 0
    ) -> Expression:
        """`values[index - first]`."""
        if index.op == "cell":
            start, *cells = index.params
            return self.cell(index.args[0], [values[int(x) - first] for x in cells], int(start))
        return self._apply("cell", [index], *map(Fraction, (first, *values)))

    def choice(self, slot: int, item: Input) -> Text:
        index = whole(0)
        for place in range(1, len(item.choices)):
            index = self._apply("if", [analysis.choice(slot, item, place), whole(place), index])
        return Text(index, tuple(dict(item.choices)))

    def date(self, slot: int, item: Input) -> Date:
        year, month, day = (
            analysis.digits(slot, item, *part)
            for part in (analysis.YEAR, analysis.MONTH, analysis.DAY)
        )
        years = range(int(year.number.low), int(year.number.high) + 1)
        is_leap = self.cell(year, list(map(calendar.isleap, years)), years[0])
        is_late = self.cell(month, [n > 2 for n in range(1, 13)], 1)
        before = [_first_day(_COMMON, n) - _first_day(_COMMON) - 1 for n in range(1, 13)]
        days = self._apply("+", [self._apply("*", [is_leap, is_late]), day])
        days = self._apply("+", [days, self.cell(month, before, 1)])
        days = self._apply("+", [days, self.cell(year, list(map(_first_day, years)), years[0])])
        return Date(days, (year, month, day))

    def part(self, date: Date, name: str) -> Expression:
        if name == "weekday":
            return self._apply("%", [date.expr, whole(7)])
        return (date.parts or self._parts(date.expr))[("year", "month", "day").index(name)]

    def _parts(self, days: Expression) -> tuple[Expression, ...]:
        ends = floor(days.number.low), ceil(days.number.high)
        if (
            ends[1] - ends[0] > 366 * MAX_YEARS
            or ends[0] < _first_day(1000)
            or ends[1] >= _first_day(9999)
        ):
            raise ValueError(f"a date may range over {MAX_YEARS} years, from the year 1000 to 9998")
        first, last = ((EPOCH + datetime.timedelta(end)).year for end in ends)
        years = [*range(first, last + 1), last]
        row = self._band([days], [(_first_day(year + 1) - 1,) for year in years[:-1]])
        rest = self._apply("-", [days, self.cell(row, list(map(_first_day, years)))])
        rest = self._apply("%", [rest, whole(1000)])  # it is below that, which its range hides
        months = [(year, month) for year in (_COMMON, _LEAP) for month in range(1, 13)]
        limits = [(y == _LEAP, _first_day(y, m + 1) - _first_day(y) - 1) for y, m in months]
        month = self._band([self.cell(row, list(map(calendar.isleap, years))), rest], limits)
        months.append(months[-1])
        day = self._apply(
            "-", [rest, self.cell(month, [_first_day(y, m) - _first_day(y) - 1 for y, m in months])]
        )
        day = self._apply("%", [day, whole(100)])
        return self.cell(row, years), self.cell(month, [m for _, m in months]), day

    def _band(self, keys: Sequence[Expression], rows: Sequence[Sequence[int]]) -> Expression:
        """The last key is a band, and some row always fits."""
        return self._apply(
            "row", keys, *lookups.packed([tuple(map(Fraction, own)) for own in rows], 1)
        )

    def column(self, row: TableRow, name: str, where: Location) -> Value:
        cells = [*row.table.column(name.lower(), where)]
        cells += cells[:1] * (row.expr.number.high == len(cells))
        if isinstance(cells[0], str):
            places = {text: place for place, text in enumerate(dict.fromkeys(cells))}
            index = self.cell(row.expr, [places[text] for text in cells])
            fault = row.table.text_fault(name.lower(), f"{where} needs a number or a date")
            return Text(index, tuple(map(str, places)), fault)
        number = self.cell(row.expr, list(map(_number, cells)))
        return Date(number) if isinstance(cells[0], datetime.date) else number

    def row(self, table: LookupTable, given: Sequence[Value], where: Location) -> TableRow:
        if len(given) != len(table.keys):
            raise ValueError(
                f"`{table.name}` has the keys {', '.join(table.keys)}, and here are {len(given)}"
            )
        pairs = sorted(zip(table.keys, given, strict=True), key=lambda pair: pair[0] in table.bands)
        keys, columns = zip(*(self._key(table, *pair, where) for pair in pairs), strict=True)
        return TableRow(
            self._apply(
                "row", keys, *lookups.packed([*zip(*columns, strict=True)], len(table.bands))
            ),
            table,
        )

    def _key(
        self, table: LookupTable, name: str, value: Value, where: Location
    ) -> tuple[Expression, list[Fraction]]:
        """The value and the column, both as numbers."""
        cells = table.column(name, where)
        if isinstance(value, TableRow):
            value = self.column(value, value.table.keys[0], where)
        if isinstance(value, Text):
            texts = list(map(key_of, table.texts(name, where)))
            places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
            if name in table.bands or places.keys().isdisjoint(map(key_of, value.words)):
                raise ValueError(
                    f"this text, such as {value.words[0]!r}, is no `{name}` of `{table.name}`"
                )
            own = [places.get(key_of(word), len(places)) for word in value.words]
            return self.cell(value.expr, own), [Fraction(places[text]) for text in texts]
        if isinstance(value, Digits) and all(
            re.fullmatch(f"[0-9]{{{len(value.places)}}}", str(x)) for x in cells
        ):
            return value.expr, list(map(_number, cells))
        if isinstance(cells[0], str):
            raise table.text_fault(name, f"{where} looks up {called(value)}")
        if isinstance(cells[0], datetime.date) != isinstance(value, Date):
            raise ValueError(
                f"`{name}` holds {table.texts(name, where)[0]!r}, and this is {called(value)}"
            )
        return self.number(held(value)), list(map(_number, cells))

    def number(self, value: Value) -> Expression:
        """A condition counts as 1 or 0."""
        if not isinstance(value, Expression | Digits):
            blame_cells([value])
            raise ValueError(f"this is {called(value)}, and a number is needed")
        expr = held(value)
        return self._apply("count", [expr]) if isinstance(expr.type, Condition) else expr

    def arithmetic(self, op: str, a: Value, b: Value) -> Value:
        if op == "+" and isinstance(b, Date):
            a, b = b, a
        if isinstance(a, Date) and op == "-" and isinstance(b := self._dated(b), Date):
            return self._apply(op, [a.expr, b.expr])
        if isinstance(b, Date) and op == "-" and isinstance(a := self._dated(a), Date):
            return self._apply(op, [a.expr, b.expr])
        if isinstance(a, Date) and op in "+-":
            if (days := self.number(b)).number.denominator != 1:
                raise ValueError(
                    "a date moves by whole days: use `type: integer`, round() or floor()"
                )
            return Date(self._apply(op, [a.expr, days]))
        sides = [self.number(a), self.number(b)]
        return (
            self._apply("floor", [self._apply("/", sides)])
            if op == "//"
            else self._apply(op, sides)
        )

    def ceiling(self, x: Expression) -> Expression:
        """A quotient stays the outermost part, since its floor is exact."""
        if x.op == "/":
            negated = self._apply("/", [self._apply("negate", x.args[:1]), x.args[1]])
        else:
            negated = self._apply("negate", [x])
        return self._apply("negate", [self._apply("floor", [negated])])

    def compare(self, op: str, a: Value, b: Value) -> Expression:
        if isinstance(a, Text) and isinstance(b, Text) and op == "==":
            a, b = sorted((a, b), key=lambda text: -len(text.words))
            if set(a.words).isdisjoint(b.words):
                raise ValueError(
                    f"this is never {b.words[0]!r}: it can be {', '.join(a.words[:8])}"
                )
            if len(b.words) == 1:
                return self._apply(
                    op, [self.cell(a.expr, [w in b.words for w in a.words]), whole(1)]
                )
            places = {word: place for place, word in enumerate(dict.fromkeys(a.words + b.words))}
            return self._apply(
                op, [self.cell(x.expr, [places[w] for w in x.words]) for x in (a, b)]
            )
        if op != "==" and type(a) is type(b) and isinstance(a, TableRow | Text):
            blame_cells([a, b])
            raise ValueError(f"{called(a)} has no order: use == or !=")
        return self._apply(op, list(map(held, self.alike([a, b]))))

    def select(self, holds: Expression, yes: Value, no: Value) -> Value:
        if isinstance(yes, Text) and isinstance(no, Text):
            later = self._apply("+", [no.expr, whole(len(yes.words))])
            return Text(self._apply("if", [holds, yes.expr, later]), yes.words + no.words)
        return self.combine("if", [yes, no], holds)

    def combine(self, op: str, values: Sequence[Value], *before: Expression) -> Value:
        """For an operation whose result is one of its arguments."""
        first, *_ = alike = self.alike(values)
        if isinstance(first, TableRow) and not before:
            raise ValueError("rows have no order")
        expr = self._apply(op, [*before, *map(held, alike)])
        return (
            Date(expr)
            if isinstance(first, Date)
            else replace(first, expr=expr)
            if isinstance(first, TableRow)
            else expr
        )

    def alike(self, values: Sequence[Value]) -> Sequence[Value]:
        """All dates, all rows of one table, or all numbers."""
        if any(isinstance(value, Date) for value in values):
            values = list(map(self._dated, values))
        kinds = {(type(value), getattr(value, "table", None)) for value in values}
        if len(kinds) == 1 and isinstance(values[0], Date | TableRow):
            return values
        if not all(isinstance(value, Expression | Digits) for value in values):
            blame_cells(values)
            raise ValueError(f"these do not go together: {' and '.join(map(called, values))}")
        return list(map(self.number, values))

    def _dated(self, value: Value) -> Value:
        """Beside a date, "2027-01-31" is one too."""
        if isinstance(value, Text) and len(value.words) == 1 and not value.fault:
            return Date(analysis.constant(_number(datetime.date.fromisoformat(value.words[0]))))
        return value
