"""Mark what can stand before a number: labels, signs, other words and asides.

An event stands on the token *after* the thing it describes, since only that token shows that
the thing is complete.
"""

from __future__ import annotations

from collections.abc import Iterable

from graftcore.channels import ChannelType
from graftcore.linear import Linear
from graftlang import units
from graftrt.reading import words
from graftrt.reading.glossary import Glossary, Lead
from graftrt.reading.lanes import Name
from graftrt.reading.numerals import Numerals
from graftrt.reading.tokens import DASHES, Tokens
from graftrt.text.lexer import Lexer, is_digits, suffixes
from graftrt.text.spelling import Pattern, label_patterns, tokenised
from graftrt.wiring import Gates

_COUNT = ChannelType(-1, 4)
_CODE_DIGITS = 8  # at the end of a name such as LK-2001


class Leads:
    """A number looks back for its label, and stops at any word that is not a filler."""

    def __init__(
        self, lexer: Lexer, tokens: Tokens, numerals: Numerals, glossary: Glossary
    ) -> None:
        self._lexer, self._tokens, self._glossary = lexer, tokens, glossary
        wiring, channel = lexer.wiring, lexer.wiring.channel
        self.label, self.second, self.choice, self.denied = (
            Name.called(stem, wiring, glossary) for stem in ("label", "second", "choice", "denied")
        )
        self.is_pair, self.is_weak = channel("pair"), channel("weak choice")
        self.key = channel("label key")
        self.strange = channel("strange")  # an unknown word, which may say what the number is
        self.plain = channel("plain")  # the start of a clause
        self.adjacent = channel("adjacent")  # only fillers have come since the last number
        self.after_number = channel("after number", _COUNT)
        self._phrase, self._lookalike = channel("phrase"), channel("lookalike")
        self._after_name = channel("after name", _COUNT)
        self._mark_numbers(numerals)
        self._mark_phrases()
        # A comma stops the look on its own token, so that "creatinine, 1.8" keeps its label.
        self._comma = channel("comma here")
        lexer.bank.when([tokens.comma(0), 1 - lexer.digit(1)], self._comma)
        self.stop = (
            self._phrase + self.after_number + tokens.stop(1) + self._comma + tokens.full_stop
        )

    def settle(self, bank: Gates) -> None:
        """A phrase counts for more than the kind of its last token."""
        tokens, free = self._tokens, 1 - self._phrase
        bank.any(self.stop, self.key)
        bank.when([self._lookalike], self.strange)
        comma = self._comma
        bank.when([free, tokens.strange(1), 1 - comma], self.strange)
        bank.when(
            [
                free,
                self._after_name,
                self.after_number,
                1 - tokens.stop(1) - tokens.full_stop,
                1 - comma,
            ],
            self.strange,
        )
        bank.when([free, comma], self.plain)
        bank.when([free, 1 - comma, tokens.opener(1) + tokens.full_stop], self.plain)
        after = [self.after_number, 1 - self._after_name, 1 - tokens.stop(1) - tokens.full_stop]
        bank.when([free, 1 - comma, *after], self.plain)
        bank.when([free, 1 - comma, *after, 1 - tokens.comma(1)], self.adjacent)

    def _mark_numbers(self, numerals: Numerals) -> None:
        lexer, bank, digit = self._lexer, self._lexer.bank, self._lexer.digit
        bank.when([numerals.numeric(2), 1 - digit(1)], self.after_number)
        # Both numbers of a pair see its label.
        for inside in (*numerals.carries_on, [digit(2), lexer.token("/", 1), digit(0)]):
            bank.when(inside, -self.after_number)
        for run in ([digit(2)], [digit(2), digit(3)]):  # "SpO2", "B12"
            bank.when([*run, lexer.letter(2 + len(run)), 1 - digit(1)], self._after_name)
        # Digits inside a known phrase, such as 10^9/L, are no number: take those events back.
        inner, final = _digit_runs([*self._glossary.leads, *self._glossary.trails])
        lexer.recognise(dict.fromkeys(inner, -numerals.end), back=0, following=lambda _: [])
        lexer.recognise(dict.fromkeys(final, -numerals.end), following=lambda _: [1 - digit(0)])
        lexer.recognise(dict.fromkeys(inner, -self.after_number), following=lambda _: [])
        ended = [1 - digit(1), 1 - numerals.separator(1)]
        lexer.recognise(dict.fromkeys(final, -self.after_number), 2, lambda _: ended)
        self._keep_rates(numerals, inner)

    def _keep_rates(self, numerals: Numerals, inner: list[Pattern]) -> None:
        """In "pulse 109/min", 109/ is a number unless some input is measured in 109/L."""
        lexer, glossary = self._lexer, self._glossary
        listed = [p for p, t in glossary.trails.items() if t.unit in glossary.unit_code.points]
        taken, _ = _digit_runs([*glossary.leads, *listed])
        word = lexer.feature(
            "before a rate", lambda text: text == ":" or (text.strip().isalpha() and text != " x")
        )
        for pattern in sorted({*inner} - {*taken}):
            if all(map(is_digits, pattern[:-1])) and pattern[-1].strip() == "/":
                for back, write in enumerate((numerals.end, self.after_number)):
                    found = [lexer.token(kind, back + n) for n, kind in enumerate(pattern[::-1])]
                    start = back + len(pattern)
                    lexer.bank.when([*found, lexer.token(" ", start), word(start + 1)], write)

    def _mark_phrases(self) -> None:
        lexer, glossary = self._lexer, self._glossary
        writes = {pattern: self._write(lead) for pattern, lead in glossary.leads.items()}
        lexer.recognise(writes, following=self._tokens.complete)
        if glossary.counts_after and (" x",) not in glossary.leads:  # "chain lock x 3"
            times = self._phrase + self.label.write(glossary.counts, glossary)
            for gap in (lexer.digit(0), lexer.token(" ", 0)):
                lexer.bank.when([lexer.token(" x", 1), gap], times)
        # In "6% interest, 36 months" the label is spent.
        for pattern, lead in glossary.leads.items():
            is_suffix = pattern in glossary.trails and glossary.trails[pattern].suffix
            if is_suffix and not any(suffixes(pattern, glossary.leads)):
                found = [*lexer.spelled(pattern, 1, True), self._tokens.comma(0)]
                for number in (lexer.digit(len(pattern) + 1), lexer.token("%", len(pattern) + 1)):
                    lexer.bank.when([*found, number], -self.label.write(lead.label, glossary))

    def chooses(self, lead: Lead) -> Linear:
        choice, denied = self.choice.write, self.denied.write
        write = choice(lead.choice, self._glossary) + denied(lead.denied, self._glossary)
        return write + self.is_weak * lead.is_weak

    def _write(self, lead: Lead) -> Linear:
        glossary = self._glossary
        write = self._phrase + self.is_pair * lead.is_pair + self.chooses(lead)
        write += self.label.write(lead.label, glossary) + self.second.write(lead.second, glossary)
        return write + self._lookalike * (not (lead.label or lead.second or lead.is_harmless))


