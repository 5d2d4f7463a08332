"""A model as graft sees it: the base that it was, and the programs that are linked into it.

Growing only pads the base's tensors and rescales its norms, whose originals are kept. So the
base can be read out of a linked model exactly, with nothing else at hand.
"""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from typing import Any

from graftcore.checkpoint import CONFIG, Checkpoint, find_checkpoint, read_json
from graftcore.delta import Delta, read_delta
from graftcore.errors import GraftError
from graftcore.families import Role, Shape, renumbered, shape_of
from graftcore.schemas import require_valid
from graftcore.tensors import Lazy, open_tensors, weights_digest

RECORD = "graft/link.json"
BASE_CONFIG = "graft/base-config.json"
BASE_NORMS = "graft/base-norms.bin"  # safetensors, under a name that no loader picks up


def delta_file(name: str) -> str:
    return f"graft/{name}.gdelta"


class Host:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        self.record: dict[str, Any] | None = None
        self.config_file = checkpoint.folder / CONFIG
        if (path := checkpoint.folder / RECORD).exists():
            self.record = read_json(path)
            require_valid(self.record, "link", str(path), "link the model again")
            self.config_file = checkpoint.folder / BASE_CONFIG
        self.config: dict[str, Any] = read_json(self.config_file)

    @staticmethod
    def find(model: str | Path | Host) -> Host:
        return model if isinstance(model, Host) else Host(find_checkpoint(model))

    @cached_property
    def name(self) -> str:
        """The base's hub id, or its folder's own name: no local path goes into a file."""
        if self.record:
            return str(self.record["base"]["model"])
        local = Path(self.checkpoint.name) == self.checkpoint.folder
        return self.checkpoint.folder.resolve().name if local else self.checkpoint.name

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
        added, dtypes = (
            self.checkpoint.shape.layers - self.shape.layers,
            self.record["base"]["dtypes"],
        )
        base = {}
        for name, tensor in self.checkpoint.tensors.items():
            role, original = Role.of(name), renumbered(name, -added)
            if role is None:
                base[original] = tensor
            elif role.layer is None or role.layer >= added:
                base[original] = tensor.corner(self.shape.dimensions(role), dtypes.get(original))
        return base | open_tensors(self.checkpoint.folder / BASE_NORMS)

    @cached_property
    def weights_sha256(self) -> str:
        return weights_digest(self.tensors)

    def require_intact(self) -> None:
        if self.record and self.weights_sha256 != self.record["base"]["weights_sha256"]:
            raise GraftError(
                "its weights were changed after linking, so its base cannot be recovered",
                self.checkpoint.name,
                "link the deltas in its graft/ folder to the base model again",
            )
