"""On the word that ends a number, put together its name, unit and digits as the rules say."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, partial
from math import log10

from graftcore.channels import ChannelType
from graftcore.linear import TRUE, ZERO, Linear, total
from graftcore.opcodes import At, Fetch, Head
from graftlang import units
from graftrt.codes import Code
from graftrt.grammar.lexicon import Meaning, Sense, decimals_of
from graftrt.grammar.marks import Marks
from graftrt.grammar.words import AFTER_LAST
from graftrt.reading.columns import Columns
from graftrt.reading.entries import Entries
from graftrt.reading.lanes import Name, Unit
from graftrt.reading.numerals import Notation, Numerals
from graftrt.reading.phrases import FIRST, SECOND, SHAPES
from graftrt.reading.quantities import OTHER_UNIT, Quantities
from graftrt.text.lexer import WINDOW, Lexer
from graftrt.wiring import DIGIT, TRIT, Gates

Lanes = list[Linear]
Digits = dict[int, Linear]  # by power of ten
NAMINGS = "label second heading suffix count hint prefix bare_first bare_second".split()
NAMINGS += [*SHAPES, "place"]
_PART_DIGITS = 3  # before the point
_MUTE = 128


@dataclass(frozen=True)
class Reading:
    """A value for a quantity."""

    name: Name
    weak: Linear  # it counts only in a turn that has no other reading of its quantity
    unit: Unit
    negative: Linear
    doubt: Linear  # a count
    digits: Digits

    @property
    def tags(self) -> Lanes:
        return [*self.name.tags, self.weak]

    @property
    def number(self) -> Lanes:
        return [self.negative, *self.digits.values()]


class Readings:
    """A method's `delay` is that of the word that ends the number."""

    def __init__(
        self,
        lexer: Lexer,
        marks: Marks,
        entries: Entries,
        quantities: Quantities,
        notation: Notation,
        user: Linear,
    ) -> None:
        self._wiring = wiring = lexer.wiring
        self._marks, self._entries, self._quantities, self._user = marks, entries, quantities, user
        wiring.instruction = "bits"
        self._numerals = numerals = Numerals(lexer, marks.words, notation)
        marks.words.write(self._spelled, 0)
        wiring.instruction = "bind"
        self._columns = Columns(lexer)
        self.reading = Reading(
            Name.called("reading", wiring, quantities),
            wiring.channel("reading weak"),
            Unit.called("reading unit", wiring, quantities),
            wiring.channel("reading negative"),
            wiring.channel("reading doubt", ChannelType(0, 2)),
            {place: wiring.channel(f"reading digit {place}", DIGIT) for place in numerals.digits},
        )
        self.unnamed = wiring.channel("reading unnamed")  # `places.py` gives it its tags
        self._meant, self._before = cache(self._decoded), cache(self._held)
        self._heading = cache(self._above)
        marks.supplied |= {"MISFIT": self._misfit, "HEADED": self._headed, "NAMED": self._named}
        for delay in marks.words.delays:
            self._write(delay)
        # On the end of a number that may be meant to replace the one before, and of any other.
        self.revises, self.settled = marks("revises"), marks("closed") - marks("revises")
        if AFTER_LAST in marks.words.delays:
            self.revises, self.settled = self._on_short_templates()

    def _spelled(self, meaning: Meaning) -> Linear:
        if meaning.value is None:
            return ZERO
        digits, lanes = decimals_of(meaning.value), self._numerals.digits
        if not digits.keys() <= lanes.keys():
            return ZERO
        return self._numerals.valid + total(lanes[place] * n for place, n in digits.items())

    def _decoded(self, field: str, delay: int) -> Lanes:
        """One field of each word's meaning. Here `delay` is that word's."""
        lanes = (Unit if field == "unit" else Name).called(
            f"{field}@{delay}", self._wiring, self._quantities
        )
        self._marks.words.write(lambda m: lanes.write(getattr(m, field), self._quantities), delay)
        return lanes.all

    def _held(self, field: str, skips: str, delay: int) -> Lanes:
        """The same of the latest word that the rule `skips` does not mark, with no noise."""
        seen = self._marks.latest(skips, self._meant(field, delay), delay)
        lanes = self._wiring.like(f"held {field}@{delay}", seen)
        self._marks.bank(f"hold {field}", lambda bank: bank.copy([], seen, lanes))
        return lanes

    def _of_number(self, field: str, skips: str, delay: int, number: str = "back") -> Lanes:
        return self._marks.latest(number, self._before(field, skips, delay + 1), delay + 1)

    def _after(self, field: str, skips: str, delay: int) -> Lanes:
        return self._marks.latest(skips, self._meant(field, delay + 1), delay + 1)

    def _above(self, delay: int) -> tuple[Lanes, Lanes]:
        """The name and the unit that head this column."""
        marks = self._marks
        name, unit = self._before("label", "to_label", 1), self._before("unit", "to_unit_before", 1)
        lanes, key = self._wiring.like(f"heads@{delay}", name + unit), marks("heads_column", 1)
        heads, blocks = marks("heads", 1), marks("blocks", 1)

        def hold(bank: Gates) -> None:
            bank.copy([key, 1 - blocks], name + unit, lanes)

        marks.bank("head columns", hold if heads else lambda _: None)
        marks.add(fetch := self._columns.heading(f"heading@{delay}", key, lanes))
        return [*fetch.heads[0].writes[: len(name)]], [*fetch.heads[0].writes[len(name) :]]

    def _flag(self, name: str, delay: int, options: Sequence[Lanes]) -> Linear:
        flag = self._wiring.channel(f"{name}@{delay}")

        def write(bank: Gates) -> None:
            for conditions in options:
                bank.when(conditions, flag)

        self._marks.bank(name, write, late=True)
        return flag

    def _headed(self, delay: int) -> Linear:
        return self._flag("headed", delay, [[self._heading(delay)[0][0], self._columns.is_counted]])

    def _misfit(self, delay: int) -> Linear:
        """As in "a loan at 6%", or "over $5,000"."""
        quantities, words = self._quantities, self._marks.words
        tags = self._of_number("label", "to_label", delay)[1:]
        has_unit, *after = self._after("unit", "to_unit", delay)
        (is_hint,) = self._marks.latest("to_hint", [words.where("HINT", delay + 1)], delay + 1)
        priced = self._marks.latest("back", [self._marks("priced", delay + 1)], delay + 1)
        hints = {e.meaning.unit for e in self._entries.lexicon.entries if "HINT" in e.roles}
        options = []
        for quantity in (use for use in quantities.tags.bits if use not in quantities.places):
            own, bits = quantities.units_of(quantity), quantities.tags.bits[quantity]
            named = [t for t, b in zip(tags, bits, strict=False) if b]
            others = [unit for unit in quantities.listed if unit in hints - own]
            options += [[*named, is_hint, quantities.unit_code.matches(u, after)] for u in others]
            if own and own.isdisjoint(units.CURRENCIES):
                options.append([*named, *priced, 1 - has_unit])
        return self._flag("misfit", delay, [own for own in options if all(own)])

    def _named(self, delay: int) -> Linear:
        return total(self._mark(f"by_{how}", delay) for how in NAMINGS)

    def _mark(self, rule: str, delay: int) -> Linear:
        """Some rules are only in the grammar of a link that calls tools."""
        return self._marks(rule, delay) if rule in self._marks.grammar.rules else ZERO

    def _names(self, delay: int) -> dict[str, Callable[[], Lanes | Sense]]:
        """Where the name is, for each way of naming a number."""
        return {
            "label": lambda: self._of_number("label", "to_label", delay),
            "second": lambda: self._of_number("second", "to_label", delay),
            "heading": lambda: self._heading(delay)[0],
            "suffix": lambda: self._after("suffix", "to_name", delay),
            "count": lambda: self._entries.counts,
            "hint": lambda: self._after("suffix", "to_hint", delay),
            "prefix": lambda: self._of_number("prefix", "to_prefix", delay),
            "bare_first": lambda: self._quantities.sense((), FIRST),
            "bare_second": lambda: self._quantities.sense((), SECOND),
            **{how: partial(self._quantities.sense, (), place) for how, place in SHAPES.items()},
        }

    def _units(self, delay: int) -> dict[str, Callable[[], Lanes]]:
        return {
            "unit_of_whole": lambda: self._of_number("unit", "to_unit_before", delay, "to_last"),
            "unit_after": lambda: self._after("unit", "to_unit", delay),
            "unit_before": lambda: self._of_number("unit", "to_unit_before", delay),
            "unit_above": lambda: self._heading(delay)[1],
        }

    def _write(self, delay: int) -> None:
        marks, reading = self._marks, self.reading
        # A header's token has room for one reading, and that of a user's turn for none.
        is_last = marks("closed", AFTER_LAST) if delay > AFTER_LAST in marks.words.delays else ZERO
        here = 1 - self._user - is_last
        named = [marks("NAMED", delay), here]
        names = [
            (flag, own())
            for how, own in self._names(delay).items()
            if (flag := self._mark(f"by_{how}", delay))
        ]
        unit_lanes = [
            (flag, own())
            for rule, own in self._units(delay).items()
            if (flag := marks(rule, delay))
        ]
        digits, flaws = self._value(delay)
        flags = {rule: marks(rule, delay) for rule in ("weak", "was_negative")}
        doubts = marks("doubt", delay) + flaws
        scales = self._scales(delay)
        unnamed, odd = self._mark("by_place", delay), self._mark("unit_odd", delay)

        def write(bank: Gates) -> None:
            for flag, name in names:
                if isinstance(name, tuple):
                    bank.when([flag, here], reading.name.write(name, self._quantities))
                else:
                    bank.copy([flag, here], name, reading.name.all)
            bank.when([unnamed, here], (reading.name.flag + self.unnamed) * bool(unnamed))
            bank.when([*named, odd], reading.unit.write(OTHER_UNIT, self._quantities) * bool(odd))
            for flag, unit in unit_lanes:
                bank.copy([*named, flag], unit, reading.unit.all)
            bank.when([*named, flags["weak"]], reading.weak)
            bank.when([*named, flags["was_negative"]], reading.negative)
            bank.when(named, reading.doubt)
            bank.when([*named, 1 - doubts], -reading.doubt)
            for power, flag in ({0: 1 - total(scales.values())} | scales).items():
                lost = total(x for place, x in digits.items() if place + power not in digits)
                for place in (place for place in digits if place + power in digits and flag):
                    bank.when([*named, flag], reading.digits[place + power], digits[place])
                if lost and flag:  # too large for any input
                    bank.when([*named, flag], reading.doubt)
                    bank.when([*named, flag, 1 - lost], -reading.doubt)

        marks.bank("write readings", write)

    def _scales(self, delay: int) -> dict[int, Linear]:
        """A flag for each power of ten."""
        marks, wiring = self._marks, self._wiring
        code = Code(sorted({e.meaning.power or 0 for e in self._entries.lexicon.entries} - {0}))
        lanes = wiring.several(f"scale@{delay}", code.width, TRIT)
        marks.words.write(lambda m: code.write(m.power, lanes) if m.power else ZERO, delay + 1)
        seen = marks.latest("to_scale", lanes, delay + 1)
        return {
            n: self._flag(f"times 10^{n}", delay, [[code.matches(n, seen)]]) for n in code.points
        }

    def _on_short_templates(self) -> list[Linear]:
        """Those two again, where a header's token can have a word of each delay, or be a key."""
        marks, is_last = self._marks, self._marks("closed", AFTER_LAST)
        here = {0: 1 - self._user - is_last, AFTER_LAST: TRUE}
        revises = [[marks("revises", delay), own] for delay, own in here.items()]
        settled = [[marks("closed", d), 1 - marks("revises", d), own] for d, own in here.items()]
        return [self._flag("revising", 0, revises), self._flag("settled", 0, settled)]

    def _written(self, delay: int) -> Lanes:
        """Whether a number has a known shape, and its digits, with no noise and so delayed."""
        wiring, sources = self._wiring, [self._numerals.valid, *self._numerals.digits.values()]
        seen = sources
        if delay:
            seen = wiring.like(f"digits@{delay}", sources)
            head = Head(tuple(seen), ((TRUE, delay),))
            self._marks.add(Fetch("digits", At(WINDOW), ((TRUE, 0),), tuple(sources), [head]))
        lanes = [
            wiring.channel(f"well written@{delay}"),
            *wiring.like(f"written@{delay}", seen[1:]),
        ]
        self._restore("restore digits", seen, lanes)
        return lanes

    def _restore(self, name: str, sources: Lanes, targets: Lanes) -> None:
        def write(bank: Gates) -> None:
            for source, target in zip(sources, targets, strict=True):
                if source:
                    bank.restore(source, target)

        self._marks.bank(name, write)

    def _value(self, delay: int) -> tuple[Digits, Linear]:
        """The digits of the number with its part added, and a count of what is wrong with them."""
        marks, wiring, places = self._marks, self._wiring, list(self._numerals.digits)
        written, kinds = self._written(delay + 1), marks.grammar.variants("part")
        flags = {size: flag for size, rule in kinds.items() if (flag := marks(rule, delay + 1))}
        short = [lane for p, lane in zip(places, written[1:], strict=True) if p < _PART_DIGITS]
        seen = marks.latest("to_digits", written, delay + 1)
        seen += marks.latest("to_last", [*short, *flags.values()], delay + 1)
        digits = {p: wiring.channel(f"sum@{delay} place {p}", DIGIT) for p in places}
        is_valid, *lanes = wiring.like(f"number@{delay}", [seen[0], *seen[len(written) :]])
        self._restore("restore number", seen, [is_valid, *digits.values(), *lanes])
        part = dict(zip(places, lanes[: len(short)], strict=False))
        flaws = wiring.channel(f"flaws@{delay}", ChannelType(0, 2))

        def add(bank: Gates) -> None:
            bank.when([1 - is_valid], flaws)
            for size, flag in zip(flags, lanes[len(short) :], strict=True):
                _add_part(bank, size, flag, part, digits, flaws)

        marks.bank("add part", add)
        return digits, flaws


def _add_part(
    bank: Gates, size: Fraction, flag: Linear, part: Digits, digits: Digits, flaws: Linear
) -> None:
    """The rules leave zeros in the places that a part fills, so nothing is carried."""
    if size == Fraction(10) ** (shift := round(log10(size))):
        for place in (place for place in part if place + shift in digits):
            bank.when([flag], digits[place + shift], part[place])
        return
    rows = [
        total(digits[place] * digit for place, digit in decimals_of(count * size).items())
        for count in range(size.denominator)
    ]
    bank.staircase(part[0] + 10 * part[1], 0, [*rows, flaws], veto=_MUTE * (1 - flag))
