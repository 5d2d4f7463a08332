"""The roles that a link's tools give to words, for the rules of calls.txt."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain

from graftcore.programs import Formula, Kind
from graftlang import english
from graftrt.grammar.lexicon import Roles
from graftrt.grammar.syntax import word_lists
from graftrt.reading import keywords
from graftrt.reading.arguments import calculates

Words = Iterator[tuple[str, list[str]]]


def keyword_role(program: str) -> str:
    return f"MEANS {program}"


def familiar_role(program: str) -> str:
    """Of a verb or a word of time that is in place in a request to this tool."""
    return f"SUITS {program}"


def opposite_role(program: str) -> str:
    return f"OPPOSES {program}"


def words_of_requests(programs: Sequence[Formula]) -> dict[str, Roles]:
    calls = [program for program in programs if program.call]
    found = {verb: {"COMMAND"} for row in english.rows("verbs") for verb in chain(*row)}
    for program in calls:
        own = _telling(program, calls)
        for word, roles in chain(_verbs(program, own), _subjects(program, own), _values(program)):
            found.setdefault(word, set()).update(roles)
    return {word: frozenset(roles) for word, roles in found.items()}


def can_cancel(program: Formula) -> bool:
    """Whether a turn that begins with "cancel", "remove" or the like may be meant for it."""
    roles = words_of_requests([program])
    verbs = (verb for own in word_lists() if "CANCELS" in own.roles for verb in own.phrases)
    return any("FAMILIAR" in roles.get(verb, ()) for verb in verbs)


def _telling(program: Formula, calls: Sequence[Formula]) -> list[str]:
    """Its keywords. Of the areas of two shapes, only the shape tells which is meant."""
    own = keywords.keywords_of(program)
    if not calculates(program):
        return own
    rivals = (other for other in calls if other is not program and calculates(other))
    shared = {english.singular(word) for other in rivals for word in keywords.keywords_of(other)}
    return [word for word in own if english.singular(word) not in shared] or own


def _verbs(program: Formula, own: Sequence[str]) -> Words:
    if not program.likeness:
        yield from ((phrase, ["COMMAND"]) for phrase in own)
    for verb in keywords.verbs_of(program):
        roles = ["COMMAND", familiar_role(program.name), "FAMILIAR"]
        roles += ["OPENS_TEXT"] * keywords.has_prose(program)
        roles += ["TAKES_TEXT"] * (verb in own and keywords.needs_text(program))
        yield from ((form, roles) for form in (verb, english.participle(verb, "ing")))
        if verb in own:
            yield f"un{verb}", ["UNDOES"]
    yield from ((word, [opposite_role(program.name)]) for word in keywords.opposites_of(program))


def _subjects(program: Formula, own: Sequence[str]) -> Words:
    means = keyword_role(program.name)
    roles = ["KEYWORD", means, familiar_role(program.name), "FAMILIAR"]
    for word in own:
        stem = english.singular(word)
        forms = [word, stem, english.plural(stem), english.participle(stem, "ing")]
        yield from ((form, roles) for form in forms[: 1 if " " in word else None])
    if program.likeness:
        yield from ((thing, ["THING"]) for thing in keywords.things_of(program))
        yield from ((x, ["LINKS"]) for x in keywords.subjects_of(program) if x not in own)
    if not calculates(program):
        yield from ((text, ["TELLS", means]) for text in keywords.measures_of(program))


def _values(program: Formula) -> Words:
    familiar = familiar_role(program.name)
    for item in program.inputs:
        for first, *rest in (text.split() for _, own in item.choices for text in own):
            if not rest or english.is_verb(first):
                yield first, [familiar, "FAMILIAR"]
        if english.are_verbs(names := [own[0] for _, own in item.choices if own]):
            yield from ((name, ["DEED"]) for name in english.related("options", names) + names)
        if item.kind is Kind.CHOICE and "_" not in item.name:
            yield item.name, ["LINKS"]  # "a thin crust pizza"
        if item.kind is Kind.DATE:
            yield from ((name, [familiar]) for own in item.names for name in own)
        if keywords.is_optional_name(item):
            yield from ((label, ["LEADS_NAME"]) for label in item.labels)
