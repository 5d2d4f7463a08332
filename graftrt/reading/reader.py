"""Settle what a number is, once all that follows it has been seen."""

from __future__ import annotations

from dataclasses import dataclass

from graftcore.channels import ChannelType
from graftcore.linear import TRUE, ZERO, Linear, total
from graftcore.opcodes import Fetch, Head
from graftlang import units
from graftrt.reading.columns import Columns
from graftrt.reading.glossary import Glossary
from graftrt.reading.lanes import NEARBY, Name, Seen, Unit
from graftrt.reading.numerals import Notation, Numerals
from graftrt.reading.records import Records
from graftrt.reading.tokens import Tokens
from graftrt.text.lexer import Lexer
from graftrt.wiring import DIGIT, Gates

_THOUSANDS = "10^3/uL"  # to an input in this unit, "150k" is 150
_MANY_NAMED = {"kg", "m", "km", *units.CURRENCIES}  # of kinds that have more units than we list


@dataclass(frozen=True)
class Reading:
    """A value for a quantity. A number that is closed twice makes two, which agree."""

    name: Name
    weak: Linear  # it counts only in a turn that has no other reading of its quantity
    unit: Unit
    negative: Linear
    doubt: Linear  # a count
    digits: dict[int, Linear]

    @property
    def tags(self) -> list[Linear]:
        return [*self.name.tags, self.weak]

    @property
    def number(self) -> list[Linear]:
        return [self.negative, *self.digits.values()]


