"""What an expression comes to, by Python's own grammar and with no help from the compiler."""

from __future__ import annotations

import math
import re
from fractions import Fraction

from graftcert.scoring.truth import NoRow, Truth
from graftcore.errors import GraftError

_UNIT = Fraction(1, 10**12)  # the last decimal that a formula gets
_NUMBER = r"-?[\d.]+"
_TERM = rf"(?:{_NUMBER}|\([^()]*\))"


class Calculated(Fraction):
    """A number that is shown as the expression that it came from."""

    text: str


def calculated(text: str) -> Calculated:
    """Of an expression in its normal form. Raises `NoRow` if it divides by zero."""
    formula = text
    while "%" in formula:  # it binds closer than * and /, so it gets brackets
        formula = re.sub(rf"({_TERM})% of ({_TERM})", r"(\1 * \2 / 100)", formula, count=1)
    try:
        units = Truth((), {}, is_exact=True).of(formula) / _UNIT
    except GraftError as error:
        raise NoRow from error
    value = Calculated((math.floor(units) + math.ceil(units)) * _UNIT / 2)
    value.text = text
    return value
