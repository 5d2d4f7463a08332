"""Build the one circuit that runs all programs of a link."""

from __future__ import annotations

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from graftcore import verifier
from graftcore.errors import GraftError
from graftcore.programs import MAX_ANSWER_TOKENS, Facts, FixedAnswer, Formula, Program
from graftio.models.vocabulary import Vocabulary
from graftrt.arithmetic.formulas import Result
from graftrt.facts import add_facts
from graftrt.reading.events import Events
from graftrt.reading.glossary import Glossary
from graftrt.reading.numerals import read_numerals
from graftrt.reading.ranges import check_ranges
from graftrt.reading.reader import Reader
from graftrt.reading.slots import Slot, Slots, whole_digits
from graftrt.speech.answers import Answers
from graftrt.speech.emitter import Emitter
from graftrt.text.lexer import Lexer
from graftrt.text.scope import UNLATCHED_LENGTH, Scopes
from graftrt.text.turns import MAX_CONTEXT, Turns
from graftrt.wiring import Wiring

_MIN_WHOLE_DIGITS = 6


@dataclass
class Assembly:
    circuit: Wiring
    slots: list[Slot] = field(default_factory=list)
    results: dict[str, Result] = field(default_factory=dict)


@contextmanager
def _without_cycle_collection() -> Iterator[None]:
    """Neurons hold no cycles, and there are too many to search for some again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_cycle_collection()
def assemble(
    vocabulary: Vocabulary,
    programs: Sequence[Program],
    context: int = MAX_CONTEXT,
    *,
    keeps_inputs: bool = False,
) -> Assembly:
    """Programs come in order of priority. Inputs that nothing needs are dropped unless kept."""
    assembly = Assembly(wiring := Wiring(context))
    if speaking := [p for p in programs if isinstance(p, FixedAnswer | Formula)]:
        _add_answers(assembly, vocabulary, speaking)
    if facts := [program for program in programs if isinstance(program, Facts)]:
        add_facts(wiring, facts)
    verifier.require("assemble", verifier.circuit_faults(wiring))
    inputs = [form for slot in assembly.slots for form in (*slot.marks.all, *slot.digits.values())]
    wiring.prune(form.channels[0] for form in inputs if keeps_inputs)
    verifier.require("prune", verifier.circuit_faults(wiring))
    return assembly


def _add_answers(
    assembly: Assembly, vocabulary: Vocabulary, programs: Sequence[FixedAnswer | Formula]
) -> None:
    wiring = assembly.circuit
    formulas = [program for program in programs if isinstance(program, Formula)]
    recited = {
        p.name: (*vocabulary.no_thoughts, *vocabulary.encode(p.text), vocabulary.markers.end)
        for p in programs
        if isinstance(p, FixedAnswer)
    }
    lengths = [(len(tokens), name) for name, tokens in recited.items()]
    wiring.instruction = "anchor"
    lexer = Lexer(wiring, vocabulary)
    turns = Turns(wiring, lexer)
    scopes = Scopes(lexer, turns, programs, max(lengths, default=(UNLATCHED_LENGTH,))[0])
    scripts = []
    if formulas:
        lexer.soundness.test_sums()
        slots = _read_inputs(lexer, turns, scopes, formulas)
        answers = Answers(lexer, turns, scopes, slots, formulas)
        assembly.slots, assembly.results, scripts = slots.all, answers.results, answers.scripts
    length, wordiest = max(lengths + [(script.length, script.program) for script in scripts])
    if length > MAX_ANSWER_TOKENS + len(vocabulary.no_thoughts):
        raise GraftError(
            f"an answer of {wordiest} takes {length} tokens, and the limit is {MAX_ANSWER_TOKENS}",
            fix="shorten `say`, or the names of the inputs",
        )
    wiring.instruction = "emit"
    chosen = scopes.chosen() if recited else []
    said = [*recited.values(), *(segment.tokens for s in scripts for segment in s.segments)]
    tokens = [token for sequence in said for token in sequence]
    emitter = Emitter(lexer, turns, tokens, length, bool(formulas))
    for name, sequence in recited.items():
        emitter.recite(sequence, scopes.code.matches(name, chosen), name)
    if formulas:
        answers.say(emitter, lexer.soundness.unfit, length)
    wiring.instruction = "shift"
    lexer.close()


def _read_inputs(lexer: Lexer, turns: Turns, scopes: Scopes, programs: Sequence[Formula]) -> Slots:
    wiring = lexer.wiring
    most = max(_MIN_WHOLE_DIGITS, *(whole_digits(item) for p in programs for item in p.inputs))
    glossary = Glossary(lexer.vocabulary, programs)
    wiring.instruction = "bits"
    numerals = read_numerals(lexer, most + most % 2)
    wiring.instruction = "bind"
    reader = Reader(lexer, turns, numerals, glossary, Events(lexer, numerals, glossary))
    wiring.instruction = "read"
    on = {program.name: scopes.on[program.name] for program in programs}
    slots = Slots(lexer, turns, on, glossary, programs)
    slots.fetch(reader)
    for slot in slots.all:
        check_ranges(wiring, slot, on)
    slots.judge(reader)
    return slots
