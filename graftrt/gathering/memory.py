"""Carry a program, and its inputs, from one answer's header to the next."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from graftcore.channels import FLAG
from graftcore.linear import TRUE, ZERO, Linear, total
from graftcore.opcodes import At, Fetch, Head, Latest
from graftrt.text.turns import Turns
from graftrt.wiring import DIGIT, Gates

MAX_REMEMBERED = 400  # tokens since the answer that named the program
_SPARE, _HEADER_GAP, _MUTE = 32, 10, 192
_AT_ONCE, _MAX_VALUES = 3, 64  # heads that share keys, and the values that they have room for


Terms = list[tuple[list[Linear], int]]  # conditions with signs, which add up to a flag


@dataclass(frozen=True)
class Remembered:
    lanes: list[Linear]
    given: Linear  # a count that is on where this turn settles them
    is_late: bool = False  # it is known later than the rest, which must not wait for it
    has_default: bool = False  # which is added to its digits, so those must be zero if it is absent


class Memory:
    """A header looks for the latest one that it cannot pass over, which may be itself."""

    def __init__(self, turns: Turns) -> None:
        self._wiring, self._turns = turns.wiring, turns
        self._reach = min(MAX_REMEMBERED, turns.reach // 2)

    def carry_on(
        self,
        named: Mapping[str, Linear],
        follows: Mapping[str, list[list[Linear]]],
        on: Mapping[str, Linear],
    ) -> None:
        """A program is on where it is named, and for as long as each turn then follows it.

        `follows` has, for each, conditions that exclude each other.
        """
        wiring = self._wiring
        passes, bank = wiring.several("follows", len(follows)), wiring.gates("follow up", late=True)
        for flag, options in zip(passes, follows.values(), strict=True):
            for conditions in options:
                bank.when([self._turns.answer, 1 - total(named.values()), *conditions], flag)
        found = self._latest("named", self._reach, passes, [[named[name]] for name in follows])
        bank = wiring.gates("carry on", late=True)
        for name, flag in on.items():
            (source,) = found[[*follows].index(name)] if name in follows else [named[name]]
            # At the edge of its reach a head returns a fraction, which must not count.
            bank.any(3 * source - 2, flag)

    def recall(
        self, on: Sequence[Linear], goes_on: Terms, wanted: Sequence[Remembered]
    ) -> dict[Linear, Linear]:
        """Each lane, from the latest turn that gave it since its case began."""
        wiring = self._wiring
        same = self._is_same(on) if len(on) > 1 else on[0]
        counts = list(dict.fromkeys(own.given for own in wanted))
        passes = dict(zip(counts, wiring.several("not given", len(counts)), strict=True))
        bank = wiring.gates("pass over turns")
        for count, flag in passes.items():
            for conditions, sign in goes_on:
                bank.when([same, 1 - count, *conditions], sign * flag)
        found: dict[Linear, Linear] = {}
        for stem, is_late in (("remembered", False), ("remembered late", True)):
            lanes: dict[Linear, dict[Linear, Linear]] = {}
            bank = wiring.gates(f"settle {stem}")
            for own in (own for own in wanted if own.is_late == is_late):
                for lane in own.lanes:
                    # A digit can bear a second hop's noise.
                    is_kept = wiring.kind(lane) == DIGIT and not own.has_default
                    value = lane if is_kept else self._settled(bank, lane, total(on))
                    lanes.setdefault(passes[own.given], {})[lane] = value
            values = [[*own.values()] for own in lanes.values()]
            seen = self._latest(stem, self._reach + _SPARE, list(lanes), values)
            found |= zip(chain(*lanes.values()), chain(*seen), strict=True)
        return found

    def _is_same(self, on: Sequence[Linear]) -> Linear:
        """Whether the last answer was by the same program as this one."""
        wiring = self._wiring
        shifted = wiring.look("header before", At(1), TRUE, [self._turns.answer, *on], shift=1)
        moved = wiring.like("moved header", shifted)
        wiring.gates("move header").copy([], shifted, moved)
        before = wiring.look("was on", Latest(self._reach, _HEADER_GAP), moved[0], moved[1:])
        same, bank = wiring.channel("same program"), wiring.gates("same program")
        for now, then in zip(on, before, strict=True):
            bank.any(3 * then - 2 - 2 * (1 - now), same)
        return same

    def _settled(self, bank: Gates, lane: Linear, on: Linear) -> Linear:
        """Zero unless a program is on. Of a large sum, only its being zero matters."""
        kind = self._wiring.kind(lane)
        kind = FLAG if kind.high > DIGIT.high else kind
        settled = self._wiring.channel(f"turn's {lane.channels[0]}", kind)
        bank.restore(lane, settled, _MUTE * (1 - on))
        return settled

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
                Fetch(
                    f"{stem} {some[0]}",
                    kernel,
                    ((answer, 0),),
                    sources,
                    heads,
                    tags,
                    late=stem == "named",
                )
            )
        return found
