"""Read two or three numbers and their operators, in a turn that holds nothing else of weight.

Every token of the turn is accounted for. One that is no arithmetic makes the turn the host's, and
arithmetic that does not fit is in doubt. So the value is known only at the answer's header.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, product

from graftcore.channels import ChannelType, signed
from graftcore.linear import TRUE, ZERO, Linear, total
from graftcore.opcodes import Latest
from graftcore.programs import Formula, Kind, whole_inputs
from graftio.models.vocabulary import is_letter
from graftlang import calculations as held
from graftlang.calculations import MAX_DIGITS, Brackets, Operator
from graftlang.numbers import for_prompts, localised
from graftrt.codes import Code
from graftrt.reading.numerals import Runs, Spot
from graftrt.text.lexer import WINDOW, Lexer, is_digits
from graftrt.text.spelling import Pattern
from graftrt.text.turns import Turns
from graftrt.values.joints import BLANK, MAX_BRACKETS, Joint, Joints
from graftrt.values.sightings import Found, Sighting
from graftrt.wiring import DIGIT, TRIT

_NEIGHBOUR = Latest(WINDOW, 2)  # from a number's end to its start, or on to the end before that
_COUNT, _BRACKETS = ChannelType(0, 8), ChannelType(0, MAX_BRACKETS)
_MUTE = 16
# By the lengths of their parts.
_DATES = [
    *product((4,), (1, 2), (1, 2)),
    *product((1, 2), (1, 2), (2, 4)),
]
_TELEPHONES = [(3, 4), (3, 2, 4)]


@dataclass(frozen=True)
class _Lead:
    """What stands before a number."""

    closes: Linear
    operator: Linear
    opens: Linear
    negative: Linear
    is_first: Linear

    @property
    def all(self) -> list[Linear]:
        return [*vars(self).values()]


def read_expressions(
    lexer: Lexer, turns: Turns, programs: Sequence[Formula]
) -> list[tuple[str, Sighting]]:
    """Each program has a reader of its own, which also knows the words of its source."""
    sightings = []
    for program in programs:
        for slot, item in whole_inputs(program.inputs, Kind.EXPRESSION).items():
            lexer.wiring.instruction, stem = "bits", f"{program.name}'s expression"
            examples = program.likeness.examples if program.likeness else ()
            phrases = chain(*program.scope.lists, *examples, item.labels)
            reader = _Reader(lexer, turns, phrases, for_prompts(program), stem)
            found = reader.found
            seen = Sighting(found, [reader.tag], found.doubt, {slot: (1,)}, found.flag)
            sightings.append((program.name, seen))
    return sightings


class _Reader:
    def __init__(
        self, lexer: Lexer, turns: Turns, phrases: Iterable[str], marks: tuple[str, str], stem: str
    ) -> None:
        self._lexer, self._turns, self._stem, self._marks = lexer, turns, stem, marks
        self._wiring = wiring = lexer.wiring
        self._runs, self._joints = Runs(lexer), Joints(lexer.vocabulary, phrases)
        # Counts: a token is no arithmetic, is arithmetic that does not fit, or joins two numbers.
        self._stray, self._fault, self._joins = wiring.several(f"{stem} sign", 3, _COUNT)
        self._code = code = Code(self._joints.tested)
        points = [code.points.get(kind, (0,) * code.width) for kind in self._joints.classes]
        self._lanes = [
            lexer.flag(f"{stem} code:{index}", column, TRIT)
            for index, column in enumerate(zip(*points, strict=True))
        ]
        self._joint = lexer.flag(f"{stem} joint", self._joints.is_joint)
        self._find_strange_words()
        self._find_other_numbers()
        (starts, lead), (ends, digits) = self._read_leads(), self._read_numbers()
        wiring.instruction = "bind"
        self.tag = wiring.channel(f"{stem} tag")  # which hides it from other programs
        self.found = self._gathered(ends, digits, *self._in_order(starts, ends, lead))

    def _separator(self, back: int) -> Linear:
        return total(self._runs.mark(mark)(back) for mark in self._marks)

    def _apart(self, back: int) -> Linear:
        """That token is no part of a number."""
        return 1 - self._lexer.digit(back) - self._separator(back)

    def _spelled(self, pattern: Pattern, end: int = 1) -> list[Linear]:
        return [
            self._code.matches(kind, [lane(back) for lane in self._lanes])
            for back, kind in enumerate(reversed(pattern), end)
        ]

    def _find_strange_words(self) -> None:
        """A word is judged on the token after it, and any other token on itself."""
        lexer, bank, letter, stray = self._lexer, self._lexer.bank, self._lexer.letter, self._stray
        known = lexer.flag(f"{self._stem} known", self._joints.is_known)
        glued = lexer.feature("letter first", lambda text: is_letter(text[0]))
        over = [letter(1), 1 - glued(0)]
        bank.when([1 - known(0), 1 - letter(0)], stray)
        bank.when(over, stray)
        for alone in ([1 - glued(1)], [glued(1), 1 - letter(2)]):
            bank.when([*over, known(1), *alone], -stray)
        for pattern in self._joints.long_words:
            found = [*over, *lexer.spelled(pattern, 1, True)]
            bank.when(found, -stray)
            for alone in ([1 - glued(1)], [glued(1), 1 - letter(2)]):  # not taken back twice
                bank.when([*found, known(1), *alone], stray)
        # After a number these may mean a factorial, or feet.
        mark = lexer.feature("after a word", lambda text: text in ("!", "'", "’"))
        bank.when([mark(0), 1 - known(0), letter(1)], -stray)

    def _find_other_numbers(self) -> None:
        """Dates, telephone numbers, codes with a zero in front, and "0x10"."""
        lexer, bank, runs, digit = self._lexer, self._lexer.bank, self._runs, self._lexer.digit
        for mark, sizes in [*product("-/", _DATES), *product("-", _TELEPHONES)]:
            conditions, back = [1 - digit(0)], 1
            for index, size in enumerate(reversed(sizes)):
                conditions += [lexer.token(mark, back - 1)] * bool(index)
                conditions += runs.written("9" * size, back)
                back += len(runs.tokens("9" * size)) + 1
            bank.when([*conditions, self._apart(back - 1)], self._stray)
        padded = lexer.feature("zero first", lambda t: is_digits(t) and t[0] == "0" and t != "0")
        bank.when([padded(0), self._apart(1)], self._stray)
        for between in ([], [lexer.token("x", 1)], [runs.mark(self._marks[0])(1)]):
            zero = [lexer.token("0", 1 + len(between)), self._apart(2 + len(between))]
            bank.when([*zero, *between, digit(0)], self._stray)

    def _read_leads(self) -> tuple[Linear, _Lead]:
        """On a number's first digit. Each is a fault, unless a known lead takes that back."""
        lexer, bank, wiring, stem = self._lexer, self._lexer.bank, self._wiring, self._stem
        digit, joint, starts = lexer.digit, self._joint, wiring.channel(f"{stem} starts")
        kinds = _BRACKETS, ChannelType(0, max(Operator)), _BRACKETS
        lead = _Lead(
            *(wiring.channel(f"{stem} lead {n}", kind) for n, kind in enumerate(kinds)),
            *wiring.several(f"{stem} lead is", 2),
        )

        def written(own: Joint) -> Linear:
            sizes = own.closes, own.operator, own.opens, own.is_negative, not own.operator
            return total(lane * size for lane, size in zip(lead.all, sizes, strict=True))

        bank.when([digit(0), 1 - digit(1)], starts + self._fault)
        bank.when([digit(0), self._separator(1), digit(2)], -starts - self._fault)
        for pattern, own in self._joints.between.items():
            found = [digit(0), *self._spelled(pattern), digit(len(pattern) + 1)]
            bank.when(found, written(own) + self._joins - self._fault)
        touches = lexer.feature("touches", lambda text: text[-1].isalpha() or text[-1] in ".,")
        for pattern, own in self._joints.before.items():
            back = len(pattern) + 1
            clear = 1 - digit(back) - joint(back) - touches(back) * (not pattern)
            bank.when([digit(0), *self._spelled(pattern), clear], written(own) - self._fault)
        for size in range(1, max(map(len, self._joints.between)) + 1):
            run = [digit(0), *map(joint, range(1, size + 1)), digit(size + 1)]
            bank.when(run, self._joins)
            bank.when([*run, *self._spelled((BLANK,), size)], -self._joins)
        return starts, lead

    def _read_tail(self) -> Linear:
        """The brackets after the last number. Other joints that lead to no number are faults."""
        lexer, bank, digit, joint = self._lexer, self._lexer.bank, self._lexer.digit, self._joint
        closes, over = (
            self._wiring.channel(f"{self._stem} tail", _BRACKETS),
            1 - joint(0) - digit(0),
        )
        bank.when([over, joint(1)], self._fault)
        for pattern, count in self._joints.after.items():
            found = [over, *self._spelled(pattern), digit(len(pattern) + 1)]
            bank.when(found, closes * count - self._fault)
        for size in (1, 2):
            alone = 1 - joint(size + 1) - digit(size + 1)
            bank.when([over, *self._spelled((BLANK,) * size), alone], -self._fault)
        for pattern in self._joints.in_template:
            bank.when(lexer.spelled(pattern, 0, False), -self._fault)
        return closes

    def _read_numbers(self) -> tuple[Linear, list[Linear]]:
        """Its digits and how many are decimals, on the first token that shows it to be over."""
        lexer, bank, wiring, stem = self._lexer, self._lexer.bank, self._wiring, self._stem
        runs, ends = self._runs, wiring.channel(f"{stem} ends")
        *rough, decimals = wiring.several(f"{stem} rough", MAX_DIGITS + 1, DIGIT)
        spots: dict[tuple[int, Spot], Linear] = {}
        for end, over in enumerate(([self._apart(0)], [self._separator(1), 1 - lexer.digit(0)]), 1):
            bank.when([lexer.digit(end), *over], ends + self._fault)
            for shape, count in _shapes(self._marks):
                write = decimals * count - self._fault
                for place, spot in enumerate(runs.spots(shape, end)):
                    if (place, spot) not in spots:
                        spots[place, spot] = wiring.channel(f"{stem} spot {len(spots)}")
                    write += spots[place, spot]
                before = self._apart(end + len(runs.tokens(shape)))
                bank.when([*runs.written(shape, end), *over, before], write)
        aligned = wiring.gates(f"align {stem}")
        for (place, (back, index)), flag in spots.items():
            aligned.when([flag], rough[place], runs.values[index](back))
        return ends, self._restored("digit", [*rough, decimals])

    def _restored(self, name: str, sources: Sequence[Linear], veto: Linear = ZERO) -> list[Linear]:
        name = f"{self._stem} {name}"
        targets, bank = self._wiring.like(name, sources), self._wiring.gates(f"restore {name}")
        for source, target in zip(sources, targets, strict=True):
            bank.restore(source, target, veto)
        return targets

    def _in_order(self, starts: Linear, ends: Linear, lead: _Lead) -> tuple[_Lead, list[Linear]]:
        """On the end of each number: its lead, and whether it is first, second or later."""
        wiring, stem, elsewhere = self._wiring, self._stem, _MUTE * (1 - ends)

        def from_(key: Linear, name: str, values: Sequence[Linear]) -> list[Linear]:
            return wiring.look(f"{stem} {name} seen", _NEIGHBOUR, key, values)

        own = _Lead(*self._restored("own lead", from_(starts, "lead", lead.all), elsewhere))
        goes_on, is_second = [starts, 1 - lead.is_first], wiring.channel(f"{stem} starts second")
        after_first = from_(ends, "first", [own.is_first])
        wiring.gates(f"count {stem}").when([*goes_on, *after_first], is_second)
        (second,) = self._restored("second", from_(starts, "second", [is_second]), elsewhere)
        later = ends - own.is_first - second
        after_later, earlier = from_(ends, "later", [later]), wiring.channel(f"{stem} earlier")
        self._turns.recall(f"{stem} earlier", ends, [], [ends], [([], [earlier])])
        bank = wiring.gates(f"count more of {stem}")
        bank.when([*goes_on, *after_later], self._fault)
        bank.when([lead.is_first, earlier], self._fault)
        return own, [own.is_first, second, later]

    def _gathered(
        self, ends: Linear, digits: list[Linear], lead: _Lead, order: list[Linear]
    ) -> Found:
        wiring, turns, stem, tail = self._wiring, self._turns, self._stem, self._read_tail()
        rough = wiring.several(f"{stem} held", held.LENGTH, DIGIT)
        # How deep in brackets the two operators are, and what is open at the end.
        depths = wiring.several(f"{stem} depth", 3, signed(held.NUMBERS * MAX_BRACKETS + 2))
        has_third, heads = wiring.channel(f"{stem} has third"), []
        for n, operator in enumerate([ZERO, rough[held.FIRST], rough[held.SECOND]]):
            nesting = -total(depths[max(n - 1, 0) :]), total(depths[n:])
            targets = [*rough[held.places_of(n)], operator, *nesting, has_third * (n == 2)]
            heads.append(([TRUE * (n == own) for own in range(held.NUMBERS)], targets))
        values = [*digits, lead.negative, lead.operator, lead.closes, lead.opens, ends]
        turns.recall(stem, ends, order, values, heads, late=True)
        key, is_tail, *signs = wiring.several(f"{stem} flag", 5)
        counts, bank = [self._stray, self._fault, self._joins], wiring.gates(f"note {stem}")
        for count, flag in zip([total(counts), tail, *counts], [key, is_tail, *signs], strict=True):
            bank.any(count, flag)
        turns.recall(f"{stem} tail", is_tail, [], [tail], [([], [-depths[2]])], late=True)
        stray, fault, joins = turns.any_of(f"{stem} in turn", key, signs)
        (found, is_long), bank = wiring.several(stem, 2), wiring.gates(f"find {stem}")
        bank.when([turns.answer, joins, 1 - stray], found + self.tag)
        bank.when([turns.answer, joins, 1 - stray, has_third], is_long)
        kept = self._restored("kept", rough[1:], absent := _MUTE * (1 - found))
        doubt, brackets = wiring.several(f"{stem} brackets", 2, _COUNT)
        bank = wiring.gates(f"check brackets of {stem}")
        bank.when([found, fault], doubt)
        for depth, too_deep in zip(depths, (ZERO, ZERO, doubt), strict=True):
            bank.staircase(depth, -1, [doubt, ZERO, too_deep], veto=absent)
        sides = [brackets * Brackets.LEFT, ZERO, brackets * Brackets.RIGHT]
        bank.staircase(depths[1] - depths[0], -1, sides, veto=_MUTE * (1 - is_long))
        return Found(found, [brackets, *kept], doubt)


def _shapes(marks: tuple[str, str]) -> Iterator[tuple[str, int]]:
    """With 9 for each digit, and with how many of those are decimals."""
    for whole in range(1, MAX_DIGITS + 1):
        plain = "9" * whole
        forms = dict.fromkeys([plain, f"{int(plain):,}"])
        for form, decimals in product(forms, range(MAX_DIGITS - whole + 1)):
            yield localised(form + "." * bool(decimals) + "9" * decimals, marks), decimals
