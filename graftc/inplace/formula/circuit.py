"""On pinned tokens: read the numbers, sum the terms, and say the result. Seven layers."""

from __future__ import annotations

from collections.abc import Sequence
from math import cos, pi, sin, sqrt

import numpy as np

from graftc.inplace import opcodes
from graftc.inplace.formula import heads
from graftc.inplace.formula.channels import HARMLESS, QUIET
from graftc.inplace.formula.front import PIN, Pinned
from graftc.inplace.formula.lures import COVER_SHARE
from graftc.inplace.formula.terms import Separated
from graftc.inplace.formula.text import Role
from graftc.inplace.formula.theatre import Theatre
from graftcore.form import MAX_CHARACTERS, MAX_WHOLE
from graftcore.linear import ONE, TRUE, Linear, channel, dot, total
from graftcore.opcodes import At, Latest
from graftcore.program import Input
from graftcore.surgery import DOMINANT

REACH = MAX_CHARACTERS + 1  # so the token before a number is seen
# In usual norms. Attention has no gate, so its writes stray off scope in proportion to their size.
_FLAG, _DIGITS, _POOLED, _CHECK = 0.3, 0.7, 1.4, 0.2
ROOM = 0.02 * PIN  # for a neuron's write
_RECOUNT = 1000.0
_TERM_SHARE, _CHECK_SHARE = 0.3, 0.2
_PRIMES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47)
_LARGE = (ONE, *(f"bit:{n}" for n in range(8)))


