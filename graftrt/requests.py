"""Judge whether a turn asks for a tool, and how surely. A tool's own reply asks for nothing.

A tool *fits* a turn that has a keyword of it and an input, and no verb, time or number that is not
its own. The only one that fits is chosen. Among several, or with none, the likeness chooses.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from graftcore.linear import TRUE, Linear, total
from graftcore.programs import NUMERALS, Formula, Kind
from graftrt.reader import Reader
from graftrt.reading.arguments import calculates, needed_numbers, takes_questions
from graftrt.reading.asking import has_keyword, misfits
from graftrt.reading.keywords import has_prose, takes_statements, things_of
from graftrt.reading.request_words import can_cancel
from graftrt.text.lexer import Lexer
from graftrt.text.turns import Turns

Conditions = list[Linear]


def tool_replied(lexer: Lexer, turns: Turns) -> Linear:
    """At the header of an answer: a tool's reply has come since the user's last turn began."""
    vocabulary, marked = lexer.vocabulary, lexer.wiring.channel("tool's reply")
    patterns = (tuple(vocabulary.classes[t] for t in own) for own in vocabulary.calling.replies)
    lexer.recognise(dict.fromkeys(sorted(patterns), marked), following=lambda _: [])
    return turns.any_of("tool replied", marked, [marked])[0]


class Requests:
    """All of it is on only at the header of an answer."""

    def __init__(
        self, turns: Turns, reader: Reader, calls: Sequence[Formula], is_sure: Linear
    ) -> None:
        """`is_sure` is of the likeness that matches best."""
        self._wiring, self._reader, self._signs = turns.wiring, reader, reader.signs
        self._calls, self._is_sure = {program.name: program for program in calls}, is_sure
        self._bank = turns.wiring.gates("weigh request", late=True)
        self._moods: dict[tuple[bool, ...], list[Linear]] = {}
        self._wants = {program.name: self._mood(program) for program in calls}
        self._fits = {program.name: self._fit(program) for program in calls if program.likeness}
        self._ordered = {p.name: self._order(p) for p in calls if p.likeness and not calculates(p)}

    def naming(self, given: Mapping[str, Linear]) -> list[dict[str, Linear]]:
        """For each tool: it alone fits or is ordered, and a match with its scope puts it on.

        A reply to a question, such as "the kitchen", is like many tools, and so must also order.
        """
        wiring, is_reply = self._wiring, self._signs["is_reply"]
        alone = {name: wiring.channel(f"only {name} fits") for name in self._fits}
        about = {name: wiring.channel(f"requested {name}") for name in self._calls}
        bank, fitting = wiring.gates("find requests", late=True), total(self._fits.values())
        for name, (may_ask, asks) in self._wants.items():
            # Where an option is a keyword too, it is an order by itself, but not as a reply.
            verb = [self._signs["has_verb"]] * any(things_of(self._calls[name]))
            for mood in ([may_ask, 1 - is_reply], [asks, is_reply, *verb]):
                if name not in self._fits:
                    bank.when(mood, about[name])
                    continue
                fits, keyword = self._fits[name], self._signs[has_keyword(name)]
                suits = 1 - self._signs[misfits(name)]
                bank.when([*mood, fits, 1 - fitting + fits], alone[name])
                bank.when([*mood, fits], about[name])
                if own := self._ordered.get(name):
                    rivals = fitting + total(self._ordered.values()) - own
                    bank.when([*mood, own, 1 - rivals], alone[name])
                for evidence in (
                    [keyword, suits],
                    [keyword, 1 - suits, given[name]],
                    [1 - keyword, self._is_sure, suits],
                    [1 - keyword, 1 - self._is_sure, suits, given[name]],
                ):
                    bank.when([*mood, 1 - fitting, *evidence], about[name])
        return [alone, about]

    def follows(self) -> Conditions:
        """A call is not made again by a later turn. Only a reply to its question goes on."""
        return [self._signs["is_reply"], 1 - self._signs["retracts"]]

    def consent(self, named: Mapping[str, Linear]) -> Linear:
        """This turn leaves no doubt that the call is wanted."""
        signs, flag = self._signs, self._wiring.channel("consents to call")
        bank = self._wiring.gates("note consent")
        for name, program in self._calls.items():
            wanted = [named[name], self._wants[name][1], *self._suits(program)]
            for evidence in self._evidence(program):
                bank.when([*wanted, *evidence], flag)
        agrees = [signs["is_reply"], signs["consents"], 1 - signs["wavers"] - signs["retracts"]]
        bank.when([1 - total(named[name] for name in self._calls), *agrees], flag)
        return flag

    def _evidence(self, program: Formula) -> list[Conditions]:
        """Options that exclude each other, under which no other tool can be meant."""
        if not program.likeness:
            return [[]]
        name, is_sure = program.name, self._is_sure
        keyword, rivals = (
            self._signs[has_keyword(name)],
            total(self._fits.values()) - self._fits[name],
        )
        options = [[keyword, is_sure], [keyword, 1 - is_sure, 1 - rivals]]
        if calculates(program) or takes_statements(program):
            options += [
                [1 - keyword, is_sure],
                [1 - keyword, 1 - is_sure, self._reader.named[name]],
            ]
        return [*filter(all, options)]

    def _mood(self, program: Formula) -> list[Linear]:
        """The turn may be a request to such a tool, and it surely is one."""
        traits = calculates, takes_statements, takes_questions, has_prose, can_cancel
        key = tuple(own(program) for own in traits)
        is_calculator, is_told, is_asked, is_urged, cancels = key
        if key in self._moods:
            return self._moods[key]
        may_ask, asks = self._moods[key] = self._wiring.several(f"mood {len(self._moods)}", 2)
        signs, bank = self._signs, self._bank
        stands = 1 - signs["retracts"] - signs["cancels"] * (not cancels)
        is_plain = 1 - signs["narrates"]
        if is_calculator:
            bank.when([stands, is_plain], may_ask + asks)
            bank.when([stands, 1 - is_plain, signs["solicits"]], may_ask + asks)
            return [may_ask, asks]
        orders = signs["orders"] + signs["urges"] * is_urged + signs["enquires"] * is_asked
        orders += TRUE * is_told
        # A question to a tool that acts is about it: "Is the door locked?"
        wonders = signs["enquires"] * (not is_asked) + signs["narrates"]
        for conditions, flag in (([stands], may_ask), ([stands, 1 - signs["wavers"]], asks)):
            bank.when(conditions, flag)
            bank.when([*conditions, 1 - orders], -flag)
        bank.when([stands, 1 - orders, 1 - wonders], may_ask)
        return [may_ask, asks]

    def _suits(self, program: Formula) -> Conditions:
        """A number is out of place in an order to a tool that has no use for one."""
        kinds = {item.kind for item in program.inputs}
        is_plain = kinds <= {Kind.CHOICE, Kind.FLAG} and not takes_questions(program)
        return [1 - self._signs[misfits(program.name)] - self._signs["counts"] * is_plain]

    def _order(self, program: Formula) -> Linear:
        """It is ordered by a keyword, whether or not the turn has an input."""
        flag, signs = self._wiring.channel(f"{program.name} ordered"), self._signs
        keyword = signs[has_keyword(program.name)]
        self._bank.when([signs["orders"], keyword, *self._suits(program)], flag)
        return flag

    def _fit(self, program: Formula) -> Linear:
        name, reader, signs = program.name, self._reader, self._signs
        flag = self._wiring.channel(f"{name} fits")
        conditions = [signs[has_keyword(name)], *self._suits(program)]
        texts = {use.slot: own for use, own in reader.has_text.items() if use.program == name}
        conditions += [own for slot, own in texts.items() if program.inputs[slot].default is None]
        has_number = any(item.kind in NUMERALS for item in program.inputs)
        given = reader.valued[name] + total(texts.values()) + signs["counts"] * has_number
        if needed_numbers(program):
            given = signs["counts"]
        if any(item.choices and item.default is None for item in program.inputs):
            conditions += [reader.valued[name]] * (not calculates(program))
        # A question suits a tool that acts only if it is also an order.
        moods = [[1 - signs["enquires"]], [signs["enquires"], signs["orders"]]]
        for mood in [[]] if takes_questions(program) else moods:
            self._bank.when([*conditions, *mood], flag)
            if any(item.default is None for item in program.inputs):
                self._bank.when([*conditions, *mood, 1 - given], -flag)
        return flag
