"""Two layers that bring each break its label and the number before it."""

from __future__ import annotations

from collections.abc import Sequence

from graftc.inplace import opcodes
from graftc.inplace.formula import heads
from graftc.inplace.formula.channels import HARMLESS
from graftc.inplace.formula.front import LARGE, ROOM, Pinned
from graftc.inplace.formula.theatre import Theatre
from graftcore.form import MAX_CHARACTERS, MAX_WHOLE
from graftcore.linear import TRUE, Linear, total
from graftcore.opcodes import At, Latest
from graftcore.program import Input

REACH = MAX_CHARACTERS + 1  # so the token before a number is seen
# In usual norms. Attention has no gate, so its writes stray off scope in proportion to their size.
_FLAG, _DIGITS = 0.3, 0.7
_SHUT = 20.0


class Reader:
    """A number x below 10 is held in `under` as 11 - x, and any other in `over` as x - 9.

    One channel could not hold both 0.01 and 2000 above the host's noise.
    """

    def __init__(
        self,
        theatre: Theatre,
        token: Pinned,
        inputs: Sequence[Input],
        whole: int,
        decimals: int = 0,
    ) -> None:
        self._theatre, self._token, self.inputs = theatre, token, inputs
        self._walk, self._declare = theatre.walk, theatre.channels.declare
        # By distance back; 0 is the token itself.
        self.digits = [token.value]
        self.is_digit, self.is_point = [token.is_digit], [token.is_point]
        self.said: dict[int, Linear] = {}  # in the answer: that many digits, and no point yet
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
        theatre, token = self._theatre, self._token
        with theatre.instruction("label", self._walk.breaks):
            reads, norm = theatre.focus(self._walk.pinned), theatre.norm
            group = theatre.quietest_groups(self._walk.layer)[0]
            head = opcodes.heads_of(theatre.shape, group)[0]
            query, key = heads.pattern(theatre, Latest(2 * REACH, gap=4))
            heads.steer(theatre, "q", head, reads.quiet(TRUE), query, LARGE)
            heads.steer(theatre, "k", group, reads.quiet(token.is_label), key, LARGE)
            width = len(self.inputs).bit_length()
            bits = [self._declare(f"label:{n}", _FLAG * norm, HARMLESS) for n in range(width)]
            for bit, fetched in zip(token.bits, bits, strict=False):
                theatre.carry(reads.quiet(bit), {head: fetched})
        with theatre.instruction("name", self._walk.breaks):
            theatre.focus(self._walk.pinned)
            labels = [self._declare(f"is:{n}", ROOM * norm) for n in range(len(self.inputs))]
            for code, label in enumerate(labels, 1):
                misses = total(1 - bit if code >> n & 1 else bit for n, bit in enumerate(bits))
                theatre.when(token.is_break - misses - 0.5, TRUE, label)
            for back in range(1, REACH):
                self.digits.append(self._declare(f"digit:{back}", _DIGITS * norm / 9, HARMLESS))
                theatre.clear(self.digits[-1])
            most = max(10, *(item.range[1] for item in self.inputs))
            over = self._declare("over", 2 * ROOM * norm / most)
            if not theatre.is_steady:
                theatre.clear(over)
            theatre.clear_veto()
        return labels, over

    def _shift(self) -> None:
        theatre = self._theatre
        with theatre.instruction("shift", self._walk.breaks):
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
                    heads.steer(theatre, "q", head, reads.quiet(TRUE), query, LARGE)
                heads.steer(theatre, "k", group, reads.quiet(TRUE), key, LARGE)
                for forms in (self.digits, self.is_digit, self.is_point):
                    if writes := {h: forms[back] for h, back in own.items() if back < len(forms)}:
                        theatre.carry(reads.quiet(forms[0]), writes)
                if not backs:
                    break

    def _numbers(self, answer_digits: int, answer_decimals: int) -> Linear:
        theatre = self._theatre
        with theatre.instruction("number", self._walk.speaking):
            theatre.settle(self._walk.breaks | self._walk.speaking)
            theatre.focus(self._walk.breaks | self._walk.speaking)
            under = self._declare("under", ROOM * theatre.norm / 11)
            for whole in range(1, MAX_WHOLE + 1):
                for decimals in range(max(1, MAX_CHARACTERS - whole)):
                    shape = "d" * whole + ("." + "d" * decimals) * bool(decimals)
                    fits = self._token.is_break - self.shaped(shape, 1) - 0.5
                    if theatre.is_steady:  # between breaks, the reads are noisy
                        fits -= (1 - self._token.is_break) * _SHUT
                    x = self.spelt(shape, 1) * 10.0**-decimals
                    theatre.when(fits, *((11 - x, under) if whole == 1 else (x - 9, self.over)))
            for count in range(1, answer_digits):
                self.said[count] = self._declare(f"said:{count}", ROOM * theatre.norm)
                theatre.when(0.5 - self.shaped("d" * count, 0), TRUE, self.said[count])
            for back in range(1, answer_digits + answer_decimals):
                self.digits[back] = theatre.copy(self.digits[back], f"kept:{back}", ROOM / 30)
            if theatre.is_steady:
                theatre.clear(self.over)
            theatre.clear_veto()
        return under
