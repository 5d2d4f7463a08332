"""The passes of the `grow` placement: from a checked source to a program, and on to a circuit."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from graftc.grow.instructions import expand
from graftcore import verifier
from graftcore.contracts import RELATIVE_PROMISE
from graftcore.errors import Diagnostic, GraftError, Location, raise_all
from graftcore.opcodes import Bank, Circuit
from graftcore.programs import (
    MAX_ANSWER_TOKENS,
    MAX_CELL_TOKENS,
    MAX_FIXED_TOKENS,
    MAX_PHRASE_TOKENS,
    MAX_TEXT_TOKENS,
    FixedAnswer,
    Formula,
    whole_inputs,
)
from graftfront.source import Source
from graftio.formats.sections import Contracts, InstructionClaim, Measured
from graftio.models.vocabulary import Vocabulary
from graftlang.exactness import MAX_EXACT_DECIMALS, inexact_products
from graftlang.trials import Chat, Reply, failures
from graftrt.arithmetic.fields import TooLarge
from graftrt.arithmetic.formulas import lower_alone
from graftrt.reading.spellings import MAX_NAME_TOKENS
from graftrt.text.lexer import MAX_SHORT
from graftrt.texts.matching import TooIntricate

if TYPE_CHECKING:  # lowering must not wait for what this imports
    from graftrt.simulator import Simulator

MAX_DEPTH = 200  # layers of arithmetic
_FOLDED = {"let", "digits"}  # a sum is part of the neurons that read it, and has none of its own


@dataclass(frozen=True)
class Build:
    source: Source
    program: FixedAnswer | Formula
    neurons: int = 0  # of its arithmetic
    depth: int = 0


def lower(source: Source) -> Build:
    """Needs no model."""
    raise_all(source.obstacles)
    if source.opcodes:
        message = "a source of opcodes has a meaning only on a model's own weights"
        raise GraftError(message, source.document.key("instructions"), "compile it with --model")
    program = source.program
    expand(source)  # refuses instructions that disagree with the rest of the source
    if isinstance(program, FixedAnswer):
        return Build(source, program)
    try:
        result, machine = lower_alone(program)
    except TooLarge as error:
        fix = "narrow the inputs' `range`, print fewer decimals, or use min() or clamp()"
        raise GraftError(str(error), source.where(error.field), fix) from error
    verifier.require("lower", verifier.circuit_faults(machine.wiring))
    for field, number in result.numbers.items():
        # The promise is tightest where the last digit is just that share of the value.
        tightest = min(max(field.unit / RELATIVE_PROMISE, number.smallest), number.largest)
        sizes = number.largest, tightest
        if any(2 * number.error.at(x) > max(field.unit, RELATIVE_PROMISE * x) for x in sizes):
            source.document.warn(
                f"`{field.name}` is not proven to its last digit or {RELATIVE_PROMISE:.2%}: over "
                f"these ranges its error is bounded only by {number.worst:.2g}",
                source.where(field.name),
            )
        elif field.expr.number.denominator and inexact_products([field.expr]):
            source.document.warn(
                f"`{field.name}` is not exact: a product in it can have more than "
                f"{MAX_EXACT_DECIMALS} decimals, so a half or a tie may go either way",
                source.where(field.name),
            )
    if (depth := _depth(machine.banks)) > MAX_DEPTH:
        raise GraftError(
            f"the formula is {depth} layers deep, and the limit is {MAX_DEPTH}",
            source.document.key("let"),
            "simplify it: each level of nesting adds layers to the model",
        )
    return Build(source, program, machine.size, depth)


def assemble(built: Build, vocabulary: Vocabulary) -> Simulator:
    """The program with the library round it, ready to interpret."""
    from graftrt.simulator import Simulator

    _require_spellable(built, vocabulary)
    try:
        simulator = Simulator(built.program, vocabulary)
    except TooIntricate as error:
        name = next(item.name for item in built.program.inputs if item.pattern == error.pattern)
        raise TooIntricate(error.pattern, built.source.document.key("inputs", name)) from error
    verifier.require("assemble", _instruction_faults(built, simulator.circuit))
    return simulator


def measure(source: Source, simulator: Simulator) -> tuple[Contracts, Measured, list[Diagnostic]]:
    """The contracts, their figures in the interpreter, and the tests and contracts that fail."""
    from graftc.grow import contracts
    from graftc.grow.validation import cross_validate

    (measured, odd), faults = contracts.measure(source, simulator), []
    figures = measured["instructions"]
    claims: list[InstructionClaim] = [
        {"id": entry["id"], "op": entry["op"], **entry["contract"]}
        for entry in expand(source)
        if entry["id"] in figures
    ]
    measured["instructions"] = {claim["id"]: figures[claim["id"]] for claim in claims}
    missed = [claim["id"] for claim in claims if figures[claim["id"]] > claim["bound"]]
    if missed or not measured["program"]["pass"]:
        contract, figure = source.contract, measured["program"]["measured"]
        message = f"the program misses its contract: {contract.metric.value} is {figure:g}"
        message += f", and the bound is {contract.bound:g}"
        if missed:
            message = f"in the interpreter, these miss their contracts: {', '.join(missed)}"
        if odd:
            message += f"; {odd.chat[-1]['content']!r} gets {odd.outcome.answer!r}"
        faults.append(Diagnostic(message, source.document.key("name")))
    if source.likeness and not source.call:  # keywords choose a tool, more than its likeness does
        measured["likeness"] = cross_validate(source, simulator.vocabulary)
    promised = source.meaning | {
        "program": source.contract.to_json(),
        "instructions": claims,
        "tests": source.tests,
    }
    return promised, measured, faults + failed_tests(source, simulator.ask)


def failed_tests(source: Source, ask: Callable[[Chat, str], Reply]) -> list[Diagnostic]:
    lines = source.document.text.split("\n")
    return [
        Diagnostic(
            f"this test fails: {failure.message}",
            Location(source.document.file, failure.line, 1, lines[failure.line - 1]),
        )
        for failure in failures(source.program, source.tests, ask)
    ]


def _depth(banks: Sequence[Bank]) -> int:
    written: dict[str, int] = {}
    for bank in banks:
        depth = 1 + max((written.get(name, 0) for name in bank.reads), default=0)
        written |= {name: max(depth, written.get(name, 0)) for name in bank.writes}
    return max(written.values(), default=0)


def _require_spellable(built: Build, vocabulary: Vocabulary) -> None:
    """Checks the limits that depend on the tokenizer, and reports them at their lines."""
    program, document = built.program, built.source.document
    answers = program.answers if isinstance(program, Formula) else [built.source.parts]
    said = ["".join(part for part in say if isinstance(part, str)) for say in answers]
    said += [built.source.call.question] if built.source.call else []
    spoken = {row.answer: row.where for row in reversed(built.source.rows)} or dict.fromkeys(
        said, built.source.answer_at
    )
    most = MAX_ANSWER_TOKENS - 1 if isinstance(program, Formula) else MAX_FIXED_TOKENS
    limits = [(text, most, where) for text, where in spoken.items()]
    examples = [(row.question, row.where) for row in built.source.rows]
    if program.likeness and not examples:
        examples = [(text, document.key("scope")) for text in program.likeness.examples[0]]
    limits += [(text, MAX_PHRASE_TOKENS, where) for text, where in examples]
    limits += [
        (p, MAX_PHRASE_TOKENS, document.key("scope"))
        for phrases in (*program.scope.lists, program.scope.unless)
        for p in phrases
    ]
    for item in program.inputs:
        phrases = [
            *item.labels,
            *(u for u, _ in item.units),
            *(p for _, some in item.choices for p in some),
        ]
        if item.default_text:
            spoken[item.default_text] = document.at("inputs", item.name, "default")
            limits.append((item.default_text, MAX_TEXT_TOKENS, spoken[item.default_text]))
        limits += [
            (phrase.replace("{}", ""), MAX_SHORT, document.key("inputs", item.name))
            for phrase in phrases
        ]
    for name, table in built.source.row_tables.items():
        rows = next(x.names for x in whole_inputs(program.inputs).values() if x.name == name)
        limits += [
            (text, MAX_NAME_TOKENS, table.where(n)) for n, own in enumerate(rows) for text in own
        ]
    words = dict.fromkeys(
        (word for field in built.source.fields for word in field.words), built.source.answer_at
    )
    limits += [(word, MAX_CELL_TOKENS, where) for word, where in words.items()]
    spoken |= words
    if isinstance(program, FixedAnswer):
        spoken |= {h: spoken[text] for text, h in zip(program.texts, program.hedged, strict=False)}
    encoded = vocabulary.encode_all([text for text, _, _ in limits])
    for (text, limit, where), tokens in zip(limits, encoded, strict=True):
        if (count := len(tokens)) > limit:
            raise GraftError(
                f"{text[:40]!r} takes {count} tokens, and the limit is {limit}", where, "shorten it"
            )
    for text, where in spoken.items():
        if vocabulary.decode(vocabulary.encode(text)) != text:
            fix = "remove the characters that it lacks or rewrites"
            raise GraftError(
                f"the tokenizer of {vocabulary.name} cannot spell {text[:40]!r} exactly", where, fix
            )


def _instruction_faults(built: Build, circuit: Circuit) -> Iterator[str]:
    """The instructions that `-E` prints are those that the circuit has."""
    printed = {entry["id"].partition("_")[0] for entry in expand(built.source)}
    present = {circuit.instructions[name] for name in circuit.channels}
    yield from (f"`{name}` is built, and not printed" for name in present - printed - _FOLDED)
    yield from (f"`{name}` is printed, and not built" for name in printed - present - _FOLDED)
