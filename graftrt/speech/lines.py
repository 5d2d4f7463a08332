"""Count the tokens of an answer that is too long for a flag at each."""

from __future__ import annotations

from math import ceil, sqrt

from graftcore.linear import TRUE, Linear, total
from graftcore.opcodes import At
from graftrt.text.turns import Counter, Turns, measure

LINE = 12  # tokens that one neuron holds


def count_lines(turns: Turns, length: int) -> tuple[Counter, list[Linear]]:
    """Which line is due, and a flag for each of its tokens."""
    wiring, count = turns.wiring, ceil(length / LINE)
    radix = 2 * ceil(sqrt(count) / 2)  # even, so that odd and even lines take turns throughout
    lines = measure(wiring, "said lines", turns.answer, count, LINE, least=radix)
    is_odd, starts = wiring.several("line is", 2)
    wiring.gates("number lines").when([total(lines.fine[1::2])], is_odd)
    (was_odd,) = wiring.look("line before", At(1), TRUE, [is_odd], shift=1)
    bank = wiring.gates("start lines")
    bank.when([is_odd, 1 - was_odd], starts)
    bank.when([1 - is_odd, was_odd, 1 - turns.answer], starts)
    return lines, measure(wiring, "said in line", starts + turns.answer, LINE, 1, late=True).fine
