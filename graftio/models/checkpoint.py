"""Find a model, and read its config, weights and tokenizer."""

from __future__ import annotations

import json
import re
import shutil
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from graftcore.errors import GraftError, first_line
from graftcore.families import Shape, text_config, text_name
from graftio.file_names import COMPANIONS, CONFIG, INDEX, NOTICES, WEIGHTS
from graftio.files import file_digest, parse_json, read_text
from graftio.models.config import family_of, shape_of
from graftio.models.hub import find_model as find_model
from graftio.models.storage import taken_apart
from graftio.models.tensors import Lazy, Tensors, open_tensors
from graftio.models.vocabulary import Vocabulary

MAX_JSON = 64 * 2**20
T = TypeVar("T")


def read_json(path: Path) -> Any:
    return parse_json(read_text(path, MAX_JSON), str(path))


class ModelFiles:
    """A folder in the usual Hugging Face layout, whatever its architecture."""

    def __init__(self, folder: Path, name: str) -> None:
        self.folder = folder
        self.name = name
        if not (folder / CONFIG).is_file():
            raise GraftError(f"there is no {CONFIG} here, so this is not a model", str(folder))
        self.config: dict[str, Any] = read_json(folder / CONFIG)

    @property
    def public_name(self) -> str:
        """Its hub id, or its folder's own name: no local path goes into a file."""
        return self.folder.resolve().name if Path(self.name) == self.folder else self.name

    @property
    def vocabulary_size(self) -> int:
        return int(self.config.get("text_config", self.config)["vocab_size"])

    @cached_property
    def weight_files(self) -> list[Path]:
        if (self.folder / WEIGHTS).exists():
            return [self.folder / WEIGHTS]
        if not (self.folder / INDEX).exists():
            raise GraftError(
                f"{self.name} has no {WEIGHTS}",
                fix="convert its weights to safetensors; graft never unpickles a file",
            )
        index = read_json(self.folder / INDEX)
        shards = index.get("weight_map") if isinstance(index, dict) else None
        if not isinstance(shards, dict) or any(Path(str(s)).name != s for s in shards.values()):
            raise GraftError("this is not a list of shards in its folder", str(self.folder / INDEX))
        return [self.folder / shard for shard in sorted(set(shards.values()))]

    @property
    def companions(self) -> list[str]:
        paths = [path for pattern in COMPANIONS for path in self.folder.glob(pattern)]
        return sorted(path.relative_to(self.folder).as_posix() for path in paths)

    @cached_property
    def companion_digests(self) -> dict[str, str]:
        return {name: file_digest(self.folder / name) for name in self.companions}

    @property
    def notices(self) -> list[str]:
        return sorted(
            p.name for pattern in NOTICES for p in self.folder.glob(pattern) if p.is_file()
        )

    def copy_companions(self, folder: Path) -> None:
        """With the notices, which go wherever the weights do."""
        for name in (*self.companions, *self.notices):
            (folder / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(self.folder / name, folder / name)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        from transformers import AutoTokenizer

        try:
            tokenizer: Any = AutoTokenizer.from_pretrained(self.folder, trust_remote_code=False)
            usable = len(tokenizer.backend_tokenizer.encode("a", add_special_tokens=False)) > 0
        except Exception as error:  # tokenizers raises bare exceptions
            raise GraftError(
                f"cannot load the tokenizer of {self.name}: {first_line(error)}"
            ) from error
        if not usable:
            raise GraftError(
                f"{self.name} has no tokenizer", fix="add its tokenizer.json to the folder"
            )
        path = self.folder / "generation_config.json"
        settings = read_json(path) if path.exists() else {}
        stops = settings.get("eos_token_id") if isinstance(settings, dict) else None
        options = (stops, self.config.get("eos_token_id"), tokenizer.eos_token_id)
        stops = next((option for option in options if option is not None), [])
        stop_tokens = tuple(stops) if isinstance(stops, list) else (stops,)
        return Vocabulary(tokenizer, self.vocabulary_size, stop_tokens, self.name)

    @property
    def splits_as_saved(self) -> bool:
        """For some model types, transformers splits text its own way whatever the files say."""
        if not (path := self.folder / "tokenizer.json").exists():
            return False
        saved, loaded = (
            read_json(path),
            json.loads(self.vocabulary.tokenizer.backend_tokenizer.to_str()),
        )

        def rules(tokenizer: dict[str, Any]) -> list[str]:
            text = json.dumps([tokenizer.get("normalizer"), tokenizer.get("pre_tokenizer")])
            return re.findall(r'"(?:type|Regex)": "(?:[^"\\]|\\.)*"', text)

        return rules(saved) == rules(loaded)


class Checkpoint(ModelFiles):
    """A model of a family that graft can edit."""

    def __init__(self, folder: Path, name: str) -> None:
        super().__init__(folder, name)
        self.path, stated = folder, self.config
        self.config = text_config(stated) if isinstance(stated, dict) else stated
        self.is_wrapped = self.config is not stated  # it is the text model of a larger one
        family_of(self.config, name)

    @cached_property
    def shape(self) -> Shape:
        return shape_of(self.config, self.name)

    @property
    def vocabulary_size(self) -> int:
        return self.shape.vocabulary

    @cached_property
    def tensors(self) -> dict[str, Lazy]:
        """Under graft's own names."""
        shape, stored = self.shape, dict[str, Lazy]()
        for name, tensor in (t for path in self.weight_files for t in open_tensors(path).items()):
            if own := text_name(name, self.is_wrapped):
                stored[own] = tensor
        found = taken_apart(stored, shape.family.naming, lambda _: shape.heads // shape.kv_heads)
        require_shape(found, shape, self.name)
        return found


def require_shape(tensors: Tensors, shape: Shape, model: str) -> None:
    for role in shape.roles():
        tensor = tensors.get(role.name())
        if tensor is None or tensor.shape != shape.dimensions(role):
            raise GraftError(
                f"{model} does not match its config: {shape.family.naming.name_of(role)} should "
                f"have the shape {list(shape.dimensions(role))}, "
                f"and is {list(tensor.shape) if tensor else 'missing'}"
            )


def find_checkpoint(model: str | Path, weights: bool = True) -> Checkpoint:
    """A folder, an alias or a hub id. An unsupported model is refused before its weights are."""
    return find_model(model, Checkpoint, weights)
