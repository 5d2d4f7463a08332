"""The `.gdelta` file: one compiled program, or one table of facts."""

from __future__ import annotations

import re
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from graftcore import files
from graftcore.container import HASH_RULE, Arrays, Format, Manifest, content_digest, pack
from graftcore.linear import Linear
from graftcore.program import Import, Input, Piece, Program, Scope, Step
from graftcore.surgery import Surgery
from graftcore.table import Table

__all__ = ["DELTA_VERSION", "HASH_RULE", "Arrays", "Delta", "parse_delta", "read_delta"]

DELTA_VERSION = 1  # of a compiled program
FACTS_VERSION = 2  # of a baked overlay, which an older graft must refuse as too new
INPLACE_VERSION = 3
EDITION_VERSION = 4  # in place, from a later calibration text, and perhaps with inputs
MAX_DELTA_BYTES = 2**30
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_FORMAT = Format(
    "gdelta",
    "delta",
    EDITION_VERSION,
    "compile the source with graftc, and pass the .gdelta that it writes",
    "compile it again with graftc, or bake it again with engraft",
)
_GATE, _UP, _DOWN = range(3)


@dataclass(frozen=True)
class Delta:
    program: Program
    target: dict[str, Any]  # weights_sha256 and arch_class
    recipe: dict[str, Any]  # all that is needed to compile it again
    contracts: dict[str, Any]  # claims and bounds
    measured: dict[str, Any]  # figures and local names, which the hash leaves out

    @property
    def version(self) -> int:
        if self.program.surgery:
            return (
                EDITION_VERSION if "edition" in self.recipe.get("inplace", {}) else INPLACE_VERSION
            )
        return FACTS_VERSION if self.program.table else DELTA_VERSION

    @property
    def placement(self) -> str:
        return "inplace" if self.program.surgery else "grow"

    @cached_property
    def _contents(self) -> tuple[dict[str, Any], Arrays]:
        program, arrays = _CODECS[self.version][0](self.program)
        manifest = {"gdelta": self.version, "placement": self.placement, "program": program}
        manifest |= {"target": self.target, "recipe": self.recipe, "contracts": self.contracts}
        return manifest, arrays

    @cached_property
    def sha256(self) -> str:
        return content_digest(*self._contents)

    def to_bytes(self) -> bytes:
        return pack(*self._contents, self.measured)

    def write(self, path: Path) -> None:
        with files.atomic_file(path) as scratch:
            scratch.write_bytes(self.to_bytes())


def read_delta(path: str | Path) -> Delta:
    return parse_delta(files.read_bytes(path, MAX_DELTA_BYTES), files.display_name(path))


def parse_delta(data: bytes, name: str) -> Delta:
    return _FORMAT.unpack(data, name, _delta)


def _delta(manifest: Manifest, arrays: Arrays) -> Delta:
    decode = _CODECS[manifest["gdelta"]][1]
    parts = (manifest[key] for key in ("target", "recipe", "contracts", "measured"))
    return Delta(decode(manifest["program"], arrays), *parts)


def _encode_facts(program: Program) -> tuple[Manifest, Arrays]:
    assert program.table
    table, arrays = program.table.encode()
    names = {"name": program.name, "version": program.version, "subjects": program.scope.phrases}
    return names | {"table": table}, arrays


def _decode_facts(manifest: Manifest, arrays: Arrays) -> Program:
    scope, table = Scope(tuple(manifest["subjects"])), Table.decode(manifest["table"], arrays)
    if len(scope.phrases) != len(table.keys):
        raise ValueError("its subjects and its keys differ in number")
    return Program(manifest["name"], manifest["version"], scope, (), table=table)


def _encode_inplace(program: Program) -> tuple[Manifest, Arrays]:
    assert program.surgery
    surgery, arrays = program.surgery.encode()
    names = {"name": program.name, "version": program.version, "scope": asdict(program.scope)}
    inputs = {"inputs": [asdict(item) for item in program.inputs]} if program.inputs else {}
    return names | inputs | {"say": program.answer[0].text} | surgery, arrays


def _decode_inplace(manifest: Manifest, arrays: Arrays) -> Program:
    scope, answer = Scope(**_frozen(manifest["scope"])), (Piece(manifest["say"]),)
    surgery = Surgery.decode(manifest, arrays)
    inputs = tuple(Input(**_frozen(item)) for item in manifest.get("inputs", ()))
    return Program(manifest["name"], manifest["version"], scope, answer, inputs, surgery=surgery)


def _encode(program: Program) -> tuple[dict[str, Any], Arrays]:
    """Neurons become rows of (neuron, part, channel) with a weight each."""
    neurons = [neuron for step in program.steps for neuron in step.neurons]
    names = sorted({name for gate, up, _ in neurons for name in (*gate.terms, *up.terms)})
    numbers = {name: number for number, name in enumerate(names)}
    entries = []
    for row, (gate, up, weight) in enumerate(neurons):
        for part, form in ((_GATE, gate), (_UP, up)):
            entries += [(row, part, numbers[name], w) for name, w in sorted(form.terms.items())]
        entries.append((row, _DOWN, 0, weight))
    table = np.array(entries, dtype=np.float64).reshape(-1, 4)
    manifest = {
        "name": program.name,
        "version": program.version,
        "scope": asdict(program.scope),
        "inputs": [asdict(item) for item in program.inputs],
        "answer": [
            {"text": p.text, "digit": p.digit.terms, "shown": p.shown.terms} for p in program.answer
        ],
        "channels": names,
        "steps": [vars(step) | {"neurons": len(step.neurons)} for step in program.steps],
        "imports": [asdict(item) for item in program.imports],
        "exports": program.exports,
    }
    return manifest, {"sites": table[:, :3].astype("<i4"), "weights": table[:, 3].astype("<f4")}


def _decode(manifest: dict[str, Any], arrays: Arrays) -> Program:
    if not np.isfinite(arrays["weights"]).all():
        raise ValueError("a weight is not finite")
    count = sum(step["neurons"] for step in manifest["steps"])
    if count > len(arrays["weights"]):
        raise ValueError("it has fewer weights than neurons")
    parts: list[list[dict[str, float]]] = [[{}, {}, {}] for _ in range(count)]
    for (row, part, name), weight in zip(
        arrays["sites"].tolist(), arrays["weights"].tolist(), strict=True
    ):
        parts[row][part]["" if part == _DOWN else manifest["channels"][name]] = weight
    neurons = iter([(Linear(gate), Linear(up), down[""]) for gate, up, down in parts])
    steps = [
        Step(**step | {"neurons": tuple(next(neurons) for _ in range(step["neurons"]))})
        for step in manifest["steps"]
    ]
    return Program(
        manifest["name"],
        manifest["version"],
        Scope(**_frozen(manifest["scope"])),
        tuple(Piece(p["text"], Linear(p["digit"]), Linear(p["shown"])) for p in manifest["answer"]),
        tuple(Input(**_frozen(item)) for item in manifest["inputs"]),
        tuple(steps),
        tuple(Import(**item) for item in manifest["imports"]),
        _frozen(manifest["exports"]),
    )


def _frozen(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _frozen(item) for key, item in value.items()}
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


_CODECS = {
    DELTA_VERSION: (_encode, _decode),
    FACTS_VERSION: (_encode_facts, _decode_facts),
    INPLACE_VERSION: (_encode_inplace, _decode_inplace),
    EDITION_VERSION: (_encode_inplace, _decode_inplace),
}
