"""Check what the schema cannot, and give a source its meaning."""

from __future__ import annotations

import keyword
import re
import string
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from graftc.front.answers import Row
from graftc.front.document import Document
from graftc.front.glossary import find_entry, inherit
from graftc.front.inputs import listed, read_input, require_distinct_labels
from graftc.front.lint import lint
from graftc.front.manners import read_marks, read_refusal
from graftc.front.opcodes import Instruction, Pins, read_instructions, read_pins
from graftc.front.parser import FUNCTIONS, Names, Parser, names_in
from graftc.front.published import check_instructions, is_opcode_level
from graftc.front.scope import read_scope, read_tests, sheet_scope
from graftc.front.sheets import GLOSSARY, Sheets
from graftcore import programs, verifier
from graftcore.contracts import RELATIVE_PROMISE, Contract, Metric
from graftcore.errors import Diagnostic, GraftError, Location, raise_all
from graftcore.expressions import Expression
from graftcore.families import ARCH_CLASS
from graftcore.programs import (
    MARKS,
    MAX_DECIMALS,
    MAX_INPUTS,
    FixedAnswer,
    Formula,
    Input,
    Likeness,
    Scope,
)
from graftlang import algebra
from graftlang.algebra import Expr
from graftlang.analysis import printed, type_faults
from graftlang.numbers import localised
from graftlang.trials import Test

DEFAULT_VERSION = "0.1.0"
_FORMAT = re.compile(r"(\+)?(,)?(?:\.(\d+)([f%])|d)")


class Field(programs.Field[Expr]):
    @property
    def printed(self) -> Expr:
        return algebra.weighted([(self.expr, 100 if self.percent else 1)])


@dataclass(frozen=True)
class Borrowed:
    """A definition that comes from another source."""

    origin: Source
    symbol: str
    status: str
    where: Location


@dataclass
class Source:
    """`definitions` and `parts` are typed. `lets` and `say` are the same, simplified in floats."""

    document: Document
    scope: Scope
    inputs: list[Input] = field(default_factory=list)
    formulas: dict[str, str] = field(default_factory=dict)
    lets: dict[str, Expr] = field(default_factory=dict)
    say: list[str | Field] = field(default_factory=list)
    borrowed: list[Borrowed] = field(default_factory=list)
    obstacles: list[Diagnostic] = field(default_factory=list)  # valid, but cannot be compiled
    opcodes: list[Instruction] = field(default_factory=list)  # if it is written at that level
    pins: Pins = Pins()  # for a fixed answer that is placed in the host
    definitions: dict[str, Expression] = field(default_factory=dict)
    parts: list[str | programs.Field[Expression]] = field(default_factory=list)
    likeness: Likeness | None = None
    more: tuple[str, ...] = ()  # a sheet's answers after the first
    rows: list[Row] = field(default_factory=list)  # of that sheet
    sheets: dict[str, list[dict[str, str]]] = field(default_factory=dict)  # for the recipe
    tests: list[Test] = field(default_factory=list)
    faults: list[Diagnostic] = field(default_factory=list)  # failed tests and missed contracts
    refusal: str = ""
    marks: tuple[str, str] = MARKS

    @cached_property
    def names(self) -> Names:
        return Names(self.inputs, self.definitions)

    @property
    def program(self) -> FixedAnswer | Formula:
        """What the source means, in no number format."""
        header = self.name, self.version, self.scope
        later: dict[str, Any] = {"likeness": self.likeness, "language": self.document.language}
        if not self.inputs:
            return FixedAnswer(*header, "".join(map(str, self.parts)), self.more, **later)
        definitions = tuple(self.definitions.items())
        later |= {"refusal": self.refusal, "marks": self.marks}
        return Formula(*header, tuple(self.parts), definitions, inputs=tuple(self.inputs), **later)

    @property
    def needs_inplace(self) -> bool:
        return bool(self.opcodes) or "at" in self.document.data or bool(self.pins.slots)

    @property
    def name(self) -> str:
        return str(self.document.data["name"])

    @property
    def version(self) -> str:
        return str(self.document.data.get("version", DEFAULT_VERSION))

    @property
    def fields(self) -> list[Field]:
        return [part for part in self.say if isinstance(part, Field)]

    @property
    def template(self) -> str:
        """`say`, with each field's format written out."""
        return programs.template(self.say)

    @property
    def contract(self) -> Contract:
        """The source's own, with the defaults filled in and its figures left out."""
        own = self.document.data.get("program_contract", {})
        if not self.fields:
            usual = "each example gets exactly its answer" if self.likeness else ""
            claim = own.get("claim", usual or "the answer is exactly the `say` text")
            return Contract(claim, Metric.WRONG_ANSWERS, 0, own.get("relative_bound"))
        is_mean = str(own.get("metric", "")).lower() in ("mae", Metric.MEAN_ERROR)
        echoed = {item.name for item in self.inputs if self.document.language >= 0.3}
        results = [field for field in self.fields if field.name not in echoed]
        last_digit = max(
            field.unit * (100 if field.percent else 1) for field in results or self.fields
        )
        return Contract(
            own.get("claim", "each number in the answer is the formula's value"),
            Metric.MEAN_ERROR if is_mean else Metric.MAX_ERROR,
            own.get("bound", last_digit),
            own.get("relative_bound", 0 if "bound" in own else RELATIVE_PROMISE),
        )

    def where(self, name: str) -> Location:
        own = name in self.document.data.get("let", {})
        return self.document.at("let", name) if own else self.document.at("say")

    def behind(self, name: str) -> set[str]:
        """`name`, and every input and definition that it depends on."""
        found = {name}
        for defined in reversed(self.formulas):
            if defined in found:
                found.update(names_in(self.formulas[defined]))
        return found


