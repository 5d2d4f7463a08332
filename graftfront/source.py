"""Check what the schema cannot, and give a source its meaning."""

from __future__ import annotations

import keyword
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from babel import Locale

from graftcore import programs, verifier
from graftcore.contracts import RELATIVE_PROMISE, Contract, Metric
from graftcore.errors import Diagnostic, GraftError, Location, raise_all
from graftcore.expressions import Expression, walk
from graftcore.families import ARCH_CLASS
from graftcore.hashing import digest
from graftcore.programs import (
    MAX_INPUTS,
    WHOLES,
    Branch,
    Call,
    FixedAnswer,
    Formula,
    Import,
    Input,
    Kind,
    Likeness,
    Say,
    Scope,
)
from graftfront.answers import Exchange
from graftfront.calculations import require_alone
from graftfront.calls import read_call
from graftfront.dialects import TODAY, Dialect
from graftfront.document import Document
from graftfront.echo import echo_of
from graftfront.glossary import find_entry, inherit
from graftfront.inputs import listed, require_distinct_labels
from graftfront.lint import lint
from graftfront.manners import marks_in, read_conversation, read_locale, read_refusal
from graftfront.opcodes import Instruction, Pins, read_instructions, read_pins
from graftfront.parser import RESERVED, Names, Parser, names_in
from graftfront.published import check_instructions, is_described, is_opcode_level
from graftfront.saying import Saying, extend
from graftfront.scope import overrides, read_scope, read_tests, sheet_scope
from graftfront.sheets import GLOSSARY, Sheets
from graftfront.tables import LookupTable
from graftfront.texts import require_few_texts
from graftfront.typed_inputs import as_integer, read_any_input
from graftfront.values import Value, held
from graftio.formats.sections import Contracts, StoredArgument, StoredSheets
from graftlang import algebra
from graftlang.algebra import Expr
from graftlang.analysis import type_faults
from graftlang.exactness import is_decimal
from graftlang.operations import LOOKUPS
from graftlang.trials import Test

