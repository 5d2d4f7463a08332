"""List a program's labels and hints as token patterns, each with its place beside a number."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from graftcore.programs import NUMERALS, Formula, Input, Kind, whole_inputs
from graftio.models.vocabulary import Vocabulary
from graftlang import units
from graftrt.grammar.lexicon import Roles, Use
from graftrt.grammar.syntax import phrases_with
from graftrt.reading.arguments import BOX, LONE, SPAN, shapes_of
from graftrt.text.lexer import MAX_SHORT
from graftrt.text.spelling import Pattern, label_patterns

# A prefix touches its number, and a pair's label has two numbers.
BEFORE, PREFIX, AFTER, FIRST, SECOND = range(5)
# With no word of their own, by the rules of calls.txt that find them.
SHAPES = dict(zip((LONE, *SPAN, *BOX), range(5, 11), strict=True))
PLACES = range(5 + len(SHAPES))
SKIPS = "none", "None", "skip", "Skip"  # a reply that leaves an optional input out
NOT_MINE = -1  # in place of a slot: to this program the phrase is something else


@dataclass(frozen=True)
class Phrase:
    place: int
    patterns: list[Pattern]
    use: Use
    is_weak: bool = False  # it counts only in a turn that has nothing better
    is_own: bool = False  # the source lists it
    joins: bool = True  # inputs that share it are one quantity; a mere unit does not show that


def question(item: Input) -> str:
    """How a program asks for an input. It ends in a label, so the reply reads as its value."""
    if item.kind is Kind.FLAG:
        return f" Yes or no: {item.labels[0]}?"
    lead = "Yes or no:" if is_boolean(item) else "What is the"
    return f" {lead} {asked_name(item)}"


def is_boolean(item: Input) -> bool:
    return sorted(name for name, _ in item.choices) == ["false", "true"]


def asked_name(item: Input) -> str:
    return f"{item.spoken_name.replace('_', ' ')}?"


def phrases_of(vocabulary: Vocabulary, program: Formula, facts: Roles) -> Iterator[Phrase]:
    for shape, slot in shapes_of(program, facts).items():
        yield Phrase(SHAPES[shape], [Pattern()], Use(program.name, slot), is_own=shape == LONE)
    for slot, item in enumerate(program.inputs):
        if item.kind in NUMERALS:
            for place, texts, is_weak, is_own in _texts(program, item):
                patterns = (
                    patterns_of(vocabulary, texts) if any(texts) else [Pattern()] * len(texts)
                )
                yield Phrase(place, patterns, Use(program.name, slot), is_weak, is_own)
            telling = patterns_of(vocabulary, _telling_units(program, item))
            yield Phrase(AFTER, telling, Use(program.name, slot), is_weak=True, joins=False)
            signs = [sign for sign in units.CURRENCIES if sign in _own_units(program, item)]
            signed = patterns_of(vocabulary, signs * bool(program.call))
            yield Phrase(PREFIX, signed, Use(program.name, slot), is_weak=True, joins=False)
            lookalikes = patterns_of(vocabulary, item.lookalikes)
            yield Phrase(BEFORE, lookalikes, Use(program.name, NOT_MINE))


def counts_rows(program: Formula, item: Input) -> bool:
    """Whether it says how many are wanted of a thing in a table."""
    return "{} x" in (*item.labels, *item.hints) and bool(whole_inputs(program.inputs, Kind.ROW))


def patterns_of(vocabulary: Vocabulary, texts: Iterable[str]) -> list[Pattern]:
    patterns = (pattern for text in texts for pattern in label_patterns(vocabulary, text))
    return [pattern for pattern in dict.fromkeys(patterns) if len(pattern) <= MAX_SHORT]


def _texts(program: Formula, item: Input) -> Iterator[tuple[int, list[str], bool, bool]]:
    """With whether they are weak, and whether they are the source's own."""
    for label in item.labels:
        text, is_unit = label.replace("{}", ""), label in item.unit_labels
        is_sign = is_unit and text.strip() in units.CURRENCIES and not label.startswith("{}")
        place = AFTER if label.startswith("{}") else PREFIX if is_sign else BEFORE
        yield place, [text], is_unit and place != BEFORE, True
    if program.converses:
        yield BEFORE, [asked_name(item)], False, False
    if counts_rows(program, item):
        yield AFTER, phrases_with("COUNTS"), False, False
        yield PREFIX, phrases_with("ORDERS"), True, False
    for text in item.synonyms:
        yield AFTER if text.startswith("{}") else BEFORE, [text.replace("{}", "")], False, False
    for text in item.hints:
        yield AFTER if text.startswith("{}") else PREFIX, [text.replace("{}", "")], True, False
    for text in item.pairs:
        label, _, place_text = text.rpartition(" ")
        yield FIRST if place_text == "{}/" else SECOND, [label], False, False


def _own_units(program: Formula, item: Input) -> set[str]:
    """Those that no other input of the program takes; or in a call, takes without converting."""
    own = units.accepted_units(item) or {}
    others = (units.accepted_units(other) or {} for other in program.inputs if other is not item)
    shared = {
        unit
        for theirs in others
        for unit, factor in theirs.items()
        if not (program.call and own.get(unit) == 1 != factor)
    }
    return own.keys() - shared - {units.BARE, units.UNLISTED}


def _telling_units(program: Formula, item: Input) -> list[str]:
    """The spellings of its own units. Those of a formula must be everyday measures."""
    own = _own_units(program, item)
    own &= own if program.call else units.MEASURES
    texts = [text for unit in sorted(own) for text in units.KNOWN.get(unit, ())]
    texts += [text for text, _ in item.units if units.unit_of(text) in own - units.KNOWN.keys()]
    return [text for text in texts if text != units.WORDLIKE]