class Signs:
    """What touches a number on its left. These are on only at its first token."""

    def __init__(
        self, lexer: Lexer, tokens: Tokens, numerals: Numerals, glossary: Glossary
    ) -> None:
        wiring, bank, digit, letter = lexer.wiring, lexer.bank, lexer.digit, lexer.letter
        channel, space = wiring.channel, lexer.token(" ", 1)
        self.negative = channel("negative")
        self.in_name = channel("in name")  # as in HbA1c or FIB-4
        self.spoiled = channel("spoiled", ChannelType(0, 2))  # as in <5 or 10^3
        self.after_slash, self.after_dash = channel("after slash"), channel("after dash")
        self.aside = channel("change or date")
        self.apart = channel("apart")  # in brackets or a cell, so it is no update
        self.unplain = channel("in words or at")
        self.in_cell = channel("starts a cell")
        self.priced = channel("priced")
        self.prefix = Name.called("prefix", wiring, glossary)
        split_minus = len(lexer.vocabulary.encode("−")) > 1

        def spoils(text: str) -> bool:
            stray_point = text.endswith(".") and text not in (".", " .")
            return stray_point or text[-1] in "<>≤≥^±" or (split_minus and "\ufffd" in text)

        minus = lexer.feature("minus", lambda t: t.rstrip(units.CURRENCIES)[-1:] in [*DASHES])
        hyphen = lexer.feature("hyphen", lambda text: text in [*DASHES])
        bridge = lexer.feature("bridge", lambda text: text in [".", *units.CURRENCIES])
        bank.when([digit(0), minus(1)], self.negative)
        bank.when([digit(0), bridge(1), minus(2)], self.negative)
        signs = tokenised(lexer.vocabulary, ["minus ", "Minus ", "negative ", "Negative "])
        lexer.recognise(dict.fromkeys(signs, self.negative), following=lambda _: [digit(0)])
        signs = tokenised(lexer.vocabulary, ["minus", "Minus", "negative"])
        lexer.recognise(dict.fromkeys(signs, self.negative), following=lambda _: [numerals.word(0)])
        bank.when([digit(0), hyphen(1), digit(2)], self.after_dash - self.negative)
        bank.when([digit(0), space, tokens.dash(2), digit(3)], self.after_dash)
        bank.when([digit(0), hyphen(1), letter(2)], self.in_name - self.negative)
        bank.when([digit(0), letter(1)], self.in_name)
        spoiler = lexer.feature("spoiler", spoils)
        bank.when([digit(0), spoiler(1)], self.spoiled)
        bank.when(
            [digit(0), space, spoiler(2), 1 - tokens.opener(2), 1 - tokens.arrow(2)], self.spoiled
        )
        bank.when([digit(0), lexer.token(".", 1), letter(2)], self.spoiled)
        bank.when([digit(0), space, tokens.joiner(2), digit(3)], self.spoiled)
        bank.when([digit(0), lexer.token("/", 1), digit(2)], self.after_slash)
        bank.when([digit(0), lexer.token("/", 1), numerals.single(2), 1 - digit(3)], self.spoiled)
        if (" x", " ") not in glossary.prefixes:  # "3 x 2 kg"
            bank.when([digit(0), space, lexer.token(" x", 2), digit(3)], self.spoiled)
            for size in range(1, _CODE_DIGITS + 1) if glossary.counts_after else ():
                code = [*map(digit, range(3, 3 + size)), hyphen(3 + size) + letter(3 + size)]
                bank.when([digit(0), space, lexer.token(" x", 2), *code], -self.spoiled)
        if glossary.counts_after:
            bank.when([digit(0), lexer.token(" x", 1)], -self.in_name)
        bank.when([digit(0), tokens.currency(1)], self.priced)
        moves = words.MOVES | words.MOMENTS
        move = lexer.feature("move", lambda text: text[0] == " " and text[1:].casefold() in moves)
        bank.when([digit(0), space, move(2), 1 - digit(3)], self.aside)
        bank.when([digit(0), space, lexer.token(" at", 2)], self.unplain)
        bank.when([numerals.word(0), 1 - numerals.word(1), 1 - hyphen(1)], self.unplain)
        bracket = lexer.feature("bracket", lambda text: text.strip()[-1:] in ("(", "["))
        bank.when([digit(0), bracket(1)], self.apart)
        for gap in ([], [space], [tokens.currency(1), 1 - tokens.edge(1)]):
            bank.when([digit(0), *gap, tokens.bar(1 + bool(gap))], self.apart + self.in_cell)
            bank.when(
                [digit(0), *gap, tokens.line(1 + bool(gap)), 1 - tokens.edge(1) * bool(gap)],
                self.in_cell,
            )
        prefixes = {p: self.prefix.write(m, glossary) for p, m in glossary.prefixes.items()}
        lexer.recognise(prefixes, following=lambda _: [digit(0)])

    @property
    def all(self) -> list[Linear]:
        flags = [self.negative, self.in_name, self.spoiled, self.after_slash, self.after_dash]
        flags += [self.aside, self.apart, self.unplain, self.in_cell, self.priced]
        return [*flags, *self.prefix.all]