DEFAULT_VERSION = "0.1.0"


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
    rows: list[Exchange] = field(default_factory=list)  # of that sheet
    sheets: StoredSheets = field(default_factory=dict)  # for the recipe
    tests: list[Test] = field(default_factory=list)
    refusal: str = ""
    locale: Locale | None = None
    values: dict[str, Value] = field(default_factory=dict)  # what `definitions` stand for
    tables: dict[str, LookupTable] = field(default_factory=dict)
    row_tables: dict[str, LookupTable] = field(
        default_factory=dict
    )  # of each input that names a row
    branches: list[Branch] = field(default_factory=list)
    whens: list[tuple[str, Say]] = field(default_factory=list)  # those that the source wrote
    call: Call | None = None
    arguments: list[StoredArgument] = field(default_factory=list)  # of that call, as text

    @cached_property
    def names(self) -> Names:
        return Names(self.inputs, self.values, tables=self.tables, rows=self.row_tables)

    @property
    def marks(self) -> tuple[str, str]:
        return marks_in(self.locale)

    @property
    def is_formula(self) -> bool:
        return bool(self.inputs or self.call)

    @property
    def answer_at(self) -> Location:
        return self.document.at("call" if "call" in self.document.data else "say")

    @cached_property
    def program(self) -> FixedAnswer | Formula:
        """What the source means, in no number format."""
        header, exports = (self.name, self.version, self.scope), self._exports()
        imports = tuple(
            Import(i.origin.name, i.origin.version, i.symbol, i.status, exports[i.symbol])
            for i in self.borrowed
        )
        shared: dict[str, Any] = {"likeness": self.likeness, "imports": imports, "exports": exports}
        if not self.is_formula:
            shared["overrides"] = overrides(self.document)
            return FixedAnswer(*header, "".join(map(str, self.parts)), self.more, **shared)
        formula = Formula(
            *header,
            tuple(self.parts),
            tuple(self.definitions.items()),
            inputs=tuple(self.inputs),
            refusal=self.refusal,
            marks=self.marks,
            branches=tuple(self.branches),
            call=self.call,
            converses=read_conversation(self.document),
            **shared,
        )
        computed = [part for part in formula.fields if part.copies is None]
        exact = dict.fromkeys(part.name for part in computed if is_decimal(part.expr))
        is_judged = self.document.dialect.judges_each_field
        return replace(formula, echoes=self._echoes, exact=tuple(exact)) if is_judged else formula

    @property
    def _echoes(self) -> tuple[str, ...]:
        """The inputs that are shown beside a result."""
        said, given = {field.name for field in self.fields}, [item.name for item in self.inputs]
        has_result = said.difference(given) and self.document.dialect.judges_each_field
        return tuple(name for name in given if name in said and has_result)

    def _exports(self) -> dict[str, str]:
        """The digests by which the linker checks imports."""

        def definition(name: str) -> str:
            behind = self.behind(name)
            texts = sorted((n, "".join(x.split())) for n, x in self.formulas.items() if n in behind)
            inputs = sorted(repr(item) for item in self.inputs if item.name in behind)
            tables = [repr(x.params) for x in walk([self.definitions[name]]) if x.op in LOOKUPS]
            return digest([texts, inputs, *tables])[:16]

        return {name: definition(name) for name in self.lets}

    @property
    def needs_inplace(self) -> bool:
        return bool(self.opcodes) or "at" in self.document.data or bool(self.pins.slots)

    @property
    def name(self) -> str:
        return str(self.document.data["name"])

    @property
    def model(self) -> str | None:
        """The one under `target`."""
        return self.document.data.get("target", {}).get("model") or None

    @property
    def version(self) -> str:
        return str(self.document.data.get("version", DEFAULT_VERSION))

    @property
    def fields(self) -> list[Field]:
        earlier = [_in_floats(self, part) for branch in self.branches for part in branch.say]
        return [part for part in (*earlier, *self.say) if isinstance(part, Field)]

    @property
    def template(self) -> str:
        """`say`, with each field's format written out."""
        return programs.template(self.say)

    @property
    def contract(self) -> Contract:
        """The source's own, with the defaults filled in and its figures left out."""
        own = self.document.data.get("program_contract", {})
        if all(field.is_text or field.directive for field in self.fields):
            usual = "each example gets exactly its answer" if self.likeness else ""
            usual = "the call has exactly the arguments that were given" if self.call else usual
            claim = own.get("claim", usual or "the answer is exactly the `say` text")
            return Contract(claim, Metric.WRONG_ANSWERS, 0, own.get("relative_bound"))
        is_mean = str(own.get("metric", "")).lower() in ("mae", Metric.MEAN_ERROR)
        numbers = [field for field in self.fields if not (field.is_text or field.directive)]
        results = [field for field in numbers if field.name not in self._echoes]
        last_digit = max(field.unit * (100 if field.percent else 1) for field in results or numbers)
        return Contract(
            own.get("claim", "each number in the answer is the formula's value"),
            Metric.MEAN_ERROR if is_mean else Metric.MAX_ERROR,
            own.get("bound", last_digit),
            own.get("relative_bound", 0 if "bound" in own else RELATIVE_PROMISE),
        )

    @property
    def meaning(self) -> Contracts:
        """As text, from which a certifier works out each answer for itself."""
        call: Contracts = {"arguments": self.arguments} if self.call else {}
        return call | {
            "let": [*self.formulas.items()],
            "say": self.template,
            "when": [(text, programs.template(say)) for text, say in self.whens],
            "tables": {
                name: {"sheet": table.label, "keys": [*table.keys], "bands": [*table.bands]}
                for name, table in self.tables.items()
            },
            "rows": {name: table.name for name, table in self.row_tables.items()},
            "locale": str(self.locale or "en"),
        }

    def require_weights(self, model: str, hashes: Iterable[str]) -> None:
        """Those that it pins, if it does. The first of a model's hashes is the usual one."""
        pinned = self.document.data.get("target", {}).get("weights_sha256", "").lower()
        hashes = iter(hashes)
        if pinned and pinned != (usual := next(hashes)) and pinned not in hashes:
            raise GraftError(
                f"the source pins other weights: {model} has the hash {usual}",
                self.document.at("target", "weights_sha256"),
                "use the pinned model, or update or remove `weights_sha256`",
            )

    def where(self, name: str) -> Location:
        own = name in self.document.data.get("let", {})
        return self.document.at("let", name) if own else self.answer_at

    def behind(self, name: str) -> set[str]:
        """The names in a name or a formula, and every input and definition behind those."""
        found = set(names_in(name))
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
    source.refusal, source.locale = read_refusal(document), read_locale(document)
    lint(document, source.scope)
    source.obstacles, token = check_instructions(document)
    source.pins = read_pins(document, "at")
    arch_class = data.get("target", {}).get("arch_class", ARCH_CLASS)
    if arch_class != ARCH_CLASS:
        where = document.at("target", "arch_class")
        raise GraftError(f"graft cannot edit the class `{arch_class}`", where, f"use {ARCH_CLASS}")
    if "say" in data and "call" in data:
        raise GraftError("`call` takes the place of `say`", document.key("call"), "keep one")
    if not is_described(document):
        if not data.get("instructions"):
            raise GraftError(
                "the source lacks `say`", document.at(), "add the answer: `say: Hello.`"
            )
        extend(source.say, token)
        extend(source.parts, token)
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
    for name in data.get("tables", {}):
        _require_new_name(source, name, document.key("tables", name))
        source.tables[name] = LookupTable(document, name, sheets, source.locale)
    problems = []
    for name in data.get("inputs", {}):
        try:
            _require_new_name(source, name, document.key("inputs", name))
            item = read_any_input(document, name, source.tables, source.locale)
            source.inputs.append(_glossed(source, item, sheets))
            if item.kind is Kind.ROW:
                source.row_tables[name] = source.tables[data["inputs"][name]["row_of"]]
        except GraftError as error:
            problems += error.diagnostics
    raise_all(problems)
    if len(source.inputs) > MAX_INPUTS:
        raise GraftError(
            f"with its imports, this has over {MAX_INPUTS} inputs", document.key("inputs")
        )
    require_few_texts(document, source.inputs)
    require_alone(document, source.inputs, source.scope)
    require_distinct_labels(document, source.inputs)
    for name, text in data.get("let", {}).items():
        _require_new_name(source, name, document.key("let", name))
        _define(source, name, str(text), partial(document.within, ("let", name)), document.dialect)
    _read_say(source)
    source.sheets |= {table.label: table.stored for table in source.tables.values()}
    source.tests = read_tests(document, source.inputs, source.call)
    verifier.require("check", type_faults(source.program))
    return source


