"""The text inputs of a link, and the words that bear on them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib import resources

from graftcore.programs import MAX_TEXT_TOKENS, NAME, QUOTED, Formula, Input, Kind
from graftlang import english, patterns
from graftrt.grammar.lexicon import Use

CHUNK = 16  # tokens of a text that one key holds


@dataclass(frozen=True)
class Wanted:
    use: Use
    item: Input
    escapes: bool  # it is said in a string of JSON
    takes_any_quote: bool  # with no label

    @property
    def is_word(self) -> bool:
        return self.item.pattern not in ("", NAME, QUOTED)

    @property
    def is_prose(self) -> bool:
        return self.item.pattern in ("", QUOTED)

    @property
    def is_short(self) -> bool:
        """It is a name or a thing, where a message or a title may be any sentence."""
        is_free = english.sort_of_text(self.item.name) in ("message", "reason", "query", "title")
        return self.item.pattern == NAME or not (self.item.pattern or is_free)

    @property
    def most(self) -> int:
        """Tokens, as they are said."""
        characters = patterns.longest(self.item.pattern) if self.is_word else None
        is_short = self.item.pattern == NAME or (characters is not None and characters <= CHUNK)
        return CHUNK if is_short else MAX_TEXT_TOKENS


def texts_of(programs: Sequence[Formula]) -> list[Wanted]:
    found = []
    for program in programs:
        texts = {slot: x for slot, x in enumerate(program.inputs) if x.kind is Kind.TEXT}
        prose = [slot for slot, item in texts.items() if item.pattern in ("", QUOTED)]
        escaped = {field.copies for field in program.fields if field.escapes}
        found += [
            Wanted(Use(program.name, slot), item, slot in escaped, prose == [slot])
            for slot, item in texts.items()
        ]
    return found


@cache
def words(name: str) -> frozenset[str]:
    text = resources.files("graftrt.texts").joinpath("words.txt").read_text("utf-8")
    (line,) = re.findall(rf"(?m)^{name}: (.*(?:\n .*)*)", text)
    return frozenset(word.replace("_", " ") for word in line.split())
