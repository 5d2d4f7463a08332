"""The `.gdelta` file: one compiled program, or one table of facts."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from graftcore.contracts import Contract
from graftcore.errors import GraftError, Location, note
from graftcore.programs import InPlaceProgram, Program
from graftcore.surgery import Surgery
from graftio import files, kinds, outputs
from graftio.formats import programs
from graftio.formats.container import Arrays, Format, Manifest, content_digest, hashed_part, pack
from graftio.formats.sections import Contracts, Measured, Recipe, Target

DELTA_VERSION = 7
MAX_DELTA_BYTES = 2**30
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_FORMAT = Format(
    "gdelta",
    "delta",
    DELTA_VERSION,
    "pass the .gdelta that graftc writes for a source, or engraft bake for an overlay",
    "compile it again with graftc, or bake it again with engraft",
)


@dataclass(frozen=True)
class Delta:
    program: Program
    target: Target
    recipe: Recipe
    contracts: Contracts
    measured: Measured
    # Of a file in an earlier format, which must keep its hash: models and certificates name it.
    stored: tuple[Manifest, Arrays] | None = None

    @property
    def version(self) -> int:
        return int(self.stored[0]["gdelta"]) if self.stored else DELTA_VERSION

    @property
    def made_by(self) -> str:
        """The version of graft."""
        return self.recipe["compiler"].rpartition(" ")[2]

    @property
    def placement(self) -> str:
        return "inplace" if isinstance(self.program, InPlaceProgram) else "grow"

    @property
    def contract(self) -> Contract:
        return Contract.from_json(self.contracts["program"])

    @cached_property
    def _contents(self) -> tuple[Manifest, Arrays]:
        if self.stored:
            return self.stored
        program, arrays = programs.encode(self.program)
        manifest = {"gdelta": self.version, "placement": self.placement, "program": program}
        manifest |= {"target": self.target, "recipe": self.recipe, "contracts": self.contracts}
        return manifest, arrays

    @cached_property
    def sha256(self) -> str:
        return content_digest(*self._contents)

    def to_bytes(self) -> bytes:
        return pack(*self._contents, self.measured)

    def write(self, path: str | Path) -> None:
        replaced = self.program.name
        with suppress(GraftError):
            replaced = read_delta(path).program.name if Path(path).is_file() else replaced
        with outputs.atomic_file(Path(path), kinds.DELTA) as scratch:
            scratch.write_bytes(self.to_bytes())
        if replaced != self.program.name:
            note(f"it held `{replaced}`, which is gone from it", Location(str(path)))


def is_delta(path: str | Path) -> bool:
    return Path(path).suffix.lower() == ".gdelta"


def surgeries_in(deltas: Iterable[Delta]) -> dict[str, Surgery]:
    """By name, of the programs that are placed in the host's own weights."""
    programs = (delta.program for delta in deltas)
    return {p.name: p.surgery for p in programs if isinstance(p, InPlaceProgram)}


def read_delta(path: str | Path) -> Delta:
    return parse_delta(files.read_bytes(path, MAX_DELTA_BYTES), files.display_name(path))


def parse_delta(data: bytes, name: str) -> Delta:
    return _FORMAT.unpack(data, name, _delta)


def _delta(manifest: Manifest, arrays: Arrays) -> Delta:
    is_current = manifest["gdelta"] == DELTA_VERSION
    program = programs.decode(manifest["program"], arrays, is_current)
    sections = manifest["target"], manifest["recipe"], manifest["contracts"], manifest["measured"]
    Contract.from_json(manifest["contracts"]["program"])  # refuses an unknown metric
    stored = None if is_current else (hashed_part(manifest), arrays)
    return Delta(program, *sections, stored)
