"""Error against time, for each job: LoRA's curve and graft's one point."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

_TITLES = {"hello": "hello", "fib4": "FIB-4", "phenoage": "PhenoAge", "facts": "100 facts"}
_OURS, _THEIRS = "#0072b2", "#d55e00"


def plot(jobs: dict[str, Any], path: Path) -> None:
    figure = Figure(figsize=(3 * len(jobs), 3.2), layout="constrained")
    panels = figure.subplots(1, len(jobs), squeeze=False)[0]
    for panel, (name, job) in zip(panels, jobs.items(), strict=True):
        ours, lora = job["graft"], job["lora"]
        curve = [*lora["curve"], [lora["seconds"], lora["error"]]]
        panel.plot(
            *zip(*curve, strict=True), "o-", color=_THEIRS, label="LoRA", markersize=4, zorder=3
        )
        panel.plot(ours["seconds"], ours["error"], "*", color=_OURS, label="graft", markersize=13)
        panel.set(title=_TITLES[name], xscale="log", xlim=(8, 3000), xlabel="seconds to build")
        if "comparators" in job:
            panel.set(yscale="log", ylabel="mean absolute error")
            for label in ("constant guess", "gradient boosting"):
                panel.axhline(job["comparators"][label], color="grey", linestyle=":", linewidth=1)
                panel.text(2800, job["comparators"][label], label, ha="right", va="bottom", size=8)
        else:
            panel.set(ylim=(-0.05, 1.05), ylabel="share of wrong answers")
    panels[0].legend(frameon=False)
    figure.savefig(path, dpi=100)
