"""Fetch the inputs of the program that is asked for, and count what is wrong with each."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from graftcore.channels import ChannelType
from graftcore.linear import TRUE, ZERO, Linear, dot, total
from graftcore.programs import MAX_DECIMALS, MAX_WHOLE_DIGITS, NUMERALS, Formula, Input, Kind
from graftlang import units
from graftrt.gathering.conflicts import conflicts, number_conflicts
from graftrt.gathering.memory import Memory, Remembered, Terms
from graftrt.gathering.slots import AMBIGUOUS, BAD_UNIT, MISSING, OUT_OF_RANGE, Slot, slots_for
from graftrt.grammar.lexicon import Use
from graftrt.reader import BEGUN, DOUBTED, OVERLAPS, SWALLOWS, Reader
from graftrt.reading.lanes import Unit
from graftrt.reading.mentions import bits_for
from graftrt.reading.places import Places
from graftrt.reading.quantities import OTHER_SCALE
from graftrt.reading.readings import Readings
from graftrt.text.turns import Turns
from graftrt.texts.reach import latest_texts
from graftrt.wiring import DIGIT, TRIT, Gates

_EXCESS = ChannelType(
    0, 9 * (MAX_WHOLE_DIGITS + MAX_DECIMALS)
)  # the sum of digits beyond an input's own
_COUNT = ChannelType(0, 16)


@dataclass(frozen=True)
class _Lanes:
    """An input as attention brings it, with noise."""

    marks: list[Linear]  # whether it is there, is negative and has a unit, and then its sense
    option: list[Linear]  # the bits of a choice
    digits: list[Linear]
    notes: list[Linear]  # counts: it has too many digits, is in conflict, is at least mentioned
    unit: list[Linear]

    @property
    def groups(self) -> list[list[Linear]]:
        return [self.marks, self.option, self.digits, self.notes, self.unit]


class Slots:
    def __init__(
        self, turns: Turns, reader: Reader, on: dict[str, Linear], programs: Sequence[Formula]
    ) -> None:
        self._wiring, self._turns, self._reader = turns.wiring, turns, reader
        self._quantities, self._on = reader.quantities, on
        self._programs = programs
        self._conversing = [program for program in programs if program.converses]
        self.all = slots_for(self._wiring, programs)
        # A follow-up that changes nothing, or has a number or a unit that no input took.
        self.unclear = self._wiring.channel("not followed") * bool(self._conversing)
        self._is_call = total(on[program.name] for program in programs if program.call)
        self.unconfirmed = self._wiring.channel("not confirmed") * bool(self._is_call)

    def fetch(self, named: Mapping[str, Linear], consent: Linear) -> None:
        wiring, lanes = self._wiring, [self._lanes(slot) for slot in self.all]
        self._consent = consent
        if self._reader.readings:
            self._fetch_numbers(self._reader.readings, lanes)
        self._fetch_wholes(lanes)
        self._note_words(lanes)
        self._note_texts(lanes)
        if self._conversing:
            lanes = self._remembered(lanes, named)
        conditions = [self._is_call, 1 - self._consent - self.unclear]
        wiring.gates("doubt call").when(conditions, self.unconfirmed)
        self._measure_texts(lanes)
        for slot, own in zip(self.all, lanes, strict=True):
            (present, negative, *_), (too_long, conflict, mention) = own.marks, own.notes
            bank = wiring.gates(f"restore input {slot.index}")
            for source, digit in zip(own.digits, slot.digits.values(), strict=True):
                if digit:
                    bank.restore(source, digit)
            bank.when([negative], slot.early.negative)
            bank.when([1 - negative], slot.positive)
            bank.when([1 - present], slot.unread)
            bank.any(too_long, slot.too_long + slot.faults[OUT_OF_RANGE])
            # A default must not stand in for a value that is named but could not be read.
            bank.when([1 - present], slot.faults[MISSING])
            bank.when([1 - present, 1 - mention], -slot.faults[MISSING])
            wiring.gates(f"note conflict {slot.index}").any(conflict, slot.faults[AMBIGUOUS])
            bank = wiring.gates(f"mark input {slot.index}")
            for program, item in slot.users.items():
                self._mark(bank, slot, program, own)
                if item.kind in NUMERALS:
                    self._mark_unit(bank, slot, program, own)
            early, marks = ([x.negative, x.defaulted, *x.choices] for x in (slot.early, slot.marks))
            wiring.gates(f"settle marks {slot.index}").copy([], early, marks)

    def _lanes(self, slot: Slot) -> _Lanes:
        wiring, quantities, stem = self._wiring, self._quantities, f"slot {slot.index}"
        bits = max(bits_for(item) * bool(item.choices) for item in slot.users.values())
        return _Lanes(
            wiring.several(f"{stem} mark", 3)
            + wiring.several(f"{stem} sense", quantities.sense_code.width, TRIT),
            wiring.several(f"{stem} option", bits),
            [own and wiring.channel(f"{stem} rough {p}", DIGIT) for p, own in slot.digits.items()],
            [
                wiring.channel(f"{stem} too long", _EXCESS),
                *wiring.several(f"{stem} note", 2, _COUNT),
            ],
            Unit.called(f"{stem} unit", wiring, quantities).code,
        )

    def _when_on(self, program: str) -> Linear:
        """A program that is alone need not wait to know that it is on."""
        return self._on[program] if len(self._on) > 1 else TRUE

    def _fetch_numbers(self, readings: Readings, lanes: list[_Lanes]) -> None:
        reading = readings.reading
        name, recall, wanted = reading.name, self._turns.recall, list(map(self._wanted, self.all))
        mentions = [own.notes[2] for own in lanes]
        lanes = [own for own, tags in zip(lanes, wanted, strict=True) if tags]
        places = None
        if self._quantities.places:
            places = Places(self._turns, readings, self._quantities, self._reader.signs["apart"])
        wanted = self._taking_hints("labelled", name.flag, reading.tags, [*filter(None, wanted)])
        if places:
            wanted = self._with_places(places, mentions, wanted)
        count = len(reading.digits)
        targets = [
            [
                *own.marks[:2],
                *own.marks[3:],
                *(digit or own.notes[0] for digit in own.digits[:count]),
                *[own.notes[0]] * (count - len(own.digits)),
            ]
            for own in lanes
        ]
        values = [name.flag, reading.negative, *name.sense, *reading.digits.values()]
        recall("inputs", name.flag, reading.tags, values, [*zip(wanted, targets, strict=True)])
        heads = [(tags, [own.marks[2], *own.unit]) for tags, own in zip(wanted, lanes, strict=True)]
        recall("units", reading.unit.flag, reading.tags, reading.unit.all, heads)
        self._note("conflicts", number_conflicts(self._turns, readings), wanted, lanes)

    def _with_places(
        self, places: Places, mentions: list[Linear], wanted: list[list[Linear]]
    ) -> list[list[Linear]]:
        """An input that has no reading may take a number that has no name."""
        own = {slot.index: tags for slot in self.all if (tags := self._wanted(slot))}
        calls = [(program, self._when_on(program.name)) for program in self._programs]
        shared = places.share(calls, own, mentions)
        return [[*tags, old[-1]] for tags, old in zip(shared, wanted, strict=True)]

    def _fetch_wholes(self, lanes: list[_Lanes]) -> None:
        for number, (program, seen) in enumerate(self._reader.sightings):
            stem, found, tags = f"value {number}", seen.found, seen.tags
            wanted = [[self._when_on(program) * bit for bit in own] for own in seen.wanted.values()]
            if found.is_weak:
                tags = [*tags, found.is_weak]
                wanted = self._taking_hints(f"labelled {stem}", found.flag, tags, wanted)
            own, values = [lanes[n] for n in seen.wanted], [found.flag, *found.digits]
            targets = [[x.marks[0], *x.digits[: len(found.digits)]] for x in own]
            self._turns.recall(stem, found.flag, tags, values, [*zip(wanted, targets, strict=True)])
            conflict = conflicts(self._turns, stem, tags, [values], seen.doubt, found.goes_on)
            self._note(f"conflicts of {stem}", conflict, wanted, own)

    def _note_words(self, lanes: list[_Lanes]) -> None:
        """What the turn as a whole says of each input: its votes, and why it may be unsound."""
        reader, signs, bank = self._reader, self._reader.signs, self._wiring.gates("note inputs")
        unsettling = {Kind.ROW: signs["name_unsure"], Kind.DATE: signs["moves_date"]}
        for use, item, own in self._inputs(lanes):
            on, (present, *_), (_, conflict, mention) = (
                self._when_on(use.program),
                own.marks,
                own.notes,
            )
            bank.when([on, reader.mentioned.get(use, ZERO)], mention)
            if item.kind in NUMERALS and item.default is not None:
                bank.when([on, signs["leftover"]], mention)
                bank.when([on, signs["stray_unit"]], mention)
            if sign := unsettling.get(item.kind):
                bank.when([on, sign], mention + conflict)
            if votes := reader.votes.get(use):
                bank.when([on, votes[0][1]], present)
                bank.when([on, votes[0][0], 1 - votes[0][1]], present)
                for (zero, one), bit in zip(
                    votes, own.option if item.choices else own.digits, strict=False
                ):
                    bank.when([on, one], bit)
                    bank.when([on, one, zero], conflict)
                bank.when([on, votes[0][1], signs["sweeps"] * (not item.choices)], conflict)

    def _note_texts(self, lanes: list[_Lanes]) -> None:
        """A word of another input inside a text may belong to either."""
        reader, bank = self._reader, self._wiring.gates("note texts")
        for use, has_text in reader.has_text.items():
            on, own = self._when_on(use.program), lanes[use.slot]
            doubted, begun, swallows, overlaps = (
                reader.text_signs.get((use, sign), ZERO)
                for sign in (DOUBTED, BEGUN, SWALLOWS, OVERLAPS)
            )
            bank.when([on, has_text], own.marks[0])
            doubts = [[doubted], [begun, 1 - has_text]]
            for other, item, theirs in self._inputs(lanes):
                if other.program == use.program and item.kind is not Kind.TEXT:
                    bank.when([on, has_text, overlaps], theirs.notes[1] + theirs.notes[2])
                elif other.program == use.program and other != use:
                    doubts.append([swallows, 1 - reader.has_text[other]])
            for conditions in doubts:
                bank.when([on, *conditions], own.notes[1] + own.notes[2])

    def _measure_texts(self, lanes: list[_Lanes]) -> None:
        """One that is too far back for the answer to reach is asked for again."""
        latest = latest_texts(self._turns, self._reader.texts) if self._reader.texts else {}
        bank = self._wiring.gates("miss far texts")
        for (name, index), own in ((text.use, own) for text, own in latest.items()):
            self.all[index].text_lengths[name] = own.length
            conditions = [self._on[name], lanes[index].marks[0], 1 - own.is_near]
            bank.when(conditions, self.all[index].faults[MISSING])

    def _inputs(self, lanes: list[_Lanes]) -> Iterator[tuple[Use, Input, _Lanes]]:
        for slot, own in zip(self.all, lanes, strict=True):
            yield from ((Use(name, slot.index), item, own) for name, item in slot.users.items())

    def _taking_hints(
        self, stem: str, key: Linear, tags: list[Linear], wanted: list[list[Linear]]
    ) -> list[list[Linear]]:
        """Each with the last tag, that of a weak reading, unless the turn has a strong one."""
        wiring = self._wiring
        strong, weak = (wiring.several(name, len(wanted)) for name in (stem, f"not {stem}"))
        heads = [([*own, ZERO], [flag]) for own, flag in zip(wanted, strong, strict=True)]
        self._turns.recall(stem, key, tags, [key], heads)
        wiring.gates(f"take hints if not {stem}").copy([], [1 - flag for flag in strong], weak)
        return [[*own, flag] for own, flag in zip(wanted, weak, strict=True)]

    def _note(
        self, name: str, conflict: list[Linear], wanted: list[list[Linear]], lanes: list[_Lanes]
    ) -> None:
        heads = [(tags, [own.notes[1]]) for tags, own in zip(wanted, lanes, strict=True)]
        self._turns.recall(name, conflict[0], conflict[1:], conflict[:1], heads)

    def _remembered(self, lanes: list[_Lanes], named: Mapping[str, Linear]) -> list[_Lanes]:
        """From an earlier turn, for each input that this one does not give.

        A unit is remembered by itself, so that a bare number can have the one that came last.
        """
        self._judge_follow_up(lanes, total(named.values()))
        wanted: list[Remembered] = []
        for slot, own in zip(self.all, lanes, strict=True):
            given = own.marks[0] + own.notes[2]
            has_choice = any(len(units.guesses(item)) > 1 for item in slot.users.values())
            value = [*own.marks, *own.option, *filter(None, own.digits), own.notes[0], own.notes[2]]
            given += self._reader.skips.get(slot.index, ZERO)
            has_default = any(item.default is not None for item in slot.users.values())
            wanted += [Remembered(value, given, has_default=has_default)]
            wanted += [Remembered([own.notes[1]], given, is_late=True)]
            wanted += [Remembered(own.unit, own.marks[2] if has_choice else given)]
        if consent := self._consent:
            wanted.append(Remembered([consent], consent + self._reader.signs["wavers"]))
        on = [*self._on.values()]
        found = Memory(self._turns).recall(on, self._case_goes_on(lanes, named), wanted)
        self._consent = consent and found[consent]
        return [_Lanes(*([x and found[x] for x in group] for group in own.groups)) for own in lanes]

    def _case_goes_on(self, lanes: list[_Lanes], named: Mapping[str, Linear]) -> Terms:
        """A turn that names the program starts afresh if it has unknown words, or all inputs."""
        signs, is_named = self._reader.signs, total(named.values())
        is_reply, is_same = signs["is_reply"], 1 - signs["new_case"]
        converses = total(self._on[program.name] for program in self._conversing)
        terms: Terms = [([is_same, 1 - is_named], 1)]
        is_known = 1 - signs["unknown"] - signs["leftover"] - self._is_call
        for known in ([is_reply], [1 - is_reply, is_known]):
            terms.append(([is_same, is_named, *known], 1))
            for program in self._conversing:
                pairs = zip(lanes, program.inputs, strict=False)
                needed = [own.marks[0] for own, item in pairs if item.default is None]
                terms.append(([is_same, named[program.name], *known, *needed], -1))
        return [([converses, *conditions], sign) for conditions, sign in terms]

    def _judge_follow_up(self, lanes: list[_Lanes], is_named: Linear) -> None:
        """A turn changes a case only in known words. With others its values are asked for again."""
        signs, bank = self._reader.signs, self._wiring.gates("judge follow-up")
        unasked, is_same = 1 - signs["is_reply"], 1 - signs["new_case"]
        for own in lanes:
            bank.when(
                [1 - is_named, unasked, is_same, signs["unknown"], own.marks[0]], own.notes[1]
            )
        follows = [total(self._on.values()) - is_named, is_same]
        replies = (*self._reader.has_text.values(), *self._reader.skips.values())
        follows.append(1 - self._consent - total(replies))
        is_clear = 1 - signs["leftover"] - signs["stray_unit"]
        nothing = 1 - total(own.marks[0] + own.notes[2] for own in lanes)
        bank.when(follows, self.unclear)
        bank.when([*follows, is_clear], -self.unclear)
        bank.when([*follows, is_clear, nothing], self.unclear)

    def _wanted(self, slot: Slot) -> list[Linear]:
        """Nothing, if no program has a number here."""
        users = [name for name, item in slot.users.items() if item.kind in NUMERALS]
        quantities = self._quantities
        codes = [quantities.tags.bits[quantities.quantity(Use(n, slot.index))] for n in users]
        return [dot(map(self._when_on, users), bits) for bits in zip(*codes, strict=True)]

    def _mark(self, bank: Gates, slot: Slot, program: str, own: _Lanes) -> None:
        quantities, item, on, owners = (
            self._quantities,
            slot.users[program],
            self._on[program],
            (program,),
        )
        absent = slot.faults[MISSING] if item.default is None else slot.early.defaulted
        if item.choices and item.default is not None:
            absent += slot.early.choices[int(item.default)]
        bank.when([on, 1 - own.marks[0]], absent, owners=owners)
        for option, flag in enumerate(slot.early.choices[: len(item.choices)]):
            bits = [bit if option >> n & 1 else 1 - bit for n, bit in enumerate(own.option)]
            bank.when([on, own.marks[0], *bits], flag, owners=owners)
        if item.kind in NUMERALS:
            senses = quantities.senses.get(quantities.quantity(Use(program, slot.index)), [])
            for number, sense in enumerate(senses):
                if all(use.program != program for use in sense):  # a label that is not for us
                    found = quantities.sense_code.matches(number, own.marks[3:])
                    bank.when([on, found], slot.faults[AMBIGUOUS], owners=owners)

    def _mark_unit(self, bank: Gates, slot: Slot, program: str, own: _Lanes) -> None:
        """A factor's flag is never a difference of two neurons: its zero must be exact."""
        code, on, owners = self._quantities.unit_code, self._on[program], (program,)
        accepted, is_written = units.accepted_units(slot.users[program]), own.marks[2]
        for kind in code.points:
            found = [on, code.matches(kind, own.unit)]
            if accepted and kind in accepted:
                bank.when(found, slot.early.factors[accepted[kind]], owners=owners)
                bank.when([*found, is_written], slot.has_unit, owners=owners)
            elif accepted is None:
                if kind == OTHER_SCALE or kind in units.NEVER_ASSUMED:
                    bank.when([*found, is_written], slot.faults[BAD_UNIT], owners=owners)
            elif kind != units.WORDLIKE:  # which is a mere word to other inputs
                bank.when([*found, is_written], slot.faults[BAD_UNIT] + slot.unread, owners=owners)
