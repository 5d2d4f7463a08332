"""Find the heading of a number's column."""

from __future__ import annotations

from collections.abc import Sequence

from graftcore.channels import ChannelType
from graftcore.linear import TRUE, ZERO, Linear, total
from graftcore.opcodes import At, Fetch, Head, Latest
from graftrt.codes import Tags
from graftrt.text.lexer import WINDOW, Lexer

MAX_COLUMNS = 9
_STRETCH, _STRETCHES = 8, 7  # so a row has up to 56 tokens
_ABOVE = Latest(96, 4)


class Columns:
    def __init__(self, lexer: Lexer) -> None:
        self._wiring = wiring = lexer.wiring
        bars, goes_on = wiring.channel("bars", ChannelType(0, _STRETCH)), wiring.channel("long row")
        bar = lexer.feature("bar", lambda t: "\n" not in t and ("|" in t or "\t" in t))
        line = lexer.feature("line", lambda text: "\n" in text)
        # The bar that ends a cell is known as a word one token later, and must not count yet.
        backs = range(2, _STRETCH + 2)
        for back in backs:
            lexer.bank.when([bar(back), 1 - total(map(line, range(2, back)))], bars)
        lexer.bank.when([1 - total(map(line, backs))], goes_on)
        seen = [wiring.like(f"bars@{n}", [bars, goes_on]) for n in range(1, _STRETCHES)]
        heads = [Head(tuple(own), ((TRUE, n * _STRETCH),)) for n, own in enumerate(seen, 1)]
        span = At(_STRETCH * (_STRETCHES - 1))
        wiring.ops.append(Fetch("bars", span, ((TRUE, 0),), (bars, goes_on), heads))
        # A veto would multiply the noise of attention.
        bank = wiring.gates("settle rows")
        for own in seen:
            (is_long,) = wiring.like(f"settled {own[1].channels[0]}", own[1:])
            bank.when(own[1:], is_long)
            own[1] = is_long
        column, bank = wiring.channel("column", ChannelType(0, 64)), wiring.gates("count bars")
        ends = ZERO
        for count, is_long in ([bars, goes_on], *seen):
            bank.staircase(
                count, 0, [column * n for n in range(MAX_COLUMNS + 1)], veto=2 * WINDOW * ends
            )
            ends += 1 - is_long
        # A column that is too far to the right has no heading.
        code, bank = Tags(range(MAX_COLUMNS + 1)), wiring.gates("name column")
        self._tags = wiring.several("column tag", code.width)
        self.is_counted = wiring.channel("column is counted")
        rows = [code.write(n, self._tags) + self.is_counted for n in range(MAX_COLUMNS + 1)]
        bank.when([], rows[0])
        bank.staircase(column, 0, [*rows, total(self._tags)])

    def heading(self, stem: str, key: Linear, values: Sequence[Linear]) -> Fetch:
        """Of the nearest key above, in this token's column."""
        targets = self._wiring.like(stem, values)
        head = Head(tuple(targets), refuses=tuple(1 - tag for tag in self._tags))
        return Fetch(stem, _ABOVE, ((key, 0),), tuple(values), [head], tuple(self._tags))
