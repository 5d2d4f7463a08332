"""Link 1, 10 and 100 generated programs, four fixed answers to each formula."""

from __future__ import annotations

import random
import shutil
from dataclasses import asdict
from typing import Any

from bench.cost import growth
from bench.workshop import Workshop, command
from graftc.compiler import compile_source
from graftcert.engines.transformers import TransformersEngine
from graftcert.scoring.contracts import run_cases
from graftcert.scoring.prompts import cases_for
from graftfront.loader import Loader
from graftio.models.host import Host

_COLOURS = "red blue green amber violet silver golden black white grey".split()
_THINGS = "harbour orchard bridge tower market garden library station theatre meadow".split()
_QUANTITIES = (
    "length width depth load price speed volume density pressure flow output gain drift span budget"
).split()
_SHAPES = (
    "{a} * {b} / {c}",
    "{k} * ln({a}) + {b} / 7",
    "sqrt({a} * {c}) - {k}",
    "{a} + {k} * {b} if {c} > 50 else {a}",
)


def generated_source(number: int) -> str:
    rng = random.Random(number)
    colour, thing = _COLOURS[number % 10], _THINGS[number // 10 % 10]
    if number % 5 != 4:
        scope = f"{{kind: template, question: 'Who keeps the {colour} {thing}?'}}"
        body = f"say: The {thing} is kept by crew {rng.randrange(1000)}."
    else:
        scope = f"{{kind: keywords, any: [{colour} {thing} index]}}"
        names = rng.sample(_QUANTITIES, 3)
        inputs = ", ".join(f"{name}: {{range: [1, {rng.choice([100, 500])}]}}" for name in names)
        formula = _SHAPES[number // 5 % 4].format(
            **dict(zip("abc", names, strict=True)), k=rng.randrange(2, 30)
        )
        body = f"inputs: {{{inputs}}}\nlet:\n  y: {formula}\nsay: 'Index {number}: {{y:.1f}}'"
    return f"graft: 0.2\nname: p{number:03}\nscope: {scope}\n{body}\n"


def measure(shop: Workshop) -> dict[str, Any]:
    host, results = Host.find(shop.model), {}
    deltas = [
        compile_source(Loader().parse(generated_source(n), f"p{n}"), host) for n in range(100)
    ]
    paths = [shop.folder / f"{delta.program.name}.gdelta" for delta in deltas]
    for delta, path in zip(deltas, paths, strict=True):
        delta.write(path)
    for count in (1, 10, 100):
        folder = shop.folder / f"generated-{count}"
        cost = command("graftld", *paths[:count], "--model", shop.model, "-o", folder)
        cases = {
            d.program.name: cases_for(d.program, 3 if d.program.inputs else 1)
            for d in deltas[:count]
        }
        scores = [
            s
            for some in run_cases(TransformersEngine(folder, "auto"), cases, deltas).values()
            for s in some
        ]
        results[str(count)] = (
            asdict(cost)
            | growth(folder)
            | {
                "prompts": len(scores),
                "right": sum(score.right for score in scores),
                "bytes": sum(path.stat().st_size for path in folder.rglob("*")),
            }
        )
        shutil.rmtree(folder)
    return results
