"""Give each span to the inputs that it fits, and note what puts a text in doubt."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graftcore.channels import ChannelType
from graftcore.linear import TRUE, ZERO, Linear, total
from graftcore.opcodes import At
from graftcore.programs import MAX_TEXT_TOKENS, NAME, QUOTED
from graftio.models.vocabulary import is_letter
from graftlang.texts import escaped
from graftrt.text.lexer import WINDOW, Lexer, window
from graftrt.text.turns import Turns
from graftrt.texts.labels import FRAME, LINE, PROPER, REPLY, Labels, is_capital
from graftrt.texts.lengths import lengths
from graftrt.texts.matching import match
from graftrt.texts.pieces import EDGE_PIECES, MARKS, MAX_PIECES, closed, pieces_of
from graftrt.texts.spans import WORD, Spans, is_closing
from graftrt.texts.wanted import CHUNK, Wanted, words

SIZE = ChannelType(0, MAX_PIECES)
_FLAWS = ChannelType(0, 16)


@dataclass(frozen=True)
class Finding:
    is_in: Linear  # the token before this one is in a span that may be the text
    found: Linear  # on the token after the text
    chunks: list[Linear]  # on the token after each `CHUNK` of what is said for it
    doubts: Linear  # a count
    swallows: Linear  # it has no quotation marks, and holds what may be another input's name
    is_prose: bool


class Texts:
    def __init__(self, lexer: Lexer, turns: Turns, wanted: Sequence[Wanted]) -> None:
        self._lexer, self._turns, self._wiring = lexer, turns, lexer.wiring
        self.wanted, wiring = wanted, lexer.wiring
        self._modes = sorted({text.escapes for text in wanted})
        self.pieces = pieces_of(lexer.vocabulary, all(self._modes))
        wiring.instruction = "bits"
        labels = Labels(lexer, wanted)
        self.withdrawn = labels.withdrawal() * bool(labels.opening[REPLY])
        self.spans = spans = Spans(lexer, turns, labels, wanted)
        self.inside = spans.inside
        self.edge_size = lexer.flag(
            "edge size", [len(own or ()) for own in self.pieces.edges], ChannelType(0, EDGE_PIECES)
        )(0)
        self.json_size = lexer.flag("size in JSON", self.pieces.sizes, SIZE)(0)
        self._measure()
        self._verdicts = {x.item.pattern: self._verdict(x) for x in wanted if x.is_word}
        wiring.instruction = "bind"
        self._bank = wiring.gates("find texts")
        self._mark_ends()
        self.findings = {text: self._find(text) for text in wanted}
        self._mark_chunks()
        self._doubt()

    def length(self, escapes: bool) -> Linear:
        """Of what is said for a text, on the token after it."""
        return self.sums[escapes] + self.has_tail - self.skips

    def _measure(self) -> None:
        """Edges keep their tokens' own count, which says where the first token is."""
        lexer, wiring, opens = self._lexer, self._wiring, self.spans.opens
        plain = lexer.flag("size said", np.maximum(self.pieces.sizes, 1), SIZE)(0)
        sizes, bank = wiring.several("size", len(self._modes), SIZE), wiring.gates("size tokens")
        for escapes, size in zip(self._modes, sizes, strict=True):
            bank.when([opens], size, self.edge_size)
            bank.when([1 - opens], size, plain if escapes else TRUE)
        is_open = wiring.channel("span opens")
        bank.when([opens], is_open)
        *sums, self._overflows = lengths(wiring, is_open, sizes)
        self.opens, self.sums = is_open, dict(zip(self._modes, sums, strict=True))
        (self._last_size,) = (
            window(wiring, "last size", sizes[-1:], 1)[1] if self._modes[-1] else [TRUE]
        )

    def _verdict(self, text: Wanted) -> list[list[Linear]]:
        """On this token and the two before it."""
        starts, bank = (
            self._wiring.channel(f"starts for {text.item.pattern}"),
            self._wiring.gates("start words"),
        )
        bank.any(self.spans.word_starts + self.spans.quote_opens, starts)
        flags = match(self._lexer, self.pieces, text.item.pattern, starts)
        return window(self._wiring, f"verdict of {text.item.pattern}", flags, 2)

    def _of(self, flags: dict[str, Linear], *kinds: str) -> Linear:
        return total(flags.get(kind, ZERO) for kind in kinds)

    def _mark_ends(self) -> None:
        """A text may reach into the token after it, or end before the sentence's punctuation."""
        lexer, ends, bank = self._lexer, self.spans.ends, self._bank
        self.has_tail, self.skips = self._wiring.several("text's end", 2)
        for kind in MARKS.keys() & ends.keys():
            tails = [bool(closed(text, kind)) for text in lexer.vocabulary.texts]
            bank.when([ends[kind], lexer.flag(f"before {kind}", tails)(0)], self.has_tail)
        bank.when(
            [self._of(ends, WORD, PROPER), lexer.feature("closing", is_closing)(1)], self.skips
        )
        stop = lexer.feature("stop or space", lambda text: not text.strip(".!? "))
        bank.when([self._of(ends, LINE, REPLY), stop(1)], self.skips)

    def _kinds(self, text: Wanted) -> list[str]:
        if text.is_word:
            return [*self.spans.live]
        return [*MARKS, *{NAME: [PROPER], "": [REPLY, LINE, FRAME]}.get(text.item.pattern, [REPLY])]

    def _find(self, text: Wanted) -> Finding:
        wiring, spans, bank = self._wiring, self.spans, self._bank
        stem = f"text {text.use.program} {text.use.slot}"
        is_in, found = wiring.several(stem, 2)
        siblings = (x for x in self.wanted if x.use.program == text.use.program)
        unlabelled = 1 - total(spans.labelled[other] for other in siblings)
        options = [(self._kinds(text), [spans.labelled[text]])]
        if text.takes_any_quote:
            options.append(([*MARKS], [unlabelled]))
        elif text.is_word and not text.item.is_labelled:
            options = [(self._kinds(text), [])]
        for kinds, conditions in options:
            if not text.is_word:
                bank.when([self._of(spans.live, *kinds), *conditions], is_in)
                bank.when([self._of(spans.ends, *kinds), *conditions], found)
                continue
            _, (is_alive, matches), (_, matched) = self._verdicts[text.item.pattern]
            closing, conditions = (
                self._lexer.feature("closing", is_closing)(1),
                [*conditions, spans.is_one_word],
            )
            bank.when([self._of(spans.live, *kinds), *conditions, is_alive], is_in)
            ends = self._of(spans.ends, *kinds)
            bank.when([ends, *conditions, matches, 1 - closing, 1 - self._any_tail()], found)
            bank.when([self._of(spans.ends, WORD, PROPER), *conditions, matched, closing], found)
        chunks = wiring.several(f"{stem} chunk", text.most // CHUNK - 1)
        names = [
            x for x in self.wanted if x.use.program == text.use.program and x.item.pattern == NAME
        ]
        swallows = wiring.channel(f"{stem} swallows") * bool(names and not text.item.pattern)
        bank.when([self._of(spans.live, LINE), spans.labelled[text], spans.name_inside], swallows)
        doubts = wiring.channel(f"{stem} doubts", _FLAWS)
        return Finding(is_in, found, chunks, doubts, swallows, text.item.pattern in ("", QUOTED))

    def _any_tail(self) -> Linear:
        texts = self._lexer.vocabulary.texts
        return self._lexer.flag("tail", [any(closed(x, k) for k in MARKS) for x in texts])(0)

    def _mark_chunks(self) -> None:
        wiring, first = self._wiring, self._wiring.gates("cross chunks")
        self.crossings: dict[bool, list[Linear]] = {}
        crossings = self.crossings
        for escapes, size in self.sums.items():
            crossings[escapes] = wiring.several(f"crosses {escapes}", MAX_TEXT_TOKENS // CHUNK - 1)
            for number, flag in enumerate(crossings[escapes], 1):
                first.above(size, number * CHUNK - 1, flag)
                last = self._last_size if escapes else TRUE
                first.above(size - last, number * CHUNK - 1, -flag)
        bank = wiring.gates("mark chunks")
        for text, own in self.findings.items():
            for crosses, flag in zip(crossings[text.escapes], own.chunks, strict=False):
                bank.when([crosses, own.is_in], flag)

    def _flaws(self, escapes: bool) -> Linear:
        """A count of what is wrong with a span, whoever takes it."""
        lexer, spans, pieces, texts = (
            self._lexer,
            self.spans,
            self.pieces,
            self._lexer.vocabulary.texts,
        )
        flaws, bank = (
            self._wiring.channel(f"flaws {escapes}", _FLAWS),
            self._wiring.gates("find flaws"),
        )
        is_lost = lexer.flag(f"lost {escapes}", pieces.is_lost if escapes else pieces.is_control)
        edges = [
            own is not None and (all(self._modes) or not escapes or escaped(text or "") == text)
            for own, text in zip(pieces.edges, pieces.edge_texts, strict=True)
        ]
        has_edge, is_quoted = lexer.flag(f"has edge {escapes}", edges), self._of(spans.live, *MARKS)
        bank.when([is_lost(1), 1 - spans.just_opened], flaws)
        bank.when([spans.just_opened, 1 - has_edge(1)], flaws)
        # A token that opens no quotation here must not lose its mark.
        is_cut = [
            own != text.lstrip(" ") for own, text in zip(pieces.edge_texts, texts, strict=True)
        ]
        bank.when([spans.just_opened, 1 - is_quoted, lexer.flag("is cut", is_cut)(1)], flaws)
        bank.when(
            [self.has_tail, 1 - lexer.flag(f"has tail {escapes}", self._tails(edges))(0)], flaws
        )
        bank.when([spans.nests], flaws)
        is_blank = lexer.feature("blank", str.isspace)
        bank.when([spans.just_opened, 1 - is_quoted, is_blank(1), spans.gap(0)], flaws)
        stop = lexer.feature("just stops", lambda text: not text.strip(".!?"))
        bank.when(
            [self._of(spans.live, LINE) - self._of(spans.ends, LINE), stop(1), spans.gap(0)], flaws
        )
        courtesy = lexer.feature("courtesy", lambda text: text.strip().lower() in words("courtesy"))
        bank.when([self._of(spans.ends, LINE), courtesy(1) + courtesy(2)], flaws)
        lead = lexer.feature(
            "before line's end", lambda x: "\n" in x and bool(x.strip().strip(".!?"))
        )
        bank.when([self._of(spans.ends, LINE), lead(0)], flaws)
        return flaws

    def _tails(self, edges: Sequence[bool]) -> list[bool]:
        """Whether what stands before a closing mark is one token."""
        pieces, texts = self.pieces, self._lexer.vocabulary.texts
        return [
            is_said and len(own or ()) == 1 and {closed(text, k) for k in MARKS} <= {None, edge}
            for is_said, own, edge, text in zip(
                edges, pieces.edges, pieces.edge_texts, texts, strict=True
            )
        ]

    def _name_flaws(self) -> tuple[Linear, Linear]:
        """Counts: inside a name, and on the token after the one that ended it."""
        lexer, spans, bank = self._lexer, self.spans, self._wiring.gates("doubt names")
        inside, after = self._wiring.several("name flaws", 2, _FLAWS)

        def is_strange(text: str) -> bool:
            rest = [c for c in text.strip() if not (is_letter(c) or c in "-\ufffd")]
            return bool(rest) and not is_closing(text)

        def is_unknown(text: str) -> bool:
            return is_capital(text) and text.strip().casefold() not in words("everyday")

        is_name, unknown = self._of(spans.live, PROPER), lexer.feature("unknown name", is_unknown)
        bank.when([is_name, lexer.feature("not of a name", is_strange)(1)], inside)
        comma = lexer.feature("comma or point", lambda text: text in (",", "."))
        bank.when([self._of(spans.ends, PROPER), comma(1), unknown(0)], inside)
        closing = lexer.feature("not an apostrophe", lambda x: is_closing(x) and x not in "'’")
        bank.when([is_name, closing(1), 1 - spans.gap(0)], inside)
        joins = lexer.feature("joins names", lambda text: text.strip() in words("joining"))
        bank.when([joins(1), unknown(0)], after)
        bank.when([lexer.feature("just I", " I".__eq__)(1), lexer.continues(0)], after)
        return inside, after

    def _doubt(self) -> None:
        lexer, wiring, spans = self._lexer, self._wiring, self.spans
        flaws = {escapes: self._flaws(escapes) for escapes in self._modes}
        in_name, after_name = self._name_flaws()
        limits = {(text.escapes, text.most) for text in self.wanted}
        misfits = {own: wiring.channel(f"misfit {own}", _FLAWS) for own in sorted(limits)}
        bank = wiring.gates("measure texts")
        for (escapes, most), count in misfits.items():
            bank.above(self.length(escapes), most, count)
            bank.any(self._overflows, count)
            bank.above(1 - self.length(escapes), 0, count, 4 * (1 - total(spans.ends.values())))
        found = [own.found for own in self.findings.values()]
        kinds = [
            self._of(spans.ends, *MARKS, FRAME),
            self._of(spans.ends, PROPER),
            self._of(spans.ends, LINE, REPLY),
        ]
        lanes = [*kinds, *found]
        seen = wiring.look("text before", At(WINDOW), TRUE, lanes, shift=1)
        key, goes_on, *moved = wiring.several("after text", 2 + len(found))
        bank = wiring.gates("after texts")
        bank.copy([1 - self._turns.user], seen[3:], moved)
        bank.when([1 - self._turns.user], key)
        bank.when([1 - self._turns.user, 1 - total(seen[3:])], -key)
        bank.when([seen[0], lexer.continues(0)], goes_on)
        bank.when([seen[1]], goes_on)
        bank.when([seen[1], 1 - after_name], -goes_on)
        if rest := lexer.vocabulary.before_answer[1:2]:  # the end of a turn may be the user's own
            tokens = np.arange(lexer.vocabulary.size)
            is_header = lexer.flag("after turn", tokens == rest[0])(0)
            bank.when([seen[2], spans.is_last(1), 1 - is_header], goes_on)
        earlier = self._turns.any_of("earlier text", key, moved)
        bank = wiring.gates("doubt texts")
        for (text, own), was_found, is_second in zip(
            self.findings.items(), moved, earlier, strict=True
        ):
            is_name = text.item.pattern == NAME
            wrong = flaws[text.escapes] + misfits[text.escapes, text.most] + in_name * is_name
            judged = own.found if text.is_word else own.is_in
            bank.when([judged], own.doubts)
            bank.when([judged, 1 - wrong], -own.doubts)
            bank.when([was_found, goes_on], own.doubts)
            for event in (own.found, *own.chunks[:1]):
                bank.when([event, is_second], own.doubts)
            for other, theirs in self.findings.items():
                if other != text and other.use.program == text.use.program:
                    bank.when([own.found, theirs.found], own.doubts)
            has_frame = any("{}" in label for label in text.item.labels)
            kinds_ = [*MARKS] * (text.item.pattern != NAME) + [FRAME] * has_frame
            for kind in kinds_ * (not text.is_word):
                bank.when([spans.stray[kind]], own.doubts)
