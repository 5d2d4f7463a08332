"""Time, memory, size and speed."""

from __future__ import annotations

import json
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from bench.workshop import EXAMPLES, Workshop, command
from graftio.file_names import CONFIG, WEIGHTS
from graftio.models.checkpoint import find_checkpoint
from graftio.models.config import shape_of
from graftio.models.host import Host
from graftio.models.tensors import Lazy, write_tensors


def growth(folder: Path) -> dict[str, Any]:
    record = Host.find(folder).record
    assert record
    size = record["size"]
    return {
        **size["linked"],
        "ratio": round(size["linked"]["parameters"] / size["base"]["parameters"], 3),
    }


def builds(shop: Workshop) -> dict[str, Any]:
    """Compile and link, each in a process of its own."""
    results: dict[str, Any] = {}
    for name in ("hello", "phenoage"):
        delta, folder = shop.folder / f"{name}.gdelta", shop.folder / name
        results[name] = {
            "compile": asdict(
                command("graftc", EXAMPLES / f"{name}.graft", "--model", shop.model, "-o", delta)
            ),
            "link": asdict(command("graftld", delta, "--model", shop.model, "-o", folder)),
            "size": growth(folder),
        }
    return results | {"all examples": growth(shop.everything())}


def memory(shop: Workshop) -> dict[str, Any]:
    """Link into a random model of over 3 GB."""
    base, folder = find_checkpoint(shop.model), shop.folder / "large"
    folder.mkdir(exist_ok=True)
    sizes = {
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_hidden_layers": 26,
        "head_dim": 64,
    }
    config = base.config | sizes | {"num_attention_heads": 32, "num_key_value_heads": 8}
    (folder / CONFIG).write_text(json.dumps(config))
    for name in base.companions:
        shutil.copyfile(base.folder / name, folder / name)
    shape = shape_of(config, "large")
    roles = shape.roles()

    def noise(size: tuple[int, ...]) -> Lazy:
        return Lazy("BF16", size, lambda: torch.rand(size).sub_(0.5).mul_(0.07))

    tensors = {role.name(): noise(shape.dimensions(role)) for role in roles}
    write_tensors(folder / WEIGHTS, tensors)
    delta, linked = folder.with_suffix(".gdelta"), shop.folder / "large-linked"
    results = {
        "model_gb": round((folder / WEIGHTS).stat().st_size / 1e9, 2),
        "largest_tensor_gb": round(2 * max(tensor.size for tensor in tensors.values()) / 1e9, 2),
        "compile": asdict(
            command("graftc", EXAMPLES / "hello.graft", "--model", folder, "-o", delta)
        ),
        "link": asdict(command("graftld", delta, "--model", folder, "-o", linked)),
    }
    for path in (folder, linked):
        shutil.rmtree(path)
    return results