def check_source(
    document: Document, find: Callable[[str, Location], Source], sheets: Sheets | None = None
) -> Source:
    """`find` gives the source of an imported program."""
    data, sheets = document.data, sheets or Sheets()
    if "answers" in data:
        return _read_sheet(document, sheets)
    scope, likeness = read_scope(document)
    source = Source(document, scope, likeness=likeness)
    source.refusal, source.marks = read_refusal(document), read_marks(document)
    lint(document, source.scope)
    source.obstacles, token = check_instructions(document)
    source.pins = read_pins(document, "at")
    arch_class = data.get("target", {}).get("arch_class", ARCH_CLASS)
    if arch_class != ARCH_CLASS:
        where = document.at("target", "arch_class")
        raise GraftError(f"graft cannot edit the class `{arch_class}`", where, f"use {ARCH_CLASS}")
    if "say" not in data:
        if not data.get("instructions"):
            raise GraftError(
                "the source lacks `say`", document.at(), "add the answer: `say: Hello.`"
            )
        _extend(source.say, token)
        _extend(source.parts, token)
        _read_host_level(source)
        source.tests = read_tests(document, [])
        return source
    bound = data.get("program_contract", {}).get("bound", 0)
    if isinstance(bound, str) or bound < 0:
        raise GraftError(
            "a bound is a number of at least 0", document.at("program_contract", "bound")
        )
    for index, entry in enumerate(data.get("imports", [])):
        _borrow(source, index, entry, find)
    problems = []
    for name in data.get("inputs", {}):
        try:
            _require_new_name(source, name, document.key("inputs", name))
            source.inputs.append(_glossed(source, read_input(document, name), sheets))
        except GraftError as error:
            problems += error.diagnostics
    raise_all(problems)
    if len(source.inputs) > MAX_INPUTS:
        raise GraftError(
            f"with its imports, this has over {MAX_INPUTS} inputs", document.key("inputs")
        )
    require_distinct_labels(document, source.inputs)
    for name, text in data.get("let", {}).items():
        _require_new_name(source, name, document.key("let", name))
        _define(source, name, str(text), partial(_within, document, ("let", name)))
    _read_say(source, data["say"])
    source.tests = read_tests(document, source.inputs)
    verifier.require("check", type_faults(source.program))
    return source


