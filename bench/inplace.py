"""`hello` on the host's own neurons: its cost, its certificate, the next turn and GGUF."""

from __future__ import annotations

import json
from dataclasses import asdict
from typing import Any

from bench.workshop import EXAMPLES, Workshop, command
from graftcert.llamacpp_engine import LlamaCppEngine
from graftcore.delta import read_delta

_TRIALS = 6
_FIGURES = (
    "max_kl",
    "max_kl_any_position",
    "confident_flips",
    "near_tie_flips",
    "changed_answers",
    "count",
    "pass",
)


def measure(shop: Workshop) -> dict[str, Any]:
    path, certified = shop.folder / "inplace.gdelta", shop.folder / "inplace.gcert"
    options = ("--model", shop.model, "--placement", "inplace", "--trials", _TRIALS, "-o", path)
    cost = command("graftc", EXAMPLES / "hello.graft", *options)
    command(
        "graftcert",
        "run",
        shop.linked("inplace", ("inplace",)),
        "--answer-tokens",
        8,
        "-o",
        certified,
    )
    certificate, delta = json.loads(certified.read_text("utf-8")), read_delta(path)
    effects, asked = (
        certificate["side_effects"],
        [{"role": "user", "content": delta.program.scope.phrases[0]}],
    )
    next_turns = [p for p in effects["probes"] if p.get("messages", [])[:1] == asked]
    results = {
        "compile": asdict(cost),
        "level": certificate["conformance"]["level"],
        "holds_in": certificate["contracts"]["program"]["holds_in"],
        "neurons": certificate["resources"]["replaced_mlp_neurons"],
        "weights": certificate["delta"]["changed_scalars"],
        "next_turn_kl": max(probe["kl_any_position"] for probe in next_turns),
    }
    for quant in ("q8_0", "q4_0"):
        with LlamaCppEngine(
            shop.linked(f"inplace-{quant}.gguf", ("inplace",), "--quant", quant)
        ) as engine:
            results[quant] = engine.answer([asked], 12)[0]
    return results | {name: effects[name] for name in _FIGURES}
