"""Lower a checked source, and measure its contracts."""

from __future__ import annotations

from typing import Any

from graftcore.errors import GraftError
from graftcore.programs import MAX_ANSWER_TOKENS, MAX_PHRASE_TOKENS
from graftio.formats.lowered import Lowered
from graftio.models.vocabulary import Vocabulary
from graftreleased.float32.compiler.build import Build
from graftreleased.float32.compiler.contracts import measure
from graftreleased.float32.compiler.instructions import expand, program_contract
from graftreleased.float32.compiler.simulate import Simulator
from graftreleased.float32.library.lexer import MAX_SHORT

Sections = dict[str, Any]


def measured_program(built: Build, simulator: Simulator) -> tuple[Lowered, Sections, Sections]:
    """The program, its contracts, and what was measured."""
    source = built.source
    measured = measure(built, simulator)
    claims = [
        {"id": entry["id"], "op": entry["op"], **entry["contract"]}
        for entry in expand(source)
        if entry["id"] in measured["instructions"]
    ]
    measured["instructions"] = {
        claim["id"]: measured["instructions"][claim["id"]] for claim in claims
    }
    missed = [c["id"] for c in claims if measured["instructions"][c["id"]] > c["bound"]]
    if missed or not measured["program"]["pass"]:
        names = ", ".join(missed or ["the program"])
        source.document.warn(
            f"in the interpreter, these miss their contracts: {names}", source.document.key("name")
        )
    contracts = {
        "program": program_contract(source),
        "instructions": claims,
        "let": list(source.formulas.items()),
        "say": source.template,
    }
    return built.program, contracts, measured


def simulator_for(built: Build, vocabulary: Vocabulary) -> Simulator:
    """Checks the limits that depend on the tokenizer, and reports them at their lines."""

    program, document = built.program, built.source.document
    said = "".join(piece.text for piece in program.answer)
    limits = [(said, MAX_ANSWER_TOKENS - 1, document.at("say"))]
    limits += [
        (p, MAX_PHRASE_TOKENS, document.key("scope"))
        for p in program.scope.phrases + program.scope.unless
    ]
    for item in program.inputs:
        phrases = [
            *item.labels,
            *(u for u, _ in item.units),
            *(p for _, some in item.choices for p in some),
        ]
        limits += [
            (phrase.replace("{}", ""), MAX_SHORT, document.key("inputs", item.name))
            for phrase in phrases
        ]
    for text, limit, where in limits:
        if (count := len(vocabulary.encode(text))) > limit:
            raise GraftError(
                f"{text[:40]!r} takes {count} tokens, and the limit is {limit}", where, "shorten it"
            )
    if vocabulary.decode(vocabulary.encode(said)) != said:
        fix = "remove the characters that it lacks or rewrites"
        raise GraftError(
            f"the tokenizer of {vocabulary.name} cannot spell this exactly", document.at("say"), fix
        )
    return Simulator(program, vocabulary)
