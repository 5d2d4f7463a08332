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

MAX_OPTIONS, _MAX_LENGTH, _MAX_OWN_WORDS = 32, 40, 3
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
    choices = {}
    for option, name in zip(options, names, strict=True):
        phrases = _beside(name, label) if spoken(name) in taken else _phrases(name, label, purpose)
        choices[option] = [x for x in phrases if x == name or x.lower() not in used]
        used.update(map(str.lower, phrases))
    is_plain = all(name in own for name, own in zip(names, choices.values(), strict=True))
    return {"choices": choices} | ({} if is_plain else {"labels": [label]})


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
    labels = [word for word in _own_words(parameter, siblings, purpose) if word not in truths]
    return {"choices": {"true": truths, "false": denials}} | ({"labels": labels} if labels else {})


def _own_words(parameter: Parameter, siblings: Sequence[Parameter], purpose: Purpose) -> list[str]:
    """Those of an optional parameter alone. A turn that has one may mean it, and so is asked."""
    others = " ".join(f"{x.key} {x.description}" for x in siblings if x is not parameter)
    taken = {*map(english.singular, (*words_of(others), *purpose.words))}
    words = words_of(f"{parameter.key} {first_sentence(parameter.description)}")
    stems = (x for x in dict.fromkeys(map(english.singular, words)) if x not in taken)
    own = [x for x in stems if x[3:] and x.isalpha() and not is_common(x)][:_MAX_OWN_WORDS]
    forms = (
        [x, english.plural(x), *(english.participle(x, end) for end in ("ed", "ing"))] for x in own
    )
    return [] if parameter.is_required else [form for some in forms for form in some]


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


def _phrases(name: str, label: str, purpose: Purpose) -> list[str]:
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
    forms = [english.participle(word, x) for x in ("ed", "ing")] * english.is_verb(word)
    if found := re.fullmatch(r"(\w+ed) (\w+)", word):  # "changed my mind"
        forms += [f"{found[1]} {article} {found[2]}" for article in ("my", "the")]
    one = english.singular(word)
    forms += [one] * (one != word and not is_common(one) and not english.is_verb(one))
    forms += [
        text for text in units.KNOWN.get(units.unit_of(word), ()) if text[2:] and text.isalpha()
    ]
    return [*dict.fromkeys([name, *like, *forms])]


def _beside(name: str, label: str) -> list[str]:
    """Two parameters have this option, so the word before it tells which is meant: "USD to EUR"."""
    words = {*label.split()}
    if words & _ORIGINS:
        return [name]
    return [f"{lead} {name}" for lead in (["to", "into", "in"] if words & _GOALS else [label])]
