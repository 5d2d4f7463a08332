"""Do what `graftcore.fact_reading.Scanner` does."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graftcore import fact_reading
from graftcore.channels import ChannelType, signed
from graftcore.fact_graph import Lane
from graftcore.fact_reading import BAG, CHAT_REACH, LANES, LEVELS, SUMMED, TURN_REACH
from graftcore.fact_table import FactTable
from graftcore.linear import TRUE, Linear, dot, total
from graftcore.opcodes import At, Fetch, Head, Latest, Within
from graftcore.table import MAX_KEY_TOKENS, REACH
from graftrt.codes import Tags
from graftrt.facts.token_window import ROW_WEIGHT, TokenWindow
from graftrt.text.turns import measure
from graftrt.wiring import Gates, Wiring

_HIDDEN = LEVELS * (MAX_KEY_TOKENS + 1)
_MOST_COUNTED = 4 * BAG  # words of a clause in one lane, which several classes may share
_BEFORE = "OPEN", "BREAK", "SHORT", "JOINS", "GLUED"  # kinds that are read of earlier tokens


class Places:
    """The channels of a `Place`. A name is a flag, and then its tags."""

    def __init__(self, wiring: Wiring, table: FactTable) -> None:
        self._wiring, self._scanner, reading = wiring, table.scanner, table.reading
        self._is_closed, self._tags = reading.is_closed, Tags(range(table.graph.count), ROW_WEIGHT)
        self.is_stop, self.is_header, self._is_named = wiring.several("fact event", 3)
        # Lanes that no question tells apart share a channel.
        shared = table.graph.first_alike(LANES) if self._is_closed else range(LANES)
        self._words = [wiring.channel(f"word lane:{n}", signed(_HIDDEN)) for n in shared]
        for first in dict.fromkeys(shared):
            column = reading.vectors[:, np.equal(shared, first)].sum(axis=1)
            wiring.table(f"word lane:{first}", column[reading.words])
        self._kinds = {}
        for name in (*_BEFORE, "WAITS", "PRONOUN", "LEADS"):
            wiring.table(f"token is {name}", reading.kinds & getattr(fact_reading, name) > 0)
            self._kinds[name] = wiring.channel(f"token is {name}")
        is_inside = self._look_back()
        said = [token for _, gate, _ in table.sayings for token in gate.answer]
        patterns = [*self._scanner.names, *table.stops, *reading.headers, *reading.phrases]
        size = len(reading.kinds)
        self.window = TokenWindow(
            wiring, "fact token", patterns, size, said, [is_inside, self._kinds["LEADS"]]
        )
        self.starts, self.in_chat = wiring.several("fact state", 2)
        self._follow_names(self._find_names())
        self.sums = self._sum_words(self._bound())

    def is_name(self, number: int, name: Sequence[Linear]) -> list[Linear]:
        return [tag for tag, bit in zip(name[1:], self._tags.bits[number], strict=True) if bit]

    def notice(self, bank: Gates, count: Linear, flag: Linear) -> None:
        """Set `flag` where a count, such as one of `sums`, is not zero."""
        for start, rise in ((0.25, 2), (0.75, -2)):
            self._wiring.promised[count - start] = BAG + MAX_KEY_TOKENS + 2
            bank.kink(count - start, rise * flag)

    def _look_back(self) -> Linear:
        """Returns whether a token carries on a word."""
        wiring, kinds = self._wiring, self._kinds
        tokens, bits = (
            np.arange(len(self._scanner.reading.kinds)),
            wiring.several("hash", fact_reading.HASH_BITS),
        )
        for place, bit in enumerate(bits):
            wiring.table(bit.channels[0], tokens >> place & 1)
        values = [*(kinds[name] for name in _BEFORE), *bits]
        seen = [wiring.like(f"token kind@{back}", values) for back in (1, 2)]
        heads = [Head(tuple(lanes), ((TRUE, back),)) for back, lanes in enumerate(seen, 1)]
        wiring.ops.append(
            Fetch("two back", At(MAX_KEY_TOKENS + 1), ((TRUE, 0),), (*values,), heads)
        )
        last, second = (dict(zip(_BEFORE, lanes, strict=False)) for lanes in seen)
        unlike, bank = (
            wiring.channel("unlike", ChannelType(0, 2 * len(bits))),
            wiring.gates("compare tokens"),
        )
        for lanes in seen:
            for bit, other in zip(bits, lanes[len(_BEFORE) :], strict=True):
                bank.when([bit, 1 - other], unlike)
                bank.when([1 - bit, other], unlike)
        joins, is_inside, self._is_start, self._after_break, self._after_join = wiring.several(
            "token is", 5
        )
        self._after_close, self._ends_sentence, self._after_glued, self.after_mark = wiring.several(
            "token has", 4
        )
        bank.when([kinds["GLUED"], last["OPEN"]], joins)
        bank.when([last["BREAK"], 1 - second["SHORT"]], self._after_break)
        bank.copy(
            [],
            [last[n] for n in ("JOINS", "GLUED", "BREAK")],
            [self._after_join, self._after_glued, self.after_mark],
        )
        bank.when([last["JOINS"]], self._after_close)
        bank.when([1 - last["JOINS"], last["BREAK"], 1 - second["SHORT"]], self._after_close)
        bank.when([kinds["BREAK"], 1 - last["SHORT"]], self._ends_sentence)
        bank = wiring.gates("find the start")
        bank.when([1 - unlike], self._is_start)
        bank.when([joins], is_inside)
        bank.when([joins, 1 - unlike], -is_inside)
        return is_inside

    def _find_names(self) -> list[Linear]:
        """At a name's end: whether it is a mere answer, and its tags."""
        wiring, scanner, window = self._wiring, self._scanner, self.window
        self._goes_on = wiring.channel("name goes on", ChannelType(0, MAX_KEY_TOKENS))
        is_weak, *tags = ended = wiring.several("name ends", 1 + self._tags.width)
        bank = wiring.gates("fact names")
        for key in scanner.names:
            # A shorter name that this one ends in fires too, so that one's write is taken back.
            shorter = [key[i:] for i in range(1, len(key)) if key[i:] in scanner.names]
            for name, sign in zip([key, *shorter], (1, -1), strict=False):
                write = self._is_named + self._tags.write(scanner.names[name], tags)
                write += is_weak * (scanner.names[name] >= scanner.subjects)
                write -= dot(self._words, scanner.hidden(name).tolist())
                found = [*window.holds(key, 0), 1 - window.flags(len(name) - 1)[0]]
                bank.when(found, sign * write)
                if self._is_closed and scanner.names[name] < scanner.subjects:
                    bank.when([*found, window.flags(len(name))[1]], sign * self._words[Lane.LONGER])
        for key in sorted(key for keys in scanner.bridges.values() for key in keys):
            bank.when(window.holds(key, 0), self._goes_on)
        for key, change in scanner.reading.changes.items():
            bank.when(window.holds(key, 0), dot(self._words, change.tolist()))
        for keys, flag in (
            (scanner.stops, self.is_stop),
            (scanner.reading.headers, self.is_header),
        ):
            for key in keys:
                bank.when(window.holds(key, 0), flag)
        window.silence_if_unfit(bank)
        return ended

    def _follow_names(self, ended: list[Linear]) -> None:
        """Carry a clause's first name forward, and its second."""
        wiring, stop, marks = self._wiring, self.is_stop, self.is_stop + self.is_header
        was_named, went_on, is_weak, *tags = wiring.look(
            "name before", At(2), TRUE, [self._is_named, self._goes_on, *ended], shift=1
        )
        (named_earlier,) = wiring.look("name two back", At(2), TRUE, [self._is_named], shift=2)
        (in_chat,) = wiring.look("in a chat", Within(CHAT_REACH), marks, [marks], shift=CHAT_REACH)
        (in_turn,) = wiring.look("in a turn", Latest(TURN_REACH, 3), marks, [stop])
        resets, self._in_turn, follows_name, mentions = wiring.several("clause has", 4)
        active = self._is_active = (self._in_turn + self.is_header) * self._is_closed
        is_active = (in_turn + self.is_header) * self._is_closed
        start, bank = (
            wiring.several("fact trail start", 1 + len(tags)),
            wiring.gates("start trails"),
        )
        bank.copy(
            [],
            [in_chat, in_turn * self._is_closed],
            [self.in_chat, self._in_turn],
        )
        # At a text's first token, what comes before is that token again.
        has_ended = [
            was_named,
            1 - self._kinds["GLUED"] - self._goes_on,
            1 - self._is_start,
            1 - stop,
        ]
        for strength in ([1 - is_weak], [is_weak, is_active]):
            bank.copy([*has_ended, *strength], [TRUE, *tags], start)
            bank.when([*has_ended, *strength], self.starts)
        bank.when([stop], self.starts + resets)
        bank.when(cut := [is_active, self._after_close, 1 - stop, 1 - was_named], resets)
        bank.when(
            earlier := [named_earlier, 1 - self._after_glued - went_on, 1 - stop], follows_name
        )
        bank.when([*earlier, *cut], -follows_name)
        bank.when([*has_ended, 1 - self._kinds["PRONOUN"]], mentions)
        bank.when([self._kinds["PRONOUN"], 1 - stop], mentions)
        (is_seen,) = wiring.look("mentioned", Latest(REACH), mentions + stop, [mentions])
        (has_first,) = wiring.look(
            "has a name", Latest(REACH), follows_name + resets, [follows_name]
        )
        first, second = (wiring.like(f"{stem} name here", start) for stem in ("first", "second"))
        clears, self.is_seen = wiring.several("clause is", 2)
        bank = wiring.gates("order names")
        bank.when([is_seen], self.is_seen)
        bank.when([resets, 1 - start[0]], clears)
        bank.copy([], start, first)
        bank.copy(
            [active, has_first],
            start,
            [b - a for a, b in zip(first, second, strict=True)],
        )
        self._trail = wiring.look("fact trail", Latest(REACH), first[0] + clears, first)
        self._other = wiring.look("other trail", Latest(REACH), start[0] + clears, second)

    def _bound(self) -> Linear:
        """Returns whether a token is the first whose word counts."""
        wiring, bank, has_name = self._wiring, self._wiring.gates("bound the words"), self._trail[0]
        self.name, self.second = (
            wiring.like("first name", self._trail),
            wiring.like("second name", self._other),
        )
        bank.copy([], [*self._trail, *self._other], [*self.name, *self.second])
        is_first, self.is_due_in_text, self.is_due_in_chat = wiring.several("fact word is", 3)
        goes_on = 1 - self._is_start - self.is_stop
        bank.when([], is_first)
        bank.when([goes_on, has_name], -is_first)
        bank.when(unbroken := [goes_on, 1 - has_name, 1 - self._after_break], -is_first)
        bank.when([*unbroken, self._after_join, self._is_active, self.is_seen], is_first)
        in_text = [has_name, 1 - self.in_chat - self._kinds["WAITS"]]
        bank.when([1 - self._is_named, *in_text], self.is_due_in_text)
        joins = [self._kinds["JOINS"], self.is_seen, 1 - self._ends_sentence]
        for due in (
            [self.is_header],
            [self._in_turn, self._ends_sentence],
            [self._in_turn, *joins],
        ):
            bank.when([1 - self._is_named, *due], self.is_due_in_chat)
        return is_first

    def _sum_words(self, is_first: Linear) -> list[Linear]:
        """A head that would pass the first token reads its own, and those copies are taken back."""
        wiring, words = self._wiring, [*dict.fromkeys(self._words[:SUMMED])]
        counter = measure(wiring, "words since", is_first, BAG - 1, 1)
        at, bank = wiring.several("first word at", BAG - 1), wiring.gates("place the first word")
        for distance, flag in enumerate(at):
            bank.when(counter.equals(distance), flag)
        most = _MOST_COUNTED if self._is_closed else BAG * _HIDDEN
        sums = wiring.several("word sum", len(words), signed(most, is_whole=False))
        heads = [
            Head(tuple(sums), ((total(at[:back]), 0), (1 - total(at[:back]), back)))
            for back in range(1, BAG)
        ]
        wiring.ops.append(Fetch("word sum", At(BAG), ((TRUE, 0),), tuple(words), heads))
        bank, copies = self._wiring.analog("count own word once"), dot(at, range(BAG - 1, 0, -1))
        for word, target in zip(words, sums, strict=True):
            bank.kink(copies, -target, word)
            bank.kink(TRUE, target, word)
        return [sums[words.index(own)] for own in self._words[:SUMMED]] + self._words[SUMMED:]
