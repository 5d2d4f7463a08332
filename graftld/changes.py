"""What changed between two links."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Sequence
from typing import TypedDict

from graftio.formats.delta import Delta
from graftio.formats.link_record import LinkRecord

Link = tuple[LinkRecord, Sequence[Delta]]


class Changes(TypedDict):
    settings: dict[str, list[str]]  # the old value and the new
    added: list[str]
    removed: list[str]
    changed: dict[str, list[str]]  # for each program, the lines and rows


def changes(old: Link, new: Link) -> Changes:
    before, after = ({delta.program.name: delta for delta in link[1]} for link in (old, new))
    first, second = _settings(old[0]), _settings(new[0])
    return {
        "settings": {key: [first[key], second[key]] for key in first if first[key] != second[key]},
        "added": sorted(set(after) - set(before)),
        "removed": sorted(set(before) - set(after)),
        "changed": {
            name: list(_differences(before[name], delta))
            or ["its source is the same, and was compiled again"]
            for name, delta in after.items()
            if name in before and before[name].sha256 != delta.sha256
        },
    }


def render(found: Changes) -> list[str]:
    lines = [f"{key}: {old} -> {new}" for key, (old, new) in found["settings"].items()]
    lines += [f"added {name}" for name in found["added"]]
    lines += [f"removed {name}" for name in found["removed"]]
    for name, details in found["changed"].items():
        lines += [f"changed {name}", *(f"  {line}" for line in details)]
    return lines or ["the two links are the same"]


def _settings(record: LinkRecord) -> dict[str, str]:
    return {
        "base": f"{record['base']['model']} ({record['base']['weights_sha256'][:12]})",
        "linked by": f"graft {record['linker']}",
        "priority": ", ".join(record["priority"]) or "none",
        "quantisation": ("gguf" in record and record["gguf"]["quant"]) or "none",
        "parameters": f"{record['size']['linked'].get('parameters', 0):,}",
    }


def _differences(old: Delta, new: Delta) -> Iterator[str]:
    before, after = _texts(old), _texts(new)
    for name in dict.fromkeys([*before, *after]):
        lines = difflib.unified_diff(before.get(name, []), after.get(name, []), n=0, lineterm="")
        if changed := [f"  {line[0]} {line[1:]}" for line in [*lines][2:] if line[0] != "@"]:
            yield from (f"{name}:", *changed)


def _texts(delta: Delta) -> dict[str, list[str]]:
    recipe = delta.recipe
    if "source" not in recipe:
        return {"facts": [f"overlay {recipe['overlay'][:12]}", *delta.program.scope.phrases]}
    texts = {"source": recipe["source"], **{f"{n}.graft": t for n, t in recipe["includes"].items()}}
    sheets = recipe.get("sheets", {}).items()
    return {name: text.splitlines() for name, text in texts.items()} | {
        name: [", ".join(f"{key}: {row[key]}" for key in sorted(row, reverse=True)) for row in rows]
        for name, rows in sheets
    }
