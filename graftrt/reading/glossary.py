"""What every label, choice and unit of a link means, by token pattern."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from graftcore.errors import GraftError
from graftcore.programs import Formula, GlossedInput, Input
from graftio.models.vocabulary import Vocabulary
from graftlang import units
from graftrt.codes import Code, Tags
from graftrt.reading.words import DENIALS, EVERYDAY, Words
from graftrt.text.lexer import DIGITS, MAX_SHORT, suffixes
from graftrt.text.spelling import Pattern, label_patterns, tokenised, unit_patterns

OTHER_UNIT, OTHER_SCALE = "(other)", "(scale)"
MAYBE_INCHES = "(in)"  # "in" before a word: inches only to an input that lists them
# Where a phrase stands to its number. A prefix touches it, and a pair's label has two numbers.
ROLES = BEFORE, PREFIX, AFTER, FIRST, SECOND, CHOICE = range(6)
UNIT_OPENERS = (*DIGITS, "(", "[", "_", '"', ",", "|", "°", "in", "degrees")
NOT_MINE = -1  # in place of a slot: to this program the phrase is something else
_ANSWERS_NO = (
    *(": no", ": false", ": none", "? no", " - no", " = no", " | no", '": false'),
    *(" not needed", " not required", " is not", " isn't"),
)

Slot = tuple[str, int]  # program, input


class Use(NamedTuple):
    program: str
    slot: int
    choice: int = -1


Meaning = tuple[Use, ...]  # what one phrase is to each program that knows it
Table = dict[Pattern, dict[str, Use]]


@dataclass(frozen=True)
class Phrase:
    role: int
    patterns: list[Pattern]
    use: Use
    is_weak: bool = False  # it counts only in a turn that has nothing better
    is_own: bool = False  # the source lists it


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
        self.is_everyday = any(program.converses for program in programs)
        self.words = EVERYDAY if self.is_everyday else Words()
        self.inputs = {(p.name, i): x for p in programs for i, x in enumerate(p.inputs)}
        self._groups: dict[Slot, frozenset[Slot]] = {s: frozenset([s]) for s in self.inputs}
        self._tables: list[Table] = [{} for _ in ROLES]
        self._weak: set[tuple[int, Pattern]] = set()
        phrases = [phrase for p in programs for phrase in _phrases(vocabulary, p)]
        for phrase in sorted(phrases, key=lambda p: (not p.is_own, p.use.slot == NOT_MINE)):
            self._add(phrase)
        triggers = _spelled(vocabulary, [text for p in programs for text in p.scope.phrases])
        self.leads = self._leads(triggers * self.is_everyday)
        self.prefixes = {p: self._meaning(p, PREFIX) for p in self._tables[PREFIX]}
        self.bare_pair = self._exactly((), FIRST), self._exactly((), SECOND)
        self.trails = self._trails(vocabulary)
        self.passable = {kind for pattern in self.trails for kind in pattern}
        self.passable.update(
            kind
            for p in _spelled(vocabulary, [*self.multipliers, *["baseline"] * self.is_everyday])
            for kind in p
        )
        # Thin spaces often stand before a unit, and may arrive as several byte tokens.
        self.passable.update(
            vocabulary.classes[token]
            for gap in "\u2009\u202f\xa0"
            for token in vocabulary.encode(gap)
        )
        self.tags = Tags(sorted({min(group) for group in self._groups.values()}))
        found = {m for e in self.leads.values() for m in (e.label, e.second, e.choice, e.denied)}
        found |= {*self.prefixes.values(), *self.bare_pair}
        self.meanings: dict[Slot, list[Meaning]] = {}
        for meaning in sorted((found | {e.suffix for e in self.trails.values()}) - {()}):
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

    def units_of(self, quantity: Slot) -> set[str]:
        members = (self.inputs[slot] for slot in self._groups[quantity])
        return {unit for item in members for unit in units.accepted_units(item) or ()}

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
                choice if is_explicit or not self.is_everyday else tuple(map(self._denied, choice)),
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
        trails = dict.fromkeys(_spelled(vocabulary, self.words.spoilers), Trail(spoils=True))
        for pattern in sorted({*spelled, *self._tables[AFTER]}):
            unit = next((spelled[end] for end in _unit_endings(pattern, spelled)), "")
            # "mg/kg" ends in "kg", and names no weight.
            is_unit = pattern in spelled and pattern not in self._tables[AFTER]
            suffix = () if is_unit else self._meaning(pattern, AFTER)
            is_weak = bool(suffix) and self._is_weak(pattern, AFTER)
            is_firm = bool(suffix) and not is_weak and not self._exactly(pattern, BEFORE)
            trails[pattern] = Trail(suffix, unit, is_weak, is_firm and self.is_everyday)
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
            word: power
            for word, power in self.words.multipliers.items()
            if units.unit_of(word) not in listed
        }
        spellings = [spelling for number in numbers for spelling, _ in number.units]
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


def question(item: Input) -> str:
    """How a program asks for an input. The reply is read as if it followed the input's label."""
    return f" What is the {item.spoken_name}?"


