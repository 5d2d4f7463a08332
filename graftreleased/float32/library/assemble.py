"""Build the one circuit that runs all programs of a link."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import floor, log10

from graftcore import verifier
from graftcore.errors import GraftError
from graftcore.linear import Linear
from graftcore.opcodes import Circuit
from graftcore.programs import MAX_ANSWER_TOKENS, MAX_WHOLE_DIGITS, Facts, Input, Program
from graftio.formats.lowered import Lowered
from graftio.models.vocabulary import Vocabulary
from graftreleased.float32.library import answers, units
from graftreleased.float32.library.arithmetic import add_arithmetic, precision_test
from graftreleased.float32.library.declarations import declare_channels
from graftreleased.float32.library.emitter import Emitter
from graftreleased.float32.library.events import Events
from graftreleased.float32.library.facts import add_facts
from graftreleased.float32.library.glossary import Glossary
from graftreleased.float32.library.lexer import Lexer
from graftreleased.float32.library.numerals import read_numerals
from graftreleased.float32.library.reader import Reader
from graftreleased.float32.library.scope import Scopes
from graftreleased.float32.library.slots import Slots
from graftreleased.float32.library.turns import MAX_CONTEXT, Turns

LIBRARY_VERSION = 2  # the last of this back end
_MIN_WHOLE_DIGITS = 6


def assemble(
    vocabulary: Vocabulary,
    programs: Sequence[Program],
    context: int = MAX_CONTEXT,
    keep: Iterable[str] = (),
    library: int = LIBRARY_VERSION,
) -> Circuit:
    """Programs come in order of priority. Channels in `keep` are computed even if unused."""
    circuit = Circuit(context)
    if speaking := [program for program in programs if isinstance(program, Lowered)]:
        _add_answers(circuit, vocabulary, speaking, library)
    if facts := [program for program in programs if isinstance(program, Facts)]:
        add_facts(circuit, facts)
    declare_channels(circuit)
    verifier.require("assemble", verifier.circuit_faults(circuit))
    circuit.prune(keep)
    verifier.require("prune", verifier.circuit_faults(circuit))
    return circuit


def _add_answers(
    circuit: Circuit, vocabulary: Vocabulary, programs: Sequence[Lowered], library: int
) -> None:
    formulas = [program for program in programs if program.inputs]
    recited = {
        p.name: (
            *vocabulary.encode("".join(piece.text for piece in p.answer)),
            vocabulary.markers.end,
        )
        for p in programs
        if not p.inputs
    }
    scripts = answers.scripts(vocabulary, formulas) if formulas else []
    lengths = [(len(tokens), name) for name, tokens in recited.items()]
    length, wordiest = max(lengths + [(answers.longest(s), s.program) for s in scripts])
    if length > MAX_ANSWER_TOKENS:
        raise GraftError(
            f"an answer of {wordiest} takes {length} tokens, and the limit is {MAX_ANSWER_TOKENS}",
            fix="shorten `say`, or the names of the inputs",
        )

    lexer = Lexer(circuit, vocabulary)
    turns = Turns(circuit, lexer)
    scopes = Scopes(circuit, lexer, turns, programs, length, is_wary=library > 1)
    if formulas:
        imprecise = precision_test(circuit)
        slots, registers = _add_formulas(
            circuit, lexer, turns, scopes, imprecise, formulas, library
        )
        verdicts = answers.Answers(circuit, turns, scopes, slots, imprecise, length)
        held = verdicts.hold(scripts, registers)
    chosen = scopes.chosen(length)

    said = [*recited.values(), *(segment.tokens for s in scripts for segment in s.segments)]
    tokens = [token for sequence in said for token in sequence]
    emitter = Emitter(circuit, turns, vocabulary, tokens, length, bool(formulas))
    for name, sequence in recited.items():
        emitter.recite(sequence, scopes.code.matches(name, chosen), name)
    for script in scripts:
        verdicts.say(emitter, script, chosen, held)
    lexer.close()


def _add_formulas(
    circuit: Circuit,
    lexer: Lexer,
    turns: Turns,
    scopes: Scopes,
    imprecise: Linear,
    programs: Sequence[Lowered],
    library: int,
) -> tuple[Slots, dict[str, str]]:
    lexer.vocabulary.require_single_digits()
    numbers = [item for program in programs for item in program.inputs if not item.choices]
    whole_digits = max([_MIN_WHOLE_DIGITS, *map(_whole_digits, numbers)])
    whole_digits = min(MAX_WHOLE_DIGITS, whole_digits + whole_digits % 2)
    glossary = Glossary(lexer.vocabulary, programs)
    numerals = read_numerals(lexer, whole_digits)
    events = Events(lexer, numerals, glossary, is_wary=library > 1)
    reader = Reader(circuit, turns, numerals, glossary, lexer.digit(0), events)
    slots = Slots(circuit, turns, scopes, glossary, programs, whole_digits)
    slots.fetch(reader, numerals)
    registers = add_arithmetic(circuit, slots, imprecise, programs)
    slots.judge(reader, lexer)
    return slots, registers


def _whole_digits(item: Input) -> int:
    """How many digits before the point a value in range can have, in any of its units."""
    most = max(map(abs, item.range)) / min(units.factors(item))
    return floor(log10(max(most, 1))) + 1
