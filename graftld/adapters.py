"""Merge a LoRA adapter into its base, so that programs can be linked into the result."""

from __future__ import annotations

import re
import shutil
from functools import partial
from pathlib import Path
from typing import Any

import torch

from graftcore.errors import GraftError
from graftio.models.checkpoint import Checkpoint, read_json
from graftio.models.file_names import CONFIG, WEIGHTS
from graftio.models.host import Host
from graftio.models.tensors import Lazy, open_tensors, write_tensors

_SETTINGS, _WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_FACTOR = re.compile(r"base_model\.model\.(.+)\.lora_([AB])\.weight")
_UNSUPPORTED = ("use_dora", "rank_pattern", "alpha_pattern", "fan_in_fan_out", "layer_replication")
_BY_HAND = "merge it with PEFT's merge_and_unload(), and pass the result as --model"


def merged(host: Host, adapter: Path, scratch: Path) -> Host:
    """The base with the adapter in it, in a folder under `scratch`."""
    for name in (_SETTINGS, _WEIGHTS):
        if not (adapter / name).is_file():
            raise GraftError(
                f"there is no {name} here", str(adapter), "name a folder that PEFT saved"
            )
    host.require_intact()
    scale, tensors = _scale(read_json(adapter / _SETTINGS), adapter), dict(host.tensors)
    factors: dict[str, dict[str, Lazy]] = {}
    for name, tensor in open_tensors(adapter / _WEIGHTS).items():
        if not (found := _FACTOR.fullmatch(name)):
            raise GraftError(f"`{name}` is not a LoRA factor", str(adapter), _BY_HAND)
        factors.setdefault(f"{found[1]}.weight", {})[found[2]] = tensor
    for name, pair in factors.items():
        shapes = [pair[side].shape if side in pair else () for side in "BA"]
        whole = tensors[name].shape if name in tensors else ()
        if len(whole) != 2 or shapes != [(whole[0], *shapes[1][:1]), (*shapes[0][1:], whole[1])]:
            message = f"the adapter does not fit `{name}` of {host.name}"
            raise GraftError(message, str(adapter), "pass the model that it was trained on")
        tensors[name] = Lazy(tensors[name].dtype, whole, partial(_sum, tensors[name], pair, scale))
    folder = scratch / "merged"
    folder.mkdir()
    write_tensors(folder / WEIGHTS, tensors)
    shutil.copyfile(host.config_file, folder / CONFIG)
    host.checkpoint.copy_companions(folder)
    return Host(Checkpoint(folder, f"{host.name}+{adapter.resolve().name}"))


def _scale(settings: Any, adapter: Path) -> float:
    where = str(adapter / _SETTINGS)
    if not isinstance(settings, dict) or settings.get("peft_type") != "LORA":
        raise GraftError("this is not a LoRA adapter", where, _BY_HAND)
    if option := next((name for name in _UNSUPPORTED if settings.get(name)), None):
        raise GraftError(f"graftld cannot merge an adapter with `{option}`", where, _BY_HAND)
    rank, alpha = settings.get("r"), settings.get("lora_alpha")
    if not (isinstance(rank, int) and rank > 0 and isinstance(alpha, int | float)):
        raise GraftError("`r` and `lora_alpha` must be numbers, with `r` above 0", where)
    return float(alpha / (rank**0.5 if settings.get("use_rslora") else rank))


def _sum(weight: Lazy, pair: dict[str, Lazy], scale: float) -> torch.Tensor:
    """In float64, so that the result rounds alike on every processor."""
    base = weight.load()
    return (base.double() + scale * pair["B"].load().double() @ pair["A"].load().double()).to(
        base.dtype
    )
