"""Answers in Rasa's YAML: each intent's examples, and the response that it leads to."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeVar

from graftcore.errors import GraftError, Location
from graftfront.answers import entries
from graftfront.answers.entries import Entry, Notes
from graftfront.document import Document, parse_yaml
from graftio import files

MAX_BYTES = 2 * 2**20  # YAML is slow to parse
_ENTITY = re.compile(r"\[([^][]+)\](?:\([^()]*\)|\{[^{}]*\}|\[\s*\{[^][]*\])")
_SLOT = re.compile(r"(?<!\{)\{([\w.-]+)\}")
_NULLS = ("", "~", "null")
_Shape = TypeVar("_Shape", list[Any], dict[str, Any], str)
_Replies = dict[str, set[tuple[str, ...]]]  # for each intent, the runs of actions that follow it


def is_rasa(text: str) -> bool:
    """By its top keys, so that a file with a fault further down gets the right error."""
    keys = re.findall(r"""(?m)^( *)["']?(\w+)["']? *:""", text)
    top = {key.lower() for indent, key in keys if indent == keys[0][0]}
    return "graft" not in top and not top.isdisjoint(("nlu", "responses", "rules", "stories"))


def read_rasa(
    path: Path, defines: Mapping[str, str], read: list[Path], notes: Notes
) -> Iterator[Entry]:
    """The other files of its project that are read are added to `read`."""
    nlu = _document(path)
    if "nlu" not in nlu.data:
        fix = "name the file that has the examples, such as data/nlu.yml"
        raise GraftError("this file has no `nlu`, and so no questions", nlu.at(), fix)
    read += (others := _neighbours(path))
    project = [nlu, *map(_document, others)]
    homes = {name: d for d in reversed(project) for name in _get(d, dict, "responses")}
    if not homes:
        fix = "put them in this file, or in a domain.yml beside it or one folder up"
        raise GraftError("there are no `responses` for these intents", nlu.key("nlu"), fix)
    replies, unused = _replies(project, "stories") | _replies(project, "rules"), dict(homes)
    for n in range(len(_get(nlu, list, "nlu"))):
        where = nlu.at("nlu", n)
        if not (intent := _get(nlu, str, "nlu", n, "intent")):
            notes.add("this is no intent, and is left out", where)
        elif not (examples := list(_examples(nlu, n, notes))):
            notes.add(entries.NO_EXAMPLES, where)
        elif not (name := _response_to(intent, replies, where, notes)):
            continue
        elif name not in homes:
            notes.add(entries.NO_RESPONSE, where)
        else:
            unused.pop(name, None)
            if said := _text(homes[name], name, defines, notes):
                for place, example in examples:
                    question = _ENTITY.sub(r"\1", example)
                    yield Entry(question, said[1], place, "this intent", True, answer_where=said[0])
    for name, home in unused.items():
        notes.add("no intent gets this response, and it is left out", home.key("responses", name))


def _document(path: Path) -> Document:
    return parse_yaml(files.read_text(path, MAX_BYTES), str(path))


def _neighbours(path: Path) -> list[Path]:
    """As `rasa init` lays a project out. Only the nearest domain is its own."""

    def found(*stems: str) -> list[Path]:
        names = (f"{stem}{suffix}" for stem in stems for suffix in (".yml", ".yaml"))
        paths = (Path(os.path.normpath(path.parent / name)) for name in names)
        return [other for other in paths if os.path.isfile(other)]

    others = found("responses", "rules", "stories") + found("domain", "../domain")[:1]
    return [other for other in others if not other.samefile(path)]


def _get(document: Document, shape: type[_Shape], *path: str | int) -> _Shape:
    """The value there, which is empty if there is none."""
    value: Any = document.data
    if path[1:]:
        holder: Any = list if isinstance(path[-1], int) else dict
        value = _get(document, holder, *path[:-1])
    value = value.get(path[-1], "") if isinstance(value, dict) else value[path[-1]]
    if value in _NULLS:
        return shape()
    if not isinstance(value, shape):
        wanted = {list: "a list", dict: "a mapping of keys to values", str: "text"}[shape]
        fix = "put quotes round it" if shape is str else "check its dashes and indentation"
        raise GraftError(f"Rasa has {wanted} here", document.at(*path), fix)
    return value


def _examples(nlu: Document, n: int, notes: Notes) -> Iterator[tuple[Location, str]]:
    path = ("nlu", n, "examples")
    if isinstance(listed := nlu.data["nlu"][n].get("examples"), list):
        for i, example in enumerate(listed):
            inner = () if isinstance(example, str) else ("text",)
            yield nlu.at(*path, i), _get(nlu, str, *path, i, *inner)
        return
    start, lines = nlu.at(*path), _get(nlu, str, *path).split("\n")
    sign = start.text[start.column - 1 :][:1]
    if sign != "|" and " - " in lines[0]:
        raise GraftError("YAML joins these examples into one", start, "write `examples: |`")
    for i, line in enumerate(map(str.strip, lines), 1):
        where = Location(nlu.file, start.line + i) if sign == "|" else start
        if line.startswith("-") and line[1:]:
            yield where, line[1:]
        elif line:
            notes.add("this line is no `- example`, and is left out", where)


def _replies(project: list[Document], key: str) -> _Replies:
    """Only how a rule or story opens counts: its later turns depend on what went before."""
    replies: _Replies = {}
    for document in project:
        for n in range(len(_get(document, list, key))):
            path = (key, n, "steps")
            count = len(_get(document, list, *path))
            steps = [_get(document, dict, *path, i) for i in range(count)]
            if not steps or _get(document, list, key, n, "condition"):
                continue
            turn = takewhile(lambda step: {"intent", "or", "user"}.isdisjoint(step), steps[1:])
            actions = tuple(str(step["action"]) for step in turn if "action" in step)
            actions = tuple(action for action in actions if action != "action_listen")
            for opening in _get(document, list, *path, 0, "or") or steps[:1]:
                if actions and isinstance(opening, dict) and not opening.get("entities"):
                    replies.setdefault(str(opening.get("intent")), set()).add(actions)
    return replies


def _response_to(intent: str, replies: _Replies, where: Location, notes: Notes) -> str:
    own = f"utter_{intent}"
    first, *others = runs = replies.get(intent, {(own,)})
    if not others and len(first) == 1 and first[0].startswith("utter_"):
        return first[0]
    if all(own in run for run in runs):
        notes.add("of this intent's actions, only the response of its own name is used", where)
        return own
    notes.add("this intent leads to code or to several actions, and is left out", where)
    return ""


def _text(
    home: Document, name: str, defines: Mapping[str, str], notes: Notes
) -> tuple[Location, str] | None:
    """The first variation that is right for every user."""
    path, why = ("responses", name), "has no text"
    variations = _get(home, list, *path)
    for i, variation in enumerate(variations):
        where, text = home.at(*path, i), _get(home, str, *path, i, "text")
        unfilled = [slot for slot in _SLOT.findall(text) if slot.lower() not in defines]
        if "condition" in variation or "channel" in variation:
            why = "is only for some conditions or channels"
        elif unfilled:
            why = f"has {{{unfilled[0]}}}, which no -D {unfilled[0]}=TEXT fills"
        elif text.strip():
            if variations[1:]:
                notes.add(entries.SEVERAL, where)
            if set(variation) - {"text", "id", "metadata"}:
                notes.add("only the text of this response is used, not buttons or images", where)
            return where, _SLOT.sub(lambda found: defines[found[1].lower()], text)
    notes.add(f"this response {why}, so its intent is left out", home.key(*path))
    return None
