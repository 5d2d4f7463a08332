"""Read the digits of a number: at each token of it, its digits so far, each in its place."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from graftcore.channels import ChannelType
from graftcore.errors import GraftError
from graftcore.linear import ZERO, Linear, total
from graftcore.programs import MAX_DECIMALS
from graftio.models.vocabulary import Vocabulary
from graftrt.text.lexer import MAX_SHORT, Feature, Lexer, is_digits
from graftrt.text.spelling import tokenised
from graftrt.wiring import DIGIT

_MINUS_SIGNS = "-−–"
_CURRENCIES = "$€£"
_GROUP = 3

Places = dict[int, tuple[int, int]]  # power of ten: (tokens back, digits from that token's end)


@dataclass(frozen=True)
class Numerals:
    digits: dict[int, Linear]  # by power of ten; these come a layer after the rest
    valid: Linear  # the digits, commas and point so far form a number
    start: Linear  # this is a number's first digit; the next three flags are on only here
    negative: Linear
    in_name: Linear  # as in HbA1c or FIB-4
    spoiled: Linear  # after a sign that changes the meaning, as in <5 or 10^3
    separator: Feature  # a bare point or comma


def read_numerals(lexer: Lexer, whole_digits: int) -> Numerals:
    wiring = lexer.wiring
    numerals = Numerals(
        {p: wiring.channel(f"place {p}", DIGIT) for p in range(-MAX_DECIMALS, whole_digits)},
        wiring.channel("valid", ChannelType(-2, 1)),
        wiring.channel("start"),
        wiring.channel("negative"),
        wiring.channel("in name"),
        wiring.channel("spoiled", ChannelType(0, 2)),
        lexer.feature("separator", lambda text: text in (".", ",")),
    )
    _Shapes(lexer, whole_digits).read(numerals)
    _read_start(lexer, numerals)
    return numerals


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


class _Shapes:
    """A shape is a way to write a number, with 9 for each digit."""

    def __init__(self, lexer: Lexer, whole_digits: int) -> None:
        self._lexer, self._whole_digits = lexer, whole_digits
        self._group = digits_per_token(lexer.vocabulary)
        self._values = [self._digit_value(index) for index in range(self._group)]
        self._runs = {"9" * size: self._run(size) for size in range(1, self._group + 1)}
        self._layouts: list[tuple[Places, Linear]] = []
        self._has = lexer.wiring.several("has place", whole_digits)

    def read(self, numerals: Numerals) -> None:
        lexer, bank = self._lexer, self._lexer.bank
        marks = {shape: self._marks(shape) for shape in sorted(self._all(), key=len, reverse=True)}
        for shape, own in marks.items():
            count = len(self._tokens(shape))
            matched = [*self._written(shape), 1 - lexer.digit(count)]
            # The part after the first separator is a number too: cancel what its neuron writes.
            change = own - marks.get("".join(re.split("[,.]", shape, maxsplit=1)[1:]), ZERO)
            if shape[0] == ".":
                bank.when(matched, change)
                bank.when([*self._written(shape[1:]), lexer.token(" .", count - 1)], change)
                continue
            # Each match counts 1, less 1 if more digits precede it: "1,5" and "1.2.3" total 0.
            bank.when(matched, change + numerals.valid)
            after = [*self._written(shape), numerals.separator(count), lexer.digit(count + 1)]
            bank.when(after, -numerals.valid)
        # "0,500" is a decimal comma, not five hundred.
        count = len(self._tokens(",999"))
        leading_zero = [lexer.token("0", count), 1 - lexer.digit(count + 1)]
        bank.when([*self._written(",999"), *leading_zero], -numerals.valid)
        for decimals in range(MAX_DECIMALS + 1, self._whole_digits + 1):  # with no digit before
            run, count = self._written("9" * decimals), len(self._tokens("9" * decimals))
            bank.when([*run, lexer.token(" .", count)], -numerals.valid)
            bank.when([*run, lexer.token(".", count), 1 - lexer.digit(count + 1)], -numerals.valid)

        align = lexer.wiring.gates("align digits")
        for places, flag in self._layouts:
            for place, (back, index) in places.items():
                conditions = [flag, self._has[place]] if place >= 0 else [flag]
                align.when(conditions, numerals.digits[place], self._values[index](back))

    def _all(self) -> Iterator[str]:
        for count in range(self._whole_digits + 1):
            plain = "9" * count
            for whole in dict.fromkeys([plain, f"{int(plain):,}" if count else ""]):
                for decimals in range(0 if count else 1, MAX_DECIMALS + 1):
                    shape = whole + ("." + "9" * decimals if decimals else "")
                    if len(shape) <= MAX_SHORT:
                        yield shape

    def _marks(self, shape: str) -> Linear:
        """Where its digits stand, which longer shapes may share, and how many are whole."""
        lowest, tokens = -len(shape.partition(".")[2]), reversed(self._tokens(shape))
        spots = [(back, i) for back, t in enumerate(tokens) if t[0] == "9" for i in range(len(t))]
        places = dict(enumerate(spots, lowest))
        fitting = (f for p, f in self._layouts if min(p) == lowest and places.items() <= p.items())
        if (flag := next(fitting, None)) is None:
            flag = self._lexer.wiring.channel(f"layout {shape}")
            self._layouts.append((places, flag))
        return flag + total(self._has[: max(places) + 1])

    def _tokens(self, shape: str) -> list[str]:
        return re.findall(rf"9{{1,{self._group}}}|[,.]", shape)

    def _written(self, shape: str) -> list[Linear]:
        return [
            self._runs[token](back) if token in self._runs else self._lexer.token(token, back)
            for back, token in enumerate(reversed(self._tokens(shape)))
        ]

    def _run(self, size: int) -> Feature:
        if self._group == 1:
            return self._lexer.digit
        return self._lexer.feature(f"{size} digits", lambda t: is_digits(t) and len(t) == size)

    def _digit_value(self, index: int) -> Feature:
        def value(text: str) -> int:
            return int(text) // 10**index % 10 if is_digits(text) else 0

        return self._lexer.feature(f"value {index}", value, DIGIT)


def _read_start(lexer: Lexer, numerals: Numerals) -> None:
    bank, digit, letter = lexer.bank, lexer.digit, lexer.letter
    split_minus = len(lexer.vocabulary.encode("−")) > 1

    def spoils(text: str) -> bool:
        stray_point = text.endswith(".") and text not in (".", " .")
        return stray_point or text[-1] in "<>≤≥^±" or (split_minus and "\ufffd" in text)

    minus = lexer.feature("minus", lambda text: text.rstrip(_CURRENCIES)[-1:] in [*_MINUS_SIGNS])
    hyphen = lexer.feature("hyphen", lambda text: text in [*_MINUS_SIGNS])
    bridge = lexer.feature("bridge", lambda text: text in [".", *_CURRENCIES])
    spoiler = lexer.feature("spoiler", spoils)
    bank.when([digit(0), 1 - digit(1)], numerals.start)
    bank.when([digit(0), numerals.separator(1), digit(2)], -numerals.start)
    bank.when([digit(0), minus(1)], numerals.negative)
    bank.when([digit(0), bridge(1), minus(2)], numerals.negative)
    words = tokenised(lexer.vocabulary, ["minus ", "Minus ", "negative ", "Negative "])
    lexer.recognise(dict.fromkeys(words, numerals.negative), following=lambda _: [digit(0)])
    bank.when([digit(0), hyphen(1), digit(2)], -numerals.negative)
    bank.when([digit(0), hyphen(1), letter(2)], numerals.in_name - numerals.negative)
    bank.when([digit(0), letter(1)], numerals.in_name)
    bank.when([digit(0), spoiler(1)], numerals.spoiled)
    bank.when([digit(0), lexer.token(".", 1), letter(2)], numerals.spoiled)
