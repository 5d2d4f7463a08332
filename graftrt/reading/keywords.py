"""The words by which a tool is asked for: its verbs, and keywords for what it is about."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from graftcore.programs import NAME, NUMERALS, QUOTED, Formula, Input, Kind
from graftlang import english, units
from graftrt.grammar.lexicon import Roles
from graftrt.reading.arguments import calculates

_QUOTED = re.compile(r'"[^"]*"|“[^”]*”|\S*\d\S*')
_LEAD_IN = re.compile(r"(?i)^(please|(can|could|would|will) you)\b[ ,]*")
_STATEMENT = re.compile(r"(?i)(I|we|it|there|the|my)\b(?!( need| want|'d like| would like))")


def keyword_role(program: str) -> str:
    return f"MEANS {program}"


def familiar_role(program: str) -> str:
    """Of a verb or a word of time that is in place in a request to this tool."""
    return f"SUITS {program}"


def words_of_requests(programs: Sequence[Formula]) -> dict[str, Roles]:
    found: dict[str, set[str]] = {}
    for word, roles in _words([program for program in programs if program.call]):
        found.setdefault(word, set()).update(roles)
    return {word: frozenset(roles) for word, roles in found.items()}


def has_prose(program: Formula) -> bool:
    return any(x.kind is Kind.TEXT and x.pattern in ("", QUOTED) for x in program.inputs)


def is_optional_name(item: Input) -> bool:
    return item.pattern == NAME and item.is_optional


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
    return [*dict.fromkeys([*own, *english.related("verbs", own)])]


def keywords_of(program: Formula) -> list[str]:
    """The uncommon words of its examples, but for its inputs' values and the names of its choices.

    If it takes a name and a text, as in "tell Ann that ...", those show enough beside any verb.
    """
    if not program.likeness:
        return [*program.scope.phrases]
    assert program.call
    values = [text for item in program.inputs for _, own in item.choices for text in own]
    values += [item.name for item in program.inputs if item.kind not in NUMERALS]
    own = {*english.words_of(program.call.name), *verbs_of(program), *_listed_options(program)}
    taken = {word for text in values for word in english.words_of(text)} - own
    words = []
    for said in map(_plain_words, _texts(program)):
        rest = [x for x in said if x not in taken and units.unit_of(x) not in units.KNOWN]
        words += [word for word in rest if not english.is_common(word)]
        if not {*map(english.singular, words)} & {*map(english.singular, said)}:
            # "What time is it?" has only common words.
            named = [word for word in rest if word in own and not english.is_verb(word)]
            words += named or sorted((word for word in rest[1:] if word[3:]), key=len)[-1:]
    is_addressed = has_prose(program) and any(item.pattern == NAME for item in program.inputs)
    sending = [verb for verb in english.related("verbs", ["send"]) if verb in verbs_of(program)]
    return [*dict.fromkeys([*words, *sending * is_addressed])]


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


def _measures(item: Input) -> list[str]:
    """In an order, each of these is as good as a keyword: "make it 20 degrees"."""
    own = sorted(units.MEASURES.intersection(units.accepted_units(item) or ()))
    texts = [text for unit in own for text in units.KNOWN[unit] if len(text) > 2 or "°" in text]
    return [*texts, *["degrees"] * any("°" in unit for unit in own)]


def _texts(program: Formula) -> Sequence[str]:
    return program.likeness.examples[0] if program.likeness else program.scope.phrases


def _words(calls: Sequence[Formula]) -> Iterator[tuple[str, list[str]]]:
    for heads, members in english.rows("verbs"):
        yield from ((verb, ["COMMAND"]) for verb in (*heads, *members))
    sums = [
        word for p in calls if calculates(p) for word in {*map(english.singular, keywords_of(p))}
    ]
    for program in calls:
        familiar, keywords = familiar_role(program.name), keywords_of(program)
        if calculates(program):  # of the areas of two shapes, only the shape tells which is meant
            keywords = [x for x in keywords if sums.count(english.singular(x)) == 1] or keywords
        if not program.likeness:
            yield from ((phrase, ["COMMAND"]) for phrase in keywords)
        means = ["KEYWORD", keyword_role(program.name), familiar, "FAMILIAR"]
        for verb in verbs_of(program):
            roles = ["COMMAND", familiar, "FAMILIAR", *["OPENS_TEXT"] * has_prose(program)]
            yield from ((form, roles) for form in (verb, english.participle(verb, "ing")))
        for word in keywords:
            stem = english.singular(word)
            forms = [word, stem, english.plural(stem), english.participle(stem, "ing")]
            yield from ((form, means) for form in forms[: 1 if " " in word else None])
        if not calculates(program):
            roles = ["TELLS", keyword_role(program.name)]
            yield from ((text, roles) for item in program.inputs for text in _measures(item))
        options = (text for item in program.inputs for _, own in item.choices for text in own)
        yield from ((text, [familiar, "FAMILIAR"]) for text in options if " " not in text)
        for item in filter(is_optional_name, program.inputs):
            yield from ((label, ["LEADS_NAME"]) for label in item.labels)
        for item in (item for item in program.inputs if item.kind is Kind.DATE):
            yield from ((name, [familiar]) for own in item.names for name in own)
