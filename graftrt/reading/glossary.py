"""What every label, choice and unit of a link means, by token pattern."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from graftcore.errors import GraftError
from graftcore.programs import WHOLES, Formula, Kind, whole_inputs
from graftio.models.vocabulary import Vocabulary
from graftlang import units
from graftrt.codes import Code, Tags
from graftrt.reading.phrases import (
    AFTER,
    BEFORE,
    CHOICE,
    FIRST,
    NOT_MINE,
    PREFIX,
    ROLES,
    SECOND,
    Phrase,
    Use,
    patterns_of,
    phrases_of,
)
from graftrt.reading.spellings import spellings_of
from graftrt.reading.words import DENIALS, MULTIPLIERS, SPOILERS
from graftrt.text.lexer import DIGITS, MAX_SHORT, suffixes
from graftrt.text.spelling import Pattern, unit_patterns

OTHER_UNIT, OTHER_SCALE = "(other)", "(scale)"
MAYBE_INCHES = "(in)"  # "in" before a word: inches only to an input that lists them
UNIT_OPENERS = (*DIGITS, "(", "[", "_", '"', ",", "|", "°", "in", "degrees")
Slot = tuple[str, int]  # program, input


Meaning = tuple[Use, ...]  # what one phrase is to each program that knows it
Uses = dict[Pattern, dict[str, Use]]


@dataclass(frozen=True)
class Lead:
    """What a phrase says about what comes after it. With no meaning, it is a look-alike."""

    label: Meaning = ()
    second: Meaning = ()
    is_pair: bool = False
    choice: Meaning = ()
    denied: Meaning = ()  # the choice after "no"
    is_weak: bool = False
    is_harmless: bool = False


@dataclass(frozen=True)
class Trail:
    """What a phrase says about the number before it."""

    suffix: Meaning = ()
    unit: str = ""
    is_weak: bool = False
    is_firm: bool = False  # it is no label, so it cannot belong to the next number
    spoils: bool = False


class Glossary:
    """Inputs that share a label are one *quantity*, with one tag for attention to look for.

    A second code tells apart a quantity's meanings, so no program takes another's label.
    """

    def __init__(self, vocabulary: Vocabulary, programs: Sequence[Formula]) -> None:
        self.inputs = {
            (p.name, i): x for p in programs for i, x in enumerate(p.inputs) if x.kind not in WHOLES
        }
        self._groups: dict[Slot, frozenset[Slot]] = {s: frozenset([s]) for s in self.inputs}
        self._tables: list[Uses] = [{} for _ in ROLES]
        self._weak: set[tuple[int, Pattern]] = set()
        phrases = [phrase for p in programs for phrase in phrases_of(vocabulary, p)]
        for phrase in sorted(phrases, key=lambda p: (not p.is_own, p.use.slot == NOT_MINE)):
            self._add(phrase)
        triggers = patterns_of(vocabulary, [text for p in programs for text in p.scope.phrases])
        self.leads = self._leads(triggers)
        self.prefixes = {p: self._meaning(p, PREFIX) for p in self._tables[PREFIX]}
        self.bare_pair = self._exactly((), FIRST), self._exactly((), SECOND)
        self.trails = self._trails(vocabulary)
        self.passable = {kind for pattern in self.trails for kind in pattern}
        self.passable.update(
            kind for p in patterns_of(vocabulary, [*self.multipliers, "baseline"]) for kind in p
        )
        # Thin spaces often stand before a unit, and may arrive as several byte tokens.
        self.passable.update(
            vocabulary.classes[token]
            for gap in "\u2009\u202f\xa0"
            for token in vocabulary.encode(gap)
        )
        # A number straight before a row's name counts it, as it would before "x".
        tables = {x.names for p in programs for x in whole_inputs(p.inputs, Kind.ROW).values()}
        self.counts = self.trails.get((" x",), Trail()).suffix
        self.counted = [spellings_of(vocabulary, names) for names in sorted(tables) if self.counts]
        # And so does one after it and "x", unless that could be a name itself.
        self.counts_after = bool(self.counted) and not any(own.has_numbers for own in self.counted)
        self.tags = Tags(sorted({min(group) for group in self._groups.values()}))
        found = {m for e in self.leads.values() for m in (e.label, e.second, e.choice, e.denied)}
        found |= {*self.prefixes.values(), *self.bare_pair}
        self.meanings: dict[Slot, list[Meaning]] = {}
        for meaning in sorted((found | {e.suffix for e in self.trails.values()}) - {()}):
            self.meanings.setdefault(self.quantity(meaning[0][:2]), []).append(meaning)
        self.senses = Code(range(max(map(len, self.meanings.values()), default=1)))

    def quantity(self, slot: Slot) -> Slot:
        return min(self._groups[slot])

    def sense(self, meaning: Meaning) -> int:
        return self.meanings[self.quantity(meaning[0][:2])].index(meaning)

    def unit_kind(self, unit: str) -> str:
        """Units that no input lists need no code of their own."""
        if unit in self.unit_code.points:
            return unit
        return OTHER_SCALE if unit in units.NEVER_ASSUMED else OTHER_UNIT

    def units_of(self, quantity: Slot) -> set[str]:
        members = (self.inputs[slot] for slot in self._groups[quantity])
        return {unit for item in members for unit in units.accepted_units(item) or ()}

    def is_label_too(self, pattern: Pattern) -> bool:
        """Whether a unit is spelled as the label of something that it does not measure: "HR"."""
        unit, label = self.trails[pattern].unit, self.leads.get(pattern, Lead()).label
        own = self.units_of(self.quantity(label[0][:2])) if label else {unit}
        return bool(unit) and unit not in own and not is_shy(pattern)

    def _add(self, phrase: Phrase) -> None:
        """An inherited phrase gives way where a source's own would be an error."""
        use = phrase.use
        for pattern in (p for p in phrase.patterns if len(p) <= MAX_SHORT):
            known = self._tables[phrase.role].setdefault(pattern, {})
            if use.program in known:
                continue
            uses = [*known.values(), use]
            if self._join(uses):
                known[use.program] = use
                self._weak.update([(phrase.role, pattern)] * phrase.is_weak)
            elif phrase.is_own:
                owners = " and ".join(f"{u.program}'s `{self.inputs[u[:2]].name}`" for u in uses)
                raise GraftError(
                    f"the label {''.join(pattern).strip()!r} joins {owners}, and with their other "
                    "labels that makes two inputs of one program the same quantity",
                    fix="remove that label from one of the sources",
                )

    def _leads(self, triggers: list[Pattern]) -> dict[Pattern, Lead]:
        pairs = {*self._tables[FIRST], *self._tables[SECOND]} - {()}
        leads = {}
        for pattern in sorted({*self._tables[BEFORE], *self._tables[CHOICE], *pairs, *triggers}):
            choice = self._meaning(pattern, CHOICE)
            is_explicit = any(word in DENIALS for word in re.split(r"[^\w']+", "".join(pattern)))
            leads[pattern] = Lead(
                self._exactly(pattern, FIRST)
                if pattern in pairs
                else self._meaning(pattern, BEFORE),
                self._exactly(pattern, SECOND),
                pattern in pairs,
                choice,
                choice if is_explicit else tuple(map(self._denied, choice)),
                self._is_weak(pattern, CHOICE),
                bool(choice) or pattern in triggers,
            )
        return leads

    def _denied(self, use: Use) -> Use:
        """The other of two, if one is the default. Any other denial leaves the choice open."""
        item = self.inputs[use[:2]]
        is_flag = len(item.choices) == 2 and item.default is not None
        return use._replace(choice=1 - use.choice if is_flag else -1)

    def _trails(self, vocabulary: Vocabulary) -> dict[Pattern, Trail]:
        spelled = self._units(vocabulary)
        trails = dict.fromkeys(patterns_of(vocabulary, SPOILERS), Trail(spoils=True))
        for pattern in sorted({*spelled, *self._tables[AFTER]}):
            unit = next((spelled[end] for end in _unit_endings(pattern, spelled)), "")
            # "mg/kg" ends in "kg", and names no weight.
            is_unit = pattern in spelled and pattern not in self._tables[AFTER]
            suffix = () if is_unit else self._meaning(pattern, AFTER)
            is_weak = bool(suffix) and self._is_weak(pattern, AFTER)
            is_firm = bool(suffix) and not is_weak and not self._exactly(pattern, BEFORE)
            trails[pattern] = Trail(suffix, unit, is_weak, is_firm)
        return trails

    def _units(self, vocabulary: Vocabulary) -> dict[Pattern, str]:
        numbers = [item for item in self.inputs.values() if not item.choices]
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
        self.multipliers = {
            word: power for word, power in MULTIPLIERS.items() if units.unit_of(word) not in listed
        }
        spellings = [spelling for number in numbers for spelling, _ in number.units]
        spellings += [spelling.replace(" ", "") for spelling in spellings]  # "sqft" for "sq ft"
        spellings += [spelling for row in units.KNOWN.values() for spelling in row]
        spelled: dict[Pattern, str] = {}
        for spelling in (s for s in dict.fromkeys(spellings) if s not in self.multipliers):
            for pattern in (p for p in unit_patterns(vocabulary, spelling) if len(p) <= MAX_SHORT):
                spelled.setdefault(pattern, units.unit_of(spelling))
        return spelled

    def _meaning(self, pattern: Pattern, role: int) -> Meaning:
        """To a program that lacks "serum creatinine", that phrase still ends in "creatinine"."""
        table, known = self._tables[role], dict[str, Use]()
        for ending in (pattern, *suffixes(pattern, table)):
            for program, use in table.get(ending, {}).items():
                if program not in known and self._join([*known.values(), use]):
                    known[program] = use
        return _mine(known.values())

    def _exactly(self, pattern: Pattern, role: int) -> Meaning:
        return _mine(self._tables[role].get(pattern, {}).values())

    def _is_weak(self, pattern: Pattern, role: int) -> bool:
        table = self._tables[role]
        longest = pattern if pattern in table else next(suffixes(pattern, table), None)
        return (role, longest) in self._weak

    def _join(self, uses: list[Use]) -> bool:
        """Make these inputs one quantity, unless that would merge two inputs of a program."""
        joined = frozenset().union(*(self._groups[use[:2]] for use in _mine(uses)))
        if len({program for program, _ in joined}) < len(joined):
            return False
        self._groups.update(dict.fromkeys(joined, joined))
        return True


def is_shy(pattern: Pattern) -> bool:
    """Also a word or an initial, so it is a unit only after a number or a bracket."""
    word = "".join(pattern).strip()
    return len(pattern) == 1 and (word == units.WORDLIKE or (len(word) == 1 and word.isalpha()))


def _mine(uses: Iterable[Use]) -> Meaning:
    return tuple(sorted(use for use in uses if use.slot != NOT_MINE))


def _unit_endings(pattern: Pattern, spelled: dict[Pattern, str]) -> Iterator[Pattern]:
    if pattern in spelled:
        yield pattern
    for ending in suffixes(pattern, spelled):
        if not is_shy(ending) or pattern[-2].strip() in UNIT_OPENERS:
            yield ending
