"""Find the names in a text, and add up the words round them.

All of this is in whole numbers, so that `graftrt.facts` can do exactly the same in a circuit.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from graftcore.fact_graph import ALONE, Lane, Lanes
from graftcore.table import MAX_KEY_TOKENS, REACH, Key

LANES, LEVELS = 140, 7  # of a word's vector, and on either side of zero in one
SUMMED = 128  # the lanes after these are read at the latest token alone
BAG = 27  # tokens whose words are summed, at most
CHAT_REACH = 512  # so far after a header, a token is in a chat
TURN_REACH = 128  # so much of a user's turn is read clause by clause
HASH_BITS = 8
# The bits of `Reading.kinds`. A token starts with part of a word, or ends with one; it may end a
# sentence; it is an abbreviation, after which a full stop does not; no answer follows it; it makes
# the name after it part of a longer one; it is a pronoun; or it ends a clause.
GLUED, OPEN, BREAK, SHORT, WAITS, LEADS, PRONOUN, JOINS = (1 << bit for bit in range(8))
T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Reading:
    """How a model's tokens are read. It is the same for all facts."""

    headers: tuple[Key, ...]  # each is the last thing before the model speaks
    kinds: NDArray[np.uint8]  # [vocabulary]
    words: NDArray[np.int32]  # [vocabulary]: which of the vectors
    vectors: NDArray[np.int8]  # [words, LANES]
    line: int | None = None  # the token that parts two answers; none where gates are weighed
    phrases: Mapping[Key, Lanes] = field(default_factory=dict)  # words of several tokens

    @property
    def is_closed(self) -> bool:
        """Whether lanes are classes of word. Overlays of version 2 weigh words instead."""
        return self.line is not None

    def of(self, tokens: Sequence[int]) -> NDArray[np.int32]:
        """[tokens, LANES]. A phrase's last token makes up for what its tokens said alone."""
        vectors, tokens = self.vectors[self.words[list(tokens)]].astype(np.int32), tuple(tokens)
        for end in range(2, len(tokens) + 1):
            for size in self._sizes.get(tokens[end - 1], ()):
                if size <= end and (key := tokens[end - size : end]) in self.changes:
                    vectors[end - 1] += self.changes[key]
        return vectors

    @cached_property
    def changes(self) -> dict[Key, NDArray[np.int32]]:
        """What each phrase adds, beside the shorter ones in it."""
        changes: dict[Key, NDArray[np.int32]] = {}
        for key in sorted(self.phrases, key=len):
            parts = (key[a:b] for a in range(len(key)) for b in range(a + 2, len(key) + 1))
            change = -self.vectors[self.words[[*key]]].sum(axis=0, dtype=np.int32)
            change -= sum(changes[part] for part in parts if part in changes)
            change[[*self.phrases[key]]] += 1
            changes[key] = change
        return changes

    @cached_property
    def _sizes(self) -> dict[int, set[int]]:
        sizes: dict[int, set[int]] = {}
        for key in self.phrases:
            sizes.setdefault(key[-1], set()).add(len(key))
        return sizes

    def has(self, bit: int, tokens: Sequence[int], at: int) -> bool:
        """Before a text's first token, attention finds that token again."""
        return bool(self.kinds[tokens[max(at, 0)]] & bit)

    def breaks_before(self, tokens: Sequence[int], at: int) -> bool:
        return at > 0 and self.has(BREAK, tokens, at - 1) and not self.has(SHORT, tokens, at - 2)

    def is_inside_word(self, tokens: Sequence[int], at: int) -> bool:
        joins = self.has(GLUED, tokens, at) and self.has(OPEN, tokens, at - 1)
        return joins and not is_start(tokens, at)

    def is_like(self, other: Reading) -> bool:
        arrays = ((getattr(x, n) for x in (self, other)) for n in ("kinds", "words", "vectors"))
        is_same = (self.headers, self.phrases) == (other.headers, other.phrases)
        return is_same and all(np.array_equal(*pair) for pair in arrays)


def is_start(tokens: Sequence[int], at: int) -> bool:
    """Attention cannot tell a text's first token from the third of three that look alike."""
    return len({tokens[max(at - back, 0)] % 2**HASH_BITS for back in range(3)}) == 1


class Latest(Generic[T]):
    """What an attention head finds: the latest value within its reach."""

    def __init__(self, reach: int, none: T) -> None:
        self._reach, self._none, self._value, self._at = reach, none, none, 0

    def set(self, at: int, value: T) -> None:
        self._value, self._at = value, at

    def get(self, at: int) -> T:
        return self._value if at - self._at <= self._reach else self._none


@dataclass(frozen=True)
class Place:
    """What is known at one token."""

    is_stop: bool  # it opens a user's turn
    is_header: bool
    in_chat: bool
    starts: bool  # a turn does, or the words after a name
    is_due: bool  # a question may end here
    name: int  # ALONE if its clause has none
    second: int
    is_seen: bool  # the turn has a name or a pronoun
    bag: NDArray[np.int32]  # the sum of the clause's words, without its names

    @property
    def lanes(self) -> Lanes:
        return frozenset(np.flatnonzero(self.bag > 0).tolist())


