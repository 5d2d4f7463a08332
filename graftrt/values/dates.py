"""Read a date with its year, in numbers or with the name of its month, as YYYYMMDD."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product

from graftcore.channels import ChannelType
from graftcore.linear import ZERO, Linear, total
from graftcore.programs import FIRST_YEAR, LAST_YEAR, Input
from graftrt.grammar.syntax import phrases_with
from graftrt.reading.numerals import Runs, Spot
from graftrt.text.lexer import WINDOW, Feature, Lexer
from graftrt.text.spelling import tokenised
from graftrt.values.sightings import Found
from graftrt.wiring import DIGIT, Wiring

_DAY, _MONTH, _YEAR = 0, 2, 4  # the lowest place of each
_SHORT, _LONG = ("9", "99"), "9999"
_DAYS = (31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_MUTE = 128

Part = Feature | tuple[int, str] | int  # a token; a number's place and shape; or a month's tokens


class Dates:
    def __init__(self, lexer: Lexer, item: Input, stem: str) -> None:
        self._lexer, self._runs, self._stem, wiring = lexer, Runs(lexer), stem, lexer.wiring
        self._months = {
            pattern: number
            for number, names in enumerate(item.names, 1)
            for name in names
            for pattern in tokenised(
                lexer.vocabulary, [name, name.lower(), name.upper(), name.title()]
            )
        }
        self._named: dict[int, tuple[list[Linear], dict[int, Linear]]] = {}
        self._layouts: dict[tuple[int, tuple[Spot, ...] | int], Linear] = {}
        self._shapes = wiring.gates(f"{stem} shapes")
        flag, unordered = wiring.several(stem, 2)
        for parts in self._in_words(item.order):
            self._match(parts, flag)
        between = lexer.feature("date mark", lambda text: text in ("-", "/", ".", "–"))
        for a, b in product(_SHORT, repeat=2):
            self._match([(_YEAR, _LONG), between, (_MONTH, a), between, (_DAY, b)], flag)
            first, second = (_DAY, _MONTH) if item.order == "dmy" else (_MONTH, _DAY)
            write = flag + unordered * (not item.order)
            self._match([(first, a), between, (second, b), between, (_YEAR, _LONG)], write)
        digits, doubt = self._ordered(self._aligned(), unordered)
        self.found = Found(flag, digits, doubt)

    def _in_words(self, order: str) -> Iterator[list[Part]]:
        marks, words = {" ", "-", "/", *phrases_with("ORDINAL")}, phrases_with("DATE_LINK")

        def links(text: str) -> bool:
            return text in marks or text.strip().lower() in words

        lexer = self._lexer
        link, mark = (
            lexer.feature("date link", links),
            lexer.feature("date gap", lambda t: links(t) or t in (".", ",")),
        )
        # "Age 30. March 2026" has no day, unless the locale writes "30. März".
        dotted = lexer.feature("date dot", lambda t: links(t) or t == ".")
        for day, before, after in product(_SHORT, range(4), range(3)):
            own, year = (_DAY, day), (_YEAR, _LONG)
            if before:
                yield [0, *[dotted] * before, own, *[mark] * (after + 1), year]
            for size in sorted({*map(len, self._months)}):
                yield [
                    own,
                    *[dotted if order == "dmy" else link] * before,
                    size,
                    *[mark] * after,
                    year,
                ]

    def _match(self, parts: Sequence[Part], write: Linear) -> None:
        """A month of 0 tokens is one of any length."""
        lexer, runs, back = self._lexer, self._runs, 1
        sizes = [
            len(runs.tokens(p[1])) if isinstance(p, tuple) else p if isinstance(p, int) else 1
            for p in parts
        ]
        if sum(sizes) + 2 >= WINDOW:
            return
        conditions = [1 - lexer.digit(0)]
        for part, size in zip(reversed(parts), reversed(sizes), strict=True):
            if isinstance(part, tuple):
                conditions += runs.written(part[1], back)
                write += self._layout(part[0], tuple(runs.spots(part[1], back)))
            elif isinstance(part, int):
                flags = self._month(back)[1]
                conditions.append(flags.get(part, ZERO) if part else total(flags.values()))
                write += self._layout(_MONTH, back)
            else:
                conditions.append(part(back))
            back += size
        if isinstance(parts[0], tuple):  # it is not the end of another number, or of "4-6"
            joins = lexer.feature("joins numbers", lambda text: text in ("-", "–", "/", ".", ":"))
            self._shapes.when([*conditions, joins(back), lexer.digit(back + 1)], -write)
            conditions.append(1 - lexer.digit(back))
        self._shapes.when(conditions, write)

    def _layout(self, place: int, where: tuple[Spot, ...] | int) -> Linear:
        if (place, where) not in self._layouts:
            name = f"{self._stem} layout {len(self._layouts)}"
            self._layouts[place, where] = self._lexer.wiring.channel(name)
        return self._layouts[place, where]

    def _month(self, back: int) -> tuple[list[Linear], dict[int, Linear]]:
        """The two digits of a month whose name ends so far back, and a flag for each length."""
        if back not in self._named:
            lexer, stem = self._lexer, f"{self._stem} month@{back}"
            digits, sizes = lexer.wiring.several(stem, 2, DIGIT), dict[int, Linear]()
            for pattern, number in self._months.items():
                if back + len(pattern) < WINDOW:
                    size = sizes.setdefault(
                        len(pattern), lexer.wiring.channel(f"{stem} of {len(pattern)}")
                    )
                    write = size + number % 10 * digits[0] + number // 10 * digits[1]
                    lexer.bank.when(lexer.spelled(pattern, back, True), write)
            self._named[back] = digits, sizes
        return self._named[back]

    def _aligned(self) -> list[Linear]:
        wiring, stem = self._lexer.wiring, self._stem
        rough, bank = wiring.several(f"{stem} rough", 8, DIGIT), wiring.gates(f"align {stem}")
        for (place, where), flag in self._layouts.items():
            values = (
                self._month(where)[0]
                if isinstance(where, int)
                else [self._runs.values[i](back) for back, i in where]
            )
            for target, value in zip(rough[place:], values, strict=False):
                bank.when([flag], target, value)
        digits, bank = wiring.like(f"{stem} digit", rough), wiring.gates(f"restore {stem}")
        for source, target in zip(rough, digits, strict=True):
            bank.restore(source, target)
        return digits

    def _ordered(self, digits: list[Linear], unordered: Linear) -> tuple[list[Linear], Linear]:
        """With no locale, a number above 12 is the day. Two others that differ are in doubt."""
        wiring, stem = self._lexer.wiring, self._stem
        day, month = digits[_DAY:_MONTH], digits[_MONTH:_YEAR]
        (is_swapped, is_day, is_same), bank = (
            wiring.several(f"{stem} order", 3),
            wiring.gates(f"order {stem}"),
        )
        a, b = (ones + 10 * tens for ones, tens in (month, day))
        bank.above(a, 12, is_swapped, _MUTE * (1 - unordered))
        bank.above(b, 12, is_day)
        bank.equal(a - b, 0, is_same)
        ordered, bank = wiring.several(f"{stem} in order", 4, DIGIT), wiring.gates(f"swap {stem}")
        for target, kept, other in zip(ordered, day + month, month + day, strict=True):
            bank.when([1 - is_swapped], target, kept)
            bank.when([is_swapped], target, other)
        bank.when(
            [unordered, 1 - is_swapped - is_day - is_same], doubt := wiring.channel(f"{stem} doubt")
        )
        return ordered + digits[_YEAR:], doubt


def check_calendar(
    wiring: Wiring, stem: str, digits: Sequence[Linear], on: Linear, fault: Linear
) -> None:
    """Write `fault` unless there is such a day. The digits have no noise."""
    day, month, year, century = (digits[p] + 10 * digits[p + 1] for p in range(0, 8, 2))
    bank = wiring.gates(f"calendar {stem}")
    longest = wiring.channel(f"{stem} days in month", ChannelType(0, max(_DAYS)))
    is_february, by_four, is_round, is_leap_century = wiring.several(f"{stem} calendar", 4)
    rows = [longest * days + is_february * (days == min(_DAYS)) for days in (0, *_DAYS, 0)]
    bank.staircase(month, 0, rows)
    bank.when([], by_four)
    bank.staircase(digits[4] + 2 * digits[5], 0, [by_four * (n % 4 == 0) for n in range(28)])
    bank.when([1 - year], is_round)
    bank.equal(century, 20, is_leap_century)
    outside = wiring.channel(f"{stem} outside", ChannelType(0, 4))
    bank.when([1 - day], outside)
    bank.above(month, len(_DAYS), outside)
    bank.above(FIRST_YEAR // 100 - century, 0, outside)
    bank.above(century, LAST_YEAR // 100, outside)
    bank.equal(century, LAST_YEAR // 100, is_last := wiring.channel(f"{stem} last century"))
    bank = wiring.gates(f"leap day {stem}")
    is_leap_day, is_over = wiring.several(f"{stem} end of month", 2)
    for century_fits in ([1 - is_round], [is_round, is_leap_century]):
        bank.when([is_february, by_four, *century_fits], is_leap_day)
    bank.when([is_last, 1 - is_round], is_over)
    bank = wiring.gates(f"check {stem}")
    bank.above(day - longest - is_leap_day, 0, fault, _MUTE * (1 - on + outside + is_over))
    bank.when([on], fault)
    bank.when([on, 1 - outside - is_over], -fault)
