"""Read a fixed number of digits, with spaces or hyphens among them."""

from __future__ import annotations

from itertools import product

from graftcore.linear import Linear, total
from graftrt.reading.numerals import Runs
from graftrt.text.lexer import Lexer, window
from graftrt.values.sightings import UNMISTAKABLE, Found
from graftrt.wiring import DIGIT

MAX_SEPARATORS = 8
_SEPARATORS = (" ", "-", "–", "‑", "\xa0", "\u202f")
_NEARLY = 2  # digits short
_MUTE = 64


def read_digits(lexer: Lexer, length: int, stem: str) -> Found:
    """A digit's place is the number of digits between it and the end."""
    wiring, runs, digit = lexer.wiring, Runs(lexer), lexer.digit
    separator = lexer.feature("digit separator", lambda text: text in _SEPARATORS)
    inside, ends, goes_on = wiring.several(f"{stem} event", 3)
    lexer.bank.when([digit(0)], inside)
    lexer.bank.when([separator(0), digit(1)], inside)
    for shape in ("9", "99"):  # "ISBN-13 978" starts after the space
        size = len(runs.tokens(shape))
        name = [*runs.written(shape), lexer.token("-", size + 1), lexer.letter(size + 2)]
        lexer.bank.when([lexer.token(" ", 0), *name], -inside)
    lexer.bank.when([digit(1), 1 - digit(0)], ends)
    lexer.bank.when([digit(2), separator(1), digit(0)], goes_on)
    reach = length + min(length - 1, MAX_SEPARATORS)
    lanes = [
        inside,
        *(size(0) for size in runs.sizes.values()),
        *(value(0) for value in runs.values),
    ]
    seen = window(wiring, f"{stem} window", lanes, reach + 1)

    def count(last: int) -> Linear:
        """Of the digits in so many tokens before this one."""
        return total(
            size * own[size] for own in seen[1 : last + 1] for size in range(1, runs.group + 1)
        )

    rough, bank = wiring.several(f"{stem} rough", length, DIGIT), wiring.gates(f"align {stem}")
    complete, nearly = wiring.channel(f"{stem} complete"), wiring.channel(f"{stem} nearly")
    for back in range(1, reach + 1):
        for place, index in product(range(length), range(runs.group)):
            passed = place - index
            if 0 <= passed <= (back - 1) * runs.group and back - 1 <= passed + MAX_SEPARATORS:
                bank.equal(
                    count(back - 1), passed, rough[place], seen[back][1 + runs.group + index]
                )
        broken = 1 - ends + total(1 - own[0] for own in seen[1 : back + 1]) + seen[back + 1][0]
        if back * runs.group >= length:
            bank.equal(count(back), length, complete, veto=_MUTE * broken)
        if length >= UNMISTAKABLE and back * runs.group >= length - _NEARLY:
            bank.above(count(back), length - _NEARLY - 1, nearly, _MUTE * broken)
    digits, bank = wiring.like(f"{stem} digit", rough), wiring.gates(f"keep {stem}")
    bank.when([complete], flag := wiring.channel(stem))
    for source, target in zip(rough, digits, strict=True):
        bank.staircase(source, 0, [target * n for n in range(10)], veto=16 * (1 - complete))
    return Found(flag, digits, goes_on=goes_on, nearly=nearly)
