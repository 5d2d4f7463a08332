"""Where a token stands in the conversation, and how to look back within the current turn."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil, sqrt

from graftcore.channels import ChannelType
from graftcore.linear import TRUE, ZERO, Linear, total
from graftcore.opcodes import Fetch, Head, Latest, Shifted, Within
from graftio.models.vocabulary import Tokens
from graftrt.text.lexer import Lexer, suffixes
from graftrt.text.spelling import Pattern
from graftrt.wiring import Wiring

MAX_CONTEXT = 8192
MAX_REACH = 2048
MAX_COUNTED = 272  # tokens of an answer that one look reaches over
NEAR = 96  # tokens within which one look can order events
_ZONES = 64  # a turn's length is measured to one part in this many of the reach
_SHORT = 64  # tokens
_FLAGS_AT_ONCE = 3  # each takes a slow rotary plane
_ONE_LEVEL = 12  # the longest count with one head for each value


def reach_within(context: int) -> int:
    """How far back from its answer a program reads."""
    return min(MAX_REACH, context // 2)


@dataclass(frozen=True)
class Since(Within):
    """Attend to any key after a boundary that is less than `zone` nearer than `shift`.

    Eight bits cannot order all the tokens of a long turn, so only those in the zone are ordered.
    """

    zone: int


@dataclass(frozen=True)
class Counter:
    """The distance to a header, as two one-hot digits, and as how far each is from its end."""

    coarse: list[Linear]
    fine: list[Linear]
    remaining: list[tuple[Linear, int]]  # with their weights

    @property
    def limit(self) -> int:
        return len(self.coarse) * len(self.fine)

    def equals(self, count: int) -> list[Linear]:
        high, low = divmod(count, len(self.fine))
        return [self.coarse[high], self.fine[low]]


class Turns:
    def __init__(self, wiring: Wiring, lexer: Lexer) -> None:
        self.wiring = wiring
        self.reach = reach_within(wiring.context)
        self.user = wiring.channel("user turn")  # on the last token of a user's header
        self.answer = wiring.channel("answer turn")  # on the last token before an answer
        vocabulary = lexer.vocabulary

        def pattern(tokens: Tokens) -> tuple[str, ...]:
            return tuple(vocabulary.classes[token] for token in tokens)

        headers = {pattern(tokens): self.user for tokens in sorted(vocabulary.markers.user)}
        headers |= {pattern(tokens): self.answer for tokens in sorted(vocabulary.markers.answer)}
        self.headers = list(headers)
        lexer.recognise(headers, back=0, following=lambda _: [])
        self.paragraph = self.blank_line = ZERO
        if vocabulary.folds_system_prompt:  # only a blank line parts it from the user's words
            self.paragraph = wiring.channel("paragraph")
            self.blank_line = lexer.feature("blank line", lambda text: "\n\n" in text)(0)
            breaks = lexer.feature("line break", lambda t: t[-1] == "\n" and "\n\n" not in t)
            lexer.bank.when([self.blank_line], self.paragraph)
            lexer.bank.when([breaks(0), breaks(1)], self.paragraph)
        # The boundary lies midway between the last key of one turn and the first of the next.
        self._boundary = -(min(map(len, vocabulary.markers.user)) > 2)

    @property
    def is_whole(self) -> Linear:
        """Whether the turn's header is within reach."""
        return self._zones[0]

    @property
    def is_short(self) -> Linear:
        """Whether the turn is a sentence or two."""
        return total(
            flag for flag, end in self._zones[1] if end <= max(_SHORT, self.reach // _ZONES)
        )

    def recall(
        self,
        name: str,
        key: Linear,
        tags: Sequence[Linear],
        values: Sequence[Linear],
        heads: Sequence[tuple[Sequence[Linear], Sequence[Linear]]],
        late: bool = False,
    ) -> None:
        """For each `(wanted tags, targets)`, fetch any key of this turn with no other tags."""
        queries = [
            Head(tuple(targets), self._zones[1], tuple(1 - bit for bit in wanted))
            for wanted, targets in heads
        ]
        kernel = Since(self.reach, self.reach // _ZONES)
        keys = ((key, 0), (self.user, self._boundary))
        fetch = Fetch(name, kernel, keys, tuple(values), queries, tuple(tags), late=late)
        self.wiring.ops.append(fetch)

    def latch(self, name: str, values: Sequence[Linear], length: int) -> list[Linear]:
        """Hold `values`, which are zero elsewhere, from an answer's header to its end.

        So every token of an answer comes from one computation, and an answer cannot be
        mistaken for more input.
        """
        if length > MAX_COUNTED:
            return self.held(name, self.answer + self.user, values, length)
        kernel = Latest(max(length, 16), 4)
        return self.wiring.look(name, kernel, self.answer + self.user, values, late=True)

    def latest(
        self, name: str, event: Linear, values: Sequence[Linear], reach: int = 0
    ) -> list[tuple[Linear, list[Linear]]]:
        """`values`, which are zero elsewhere, at the latest event: from near, or else from afar.

        Each comes with its condition. One hop cannot order two distant events, so the tokens
        after an event repeat it, and later ones ask those.
        """
        wiring, near = self.wiring, Latest(min(NEAR, self.reach // 2), 3)
        seen = wiring.look(f"near {name}", near, event, [event, *values])
        is_near, *relay = relayed = wiring.like(f"relay {name}", seen)
        bank = wiring.gates("relay")
        for source, target in zip(seen, relayed, strict=True):
            bank.restore(source, target)
        far = wiring.look(f"far {name}", Latest(reach or self.reach, near.reach), is_near, relay)
        return [(is_near, relay), (1 - is_near, far)]

    def held(self, name: str, event: Linear, values: Sequence[Linear], reach: int) -> list[Linear]:
        """The same in one set of channels, for flags and trits."""
        found = self.latest(name, event, values, reach)
        held, bank = self.wiring.like(name, values), self.wiring.gates(f"hold {name}")
        for condition, own in found:
            bank.copy([condition], own, held)
        return held

    def outside_headers(self, entries: dict[Pattern, Linear]) -> dict[Pattern, Linear]:
        """A keyword such as "assistant" must not be found in the template's own text."""
        starts = [header[:end] for header in self.headers for end in range(2, len(header) + 1)]
        return entries | {start: ZERO for start in starts if any(suffixes(start, entries))}

    def any_of(self, name: str, key: Linear, flags: Sequence[Linear]) -> list[Linear]:
        """Whether each of `flags` is on at some token of this turn. `key` is on wherever one is."""
        found = self.wiring.several(name, len(flags))
        for first in range(0, len(flags), _FLAGS_AT_ONCE):
            some = range(first, min(first + _FLAGS_AT_ONCE, len(flags)))
            tags = [key - flags[own] for own in some]
            heads = [([ZERO if n == own else TRUE for n in some], [found[own]]) for own in some]
            self.recall(f"{name} {first}", key, tags, [key], heads, late=True)
        return found

    def counter(self, length: int, is_coarse: bool = False) -> Counter:
        """Of the tokens said so far in this answer."""
        return measure(
            self.wiring, "said", self.answer, length, 1, True, _ONE_LEVEL if is_coarse else 1
        )

    @cached_property
    def _zones(self) -> tuple[Linear, Shifted]:
        wiring, zone = self.wiring, self.reach // _ZONES
        instruction, wiring.instruction = wiring.instruction, "flag"
        counter = measure(self.wiring, "turn length", self.user, _ZONES, zone, late=True)
        flags, is_whole = wiring.several("zone", _ZONES), wiring.channel("whole turn")
        bank = wiring.gates("zones", late=True)
        for index, flag in enumerate(flags):
            bank.when(counter.equals(index), flag)
        bank.when([total(counter.coarse)], is_whole)
        bank.when([1 - total(counter.coarse)], flags[-1])
        wiring.instruction = instruction
        return is_whole, tuple((flag, (index + 1) * zone) for index, flag in enumerate(flags))


def measure(
    wiring: Wiring,
    name: str,
    key: Linear,
    count: int,
    step: int,
    late: bool = False,
    least: int = 1,
) -> Counter:
    """Each head asks whether a key is within its distance, and the first yes counts."""
    radix = count if count <= _ONE_LEVEL else max(least, ceil(sqrt(count)))
    span = radix * ceil(count / radix) * step

    def ask(stem: str, shifts: list[Shifted]) -> tuple[list[Linear], Linear]:
        flags = wiring.several(stem, len(shifts))
        yeses = wiring.channel(stem, ChannelType(0, len(shifts)))
        heads = [
            Head((flags[index] - total(flags[index + 1 : index + 2]) + yeses,), shift)
            for index, shift in enumerate(shifts)
        ]
        wiring.ops.append(Fetch(stem, Within(span), ((key, 0),), (key,), heads, late=late))
        return flags, yeses

    if radix == count:
        fine, yeses = ask(name, [((TRUE, (n + 1) * step - 1),) for n in range(count)])
        return Counter([TRUE], fine, [(yeses, 1)])
    ends = range(radix * step, span + 1, radix * step)
    coarse, high = ask(f"{name} coarse", [((TRUE, end - 1),) for end in ends])
    shifts: list[Shifted] = [
        (
            (1 - total(coarse), 0),
            *((flag, (radix * i + j + 1) * step - 1) for i, flag in enumerate(coarse)),
        )
        for j in range(radix)
    ]
    fine, low = ask(f"{name} fine", shifts)
    return Counter(coarse, fine, [(high, radix), (low, 1)])