class Asides:
    """Words that make what follows another person's, another time's, or not so."""

    def __init__(
        self, lexer: Lexer, tokens: Tokens, numerals: Numerals, leads: Leads, glossary: Glossary
    ) -> None:
        self._lexer, self._tokens, self._leads = lexer, tokens, leads
        channel = lexer.wiring.channel
        self.clause_key, self.clause = channel("clause key"), channel("clause aside")
        self.phrase_key, self.modified = channel("modifier key"), channel("modified")
        self.denial, self._present = channel("denial"), channel("present")
        self.year = channel("in a year")
        self._pause = channel("pause", _COUNT)
        writes: dict[Pattern, Linear] = {}
        for texts, write in (
            (words.CLAUSES, self.clause),
            (words.MODIFIERS, self.modified),
            (words.DENIALS, self.denial),
            (words.PRESENTS, self._present),
            (("and", "with", "so", "I"), self._pause),
        ):
            writes |= dict.fromkeys(self._patterns(texts), write)
        # A source's own phrase means what it says: "normal", "birth weight", "patient no".
        own = [p for p, lead in glossary.leads.items() if lead.label or lead.choice]
        labels = [p for p in own if glossary.leads[p].label]
        said = {p for p in writes if p in own and writes[p] != self.denial}
        writes = {pattern: write for pattern, write in writes.items() if pattern not in said}
        inside = [p for p in labels if any(p[:n] in writes for n in range(1, len(p)))]
        lexer.recognise(writes | dict.fromkeys(inside, self._present))
        length, year = numerals.year()
        for word in (" in", "in"):
            before = [lexer.token(" ", length + 1), *lexer.spelled((word,), length + 2, True)]
            lexer.bank.when([*year, *before], self.clause + self.year)

    def settle(self, bank: Gates) -> None:
        tokens, ends = self._tokens, self._present + self._tokens.sentence_end
        bank.any(ends + self.clause, self.clause_key)
        pauses = self._pause + self._leads.after_number + tokens.comma_end
        bank.any(ends + pauses + self.modified + self.denial, self.phrase_key)

    def _patterns(self, texts: Iterable[str]) -> list[Pattern]:
        return [p for text in texts for p in label_patterns(self._lexer.vocabulary, text)]


def _digit_runs(patterns: list[Pattern]) -> tuple[list[Pattern], list[Pattern]]:
    """Starts of patterns that end one token past a run of digits, and those that end in one."""
    inner = [
        pattern[: end + 1]
        for pattern in patterns
        for end in range(1, len(pattern))
        if is_digits(pattern[end - 1])
        and not is_digits(pattern[end])
        and pattern[end] not in (".", ",")
    ]
    return inner, [pattern for pattern in patterns if is_digits(pattern[-1])]
