"""Compose requests to a tool, as the examples of its scope."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from graftcore.programs import NAME
from graftfront.tools.choices import verbs_among
from graftfront.tools.labels import AMOUNTS
from graftfront.tools.purposes import Purpose
from graftlang import english, units

Inputs = Mapping[str, Mapping[str, Any]]  # as a source has them
_MAX_NOUNS, _ROUNDS = 20, 6
_PLACES, _PEOPLE = ("Oslo", "Lima", "Perth"), ("Ann", "Ravi", "Lena")


def examples_of(
    purpose: Purpose, inputs: Inputs, others: Iterable[Purpose], prefixes: Iterable[str]
) -> list[str]:
    """Every uncommon word in them is a keyword of the tool, so they hold no idle ones.

    `prefixes` are those of its codes: in "cancel INV-2041", nothing else names the invoice.
    """
    named = " ".join(purpose.named)
    texts = [f"{verb} {purpose.rest}" for verb in purpose.verbs]
    texts += [f"{purpose.verbs[0]} {named}"] * bool(named)
    if purpose.asks:
        texts += [f"what is {purpose.rest}?", *[f"what's the {named}?"] * bool(named)]
    numbers = [entry["labels"][0] for entry in inputs.values() if "range" in entry]
    numbers = [label for label in numbers if label not in AMOUNTS]
    own = (
        [word for word in purpose.named if not english.is_common(word)]
        or [*purpose.named]
        or purpose.words[:1]
    )
    # A word that another tool is named for is not also one for what this one merely mentions.
    theirs = {word for other in others for word in _names(other)} - {*_names(purpose)}
    like = [word for word in english.related("things", purpose.words) if word not in theirs]
    nouns = [*dict.fromkeys([" ".join(own), *prefixes, *like, *numbers * (not purpose.asks)])]
    nouns = [noun for noun in nouns if units.unit_of(noun) not in units.KNOWN][:_MAX_NOUNS] or [""]
    for turn in range(max(_ROUNDS, len(nouns))):
        texts.append(_request(purpose, inputs, nouns[turn % len(nouns)], turn))
    texts = [" ".join(text.split()) for text in texts]
    return [*dict.fromkeys(text[0].upper() + text[1:] for text in texts)]


def _names(purpose: Purpose) -> list[str]:
    return [*purpose.named, *english.related("things", purpose.named)]


def _request(purpose: Purpose, inputs: Inputs, noun: str, turn: int) -> str:
    verbs = [*filter(english.is_common, english.related("verbs", purpose.verbs))]
    if not purpose.asks and all(entry.get("optional") for entry in inputs.values()):
        verbs = [verb for verb in verbs if verb not in english.listed("vague")]
    verb, before, after = _nth([*purpose.verbs, *verbs[:2]], turn), list[str](), list[str]()
    for entry in inputs.values():
        if "choices" in entry and not entry.get("optional"):
            phrase = _nth([*entry["choices"].values()], turn)[0]
            if verbs_among(entry, purpose):
                verb = phrase
            else:
                is_after = phrase in english.listed("particles")
                (after if is_after else before).append(phrase.removesuffix(f" {noun}"))
        elif not entry.get("optional"):
            after += _values(entry, purpose, turn, len(inputs))
    if noun in english.listed("deeds"):  # "navigate to Oslo"
        return " ".join([noun, *before, *after])
    first, word, rest = " ".join([*before, noun, *after]).partition(" with ")
    thing = (first + word + rest.replace(" with ", " and ")).strip()
    if purpose.asks and noun not in " ".join(purpose.named):  # it may be no noun: "sunny", "far"
        return f"{thing}?"
    return f"{'can you ' * (turn % 3 == 2)}{verb} the {thing}"


def _values(entry: Mapping[str, Any], purpose: Purpose, turn: int, count: int) -> Iterator[str]:
    if entry.get("pattern") == NAME:
        lead = entry["labels"][0]
        yield f"{lead} {_nth(_PLACES if lead == 'in' else _PEOPLE, turn)}"
    elif "range" in entry:
        low, high = entry["range"]
        number = min(max(5 * (turn + 1 + count), low), high)
        unit = next((x for x in entry.get("units", ()) if x in units.KNOWN), "") * (turn % 2)
        labels = [label for label in entry["labels"] if "{}" not in label]
        lead = f"with {labels[0]}" if purpose.asks and labels else _nth(("to", "for", "at"), turn)
        yield f"{lead} {number:g} {unit}"


def _nth(options: Sequence[Any], turn: int) -> Any:
    return options[turn % len(options)]
