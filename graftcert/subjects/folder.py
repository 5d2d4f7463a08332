"""A checkpoint folder under test."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

from graftcert.engines.transformers import TransformersEngine
from graftcert.subjects.subject import NoGraft, Subject
from graftio.files import file_digest
from graftio.formats.delta import Delta
from graftio.models.checkpoint import Checkpoint
from graftio.models.file_names import BASE_CONFIG, BASE_NORMS, CONFIG, RECORD
from graftio.models.host import Host
from graftio.models.tensors import Tensors, tensor_digests
from graftld.api import link


class Folder(Subject):
    dtypes = ("float32", "bfloat16", "float16")
    undo_method = "graftld --undo: drop the new layers and columns, and restore the saved norms"

    def __init__(
        self, model: str | Path, base: str | Path | None, scratch: Path, device: str
    ) -> None:
        super().__init__(scratch, device)
        self._linked, self._base = Host.find(model), base
        if self._linked.record is None:
            raise NoGraft(f"{model} holds no graft", fix="pass a model that graftld wrote")
        self.record = self._linked.record
        if "edits" in self.record["map"]:
            self.undo_method += " and the original slices"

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
        if not self.host.is_intact:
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
        plan = link(
            deltas,
            self.host,
            None,
            priority=self.record["priority"],
            library=self.record["library"],
        )
        same_config = plan.config() == self._linked.checkpoint.config
        return same_config and tensor_digests(plan.tensors) == self._digests

    def engine(self, dtype: str) -> AbstractContextManager[TransformersEngine]:
        return nullcontext(TransformersEngine(self._linked.checkpoint.folder, dtype, self.device))

    def base_engine(self) -> AbstractContextManager[TransformersEngine]:
        folder = self.scratch / "base"
        if not folder.exists():
            link([], self.host, folder, undo=[entry["name"] for entry in self.record["programs"]])
        return nullcontext(TransformersEngine(folder, "float32", self.device))


def _companions(checkpoint: Checkpoint) -> dict[str, str]:
    return {name: file_digest(checkpoint.folder / name) for name in checkpoint.companions}
