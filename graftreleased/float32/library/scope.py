"""Decide which program, if any, the user's current turn asks for."""

from __future__ import annotations

from collections.abc import Sequence

from graftcore.linear import ZERO, Linear, channel, channels, total
from graftcore.opcodes import Circuit, Latest
from graftio.formats.lowered import Lowered
from graftio.models.vocabulary import OPENING_QUOTES
from graftreleased.float32.library.codes import TOLERANT_NORM, Code, Tags
from graftreleased.float32.library.lexer import Lexer, suffixes
from graftreleased.float32.library.spelling import Pattern, prose_patterns
from graftreleased.float32.library.turns import Turns

UNLATCHED_LENGTH = 16  # the longest answer that can read the scope afresh at each token
_HEADER_GAP = 6


class Scopes:
    """The program named last in the turn wins; of programs that share a phrase, the first."""

    def __init__(
        self,
        circuit: Circuit,
        lexer: Lexer,
        turns: Turns,
        programs: Sequence[Lowered],
        length: int,
        is_wary: bool = True,
    ) -> None:
        # All quotes share a class, unless the tokenizer splits them. Library 1 misses those.
        self._quotes = OPENING_QUOTES if is_wary else '"'
        self.circuit, self.turns = circuit, turns
        self.code = Code([program.name for program in programs], TOLERANT_NORM)
        self.latched = length > UNLATCHED_LENGTH or any(
            p.inputs or p.scope.unless for p in programs
        )
        self.asked = self._spread(self._triggers(lexer, programs), length)
        # The flags below are on only at the header of the answer.
        self.on = {p.name: channel(f"on {p.name}") for p in programs if p.inputs or p.scope.unless}
        bank = circuit.bank("select program")
        for name, flag in self.on.items():
            bank.when([self.code.matches(name, self.asked), turns.answer], flag)
        self.blocked = self._unless(lexer, programs)

    def chosen(self, length: int) -> list[Linear]:
        """The code of the program that is answering, at every token of its answer."""
        if not self.latched:
            return self.asked
        allowed = channels("allowed", self.code.width)
        bank = self.circuit.bank("allow program")
        bank.copy([self.turns.answer, 1 - self.blocked], self.asked, allowed)
        return self.turns.latch("chosen", allowed, length)

    def _triggers(self, lexer: Lexer, programs: Sequence[Lowered]) -> list[Linear]:
        found = [channel("trigger"), *channels("trigger code", self.code.width)]
        entries: dict[Pattern, Linear] = {}
        for program in programs:
            entry = found[0] + self.code.write(program.name, found[1:])
            for phrase in program.scope.phrases:
                if program.scope.ignore_quoted:
                    for pattern in prose_patterns(lexer.vocabulary, phrase, True, self._quotes):
                        entries.setdefault(pattern, ZERO)
                for pattern in prose_patterns(lexer.vocabulary, phrase):
                    entries.setdefault(pattern, entry)
        lexer.recognise(self._outside_headers(entries))
        return found

    def _outside_headers(self, entries: dict[Pattern, Linear]) -> dict[Pattern, Linear]:
        """A keyword such as "assistant" must not be found in the template's own text."""
        starts = [
            header[:end] for header in self.turns.headers for end in range(2, len(header) + 1)
        ]
        return entries | {start: ZERO for start in starts if any(suffixes(start, entries))}

    def _spread(self, found: list[Linear], length: int) -> list[Linear]:
        """Carry the latest trigger forward, in two hops.

        One hop cannot tell, in bfloat16, whether a distant trigger came just before this turn
        or just after its start. So tokens near an event settle that, and later ones ask them.
        """
        circuit, turns = self.circuit, self.turns
        event = found[0] + turns.user
        sure, *near = circuit.fetch("near", Latest(turns.near_reach, 3), event, [event, *found[1:]])
        if not self.latched:
            key = turns.answer + turns.user
            kernel = Latest(UNLATCHED_LENGTH + 8, 3)
            (answering,) = circuit.fetch("answering", kernel, key, [turns.answer])
            relay = channels("relay", len(near) + 1)
            outside_answer = 1 - answering + turns.answer
            circuit.bank("relay").copy([sure, outside_answer], [sure, *near], relay)
            sure, *near = relay
        steep = _HEADER_GAP + (0 if self.latched else length)
        kernel = Latest(turns.reach, _HEADER_GAP, near=steep, far_gap=turns.near_reach)
        return circuit.fetch("asked", kernel, sure, near)

    def _unless(self, lexer: Lexer, programs: Sequence[Lowered]) -> Linear:
        owners: dict[Pattern, set[str]] = {}
        for program in programs:
            for phrase in program.scope.unless:
                for pattern in prose_patterns(lexer.vocabulary, phrase):
                    owners.setdefault(pattern, set()).add(program.name)
        if not owners:
            return ZERO
        groups = {
            pattern: tuple(sorted(names.union(*(owners[s] for s in suffixes(pattern, owners)))))
            for pattern, names in owners.items()
        }
        tags = Tags(sorted(set(groups.values())))
        found, bits = channel("unless"), channels("unless tag", tags.width)
        entries = {pattern: found + tags.write(group, bits) for pattern, group in groups.items()}
        lexer.recognise(self._outside_headers(entries))
        groups_of = {name: [group for group in tags.bits if name in group] for name in self.on}
        hits = []
        for index in range(max(map(len, groups_of.values()))):
            asking = [(self.on[n], tags.bits[g[index]]) for n, g in groups_of.items() if g[index:]]
            wanted = [total(on * code[bit] for on, code in asking) for bit in range(tags.width)]
            hits.append((wanted, channels(f"unless {index}", 3)))
        # The short look is sure in bfloat16; the long one counts only where it finds nothing.
        keys, values = ((found, 0),), [found, found + self.turns.user]
        self.turns.recall(
            "unless near", keys, bits, values, [(w, t[:2]) for w, t in hits], near=True
        )
        self.turns.recall("unless far", keys, bits, [found], [(w, t[2:]) for w, t in hits])
        count, blocked = channel("unless count"), channel("blocked")
        bank = self.circuit.bank("unless")
        for _, (near, settled, far) in hits:
            bank.when([near], count)
            bank.when([far, 1 - settled], count)
        bank = self.circuit.bank("block")
        bank.kink(count, blocked)
        bank.kink(count - 1, -blocked)
        return blocked
