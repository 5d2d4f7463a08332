"""Find the heading of a number's column. A label alone on a line heads a column too."""

from __future__ import annotations

from collections.abc import Sequence

from graftcore.channels import ChannelType
from graftcore.linear import TRUE, ZERO, Linear, total
from graftcore.opcodes import At, Fetch, Head, Latest
from graftrt.codes import Tags
from graftrt.reading.tokens import Tokens
from graftrt.text.lexer import WINDOW, Lexer

MAX_COLUMNS = 9
_STRETCH, _STRETCHES = WINDOW - 1, 4  # so a row has up to 60 tokens
_ABOVE = Latest(96, 4)


class Columns:
    def __init__(self, lexer: Lexer, tokens: Tokens) -> None:
        self._wiring = wiring = lexer.wiring
        bars, goes_on = wiring.channel("bars", ChannelType(0, _STRETCH)), wiring.channel("long row")
        for back in range(1, _STRETCH + 1):
            lexer.bank.when([tokens.bar(back), 1 - total(map(tokens.line, range(1, back)))], bars)
        lexer.bank.when([1 - total(map(tokens.line, range(1, _STRETCH + 1)))], goes_on)
        seen = [wiring.like(f"bars@{n}", [bars, goes_on]) for n in range(1, _STRETCHES)]
        heads = [Head(tuple(own), ((TRUE, n * _STRETCH),)) for n, own in enumerate(seen, 1)]
        span = At(_STRETCH * (_STRETCHES - 1))
        wiring.ops.append(Fetch("bars", span, ((TRUE, 0),), (bars, goes_on), heads))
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

    def heading(self, key: Linear, values: Sequence[Linear]) -> list[Linear]:
        """Of the nearest key above, in this token's column."""
        targets = self._wiring.like("heading", values)
        head = Head(tuple(targets), refuses=tuple(1 - tag for tag in self._tags))
        fetch = Fetch("heading", _ABOVE, ((key, 0),), tuple(values), [head], tuple(self._tags))
        self._wiring.ops.append(fetch)
        return targets
