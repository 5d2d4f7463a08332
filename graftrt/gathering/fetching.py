"""Fetch the inputs of the program that is asked for, and count what is wrong with each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice

from graftcore.channels import ChannelType
from graftcore.linear import ZERO, Linear, dot, total
from graftcore.programs import MAX_WHOLE_DIGITS, NUMERALS, WHOLES, Formula, Input
from graftlang import units
from graftrt.codes import Tags
from graftrt.gathering.conflicts import conflicts, number_conflicts
from graftrt.gathering.memory import Memory
from graftrt.gathering.slots import AMBIGUOUS, BAD_UNIT, MISSING, OUT_OF_RANGE, Slot, slots_for
from graftrt.reading.glossary import MAYBE_INCHES, OTHER_SCALE, Glossary
from graftrt.reading.lanes import Unit
from graftrt.reading.phrases import counts_rows
from graftrt.reading.reader import Reader
from graftrt.reading.words import VAGUE_COUNTS
from graftrt.text.lexer import Lexer
from graftrt.text.spelling import label_patterns
from graftrt.text.turns import Turns
from graftrt.values.whole_inputs import WholeInputs
from graftrt.wiring import DIGIT, TRIT, Gates

_EXCESS = ChannelType(0, 9 * MAX_WHOLE_DIGITS)  # the sum of the digits above an input's own


@dataclass(frozen=True)
class _Lanes:
    """An input as attention brings it, with noise."""

    marks: list[Linear]  # whether it is there, whether it is negative, and its sense
    unit: list[Linear]
    digits: list[Linear]
    notes: list[Linear]  # whether it has too many digits, is in conflict, and is at least mentioned

    @property
    def groups(self) -> list[list[Linear]]:
        return [self.marks, self.unit, self.digits, self.notes]


class Slots:
    def __init__(
        self,
        lexer: Lexer,
        turns: Turns,
        on: dict[str, Linear],
        glossary: Glossary,
        programs: Sequence[Formula],
    ) -> None:
        self._wiring, self._lexer, self._turns = lexer.wiring, lexer, turns
        self._glossary, self._on = glossary, on
        self._programs = {program.name: program for program in programs}
        self._conversing = [program for program in programs if program.converses]
        self.all = slots_for(self._wiring, programs)
        self.nothing = self._wiring.channel("nothing given")

    def given(self, reader: Reader | None, wholes: WholeInputs) -> dict[str, Linear]:
        """For each program, whether the turn holds one of its inputs."""
        if len(self._on) < 2 and not self._conversing:
            return {}
        given = self._given_numbers(reader) if reader else {}
        bank = self._wiring.gates("any input")
        for name, flag in wholes.given.items():
            count, given[name] = flag + given.get(name, ZERO), self._wiring.channel(f"given {name}")
            bank.any(count, given[name])
        return given

    def _given_numbers(self, reader: Reader) -> dict[str, Linear]:
        wiring, glossary, name = self._wiring, self._glossary, reader.reading.name
        key, flags = wiring.channel("input here"), wiring.several("input here", len(self._on))
        own, bank = dict(zip(self._on, flags, strict=True)), wiring.gates("whose input")
        bank.when([name.flag], key)
        for quantity, bits in glossary.tags.bits.items():
            users = [
                own[slot[0]] for slot in glossary.inputs if glossary.quantity(slot) == quantity
            ]
            bank.when([tag for tag, bit in zip(name.tags, bits, strict=True) if bit], total(users))
        return dict(zip(own, self._turns.any_of("given", key, flags), strict=True))

    def fetch(
        self, reader: Reader | None, wholes: WholeInputs, named: Mapping[str, Linear]
    ) -> None:
        wiring, lanes = self._wiring, [self._lanes(slot) for slot in self.all]
        if reader:
            self._fetch_numbers(reader, lanes)
            self._find_mentions([own.notes[2] for own in lanes])
        self._fetch_wholes(wholes, lanes)
        signs = [own.marks[0] for own in lanes] + [
            lanes[n].notes[2] for n in {n for _, n in wholes.hinted}
        ]
        wiring.gates("count inputs").when([1 - total(signs)], self.nothing)
        if self._conversing:
            lanes = self._remembered(lanes, named)
        for slot, own in zip(self.all, lanes, strict=True):
            (present, negative, *sense), (too_long, conflict, mention) = own.marks, own.notes
            bank = wiring.gates(f"restore input {slot.index}")
            for source, digit in zip(own.digits, slot.digits.values(), strict=True):
                bank.restore(source, digit)
            bank.when([negative], slot.early.negative)
            bank.when([1 - negative], slot.positive)
            bank.when([1 - present], slot.unread)
            bank.any(too_long, slot.too_long + slot.faults[OUT_OF_RANGE])
            bank.when([conflict], slot.faults[AMBIGUOUS])
            # A default must not stand in for a value that is named but could not be read.
            bank.when([mention, 1 - present], slot.faults[MISSING])
            bank = wiring.gates(f"mark input {slot.index}")
            for program, item in slot.users.items():
                self._mark(bank, slot, program, present, sense)
                if item.kind in NUMERALS:
                    self._mark_unit(bank, slot, program, own.unit)
            wiring.gates(f"settle marks {slot.index}").copy([], slot.early.all, slot.marks.all)

    def _lanes(self, slot: Slot) -> _Lanes:
        wiring, glossary, stem = self._wiring, self._glossary, f"slot {slot.index}"
        return _Lanes(
            wiring.several(f"{stem} mark", 2)
            + wiring.several(f"{stem} sense", glossary.senses.width, TRIT),
            Unit.called(f"{stem} unit", wiring, glossary).all,
            [wiring.channel(f"{stem} rough {place}", DIGIT) for place in slot.digits],
            [wiring.channel(f"{stem} too long", _EXCESS), *wiring.several(f"{stem} note", 2)],
        )

    def _fetch_numbers(self, reader: Reader, lanes: list[_Lanes]) -> None:
        reading, recall = reader.reading, self._turns.recall
        name, wanted = reading.name, [self._wanted(slot) for slot in self.all]
        lanes, wanted = (
            [own for own, w in zip(lanes, wanted, strict=True) if w],
            [*filter(None, wanted)],
        )
        wanted = self._taking_hints("labelled", name.flag, reading.tags, wanted)
        count = len(reading.digits)
        targets = [
            [
                *own.marks,
                *own.digits[:count],
                *[own.notes[0] * bool(own.digits)] * (count - len(own.digits)),
            ]
            for own in lanes
        ]
        values = [name.flag, reading.negative, *name.sense, *reading.digits.values()]
        recall("inputs", name.flag, reading.tags, values, [*zip(wanted, targets, strict=True)])
        heads = [(tags, own.unit) for tags, own in zip(wanted, lanes, strict=True)]
        recall("units", reading.unit.flag, reading.tags, reading.unit.all, heads)
        self._note("conflicts", number_conflicts(self._turns, reader), wanted, lanes)

    def _fetch_wholes(self, wholes: WholeInputs, lanes: list[_Lanes]) -> None:
        for number, (program, seen) in enumerate(wholes.sightings):
            stem, found, tags = f"value {number}", seen.found, [*seen.tags, seen.is_weak]
            wanted = [[self._on[program] * bit for bit in bits] for bits in seen.wanted.values()]
            wanted, own = (
                self._taking_hints(f"labelled {stem}", found.flag, tags, wanted),
                [lanes[n] for n in seen.wanted],
            )
            values = [found.flag, *found.digits]
            targets = [[x.marks[0], *x.digits[: len(found.digits)]] for x in own]
            self._turns.recall(stem, found.flag, tags, values, [*zip(wanted, targets, strict=True)])
            conflict = conflicts(self._turns, stem, tags, [values], found.doubt, found.goes_on)
            self._note(f"conflicts of {stem}", conflict, wanted, own)
        bank = self._wiring.gates("note findings")
        for (program, index), flag in wholes.hinted.items():
            bank.when([self._on[program], flag], lanes[index].notes[2])
        for (program, index), (affirmed, denied) in wholes.findings.items():
            on, present = self._on[program], lanes[index].marks[0]
            bank.when([on, affirmed], present + lanes[index].digits[0])
            bank.when([on, denied, 1 - affirmed], present)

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

        A turn that names its program and gives all that it needs is a new case, with its defaults.
        """
        fresh, bank = self._wiring.channel("new case"), self._wiring.gates("start afresh")
        for program in self._conversing:
            needed = [
                own.marks[0]
                for own, x in zip(lanes, program.inputs, strict=False)
                if x.default is None
            ]
            if len(needed) < len(program.inputs):
                bank.when([named[program.name], *needed], fresh)
        given = [own.marks[0] + own.notes[2] + fresh * bool(bank.neurons) for own in lanes]
        on = [self._on[program.name] for program in self._conversing]
        found = Memory(self._turns).recall(on, [[*chain(*own.groups)] for own in lanes], given)
        return [
            _Lanes(*([*islice(recalled, len(group))] for group in own.groups))
            for own, recalled in zip(lanes, map(iter, found), strict=True)
        ]

    def _wanted(self, slot: Slot) -> list[Linear]:
        """Nothing, if no program has a number or a choice here."""
        glossary, users = self._glossary, [n for n, x in slot.users.items() if x.kind not in WHOLES]
        codes = [glossary.tags.bits[glossary.quantity((name, slot.index))] for name in users]
        return [dot([self._on[name] for name in users], bits) for bits in zip(*codes, strict=True)]

    def _mark(
        self, bank: Gates, slot: Slot, program: str, present: Linear, sense: list[Linear]
    ) -> None:
        glossary, item, on = self._glossary, slot.users[program], self._on[program]
        absent = slot.faults[MISSING] if item.default is None else slot.early.defaulted
        if item.choices and item.default is not None:
            absent += slot.early.choices[int(item.default)]
        bank.when([on, 1 - present], absent, owners=(program,))
        if item.kind in WHOLES:
            return
        meanings = glossary.meanings.get(glossary.quantity((program, slot.index)), [])
        for number, meaning in enumerate(meanings):
            use = next((use for use in meaning if use.program == program), None)
            found = [on, glossary.senses.matches(number, sense)]
            if use is None or (item.choices and use.choice < 0):  # a label that is not for us
                bank.when(found, slot.faults[AMBIGUOUS], owners=(program,))
            elif item.choices:
                bank.when(found, slot.early.choices[use.choice], owners=(program,))

    def _mark_unit(self, bank: Gates, slot: Slot, program: str, unit: list[Linear]) -> None:
        """A factor's flag is never a difference of two neurons: its zero must be exact."""
        glossary, on, owners = self._glossary, self._on[program], (program,)
        accepted, bad = units.accepted_units(slot.users[program]), slot.faults[BAD_UNIT]
        has_unit, *code = unit
        if accepted is None:
            bank.when([on], slot.early.factors[1], owners=owners)
            for kind in glossary.unit_code.points:
                if kind == OTHER_SCALE or kind in units.NEVER_ASSUMED:
                    bank.when([on, glossary.unit_code.matches(kind, code)], bad, owners=owners)
            return
        bank.when([on, 1 - has_unit], slot.early.factors[1], owners=owners)
        words = dict.fromkeys(glossary.private_units, 1.0)
        words[MAYBE_INCHES] = accepted.get(units.WORDLIKE, 1.0)
        factors = words | accepted
        for kind in glossary.unit_code.points:
            mark = slot.early.factors[factors[kind]] if kind in factors else bad + slot.unread
            bank.when([on, glossary.unit_code.matches(kind, code)], mark, owners=owners)

    def _mentions(self, program: str, item: Input) -> tuple[str, ...]:
        return item.labels + VAGUE_COUNTS * counts_rows(self._programs[program], item)

    def _find_mentions(self, mentioned: list[Linear]) -> None:
        """Of the inputs that have a default."""
        wiring, lexer = self._wiring, self._lexer
        quantities = {
            (slot.index, name): self._glossary.quantity((name, slot.index))
            for slot in self.all
            for name, item in slot.users.items()
            if item.default is not None and item.labels and item.kind not in WHOLES
        }
        if not quantities:
            return
        tags = Tags(sorted(set(quantities.values())))
        found, bits = wiring.channel("mention"), wiring.several("mention tag", tags.width)
        lexer.recognise(
            {
                pattern: found + tags.write(quantity, bits)
                for (index, name), quantity in quantities.items()
                for label in self._mentions(name, self.all[index].users[name])
                if not label.startswith("{}")
                for pattern in label_patterns(lexer.vocabulary, label.replace("{}", ""))
            }
        )
        asking: dict[int, dict[Linear, tuple[int, ...]]] = {}
        for (index, name), quantity in quantities.items():
            asking.setdefault(index, {})[self._on[name]] = tags.bits[quantity]
        heads = [
            ([dot(codes, bit) for bit in zip(*codes.values(), strict=True)], [mentioned[index]])
            for index, codes in asking.items()
        ]
        self._turns.recall("mentions", found, bits, [found], heads)
