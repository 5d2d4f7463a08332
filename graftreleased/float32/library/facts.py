"""Find subjects' names in front of the host, and fire their rows inside it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from graftcore.interpreter import Interpreter
from graftcore.linear import TRUE, Linear, channel, channels
from graftcore.opcodes import At, Circuit, Fetch, Head, Latest, Row
from graftcore.programs import Facts
from graftcore.table import MAX_KEY_TOKENS, NAME, REACH, TRAIL, Key, Table
from graftio.formats.delta import Delta
from graftio.models.vocabulary import Vocabulary, user_turn
from graftreleased.float32.library.codes import TOLERANT_NORM, Code
from graftreleased.float32.library.turns import MAX_CONTEXT

LOOKUP = "lookup"  # the one instruction of baked facts
_CHECKED_CASES = 200
_NAMED, _TRAIL_STARTS = channel("named"), channel("trail starts")


def add_facts(circuit: Circuit, programs: Sequence[Facts]) -> None:
    """Does what `Table.lookup` does, for all tables of a link at once."""
    tables = {p.name: p.table for p in programs if isinstance(p.table, Table)}
    subjects = {key: (name, s) for name, t in tables.items() for key, s in t.subjects.items()}
    stops = sorted({stop for table in tables.values() for stop in table.stops})
    glued = np.any([table.glued for table in tables.values()], axis=0)
    window = _Window(circuit, [*subjects, *stops], len(glued))
    word_ends = 1 - circuit.table("glued", glued.astype(np.float32))

    # Coordinates of 0, 1 and 2 keep their ratios when a norm inside the host rounds them.
    code = Code(subjects.values(), TOLERANT_NORM)
    name, start = channels("name", code.width), channels("trail start", code.width)
    bank = circuit.bank("names")
    bank.spreads = True
    for key, subject in subjects.items():
        # A shorter name that this one ends in fires too, so only the difference is written.
        shorter = next((subjects[key[i:]] for i in range(1, len(key)) if key[i:] in subjects), None)
        for back, targets, flag in ((0, name, _NAMED), (1, start, _TRAIL_STARTS)):
            change = code.write(subject, targets) + (
                -code.write(shorter, targets) if shorter else flag
            )
            bank.when([*window.holds(key, back), *[word_ends] * back], change, owners=subject[:1])
    for stop in stops:
        bank.when(window.holds(stop, 0), _TRAIL_STARTS)
    trail = circuit.fetch("trail", Latest(REACH), _TRAIL_STARTS, start)

    for owner, table in tables.items():
        for number, rows in enumerate(table.rows):
            at_name = code.matches((owner, number), name)
            on_trail = code.matches((owner, number), trail) - _NAMED
            circuit.rows += [
                Row(table.layer, 2 * at_name - 1, rows[NAME], owner),
                Row(table.layer, 2 * on_trail - 1, rows[TRAIL], owner),
            ]


class _Window:
    """Exact tokens. The lexer's own window knows only classes, which ignore letter case."""

    def __init__(self, circuit: Circuit, keys: Sequence[Key], vocabulary: int) -> None:
        self._code = code = Code(sorted({token for key in keys for token in key}))
        points = np.zeros((vocabulary, code.width), np.float32)
        points[list(code.points)] = list(code.points.values())
        own = [circuit.table(f"token:{index}", column) for index, column in enumerate(points.T)]
        places = range(1, max(map(len, keys)) + 1)
        self._seen = [own, *(channels(f"token@{back}", code.width) for back in places)]
        heads = [Head(tuple(self._seen[back]), ((TRUE, back),)) for back in places]
        kernel = At(MAX_KEY_TOKENS + 1)
        circuit.ops.append(Fetch("tokens", kernel, ((TRUE, 0),), tuple(own), heads, exact=True))

    def holds(self, key: Key, back: int) -> list[Linear]:
        """The conditions for `key` to end `back` tokens back."""
        tokens = enumerate(reversed(key), back)
        return [self._code.matches(token, self._seen[place]) for place, token in tokens]


def with_lookup_measured(delta: Delta, vocabulary: Vocabulary) -> Delta:
    """Counts the tokens of its cases at which the circuit fires other rows than the table reads."""
    assert isinstance(delta.program, Facts)
    table, circuit = delta.program.table, Circuit(MAX_CONTEXT)
    add_facts(circuit, [delta.program])
    interpreter, cases, wrong = Interpreter(circuit), delta.contracts["cases"], 0
    for is_chat, prompt, _ in cases[:: len(cases) // _CHECKED_CASES + 1]:
        tokens = vocabulary.tokens(user_turn(prompt) if is_chat else prompt)
        expected = np.array(table.lookup(tokens)) == np.arange(len(circuit.rows))[:, None]
        wrong += int((interpreter.fired(tokens) != expected).any(axis=0).sum())
    return replace(delta, measured=delta.measured | {"instructions": {LOOKUP: wrong}})
