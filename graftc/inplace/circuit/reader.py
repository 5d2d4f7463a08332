"""In one layer, bring each break its label and its number, and an answer what it has said."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from graftc.inplace import opcodes
from graftc.inplace.circuit import heads
from graftc.inplace.circuit.builder import Builder
from graftc.inplace.circuit.channels import HARMLESS
from graftc.inplace.circuit.encoder import LARGE, PIN, REACH, Pinned
from graftcore.linear import TRUE, Linear, total
from graftcore.opcodes import At, Latest
from graftcore.programs import Input
from graftcore.surgery import MODERATE
from graftlang.fixed_form import MAX_CHARACTERS, MAX_WHOLE
from graftrt.kernels import Floats

SHAPES = [  # of a number, with how many whole digits and decimals each has
    ("d" * whole + ("." + "d" * decimals) * bool(decimals), whole, decimals)
    for whole in range(1, MAX_WHOLE + 1)
    for decimals in range(max(1, MAX_CHARACTERS - whole))
]
SHUT = 20.0
_FLAG = 0.42  # in usual norms; attention has no gate, so its writes stray in proportion
_ROOM = 0.15 * PIN  # enough to change a token's norm, which scales all values alike
_STEEPER = 1.6  # a shape's gate reads many flags, and so has much of the veto's noise
_STILL = 0.6  # under q/k norm, of a label's key: the part that lifts it over all other tokens
_REPELLED = 7.0  # nats, besides what the cover does


class Reader:
    """A number x below 10 is held in `under` as 11 - x, and any other in `over` as x - 9.

    One channel could not hold both 0.01 and 2000 above the host's noise. Rounding errs by a share
    of what is held, so an input that is always below 10 is taken from `small`, which is x itself.

    Pins differ in size by a per cent or so, and a later write reads less on a larger pin. So
    attention brings a 1 along with the digits, and every value is written as a multiple of it.
    `unit` is that 1, and `one` is a plain 1, for what attention brings in a later layer.
    """

    def __init__(
        self,
        builder: Builder,
        token: Pinned,
        cleared: Sequence[Linear],
        inputs: Sequence[Input],
        whole: int,
        decimals: int,
    ) -> None:
        """`cleared` are channels for that 1, and for the digit at each distance back."""
        self._builder, self._token, self.inputs = builder, token, inputs
        self._forward, self._declare = builder.forward, builder.channels.declare
        self._norm, self.is_small = builder.norm, np.array([x.range[1] < 10 for x in inputs])
        self._one, *earlier = cleared
        # By distance back; 0 is the token itself.
        self.digits = [token.value, *earlier]
        self.is_digit, self.is_point = [token.is_digit], [token.is_point]
        self._read(whole, decimals)

    def _read(self, whole: int, decimals: int) -> None:
        builder, forward = self._builder, self._forward
        with builder.instruction("shift", forward.breaks):
            builder.focus(forward.pinned)
            quietest = iter(builder.quietest_groups(forward.layer))
            is_label = {0: self._token.is_label} | {
                back: self._declare(f"is_label:{back}", _FLAG * builder.norm, HARMLESS)
                for back in range(3, REACH + 1)
            }
            self._shift(quietest, {0: TRUE, 1: self._one}, is_label)
            bits = self._label_bits(next(quietest))
        with builder.instruction("number", forward.speaking, MODERATE):
            builder.settle((forward.breaks | forward.speaking) & forward.unspoilt)
            at_break = self._one * 0.5 - (1 - self._token.is_break) * SHUT
            self.labels = self._labels(bits, at_break)
            builder.focus(forward.breaks | forward.speaking)
            self.unit, self.one = (self._channel(name, 1) for name in ("unit", "plain"))
            builder.kink(TRUE, self._one, self.unit)
            builder.kink(TRUE, TRUE, self.one)
            self._entries(at_break, is_label)
            self._answer(whole, decimals)
            builder.clear(self.over)
            builder.clear_veto()
        self._one = TRUE  # later layers tell shapes only roughly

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
        return self._declare(name, _ROOM * self._builder.norm / most)

    def _label_bits(self, group: int) -> list[Linear]:
        """The code of the latest label."""
        builder, token, reads = self._builder, self._token, self._builder.reads
        head = opcodes.heads_of(builder.shape, group)[0]
        query, key = heads.pattern(builder, Latest(2 * REACH, gap=4))
        if builder.shape.family.qk_norm:
            axis = heads.still_axis(builder, group) * np.linalg.norm(key) * _STILL
            query, key = query + axis, key + axis
            others = heads.repelling_key(builder, group, _REPELLED, axis)
            more = np.outer(others, reads.quiet(1 - token.is_label))
        else:
            more = heads.without_anchor(builder, group, query, key)
        heads.steer(builder, "q", head, reads.quiet(TRUE), query, LARGE)
        heads.steer(builder, "k", group, reads.quiet(token.is_label), key, LARGE, more=more)
        width = len(self.inputs).bit_length()
        bits = [self._declare(f"label:{n}", _FLAG * builder.norm, HARMLESS) for n in range(width)]
        for bit, fetched in zip(token.bits, bits, strict=False):
            builder.carry(reads.quiet(bit), {head: fetched})
        return bits

    def _labels(self, bits: list[Linear], at_break: Linear) -> list[Linear]:
        """Which input that code names. `at_break` is 0.5 there, and -0.5 or less elsewhere."""
        builder, one = self._builder, self._one
        builder.focus(self._forward.pinned)
        labels = [self._declare(f"is:{n}", _ROOM * self._norm) for n in range(len(self.inputs))]
        for code, label in enumerate(labels, 1):
            misses = total(one - bit if code >> n & 1 else bit for n, bit in enumerate(bits))
            builder.when(at_break - misses, one, label)
        return labels

    def _shift(self, groups: Iterable[int], *more: dict[int, Linear]) -> None:
        """Each of `more` has a token's own form at 0, and channels for some distances back."""
        builder, reads, backs = self._builder, self._builder.reads, list(range(1, REACH + 1))
        for back in backs:
            self.is_digit.append(self._declare(f"is_digit:{back}", _FLAG * builder.norm, HARMLESS))
            self.is_point.append(self._declare(f"is_point:{back}", _FLAG * builder.norm, HARMLESS))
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

    def _repel(self, group: int) -> Floats:
        key = heads.repelling_key(self._builder, group, _REPELLED)
        return np.outer(key, self._builder.reads.quiet(TRUE))

    def _entries(self, at_break: Linear, is_label: dict[int, Linear]) -> None:
        builder, one = self._builder, self._one
        most = max(10, *(item.range[1] for item in self.inputs))
        self.over = self._declare("over", 2 * _ROOM * self._norm / most)
        self.under, self.small = (self._channel(name, 11) for name in ("under", "small"))
        for shape, whole, decimals in SHAPES:
            fits = at_break - self.shaped(shape, 1) - self._token.is_label * 2  # as in "58+,"
            if len(shape) + 2 <= REACH:  # just one token lies between, unlike in "RDW not 8 7"
                fits -= one - is_label[len(shape) + 2]
            fits, x = fits * _STEEPER, self.spelt(shape, 1) * 10.0**-decimals
            if whole == 1:
                builder.when(fits, one * 11 - x, self.under)
            else:
                builder.when(fits, x - one * 9, self.over)
            if whole == 1 and self.is_small.any():
                builder.when(fits, x, self.small)

    def _answer(self, whole: int, decimals: int) -> None:
        """What has been said is in `before` up to the point, and then in `after`.

        `places` has a unit in the channel of the decimal that comes next.
        """
        builder, one = self._builder, self._one
        self.before = self._channel("before", 10 ** (whole - 1))
        self.after = self._channel("after", 10**whole)
        self.places = [self._channel(f"place:{n}", 1) for n in range(decimals)]
        for count in range(1, whole):
            self._said("d" * count, 1, self.before)
        for done, place in enumerate(self.places):
            builder.when(self.is_point[done] - 0.5, one, place)
            for count in range(1, whole + 1):
                self._said("d" * count + "." + "d" * done, 10.0**-done, self.after)

    def _said(self, shape: str, scale: float, into: Linear) -> None:
        builder, fits = self._builder, 0.5 - self.shaped(shape, 0)
        own = self.digits[0] * shape.endswith("d")  # from its pin, and so no multiple yet
        if len(shape) > 1:
            builder.when(fits, (self.spelt(shape, 0) - own) * scale, into)
        if own:
            builder.when(fits, own * scale, into, self._one)
