"""A model as graft sees it: the base that it was, and the programs that are linked into it.

Growing only pads the base's tensors and rescales its norms, whose originals are kept, as are
those of the slices that are edited in place. So the base can be read out of a linked model
exactly, with nothing else at hand.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from graftcore.errors import GraftError
from graftcore.families import Role, Shape, layer_of, renumbered
from graftcore.surgery import by_tensor, restore
from graftio.file_names import BASE_CONFIG, BASE_NORMS, CONFIG, RECORD, delta_file
from graftio.files import pretty_json
from graftio.formats.delta import Delta, read_delta, surgeries_in
from graftio.formats.gguf_record import is_gguf, linked_in
from graftio.formats.link_record import RECORD_KEY, LinkRecord, parse_record, read_record
from graftio.models.checkpoint import Checkpoint, find_checkpoint, read_json, require_shape
from graftio.models.config import shape_of
from graftio.models.gguf_model import GgufModel
from graftio.models.streaming import States, run_streamed
from graftio.models.tensors import Lazy, open_tensors, weights_digest
from graftio.models.vocabulary import Tokens

_SAMPLE = "the mill stood by a slow stream, 12 miles on."


def base_names(record: LinkRecord, names: Iterable[str]) -> dict[str, str]:
    """For each tensor of a linked model that holds one of the base's, that one's name."""
    shifts = {linked: base - linked for base, linked in enumerate(record["host_layers"])}
    layers = {name: layer_of(name) for name in names}
    return {
        name: name if layer is None else renumbered(name, shifts[layer])
        for name, layer in layers.items()
        if layer is None or layer in shifts
    }


def open_model(model: str | Path, weights: bool = True) -> Checkpoint | GgufModel:
    """A folder, an alias, a hub id or a GGUF file."""
    if is_gguf(model) and not Path(model).exists():
        raise GraftError(f"there is no model file {model}", fix="give its path with --model")
    if is_gguf(model) and Path(model).is_file():
        return GgufModel(Path(model))
    return find_checkpoint(model, weights)


class Host:
    def __init__(self, checkpoint: Checkpoint | GgufModel) -> None:
        self.checkpoint = checkpoint
        self.record: LinkRecord | None = None
        if isinstance(checkpoint, GgufModel):
            self.record = _record_in(checkpoint)
        elif (checkpoint.folder / RECORD).exists():
            self.record = read_record(checkpoint.folder)
        self.config: dict[str, Any] = checkpoint.config
        if self.record and isinstance(checkpoint, Checkpoint):
            self.config = read_json(checkpoint.folder / BASE_CONFIG)

    @staticmethod
    def find(model: str | Path | Host) -> Host:
        return model if isinstance(model, Host) else Host(open_model(model))

    @property
    def as_stored(self) -> Host:
        """Itself, unless it stands for another in a different form."""
        return self

    def checkpoint_for(self, purpose: str) -> Checkpoint:
        if isinstance(self.checkpoint, GgufModel):
            message = f"{purpose} needs a checkpoint, and {self.checkpoint.name} is a GGUF file"
            raise GraftError(message, fix="name the checkpoint that it was made from")
        return self.checkpoint

    @property
    def config_text(self) -> bytes:
        """The base's config.json, to the byte if it had one of its own."""
        own = self.checkpoint
        if isinstance(own, GgufModel) or own.is_wrapped:
            return pretty_json(self.config).encode()
        return (own.folder / (BASE_CONFIG if self.record else CONFIG)).read_bytes()

    @cached_property
    def name(self) -> str:
        return self.record["base"]["model"] if self.record else self.checkpoint.public_name

    @cached_property
    def shape(self) -> Shape:
        return shape_of(self.config, self.checkpoint.name)

    @cached_property
    def deltas(self) -> list[Delta]:
        own = self.checkpoint
        if self.record is None:
            return []
        if isinstance(own, GgufModel):
            return linked_in(own.reader, own.name)[1]
        return [read_delta(own.folder / delta_file(p["name"])) for p in self.record["programs"]]

    @cached_property
    def tensors(self) -> dict[str, Lazy]:
        """The base's tensors."""
        own, shape = self.checkpoint, self.shape
        if self.record is None:
            require_shape(own.tensors, shape, own.name)
            return own.tensors
        dtypes, base = self.record["base"]["dtypes"], {}
        for name, original in base_names(self.record, own.tensors).items():
            if not (shape.family.grows_as_llama and name.endswith("o_proj.bias")):
                tensor = own.tensors[name]
                size = shape.resized(name, tensor.shape)
                base[original] = tensor.corner(size, dtypes.get(original))
        for name, sites in by_tensor(surgeries_in(self.deltas).values()).items():
            base[name] = base[name].changed(partial(restore, sites=sites))
        if isinstance(own, GgufModel):
            return base | own.base_norms
        return base | open_tensors(own.folder / BASE_NORMS)

    @property
    def residual_norms(self) -> dict[str, Lazy]:
        """Those that growing rescales."""
        roles = {name: Role.of(name) for name in self.tensors}
        return {n: self.tensors[n] for n, role in roles.items() if role and role.is_residual_norm}

    @cached_property
    def weights_sha256(self) -> str:
        return weights_digest(self.tensors)

    @cached_property
    def sample_text(self) -> Tokens:
        return self.checkpoint.vocabulary.lone_turn(_SAMPLE)

    @cached_property
    def sample(self) -> States:
        """The base's states on that text."""
        sizes = {"hidden_size": self.shape.width, "head_dim": self.shape.head_dim}
        return run_streamed(self.config | sizes, self.tensors, [self.sample_text])

    @property
    def is_intact(self) -> bool:
        """Whether the base that is read out of a linked model is the one that went in."""
        return not self.record or self.weights_sha256 == self.record["base"]["weights_sha256"]

    def require_intact(self) -> None:
        if not self.is_intact:
            raise GraftError(
                "its weights were changed after linking, so its base cannot be recovered",
                self.checkpoint.name,
                "link the deltas in its graft/ folder to the base model again",
            )


def _record_in(model: GgufModel) -> LinkRecord | None:
    if RECORD_KEY not in model.reader.fields:
        return None
    record = parse_record(model.reader.fields[RECORD_KEY].contents(), model.name)
    if not model.base_norms:
        raise GraftError(
            "this file was converted from a checkpoint as it was linked, and does not hold that",
            model.name,
            f"pass --model {record['base']['model']}, with every delta that you want",
        )
    return record
