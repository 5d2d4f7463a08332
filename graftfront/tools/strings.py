"""How a string with no `enum` is found in a turn: by its pattern, or after a label."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from graftcore.programs import EMAIL, NAME
from graftfront.tools.labels import head_of, spoken
from graftfront.tools.purposes import Purpose
from graftfront.tools.schemas import Parameter, Unreadable
from graftlang import english, patterns
from graftlang.english import words_of

_HEX = "[0-9a-fA-F]"
_FORMATS = {
    "email": EMAIL,
    "uri": r"https?://\S+",
    "url": r"https?://\S+",
    "uuid": "-".join([f"{_HEX}+"] * 5),  # with its counts it would take too many neurons
    "ipv4": r"\.".join(["[0-9]{1,3}"] * 4),
}
_CODE = "[A-Za-z0-9_-]*[0-9][A-Za-z0-9_-]*"  # any word with a digit
_LONG_CODE = _CODE.replace("*", "+")  # with no label, the 3 of "3 days ago" must not be one
_LOGIN = "[A-Za-z0-9][A-Za-z0-9._@-]+"
_CLOCK = "[0-2][0-9]:[0-5][0-9]"
_SAYING = (
    "saying",
    "that says",
    "and say",
    "to say",
    "* that",
    "* know",
    "tell him",
    "tell her",
    "*:",
)
_SENDING = "text", "message", "tell", "send", "let", "shoot", "drop", "ping", "SMS"
_PUTTING = "put", "stick", "pop", "throw", "include"
_ADDING = (
    "add {} to",
    "add {} onto",
    "add {} on",
    "adding {} to",
    *(f"{verb} {{}} on" for verb in _PUTTING),
)


def string_of(
    parameter: Parameter, siblings: Sequence[Parameter], purpose: Purpose
) -> dict[str, Any]:
    schema, words, label = parameter.schema, words_of(parameter.key), spoken(parameter.key)
    form = str(
        schema.get("format") or next((w for w in words[-1:] if w in (*_FORMATS, "date")), "")
    )
    if form == "date":
        return {"type": "date"}
    if pattern := schema.get("pattern"):
        return {"type": "text", "pattern": _checked(pattern)}
    if form in _FORMATS or "email address" in f"{label} {parameter.description.lower()}":
        return {"type": "text", "pattern": _FORMATS.get(form, EMAIL)}
    if form:
        fix = f"give it a `pattern`, or use one of date, {', '.join(_FORMATS)}"
        raise Unreadable(f"graft cannot read the format `{form[:40]}`", fix)
    if "HH:MM" in parameter.description and not re.search("YY|:SS|[AP]M", parameter.description):
        return {"type": "text", "pattern": _CLOCK}
    telling = [word for word in words if word != "name"] or words
    about = words_of(parameter.description) if words == ["name"] else head_of(parameter)[-1:]
    kinds = (
        english.kind_of("texts", some)
        for some in (about * (words == ["name"]), telling[::-1], about)
    )
    kind = next(filter(None, kinds), "")
    others = [own for own in siblings if own is not parameter]
    if kind == "code":
        return {"type": "text", **_code_of(parameter, others)}
    if kind == "login":
        labels = [label, "username", "login", "for user"]
        return {"type": "text", "pattern": _LOGIN, "labels": [*dict.fromkeys(labels)]}
    is_object = parameter.is_required and not any(
        own.is_required and own.type == "string" and "enum" not in own.schema for own in others
    )
    if is_object and purpose.does("play"):
        return {"type": "text", "pattern": NAME, "labels": ["play", "put on", "listen to"]}
    if kind in ("place", "person", "business"):
        return {"type": "text", "pattern": NAME, "labels": _before_name(kind, words, purpose)}
    return {"type": "text", "labels": _before_prose(kind, label, purpose, is_object)}


def prefix_of(parameter: Parameter) -> str:
    """The "INV" of a code whose description has an example such as INV-2041."""
    examples = f"{parameter.description} {parameter.schema.get('examples', '')}"
    prefixes = set(re.findall(r"\b([A-Z]{1,5})-?[0-9]{3,}\b", examples))
    return prefixes.pop() if _is_code(parameter) and len(prefixes) == 1 else ""


def _is_code(parameter: Parameter) -> bool:
    return english.kind_of("texts", words_of(parameter.key)[-1:]) == "code"


def _code_of(parameter: Parameter, others: Sequence[Parameter]) -> dict[str, Any]:
    """It needs a label if another parameter's value could be taken for it."""
    words, prefix = words_of(parameter.key), prefix_of(parameter)
    noun = " ".join(words[:-1])
    # A prefix that abbreviates the name is in every code. That of flight BA117 is not.
    if prefix and re.match(".*".join(prefix.lower()), noun):
        return {"pattern": "".join(f"[{c}{c.lower()}]" for c in prefix) + _CODE}
    has_twin = any(map(_is_code, others))
    if prefix and not has_twin:
        return {"pattern": f"[A-Za-z]{_CODE}"}
    if not (has_twin or any(own.type in ("number", "integer") for own in others)):
        return {"pattern": _LONG_CODE}
    labels = [spoken(parameter.key), noun, *[f"{noun} number", f"{noun} ID"] * bool(noun)]
    return {"pattern": _CODE, "labels": [*dict.fromkeys(filter(None, labels))]}


