"""Note whatever shows that a text may not be what was meant, or cannot be said to the letter."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from graftcore.channels import ChannelType
from graftcore.linear import TRUE, ZERO, Linear, total
from graftcore.opcodes import At
from graftcore.programs import NAME
from graftio.models.vocabulary import is_letter
from graftlang import patterns
from graftrt.text.lexer import WINDOW, Lexer
from graftrt.text.turns import Turns
from graftrt.texts.labels import FRAME, LINE, PROPER, REPLY, is_capital
from graftrt.texts.pieces import MARKS, Pieces
from graftrt.texts.spans import STOPS, Spans, is_closing
from graftrt.texts.wanted import Wanted, words

DOUBTS = ChannelType(0, 16)


@dataclass(frozen=True)
class Finding:
    is_in: Linear  # the token before this one is in a span that may be the text
    found: Linear  # on the token after the text
    chunks: list[Linear]  # on the token after each `CHUNK` of what is said for it
    doubts: Linear  # a count
    swallows: Linear  # it has no quotation marks, and holds what may be another input's name
    is_prose: bool


class Doubts:
    """Each method returns a count, which is judged on the token after the one at fault."""

    def __init__(self, lexer: Lexer, turns: Turns, spans: Spans, pieces: Pieces) -> None:
        self._lexer, self._turns, self._spans, self._pieces = lexer, turns, spans, pieces
        self._wiring, self._bank = lexer.wiring, lexer.wiring.gates("find flaws")
        self._packed = spans.packed
        self._unknown = self._packed.feature("unknown name", _is_unknown)(0)
        self._everyday = self._packed.feature("everyday word", _is_everyday)

    def note(
        self, findings: Mapping[Wanted, Finding], lengths: Mapping[bool, Linear], overflows: Linear
    ) -> None:
        limits = sorted({(text.escapes, text.most) for text in findings})
        misfits = {own: self._misfits(lengths[own[0]], overflows, *own) for own in limits}
        unsaid = {escapes: self._unsaid(escapes) for escapes in lengths}
        unclear, of_names = self._unclear(), self._of_names()
        of_things = self._of_things() if any(map(_is_thing, findings)) else ZERO
        goes_on, was_found, is_second = self._afterwards([own.found for own in findings.values()])
        bank = self._wiring.gates("doubt texts")
        for number, (text, own) in enumerate(findings.items()):
            is_name, judged = text.item.pattern == NAME, own.found if text.is_word else own.is_in
            flaws = unclear + unsaid[text.escapes] + misfits[text.escapes, text.most]
            flaws += of_names * is_name + of_things * _is_thing(text)
            bank.when([judged], own.doubts)
            bank.when([judged, 1 - flaws], -own.doubts)
            bank.when([was_found[number], goes_on], own.doubts)
            for conditions in self._of_word(text.item.pattern) if text.is_word else ():
                bank.when([own.found, *conditions], own.doubts)
            # A later one would also hide this one's keys from the answer.
            for event in (own.found, *own.chunks[:1]):
                bank.when([event, is_second[number]], own.doubts)
            for other, theirs in findings.items():
                if other != text and other.use.program == text.use.program:
                    bank.when([own.found, theirs.found], own.doubts)
            has_frame = any("{}" in label for label in text.item.labels)
            for kind in (*MARKS, *[FRAME] * has_frame) * text.is_prose:
                bank.when([self._spans.stray[kind]], own.doubts)

    def _count(self, name: str, *options: list[Linear]) -> Linear:
        count = self._wiring.channel(name, DOUBTS)
        for conditions in options:
            self._bank.when(conditions, count)
        return count

    def _misfits(self, length: Linear, overflows: Linear, escapes: bool, most: int) -> Linear:
        """It is too long, or empty."""
        count, bank = self._count(f"misfit {escapes} {most}"), self._bank
        bank.above(length, most, count)
        bank.any(overflows, count)
        bank.above(1 - length, 0, count, 4 * (1 - self._spans.ends()))
        return count

    def _unsaid(self, escapes: bool) -> Linear:
        """A token has no spelling in its place."""
        spans, flag, pieces = self._spans, self._packed.flag, self._pieces
        is_lost = flag(f"lost {escapes}", pieces.is_lost if escapes else pieces.is_control)
        return self._count(
            f"unsaid {escapes}",
            [is_lost(1), 1 - spans.just_opened],
            [spans.just_opened, 1 - flag(f"has edge {escapes}", pieces.has_edge(escapes))(1)],
            [spans.just_opened, 1 - spans.is_live(*MARKS), flag("is cut", pieces.is_cut)(1)],
            [spans.has_tail, 1 - flag(f"has tail {escapes}", pieces.has_tail(escapes))(0)],
        )

    def _unclear(self) -> Linear:
        """Where it begins or ends, or what it stands for."""
        spans, feature, line_ends = self._spans, self._packed.feature, self._spans.ends(LINE)
        is_blank = feature("blank", str.isspace)
        courtesy = feature("courtesy", lambda text: text.strip().lower() in words("courtesy"))
        joined = feature("joins line's end", lambda x: "\n" in x and bool(x.strip().strip(STOPS)))
        pronoun = feature("pronoun", lambda text: text.strip() in words("pronoun"))
        return self._count(
            "unclear span",
            [line_ends, spans.is_one_word, pronoun(1)],
            [line_ends, spans.is_one_word, pronoun(2), spans.closing(1)],
            [spans.nests],
            [spans.just_opened, 1 - spans.is_live(*MARKS), is_blank(1), spans.gap(0)],
            [spans.is_live(LINE) - line_ends, spans.stop(1), spans.gap(0)],
            [spans.is_live(LINE) - line_ends, feature("just a colon", ":".__eq__)(1), spans.gap(0)],
            [spans.ends(LINE, REPLY), courtesy(1)],
            [spans.ends(LINE, REPLY), courtesy(2), spans.closing(1)],
            [line_ends, joined(0)],
        )

    def _of_names(self) -> Linear:
        """As in "Anna's", "St. Louis" and "Paris, France", or in the reply "Oslo for today"."""
        spans, feature = self._spans, self._packed.feature
        comma = feature("comma or point", lambda text: text in (",", "."))
        mark = feature("no apostrophe", lambda text: is_closing(text) and text not in "'’")
        return self._count(
            "no name",
            [spans.is_live(PROPER), feature("not of a name", _is_strange)(1)],
            [spans.is_live(PROPER), mark(1), 1 - spans.gap(0)],
            [spans.ends(PROPER), comma(1), self._unknown],
            [spans.is_live(REPLY), self._everyday(1), spans.gap(0)],
            [spans.is_live(REPLY), self._everyday(1), spans.closing(0), 1 - spans.gap(0)],
            [spans.ends(REPLY), spans.closing(1), 1 - spans.skips],
        )

    def _of_things(self) -> Linear:
        """As in the reply "the medicine is aspirin"."""
        spans, word = self._spans, self._packed.feature("of a sentence", _is_of_sentence)
        return self._count("no thing", [spans.is_live(REPLY), word(1), spans.gap(0)])

    def _of_word(self, pattern: str) -> Iterator[list[Linear]]:
        """As in "my login is not working", and in "11:30 pm"."""
        if any(patterns.matches(pattern, word) for word in words("everyday")):
            yield [self._spans.just_opened, self._everyday(1)]
        if patterns.is_clock(pattern):
            yield [self._packed.feature("am or pm", re.compile("(?i) [ap]m?").fullmatch)(0)]

    def _afterwards(self, found: list[Linear]) -> tuple[Linear, list[Linear], list[Linear]]:
        """A token later: whether the span went on; each text's end; and any before this token."""
        lexer, wiring, spans, user = self._lexer, self._wiring, self._spans, self._turns.user
        ends = [spans.ends(*MARKS, FRAME), spans.ends(PROPER), spans.ends(LINE, REPLY), *found]
        closed, named, is_last, *seen = wiring.look("text before", At(WINDOW), TRUE, ends, shift=1)
        key, goes_on, *moved = wiring.several("after text", 2 + len(found))
        bank = wiring.gates("after texts")
        bank.copy([1 - user], seen, moved)
        bank.when([1 - user], key)
        bank.when([1 - user, 1 - total(seen)], -key)
        joins = self._packed.feature("joins names", lambda text: text.strip() in words("joining"))
        bank.when(
            [
                closed,
                lexer.continues(0),
                1 - self._packed.feature("ends in space", _ends_in_space)(1),
            ],
            goes_on,
        )
        bank.when([named, joins(1), self._unknown], goes_on)
        bank.when(
            [named, self._packed.feature("just I", " I".__eq__)(1), lexer.continues(0)], goes_on
        )
        for token in lexer.vocabulary.before_answer[1:2]:  # the user may have typed the turn's end
            is_header = self._packed.flag("after turn", np.arange(lexer.vocabulary.size) == token)(
                0
            )
            bank.when([is_last, spans.is_last(1), 1 - is_header], goes_on)
        return goes_on, moved, self._turns.any_of("earlier text", key, moved)


def _is_thing(text: Wanted) -> bool:
    return text.is_short and text.is_prose


def _is_of_sentence(text: str) -> bool:
    return text == " I" or (text[0] == " " and text[1:] in words("sentence"))


def _ends_in_space(text: str) -> bool:
    return text[-1].isspace()


def _is_unknown(text: str) -> bool:
    return is_capital(text) and text.strip().casefold() not in words("everyday")


def _is_everyday(text: str) -> bool:
    return text[0] == " " and text[1:] in words("everyday") - words("joining") - {"the", "a"}


def _is_strange(text: str) -> bool:
    is_of_a_name = all(is_letter(c) or c in "-\ufffd" for c in text.strip())
    return not (is_of_a_name or is_closing(text))
