"""Match words against a pattern, in as many layers as it takes to double up to its length.

A run of tokens takes the pattern's automaton from some states to others. Each layer joins that
*step* with the one of the run before it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache, partial, reduce
from itertools import product
from operator import or_

import numpy as np

from graftcore.errors import GraftError, Location
from graftcore.linear import TRUE, Linear, total
from graftcore.opcodes import At
from graftcore.programs import MAX_TEXT_TOKENS
from graftlang import patterns
from graftrt.codes import Code
from graftrt.text.lexer import WINDOW, Lexer
from graftrt.texts.pieces import Pieces
from graftrt.wiring import TRIT

# For each state, the set of those that it leads to, as bits. From a word's start there is one.
Step = tuple[int, ...]
MAX_NEURONS = 8000
_MAX_TRIED = 5 * MAX_NEURONS  # pairs in one layer, of which many lead nowhere
_DEAD: Step = ()


class TooIntricate(GraftError):
    def __init__(self, pattern: str, where: Location | None = None) -> None:
        message = f"the pattern {pattern!r} needs more than {MAX_NEURONS:,} neurons"
        super().__init__(message, where, "write `+` in place of its counts, as in [0-9a-f-]+")
        self.pattern = pattern


class _Automaton:
    def __init__(self, pattern: str) -> None:
        self._places = places = patterns.parse(pattern)
        self._closures = closures = [1 << len(places)]
        for state in reversed(range(len(places))):
            closures.insert(0, 1 << state | closures[0] * places[state].is_optional)
        self.start: Step = (closures[0],)
        self._kind, self._of_kinds = cache(self._places_taking), cache(self._step)

    def accepts(self, step: Step) -> bool:
        return bool(step[0] >> len(self._places))

    def of(self, text: str | None) -> Step:
        kinds = tuple(map(self._kind, text or ""))
        return self._of_kinds(kinds) if text is not None and all(kinds) else _DEAD

    def _places_taking(self, character: str) -> frozenset[int]:
        is_read = not character.isspace() and character != "\ufffd"
        places = enumerate(self._places)
        return frozenset(n for n, own in places if is_read and own.takes.match(character))

    def _step(self, kinds: tuple[frozenset[int], ...]) -> Step:
        if not kinds:
            return tuple(self._closures)
        nexts = (
            self._closures[n + (not own.repeats)] * (n in kinds[-1])
            for n, own in enumerate(self._places)
        )
        return _joined(self._of_kinds(kinds[:-1]), (*nexts, 0))


def _joined(first: Step, second: Step) -> Step:
    leads = [(1 << state, own) for state, own in enumerate(second) if own]
    after = {
        states: reduce(or_, (own for bit, own in leads if states & bit), 0) for states in set(first)
    }
    return tuple(map(after.__getitem__, first))


def _alive(steps: Iterable[Step]) -> list[Step]:
    return sorted(set(filter(any, steps)))


def match(lexer: Lexer, pieces: Pieces, pattern: str, starts: Linear) -> tuple[Linear, Linear]:
    """Flags on a word's token: it may yet match, and it does. `starts` is on its first."""
    wiring, automaton, stem = lexer.wiring, _Automaton(pattern), f"pattern {pattern}"
    inner = [automaton.of(text or None) for text in lexer.vocabulary.texts]
    from_start = cache(partial(_joined, automaton.start))
    first = [from_start(automaton.of(text)) for text in pieces.edge_texts]
    begun, runs = _alive(first), _alive(inner)
    code, bank = Code([*begun, *runs]), wiring.gates(f"begin {stem}")
    lanes = wiring.several(f"{stem} of 1", code.width, TRIT)
    for name, steps, condition in (("first", first, starts), ("inner", inner, 1 - starts)):
        points = np.array([code.points.get(step, (0,) * code.width) for step in steps])
        tables = [lexer.flag(f"{stem} {name}:{n}", own, TRIT)(0) for n, own in enumerate(points.T)]
        bank.copy([condition], tables, lanes)
    # One more token may hold the space before the word.
    longest, size, neurons = (patterns.longest(pattern) or MAX_TEXT_TOKENS) + 1, 1, 0
    while size < min(longest, MAX_TEXT_TOKENS):
        seen = wiring.look(f"{stem} before {size}", At(max(size, WINDOW)), TRUE, lanes, shift=size)
        size *= 2
        lefts: Sequence[Step] = [*begun, *runs * (size < min(longest, MAX_TEXT_TOKENS))]
        is_small = len(lefts) * len(runs) <= _MAX_TRIED
        tried = product(lefts, runs) if is_small else ()
        pairs = {own: step for own in tried if any(step := _joined(*own))}
        if not is_small or (neurons := neurons + len(pairs)) > MAX_NEURONS:
            raise TooIntricate(pattern)
        steps, bank = _alive([*begun, *pairs.values()]), wiring.gates(f"join {stem} to {size}")
        longer = Code(steps)
        joined = wiring.several(f"{stem} of {size}", longer.width, TRIT)
        for step in begun:
            bank.when([code.matches(step, lanes)], longer.write(step, joined))
        for (left, right), step in pairs.items():
            found = [code.matches(left, seen), code.matches(right, lanes)]
            bank.when(found, longer.write(step, joined))
        begun, runs = (
            [x for x in steps if (len(x) == 1) == is_begun] for is_begun in (True, False)
        )
        code, lanes = longer, joined
    flags, bank = wiring.several(f"{stem} verdict", 2), wiring.gates(f"judge {stem}")
    for step in begun:
        bank.when([code.matches(step, lanes)], total(flags[: 1 + automaton.accepts(step)]))
    return flags[0], flags[1]
