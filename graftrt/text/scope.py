"""Decide which program, if any, the user's current turn asks for."""

from __future__ import annotations

from collections.abc import Sequence

from graftcore.channels import ChannelType
from graftcore.linear import ZERO, Linear, dot, total
from graftcore.opcodes import Latest
from graftcore.programs import Program
from graftio.models.vocabulary import OPENING_QUOTES
from graftrt.codes import Code, Tags
from graftrt.text.lexer import Lexer, suffixes
from graftrt.text.spelling import Pattern, prose_patterns
from graftrt.text.turns import Turns
from graftrt.wiring import TRIT

UNLATCHED_LENGTH = 16  # the longest answer that can read the scope afresh at each token
_HEADER_GAP = 6


class Scopes:
    """The program named last in the turn wins; of programs that share a phrase, the first."""

    def __init__(
        self, lexer: Lexer, turns: Turns, programs: Sequence[Program], length: int
    ) -> None:
        self._wiring = wiring = lexer.wiring
        self._lexer, self._turns, self._length = lexer, turns, length
        self.code = Code([program.name for program in programs])
        named = [p.name for p in programs if p.inputs or p.scope.unless]
        self._is_latched = length > UNLATCHED_LENGTH or bool(named)
        found, boundary = self._triggers(programs)
        wiring.instruction = "flag"
        self.asked = self._spread(found, boundary)
        # The flags below are on only at the header of the answer.
        self.on = {name: wiring.channel(f"on {name}") for name in named}
        wiring.exclusive(self.on.values())
        bank = wiring.gates("select program")
        for name, flag in self.on.items():
            bank.when([self.code.matches(name, self.asked), turns.answer], flag)
        self.allowed = 1 - self._objections(programs)

    def chosen(self) -> list[Linear]:
        """The code of the program that is answering, at every token of its answer."""
        if not self._is_latched:
            return self.asked
        allowed = self._wiring.like("allowed", self.asked)
        bank = self._wiring.gates("allow program", late=True)
        bank.copy([self._turns.answer, self.allowed], self.asked, allowed)
        return self._turns.latch("chosen", allowed, self._length)

    def _triggers(self, programs: Sequence[Program]) -> tuple[list[Linear], Linear]:
        """A flag and a code after each phrase, and a flag where earlier phrases stop counting."""
        wiring, lexer, vocabulary = self._wiring, self._lexer, self._lexer.vocabulary
        found = [wiring.channel("trigger"), *wiring.several("trigger code", self.code.width, TRIT)]
        entries: dict[Pattern, Linear] = {}
        for program in programs:
            entry = found[0] + self.code.write(program.name, found[1:])
            for phrase in program.scope.phrases:
                if program.scope.ignore_quoted:
                    for pattern in prose_patterns(vocabulary, phrase, True, OPENING_QUOTES):
                        entries.setdefault(pattern, ZERO)
                for pattern in prose_patterns(vocabulary, phrase):
                    entries.setdefault(pattern, entry)
        entries = self._outside_headers(entries)
        if not vocabulary.folds_system_prompt:
            lexer.recognise(entries)
            return found, ZERO
        # Only a blank line parts the system prompt from the user's words.
        paragraph = wiring.channel("paragraph")
        blank = lexer.feature("blank line", lambda text: "\n\n" in text)
        breaks = lexer.feature("line break", lambda text: text[-1] == "\n" and "\n\n" not in text)
        lexer.bank.when([blank(0)], paragraph)
        lexer.bank.when([breaks(0), breaks(1)], paragraph)
        lexer.recognise(entries, following=lambda p: [*lexer.word_ends(p), 1 - blank(0)])
        return found, paragraph

    def _outside_headers(self, entries: dict[Pattern, Linear]) -> dict[Pattern, Linear]:
        """A keyword such as "assistant" must not be found in the template's own text."""
        headers = self._turns.headers
        starts = [header[:end] for header in headers for end in range(2, len(header) + 1)]
        return entries | {start: ZERO for start in starts if any(suffixes(start, entries))}

    def _spread(self, found: list[Linear], boundary: Linear) -> list[Linear]:
        """Carry the latest trigger forward, in two hops.

        One hop cannot tell whether a distant trigger came just before this turn or just after
        its start. So tokens near an event settle that, and later ones ask them.
        """
        wiring, turns = self._wiring, self._turns
        reach, gap = (64, 1) if boundary else (96, 3)
        near = Latest(min(reach, turns.reach // 2), gap)
        event = found[0] + turns.user + boundary
        seen = wiring.look("near", near, event, [event, *found[1:]])
        in_answer, steep = ZERO, _HEADER_GAP
        if not self._is_latched:
            kernel, key = Latest(UNLATCHED_LENGTH + 8, 3), turns.answer + turns.user
            (answering,) = wiring.look("answering", kernel, key, [turns.answer])
            in_answer = answering - turns.answer
            steep += self._length
        # A long phrase gathers noise, and a key that is a hundredth weak would lose its place.
        relay, bank = wiring.like("relay", seen), wiring.gates("relay")
        for source, target in zip(seen, relay, strict=True):
            bank.restore(source, target, 2 * in_answer)
        far = Latest(turns.reach, _HEADER_GAP, near=steep, far_gap=near.reach)
        return wiring.look("asked", far, relay[0], relay[1:])

    def _objections(self, programs: Sequence[Program]) -> Linear:
        """How many of its `unless` phrases the turn holds, or may hold out of reach."""
        wiring, lexer = self._wiring, self._lexer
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
        found, bits = wiring.channel("unless"), wiring.several("unless tag", tags.width)
        entries = {pattern: found + tags.write(group, bits) for pattern, group in groups.items()}
        lexer.recognise(self._outside_headers(entries))
        groups_of = {name: [group for group in tags.bits if name in group] for name in self.on}
        most = max(map(len, groups_of.values()))
        hits = wiring.channel("unless hits", ChannelType(0, most))
        heads = []
        for index in range(most):
            asking = {self.on[n]: tags.bits[g[index]] for n, g in groups_of.items() if g[index:]}
            heads.append(([dot(asking, bit) for bit in zip(*asking.values(), strict=True)], [hits]))
        self._turns.recall("unless", found, bits, [found], heads)
        wary = total(self.on[name] for name, some in groups_of.items() if some)
        blocked, bank = wiring.channel("blocked"), wiring.gates("unless")
        bank.when([wary], blocked)
        bank.when([wary, 1 - hits, self._turns.is_whole], -blocked)
        return blocked
