"""The expanded source that `graftc -E` prints, as `cc -E` prints a preprocessed one."""

from __future__ import annotations

import io
from typing import Any

from ruamel.yaml import YAML

from graftc.front.source import Source
from graftcore.families import ARCH_CLASS
from graftlang.algebra import Unbounded, as_number
from graftreleased.float32.compiler.build import Build, build
from graftreleased.float32.compiler.instructions import Instruction, expand

PROBE_SUITE = "graft-probes-1"
_ORDER = "graft name version summary target scope imports inputs let say channels".split()


def expanded_source(source: Source, target: dict[str, str]) -> str:
    """With all six fields: target, sites, gate and scope, payload, contract and certificate."""
    data = dict(source.document.data)
    if "say" in data:
        data["instructions"] = instructions(build(source))
        data["channels"] = [
            {"name": name, "regime": "perturbative", "meaning": entry["contract"]["claim"]}
            for entry in data["instructions"][:-1]
            for name in entry["writes"]
        ]
        data["program_contract"] = source.contract.to_json()
    data["version"] = source.version
    data["target"] = {"arch_class": ARCH_CLASS} | data.get("target", {}) | target
    certificate = {"probe_suite": PROBE_SUITE, "file": f"{source.name}.gcert"}
    data["certificate"] = certificate | data.get("certificate", {})
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.width = 2**16
    yaml.dump({key: data[key] for key in _ORDER if key in data} | data, text)
    return text.getvalue()


def instructions(built: Build) -> list[Instruction]:
    """Each definition comes with its type, and with what it was lowered to."""
    source, entries = built.source, expand(built.source)
    counted: set[str] = set()
    for entry in (entry for entry in entries if "formula" in entry["params"]):
        (name,) = entry["writes"]
        lowered = _lowered(built, name, counted)
        entry["params"] |= {"type": str(source.definitions[name].type), **lowered}
    return entries


def _lowered(built: Build, name: str, counted: set[str]) -> dict[str, Any]:
    """A step belongs to the first definition that needs it."""
    lowering = built.arithmetic.lowering
    try:
        needed = lowering.registers.needed(
            [lowering.value(as_number(built.source.lets[name])).form]
        )
    except Unbounded:  # too large to hold, so it exists only inside a curve
        needed = []
    steps = [s for s in needed if s in built.program.steps and s.register not in counted]
    counted.update(step.register for step in steps)
    listed = [f"{s.kind}, {len(s.neurons)} neurons in stage {s.stage}" for s in steps]
    return {"built": listed or "into the neurons that read it"}
