"""A GGUF file as a model: its settings as a config, and its tensors with their blocks intact."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from graftcore.errors import GraftError, first_line
from graftcore.families import GGUF, NO_GGUF, Architecture, Role, Shape
from graftcore.hashing import digest
from graftio.formats.gguf_record import BASE_NORM_KEYS, BASE_SETTING_KEYS, open_gguf
from graftio.models.config import shape_of
from graftio.models.gguf_config import config_of
from graftio.models.gguf_tokenizer import vocabulary_in
from graftio.models.storage import from_gguf, taken_apart
from graftio.models.tensors import DTYPES, Lazy
from graftio.models.vocabulary import Vocabulary

ARCHITECTURE_KEY = "general.architecture"


class GgufModel:
    """Of a linked file, the `tensors` are its own, and all else is its base's."""

    def __init__(self, path: Path) -> None:
        self.path, self.name, self.public_name = path, str(path), path.name
        self.reader, self.weight_files = open_gguf(path), [path]
        fields = self.reader.fields
        if "split.count" in fields and fields["split.count"].contents() > 1:
            fix = "join the parts with llama-gguf-split --merge"
            raise GraftError("this is one part of a model", self.name, fix)

    @cached_property
    def fields(self) -> dict[str, Any]:
        """The base's metadata."""
        kept = _under(fields := self.reader.fields, BASE_SETTING_KEYS)
        own = "GGUF.", "graft.", *[f"{self._architecture.name}."] * bool(kept)
        return {key: field for key, field in fields.items() if not key.startswith(own)} | kept

    @cached_property
    def architecture(self) -> Architecture:
        """The base's."""
        return self._known(self.fields)

    @cached_property
    def config(self) -> dict[str, Any]:
        if self.architecture.is_thin:
            raise self._unsupported(self.architecture.name)
        settings = _under(self.fields, f"{self.architecture.name}.")
        values = {key: field.contents() for key, field in settings.items()}
        return config_of(self.architecture, values, self._stored, self.name)

    @cached_property
    def shape(self) -> Shape:
        return shape_of(self.config, self.name)

    @cached_property
    def tensors(self) -> dict[str, Lazy]:
        own, shape = self._architecture, self.shape
        found = taken_apart(self._stored, own.naming, self._per_group)
        known = {f"{stem}.weight" for stem in own.frequencies}
        if odd := [name for name in found if not Role.of(name) and name not in known]:
            raise GraftError(f"graft does not know the tensor {odd[0]}", self.name)
        return {
            name: from_gguf(role, tensor, shape, own) if (role := Role.of(name)) else tensor
            for name, tensor in found.items()
        }

    @cached_property
    def base_norms(self) -> dict[str, Lazy]:
        """Of a linked file, those that were rescaled."""
        found = {}
        for name, field in _under(self.reader.fields, BASE_NORM_KEYS).items():
            try:
                values = np.frombuffer(base64.b64decode(field.contents()), "<f4")
            except (ValueError, TypeError) as error:
                message = f"the base's {name} is damaged: {first_line(error)}"
                raise GraftError(message, self.name, "link the model again") from error
            found[name] = Lazy("F32", values.shape, partial(torch.tensor, values))
        return found

    @cached_property
    def vocabulary(self) -> Vocabulary:
        values = {k: field.contents() for k, field in _under(self.fields, "tokenizer.").items()}
        title = self.fields.get("general.name")
        return vocabulary_in(values, str(title.contents()) if title else "", self.name)

    @cached_property
    def companion_digests(self) -> dict[str, str]:
        template = self.fields.get("tokenizer.chat_template")
        return {"tokenizer.chat_template": digest(template and template.contents())}

    @cached_property
    def _architecture(self) -> Architecture:
        return self._known(self.reader.fields)

    def _known(self, fields: Mapping[str, Any]) -> Architecture:
        name = str(fields[ARCHITECTURE_KEY].contents()) if ARCHITECTURE_KEY in fields else "unnamed"
        if name not in GGUF:
            raise self._unsupported(name)
        return GGUF[name]

    def _unsupported(self, name: str) -> GraftError:
        message = f"{self.name} has the architecture {name}, which graft cannot extend"
        if name in NO_GGUF:
            return GraftError(f"{message}: {NO_GGUF[name]}", fix="use its checkpoint")
        known = (name for name, own in GGUF.items() if not own.is_thin)
        return GraftError(message, fix=f"use one of {', '.join(known)}")

    @cached_property
    def _stored(self) -> dict[str, Lazy]:
        found = {}
        for tensor in self.reader.tensors:
            kind, shape = tensor.tensor_type.name, tuple(tensor.shape.tolist()[::-1])
            found[tensor.name] = Lazy(kind, shape, partial(self._load, tensor, kind, shape))
        return found

    def _load(self, tensor: Any, kind: str, shape: tuple[int, ...]) -> torch.Tensor:
        """Read and not mapped, so that pages do not pile up."""
        data = np.fromfile(self.path, np.uint8, tensor.n_bytes, offset=tensor.data_offset)
        return torch.from_numpy(data).view(DTYPES.get(kind, torch.uint8)).reshape(*shape[:-1], -1)

    def _per_group(self, layer: int) -> int:
        key, fields = f"{self._architecture.name}.attention.head_count", self.reader.fields
        both = fields[key].contents(), fields.get(f"{key}_kv", fields[key]).contents()
        heads, groups = (own[layer] if isinstance(own, list) else own for own in both)
        return int(heads // max(groups, 1))


def _under(fields: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    return {k.removeprefix(prefix): field for k, field in fields.items() if k.startswith(prefix)}
