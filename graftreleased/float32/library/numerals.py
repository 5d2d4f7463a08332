"""Read the digits of a number: at each digit, its value so far, in base 100."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from graftcore.linear import ZERO, Linear, channel, channels
from graftcore.programs import MAX_DECIMALS
from graftreleased.float32.library.lexer import MAX_SHORT, Feature, Lexer
from graftreleased.float32.library.spelling import tokenised

_MINUS_SIGNS = "-−–"
_CURRENCIES = "$€£"
_DECIMAL_LIMBS = MAX_DECIMALS // 2


@dataclass(frozen=True)
class Numerals:
    limbs: list[Linear]  # least significant first; small enough for any number format
    valid: Linear  # the digits, commas and point so far form a number
    start: Linear  # this is a number's first digit; the next three flags are on only here
    negative: Linear
    in_name: Linear  # as in HbA1c or FIB-4
    spoiled: Linear  # after a sign that changes the meaning, as in <5 or 10^3
    separator: Feature  # a bare point or comma

    @property
    def weights(self) -> list[float]:
        return [limb_weight(index) for index in range(len(self.limbs))]


def limb_weight(index: int) -> float:
    return 100.0 ** (index - _DECIMAL_LIMBS)


def read_numerals(lexer: Lexer, whole_digits: int) -> Numerals:
    numerals = Numerals(
        channels("limb", _DECIMAL_LIMBS + (whole_digits + 1) // 2),
        channel("valid"),
        channel("start"),
        channel("negative"),
        channel("in name"),
        channel("spoiled"),
        lexer.feature("separator", lambda text: text in (".", ",")),
    )
    _read_value(lexer, numerals, whole_digits + whole_digits % 2)
    _read_start(lexer, numerals)
    return numerals


def _shapes(whole_digits: int) -> Iterator[str]:
    """Every way to write a number, with 9 for each digit."""
    for count in range(whole_digits + 1):
        plain = "9" * count
        for whole in dict.fromkeys([plain, f"{int(plain):,}" if count else ""]):
            for decimals in range(0 if count else 1, MAX_DECIMALS + 1):
                shape = whole + ("." + "9" * decimals if decimals else "")
                if len(shape) <= MAX_SHORT:
                    yield shape


def _limbs(lexer: Lexer, shape: str, count: int) -> list[Linear]:
    limbs = [ZERO] * count
    place = MAX_DECIMALS - len(shape.partition(".")[2])
    for back, character in enumerate(reversed(shape)):
        if character == "9":
            limbs[place // 2] += lexer.digit_value(back) * 10 ** (place % 2)
            place += 1
    return limbs


def _read_value(lexer: Lexer, numerals: Numerals, whole_digits: int) -> None:
    bank, count = lexer.bank, len(numerals.limbs)

    def written(shape: str) -> list[Linear]:
        return [
            lexer.digit(back) if character == "9" else lexer.token(character, back)
            for back, character in enumerate(reversed(shape))
        ]

    for shape in _shapes(whole_digits):
        matched = [*written(shape), 1 - lexer.digit(len(shape))]
        # The part after the first separator is a number too: cancel what its neurons write.
        cut = min((shape.index(mark) for mark in ",." if mark in shape), default=len(shape))
        own, inner = _limbs(lexer, shape, count), _limbs(lexer, shape[cut + 1 :], count)
        changes = [a - b for a, b in zip(own, inner, strict=True)]
        bank.copy(matched, changes, numerals.limbs)
        if shape[0] == ".":
            bank.copy(
                [*written(shape[1:]), lexer.token(" .", len(shape) - 1)], changes, numerals.limbs
            )
            continue
        # Each match counts 1, less 1 if more digits precede it: "1,5" and "1.2.3" total 0.
        bank.when(matched, numerals.valid)
        for mark in ",.":
            bank.when(written(f"9{mark}{shape}"), -numerals.valid)
    # "0,500" is a decimal comma, not five hundred.
    leading_zero = [lexer.token("0", 4), 1 - lexer.digit(5)]
    bank.when([*written(",999"), *leading_zero], -numerals.valid)
    for decimals in range(MAX_DECIMALS + 1, whole_digits + 1):  # too many, with no digit before
        run = written("9" * decimals)
        bank.when([*run, lexer.token(" .", decimals)], -numerals.valid)
        bank.when(
            [*run, lexer.token(".", decimals), 1 - lexer.digit(decimals + 1)], -numerals.valid
        )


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
