"""Say a text of the user's, whatever its tokens are.

A token's number is a few digits in the embedding, and the same digits choose it in the output
matrix. The token after each chunk of a text is a *key*, which holds the tokens before it. A token
of the answer fetches the key that covers its place in the text, and picks one of those.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from graftcore.channels import ChannelType, signed
from graftcore.linear import TRUE, ZERO, Linear, total
from graftcore.opcodes import At, Fetch, Head, Latest
from graftcore.programs import MAX_TEXT_TOKENS
from graftrt.codes import Code
from graftrt.text.lexer import Lexer
from graftrt.texts.finding import SIZE, Texts
from graftrt.texts.pieces import EDGE_PIECES, MAX_PIECES
from graftrt.texts.reach import GAP, looks_for
from graftrt.texts.wanted import CHUNK, Wanted
from graftrt.wiring import TRIT, Gates

_CELLS = CHUNK + 1  # one may be the punctuation after a text
_CHUNKS = MAX_TEXT_TOKENS // CHUNK - 1  # before the last
_INDEX, _BACK = ChannelType(0, MAX_TEXT_TOKENS), ChannelType(-1, 2 * CHUNK + 1)
_MUTE = 96
Token = list[Linear]  # its digits


@dataclass(frozen=True)
class Copy:
    text: Wanted
    length: Linear


@dataclass(frozen=True)
class _Key:
    cells: list[Token]  # the nearest first
    sizes: list[Linear]  # of those in JSON, or 0 for one that stays as it is
    head: list[Token]  # the pieces of the text's first token
    head_size: Linear
    tail: Token  # what the key's own token has of the text
    shift: Linear  # from the text's end to the cells' end
    overshoots: dict[bool, Linear]  # from a chunk's end to the cells' end

    @property
    def lanes(self) -> list[Linear]:
        digits = [digit for token in (*self.cells, *self.head, self.tail) for digit in token]
        return [*digits, *self.sizes, self.head_size, self.shift, *self.overshoots.values()]

    def through(self, lanes: Sequence[Linear]) -> _Key:
        """The same in other channels."""
        rest = iter(lanes)
        cells, head, (tail,) = (
            [[next(rest) for _ in token] for token in tokens]
            for tokens in (self.cells, self.head, [self.tail])
        )
        sizes, head_size, shift = [next(rest) for _ in self.sizes], next(rest), next(rest)
        return _Key(
            cells,
            sizes,
            head,
            head_size,
            tail,
            shift,
            dict(zip(self.overshoots, rest, strict=True)),
        )


@dataclass(frozen=True)
class _Place:
    """Where a token of the answer stands in a text."""

    index: Linear
    left: Linear  # tokens, if that is at most a chunk
    is_last: Linear  # the text's last key covers it
    chunks: list[Linear]


class Copier:
    def __init__(self, lexer: Lexer, texts: Texts, reach: int) -> None:
        """`reach` is how far before an answer's last token a key may be."""
        self._lexer, self._texts, self._reach = lexer, texts, reach
        self._wiring, self._pieces = lexer.wiring, texts.pieces
        half = self._pieces.base // 2
        self._digit = ChannelType(-half, self._pieces.base - 1 - half)
        self._places: dict[int, _Place] = {}  # by the order in which an answer says its texts
        self._live: dict[tuple[Wanted, int], Linear] = {}

    def place(self, bank: Gates, copy: Copy, order: int, position: Linear, veto: Linear) -> None:
        """`position` counts from the text's first token."""
        wiring, stem = self._wiring, f"copy {order}"
        if order not in self._places:
            counts, flags = (
                wiring.several(stem, 2, _INDEX),
                wiring.several(f"{stem} in", _CHUNKS + 1),
            )
            self._places[order] = _Place(counts[0], counts[1], flags[0], flags[1:])
        if (copy.text, order) not in self._live:
            self._live[copy.text, order] = wiring.channel(f"copying {len(self._live)}")
        own, is_live, left = (
            self._places[order],
            self._live[copy.text, order],
            copy.length - position,
        )
        bank.above(left, 0, is_live, veto)
        bank.above(-position, 0, -is_live, veto)
        for value, target, most in (
            (position, own.index, MAX_TEXT_TOKENS),
            (left, own.left, CHUNK),
        ):
            bank.kink(value - veto, target)
            bank.kink(value - most - veto, -target)
        bank.above(left, 0, own.is_last, veto)
        bank.above(left, CHUNK, -own.is_last, veto)
        for number, flag in enumerate(own.chunks):
            bank.above(position, number * CHUNK - 1, flag, veto)
            bank.above(position, (number + 1) * CHUNK - 1, -flag, veto)

    def close(self) -> None:
        if not self._live:
            return
        wiring, bank = self._wiring, self._wiring.gates("choose key", late=True)
        index, back = wiring.channel("copy index", _INDEX), wiring.channel("copy back", _BACK)
        is_copying, is_last, escapes = wiring.several("copy is", 3)
        wanted: dict[Linear, Linear] = {}  # for each kind of key, that it is the one
        for (text, order), is_live in self._live.items():
            own, finding = self._places[order], self._texts.findings[text]
            bank.when([is_live], is_copying + escapes * text.escapes)
            bank.when([is_live], index, own.index)
            options = [(finding.found, [own.is_last], own.left)]
            for number, (key, flag) in enumerate(zip(finding.chunks, own.chunks, strict=False), 1):
                options.append((key, [1 - own.is_last, flag], number * CHUNK - own.index))
            for key, conditions, distance in options:
                if key not in wanted:
                    wanted[key] = wiring.channel(f"wants key {len(wanted)}")
                bank.when([is_live, *conditions], wanted[key] + is_last * (key == finding.found))
                bank.when([is_live, *conditions], back, distance)
        is_key, held = self._hold([*wanted])
        seen = held.through(wiring.like("copied", held.lanes))
        kernel = Latest(self._reach, GAP)
        wiring.ops += looks_for("copy", kernel, is_key, wanted, held.lanes, seen.lanes)
        self._say(*self._pick(seen, index, back, is_copying, is_last, escapes), is_copying)

    def _table(self, name: str, tokens: Sequence[int]) -> Token:
        digits = enumerate(self._pieces.digits(np.array(tokens)))
        return [self._lexer.flag(f"{name}:{n}", own, self._digit)(0) for n, own in digits]

    def _hold(self, keys: Sequence[Linear]) -> tuple[Linear, _Key]:
        """All that a key holds, which is zero on other tokens."""
        wiring, texts, edges = self._wiring, self._texts, self._pieces.edges
        own = [*self._table("token", range(len(edges))), *[texts.json_size] * (True in texts.sums)]
        edge = [
            self._table(f"edge {n}", [(*(pieces or ()), *[0] * EDGE_PIECES)[n] for pieces in edges])
            for n in range(EDGE_PIECES)
        ]
        backs = range(1, _CELLS + 1)
        window = [wiring.like(f"copy cell {back}", [texts.opens, *own]) for back in backs]
        heads = [Head(tuple(x), ((TRUE, back),)) for back, x in zip(backs, window, strict=True)]
        wiring.ops.append(
            Fetch("cells", At(_CELLS), ((TRUE, 0),), (texts.opens, *own), heads, late=True)
        )
        (is_key,), firsts = wiring.several("is key", 1), wiring.several("first cell", _CELLS)
        bank = wiring.gates("find first cell", late=True)
        bank.any(total(keys), is_key)
        for number, flag in enumerate(firsts):
            bank.when([window[number][0], 1 - total(cell[0] for cell in window[:number])], flag)
        sources = [texts.edge_size, *(digit for token in edge for digit in token)]
        head_size, *head = wiring.like("head", sources)
        shifts = (*zip(firsts, backs, strict=True), (1 - total(firsts), 0))
        query = Head((head_size, *head), shifts)
        wiring.ops.append(
            Fetch("head", At(_CELLS), ((TRUE, 0),), tuple(sources), [query], late=True)
        )
        size = self._pieces.places
        rough = _Key(
            [cell[1 : size + 1] for cell in window],
            [lane for cell in window for lane in cell[size + 1 :]],
            [head[first : first + size] for first in range(0, len(head), size)],
            head_size,
            edge[0],
            wiring.channel("end shift", TRIT),
            {mode: wiring.channel(f"overshoot {mode}", SIZE) for mode in texts.sums},
        )
        held, bank = (
            rough.through(wiring.like("key's", rough.lanes)),
            wiring.gates("hold key", late=True),
        )
        for source, target in zip(rough.lanes, held.lanes[: -1 - len(texts.sums)], strict=False):
            if wiring.kind(source) == self._digit:
                bank.when([is_key], target, source)
            else:
                bank.restore(source, target, _MUTE * (1 - is_key))
        bank.when([is_key], held.shift, texts.spans.skips - texts.spans.has_tail)
        for mode, crossings in texts.crossings.items():
            for number, crosses in enumerate(crossings, 1):
                bank.when(
                    [is_key, crosses], held.overshoots[mode], texts.sums[mode] - number * CHUNK
                )
        return is_key, held

    def _pick(
        self,
        key: _Key,
        index: Linear,
        back: Linear,
        is_copying: Linear,
        is_last: Linear,
        escapes: Linear,
    ) -> tuple[Token, Linear, Linear]:
        """The token that is due, whether JSON spells it otherwise, and which piece of that."""
        wiring, bank = self._wiring, self._wiring.gates("restore key")
        shift, is_head = wiring.channel("copy shift", _BACK), wiring.channel("in head")
        bank.staircase(key.head_size - index, 0, [ZERO, is_head])
        bank.staircase(key.shift, -1, [-shift, ZERO, shift], veto=_MUTE * (1 - is_last))
        for mode, lane in key.overshoots.items():
            veto = _MUTE * (is_last + (1 - escapes if mode else escapes))
            bank.staircase(lane, 0, [shift * n for n in range(MAX_PIECES)], veto=veto)
        extras, changes = (
            wiring.like("extra pieces", key.sizes),
            wiring.several("changes", len(key.sizes)),
        )
        for size, extra, flag in zip(key.sizes, extras, changes, strict=True):
            rows = [ZERO, *(flag + extra * n for n in range(MAX_PIECES))]
            bank.staircase(size, 0, rows, veto=_MUTE * (1 - escapes))
        ends = [*accumulate((1 + extra for extra in extras or [ZERO] * _CELLS), initial=ZERO)]
        due, bank = wiring.several("due", 1 + _CELLS + EDGE_PIECES), wiring.gates("find cell")
        back += shift
        bank.when([is_copying, 1 - is_head], due[0])
        for number, end in enumerate(ends[:-1]):
            veto = _MUTE * (1 - is_copying + is_head)
            bank.above(back - end, 0, due[number + 1] - due[number], veto)
        for number, flag in enumerate(due[1 + _CELLS :]):
            bank.equal(index, number, flag, veto=_MUTE * (1 - is_head))
        token, bank = wiring.like("due digit", key.tail), wiring.gates("pick cell")
        for flag, source in zip(due, (key.tail, *key.cells, *key.head), strict=True):
            for digit, target in zip(source, token, strict=True):
                bank.when([flag], target, digit)
        is_changed, piece = wiring.channel("due changes"), wiring.channel("due piece", SIZE)
        for flag, changed, end in zip(due[1:], changes, ends[1:], strict=False):
            bank.when([flag, changed], is_changed)
            bank.when([flag, changed], piece, end - back)
        return token, is_changed, piece

    def _say(self, token: Token, is_changed: Linear, piece: Linear, is_copying: Linear) -> None:
        """As the emitter does: +1 for the token, and at most -1 for any other."""
        wiring, pieces = self._wiring, self._pieces
        levels = range(int(self._digit.low), int(self._digit.high) + 1)
        code, size = Code(levels), self._lexer.vocabulary.size
        weight, digits = code.weight * pieces.places, pieces.digits(np.arange(size))
        voices = [
            wiring.several(f"voice:digit {n}", code.width, signed(2)) for n in range(len(token))
        ]
        others = wiring.channel("voice:all", signed(2 * weight))
        wiring.voice[others.channels[0]] = np.ones(size, np.float32)
        points = np.array([code.points[level] for level in levels], np.float32)
        codes = [wiring.several(f"due code {n}", code.width, TRIT) for n in range(len(token))]
        bank = wiring.gates("decode token")
        for digit, lanes, voice, own in zip(token, codes, voices, digits, strict=True):
            bank.when([], code.write(0, lanes))
            bank.staircase(digit, levels[0], [code.write(level, lanes) for level in levels])
            wiring.voice |= {x.channels[0]: points[own - levels[0], n] for n, x in enumerate(voice)}
        later = wiring.several("due piece is", MAX_PIECES - 1)
        bank.staircase(piece, 0, [ZERO, *later])
        bank = wiring.gates("say copy")
        bank.when([is_copying], (1 - 2 * weight) * others)
        for lanes, voice in zip(codes, voices, strict=True):
            bank.copy([is_copying, 1 - is_changed], lanes, [2 * lane for lane in voice])
        for source, spelling in pieces.spellings.items() if True in self._texts.sums else ():
            found = list(map(code.matches, digits[:, source].tolist(), codes))
            for said, flag in zip(spelling, [1 - total(later), *later], strict=False):
                sound = 2 * total(map(code.write, digits[:, said].tolist(), voices))
                bank.when([is_changed, flag, *found], sound)