def _glossed(source: Source, item: Input, sheets: Sheets) -> Input:
    document = source.document
    own = document.data["inputs"][item.name]
    if str(own.get("glossary")).lower() == "false" or item.kind in (*WHOLES, Kind.TEXT):
        return item
    if not (entry := find_entry(sheets.glossary(document), item)):
        return item
    source.sheets.setdefault(GLOSSARY, []).append(entry.to_json())
    glossed = inherit(item, entry)
    return as_integer(glossed) if item.kind is Kind.INTEGER else glossed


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


def _define(
    source: Source, name: str, text: str, locate: Callable[[int], Location], dialect: Dialect
) -> None:
    source.values[name] = Parser(text, source.names, locate, dialect).value()
    source.definitions[name] = held(source.values[name])
    source.lets[name] = source.names.simplifier.simplified(source.definitions[name])
    source.formulas[name] = dialect.translated(text)


def _read_sheet(document: Document, sheets: Sheets) -> Source:
    for key in ("scope", "say", "inputs", "let", "imports", "at", "tables", "overrides", "call"):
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
    if not plain or keyword.iskeyword(name) or name in RESERVED:
        fix = "use letters, digits and `_`, and no word of the formula language"
        raise GraftError(f"`{name}` cannot be a name", where, fix)
    if (
        name in source.lets
        or name in source.tables
        or any(item.name == name for item in source.inputs)
    ):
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
    glossary = [*source.sheets.get(GLOSSARY, ()), *origin.sheets.get(GLOSSARY, ())]
    source.sheets |= origin.sheets | ({GLOSSARY: glossary} if glossary else {})
    needed = set().union(*map(origin.behind, symbols))
    for item in origin.inputs:
        if item.name in needed and item not in source.inputs:
            _require_new_name(source, item.name, where)
            source.inputs.append(item)
    source.row_tables |= {n: table for n, table in origin.row_tables.items() if n in needed}
    for name, table in origin.tables.items():
        is_needed = name in needed or table in source.row_tables.values()
        if is_needed and source.tables.get(name) is not table:
            _require_new_name(source, name, where)
            source.tables[name] = table
    for defined, text in origin.formulas.items():
        if defined in needed and source.formulas.get(defined) != text:
            _require_new_name(source, defined, where)
            _define(source, defined, text, lambda _: where, TODAY)
    source.borrowed += [Borrowed(origin, s, entry.get("status", "REUSED"), where) for s in symbols]


def _read_say(source: Source) -> None:
    def define(name: str, text: str) -> str:
        while name in (*source.lets, *source.tables, *(item.name for item in source.inputs)):
            name += "_"
        _define(source, name, text, lambda _: source.document.at("say"), TODAY)
        return name

    echo = partial(echo_of, source.inputs, source.row_tables, define)
    saying = Saying(source.document, source.names, source.locale, source.refusal, echo)
    if "call" in source.document.data:
        source.call, source.arguments = read_call(
            source.document, source.names, source.formulas, saying
        )
    source.parts = [*(source.call.say if source.call else saying.read())]
    source.branches, source.whens = saying.branches, saying.whens
    source.say = [_in_floats(source, part) for part in source.parts]


def _in_floats(source: Source, part: str | programs.Field[Expression]) -> str | Field:
    if isinstance(part, str):
        return part
    same: dict[str, Any] = vars(part) | {"expr": source.names.simplifier.simplified(part.expr)}
    return Field(**same)