def _glossed(source: Source, item: Input, sheets: Sheets) -> Input:
    document = source.document
    own = document.data["inputs"][item.name]
    for path, holder in (((), document.data), (("inputs", item.name), own)):
        if "glossary" in holder:
            document.require_0_3("`glossary`", *path, "glossary")
    if document.language < 0.3 or str(own.get("glossary")).lower() == "false":
        return item
    if not (entry := find_entry(sheets.glossary(document), item)):
        return item
    source.sheets.setdefault(GLOSSARY, []).append(entry.to_json())
    return inherit(item, entry)


def _read_host_level(source: Source) -> None:
    """Published sources are looser than what can be compiled, so a fault here is an obstacle."""
    document = source.document
    ops = [listed(entry["op"]) for entry in document.data["instructions"]]
    try:
        if is_opcode_level(document):
            source.opcodes = read_instructions(document)
        elif not source.obstacles and "at" not in document.data:
            emit = next(index for index, some in enumerate(ops) if "EMIT" in some)
            entries = enumerate(document.data["instructions"])
            pinned = [index for index, entry in entries if "slots" in entry.get("at", {})]
            if pinned:
                source.pins = read_pins(
                    document, "instructions", emit if emit in pinned else pinned[0], "at"
                )
    except GraftError as error:
        source.obstacles += error.diagnostics
        document.warn(error.diagnostics[0].message, error.diagnostics[0].where or document.at())


def _within(document: Document, path: tuple[str, ...], offset: int) -> Location:
    return document.at(*path, offset=offset)


def _define(source: Source, name: str, text: str, locate: Callable[[int], Location]) -> None:
    source.definitions[name] = Parser(text, source.names, locate).parse()
    source.lets[name] = source.names.simplifier.simplified(source.definitions[name])
    source.formulas[name] = text


def _read_sheet(document: Document, sheets: Sheets) -> Source:
    document.require_0_3("`answers`", "answers")
    for key in ("scope", "say", "inputs", "let", "imports", "at"):
        if key in document.data:
            message = f"`answers` gives both the questions and what is said, so there is no `{key}`"
            raise GraftError(message, document.key(key), "put it in a source of its own")
    rows = sheets.answers(document)
    (first, *more), likeness = sheet_scope(document, rows)
    source = Source(document, Scope(()), say=[first], parts=[first], likeness=likeness, rows=rows)
    source.more, source.tests = tuple(more), read_tests(document, [])
    source.sheets[document.data["answers"]] = [row.to_json() for row in rows]
    return source


def _require_new_name(source: Source, name: str, where: Location) -> None:
    plain = name.isidentifier() and unicodedata.normalize("NFKC", name) == name
    if not plain or keyword.iskeyword(name) or name in FUNCTIONS:
        fix = "use letters, digits and `_`, and no word of the formula language"
        raise GraftError(f"`{name}` cannot be a name", where, fix)
    if name in source.lets or any(item.name == name for item in source.inputs):
        raise GraftError(f"`{name}` is already defined or imported", where, "rename it")


