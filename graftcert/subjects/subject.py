"""What the certifier needs from the linked model under test."""

from __future__ import annotations

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Any

from graftcert.engines.engine import Engine
from graftcore.errors import GraftError
from graftcore.families import Role
from graftio.formats.delta import Delta
from graftio.models.host import Host, base_names
from graftio.models.tensors import Tensors
from graftld.api import link


class NoGraft(GraftError):
    """The model is readable, but nothing is linked into it."""


class Subject(ABC):
    record: dict[str, Any]
    dtypes: tuple[str, ...]  # that its engine can be asked for; the first is the main one
    undo_method: str
    path: Path

    def __init__(self, scratch: Path, device: str) -> None:
        self.scratch, self.device = scratch, device

    @property
    @abstractmethod
    def deltas(self) -> list[Delta]: ...

    @property
    @abstractmethod
    def host(self) -> Host:
        """The base model."""

    @property
    @abstractmethod
    def tensors(self) -> Tensors:
        """The linked model's tensors, unquantised and under their checkpoint names."""

    @abstractmethod
    def binding(self) -> dict[str, Any]:
        """Digests of everything that changes what the model says."""

    @abstractmethod
    def undoes_exactly(self) -> bool: ...

    @abstractmethod
    def relinks_from(self, deltas: list[Delta]) -> bool:
        """Whether linking these to the base gives this very model."""

    @abstractmethod
    def engine(self, dtype: str) -> AbstractContextManager[Engine]: ...

    @abstractmethod
    def base_engine(self, dtype: str = "float32") -> AbstractContextManager[Engine]: ...

    @property
    def shipped_dtype(self) -> str:
        return self.dtypes[0]

    @property
    def generation_settings(self) -> dict[str, Any]:
        return {}

    @property
    def stray_files(self) -> list[str]:
        """Those that a loader might read, and that no certificate binds."""
        return []

    @cached_property
    def base_folder(self) -> Path:
        if not self.host.record:
            return self.host.checkpoint.folder
        link([], self.host, self.scratch / "base", undo=[d.program.name for d in self.host.deltas])
        return self.scratch / "base"


def count_changes(subject: Subject) -> dict[str, Any]:
    """Scalars that differ from the base's, or are new and not zero."""
    host = subject.host
    originals = base_names(subject.record, subject.tensors)
    by_layer: dict[str, int] = {}
    by_kind: dict[str, int] = {}
    tensors = 0
    for name, lazy in sorted(subject.tensors.items()):
        role, tensor = Role.of(name), lazy.load()
        if role is None:
            continue
        changed = int(tensor.count_nonzero())
        if originals.get(name) in host.tensors:
            old = host.tensors[originals[name]].load()
            corner = tensor[tuple(map(slice, old.shape))]
            changed += int((corner != old).count_nonzero() - corner.count_nonzero())
        if changed:
            tensors += 1
            place = "outside the layers" if role.layer is None else str(role.layer)
            by_layer[place] = by_layer.get(place, 0) + changed
            by_kind[role.kind] = by_kind.get(role.kind, 0) + changed
    total = sum(by_kind.values())
    return {
        "changed_scalars": total,
        "fraction_of_model": float(f"{total / sum(t.size for t in host.tensors.values()):.4g}"),
        "tensors": tensors,
        "by_layer": by_layer,
        "by_kind": by_kind,
    }
