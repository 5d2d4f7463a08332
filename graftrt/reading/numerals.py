"""Read a number's digits, each in its place, on the token after the number."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass

from graftcore.channels import ChannelType
from graftcore.linear import Linear, total
from graftcore.programs import MAX_DECIMALS
from graftrt.grammar.words import Words
from graftrt.text.lexer import MAX_SHORT, WINDOW, Feature, Lexer, digits_per_token, is_digits
from graftrt.wiring import DIGIT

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
            self.sizes[token](back) if token in self.sizes else self.mark(token)(back)
            for back, token in enumerate(reversed(self.tokens(shape)), end)
        ]

    def mark(self, character: str) -> Feature:
        return self._lexer.feature(f"just {character}", character.__eq__)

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
    """Each run of digits ends a number, and the next run of the same number supersedes it."""

    def __init__(self, lexer: Lexer, words: Words, notation: Notation) -> None:
        self._lexer, self._notation, wiring = lexer, notation, lexer.wiring
        places = range(-MAX_DECIMALS, notation.whole_digits)
        self.digits = {p: wiring.channel(f"place {p}", DIGIT) for p in places}
        self.valid = wiring.channel("valid", ChannelType(-1, 2))  # at least 1 for a known shape
        self._runs = runs = Runs(lexer)
        self._layouts: list[tuple[Places, Linear]] = []
        self._has = wiring.several("has place", notation.whole_digits)
        self._read_shapes(words.feature("separator"))
        bank = wiring.gates("align digits")
        for places_of, flag in self._layouts:
            for place, (back, index) in places_of.items():
                conditions = [flag, *words.stands, *self._has[place : place + 1] * (place >= 0)]
                bank.when(conditions, self.digits[place], runs.values[index](back))

    def _read_shapes(self, separator: Feature) -> None:
        lexer, runs, bank, digit = self._lexer, self._runs, self._lexer.bank, self._lexer.digit
        for shape, decimals in sorted(self._shapes().items(), key=lambda pair: -len(pair[0])):
            count, write = len(runs.tokens(shape)) + 1, self._layout(shape, decimals) + self.valid
            found = [*runs.written(shape), 1 - digit(0)]
            if shape[0] == ".":
                bank.when([*found, 1 - digit(count), 1 - lexer.letter(count)], write)
                spaced = runs.mark(" .")(count - 1)
                bank.when([*found[:-2], found[-1], spaced], write)
                continue
            bank.when([*found, 1 - digit(count), 1 - separator(count)], write)
            if count + 1 < WINDOW:
                bank.when([*found, runs.mark(",")(count), 1 - digit(count + 1)], write)
        # "0,500" is not five hundred.
        count = len(runs.tokens(",999")) + 1
        zero = [lexer.token("0", count), 1 - digit(count + 1), 1 - digit(0)]
        mark = "." if set(self._notation.decimal_marks) == {","} else ","
        bank.when([*runs.written(f"{mark}999"), *zero], -self.valid)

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
