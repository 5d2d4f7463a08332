"""Bring each break its label and the number before it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from graftc.inplace import opcodes
from graftc.inplace.circuit import heads
from graftc.inplace.circuit.builder import Builder
from graftc.inplace.circuit.channels import HARMLESS
from graftc.inplace.circuit.encoder import LARGE, ROOM, Pinned, cleared_digits
from graftc.inplace.circuit.encoder import REACH as REACH
from graftcore.linear import TRUE, ZERO, Linear, total
from graftcore.opcodes import At, Latest
from graftcore.programs import Input
from graftlang.fixed_form import MAX_CHARACTERS, MAX_WHOLE

_FLAG = 0.3  # in usual norms
_SHUT = 20.0


class Reader:
    """A number x below 10 is held in `under` as 11 - x, and any other in `over` as x - 9.

    One channel could not hold both 0.01 and 2000 above the host's noise. Rounding errs by a
    share of what is held, so an input that is always below 10 is taken from `small`, which is x.
    """

    def __init__(
        self,
        builder: Builder,
        token: Pinned,
        inputs: Sequence[Input],
        whole: int,
        decimals: int = 0,
    ) -> None:
        self._builder, self._token, self.inputs = builder, token, inputs
        self._forward, self._declare = builder.forward, builder.channels.declare
        # By distance back; 0 is the token itself.
        self.digits = [token.value, *token.earlier]
        self.is_digit, self.is_point = [token.is_digit], [token.is_point]
        self.said: dict[int, Linear] = {}  # in the answer: that many digits, and no point yet
        self.is_small = np.array([builder.is_sparing and item.range[1] < 10 for item in inputs])
        self.small = ZERO
        self._norm = builder.norm
        forward, groups = self._forward, builder.quietest_groups
        if token.earlier:  # in one layer, as each that sees a pin costs the next turn
            with builder.instruction("shift", forward.breaks):
                builder.focus(forward.pinned)
                quietest = iter(groups(forward.layer))
                self._shift(quietest)
                bits = self._label_bits(next(quietest))
        else:
            with builder.instruction("label", forward.breaks):
                builder.focus(forward.pinned)
                bits = self._label_bits(groups(forward.layer)[0])
            with builder.instruction("name", forward.breaks):
                self.labels = self._labels(bits)
                self.digits += cleared_digits(builder, self._norm)
                self.over = self._over()
                builder.clear_veto()
            with builder.instruction("shift", forward.breaks):
                builder.focus(forward.pinned)
                self._shift(groups(forward.layer))
        with builder.instruction("number", forward.speaking):
            builder.settle(forward.breaks | forward.speaking)
            if token.earlier:
                self.labels, self.over = self._labels(bits), self._over()
            self.under = self._numbers(whole, decimals)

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

    def _label_bits(self, group: int) -> list[Linear]:
        """The code of the latest label."""
        builder, token, reads = self._builder, self._token, self._builder.reads
        head = opcodes.heads_of(builder.shape, group)[0]
        query, key = heads.pattern(builder, Latest(2 * REACH, gap=4))
        heads.steer(builder, "q", head, reads.quiet(TRUE), query, LARGE)
        heads.steer(builder, "k", group, reads.quiet(token.is_label), key, LARGE)
        width = len(self.inputs).bit_length()
        bits = [self._declare(f"label:{n}", _FLAG * builder.norm, HARMLESS) for n in range(width)]
        for bit, fetched in zip(token.bits, bits, strict=False):
            builder.carry(reads.quiet(bit), {head: fetched})
        return bits

    def _labels(self, bits: list[Linear]) -> list[Linear]:
        """At a break, which input that code names."""
        builder = self._builder
        builder.focus(self._forward.pinned)
        labels = [self._declare(f"is:{n}", ROOM * self._norm) for n in range(len(self.inputs))]
        for code, label in enumerate(labels, 1):
            misses = total(1 - bit if code >> n & 1 else bit for n, bit in enumerate(bits))
            builder.when(self._token.is_break - misses - 0.5, TRUE, label)
        return labels

    def _over(self) -> Linear:
        most = max(10, *(item.range[1] for item in self.inputs))
        over = self._declare("over", 2 * ROOM * self._norm / most)
        if not self._builder.is_steady:
            self._builder.clear(over)
        return over

    def _shift(self, groups: Iterable[int]) -> None:
        builder, reads, backs = self._builder, self._builder.reads, list(range(1, REACH + 1))
        for back in backs:
            self.is_digit.append(self._declare(f"is_digit:{back}", _FLAG * builder.norm, HARMLESS))
            self.is_point.append(self._declare(f"is_point:{back}", _FLAG * builder.norm, HARMLESS))
        for group in groups:
            members = opcodes.heads_of(builder.shape, group)
            own, backs = dict(zip(members, backs, strict=False)), backs[len(members) :]
            for head, back in own.items():
                query, key = heads.pattern(builder, At(REACH), back)
                heads.steer(builder, "q", head, reads.quiet(TRUE), query, LARGE)
            heads.steer(builder, "k", group, reads.quiet(TRUE), key, LARGE)
            for forms in (self.digits, self.is_digit, self.is_point):
                if writes := {h: forms[back] for h, back in own.items() if back < len(forms)}:
                    builder.carry(reads.quiet(forms[0]), writes)
            if not backs:
                break

    def _numbers(self, answer_digits: int, answer_decimals: int) -> Linear:
        builder = self._builder
        builder.focus(self._forward.breaks | self._forward.speaking)
        under = self._declare("under", ROOM * builder.norm / 11)
        if self.is_small.any():
            self.small = self._declare("small", ROOM * builder.norm / 11)
        for whole in range(1, MAX_WHOLE + 1):
            for decimals in range(max(1, MAX_CHARACTERS - whole)):
                shape = "d" * whole + ("." + "d" * decimals) * bool(decimals)
                fits, x = self._ends(shape), self.spelt(shape, 1) * 10.0**-decimals
                builder.when(fits, *((11 - x, under) if whole == 1 else (x - 9, self.over)))
                if whole == 1 and self.is_small.any():
                    builder.when(fits, x, self.small)
        for count in range(1, answer_digits):
            self.said[count] = self._declare(f"said:{count}", ROOM * builder.norm)
            builder.when(0.5 - self.shaped("d" * count, 0), TRUE, self.said[count])
        for back in range(1, answer_digits + answer_decimals):
            self.digits[back] = builder.copy(self.digits[back], f"kept:{back}", ROOM / 30)
        if builder.is_steady:
            builder.clear(self.over)
        builder.clear_veto()
        return under

    def _ends(self, shape: str) -> Linear:
        """0.5 at a break that ends a number of this shape, and otherwise -0.5 or less."""
        token = self._token
        fits = token.is_break - self.shaped(shape, 1) - 0.5
        if self._builder.is_steady:  # between breaks, the reads are noisy
            fits -= (1 - token.is_break) * _SHUT
        if self._builder.is_sparing:
            fits -= token.is_label  # a sign, as in "58+,"
            if len(shape) + 2 <= REACH:  # as in "8 7" or "1e1"
                fits -= self.is_digit[len(shape) + 2]
        return fits
