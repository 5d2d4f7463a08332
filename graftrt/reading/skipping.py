"""Mark the reply "none" to a question about an optional input, which leaves that input out."""

from __future__ import annotations

from collections.abc import Sequence

from graftcore.linear import Linear, total
from graftcore.programs import Formula
from graftrt.reading.phrases import SKIPS, asked_name
from graftrt.text.lexer import WINDOW, Lexer
from graftrt.text.spelling import Pattern


def mark_skips(lexer: Lexer, programs: Sequence[Formula]) -> dict[int, Linear]:
    """For each slot that has such an input, a flag on the end of the turn."""
    vocabulary, flags, slots = lexer.vocabulary, dict[int, Linear](), dict[Pattern, set[int]]()
    asked = {
        (slot, asked_name(item))
        for program in programs
        for slot, item in enumerate(program.inputs)
        if item.is_optional and program.converses
    }
    for slot, name in sorted(asked):
        if slot not in flags:
            flags[slot] = lexer.wiring.channel(f"skips {slot}")
        question = vocabulary.encode(f" {name}") + vocabulary.between_turns
        for reply in vocabulary.encode_all([word + stop for word in SKIPS for stop in ("", ".")]):
            tokens = (*question, *reply, vocabulary.before_answer[0])[1 - WINDOW :]
            pattern = tuple(vocabulary.classes[token] for token in tokens)
            slots.setdefault(pattern, set()).add(slot)
    entries = {
        pattern: total(map(flags.__getitem__, sorted(own))) for pattern, own in slots.items()
    }
    lexer.recognise(entries, back=0, following=lambda _: [])
    return flags
