"""The conditions on a GGUF file's metadata."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil, floor, isclose, log, pi, sqrt
from typing import Any

import numpy as np

from graftcert.proof import settings
from graftcert.proof.settings import require
from graftcert.proof.weights import Key, Refuted, Weights
from graftcore.families import Architecture

_EPS = "attention.layer_norm_rms_epsilon"
_NO_SETTING = ("GGUF.", "graft.", "general.architecture")


def check(linked: Weights, base: Weights, hosts: Sequence[int]) -> None:
    family, own, size = base.family, linked.architecture, settings.head_dim(base)
    if own is None or own not in (family.gguf, family.thin_gguf, base.architecture):
        name = family.gguf.name if family.gguf else "none"
        found = linked.settings.get("general.architecture")
        raise Refuted(f"general.architecture is {found}, and must be {name}")
    if own.is_tied and not settings.is_tied(base):
        raise Refuted(f"{own.name} has no output matrix, and the base has its own")
    _check_layers(linked, base, hosts, own)
    stated = _under(linked, own.name)
    wanted = _of_file(linked, base) if base.architecture else _of_config(linked, base, own, stated)

    def rows(kind: str, each: int) -> int | list[int]:
        found = (linked.tensors.get(Key(kind, layer)) for layer in range(linked.layers))
        sizes = [tensor.shape[0] // each if tensor else 0 for tensor in found]
        return sizes if len(set(sizes)) > 1 else sizes[0]

    wanted.setdefault("rope.dimension_count", size)
    if own.is_thin and wanted["rope.dimension_count"] != size:
        raise Refuted(f"{own.name} rotates the whole of each head, and the base only a part")
    wanted |= {
        "block_count": linked.layers,
        "embedding_length": settings.width_of(linked),
        "feed_forward_length": rows("gate", 1),
        "attention.head_count": rows("q", size),
        "attention.head_count_kv": rows("k", size),
        "attention.key_length": size,
        "attention.value_length": size,
        _EPS: settings.wanted_eps(linked, base, stated.get(_EPS)),
    }
    for key in sorted({*wanted, *stated}):
        require(f"{own.name}.{key}", stated.get(key), wanted.get(key))


def frequency_keys(linked: Weights) -> list[Key]:
    own = linked.architecture
    return [Key(f"`{stem}`") for stem in own.frequencies] if own else []


def _check_layers(linked: Weights, base: Weights, hosts: Sequence[int], own: Architecture) -> None:
    """llama.cpp goes by a layer's number, and by how many there are."""
    settings.require_same_groups(linked, base, hosts)
    if own.odd_depth in (linked.layers, base.layers * base.is_gguf) and own.odd_depth:
        raise Refuted(f"llama.cpp scales attention another way in {own.odd_depth} layers")
    if cycle := base.family.cycle:
        theirs = (
            cycle.values(base.layers) if base.is_gguf else settings.layer_lists(base)[cycle.key]
        )
        ours = cycle.values(linked.layers)
        require(f"`{cycle.key}` of the host's layers", [ours[layer] for layer in hosts], theirs)
        rope = {"factor": linked.settings.get(f"{own.name}.rope.scaling.factor")}
        new = base.family.new_layer_under(rope)
        for layer in (n for n in range(hosts[0]) if ours[n] != new[cycle.key]):
            if any(values.any() for _, values in linked[Key("o", layer)].filled_rows()):
                raise Refuted(f"layer {layer} attends, and llama.cpp gives it other positions")


def _under(model: Weights, name: str) -> dict[str, Any]:
    return {k.partition(".")[2]: v for k, v in model.settings.items() if k.startswith(f"{name}.")}


def _of_file(linked: Weights, base: Weights) -> dict[str, Any]:
    """A GGUF base's own. All that is outside its network must be there too, tokenizer and all."""
    names = [str(model.settings["general.architecture"]) for model in (linked, base)]
    for key in sorted({*linked.settings, *base.settings}):
        is_free = key.startswith((*_NO_SETTING, *(f"{name}." for name in names)))
        if not is_free and linked.settings.get(key) != base.settings.get(key):
            raise Refuted(f"{key} differs from the base's")
    return _under(base, names[1])


def _of_config(
    linked: Weights, base: Weights, own: Architecture, stated: dict[str, Any]
) -> dict[str, Any]:
    config, rope, size = base.settings, settings.rope_of(base), settings.head_dim(base)
    turning = int(size * rope["partial_rotary_factor"])
    scaling, slowing = _scaling(rope, turning, config)
    if not own.frequencies and set(slowing) != {1}:
        raise Refuted(f"{own.name} cannot turn its planes as the base does")
    for key in frequency_keys(linked):
        factors = linked.tensors.get(key)
        stored = factors.floats(factors.raw())[0] if factors else np.ones(turning // 2)
        for plane, (ours, theirs) in enumerate(zip(stored, slowing, strict=True)):
            if not isclose(ours, theirs, rel_tol=1e-5):
                name = key.kind.strip("`")
                raise Refuted(f"{name}.weight[{plane}] is {ours:.9g}, and must be {theirs:.9g}")
    wanted = {
        "context_length": config.get("max_position_embeddings", stated.get("context_length")),
        "vocab_size": base[Key("embedding")].shape[0],
        "rope.dimension_count": turning,
        "rope.freq_base": float(rope["rope_theta"]),
    }
    if base.family.slides:
        require(
            "config.json: query_pre_attn_scalar", config.get("query_pre_attn_scalar", 256), size
        )
        near = {"rope_type": "default", "rope_theta": config.get("rope_local_base_freq", 1e4)}
        near |= (config.get("rope_parameters") or {}).get("sliding_attention", {})
        require("the RoPE of the sliding layers", near["rope_type"], "default")
        wanted["rope.freq_base_swa"] = float(near["rope_theta"])
        wanted["attention.sliding_window"] = config.get("sliding_window", 4096)
    return wanted | {f"rope.scaling.{key}": value for key, value in scaling.items()}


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
    elif kind == "longrope":
        require("the long factors of RoPE", rope["long_factor"], rope["short_factor"])
        length = rope["original_max_position_embeddings"]
        factor = rope.get("factor") or config["max_position_embeddings"] / length
        gain = rope.get("attention_factor") or sqrt(1 + log(max(factor, 1)) / log(length))
        return {} if isclose(gain, 1) else {"attn_factor": float(gain)}, rope["short_factor"]
    elif kind != "default":
        keys = {"type": kind, "factor": float(rope["factor"])}
    return keys, list(1 / (kept + (1 - kept) / factor))
