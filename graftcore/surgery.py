"""Edits to the host's own weights: slices that are set or added to, and their exact undo."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graftcore.families import Role

SET, ADD = "set", "add"
PERTURBATIVE, DOMINANT, NORM_TRACKING = REGIMES = ("perturbative", "dominant", "norm-tracking")
MAX_PERTURBATIVE, MIN_DOMINANT, MAX_TRACKING_SPREAD = 0.05, 3.0, 1.25
MODERATE = "moderate"  # short of dominant; no source can declare it, but formulas use it
OUTPUT = "output"  # the channel that the output matrix reads

Vector = NDArray[np.float32]
Slice = tuple[int, str, int]  # layer, kind of tensor, and its row or column


@dataclass(frozen=True, eq=False)
class Site:
    """A row of a matrix that reads the residual, or a column of one that writes to it."""

    instruction: str
    layer: int
    kind: str  # gate, up, down, q, k, v or o
    index: int
    mode: str
    values: Vector  # [width]
    original: Vector

    @property
    def slice(self) -> Slice:
        return self.layer, self.kind, self.index

    @property
    def tensor(self) -> str:
        return Role(self.kind, self.layer).name()

    def of(self, matrix: Any) -> Any:
        """A view of this slice."""
        return matrix[:, self.index] if self.kind in ("down", "o") else matrix[self.index]


@dataclass(frozen=True, eq=False)
class Write:
    """What one instruction puts into the residual. Time counts half layers, attention first."""

    instruction: str
    channel: str
    time: int
    last_read: int
    regime: str
    sizes: tuple[float, float]  # the least and the most, over the norm of the token written to
    direction: Vector

    @property
    def keeps_regime(self) -> bool:
        least, most = self.sizes
        if self.regime == MODERATE:
            return most < MIN_DOMINANT
        if self.regime == NORM_TRACKING:
            return most <= MAX_TRACKING_SPREAD * least
        return most <= MAX_PERTURBATIVE if self.regime == PERTURBATIVE else least >= MIN_DOMINANT


@dataclass(frozen=True, eq=False)
class Surgery:
    sites: tuple[Site, ...]
    writes: tuple[Write, ...]

    @property
    def resources(self) -> dict[str, int]:
        """What it takes from the host, under the published certificate's names."""
        switches = {s.instruction for s in self.sites if s.kind in ("q", "k") and s.mode == ADD}
        return {
            "replaced_mlp_neurons": sum(site.kind == "gate" for site in self.sites),
            "attention_switches_additive": len(switches),
            "value_channels_taken": len({s.slice for s in self.sites if s.kind == "v"}),
        }

    @property
    def published_sha256(self) -> str:
        """Of each tensor's name and its slices' new float32 values, row by row."""
        new: dict[Slice, Vector] = {}
        for site in sorted(self.sites, key=lambda site: site.mode == ADD):
            start = new.get(site.slice, site.original)
            new[site.slice] = site.values if site.mode == SET else start + site.values
        content = hashlib.sha256()
        for name, site in sorted({site.tensor: site for site in self.sites}.items()):
            slices = [new[key] for key in sorted(new) if key[:2] == site.slice[:2]]
            block = np.stack(slices, axis=int(site.kind in ("down", "o")))
            content.update(name.encode() + block.astype("<f4").tobytes())
        return content.hexdigest()

    def encode(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        """Its part of a delta's manifest, and its tensors."""

        def described(part: Site | Write) -> dict[str, Any]:
            return {k: v for k, v in vars(part).items() if not isinstance(v, np.ndarray)}

        manifest = {
            "sites": list(map(described, self.sites)),
            "writes": list(map(described, self.writes)),
        }
        return manifest, {
            "values": np.array([site.values for site in self.sites], "<f4"),
            "originals": np.array([site.original for site in self.sites], "<f4"),
            "directions": np.array([write.direction for write in self.writes], "<f4"),
        }

    @staticmethod
    def decode(manifest: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> Surgery:
        blocks = [arrays[name] for name in ("values", "originals", "directions")]
        if any(b.ndim != 2 or b.dtype != np.float32 or not np.isfinite(b).all() for b in blocks):
            raise ValueError("its slices are not rows of finite float32 values")
        sites = zip(manifest["sites"], *blocks[:2], strict=True)
        writes = zip(manifest["writes"], blocks[2], strict=True)
        return Surgery(
            tuple(Site(**site, values=values, original=old) for site, values, old in sites),
            tuple(Write(**w | {"sizes": tuple(w["sizes"])}, direction=d) for w, d in writes),
        )


def install(matrix: Any, sites: Iterable[Site]) -> Any:
    """Edit a torch matrix. Starting from the originals, no slice can be added to twice."""
    ordered = sorted(sites, key=lambda site: site.mode == ADD)
    restore(matrix, ordered)
    for site in ordered:
        view, values = site.of(matrix), matrix.new_tensor(site.values)
        view.copy_(values if site.mode == SET else view + values)
    return matrix


def restore(matrix: Any, sites: Iterable[Site]) -> Any:
    for site in sites:
        site.of(matrix).copy_(matrix.new_tensor(site.original))
    return matrix


def by_tensor(surgeries: Iterable[Surgery | None]) -> dict[str, list[Site]]:
    sites: dict[str, list[Site]] = {}
    for site in (site for surgery in surgeries if surgery for site in surgery.sites):
        sites.setdefault(site.tensor, []).append(site)
    return sites
