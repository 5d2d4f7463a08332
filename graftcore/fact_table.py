"""A table with rows for each fact, chosen by the name in a text and by what its words ask.

The words round a name are summed, and each of that subject's facts scores the sum. The best one
above its threshold is *picked*: in a chat at the header of the answer, and in plain text at any
token after the name. A pick reads the row that starts the answer, and each token of the answer
then reads the row for the next. Rows are added as in `graftcore.table`.

All of this is in whole numbers, so that a circuit can do exactly the same.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, islice, zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graftcore.table import MAX_KEY_TOKENS, NO_ROW, REACH, Key, require_keys

LANES, LEVELS = 140, 7  # of a word's vector, and on either side of zero in one
SUMMED = 128  # the lanes after these are read at the latest token alone
MARK_LANE = SUMMED - 1  # it counts question marks
BAG = 27  # tokens whose words are summed, at most
CHAT_REACH = 512  # so far after a header, a token is in a chat
MAX_SIBLINGS, MAX_STEPS = 40, 64  # facts of one subject, and tokens of one answer
MAX_DECOYS = 48  # different ones, in one model
MAX_EVIDENCE, MAX_LEAD, MAX_THRESHOLD = 300, 384, 255  # the first is of one word
MATCHED = 8  # an answer is followed by so many of its latest tokens
HASH_BITS = 8
HISTORY = CHAT_REACH + 2 * REACH + MAX_STEPS + MAX_KEY_TOKENS  # that a token's row depends on
IN_TEXT, IN_CHAT, FIRST_STEP = range(3)  # a fact's rows
# The bits of `Reading.kinds`. A token starts with part of a word, or ends with one; it may end a
# sentence; or it is an abbreviation, after which a full stop does not; or no answer follows it.
GLUED, OPEN, BREAK, SHORT, WAITS = (1 << bit for bit in range(5))
Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True, eq=False)
class Reading:
    """How a model's tokens are read. It is the same for all facts."""

    headers: tuple[Key, ...]  # each is the last thing before the model speaks
    kinds: NDArray[np.uint8]  # [vocabulary]
    words: NDArray[np.int32]  # [vocabulary]: which of the vectors
    vectors: NDArray[np.int8]  # [words, LANES]

    def of(self, tokens: Sequence[int]) -> NDArray[np.int32]:
        return self.vectors[self.words[list(tokens)]].astype(np.int32)

    def breaks_before(self, tokens: Sequence[int], at: int) -> bool:
        is_short = at > 1 and self.kinds[tokens[at - 2]] & SHORT
        return at > 0 and bool(self.kinds[tokens[at - 1]] & BREAK) and not is_short

    def is_inside_word(self, tokens: Sequence[int], at: int) -> bool:
        joins = self.kinds[tokens[at]] & GLUED and self.kinds[tokens[at - 1]] & OPEN
        return bool(joins) and not is_start(tokens, at)

    def is_like(self, other: Reading) -> bool:
        arrays = (
            (getattr(x, name) for x in (self, other)) for name in ("kinds", "words", "vectors")
        )
        return self.headers == other.headers and all(np.array_equal(*pair) for pair in arrays)


@dataclass(frozen=True)
class FactGate:
    """One fact. With no answer it is a decoy: another question, which wins and reads no row."""

    weights: tuple[int, ...]  # for each lane
    thresholds: tuple[int, int]  # in a statement, and in a question or a chat
    answer: Key  # with its full stop

    @cached_property
    def vector(self) -> NDArray[np.int32]:
        return np.array(self.weights, np.int32)

    @property
    def rows(self) -> int:
        return FIRST_STEP + len(self.answer) if self.answer else 0


@dataclass(frozen=True)
class Asked:
    """What the words up to one token ask of a subject."""

    subject: int
    bag: NDArray[np.int32]
    is_header: bool

    @property
    def is_question(self) -> bool:
        return self.is_header or bool(self.bag[MARK_LANE])

    def pick(self, gates: Sequence[FactGate]) -> int | None:
        """Among equals, the first. Facts stand before decoys."""
        kind = self.is_question
        leads = [min(int(self.bag @ g.vector) - g.thresholds[kind], MAX_LEAD) for g in gates]
        best = leads.index(max(leads))
        return best if leads[best] > 0 and gates[best].answer else None


def bag_of(vectors: NDArray[np.int32]) -> NDArray[np.int32]:
    return np.concatenate([vectors[:, :SUMMED].sum(axis=0), vectors[-1, SUMMED:]])


def is_start(tokens: Sequence[int], at: int) -> bool:
    """Attention cannot tell a text's first token from the third of three that look alike."""
    return len({tokens[max(at - back, 0)] % 2**HASH_BITS for back in range(3)}) == 1


