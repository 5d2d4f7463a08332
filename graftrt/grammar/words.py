"""From tokens to words. Each word stands as two short codes on the token after it.

Attention cannot pass over the token that asks. So a word that looks back at earlier ones reads
copies of them that are *delayed* by a token, and a pattern of three steps by two.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial

import numpy as np

from graftcore.channels import FLAG, ChannelType
from graftcore.linear import TRUE, Linear, total
from graftcore.opcodes import At, Fetch, Head
from graftcore.programs import MAX_DECIMALS
from graftrt.codes import Change, Code, Tree
from graftrt.grammar.lexicon import (
    NUMBER,
    OTHER,
    REST,
    UNREAD,
    Entry,
    Lexicon,
    Meaning,
    Roles,
    endings_of,
)
from graftrt.grammar.syntax import Test, assignments, given, grammar, names_in
from graftrt.grammar.traits import Traits
from graftrt.text.lexer import DIGITS, WINDOW, Feature, Lexer
from graftrt.wiring import TRIT, Gates

MAX_DELAY = 3
MAX_REST = MAX_DECIMALS + 1  # tokens after a separator; more are a number of their own
AFTER_LAST = -1  # the delay of an end that no token follows, on templates that have none
_END: Roles = frozenset(["WORD", "END"])
_NEAR = MAX_DECIMALS + 3
_SUMS = {"point": (".", " ."), "separator": (".", ",", " .")}
_COUNT = ChannelType(0, 2)


class Words:
    def __init__(self, lexer: Lexer, lexicon: Lexicon, header: Linear, facts: Roles) -> None:
        """`facts` are true of the whole link, and so of every word. `header` opens an answer."""
        self._lexer, self._lexicon, self._header, self._facts = lexer, lexicon, header, facts
        self._wiring = wiring = lexer.wiring
        self.grammar, self.traits = grammar(facts), Traits(lexicon)
        self._roles = Tree(self._alike_together({e.roles for e in lexicon.entries if e.roles}))
        self._meanings = Code(e.meaning for e in lexicon.entries if e.meaning != Meaning())
        width = self._roles.width + self._meanings.width
        self.digits_end = wiring.channel("digits end")
        code = self._choose(*self._match_phrases(width), wiring.several("word", width + 1, TRIT))
        traits = {name: self._trait(name) for name in self.traits.all}
        self._lanes = [(code, traits)]
        self._delay([*code, *traits.values()], len(code))
        self.tests: list[Gates] = []  # for `Marks` to place
        self._flags: dict[tuple[tuple[Test, ...], int], Linear] = {}
        self._residues = cache(partial(self._residues_of, self._roles.points))
        self._changes = cache(self._changes_for)

    @property
    def delays(self) -> list[int]:
        """Of the words that can end a value."""
        return [0, *[AFTER_LAST] * (len(self._lexicon.vocabulary.before_answer) < 2)]

    def is_possible(self, test: Test) -> bool:
        return any(map(assignments, set(self._residues(test))))

    def where(self, test: Test, delay: int) -> Linear:
        """A flag on each word that passes a test of its roles and traits."""
        if delay == AFTER_LAST:
            return self._header * (given(test, lambda name: name in _END | self._facts) is True)
        residues = self._residues(test)
        if (residues, delay) not in self._flags:
            flag = self._wiring.channel(f"word test {len(self._flags)}")
            (code, traits), bank = self._lanes[delay], self._test()
            for branch, old, new in self._changes(residues):
                kind = [code[0], self._roles.holds(branch, code[1:])]
                for rest, sign in ((new, 1), (old, -1)):
                    for own in assignments(rest):
                        more = [traits[n] if is_on else 1 - traits[n] for n, is_on in own.items()]
                        bank.when([*kind, *more], sign * flag)
            self._flags[residues, delay] = flag * bool(bank.neurons)
        return self._flags[residues, delay]

    def write(self, lanes_of: Callable[[Meaning], Linear], delay: int) -> None:
        """Write something of each word's meaning."""
        code, bank = self._lanes[delay][0][1 + self._roles.width :], self._test()
        for meaning in self._meanings.points:
            bank.when([self._meanings.matches(meaning, code)], lanes_of(meaning))

    def _test(self) -> Gates:
        self.tests.append(bank := Gates("test", types=self._wiring.types))
        return bank

    def feature(self, name: str) -> Feature:
        """Each takes a column for every token that it is read at, so sums share their parts."""
        if name in _SUMS:
            parts = [self._lexer.feature(f"just {text}", text.__eq__) for text in _SUMS[name]]
            # Only decimals follow " .", so it is never far back.
            return lambda back: total(own(back) for own in parts[: None if back < _NEAR else -1])
        return self._lexer.flag(name, self.traits.features[name])

    def _alike_together(self, kinds: Iterable[Roles]) -> list[Roles]:
        """Sorted by how the rules treat them, the rule that parts them most evenly first."""
        ordered = sorted(kinds, key=sorted)
        steps = [step for lines in self.grammar.rules.values() for line in lines for step in line]
        tests = dict.fromkeys(step.skips for step in steps)
        keys = []
        for test in tests:
            residues = self._residues_of(ordered, given(test, lambda n: not n[0].islower() and n))
            ranks = {rest: n for n, (rest, _) in enumerate(Counter(residues).most_common())}
            keys.append([ranks[rest] for rest in residues])
        keys.sort(key=lambda key: key.count(0))
        return [ordered[n] for n in np.lexsort(keys[::-1])]

    def _residues_of(self, kinds: Iterable[Roles], test: Test) -> tuple[Test, ...]:
        """For each kind of word, what its traits must still be."""
        features = self.traits.features

        names = frozenset(names_in(test))
        settled = {
            name: name if name not in features or features[name].any() else False
            for name in names & self.traits.all.keys()
        }

        @cache
        def rest(own: Roles) -> Test:
            return given(test, lambda name: settled.get(name, name in own or name in self._facts))

        return tuple(rest(roles & names) for roles in kinds)

    def _changes_for(self, residues: tuple[Test, ...]) -> list[Change[Test]]:
        """One neuron serves a whole run of kinds, and others put right those that differ."""
        distinct: list[Test] = [*dict.fromkeys([False, *residues])]
        costs = [len(assignments(rest)) for rest in distinct]
        changes = self._roles.changes([*map(distinct.index, residues)], costs.__getitem__, 0)
        return [(branch, distinct[old], distinct[new]) for branch, old, new in changes]

    def _coded(self, entry: Entry, lanes: Sequence[Linear]) -> Linear:
        return total(lane * bit for lane, bit in zip(lanes, self._point(entry), strict=True) if bit)

    def _point(self, entry: Entry) -> tuple[int, ...]:
        roles = self._roles.points.get(entry.roles, (0,) * self._roles.width)
        return (
            (bool(entry.roles),)
            + roles
            + self._meanings.points.get(entry.meaning, (0,) * self._meanings.width)
        )

    def _match_phrases(self, width: int) -> tuple[list[Linear], list[Linear]]:
        """Returns whether the last word is held, and what ends on the token before this one.

        Shorter patterns fire too, so each neuron writes only the difference.
        """
        lexer, wiring, separator = self._lexer, self._wiring, self.feature("separator")
        begins, extends = holds = wiring.several("phrase goes on", 2, _COUNT)
        lanes = [*wiring.several("phrase is", 3), *wiring.several("phrase", width + 1, TRIT)]
        is_word, is_phrase, is_whole, *code = lanes
        writes = {}
        for pattern, node in self._lexicon.nodes.items():
            here, earlier = node.cuts
            writes[pattern] = extends if earlier else begins * here
            if node.entry:
                kind = is_phrase + is_whole * node.is_whole if here or earlier else is_word
                writes[pattern] += kind + self._coded(node.entry, code)
        for pattern, write in sorted(writes.items(), key=lambda pair: len(pair[0])):
            shorter = next(endings_of(pattern, writes), None)
            apart = [1 - separator(len(pattern))] * (pattern[0][0] in DIGITS)
            change = write - writes[shorter] if shorter else write
            lexer.early.when([*lexer.spelled(pattern, 0, True), *apart], change)
        # A point or a comma inside a number is no word.
        point = self.feature("point")
        lexer.bank.when([lexer.digit(0), point(1)], begins)
        lexer.bank.when([lexer.digit(0), separator(1), 1 - point(1), lexer.digit(2)], begins)
        return holds, wiring.look("phrase before", At(WINDOW), TRUE, lanes, shift=1)

    def _choose(
        self, holds: list[Linear], before: list[Linear], code: list[Linear]
    ) -> list[Linear]:
        """A phrase, or else a token that is a word by itself, a number, or an unknown word."""
        lexer, wiring, opens = self._lexer, self._wiring, self.feature("opens word")
        letter, digit, separator = lexer.letter, lexer.digit, self.feature("separator")
        is_single, is_other, is_rest = wiring.several("word is", 3)
        lexer.bank.when([1 - letter(1) - digit(1)], is_single)
        lexer.bank.when([letter(1), 1 - opens(0), 1 - opens(1)], is_single)
        lexer.bank.when([letter(1), 1 - opens(0), opens(1), 1 - letter(2)], is_single)
        lexer.bank.when([letter(1), 1 - opens(0), opens(1), letter(2)], is_other)
        lexer.bank.when([digit(1), 1 - digit(0)], self.digits_end)
        for end in range(2, MAX_REST + 2):
            run = [1 - digit(0), *map(digit, range(1, end))]
            lexer.bank.when([*run, separator(end), digit(end + 1)], is_rest)
        points = {entry: self._point(entry) for entry in self._lexicon.entries}
        columns = zip(*map(points.__getitem__, self._lexicon.tokens), strict=True)
        alone = [lexer.flag(f"alone:{n}", column, TRIT)(1) for n, column in enumerate(columns)]
        bank = wiring.gates("settle words")
        (is_word, is_phrase, is_whole, *matched), ends = (
            before,
            is_single + is_other + self.digits_end,
        )
        self.stands = [1 - is_word - is_phrase, 1 - total(holds)]  # the last token is its own word
        bank.copy([is_word, ends, 1 - total(holds)], matched, code)
        bank.copy([is_phrase, 1 - holds[1], ends], matched, code)
        broken = [is_phrase, 1 - holds[1], 1 - ends]
        bank.copy([*broken, 1 - is_whole], matched, code)
        bank.when([*broken, is_whole], self._coded(UNREAD, code))
        bank.copy([is_single, *self.stands], alone, code)
        bank.when([is_other, *self.stands], self._coded(OTHER, code))
        bank.when([self.digits_end, 1 - is_rest, *self.stands], self._coded(NUMBER, code))
        bank.when([is_rest, *self.stands], self._coded(REST, code))
        return code

    def _trait(self, name: str) -> Linear:
        if name in self.traits.features:
            return self.feature(name)(0)
        flag = self._wiring.channel(name, FLAG)
        for conditions in self.traits.all[name]:
            seen = ((self.feature(own)(back), is_on) for own, back, is_on in conditions)
            self._lexer.bank.when([test if is_on else 1 - test for test, is_on in seen], flag)
        return flag

    def _delay(self, values: list[Linear], width: int) -> None:
        heads = []
        for delay in range(1, MAX_DELAY + 1):
            lanes = self._wiring.like(f"word@{delay}", values)
            heads.append(Head(tuple(lanes), ((TRUE, delay),)))
            self._lanes.append(
                (lanes[:width], dict(zip(self.traits.all, lanes[width:], strict=True)))
            )
        self._wiring.ops.append(Fetch("words", At(WINDOW), ((TRUE, 0),), tuple(values), heads))
