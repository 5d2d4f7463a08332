"""Find subjects' names in front of the host, and fire their rows inside it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from graftcore.interpreter import Interpreter
from graftcore.linear import TRUE, Linear, total
from graftcore.opcodes import At, Fetch, Head, Latest, Neuron, Row
from graftcore.programs import Facts
from graftcore.table import MAX_KEY_TOKENS, NAME, REACH, TRAIL, Key
from graftio.formats.delta import Delta
from graftio.models.vocabulary import Vocabulary, user_turn
from graftrt.codes import Code, Tags
from graftrt.soundness import Soundness
from graftrt.text.turns import MAX_CONTEXT
from graftrt.wiring import TRIT, Wiring

LOOKUP = "lookup"  # the one instruction of baked facts
# Inside the host the norm is not known, so a row's gate must stay small where it is off.
_ROW_WEIGHT = 3
_CHECKED_CASES = 200


def add_facts(wiring: Wiring, programs: Sequence[Facts]) -> None:
    """Does what `Table.lookup` does, for all tables of a link at once."""
    tables = {program.name: program.table for program in programs}
    subjects = {key: (name, s) for name, t in tables.items() for key, s in t.subjects.items()}
    stops = sorted({stop for table in tables.values() for stop in table.stops})
    glued = np.any([table.glued for table in tables.values()], axis=0)
    wiring.instruction = LOOKUP
    window = _Window(wiring, [*subjects, *stops], len(glued))
    wiring.table("glued", glued.astype(np.float32))
    word_ends = 1 - wiring.channel("glued")

    tags = Tags(subjects.values(), _ROW_WEIGHT)
    named, starts = wiring.channel("named"), wiring.channel("trail starts")
    name, start = (wiring.several(stem, tags.width) for stem in ("name", "trail start"))
    has_trail, bank = wiring.channel("has trail"), wiring.gates("names")
    bank.analog = True  # it reads whether the engine is fit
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
    bank.neurons = [Neuron(n.gate - window.unfit, n.up, n.down, n.owners) for n in bank.neurons]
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
                wiring.rows.append(Row(table.layer, gate, rows[kind], owner))
    wiring.has_row = total(kinds)


class _Window:
    """Exact tokens. The lexer's own window knows only classes, which ignore letter case."""

    def __init__(self, wiring: Wiring, keys: Sequence[Key], vocabulary: int) -> None:
        self._code = code = Code(sorted({token for key in keys for token in key}))
        points = np.zeros((vocabulary, code.width), np.float32)
        points[list(code.points)] = list(code.points.values())
        own = wiring.several("token", code.width, TRIT)
        for form, column in zip(own, points.T, strict=True):
            wiring.table(form.channels[0], column)
        places = range(1, max(map(len, keys)) + 1)
        self._seen = [own, *(wiring.like(f"token@{back}", own) for back in places)]
        heads = [Head(tuple(self._seen[back]), ((TRUE, back),)) for back in places]
        fetch = Fetch("tokens", At(MAX_KEY_TOKENS + 1), ((TRUE, 0),), tuple(own), heads)
        wiring.ops.append(fetch)
        soundness = Soundness(wiring, "unfit for facts")
        soundness.test_values(fetch)
        self.unfit = soundness.unfit

    def holds(self, key: Key, back: int) -> list[Linear]:
        """The conditions for `key` to end `back` tokens back."""
        tokens = enumerate(reversed(key), back)
        return [self._code.matches(token, self._seen[place]) for place, token in tokens]


def with_lookup_measured(delta: Delta, vocabulary: Vocabulary) -> Delta:
    """Counts the tokens of its cases at which the circuit fires other rows than the table reads."""
    assert isinstance(delta.program, Facts)
    table, circuit = delta.program.table, Wiring(MAX_CONTEXT)
    add_facts(circuit, [delta.program])
    interpreter, cases, wrong = Interpreter(circuit), delta.contracts["cases"], 0
    for is_chat, prompt, _ in cases[:: len(cases) // _CHECKED_CASES + 1]:
        tokens = vocabulary.tokens(user_turn(prompt) if is_chat else prompt)
        expected = np.array(table.lookup(tokens)) == np.arange(len(circuit.rows))[:, None]
        wrong += int((interpreter.fired(tokens) != expected).any(axis=0).sum())
    return replace(delta, measured=delta.measured | {"instructions": {LOOKUP: wrong}})
