"""Bind each number to its label and unit, and notice when a quantity is given unclearly."""

from __future__ import annotations

from dataclasses import dataclass

from graftcore.channels import ChannelType
from graftcore.linear import TRUE, Linear
from graftcore.opcodes import At, Fetch, Head, Latest
from graftrt.reading.events import Events, Name
from graftrt.reading.glossary import Glossary
from graftrt.reading.numerals import Numerals
from graftrt.text.lexer import Lexer
from graftrt.text.turns import Turns
from graftrt.wiring import TRIT

NEARBY = Latest(32)  # how far a label may stand from its number, and a number from its unit
_MUTE = 24  # more than any digit, or any difference of two


@dataclass(frozen=True)
class Reading:
    """A value for a quantity. A unit after the number makes a second, fuller reading."""

    name: Name
    unit: list[Linear]  # a flag, then the code
    negative: Linear
    doubt: Linear
    digits: dict[int, Linear]

    @property
    def flags(self) -> list[Linear]:
        return [*self.name.all, *self.unit, self.negative, self.doubt]

    @property
    def number(self) -> list[Linear]:
        return [self.negative, *self.digits.values()]


class Reader:
    def __init__(
        self, lexer: Lexer, turns: Turns, numerals: Numerals, glossary: Glossary, events: Events
    ) -> None:
        self._wiring = wiring = lexer.wiring
        self._turns, self._events = turns, events
        self._glossary, self._numerals = glossary, numerals
        self.reading = self._reading("reading")
        self._revision = wiring.channel("revision")  # a reading not at the end of its number
        self._crowding = wiring.channel("crowding")  # this number follows another too closely
        digit = wiring.channel("in number")
        lexer.bank.when([lexer.digit(0)], digit)
        self._read(digit)

    def _reading(self, stem: str, digits: dict[int, Linear] | None = None) -> Reading:
        wiring, own = self._wiring, self._numerals.digits
        code = wiring.several(f"{stem} unit code", self._glossary.unit_code.width, TRIT)
        return Reading(
            Name.called(stem, wiring, self._glossary),
            [wiring.channel(f"{stem} unit"), *code],
            wiring.channel(f"{stem} negative"),
            wiring.channel(f"{stem} doubt"),
            digits or dict(zip(own, wiring.like(f"{stem} digit", [*own.values()]), strict=True)),
        )

    def _read(self, digit: Linear) -> None:
        wiring, events, numerals = self._wiring, self._events, self._numerals

        # First layer: every digit learns the label, unit and sign that stand before it.
        values = [events.rounded_off, *events.label.all]
        rounded_off, *label = wiring.look("open label", NEARBY, events.label_key, values)
        values = [events.adjacent, *events.unit]
        crowded, *unit = wiring.look("open unit", NEARBY, events.unit_key, values)
        values = [events.number_open, events.after_comma]
        is_open, comma = wiring.look("open number", NEARBY, events.number_key, values)
        values = [numerals.negative, numerals.in_name, numerals.spoiled]
        negative, in_name, spoiled = wiring.look("sign", NEARBY, numerals.start, values)
        record = self._reading("record", numerals.digits)
        free, crowding, attaches, names = wiring.several("bound", 4)
        bank = wiring.gates("bind digits")
        bank.copy([digit, 1 - in_name], label, record.name.all)
        bank.when([digit, 1 - in_name, 1 - label[0]], free)
        bank.copy([digit, 1 - rounded_off], [*unit, crowded], [*record.unit, crowding])
        bank.when([digit, negative], record.negative)
        bank.when([digit], record.doubt)
        bank.when([digit, numerals.valid, 1 - spoiled, 1 - crowded], -record.doubt)
        bank.when([digit, numerals.valid, 1 - spoiled, crowded, rounded_off], -record.doubt)
        bank.when([events.unit[0], is_open], attaches)
        bank.when([events.unit[0], is_open, comma, events.shy], -attaches)
        bank.when([events.trailer.flag, 1 - events.choice, is_open, 1 - comma], names)

        # Second layer: the end of a number, a unit or a trailing label asks the last digit.
        # A unit with digits of its own looks past them: they have no label.
        last = self._reading("last")
        last_free, last_crowding = wiring.several("last bound", 2)
        targets = (*last.flags, *last.digits.values(), last_free, last_crowding)
        fetched = (*record.flags, *record.digits.values(), free, crowding)
        head, unlabelled = (
            Head(targets, refuses=(events.unit_has_digits,)),
            digit - record.name.flag,
        )
        wiring.ops.append(Fetch("last", NEARBY, ((digit, 0),), fetched, [head], (unlabelled,)))
        reading, bank = self.reading, wiring.gates("bind numbers")
        cases = [
            ([events.number, last.name.flag], last.name, last.unit, False),
            ([attaches, last.name.flag], last.name, unit, True),
            ([names, last_free, unit[0]], events.trailer, unit, True),
            ([names, last_free, 1 - unit[0]], events.trailer, last.unit, True),
        ]
        for conditions, name, its_unit, revises in cases:
            bank.copy(conditions, [*name.all, *its_unit, last.negative, last.doubt], reading.flags)
            bank.when(conditions, self._revision * revises)
        bank.when([events.number, last_crowding], self._crowding)
        # Of the keys that are asked for digits, these two must have none.
        no_number = _MUTE * (events.choice + self._turns.user)
        for place, value in last.digits.items():
            bank.restore(value, reading.digits[place], no_number)
        # A choice's "number" is its code, so that two different choices conflict.
        bank.copy([events.choice], events.trailer.all, reading.name.all)
        for trit, target in zip(events.trailer.sense, reading.digits.values(), strict=False):
            bank.when([events.choice, trit], target)
            bank.when([events.choice, -trit], 2 * target)
        bank.when([events.choice], self._revision)

    def conflicts(self) -> tuple[Linear, list[Linear]]:
        """A flag, and the quantity's tags, wherever a reading cannot be trusted.

        Each reading is compared with any one before it. The first that differs sees only others.
        """
        wiring, reading = self._wiring, self.reading
        found, tags = reading.name.flag, reading.name.tags
        # Keys are moved one token on, so that a reading does not find itself.
        sources = [self._events.number + self._revision, found, *tags, *reading.unit]
        sources += reading.number
        shifted = wiring.look("shifted", At(1), TRUE, sources, shift=1)
        moved, bank = wiring.like("moved", sources), wiring.gates("move readings")
        for source, target in zip(shifted, moved, strict=True):
            bank.restore(source, target)
        was_item, was_found, *rest = moved
        old_tags, rest = rest[: len(tags)], rest[len(tags) :]
        old_unit, old_number = rest[: len(reading.unit)], rest[len(reading.unit) :]

        comparisons = [
            ("earlier value", [was_found, *old_number], [found, *reading.number]),
            ("earlier unit", old_unit, reading.unit),
        ]
        earlier = {name: wiring.like(name, old) for name, old, _ in comparisons}
        for name, old, _ in comparisons:
            self._turns.recall(name, old[0], old_tags, old, [(tags, earlier[name])])
        neighbour = wiring.look("neighbour", Latest(32), was_item, [was_found, *old_tags])
        flag, *marks = suspect = wiring.several("suspect", len(tags) + 1)
        difference = wiring.channel("difference", ChannelType(0, 256, is_whole=False))
        bank = wiring.gates("compare readings")
        bank.analog = True
        for name, _, new in comparisons:
            absent = 12 * (2 - earlier[name][0] - new[0])
            for before, now in zip(earlier[name][1:], new[1:], strict=True):
                bank.kink(before - now - 0.5 - absent, difference)
                bank.kink(now - before - 0.5 - absent, difference)
        bank.when([reading.doubt], difference)
        bank.copy([self._crowding], neighbour, suspect)

        # The other flag is 0 here: a crowding number has no label, so it is no reading.
        conflict = wiring.like("conflict", suspect)
        bank = wiring.gates("flag conflicts")
        bank.analog = True
        bank.copy([flag], [flag, *marks], conflict)
        for source, target in zip([found, *tags], conflict, strict=True):
            bank.when([source], target)
            bank.when([source, 1 - 2 * difference], -target)
        return conflict[0], conflict[1:]
