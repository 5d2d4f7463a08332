"""Build each job both ways, and measure the two saved models with the same code."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from bench.rival.comparators import comparators
from bench.rival.jobs import NAMES, Job, facts_corpus, job
from bench.rival.lora import final_states
from bench.rival.plot import plot
from bench.workshop import EXAMPLES, Workshop, command
from graftcert.engines.transformers import TransformersEngine
from graftcert.suite import built_in
from graftio.files import pretty_json
from graftio.inference.generation import Generator, divergence
from graftio.models.checkpoint import find_checkpoint
from graftio.models.vocabulary import Tokens, user_turn

_TIMED_TOKENS = 48
Figures = dict[str, Any]


class Yardstick:
    """Off-scope KL from the base, at every token of the built-in probes' prompts."""

    def __init__(self, base: Generator) -> None:
        self._base = base.model
        self._texts = [base.vocabulary.tokens(probe.content) for probe in built_in()]
        self._before = self._states(base.model)

    @torch.no_grad()
    def _states(self, model: Any) -> torch.Tensor:
        states, own = final_states(model, self._texts), dict[Tokens, torch.Tensor]()
        for text, some in zip(self._texts, states, strict=True):
            own |= {text[: length + 1]: state for length, state in enumerate(some)}
        return torch.stack(list(own.values()))  # a shared opening counts once

    @torch.no_grad()
    def measure(self, model: Any) -> Figures:
        pairs = zip(self._before.split(256), self._states(model).split(256), strict=True)
        kl = torch.cat(
            [
                divergence(*(x.double().log_softmax(-1) for x in logits))
                for a, b in pairs
                for logits in [(self._base.lm_head(a), model.lm_head(b))]
            ]
        )
        return {"max_kl": float(f"{kl.max():.2g}"), "mean_kl": float(f"{kl.mean():.2g}")}


def measure(
    shop: Workshop, panels: Path | None, seconds: float, names: Sequence[str] = NAMES
) -> Figures:
    """Each job's figures are kept in the folder, so that a second run goes on from there."""
    shop = Workshop(shop.model, shop.folder / "rival")
    shop.folder.mkdir(exist_ok=True)
    base = TransformersEngine(find_checkpoint(shop.model).folder)
    yardstick, results = Yardstick(base), {}
    for name in names:
        path = shop.folder / f"{name}.json"
        if not path.exists():
            chosen = job(name, panels)
            ours = _graft(shop, chosen, yardstick)
            allowed = ours["seconds"] if name == "facts" else seconds
            lora = _lora(shop, chosen, yardstick, allowed, panels)
            figures = {"graft": ours, "lora": lora, "ratios": ratios(ours, lora)}
            if chosen.formula:
                figures["comparators"] = comparators(chosen, base)
            path.write_text(pretty_json(figures), "utf-8")
        results[name] = json.loads(path.read_text("utf-8"))
    plot(results, shop.folder / "rival.png")
    return {"model": shop.model, "base_tokens_per_second": _speed(base), "jobs": results}


def ratios(ours: Figures, lora: Figures) -> Figures:
    """LoRA's figure over ours. If it never reaches our error, its time is only a lower bound."""
    points = [*lora["curve"], [lora["seconds"], lora["error"]]]
    reached = [seconds for seconds, error in points if error <= ours["error"]]

    def over(theirs: float, own: float) -> float | str:
        ratio = theirs / own if own else (math.inf if theirs else 1.0)
        return float(f"{ratio:.2g}") if math.isfinite(ratio) else "infinite"

    return {
        "reaches_our_error": bool(reached),
        "time": over(min(reached, default=lora["seconds"]), ours["seconds"]),
        "error": over(lora["error"], ours["error"]),
        "max_kl": over(lora["max_kl"], ours["max_kl"]),
    }


def _graft(shop: Workshop, chosen: Job, yardstick: Yardstick) -> Figures:
    folder, model = shop.folder / chosen.name, ("--model", shop.model)
    delta, overlay = folder.with_suffix(".gdelta"), folder.with_suffix(".overlay")
    if chosen.name == "facts":
        facts_corpus().write(source := folder.with_suffix(".jsonl"))
        costs = [command("engraft", "fit", source, *model, "-o", overlay)]
        costs.append(command("engraft", "bake", overlay, "-o", delta))
    else:
        costs = [command("graftc", EXAMPLES / f"{chosen.name}.graft", *model, "-o", delta)]
    costs.append(command("graftld", delta, *model, "-o", folder))
    return {
        "seconds": round(sum(cost.seconds for cost in costs), 1),
        "peak_gib": max(cost.peak_gib for cost in costs),
        "bytes": delta.stat().st_size,
        **_outcome(folder, chosen, yardstick),
    }


def _lora(
    shop: Workshop, chosen: Job, yardstick: Yardstick, seconds: float, panels: Path | None
) -> Figures:
    folder = shop.folder / f"{chosen.name}-lora"
    arguments = (shop.model, chosen.name, seconds, folder, panels or "")
    cost = command("python", "-m", "bench.rival.lora", *arguments)
    return {
        **json.loads((folder / "training.json").read_text("utf-8")),
        "peak_gib": cost.peak_gib,
        "bytes": (folder / "adapter/adapter_model.safetensors").stat().st_size,
        **_outcome(folder / "merged", chosen, yardstick),
    }


def _outcome(folder: Path, chosen: Job, yardstick: Yardstick) -> Figures:
    engine = TransformersEngine(folder)
    figures = {"error": chosen.error(engine, chosen.test), "tokens_per_second": _speed(engine)}
    return figures | yardstick.measure(engine.model)


@torch.inference_mode()
def _speed(generator: Generator) -> float:
    """One stream in transformers; the best of three."""
    ids, mask = generator.padded([generator.vocabulary.prompt(user_turn("Tell me a story."))])
    lengths, times = dict.fromkeys(("min_new_tokens", "max_new_tokens"), _TIMED_TOKENS), []
    for _ in range(3):
        start = time.perf_counter()
        generator.model.generate(ids, attention_mask=mask, do_sample=False, **lengths)
        times.append(time.perf_counter() - start)
    return round(_TIMED_TOKENS / min(times), 1)
