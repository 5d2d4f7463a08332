"""The linked model under test: a checkpoint folder or a GGUF file."""

from __future__ import annotations

import hashlib
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from graftcert.engine import Engine
from graftcert.llamacpp_engine import LlamaCppEngine
from graftcert.transformers_engine import TransformersEngine
from graftcore.checkpoint import CONFIG, Checkpoint
from graftcore.delta import Delta
from graftcore.errors import GraftError
from graftcore.families import Role, renumbered
from graftcore.files import file_digest
from graftcore.gguf_record import is_gguf, linked_in, open_gguf
from graftcore.host import BASE_CONFIG, BASE_NORMS, RECORD, Host
from graftcore.tensors import Tensors, tensor_digests
from graftld.api import link


class Subject(ABC):
    record: dict[str, Any]
    dtypes: tuple[str, ...]  # that its engine can be asked for; the first is the main one
    undo_method: str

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
    def base_engine(self) -> AbstractContextManager[Engine]: ...


class Folder(Subject):
    dtypes = ("float32", "bfloat16")
    undo_method = "graftld --undo: drop the new layers and columns, and restore the saved norms"

    def __init__(
        self, model: str | Path, base: str | Path | None, scratch: Path, device: str
    ) -> None:
        super().__init__(scratch, device)
        self._linked, self._base = Host.find(model), base
        if self._linked.record is None:
            raise GraftError(f"{model} holds no graft", fix="pass a model that graftld wrote")
        self.record = self._linked.record

    @property
    def deltas(self) -> list[Delta]:
        return self._linked.deltas

    @property
    def host(self) -> Host:
        return self._linked

    @property
    def tensors(self) -> Tensors:
        return self._linked.checkpoint.tensors

    @cached_property
    def _digests(self) -> dict[str, str]:
        return tensor_digests(self.tensors)

    def binding(self) -> dict[str, Any]:
        checkpoint = self._linked.checkpoint
        names = [CONFIG, RECORD, BASE_CONFIG, BASE_NORMS, *checkpoint.companions]
        # transformers applies an adapter that lies in the folder, so one must not slip in unseen.
        names += [path.name for path in checkpoint.folder.glob("adapter_*")]
        return {
            "format": "safetensors",
            "dtype": str(checkpoint.config.get("dtype") or checkpoint.config.get("torch_dtype")),
            "quantisation": None,
            "context": self.record["context"],
            "files": {name: file_digest(checkpoint.folder / name) for name in sorted(names)},
            "tensors": self._digests,
        }

    def undoes_exactly(self) -> bool:
        if self.host.weights_sha256 != self.record["base"]["weights_sha256"]:
            return False
        if self._base is None:
            return True
        base = Host.find(self._base)
        same_files = _companions(base.checkpoint) == _companions(self._linked.checkpoint)
        return same_files and (base.weights_sha256, base.config) == (
            self.host.weights_sha256,
            self.host.config,
        )

    def relinks_from(self, deltas: list[Delta]) -> bool:
        plan = link(deltas, self.host, None, priority=self.record["priority"])
        same_config = (
            plan.grown is not None and plan.grown.config() == self._linked.checkpoint.config
        )
        return same_config and tensor_digests(plan.tensors) == self._digests

    def engine(self, dtype: str) -> AbstractContextManager[Engine]:
        return nullcontext(TransformersEngine(self._linked.checkpoint.folder, dtype, self.device))

    def base_engine(self) -> AbstractContextManager[Engine]:
        folder = self.scratch / "base"
        if not folder.exists():
            link([], self.host, folder, undo=[entry["name"] for entry in self.record["programs"]])
        return nullcontext(TransformersEngine(folder, "float32", self.device))


