"""Mark the token after each label of a text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from graftcore.linear import ZERO, Linear
from graftcore.programs import NAME, Input
from graftlang import english
from graftrt.reading.phrases import SKIPS, asked_name
from graftrt.text.lexer import MAX_SHORT, WINDOW, Lexer, suffixes
from graftrt.text.spelling import Pattern
from graftrt.texts.pieces import MARKS, opened
from graftrt.texts.wanted import Wanted, words

PROPER, LINE, FRAME, REPLY = "name", "line", "frame", "reply"  # what a label opens
_SIGNS = ":", " =", "="
_VERBS = "'s", "’", " is", " was", " would", " sounds", " works"  # after these, "that" may be meant
_NAME_TOKENS = 3  # of the name for which a label has a star


@dataclass(frozen=True)
class _Label:
    pattern: Pattern
    yields: tuple[str, ...] = ()  # it does not count before one of these tokens
    follows_name: bool = False
    shuns_quotes: bool = False  # in `send "hi" to Bob`, the quotation is another input


def is_capital(text: str) -> bool:
    return text.lstrip(" ")[:1].isupper() and text != " I"


def closing_words(texts: Iterable[Wanted]) -> frozenset[str]:
    """The "to" of "add {} to"."""
    ends = (label.partition("{}")[2].split() for own in texts for label in own.item.labels)
    return frozenset(f" {end[0].casefold()}" for end in ends if end)


def _no_replies(text: Wanted) -> tuple[str, ...]:
    """A reply that begins with one of these is not all the text: "in Oslo", "lock the door"."""
    item = text.item
    verbs = sorted({verb for _, own in english.rows("verbs") for verb in own})
    openers = [*sorted(words("opening")), *verbs]
    no_names = [*sorted(words("everyday") - {"the"}), *verbs, *map(str.capitalize, openers)]
    sentences = [case for word in sorted(words("sentence")) for case in (word, word.capitalize())]
    refused = no_names * (item.pattern == NAME) + sentences * text.is_short
    return *SKIPS * item.is_optional, *dict.fromkeys(refused)


def _gaps(text: Wanted, kind: str, is_noun: bool) -> tuple[str, ...]:
    """What may stand between a label and its text."""
    gaps = [*_SIGNS, *[" #"] * text.is_word, *[" is"] * (is_noun or kind not in (LINE, FRAME))]
    gaps += [" that"] * (kind == LINE and not is_noun)
    return *gaps, *(f" {word}" for word in sorted(words("article")) if kind == FRAME)


class Labels:
    def __init__(self, lexer: Lexer, texts: Sequence[Wanted]) -> None:
        self._lexer, self._texts = lexer, texts
        found = {own: list(self._labels(own)) for own in texts}
        self.of = {
            own: self._flag(f"{own.use.program} {own.use.slot}", [label for _, label in labels])
            for own, labels in found.items()
        }
        self.opening = {
            kind: self._flag(kind, [x for own in found.values() for k, x in own if k == kind])
            for kind in (REPLY, PROPER, LINE, FRAME, "")
        }

    def withdrawal(self) -> Linear:
        """In a turn that is only "cancel", ends in "never mind", or objects to a question."""
        lexer, vocabulary = self._lexer, self._lexer.vocabulary
        header, end = self._pattern(vocabulary.between_turns[-2:]), vocabulary.before_answer[:1]
        phrases = (text + stop for text in sorted(words("withdrawing")) for stop in ("", ".", "!"))
        patterns = (
            header * (" " not in text) + own + self._pattern(end)
            for text in phrases
            for own in self._spelled([text])
        )
        # To other questions, "no" is an answer.
        refusals = (
            (self._asked(own.item) + reply + self._pattern(end))[1 - WINDOW :]
            for own in self._texts
            for reply in self._spelled(["no", "no."])
            if not (own.is_word or reply[0][0] == " ")
        )
        objections = (
            (self._asked(own.item) + reply)[1 - WINDOW :]
            for own in self._texts
            for reply in self._spelled(sorted(words("objecting")))
            if own.is_prose and reply[0][0] != " "
        )
        flag = lexer.wiring.channel("withdrawn")
        entries = dict.fromkeys([*patterns, *refusals, *objections], flag)
        lexer.recognise(entries, back=0, following=lambda _: [])
        return flag

    def _labels(self, text: Wanted) -> Iterator[tuple[str, _Label]]:
        """Each with what it opens by itself."""
        item, vocabulary = text.item, self._lexer.vocabulary
        usual = {NAME: PROPER, "": LINE}.get(item.pattern, "")
        yield "" if text.is_word else REPLY, _Label(self._asked(item), _no_replies(text))
        leads = ["it's", "it is"] * (text.is_short or (text.is_word and item.is_labelled))
        for lead in self._spelled(leads):
            yield usual, _Label((self._asked(item) + lead)[1 - WINDOW :])
        others = [x for x in self._texts if x != text and x.use.program == text.use.program]
        has_rival = usual == PROPER and any(other.takes_any_quote for other in others)
        theirs = tuple(label.casefold() for other in others for label in other.item.labels)
        for label in item.labels:
            start, is_frame, _ = label.partition("{}")
            follows_name, start = start.startswith("*"), start.removeprefix("*").strip()
            is_noun = start.casefold() == item.name.replace("_", " ").casefold()
            kind = FRAME if is_frame and usual == LINE else usual
            gaps = _gaps(text, kind, is_noun) * start[-1].isalnum()
            # "Ann that" is no label where "that says" follows, nor "because" in "because of".
            rests = (x.removeprefix(start) for x in item.labels if x.startswith(f"{start} "))
            yields = (*gaps, *(f" {x.split()[0]}" for x in rests if "{}" not in x))
            for pattern in self._spelled([start]):
                # "A message to Bob" is no message, and "message: to Bob" is.
                opens = "" if is_noun and kind == LINE else kind
                yield opens, _Label(pattern, yields, follows_name, has_rival and not is_noun)
                for gap in gaps:
                    if not any(own.endswith(start.casefold() + gap) for own in theirs):
                        longer = pattern + self._pattern(vocabulary.encode(gap))
                        yield kind, _Label(longer, _VERBS * (gap == " that"), follows_name)

    def _asked(self, item: Input) -> Pattern:
        vocabulary = self._lexer.vocabulary
        question = vocabulary.encode(f" {asked_name(item)}") + vocabulary.between_turns
        return self._pattern(question)[1 - WINDOW :]

    def _spelled(self, texts: Iterable[str]) -> list[Pattern]:
        cases = [case for text in texts for case in (text, text.lower(), text.capitalize())]
        spelled = self._lexer.vocabulary.encode_all([x + case for case in cases for x in ("", " ")])
        return [*dict.fromkeys(map(self._pattern, spelled))]

    def _pattern(self, tokens: Sequence[int]) -> Pattern:
        return tuple(self._lexer.vocabulary.classes[token] for token in tokens)

    def _flag(self, name: str, labels: Sequence[_Label]) -> Linear:
        """Where one label ends in another, the shorter stands for both."""
        lexer, flag = self._lexer, self._lexer.wiring.channel(f"after label {name}")
        kept: dict[Pattern, _Label] = {}
        for label in sorted(labels, key=lambda label: label.follows_name):
            kept.setdefault(label.pattern, label)
        plain = {pattern for pattern, label in kept.items() if not label.follows_name}
        options = [
            (label, conditions)
            for pattern, label in kept.items()
            if not any(suffixes(pattern, plain))
            for conditions in self._conditions(label)
        ]
        for label, conditions in options:
            lexer.bank.when(conditions, flag)
            # The name of "*:" may be the word of "message:".
            for other, more in options if label.follows_name else ():
                if other != label and other.pattern[-len(label.pattern) :] == label.pattern:
                    lexer.bank.when([*conditions, *more], -flag)
        return flag if kept else ZERO

    def _conditions(self, label: _Label) -> Iterator[list[Linear]]:
        lexer, pattern = self._lexer, label.pattern
        is_bounded = len(pattern) <= MAX_SHORT and not label.follows_name
        conditions = [*lexer.spelled(pattern, 1, is_bounded), *lexer.word_ends(pattern)]
        if label.yields:
            gaps = lexer.feature(
                f"one of {label.yields[:16]} {len(label.yields)}", label.yields.__contains__
            )
            conditions.append(1 - gaps(0))
        if label.shuns_quotes:
            quote = lexer.feature("quotation", lambda x: any(opened(x, k) for k in MARKS))
            conditions.append(1 - quote(0))
        for before in self._names(len(pattern)) if label.follows_name else [[]]:
            yield [*conditions, *before]

    def _names(self, skipped: int) -> Iterator[list[Linear]]:
        lexer = self._lexer
        starts = lexer.feature("starts name", lambda text: text[0] == " " and is_capital(text))
        for first in range(skipped + 1, min(skipped + 1 + _NAME_TOKENS, WINDOW)):
            yield [starts(first), *map(lexer.continues, range(skipped + 1, first))]