class Scanner:
    def __init__(
        self, reading: Reading, stops: Sequence[Key], names: Mapping[Key, int], subjects: int
    ) -> None:
        """Names from `subjects` on are mere answers, and count only in a user's turn."""
        self.reading, self.stops, self.names, self.subjects = reading, stops, names, subjects
        self.last_tokens = {key[-1] for key in names}
        self._hidden: dict[Key, NDArray[np.int32]] = {}

    def _inner(self, key: Key) -> list[Key]:
        """The names that end inside a name, since its last sentence began."""
        return [
            *filter(None, (self._ending(key, at) for at in range(self._first(key), len(key) - 1)))
        ]

    @cached_property
    def bridges(self) -> dict[int, set[Key]]:
        """By its last token, each start of a name that goes one token past a shorter name in it."""
        found: dict[int, set[Key]] = {}
        for key in self.names if self.reading.is_closed else ():
            for at in (at for at in range(len(key) - 1) if self._ending(key, at)):
                found.setdefault(key[at + 1], set()).add(key[: at + 2])
        return found

    def hidden(self, key: Key) -> NDArray[np.int32]:
        """What a name takes out of the sum, so that its own words ask for nothing."""
        if key not in self._hidden:
            own = self.reading.of(key[self._first(key) :]).sum(axis=0)
            if self.names[key] >= self.subjects:
                own[Lane.DIGIT] = 0
            most = LEVELS * MAX_KEY_TOKENS
            self._hidden[key] = (own - sum(map(self.hidden, self._inner(key)))).clip(-most, most)
        return self._hidden[key]

    def scan(self, tokens: Key) -> Iterator[Place]:
        reading, vectors, first = self.reading, self.reading.of(tokens), 0
        names, seconds = Latest(REACH, ALONE), Latest(REACH, ALONE)
        seen, named, chat = Latest(REACH, False), Latest(REACH, False), Latest(CHAT_REACH, False)
        turn = Latest(TURN_REACH, False)
        key: Key | None = None
        has_ended = False
        for at in range(len(tokens)):
            is_stop, is_header = (
                any(tokens[max(at + 1 - len(own), 0) : at + 1] == own for own in some)
                for some in (self.stops, reading.headers)
            )
            if is_stop or is_header:
                chat.set(at, True)
                turn.set(at, is_stop and reading.is_closed)
            is_active = turn.get(at) or (is_header and reading.is_closed)
            after_join, after_break = (
                reading.has(JOINS, tokens, at - 1),
                reading.breaks_before(tokens, at),
            )
            resets = is_stop or (is_active and (after_join or after_break) and not key)
            if resets or has_ended:
                named.set(at, not resets)
            goes_on = any(
                tokens[: at + 1][-len(own) :] == own for own in self.bridges.get(tokens[at], ())
            )
            has_ended = bool(key) and not (
                goes_on or reading.has(GLUED, tokens, at) or is_start(tokens, at)
            )
            if is_stop or has_ended or reading.has(PRONOUN, tokens, at):
                seen.set(at, not is_stop)
            counts = key is not None and (is_active or self.names[key] < self.subjects)
            if (starts := has_ended and counts and not is_stop) and key:
                is_second = is_active and named.get(at)
                seconds.set(at, self.names[key] if is_second else ALONE)
                if not is_second:
                    names.set(at, self.names[key])
            elif resets:
                names.set(at, ALONE)
                seconds.set(at, ALONE)
            name, is_split = names.get(at), after_join and is_active and seen.get(at)
            if is_stop or is_start(tokens, at) or (name == ALONE and (after_break or is_split)):
                first = at
            if key := self._ending(tokens, at):
                vectors[at] -= self.hidden(key)
                if self.names[key] < self.subjects and reading.has(LEADS, tokens, at - len(key)):
                    vectors[at, Lane.LONGER] += 1
            is_joined = reading.has(JOINS, tokens, at) and seen.get(at)
            closes = is_joined or reading.breaks_before(tokens, at + 1)
            is_due = is_header or (
                turn.get(at) and closes if chat.get(at) else not reading.has(WAITS, tokens, at)
            )
            words = vectors[max(first, at + 1 - BAG) : at + 1]
            bag = np.concatenate([words[:, :SUMMED].sum(axis=0), words[-1, SUMMED:]])
            flags = is_stop, is_header, chat.get(at), starts or is_stop, is_due and not key
            yield Place(*flags, name, seconds.get(at), seen.get(at), bag)

    def _first(self, key: Key) -> int:
        return max(at for at in range(len(key)) if not at or self.reading.breaks_before(key, at))

    def _ending(self, tokens: Key, at: int) -> Key | None:
        """The longest name, unless that starts inside a word."""
        if tokens[at] in self.last_tokens:
            for start in range(max(at + 1 - MAX_KEY_TOKENS, 0), at + 1):
                if (key := tokens[start : at + 1]) in self.names:
                    return None if self.reading.is_inside_word(tokens, start) else key
        return None
