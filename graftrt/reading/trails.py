"""Mark what can follow a number: a multiplier, a unit, a smaller part, a suffix, and its close."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product

from graftcore.channels import ChannelType
from graftcore.linear import Linear, total
from graftcore.programs import MAX_DECIMALS
from graftio.models.vocabulary import is_letter
from graftlang import units
from graftrt.reading.glossary import (
    MAYBE_INCHES,
    OTHER_SCALE,
    UNIT_OPENERS,
    Glossary,
    Trail,
    is_shy,
)
from graftrt.reading.lanes import Name, Unit
from graftrt.reading.leads import Leads
from graftrt.reading.numerals import Numerals
from graftrt.reading.tokens import Tokens
from graftrt.reading.words import QUALIFIERS, REOPENERS
from graftrt.text.lexer import Feature, Lexer, suffixes
from graftrt.text.spelling import Pattern, tokenised, unit_patterns
from graftrt.wiring import DIGIT, TRIT, Gates

_COUNT = ChannelType(-1, 4)
_GAPS = ((), (" ",), (" and", " "), (",", " "), (".", " "))  # between the two parts of a measure
_PRICE_TOKENS = 5


class Trails:
    """A number stays *open* over all of these. The first token that is none of them closes it."""

    def __init__(
        self, lexer: Lexer, tokens: Tokens, numerals: Numerals, leads: Leads, glossary: Glossary
    ) -> None:
        self._lexer, self._tokens, self._numerals = lexer, tokens, numerals
        self._leads, self._glossary = leads, glossary
        wiring, channel = lexer.wiring, lexer.wiring.channel
        self.unit = Unit.called("unit", wiring, glossary)
        self.is_measure = channel("measure")  # a unit such as mg/dL, which names no quantity
        self.suffix = Name.called("suffix", wiring, glossary)
        self.is_weak, self.is_firm, self.spoils = wiring.several("suffix is", 3)
        self.powers = {p: channel(f"times 1e{p}") for p in sorted({*glossary.multipliers.values()})}
        self.forced = Unit.called("forced unit", wiring, glossary)  # it outlasts later units
        self.fraction = {p: channel(f"fraction {p}", DIGIT) for p in range(-MAX_DECIMALS, 0)}
        self.misfraction = channel("no fraction")
        self.parts: dict[str, Linear] = {}  # at a number's start: the larger unit before it
        self.closer, self.stop = channel("closer"), channel("number stop")
        self.reopens, self.crowded = channel("reopens"), channel("crowded", ChannelType(0, 2))
        self.misleads = channel("closed by a strange word")
        # Such a word straight after the number: "3 children", or in lower case maybe a unit.
        self.counts, self.odd_unit = channel("counts things"), channel("odd unit")
        self._lower_case = lexer.feature(
            "lower case", lambda text: text[0] == " " and text.islower()
        )
        self.dashed = channel("dashed")  # at a number's start, after another and a dash
        self._closes, self._reopens = channel("closes here", _COUNT), channel("may reopen", _COUNT)
        self._holds = channel("holds open", TRIT)
        self._fractions: list[tuple[Linear, int]] = []
        self._mark_phrases()
        self._mark_closers()
        self._mark_qualifiers()
        self._mark_multipliers()
        self._mark_compounds()
        self._mark_shorthand()
        self._mark_counts()

    @property
    def scale(self) -> Linear:
        return total(self.powers.values()) + self.forced.flag

    def settle(self, bank: Gates) -> None:
        tokens, choice = self._tokens, self._leads.choice.flag
        ended = (
            tokens.full_stop
            + tokens.comma_end
            - self._late
            + self._after_late
            + tokens.spills(2)
            - self._holds
        )
        bank.any(self._closes + self._numerals.start + tokens.closes(0) - 4 * choice, self.closer)
        bank.when(
            [tokens.closes(0), tokens.misleads(0), 1 - self._late - tokens.spills(1)], self.misleads
        )
        stops = tokens.closes(1) + ended + choice + self._reopens
        bank.any(stops - 4 * self._numerals.end, self.stop)
        bank.any(self._reopens - 4 * self._numerals.end, self.reopens)
        touches = [self._lexer.digit(1), tokens.closes(0), tokens.misleads(0)]
        bank.when(touches, self.counts)
        bank.when([*touches, self._lower_case(0)], self.odd_unit)
        for flag, parts in self._fractions:
            rows = [self._decimals(count / parts) for count in range(parts)] + [self.misfraction]
            bank.staircase(self._numerals.short_value, 0, rows, veto=32 * (1 - flag))

    def _decimals(self, fraction: float) -> Linear:
        digits = f"{fraction:.{MAX_DECIMALS}f}"[:1:-1]
        return total(form * int(d) for form, d in zip(self.fraction.values(), digits, strict=True))

    def _write(self, trail: Trail) -> Linear:
        glossary = self._glossary
        write = self.unit.write(trail.unit, glossary) + self.suffix.write(trail.suffix, glossary)
        is_measure = trail.unit in glossary.unit_code.points and (
            "/" in trail.unit[1:] or trail.unit == "mmHg"
        )
        write += self.is_measure * is_measure + self.spoils * trail.spoils
        return write + self.is_weak * trail.is_weak + self.is_firm * trail.is_firm

    def _mark_phrases(self) -> None:
        lexer, trails, complete = self._lexer, self._glossary.trails, self._tokens.complete
        listed = self._glossary.unit_code.points

        def opens(text: str) -> bool:
            return text.strip() in UNIT_OPENERS or text.strip().endswith(UNIT_OPENERS[:-2])

        opener = lexer.feature("opener", opens)
        word = lexer.feature("word", lambda text: text[0] == " " and is_letter(text[-1]))
        # On a laboratory's report these stand for high and low.
        flags = [text for text in (" H", " L") if units.unit_of(text) not in listed]
        flagged = lexer.feature("flagged", lambda text: text in flags)
        writes = {pattern: self._write(trail) for pattern, trail in trails.items()}
        for pattern in filter(is_shy, trails):
            sure = writes.pop(pattern)
            found = [lexer.token(pattern[0], 1), opener(2), 1 - flagged(1), *complete(pattern)]
            if is_letter(pattern[0][0]):
                found.append(1 - lexer.letter(2))
            for longer in writes:
                is_glued = is_letter(pattern[0][0]) and is_letter(longer[-2:][0][-1])
                if longer[-1:] == pattern and longer[1:] and opens(longer[-2]) and not is_glued:
                    writes[longer] -= sure
            lexer.bank.when(found, sure)
            if pattern[0].strip() == units.WORDLIKE:
                unsure = self._write(Trail(unit=MAYBE_INCHES))
                lexer.bank.when([*found, word(0)], unsure - sure)
        lexer.recognise(writes, following=complete)
        for pattern in filter(self._glossary.is_label_too, trails):
            found = [*lexer.spelled(pattern, 1, True), 1 - lexer.digit(len(pattern) + 1)]
            unit = self.unit.write(trails[pattern].unit, self._glossary)
            lexer.bank.when([*found, *complete(pattern)], -unit)
        # Unlike "2.2 (baseline 1.0)", this is about the number before it.
        alone = dict.fromkeys(tokenised(lexer.vocabulary, ["(baseline"]), self.spoils)
        lexer.recognise(alone, following=lambda _: [lexer.token(")", 0)])

    def _mark_closers(self) -> None:
        lexer, bank, tokens, digit = self._lexer, self._lexer.bank, self._tokens, self._lexer.digit
        vocabulary, space = lexer.vocabulary, lexer.token(" ", 1)
        # A point or a comma closes on its own token, unless it may be inside a number. Then the
        # next token does, and looks past it.
        self._late, self._after_late = lexer.wiring.several("closes late", 2)
        for mark in ".,":
            bank.when([lexer.token(mark, 0), 1 - digit(1)], self._closes)
        bank.when([digit(2), self._numerals.separator(1), 1 - digit(0)], self._closes + self._late)
        bank.when([digit(3), self._numerals.separator(2), 1 - digit(1)], self._after_late)
        initial = lexer.feature("initial", lambda text: text.strip() in ("M", "F"))
        bank.when([tokens.edge(0)], self._closes)
        bank.when([tokens.spills(1)], self._closes)
        # A header of plain text, such as "[/INST]", may be made of tokens that units have too.
        for header in sorted(vocabulary.markers.answer):
            if all(vocabulary.texts[token] for token in header):
                pattern = tuple(vocabulary.classes[token] for token in header)
                bank.when(lexer.spelled(pattern, 0, False), self._closes)
        for back, write in enumerate((self._closes, -self._holds)):  # "40 °F in Celsius"
            bank.when([lexer.token(" in", back), lexer.letter(back + 1)], write)
        # In "4 x €22.50" the sign belongs to the second number.
        bank.when([tokens.currency(0)], self._closes)
        bank.when([digit(0), tokens.currency(1)], -self._closes)
        bank.when([initial(0), 1 - digit(1)], self._closes)
        # In "60 to 65" the word has closed the first number, and the second reopens it, in doubt.
        for gap in ([], [space]):
            back = 1 + len(gap)
            bank.when(
                [digit(0), *gap, tokens.joiner(back), digit(back + 1)], self.crowded + self._reopens
            )
            bank.when([digit(0), *gap, tokens.dash(back), digit(back + 1)], self.dashed)
        reopener = lexer.feature("reopener", lambda text: text.strip().casefold() in REOPENERS)
        bank.when([reopener(1)], self._reopens)
        # A unit that converts stays its number's across a comma or one word: "154 US pounds".
        starts = {p[0] for u in self._glossary.scaling_units for p in unit_patterns(vocabulary, u)}
        starts = {kind for kind in starts if kind.strip().isalpha() and not is_shy((kind,))}
        begins = lexer.flag("begins unit", [kind in starts for kind in vocabulary.classes])
        bank.when([digit(2), tokens.strange(1) + tokens.comma(1), begins(0)], self._reopens)

    def _mark_qualifiers(self) -> None:
        """Straight after a number, a qualifier is a unit that no input accepts."""
        lexer, vocabulary, glossary = self._lexer, self._lexer.vocabulary, self._glossary
        texts = [text if text == "+" else f" {text}" for text in QUALIFIERS]
        texts += [text.upper() for text in texts]
        patterns = {tuple(vocabulary.classes[t] for t in vocabulary.encode(x)) for x in texts}
        known = {*glossary.leads, *glossary.trails}
        for pattern in sorted(
            p for p in patterns if p not in known and not any(suffixes(p, known))
        ):
            # "22.50 plus 20% VAT" is a sum.
            is_sum = pattern == (" plus",)
            found = [lexer.token(kind, len(pattern) - n) for n, kind in enumerate(pattern)]
            found += [self._numerals.numeric(len(pattern) + 1), 1 - lexer.continues(0)]
            found += [1 - self._tokens.blank(0)] * is_sum
            lexer.bank.when(found, self.forced.write(OTHER_SCALE, glossary) + self._reopens)

    def _mark_multipliers(self) -> None:
        lexer, bank, glossary = self._lexer, self._lexer.bank, self._glossary
        numeric, ends = self._numerals.numeric, self._tokens.complete(("a",))
        capital = lexer.feature("capital", lambda text: text in (" K", " B", " b"))
        for word, power in glossary.multipliers.items():
            for pattern in tokenised(lexer.vocabulary, [word, word.upper(), word.capitalize()]):
                found = [*lexer.spelled(pattern, 1, False), numeric(len(pattern) + 1), *ends]
                bank.when([*found, 1 - capital(1)], self.powers[power] + self._reopens)
        # Thousands or kelvin, unless it labels the next number: "Na 130 K 4.1".
        if 3 in self.powers:
            k = lexer.feature("capital k", lambda text: text == " K")
            labels = lexer.feature("after k", lambda text: text in (" ", ":", "=", " =", "+"))
            found = [k(1), numeric(2), *ends, 1 - labels(0) - lexer.digit(0)]
            bank.when(found, self.forced.write(OTHER_SCALE, glossary) + self._reopens)
        # "m" is a million only in a price.
        for size in range(1, _PRICE_TOKENS + 1) if 6 in self.powers else ():
            price = [lexer.digit(b) + self._numerals.separator(b) for b in range(3, size + 2)]
            found = [lexer.digit(2), *price, self._tokens.currency(size + 2), *ends]
            metres = self._write(glossary.trails.get(("m",), Trail()))
            bank.when([*found, lexer.token("m", 1)], self.powers[6] - metres)

    def _mark_compounds(self) -> None:
        """The smaller part of "5 ft 10" is no number of its own, but decimals of the larger."""
        lexer, bank, glossary, numerals = (
            self._lexer,
            self._lexer.bank,
            self._glossary,
            self._numerals,
        )
        digit, classes = lexer.digit, lexer.vocabulary.classes
        listed = glossary.unit_code.points
        foot = lexer.feature("foot", lambda text: text in ("'", "’", "′"))
        feet = glossary.trails.get(next(self._spellings("ft"), ()), Trail())
        starts_word = lexer.feature("starts word", lambda text: is_letter(text[0]))
        one_digit = [digit(2), 1 - digit(3)]
        bank.when(
            [foot(1), *one_digit, 1 - foot(3), 1 - starts_word(0)],
            self._write(replace(feet, unit="ft")),
        )
        firsts = {
            p[0]: t.unit for p, t in glossary.trails.items() if t.unit and p[0].strip().isalpha()
        }
        for unit, (smaller, parts) in units.COMPOUND.items():
            if unit not in listed:
                continue
            own = {pattern[0] for pattern in self._spellings(smaller)}
            needs_unit = unit == "lb"  # "150 lb 5 ft" is two measures
            fits = lexer.flag(
                f"after {smaller}",
                [
                    k in own or not (needs_unit or (k in firsts and k not in (" a", " per")))
                    for k in classes
                ],
            )
            flag = lexer.wiring.channel(f"part of {unit}")
            self._fractions.append((flag, parts))
            for size, before in self._befores(unit, foot):
                short = [1 - digit(size + 3)] if needs_unit else []
                bank.when([digit(0), *before(1), *short], -self._closes)
                for length, number in numerals.short_numbers():
                    write = flag + self.forced.write(unit, glossary) - numerals.end + self._reopens
                    bank.when([*number, *before(length + 1), fits(0)], write)
            for pattern in self._spellings(unit):  # "3 pounds and 12 ounces"
                for back, write in enumerate((-self._closes, self._holds)):
                    start = back + len(pattern) + 1
                    found = [*lexer.spelled((*pattern, " and"), back, False), digit(start)]
                    bank.when([*found, 1 - digit(start + 2) * needs_unit], write)
        for unit in (u for u in units.UNREAD_PARTS if u in listed):
            self.parts[unit] = lexer.wiring.channel(f"after {unit}")
            for _, before in self._befores(unit, foot):
                bank.when([digit(0), *before(1)], self.parts[unit])
        if "ft" in listed:  # "five foot ten"
            self.parts["ft"] = lexer.wiring.channel("after feet in words")
            for pattern in self._spellings("ft"):
                bank.when([numerals.word(0), *lexer.spelled(pattern, 1, True)], self.parts["ft"])

    def _mark_counts(self) -> None:
        """Of the things in a table: "3 chain locks", "two of the helmets"."""
        lexer, glossary = self._lexer, self._glossary
        if not glossary.counted:
            return
        openers = [(own.classes, own.openers()) for own in glossary.counted]
        known = {
            pattern[0] for pattern in glossary.trails if len(pattern) == 1 and not is_shy(pattern)
        }
        named = lexer.flag(
            "opens a name",
            [
                text[:1] == " "
                and lexer.vocabulary.classes[token] not in known
                and any(classes[token] in own for classes, own in openers)
                for token, text in enumerate(lexer.vocabulary.texts)
            ],
        )
        for gap in ((), (" of",), (" of", " the")):
            found = [*lexer.spelled(gap, 1, False), self._numerals.numeric(len(gap) + 1), named(0)]
            lexer.bank.when(found, self.suffix.write(glossary.counts, glossary))

    def _mark_shorthand(self) -> None:
        """A line that opens with "59M," or "47F with" gives an age and a sex."""
        lexer, glossary, leads = self._lexer, self._glossary, self._leads

        def pattern(text: str) -> Pattern:
            return tuple(lexer.vocabulary.classes[t] for t in lexer.vocabulary.encode(text))

        age = glossary.trails.get(pattern(" yo"), Trail()).suffix
        for letter in "MF" if age else "":
            if not (sex := glossary.leads.get(pattern(f" yo {letter}"))) or not sex.choice:
                continue
            initial = lexer.feature(f"initial {letter}", letter.__eq__)
            unit = glossary.trails.get((letter.lower(),), Trail())
            writes = self._write(Trail(age)) - self._write(unit), leads.chooses(sex)
            length = len(pattern("59"))
            for (back, write), then in product(enumerate(writes, 1), (",", " with")):
                found = [initial(back), *(lexer.digit(back + 1 + n) for n in range(length))]
                found += [self._tokens.line(back + 1 + length), lexer.token(then, back - 1)]
                lexer.bank.when(found, write)

    def _spellings(self, unit: str) -> Iterator[Pattern]:
        for pattern, trail in self._glossary.trails.items():
            if trail.unit == unit and units.unit_of("".join(pattern)) == unit and len(pattern) <= 3:
                yield pattern

    def _befores(
        self, unit: str, foot: Feature
    ) -> Iterator[tuple[int, Callable[[int], list[Linear]]]]:
        """Each way to write a number's end, this unit and a gap: its length, and its conditions."""
        lexer = self._lexer

        def conditions(pattern: Pattern, gap: Pattern, back: int) -> list[Linear]:
            found = [lexer.token(kind, back + n) for n, kind in enumerate(reversed(pattern + gap))]
            found += [foot(back + len(gap))] * (not pattern)
            return [*found, lexer.digit(back + len(gap) + max(len(pattern), 1))]

        for pattern in [*self._spellings(unit), *[()] * (unit == "ft")]:
            for gap in _GAPS if pattern else _GAPS[:2]:
                if gap[:1] != (",",) or unit in ("ft", "years"):
                    yield max(len(pattern), 1) + len(gap), partial(conditions, pattern, gap)
