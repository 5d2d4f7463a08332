"""What each kind of link costs as a checkpoint and as a q8_0 file, beside its base."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from pathlib import Path
from statistics import median
from typing import Any

from bench import ollama
from bench.facts import corpus_of, fitted
from bench.people import ANSWERS, invented_facts
from bench.workshop import FORMULAS, Workshop, command
from graftcert.proof.weights import open_weights
from graftcert.proving import prove
from graftio.file_names import WEIGHTS
from graftio.models.checkpoint import find_checkpoint

_FIB4 = "Age 61, AST 80, ALT 45, Platelets 150. FIB-4?"
_FACTS = invented_facts(100 // len(ANSWERS))
LINKS = {  # with a question that each answers
    "identity and faq": (("identity", "faq"), "Who are you?"),
    "100 facts": (("facts",), f"What is the {_FACTS[0]['relation']} of {_FACTS[0]['subject']}?"),
    "bmi": (("bmi",), "BMI 70 kg 1.75 m"),
    "fib4": (("fib4",), _FIB4),
    "ten tools": (("home/tools.json",), "Lock the front door."),
    "nine examples": (("hello", *FORMULAS), _FIB4),
}
_GGUF = "--quant", "q8_0", "--modelfile"
_STORY = "The river bends twice before it reaches the old mill, and then runs straight. " * 12
_ROUNDS, _TOKENS = 7, 48


def measure(shop: Workshop, names: tuple[str, ...] = tuple(LINKS)) -> dict[str, Any]:
    if "100 facts" in names and not (delta := shop.folder / "facts.gdelta").exists():
        fitted(shop, "facts", corpus_of(_FACTS))
        command("engraft", "bake", shop.folder / "facts.overlay", "-o", delta)
    files = {"base": shop.linked("base.gguf", (), *_GGUF)}
    results: dict[str, dict[str, Any]] = {"base": {"cache_kb_a_token": _cache(files["base"])}}
    for name in names:
        files[name] = shop.folder / f"{name.replace(' ', '-')}.gguf"
        results[name] = _sizes(shop, LINKS[name][0], files[name], files["base"])
    with ollama.serving() as server:
        models = {name: f"model-{number}" for number, name in enumerate(files)}
        for name, model in models.items():
            server.add(model, files[name])
            if name in LINKS:
                results[name]["says"] = server.generate(model, LINKS[name][1], 12)["response"]
        for name, speeds in _speeds(server, models).items():
            results[name] |= speeds
    return results


def _sizes(shop: Workshop, programs: tuple[str, ...], file: Path, base: Path) -> dict[str, Any]:
    deltas = [path for name in programs for path in shop.delta_paths(name)]
    folder = file.with_suffix("")
    file.unlink(missing_ok=True)
    seconds = [
        command("graftld", *deltas, "--model", shop.model, "-o", *output).seconds
        for output in ([folder], [file, *_GGUF])
    ]
    shards = find_checkpoint(shop.model).folder.glob("*.safetensors")
    config, proofs = open_weights(folder).settings, [prove(own).proof for own in (folder, file)]
    ratio = (folder / WEIGHTS).stat().st_size / sum(shard.stat().st_size for shard in shards)
    shutil.rmtree(folder)
    return {
        "checkpoint": round(ratio, 2),
        "layers": config["num_hidden_layers"],
        "width": config["hidden_size"],
        "gguf": round(file.stat().st_size / base.stat().st_size, 2),
        "cache_kb_a_token": _cache(file),
        "link_seconds": seconds,
        "proved": all(proof.holds for proof in proofs),
    }


def _cache(file: Path) -> float:
    """In float16."""
    tensors = open_weights(file).tensors.items()
    return round(sum(2 * t.shape[0] for key, t in tensors if key.kind in ("k", "v")) / 1000, 1)


def _speeds(server: ollama.Ollama, models: Mapping[str, str]) -> dict[str, dict[str, float]]:
    """The models take turns. Each prompt starts anew, so that nothing comes from the cache."""
    rates = {(name, stage): list[float]() for name in models for stage in ("prompt_eval", "eval")}
    for number in range(_ROUNDS):
        for name, model in models.items():
            reply = server.generate(model, f"{number}. {_STORY}The", _TOKENS, raw=True)
            for stage in ("prompt_eval", "eval"):
                rates[name, stage].append(
                    1e9 * reply[f"{stage}_count"] / reply[f"{stage}_duration"]
                )
    return {
        name: {
            key: round(value, 2)
            for label, stage in (("prompt", "prompt_eval"), ("generation", "eval"))
            for key, value in (
                (f"{label}_tokens_a_second", median(rates[name, stage])),
                (label, median(rates[name, stage]) / median(rates["base", stage])),
            )
        }
        for name in models
    }
