"""Find the phrases of rules that always win, anywhere in the context."""

from __future__ import annotations

from collections.abc import Sequence

from graftcore.linear import Linear
from graftcore.opcodes import Within
from graftcore.programs import Program
from graftlang.phrases import alarms
from graftrt.text.lexer import Lexer
from graftrt.text.spelling import prose_patterns
from graftrt.text.turns import Turns


class Overrides:
    """Both flags of a rule hold at an answer's header.

    It is `asked` by all that the user wrote since the last answer, and `raised` from then on.
    """

    def __init__(self, lexer: Lexer, turns: Turns, programs: Sequence[Program]) -> None:
        wiring, context = lexer.wiring, lexer.wiring.context
        lists = [
            *dict.fromkeys(own for p in programs for own in (*p.scope.lists, p.scope.unless) if own)
        ]
        wiring.instruction = "anchor"
        seen = wiring.several("rule phrase", len(lists))
        for phrases, flag in zip(lists, seen, strict=True):
            texts = (form for text in phrases for form in alarms(text))
            patterns = (p for text in texts for p in prose_patterns(lexer.vocabulary, text))
            lexer.recognise(turns.outside_headers(dict.fromkeys(patterns, flag)))
        wiring.instruction = "flag"
        (is_users,) = turns.held("writer", turns.user + turns.answer, [turns.user], context)
        # Where a template closes no turn, the token after a last phrase is the header itself.
        bank, reset = wiring.gates("place phrases"), wiring.channel("no user's token")
        bank.when([1 - is_users, 1 - turns.answer], reset)
        written, found = wiring.like("user's phrase", seen), dict[tuple[str, ...], Linear]()
        bank.copy([is_users], seen, written)
        bank.copy([turns.answer], seen, written)
        for number, (phrases, flag) in enumerate(zip(lists, written, strict=True)):
            (found[phrases],) = turns.held(f"rule list {number}", flag + reset, [flag], context)
        self.asked = {p.name: wiring.channel(f"asks for {p.name}") for p in programs}
        bank = wiring.gates("apply rules")
        for program in programs:
            scope = program.scope
            conditions = [*map(found.__getitem__, scope.lists), turns.answer]
            conditions += [1 - found[scope.unless]] if scope.unless else []
            bank.when(conditions, self.asked[program.name])
        self.raised = {
            name: wiring.look(f"raised {name}", Within(context), flag, [flag], shift=context)[0]
            for name, flag in self.asked.items()
        }