class Gguf(Subject):
    undo_method = "none in place; the host's tensors equal those of the base, quantised alike"

    def __init__(self, path: Path, base: str | Path | None, scratch: Path, device: str) -> None:
        super().__init__(scratch, device)
        self._path, self._base, self._reader = path, base, open_gguf(path)
        self.record, self._deltas = linked_in(self._reader, str(path))
        self._options = self.record.get("gguf", {})
        self._quant = self._options.get("quant")
        self.dtypes = (f"llama.cpp {self._quant or 'unquantised'}",)

    @property
    def deltas(self) -> list[Delta]:
        return self._deltas

    @cached_property
    def host(self) -> Host:
        try:
            return Host.find(self._base or self.record["base"]["model"])
        except GraftError as error:
            if self._base:
                raise
            raise GraftError(
                f"a GGUF is certified against its base, and {self.record['base']['model']} was not found",
                fix="name the base model with --base",
            ) from error

    @cached_property
    def tensors(self) -> Tensors:
        return self._link(self.deltas, None).tensors

    @cached_property
    def _digest(self) -> str:
        return file_digest(self._path)

    def binding(self) -> dict[str, Any]:
        template = self._reader.fields.get("tokenizer.chat_template")
        text = template.contents() if template else ""
        return {
            "format": "gguf",
            "dtype": self.dtypes[0],
            "quantisation": self._quant,
            "context": self.record["context"],
            "files": {
                "the GGUF file": self._digest,
                "its chat template": hashlib.sha256(text.encode()).hexdigest(),
            },
            "tensors": {t.name: hashlib.sha256(t.data).hexdigest() for t in self._reader.tensors},
        }

    def undoes_exactly(self) -> bool:
        if self.host.weights_sha256 != self.record["base"]["weights_sha256"]:
            return False
        added = self.record["size"]["linked"]["layers"] - self.host.shape.layers
        ours = {tensor.name: tensor.data for tensor in self._reader.tensors}
        for tensor in open_gguf(self._base_file).tensors:
            _, layer, rest = (tensor.name + ".").split(".", 2)
            if layer.isdigit() and tensor.data.ndim == 2:
                grown = ours.get(f"blk.{int(layer) + added}.{rest[:-1]}", np.empty((0, 0)))
                if not np.array_equal(
                    grown[: len(tensor.data), : tensor.data.shape[1]], tensor.data
                ):
                    return False
        return True

    def relinks_from(self, deltas: list[Delta]) -> bool:
        # The file embeds its deltas with their measured figures, so equal ones are kept as they are.
        own = {delta.sha256: delta for delta in self.deltas}
        self._link([own.get(delta.sha256, delta) for delta in deltas], self.scratch / "again.gguf")
        return file_digest(self.scratch / "again.gguf") == self._digest

    def engine(self, dtype: str) -> AbstractContextManager[Engine]:
        return LlamaCppEngine(self._path, self.device)

    def base_engine(self) -> AbstractContextManager[Engine]:
        return LlamaCppEngine(self._base_file, self.device)

    @cached_property
    def _base_file(self) -> Path:
        self._link([], self.scratch / "base.gguf")
        return self.scratch / "base.gguf"

    def _link(self, deltas: list[Delta], output: Path | None) -> Any:
        self.host.name = self.record["base"]["model"]
        held = [delta.program.name for delta in self.host.deltas]
        priority = self.record["priority"] if deltas else []
        return link(
            deltas, self.host, output, priority=priority, undo=held, gguf=True, **self._options
        )


@contextmanager
def open_subject(model: str | Path, base: str | Path | None, device: str) -> Iterator[Subject]:
    with tempfile.TemporaryDirectory(prefix="graftcert-") as scratch:
        if is_gguf(model):
            yield Gguf(Path(model), base, Path(scratch), device)
        else:
            yield Folder(model, base, Path(scratch), device)


def count_changes(subject: Subject) -> dict[str, Any]:
    """Scalars that differ from the base's, or are new and not zero."""
    host = subject.host
    added = subject.record["size"]["linked"]["layers"] - host.shape.layers
    by_layer: dict[str, int] = {}
    by_kind: dict[str, int] = {}
    tensors = 0
    for name, lazy in sorted(subject.tensors.items()):
        role, tensor = Role.of(name), lazy.load()
        if role is None:
            continue
        changed = int(tensor.count_nonzero())
        if role.layer is None or role.layer >= added:
            old = host.tensors[renumbered(name, -added)].load()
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


def _companions(checkpoint: Checkpoint) -> dict[str, str]:
    return {name: file_digest(checkpoint.folder / name) for name in checkpoint.companions}
