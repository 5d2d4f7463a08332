"""The conditions on all that a loader reads besides the tensors."""

from __future__ import annotations

import filecmp
from collections.abc import Sequence
from math import ceil, floor, isclose, log, pi
from pathlib import Path
from typing import Any

import numpy as np

from graftcert.proof.weights import Key, Refuted, Weights, weight_files

ROUNDING = 2.0**-23  # of a rescaled norm, and of its eps, which are stored in float32
_GGUF = {
    "llama": "llama",
    "mistral": "llama",
    "ministral": "llama",
    "qwen2": "llama",
    "qwen3": "qwen3",
}
_UNEVEN: dict[Any, str] = {"deci": "llama", "openelm": "qwen3"}  # these have a size for each layer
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
    types, rope = _layer_types(base), _rope(base.settings)
    if wanted["model_type"] == "qwen2" and found.get("model_type") == "llama":
        # Llama with biases is the same network, if no layer slides.
        _require("config.json: layer_types", ["full_attention"] * base.layers, types)
        wanted = {key: value for key, value in wanted.items() if key not in _WINDOW}
        wanted |= {"model_type": "llama", "architectures": ["LlamaForCausalLM"]}
        wanted["attention_bias"] = True
    elif "layer_types" in found and wanted["model_type"] not in ("llama", "mistral"):
        kept = dict(zip(hosts, types, strict=True))
        wanted["layer_types"] = [kept.get(n, "full_attention") for n in range(linked.layers)]
        if "max_window_layers" in wanted:
            wanted["max_window_layers"] += hosts[0]
    elif wanted["model_type"] not in ("llama", "mistral") and hosts[0]:
        raise Refuted("config.json: layer_types is absent")
    if "rope_parameters" in wanted:  # the same again, under the older keys
        again = {"rope_theta": rope["rope_theta"], "rope_scaling": wanted["rope_parameters"]}
        wanted |= {key: value for key, value in again.items() if key in found}
    if "head_dim" in found or hosts[0]:
        wanted["head_dim"] = head_dim(base)
    wanted |= {"hidden_size": _width(linked), "num_hidden_layers": linked.layers}
    wanted["rms_norm_eps"] = _eps(linked, base)
    found.setdefault("rms_norm_eps", 1e-6)
    for key in sorted({*wanted, *found} - {*_FREE}):
        _require(f"config.json: {key}", found.get(key), wanted.get(key))


