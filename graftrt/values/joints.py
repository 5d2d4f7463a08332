"""What may stand before, between and after the numbers of an expression, and round it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, product

from graftio.models.vocabulary import Tokens, Vocabulary
from graftlang.calculations import Operator
from graftrt.text.lexer import MAX_SHORT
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
_NO_WORD = re.compile(r"[?.,:=\s]+|[0-9]+")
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
        markers = vocabulary.markers
        template = [*markers.user, *markers.answer, vocabulary.before_answer, (markers.end,)]
        operators = [*chain(*_WORDS.values()), *_SIGNS]
        words = _spelled(vocabulary, [*_HARMLESS, *phrases, *operators])
        words += _spelled(vocabulary, ["".join(texts[t] or " " for t in own) for own in template])
        whole = {*chain(*template), *(own[0] for own in words if not own[1:])}
        self.is_known = [
            is_joint or token in whole or bool(_NO_WORD.fullmatch(text))
            for token, (text, is_joint) in enumerate(zip(texts, self.is_joint, strict=True))
        ]
        # The rest are in the lexer's classes.
        patterns = (tuple(vocabulary.classes[token] for token in own) for own in words)
        self.long_words = sorted({own for own in patterns if 1 < len(own) <= MAX_SHORT})
        # Where a template has a joint of its own, as in "[/INST]": that, and its two neighbours.
        self.in_template = sorted(
            {
                tuple(vocabulary.classes[token] for token in three)
                for own in (vocabulary.before_answer, vocabulary.between_turns)
                for three in zip(own, own[1:], own[2:], strict=False)
                if self.is_joint[three[1]] > self.is_joint[three[2]] and self.classes[three[1]]
            }
        )

    def _patterns(self, spellings: Iterable[tuple[str, Joint]]) -> dict[Pattern, Joint]:
        joints = dict(spellings)
        encoded = self._vocabulary.encode_all([*joints])
        patterns = (tuple(self.classes[token] for token in own) for own in encoded)
        pairs = zip(patterns, joints.values(), strict=True)
        return {pattern: joint for pattern, joint in pairs if len(pattern) <= MAX_SHORT}


def _spelled(vocabulary: Vocabulary, texts: Iterable[str]) -> list[Tokens]:
    """Each of their words, in the usual letter cases."""
    words = [word for text in texts for word in _WORD.findall(text)]
    forms = [
        form for word in words for form in (word, word.lower(), word.capitalize(), word.upper())
    ]
    return vocabulary.encode_all([lead + form for form in forms for lead in ("", " ")])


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
