"""The phrases of an `enum`, of a boolean, and of a string that names a unit."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from graftfront.tools.labels import spoken
from graftfront.tools.measures import dimension_of, stated_unit
from graftfront.tools.purposes import Purpose, first_sentence
from graftfront.tools.schemas import Parameter, Unreadable
from graftlang import english, units
from graftlang.english import is_common, words_of

MAX_OPTIONS, _MAX_LENGTH, _MAX_LABELS = 32, 40, 12
_SWITCHES = {"on", "enabled", "enable", "active", "state", "power"}
_ORIGINS, _GOALS = {"from", "source", "base", "origin", "input"}, {"to", "target", "output"}


def with_currencies(parameter: Parameter) -> Parameter:
    """A string for a currency's code takes the common ones."""
    schema = parameter.schema
    if parameter.type != "string" or "enum" in schema or "currency" not in words_of(parameter.key):
        return parameter
    return replace(parameter, schema=schema | {"enum": sorted(english.listed("currencies"))})


def options_of(
    parameter: Parameter, siblings: Sequence[Parameter], purpose: Purpose
) -> dict[str, Any]:
    """Of an `enum` of strings."""
    options = [*dict.fromkeys(parameter.schema["enum"])]
    if not 0 < len(options) <= MAX_OPTIONS:
        cause = f"its `enum` has {len(options)} values, and the limit is 1 to {MAX_OPTIONS}"
        raise Unreadable(cause, "list fewer, or make it a string with no `enum`")
    names = [spoken(option) if "_" in option else " ".join(option.split()) for option in options]
    for option, name in zip(options, names, strict=True):
        is_word = re.search(r"[^\W\d_]", name) and option.isprintable() and "{" not in option
        if not is_word or len(name) > _MAX_LENGTH or option in ("true", "false"):
            fix = f"use words of up to {_MAX_LENGTH} characters, or a number or a boolean"
            raise Unreadable(f"its option {option[:_MAX_LENGTH]!r} is no word to look for", fix)
    others = (own.schema.get("enum", ()) for own in siblings if own is not parameter)
    taken = {spoken(str(option)) for own in others for option in own}
    label, used = spoken(parameter.key), {name.lower() for name in names} | taken
    choices, lower = {}, [name.lower() for name in names]
    is_thing = english.names_sort(parameter.key, purpose.named)
    for option, name in zip(options, names, strict=True):
        phrases = [*dict.fromkeys(_phrases(name, label, purpose, lower, is_thing))]
        phrases = _beside(name, label) if spoken(name) in taken else phrases
        choices[option] = [x for x in phrases if x == name or x.lower() not in used]
        used.update(map(str.lower, phrases))
    is_plain = all(name in own for name, own in zip(names, choices.values(), strict=True))
    parts = " ".join(name for name in names if " " in name)  # "fraud", of "suspected fraud"
    labels = [label] * (not is_plain) + _allusions(parts, parameter, siblings, purpose)
    labels = [text for text in dict.fromkeys(labels) if text == label or text not in used]
    return {"choices": choices} | ({"labels": labels[:_MAX_LABELS]} if labels else {})


def truths_of(
    parameter: Parameter, siblings: Sequence[Parameter], purpose: Purpose
) -> dict[str, Any]:
    words = words_of(parameter.key)
    if _SWITCHES.issuperset(words[words[:1] in (["is"], ["turn"]) :]):
        sides = (english.related("options", [side]) for side in ("on", "off"))
        return {"choices": dict(zip(("true", "false"), sides, strict=True))}
    name = " ".join(words[words[0] in ("is", "has", "use", "with", "include") :] or words)
    name = spoken(parameter.key) if is_common(name) else name
    denials = [f"{word} {name}" for word in ("no", "not", "without")]
    truths = [*dict.fromkeys([name, spoken(parameter.key), *english.related("options", [name])])]
    if words[1:] and words[0] in english.listed("avoiding"):
        leads = [words[0], english.participle(words[0], "ing"), "no", "without"]
        truths = [*dict.fromkeys(" ".join([lead, *words[1:]]) for lead in leads)]
        denials = [" ".join([lead, *words[1:]]) for lead in ("with", "allow", "include")]
    said = f"{parameter.key} {first_sentence(parameter.description)}"
    labels = [word for word in _allusions(said, parameter, siblings, purpose) if word not in truths]
    entry: dict[str, Any] = {"choices": {"true": truths, "false": denials}}
    return entry | ({"labels": labels[:_MAX_LABELS]} if labels else {})


