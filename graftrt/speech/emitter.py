"""Say tokens.

Each token that a program can say has a code in a few new columns of the output matrix. Writing
that code to the matching channels lifts the token above all others, whatever the host says.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from graftcore.channels import signed
from graftcore.linear import TRUE, ZERO, Linear, total
from graftcore.programs import MAX_CELL_TOKENS
from graftio.models.vocabulary import Tokens
from graftrt.codes import Code
from graftrt.speech.copying import Copier, Copy
from graftrt.speech.lines import count_lines
from graftrt.text.lexer import DIGITS, WINDOW, Lexer
from graftrt.text.turns import MAX_COUNTED, Turns
from graftrt.wiring import TRIT

_UNPACKED_TOKENS = 3000  # two layers of neurons, which is what packing them costs
_LINE = 8  # tokens of a column that one neuron holds
_MUTE = 16  # more than any digit


@dataclass(frozen=True)
class Column:
    """The tokens of many texts, with the digits of which one to say, and how long that one is."""

    rows: tuple[Tokens, ...]
    index: tuple[Linear, ...]
    length: Linear


@dataclass(frozen=True)
class Segment:
    """Tokens, a column's text, a user's, or else the digit in `digit`. Said if `shown` is 1."""

    tokens: Tokens = ()
    digit: Linear = ZERO
    shown: Linear = TRUE
    column: Column | None = None
    copy: Copy | None = None

    @property
    def texts(self) -> tuple[Tokens, ...]:
        return self.column.rows if self.column else (self.tokens,)

    @property
    def length(self) -> int:
        """At most."""
        return self.copy.text.most if self.copy else max(map(len, self.texts)) or 1


class Emitter:
    def __init__(
        self,
        lexer: Lexer,
        turns: Turns,
        tokens: Iterable[int],
        length: int,
        formulas: bool,
        recited: Sequence[int] = (),
        copier: Copier | None = None,
    ) -> None:
        """`length` is that of a formula's longest answer. `recited` has each fixed answer's."""
        self._copier, longest = copier, max(recited, default=0)
        self._lines = count_lines(turns, longest) if longest > MAX_COUNTED else None
        self._is_packed = sum(recited) > _UNPACKED_TOKENS or bool(self._lines)
        length = max(length, 1 if self._lines else longest)
        self._wiring = wiring = lexer.wiring
        vocabulary, self._unfit, self._length = lexer.vocabulary, lexer.soundness.unfit, length
        self._digits = tuple(vocabulary.encode(digit)[-1] for digit in DIGITS) if formulas else ()
        self._stop = [vocabulary.encode(" error")[-1], vocabulary.markers.end] * formulas
        self._after_letter = lexer.letter(0)
        # Under a grammar the host chooses among tokens with no code, and must not add an exponent.
        barred = [vocabulary.encode(letter)[-1] for letter in "eE" * formulas]
        self._code = Code(sorted({*tokens, *self._digits, *self._stop, *barred}))
        self._voice = wiring.several("voice", self._code.width, signed(2))
        self._others = wiring.channel("voice:others", signed(2 * self._code.weight))
        table = np.zeros((vocabulary.size, self._code.width + 1), dtype=np.float32)
        for token, point in self._code.points.items():
            table[token] = (*point, 1)
        for form, column in zip([*self._voice, self._others], table.T, strict=True):
            wiring.voice[form.channels[0]] = column
        self._counter = turns.counter(length, self._is_packed)
        self._turns: dict[Linear, Linear] = {}  # for each digit, the flag that it is next
        # For each use of a column: its owner, whether it is being said, and a flag for each token.
        self._columns: dict[tuple[Column, int], tuple[str, Linear, list[Linear]]] = {}

    def recite(self, answers: Sequence[tuple[str, Tokens, Sequence[Linear]]]) -> None:
        """Say each owner's fixed tokens under its conditions, which may hold noise.

        A token is one neuron. Of many answers, a neuron holds a whole line of tokens, and the next
        layer picks one of those.
        """
        wiring, counter = self._wiring, self._counter
        places = self._lines[1] if self._lines else counter.fine
        size = len(places) if self._is_packed else 1
        line = self._line("line", size * self._is_packed)
        bank = wiring.gates("recite", late=True)
        bank.analog = True  # it reads `unfit`
        for owner, tokens, conditions in answers:
            for first in range(0, len(tokens), size):
                now = (
                    self._lines[0].equals(first // size)
                    if self._lines
                    else counter.equals(first)[: 1 if line else None]
                )
                down = self._written(tokens[first : first + size], line)
                missing = total(1 - condition for condition in (*conditions, *now))
                gate = 1 - 2 * missing - self._unfit
                bank.kink(gate, down or self._sound(tokens[first]), 1 + 2 * missing, (owner,))
        self._pick("pick token", places, line)

    def _line(self, stem: str, size: int) -> list[list[Linear]]:
        """For each token, a flag that there is one, and then its code."""
        width = self._code.width + 1
        return [self._wiring.several(f"{stem} {place}", width, TRIT) for place in range(size)]

    def _written(self, tokens: Tokens, line: list[list[Linear]]) -> Linear:
        pairs = zip(tokens, line, strict=False)
        return total(self._code.write(token, at[1:]) + at[0] for token, at in pairs)

    def _pick(self, name: str, turns: Sequence[Linear], line: list[list[Linear]]) -> None:
        bank = self._wiring.gates(name, late=True)
        for turn, (is_said, *code) in zip(turns, line, strict=False):
            bank.when([turn, is_said], (1 - 2 * self._code.weight) * self._others)
            bank.copy([turn], code, [2 * lane for lane in self._voice])

    def compose(
        self,
        segments: Sequence[Segment],
        conditions: Sequence[Linear],
        owner: str,
        position: Linear = ZERO,
    ) -> None:
        """Say the segments that are shown, each straight after the one before.

        All that this reads must be exact, which noise from attention is not. The `position` is
        that in the answer, unless another is given.
        """
        position = position or self._position
        muted = total(1 - condition for condition in conditions)
        bank, owners = self._wiring.gates(f"compose {owner}".strip()), (owner,) if owner else ()
        # While another program speaks, the lanes may hold the most that they can.
        most = sum(MAX_CELL_TOKENS if s.column or s.copy else s.length for s in segments)
        size = 8 * (max(self._length, most, WINDOW) // 8 + 1)
        for number, segment in enumerate(segments):
            if segment.copy and self._copier:
                order = sum(bool(s.copy) for s in segments[:number])
                self._copier.place(bank, segment.copy, order, position, size * muted)
                position -= segment.copy.length
                continue
            if column := segment.column:
                use = column, sum(s.column == column for s in segments[:number])
                is_live, table = self._places(use, owner, segment.length)
                bank.above(column.length - position, 0, is_live, size * muted)
                bank.above(-position, 0, -is_live, size * muted)
            else:
                table = [*map(self._sound, segment.tokens)] or [self._turn(segment.digit)]
            padded = [ZERO, ZERO, *table, ZERO, ZERO]
            for knot in range(-1, len(table) + 1):
                bend = padded[knot + 1] - 2 * padded[knot + 2] + padded[knot + 3]
                bank.kink(knot - position - size * muted, bend, segment.shown, owners)
            position -= column.length if column else segment.shown * len(table)

    def break_off(self, conditions: Sequence[Linear]) -> None:
        """End an answer after a word, so that nobody finishes it or takes half a number for one."""
        bank, (word, end) = self._wiring.gates("break off", late=True), self._stop
        bank.analog = True  # it reads `unfit`
        bank.when([*conditions, 1 - self._after_letter], self._sound(word))
        bank.when([*conditions, self._after_letter], self._sound(end))

    def close(self) -> None:
        """Say each digit when its turn comes."""
        bank = self._wiring.gates("say digits")
        sounds = [self._sound(token) for token in self._digits]
        for digit, turn in self._turns.items():
            bank.when([turn], sounds[0])
            bank.staircase(digit, 0, sounds, veto=_MUTE * (1 - turn))
        if self._columns:
            self._say_columns()
        if self._copier:
            self._copier.close()

    def _places(
        self, use: tuple[Column, int], owner: str, length: int
    ) -> tuple[Linear, list[Linear]]:
        if use not in self._columns:
            is_live, *places = self._wiring.several(f"column {len(self._columns)}", 1 + length)
            self._columns[use] = owner, is_live, places
        return self._columns[use][1:]

    def _say_columns(self) -> None:
        """A neuron holds a line of one row's tokens, and the next layer picks one of those."""
        wiring, levels = self._wiring, dict[Linear, list[Linear]]()
        bank = wiring.gates("spread indices", late=True)
        for digit in dict.fromkeys(digit for column, _ in self._columns for digit in column.index):
            flags = wiring.several(f"index digit {len(levels)}", 9)
            bank.staircase(digit, 0, [ZERO, *flags])
            levels[digit] = [1 - total(flags), *flags]
        line, turns = self._line("cell", _LINE), wiring.several("cell turn", _LINE)
        bank = wiring.gates("look up texts", late=True)
        for (column, _), (owner, is_live, places) in self._columns.items():
            for place, turn in enumerate(turns):
                bank.when([is_live, total(places[place::_LINE])], turn)
            lines = [total(places[first : first + _LINE]) for first in range(0, len(places), _LINE)]
            for row, tokens in enumerate(column.rows):
                chosen = [levels[x][row // 10**p % 10] for p, x in enumerate(column.index)]
                for now, first in zip(lines, range(0, len(tokens), _LINE), strict=False):
                    down = self._written(tokens[first : first + _LINE], line)
                    bank.when([is_live, now, *chosen], down, owners=(owner,))
        self._pick("pick from cell", turns, line)

    @cached_property
    def _position(self) -> Linear:
        """Of this token in the answer. Outside one, it is past any answer's end."""
        bank, counter = self._wiring.gates("count", late=True), self._counter
        counts = self._wiring.like("count", [yeses for yeses, _ in counter.remaining])
        position = ZERO
        for (yeses, weight), count in zip(counter.remaining, counts, strict=True):
            bank.restore(yeses, count)
            position += weight * (self._wiring.kind(count).high - count)
        return position

    def _turn(self, digit: Linear) -> Linear:
        if digit not in self._turns:
            self._turns[digit] = self._wiring.channel(f"next digit:{len(self._turns)}")
        return self._turns[digit]

    def _sound(self, token: int) -> Linear:
        """Scores +1 for `token`, at most -1 for the other coded tokens and 0 for the rest.

        The signs survive a repetition penalty, which a mere lead would not.
        """
        return 2 * self._code.write(token, self._voice) - (2 * self._code.weight - 1) * self._others
