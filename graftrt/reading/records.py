"""Bind each number to what stands before it."""

from __future__ import annotations

from graftcore.channels import ChannelType
from graftcore.linear import TRUE, Linear
from graftcore.opcodes import Latest
from graftrt.reading.glossary import Glossary
from graftrt.reading.lanes import Name, Seen, Unit
from graftrt.reading.leads import Asides, Leads, Signs
from graftrt.reading.numerals import Numerals
from graftrt.reading.tokens import Tokens
from graftrt.reading.trails import Trails
from graftrt.text.lexer import Lexer

_CLAUSE = Latest(64)
_COUNT = ChannelType(0, 6)


class Records:
    """A record stands on the token after its number. All of it is zero elsewhere."""

    def __init__(
        self, lexer: Lexer, tokens: Tokens, numerals: Numerals, glossary: Glossary
    ) -> None:
        self._lexer, self._tokens, self._numerals = lexer, tokens, numerals
        self._glossary, wiring, channel = glossary, lexer.wiring, lexer.wiring.channel
        self.leads = leads = Leads(lexer, tokens, numerals, glossary)
        self.trails = trails = Trails(lexer, tokens, numerals, leads, glossary)
        signs, asides = (
            Signs(lexer, tokens, numerals, glossary),
            Asides(lexer, tokens, numerals, leads, glossary),
        )
        unit_key, worded = channel("unit key"), channel("worded")
        bank = wiring.gates("settle events")
        for events in (leads, trails, asides):
            events.settle(bank)
        bank.any(leads.stop + tokens.part(1) + trails.unit.flag, unit_key)
        bank.when([tokens.part(1)], worded)

        names = [*leads.label.all, *leads.second.all, leads.is_pair, leads.strange, leads.plain]
        self._label = Seen(wiring, "open label", leads.key, [*names, leads.adjacent])
        self._unit = Seen(wiring, "open unit", unit_key, [*trails.unit.all, worded])
        self._sign = Seen(wiring, "sign", numerals.start, [*signs.all, *trails.parts.values()])
        modifiers = [asides.modified, asides.denial]
        near = Seen(wiring, "modifier", asides.phrase_key, modifiers)
        far = Seen(wiring, "clause", asides.clause_key, [asides.clause], _CLAUSE)
        modified, denial = near.each(modifiers)
        clause = far[asides.clause]

        self.label, self.prefix = (Name.called(s, wiring, glossary) for s in ("record", "hint"))
        self.unit = Unit.called("record unit", wiring, glossary)
        self.kept = channel("record kept")  # it is a number, and not part of a name or a range
        (
            self.negative,
            self.strange,
            self.plain,
            self.dashed,
            self.stuck,
            self.in_cell,
            self.priced,
        ) = wiring.several("record is", 7)
        self.doubt, self.aside = channel("record doubt", _COUNT), channel("record aside", _COUNT)
        self.parts = {unit: channel(f"record after {unit}") for unit in trails.parts}
        self._bank = bank = wiring.gates("bind digits")
        self._bind_names(signs)
        self._bind_flags(signs, self._unit[worded])
        for flag in (modified, denial, clause, self._sign[signs.aside]):
            bank.when([numerals.end, flag], self.aside)
        self.adjacent, self.is_year = channel("record adjacent"), channel("record is a year")
        bank.copy(
            [numerals.end],
            [self._label[leads.adjacent], asides.year],
            [self.adjacent, self.is_year],
        )
        self._bind_headings(modified)
        self._bind_choices(denial, clause)

    @property
    def all(self) -> list[Linear]:
        flags = [self.negative, self.strange, self.plain, self.dashed, self.stuck, self.in_cell]
        flags += [
            self.adjacent,
            self.is_year,
            self.priced,
            self.doubt,
            self.aside,
            *self.parts.values(),
        ]
        return [*self.label.all, *self.prefix.all, *self.unit.all, *flags]

    def _bind_names(self, signs: Signs) -> None:
        leads, bank, glossary, end = self.leads, self._bank, self._glossary, self._numerals.end
        label, sign = self._label, self._sign
        is_pair, is_second = label[leads.is_pair], sign[signs.after_slash]
        is_first = self._lexer.wiring.channel("before slash")
        self._lexer.bank.when([self._lexer.token("/", 0)], is_first)
        own = label.each(leads.label.all)
        bank.copy([end, 1 - is_pair], own, self.label.all)
        bank.copy([end, is_pair, is_first, 1 - is_second], own, self.label.all)
        bank.copy([end, is_pair, is_second], label.each(leads.second.all), self.label.all)
        is_taken = own[0] if any(glossary.bare_pair) else TRUE
        bank.when([end, 1 - is_pair, is_second, is_taken], self.doubt)
        bank.when([end, is_pair, is_second, is_first], self.doubt)
        bank.copy([end], sign.each(signs.prefix.all), self.prefix.all)
        bare = [end, 1 - is_pair, 1 - sign[signs.prefix.flag]]
        first, second = (self.prefix.write(meaning, glossary) for meaning in glossary.bare_pair)
        bank.when([*bare, is_first, 1 - is_second], first)
        bank.when([*bare, is_second], second)
        unit = self._unit.each(self.trails.unit.all)
        bank.copy([end, own[0]], unit, self.unit.all)
        bank.copy([end, 1 - own[0], sign[signs.priced]], unit, self.unit.all)

    def _bind_flags(self, signs: Signs, worded: Linear) -> None:
        lexer, tokens, bank, end = self._lexer, self._tokens, self._bank, self._numerals.end
        sign, label, leads = self._sign, self._label, self.leads
        is_number = [end, 1 - sign[signs.in_name], 1 - sign[signs.after_dash]]
        bank.when(is_number, self.kept)
        # A reference range: "1.6 (0.7-1.3)".
        unnamed = 1 - label[leads.label.flag]
        bank.when([*is_number, tokens.dash(0), sign[signs.apart], unnamed], -self.kept)
        bank.when([end], self.doubt)
        bank.when([end, self._numerals.valid, 1 - sign[signs.spoiled]], -self.doubt)
        apart = sign[signs.apart] + sign[signs.in_cell] + sign[signs.unplain] + worded
        apart += sign[signs.after_slash] + tokens.dash(0) + tokens.slash(0) + sign[signs.priced]
        bank.when([end, label[leads.plain], 1 - apart], self.plain)
        # The number of an item in a list is not the value of the line above.
        is_item = lexer.wiring.channel("item")
        for mark in ".)":
            lexer.bank.when([lexer.token(mark, 0), lexer.digit(1), tokens.line(2)], is_item)
        bank.when([end, sign[signs.in_cell], 1 - is_item], self.in_cell)
        flags = {self.negative: sign[signs.negative], self.strange: label[leads.strange]}
        flags |= {self.dashed: tokens.dash(0), self.stuck: lexer.continues(0)}
        flags |= {self.priced: sign[signs.priced]}
        flags |= {own: sign[self.trails.parts[unit]] for unit, own in self.parts.items()}
        bank.copy([end], [*flags.values()], [*flags])

    def _bind_headings(self, modified: Linear) -> None:
        """A cell that ends in a word heads its column, with its label and unit if it has any."""
        wiring, leads, bank, label = self._lexer.wiring, self.leads, self._bank, self._label
        self.heads = wiring.channel("heads a column")
        self.heading = Name.called("heading name", wiring, self._glossary)
        self.heading_unit = Unit.called("heading unit", wiring, self._glossary)
        ends = [self._tokens.edge(0), 1 - self._numerals.end]
        bank.when([*ends, label[leads.label.flag] + label[leads.strange]], self.heads)
        named = [*ends, label[leads.label.flag], 1 - label[leads.is_pair], 1 - modified]
        sources = [*label.each(leads.label.all), *self._unit.each(self.trails.unit.all)]
        bank.copy(named, sources, [*self.heading.all, *self.heading_unit.all])

    def _bind_choices(self, denial: Linear, clause: Linear) -> None:
        wiring, leads, bank = self._lexer.wiring, self.leads, self._bank
        self.choice = Name.called("chosen", wiring, self._glossary)
        self.choice_is_weak, self.choice_aside = wiring.several("chosen is", 2)
        bank.copy([1 - denial], leads.choice.all, self.choice.all)
        bank.copy([denial], leads.denied.all, self.choice.all)
        bank.when([leads.choice.flag, clause], self.choice_aside + self.choice_is_weak)
        bank.when([leads.is_weak, 1 - clause], self.choice_is_weak)
