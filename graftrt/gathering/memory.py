"""Carry a program, and its inputs, from one answer's header to the next."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from graftcore.channels import FLAG
from graftcore.linear import TRUE, ZERO, Linear, total
from graftcore.opcodes import At, Fetch, Head, Latest
from graftrt.text.turns import Turns
from graftrt.wiring import DIGIT

MAX_REMEMBERED = 400  # tokens since the answer that named the program
_SPARE, _HEADER_GAP = 32, 10
_AT_ONCE, _MAX_VALUES = 3, 64  # heads that share keys, and the values that they have room for


class Memory:
    """A header looks for the latest one that it cannot pass over, which may be itself."""

    def __init__(self, turns: Turns) -> None:
        self._wiring, self._turns = turns.wiring, turns
        self._reach = min(MAX_REMEMBERED, turns.reach // 2)

    def carry_on(
        self,
        named: Mapping[str, Linear],
        follows: Mapping[str, list[Linear]],
        on: Mapping[str, Linear],
    ) -> None:
        """A program is on where it is named, and for as long as each turn then follows it."""
        wiring = self._wiring
        passes, bank = wiring.several("follows", len(follows)), wiring.gates("follow up")
        for flag, conditions in zip(passes, follows.values(), strict=True):
            bank.when([self._turns.answer, 1 - total(named.values()), *conditions], flag)
        found = self._latest("named", self._reach, passes, [[named[name]] for name in follows])
        bank = wiring.gates("carry on")
        for name, flag in on.items():
            (source,) = found[[*follows].index(name)] if name in follows else [named[name]]
            # At the edge of its reach a head returns a fraction, which must not count.
            bank.any(3 * source - 2, flag)

    def recall(
        self, on: Sequence[Linear], inputs: Sequence[Sequence[Linear]], given: Sequence[Linear]
    ) -> list[list[Linear]]:
        """Each input's lanes, from the latest turn that gave it since its program came on."""
        wiring, answer = self._wiring, self._turns.answer
        shifted = wiring.look("header before", At(1), TRUE, [answer, *on], shift=1)
        moved = wiring.like("moved header", shifted)
        wiring.gates("move header").copy([], shifted, moved)
        before = wiring.look("was on", Latest(self._reach, _HEADER_GAP), moved[0], moved[1:])
        same, bank = wiring.channel("same program"), wiring.gates("same program")
        for now, then in zip(on, before, strict=True):
            bank.any(3 * then - 2 - 2 * (1 - now), same)
        passes, bank = wiring.several("not given", len(inputs)), wiring.gates("settle inputs")
        settled = [[*lanes] for lanes in inputs]
        for n, (flag, count, lanes) in enumerate(zip(passes, given, settled, strict=True)):
            bank.when([same, 1 - count], flag)
            # A digit can bear a second hop's noise. Of a larger sum, only its being zero matters.
            for i, (source, kind) in enumerate(
                zip(inputs[n], map(wiring.kind, lanes), strict=True)
            ):
                if kind != DIGIT:
                    lanes[i] = wiring.channel(
                        f"turn input {n}:{i}", FLAG if kind.high > 1 else kind
                    )
                    bank.restore(source, lanes[i])
        return self._latest("remembered", self._reach + _SPARE, passes, settled)

    def _latest(
        self, stem: str, reach: int, passes: Sequence[Linear], values: Sequence[Sequence[Linear]]
    ) -> list[list[Linear]]:
        wiring, answer, groups = self._wiring, self._turns.answer, list[list[int]]()
        found = [wiring.like(f"{stem} {n}", own) for n, own in enumerate(values)]
        for n in range(len(values)):
            some = [*groups[-1], n] if groups else []
            if 0 < len(some) <= _AT_ONCE and sum(len(values[i]) for i in some) <= _MAX_VALUES:
                groups[-1] = some
            else:
                groups.append([n])
        for some in groups:
            heads = [
                Head(
                    tuple(lane * (i == own) for i in some for lane in found[i]),
                    refuses=tuple(TRUE if i == own else ZERO for i in some) + (1 - answer,),
                )
                for own in some
            ]
            sources = tuple(value for i in some for value in values[i])
            tags = (*(passes[i] for i in some), answer)
            kernel = Latest(reach, _HEADER_GAP)
            wiring.ops.append(
                Fetch(f"{stem} {some[0]}", kernel, ((answer, 0),), sources, heads, tags)
            )
        return found
