"""An input of `type: expression`: how it is held as one whole number, and what it comes to."""

from __future__ import annotations

import math
import random
import re
from dataclasses import dataclass, replace
from enum import IntEnum
from fractions import Fraction

from graftcore.programs import Kind, Program, whole_inputs

MAX_DIGITS = 9  # of each number, with the 0 of "0.5"
NUMBERS = 3
LARGEST = 10.0**27 - 10.0**18  # of a result
KEPT_DECIMALS = 12  # of a result that a formula goes on with
# Lowest first, the held digits are the brackets, two operators, and then each number's.
BRACKETS, FIRST, SECOND = range(3)
DECIMALS, NEGATIVE = MAX_DIGITS, MAX_DIGITS + 1  # within those of a number
_EACH = MAX_DIGITS + 2
LENGTH = 3 + NUMBERS * _EACH


class Operator(IntEnum):
    NONE = 0  # there is no third number
    PLUS = 1
    MINUS = 2
    TIMES = 3
    OVER = 4
    PERCENT_OF = 5


class Brackets(IntEnum):
    NONE = 0
    LEFT = 1
    RIGHT = 2


SIGNS = dict(zip(list(Operator)[1:], (" + ", " - ", " * ", " / ", "% of "), strict=True))
_OPERATOR = re.compile(
    r"[-+*/^x×÷−%()]+|plus|minus|times|over|(multiplied|divided)( by)?|(%|per ?cent)( of)?", re.I
)
_BINDING = dict(zip(Operator, (0, 1, 1, 2, 2, 3), strict=True))


def places_of(number: int) -> slice:
    """Of the held digits."""
    return slice(3 + number * _EACH, 3 + (number + 1) * _EACH)


def is_operator(phrase: str) -> bool:
    """Such a phrase of a scope is found inside an expression, and never stands beside one."""
    return bool(_OPERATOR.fullmatch(phrase))


def asking_phrases(program: Program) -> tuple[str, ...]:
    """Those of its scope that are no part of its input."""
    phrases = program.scope.phrases
    if whole_inputs(program.inputs, Kind.EXPRESSION):
        return tuple(phrase for phrase in phrases if not is_operator(phrase))
    return phrases


def questions(program: Program) -> tuple[str, ...]:
    """Texts in its scope, to which its inputs can be added."""
    return replace(program.scope, phrases=asking_phrases(program)).questions


def starts_right(first: Operator, second: Operator, brackets: Brackets) -> bool:
    """Whether the second operator is applied first."""
    return brackets is Brackets.RIGHT if brackets else _BINDING[second] > _BINDING[first]


@dataclass(frozen=True)
class Calculation:
    numbers: tuple[str, ...]  # two or three, such as "-12.50"
    first: Operator
    second: Operator = Operator.NONE
    brackets: Brackets = Brackets.NONE

    @staticmethod
    def of(held: Fraction | int) -> Calculation:
        digits = [int(held // 10**place % 10) for place in range(LENGTH)]
        numbers = []
        for own in (digits[places_of(n)] for n in range(2 + bool(digits[SECOND]))):
            text, point = "".join(map(str, own[:MAX_DIGITS][::-1])), MAX_DIGITS - own[DECIMALS]
            numbers.append(f"{'-' * own[NEGATIVE]}{int(text[:point])}.{text[point:]}".rstrip("."))
        first, second = Operator(digits[FIRST]), Operator(digits[SECOND])
        return Calculation(tuple(numbers), first, second, Brackets(digits[BRACKETS]))

    @property
    def held(self) -> int:
        held = self.brackets * 10**BRACKETS + self.first * 10**FIRST + self.second * 10**SECOND
        for index, text in enumerate(self.numbers):
            whole, _, decimals = text.lstrip("-").partition(".")
            own = int(whole + decimals) + len(decimals) * 10**DECIMALS
            held += (own + text.startswith("-") * 10**NEGATIVE) * 10 ** places_of(index).start
        return int(held)

    @property
    def value(self) -> Fraction | None:
        """None if it divides by zero."""
        a, b, *rest = map(Fraction, self.numbers)
        try:
            if rest and starts_right(self.first, self.second, self.brackets):
                return _applied(self.first, a, _applied(self.second, b, *rest))
            left = _applied(self.first, a, b)
            return _applied(self.second, left, *rest) if rest else left
        except ZeroDivisionError:
            return None

    def __str__(self) -> str:
        a, b, *rest = self.numbers
        if self.brackets is Brackets.LEFT:
            a, b = f"({a}", f"{b})"
        elif self.brackets is Brackets.RIGHT:
            b, rest = f"({b}", [f"{rest[0]})"]
        return f"{a}{SIGNS[self.first]}{b}" + "".join(SIGNS[self.second] + c for c in rest)


def _applied(operator: Operator, a: Fraction, b: Fraction) -> Fraction:
    if operator in (Operator.PLUS, Operator.MINUS):
        return a + b if operator is Operator.PLUS else a - b
    return (
        a / b if operator is Operator.OVER else a * b / (1 if operator is Operator.TIMES else 100)
    )


def result(held: Fraction, decimals: Fraction) -> Fraction:
    """Cut off after `decimals`, with a 5 in the place of whatever follows. 0 if it has no value.

    So it compares with shorter numbers, and rounds to fewer decimals, as the true value does.
    """
    scale = 10 ** int(decimals)
    units = (Calculation.of(held).value or Fraction(0)) * scale
    return Fraction(math.floor(units) + math.ceil(units), 2 * scale)


def drawn(rng: random.Random) -> Calculation:
    def number() -> str:
        count = rng.randint(1, MAX_DIGITS)
        decimals = rng.choice([0, rng.randrange(count)])
        whole = rng.randrange(10 ** (count - decimals))
        rest = "".join(rng.choices("0123456789", k=decimals))
        return f"{'-' * (rng.random() < 0.25)}{whole}.{rest}".rstrip(".")

    first, second = rng.choice([*SIGNS]), rng.choice([*Operator])
    brackets = rng.choice([*Brackets]) if second else Brackets.NONE
    return Calculation(tuple(number() for _ in range(2 + bool(second))), first, second, brackets)


_MOST, _LEAST = "9" * MAX_DIGITS, f"0.{1:0{MAX_DIGITS - 1}}"
HARD = (
    Calculation(("-1", "2000000"), Operator.OVER),
    Calculation((_MOST, f"-{_MOST}", _MOST), Operator.TIMES, Operator.TIMES),
    Calculation((_MOST, _LEAST, "0.00000007"), Operator.OVER, Operator.OVER),
    Calculation((_LEAST, _MOST, _LEAST), Operator.OVER, Operator.MINUS, Brackets.RIGHT),
    Calculation(("1", "2.5", "2.50"), Operator.OVER, Operator.MINUS, Brackets.RIGHT),
)
