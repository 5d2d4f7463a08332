"""Check the `scope` of a source, and its `tests`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, cast

from graftcore.errors import GraftError
from graftcore.programs import HEDGE, QUESTION, Call, Input, Likeness, Scope
from graftfront.answers import Exchange
from graftfront.document import Document, Path
from graftfront.inputs import listed
from graftlang.phrases import normal_form, plain_form
from graftlang.trials import FAULTS, Step, Test

_KEYS = {  # of each kind: the one that it needs, and those that it may have
    "template": ("question", "unless", "positions"),
    "keywords": ("any", "all", "unless", "positions"),
    "examples": ("examples", "not", "strictness"),
    "otherwise": ("kind",),
}
_OUTCOMES = "expect", "host", "call", "confirm"
_OPENS = re.compile("I am|I'm|My name")


def read_scope(document: Document) -> tuple[Scope, Likeness | None]:
    if "scope" not in document.data:
        fix = "add `scope: {kind: keywords, any: [opening hours]}`"
        raise GraftError("the source lacks `scope`", document.key(), fix)
    scope = document.data["scope"]
    kind, keys = scope["kind"], _KEYS[scope["kind"]]
    for key in (key for key in scope if key not in (*keys, "kind")):
        fix = f"write `{keys[0]}`, or change `kind`" if keys[1:] else "remove it"
        raise GraftError(f"a `{kind}` scope has no `{key}`", document.key("scope", key), fix)
    for key in (key for key in ("not", "strictness") if key in document.data):
        raise GraftError(
            f"`{key}` stands here only beside `answers`", document.key(key), "move it to `scope`"
        )
    if "any" in scope and "all" in scope:
        fix = "make `any` one more list of `all`; for either of the two, write two sources"
        raise GraftError(
            "a scope has `any` or `all`, and not both", document.key("scope", "all"), fix
        )
    if keys[0] not in scope and "all" not in scope:
        fix = f"add `{keys[0]}: [opening hours]`"
        raise GraftError(f"a `{kind}` scope needs `{keys[0]}`", document.key("scope"), fix)
    is_fixed = not any(document.data.get(key) for key in ("inputs", "imports", "call"))
    if "hedge" in document.data and not (kind == "examples" and is_fixed):
        message = "only a fixed answer with an `examples` scope, or a sheet, is hedged"
        raise GraftError(message, document.key("hedge"), "remove `hedge`")
    if overrides(document) and not (kind in ("keywords", "template") and is_fixed):
        message = "`overrides` takes a fixed answer with a `keywords` scope"
        raise GraftError(message, document.key("overrides"), "rank it with --priority instead")
    if kind == "otherwise" and not is_fixed:
        fix = "give a call a scope of its own" if "call" in document.data else "remove the inputs"
        raise GraftError("`otherwise` takes a fixed answer", document.key("scope"), fix)
    if kind == "otherwise":
        return Scope(()), None
    if kind == "examples":
        return Scope(()), _likeness(document, ("scope",), (listed(scope["examples"]),))
    lists = [*map(listed, scope.get("all") or [scope[keys[0]]])]
    for phrase in (unless := listed(scope.get("unless", []))):
        if any(normal_form(phrase) in map(normal_form, phrases) for phrases in lists):
            raise GraftError(
                f"{phrase!r} both starts and stops the program", document.at("scope", "unless")
            )
    return Scope(lists[0], unless, kind == "template" and is_fixed, tuple(lists[1:])), None


def overrides(document: Document) -> bool:
    return bool(document.data.get("overrides", False))


def sheet_scope(document: Document, rows: Sequence[Exchange]) -> tuple[list[str], Likeness]:
    """Its answers, and their examples. All introductions teach the shortest with the most names."""
    groups: dict[str, list[str]] = {}
    for row in rows:
        groups.setdefault(row.answer, []).append(row.question)
    places = {answer: place for place, answer in enumerate(groups)}
    alike = dict.fromkeys(row.answer for row in rows if row.is_introduction)
    stand_ins: tuple[int, ...] = ()
    if len(alike) > 1:
        names = [set(re.findall(r"(?<=[a-z] )[A-Z]\w+", answer)) for answer in alike]
        usual = {
            name
            for some in names
            for name in some
            if 2 * sum(name in s for s in names) >= len(names)
        }
        best = min(
            alike, key=lambda a: (-sum(name in a for name in usual), not _OPENS.match(a), len(a))
        )
        stand_ins = tuple(places[best if answer in alike else answer] for answer in groups)
    return list(groups), _likeness(document, (), tuple(map(tuple, groups.values())), stand_ins)


def _likeness(
    document: Document,
    path: Path,
    examples: tuple[tuple[str, ...], ...],
    stand_ins: tuple[int, ...] = (),
) -> Likeness:
    entry = document.data["scope"] if path else document.data
    others, known = listed(entry.get("not", [])), {plain_form(e) for some in examples for e in some}
    for other in (other for other in others if plain_form(other) in known):
        raise GraftError(f"{other!r} is both an example and a `not`", document.at(*path, "not"))
    strictness = float(entry.get("strictness", Likeness.strictness))
    return Likeness(examples, others, strictness, stand_ins, _hedge(document))


def _hedge(document: Document) -> str:
    hedge = document.data.get("hedge", True)
    if (word := str(hedge).lower()) in ("true", "yes", "on", "false", "no", "off", "none"):
        return HEDGE * (word in ("true", "yes", "on"))
    if not str(hedge).strip() or re.search(r"\{\w*\}", hedge.replace(QUESTION, "")):
        message = f"a hedge is `false`, or a text whose only field is {QUESTION}, in single braces"
        raise GraftError(message, document.at("hedge"), f"write, say, hedge: '{HEDGE}'")
    return str(hedge) + " " * (not hedge[-1].isspace())


def read_tests(document: Document, inputs: Sequence[Input], call: Call | None = None) -> list[Test]:
    def step(entry: dict[str, Any], *path: str | int) -> Step:
        where, faults = (
            document.at(*path),
            {key: [*listed(entry[key])] for key in FAULTS if key in entry},
        )
        if (
            "ask" not in entry
            or "turns" in entry
            or sum(key in entry for key in _OUTCOMES) + bool(faults) != 1
        ):
            keys = (*_OUTCOMES[: None if call else 2], *FAULTS)
            fix = f"give it ask, and one of {', '.join(keys)}; or turns alone"
            raise GraftError("this test does not say what it asks and what must happen", where, fix)
        if "hedged" in entry and "expect" not in entry:
            raise GraftError("`hedged` stands only beside `expect`", document.key(*path, "hedged"))
        for key, names in faults.items():
            for name in set(names) - {item.name for item in inputs}:
                raise GraftError(f"`{name}` is not an input", document.at(*path, key))
        for name in (name for name in ("call", "confirm") if name in entry and not call):
            message = f"this program makes no call, so its tests have no `{name}`"
            raise GraftError(message, document.key(*path, name), "use `expect`")
        known = [argument.key for argument in call.arguments] if call else []
        for name in (name for name in entry.get("call", ()) if name not in known):
            fix = f"use {', '.join(known)}" if known else "write `call: {}`"
            where = document.key(*path, "call", name)
            raise GraftError(f"the call has no argument `{name}`", where, fix)
        wanted = {"expect": entry["expect"].rstrip("\n")} if "expect" in entry else {}
        return cast(Step, entry | faults | wanted | {"line": where.line})

    return [
        [step(turn, "tests", n, "turns", i) for i, turn in enumerate(test["turns"])]
        if set(test) == {"turns"}
        else [step(test, "tests", n)]
        for n, test in enumerate(document.data.get("tests", []))
    ]
