"""The words by which a tool is asked for: its verbs, and keywords for what it is about."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from graftcore.programs import NAME, NUMERALS, QUOTED, Formula, Input, Kind
from graftlang import english, units
from graftrt.reading.arguments import needs_nothing, takes_questions

_QUOTED = re.compile(r'"[^"]*"|“[^”]*”|\S*\d\S*')
_LEAD_IN = re.compile(r"(?i)^(please|(can|could|would|will) you)\b[ ,]*")
_STATEMENT = re.compile(r"(?i)(I|we|it|there|the|my)\b(?!( need| want|'d like| would like))")


def has_prose(program: Formula) -> bool:
    texts = (x for x in program.inputs if x.kind is Kind.TEXT and not x.is_optional)
    return any(item.pattern in ("", QUOTED) for item in texts)


def needs_text(program: Formula) -> bool:
    return any(x.kind is Kind.TEXT and x.default is None for x in program.inputs)


def is_optional_name(item: Input) -> bool:
    return item.pattern == NAME and item.is_optional


def takes_remarks(program: Formula, item: Input) -> bool:
    """Whether a statement beside a request may be meant for this optional input."""
    if not item.is_optional or takes_questions(program) or has_prose(program):
        return False
    return _is_note(item) or "true" in dict(item.choices)


def takes_loose_names(program: Formula, item: Input) -> bool:
    """Whether capitalised words that follow no label may be meant for this optional input."""
    is_free = item.kind is Kind.TEXT and item.is_optional and not item.pattern
    texts = (x for x in program.inputs if x.kind is Kind.TEXT and not x.is_optional)
    return is_free and not (_is_note(item) or any(x.pattern in ("", NAME, QUOTED) for x in texts))


def _is_note(item: Input) -> bool:
    is_free = item.kind is Kind.TEXT and not item.pattern
    return is_free and english.sort_of_text(item.name) in ("message", "reason")


def takes_statements(program: Formula) -> bool:
    """Whether one of its examples is no order and no question: "I'm cold"."""
    texts = program.likeness.examples[0] if program.likeness else ()
    return any(_STATEMENT.match(text) and not text.endswith("?") for text in texts)


def verbs_of(program: Formula) -> list[str]:
    """Those that its examples or phrases begin with, and their like."""
    texts = (_LEAD_IN.sub("", text) for text in _texts(program) if not text.endswith("?"))
    firsts = (word for text in texts for word in english.words_of(text)[:1])
    own = [word for word in firsts if english.is_verb(word) or not english.is_common(word)]
    if any(text.endswith("?") for text in _texts(program)) or not program.likeness:
        own.append("get")
    like = english.related("verbs", own)
    if program.likeness and needs_nothing(program) and not takes_questions(program):
        like = [verb for verb in like if verb not in english.listed("vague")]
    return [*dict.fromkeys([*own, *like])]


def keywords_of(program: Formula) -> list[str]:
    """A name and a text, as in "tell Ann that ...", show enough beside any verb of sending."""
    if not program.likeness:
        return [*program.scope.phrases]
    words = subjects_of(program)
    is_addressed = has_prose(program) and any(item.pattern == NAME for item in program.inputs)
    sending = [verb for verb in english.related("verbs", ["send"]) if verb in verbs_of(program)]
    words = _names_among(words, program) or words
    return [*dict.fromkeys([*words, *sending * is_addressed, *things_of(program)])]


def subjects_of(program: Formula) -> list[str]:
    """The uncommon words of its examples, but for its inputs' values and its choices' names."""
    assert program.call
    values = [text for item in program.inputs for _, own in item.choices for text in own]
    values += [item.name for item in program.inputs if item.kind not in NUMERALS]
    own = {*english.words_of(program.call.name), *verbs_of(program), *_listed_options(program)}
    taken = {word for text in values for word in english.words_of(text)} - own
    # The "hours" of `get_opening_hours` are no unit.
    nouns = own if all(item.kind not in NUMERALS for item in program.inputs) else ()
    words = []
    for said in map(_plain_words, _texts(program)):
        rest = [x for x in said if x not in taken]
        rest = [x for x in rest if x in nouns or units.unit_of(x) not in units.KNOWN]
        rest = rest[english.listed("fetching").issuperset(said[:1]) and rest[:1] == said[:1] :]
        words += [word for word in rest if not english.is_common(word)]
        if not {*map(english.singular, words)} & {*map(english.singular, said)}:
            # "What time is it?" has only common words.
            named = [word for word in rest if word in own and not english.is_verb(word)]
            words += named or sorted((word for word in rest[1:] if word[3:]), key=len)[-1:]
    return words


def shares_keyword(program: Formula, tools: Sequence[Formula]) -> bool:
    """With a tool that has other options, so that only those show which is meant."""

    def signs(tool: Formula) -> set[str]:
        return {*map(english.singular, keywords_of(tool)), *measures_of(tool)}

    def needed(tool: Formula) -> set[object]:
        return {item.choices for item in tool.inputs if item.default is None and item.choices}

    rivals = (x for x in tools if x is not program and not needed(program) & needed(x))
    return bool(needed(program)) and any(signs(program) & signs(x) for x in rivals)


def _names_among(words: Sequence[str], program: Formula) -> list[str]:
    """If it needs no input, one keyword calls it. So that must be of its name, or much the same."""
    assert program.call
    if not needs_nothing(program) or takes_statements(program):
        return []
    named = [word for word in english.words_of(program.call.name) if not english.is_verb(word)]
    stems = {*map(english.singular, [*named, *english.related("things", named)])}
    return [word for word in words if english.singular(word) in stems]


def opposites_of(program: Formula) -> list[str]:
    """The "off" of a tool that is named `turn_on_light`, and has no such option."""
    assert program.call
    named = english.words_of(program.call.name)
    options = [text for item in program.inputs for _, own in item.choices for text in own]
    return [word for word in english.related("opposites", named) if word not in (*named, *options)]


def things_of(program: Formula) -> Iterator[str]:
    """In "find a gas station", the option is what the tool is about."""
    assert program.call
    for item in (item for item in program.inputs if item.default is None):
        if english.names_sort(item.name, english.words_of(program.call.name) * ("_" in item.name)):
            yield from (text for _, own in item.choices for text in own)


def _listed_options(program: Formula) -> Iterator[str]:
    """In "bring towels, pillows or an iron", the options are what the tool is about."""
    for item in (item for item in program.inputs if item.default is None):
        options = {texts[0] for _, texts in item.choices}
        for text in _texts(program):
            if len(said := options.intersection(english.words_of(text))) > 1:
                yield from said


def _plain_words(text: str) -> list[str]:
    """Without the names, quotations and codes that stand for an input's values."""
    plain = re.sub(r"(?<=[a-z,] )[A-Z][a-z]+|['’]\w+", "", _QUOTED.sub("", text))
    return [word for word in english.words_of(plain) if len(word) > 1]


def measures_of(program: Formula) -> list[str]:
    """In an order, each of these is as good as a keyword: "make it 20 degrees"."""
    accepted = {unit for item in program.inputs for unit in units.accepted_units(item) or ()}
    own = sorted(accepted & {*units.MEASURES, *units.CURRENCIES})
    texts = [text for unit in own for text in units.KNOWN[unit] if text[2:] or not text.isalpha()]
    return [*texts, *["degrees"] * any("°" in unit for unit in own)]


def _texts(program: Formula) -> Sequence[str]:
    return program.likeness.examples[0] if program.likeness else program.scope.phrases
