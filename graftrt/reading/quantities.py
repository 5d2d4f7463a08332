"""Which inputs of a link are one quantity, and what each of their phrases names."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from graftcore.errors import GraftError
from graftcore.programs import NUMERALS, Formula
from graftio.models.vocabulary import Vocabulary
from graftlang import units
from graftrt.codes import Code, Tags
from graftrt.grammar.lexicon import Sense, Use
from graftrt.reading.arguments import count_places, facts_of
from graftrt.reading.phrases import NOT_MINE, PLACES, Phrase, phrases_of
from graftrt.text.lexer import suffixes
from graftrt.text.spelling import Pattern

OTHER_UNIT, OTHER_SCALE = units.UNLISTED, "(scale)"


class Quantities:
    """Inputs that share a label are one *quantity*, with one tag for attention to look for.

    A second code tells apart a quantity's senses, so no program takes another's label.
    """

    def __init__(self, vocabulary: Vocabulary, programs: Sequence[Formula]) -> None:
        self.inputs = {
            Use(program.name, slot): item
            for program in programs
            for slot, item in enumerate(program.inputs)
            if item.kind in NUMERALS
        }
        self._groups = {use: frozenset([use]) for use in self.inputs}
        self.tables: list[dict[Pattern, dict[str, Use]]] = [{} for _ in PLACES]
        self._weak: set[tuple[int, Pattern]] = set()
        phrases = [
            phrase for p in programs for phrase in phrases_of(vocabulary, p, facts_of(programs))
        ]
        for phrase in sorted(
            phrases, key=lambda p: (not p.joins, not p.is_own, p.use.slot == NOT_MINE)
        ):
            self._add(phrase)
        # Endings may join further inputs, so this comes before the tags.
        found = {self.sense(p, place) for place in PLACES for p in self.tables[place]}
        # Numbers that nothing names are told apart by their order in the turn.
        self.places = [Use("", n) for n in range(count_places(programs))]
        self.tags = Tags([*sorted({min(group) for group in self._groups.values()}), *self.places])
        self.senses: dict[Use, list[Sense]] = {}
        for sense in sorted(found - {()}):
            self.senses.setdefault(self.quantity(sense[0]), []).append(sense)
        self.sense_code = Code(range(max(map(len, self.senses.values()), default=1)))
        accepted = (units.accepted_units(item) or () for item in self.inputs.values())
        self.listed = sorted({unit for own in accepted for unit in own} - {units.BARE, OTHER_UNIT})
        self.unit_code = Code([OTHER_UNIT, OTHER_SCALE, units.WORDLIKE, *self.listed])

    def quantity(self, use: Use) -> Use:
        return min(self._groups[use])

    def unit_kind(self, unit: str) -> str:
        """Units that no input lists need no code of their own."""
        if unit in self.unit_code.points:
            return unit
        return OTHER_SCALE if unit in units.NEVER_ASSUMED else OTHER_UNIT

    def units_of(self, use: Use) -> set[str]:
        members = (self.inputs[member] for member in self._groups[use])
        return {unit for item in members for unit in units.accepted_units(item) or ()}

    def sense(self, pattern: Pattern, place: int) -> Sense:
        """To a program that lacks "serum creatinine", that phrase still ends in "creatinine"."""
        table, known = self.tables[place], dict[str, Use]()
        for ending in (pattern, *suffixes(pattern, table)) if pattern in table else ():
            for program, use in table[ending].items():
                if program not in known and self._join([*known.values(), use]):
                    known[program] = use
        return _mine(known.values())

    def is_weak(self, pattern: Pattern, place: int) -> bool:
        return (place, pattern) in self._weak

    def _add(self, phrase: Phrase) -> None:
        """An inherited phrase gives way where a source's own would be an error."""
        use = phrase.use
        for pattern in phrase.patterns:
            known = self.tables[phrase.place].setdefault(pattern, {})
            is_foreign = any(other not in self._groups.get(use, ()) for other in known.values())
            if use.program in known or (is_foreign and not phrase.joins):
                continue
            uses = [*known.values(), use]
            if self._join(uses):
                known[use.program] = use
                self._weak.update([(phrase.place, pattern)] * phrase.is_weak)
            elif phrase.is_own:
                owners = " and ".join(f"{u.program}'s `{self.inputs[u].name}`" for u in _mine(uses))
                raise GraftError(
                    f"the label {''.join(pattern).strip()!r} joins {owners}, and with their other "
                    "labels that makes two inputs of one program the same quantity",
                    fix="remove that label from one of the sources",
                )

    def _join(self, uses: list[Use]) -> bool:
        """Make these inputs one quantity, unless that would merge two inputs of a program."""
        joined = frozenset().union(*(self._groups[use] for use in _mine(uses)))
        if len({program for program, _ in joined}) < len(joined):
            return False
        self._groups.update(dict.fromkeys(joined, joined))
        return True


def _mine(uses: Iterable[Use]) -> Sense:
    return tuple(sorted(use for use in uses if use.slot != NOT_MINE))