class Reader:
    def __init__(self, lexer: Lexer, notation: Notation, glossary: Glossary) -> None:
        self._wiring = wiring = lexer.wiring
        self._glossary = glossary
        wiring.instruction = "bits"
        self._numerals = numerals = Numerals(lexer, notation)
        wiring.instruction = "bind"
        tokens = Tokens(lexer, glossary)
        self._records = Records(lexer, tokens, numerals, glossary)
        self._trails = self._records.trails
        self.reading = Reading(
            Name.called("reading", wiring, glossary),
            wiring.channel("reading weak"),
            Unit.called("reading unit", wiring, glossary),
            wiring.channel("reading negative"),
            wiring.channel("reading doubt", ChannelType(0, 2)),
            {place: wiring.channel(f"reading digit {place}", DIGIT) for place in numerals.digits},
        )
        self.closed = wiring.channel("closed")  # a number is closed here, or a choice is made
        self.orphan = wiring.channel("orphan")  # it has no name, and may update the one before
        self._edge = tokens.edge(1)
        self._look_back(Columns(lexer, tokens))
        self._weigh(wiring.gates("weigh numbers"))
        self._name(wiring.gates("name numbers"))
        self._write(wiring.gates("write numbers"))

    def _look_back(self, columns: Columns) -> None:
        wiring, records, trails, end = self._wiring, self._records, self._trails, self._numerals.end
        kept, opens = records.kept, records.kept + trails.reopens
        self._open = Seen(wiring, "open number", kept + trails.stop, [opens])[opens]
        self._unit = Seen(
            wiring, "unit after", kept + trails.unit.flag, [*trails.unit.all, trails.is_measure]
        )
        # The second number of "70-75 kg" is not kept, so the unit would go to the first.
        self._in_range = Seen(wiring, "range", kept + trails.dashed, [trails.dashed])[trails.dashed]
        values = [*trails.suffix.all, trails.is_weak, trails.is_firm, trails.spoils]
        self._suffix = Seen(
            wiring, "suffix after", kept + trails.suffix.flag + trails.spoils, values
        )
        values = [*trails.powers.values(), *trails.forced.all, trails.misfraction]
        self._scale = Seen(
            wiring, "scale", kept + trails.scale, [*values, *trails.fraction.values()]
        )
        values = [*records.all, *self._numerals.digits.values()]
        self._last = dict(zip(values, wiring.like("last", values), strict=True))
        head = Head(tuple(self._last.values()), refuses=(TRUE,))
        wiring.ops.append(Fetch("last", NEARBY, ((end, 0),), tuple(values), [head], (end - kept,)))
        values = [*records.heading.all, *records.heading_unit.all]
        above = columns.heading(records.heads, values)
        self._above = dict(zip(values, above, strict=True))
        in_cell = Seen(wiring, "same cell", kept + self._edge, [kept])[kept]
        self._has_column = [columns.is_counted, in_cell]

    def _weigh(self, bank: Gates) -> None:
        """Whether the label before the number names it, or its heading, or neither."""
        wiring, records, trails, last = self._wiring, self._records, self._trails, self._last
        self._labelled, self._headed, self._free, self._is_clear, self._is_bare, self._aside = (
            wiring.several("number is", 6)
        )
        self._is_part = wiring.channel("number is a part")
        closes, label = [trails.closer, self._open], last[records.label.flag]
        firm, suffix = self._suffix[trails.is_firm], self._suffix[trails.suffix.flag]
        bank.when(closes, self.closed + self._free)
        bank.when([records.choice.flag], self.closed)
        bank.when([*closes, label, 1 - firm], self._labelled - self._free)
        for misfit in self._misfits():
            bank.when([*closes, 1 - firm, *misfit], self._free - self._labelled)
        heading = [last[records.in_cell], self._above[records.heading.flag], *self._has_column]
        headed = [*closes, 1 - label, 1 - firm, 1 - trails.misleads, *heading]
        bank.when(headed, self._headed - self._free)
        bank.when([1 - last[records.strange], 1 - trails.misleads], self._is_clear)
        has_unit, scale = self._unit[trails.unit.flag], self._scale.each([*trails.powers.values()])
        bank.when([1 - has_unit + self._unit[trails.is_measure]], self._is_bare)
        bank.any(last[records.aside] + self._suffix[trails.spoils], self._aside)
        code, unit = self._glossary.unit_code, self._unit.each(trails.unit.code)
        for larger, flag in records.parts.items():
            if (smaller := units.UNREAD_PARTS.get(larger, "in")) in code.points:
                bank.when([*closes, last[flag], code.matches(smaller, unit)], self._is_part)
            if larger in ("m", "ft"):
                bank.when([*closes, last[flag], 1 - has_unit], self._is_part)

        doubt = self._doubts = wiring.channel("doubts", ChannelType(0, 4))
        bank.any(last[records.doubt] + trails.crowded + self._scale[trails.misfraction], doubt)
        bank.when([self._in_range, last[records.dashed]], doubt)
        known = has_unit + suffix + total(scale) + self._scale[trails.forced.flag]
        bank.when([last[records.stuck], 1 - known, 1 - self._numerals.start], doubt)

        # In "weight 120 jin" or "borrow 2 lakh", the word may well change the number.
        # So may one after a quantity in units that only its source knows: "area 2 acres".
        open_ended = _MANY_NAMED.union(self._glossary.private_units)
        for quantity in self._glossary.tags.bits:
            if self._glossary.units_of(quantity) & open_ended:
                unitless = 1 - last[records.unit.flag]
                bank.when([trails.odd_unit, unitless, *self._is_labelled(quantity)], doubt)

        self._own_unit = Unit.called("own unit", wiring, self._glossary)
        taken = ZERO
        for lanes, conditions in (
            (self._scale.each(trails.forced.all), []),
            (self._unit.each(trails.unit.all), []),
            ([last[lane] for lane in records.unit.all], []),
            ([self._above[lane] for lane in records.heading_unit.all], [1 - label, *heading]),
        ):
            bank.copy([1 - taken, *conditions], lanes, self._own_unit.all)
            taken += lanes[0]
        self._negative = wiring.channel("own negative")
        bank.when([*closes, last[records.negative]], self._negative)
        self._digits = {p: wiring.channel(f"own digit {p}", DIGIT) for p in self._numerals.digits}
        for place, digit in self._numerals.digits.items():
            fraction = self._scale[trails.fraction[place]] if place < 0 else ZERO
            bank.restore(last[digit] + fraction, self._digits[place])
        self._powers = {p: wiring.channel(f"own times 1e{p}") for p in trails.powers}
        bank.copy([], scale, [*self._powers.values()])
        for quantity in self._glossary.tags.bits if 3 in self._powers else ():
            if _THOUSANDS in self._glossary.units_of(quantity):
                bank.when([scale[0], *self._is_labelled(quantity)], -self._powers[3])

    def _is_labelled(self, quantity: tuple[str, int]) -> list[Linear]:
        pairs = zip(self._records.label.tags, self._glossary.tags.bits[quantity], strict=True)
        return [self._last[tag] for tag, bit in pairs if bit]

    def _misfits(self) -> list[list[Linear]]:
        """A label gives way to a unit that is not its own, and names another: "a loan at 6%"."""
        glossary, trails, records = self._glossary, self._trails, self._records
        naming = sorted(
            {t.unit for t in glossary.trails.values() if t.is_weak} & {*glossary.unit_code.points}
        )
        unit, suffix = self._unit.each(trails.unit.code), self._suffix[trails.suffix.flag]
        priced = [self._last[records.priced], self._last[records.prefix.flag]]
        found = []
        for quantity in glossary.tags.bits:
            own, named = glossary.units_of(quantity), self._is_labelled(quantity)
            others = [other for other in naming if other not in own]
            found += [[*named, suffix, glossary.unit_code.matches(u, unit)] for u in others]
            if own.isdisjoint(units.CURRENCIES) and own:
                found.append([*named, *priced, 1 - self._unit[trails.unit.flag]])
        return found

    def _name(self, bank: Gates) -> None:
        records, trails, last, reading = self._records, self._trails, self._last, self.reading
        suffix, is_weak = self._suffix.each(trails.suffix.all), self._suffix[trails.is_weak]
        prefix = [last[lane] for lane in records.prefix.all]
        free, clear = [self._free, 1 - self._is_part], self._is_clear
        for conditions, name, is_hint in (
            ([self._labelled], [last[lane] for lane in records.label.all], False),
            ([self._headed], [self._above[lane] for lane in records.heading.all], False),
            ([*free, suffix[0], 1 - is_weak], suffix, False),
            ([*free, is_weak, clear], suffix, True),
            ([*free, 1 - suffix[0], prefix[0], clear, self._is_bare], prefix, True),
        ):
            # What is said of another time or person is weak and in doubt: a hint is just dropped.
            bank.copy([*conditions, 1 - self._aside * is_hint], name, reading.name.all)
            bank.when([*conditions, 1 - self._aside if is_hint else self._aside], reading.weak)
        unnamed = [*free, 1 - suffix[0], 1 - prefix[0], 1 - self._aside]
        bank.when([*unnamed, 1 - trails.counts, self._is_bare, last[records.plain]], self.orphan)
        # "Cr 1.1 two years ago" and "80 kg in 2019" date the number before.
        follows, ago = [*free, last[records.adjacent], 1 - suffix[0]], self._suffix[trails.spoils]
        bank.when([*follows, ago], self.orphan)
        bank.when([*follows, 1 - ago, last[records.is_year]], self.orphan)
        bank.when([self._free, self._is_part], self.orphan)
        bank.copy([], records.choice.all, reading.name.all)
        bank.when([records.choice_is_weak], reading.weak)

    def _write(self, bank: Gates) -> None:
        reading, choice = self.reading, self._records.choice
        is_number = [reading.name.flag, 1 - choice.flag]
        bank.copy(is_number, self._own_unit.all, reading.unit.all)
        bank.when([*is_number, self._negative], reading.negative)
        for power, flag in ({0: 1 - total(self._powers.values())} | self._powers).items():
            lost = ZERO
            for place, digit in self._digits.items():
                if place + power in reading.digits:
                    bank.when([*is_number, flag], reading.digits[place + power], digit)
                else:
                    lost += digit
            if lost:  # too large for any input
                bank.when([*is_number, flag], reading.doubt)
                bank.when([*is_number, flag, 1 - lost], -reading.doubt)
        # A choice's "number" is its code, so that two different choices conflict.
        for trit, target in zip(choice.sense, reading.digits.values(), strict=False):
            bank.when([trit], target)
            bank.when([-trit], 2 * target)
        bank.when([self._records.choice_aside], reading.doubt)
        bank.when(is_number, reading.doubt)
        bank.when([*is_number, 1 - self._doubts - self._aside], -reading.doubt)
