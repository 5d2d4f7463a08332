"""Two layers that turn each number into its term, and bring their sum to the answer."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from math import cos, pi, sin, sqrt

import numpy as np

from graftc.inplace import opcodes
from graftc.inplace.circuit import heads
from graftc.inplace.circuit.builder import Builder
from graftc.inplace.circuit.channels import HARMLESS, QUIET
from graftc.inplace.circuit.encoder import LARGE, Pinned
from graftc.inplace.circuit.reader import SHUT, Reader
from graftc.inplace.circuit.requests import Role
from graftc.inplace.circuit.sinks import COVER_SHARE
from graftc.inplace.circuit.terms import MAX_KNOTS, Curve, Separated, chords
from graftc.inplace.fits import Mask
from graftc.inplace.lowering import Unfit
from graftcore.linear import TRUE, Linear, dot
from graftcore.surgery import DOMINANT
from graftrt.kernels import Floats

# In usual norms. The mean is written as large as the tolerance needs, up to what the host bears.
_NOISE, _LARGEST_MEAN, _CHECK = 4e-4, 3.0, 0.4
_COUNTED = 2e6  # in usual norms: the size of a break that is pinned anew
_LARGEST_FAULT = 100.0  # that noise could write at a token which is no break
_TERM_SHARE, _CHECK_SHARE = 0.3, 0.2  # of a break's state, for the largest term and for a mark
_REST = sqrt(1 + _CHECK_SHARE**2)  # a break's norm without its term
_CLOSER = 0.35  # of the tolerance: every term is now curved, and their errors add up
_FAULT = 100.0  # marks for each unit of a fault
_REPELLED = 12.0  # nats
_PRIMES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47)


class Accumulator:
    """Leaves `sum` at every token of the answer. `checks` are 0 if each input came just once."""

    def __init__(self, builder: Builder, token: Pinned, reader: Reader, formula: Separated) -> None:
        self._builder, self._token, self._reader, self._formula = builder, token, reader, formula
        self._inputs, self.one = reader.inputs, reader.one  # `one` is in the measure of `sum`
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
        """Pin each break anew, with its term and its marks as part of the pin."""
        builder, channels, unit = self._builder, self._builder.channels, self._reader.unit
        elsewhere = 1 - self._token.is_break
        with builder.instruction("count", self._valid, DOMINANT):
            builder.focus(self._valid | self._forward.speaking)
            size, at_break = _COUNTED * builder.norm, unit - elsewhere * SHUT
            counted = self._declare("counted", sqrt(1 - COVER_SHARE**2) * size, QUIET)
            pin = channels.vector(counted) + COVER_SHARE * size * self._token.cover
            builder.kink(at_break, unit, pin)
            large = [self._declare("large", size, QUIET)]
            for excess, value in self._kinks(labels, under, over):
                builder.kink(excess - elsewhere * SHUT, value, large[0])
            for axis, marks in enumerate(self._marks):
                large.append(self._declare(f"mark:{axis}", _CHECK_SHARE * size, QUIET))
                builder.kink(at_break, dot(labels, marks), large[-1])
            wrong = channels.vector(large[1]) + _CHECK_SHARE * pin  # a mark that no input has
            wrong += channels.vector(channels.borrow("faulty", _CHECK_SHARE * size, "anchor"))
            for excess in (unit * 0.5 - under - over, *self._excesses(labels, under, over)):
                builder.kink(excess - elsewhere * _LARGEST_FAULT, TRUE * _FAULT, wrong)
            mean = self._cleared_mean(builder.norm)
        # Attention sees a state over its norm, so what counts is a cosine.
        whole = float(np.median(builder.view.norms[self._valid]))
        channels.units["large"] = whole * _TERM_SHARE / self._swing
        for axis in range(2):
            channels.units[f"mark:{axis}"] = whole * _CHECK_SHARE / _REST
        return large, [mean]

    def _kinks(
        self, labels: list[Linear], under: Linear, over: Linear
    ) -> Iterator[tuple[Linear, Linear]]:
        """Every curve starts from its value at 10, and its kinks open away from there."""
        reader, curves = self._reader, list(self._curves())
        unit, small = reader.unit, reader.small
        values, slopes = np.array([curve.tangent(10) for curve in curves]).T
        low = slopes * reader.is_small
        yield unit, dot(labels, values - 11 * low)
        if not reader.is_small.all():
            yield over - unit, dot(labels, slopes - low)
            yield under - unit, dot(labels, low - slopes)
        if low.any():
            yield small + unit, dot(labels, low)
        for label, curve, is_small in zip(labels, curves, reader.is_small, strict=True):
            for knot, bend in curve.bends:
                excess = over + unit * (9 - knot) if knot > 10 else under + unit * (knot - 11)
                yield unit * knot - small if is_small else excess, label * bend

    def _curves(self) -> Iterator[Curve]:
        """For each input, the write whose cosine with the pin is in proportion to its term."""
        scale = _TERM_SHARE / self._swing
        for (x, term), middle in zip(self._formula.exact, self._middles, strict=True):
            cosine = (term - middle) * scale
            allowed = np.full(len(x), _CLOSER * self._formula.tolerance * scale)
            curve = chords(x, _REST * cosine / np.sqrt(1 - cosine**2), allowed)
            if curve.knots[-1] < x[-1]:
                raise Unfit(f"one of its terms needs over {MAX_KNOTS} knots")
            yield curve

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
            names.append("faulty")
            is_other = reads.quiet(TRUE)  # a key must not depend on a norm, which a term changes
            heads.steer(builder, "q", head, reads.quiet(TRUE), query, names)
            heads.steer(builder, "k", group, is_other, key, names, True, self._repel(group, query))
            reads = builder.focus(self._valid)
            for value, mean in zip(large, pooled, strict=True):
                builder.carry(reads.quiet(value), {head: mean})
        return pooled

    def _repel(self, group: int, query: Floats) -> Floats:
        """All but the sound breaks, whose keys must stay equal. A long reply is full of faults."""
        builder, faulty = self._builder, self._builder.reads.share("faulty")
        key = heads.repelling_key(builder, group, _REPELLED, query)
        if builder.shape.family.qk_norm:  # equal keys are those of one direction
            counted = builder.reads.share("counted")
            return np.outer(key, builder.reads.quiet(TRUE)) + np.outer(query, counted)
        faulty = faulty / np.max(builder.view.states[self._forward.pinned] @ faulty)
        return np.outer(key, builder.reads.quiet(TRUE) + faulty)

    @cached_property
    def sound(self) -> Mask:
        """The tokens that begin the answer to a request with nothing wrong in it."""
        forward, found = self._forward, np.zeros(len(self._valid), bool)
        faulty = forward.having(Role.STRANGER) | self._forward.breaks & ~self._valid
        for path in forward.paths.values():
            first = np.flatnonzero(forward.answering[path])[:1]
            found[np.array(path)[first]] = len(first) and not faulty[path[: first[0]]].any()
        return found
