"""Have PEFT merge an adapter into its base, so that programs can be linked into the result."""

from __future__ import annotations

import shutil
import warnings
from pathlib import Path
from typing import Any

import torch

from graftcore.errors import GraftError, first_line
from graftcore.families import Role
from graftio.file_names import CONFIG, WEIGHTS
from graftio.inference.generation import load_model
from graftio.models.checkpoint import Checkpoint, read_json
from graftio.models.host import Host
from graftio.models.tensors import Lazy, open_tensors, write_tensors

_SETTINGS, _WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_PROBE_TOKENS, _ROUNDING = 32, 1e-3  # the latter as a share of the largest logit


def merged(host: Host, adapter: Path, scratch: Path) -> Host:
    """The base with the adapter in it, in a folder under `scratch`."""
    for name in (_SETTINGS, _WEIGHTS):  # without the second, PEFT would unpickle another file
        if not (adapter / name).is_file():
            fix = "name a folder that PEFT saved"
            raise GraftError(f"there is no {name} here", str(adapter), fix)
    settings = read_json(adapter / _SETTINGS)
    if not isinstance(settings, dict) or settings.get("peft_type") != "LORA":
        raise GraftError("this is not a LoRA adapter", str(adapter / _SETTINGS))
    if settings.get("megatron_config"):  # PEFT would import a module that the file names
        raise GraftError("graftld does not merge an adapter for Megatron", str(adapter / _SETTINGS))
    model = load_model(host.checkpoint.folder, "float32", "cpu")
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            state = _merge(model, adapter, host)
    except GraftError:
        raise
    except Exception as error:  # PEFT raises many kinds
        message = f"PEFT cannot merge this into {host.name}: {first_line(error)}"
        raise GraftError(message, str(adapter), "pass the model that it was trained on") from error
    tensors = {
        name: Lazy(tensor.dtype, tensor.shape, state[name].detach) if name in state else tensor
        for name, tensor in host.tensors.items()
    }
    folder = scratch / "merged"
    folder.mkdir()
    write_tensors(folder / WEIGHTS, tensors)
    shutil.copyfile(host.config_file, folder / CONFIG)
    host.checkpoint.copy_companions(folder)
    return Host(Checkpoint(folder, f"{host.name}+{adapter.resolve().name}"))


def _merge(model: Any, adapter: Path, host: Host) -> dict[str, torch.Tensor]:
    """The merged tensors, if in the base's own layout they compute what the adapter does."""
    from peft import PeftModel, get_peft_model_state_dict

    names = set(model.state_dict())
    adapted = PeftModel.from_pretrained(model, adapter, torch_device="cpu")
    stored = {name for name in open_tensors(adapter / _WEIGHTS) if "lora_" in name}
    loaded = get_peft_model_state_dict(adapted, save_embedding_layers=False)
    if odd := sorted(stored ^ {name for name in loaded if "lora_" in name}):
        message = f"the adapter does not fit {host.name}: only one of them has `{odd[0]}`"
        raise GraftError(message, str(adapter), "pass the model that it was trained on")
    tokens = torch.linspace(0, host.shape.vocabulary - 1, _PROBE_TOKENS).long()[None]
    wanted = adapted(tokens).logits
    whole = adapted.merge_and_unload()
    state: dict[str, torch.Tensor] = whole.state_dict()
    head, embedding = (state[Role(kind).name()] for kind in ("head", "embedding"))
    is_same = (whole(tokens).logits - wanted).abs().max() <= _ROUNDING * wanted.abs().max()
    if set(state) != names or not is_same or (host.shape.tied and not head.equal(embedding)):
        message = f"merged, this adapter does not give the same model in the layout of {host.name}"
        fix = "merge it into a checkpoint of its own with PEFT, and pass that as --model"
        raise GraftError(message, str(adapter), fix)
    return state
