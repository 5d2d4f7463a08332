"""Three layers that turn each number into its term, and bring their sum to the answer."""

from __future__ import annotations

from functools import cached_property
from math import cos, pi, sin, sqrt

import numpy as np

from graftc.inplace import opcodes
from graftc.inplace.circuit import heads
from graftc.inplace.circuit.builder import Builder
from graftc.inplace.circuit.calibration import Role
from graftc.inplace.circuit.channels import HARMLESS, QUIET
from graftc.inplace.circuit.encoder import LARGE, PIN, ROOM, Pinned
from graftc.inplace.circuit.reader import Reader
from graftc.inplace.circuit.sinks import COVER_SHARE
from graftc.inplace.circuit.terms import Separated
from graftc.inplace.fits import Mask
from graftcore.linear import TRUE, Linear, channel, dot
from graftcore.surgery import DOMINANT
from graftrt.kernels import Floats

# In usual norms. The mean is written as large as the tolerance needs, up to what the host bears.
_NOISE, _LARGEST_MEAN, _CHECK = 4e-4, 3.0, 0.4
RECOUNT = 1000.0
LARGEST_FAULT = 100.0  # that noise could write at a token which is no break
_TERM_SHARE, CHECK_SHARE = 0.3, 0.2
_PRIMES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47)


