"""Load a `qwen4_exp` checkpoint with stock transformers, but for its table, which stays on disk."""

from __future__ import annotations

import copy
import hashlib
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from engraft.hosts.addressing import Addressing
from engraft.hosts.disk_table import TABLE, DiskTable, Stored, stored_tensors
from graftcore.errors import GraftError, first_line
from graftcore.hashing import digest
from graftio.inference.generation import pick_device
from graftio.models.checkpoint import ModelFiles
from graftio.models.tensors import DTYPES

MODEL_TYPES = ("qwen4_exp", "qwen4_exp_text")
_TYPES = DTYPES | {"I64": torch.int64}
_UNUSED = ("mtp.", "model.visual.")


class NativeFiles(ModelFiles):
    def __init__(self, folder: Path, name: str) -> None:
        super().__init__(folder, name)
        if self.config.get("quantization_config"):
            raise GraftError(f"{name} is already quantised", fix="use its unquantised checkpoint")
        if not self.config.get("text_config", self.config).get("ple_layer_ids"):
            raise GraftError(f"{name} has no n-gram table: its `ple_layer_ids` is empty")

    @cached_property
    def stored(self) -> dict[str, Stored]:
        found = {n: t for path in self.weight_files for n, t in stored_tensors(path).items()}
        return {name: found[name] for name in sorted(found) if not name.startswith(_UNUSED)}

    @cached_property
    def weights_sha256(self) -> str:
        """Of the table, only its shape counts: an overlay checks each row that it replaces."""

        def content(name: str, tensor: Stored) -> str:
            return "" if TABLE.search(name) else hashlib.sha256(tensor.read()).hexdigest()

        return digest({n: [t.dtype, t.shape, content(n, t)] for n, t in self.stored.items()})

    def load(self, dtype: str, device: str) -> Any:
        from transformers import AutoConfig, Qwen4ExpForCausalLM
        from transformers.utils import logging

        logging.disable_progress_bar()
        target = pick_device(device)
        try:
            config: Any = AutoConfig.from_pretrained(self.folder, trust_remote_code=False)
            config = config.get_text_config()
            without_table = copy.deepcopy(config)
            without_table.ngram_vocab_size_base = 2
            weights = {
                name: torch.frombuffer(t.read(), dtype=_TYPES[t.dtype]).reshape(t.shape)
                for name, t in self.stored.items()
                if not TABLE.search(name)
            }
            loaded: Any = Qwen4ExpForCausalLM.from_pretrained(
                None,
                config=without_table,
                state_dict=weights,
                dtype=dtype,
                output_loading_info=True,
            )
        except Exception as error:  # transformers raises many kinds
            raise GraftError(f"cannot load {self.name}: {first_line(error)}") from error
        model, report = loaded
        model.to(target).requires_grad_(False)
        missing = [name for name in report["missing_keys"] if ".ple_embedding." not in name]
        if missing:
            raise GraftError(f"{self.name} does not match its config: {min(missing)} is missing")
        for number in config.ple_layer_ids:
            self._attach_table(model, config, number - 1)
        return model

    def _attach_table(self, model: Any, config: Any, layer: int) -> None:
        hashing = hashing_in(model, layer)
        with torch.device("meta"):
            whole = type(hashing)(config, config.ple_embed_dim, layer, hashing.ple_layer_index)
        hashing.ngram_heads_vocab_sizes.copy_(torch.tensor(whole.head_vocab_sizes))
        hashing.ngram_heads_offsets.copy_(torch.tensor(whole.head_offsets))
        shards = {
            int(found[2] or 0): tensor
            for name, tensor in self.stored.items()
            if (found := TABLE.search(name)) and int(found[1]) == layer
        }
        if sum(shard.shape[0] for shard in shards.values()) < whole.total_vocab_size:
            raise GraftError(f"{self.name} does not match its config: part of its table is missing")
        ordered = [shards[number] for number in sorted(shards)]
        hashing.ngram_embedding = DiskTable(ordered, model.device, model.dtype)


def hashing_in(model: Any, layer: int) -> Any:
    """The module that hashes tokens; its `ngram_embedding` is the table."""
    return model.get_decoder().layers[layer].ple.ple_embedding


def addressing_of(hashing: Any) -> Addressing:
    numbers = (
        hashing.layer_multipliers,
        hashing.ngram_heads_vocab_sizes,
        hashing.ngram_heads_offsets,
    )
    multipliers, sizes, offsets = (tuple(some.tolist()) for some in numbers)
    return Addressing(multipliers, sizes, offsets, hashing.eos_token_id)
