"""Find subjects' names in front of the host, and fire their rows inside it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from graftcore.fact_table import FactTable
from graftcore.interpreter import Interpreter
from graftcore.linear import Linear, total
from graftcore.opcodes import Latest, RowNeuron
from graftcore.programs import Facts
from graftcore.table import NAME, REACH, TRAIL, SubjectTable
from graftio.formats.delta import Delta
from graftio.models.vocabulary import Vocabulary, user_turn
from graftrt.codes import Tags
from graftrt.facts.saying import FactRows
from graftrt.facts.token_window import ROW_WEIGHT, TokenWindow
from graftrt.text.turns import MAX_CONTEXT
from graftrt.wiring import Wiring

LOOKUP = "lookup"  # the one instruction of baked facts
_CHECKED_CASES = 200


def add_facts(wiring: Wiring, programs: Sequence[Facts]) -> list[Linear]:
    """Returns conditions, of which one holds at the header of an answer that is a fact's."""
    wiring.instruction, speak = LOOKUP, []
    if by_subject := {p.name: p.table for p in programs if isinstance(p.table, SubjectTable)}:
        speak.append(_add_subjects(wiring, by_subject))
    if by_fact := {p.name: p.table for p in programs if isinstance(p.table, FactTable)}:
        speak.append(FactRows(wiring, by_fact).speaks)
    return speak


def _add_subjects(wiring: Wiring, tables: Mapping[str, SubjectTable]) -> Linear:
    """Does what `SubjectTable.lookup` does, for all such tables of a link at once."""
    subjects = {key: (name, s) for name, t in tables.items() for key, s in t.subjects.items()}
    stops = sorted({stop for table in tables.values() for stop in table.stops})
    glued = np.any([table.glued for table in tables.values()], axis=0)
    window = TokenWindow(wiring, "token", [*subjects, *stops], len(glued))
    wiring.table("glued", glued.astype(np.float32))
    word_ends = 1 - wiring.channel("glued")

    tags = Tags(subjects.values(), ROW_WEIGHT)
    named, starts = wiring.channel("named"), wiring.channel("trail starts")
    name, start = (wiring.several(stem, tags.width) for stem in ("name", "trail start"))
    has_trail, bank = wiring.channel("has trail"), wiring.gates("names")
    for key, subject in subjects.items():
        # A shorter name that this one ends in fires too, so only the difference is written.
        shorter = next((subjects[key[i:]] for i in range(1, len(key)) if key[i:] in subjects), None)
        for back, targets, flag in ((0, name, named), (1, start, starts + has_trail)):
            change = tags.write(subject, targets) + (
                -tags.write(shorter, targets) if shorter else flag
            )
            bank.when([*window.holds(key, back), *[word_ends] * back], change, owners=subject[:1])
    for stop in stops:
        bank.when(window.holds(stop, 0), starts)
    window.silence_if_unfit(bank)
    trail = wiring.look("trail", Latest(REACH), starts, [has_trail, *start])

    kinds, subject_bits = wiring.several("row kind", 2), wiring.several("row subject", tags.width)
    bank = wiring.gates("pick row")
    bank.copy([], [named, *name], [kinds[NAME], *subject_bits])
    bank.copy([1 - named], trail, [kinds[TRAIL], *subject_bits])
    for owner, table in tables.items():
        for number, rows in enumerate(table.rows):
            bits = tags.write((owner, number), subject_bits)
            for kind in (NAME, TRAIL):
                # It has no constant, so a token with no row carries nothing into the host.
                gate = 2 * (bits + kinds[kind]) - (2 * tags.weight + 1) * total(kinds)
                wiring.rows.append(RowNeuron(table.layer, gate, rows[kind], owner, total(kinds)))
    return trail[0]


def with_lookup_measured(delta: Delta, vocabulary: Vocabulary) -> Delta:
    """Counts the tokens of its cases at which the circuit fires other rows than the table reads."""
    assert isinstance(delta.program, Facts)
    table, circuit = delta.program.table, Wiring(MAX_CONTEXT)
    add_facts(circuit, [delta.program])
    interpreter, cases, wrong = Interpreter(circuit), delta.contracts["cases"], 0
    for is_chat, prompt, answer in cases[:: len(cases) // _CHECKED_CASES + 1]:
        tokens = vocabulary.tokens(user_turn(prompt) if is_chat else prompt)
        if isinstance(table, FactTable):
            tokens += vocabulary.thoughts_left * is_chat + vocabulary.encode(f" {answer}.")
        expected = np.array(table.lookup(tokens)) == np.arange(len(circuit.rows))[:, None]
        wrong += int((interpreter.fired(tokens) != expected).any(axis=0).sum())
    return replace(delta, measured=delta.measured | {"instructions": {LOOKUP: wrong}})
