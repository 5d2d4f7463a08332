"""Fetch the inputs of the program that is asked for, convert their units and judge them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from graftcore.linear import ZERO, Linear, channel, channels, dot, total
from graftcore.opcodes import VETO, Bank, Circuit, sharpening
from graftcore.programs import Input
from graftio.formats.lowered import Lowered, choice_channel, value_channel
from graftreleased.float32.library import units
from graftreleased.float32.library.codes import Tags
from graftreleased.float32.library.glossary import MAYBE_INCHES, NO_UNIT, OTHER_SCALE, Glossary
from graftreleased.float32.library.lexer import Lexer
from graftreleased.float32.library.numerals import Numerals
from graftreleased.float32.library.reader import Reader
from graftreleased.float32.library.scope import Scopes
from graftreleased.float32.library.spelling import label_patterns
from graftreleased.float32.library.turns import Turns

# A slot's status is a sum of these; `verdict` picks the one to report.
MISSING, BAD_UNIT, OUT_OF_RANGE, AMBIGUOUS = 1, 2, 4, 8
MAX_STATUS = 3 * AMBIGUOUS + OUT_OF_RANGE + BAD_UNIT + MISSING
SILENCE = 2.0**84  # for a flag: outweighs whatever another program leaves in a register
_EDGE = 2.0**-20  # a value on the edge of its range may be this much off after rounding


def verdict(status: int) -> int:
    if status >= AMBIGUOUS:
        return AMBIGUOUS
    return next((fault for fault in (MISSING, BAD_UNIT, OUT_OF_RANGE) if status & fault), 0)


def status_channel(slot: int) -> str:
    return f"status:{slot}"


@dataclass(frozen=True)
class _Fetched:
    present: Linear
    value: Linear
    sense: list[Linear]
    unit: list[Linear]


class Slots:
    """Slot `i` holds input `i` of whichever program is on. All of it is zero off the header."""

    def __init__(
        self,
        circuit: Circuit,
        turns: Turns,
        scopes: Scopes,
        glossary: Glossary,
        programs: Sequence[Lowered],
        whole_digits: int,
    ) -> None:
        self._whole_digits = whole_digits
        self._circuit, self._turns, self._glossary = circuit, turns, glossary
        self._on = {program.name: scopes.on[program.name] for program in programs}
        count = max(len(program.inputs) for program in programs)
        self._users = [
            [(p.name, p.inputs[slot]) for p in programs if slot < len(p.inputs)]
            for slot in range(count)
        ]
        self.status = [channel(status_channel(slot)) for slot in range(count)]
        self.given = channel("given")  # how many inputs the turn holds
        self.halt = channel("halt")  # above 0 unless a program has all its inputs
        self.wild = channel("wild")  # above 0 if an input is out of range
        self._defaulted = channels("defaulted", count)
        self._excess = channels("excess", count)

    def largest(self, item: Input) -> float:
        """The most that a prompt can put in this input's slot."""
        return float(10**self._whole_digits * max(units.factors(item)))

    def fetch(self, reader: Reader, numerals: Numerals) -> None:
        glossary, reading = self._glossary, reader.reading
        fetched = [
            _Fetched(
                channel(f"slot {slot} present"),
                channel(f"slot {slot} value"),
                channels(f"slot {slot} sense", glossary.senses.width),
                channels(f"slot {slot} unit", glossary.unit_code.width),
            )
            for slot in range(len(self.status))
        ]
        unitless = reading.name.flag - reading.unit[0]
        none = glossary.unit_code.points[NO_UNIT]
        unit = [part + unitless * zero for part, zero in zip(reading.unit[1:], none, strict=True)]
        values = [reading.name.flag, *reading.name.sense, *unit, *reading.limbs]
        heads = [
            (
                self._wanted(slot),
                [f.present, *f.sense, *f.unit, *(f.value * w for w in numerals.weights)],
            )
            for slot, f in enumerate(fetched)
        ]
        self._turns.recall("inputs", reader.keys, reading.name.tags, values, heads)
        bank = self._circuit.bank("convert units", analog=True)
        bank.when([1 - total(self._on.values())], self.halt)
        bank.when([], self.given, total(f.present for f in fetched))
        for slot, users in enumerate(self._users):
            for name, item in users:
                self._convert(bank, name, slot, item, fetched[slot])
        self._check_ranges()

    def judge(self, reader: Reader, lexer: Lexer) -> None:
        """Finish each slot's status. This runs beside the arithmetic."""
        bank = self._circuit.bank("flag ranges", analog=True)
        for slot, status in enumerate(self.status):
            used = total(self._on[name] for name, _ in self._users[slot])
            bank.kink(used, status * OUT_OF_RANGE)
            bank.kink(used - VETO * self._excess[slot], -status * OUT_OF_RANGE)
        flag, tags = reader.conflicts(after=self.wild)
        self._guard_units(reader)
        heads = [(self._wanted(slot), [s * AMBIGUOUS]) for slot, s in enumerate(self.status)]
        self._turns.recall("conflicts", ((flag, 0),), tags, [flag], heads)
        self._guard_defaults(lexer)

    def _wanted(self, slot: int) -> list[Linear]:
        glossary, names = self._glossary, [name for name, _ in self._users[slot]]
        codes = [glossary.tags.bits[glossary.quantity((name, slot))] for name in names]
        return [dot([self._on[name] for name in names], bits) for bits in zip(*codes, strict=True)]

    def _convert(self, bank: Bank, name: str, slot: int, item: Input, fetched: _Fetched) -> None:
        glossary, on, owners = self._glossary, self._on[name], (name,)
        value = channel(value_channel(slot))

        def fault(kind: int) -> Linear:
            return self.status[slot] * kind + self.halt

        if item.default is None:
            absent = fault(MISSING)
        elif item.choices:
            absent = channel(choice_channel(slot, int(item.default))) + self._defaulted[slot]
        else:
            absent = value * item.default + self._defaulted[slot]
        bank.when([on, 1 - fetched.present], absent, owners=owners)
        meanings = glossary.meanings.get(glossary.quantity((name, slot)), [])
        uses = [next((use for use in meaning if use.program == name), None) for meaning in meanings]
        cases = [
            ([on, glossary.senses.matches(sense, fetched.sense)], use)
            for sense, use in enumerate(uses)
        ]
        if not item.choices and all(uses):
            cases = [([on, fetched.present], uses[0])]
        for conditions, use in cases:
            if use is None or (item.choices and use.choice < 0):  # a label that is not for us
                bank.when(conditions, fault(AMBIGUOUS), owners=owners)
            elif item.choices:
                bank.when(conditions, channel(choice_channel(slot, use.choice)), owners=owners)
            else:
                factors, otherwise = self._factors(item)
                bank.when(conditions, value * otherwise, fetched.value, owners)
                bank.when(conditions, fault(BAD_UNIT) * (not otherwise), owners=owners)
                for unit, factor in factors.items():
                    found = [*conditions, glossary.unit_code.matches(unit, fetched.unit)]
                    bank.when(found, value * (factor - otherwise), fetched.value, owners)
                    bank.when(
                        found, fault(BAD_UNIT) * (bool(otherwise) - bool(factor)), owners=owners
                    )

    def _factors(self, item: Input) -> tuple[dict[str, float], float]:
        """Each unit code's factor, and the factor of all other codes. 0 refuses a unit."""
        accepted = units.accepted_units(item)
        if accepted is None:
            scales = [u for u in self._glossary.unit_code.points if u in units.NEVER_ASSUMED]
            return dict.fromkeys([OTHER_SCALE, *scales], 0.0), 1.0
        words = dict.fromkeys([NO_UNIT, *self._glossary.private_units], 1.0)
        return words | {MAYBE_INCHES: accepted.get(units.WORDLIKE, 1.0)} | accepted, 0.0

    def _check_ranges(self) -> None:
        bank = self._circuit.bank("check ranges", analog=True)
        for slot, users in enumerate(self._users):
            value = channel(value_channel(slot))
            for name, item in users:
                if not item.choices:
                    scale = min(1.0, 2.0**36 / self.largest(item))  # it will serve as a veto
                    target = (self._excess[slot] + self.wild) * scale
                    for side, end in zip((-1, 1), item.range, strict=True):
                        step = _EDGE * (abs(end) or min(units.factors(item)))
                        gain = sharpening(step)
                        beyond = (side * (value - end) - step) * gain - self.unless_on([name])
                        bank.kink(beyond, target * (1 / gain), owners=(name,))

    def unless_on(self, names: Sequence[str]) -> Linear:
        """Silences a gate while another program is on, and is exactly 0 otherwise."""
        return SILENCE * total(flag for name, flag in self._on.items() if name not in names)

    def _guard_units(self, reader: Reader) -> None:
        """After "154 lb", a bare "154" must not be taken for kilograms."""
        dropped = [
            channels(f"slot {s} dropped", len(reader.dropped_unit)) for s in range(len(self.status))
        ]
        heads = [(self._wanted(slot), targets) for slot, targets in enumerate(dropped)]
        self._turns.recall(
            "dropped units", reader.keys, reader.reading.name.tags, reader.dropped_unit, heads
        )
        bank = self._circuit.bank("guard units")
        for (flag, *code), status, users in zip(dropped, self.status, self._users, strict=True):
            for name, item in users:
                factors, otherwise = ({}, 1.0) if item.choices else self._factors(item)
                on, fault = self._on[name], status * AMBIGUOUS
                bank.when([on, flag], fault * (otherwise != 1), owners=(name,))
                for unit, factor in factors.items():
                    change = (factor != 1) - (otherwise != 1)
                    bank.when(
                        [on, self._glossary.unit_code.matches(unit, code)],
                        fault * change,
                        owners=(name,),
                    )

    def _guard_defaults(self, lexer: Lexer) -> None:
        """A default must not stand in for a value that is named but could not be read."""
        wanted = [
            (slot, name, item)
            for slot, users in enumerate(self._users)
            for name, item in users
            if item.default is not None and item.labels
        ]
        if not wanted:
            return
        quantities = {
            (slot, name): self._glossary.quantity((name, slot)) for slot, name, _ in wanted
        }
        tags = Tags(sorted(set(quantities.values())))
        found, bits = channel("mention"), channels("mention tag", tags.width)
        lexer.recognise(
            {
                pattern: found + tags.write(quantities[slot, name], bits)
                for slot, name, item in wanted
                for label in item.labels
                if not label.startswith("{}")
                for pattern in label_patterns(lexer.vocabulary, label.replace("{}", ""))
            }
        )
        asking: dict[int, list[Linear]] = {}
        for (slot, name), quantity in quantities.items():
            before = asking.get(slot, [ZERO] * tags.width)
            code = tags.bits[quantity]
            asking[slot] = [
                sum_ + self._on[name] * bit for sum_, bit in zip(before, code, strict=True)
            ]
        heads = [(code, [channel(f"mentioned:{slot}")]) for slot, code in asking.items()]
        self._turns.recall("mentions", ((found, 0),), bits, [found], heads)
        bank = self._circuit.bank("guard defaults")
        for slot in asking:
            bank.when(
                [channel(f"mentioned:{slot}"), self._defaulted[slot]], self.status[slot] * MISSING
            )
