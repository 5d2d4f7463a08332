"""What may stand before, between and after the numbers of an expression, and round it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product

from graftio.models.vocabulary import Tokens, Vocabulary
from graftlang.calculations import Operator
from graftrt.text.spelling import Pattern

MAX_BRACKETS = 2  # in a row, as in "(2 * (-3)) + 4"
BLANK = ""  # the class of spaces
_SYMBOLS = {
    Operator.PLUS: ("+",),
    Operator.MINUS: ("-", "−"),
    Operator.TIMES: ("*", "x", "×"),
    Operator.OVER: ("/", "÷"),
}
_WORDS = {
    Operator.PLUS: (" plus",),
    Operator.MINUS: (" minus",),
    Operator.TIMES: (" times", " multiplied by"),
    Operator.OVER: (" over", " divided by"),
    Operator.PERCENT_OF: ("% of", " % of", " percent of", " per cent of"),
}
_SIGNS = {"": False, "+": False, "-": True, "−": True, "minus ": True, "negative ": True}
_ALIKE = str.maketrans("−×÷", "-*/")
_MATHEMATICS = re.compile(r"[-+*/^%()]+\.?")
_LAST_BRACKETS = re.compile(r"(\)+)[?.,:=\s]+")
_WORD = re.compile(r"[^\W\d]+(?:['’][^\W\d]+)?")
_PUNCTUATION = re.compile(r"[?.,:=\s]+")
# None of these changes a value, as "half", "squared" or "million" would. The list is model-written.
_HARMLESS = """what what's what’s whats is does do how much about calculate compute evaluate solve
    work out find tell give me please pls can could would will you the this result answer value
    equal equals to make makes come comes exactly hi hello hey thanks thank ok okay and so now then
    for quick question""".split()


@dataclass(frozen=True)
class Joint:
    """In the order in which they are written."""

    closes: int = 0
    operator: Operator = Operator.NONE
    opens: int = 0
    is_negative: bool = False


class Joints:
    """Tokens have classes of their own here, since those of the lexer take "**" for "*"."""

    def __init__(self, vocabulary: Vocabulary, phrases: Iterable[str]) -> None:
        """The words of `phrases` may also stand round an expression."""
        self._vocabulary, texts = vocabulary, vocabulary.texts
        self.classes = [_class_of(token, text) for token, text in enumerate(texts)]
        self.between = self._patterns(_between())
        self.before = self._patterns(_before())
        self.after = {own: "".join(own).count(")") for own in _after()}
        self.tested = sorted({*sum([*self.between, *self.before, *self.after], ())})
        known = set(self.tested)
        self.is_joint = [k in known or bool(_MATHEMATICS.fullmatch(k)) for k in self.classes]
        words = [*_HARMLESS, *(word for phrase in phrases for word in _WORD.findall(phrase))]
        forms = [lead + word for word in words for lead in ("", " ")]
        spellings = vocabulary.encode_all([*forms, *map(str.lower, forms), *map(str.title, forms)])
        # In capitals most words fall into letters, of which "K" and "M" are not harmless.
        spellings += [own for own in vocabulary.encode_all([*map(str.upper, forms)]) if not own[1:]]
        markers = vocabulary.markers
        template = sum([*markers.user, *markers.answer, vocabulary.before_answer], (markers.end,))
        # Where a template has a joint of its own, as in "[/INST]": that, and its two neighbours.
        self.in_template = {
            tuple(vocabulary.classes[token] for token in own[end - 3 : end])
            for own in (vocabulary.before_answer, vocabulary.between_turns)
            for end in range(3, len(own) + 1)
            if self.is_joint[own[end - 2]] > self.is_joint[own[end - 1]]
            and self.classes[own[end - 2]]
        }
        self.words: list[Tokens] = [
            *(own for own in spellings if not any(self.is_joint[token] for token in own)),
            *((token,) for token in template),
            *((token,) for token, text in enumerate(texts) if _PUNCTUATION.fullmatch(text)),
        ]

    def _patterns(self, spellings: Iterable[tuple[str, Joint]]) -> dict[Pattern, Joint]:
        joints = dict(spellings)
        encoded = self._vocabulary.encode_all([*joints])
        patterns = (tuple(self.classes[token] for token in own) for own in encoded)
        return dict(zip(patterns, joints.values(), strict=True))


def _class_of(token: int, text: str) -> str:
    if not text or "\ufffd" in text:
        return f"token {token}"
    core = text.strip(" ").casefold().translate(_ALIKE)
    if found := _LAST_BRACKETS.fullmatch(core):
        return f"{found[1]}."
    return {"x": "*"}.get(core, core)


def _starts() -> Iterator[tuple[str, int, bool]]:
    """Of a number: its brackets and its sign."""
    for opens, (sign, is_negative) in product(range(MAX_BRACKETS + 1), _SIGNS.items()):
        if not (opens and sign.endswith(" ")):
            yield "(" * opens + sign, opens, is_negative
    yield "( ", 1, False
    yield "( -", 1, True


def _ends() -> list[tuple[str, int]]:
    return [*((")" * count, count) for count in range(MAX_BRACKETS + 1)), (" )", 1)]


def _between() -> Iterator[tuple[str, Joint]]:
    spellings = [(f"{word} ", operator) for operator, own in _WORDS.items() for word in own]
    spellings += [
        (left + symbol + right, operator)
        for operator, own in _SYMBOLS.items()
        for symbol, left, right in product(own, ("", " "), ("", " "))
    ]
    for (end, closes), (text, operator) in product(_ends(), spellings):
        for start, opens, is_negative in _starts():
            yield end + text + start, Joint(closes, operator, opens, is_negative)


def _before() -> Iterator[tuple[str, Joint]]:
    for lead, (start, opens, is_negative) in product(("", " ", "  ", "   ", " of "), _starts()):
        yield lead + start, Joint(opens=opens, is_negative=is_negative)


def _after() -> Iterator[Pattern]:
    """In classes. The last bracket may share its token with a full stop or the like."""
    for *first, last in ((")",), ("))",), (")", ")")):
        yield from ((*first, last), (*first, last, BLANK), (*first, f"{last}."))
        yield (*first, f"{last}.", BLANK)
    yield (BLANK,)
