"""A GGUF file under test."""

from __future__ import annotations

import hashlib
from contextlib import AbstractContextManager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch

from graftcert.certificate import Binding
from graftcert.engines.engine import Engine
from graftcert.engines.llamacpp import LlamaCppEngine
from graftcert.proof.weights import PLAIN, Key
from graftcert.subjects.subject import Subject, as_linked
from graftcore import __version__
from graftcore.errors import GraftError
from graftcore.families import LAYER_KINDS, Role
from graftio.files import file_digest
from graftio.formats.delta import Delta
from graftio.formats.gguf_record import linked_in, open_gguf
from graftio.formats.link_record import GgufOptions
from graftio.models.checkpoint import Checkpoint
from graftio.models.host import Host, base_names
from graftio.models.tensors import Lazy, Tensors
from graftld.api import link

_SCORES, _PREFIX = "tokenizer.ggml.scores", "tokenizer.ggml.add_space_prefix"
_ADDED = ("general.", _PREFIX)  # since the first release


class Gguf(Subject):
    undo_method = "none in place; the host's tensors equal those of the base, quantised alike"

    def __init__(self, path: Path, base: str | Path | None, scratch: Path, device: str) -> None:
        super().__init__(base, scratch, device)
        self.path, self._reader = path, open_gguf(path)
        self.record, deltas = linked_in(self._reader, str(path))
        self.deltas = as_linked(deltas, self.record)
        self._options = self.record.get("gguf", GgufOptions(quant=None, uniform=False, wide=True))
        self._quant = self._options["quant"]
        self.dtypes = (f"llama.cpp {self._quant or 'unquantised'}",)

    @cached_property
    def host(self) -> Host:
        if not self.base:
            message = f"cannot find the base of this GGUF, {self.record['base']['model']}"
            raise GraftError(message, fix="name the base model with --base")
        return Host(Checkpoint(self.base.folder, self.base.name))

    @cached_property
    def tensors(self) -> Tensors:
        if self.host.weights_sha256 != self.record["base"]["weights_sha256"]:
            message = f"{self.path} was not linked from the weights of {self.host.checkpoint.name}"
            raise GraftError(message, fix="name its base model with --base")
        known = (*LAYER_KINDS, "embedding", "final_norm")
        keys = {Role(*key).name(): key for key in self.weights.tensors if key.kind in known}
        if Role("head").name() in self.host.tensors:
            keys[Role("head").name()] = Key("embedding" if self.host.shape.tied else "head")
        originals = base_names(self.record, keys)
        return {
            name: Lazy(
                "F32", self.weights[key].shape, partial(self._load, key, originals.get(name))
            )
            for name, key in keys.items()
        }

    def _load(self, key: Key, original: str | None) -> torch.Tensor:
        """A quantised matrix gets the base's own values back; `_host_fault` compares those."""
        stored = self.weights[key]
        values = stored.floats(stored.raw()).reshape(stored.shape)
        order = self.weights.row_order(key.kind, len(values), self.host.shape.head_dim)
        tensor = torch.from_numpy(values[np.argsort(order)])
        if original and stored.type not in PLAIN:
            base = self.host.tensors[original]
            tensor[tuple(map(slice, base.shape))] = base.load()
        return tensor

    @cached_property
    def _digest(self) -> str:
        return file_digest(self.path)

    def binding(self) -> Binding:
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

    def _host_fault(self) -> str | None:
        if self.host.weights_sha256 != self.record["base"]["weights_sha256"]:
            return "the host's weights differ from the base's"
        base = open_gguf(self._base_file)
        return self._changed_setting(base) or self._changed_matrix(base)

    def _changed_setting(self, base: Any) -> str | None:
        """The sizes are left to `prove_settings`, and no engine reads the link record."""
        ours, theirs = _settings(self._reader), _settings(base)
        if self.record["linker"] != __version__:  # it left some out
            theirs = {k: v for k, v in theirs.items() if k in ours or not k.startswith(_ADDED)}
        changed = (key for key in sorted({*ours, *theirs}) if ours.get(key) != theirs.get(key))
        return next((f"{key} differs from the base's" for key in changed), None)

    def _changed_matrix(self, base: Any) -> str | None:
        layers = self.record["host_layers"]
        edits = self.record["map"].get("edits", [])  # unquantised; `holds_its_edits` checks them
        edited = {Role(edit["matrix"], edit["layer"]).name("gguf") for edit in edits}
        ours = {tensor.name: tensor.data for tensor in self._reader.tensors}
        for tensor in base.tensors:
            _, layer, rest = (tensor.name + ".").split(".", 2)
            if layer.isdigit() and tensor.data.ndim == 2 and tensor.name not in edited:
                grown = ours.get(f"blk.{layers[int(layer)]}.{rest[:-1]}", np.empty((0, 0)))
                if not np.array_equal(
                    grown[: len(tensor.data), : tensor.data.shape[1]], tensor.data
                ):
                    return f"{tensor.name} differs from the base's"
        return None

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
        path, fields = self.scratch / "base.gguf", self._reader.fields
        self._link([], path)
        if self.record["linker"] != __version__ and _SCORES in fields:
            _split_by_ids(path, prefix=_PREFIX not in fields or fields[_PREFIX].contents())
        return path

    def _link(self, deltas: list[Delta], output: Path) -> None:
        self.host.name = self.record["base"]["model"]
        priority = self.record["priority"] if deltas else []
        link(
            deltas,
            self.host,
            output,
            priority=priority,
            keep_going=True,
            **self._options,
        )


def _split_by_ids(path: Path, *, prefix: bool) -> None:
    """0.1.0 scored a SentencePiece token by its id. Its certificates compare with such a base."""
    fields = gguf.GGUFReader(path, "r+").fields
    for number, part in enumerate(fields[_SCORES].data):
        fields[_SCORES].parts[part][0] = -float(number)
    fields[_PREFIX].parts[-1][0] |= prefix


def _settings(reader: Any) -> dict[str, bytes]:
    own = (
        "GGUF.",
        "graft.",
        "general.architecture",
        reader.fields["general.architecture"].contents(),
    )
    return {key: b"".join(f.parts) for key, f in reader.fields.items() if not key.startswith(own)}
