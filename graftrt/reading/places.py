"""Give the numbers that nothing names to the inputs that are still without one.

That is done only where there are just as many of each, and only for one input, or for a series
whose names say no more than their order.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import combinations

from graftcore.linear import TRUE, ZERO, Linear, total
from graftcore.opcodes import At, Fetch, Head
from graftcore.programs import NUMERALS, Formula
from graftrt.reading.arguments import calculates, needed_numbers, series_of, takes_any_number
from graftrt.reading.quantities import Quantities
from graftrt.reading.readings import Readings
from graftrt.text.lexer import WINDOW
from graftrt.text.turns import Turns

Lanes = list[Linear]


class Places:
    def __init__(
        self, turns: Turns, readings: Readings, quantities: Quantities, is_apart: Linear
    ) -> None:
        """`is_apart` if the turn's numbers are no list."""
        self._is_apart = is_apart
        self._wiring, self._turns, self._reading = turns.wiring, turns, readings.reading
        self._codes = [quantities.tags.bits[place] for place in quantities.places]
        self._tag(readings.unnamed)

    def share(
        self,
        programs: Sequence[tuple[Formula, Linear]],
        wanted: Mapping[int, Lanes],
        mentions: Sequence[Linear],
    ) -> list[Lanes]:
        """`wanted` has the tags that each slot looks for, and they come back amended.

        Each program comes with the flag that it is on. A number that is left over may be that of
        an input with a default, and so counts as its mention.
        """
        wiring, reading = self._wiring, self._reading
        sought = [*wanted.values(), *([TRUE * bit for bit in code] for code in self._codes)]
        seen = wiring.several("has number", len(sought))
        heads = [([*tags, TRUE], [flag]) for tags, flag in zip(sought, seen, strict=True)]
        key = reading.name.flag
        self._turns.recall("numbers", key, reading.tags, [key], heads)
        is_read = dict(zip(wanted, seen, strict=False))
        taken = [TRUE, *seen[len(wanted) :], ZERO]  # there are at least so many with no name
        tags = {slot: wiring.like(f"sought {slot}", reading.name.tags) for slot in wanted}
        bank = wiring.gates("place numbers")
        for slot, own in wanted.items():
            bank.copy([is_read[slot]], own, tags[slot])
        for program, on in programs:
            needed = needed_numbers(program)
            spare = [
                n for n, x in enumerate(program.inputs) if x.kind in NUMERALS and n not in needed
            ]
            left_over = total(mentions[slot] for slot in spare)
            bank.when([on, taken[1]], left_over)
            for lacking in _fillable(program):
                conditions = [on, taken[len(lacking)], 1 - taken[len(lacking) + 1]]
                conditions += [1 - is_read[n] if n in lacking else is_read[n] for n in needed]
                conditions += [1 - self._is_apart] * (len(lacking) > 1)
                written = (
                    lane * bit
                    for slot, code in zip(lacking, self._codes, strict=False)
                    for lane, bit in zip(tags[slot], code, strict=True)
                )
                bank.when(conditions, total(written) - left_over)
        return [*tags.values()]

    def _tag(self, unnamed: Linear) -> None:
        """Those beyond the last place share it, and so are in conflict."""
        wiring, count = self._wiring, len(self._codes)
        # A token cannot look past itself, so each count reads flags that stand a token later.
        moved = wiring.several("unnamed moved", count - 1)
        heads = [Head((flag,), ((TRUE, shift),)) for shift, flag in enumerate(moved, 1)]
        if heads:
            wiring.ops.append(Fetch("unnamed", At(WINDOW), ((TRUE, 0),), (unnamed,), heads))
        flags = [unnamed, *wiring.like("unnamed later", moved)]
        wiring.gates("settle unnamed").copy([], moved, flags[1:])
        ranks = [unnamed]  # so many, at least, have come before it
        for rank in range(1, count):
            earlier = wiring.several(f"unnamed before {rank}", len(flags) - 1)
            for key, flag in zip(flags[1:], earlier, strict=True):
                self._turns.recall(f"unnamed before {rank}", key, [], [key], [([], [flag])])
            bank, later = wiring.gates("count unnamed"), wiring.like(f"unnamed {rank}", earlier)
            for own, before, flag in zip(flags, earlier, later, strict=False):
                bank.when([own, before], flag)
            flags = later
            ranks.append(flags[0])
        bank = wiring.gates("tag unnamed")
        for code, flag, beyond in zip(self._codes, ranks, [*ranks[1:], ZERO], strict=True):
            lanes = zip(self._reading.name.tags, code, strict=True)
            bank.when([flag, 1 - beyond], total(lane * bit for lane, bit in lanes))


def _fillable(program: Formula) -> list[tuple[int, ...]]:
    """The sets of slots that may take numbers with no name. A tool that acts guesses less."""
    needed, series = needed_numbers(program), series_of(program)
    single = [(slot,) for slot in needed if calculates(program) or takes_any_number(program)]
    return single + [own for n in range(2, len(series) + 1) for own in combinations(series, n)]
