"""A checkpoint folder under test."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

from graftcert.certificate import Binding
from graftcert.engines.transformers import TransformersEngine
from graftcert.proof.settings import stray_files
from graftcert.subjects.subject import NoGraft, Subject, as_linked
from graftcore.errors import GraftError, first_line
from graftcore.families import Role
from graftio.file_names import BASE_CONFIG, BASE_NORMS, CONFIG, RECORD
from graftio.files import file_digest
from graftio.formats.delta import Delta
from graftio.models.checkpoint import read_json
from graftio.models.host import Host
from graftio.models.tensors import DTYPES, Tensors, tensor_digests
from graftld.api import link


class Folder(Subject):
    undo_method = "graftld --undo: drop the new layers and columns, and restore the saved norms"

    def __init__(
        self, model: str | Path, base: str | Path | None, scratch: Path, device: str
    ) -> None:
        super().__init__(base, scratch, device)
        self._linked = Host.find(model)
        if self._linked.record is None:
            raise NoGraft(f"{model} holds no graft", fix="pass a model that graftld wrote")
        self._files = self._linked.checkpoint_for("this")
        self.record, self.path = self._linked.record, self._files.folder
        self.dtypes = self._linked.shape.family.dtypes
        self.deltas = as_linked(self._linked.deltas, self.record)
        if "edits" in self.record["map"]:
            self.undo_method += " and the original slices"

    @property
    def host(self) -> Host:
        return self._linked

    @property
    def tensors(self) -> Tensors:
        return self._linked.checkpoint.tensors

    @cached_property
    def _digests(self) -> dict[str, str]:
        return tensor_digests(self.tensors)

    def binding(self) -> Binding:
        checkpoint = self._files
        names = [CONFIG, RECORD, BASE_CONFIG, BASE_NORMS, *checkpoint.companions]
        return {
            "format": "safetensors",
            "dtype": str(checkpoint.config.get("dtype") or checkpoint.config.get("torch_dtype")),
            "quantisation": None,
            "context": self.record["context"],
            "files": {name: file_digest(checkpoint.folder / name) for name in sorted(names)},
            "tensors": self._digests,
        }

    def _host_fault(self) -> str | None:
        if not self.host.is_intact:
            return "the host's weights were changed after linking"
        ours = self._linked.checkpoint.companion_digests
        theirs = self.record["base"].get("files", ours)
        if self.base:
            base = self.base_host
            if base.weights_sha256 != self.host.weights_sha256:
                return "the host's weights differ from the base's"
            if base.config != self.host.config:
                return f"{BASE_CONFIG} differs from the base's {CONFIG}"
            theirs = base.checkpoint.companion_digests
        changed = (name for name in sorted({*ours, *theirs}) if ours.get(name) != theirs.get(name))
        return next((f"{name} differs from the base's" for name in changed), None)

    def relinks_from(self, deltas: list[Delta]) -> bool:
        plan = link(deltas, self.host, None, priority=self.record["priority"], keep_going=True)
        same_config = plan.config() == self._linked.checkpoint.config
        return same_config and tensor_digests(plan.tensors) == self._digests

    def engine(self, dtype: str) -> AbstractContextManager[TransformersEngine]:
        return nullcontext(TransformersEngine(self.path, dtype, self.device))

    def base_engine(self, dtype: str = "float32") -> AbstractContextManager[TransformersEngine]:
        is_wrapped = self.base and self.base_host.checkpoint_for("a folder's base").is_wrapped
        folder = self._undone if is_wrapped else self.base_path
        return nullcontext(TransformersEngine(folder, dtype, self.device))

    @property
    def shipped_dtype(self) -> str:
        config = self._linked.checkpoint.config
        stored = str(DTYPES[self.tensors[Role("embedding").name()].dtype]).removeprefix("torch.")
        return str(config.get("dtype") or config.get("torch_dtype") or stored)

    @property
    def generation_settings(self) -> dict[str, Any]:
        from transformers import GenerationConfig

        try:
            if (self.path / "generation_config.json").exists():
                return dict(read_json(self.path / "generation_config.json").items())
            return GenerationConfig.from_model_config(
                dict(self._linked.checkpoint.config)
            ).to_diff_dict()
        except (AttributeError, TypeError, ValueError) as error:
            raise GraftError(
                f"its generation settings are broken: {first_line(error)}", str(self.path)
            ) from error

    @property
    def stray_files(self) -> list[str]:
        return stray_files(self.path)
