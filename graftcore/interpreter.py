"""What a circuit means, in plain NumPy: no weights, no norm, no rotary positions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from graftcore import verifier
from graftcore.channels import ChannelType
from graftcore.linear import ONE, Linear
from graftcore.opcodes import At, Bank, Beyond, Circuit, Fetch, Head, Mean, Shifted, Within
from graftcore.programs import MAX_ANSWER_TOKENS

Floats = NDArray[np.float64]
_ANY = ChannelType(-np.inf, np.inf, is_whole=False)
SILENT = -1  # the graft leaves this token to the host


def _fused(ops: Sequence[Bank | Fetch]) -> list[Bank | Fetch]:
    """Banks that can run side by side become one, since each costs more to start than to run."""
    written, read, stages = dict[str, int](), dict[str, int](), dict[int, list[Bank | Fetch]]()
    for op in ops:
        reads, writes = op.reads, op.writes
        waits = [*(written.get(name, 0) for name in reads), *(read.get(name, 0) for name in writes)]
        stage = 1 + max(waits, default=0)
        for names, latest in ((reads, read), (writes, written)):
            latest |= {name: max(stage, latest.get(name, 0)) for name in names}
        own = stages.setdefault(stage, [Bank("fused")])
        if isinstance(op, Bank) and isinstance(own[0], Bank):
            own[0].neurons += op.neurons
        else:
            own.append(op)
    return [op for stage in sorted(stages) for op in stages[stage] if op.writes]


class Interpreter:
    checks_types = True

    def __init__(self, circuit: Circuit) -> None:
        self.circuit = circuit
        self.latest: dict[str, Floats] = {}  # what the last run gave
        self._rows = {name: row for row, name in enumerate([ONE, *circuit.channels])}
        self._ops = _fused(circuit.ops)
        kinds = [circuit.types.get(name, _ANY) for name in self._rows]
        self._types = np.array([(kind.low, kind.high, kind.is_whole) for kind in kinds]).T
        self._matrices: dict[tuple[int, str], sparse.csr_array] = {}
        self._writers: dict[int, tuple[NDArray[np.int64], sparse.csc_array]] = {}

    def run(self, tokens: Sequence[int]) -> dict[str, Floats]:
        """Every channel at every token."""
        state = np.zeros((len(self._rows), len(tokens)))  # [channels, tokens]
        state[self._rows[ONE]] = 1
        for name, table in self.circuit.tables.items():
            state[self._rows[name]] = table[list(tokens)]
        for op in self._ops:
            self._bank(op, state) if isinstance(op, Bank) else self._fetch(op, state)
        self.latest = values = dict(zip(self._rows, state, strict=True))
        verifier.require("a run", self._out_of_type(state) if self.checks_types else ())
        return values

    def _out_of_type(self, state: Floats) -> Iterator[str]:
        (low, high, is_whole), names = self._types, list(self._rows)
        least, most = state.min(axis=1), state.max(axis=1)
        is_broken = (is_whole > 0) & (state != np.rint(state)).any(axis=1)
        for row in np.flatnonzero((least < low) | (most > high) | is_broken):
            kind = self.circuit.types[names[row]]
            yield f"`{names[row]}` is {kind}, and holds {least[row]:g} to {most[row]:g}"

    def fired(self, tokens: Sequence[int]) -> Floats:
        """[rows, tokens]: how much of each of the circuit's rows is added."""
        gates = self._matrix(self.circuit, "gate", [row.gate for row in self.circuit.rows])
        return np.asarray(np.maximum(gates @ np.array(list(self.run(tokens).values())), 0))

    def predict(self, tokens: Sequence[int]) -> list[int]:
        """The token that the graft says after each token, or `SILENT`."""
        state = self.run(tokens)
        voice, (sayable, codes) = np.array([state[x] for x in self.circuit.voice]), self._codes
        heard, said = np.flatnonzero(voice.any(axis=0)), np.full(len(tokens), SILENT)
        scores = voice[:, heard].T.astype(np.float32) @ codes
        said[heard] = np.where(scores.max(axis=1) > 0.5, sayable[scores.argmax(axis=1)], SILENT)
        return [int(token) for token in said]

    @cached_property
    def _codes(self) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        """The tokens that have one, and [channels, those tokens]."""
        codes = np.array(list(self.circuit.voice.values()))
        sayable = np.flatnonzero(codes.any(axis=0))
        return sayable, codes[:, sayable]

    def generate(
        self, prompt: Sequence[int], end: int, guess: Sequence[int] = ()
    ) -> tuple[int, ...] | None:
        """The graft's greedy answer without its `end` token, or None if it does not finish one.

        Guesses the whole answer, then corrects the guess until every token confirms the next.
        """
        guess = list(guess) or [0] * 24
        for _ in range(MAX_ANSWER_TOKENS):
            said = self.predict([*prompt, *guess])[len(prompt) - 1 :]
            stop = next((i for i, token in enumerate(said) if token in (end, SILENT)), None)
            if stop is None:
                guess = said + [0] * len(said)
            elif said[:stop] != guess[:stop]:
                guess = said[:stop]
            else:
                return tuple(said[:stop]) if said[stop] == end else None
        return None

    def _bank(self, bank: Bank, state: Floats) -> None:
        gate = self._matrix(bank, "gate", (neuron.gate for neuron in bank.neurons))
        up = self._matrix(bank, "up", (neuron.up for neuron in bank.neurons))
        rows, down = self._writer(bank, (neuron.down for neuron in bank.neurons))
        gates, ups = np.maximum(self._stored(gate @ state), 0), self._stored(up @ state)
        written = self._stored(down @ self._stored(gates * ups))
        state[rows] = self._stored(state[rows] + written)

    def _fetch(self, fetch: Fetch, state: Floats) -> None:
        values = self._matrix(fetch, "values", fetch.values) @ state  # [values, tokens]
        for head, chosen in [(h, self._choose(fetch, h, state, values)) for h in fetch.heads]:
            rows, writes = self._writer(head, head.writes)
            found = self._attended(fetch, chosen)
            state[rows] = self._stored(state[rows] + writes @ found)

    def _stored(self, values: Floats) -> Floats:
        """An imitation of an engine rounds here, and adds its error in `_attended`."""
        return values

    def _attended(self, fetch: Fetch, values: Floats) -> Floats:
        return values

    def _choose(self, fetch: Fetch, head: Head, state: Floats, values: Floats) -> Floats:
        """[values, tokens]: what the head finds at each."""
        kernel, positions = fetch.kernel, np.arange(state.shape[1])
        _, shift = self._shifts(head.shifts, state)
        if isinstance(kernel, At):
            return values[:, np.maximum(positions - shift, 0)]
        is_key, head_start = self._shifts(fetch.keys, state)
        keys = np.flatnonzero(is_key)
        if not len(keys):
            return np.zeros_like(values)
        distance = positions[:, None] - keys  # [queries, keys]
        allowed = distance >= 0
        for tag, refused in zip(fetch.tags, head.refuses, strict=True):
            allowed &= ~np.outer(
                self._read(refused, state) > 0.5, self._read(tag, state)[keys] > 0.5
            )
        distance = distance - head_start[keys]
        if isinstance(kernel, Mean):
            allowed &= distance == shift[:, None]
            return np.asarray(values[:, keys] @ (allowed.T / np.maximum(allowed.sum(axis=1), 1)))
        if isinstance(kernel, Beyond):
            allowed &= distance > self.circuit.context * kernel.FRACTION
        else:
            allowed &= distance <= (shift[:, None] if isinstance(kernel, Within) else kernel.reach)
        nearest = np.where(allowed, distance, np.inf).argmin(axis=1)
        return np.asarray(values[:, keys[nearest]] * allowed.any(axis=1))

    def _shifts(
        self, shifted: Shifted, state: Floats
    ) -> tuple[NDArray[np.bool_], NDArray[np.int64]]:
        flags = self._matrix(shifted, "flags", [flag for flag, _ in shifted]) @ state > 0.5
        return np.asarray(flags.any(axis=0)), np.array([shift for _, shift in shifted]) @ flags

    def _read(self, form: Linear, state: Floats) -> Floats:
        rows = [self._rows[name] for name in form.terms]
        return np.asarray(np.array(list(form.terms.values())) @ state[rows])

    def _writer(
        self, op: object, forms: Iterable[Linear]
    ) -> tuple[NDArray[np.int64], sparse.csc_array]:
        """The few channels that an op writes, and the matrix onto those alone."""
        if id(op) not in self._writers:
            matrix = self._matrix(op, "writes", forms)
            rows = np.unique(matrix.indices)
            self._writers[id(op)] = rows, matrix.T[rows]
        return self._writers[id(op)]

    def _matrix(self, op: object, part: str, forms: Iterable[Linear]) -> sparse.csr_array:
        if (id(op), part) not in self._matrices:
            forms = list(forms)
            columns = [self._rows[name] for form in forms for name in form.terms]
            weights = [weight for form in forms for weight in form.terms.values()]
            starts = np.cumsum([0, *(len(form.terms) for form in forms)])
            shape = len(forms), len(self._rows)
            self._matrices[id(op), part] = sparse.csr_array((weights, columns, starts), shape=shape)
        return self._matrices[id(op), part]
