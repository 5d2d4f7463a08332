"""Compile the rules. A step that looks back is an attention head, and a mark a few neurons."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import combinations, product

from graftcore.channels import ChannelType
from graftcore.linear import ZERO, Linear, total
from graftcore.opcodes import Fetch
from graftrt.grammar.heads import Look, decoded, in_layers
from graftrt.grammar.syntax import (
    Formula,
    Step,
    Test,
    both,
    cases,
    either,
    given,
    negation,
)
from graftrt.grammar.words import Words
from graftrt.wiring import Gates, Wiring

Term = list[tuple[Linear, bool]]  # channels that must all be on, or off


class Marks:
    """Builds a mark when it is first asked for. `close` then puts all in the circuit."""

    def __init__(self, wiring: Wiring, words: Words) -> None:
        self._wiring, self.words, self.grammar = wiring, words, words.grammar
        self._steps: list[Look | Gates | Fetch] = []
        self._marks: dict[tuple[str, int], Linear] = {}
        self._openings: dict[tuple[Step, ...], int] = {}  # the first steps of longer lines
        self._looks: dict[tuple[int, Linear, Linear], Linear] = {}
        self._is_possible = cache(lambda test: words.is_possible(self._outline(test)))
        self.supplied: dict[str, Callable[[int], Linear]] = {}  # marks that no rule can make

    def __call__(self, name: str, delay: int = 0) -> Linear:
        """On each word, how many of the rule's lines match."""
        if name in self.supplied:
            return self._made(name, delay, lambda: self.supplied[name](delay))
        lines = self.grammar.rules[name]
        return self._made(name, delay, lambda: self._mark(name, lines, delay))

    def where(self, name: str, test: Test, delay: int = 0) -> Linear:
        """A mark for a test that no rule can have, since it names the roles of one program."""
        return self._made(name, delay, lambda: self._mark(name, [[Step(test)]], delay))

    @property
    def built(self) -> dict[str, Linear]:
        """The rules that have been asked for, on the words that they mark."""
        own = ((name, mark) for (name, delay), mark in self._marks.items() if not delay)
        return {name: mark for name, mark in own if name in self.grammar.rules}

    def bank(self, name: str, build: Callable[[Gates], object], *, late: bool = False) -> None:
        """Add neurons that read marks. Whatever `build` asks for comes before them."""
        build(bank := Gates(name, late=late, types=self._wiring.types))
        self._steps.append(bank)

    def add(self, fetch: Fetch) -> None:
        self._steps.append(fetch)

    def latest(self, skips: str, values: Sequence[Linear], delay: int) -> list[Linear]:
        """With noise, `values` at the latest word of that delay that the rule does not mark."""
        skipped = self._skipped(self.grammar.tests[skips], delay)
        return [self._look(delay, skipped, value) for value in values]

    def close(self, urgent: Iterable[Linear]) -> None:
        """Layers wait for the `urgent` channels, and may overlap with the making of others."""
        names = (name for form in urgent for name in form.channels)
        layers = list(in_layers(self._steps, names, lambda delay: self.words.where(True, delay)))
        self._wiring.ops += decoded(self.words.tests, layers)
        for fetches, banks in layers:
            self._wiring.ops += [*fetches, *banks]

    def _made(self, key: str, delay: int, make: Callable[[], Linear]) -> Linear:
        if (key, delay) not in self._marks:
            self._marks[key, delay] = make()
        return self._marks[key, delay]

    def _mark(self, name: str, lines: Sequence[Sequence[Step]], delay: int) -> Linear:
        found = [terms for steps in lines if (terms := self._terms(steps, delay))]
        if not found:
            return ZERO
        if len(found) == len(found[0]) == 1:
            *others, (lane, is_on) = found[0][0]
            is_seen = lane in self._looks.values()
            if is_on and not (others or is_seen) and self._is_flag(lane):
                return lane
            # What a look brings can stand for the mark, since its readers ask for a word anyway.
            if is_on and is_seen and len(others) == len(lines) == 1 and lines[0][-1].test == "WORD":
                return lane
        most = 1 if self.grammar.is_exclusive(name) else len(found)
        label = f"{name}@{delay}" if delay else name
        mark = self._wiring.channel(f"mark {label}", ChannelType(0, most))
        bank = Gates(label, types=self._wiring.types)
        for term in (term for terms in found for term in terms):
            # A count is on if it is not off, which takes a second neuron.
            counts = [lane for lane, is_on in term if is_on and not self._is_flag(lane)]
            rest = [
                lane if is_on else 1 - lane
                for lane, is_on in term
                if not is_on or lane not in counts
            ]
            for size in range(len(counts) + 1):
                for off in combinations(counts, size):
                    bank.when([*rest, *(1 - lane for lane in off)], mark * (-1) ** size)
        self._steps.append(bank)
        return mark

    def _is_flag(self, lane: Linear) -> bool:
        return self._wiring.kind(lane).high <= 1

    def _is_mark(self, name: str) -> bool:
        return name[0].islower() or name in self.supplied

    def _terms(self, steps: Sequence[Step], delay: int) -> list[Term]:
        """Terms that exclude each other, of which one holds where the steps end."""
        *before, last = steps
        if not all(self._is_possible(step.test) for step in steps):
            return []
        own = self._tested(last.test, delay)
        if not before or not own:
            return own
        # A word that its own look passes over needs no delayed copies.
        finds_itself = self.words.is_possible(
            both(self._outline(last.test), negation(self._static(last.skips)))
        )
        earlier = delay + (finds_itself or delay < 0)
        if before[1:]:
            name = f"opening {self._openings.setdefault(tuple(before), len(self._openings))}"
            mark = self._made(name, earlier, lambda: self._mark(name, [before], earlier))
            found = [[(mark, True)]] * bool(mark)
        else:
            found = self._tested(before[0].test, earlier)
        skipped = self._skipped(last.skips, earlier)
        seen = [[(self._look(earlier, skipped, lane), on) for lane, on in term] for term in found]
        return [a + b for a, b in product(own, seen)]

    def _tested(self, test: Test, delay: int) -> list[Term]:
        test = given(test, lambda n: False if self._is_mark(n) and not self(n, delay) else n)
        terms = []
        for marks, rest in cases(test, self._is_mark):
            term = [(self(name, delay), is_on) for name, is_on in marks.items()]
            seen = self._looks.values()
            if rest is not True or not any(on and lane not in seen for lane, on in term):
                term.append((self.words.where(rest, delay), True))
            terms += [term] * all(lane for lane, _ in term)
        return terms

    def _outline(self, test: Test) -> Test:
        """What a test asks of a word's roles and traits, whatever its marks are."""
        return either(*(rest for _, rest in cases(test, self._is_mark)))

    def _static(self, skips: Test) -> Test:
        return given(skips, lambda name: False if self._is_mark(name) else name)

    def _skipped(self, skips: Test, delay: int) -> Linear:
        """The words that are passed over may include those with a mark, but not those without."""
        terms = skips.terms if isinstance(skips, Formula) and skips.op == "|" else ()
        marks = [
            self(term, delay) for term in terms if isinstance(term, str) and self._is_mark(term)
        ]
        return self.words.where(self._static(skips), delay) + total(marks)

    def _look(self, delay: int, skipped: Linear, value: Linear) -> Linear:
        assert value not in self._looks.values(), "noise must not be fetched again"
        if value and (delay, skipped, value) not in self._looks:
            target = self._wiring.channel(f"seen {len(self._looks)}", self._wiring.kind(value))
            self._looks[delay, skipped, value] = target
            self._steps.append(Look(delay, skipped, value, target))
        return self._looks.get((delay, skipped, value), ZERO)