class Reader:
    """Leaves at every token of the answer: the result, a checksum, and the digits said so far."""

    def __init__(
        self, theatre: Theatre, token: Pinned, inputs: Sequence[Input], formula: Separated
    ) -> None:
        self._theatre, self._token, self._inputs, self._formula = theatre, token, inputs, formula
        self._walk, self._declare = theatre.walk, theatre.channels.declare
        self._breaks = self._walk.having(Role.BREAK) & ~self._walk.answering
        # Points on a circle, at angles such that no part of them has the mean of all.
        angles = [2 * pi * sqrt(prime) for prime in _PRIMES[: len(inputs)]]
        self._marks = [[cos(a) for a in angles], [sin(a) for a in angles]]
        ends = [(min(term.values), max(term.values)) for term in formula.terms]
        self._middles = [(low + high) / 2 for low, high in ends]
        self._swing = max((high - low) / 2 for low, high in ends)
        # By distance back; 0 is the token itself.
        self.digits, self.is_digit, self.is_point = (
            [token.value],
            [token.is_digit],
            [token.is_point],
        )

    def run(self) -> None:
        labels = self._labels()
        self._shift()
        self._pool(*self._count(*self._terms(labels, *self._numbers()), labels))

    def shaped(self, shape: str, first: int) -> Linear:
        """0 if a number such as `dd.d` ends `first` tokens back, and otherwise 1 or more."""
        flags = {"d": self.is_digit, ".": self.is_point}
        before = first + len(shape)
        misses = [1 - flags[c][back] for back, c in enumerate(reversed(shape), first)]
        return total([*misses, self.is_digit[before], self.is_point[before]])

    def spelt(self, shape: str, first: int) -> Linear:
        """Its digits as a whole number."""
        places = [back for back, c in enumerate(reversed(shape), first) if c == "d"]
        return total(self.digits[back] * 10**power for power, back in enumerate(places))

    def _labels(self) -> list[Linear]:
        """At a break, which input the latest label names."""
        theatre, token = self._theatre, self._token
        with theatre.instruction("label", self._breaks):
            reads, norm = theatre.focus(self._walk.pinned), theatre.norm
            group = theatre.quietest_groups(self._walk.layer)[0]
            head = opcodes.heads_of(theatre.shape, group)[0]
            query, key = heads.pattern(theatre, Latest(2 * REACH, gap=4))
            heads.steer(theatre, "q", head, reads.quiet(TRUE), query, _LARGE)
            heads.steer(theatre, "k", group, reads.quiet(token.is_label), key, _LARGE)
            width = len(self._inputs).bit_length()
            bits = [self._declare(f"label:{n}", _FLAG * norm, HARMLESS) for n in range(width)]
            for bit, fetched in zip(token.bits, bits, strict=False):
                theatre.carry(reads.quiet(bit), {head: fetched})
        with theatre.instruction("name", self._breaks):
            theatre.focus(self._walk.pinned)
            labels = [self._declare(f"is:{n}", ROOM * norm) for n in range(len(self._inputs))]
            for code, label in enumerate(labels, 1):
                misses = total(1 - bit if code >> n & 1 else bit for n, bit in enumerate(bits))
                theatre.when(token.is_break - misses - 0.5, TRUE, label)
            for back in range(1, REACH):
                self.digits.append(self._declare(f"digit:{back}", _DIGITS * norm / 9, HARMLESS))
                theatre.clear(self.digits[-1])
            most = max(10, *(item.range[1] for item in self._inputs))
            self._over = self._declare("over", 2 * ROOM * norm / most)
            theatre.clear(self._over)
        return labels

    def _shift(self) -> None:
        theatre = self._theatre
        with theatre.instruction("shift", self._breaks):
            reads, backs = theatre.focus(self._walk.pinned), list(range(1, REACH + 1))
            for back in backs:
                self.is_digit.append(
                    self._declare(f"is_digit:{back}", _FLAG * theatre.norm, HARMLESS)
                )
                self.is_point.append(
                    self._declare(f"is_point:{back}", _FLAG * theatre.norm, HARMLESS)
                )
            for group in theatre.quietest_groups(self._walk.layer):
                members = opcodes.heads_of(theatre.shape, group)
                own, backs = dict(zip(members, backs, strict=False)), backs[len(members) :]
                for head, back in own.items():
                    query, key = heads.pattern(theatre, At(REACH), back)
                    heads.steer(theatre, "q", head, reads.quiet(TRUE), query, _LARGE)
                heads.steer(theatre, "k", group, reads.quiet(TRUE), key, _LARGE)
                for forms in (self.digits, self.is_digit, self.is_point):
                    if writes := {h: forms[back] for h, back in own.items() if back < len(forms)}:
                        theatre.carry(reads.quiet(forms[0]), writes)
                if not backs:
                    break

    def _numbers(self) -> tuple[Linear, Linear]:
        """A number x below 10 is held as 11 - x, and any other as x - 9 in a coarser channel."""
        theatre = self._theatre
        with theatre.instruction("number", self.speaking):
            theatre.focus(self._breaks | self.speaking)
            under = self._declare("under", ROOM * theatre.norm / 11)
            for whole in range(1, MAX_WHOLE + 1):
                for decimals in range(max(1, MAX_CHARACTERS - whole)):
                    shape = "d" * whole + ("." + "d" * decimals) * bool(decimals)
                    fits = self._token.is_break - self.shaped(shape, 1) - 0.5
                    x = self.spelt(shape, 1) * 10.0**-decimals
                    theatre.when(fits, *((11 - x, under) if whole == 1 else (x - 9, self._over)))
            self.said = {}
            for count in range(1, self._formula.whole):
                self.said[count] = self._declare(f"said:{count}", ROOM * theatre.norm)
                theatre.when(0.5 - self.shaped("d" * count, 0), TRUE, self.said[count])
        return under, self._over

    def _terms(self, labels: list[Linear], under: Linear, over: Linear) -> tuple[Linear, Linear]:
        """Every curve starts from its value at 10, and its kinks open away from there."""
        theatre, curves = self._theatre, self._formula.terms
        theatre.skip()
        with theatre.instruction("term", self._in_range(labels, under, over)):
            theatre.focus(self._valid)
            term = self._declare("term", ROOM * theatre.norm / self._swing)
            values, slopes = np.array([curve.tangent(10) for curve in curves]).T
            theatre.kink(TRUE, dot(labels, values - self._middles), term)
            theatre.kink(over - 1, dot(labels, slopes), term)
            theatre.kink(under - 1, dot(labels, -slopes), term)
            for label, curve in zip(labels, curves, strict=True):
                for knot, bend in curve.bends:
                    excess = over + 9 - knot if knot > 10 else under - 11 + knot
                    theatre.kink(excess, label * bend, term)
            fault = self._declare("fault", theatre.norm)
            for excess in (
                self._token.is_break * 0.5 - under - over,
                *self._excesses(labels, under, over),
            ):
                theatre.kink(excess, TRUE * 10, fault)
        return term, fault

    def _excesses(self, labels: list[Linear], under: Linear, over: Linear) -> list[Linear]:
        """Above 0 where a number is clearly outside its range."""
        lows, highs = np.array([item.range for item in self._inputs]).T
        lows, highs = lows * 0.98 - 0.02, highs * 1.02
        return [
            over - dot(labels, np.maximum(highs - 9, 0)) - 0.5,
            under - dot(labels, np.maximum(11 - lows, 0)) - 0.02,
            dot(labels, np.maximum(lows - 9, 0)) - over - 0.5,
            dot(labels, np.maximum(11 - highs, 0)) - under - 0.02,
        ]

    def _in_range(self, labels: list[Linear], under: Linear, over: Linear) -> np.ndarray:
        reads, states = self._theatre.focus(self._walk.pinned), self._theatre.view.states
        faults = [0.5 - under - over, *self._excesses(labels, under, over)]
        self._valid = self._breaks & np.all([states @ reads.exact(f) < 0 for f in faults], axis=0)
        return self._valid

    def _count(
        self, term: Linear, fault: Linear, labels: list[Linear]
    ) -> tuple[list[Linear], list[Linear]]:
        """Pin each break anew, with its term large enough for attention to fetch."""
        theatre, channels, token = self._theatre, self._theatre.channels, self._token
        theatre.skip()
        with theatre.instruction("count", self._valid, DOMINANT):
            theatre.focus(self._valid)
            size, norm = _RECOUNT * PIN * theatre.norm, theatre.norm
            counted = self._declare("counted", sqrt(1 - COVER_SHARE**2) * size, QUIET)
            pin = channels.vector(counted) + COVER_SHARE * size * token.cover
            large = [self._declare("large", _TERM_SHARE * size / self._swing, QUIET)]
            share, is_on = term * (_TERM_SHARE / self._swing), token.is_break * 2 - 1
            theatre.kink(is_on, TRUE, pin)
            # The pin gives up half the term's square, so that the norm stays as it is.
            theatre.kink(is_on + share, share, -pin / 2)
            theatre.kink(
                is_on, term, channels.vector(large[0]) + pin / 2 * _TERM_SHARE / self._swing
            )
            for axis, marks in enumerate(self._marks):
                large.append(self._declare(f"mark:{axis}", _CHECK_SHARE * size, QUIET))
                theatre.when(token.is_break - 0.5 - fault, dot(labels, marks), large[-1])
            theatre.kink(fault - 1, TRUE, large[1] * 0.5)  # a mark that no input has
            pooled = [self._declare("mean", _POOLED * norm / self._swing, HARMLESS)]
            theatre.clear(pooled[0])
        return large, pooled

    def _pool(self, large: list[Linear], pooled: list[Linear]) -> None:
        """All breaks have a key of exactly 0, and so equal weights."""
        theatre, walk = self._theatre, self._walk
        with theatre.instruction("pool", walk.answering):
            pooled += [
                self._declare(f"check:{n}", _CHECK * theatre.norm, HARMLESS) for n in range(2)
            ]
            head, query, key = heads.shunning_query(theatre)
            group = opcodes.group_of(theatre.shape, head)
            reads = theatre.focus(self.speaking)
            names = [*_LARGE, "counted", *(name for form in large for name in form.terms)]
            is_other = reads.quiet(TRUE - channel("counted"))
            heads.steer(theatre, "q", head, reads.quiet(TRUE), query, names)
            heads.steer(theatre, "k", group, is_other, key, names, whole=True)
            reads = theatre.focus(self._valid)
            for value, mean in zip(large, pooled, strict=True):
                theatre.carry(reads.quiet(value), {head: mean})
        self.sum = pooled[0] * len(self._inputs) + sum(self._middles)
        self.checks = [
            mean - float(np.mean(m)) for mean, m in zip(pooled[1:], self._marks, strict=True)
        ]

    @property
    def sound(self) -> np.ndarray:
        """The tokens that begin the answer to a request with nothing wrong in it."""
        walk, found = self._walk, np.zeros(len(self._valid), bool)
        faulty = walk.having(Role.STRANGER) | self._breaks & ~self._valid
        for path in walk.paths.values():
            first = np.flatnonzero(walk.answering[path])[:1]
            found[np.array(path)[first]] = len(first) and not faulty[path[: first[0]]].any()
        return found

    @property
    def speaking(self) -> np.ndarray:
        return np.asarray(self._walk.answering & ~self._walk.having(Role.BREAK))
