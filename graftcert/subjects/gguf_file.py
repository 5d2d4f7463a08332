"""A GGUF file under test."""

from __future__ import annotations

import hashlib
from abc import abstractmethod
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
from graftcert.proof.weights import PLAIN, Key, Weights, open_weights
from graftcert.subjects.subject import Subject, as_linked
from graftcore import __version__
from graftcore.errors import GraftError
from graftcore.families import LAYER_KINDS, Role
from graftio.files import file_digest
from graftio.formats.delta import Delta
from graftio.formats.gguf_record import linked_in, open_gguf
from graftio.formats.link_record import GgufOptions
from graftio.models.gguf_model import GgufModel
from graftio.models.host import Host, base_names
from graftio.models.tensors import Lazy, Tensors
from graftio.models.thin_host import for_thin_layers
from graftld.api import link

_SCORES, _PREFIX = "tokenizer.ggml.scores", "tokenizer.ggml.add_space_prefix"
_ADDED = ("general.", _PREFIX)  # since the first release


def open_subject(path: Path, base: str | Path | None, scratch: Path, device: str) -> Subject:
    model = GgufModel(path)
    return (Extended if model.base_norms else Converted)(model, base, scratch, device)


class _Gguf(Subject):
    def __init__(
        self, model: GgufModel, base: str | Path | None, scratch: Path, device: str
    ) -> None:
        super().__init__(base, scratch, device)
        self._model, self.path, self._reader = model, model.path, model.reader
        self.record, deltas = linked_in(self._reader, model.name)
        self.deltas = as_linked(deltas, self.record)
        self._options = self.record.get("gguf", GgufOptions(quant=None, uniform=False, wide=True))
        self._quant = self._options["quant"]
        self.dtypes = (f"llama.cpp {self._quant or 'unquantised'}",)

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

    @property
    @abstractmethod
    def _base_file(self) -> Path:
        """For llama.cpp to run."""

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


class Extended(_Gguf):
    """Its base is a GGUF file too, which can be read out of it."""

    undo_method = "graftld --undo: drop the new layers and blocks, and restore the saved norms"

    def __init__(
        self, model: GgufModel, base: str | Path | None, scratch: Path, device: str
    ) -> None:
        super().__init__(model, base, scratch, device)
        if kind := model.fields.get("general.file_type"):
            names = {own.value: own.name.lower() for own in gguf.LlamaFileType}
            name = names.get(kind.contents(), "_unknown").partition("_")[2]
            self._quant = None if name in ("f32", "f16", "bf16") else name
            self.dtypes = (f"llama.cpp {self._quant or 'unquantised'}",)

    @cached_property
    def host(self) -> Host:
        return Host(self._model)

    @property
    def tensors(self) -> Tensors:
        return self._model.tensors

    def _host_fault(self) -> str | None:
        """The settings, tokenizer and template are left to `prove_settings`."""
        if not self.host.is_intact:
            return "the host's weights were changed after linking"
        if self.base and self.base_host.weights_sha256 != self.host.weights_sha256:
            return "the host's weights differ from the base's"
        return None

    @property
    def _base_file(self) -> Path:
        return self.base_path


class Converted(_Gguf):
    """Its base is a checkpoint, which is written as GGUF in the same way to compare with."""

    undo_method = "none in place; the host's tensors equal those of the base, quantised alike"

    @cached_property
    def host(self) -> Host:
        is_thin = self.weights.architecture and self.weights.architecture.is_thin
        return for_thin_layers(self.base_host) if is_thin else self.base_host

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
        tensor -= self.host.shape.family.norm_offset * Role(*key).is_norm
        if original and stored.type not in PLAIN:
            base = self.host.tensors[original]
            tensor[tuple(map(slice, base.shape))] = base.load()
        return tensor

    def _host_fault(self) -> str | None:
        if self.host.weights_sha256 != self.record["base"]["weights_sha256"]:
            return "the host's weights differ from the base's"
        base = open_gguf(self._base_file)
        return self._changed_setting(base) or self._changed_matrix(open_weights(self._base_file))

    def _changed_setting(self, base: Any) -> str | None:
        """The sizes are left to `prove_settings`, and no engine reads the link record."""
        ours, theirs = _settings(self._reader), _settings(base)
        if self.record["linker"] != __version__:  # it left some out
            theirs = {k: v for k, v in theirs.items() if k in ours or not k.startswith(_ADDED)}
        changed = (key for key in sorted({*ours, *theirs}) if ours.get(key) != theirs.get(key))
        return next((f"{key} differs from the base's" for key in changed), None)

    def _changed_matrix(self, base: Weights) -> str | None:
        layers, size = self.record["host_layers"], self.host.shape.head_dim
        edits = self.record["map"].get("edits", [])  # unquantised; `holds_its_edits` checks them
        edited = {Key(edit["matrix"], edit["layer"]) for edit in edits}
        for key, theirs in base.tensors.items():
            if key.layer is not None and len(theirs.shape) == 2 and key not in edited:
                ours = self.weights.tensors.get(key._replace(layer=layers[key.layer]))
                wanted = theirs.raw()[np.argsort(base.row_order(key.kind, theirs.shape[0], size))]
                found = ours.raw()[: len(wanted), : wanted.shape[1]] if ours else wanted[:0]
                order = np.argsort(self.weights.row_order(key.kind, len(found), size))
                if not np.array_equal(found[order], wanted):
                    return f"{theirs.name} differs from the base's"
        return None

    @cached_property
    def _base_file(self) -> Path:
        path, fields = self.scratch / "base.gguf", self._reader.fields
        self._link([], path)
        if self.record["linker"] != __version__ and _SCORES in fields:
            _split_by_ids(path, prefix=_PREFIX not in fields or fields[_PREFIX].contents())
        return path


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
