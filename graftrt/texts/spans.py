"""Cut the user's turn into spans, of which each may be a text.

A span is a quotation, a name, what follows a label, or else a word. Spans never overlap: nothing
opens inside another. A span is judged on the token after it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from graftcore.linear import TRUE, ZERO, Linear, total
from graftcore.opcodes import At, Latest
from graftlang import patterns
from graftrt.text.lexer import WINDOW, Feature, Lexer
from graftrt.text.turns import Turns
from graftrt.texts.labels import FRAME, LINE, PROPER, REPLY, Labels, closing_words, is_capital
from graftrt.texts.packed import Packed
from graftrt.texts.pieces import MARKS, closed, opened
from graftrt.texts.wanted import Wanted, words

WORD = "word"
REACH = 72  # tokens after which a span is given up
STOPS, _BRACKETS = ".!?", "([<#"
Options = list[list[Linear]]  # conditions that exclude each other


@dataclass(frozen=True)
class _Events:
    """Of a kind of span, whatever other span they stand in."""

    opens: Linear
    shuts: Linear
    ends: Linear  # it shuts as it should, and the span is whole


def is_closing(text: str) -> bool:
    return not text.strip(patterns.CLOSING)


def _is_gap(text: str) -> bool:
    return text[0].isspace() or ("\n" in text and is_closing(text.strip()))


class Spans:
    """`labelled` and `is_one_word` are of the span that the token before this one is in."""

    def __init__(self, lexer: Lexer, turns: Turns, labels: Labels, texts: Sequence[Wanted]) -> None:
        self._lexer, self._turns, self._wiring = lexer, turns, lexer.wiring
        self._labels, self._texts = labels, texts
        vocabulary, wiring = lexer.vocabulary, lexer.wiring
        is_last = np.arange(vocabulary.size) == vocabulary.before_answer[0]
        self.is_last = lexer.flag("ends turn", is_last)
        self.gap = self._or_last("gap", _is_gap)
        self._spacing = lexer.flag(
            "spacing", [not text or text[-1] in "\n\r\t" for text in vocabulary.texts]
        )
        self.closing = lexer.feature("closing", is_closing)
        self.stop = lexer.feature("just stops", lambda text: not text.strip(STOPS))
        self._spaced = lexer.feature("starts with space", lambda text: text[0] == " ")
        self._quotes = self._mark_quotes()
        self.quote_opens = total(opens for opens, _ in self._quotes.values())
        self._in_turn = turns.held("in user's turn", turns.user + turns.answer, [turns.user], 0)[0]
        self._raw = wiring.gates("find edges of spans")
        self.word_starts = self._mark_words()
        self._events = self._find_events()
        self._before, self._after_one = self._look_back()
        self._held = {kind: wiring.channel(f"held by {kind}") for kind in self._events}
        self.inside = wiring.channel("inside text")  # a quotation, or the rest of a line or a reply
        self._hold()
        self._opens = self._open()
        self.opens = total(self._opens.values())
        self._follow()
        self._mark_ends()

    def is_live(self, *kinds: str) -> Linear:
        """Whether the token before this one is in a span of one of these kinds, or of any."""
        return total(self._live.get(kind, ZERO) for kind in kinds or self._live)

    def ends(self, *kinds: str) -> Linear:
        """Whether it was that span's last."""
        return total(self._ends.get(kind, ZERO) for kind in kinds or self._ends)

    def _or_last(self, name: str, test: Callable[[str], bool]) -> Feature:
        vocabulary = self._lexer.vocabulary
        values = [bool(text) and test(text) for text in vocabulary.texts]
        values[vocabulary.before_answer[0]] = True
        return self._lexer.flag(name, values)

    def _flag(self, name: str, options: Options, is_early: bool = False) -> Linear:
        flag = self._wiring.channel(name)
        for conditions in filter(all, options):
            (self._lexer.bank if is_early else self._raw).when(conditions, flag)
        return flag

    def _mark_quotes(self) -> dict[str, tuple[Linear, Linear]]:
        """A straight mark opens after a space, and otherwise closes."""
        lexer, found = self._lexer, {}
        leads = lexer.flag(
            "before a quotation",
            [not x or x[-1] in "\n\r\t([=" or x in ": " for x in lexer.vocabulary.texts],
        )
        for kind, (openers, closers) in MARKS.items():
            parts = [opened(text, kind) for text in lexer.vocabulary.texts]
            surely = [bool(own and (own[0] or openers != closers)) for own in parts]
            opens = lexer.flag(f"opens {kind}", surely)(0)
            may = lexer.flag(f"may open {kind}", np.not_equal(list(map(bool, parts)), surely))(0)
            closes = [closed(text, kind) is not None for text in lexer.vocabulary.texts]
            shuts = lexer.flag(f"closes {kind}", closes)(0)
            closings = [[shuts, 1 - opens - may], [shuts, may, 1 - leads(1)]]
            found[kind] = (
                self._flag(f"{kind} opens", [[opens], [may, leads(1)]], True),
                self._flag(f"{kind} closes", closings, True),
            )
        return found

    def _mark_words(self) -> Linear:
        """A word starts after a space, a bracket or a label."""
        lexer, firsts = self._lexer, [x.item.pattern for x in self._texts if x.is_word]
        brackets = [
            b for b in _BRACKETS if not any(patterns.parse(p)[0].takes.match(b) for p in firsts)
        ]
        bracket = lexer.feature("bracket", lambda text: text.strip(" ") in brackets)(1)
        glued, before = 1 - self.gap(0), self._spacing(1) + bracket
        options = [
            [self._spaced(0)],
            [glued, before],
            [glued, 1 - before, self._labels.opening[""]],
        ]
        return self._flag("word starts", options * bool(firsts))

    def _find_events(self) -> dict[str, _Events]:
        lexer, after, gap = self._lexer, self._labels.opening, self.gap(0)
        quoted = self.quote_opens
        line_ends = self._or_last("line ends", lambda text: "\n" in text or "\r" in text)(0)
        capital = lexer.feature("capital", is_capital)(0)
        closing, stop, closers = self.closing, self.stop, closing_words(self._texts)
        closer = lexer.feature("closing word", lambda text: text.casefold() in closers)(0)
        is_plain, is_name = 1 - quoted - line_ends - after[REPLY], [after[PROPER], capital]
        others = [[1 - after[PROPER]], [after[PROPER], 1 - capital]]
        opens: dict[str, Options] = {
            **{kind: [[own]] for kind, (own, _) in self._quotes.items()},
            REPLY: [[after[REPLY], 1 - quoted - line_ends]],
            PROPER: [[*is_name, is_plain]],
            LINE: [[after[LINE], is_plain, *own] for own in others],
            FRAME: [[after[FRAME], is_plain - after[LINE], *own] for own in others],
        }
        word, titled = self._everyday_word(), self._after_title(capital)
        name_ends = [[gap, 1 - capital, 1 - closing(1)], [gap, closing(1), 1 - titled]]
        ends: dict[str, tuple[Options, Options]] = {  # as it should, and otherwise
            **{kind: ([[own]], []) for kind, (_, own) in self._quotes.items()},
            REPLY: ([[self.is_last(0)]], []),
            PROPER: ([[*own, 1 - word] for own in name_ends], [[word]]),
            LINE: ([[line_ends]], []),
            FRAME: ([[closer]], [[line_ends], [gap, stop(1), 1 - closer - line_ends]]),
        }
        events, header = {}, self._turns.answer + self._turns.user
        takes_quotes = not all(own.is_word for own in self._texts)
        for kind, options in opens.items():
            if any(map(all, options)) and (takes_quotes or kind not in MARKS):
                right, wrong = ends[kind]
                shuts = [[header], *([*own, 1 - header] for own in right + wrong)]
                events[kind] = _Events(
                    self._flag(f"{kind} may open", options),
                    self._flag(f"{kind} shuts", shuts),
                    self._flag(f"{kind} may end", right),
                )
        return events

    def _everyday_word(self) -> Linear:
        """On the gap after one, which may have punctuation before it."""
        lexer, known = self._lexer, words("everyday")
        is_known = lexer.feature("everyday", lambda text: text.strip().casefold() in known)
        is_first, closing = self._spaced, self.closing
        options = [
            [self.gap(0), *between, is_known(back), *start]
            for back, between in ((1, []), (2, [closing(1)]))
            for start in ([is_first(back)], [1 - is_first(back), self._spacing(back + 1)])
        ]
        return self._flag("after everyday word", options, True)

    def _after_title(self, capital: Linear) -> Linear:
        """On the "Lee" of "Dr. Lee"."""
        title = self._lexer.feature("title", lambda text: text.strip(" ") in words("title"))
        conditions = [self._labels.opening[PROPER] and capital, self.stop(1), title(2)]
        return self._flag("after title", [conditions], True)

    def _delayed(self, name: str, values: Sequence[Linear]) -> list[Linear]:
        return self._wiring.look(name, At(WINDOW), TRUE, values, shift=1)

    def _look_back(self) -> tuple[dict[str, Linear], dict[str, Linear]]:
        """For each kind, whether one was open on the token before; and whether one ever was.

        The second is only for kinds whose closing token is common, and so no sign of a fault.
        """
        wiring, before, ever = self._wiring, {}, {}
        lanes = [lane for own in self._events.values() for lane in (own.opens, own.shuts)]
        user, *seen = self._delayed("edge before", [self._turns.user, *lanes])
        for kind, opens, shuts in zip(self._events, seen[::2], seen[1::2], strict=False):
            is_open, is_event, is_first = wiring.several(f"{kind} edge", 3)
            bank = wiring.gates(f"delay {kind} edges")
            bank.when([opens, self._in_turn], is_open + is_event + is_first)
            bank.when([shuts, 1 - opens], is_event)
            bank.when([user, 1 - opens], is_first)
            (before[kind],) = wiring.look(f"in {kind}", Latest(REACH), is_event, [is_open])
            if kind in (FRAME, "single"):
                (ever[kind],) = wiring.look(f"after {kind}", Latest(REACH), is_first, [is_open])
        return before, ever

    def _hold(self) -> None:
        wiring, bank = self._wiring, self._wiring.gates("hold spans")
        self._was_in = {kind: wiring.channel(f"was in {kind}") for kind in self._events}
        self.stray = {kind: wiring.channel(f"stray {kind}") for kind in (*MARKS, FRAME)}
        for kind, own in self._events.items():
            bank.when([self._before[kind]], self._was_in[kind])
            bank.when([self._before[kind], 1 - own.shuts], self._held[kind])
        hiding = [kind for kind in self._events if kind not in (PROPER, FRAME)]
        for number, kind in enumerate(hiding):
            earlier = total(self._before[other] for other in hiding[:number])
            bank.when([self._before[kind], 1 - earlier], self.inside)
        for kind in (kind for kind in self.stray if kind in self._events):
            is_outside = 1 - total(self._before.values())
            conditions = [self._events[kind].ends, is_outside, self._after_one.get(kind, TRUE)]
            bank.when(conditions, self.stray[kind])

    def _open(self) -> dict[str, Linear]:
        wiring, bank = self._wiring, self._wiring.gates("open spans")
        raw = {kind: own.opens for kind, own in self._events.items()}
        is_free = [self._in_turn, 1 - total(self._held.values())]
        opens = {kind: wiring.channel(f"{kind} opens span") for kind in (*raw, WORD)}
        for kind, flag in raw.items():
            bank.when([flag, *is_free], opens[kind])
        bank.when([self.word_starts, 1 - total(raw.values()), *is_free], opens[WORD])
        self.name_inside = raw.get(PROPER, ZERO)
        return opens

    def _follow(self) -> None:
        """Carry each span's kind and labels to its end."""
        wiring, labels = self._wiring, self._labels.of
        lanes = [*self._opens.values(), *labels.values()]
        is_open, breaks, *seen = self._delayed("span before", [self.opens, self.gap(0), *lanes])
        self.just_opened, is_edge = wiring.several("span began", 2)
        moved, bank = wiring.like("span's", lanes), wiring.gates("delay spans")
        bank.when([is_open], self.just_opened + is_edge)
        bank.when([breaks, 1 - is_open], is_edge)
        bank.copy([is_open], seen, moved)
        current = wiring.look("span", Latest(REACH), self.just_opened, moved)
        (unbroken,) = wiring.look("one word", Latest(REACH), is_edge, [self.just_opened])
        kinds = dict(zip(self._opens, current, strict=False))
        bank = wiring.gates("follow spans")
        self.labelled: Mapping[Wanted, Linear] = dict(
            zip(labels, wiring.like("span labelled", [*labels.values()]), strict=True)
        )
        bank.copy([], current[len(kinds) :], [*self.labelled.values()])
        self.is_one_word, self.nests = wiring.several("span is", 2)
        bank.when([unbroken], self.is_one_word)
        self._live = {kind: wiring.channel(f"live {kind}") for kind in kinds}
        self._ends = {kind: wiring.channel(f"end of {kind}") for kind in kinds}
        for kind, is_kind in kinds.items():
            is_in = self._was_in.get(kind, unbroken)
            bank.when([is_kind, is_in], self._live[kind])
            is_end = self._events[kind].ends if kind != WORD else self.gap(0)
            bank.when([is_kind, is_in, is_end], self._ends[kind])
            if kind in MARKS:
                bank.when([is_kind, is_in, self._events[kind].opens], self.nests)

    def _mark_ends(self) -> None:
        """A text may reach into the token after it, or end before the sentence's punctuation."""
        self.packed = packed = Packed(self._lexer)
        lexer, bank = self._lexer, self._wiring.gates("mark ends of spans")
        self.has_tail, self.skips = self._wiring.several("span's end", 2)
        for kind in MARKS:
            tails = [bool(closed(text, kind)) for text in lexer.vocabulary.texts]
            bank.when([self.ends(kind), packed.flag(f"before {kind}", tails)(0)], self.has_tail)
        full_stop = packed.feature("full stop or space", lambda text: text.strip(" ") in ("", "."))
        trailing = packed.feature("stop or space", lambda text: not text.strip(f"{STOPS} "))
        bank.when([self.ends(WORD, PROPER), self.closing(1)], self.skips)
        bank.when([self.ends(LINE), trailing(1)], self.skips)
        bank.when([self.ends(REPLY), full_stop(1)], self.skips)