def _borrow(
    source: Source, index: int, entry: dict[str, Any], find: Callable[[str, Location], Source]
) -> None:
    """Take over the named definitions, with the inputs and definitions behind them."""
    where = source.document.at("imports", index, "from")
    name, _, version = entry["from"].partition("@")
    origin = find(name, where)
    if origin.name != name or version not in ("", origin.version):
        found = f"{origin.document.file} is {origin.name}@{origin.version}"
        raise GraftError(f"`{entry['from']}` is wanted, but {found}", where)
    where = source.document.at("imports", index, "use")
    symbols = listed(entry.get("use", []))
    if not symbols or not set(symbols) <= set(origin.lets):
        fix = f"use some of {', '.join(origin.lets) or 'its `let` names; it has none'}"
        raise GraftError(f"`use` must name definitions of {name}", where, fix)
    if GLOSSARY in origin.sheets:
        source.sheets.setdefault(GLOSSARY, []).extend(origin.sheets[GLOSSARY])
    needed = set().union(*map(origin.behind, symbols))
    for item in origin.inputs:
        if item.name in needed and item not in source.inputs:
            _require_new_name(source, item.name, where)
            source.inputs.append(item)
    for defined, text in origin.formulas.items():
        if defined in needed and source.formulas.get(defined) != text:
            _require_new_name(source, defined, where)
            _define(source, defined, text, lambda _: where)
    source.borrowed += [Borrowed(origin, s, entry.get("status", "REUSED"), where) for s in symbols]


def _read_say(source: Source, text: str) -> None:
    document = source.document
    fix = "write a field as {name:.2f}, and a plain brace as {{ or }}"
    try:
        parsed = list(string.Formatter().parse(text.rstrip("\n")))
    except ValueError as error:
        raise GraftError(
            f"`say` has unmatched braces ({error})", document.at("say"), fix
        ) from error
    for literal, name, spec, conversion in parsed:
        _extend(source.say, literal)
        _extend(source.parts, literal)
        if name is None:
            continue
        where = document.at("say", offset=max(0, text.find(f"{{{name}")))
        form = _FORMAT.fullmatch(spec or "")
        if not name.isidentifier() or conversion:
            raise GraftError(f"`{{{name}}}` is not a field", where, fix)
        words = next((tuple(dict(x.choices)) for x in source.inputs if x.name == name), ())
        if words and not spec and document.language >= 0.3:
            _show_choice(source, name, words, where)
            continue
        parser = Parser(name, source.names, lambda _, w=where: w)  # type: ignore[misc]
        value = parser.as_number(parser.parse())
        expr = source.names.simplifier.simplified(value)
        if not spec and _is_whole(expr):
            form = _FORMAT.fullmatch("d")
        if form is None or int(form[3] or 0) > MAX_DECIMALS:
            fix = f"say how many decimals, up to {MAX_DECIMALS}: {{{name}:.2f}} or {{{name}:,.0f}}"
            raise GraftError(f"the field `{name}` needs a format that graft can print", where, fix)
        style = int(form[3] or 0), bool(form[2]), bool(form[1]), form[4] == "%"
        field = Field(name, expr, *style)
        if source.names.analysis.simplified(value).is_constant:
            exact = source.names.analysis.constant_value(value)
            _extend(source.say, localised(format(expr.low, field.spec), source.marks))
            text_of = printed(expr.low if exact is None else exact, field)
            _extend(source.parts, localised(text_of, source.marks))
        else:
            source.say.append(field)
            source.parts.append(programs.Field(name, value, *style))


def _show_choice(source: Source, name: str, words: tuple[str, ...], where: Location) -> None:
    place = " + ".join(f"{n} * ({name} == {word!r})" for n, word in enumerate(words) if n)
    value = Parser(place, source.names, lambda _: where).parse()
    source.say.append(Field(name, source.names.simplifier.simplified(value), 0, words=words))
    source.parts.append(programs.Field(name, value, 0, words=words))


def _extend(parts: list[Any], text: str) -> None:
    if parts and isinstance(parts[-1], str):
        parts[-1] += text
    elif text:
        parts.append(text)


def _is_whole(expr: Expr) -> bool:
    if expr.op == "round":
        return True
    args = expr.args[1:] if expr.op == "select" else expr.args
    closed = expr.op in ("sum", "select", "clamp", "max", "abs")
    return closed and all(n == round(n) for n in expr.numbers) and all(map(_is_whole, args))
