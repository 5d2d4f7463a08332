"""Ask the whole link each program's tests and questions, in the interpreter."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from graftcore.errors import Diagnostic
from graftcore.programs import FixedAnswer, Program
from graftio.cli import progress
from graftio.formats.delta import Delta
from graftlang.phrases import normal_form
from graftlang.trials import failures
from graftrt.simulator import Simulator

_FIX = "change a scope, rank the programs with --priority, or pass --keep-going"
_QUESTIONS_ASKED = 20  # of each program


def failed_tests(simulator: Simulator, deltas: Sequence[Delta]) -> Iterator[Diagnostic]:
    for delta in progress([d for d in deltas if d.program.name in simulator.programs], "testing"):
        program = simulator.programs[delta.program.name]
        for failure in failures(program, delta.contracts.get("tests", []), simulator.ask):
            yield Diagnostic(f"in this link, {failure.of(program)}", fix=_FIX)


def taken_questions(simulator: Simulator, ranked: Sequence[str]) -> Iterator[Diagnostic]:
    """Warnings. Only a question that holds another program's phrase can be lost."""
    programs = simulator.programs.values()
    phrases = {(normal_form(phrase), p.name) for p in programs for phrase in p.scope.phrases}
    rules = [p.name for p in programs if isinstance(p, FixedAnswer) and p.overrides]
    for program in programs:
        doubtful = [
            text
            for text, form in ((text, normal_form(text)) for text in questions_of(program))
            if any(phrase in form and name != program.name for phrase, name in phrases)
        ]
        for text in doubtful[:_QUESTIONS_ASKED]:
            taker = simulator.ask(text).program
            if taker not in (None, program.name, *ranked) and not (
                taker in rules and program.name in rules
            ):
                message = f"`{taker}` takes {text!r}, which is a question of `{program.name}`"
                yield Diagnostic(message, fix=f"narrow the scope of `{taker}`", severity="warning")


def questions_of(program: Program) -> list[str]:
    if program.likeness:
        return [text for some in program.likeness.examples for text in some]
    return list(program.scope.questions) if isinstance(program, FixedAnswer) else []
