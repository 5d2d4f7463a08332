"""Check `say`: its fields, its conditions, and the refusals for rows that a table lacks."""

from __future__ import annotations

import re
import string
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from babel import Locale
from babel.dates import get_date_format, get_day_names, get_month_names

from graftcore.errors import GraftError, Location
from graftcore.expressions import Expression, walk
from graftcore.programs import AS_READ, MAX_DECIMALS, NO_RESULT, PROBLEMS, Branch, Field, Kind, Say
from graftfront import calculations
from graftfront.document import Document, Path
from graftfront.echo import ECHO
from graftfront.manners import marks_in
from graftfront.parser import Names, Parser
from graftfront.texts import with_escapes
from graftfront.values import (
    Date,
    Digits,
    TableRow,
    Text,
    Value,
    Values,
    blame_cells,
    digits_at,
    whole,
)
from graftlang.algebra import Expr, Unbounded
from graftlang.analysis import LEAVES, spoken

Part = str | Field[Expression]
Parsed = tuple[str, str | None, str | None, str | None]  # text, and a field's name and format
_FORMAT = re.compile(r"(\+)?(?:(,)|0([1-9][0-9]?))?(?:\.(\d+)([f%g])|d|(g))")
FIELD = re.compile(r"[^\W\d]\w*(\.\w+|\[[^\]]+\])*")
_BRACES_FIX = "write a field as {name:.2f}, and a plain brace as {{ or }}"
_DATE_NUMBERS = {
    "%Y": ("year", 0),
    "%m": ("month", 2),
    "%d": ("day", 2),
    "%-m": ("month", 0),
    "%-d": ("day", 0),
}
_DATE_NAMES = {"%B": "month", "%b": "month", "%A": "weekday", "%a": "weekday"}
_MAX_WIDTH = 12


