"""Give each date, string of digits or name to one input of a program, by the label before it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from graftcore.linear import ZERO, Linear, total
from graftcore.programs import Formula, Input, Kind
from graftio.models.vocabulary import is_letter
from graftrt.codes import Tags
from graftrt.reading.lanes import Seen
from graftrt.reading.phrases import asked_for, patterns_of
from graftrt.reading.words import PLAIN
from graftrt.text.lexer import Lexer
from graftrt.text.spelling import Pattern
from graftrt.text.turns import Turns

UNMISTAKABLE = 9  # so many digits are not some other number
_NOBODY = -1


@dataclass(frozen=True)
class Found:
    """A value, on the token after it. All but the last three are zero elsewhere."""

    flag: Linear
    digits: list[Linear]  # lowest first
    words: Collection[str]  # that it may be made of, in lower case
    doubt: Linear = ZERO
    is_weak: Linear = ZERO  # it may turn out to be part of a longer one
    goes_on: Linear = ZERO  # on the next token, if the value was not yet over
    nearly: Linear = ZERO  # a count: something was meant as one, and cannot be read
    maybe: Linear = ZERO  # the same, but less sure


@dataclass(frozen=True)
class Sighting:
    """What a program makes of a value."""

    found: Found
    tags: list[Linear]
    is_weak: Linear  # it counts only in a turn that has nothing better
    wanted: dict[int, tuple[int, ...]]  # each slot's tags
    is_taken: Linear
    nearly: dict[int, Linear]  # by slot
    maybe: dict[int, Linear]


class Labels:
    """A label lasts over plain words and values. Another word may say what a value is instead."""

    def __init__(
        self,
        lexer: Lexer,
        turns: Turns,
        program: Formula,
        inputs: Mapping[int, Input],
        words: Collection[str],
    ) -> None:
        self._lexer, self._stem = lexer, f"{program.name}'s"
        wiring, vocabulary, stem = lexer.wiring, lexer.vocabulary, self._stem
        phrase, telling, boundary, strange, key = wiring.several(f"{stem} event", 5)
        own = dict(zip(inputs, wiring.several(f"{stem} label", len(inputs)), strict=True))
        writes: dict[Pattern, Linear] = dict.fromkeys(
            patterns_of(vocabulary, program.scope.phrases), phrase
        )
        for slot, item in inputs.items():
            for label in item.labels:
                write = phrase + own[slot] + telling * (label.casefold() not in PLAIN)
                writes |= dict.fromkeys(patterns_of(vocabulary, [label]), write)
            writes[asked_for(vocabulary, item)] = phrase + own[slot] + telling
        lexer.recognise(dict.fromkeys(turns.headers, phrase) | writes)

        def is_strange(text: str) -> bool:
            word = text.strip().casefold()
            is_known = word in words or (word in PLAIN and word not in ("today", "now"))
            return not is_known and any(map(is_letter, word))

        def leads_on(text: str) -> bool:
            return text == " " or text[0].isdigit() or text.strip().casefold() in words

        odd = lexer.feature(f"{stem} strange word", is_strange)
        mark = lexer.feature("clause mark", lambda text: any(m in text for m in ".,;?!\n"))
        lexer.bank.when([mark(1), 1 - lexer.feature(f"{stem} value", leads_on)(0)], boundary)
        bank = wiring.gates(f"{stem} events")
        bank.any(phrase + boundary + odd(1), key)
        bank.when([odd(1), 1 - phrase], strange)
        seen = Seen(wiring, f"{stem} open label", key, [*own.values(), strange, telling])
        self._own = {slot: seen[flag] for slot, flag in own.items()}
        self._strange, self._telling = seen[strange], seen[telling]

    def bind(self, found: Found, inputs: Mapping[int, Input]) -> Sighting:
        """A value with no label goes to the first of the inputs that it could be."""
        wiring, (first, item), digit = (
            self._lexer.wiring,
            next(iter(inputs.items())),
            self._lexer.digit(0),
        )
        stem, code = f"{self._stem} value {first}", Tags([_NOBODY, *inputs])
        tags, bank = wiring.several(f"{stem} tag", code.width), wiring.gates(f"bind {stem}")
        is_taken, is_weak = wiring.several(f"{stem} is", 2)
        nobodys = code.write(_NOBODY, tags)
        bank.when([found.flag], nobodys)
        nearly, maybe = {}, {}
        for slot in inputs:
            label, write = self._own[slot], code.write(slot, tags) - nobodys + is_taken
            bank.when([found.flag, label], write)
            bank.when([found.flag, label, found.is_weak], is_weak)
            nearly[slot], maybe[slot] = wiring.several(f"{stem} hint {slot}", 2)
            bank.when([label, digit, self._telling], nearly[slot])
            bank.when([label, digit], maybe[slot])
        is_plain = item.kind is Kind.ROW or (
            item.kind is Kind.DIGITS and item.length >= UNMISTAKABLE
        )
        is_lenient = len(inputs) == 1 and (is_plain or not item.is_labelled)
        rivals = total(self._own.values()) if not is_lenient else self._own[first]
        unlabelled = [found.flag, 1 - rivals - self._strange * (not is_lenient)]
        bank.when(unlabelled, code.write(first, tags) - nobodys + is_taken)
        # With no label of its own, a name that holds another still beats that one.
        bank.when([*unlabelled, *[found.is_weak] * bool(found.is_weak)], is_weak)
        nearly[first], maybe[first] = nearly[first] + found.nearly, maybe[first] + found.maybe
        return Sighting(
            found, tags, is_weak, {s: code.bits[s] for s in inputs}, is_taken, nearly, maybe
        )
