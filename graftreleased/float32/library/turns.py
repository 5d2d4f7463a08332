"""Where a token stands in the conversation, and how to look back within the current turn."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, sqrt

from graftcore.linear import TRUE, Linear, channel, channels, total
from graftcore.opcodes import Beyond, Circuit, Fetch, Head, Latest, Shifted, Within
from graftio.models.vocabulary import Tokens
from graftreleased.float32.library.lexer import Lexer

MAX_CONTEXT = 8192
MAX_REACH = 2048  # over more, a 16-bit cache cannot order keys that are 4 tokens apart
NEAR_REACH = 192  # over more, bfloat16 cannot order keys that are 3 tokens apart
HEAD_START = 3
_ONE_LEVEL = 12  # the longest answer counted with one head per token


def reach_within(context: int) -> int:
    """How far back from its answer a program reads."""
    return min(MAX_REACH, context // 2)


@dataclass(frozen=True)
class Counter:
    """The number of tokens said so far in this answer, as two one-hot digits."""

    coarse: list[Linear]
    fine: list[Linear]
    value: Linear  # the same as one number, which is past any answer's end outside an answer

    def equals(self, count: int) -> list[Linear]:
        high, low = divmod(count, len(self.fine))
        return [self.coarse[high], self.fine[low]]


class Turns:
    def __init__(self, circuit: Circuit, lexer: Lexer) -> None:
        self.circuit = circuit
        self.reach = reach_within(circuit.context)
        self.near_reach = min(NEAR_REACH, self.reach // 2)
        self.user = channel("user turn")  # on the last token of a user's header
        self.answer = channel("answer turn")  # on the last token before an answer
        markers, classes = lexer.vocabulary.markers, lexer.vocabulary.classes

        def pattern(tokens: Tokens) -> tuple[str, ...]:
            return tuple(classes[token] for token in tokens)

        headers = {pattern(tokens): self.user for tokens in sorted(markers.user)}
        headers |= {pattern(tokens): self.answer for tokens in sorted(markers.answer)}
        self.headers = list(headers)
        lexer.recognise(headers, back=0, following=lambda _: [])
        # Attention patterns are solved only up to the context; past it, the graft stays silent.
        words = lexer.letter(0)
        (self.overrun,) = circuit.fetch("overrun", Beyond(), words, [words], late=True)

    def recall(
        self,
        name: str,
        keys: Shifted,
        tags: Sequence[Linear],
        values: Sequence[Linear],
        heads: Sequence[tuple[Sequence[Linear], Sequence[Linear]]],
        *,
        near: bool = False,
        late: bool = False,
    ) -> None:
        """For each `(wanted tags, targets)`, fetch the turn's last key with no other tags."""
        kernel = Latest(self.near_reach, 3) if near else Latest(self.reach, 4, slack=HEAD_START)
        queries = [
            Head(tuple(targets), refuses=tuple(1 - bit for bit in wanted))
            for wanted, targets in heads
        ]
        keys = (*keys, (self.user, 0))
        fetch = Fetch(name, kernel, keys, tuple(values), queries, tuple(tags), near, late)
        self.circuit.ops.append(fetch)

    def latch(self, name: str, values: Sequence[Linear], length: int) -> list[Linear]:
        """Hold `values`, which are zero elsewhere, from an answer's header to its end.

        So every token of an answer comes from one computation, and an answer cannot be
        mistaken for more input.
        """
        kernel = Latest(max(length, 16), 6)
        return self.circuit.fetch(
            name, kernel, self.answer + self.user, values, late=True, exact=True
        )

    def counter(self, length: int) -> Counter:
        if length <= _ONE_LEVEL:
            shifts: list[Shifted] = [((TRUE, count),) for count in range(length)]
            return Counter([TRUE], *self._count("said", shifts, length))
        radix = ceil(sqrt(length))
        span = radix * ceil(length / radix)
        shifts = [((TRUE, end - 1),) for end in range(radix, span + 1, radix)]
        coarse, high = self._count("said coarse", shifts, span)
        shifts = [
            ((1 - total(coarse), 0), *((flag, radix * i + j) for i, flag in enumerate(coarse)))
            for j in range(radix)
        ]
        fine, low = self._count("said fine", shifts, span)
        return Counter(coarse, fine, radix * high + low)

    def _count(self, name: str, shifts: list[Shifted], span: int) -> tuple[list[Linear], Linear]:
        """Each head asks whether a header is within its distance. Returns the first yes."""
        flags, yeses = channels(name, len(shifts)), channel(name)
        heads = [
            Head((flags[index] - total(flags[index + 1 : index + 2]) + yeses,), shift)
            for index, shift in enumerate(shifts)
        ]
        keys = ((self.answer, 0),)
        self.circuit.ops.append(Fetch(name, Within(span), keys, (self.answer,), heads, late=True))
        return flags, len(shifts) - yeses