class Saying:
    def __init__(
        self,
        document: Document,
        names: Names,
        locale: Locale | None,
        refusal: str,
        echo: Callable[[], str],
    ) -> None:
        """`echo` writes out `{inputs}`."""
        self._echo = cache(echo)
        self._document, self._names, self._locale, self._refusal = document, names, locale, refusal
        self._apply, self._values = names.apply, Values(names.apply)
        self._lacks: dict[tuple[Expression, Expression], Expression | None] = {}
        self.whens: list[tuple[str, Say]] = []  # as they were written
        self.branches = calculations.refusals(names.apply, names.inputs, refusal)

    def read(self) -> Say:
        """What is said if no branch holds."""
        document, names = self._document, self._names
        entries = document.data["say"]
        if isinstance(entries, str):
            return self._answer(entries, ("say",), None)
        for number, entry in enumerate(entries):
            if ("when" in entry) == (number == len(entries) - 1):
                fix = "end with one that has only `text`, for when no other holds"
                raise GraftError(
                    "every answer but the last has `when`", document.at("say", number), fix
                )
            locate = partial(document.within, ("say", number, "when"))
            parser = Parser(str(entry.get("when")), names, locate, document.dialect)
            when = parser.condition() if "when" in entry else None
            self.refuse_lacking([when] if when else [], None)
            say = self._answer(entry["text"], ("say", number, "text"), when)
            if when:
                self.whens.append((document.dialect.translated(str(entry["when"])), say))
                self.branches.append(Branch(when, say))
        if not names.inputs:  # all is known now
            known = (b.say for b in self.branches if names.analysis.constant_value(b.when))
            say, self.branches, self.whens = next(known, say), [], []
        return say

    def fields(self, name: str, spec: str, where: Location) -> list[Part]:
        """What one pair of braces stands for."""
        try:
            return [self._folded(part) for part in self._field(name, spec, where)]
        except (ValueError, Unbounded) as error:
            raise GraftError(str(error), where) from error

    def value(self, name: str, where: Location) -> Value:
        return Parser(name, self._names, lambda _: where).value()

    def kind_of(self, name: str) -> Kind | None:
        return next((item.kind for item in self._names.inputs if item.name == name), None)

    def text_slot(self, name: str) -> int | None:
        slots = {x.name: n for n, x in enumerate(self._names.inputs) if x.kind is Kind.TEXT}
        return slots.get(name)

    def _answer(self, text: str, path: Path, when: Expression | None) -> Say:
        try:
            parsed = list(string.Formatter().parse(text.rstrip("\n")))
        except ValueError as error:
            message = f"`say` has unmatched braces ({error})"
            raise GraftError(message, self._document.at(*path), _BRACES_FIX) from error
        parts: list[Part] = []
        for literal, name, spec, conversion in self._with_echo(parsed):
            extend(parts, literal)
            if name is None:
                continue
            where = self._document.at(*path, offset=max(0, text.find(f"{{{name}")))
            if not FIELD.fullmatch(name) or conversion:
                raise GraftError(f"`{{{name}}}` is not a field", where, _BRACES_FIX)
            for part in self.fields(name, spec or "", where):
                if isinstance(part, Field) and part.copies is not None and part in parts:
                    message = f"`{name}` is a text, which an answer can say only once"
                    raise GraftError(message, where, "remove one of the two")
                extend(parts, part)
        self.refuse_lacking([part.expr for part in parts if isinstance(part, Field)], when)
        return with_escapes(parts)

    def _with_echo(self, parsed: Sequence[Parsed]) -> Iterator[Parsed]:
        """A source's own name `inputs` keeps its meaning."""
        names = self._names
        taken = (*names.definitions, *names.tables, *(item.name for item in names.inputs))
        for piece in parsed:
            if piece[1:] == (ECHO, "", None) and names.inputs and ECHO not in taken:
                yield piece[0], None, None, None
                yield from string.Formatter().parse(self._echo())
            else:
                yield piece

    def _folded(self, part: Part) -> Part:
        analysis = self._names.analysis
        if isinstance(part, str) or part.copies is not None:
            return part
        if not (expr := analysis.simplified(part.expr)).is_constant:
            return part
        if any(
            node in self._names.lookups and node.number.low < node.number.high
            for node in walk([part.expr])
        ):
            return part  # there may be no such row
        exact = analysis.constant_value(part.expr)
        marks = marks_in(None if "call" in self._document.data else self._locale)
        return spoken((part,), {part.expr: expr.low if exact is None else exact}, marks)

    def _field(self, name: str, spec: str, where: Location) -> Iterator[Part]:
        if self.kind_of(name) is Kind.EXPRESSION and spec in ("", AS_READ):
            yield calculations.as_read(0, *self._names.inputs)
            return
        slot = self.text_slot(name)
        value = self.value(name, where) if slot is None else Text(whole(0), ())
        if isinstance(value, TableRow):
            raise GraftError(
                f"`{name}` is a row", where, f"say a column of it: {{{name}.{value.table.keys[0]}}}"
            )
        if isinstance(value, Text):
            if spec not in ("", "s"):
                blame_cells([value])
                raise GraftError(
                    f"`{name}` is a text, and takes no format", where, f"write {{{name}}}"
                )
            yield Field(name, value.expr, 0, words=value.words, copies=slot)
        elif isinstance(value, Date):
            yield from self._date(name, value, spec or self._usual_date(), where)
        elif isinstance(value, Digits) and not spec:
            for index, place in enumerate(value.places):
                yield Field(
                    f"{name}[{index}]",
                    digits_at(value.slot, value.item, range(place, place + 1)).expr,
                    0,
                )
        else:
            field = self._number(name, self._values.number(value), spec, where)
            yield calculations.shortened(self._apply, field)

    def _number(self, name: str, expr: Expression, spec: str, where: Location) -> Field[Expression]:
        if not spec and expr in self._names.columns:
            table, column = self._names.columns[expr]
            spec = table.usual_format(column)
        elif not spec and (
            _is_whole(self._names.simplifier.simplified(expr)) or expr.number.denominator == 1
        ):
            spec = "d"
        form = _FORMAT.fullmatch(spec)
        trims = spec.endswith("g")
        widest = 0 if trims else _MAX_WIDTH
        if not form or int(form[4] or 0) > MAX_DECIMALS or int(form[3] or 0) > widest:
            fix = f"say how many decimals, up to {MAX_DECIMALS}: {{{name}:.2f}} or {{{name}:,.0f}}"
            raise GraftError(f"the field `{name}` needs a format that graft can print", where, fix)
        decimals = MAX_DECIMALS if form[6] else int(form[4] or 0)
        if trims:
            decimals = min(decimals, self._decimals_in(expr))
        style = decimals, bool(form[2]), bool(form[1]), form[5] == "%"
        return Field(name, expr, *style, width=int(form[3] or 0), trims=trims and decimals > 0)

    def _decimals_in(self, expr: Expression) -> int:
        """Any more would always be zeros."""
        if _is_whole(self._names.simplifier.simplified(expr)):
            return 0
        denominator = expr.number.denominator
        enough = (n for n in range(MAX_DECIMALS) if denominator and not 10**n % denominator)
        return next(enough, MAX_DECIMALS)

    def _usual_date(self) -> str:
        """In numbers, and in the locale's order."""
        pattern = get_date_format("short", self._locale).pattern if self._locale else "y-M-d"
        directives = {"y": "%Y", "M": "%m", "d": "%d"}
        return re.sub("([yMd])\\1*", lambda found: directives[found[1]], pattern.replace("'", ""))

    def _date(self, name: str, date: Date, spec: str, where: Location) -> Iterator[Part]:
        if "%" not in spec:
            raise GraftError(f"`{name}` is a date", where, f"write {{{name}:%Y-%m-%d}}")
        for piece in re.split("(%-?.?)", spec):
            if piece in _DATE_NUMBERS:
                part, width = _DATE_NUMBERS[piece]
                yield Field(name, self._values.part(date, part), 0, width=width, directive=piece)
            elif piece in _DATE_NAMES:
                part, is_wide = _DATE_NAMES[piece], piece.isupper()
                listing = get_month_names if part == "month" else get_day_names
                names = listing("wide" if is_wide else "abbreviated", locale=self._locale or "en")
                place, first = self._values.part(date, part), min(names)
                words = tuple(names[key] for key in sorted(names))
                yield Field(
                    name,
                    self._values.cell(place, range(len(words)), first),
                    0,
                    words=words,
                    directive=piece,
                )
            elif piece.startswith("%"):
                fix = f"use {' '.join([*_DATE_NUMBERS, *_DATE_NAMES])}"
                raise GraftError(f"graft cannot print `{piece}` of a date", where, fix)
            else:
                yield piece

    def refuse_lacking(self, roots: Sequence[Expression], when: Expression | None) -> None:
        """A branch for each row that `roots` need, and that its table may lack."""
        for row in (node for node in walk(roots) if node in self._names.lookups):
            if (lacks := self._either([self._lack(root, row) for root in roots])) is None:
                continue
            slots = {int(node.params[0]) for node in walk([row]) if node.op in LEAVES}
            items = [self._names.inputs[slot] for slot in sorted(slots)]
            names = [item.spoken_name for item in items]
            text = f"{NO_RESULT} The table has no row for this {' and '.join(names)}."
            text = self._refusal.replace(PROBLEMS, ", ".join(names)) or text
            branch = Branch(
                self._apply("and", [when, lacks]) if when else lacks,
                (text,),
                tuple(item.name for item in items),
            )
            if replace(branch, when=lacks) not in self.branches:
                self.branches.append(branch)

    def _lack(self, root: Expression, row: Expression) -> Expression | None:
        """Whether `root` needs `row` and there is none. An arm that is not taken needs nothing."""
        for node in walk([root]):
            if (node, row) not in self._lacks:
                self._lacks[node, row] = self._lack_of(node, row)
        return self._lacks[root, row]

    def _lack_of(self, node: Expression, row: Expression) -> Expression | None:
        if node == row:
            count = len(self._names.lookups[row])
            is_none = self._values.cell(row, [place == count for place in range(count + 1)])
            return self._apply("==", [is_none, whole(1)]) if row.number.high == count else None
        own = [self._lacks[arg, row] for arg in node.args]
        for n, lack in enumerate(own):
            if lack and n and node.op in ("if", "and", "or"):
                tests = node.args[: 1 if node.op == "if" else n]
                is_negated = node.op == "or" or (node.op == "if" and n == 2)
                reached = [self._apply("not", [test]) if is_negated else test for test in tests]
                own[n] = self._apply("and", [*reached, lack])
        return self._either(own)

    def _either(self, tests: Sequence[Expression | None]) -> Expression | None:
        some = list(dict.fromkeys(test for test in tests if test))
        return self._apply("or", some) if some[1:] else next(iter(some), None)


def extend(parts: list[Any], part: object) -> None:
    """Texts that follow each other are one."""
    if parts and isinstance(parts[-1], str) and isinstance(part, str):
        parts[-1] += part
    elif part:
        parts.append(part)


def _is_whole(expr: Expr) -> bool:
    if expr.op == "round":
        return True
    args = expr.args[1:] if expr.op == "select" else expr.args
    closed = expr.op in ("sum", "select", "clamp", "max", "abs")
    return closed and all(n == round(n) for n in expr.numbers) and all(map(_is_whole, args))
