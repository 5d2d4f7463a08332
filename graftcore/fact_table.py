"""A table with rows for each fact, chosen by the names in a text and by what its words ask.

A question *picks* something to say: in a chat at the header of the answer, and in plain text at any
token after the name. A pick reads the row that starts the answer, and each token of the answer
then reads the row for the next. A model that thinks first says an empty thinking block, and the
pick waits for as many tokens, whoever writes them. Rows are added as in `graftcore.table`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, count

import numpy as np
from numpy.typing import NDArray

from graftcore import fact_talk
from graftcore.fact_graph import ALONE, Graph, Lane, Lanes, Node, Sense
from graftcore.fact_reading import (
    BREAK,
    CHAT_REACH,
    GLUED,
    SUMMED,
    TURN_REACH,
    Latest,
    Place,
    Reading,
    Scanner,
)
from graftcore.fact_talk import Says
from graftcore.table import MAX_KEY_TOKENS, NO_ROW, REACH, Key

MAX_SIBLINGS, MAX_STEPS = 40, 64  # facts of one subject, and tokens of one answer
MATCHED = 8  # an answer is followed by so many of its latest tokens
HISTORY = (
    CHAT_REACH + 3 * TURN_REACH + 2 * REACH + MAX_STEPS + MAX_KEY_TOKENS
)  # behind a token's row
IN_TEXT, IN_CHAT, FIRST_STEP = range(3)  # a fact's rows
# The replies. The last is a thinking model's empty block, less the token that its last row says.
YES, NO, LINE, OPENING = range(4)
MARK_LANE, MAX_LEAD = SUMMED - 1, 384  # of weighed gates; the lane counts question marks


@dataclass(frozen=True)
class FactGate:
    """Something to say: a fact's answer, or with no `sense` the subject's own name.

    In an overlay of version 2 a gate weighs the lanes instead, and one with no answer is a decoy:
    another question, which wins and reads no row.
    """

    answer: Key  # with its full stop
    sense: Sense | None = None
    weights: tuple[int, ...] = ()
    thresholds: tuple[int, int] = (0, 0)  # in a statement, and in a question or a chat

    @property
    def rows(self) -> int:
        return FIRST_STEP + len(self.answer) if self.answer else 0


@dataclass(frozen=True, eq=False)
class FactTable:
    layer: int  # rows are added before this layer of the host
    keys: tuple[tuple[Key, ...], ...]  # for each subject, the spellings of its names
    gates: tuple[tuple[FactGate, ...], ...]  # and its facts
    rows: NDArray[np.float32]  # [rows, width]: those of each gate in turn, and then of each reply
    stops: tuple[Key, ...]  # each opens a user's turn
    reading: Reading
    replies: tuple[Key, ...] = ()

    @staticmethod
    def joined(tables: Sequence[FactTable]) -> FactTable:
        """They must read words alike."""
        first, shared = tables[0], sum(FactGate(reply).rows for reply in tables[0].replies)
        rows = [table.rows[: len(table.rows) - shared] for table in tables]
        return replace(
            first,
            keys=tuple(keys for table in tables for keys in table.keys),
            gates=tuple(gates for table in tables for gates in table.gates),
            rows=np.concatenate([*rows, first.rows[len(rows[0]) :]]),
        )

    @cached_property
    def glued(self) -> NDArray[np.bool_]:
        return self.reading.kinds & GLUED > 0

    @cached_property
    def sayings(self) -> list[tuple[int, FactGate, int]]:
        """All that has rows, each with its subject and its first row. A reply has no subject."""
        pairs = [(n, gate) for n, own in enumerate(self.gates) for gate in own if gate.answer]
        pairs += [(ALONE, FactGate(reply)) for reply in self.replies]
        firsts = accumulate((gate.rows for _, gate in pairs), initial=0)
        return [(*pair, first) for pair, first in zip(pairs, firsts, strict=False)]

    def reply(self, which: int) -> int:
        """Its number among the sayings."""
        return len(self.sayings) - len(self.replies) + which

    @property
    def delay(self) -> int:
        """Tokens from a header to the pick that it makes."""
        return len(self.replies[OPENING]) + 1 if self.replies[OPENING:] else 0

    @cached_property
    def decoys(self) -> list[FactGate]:
        """Subjects share them, so each is listed once."""
        return list(dict.fromkeys(gate for own in self.gates for gate in own if not gate.answer))

    @cached_property
    def graph(self) -> Graph:
        numbers, nodes, vectors = count(), [], self.reading.vectors
        for keys, gates in zip(self.keys, self.gates, strict=True):
            own = [(gate.sense, next(numbers)) for gate in gates if gate.answer]
            name = next((number for sense, number in own if not sense), None)
            nodes.append(Node(keys, tuple((sense, n) for sense, n in own if sense), name))
        kinds = np.flatnonzero(vectors[vectors[:, Lane.KIND] > 0].any(axis=0)).tolist()
        return Graph(nodes, frozenset(kinds), self.reply(YES), self.reply(NO))

    @cached_property
    def scanner(self) -> Scanner:
        return Scanner(self.reading, self.stops, self.graph.names, len(self.keys))

    def lookup(self, tokens: Sequence[int]) -> list[int]:
        """For each token, its row or NO_ROW."""
        tokens, found = tuple(tokens), []
        if self.scanner.last_tokens.isdisjoint(tokens):
            return [NO_ROW] * len(tokens)
        picks: dict[int, Says] = {}
        done = Latest(REACH, False)
        for at, (place, says) in enumerate(self._picks(tokens)):
            picks |= {at: says} if says else {}
            picks.pop(at - MAX_STEPS - 1, None)
            if place.starts:
                done.set(at, False)
            row = NO_ROW
            for start, (saying, *more) in picks.items():  # the earliest first
                _, gate, first = self.sayings[saying]
                step, matched = at - start, min(at - start, MATCHED)
                if step and tokens[at + 1 - matched : at + 1] == gate.answer[step - matched : step]:
                    is_last = step == len(gate.answer)
                    if is_last and not place.starts:
                        done.set(at, True)
                    if row == NO_ROW and is_last and more:
                        row = self.sayings[self.reply(LINE)][2] + IN_CHAT
                    elif row == NO_ROW and (place.in_chat or not is_last):
                        row = first + FIRST_STEP + step - 1
            if row == NO_ROW and says and (place.in_chat or not done.get(at)):
                row = self.sayings[says[0]][2] + (IN_CHAT if place.in_chat else IN_TEXT)
            found.append(row)
        return found

    def said(self, tokens: Sequence[int]) -> tuple[Key, ...]:
        """What a prompt is answered."""
        *_, (_, says) = self._picks(tuple(tokens))
        return tuple(self.sayings[number][1].answer for number in says)

    def lanes_asked(self, tokens: Sequence[int]) -> Lanes | None:
        """Of the clause with a name that a prompt ends in, or in a chat of its last such clause."""
        *_, last = places = [*self.scanner.scan(tuple(tokens))]
        asked = (
            p for p in (places[::-1] if last.in_chat else [last]) if p.is_due and p.name != ALONE
        )
        return next((place.lanes for place in asked), None)

    def _picks(self, tokens: Key) -> Iterator[tuple[Place, Says]]:
        second, waiting = Latest[Says](TURN_REACH, ()), dict[int, Says]()
        for at, (place, says) in enumerate(self._answers(tokens)):
            if place.is_header or place.is_stop:
                second.set(at, says[1:])
            elif tokens[at] == self.reading.line and self.reading.has(BREAK, tokens, at - 1):
                says = says or second.get(at)
            if self.delay and place.is_header and says:
                waiting[at + self.delay], says = says, (self.reply(OPENING),)
            yield place, waiting.pop(at, says)

    def _answers(self, tokens: Key) -> Iterator[tuple[Place, Says]]:
        places = self.scanner.scan(tokens)
        if self.reading.is_closed:
            return fact_talk.answers(self.graph, places)
        return ((place, self._weighed(place)) for place in places)

    def _weighed(self, place: Place) -> Says:
        """The best gate above its threshold. Among equals the first, and facts precede decoys."""
        if not place.is_due or place.name == ALONE:
            return ()
        gates, kind = self.gates[place.name], place.is_header or bool(place.bag[MARK_LANE])
        leads = [min(int(place.bag @ g.weights) - g.thresholds[kind], MAX_LEAD) for g in gates]
        best = leads.index(max(leads))
        return (self._firsts[place.name] + best,) * (leads[best] > 0 and bool(gates[best].answer))

    @cached_property
    def _firsts(self) -> list[int]:
        return [*accumulate((sum(bool(g.answer) for g in own) for own in self.gates), initial=0)]
