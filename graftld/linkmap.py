"""Who owns which layers, heads, neurons and channels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graftio.formats.delta import Delta, surgeries_in

LIBRARY = "(library)"


def describe_edits(deltas: Sequence[Delta]) -> dict[str, Any]:
    edits: dict[tuple[str, str, int, str, str], list[int]] = {}
    for name, surgery in surgeries_in(deltas).items():
        for site in surgery.sites:
            key = name, site.instruction, site.layer, site.kind, site.mode
            edits.setdefault(key, []).append(site.index)
    names = "owner", "instruction", "layer", "matrix", "mode", "slices"
    rows = [dict(zip(names, (*key, slices), strict=True)) for key, slices in edits.items()]
    return {"edits": rows} if rows else {}


def render(link_map: dict[str, Any]) -> str:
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
    return "\n".join(lines)


def _render_grown(link_map: dict[str, Any]) -> str:
    def span(first: int, last: int) -> str:
        return str(first) if first == last else f"{first}-{last}"

    def run(entry: dict[str, Any]) -> str:
        return span(entry["first"], entry["first"] + entry["count"] - 1)

    lines, free = [], link_map["free"]
    for layer in link_map["layers"]:
        heads, neurons = (sum(e["count"] for e in layer[part]) for part in ("heads", "neurons"))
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
        f"layers {span(*host['layers'])}: (host)" + f", but for {', '.join(inside)}" * bool(inside),
        "",
        "column   layers  channel                    owners",
    ]
    lines.append(f"{span(*host['columns']):<8} {'all':<7} {'':<26} (host)")
    lines += [
        f"{c['column']:<8} {span(*c['layers']):<7} {c['name']:<26} {', '.join(c['owners'])}"
        for c in link_map["channels"]
    ]
    ballast = span(link_map["ballast"][0], link_map["ballast"][-1])
    lines.append(f"{ballast:<8} {span(0, front - 1):<7} {'ballast':<26} {LIBRARY}")
    return "\n".join(lines)
