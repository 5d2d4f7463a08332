"""The `.gdelta` file: one compiled program, as safetensors with a JSON manifest."""

from __future__ import annotations

import hashlib
import json
import struct
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors import numpy as safetensors

from graftcore import files
from graftcore.errors import GraftError, first_line
from graftcore.linear import Linear
from graftcore.program import Import, Input, Piece, Program, Scope, Step
from graftcore.schemas import require_valid

DELTA_VERSION = 1
MAX_DELTA_BYTES = 64 * 2**20
HASH_RULE = (
    "sha256 of the manifest as canonical JSON, without `sha256` and `measured`, "
    "then of each tensor's name and bytes in order of name"
)
_RECOMPILE = "compile it again with graftc"
_GATE, _UP, _DOWN = range(3)

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Delta:
    program: Program
    target: dict[str, Any]  # weights_sha256 and arch_class
    recipe: dict[str, Any]  # all that is needed to compile it again
    contracts: dict[str, Any]  # claims and bounds
    measured: dict[str, Any]  # figures and local names, which the hash leaves out

    @cached_property
    def _contents(self) -> tuple[dict[str, Any], Arrays]:
        program, arrays = _encode(self.program)
        manifest = {"gdelta": DELTA_VERSION, "placement": "grow", "program": program}
        manifest |= {"target": self.target, "recipe": self.recipe, "contracts": self.contracts}
        return manifest, arrays

    @cached_property
    def sha256(self) -> str:
        return _digest(*self._contents)

    def to_bytes(self) -> bytes:
        manifest, arrays = self._contents
        whole = manifest | {"sha256": self.sha256, "measured": self.measured}
        # One key, because safetensors does not keep the order of several.
        return safetensors.save(arrays, metadata={"graft": files.canonical_json(whole)})

    def write(self, path: Path) -> None:
        with files.atomic_file(path) as scratch:
            scratch.write_bytes(self.to_bytes())


def read_delta(path: str | Path) -> Delta:
    return parse_delta(files.read_bytes(path, MAX_DELTA_BYTES), files.display_name(path))


def parse_delta(data: bytes, name: str) -> Delta:
    if (
        data.startswith((b"\x80\x02", b"\x80\x04\x95", b"\x80\x05\x95", b"PK\x03\x04"))
        and data[8:9] != b"{"
    ):
        raise GraftError(
            "this is a pickle, which graft never opens", name, "compile its source with graftc"
        )
    try:
        arrays = safetensors.load(data)
        (length,) = struct.unpack_from("<Q", data)
        text = json.loads(data[8 : 8 + length])["__metadata__"]["graft"]
    except (SafetensorError, KeyError, TypeError) as error:
        raise GraftError(
            f"this is cut off, or is not a .gdelta ({first_line(error)})",
            name,
            "compile the source with graftc, and pass the .gdelta that it writes",
        ) from error
    manifest = files.parse_json(text, name)
    version = manifest.get("gdelta") if isinstance(manifest, dict) else None
    if isinstance(version, int) and version > DELTA_VERSION:
        raise GraftError(
            f"this delta has format {version}, which is too new", name, "upgrade graft"
        )
    require_valid(manifest, "gdelta", name, _RECOMPILE)
    claimed, measured = manifest.pop("sha256"), manifest.pop("measured")
    if claimed != _digest(manifest, arrays):
        raise GraftError(
            "this delta is damaged: it does not have the hash it claims", name, _RECOMPILE
        )
    try:
        program = _decode(manifest["program"], arrays)
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise GraftError(
            f"this delta is malformed: {first_line(error)}", name, _RECOMPILE
        ) from error
    return Delta(program, manifest["target"], manifest["recipe"], manifest["contracts"], measured)


def _digest(manifest: dict[str, Any], arrays: Arrays) -> str:
    content = hashlib.sha256(files.canonical_json(manifest).encode())
    for name in sorted(arrays):
        content.update(name.encode() + arrays[name].tobytes())
    return content.hexdigest()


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