def is_shy(pattern: Pattern) -> bool:
    """Also a word or an initial, so it is a unit only after a number or a bracket."""
    word = "".join(pattern).strip()
    return len(pattern) == 1 and (word == units.WORDLIKE or (len(word) == 1 and word.isalpha()))


def _phrases(vocabulary: Vocabulary, program: Formula) -> Iterator[Phrase]:
    for slot, item in enumerate(program.inputs):
        use = Use(program.name, slot)
        for label in item.labels:
            word = label.replace("{}", "").strip()
            is_bare = program.converses and units.unit_of(word.lstrip("-")) in units.KNOWN
            is_sign = is_bare and word in units.CURRENCIES and not label.startswith("{}")
            role = AFTER if label.startswith("{}") else PREFIX if is_sign else BEFORE
            patterns = _patterns(vocabulary, label.replace("{}", ""), role)
            yield Phrase(role, patterns, use, is_bare and role != BEFORE, is_own=True)
        yield from _choices(vocabulary, item, use, program.converses)
        if program.converses:
            yield from _replies(vocabulary, item, use)
        if isinstance(item, GlossedInput):
            yield from _inherited(vocabulary, item, use)


def _choices(vocabulary: Vocabulary, item: Input, use: Use, converses: bool) -> Iterator[Phrase]:
    """A mere mention is weak, since "no" may come after it."""
    for index, (_, texts) in enumerate(item.choices):
        own = use._replace(choice=index)
        yield Phrase(CHOICE, _spelled(vocabulary, texts), own, converses, is_own=True)
        if converses and len(item.choices) == 2 and item.default == 1 - index:
            denied = [text + no for text in texts if text.isalpha() for no in _ANSWERS_NO]
            yield Phrase(CHOICE, _spelled(vocabulary, denied), use._replace(choice=1 - index))


def _replies(vocabulary: Vocabulary, item: Input, use: Use) -> Iterator[Phrase]:
    tokens = (*vocabulary.encode(f" {item.spoken_name}?"), *vocabulary.between_turns)
    asked = tuple(vocabulary.classes[token] for token in tokens)
    asked = asked[2 - MAX_SHORT :] if len(asked) > MAX_SHORT - 2 else asked
    if not item.choices:
        yield Phrase(BEFORE, [asked], use)
    for index, (option, _) in enumerate(item.choices):
        replies = tokenised(vocabulary, [option, option.capitalize()])
        yield Phrase(CHOICE, [asked + reply for reply in replies], use._replace(choice=index))


def _inherited(vocabulary: Vocabulary, item: GlossedInput, use: Use) -> Iterator[Phrase]:
    for text in item.synonyms:
        role = AFTER if text.startswith("{}") else BEFORE
        yield Phrase(role, _patterns(vocabulary, text.replace("{}", ""), role), use)
    for text in item.hints:
        role = AFTER if text.startswith("{}") else PREFIX
        yield Phrase(role, _patterns(vocabulary, text.replace("{}", ""), role), use, is_weak=True)
    yield Phrase(BEFORE, _spelled(vocabulary, item.lookalikes), use._replace(slot=NOT_MINE))
    for text in item.pairs:
        label, _, place = text.rpartition(" ")
        patterns = _spelled(vocabulary, [label]) if label else [Pattern()]
        yield Phrase(FIRST if place == "{}/" else SECOND, patterns, use)
    for index, texts in enumerate(item.choice_synonyms):
        yield Phrase(CHOICE, _spelled(vocabulary, texts), use._replace(choice=index), is_weak=True)


def _patterns(vocabulary: Vocabulary, text: str, role: int) -> list[Pattern]:
    patterns = label_patterns(vocabulary, text)
    if role != PREFIX:
        return patterns
    gaps = [(), (" ",), *[(",", " ")] * text.strip()[-1].isalpha()]
    return [pattern + gap for pattern in patterns for gap in gaps]


def _spelled(vocabulary: Vocabulary, texts: Iterable[str]) -> list[Pattern]:
    patterns = (pattern for text in texts for pattern in label_patterns(vocabulary, text))
    return [pattern for pattern in dict.fromkeys(patterns) if len(pattern) <= MAX_SHORT]


def _mine(uses: Iterable[Use]) -> Meaning:
    return tuple(sorted(use for use in uses if use.slot != NOT_MINE))


def _unit_endings(pattern: Pattern, spelled: dict[Pattern, str]) -> Iterator[Pattern]:
    if pattern in spelled:
        yield pattern
    for ending in suffixes(pattern, spelled):
        if not is_shy(ending) or pattern[-2].strip() in UNIT_OPENERS:
            yield ending
