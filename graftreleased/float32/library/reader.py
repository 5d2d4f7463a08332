"""Bind each number to its label and unit, and notice when a quantity is given unclearly."""

from __future__ import annotations

from dataclasses import dataclass

from graftcore.linear import TRUE, Linear, channel, channels
from graftcore.opcodes import At, Circuit, Fetch, Head, Latest
from graftreleased.float32.library.events import Events, Name
from graftreleased.float32.library.glossary import Glossary
from graftreleased.float32.library.numerals import Numerals
from graftreleased.float32.library.turns import HEAD_START, Turns

NEARBY = Latest(32)  # how far a label may stand from its number, and a number from its unit
_MUTE = 256  # more than any difference of two limbs or codes


@dataclass(frozen=True)
class Reading:
    """A value for a quantity. A unit after the number makes a second, fuller reading."""

    name: Name
    limbs: list[Linear]
    unit: list[Linear]  # a flag, then the code
    doubt: Linear

    @staticmethod
    def called(stem: str, glossary: Glossary, numerals: Numerals) -> Reading:
        return Reading(
            Name.called(stem, glossary),
            channels(f"{stem} limb", len(numerals.limbs)),
            channels(f"{stem} unit", glossary.unit_code.width + 1),
            channel(f"{stem} doubt"),
        )

    @property
    def all(self) -> list[Linear]:
        return [*self.name.all, *self.limbs, *self.unit, self.doubt]


