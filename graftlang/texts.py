"""Inputs that are copied from the turn: texts to try, and how a prompt writes them.

Among the values of a program's inputs, a text is a whole number from which it is drawn. Zero
stands for its default.
"""

from __future__ import annotations

import json
import random

from graftcore.programs import EMAIL, NAME, QUOTED, Input
from graftlang import patterns

_NAMES = "Oslo", "Buenos Aires", "Zoë", "Priya Raman", "Kraków", "McAllister", "Ulaanbaatar"
_EMAILS = "jo@example.org", "ana.maria+news@mail.example.co.uk", "r_2d2@x-ray.example"
_TEXTS = (
    "fresh basil",
    "the folder C:\\temp\\maps",
    "Привет, мир",
    "你好 🌍",
    "{curly} & <b>bold</b>",
)
_WORDS = "amber basil cedar dusk ferry granite harbour ivy juniper kelp lantern naïve".split()
_DRAWS = 10**9


def hard_values(item: Input) -> list[int]:
    return list(range(1, 1 + (len(_listed(item)) or 3)))


def drawn(rng: random.Random) -> int:
    return rng.randrange(1, _DRAWS)


def shown(item: Input, value: int) -> str:
    rng, listed = random.Random(f"{item.name} {value}"), _listed(item)
    if not value:
        return item.default_text
    if value <= len(listed):
        return listed[value - 1]
    if not listed:
        return patterns.sample(item.pattern, rng)
    if item.pattern == EMAIL:
        return "{}.{}@{}.example".format(*rng.sample([w for w in _WORDS if w.isascii()], 3))
    return (
        rng.choice(_NAMES) if item.pattern == NAME else " ".join(rng.sample(_WORDS, value % 4 + 1))
    )


def entry(item: Input, value: int) -> str:
    """With its label, in a form that leaves no doubt where it begins and ends."""
    text = shown(item, value)
    text = f'"{text}"' if item.pattern in ("", NAME, QUOTED) else text
    label = min(item.labels, key=lambda label: (label.startswith("*"), "{}" in label))
    if label.startswith("*"):
        label = f"with Robin{label[1:]}"
    elif "{}" not in label:
        label = label.removesuffix(":") + ":"
    return label.replace("{}", text) if "{}" in label else f"{label} {text}"


def escaped(text: str) -> str:
    """As it stands in a string of JSON."""
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _listed(item: Input) -> tuple[str, ...]:
    return {NAME: _NAMES, EMAIL: _EMAILS, QUOTED: _TEXTS, "": _TEXTS}.get(item.pattern, ())
