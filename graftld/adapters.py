"""Have PEFT merge an adapter into its base, so that programs can be linked into the result."""

from __future__ import annotations

import warnings
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch

from graftcore.errors import GraftError, first_line
from graftcore.families import Role
from graftio.file_names import CONFIG, WEIGHTS
from graftio.files import pretty_json
from graftio.inference.generation import load_model
from graftio.models.checkpoint import Checkpoint, read_json
from graftio.models.host import Host
from graftio.models.storage import put_together
from graftio.models.tensors import Lazy, open_tensors, write_tensors

_SETTINGS, _WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_HEAD, _EMBEDDING = Role("head").name(), Role("embedding").name()
_PROBE_TOKENS, _ROUNDING = 32, 1e-3  # the latter as a share of the largest logit

_TYPES = ("LORA", "IA3", "LOHA", "LOKR")
# These leave the base as it is, or change it in a way that PEFT repeats when it loads the adapter.
_STARTS = (True, False, "gaussian", "orthogonal", "eva", "mica", "nora", "pissa", "olora")
_MERGE_IT = "merge it with PEFT where it was trained, and pass the saved model as --model"
_CONVERT_IT = "save it again with `path_initial_model_for_weight_conversion`, as a plain LoRA"
_SERVE_IT = "train a plain LoRA, or serve this one with PEFT on the base"
# A setting, what it makes of an adapter, and the fix.
_VARIANTS = {
    "alora_invocation_tokens": ("an aLoRA, which acts on only some of the tokens", _SERVE_IT),
    "arrow_config": ("an Arrow adapter, which picks a LoRA for each token", _SERVE_IT),
    "layer_replication": ("an adapter that adds layers", _MERGE_IT),
    "megatron_config": ("an adapter for Megatron", _MERGE_IT),  # PEFT would import what it names
    "use_qalora": ("a QA-LoRA", _MERGE_IT),
    "use_bdlora": ("a BD-LoRA", _MERGE_IT),
    "kasa_config": ("a KaSA adapter", _MERGE_IT),
    "velora_config": ("a VeLoRA", _MERGE_IT),
    "monteclora_config": ("a MonteCLoRA", _MERGE_IT),
}


def merged(host: Host, adapter: Path, scratch: Path) -> Host:
    """The base with the adapter in it, in a folder under `scratch`."""
    base, naming = host.checkpoint_for("an adapter"), host.shape.family.naming
    for name in (_SETTINGS, _WEIGHTS):  # without the second, PEFT would unpickle another file
        if not (adapter / name).is_file():
            fix = "name a folder that PEFT saved, in safetensors"
            raise GraftError(f"there is no {name} here", str(adapter), fix)
    _require_mergeable(adapter / _SETTINGS)
    if base.is_wrapped:
        message = f"graftld cannot merge an adapter into {host.name}, which also sees images"
        raise GraftError(message, str(adapter), _MERGE_IT)
    model = load_model(base.folder, "float32", "cpu")
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            state = _merge(model, adapter, host)
    except GraftError:
        raise
    except Exception as error:  # PEFT raises many kinds
        message = f"PEFT cannot merge this into {host.name}: {first_line(error)}"
        raise GraftError(message, str(adapter), "pass the model that it was trained on") from error
    folder, tensors = scratch / "merged", put_together(host.tensors, naming)
    if odd := sorted(state.keys() - tensors.keys() - {_HEAD}):  # experts are joined in memory
        raise GraftError(
            f"graftld cannot store `{odd[0]}` as {host.name} does", str(adapter), _MERGE_IT
        )
    folder.mkdir()
    (folder / CONFIG).write_bytes(host.config_text)
    if host.shape.tied and not state[_HEAD].equal(state[_EMBEDDING]):
        tensors[_HEAD] = tensors[_EMBEDDING]
        untied = host.config | {"tie_word_embeddings": False}
        (folder / CONFIG).write_text(pretty_json(untied), "utf-8")
    for name in tensors.keys() & state.keys():
        tensors[name] = Lazy(tensors[name].dtype, tensors[name].shape, state[name].detach)
    write_tensors(folder / WEIGHTS, tensors)
    base.copy_companions(folder)
    return Host(Checkpoint(folder, f"{host.name}+{adapter.resolve().name}"))


def _require_mergeable(path: Path) -> None:
    """PEFT loads some kinds with no error, and computes something other than what was trained."""
    from peft import PEFT_TYPE_TO_CONFIG_MAPPING, PeftType

    def refusal(what: str, fix: str) -> GraftError:
        return GraftError(f"graftld cannot merge {what}", str(path), fix)

    settings = read_json(path)
    kind = settings.get("peft_type") if isinstance(settings, dict) else None
    if kind not in _TYPES:
        raise refusal(f"an adapter of the type {kind}", f"use {', '.join(_TYPES)}, or {_MERGE_IT}")
    for key, (what, fix) in _VARIANTS.items():
        if settings.get(key):
            raise refusal(f"{what} (`{key}`)", fix)
    if (start := settings.get("init_lora_weights", True)) not in _STARTS:
        what = f"an adapter that began with `{start}`, which changes the base beyond repeating"
        raise refusal(what, _MERGE_IT if start == "loftq" else _CONVERT_IT)
    known = {field.name for field in fields(PEFT_TYPE_TO_CONFIG_MAPPING[PeftType(kind)])}
    if unknown := sorted(key for key, value in settings.items() if value and key not in known):
        what = f"an adapter with `{unknown[0]}`, which this version of PEFT would ignore"
        raise refusal(what, "upgrade peft, or delete the key if it does not matter")


def _merge(model: Any, adapter: Path, host: Host) -> dict[str, torch.Tensor]:
    """The merged tensors, if in the base's own layout they compute what the adapter does."""
    from peft import PeftModel, get_peft_model_state_dict

    shapes = {name: tensor.shape for name, tensor in model.state_dict().items()}
    embedding = model.get_input_embeddings()
    adapted = PeftModel.from_pretrained(model, adapter, torch_device="cpu")
    # PEFT only warns of a tensor that it lacks or has no use for.
    stored = set(open_tensors(adapter / _WEIGHTS))
    needed, used = (
        set(get_peft_model_state_dict(adapted, save_embedding_layers=with_tables))
        for with_tables in (False, True)
    )
    if odd := sorted(needed - stored | stored - needed - used):
        message = f"the adapter does not fit {host.name}: only one of them has `{odd[0]}`"
        raise GraftError(message, str(adapter), "pass the model that it was trained on")
    tokens = torch.linspace(0, host.shape.vocabulary - 1, _PROBE_TOKENS).long()[None]
    wanted = adapted(tokens).logits
    # If the two are tied, what is merged into the embedding must not reach the output matrix.
    embedding.weight = torch.nn.Parameter(embedding.weight.clone())
    whole = adapted.merge_and_unload()
    state: dict[str, torch.Tensor] = whole.state_dict()
    is_same = (whole(tokens).logits - wanted).abs().max() <= _ROUNDING * wanted.abs().max()
    if {name: tensor.shape for name, tensor in state.items()} != shapes or not is_same:
        message = f"merged, this adapter does not give the same model in the layout of {host.name}"
        raise GraftError(message, str(adapter), _MERGE_IT)
    return state
