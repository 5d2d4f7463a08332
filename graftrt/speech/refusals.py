"""What a program says when it has no result: each input's fault, and a question about the first."""

from __future__ import annotations

from collections.abc import Sequence

from graftcore.linear import TRUE, Linear, total
from graftcore.programs import NO_RESULT, NUMERALS, PROBLEMS, Formula, Input, Kind
from graftio.models.vocabulary import Vocabulary
from graftlang import english, units
from graftlang.patterns import is_clock
from graftrt.gathering.slots import AMBIGUOUS, FAULTS, MISSING, NO_UNIT, OUT_OF_RANGE
from graftrt.reading.phrases import SKIPS, asked_name, is_boolean, question
from graftrt.speech.emitter import Segment

TOO_LONG = f"{NO_RESULT} The message is too long."
UNCLEAR = f"{NO_RESULT} I did not follow that. Please give the value with its name and unit."
UNCLEAR_REQUEST = "I did not follow that. Please say the whole request again."
_MAX_LISTED = 8  # options, in a question
_EITHER = {AMBIGUOUS: AMBIGUOUS, MISSING: MISSING}
_FAULTS_OF: dict[Kind, dict[str, str]] = {  # with what a refusal calls each
    Kind.DATE: _EITHER | {OUT_OF_RANGE: OUT_OF_RANGE},
    Kind.DIGITS: _EITHER,
    Kind.EXPRESSION: _EITHER | {AMBIGUOUS: "Not understood"},
    Kind.FLAG: {AMBIGUOUS: AMBIGUOUS},
    Kind.ROW: _EITHER | {MISSING: "Missing or unknown"},
}


def refusal(
    vocabulary: Vocabulary,
    program: Formula,
    faults: Sequence[Sequence[Linear]],
    first: Sequence[Linear],
) -> tuple[list[Segment], int]:
    """With the tokens of those segments that exclude a longer one.

    Each input has a flag for each of `FAULTS`, and one in `first` if none before it has a fault.
    """

    def text(words: str, shown: Linear = TRUE) -> Segment:
        return Segment(vocabulary.encode(words), shown=shown)

    def spare(rivals: Sequence[Segment]) -> int:
        return sum(sorted(len(own.tokens) for own in rivals)[:-1])

    if program.refusal:
        names = []
        for item, flags, is_first in zip(program.inputs, faults, first, strict=False):
            names += [text(item.spoken_name, is_first)]
            names += [text(f", {item.spoken_name}", total(flags) - is_first)]
        before, found, after = program.refusal.partition(PROBLEMS)
        return [own for own in (text(before), *names * bool(found), text(after)) if own.tokens], 0
    if program.call and program.converses:
        questions = [
            text(_asking_for(x), own) for x, own in zip(program.inputs, first, strict=False)
        ]
        ranges = [
            text(f"{OUT_OF_RANGE}: {_name_of(item)}. ", flags[FAULTS.index(OUT_OF_RANGE)])
            for item, flags in zip(program.inputs, faults, strict=False)
            if item.kind in (*NUMERALS, Kind.DATE)
        ]
        return ranges + questions, spare(questions)
    segments, unsaid = [text(NO_RESULT)], 0
    for item, flags in zip(program.inputs, faults, strict=False):
        kinds = _reasons(item, dict(zip(FAULTS, flags, strict=True)))
        reasons = [text(f" {kind}:", flag) for kind, flag in kinds.items()]
        segments += [*reasons, text(f" {_name_of(item)}.", total(kinds.values()))]
        unsaid += spare(reasons)
    pairs = zip(program.inputs * program.converses, first, strict=False)
    questions = [text(question(item), is_first) for item, is_first in pairs]
    return segments + questions, unsaid + spare(questions)


def _asking_for(item: Input) -> str:
    is_plural = english.singular(item.spoken_name) != item.spoken_name
    way_out = f'Say "{SKIPS[0]}" to leave it out. ' * item.is_optional
    if is_boolean(item):
        return question(item).lstrip()
    if item.kind is Kind.INTEGER and is_plural and " of " not in asked_name(item):
        return f"{way_out}How many {asked_name(item)}"
    *others, last = [name.replace("_", " ") for name, _ in item.choices] or [""]
    listed = f"The options are {', '.join(others)} and {last}. " * (0 < len(others) < _MAX_LISTED)
    form = "Write it as HH:MM. " * (item.kind is Kind.TEXT and is_clock(item.pattern))
    return listed + form + way_out + question(item).lstrip()


def _reasons(item: Input, flags: dict[str, Linear]) -> dict[str, Linear]:
    """Only those that such an input can have."""
    if item.kind not in NUMERALS:
        return {word: flags[fault] for fault, word in _FAULTS_OF.get(item.kind, _EITHER).items()}
    needs_unit, listed = flags.pop(NO_UNIT), _units_of(item)
    return flags | ({f"{NO_UNIT} ({listed})": needs_unit} if listed else {})


def _units_of(item: Input) -> str:
    """Those that a bare number may be in, if it can be asked which."""
    *others, last = [*dict.fromkeys(filter(None, units.guesses(item).values()))] or [""]
    if others:
        return f"{', '.join(others)} or {last}"
    measures = units.MEASURES.intersection(units.accepted_units(item) or ())
    return last or min(measures) if measures else ""


def _name_of(item: Input) -> str:
    """With how to write it, where a refusal would puzzle without that."""
    forms = {
        Kind.INTEGER: " (a whole number)",
        Kind.DATE: " (YYYY-MM-DD)",
        Kind.EXPRESSION: " (two or three numbers of up to nine digits, with + - * /)",
        Kind.DIGITS: f" ({item.length} digits)",
    }
    return item.labels[0] if item.kind is Kind.FLAG else item.spoken_name + forms.get(item.kind, "")
