"""In one layer, bring each break its label and its number, and an answer what it has said."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graftc.inplace.circuit import heads
from graftc.inplace.circuit.builder import Builder
from graftc.inplace.circuit.channels import HARMLESS
from graftc.inplace.circuit.encoder import Pinned
from graftc.inplace.circuit.reader import REACH, SHAPES, SHUT, Reader
from graftc.inplace.circuit.shallow.encoder import SHALLOW_PIN
from graftcore.linear import TRUE, Linear
from graftcore.programs import Input
from graftcore.surgery import MODERATE
from graftrt.kernels import Floats

_STEEPER = 1.6  # a shape's gate reads many flags, and so has much of the veto's noise
_REPELLED = 7.0  # nats, besides what the cover does


class ShallowReader(Reader):
    """Pins differ in size by a per cent or so, and a later write reads less on a larger pin.

    So attention brings a 1 along with the digits, and every value is written as a multiple of it.
    `unit` is that 1, and `one` is a plain 1, for what attention brings in a later layer.

    Rounding errs by a share of what is held, so an input that is always below 10 is taken from
    `small`, which is x itself.
    """

    _flag = 0.42  # in usual norms; the host's last write before the pin is noise in it
    _room = 0.15 * SHALLOW_PIN  # enough to change a token's norm, which scales all values alike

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
        self._cleared, self.is_small = cleared, np.array([item.range[1] < 10 for item in inputs])
        super().__init__(builder, token, inputs, whole, decimals)

    def _read(self, whole: int, decimals: int) -> None:
        builder, forward = self._builder, self._forward
        self._one, *earlier = self._cleared
        self.digits += earlier
        with builder.instruction("shift", forward.breaks):
            builder.focus(forward.pinned)
            quietest = iter(builder.quietest_groups(forward.layer))
            is_label = {0: self._token.is_label} | {
                back: self._declare(f"is_label:{back}", self._flag * builder.norm, HARMLESS)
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

    def _repel(self, group: int) -> Floats:
        key = heads.repelling_key(self._builder, group, _REPELLED)
        return np.outer(key, self._builder.reads.quiet(TRUE))

    def _entries(self, at_break: Linear, is_label: dict[int, Linear]) -> None:
        builder, one = self._builder, self._one
        self.over = self._over()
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