def _checked(pattern: Any) -> str:
    fix = "use only classes, literals and counts, as in ^[A-Z]-[0-9]{6}$"
    if not isinstance(pattern, str) or pattern.isalpha():
        raise Unreadable("its `pattern` is not one of classes and counts", fix)
    try:
        patterns.parse(pattern)
    except ValueError as error:
        raise Unreadable(f"graft cannot match its pattern: {error}", fix) from error
    return pattern


def _before_name(kind: str, words: list[str], purpose: Purpose) -> list[str]:
    if {"origin", "from", "departure", "source", "start", "sender"} & {*words}:
        return ["from"]
    if {"destination", "arrival", "end"} & {*words} or (kind == "place" and "to" in words):
        return ["to"]
    if kind == "place":
        return ["in", "for", *purpose.named[-1:]]
    if {"author", "artist", "singer", "director"} & {*words}:
        return ["by"]
    if "pay" in purpose.verbs:
        return ["to", "pay", "pay the", "pay my", "send"]
    if kind == "business":
        return ["at", "from", "with"]
    if english.listed("hosts").intersection(words) and not purpose.does("send"):
        return ["with", "to", "see", *["for", "of"] * purpose.asks]
    if purpose.does("send"):
        return ["to", "for", *_SENDING]
    if purpose.does("call") or purpose.does("email"):
        return [*dict.fromkeys(["to", *purpose.verbs])]
    own = [word for word in words[:1] if not english.is_common(word)]  # "for patient Ann Lee"
    asking = ["of", "find", "look up"] * purpose.asks
    return ["for", "name", "named", "called", "under", *own, *asking]


def _before_prose(kind: str, label: str, purpose: Purpose, is_object: bool) -> list[str]:
    """A text that runs from one of these hides all that follows, so each must be specific.

    `is_object` if it is the one free string that the tool needs.
    """
    if kind == "message" and (purpose.does("send") or purpose.does("email")):
        return [*_SAYING, f"a {label}:" if label in _SENDING else f"{label}:"]
    if kind == "message" and is_object and purpose.named:
        noun = purpose.named[-1]
        return [*dict.fromkeys([f"{noun} about", f"{noun}:", f"{label}:", "saying"])]
    if kind == "reason":
        return ["because of", "because", "due to", f"{label}:"]
    if kind == "title":
        return [f"{label}:", "called", "titled"]
    if kind == "query":
        return [f"{label}:", "search for"]
    if is_object and purpose.does("add"):
        return [*_ADDING, *(f"{word}:" for word in purpose.named[-1:])]
    if is_object and purpose.does("remove"):
        return ["remove {} from", "delete {} from"]
    return [*dict.fromkeys([f"{label}:", f"{english.singular(label)}:"])]
