"""What the version of a source decides. Nothing outside the front end knows that version.

All versions have one syntax. An earlier one is translated by the defaults here, so that its
sources keep their answers and their contracts.
"""

from __future__ import annotations

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Dialect:
    glossary: bool = True  # the defaults of these two keys
    conversation: bool = True
    has_unit_labels: bool = True  # a label that is just a unit counts only as a hint
    judges_each_field: bool = True  # see `Formula.echoes` and `Formula.exact`
    round: str = "round"  # the function that `round` stands for

    def translated(self, formula: str) -> str:
        """With the same meaning in today's version."""
        return re.sub(r"\bround(?=\s*\()", self.round, formula)


TODAY = Dialect()
_BEFORE_0_3 = Dialect(
    glossary=False,
    conversation=False,
    has_unit_labels=False,
    judges_each_field=False,
    round="round_even",
)


def dialect_of(version: str | float) -> Dialect:
    return _BEFORE_0_3 if float(version) < 0.3 else TODAY