def check_gguf(linked: Weights, base: Weights, hosts: Sequence[int]) -> None:
    config, name = base.settings, linked.settings.get("general.architecture")
    _require("general.architecture", _UNEVEN.get(name, name), _GGUF[config["model_type"]])
    if name == "openelm" and not config.get("tie_word_embeddings"):
        raise Refuted("openelm has no output matrix, and the base has its own")
    found = {k.partition(".")[2]: v for k, v in linked.settings.items() if k.startswith(f"{name}.")}
    size, rope = head_dim(base), _rope(config)

    def rows(kind: str, each: int) -> int | list[int]:
        found = (linked.tensors.get(Key(kind, layer)) for layer in range(linked.layers))
        sizes = [tensor.shape[0] // each if tensor else 0 for tensor in found]
        return sizes if len(set(sizes)) > 1 else sizes[0]

    wanted = {
        "block_count": linked.layers,
        "context_length": config.get("max_position_embeddings", found.get("context_length")),
        "embedding_length": _width(linked),
        "vocab_size": base[Key("embedding")].shape[0],
        "feed_forward_length": rows("gate", 1),
        "attention.head_count": rows("q", size),
        "attention.head_count_kv": rows("k", size),
        "attention.key_length": size,
        "attention.value_length": size,
        "attention.layer_norm_rms_epsilon": _eps(linked, base),
        "rope.dimension_count": size,
        "rope.freq_base": float(rope["rope_theta"]),
    }
    scaling, slowing = _scaling(rope, size, config)
    if name in ("qwen3", "openelm") and set(slowing) != {1}:
        raise Refuted("llama.cpp cannot turn a Qwen3's planes as the base does")
    wanted |= {f"rope.scaling.{key}": value for key, value in scaling.items()}
    for key in sorted({*wanted, *found}):
        _require(f"{name}.{key}", found.get(key), wanted.get(key))
    factors = linked.tensors.get(Key("`rope_freqs`"))
    stored = factors.floats(factors.raw())[0] if factors else np.ones(size // 2)
    for plane, (ours, theirs) in enumerate(zip(stored, slowing, strict=True)):
        if not isclose(ours, theirs, rel_tol=1e-5):
            raise Refuted(f"rope_freqs.weight[{plane}] is {ours:.9g}, and must be {theirs:.9g}")


def head_dim(base: Weights) -> int:
    return int(base[Key("q", 0)].shape[0] // base.settings["num_attention_heads"])


def require_known_family(base: Weights) -> None:
    """The theorem is about these networks, whose layers add what they read through a norm."""
    if base.settings.get("model_type") not in _GGUF:
        raise Refuted(f"nothing is proved of the model type {base.settings.get('model_type')}")


def _require(what: str, found: Any, wanted: Any) -> None:
    is_real = isinstance(found, float) and isinstance(wanted, float)
    if not (isclose(found, wanted, rel_tol=ROUNDING) if is_real else found == wanted):
        found, wanted = ("absent" if value is None else value for value in (found, wanted))
        raise Refuted(f"{what} is {found}, and must be {wanted}")


def _tokenizer_files(folder: Path) -> list[Path]:
    return [path for pattern in _TOKENIZER for path in folder.glob(pattern)]


def _width(model: Weights) -> int:
    return model[Key("embedding")].shape[1]


def _eps(linked: Weights, base: Weights) -> float:
    return float(base.settings.get("rms_norm_eps", 1e-6) * _width(base) / _width(linked))


def _layer_types(base: Weights) -> list[str]:
    config, first = base.settings, base.layers
    if config.get("sliding_window", 4096) and config["model_type"] == "ministral":
        first = 0
    elif config.get("sliding_window", 4096) and config.get("use_sliding_window"):
        first = config.get("max_window_layers", 28)
    implied = ["full_attention" if n < first else "sliding_attention" for n in range(base.layers)]
    return list(config.get("layer_types") or implied)


def _rope(config: dict[str, Any]) -> dict[str, Any]:
    stated = config.get("rope_scaling") or config.get("rope_parameters") or {}
    plain = {
        "rope_theta": config.get("rope_theta", 1e4),
        "rope_type": stated.get("type", "default"),
    }
    return plain | dict(stated)


def _scaling(
    rope: dict[str, Any], size: int, config: dict[str, Any]
) -> tuple[dict[str, Any], list[float]]:
    """The keys under `rope.scaling`, and what `rope_freqs` divides each plane's frequency by."""
    kind, factor, keys = rope["rope_type"], rope.get("factor", 1), dict[str, Any]()
    kept = np.ones(size // 2)  # each plane's share of its own frequency
    if kind == "llama3":
        frequencies = rope["rope_theta"] ** (-np.arange(0, size, 2) / size)
        turns = rope["original_max_position_embeddings"] * frequencies / (2 * pi)
        kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
    elif kind == "yarn":
        length = rope.get("original_max_position_embeddings") or config["max_position_embeddings"]
        factor = factor or config["max_position_embeddings"] / length
        step = log(max(factor, 1)) / 10
        gain = 1 + step
        if rope.get("attention_factor") is not None:
            gain = float(rope["attention_factor"])
        elif rope.get("mscale") and rope.get("mscale_all_dim"):
            gain = (1 + step * rope["mscale"]) / (1 + step * rope["mscale_all_dim"])
        betas = rope.get("beta_fast") or 32, rope.get("beta_slow") or 1
        if (is_cut := rope.get("truncate", True)) and betas == (32, 1):  # all that llama.cpp knows
            keys = {"type": kind, "factor": float(factor), "original_context_length": length}
            gain /= 1 + step
        else:
            low, high = (size / 2 * log(length / (2 * pi * b), rope["rope_theta"]) for b in betas)
            low, high = (floor(low), ceil(high)) if is_cut else (low, high)
            low, high = max(low, 0), min(high, size - 1)
            kept = 1 - np.clip((np.arange(size // 2) - low) / (high - low or 1e-3), 0, 1)
        keys |= {} if isclose(gain, 1) else {"attn_factor": gain}
    elif kind != "default":
        keys = {"type": kind, "factor": float(rope["factor"])}
    return keys, list(1 / (kept + (1 - kept) / factor))
