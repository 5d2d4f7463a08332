"""The link map: who owns which layers, heads, neurons and channels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypedDict

LIBRARY = "(library)"


class Run(TypedDict):
    """Heads or neurons that lie side by side, and serve one opcode."""

    op: str
    first: int
    count: int


class Heads(Run):
    kv_head: int


class Neurons(Run):
    owners: Sequence[str]


class NewLayer(TypedDict):
    layer: int
    heads: list[Heads]
    neurons: list[Neurons]


class Column(TypedDict):
    name: str  # of the channel that has it
    column: int
    layers: list[int]  # the first and the last in which it does
    owners: list[str]


class Cost(TypedDict):
    """What one feature takes for one program."""

    owner: str
    feature: str
    layers: list[int]  # the first and the last
    columns: int  # the most at once
    heads: int
    neurons: int


class HostEdit(TypedDict):
    owner: str
    instruction: str
    layer: int
    matrix: str
    mode: str
    slices: list[int]


class LinkMap(TypedDict, total=False):
    """A link that grows nothing has only `edits`, and an empty `layers`."""

    layers: list[NewLayer]
    host: dict[str, list[int]]  # the first and the last of its `layers` and `columns`
    free: dict[str, int]  # the `heads` and `neurons` that a layer has room for
    ballast: list[int]
    channels: list[Column]
    costs: list[Cost]
    edits: list[HostEdit]


def render(link_map: LinkMap) -> str:
    lines = [_render_grown(link_map)] if link_map["layers"] else []
    for edit in link_map.get("edits", []):
        slices = edit["slices"]
        shown = (
            ", ".join(map(str, slices)) if len(slices) <= 4 else f"{len(slices)} from {slices[0]}"
        )
        lines.append(
            f"host layer {edit['layer']:<3} {edit['mode']} {edit['matrix']:<5} {shown:<14} "
            f"{edit['instruction']:<14} {edit['owner']}"
        )
    if costs := link_map.get("costs"):
        lines += ["", f"{'feature':<21} {'layers':<7} columns  heads  neurons  owner"]
        lines += [
            f"{c['feature']:<21} {_span(*c['layers']):<7} {c['columns']:>7} {c['heads']:>6} "
            f"{c['neurons']:>8}  {c['owner']}"
            for c in costs
        ]
    return "\n".join(lines)


def _span(first: int, last: int) -> str:
    return str(first) if first == last else f"{first}-{last}"


def _render_grown(link_map: LinkMap) -> str:
    def run(entry: Run) -> str:
        return _span(entry["first"], entry["first"] + entry["count"] - 1)

    lines, free = [], link_map["free"]
    for layer in link_map["layers"]:
        heads, neurons = (sum(e["count"] for e in x) for x in (layer["heads"], layer["neurons"]))
        lines.append(
            f"layer {layer['layer']}: {heads} of {free['heads']} heads, "
            f"{neurons} of {free['neurons']} neurons"
        )
        lines += [f"  heads    {run(e):<11} {e['op']:<22} {LIBRARY}" for e in layer["heads"]]
        lines += [
            f"  neurons  {run(e):<11} {e['op']:<22} {', '.join(e['owners'])}"
            for e in layer["neurons"]
        ]
    host = link_map["host"]
    front = host["layers"][0]
    inside = [str(layer["layer"]) for layer in link_map["layers"][front:]]
    lines += [
        f"layers {_span(*host['layers'])}: (host)"
        + f", but for {', '.join(inside)}" * bool(inside),
        "",
        "column   layers  channel                    owners",
    ]
    lines.append(f"{_span(*host['columns']):<8} {'all':<7} {'':<26} (host)")
    lines += [
        f"{c['column']:<8} {_span(*c['layers']):<7} {c['name']:<26} {', '.join(c['owners'])}"
        for c in link_map["channels"]
    ]
    first, *rest = link_map["ballast"]
    is_apart = bool(rest) and rest[0] > first + 1
    ballast = (
        f"{first}, {_span(rest[0], rest[-1])}" if is_apart else _span(first, [first, *rest][-1])
    )
    lines.append(f"{ballast:<8} {_span(0, front - 1):<7} {'ballast':<26} {LIBRARY}")
    return "\n".join(lines)
