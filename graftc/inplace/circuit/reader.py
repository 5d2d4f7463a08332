"""Two layers that bring each break its label and the number before it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graftc.inplace import opcodes
from graftc.inplace.circuit import heads
from graftc.inplace.circuit.builder import Builder
from graftc.inplace.circuit.channels import HARMLESS
from graftc.inplace.circuit.encoder import LARGE, ROOM, Pinned
from graftcore.linear import TRUE, ZERO, Linear, total
from graftcore.opcodes import At, Latest
from graftcore.programs import Input
from graftlang.fixed_form import MAX_CHARACTERS, MAX_WHOLE

REACH = MAX_CHARACTERS + 1  # so the token before a number is seen
# In usual norms. Attention has no gate, so its writes stray off scope in proportion to their size.
_FLAG, _DIGITS = 0.3, 0.7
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
        self.digits = [token.value]
        self.is_digit, self.is_point = [token.is_digit], [token.is_point]
        self.said: dict[int, Linear] = {}  # in the answer: that many digits, and no point yet
        self.is_small = np.array([builder.is_sparing and item.range[1] < 10 for item in inputs])
        self.small = ZERO
        self.labels, self.over = self._labels()
        self._shift()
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

    def _labels(self) -> tuple[list[Linear], Linear]:
        """At a break, which input the latest label names."""
        builder, token = self._builder, self._token
        with builder.instruction("label", self._forward.breaks):
            reads, norm = builder.focus(self._forward.pinned), builder.norm
            group = builder.quietest_groups(self._forward.layer)[0]
            head = opcodes.heads_of(builder.shape, group)[0]
            query, key = heads.pattern(builder, Latest(2 * REACH, gap=4))
            heads.steer(builder, "q", head, reads.quiet(TRUE), query, LARGE)
            heads.steer(builder, "k", group, reads.quiet(token.is_label), key, LARGE)
            width = len(self.inputs).bit_length()
            bits = [self._declare(f"label:{n}", _FLAG * norm, HARMLESS) for n in range(width)]
            for bit, fetched in zip(token.bits, bits, strict=False):
                builder.carry(reads.quiet(bit), {head: fetched})
        with builder.instruction("name", self._forward.breaks):
            builder.focus(self._forward.pinned)
            labels = [self._declare(f"is:{n}", ROOM * norm) for n in range(len(self.inputs))]
            for code, label in enumerate(labels, 1):
                misses = total(1 - bit if code >> n & 1 else bit for n, bit in enumerate(bits))
                builder.when(token.is_break - misses - 0.5, TRUE, label)
            for back in range(1, REACH):
                self.digits.append(self._declare(f"digit:{back}", _DIGITS * norm / 9, HARMLESS))
                builder.clear(self.digits[-1])
            most = max(10, *(item.range[1] for item in self.inputs))
            over = self._declare("over", 2 * ROOM * norm / most)
            if not builder.is_steady:
                builder.clear(over)
            builder.clear_veto()
        return labels, over

    def _shift(self) -> None:
        builder = self._builder
        with builder.instruction("shift", self._forward.breaks):
            reads, backs = builder.focus(self._forward.pinned), list(range(1, REACH + 1))
            for back in backs:
                self.is_digit.append(
                    self._declare(f"is_digit:{back}", _FLAG * builder.norm, HARMLESS)
                )
                self.is_point.append(
                    self._declare(f"is_point:{back}", _FLAG * builder.norm, HARMLESS)
                )
            for group in builder.quietest_groups(self._forward.layer):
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
        with builder.instruction("number", self._forward.speaking):
            builder.settle(self._forward.breaks | self._forward.speaking)
            builder.focus(self._forward.breaks | self._forward.speaking)
            under = self._declare("under", ROOM * builder.norm / 11)
            if self.is_small.any():
                self.small = self._declare("small", ROOM * builder.norm / 11)
            for whole in range(1, MAX_WHOLE + 1):
                for decimals in range(max(1, MAX_CHARACTERS - whole)):
                    shape = "d" * whole + ("." + "d" * decimals) * bool(decimals)
                    fits = self._token.is_break - self.shaped(shape, 1) - 0.5
                    if builder.is_steady:  # between breaks, the reads are noisy
                        fits -= (1 - self._token.is_break) * _SHUT
                    if builder.is_sparing and len(shape) + 2 <= REACH:  # as in "8 7" or "1e1"
                        fits -= self.is_digit[len(shape) + 2]
                    x = self.spelt(shape, 1) * 10.0**-decimals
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
