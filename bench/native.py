"""Facts in a small trained `qwen4_exp`: routing, mass weighting, and a table of full size."""

from __future__ import annotations

import json
import shutil
import struct
from dataclasses import asdict, replace
from itertools import count
from math import isqrt
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.torch import load_file, save_file
from scipy import stats

from bench import small_native
from bench.facts import corpus_of
from bench.people import invented_facts
from bench.workshop import Workshop, command
from engraft import api
from engraft.corpora.wordings import TEST
from engraft.evaluation import Examiner, neutral_text, share
from engraft.hosts.host import FactHost
from graftcore.interpreter import Floats
from graftcore.table import says

_STEPS, _PEOPLE = 1000, 20
_FULL_HEAD = 20_000_000
_VARIANTS: dict[str, dict[str, Any]] = {
    "pinned, then released": {},
    "pinned throughout": {"routing": "pinned"},
    "free throughout": {"routing": "free"},
    "no mass weighting": {"mass_weighting": False},
}


def trained(shop: Workshop) -> Path:
    if not (folder := shop.folder / "small-native").exists():
        small_native.train(folder, _STEPS)
    return folder


def measure(shop: Workshop, seeds: int = 3) -> dict[str, Any]:
    host, corpus = api.open_host(trained(shop)), corpus_of(invented_facts(_PEOPLE))
    results, right = dict[str, Any](), dict[str, Floats]()
    for name, changes in _VARIANTS.items():
        overlays = [api.fit(corpus, host, api.Settings(seed, **changes)) for seed in range(seeds)]
        right[name] = np.array([_right(host, overlay) for overlay in overlays])
        results[name] = {
            "exact": right[name].sum(axis=1).tolist(),
            "neutral_kl": [neutral_text(Examiner(host, o))["mean_kl"] for o in overlays],
            "the default's lead": _interval(next(iter(right.values())) - right[name], corpus),
        }
    unedited = share(map(bool, _right(host, replace(overlays[0], entries=()))))
    return results | {"unedited": unedited, "rows": len(overlays[0].rows)}


def _right(host: FactHost, overlay: api.Overlay) -> list[float]:
    """Answers are always generated with free routing, as any engine would run the model."""
    asked = [(s.content, s.fact.answer) for s in overlay.corpus.split(TEST)]
    said = Examiner(host, overlay).exact_answers(asked)
    return [float(says(text, answer)) for text, (_, answer) in zip(said, asked, strict=True)]


def _interval(leads: Floats, corpus: api.Corpus) -> list[float]:
    """The mean of [seeds, sentences] and its 95% interval. Each person is one case."""
    people = np.array([sentence.fact.subject for sentence in corpus.split(TEST)])
    means = np.array([leads[:, people == person].mean() for person in corpus.subjects])
    half = stats.t.ppf(0.975, len(means) - 1) * stats.sem(means)
    return [round(float(means.mean() + side * half), 4) for side in (0, -1, 1)]


def full_table(shop: Workshop) -> dict[str, Any]:
    """Peak memory of a fit when the table has 320 million rows, in a sparse file of zeros."""
    folder = shop.folder / "full-table"
    shutil.rmtree(folder, ignore_errors=True)
    rows = with_sparse_table(trained(shop), folder, _FULL_HEAD)
    corpus_of(invented_facts(1)).write(facts := shop.folder / "full-table.jsonl")
    try:
        cost = command(
            "engraft", "fit", facts, "--model", folder, "-o", facts.with_suffix(".overlay")
        )
        return {
            "rows": rows,
            "gib_on_disk": (folder / "table.safetensors").stat().st_size >> 30,
        } | asdict(cost)
    finally:
        shutil.rmtree(folder)


def with_sparse_table(source: Path, folder: Path, head_size: int) -> int:
    """Copy a native model with a larger table, which takes no room on disk. Returns its rows."""
    shutil.copytree(source, folder)
    tensors = load_file(source / "model.safetensors")
    (folder / "model.safetensors").unlink()
    shard = next(name for name in tensors if ".shard_0." in name)
    stem, width = shard.partition("ngram_embedding")[0], tensors[shard].shape[1]
    primes = (n for n in count(head_size) if all(n % d for d in range(2, isqrt(n) + 1)))
    rows = sum(next(primes) for _ in tensors[stem + "ngram_heads_offsets"])
    kept = {n: t for n, t in tensors.items() if ".shard_" not in n and "ngram_heads" not in n}
    save_file(kept, folder / "rest.safetensors")
    size = rows * width * 4
    header = json.dumps(
        {shard: {"dtype": "F32", "shape": [rows, width], "data_offsets": [0, size]}}
    )
    with open(folder / "table.safetensors", "wb") as stream:
        stream.write(struct.pack("<Q", len(header)) + header.encode())
        stream.truncate(stream.tell() + size)
    index = {"weight_map": dict.fromkeys(kept, "rest.safetensors") | {shard: "table.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index), "utf-8")
    config = json.loads((folder / "config.json").read_text("utf-8"))
    (folder / "config.json").write_text(
        json.dumps(config | {"ngram_vocab_size_base": head_size}), "utf-8"
    )
    return rows
