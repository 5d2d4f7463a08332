"""The `.gdelta` file: one compiled program, or one table of facts."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from graftcore.contracts import Contract
from graftcore.fact_table import FactTable
from graftcore.programs import (
    Facts,
    InPlaceAnswer,
    InPlaceFormula,
    InPlaceProgram,
    Program,
    Scope,
)
from graftcore.surgery import Surgery
from graftcore.table import Table
from graftio import files, outputs
from graftio.formats import headers, lowered, typed
from graftio.formats.container import HASH_RULE, Arrays, Format, Manifest, content_digest, pack

__all__ = ["DELTA_VERSION", "HASH_RULE", "Arrays", "Delta", "parse_delta", "read_delta"]

DELTA_VERSION = 1  # of a program in float32 neurons
FACTS_VERSION = 2  # of a baked overlay, which an older graft must refuse as too new
INPLACE_VERSION = 3
EDITION_VERSION = 4  # in place, from a later calibration text, and perhaps with inputs
TYPED_VERSION = 5  # of a program in typed expressions
GATED_VERSION = 6  # of a baked overlay with rows for each fact
MAX_DELTA_BYTES = 2**30
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_FORMAT = Format(
    "gdelta",
    "delta",
    GATED_VERSION,
    "compile the source with graftc, and pass the .gdelta that it writes",
    "compile it again with graftc, or bake it again with engraft",
)


@dataclass(frozen=True)
class Delta:
    program: Program
    target: dict[str, Any]  # weights_sha256 and arch_class
    recipe: dict[str, Any]  # all that is needed to compile it again
    contracts: dict[str, Any]  # claims and bounds
    measured: dict[str, Any]  # figures and local names, which the hash leaves out

    @property
    def version(self) -> int:
        if isinstance(self.program, InPlaceProgram):
            has_edition = "edition" in self.recipe.get("inplace", {})
            return EDITION_VERSION if has_edition else INPLACE_VERSION
        if isinstance(self.program, lowered.Lowered):
            return DELTA_VERSION
        if isinstance(self.program, Facts):
            return GATED_VERSION if isinstance(self.program.table, FactTable) else FACTS_VERSION
        return TYPED_VERSION

    @property
    def placement(self) -> str:
        return "inplace" if isinstance(self.program, InPlaceProgram) else "grow"

    @property
    def contract(self) -> Contract:
        return Contract.from_json(self.contracts["program"])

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
        with outputs.atomic_file(path) as scratch:
            scratch.write_bytes(self.to_bytes())


def surgeries_in(deltas: Iterable[Delta]) -> dict[str, Surgery]:
    """By name, of the programs that are placed in the host's own weights."""
    programs = (delta.program for delta in deltas)
    return {p.name: p.surgery for p in programs if isinstance(p, InPlaceProgram)}


def read_delta(path: str | Path) -> Delta:
    return parse_delta(files.read_bytes(path, MAX_DELTA_BYTES), files.display_name(path))


def parse_delta(data: bytes, name: str) -> Delta:
    return _FORMAT.unpack(data, name, _delta)


def _delta(manifest: Manifest, arrays: Arrays) -> Delta:
    decode = _CODECS[manifest["gdelta"]][1]
    parts = (manifest[key] for key in ("target", "recipe", "contracts", "measured"))
    Contract.from_json(manifest["contracts"]["program"])  # refuses an unknown metric
    return Delta(decode(manifest["program"], arrays), *parts)


def _encode_facts(program: Facts) -> tuple[Manifest, Arrays]:
    table, arrays = program.table.encode()
    names = {"name": program.name, "version": program.version, "subjects": program.scope.phrases}
    return names | {"table": table}, arrays


def _decode_facts(manifest: Manifest, arrays: Arrays) -> Facts:
    decode = FactTable.decode if "answers" in manifest["table"] else Table.decode
    scope, table = Scope(tuple(manifest["subjects"])), decode(manifest["table"], arrays)
    if len(scope.phrases) != len(table.keys):
        raise ValueError("its subjects and its keys differ in number")
    return Facts(manifest["name"], manifest["version"], scope, table)


def _encode_inplace(program: InPlaceProgram) -> tuple[Manifest, Arrays]:
    surgery, arrays = program.surgery.encode()
    return headers.encode(program) | {"say": program.text} | surgery, arrays


def _decode_inplace(manifest: Manifest, arrays: Arrays) -> InPlaceProgram:
    kind = InPlaceFormula if manifest.get("inputs") else InPlaceAnswer
    surgery = Surgery.decode(manifest, arrays)
    return kind(text=manifest["say"], surgery=surgery, **headers.decode(manifest))


_CODECS: dict[int, tuple[Callable[[Any], tuple[Manifest, Arrays]], Callable[..., Program]]] = {
    DELTA_VERSION: (lowered.encode, lowered.decode),
    TYPED_VERSION: (typed.encode, typed.decode),
    GATED_VERSION: (_encode_facts, _decode_facts),
    FACTS_VERSION: (_encode_facts, _decode_facts),
    INPLACE_VERSION: (_encode_inplace, _decode_inplace),
    EDITION_VERSION: (_encode_inplace, _decode_inplace),
}
