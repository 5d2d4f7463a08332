"""The conditions on all that a loader reads from a folder besides the tensors."""

from __future__ import annotations

import filecmp
from collections.abc import Sequence
from math import isclose
from pathlib import Path
from typing import Any

from graftcert.proof.weights import Key, Refuted, Weights, weight_files
from graftcore.families import FAMILIES

ROUNDING = 2.0**-23  # of a rescaled norm, and of its eps, which are stored in float32
_POST_NORM_EPS = 2.0**-7  # there the root of eps is rounded to 8 bits
_WINDOW = ("layer_types", "max_window_layers", "sliding_window", "use_sliding_window")
_FREE = ("dtype", "torch_dtype", "intermediate_size")
_TOKENIZER = (
    "generation_config.json tokenizer.json tokenizer_config.json tokenizer.model vocab.json "
    "special_tokens_map.json added_tokens.json merges.txt chat_template.jinja chat_template.json "
    "additional_chat_templates/*.jinja"
).split()
_UNDO = ("graft/link.json", "graft/base-config.json", "graft/base-norms.bin")
# Loaders read more kinds of file than anyone can list, so these are the kinds that they do not.
_INERT = (
    ".csv .gcert .gdelta .gif .graft .html .jpeg .jpg .jsonl .log .md .overlay .pdf .pem .png .pub "
    ".rst .sig .svg .tsv .txt .xlsx .xml"
).split()
_NOTICES = ("LICENSE", "LICENCE", "NOTICE", "USE_POLICY", "README", "Makefile")


def stray_files(folder: Path) -> list[str]:
    """Those that a loader might read, and that are no part of a link."""
    own = {folder / "config.json", *_tokenizer_files(folder), *(folder / name for name in _UNDO)}
    own.update(weights := weight_files(folder))
    if weights != [folder / "model.safetensors"]:
        own.add(folder / "model.safetensors.index.json")

    def is_inert(path: Path) -> bool:
        is_prose = path.suffix.lower() in _INERT and path.name != "vocab.txt"
        is_hidden = path.parts[0].startswith(".") and (len(path.parts) > 1 or not path.suffix)
        return is_prose or is_hidden or path.name.startswith(_NOTICES) and not path.suffix

    found = (p for p in folder.rglob("*") if p not in own and (p.is_symlink() or not p.is_dir()))
    return sorted(p.as_posix() for f in found if not is_inert(p := f.relative_to(folder)))


def check_folder(linked: Weights, base: Weights, hosts: Sequence[int]) -> None:
    if strays := stray_files(linked.path):
        raise Refuted(f"{strays[0]}: a loader might read this file in place of what is proved")
    ours, theirs = linked.path, base.path
    for name in sorted({p.relative_to(f) for f in (ours, theirs) for p in _tokenizer_files(f)}):
        if not filecmp.cmpfiles(ours, theirs, [str(name)], shallow=False)[0]:
            raise Refuted(f"{name} differs from the base's")
    wanted, found = dict(base.settings), dict(linked.settings)
    family, lists = base.family, layer_lists(base)
    if family.grows_as_llama and found.get("model_type") == "llama":
        # Llama with biases is the same network, if no layer slides.
        require("config.json: layer_types", ["full_attention"] * base.layers, lists["layer_types"])
        wanted = {key: value for key, value in wanted.items() if key not in _WINDOW}
        wanted |= FAMILIES["llama"].heading | {"attention_bias": True}
    elif hosts[0]:
        wanted |= _with_new_layers(base, hosts, linked.layers)
    if "rope_theta" in wanted.get("rope_parameters", ()):  # the same again, under the older keys
        again = {
            "rope_theta": rope_of(base)["rope_theta"],
            "rope_scaling": wanted["rope_parameters"],
        }
        wanted |= {key: value for key, value in again.items() if key in found}
    if "head_dim" in found or hosts[0]:
        wanted["head_dim"] = head_dim(base)
    if family.heads_fill_width and hosts[0]:
        keys = "num_attention_heads", "num_key_value_heads"
        wanted |= {
            k: linked[Key(kind, 0)].shape[0] // head_dim(base)
            for k, kind in zip(keys, "qk", strict=True)
        }
        require_same_groups(linked, base, hosts)
    wanted |= {"hidden_size": width_of(linked), "num_hidden_layers": linked.layers}
    eps = found.setdefault("rms_norm_eps", eps_of(base) if not hosts[0] else None)
    wanted["rms_norm_eps"] = wanted_eps(linked, base, eps)
    for key in sorted({*wanted, *found} - {*_FREE}):
        require(f"config.json: {key}", found.get(key), wanted.get(key))


