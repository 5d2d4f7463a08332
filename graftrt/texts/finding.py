"""Give each span to the inputs that it fits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graftcore.channels import ChannelType
from graftcore.linear import TRUE, Linear, total
from graftcore.programs import MAX_TEXT_TOKENS, NAME
from graftrt.text.lexer import Lexer, window
from graftrt.text.turns import Turns
from graftrt.texts.doubts import DOUBTS, Doubts, Finding
from graftrt.texts.labels import FRAME, LINE, PROPER, REPLY, Labels
from graftrt.texts.lengths import lengths
from graftrt.texts.matching import match
from graftrt.texts.pieces import EDGE_PIECES, MARKS, MAX_PIECES, closed, pieces_of
from graftrt.texts.spans import WORD, Spans
from graftrt.texts.wanted import CHUNK, Wanted

SIZE = ChannelType(0, MAX_PIECES)


@dataclass(frozen=True)
class _Verdict:
    """Of the word that ends on the token before this one."""

    is_alive: Linear
    matches: Linear
    matched: Linear  # without that token


class Texts:
    """Sizes are kept for each way to say a text: in JSON, or as it is."""

    def __init__(self, lexer: Lexer, turns: Turns, wanted: Sequence[Wanted]) -> None:
        self._lexer, self._wiring, self.wanted = lexer, lexer.wiring, wanted
        wiring, modes = lexer.wiring, sorted({text.escapes for text in wanted})
        self.pieces = pieces_of(lexer.vocabulary, all(modes))
        wiring.instruction = "bits"
        labels = Labels(lexer, wanted)
        self.withdrawn = labels.withdrawal() * bool(labels.opening[REPLY])
        self.spans = Spans(lexer, turns, labels, wanted)
        self.inside = self.spans.inside
        edge_sizes = [len(own or ()) for own in self.pieces.edges]
        self.edge_size = lexer.flag("edge size", edge_sizes, ChannelType(0, EDGE_PIECES))(0)
        self.json_size = lexer.flag("size in JSON", self.pieces.sizes, SIZE)(0)
        overflows = self._measure(modes)
        patterns = dict.fromkeys(text.item.pattern for text in wanted if text.is_word)
        self._verdicts = {pattern: self._verdict(pattern) for pattern in patterns}
        wiring.instruction = "bind"
        self.findings = {text: self._find(text) for text in wanted}
        sizes = {escapes: self.length(escapes) for escapes in modes}
        Doubts(lexer, turns, self.spans, self.pieces).note(self.findings, sizes, overflows)
        self.spans.packed.close()

    def length(self, escapes: bool) -> Linear:
        """Of what is said for a text, on the token after it."""
        return self.sums[escapes] + self.spans.has_tail - self.spans.skips

    def _measure(self, modes: Sequence[bool]) -> Linear:
        """Returns a count that is on where a span has too many pieces to be measured."""
        wiring, opens, bank = self._wiring, self.spans.opens, self._wiring.gates("size tokens")
        in_json = self._lexer.flag("size said", np.maximum(self.pieces.sizes, 1), SIZE)(0)
        sizes, self.opens = wiring.several("size", len(modes), SIZE), wiring.channel("span opens")
        bank.when([opens], self.opens)
        for escapes, size in zip(modes, sizes, strict=True):
            bank.when([opens], size, self.edge_size)
            bank.when([1 - opens], size, in_json if escapes else TRUE)
        sums, lasts, overflows = lengths(wiring, self.opens, sizes)
        self.sums, bank = dict(zip(modes, sums, strict=True)), wiring.gates("cross chunks")
        count = MAX_TEXT_TOKENS // CHUNK - 1
        self.crossings = {mode: wiring.several(f"crosses {mode}", count) for mode in modes}
        for flags, size, last in zip(self.crossings.values(), sums, lasts, strict=True):
            for number, flag in enumerate(flags, 1):
                bank.above(size, number * CHUNK - 1, flag)
                bank.above(size - last, number * CHUNK - 1, -flag)
        return overflows

    def _verdict(self, pattern: str) -> _Verdict:
        wiring, starts = self._wiring, self._wiring.channel(f"starts for {pattern}")
        wiring.gates("start words").any(self.spans.word_starts + self.spans.quote_opens, starts)
        flags = match(self._lexer, self.pieces, pattern, starts)
        _, last, earlier = window(wiring, f"verdict of {pattern}", flags, 2)
        return _Verdict(last[0], last[1], earlier[1])

    def _find(self, text: Wanted) -> Finding:
        wiring, spans, stem = self._wiring, self.spans, f"text {text.use.program} {text.use.slot}"
        (is_in, found), bank = wiring.several(stem, 2), wiring.gates("find texts")
        siblings = [other for other in self.wanted if other.use.program == text.use.program]
        labelled = spans.labelled[text]
        if text.is_word:
            self._find_word(text, [labelled] * text.item.is_labelled, is_in, found)
        else:
            unquoted = {NAME: [PROPER, REPLY], "": [REPLY, LINE, FRAME]}.get(
                text.item.pattern, [REPLY]
            )
            options = [([*MARKS, *unquoted], labelled)]
            if text.takes_any_quote:
                options.append(([*MARKS], free := 1 - total(spans.labelled[x] for x in siblings)))
                # A word in quotation marks goes to the input whose pattern it has.
                for other in [x for x in siblings if x.is_word and not x.item.is_labelled][:1]:
                    matches = self._verdicts[other.item.pattern].matches
                    bank.when([spans.ends(*MARKS), free, spans.is_one_word, matches], -found)
            for kinds, condition in options:
                bank.when([spans.is_live(*kinds), condition], is_in)
                bank.when([spans.ends(*kinds), condition], found)
        has_name = any(other.item.pattern == NAME for other in siblings)
        swallows = wiring.channel(f"{stem} swallows") * (has_name and not text.item.pattern)
        bank.when([spans.is_live(LINE), labelled, spans.name_inside], swallows)
        chunks = wiring.several(f"{stem} chunk", text.most // CHUNK - 1)
        bank = wiring.gates("mark chunks")
        for crosses, flag in zip(self.crossings[text.escapes], chunks, strict=False):
            bank.when([crosses, is_in], flag)
        doubts = wiring.channel(f"{stem} doubts", DOUBTS)
        return Finding(is_in, found, chunks, doubts, swallows, text.is_prose)

    def _find_word(
        self, text: Wanted, labelled: list[Linear], is_in: Linear, found: Linear
    ) -> None:
        """It may be a span of any kind, such as a quotation."""
        spans, verdict, bank = (
            self.spans,
            self._verdicts[text.item.pattern],
            self._wiring.gates("find words"),
        )
        tails = [any(closed(x, kind) for kind in MARKS) for x in self._lexer.vocabulary.texts]
        is_bare = 1 - spans.closing(1) - spans.packed.flag("tail", tails)(0)
        conditions = [*labelled, spans.is_one_word]
        bank.when([spans.is_live(), *conditions, verdict.is_alive], is_in)
        bank.when([spans.ends(), *conditions, verdict.matches, is_bare], found)
        bank.when([spans.ends(WORD, PROPER), *conditions, verdict.matched, spans.closing(1)], found)
