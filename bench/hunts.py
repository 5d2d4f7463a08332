"""Hunts on the examples in both placements, and on one that is made to leak."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from bench.workshop import EXAMPLES, Workshop, command
from graftcert.api import hunt
from graftcore.programs import InPlaceProgram
from graftio.formats.delta import Delta

_LOOSENING = 430.0  # a gate in place is 40 at its question, and -400 at the nearest miss
_MINUTES, _PROMPTS = 10, 200  # a short hunt is counted in prompts, to be the same on any machine


def grown(shop: Workshop) -> dict[str, Any]:
    return _hunted(shop.everything())


def in_place(shop: Workshop) -> dict[str, Any]:
    for name in ("hello", "anchor"):
        if not (path := shop.folder / f"{name}-inplace.gdelta").exists():
            options = ("--model", shop.model, "--placement", "inplace", "--trials", 6)
            command("graftc", EXAMPLES / f"{name}.graft", *options, "-o", path)
    _loosened(shop.delta("anchor-inplace")).write(shop.folder / "leaky-inplace.gdelta")
    names = [path.stem for path in sorted(shop.folder.glob("*-inplace.gdelta"))]
    return {name: _hunted(shop.linked(name, (name,)), _PROMPTS) for name in names}


def _loosened(delta: Delta) -> Delta:
    """Each gate's threshold is lowered, by adding the constant read that is its neuron's `up`."""
    assert isinstance(delta.program, InPlaceProgram)
    surgery = delta.program.surgery
    assert surgery
    ones = {(site.layer, site.index): site.values for site in surgery.sites if site.kind == "up"}
    sites = tuple(
        replace(site, values=site.values + _LOOSENING * ones[site.layer, site.index])
        if site.kind == "gate"
        else site
        for site in surgery.sites
    )
    return replace(delta, program=replace(delta.program, surgery=replace(surgery, sites=sites)))


def _hunted(model: Path, prompts: int | None = None) -> dict[str, Any]:
    bag = hunt(model, _MINUTES, prompts)
    return {
        "tried": dict(bag.tried),
        "largest_kl": float(f"{bag.largest_kl:.2g}"),
        "finds": dict(Counter(f"{find.fault}, {find.lead.kind}" for find in bag.finds)),
        "first_finds": [find.to_json(n) for n, find in enumerate(bag.finds[:12], 1)],
    }
