"""What every label, choice and unit of a link means, by token pattern."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from graftcore.errors import GraftError
from graftcore.programs import Input, Program
from graftio.models.vocabulary import Vocabulary
from graftlang import units
from graftrt.codes import Code, Tags
from graftrt.text.lexer import MAX_SHORT, suffixes
from graftrt.text.spelling import Pattern, label_patterns, unit_patterns

OTHER_UNIT, OTHER_SCALE = "(other)", "(scale)"
MAYBE_INCHES = "(in)"  # "in" before a word: inches only to an input that lists them
BEFORE, AFTER, CHOICE = "before", "after", "choice"  # where a phrase stands to its number

Slot = tuple[str, int]  # program, input


class Use(NamedTuple):
    program: str
    slot: int
    choice: int = -1


Meaning = tuple[Use, ...]  # what one phrase is to each program that knows it


@dataclass(frozen=True)
class Entry:
    label: Meaning = ()
    suffix: Meaning = ()
    choice: Meaning = ()
    unit: str = ""


class Glossary:
    """Inputs that share a label are one *quantity*, with one tag for attention to look for.

    A second code tells apart a quantity's meanings, so no program takes another's label.
    """

    def __init__(self, vocabulary: Vocabulary, programs: Sequence[Program]) -> None:
        self._names = {(p.name, i): x.name for p in programs for i, x in enumerate(p.inputs)}
        self._groups: dict[Slot, frozenset[Slot]] = {s: frozenset([s]) for s in self._names}
        uses: dict[str, dict[Pattern, dict[str, Use]]] = {BEFORE: {}, AFTER: {}, CHOICE: {}}
        for program in programs:
            for role, phrase, use in _phrases(program):
                for pattern in _fitting(label_patterns(vocabulary, phrase)):
                    uses[role].setdefault(pattern, {}).setdefault(use.program, use)
        for table in uses.values():
            for pattern, known in table.items():
                self._require_one_quantity(pattern, list(known.values()))
        spelled = self._units(vocabulary, programs)
        patterns = sorted({*spelled, *(pattern for table in uses.values() for pattern in table)})
        self.entries = {
            pattern: Entry(
                self._meaning(pattern, uses[BEFORE]),
                self._meaning(pattern, uses[AFTER]),
                self._meaning(pattern, uses[CHOICE]),
                next((spelled[end] for end in _unit_endings(pattern, spelled)), ""),
            )
            for pattern in patterns
        }
        self.unit_patterns = set(spelled)
        self.passable = {kind for pattern in (*spelled, *uses[AFTER]) for kind in pattern}
        # Thin spaces often stand before a unit, and may arrive as several byte tokens.
        self.passable.update(
            vocabulary.classes[token]
            for gap in "\u2009\u202f\xa0"
            for token in vocabulary.encode(gap)
        )
        self.tags = Tags(sorted({min(group) for group in self._groups.values()}))
        self.meanings: dict[Slot, list[Meaning]] = {}
        found = {m for e in self.entries.values() for m in (e.label, e.suffix, e.choice) if m}
        for meaning in sorted(found):
            self.meanings.setdefault(self.quantity(meaning[0][:2]), []).append(meaning)
        self.senses = Code(range(max(map(len, self.meanings.values()))))

    def quantity(self, slot: Slot) -> Slot:
        return min(self._groups[slot])

    def sense(self, meaning: Meaning) -> int:
        return self.meanings[self.quantity(meaning[0][:2])].index(meaning)

    def unit_kind(self, unit: str) -> str:
        """Units that no input lists need no code of their own."""
        if unit in self.unit_code.points:
            return unit
        return OTHER_SCALE if unit in units.NEVER_ASSUMED else OTHER_UNIT

    def _units(self, vocabulary: Vocabulary, programs: Sequence[Program]) -> dict[Pattern, str]:
        numbers = [number for p in programs for number in p.inputs if not number.choices]
        listed = sorted({unit for number in numbers for unit in units.accepted_units(number) or ()})
        self.unit_code = Code([OTHER_UNIT, OTHER_SCALE, MAYBE_INCHES, *listed])
        self.scaling_units = {
            spelling
            for number in numbers
            for unit, factor in (units.accepted_units(number) or {}).items()
            for spelling in units.KNOWN.get(unit, (unit,))
            if factor != 1
        }
        # To an input that does not list them, these are mere words.
        self.private_units = [unit for unit in listed if unit not in units.KNOWN]
        spellings = [spelling for number in numbers for spelling, _ in number.units]
        spellings += [spelling for row in units.KNOWN.values() for spelling in row]
        spelled: dict[Pattern, str] = {}
        for spelling in dict.fromkeys(spellings):
            for pattern in _fitting(unit_patterns(vocabulary, spelling)):
                spelled.setdefault(pattern, units.unit_of(spelling))
        return spelled

    def _meaning(self, pattern: Pattern, table: dict[Pattern, dict[str, Use]]) -> Meaning:
        """To a program that lacks "serum creatinine", that phrase still ends in "creatinine"."""
        known: dict[str, Use] = {}
        for ending in (pattern, *suffixes(pattern, table)):
            for program, use in table.get(ending, {}).items():
                if program not in known and self._join([*known.values(), use]):
                    known[program] = use
        return tuple(sorted(known.values()))

    def _join(self, uses: list[Use]) -> bool:
        """Make these inputs one quantity, unless that would merge two inputs of a program."""
        joined = frozenset().union(*(self._groups[use[:2]] for use in uses))
        if len({program for program, _ in joined}) < len(joined):
            return False
        self._groups.update(dict.fromkeys(joined, joined))
        return True

    def _require_one_quantity(self, pattern: Pattern, uses: list[Use]) -> None:
        if not self._join(uses):
            owners = " and ".join(f"{use.program}'s `{self._names[use[:2]]}`" for use in uses)
            raise GraftError(
                f"the label {''.join(pattern).strip()!r} joins {owners}, and with their other "
                "labels that makes two inputs of one program the same quantity",
                fix="remove that label from one of the sources",
            )


def _phrases(program: Program) -> Iterator[tuple[str, str, Use]]:
    for slot, item in enumerate(program.inputs):
        yield from _labels(item, Use(program.name, slot))
        for index, (_, phrases) in enumerate(item.choices):
            yield from ((CHOICE, phrase, Use(program.name, slot, index)) for phrase in phrases)


def _labels(item: Input, use: Use) -> Iterator[tuple[str, str, Use]]:
    for label in item.labels:
        yield (AFTER if label.startswith("{}") else BEFORE), label.replace("{}", ""), use


def is_wordlike(pattern: Pattern) -> bool:
    return len(pattern) == 1 and pattern[0].strip() == units.WORDLIKE


def _unit_endings(pattern: Pattern, spelled: dict[Pattern, str]) -> Iterator[Pattern]:
    if pattern in spelled:
        yield pattern
    yield from (ending for ending in suffixes(pattern, spelled) if not is_wordlike(ending))


def _fitting(patterns: list[Pattern]) -> list[Pattern]:
    return [pattern for pattern in patterns if len(pattern) <= MAX_SHORT]
