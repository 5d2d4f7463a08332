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
from graftio.formats.delta import Delta, read_delta, surgeries_in
from graftio.formats.link_record import LinkRecord, read_record
from graftio.models.checkpoint import Checkpoint, find_checkpoint, read_json
from graftio.models.config import shape_of
from graftio.models.tensors import Lazy, open_tensors, weights_digest


def base_names(record: LinkRecord, names: Iterable[str]) -> dict[str, str]:
    """For each tensor of a linked model that holds one of the base's, that one's name."""
    shifts = {linked: base - linked for base, linked in enumerate(record["host_layers"])}
    layers = {name: layer_of(name) for name in names}
    return {
        name: name if layer is None else renumbered(name, shifts[layer])
        for name, layer in layers.items()
        if layer is None or layer in shifts
    }


class Host:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        self.record: LinkRecord | None = None
        self.config_file = checkpoint.folder / CONFIG
        if (checkpoint.folder / RECORD).exists():
            self.record = read_record(checkpoint.folder)
            self.config_file = checkpoint.folder / BASE_CONFIG
        self.config: dict[str, Any] = read_json(self.config_file)

    @staticmethod
    def find(model: str | Path | Host) -> Host:
        return model if isinstance(model, Host) else Host(find_checkpoint(model))

    @cached_property
    def name(self) -> str:
        return self.record["base"]["model"] if self.record else self.checkpoint.public_name

    @cached_property
    def shape(self) -> Shape:
        return shape_of(self.config, self.checkpoint.name)

    @cached_property
    def deltas(self) -> list[Delta]:
        linked = self.record["programs"] if self.record else []
        return [read_delta(self.checkpoint.folder / delta_file(entry["name"])) for entry in linked]

    @cached_property
    def tensors(self) -> dict[str, Lazy]:
        """The base's tensors."""
        if self.record is None:
            return self.checkpoint.tensors
        dtypes, base = self.record["base"]["dtypes"], {}
        for name, original in base_names(self.record, self.checkpoint.tensors).items():
            role, tensor = Role.of(name), self.checkpoint.tensors[name]
            if (
                role
                and (role.kind, role.part) == ("o", "bias")
                and self.shape.family.grows_as_llama
            ):
                continue
            if role is not None:
                tensor = tensor.corner(self.shape.dimensions(role), dtypes.get(original))
            base[original] = tensor
        for name, sites in by_tensor(surgeries_in(self.deltas).values()).items():
            base[name] = base[name].changed(partial(restore, sites=sites))
        return base | open_tensors(self.checkpoint.folder / BASE_NORMS)

    @cached_property
    def weights_sha256(self) -> str:
        return weights_digest(self.tensors)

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