class Accumulator:
    """Leaves `sum` at every token of the answer. `checks` are 0 if each input came just once."""

    one = TRUE  # in the same measure as `sum`
    _also_large: tuple[str, ...] = ()
    _uncounted = TRUE - channel("counted")  # highest at the tokens that the mean leaves out

    def __init__(self, builder: Builder, token: Pinned, reader: Reader, formula: Separated) -> None:
        self._builder, self._token, self._inputs, self._formula = (
            builder,
            token,
            reader.inputs,
            formula,
        )
        self._forward, self._declare = builder.forward, builder.channels.declare
        # Points on a circle, at angles such that no part of them has the mean of all.
        angles = [2 * pi * sqrt(prime) for prime in _PRIMES[: len(reader.inputs)]]
        self._marks = [[cos(a) for a in angles], [sin(a) for a in angles]]
        ends = [(min(term.values), max(term.values)) for term in formula.terms]
        self._middles = [(low + high) / 2 for low, high in ends]
        self._swing = max((high - low) / 2 for low, high in ends)
        labels, numbers = reader.labels, (reader.under, reader.over)
        builder.skip()
        builder.settle(self._forward.breaks & self._forward.unspoilt | self._forward.speaking)
        self._valid = self._in_range(labels, *numbers)
        mean, *marks = self._pool(*self._enlarge(labels, *numbers))
        self.sum = mean * len(labels) + self.one * sum(self._middles)
        self.checks = [m - float(np.mean(all_)) for m, all_ in zip(marks, self._marks, strict=True)]

    def _enlarge(
        self, labels: list[Linear], under: Linear, over: Linear
    ) -> tuple[list[Linear], list[Linear]]:
        """A break's term and marks, large enough for attention, and the channel for the mean."""
        term, fault = self._terms(labels, under, over)
        self._builder.skip()
        return self._count(term, fault, labels)

    def _terms(self, labels: list[Linear], under: Linear, over: Linear) -> tuple[Linear, Linear]:
        """Every curve starts from its value at 10, and its kinks open away from there."""
        builder, curves = self._builder, self._formula.terms
        with builder.instruction("term", self._valid):
            builder.focus(self._valid | self._forward.speaking)
            term = self._declare("term", ROOM * builder.norm / self._swing)
            values, slopes = np.array([curve.tangent(10) for curve in curves]).T
            builder.kink(TRUE, dot(labels, values - self._middles), term)
            builder.kink(over - 1, dot(labels, slopes), term)
            builder.kink(under - 1, dot(labels, -slopes), term)
            for label, curve in zip(labels, curves, strict=True):
                for knot, bend in curve.bends:
                    excess = over + 9 - knot if knot > 10 else under - 11 + knot
                    builder.kink(excess, label * bend, term)
            fault = self._declare("fault", builder.norm)
            for excess in (
                self._token.is_break * 0.5 - under - over,
                *self._excesses(labels, under, over),
            ):
                builder.kink(excess, TRUE * 10, fault)
        return term, fault

    def _excesses(self, labels: list[Linear], under: Linear, over: Linear) -> list[Linear]:
        """Above 0 where a number is clearly outside its range."""
        lows, highs = np.array([item.range for item in self._inputs]).T
        lows, highs = lows * 0.98 - 0.1, highs * 1.02 + 0.1
        return [
            over - dot(labels, np.maximum(highs - 9, 0)) - 0.5,
            under - dot(labels, np.maximum(11 - lows, 0)) - 0.02,
            dot(labels, np.maximum(lows - 9, 0)) - over - 0.5,
            dot(labels, np.maximum(11 - highs, 0)) - under - 0.02,
        ]

    def _in_range(self, labels: list[Linear], under: Linear, over: Linear) -> Mask:
        reads, states = self._builder.focus(self._forward.pinned), self._builder.view.states
        faults = [0.5 - under - over, *self._excesses(labels, under, over)]
        holds = np.all([states @ reads.exact(fault) < 0 for fault in faults], axis=0)
        return np.asarray(self._forward.breaks & self._forward.unspoilt & holds)

    def _count(
        self, term: Linear, fault: Linear, labels: list[Linear]
    ) -> tuple[list[Linear], list[Linear]]:
        """Pin each break anew, with its term large enough for attention to fetch."""
        builder, channels, token = self._builder, self._builder.channels, self._token
        with builder.instruction("count", self._valid, DOMINANT):
            builder.focus(self._valid | self._forward.speaking)
            size, norm = RECOUNT * PIN * builder.norm, builder.norm
            counted = self._declare("counted", sqrt(1 - COVER_SHARE**2) * size, QUIET)
            pin = channels.vector(counted) + COVER_SHARE * size * token.cover
            large = [self._declare("large", _TERM_SHARE * size / self._swing, QUIET)]
            share, is_on = term * (_TERM_SHARE / self._swing), token.is_break * 2 - 1
            builder.kink(is_on, TRUE, pin)
            # The pin gives up half the term's square, so that the norm stays as it is.
            builder.kink(is_on + share, share, -pin / 2)
            builder.kink(
                is_on, term, channels.vector(large[0]) + pin / 2 * _TERM_SHARE / self._swing
            )
            for axis, marks in enumerate(self._marks):
                large.append(self._declare(f"mark:{axis}", CHECK_SHARE * size, QUIET))
                builder.when(token.is_break - 0.5 - fault, dot(labels, marks), large[-1])
            at_break = fault - 2.5 - (1 - token.is_break) * LARGEST_FAULT
            builder.kink(at_break, TRUE, large[1])  # a mark that no input has
            return large, [self._cleared_mean(norm)]

    def _cleared_mean(self, norm: float) -> Linear:
        unit = min(
            _NOISE * len(self._inputs) / self._formula.tolerance, _LARGEST_MEAN / self._swing
        )
        mean = self._declare("mean", unit * norm, HARMLESS)
        self._builder.clear(mean)
        self._builder.clear_veto()
        return mean

    def _pool(self, large: list[Linear], pooled: list[Linear]) -> list[Linear]:
        """All breaks have a key of exactly 0, and so equal weights."""
        builder, forward = self._builder, self._forward
        with builder.instruction("pool", forward.answering):
            pooled += [
                self._declare(f"check:{n}", _CHECK * builder.norm, HARMLESS) for n in range(2)
            ]
            head, query, key = heads.shunning_query(builder)
            group = opcodes.group_of(builder.shape, head)
            reads = builder.focus(self._forward.speaking)
            names = [*LARGE, "counted", *(name for form in large for name in form.terms)]
            names += self._also_large
            is_other = reads.quiet(self._uncounted)
            heads.steer(builder, "q", head, reads.quiet(TRUE), query, names)
            heads.steer(builder, "k", group, is_other, key, names, True, self._repel(group, query))
            reads = builder.focus(self._valid)
            for value, mean in zip(large, pooled, strict=True):
                builder.carry(reads.quiet(value), {head: mean})
        return pooled

    def _repel(self, group: int, query: Floats) -> Floats | None:
        """More reads for the keys of the group that pools with this query."""
        return None

    @cached_property
    def sound(self) -> Mask:
        """The tokens that begin the answer to a request with nothing wrong in it."""
        forward, found = self._forward, np.zeros(len(self._valid), bool)
        faulty = forward.having(Role.STRANGER) | self._forward.breaks & ~self._valid
        for path in forward.paths.values():
            first = np.flatnonzero(forward.answering[path])[:1]
            found[np.array(path)[first]] = len(first) and not faulty[path[: first[0]]].any()
        return found
