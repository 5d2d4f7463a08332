"""Generated answers of the saved models, against the formulas."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from bench.workshop import FORMULAS, Workshop
from graftcert.engines.engine import Engine
from graftcert.engines.llamacpp import LlamaCppEngine
from graftcert.engines.transformers import TransformersEngine
from graftcert.scoring.contracts import run_cases
from graftcert.scoring.prompts import cases_for
from graftcore.programs import GrowProgram
from graftio.formats.delta import Delta

_SEED = 2718  # neither the certifier's nor any test's


def tally(engine: Engine, delta: Delta, count: int) -> dict[str, Any]:
    name = delta.program.name
    scores = run_cases(engine, {name: cases_for(delta.program, count, _SEED)}, [delta])[name]
    result = {
        "prompts": count,
        "right": sum(score.right for score in scores),
        "same_text": sum(score.answer == score.expected for score in scores),
        "wrong_numbers": sum(score.error is not None and not score.right for score in scores),
        "misses": [[s.case.chat[-1], s.answer] for s in scores if not s.right][:5],
    }
    print(name, result, file=sys.stderr, flush=True)
    return result


def _all(engine: Engine, shop: Workshop, names: Sequence[str], count: int) -> dict[str, Any]:
    return {
        name: tally(engine, shop.delta(name), count if name != "hello" else min(count, 20))
        for name in names
    }


def together(shop: Workshop, count: int) -> dict[str, Any]:
    return _all(TransformersEngine(shop.everything(), "auto"), shop, ("hello", *FORMULAS), count)


def alone(shop: Workshop, count: int) -> dict[str, Any]:
    """On the same prompts as `together`. `mortality` comes with the program that it imports."""
    results: dict[str, Any] = {}
    for name in FORMULAS:
        program = shop.delta(name).program
        assert isinstance(program, GrowProgram)
        folder = shop.linked(name, (name, *(item.program for item in program.imports)))
        results |= _all(TransformersEngine(folder, "auto"), shop, [name], count)
    return results


def llamacpp(shop: Workshop, count: int) -> dict[str, Any]:
    results = {}
    for quant in ("q8_0", "q4_0"):
        with LlamaCppEngine(shop.everything(quant), slots=4) as engine:
            results[quant] = _all(engine, shop, ("hello", *FORMULAS), count)
    return results
