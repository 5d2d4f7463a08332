"""What the certifier needs from the linked model under test."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from graftcert.bases import Base, find_base
from graftcert.certificate import Binding
from graftcert.engines.engine import Engine
from graftcert.proof.checker import prove_settings
from graftcert.proof.weights import Weights, open_weights
from graftcore.errors import GraftError
from graftcore.programs import Formula
from graftfront.recipes import with_program
from graftio.formats.delta import Delta
from graftio.formats.link_record import LinkRecord
from graftio.models.checkpoint import Checkpoint
from graftio.models.gguf_model import GgufModel
from graftio.models.host import Host
from graftio.models.tensors import Tensors
from graftld.api import link

FIRST_VERSION = "0.1.0"


class NoGraft(GraftError):
    """The model is readable, but nothing is linked into it."""


def as_linked(deltas: Sequence[Delta], record: LinkRecord) -> list[Delta]:
    """Which prompts a formula must answer, and which it must leave, goes by who linked it."""

    def marked(delta: Delta) -> Delta:
        if not (record["linker"].startswith(FIRST_VERSION) and isinstance(delta.program, Formula)):
            return delta
        return replace(delta, program=replace(delta.program, guesses=True))

    return [marked(with_program(delta)) for delta in deltas]


class Subject(ABC):
    record: LinkRecord
    deltas: list[Delta]
    dtypes: tuple[str, ...]  # that its engine can be asked for; the first is the main one
    undo_method: str
    path: Path

    def __init__(self, base: str | Path | None, scratch: Path, device: str) -> None:
        self._given_base, self.scratch, self.device = base, scratch, device

    @cached_property
    def base(self) -> Base | None:
        """A copy of its own, if one can be had."""
        return find_base(self.record, self.path, self._given_base)

    @cached_property
    def base_host(self) -> Host:
        """That copy, opened."""
        if not (base := self.base):
            message = f"cannot find the base of this model, {self.record['base']['model']}"
            raise GraftError(message, fix="name the base model with --base")
        return Host(
            GgufModel(base.path) if base.path.is_file() else Checkpoint(base.path, base.name)
        )

    @cached_property
    def base_fault(self) -> str | None:
        """The first thing that a loader reads, and that is not the base's."""
        return self._host_fault() or prove_settings(
            self.weights, open_weights(self.base_path), self.record["host_layers"]
        )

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
    def _host_fault(self) -> str | None:
        """Of the host's weights, its tokenizer, its template and its generation settings."""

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
    def base_path(self) -> Path:
        """A folder, or a GGUF file if that is what was linked."""
        return self.base.path if self.base else self._undone

    @cached_property
    def _undone(self) -> Path:
        """The base as it is read out of the model."""
        path = self.scratch / ("base.gguf" if self.path.is_file() else "base")
        link([], self.host, path, undo=[d.program.name for d in self.host.deltas])
        return path