def _with_new_layers(base: Weights, hosts: Sequence[int], layers: int) -> dict[str, Any]:
    """The keys of a config that go by the layer."""
    config, family, wanted = base.settings, base.family, dict[str, Any]()
    new = family.new_layer_under(rope_of(base))
    for key, values in layer_lists(base).items():
        kept = dict(zip(hosts, values, strict=True))
        wanted[key] = [kept.get(layer, new[key]) for layer in range(layers)]
    if wanted and "max_window_layers" in config:
        wanted["max_window_layers"] = config["max_window_layers"] + hosts[0]
    if family.has_experts:
        sparse = {n for own, n in enumerate(hosts) if Key("gate", own) not in base.tensors}
        wanted |= {"mlp_only_layers": sorted({*range(layers)} - sparse), "decoder_sparse_step": 1}
    return wanted


def require_same_groups(linked: Weights, base: Weights, hosts: Sequence[int]) -> None:
    """Where heads are added, each of the host's must keep its keys and values."""
    ours, theirs = (
        m[Key("q", n)].shape[0] / m[Key("k", n)].shape[0]
        for m, n in ((linked, hosts[0]), (base, 0))
    )
    require("the query heads for each key-value head", ours, theirs)


def head_dim(base: Weights) -> int:
    if norm := next((t for key, t in base.tensors.items() if key.kind == "q_norm"), None):
        return norm.shape[0]
    key = (
        f"{own.name}.attention.head_count" if (own := base.architecture) else "num_attention_heads"
    )
    return int(base[Key("q", 0)].shape[0] // base.settings[key])


def is_tied(base: Weights) -> bool:
    if base.is_gguf:
        return Key("head") not in base.tensors
    return bool(base.settings.get("tie_word_embeddings", base.family.tied_by_default))


def require(what: str, found: Any, wanted: Any) -> None:
    is_real = isinstance(found, float) and isinstance(wanted, float)
    if not (isclose(found, wanted, rel_tol=ROUNDING) if is_real else found == wanted):
        found, wanted = ("absent" if value is None else value for value in (found, wanted))
        raise Refuted(f"{what} is {found}, and must be {wanted}")


def _tokenizer_files(folder: Path) -> list[Path]:
    return [path for pattern in _TOKENIZER for path in folder.glob(pattern)]


def width_of(model: Weights) -> int:
    return model[Key("embedding")].shape[1]


def wanted_eps(linked: Weights, base: Weights, found: Any) -> float:
    eps = eps_of(base) * (1 if base.family.keeps_eps else width_of(base) / width_of(linked))
    is_rounded = base.family.post_norms and isinstance(found, float)
    return float(found if is_rounded and isclose(found, eps, rel_tol=_POST_NORM_EPS) else eps)


def eps_of(model: Weights) -> float:
    if model.architecture:
        return float(model.settings[f"{model.architecture.name}.attention.layer_norm_rms_epsilon"])
    return float(model.settings.get("rms_norm_eps", model.family.usual_eps))


def layer_lists(base: Weights) -> dict[str, list[Any]]:
    """As the config states them, or else implies them."""
    config, family, first = base.settings, base.family, base.layers
    if config.get("sliding_window", 4096) and family.name == "ministral":
        first = 0
    elif config.get("sliding_window", 4096) and config.get("use_sliding_window"):
        first = config.get("max_window_layers", 28)
    types = ["full_attention" if n < first else "sliding_attention" for n in range(base.layers)]
    implied: dict[str, list[Any]] = {"layer_types": types}
    if cycle := family.cycle:
        implied[cycle.key] = cycle.values(base.layers, config.get(cycle.length_key, 0))
    return {key: list(config.get(key) or implied[key])[: base.layers] for key in family.new_layer}


def rope_of(base: Weights) -> dict[str, Any]:
    """In the layers that see the whole prompt."""
    config = base.settings
    stated = config.get("rope_scaling") or config.get("rope_parameters") or {}
    stated = stated.get("full_attention", stated)
    plain = {
        "rope_theta": config.get("rope_theta", base.family.usual_theta),
        "rope_type": stated.get("type", "default"),
        "partial_rotary_factor": config.get("partial_rotary_factor") or 1,
    }
    length = {key: config[key] for key in ["original_max_position_embeddings"] if key in config}
    return plain | dict(stated) | length
