"""A GGUF file under test."""

from __future__ import annotations

import hashlib
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from graftcert.engines.engine import Engine
from graftcert.engines.llamacpp import LlamaCppEngine
from graftcert.subjects.subject import Subject
from graftcore.errors import GraftError
from graftcore.families import Role
from graftio.files import file_digest
from graftio.formats.delta import Delta
from graftio.formats.gguf_record import linked_in, open_gguf
from graftio.models.host import Host, host_layers
from graftio.models.tensors import Tensors
from graftld.api import Plan, link


class Gguf(Subject):
    undo_method = "none in place; the host's tensors equal those of the base, quantised alike"

    def __init__(self, path: Path, base: str | Path | None, scratch: Path, device: str) -> None:
        super().__init__(scratch, device)
        self.path, self._base, self._reader = path, base, open_gguf(path)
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
                f"cannot find the base of this GGUF, {self.record['base']['model']}",
                fix="name the base model with --base",
            ) from error

    @cached_property
    def tensors(self) -> Tensors:
        return self._link(self.deltas, None).tensors

    @cached_property
    def _digest(self) -> str:
        return file_digest(self.path)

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
        layers = host_layers(self.record)
        edits = self.record["map"].get("edits", [])  # unquantised; G0 links them again instead
        edited = {Role(edit["matrix"], edit["layer"]).name("gguf") for edit in edits}
        ours = {tensor.name: tensor.data for tensor in self._reader.tensors}
        for tensor in open_gguf(self._base_file).tensors:
            _, layer, rest = (tensor.name + ".").split(".", 2)
            if layer.isdigit() and tensor.data.ndim == 2 and tensor.name not in edited:
                grown = ours.get(f"blk.{layers[int(layer)]}.{rest[:-1]}", np.empty((0, 0)))
                if not np.array_equal(
                    grown[: len(tensor.data), : tensor.data.shape[1]], tensor.data
                ):
                    return False
        return True

    def relinks_from(self, deltas: list[Delta]) -> bool:
        # The file embeds its deltas' measured figures, so equal deltas are kept as they are.
        own = {delta.sha256: delta for delta in self.deltas}
        self._link([own.get(delta.sha256, delta) for delta in deltas], self.scratch / "again.gguf")
        return file_digest(self.scratch / "again.gguf") == self._digest

    def engine(self, dtype: str) -> AbstractContextManager[Engine]:
        return LlamaCppEngine(self.path, self.device)

    @property
    def generation_settings(self) -> dict[str, Any]:
        """llama-server takes these for its defaults."""
        names = {"temp": "temperature", "penalty_repeat": "repetition_penalty"}
        return {
            names.get(key, key): field.contents()
            for name, field in self._reader.fields.items()
            if (key := name.removeprefix("general.sampling.")) != name
        }

    def base_engine(self, dtype: str = "float32") -> AbstractContextManager[Engine]:
        return LlamaCppEngine(self._base_file, self.device)

    @cached_property
    def _base_file(self) -> Path:
        self._link([], self.scratch / "base.gguf")
        return self.scratch / "base.gguf"

    def _link(self, deltas: list[Delta], output: Path | None) -> Plan:
        self.host.name = self.record["base"]["model"]
        held = [delta.program.name for delta in self.host.deltas]
        priority = self.record["priority"] if deltas else []
        options = self._options | {"library": self.record["library"], "keep_going": True}
        return link(deltas, self.host, output, priority=priority, undo=held, gguf=True, **options)
