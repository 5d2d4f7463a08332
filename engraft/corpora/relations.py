"""The ways to ask for one kind of fact: from the built-in list, or from the user's own words."""

from __future__ import annotations

import re
import unicodedata
from dataclasses import dataclass
from functools import cache
from importlib import resources

from ruamel.yaml import YAML

SUBJECT = "{}"
_NAMED = re.compile(
    r"(?:(?:what|who|which) (?:is|was) )?(?:the (.+) of \{\}|\{\}'s (.+?))(?: is| was)?"
)
_VERB_PHRASE = re.compile(r"(is|was|are|has|had) .+|.+ (in|at|on|by|for|from|to|of|with|as|after)")


@dataclass(frozen=True)
class Relation:
    name: str
    names: tuple[str, ...] = ()  # noun phrases: "place of birth"
    clauses: tuple[str, ...] = ()  # unfinished sentences: "{} was born in"
    questions: tuple[str, ...] = ()
    also: str = ""
    number: bool = False  # its answers are numbers


def plain(wording: str) -> str:
    """What is left of a wording when case, spacing and its closing marks are ignored."""
    folded = unicodedata.normalize("NFKC", wording).casefold()
    return " ".join(folded.replace("’", "'").replace("_", " ").split()).rstrip("?. ")


@cache
def built_in() -> dict[str, Relation]:
    text = resources.files("engraft.corpora").joinpath("relations.yaml").read_text("utf-8")
    return {
        name: Relation(
            name,
            tuple(entry["names"].split(" | ")),
            tuple(entry["clauses"].split(" | ")),
            tuple(entry["questions"].split(" | ")),
            entry.get("also", "").replace(SUBJECT, re.escape(SUBJECT)),
            entry.get("number", False),
        )
        for name, entry in YAML(typ="safe").load(text).items()
    }


def recognise(wording: str, answer: str) -> Relation | None:
    """The built-in relation that a prompt, or a relation's name, stands for."""
    text = plain(wording)
    named = _NAMED.fullmatch(text)
    forms = [text, *(filter(None, named.groups()) if named else ())]
    if SUBJECT not in text:
        forms += [f"{SUBJECT} {verb}{text}" for verb in ("", "is ", "was ")]
    is_number = bool(re.search(r"\b\d{3,4}\b", answer)) or answer.isdigit()
    for form in forms:
        for relation in built_in().values():
            fits = form.replace(" ", "") in _wordings(relation) or re.fullmatch(relation.also, form)
            if fits and relation.number == is_number:
                return relation
    return None


def improvise(name: str) -> Relation:
    """A relation that is not built in has its name as its one wording."""
    if SUBJECT in name:
        return Relation(name)
    if _VERB_PHRASE.fullmatch(name):
        return Relation(name, clauses=(f"{SUBJECT} {name}",))
    return Relation(name, names=(name,))


@cache
def _wordings(relation: Relation) -> frozenset[str]:
    wordings = (relation.name, *relation.names, *relation.clauses, *relation.questions)
    return frozenset(plain(wording).replace(" ", "") for wording in wordings)  # "birth place" too