@dataclass(frozen=True, eq=False)
class FactTable:
    layer: int  # rows are added before this layer of the host
    keys: tuple[tuple[Key, ...], ...]  # for each subject, the spellings of its names
    gates: tuple[tuple[FactGate, ...], ...]  # and its facts
    rows: NDArray[np.float32]  # [rows, width]: those of each fact in turn
    stops: tuple[Key, ...]  # each opens a user's turn
    reading: Reading

    @cached_property
    def subjects(self) -> dict[Key, int]:
        return {key: subject for subject, keys in enumerate(self.keys) for key in keys}

    @cached_property
    def glued(self) -> NDArray[np.bool_]:
        return self.reading.kinds & GLUED > 0

    @cached_property
    def facts(self) -> list[tuple[int, FactGate, int]]:
        """Each with its subject, and its first row."""
        pairs = [(subject, gate) for subject, own in enumerate(self.gates) for gate in own]
        firsts = accumulate((gate.rows for _, gate in pairs), initial=0)
        return [(*pair, first) for pair, first in zip(pairs, firsts, strict=False)]

    @cached_property
    def decoys(self) -> list[FactGate]:
        """Subjects share them, so each is listed once."""
        return list(dict.fromkeys(gate for own in self.gates for gate in own if not gate.answer))

    @cached_property
    def _first_facts(self) -> list[int]:
        return list(accumulate(map(len, self.gates), initial=0))

    @cached_property
    def _last_tokens(self) -> set[int]:
        return {key[-1] for key in self.subjects}

    def lookup(self, tokens: Sequence[int]) -> list[int]:
        """For each token, its row or NO_ROW."""
        tokens, found = tuple(tokens), []
        if self._last_tokens.isdisjoint(tokens):
            return [NO_ROW] * len(tokens)
        picks: dict[int, int] = {}
        done = -HISTORY
        for at, (asked, starts, in_chat) in enumerate(self._scan(tokens)):
            if asked and (sibling := asked.pick(self.gates[asked.subject])) is not None:
                picks[at] = self._first_facts[asked.subject] + sibling
            picks.pop(at - MAX_STEPS - 1, None)
            row, done = NO_ROW, -HISTORY if starts else done
            for start, fact in picks.items():  # the earliest first
                _, gate, first = self.facts[fact]
                step, matched = at - start, min(at - start, MATCHED)
                if step and tokens[at + 1 - matched : at + 1] == gate.answer[step - matched : step]:
                    is_last = step == len(gate.answer)
                    done = at if is_last and not starts else done
                    if row == NO_ROW and (in_chat or not is_last):
                        row = first + FIRST_STEP + step - 1
            if row == NO_ROW and asked and at in picks and at - done > REACH:
                row = self.facts[picks[at]][2] + (IN_CHAT if asked.is_header else IN_TEXT)
            found.append(row)
        return found

    def asked(self, tokens: Sequence[int]) -> Asked | None:
        """At the last token."""
        return list(self._scan(tuple(tokens)))[-1][0]

    def hidden(self, key: Key) -> NDArray[np.int32]:
        """What a name takes out of the sum, so that its own words ask for nothing."""
        if key not in self._hidden:
            first = max(
                at for at in range(len(key)) if not at or self.reading.breaks_before(key, at)
            )
            inner = (self._name_ending(key, at) for at in range(first, len(key) - 1))
            taken = sum(self.hidden(name) for name in inner if name)
            most = LEVELS * MAX_KEY_TOKENS
            self._hidden[key] = (self.reading.of(key[first:]).sum(axis=0) - taken).clip(-most, most)
        return self._hidden[key]

    @cached_property
    def _hidden(self) -> dict[Key, NDArray[np.int32]]:
        return {}

    def _scan(self, tokens: Key) -> Iterator[tuple[Asked | None, bool, bool]]:
        """At each token: what is asked, if a trail or a turn starts, and if it is in a chat."""
        reading, vectors = self.reading, self.reading.of(tokens)
        name: Key | None = None
        trail, trail_start, first, header = None, 0, 0, -HISTORY
        for at, token in enumerate(tokens):
            is_stop, is_header = (
                any(tokens[max(at + 1 - len(key), 0) : at + 1] == key for key in some)
                for some in (self.stops, reading.headers)
            )
            if starts := bool(
                name and not self.glued[token] and not (is_stop or is_start(tokens, at))
            ):
                trail, trail_start = self.subjects[name or ()], at
            if is_stop or at - trail_start > REACH:
                trail = None
            if name := self._name_ending(tokens, at):
                vectors[at] -= self.hidden(name)
            if (
                is_stop
                or is_start(tokens, at)
                or (trail is None and reading.breaks_before(tokens, at))
            ):
                first = at
            header = at if is_stop or is_header else header
            in_chat, asked = at - header <= CHAT_REACH, None
            is_due = is_header or not (in_chat or reading.kinds[token] & WAITS)
            if trail is not None and not name and is_due:
                asked = Asked(trail, bag_of(vectors[max(first, at + 1 - BAG) : at + 1]), is_header)
            yield asked, starts or is_stop, in_chat

    def _name_ending(self, tokens: Key, at: int) -> Key | None:
        """The longest, unless that starts inside a word."""
        if tokens[at] in self._last_tokens:
            for start in range(max(at + 1 - MAX_KEY_TOKENS, 0), at + 1):
                if (key := tokens[start : at + 1]) in self.subjects:
                    return None if self.reading.is_inside_word(tokens, start) else key
        return None

    def encode(self) -> tuple[dict[str, Any], Arrays]:
        """Its part of a file's manifest, and its tensors."""
        reading, decoys = self.reading, {gate: n for n, gate in enumerate(self.decoys)}
        gates = [*(gate for _, gate, _ in self.facts if gate.answer), *decoys]
        manifest = {
            "layer": self.layer,
            "keys": self.keys,
            "stops": self.stops,
            "headers": reading.headers,
            "answers": [[g.answer for g in own if g.answer] for own in self.gates],
            "decoys": [[decoys[g] for g in own if not g.answer] for own in self.gates],
        }
        halves = (reading.vectors + LEVELS).astype(np.uint8)
        return manifest, {
            "rows": self.rows.astype("<f4"),
            "gates": np.array([(*g.weights, *g.thresholds) for g in gates], "<i2").reshape(
                -1, LANES + 2
            ),
            "kinds": reading.kinds,
            "words": reading.words.astype("<i4"),
            "vectors": halves[:, ::2] << 4 | halves[:, 1::2],
        }

    @staticmethod
    def decode(manifest: dict[str, Any], arrays: Arrays) -> FactTable:
        keys, answers = (
            tuple(tuple(map(tuple, own)) for own in manifest[name]) for name in ("keys", "answers")
        )
        stops, headers = (tuple(map(tuple, manifest[name])) for name in ("stops", "headers"))
        halves, numbers, rows = arrays["vectors"], arrays["gates"], arrays["rows"]
        vectors = np.stack([halves >> 4, halves & 15], axis=-1).reshape(-1, LANES).astype(np.int8)
        reading = Reading(headers, arrays["kinds"], arrays["words"], vectors - LEVELS)
        said = [answer for own in answers for answer in own]
        if numbers.shape[1:] != (LANES + 2,) or len(numbers) < len(said) or not all(said):
            raise ValueError("its gates do not match its facts")
        stored = (
            FactGate(tuple(row[:LANES]), (row[-2], row[-1]), answer)
            for row, answer in zip_longest(numbers.tolist(), said, fillvalue=Key())
        )
        facts, decoys = [tuple(islice(stored, len(own))) for own in answers], list(stored)
        gates = tuple(
            (*own, *(decoys[number] for number in some))
            for own, some, _ in zip(facts, manifest["decoys"], keys, strict=True)
        )
        table = FactTable(manifest["layer"], keys, gates, rows, stops, reading)
        table._require_sound()
        return table

    def _require_sound(self) -> None:
        reading, gates = self.reading, [g for _, g, _ in self.facts if g.answer] + self.decoys
        size, count = len(reading.kinds), sum(gate.rows for gate in gates)
        if self.rows.dtype != np.float32 or self.rows.ndim != 2 or len(self.rows) != count:
            raise ValueError("it does not hold float32 rows for each fact")
        if not np.isfinite(self.rows).all():
            raise ValueError("a row is not finite")
        require_keys(
            [key for own in (*self.keys, self.stops, reading.headers) for key in own], size
        )
        if (
            reading.words.shape != (size,)
            or not 0 <= reading.words.min() <= reading.words.max() < len(reading.vectors)
            or reading.vectors.max() > LEVELS
        ):
            raise ValueError("its words are not those of its tokens")
        siblings = (sum(bool(gate.answer) for gate in own) for own in self.gates)
        if len(self.decoys) > MAX_DECOYS or not all(0 < n <= MAX_SIBLINGS for n in siblings):
            raise ValueError("a subject has no fact, or too many")
        if not all(
            len(g.answer) <= MAX_STEPS
            and all(0 <= token < size for token in g.answer)
            and max(map(abs, (*g.weights, *g.thresholds))) <= MAX_THRESHOLD
            for g in gates
        ):
            raise ValueError("a fact is past a limit")


def evidence(vectors: NDArray[np.int8], weights: NDArray[Any]) -> NDArray[np.float32]:
    """For each row of `weights`, the most that one word counts for it or against it."""
    table, parts = vectors.astype(np.float32), np.array_split(weights, len(weights) // 256 + 1)
    return np.concatenate([np.abs(table @ part.astype(np.float32).T).max(axis=0) for part in parts])
