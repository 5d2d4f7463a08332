"""Two layers that turn each number into its term, and bring their sum to the answer."""

from __future__ import annotations

from collections.abc import Iterator
from math import sqrt

import numpy as np

from graftc.inplace.circuit import heads
from graftc.inplace.circuit.accumulator import CHECK_SHARE, LARGEST_FAULT, RECOUNT, Accumulator
from graftc.inplace.circuit.builder import Builder
from graftc.inplace.circuit.channels import QUIET
from graftc.inplace.circuit.encoder import PIN, Pinned
from graftc.inplace.circuit.reader import SHUT
from graftc.inplace.circuit.shallow.reader import ShallowReader
from graftc.inplace.circuit.sinks import COVER_SHARE
from graftc.inplace.circuit.terms import MAX_KNOTS, Curve, Separated, chords
from graftc.inplace.lowering import Unfit
from graftcore.linear import TRUE, Linear, dot
from graftcore.surgery import DOMINANT
from graftrt.kernels import Floats

_TERM_SHARE = 0.3  # of a break's state, for the largest term
_REST = sqrt(1 + CHECK_SHARE**2)  # a break's norm without its term
_CLOSER = 0.35  # of the tolerance: every term is now curved, and their errors add up
_FAULT = 100.0  # marks for each unit of a fault
_REPELLED = 12.0  # nats


class ShallowAccumulator(Accumulator):
    _also_large = ("faulty",)
    _uncounted = TRUE  # a break's key must not depend on its norm, which its term changes

    def __init__(
        self, builder: Builder, token: Pinned, reader: ShallowReader, formula: Separated
    ) -> None:
        self._reader, self.one = reader, reader.one
        super().__init__(builder, token, reader, formula)

    def _enlarge(
        self, labels: list[Linear], under: Linear, over: Linear
    ) -> tuple[list[Linear], list[Linear]]:
        """Pin each break anew, with its term and its marks as part of the pin."""
        builder, channels, unit = self._builder, self._builder.channels, self._reader.unit
        elsewhere = 1 - self._token.is_break
        with builder.instruction("count", self._valid, DOMINANT):
            builder.focus(self._valid | self._forward.speaking)
            size, at_break = RECOUNT * PIN * builder.norm, unit - elsewhere * SHUT
            counted = self._declare("counted", sqrt(1 - COVER_SHARE**2) * size, QUIET)
            pin = channels.vector(counted) + COVER_SHARE * size * self._token.cover
            builder.kink(at_break, unit, pin)
            large = [self._declare("large", size, QUIET)]
            for excess, value in self._kinks(labels, under, over):
                builder.kink(excess - elsewhere * SHUT, value, large[0])
            for axis, marks in enumerate(self._marks):
                large.append(self._declare(f"mark:{axis}", CHECK_SHARE * size, QUIET))
                builder.kink(at_break, dot(labels, marks), large[-1])
            wrong = channels.vector(large[1]) + CHECK_SHARE * pin  # a mark that no input has
            wrong += channels.vector(channels.borrow("faulty", CHECK_SHARE * size, "anchor"))
            for excess in (unit * 0.5 - under - over, *self._excesses(labels, under, over)):
                builder.kink(excess - elsewhere * LARGEST_FAULT, TRUE * _FAULT, wrong)
            mean = self._cleared_mean(builder.norm)
        # Attention sees a state over its norm, so what counts is a cosine.
        whole = float(np.median(builder.view.norms[self._valid]))
        channels.units["large"] = whole * _TERM_SHARE / self._swing
        for axis in range(2):
            channels.units[f"mark:{axis}"] = whole * CHECK_SHARE / _REST
        return large, [mean]

    def _repel(self, group: int, query: Floats) -> Floats:
        """All but the sound breaks, whose keys must stay equal. A long reply is full of faults."""
        builder, faulty = self._builder, self._builder.reads.share("faulty")
        faulty = faulty / np.max(builder.view.states[self._forward.pinned] @ faulty)
        key = heads.repelling_key(builder, group, _REPELLED, query)
        return np.outer(key, builder.reads.quiet(TRUE) + faulty)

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
