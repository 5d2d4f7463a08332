"""Bring each break its label and the number before it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from graftc.inplace import opcodes
from graftc.inplace.circuit import heads
from graftc.inplace.circuit.builder import Builder
from graftc.inplace.circuit.channels import HARMLESS
from graftc.inplace.circuit.encoder import LARGE, ROOM, Pinned
from graftcore.linear import TRUE, Linear, total
from graftcore.opcodes import At, Latest
from graftcore.programs import Input
from graftlang.fixed_form import MAX_CHARACTERS, MAX_WHOLE
from graftrt.kernels import Floats

REACH = MAX_CHARACTERS + 1  # so the token before a number is seen
SHAPES = [  # of a number, with how many whole digits and decimals each has
    ("d" * whole + ("." + "d" * decimals) * bool(decimals), whole, decimals)
    for whole in range(1, MAX_WHOLE + 1)
    for decimals in range(max(1, MAX_CHARACTERS - whole))
]
# In usual norms; attention has no gate, so its writes stray in proportion.
_FLAG, _DIGITS = 0.3, 0.7
SHUT = 20.0


class Reader:
    """A number x below 10 is held in `under` as 11 - x, and any other in `over` as x - 9.

    One channel could not hold both 0.01 and 2000 above the host's noise.
    """

    _room, _flag = ROOM, _FLAG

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
        self.digits, self.is_digit, self.is_point = (
            [token.value],
            [token.is_digit],
            [token.is_point],
        )
        self.said: dict[int, Linear] = {}  # in the answer: that many digits, and no point yet
        self._one = TRUE  # as attention brings it
        self._norm = builder.norm
        self._read(whole, decimals)

    def _read(self, whole: int, decimals: int) -> None:
        builder, forward = self._builder, self._forward
        with builder.instruction("label", forward.breaks):
            builder.focus(forward.pinned)
            bits = self._label_bits(builder.quietest_groups(forward.layer)[0])
        with builder.instruction("name", forward.breaks):
            self.labels = self._labels(bits, self._token.is_break - 0.5)
            for back in range(1, REACH):
                self.digits.append(
                    self._declare(f"digit:{back}", _DIGITS * self._norm / 9, HARMLESS)
                )
                builder.clear(self.digits[-1])
            self.over = self._over()
            builder.clear_veto()
        with builder.instruction("shift", forward.breaks):
            builder.focus(forward.pinned)
            self._shift(builder.quietest_groups(forward.layer))
        with builder.instruction("number", forward.speaking):
            builder.settle(forward.breaks | forward.speaking)
            self.under = self._numbers(whole, decimals)

    def shaped(self, shape: str, first: int) -> Linear:
        """0 if a number such as `dd.d` ends `first` tokens back, and otherwise 1 or more."""
        flags = {"d": self.is_digit, ".": self.is_point}
        before = first + len(shape)
        misses = [
            (self._one if back else TRUE) - flags[c][back]
            for back, c in enumerate(reversed(shape), first)
        ]
        return total([*misses, self.is_digit[before], self.is_point[before]])

    def spelt(self, shape: str, first: int) -> Linear:
        """Its digits as a whole number."""
        places = [back for back, c in enumerate(reversed(shape), first) if c == "d"]
        return total(self.digits[back] * 10**power for power, back in enumerate(places))

    def _channel(self, name: str, most: float) -> Linear:
        return self._declare(name, self._room * self._builder.norm / most)

    def _label_bits(self, group: int) -> list[Linear]:
        """The code of the latest label."""
        builder, token, reads = self._builder, self._token, self._builder.reads
        head = opcodes.heads_of(builder.shape, group)[0]
        query, key = heads.pattern(builder, Latest(2 * REACH, gap=4))
        heads.steer(builder, "q", head, reads.quiet(TRUE), query, LARGE)
        more = heads.without_anchor(builder, group, query, key) if builder.is_sparing else None
        heads.steer(builder, "k", group, reads.quiet(token.is_label), key, LARGE, more=more)
        width = len(self.inputs).bit_length()
        bits = [
            self._declare(f"label:{n}", self._flag * builder.norm, HARMLESS) for n in range(width)
        ]
        for bit, fetched in zip(token.bits, bits, strict=False):
            builder.carry(reads.quiet(bit), {head: fetched})
        return bits

    def _labels(self, bits: list[Linear], at_break: Linear) -> list[Linear]:
        """Which input that code names. `at_break` is 0.5 there, and -0.5 or less elsewhere."""
        builder, one = self._builder, self._one
        builder.focus(self._forward.pinned)
        labels = [
            self._declare(f"is:{n}", self._room * self._norm) for n in range(len(self.inputs))
        ]
        for code, label in enumerate(labels, 1):
            misses = total(one - bit if code >> n & 1 else bit for n, bit in enumerate(bits))
            builder.when(at_break - misses, one, label)
        return labels

    def _over(self) -> Linear:
        most = max(10, *(item.range[1] for item in self.inputs))
        over = self._declare("over", 2 * self._room * self._norm / most)
        if not self._builder.is_steady:
            self._builder.clear(over)
        return over

    def _shift(self, groups: Iterable[int], *more: dict[int, Linear]) -> None:
        """Each of `more` has a token's own form at 0, and channels for some distances back."""
        builder, reads, backs = self._builder, self._builder.reads, list(range(1, REACH + 1))
        for back in backs:
            self.is_digit.append(
                self._declare(f"is_digit:{back}", self._flag * builder.norm, HARMLESS)
            )
            self.is_point.append(
                self._declare(f"is_point:{back}", self._flag * builder.norm, HARMLESS)
            )
        usual = self.digits, self.is_digit, self.is_point
        for group in groups:
            members = opcodes.heads_of(builder.shape, group)
            own, backs = dict(zip(members, backs, strict=False)), backs[len(members) :]
            for head, back in own.items():
                query, key = heads.pattern(builder, At(REACH), back)
                heads.steer(builder, "q", head, reads.quiet(TRUE), query, LARGE)
            heads.steer(builder, "k", group, reads.quiet(TRUE), key, LARGE, more=self._repel(group))
            for forms in (*(dict(enumerate(some)) for some in usual), *more):
                if writes := {h: forms[back] for h, back in own.items() if back in forms}:
                    builder.carry(reads.quiet(forms[0]), writes)
            if not backs:
                break

    def _repel(self, group: int) -> Floats | None:
        """More reads for the keys of a group that shifts."""
        return None

    def _numbers(self, answer_digits: int, answer_decimals: int) -> Linear:
        builder = self._builder
        builder.focus(self._forward.breaks | self._forward.speaking)
        under = self._channel("under", 11)
        for shape, whole, decimals in SHAPES:
            fits = self._token.is_break - self.shaped(shape, 1) - 0.5
            if builder.is_steady:  # between breaks, the reads are noisy
                fits -= (1 - self._token.is_break) * SHUT
            x = self.spelt(shape, 1) * 10.0**-decimals
            builder.when(fits, *((11 - x, under) if whole == 1 else (x - 9, self.over)))
        for count in range(1, answer_digits):
            self.said[count] = self._channel(f"said:{count}", 1)
            builder.when(0.5 - self.shaped("d" * count, 0), TRUE, self.said[count])
        for back in range(1, answer_digits + answer_decimals):
            self.digits[back] = builder.copy(self.digits[back], f"kept:{back}", ROOM / 30)
        if builder.is_steady:
            builder.clear(self.over)
        builder.clear_veto()
        return under
