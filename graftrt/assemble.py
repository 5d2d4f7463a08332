"""Build the one circuit that runs all programs of a link."""

from __future__ import annotations

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from graftcore import verifier
from graftcore.errors import GraftError
from graftcore.linear import ZERO, Linear
from graftcore.programs import MAX_ANSWER_TOKENS, Facts, FixedAnswer, Formula, Program
from graftio.models.vocabulary import Vocabulary
from graftrt.arbiter import Answer, Arbiter, Conditions
from graftrt.arithmetic.formulas import Result
from graftrt.facts.lookup import add_facts
from graftrt.gathering.fetching import Slots
from graftrt.gathering.ranges import check_ranges
from graftrt.gathering.slots import Slot, whole_digits
from graftrt.reader import Reader
from graftrt.reading.numerals import Notation
from graftrt.speech.answers import Answers
from graftrt.speech.copying import Copier
from graftrt.speech.emitter import Emitter
from graftrt.text.lexer import Lexer
from graftrt.text.scope import UNLATCHED_LENGTH
from graftrt.text.turns import MAX_CONTEXT, Turns
from graftrt.texts.finding import Texts
from graftrt.texts.reach import reach_of_answers
from graftrt.texts.wanted import texts_of
from graftrt.wiring import Wiring

_MIN_WHOLE_DIGITS = 6


@dataclass
class Assembly:
    circuit: Wiring
    slots: list[Slot] = field(default_factory=list)
    results: dict[str, Result] = field(default_factory=dict)
    # These show, to someone who watches the channels, who speaks and what was read.
    speakers: dict[Answer, Conditions] = field(default_factory=dict)
    arbiter: Arbiter | None = None
    reader: Reader | None = None


@contextmanager
def without_cycle_collection() -> Iterator[None]:
    """Neurons hold no cycles, and there are too many to search for some again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@without_cycle_collection()
def assemble(
    vocabulary: Vocabulary,
    programs: Sequence[Program],
    context: int = MAX_CONTEXT,
    *,
    keeps_values: bool = False,
    ranked: Sequence[str] = (),
) -> Assembly:
    """Programs come in order of priority.

    A digit of an input or a result that no answer needs is dropped, unless `keeps_values`.
    """
    assembly = Assembly(wiring := Wiring(context))
    facts_speak = add_facts(wiring, [p for p in programs if isinstance(p, Facts)])
    if speaking := [p for p in programs if isinstance(p, FixedAnswer | Formula)]:
        _add_answers(assembly, vocabulary, speaking, ranked, keeps_values, facts_speak)
    verifier.require("assemble", verifier.circuit_faults(wiring))
    inputs = [form for slot in assembly.slots for form in (*slot.marks.all, *slot.digits.values())]
    values = [*inputs, *(form for result in assembly.results.values() for form in result.limbs)]
    wiring.prune(name for form in values for name in form.channels if keeps_values)
    verifier.require("prune", verifier.circuit_faults(wiring))
    return assembly


def _add_answers(
    assembly: Assembly,
    vocabulary: Vocabulary,
    programs: Sequence[FixedAnswer | Formula],
    ranked: Sequence[str],
    keeps_values: bool,
    facts_speak: Sequence[Linear],
) -> None:
    wiring = assembly.circuit
    formulas = [program for program in programs if isinstance(program, Formula)]
    texts = {
        (p.name, number): text
        for p in programs
        if isinstance(p, FixedAnswer)
        for number, text in enumerate(p.texts + p.hedged)
    }
    recited = {
        answer: (*vocabulary.no_thoughts, *tokens, vocabulary.markers.end)
        for answer, tokens in zip(texts, vocabulary.encode_all([*texts.values()]), strict=True)
    }
    lengths = [*map(len, recited.values())]
    wiring.instruction = "anchor"
    lexer = Lexer(wiring, vocabulary)
    turns, longest = Turns(wiring, lexer), max(lengths, default=UNLATCHED_LENGTH)
    texts_found = Texts(lexer, turns, wanted) if (wanted := texts_of(formulas)) else None
    wiring.instruction, hidden = "anchor", texts_found.inside if texts_found else ZERO
    assembly.arbiter = arbiter = Arbiter(lexer, turns, programs, ranked, longest, hidden)
    scripts, formula_speaks = [], ZERO
    if formulas:
        lexer.soundness.test_sums()
        quotes = arbiter.phrases.quotes if arbiter.phrases else ZERO
        assembly.reader = Reader(lexer, turns, formulas, _notation(formulas), quotes, texts_found)
        wiring.instruction = "read"
        slots = Slots(turns, assembly.reader, arbiter.on, formulas)
        named = arbiter.choose_formula(assembly.reader)
        slots.fetch(named, arbiter.consent)
        check_ranges(wiring, slots.all, arbiter.on, assembly.reader.signs["stray_unit"])
        answers = Answers(lexer, turns, arbiter.on, slots, formulas, keeps_values, arbiter.alarm)
        assembly.slots, assembly.results, scripts = slots.all, answers.results, answers.scripts
        formula_speaks = answers.speaks
        assembly.speakers = {(name, 0): [on, 1 - arbiter.alarm] for name, on in arbiter.on.items()}
    length, wordiest = max(((own.length, own.program) for own in scripts), default=(0, ""))
    if length > MAX_ANSWER_TOKENS + len(vocabulary.no_thoughts):
        raise GraftError(
            f"an answer of {wordiest} takes {length} tokens, and the limit is {MAX_ANSWER_TOKENS}",
            fix="shorten `say`, or the names of the inputs",
        )
    chosen = arbiter.choose_answer(formula_speaks, facts_speak) if recited else {}
    assembly.speakers |= chosen
    wiring.instruction = "emit"
    said = [*recited.values(), *(t for s in scripts for own in s.segments for t in own.texts)]
    tokens = [token for sequence in said for token in sequence]
    copier = Copier(lexer, texts_found, reach_of_answers(turns)) if texts_found else None
    emitter = Emitter(lexer, turns, tokens, length, bool(formulas), lengths, copier)
    emitter.recite([(answer[0], text, chosen[answer]) for answer, text in recited.items()])
    if formulas:
        answers.say(emitter, lexer.soundness.unfit, length)
    wiring.instruction = "shift"
    lexer.close()


def _notation(programs: Sequence[Formula]) -> Notation:
    most = max([_MIN_WHOLE_DIGITS, *(whole_digits(item) for p in programs for item in p.inputs)])
    return Notation(most + most % 2, {program.marks[1] for program in programs})
