"""List a program's labels, hints and choices as token patterns, each with its role."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from graftcore.programs import WHOLES, Formula, Input, Kind, whole_inputs
from graftio.models.vocabulary import Vocabulary
from graftlang import units
from graftrt.reading.words import COUNTED_AS, ORDERS
from graftrt.text.lexer import MAX_SHORT
from graftrt.text.spelling import Pattern, label_patterns, tokenised

# Where a phrase stands to its number. A prefix touches it, and a pair's label has two numbers.
ROLES = BEFORE, PREFIX, AFTER, FIRST, SECOND, CHOICE = range(6)
NOT_MINE = -1  # in place of a slot: to this program the phrase is something else
_ASKS = " What is the"
_ANSWERS_NO = (
    *(": no", ": false", ": none", "? no", " - no", " = no", " | no", '": false'),
    *(" not needed", " not required", " is not", " isn't"),
)


class Use(NamedTuple):
    program: str
    slot: int
    choice: int = -1


@dataclass(frozen=True)
class Phrase:
    role: int
    patterns: list[Pattern]
    use: Use
    is_weak: bool = False  # it counts only in a turn that has nothing better
    is_own: bool = False  # the source lists it


def question(item: Input) -> str:
    """How a program asks for an input. The reply is read as if it followed the input's label."""
    return f"{_ASKS} {item.spoken_name.replace('_', ' ')}?"


def phrases_of(vocabulary: Vocabulary, program: Formula) -> Iterator[Phrase]:
    for slot, item in enumerate(program.inputs):
        if item.kind in WHOLES:
            continue
        use = Use(program.name, slot)
        for label in item.labels:
            word, is_bare = label.replace("{}", "").strip(), label in item.unit_labels
            is_sign = is_bare and word in units.CURRENCIES and not label.startswith("{}")
            role = AFTER if label.startswith("{}") else PREFIX if is_sign else BEFORE
            patterns = _patterns(vocabulary, label.replace("{}", ""), role)
            yield Phrase(role, patterns, use, is_bare and role != BEFORE, is_own=True)
        yield from _choices(vocabulary, item, use)
        if program.converses:
            yield from _replies(vocabulary, item, use)
        if counts_rows(program, item):
            yield Phrase(AFTER, patterns_of(vocabulary, COUNTED_AS), use)
            for text in ORDERS:
                yield Phrase(PREFIX, _patterns(vocabulary, text, PREFIX), use, is_weak=True)
        yield from _inherited(vocabulary, item, use)


def counts_rows(program: Formula, item: Input) -> bool:
    """Whether it says how many are wanted of a thing in a table."""
    return "{} x" in (*item.labels, *item.hints) and bool(whole_inputs(program.inputs, Kind.ROW))


def _choices(vocabulary: Vocabulary, item: Input, use: Use) -> Iterator[Phrase]:
    """A mere mention is weak, since "no" may come after it."""
    for index, (_, texts) in enumerate(item.choices):
        own = use._replace(choice=index)
        yield Phrase(CHOICE, patterns_of(vocabulary, texts), own, is_weak=True, is_own=True)
        if len(item.choices) == 2 and item.default == 1 - index:
            denied = [text + no for text in texts if text.isalpha() for no in _ANSWERS_NO]
            yield Phrase(CHOICE, patterns_of(vocabulary, denied), use._replace(choice=1 - index))


def asked_for(vocabulary: Vocabulary, item: Input) -> Pattern:
    """The end of that question, and the start of the user's next turn."""
    tokens = (*vocabulary.encode(question(item).removeprefix(_ASKS)), *vocabulary.between_turns)
    return tuple(vocabulary.classes[token] for token in tokens)[2 - MAX_SHORT :]


def _replies(vocabulary: Vocabulary, item: Input, use: Use) -> Iterator[Phrase]:
    asked = asked_for(vocabulary, item)
    if not item.choices:
        openings = [(), *tokenised(vocabulary, ["it", "It", "I", "he", "He", "she", "She"])]
        yield Phrase(BEFORE, [asked + opening for opening in openings], use)
    for index, (option, _) in enumerate(item.choices):
        replies = tokenised(vocabulary, [option, option.capitalize()])
        yield Phrase(CHOICE, [asked + reply for reply in replies], use._replace(choice=index))


def _inherited(vocabulary: Vocabulary, item: Input, use: Use) -> Iterator[Phrase]:
    for text in item.synonyms:
        role = AFTER if text.startswith("{}") else BEFORE
        yield Phrase(role, _patterns(vocabulary, text.replace("{}", ""), role), use)
    for text in item.hints:
        role = AFTER if text.startswith("{}") else PREFIX
        yield Phrase(role, _patterns(vocabulary, text.replace("{}", ""), role), use, is_weak=True)
    yield Phrase(BEFORE, patterns_of(vocabulary, item.lookalikes), use._replace(slot=NOT_MINE))
    for text in item.pairs:
        label, _, place = text.rpartition(" ")
        patterns = patterns_of(vocabulary, [label]) if label else [Pattern()]
        yield Phrase(FIRST if place == "{}/" else SECOND, patterns, use)
    for index, texts in enumerate(item.choice_synonyms):
        yield Phrase(
            CHOICE, patterns_of(vocabulary, texts), use._replace(choice=index), is_weak=True
        )


def _patterns(vocabulary: Vocabulary, text: str, role: int) -> list[Pattern]:
    patterns = label_patterns(vocabulary, text)
    if role != PREFIX:
        return patterns
    gaps = [(), (" ",), *[(",", " ")] * text.strip()[-1].isalpha()]
    return [pattern + gap for pattern in patterns for gap in gaps]


def patterns_of(vocabulary: Vocabulary, texts: Iterable[str]) -> list[Pattern]:
    patterns = (pattern for text in texts for pattern in label_patterns(vocabulary, text))
    return [pattern for pattern in dict.fromkeys(patterns) if len(pattern) <= MAX_SHORT]