class Reader:
    def __init__(
        self,
        circuit: Circuit,
        turns: Turns,
        numerals: Numerals,
        glossary: Glossary,
        digit: Linear,
        events: Events,
    ) -> None:
        self._circuit, self._turns, self._events = circuit, turns, events
        self._glossary, self._numerals = glossary, numerals
        self.reading = Reading.called("reading", glossary, numerals)
        self._revision = channel("revision")  # a reading that is not at the end of its number
        self._crowding = channel("crowding")  # this number follows another too closely
        # The unit that an earlier mention had, at a mention that has none.
        self.dropped_unit = channels("dropped unit", len(self.reading.unit))
        self._read(digit)

    @property
    def keys(self) -> tuple[tuple[Linear, int], ...]:
        """A revision may be one token after its first reading, so it gets a head start."""
        return ((self.reading.name.flag - self._revision, 0), (self._revision, HEAD_START))

    def _read(self, digit: Linear) -> None:
        circuit, events, numerals, glossary = (
            self._circuit,
            self._events,
            self._numerals,
            self._glossary,
        )

        # First layer: every digit learns the label, unit and sign that stand before it.
        values = [events.rounded_off, *events.label.all]
        rounded_off, *label = circuit.fetch("open label", NEARBY, events.label_key, values)
        values = [events.adjacent, *events.unit]
        crowded, *unit = circuit.fetch("open unit", NEARBY, events.unit_key, values)
        values = [events.number_open, events.after_comma]
        is_open, comma = circuit.fetch("open number", NEARBY, events.number_key, values)
        values = [numerals.negative, numerals.in_name, numerals.spoiled]
        negative, in_name, spoiled = circuit.fetch("sign", NEARBY, numerals.start, values)
        record = Reading.called("record", glossary, numerals)
        free, crowding, attaches, names = channels("bound", 4)
        bank = circuit.bank("bind digits")
        bank.copy([digit, 1 - in_name], label, record.name.all)
        bank.when([digit, 1 - in_name, 1 - label[0]], free)
        bank.copy([digit, 1 - rounded_off], [*unit, crowded], [*record.unit, crowding])
        bank.copy([digit, 1 - negative], numerals.limbs, record.limbs)
        bank.copy([digit, negative], numerals.limbs, [-limb for limb in record.limbs])
        bank.when([digit], record.doubt)
        bank.when([digit, numerals.valid, 1 - spoiled, 1 - crowded], -record.doubt)
        bank.when([digit, numerals.valid, 1 - spoiled, crowded, rounded_off], -record.doubt)
        bank.when([events.unit[0], is_open], attaches)
        bank.when([events.unit[0], is_open, comma, events.shy], -attaches)
        bank.when([events.trailer.flag, 1 - events.choice, is_open, 1 - comma], names)

        # Second layer: the end of a number, a unit or a trailing label asks the last digit.
        # A unit with digits of its own looks past them: they have no label.
        last = Reading.called("last", glossary, numerals)
        last_free, last_crowding = channels("last bound", 2)
        head = Head((*last.all, last_free, last_crowding), refuses=(events.unit_has_digits,))
        fetched, unlabelled = (*record.all, free, crowding), digit - record.name.flag
        circuit.ops.append(Fetch("last", NEARBY, ((digit, 0),), fetched, [head], (unlabelled,)))
        reading, bank = self.reading, circuit.bank("bind numbers")
        number = [*last.limbs, last.doubt]
        cases = [
            ([events.number, last.name.flag], last.name, last.unit, False),
            ([attaches, last.name.flag], last.name, unit, True),
            ([names, last_free, unit[0]], events.trailer, unit, True),
            ([names, last_free, 1 - unit[0]], events.trailer, last.unit, True),
        ]
        for conditions, name, its_unit, revises in cases:
            sources = [*name.all, *its_unit, *number]
            bank.copy(
                conditions,
                sources,
                [*reading.name.all, *reading.unit, *reading.limbs, reading.doubt],
            )
            bank.when(conditions, self._revision * revises)
        bank.when([events.number, last_crowding], self._crowding)
        # A choice's "number" is its code, so that two different choices conflict.
        sense = events.trailer.sense
        bank.copy([events.choice], events.trailer.all, reading.name.all)
        bank.copy([events.choice], sense, reading.limbs[: len(sense)])
        bank.when([events.choice], self._revision)

    def conflicts(self, after: Linear) -> tuple[Linear, list[Linear]]:
        """A flag, and the quantity's tags, wherever a reading cannot be trusted."""
        circuit, turns, reading = self._circuit, self._turns, self.reading
        found, tags, has_unit = reading.name.flag, reading.name.tags, reading.unit[0]
        # Waiting for `after` keeps these channels out of the widest layers.
        # Keys are moved one token on, so that a reading finds the one before it, not itself.
        item = self._events.number + self._revision
        sources = [item, found, *tags, *reading.limbs, *reading.unit]
        moved = channels("moved", len(sources))
        heads = [Head(tuple(moved), ((TRUE, 1),))]
        circuit.ops.append(Fetch("moved", At(1), ((TRUE, 0),), tuple(sources), heads, after=after))
        was_item, was_found, *rest = moved
        old_tags, old_limbs = rest[: len(tags)], rest[len(tags) : -len(reading.unit)]
        old_unit = rest[-len(reading.unit) :]

        difference = channel("difference")
        comparisons = [
            ("earlier value", [was_found, *old_limbs], [found, *reading.limbs]),
            ("earlier unit", old_unit, [has_unit - self._events.unit_extends, *reading.unit[1:]]),
        ]
        earlier = {name: channels(name, len(old)) for name, old, _ in comparisons}
        for name, old, _ in comparisons:
            turns.recall(name, ((old[0], 0),), old_tags, old, [(tags, earlier[name])], late=True)
        neighbour = circuit.fetch("neighbour", NEARBY, was_item, [was_found, *old_tags], late=True)
        flag, *marks = suspect = channels("suspect", len(tags) + 1)
        bank = circuit.bank("compare readings", analog=True)
        for name, _, new in comparisons:
            absent = _MUTE * (2 - earlier[name][0] - new[0])
            for before, now in zip(earlier[name][1:], new[1:], strict=True):
                bank.kink(before - now - absent, difference)
                bank.kink(now - before - absent, difference)
        bank.when([reading.doubt], difference)
        bank.copy([self._crowding], neighbour, suspect)
        bank.copy([found, 1 - has_unit], earlier["earlier unit"], self.dropped_unit)

        # The other flag is 0 here: a crowding number has no label, so it is no reading.
        conflict = channels("conflict", len(suspect))
        bank = circuit.bank("flag conflicts")
        bank.copy([flag], [flag, *marks], conflict)
        for source, target in zip([found, *tags], conflict, strict=True):
            bank.when([found], target, source)
            bank.kink(1 - difference, -target, source)
        return conflict[0], conflict[1:]