def _allusions(
    text: str, parameter: Parameter, siblings: Sequence[Parameter], purpose: Purpose
) -> list[str]:
    """Its words that only this optional parameter has. A turn that has one is asked for it."""
    others = (f"{x.key} {x.description} {x.schema.get('enum')}" for x in siblings if x != parameter)
    verbs = english.related("verbs", [*purpose.verbs, "add", "get"])
    taken = {*map(english.singular, (*words_of(" ".join(others)), *purpose.words, *verbs))}
    stems = (x for x in map(english.singular, words_of(text)) if x not in taken and x.isalpha())
    own = [x for x in stems if x[3:] and (not is_common(x) or x in english.listed("particles"))]
    forms = [form for x in own for form in _forms(x) * (not parameter.is_required)]
    return [*dict.fromkeys(forms)]


def _forms(word: str) -> list[str]:
    inflected = [english.plural(word), *(english.participle(word, end) for end in ("ed", "ing"))]
    return [word] if word.endswith(("ed", "ing")) else [word, *inflected]


def unit_names(parameter: Parameter, siblings: Sequence[Parameter]) -> dict[str, Any]:
    """If a string is the unit of the tool's numbers, it is the word that they have, as written."""
    numbers = [own for own in siblings if own.type in ("number", "integer")]
    dimensions = {dimension_of(own) for own in numbers if not stated_unit(own)} - {""}
    if words_of(parameter.key)[-1:] not in (["unit"], ["units"]) or len(dimensions) != 1:
        return {}
    rows = (own for heads, own in english.rows("units") if dimensions == {*heads})
    names = [text.split()[0] for own in rows for text in own]
    long = [x for unit in names for x in units.KNOWN.get(unit, ()) if x[4:] and x.endswith("s")]
    texts = [x for x in (*names, *long, *["feet"] * ("ft" in names)) if x != units.WORDLIKE]
    return {"choices": {text: [text] for text in texts[:MAX_OPTIONS]}}


def verbs_among(entry: Mapping[str, Any], purpose: Purpose) -> bool:
    """Whether its options are what the tool does, as "open" and "close" are."""
    return all(own[0] in purpose.verbs for own in entry["choices"].values())


def _phrases(
    name: str, label: str, purpose: Purpose, options: Sequence[str], is_thing: bool
) -> list[str]:
    word = name.lower()
    like = english.related(
        "options", [word, *(f"{english.singular(x)} {word}" for x in purpose.named)]
    )
    is_everyday = is_common(word) and word not in english.listed("particles")
    if word in english.listed("shifty"):
        others = [text for text in like if text != word]
        return [f"{name} {label}", *(f"{lead} {name}" for lead in ("the", "to", "on")), *others]
    if len(word) == 1 or is_everyday:
        return [f"{label} {name}"]
    forms = [english.participle(word, x) for x in ("ed", "ing")] * english.are_verbs(options)
    if found := re.fullmatch(r"(\w+ed) (\w+)", word):  # "changed my mind"
        forms += [f"{found[1]} {article} {found[2]}" for article in ("my", "the")]
    one = english.singular(word)
    forms += [one] * (one != word and not is_common(one) and not english.is_verb(one))
    forms += [english.plural(word)] * (one == word and (is_thing or word[3:].endswith("day")))
    if all(units.unit_of(option) in units.KNOWN for option in options):
        forms += [text for text in units.KNOWN[units.unit_of(word)] if text[2:] and text.isalpha()]
    return [name, *like, *forms]


def _beside(name: str, label: str) -> list[str]:
    """Two parameters have this option, so the word before it tells which is meant: "USD to EUR"."""
    words = {*label.split()}
    if words & _ORIGINS:
        return [name]
    leads = ["to", "into", "in"] if words & _GOALS else [label]
    articles = ["", *["my ", "the "] * (bool(words & _GOALS) and not name.isupper())]
    return [f"{lead} {article}{name}" for article in articles for lead in leads]
