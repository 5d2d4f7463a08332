"""Judge whether a turn asks for a tool, and how surely. A tool's own reply asks for nothing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from graftcore.linear import ZERO, Linear, total
from graftcore.programs import Formula
from graftrt.reader import Reader
from graftrt.text.lexer import Lexer
from graftrt.text.turns import Turns

Conditions = list[Linear]


def tool_replied(lexer: Lexer, turns: Turns) -> Linear:
    """At the header of an answer: a tool's reply has come since the user's last turn began."""
    vocabulary, marked = lexer.vocabulary, lexer.wiring.channel("tool's reply")
    patterns = (tuple(vocabulary.classes[t] for t in own) for own in vocabulary.calling.replies)
    lexer.recognise(dict.fromkeys(sorted(patterns), marked), following=lambda _: [])
    return turns.any_of("tool replied", marked, [marked])[0]


class Requests:
    """All of it is on only at the header of an answer."""

    def __init__(self, turns: Turns, reader: Reader, calls: Sequence[Formula]) -> None:
        self._wiring, self._reader, self._signs = turns.wiring, reader, reader.signs
        self._calls = {program.name: program for program in calls}
        signs, bank = self._signs, turns.wiring.gates("weigh request", late=True)
        # For a tool that acts, and for one that answers questions.
        self._may_ask, self._asks = (self._wiring.several(x, 2) for x in ("may ask", "asks"))
        stands, orders, enquires = 1 - signs["retracts"], signs["orders"], signs["enquires"]
        bank.when([stands, orders], total(self._may_ask))
        bank.when([stands, 1 - orders, 1 - signs["narrates"], 1 - enquires], total(self._may_ask))
        bank.when([stands, 1 - orders, 1 - signs["narrates"], enquires], self._may_ask[1])
        bank.when([stands, 1 - signs["wavers"], orders], total(self._asks))
        bank.when([stands, 1 - signs["wavers"], 1 - orders, enquires], self._asks[1])

    def naming(self, name: str, is_sure: Linear, is_given: Linear) -> list[Conditions]:
        """Options that exclude each other, under which a match puts the tool on.

        A reply to a question, such as "the kitchen", is like many tools, and so must also order.
        """
        signs, may_ask = self._signs, self._may_ask[self._takes_questions(name)]
        keyword, asks = self._reader.keywords[name], self._asks[self._takes_questions(name)]
        is_new = 1 - signs["is_reply"]
        plain = [[is_sure], [1 - is_sure, keyword]]
        options = [[may_ask, is_new, *own] for own in (*plain, [1 - is_sure - keyword, is_given])]
        return [*options, *([asks, signs["is_reply"], *own] for own in plain)]

    def follows(self) -> Conditions:
        """A call is not made again by a later turn. Only a reply to its question goes on."""
        return [self._signs["is_reply"], 1 - self._signs["retracts"]]

    def consent(self, named: Mapping[str, Linear], sure: Mapping[str, Linear]) -> Linear:
        """This turn leaves no doubt that the call is wanted."""
        signs, flag = self._signs, self._wiring.channel("consents to call")
        bank, is_named = self._wiring.gates("note consent"), ZERO
        for name in self._calls:
            asks, is_named = self._asks[self._takes_questions(name)], is_named + named[name]
            bank.when([named[name], asks, sure[name]], flag)
            bank.when([named[name], asks, 1 - sure[name], self._reader.keywords[name]], flag)
        agrees = [signs["is_reply"], signs["consents"], 1 - signs["wavers"] - signs["retracts"]]
        bank.when([1 - is_named, *agrees], flag)
        return flag

    def _takes_questions(self, name: str) -> bool:
        likeness = self._calls[name].likeness
        return not likeness or any(text.endswith("?") for text in likeness.examples[0])
