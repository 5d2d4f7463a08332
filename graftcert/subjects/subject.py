"""What the certifier needs from the linked model under test."""

from __future__ import annotations

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Any

from graftcert.certificate import Binding
from graftcert.engines.engine import Engine
from graftcert.proof.weights import Weights, open_weights
from graftcore.errors import GraftError
from graftio.formats.delta import Delta
from graftio.formats.link_record import LinkRecord
from graftio.models.host import Host
from graftio.models.tensors import Tensors
from graftld.api import link


class NoGraft(GraftError):
    """The model is readable, but nothing is linked into it."""


class Subject(ABC):
    record: LinkRecord
    deltas: list[Delta]
    dtypes: tuple[str, ...]  # that its engine can be asked for; the first is the main one
    undo_method: str
    path: Path

    def __init__(self, scratch: Path, device: str) -> None:
        self.scratch, self.device = scratch, device

    @cached_property
    def weights(self) -> Weights:
        """As they are stored."""
        return open_weights(self.path)

    @property
    @abstractmethod
    def host(self) -> Host:
        """The base model."""

    @property
    @abstractmethod
    def tensors(self) -> Tensors:
        """The linked model's tensors, unquantised and under their checkpoint names."""

    @abstractmethod
    def binding(self) -> Binding:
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
