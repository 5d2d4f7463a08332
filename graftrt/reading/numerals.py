"""Read a number's digits, each in its place, on the token after the number."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

from graftcore.channels import ChannelType, signed
from graftcore.errors import GraftError
from graftcore.linear import Linear, total
from graftcore.programs import MAX_DECIMALS
from graftio.models.vocabulary import Vocabulary
from graftrt.reading.words import NUMBERS
from graftrt.text.lexer import MAX_SHORT, WINDOW, Feature, Lexer, is_digits
from graftrt.wiring import DIGIT

_GROUP = 3
_SWAPPED = str.maketrans(",.", ".,")

Spot = tuple[int, int]  # tokens back, and digits from that token's end
Places = dict[int, Spot]  # by power of ten


@dataclass(frozen=True)
class Notation:
    """The ways to write a number that a link reads."""

    whole_digits: int
    decimal_marks: Collection[str]  # of its programs. They settle "1,150" and "1.150".


class Runs:
    """Digits as the tokenizer groups them. A shape is a way to write them, with 9 for each."""

    def __init__(self, lexer: Lexer) -> None:
        self._lexer, self.group = lexer, digits_per_token(lexer.vocabulary)
        self.values = [self._digit_value(index) for index in range(self.group)]  # from the end
        self.sizes = {"9" * size: self._run(size) for size in range(1, self.group + 1)}

    def tokens(self, shape: str) -> list[str]:
        return re.findall(rf"9{{1,{self.group}}}|[,.]", shape)

    def written(self, shape: str, end: int = 1) -> list[Linear]:
        """The conditions for a shape whose last token is `end` back."""
        return [
            self.sizes[token](back) if token in self.sizes else self._lexer.token(token, back)
            for back, token in enumerate(reversed(self.tokens(shape)), end)
        ]

    def spots(self, shape: str, end: int = 1) -> list[Spot]:
        """Of its digits, lowest first."""
        tokens = enumerate(reversed(self.tokens(shape)), end)
        return [(back, i) for back, token in tokens if token[0] == "9" for i in range(len(token))]

    def _run(self, size: int) -> Feature:
        if self.group == 1:
            return self._lexer.digit
        return self._lexer.feature(f"{size} digits", lambda t: is_digits(t) and len(t) == size)

    def _digit_value(self, index: int) -> Feature:
        def value(text: str) -> int:
            return int(text) // 10**index % 10 if is_digits(text) else 0

        return self._lexer.feature(f"value {index}", value, DIGIT)


class Numerals:
    def __init__(self, lexer: Lexer, notation: Notation) -> None:
        self._lexer, self._notation, wiring = lexer, notation, lexer.wiring
        places = range(-MAX_DECIMALS, notation.whole_digits)
        self.digits = {p: wiring.channel(f"place {p}", DIGIT) for p in places}  # a layer later
        self.end = wiring.channel("number end")  # a run of digits or a word for a number
        self.valid = wiring.channel("valid", signed(1))  # the run completes a number
        self.start = wiring.channel("start")  # this token is a number's first
        self.separator = lexer.feature("separator", lambda text: text in (".", ",", " ."))
        self._runs = Runs(lexer)
        self._values = self._runs.values
        self._layouts: list[tuple[Places, Linear]] = []
        self._has = wiring.several("has place", notation.whole_digits)
        digit, bank = lexer.digit, lexer.bank
        bank.when([digit(1), 1 - digit(0)], self.end)
        bank.when([digit(0), 1 - digit(1)], self.start)
        bank.when([digit(0), self.separator(1), digit(2)], -self.start)
        # Conditions under which the token before this one is inside a number, not after it.
        self.carries_on = [[digit(2), self.separator(1), digit(0)]]
        self._align = wiring.gates("align digits")
        self._read_shapes()
        self.word: Feature = self._read_words()
        for places_of, flag in self._layouts:
            for place, (back, index) in places_of.items():
                conditions = [flag, self.end, *self._has[place : place + 1] * (place >= 0)]
                self._align.when(conditions, self.digits[place], self._values[index](back))

    def numeric(self, back: int) -> Linear:
        return self._lexer.digit(back) + self.word(back)

    def single(self, back: int) -> Linear:
        """That token is one digit."""
        return self._runs.sizes["9"](back)

    def year(self) -> tuple[int, list[Linear]]:
        """The length in tokens, and the conditions, for four digits before this token."""
        return len(self._runs.tokens("9999")), [
            *self._runs.written("9999"),
            1 - self._lexer.digit(0),
        ]

    def short_numbers(self) -> Iterator[tuple[int, list[Linear]]]:
        """The length in tokens, and the conditions, for one or two digits before this token."""
        for shape in ("9", "99"):
            yield (
                len(self._runs.tokens(shape)),
                [*self._runs.written(shape), 1 - self._lexer.digit(0)],
            )

    @cached_property
    def short_value(self) -> Linear:
        """Of such a number, with no noise, and with no more than two tens."""
        value, bank = (
            self._lexer.wiring.channel("short value", ChannelType(0, 29)),
            self._lexer.bank,
        )
        tens = self._values[1](1) if self._values[1:] else self._values[0](2)
        bank.staircase(self._values[0](1), 0, [value * n for n in range(10)])
        bank.staircase(tens, 0, [value * n for n in (0, 10, 20)])
        return value

    def _read_shapes(self) -> None:
        lexer, bank, digit = self._lexer, self._lexer.bank, self._lexer.digit
        for shape, decimals in sorted(self._shapes().items(), key=lambda pair: -len(pair[0])):
            count, write = (
                len(self._runs.tokens(shape)) + 1,
                self._layout(shape, decimals) + self.valid,
            )
            found = [*self._runs.written(shape), 1 - digit(0)]
            if shape[0] == ".":
                bank.when([*found, 1 - digit(count)], write)
                bank.when([*found[:-2], found[-1], lexer.token(" .", count - 1)], write)
                continue
            bank.when([*found, 1 - digit(count), 1 - self.separator(count)], write)
            if count + 1 < WINDOW:
                bank.when([*found, lexer.token(",", count), 1 - digit(count + 1)], write)
        # "0,500" is not five hundred.
        count = len(self._runs.tokens(",999")) + 1
        zero = [lexer.token("0", count), 1 - digit(count + 1), 1 - digit(0)]
        mark = "." if set(self._notation.decimal_marks) == {","} else ","
        bank.when([*self._runs.written(f"{mark}999"), *zero], -self.valid)

    def _shapes(self) -> dict[str, int]:
        """With how many decimals each has."""
        notation, pointed = self._notation, {}
        for count in range(notation.whole_digits + 1):
            plain = "9" * count
            for whole in dict.fromkeys([plain, f"{int(plain):,}" if count else ""]):
                for decimals in range(0 if count else 1, MAX_DECIMALS + 1):
                    pointed[whole + ("." + "9" * decimals if decimals else "")] = decimals
        swapped = {s.translate(_SWAPPED): d for s, d in pointed.items() if s[0] != "."}
        own, other = (swapped, pointed) if "," in notation.decimal_marks else (pointed, swapped)
        shapes = {s: d for s, d in other.items() if d <= 2} | own
        if len(set(notation.decimal_marks)) > 1:
            shapes = {s: d for s, d in (other | own).items() if other.get(s, d) == d}
        return {shape: decimals for shape, decimals in shapes.items() if len(shape) <= MAX_SHORT}

    def _layout(self, shape: str, decimals: int) -> Linear:
        """Where its digits stand, which longer shapes may share, and how many are whole."""
        places = dict(enumerate(self._runs.spots(shape), -decimals))
        fitting = (
            f for p, f in self._layouts if min(p) == -decimals and places.items() <= p.items()
        )
        if (flag := next(fitting, None)) is None:
            flag = self._lexer.wiring.channel(f"layout {shape}")
            self._layouts.append((places, flag))
        return flag + total(self._has[: max(places) + 1])

    def _read_words(self) -> Feature:
        """Up to ninety-nine, and "half", where each word is one token."""
        lexer, bank, numbers = self._lexer, self._lexer.bank, NUMBERS

        def value(text: str) -> int:
            return numbers.get(text.strip().casefold(), -1)

        def feature(name: str, low: int, high: int) -> Feature:
            return lexer.feature(name, lambda text: low <= value(text) <= high)

        half = lexer.feature("half", lambda text: text.strip().casefold() == "half")
        whole, small, round_ = (
            feature("spelled", 0, 99),
            feature("small", 1, 9),
            feature("round", 20, 99),
        )
        ones = lexer.feature("ones", lambda text: max(value(text), 0) % 10, DIGIT)
        tens = lexer.feature("tens", lambda text: max(value(text), 0) // 10, DIGIT)
        # The end of a word for a larger number, which is not read: "Seventy", "hundred".
        stub = lexer.feature(
            "stub", lambda t: t == " hundred" or (t[0] != " " and t[-1] in "yY" and value(t) < 0)
        )
        spaced = lexer.feature("spaced", lambda text: text[0] == " ")
        is_word = lexer.wiring.channel("in words")
        goes_on = lexer.continues(0)
        for alone in ([spaced(1)], [1 - spaced(1), 1 - lexer.letter(2)]):
            bank.when([whole(1), *alone, 1 - goes_on], self.end + self.valid + is_word)
        bank.when([half(1), 1 - goes_on], self.end + self.valid + is_word)
        bank.when([whole(0) + half(0)], self.start)
        self._align.when([is_word], self.digits[0], ones(1))
        self._align.when([is_word], self.digits[1], tens(1))
        self._align.when([is_word, half(1)], 5 * self.digits[-1])
        for gap in (0, 1):
            joined = lexer.wiring.channel(f"in two words:{gap}")
            bank.when([small(0), round_(1 + gap), *[lexer.token("-", 1)] * gap], -self.start)
            hyphen = [lexer.token("-", 2)] * gap
            bank.when([small(1), round_(2 + gap), *hyphen, 1 - goes_on], joined)
            bank.when([whole(1), stub(2 + gap), *hyphen, 1 - goes_on], -self.valid)
            self._align.when([is_word, joined], self.digits[1], tens(2 + gap))
        bank.when([whole(1), lexer.token(" and", 2), stub(3), 1 - goes_on], -self.valid)
        # "and a half" and "below zero" change the number before them, and are none themselves.
        for tail in (
            [half(1), lexer.token(" a", 2), lexer.token(" and", 3)],
            [lexer.token(" zero", 1), whole(1), lexer.token(" below", 2)],
        ):
            bank.when([*tail, 1 - goes_on], -self.end - self.valid - is_word)
        bank.when([lexer.token(" zero", 0), whole(0), lexer.token(" below", 1)], -self.start)
        self.carries_on += [[round_(2), small(1)], [round_(2), lexer.token("-", 1), small(0)]]
        return lambda back: whole(back) + half(back)


def digits_per_token(vocabulary: Vocabulary) -> int:
    """One, or three from the left as in Llama 3."""
    numeric = [text for text in vocabulary.texts if re.search("[0-9]", text)]
    longest = max(map(len, numeric))
    strange = next((text for text in numeric if not is_digits(text) or len(text) > _GROUP), None)
    if strange:
        raise GraftError(
            f"the tokenizer of {vocabulary.name} has the token {strange!r}, and formulas read "
            "digits that stand alone or in groups of three",
            fix="use a model such as smollm2, qwen3 or Llama 3",
        )
    if longest > 1:
        split = (n for n in range(1000) if len(vocabulary.encode(f" {n:03}")) != 2)
        if (number := next(split, None)) is not None:
            raise GraftError(
                f"the tokenizer of {vocabulary.name} groups digits, but not those of {number:03}",
                fix="use a model such as smollm2, qwen3 or Llama 3",
            )
    return _GROUP if longest > 1 else 1
