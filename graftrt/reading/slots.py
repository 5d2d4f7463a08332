"""Fetch the inputs of the program that is asked for, and count what is wrong with each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import floor, log10

from graftcore.channels import ChannelType
from graftcore.linear import ZERO, Linear, dot, total
from graftcore.programs import MAX_DECIMALS, MAX_WHOLE_DIGITS, Formula, Input, Program
from graftlang import units
from graftrt.codes import Tags
from graftrt.reading.conflicts import conflicts
from graftrt.reading.glossary import MAYBE_INCHES, OTHER_SCALE, Glossary
from graftrt.reading.memory import Memory
from graftrt.reading.reader import Reader
from graftrt.text.lexer import Lexer
from graftrt.text.spelling import label_patterns
from graftrt.text.turns import Turns
from graftrt.wiring import DIGIT, Gates, Wiring

# In the order in which they are reported: an input has only the first that applies.
FAULTS = AMBIGUOUS, MISSING, BAD_UNIT, OUT_OF_RANGE = (
    "Ambiguous",
    "Missing",
    "Unsupported unit",
    "Out of range",
)
_EXCESS = ChannelType(0, 9 * MAX_WHOLE_DIGITS)  # the sum of the digits above an input's own


def whole_digits(item: Input) -> int:
    """How many digits before the point a value in range can have, in any of its units."""
    most = max(map(abs, item.range)) / min(units.factors(item)) * (1 + 1e-6)
    return 0 if item.choices else min(MAX_WHOLE_DIGITS, floor(log10(max(most, 1))) + 1)


@dataclass(frozen=True)
class Marks:
    """Flags that say how an input was written."""

    negative: Linear
    defaulted: Linear
    factors: dict[float, Linear]  # of its unit
    choices: list[Linear]

    @property
    def all(self) -> list[Linear]:
        return [self.negative, self.defaulted, *self.factors.values(), *self.choices]


@dataclass(frozen=True)
class Slot:
    """Input number `index` of whichever program is on. All of it is zero off the header."""

    index: int
    users: dict[str, Input]
    digits: dict[int, Linear]  # as written, by power of ten
    too_long: Linear  # it has more than those
    positive: Linear
    unread: Linear  # above a half unless there is a number in a unit that the input lists
    early: Marks
    marks: Marks  # the same a layer later, with no trace of noise
    faults: dict[str, Linear]  # counts


def slots_for(wiring: Wiring, programs: Sequence[Program]) -> list[Slot]:
    return [
        _slot(wiring, index, {p.name: p.inputs[index] for p in programs if p.inputs[index:]})
        for index in range(max(len(program.inputs) for program in programs))
    ]


def _slot(wiring: Wiring, index: int, users: dict[str, Input]) -> Slot:
    items = users.values()
    most = max(map(whole_digits, items))
    places = range(-MAX_DECIMALS, most) if most else ()
    factors = sorted({factor for item in items for factor in units.factors(item)})

    def marks(stem: str) -> Marks:
        return Marks(
            wiring.channel(f"{stem} negative"),
            wiring.channel(f"{stem} defaulted"),
            {factor: wiring.channel(f"{stem} times {factor!r}") for factor in factors},
            wiring.several(f"{stem} choice", max(len(item.choices) for item in items)),
        )

    return Slot(
        index,
        users,
        {place: wiring.channel(f"input {index} place {place}", DIGIT) for place in places},
        wiring.channel(f"input {index} too long"),
        wiring.channel(f"slot {index} positive"),
        wiring.channel(f"slot {index} unread", ChannelType(0, 2)),
        marks(f"slot {index}"),
        marks(f"input {index}"),
        {f: wiring.channel(f"input {index} {f.lower()}", ChannelType(0, 3)) for f in FAULTS},
    )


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
        self._conversing = [on[program.name] for program in programs if program.converses]
        self.all = slots_for(self._wiring, programs)
        self.nothing = self._wiring.channel("nothing given")

    def given(self, reader: Reader) -> dict[str, Linear]:
        """For each program, whether the turn holds one of its inputs."""
        if len(self._on) < 2 and not self._conversing:
            return {}
        wiring, glossary, name = self._wiring, self._glossary, reader.reading.name
        key, flags = wiring.channel("input here"), wiring.several("input here", len(self._on))
        own, bank = dict(zip(self._on, flags, strict=True)), wiring.gates("whose input")
        bank.when([name.flag], key)
        for quantity, bits in glossary.tags.bits.items():
            users = [
                own[p]
                for s in self.all
                for p in s.users
                if glossary.quantity((p, s.index)) == quantity
            ]
            bank.when([tag for tag, bit in zip(name.tags, bits, strict=True) if bit], total(users))
        return dict(zip(own, self._turns.any_of("given", key, flags), strict=True))

    def fetch(self, reader: Reader) -> None:
        wiring, reading, recall = self._wiring, reader.reading, self._turns.recall
        name, wanted = reading.name, [self._wanted(slot) for slot in self.all]
        if reading.weak:
            strong = wiring.several("labelled", len(self.all))
            heads = [([*tags, ZERO], [flag]) for tags, flag in zip(wanted, strong, strict=True)]
            recall("labelled", name.flag, reading.tags, [name.flag], heads)
            weak = wiring.several("takes hints", len(self.all))
            wiring.gates("take hints").copy([], [1 - flag for flag in strong], weak)
            wanted = [[*tags, flag] for tags, flag in zip(wanted, weak, strict=True)]
        flags = [name.flag, reading.negative, *name.sense]
        marks = [wiring.like(f"slot {slot.index} mark", flags) for slot in self.all]
        unit = [wiring.like(f"slot {slot.index} unit", reading.unit.all) for slot in self.all]
        rough = [
            [wiring.channel(f"slot {slot.index} rough {p}", DIGIT) for p in slot.digits]
            for slot in self.all
        ]
        # Whether it has too many digits, is in conflict, and is at least mentioned.
        notes = [
            [wiring.channel(f"slot {n} too long", _EXCESS), *wiring.several(f"slot {n} note", 2)]
            for n in range(len(self.all))
        ]
        targets = [
            [*own, *digits, *[note[0] * bool(digits)] * (len(reading.digits) - len(digits))]
            for own, digits, note in zip(marks, rough, notes, strict=True)
        ]
        values = [*flags, *reading.digits.values()]
        recall("inputs", name.flag, reading.tags, values, [*zip(wanted, targets, strict=True)])
        heads = [*zip(wanted, unit, strict=True)]
        recall("units", reading.unit.flag, reading.tags, reading.unit.all, heads)
        flag, tags = conflicts(self._turns, reader)
        recall(
            "conflicts",
            flag,
            tags,
            [flag],
            [(w, [n[1]]) for w, n in zip(wanted, notes, strict=True)],
        )
        self._find_mentions([note[2] for note in notes])
        wiring.gates("count inputs").when([1 - total(own[0] for own in marks)], self.nothing)
        if self._conversing:
            marks, unit, rough, notes = self._remembered(marks, unit, rough, notes)
        for slot in self.all:
            (present, negative, *sense), (too_long, conflict, mention) = (
                marks[slot.index],
                notes[slot.index],
            )
            bank = wiring.gates(f"restore input {slot.index}")
            for source, digit in zip(rough[slot.index], slot.digits.values(), strict=True):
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
                if not item.choices:
                    self._mark_unit(bank, slot, program, unit[slot.index])
            wiring.gates(f"settle marks {slot.index}").copy([], slot.early.all, slot.marks.all)

    def _remembered(self, *groups: list[list[Linear]]) -> list[list[list[Linear]]]:
        """The same lanes, from an earlier turn for each input that this one does not give."""
        marks, *_, notes = groups
        given = [own[0] + note[2] for own, note in zip(marks, notes, strict=True)]
        lanes = [[lane for group in groups for lane in group[slot.index]] for slot in self.all]
        found = map(iter, Memory(self._turns).recall(self._conversing, lanes, given))
        by_slot = [
            [[next(own) for _ in group[n]] for group in groups] for n, own in enumerate(found)
        ]
        return [list(group) for group in zip(*by_slot, strict=True)]

    def _wanted(self, slot: Slot) -> list[Linear]:
        glossary = self._glossary
        codes = [glossary.tags.bits[glossary.quantity((name, slot.index))] for name in slot.users]
        return [dot([self._on[n] for n in slot.users], bits) for bits in zip(*codes, strict=True)]

    def _mark(
        self, bank: Gates, slot: Slot, program: str, present: Linear, sense: list[Linear]
    ) -> None:
        glossary, item, on = self._glossary, slot.users[program], self._on[program]
        absent = slot.faults[MISSING] if item.default is None else slot.early.defaulted
        if item.choices and item.default is not None:
            absent += slot.early.choices[int(item.default)]
        bank.when([on, 1 - present], absent, owners=(program,))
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

    def _find_mentions(self, mentioned: list[Linear]) -> None:
        """Of the inputs that have a default."""
        wiring, lexer = self._wiring, self._lexer
        quantities = {
            (slot.index, name): self._glossary.quantity((name, slot.index))
            for slot in self.all
            for name, item in slot.users.items()
            if item.default is not None and item.labels
        }
        if not quantities:
            return
        tags = Tags(sorted(set(quantities.values())))
        found, bits = wiring.channel("mention"), wiring.several("mention tag", tags.width)
        lexer.recognise(
            {
                pattern: found + tags.write(quantity, bits)
                for (index, name), quantity in quantities.items()
                for label in self.all[index].users[name].labels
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
