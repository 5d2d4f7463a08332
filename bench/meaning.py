"""Gates by meaning: how often they find an answer, and what many answers cost."""

from __future__ import annotations

import csv
import random
import shutil
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

from bench.cost import growth
from bench.rival.jobs import Item, Job
from bench.rival.lora import Learner
from bench.workshop import EXAMPLES, Cost, Workshop, command
from graftcert.api import screen
from graftcert.engines.transformers import TransformersEngine
from graftcert.suite import Probe, user_turn
from graftio.inference.generation import Generator
from graftio.models.checkpoint import find_checkpoint

Rows = list[tuple[str, str]]
_WHOLE = 500  # answers of a sheet that go through the whole model
_THINGS = """kettle ladder guitar helmet printer sofa tent lamp drill camera blanket bicycle mirror
backpack heater toaster wallet umbrella keyboard mattress piano scooter telescope
hammock jacket""".split()
_KINDS = """red blue green black white small large cheap wooden steel folding vintage electric plain
portable spare used deluxe travel garden""".split()
_ASKS = {
    "How much does the {} cost?": "The {} costs {} euros, with tax included.",
    "Is the {} in stock?": "Yes, the {} is in stock: we have {} of them.",
    "How heavy is the {}?": "The {} weighs {} grams in its box.",
    "Where in the shop is the {}?": "You will find the {} on shelf {}.",
    "What warranty comes with the {}?": "The {} is covered for {} days after you buy it.",
    "When will my {} be delivered?": "The {} takes {} hours to reach you.",
    "Who supplies the {}?": "The {} comes from supplier number {}.",
    "How do I clean the {}?": "To clean the {}, follow page {} of the manual.",
    "Can I rent the {}?": "The {} can be rented for {} cents an hour.",
    "What do reviews say about the {}?": "The {} has {} reviews, most of them good.",
}


def intents(
    shop: Workshop, path: Path | None, domains: Sequence[str], with_lora: bool
) -> dict[str, Any]:
    """Ten examples of each intent in CLINC150's domains. Its test questions are scored once."""
    if path is None:
        return {"skipped": "pass --clinc"}
    rows = list(csv.DictReader(path.read_text("utf-8").splitlines()))
    own, rng = [row for row in rows if row["domain"] in domains], random.Random(0)
    pools: dict[str, list[str]] = {}
    for row in (row for row in own if row["split"] == "train"):
        pools.setdefault(_said(row), []).append(row["text"])
    examples = [
        (text, said) for said, pool in sorted(pools.items()) for text in rng.sample(pool, 10)
    ]
    tests = [(row["text"], _said(row)) for row in own if row["split"] == "test"]
    strays = [row["text"] for row in rows if (row["intent"], row["split"]) == ("none", "test")]
    model, cost = built(shop, "intents", examples)
    seconds = cost.seconds
    engine, answers = TransformersEngine(model, "auto"), set(pools)
    results = {
        "seconds": seconds,
        "size": growth(model),
        "default": _rates(engine, tests, strays, answers),
    }
    if with_lora:
        items = [Item(user_turn(text), said) for text, said in examples]
        learner = Learner(find_checkpoint(shop.model), Job("intents", items, [], []))
        learner.train(1e-3, 20 * seconds, lambda _: False)
        tuned = Generator(learner.adapted.merge_and_unload(), learner.vocabulary)
        results["lora"] = {"steps": learner.steps} | _rates(tuned, tests, strays, answers)
    return results


def identity(shop: Workshop) -> dict[str, Any]:
    model = shop.folder / "shop"
    command(
        "graftc", EXAMPLES / "identity.graft", EXAMPLES / "faq.graft", "-m", shop.model, "-o", model
    )
    command("graftc", model, "--test")
    wordings = (
        (Path(__file__).parent / "data/identity-wordings.txt").read_text("utf-8").splitlines()
    )
    said = TransformersEngine(model, "auto").answer([user_turn(text) for text in wordings], 32)
    missed = [
        text for text, answer in zip(wordings, said, strict=True) if "I am Spoke" not in answer
    ]
    return {
        "size": growth(model),
        "wordings": len(wordings),
        "stated": sum(x.startswith("I am Spoke") for x in said),
        "missed": missed,
    }


def catalogue() -> Rows:
    """Most of its questions differ from dozens of others by one word."""
    rng, names = random.Random(0), [" ".join(pair) for pair in product(_KINDS, _THINGS)]
    return [
        (q.format(name), a.format(name, rng.randrange(2, 999)))
        for name in names
        for q, a in _ASKS.items()
    ]


def sheets(shop: Workshop, counts: Sequence[int] = (500, 5000)) -> dict[str, Any]:
    rng, results, rows = random.Random(0), {}, catalogue()
    for count in counts:
        some = rng.sample(rows, count)
        model, cost = built(shop, f"sheet-{count}", some)
        screened = screen(model, [Probe(q, "user", user_turn(q)) for q, _ in some], 1).results
        asked = some[: _WHOLE if count <= _WHOLE else 50]
        said = TransformersEngine(model, "auto").answer([user_turn(q) for q, _ in asked], 32)
        results[str(count)] = {
            "seconds": cost.seconds,
            "size": growth(model),
            "right in the screen": sum(
                r.answer == a for r, (_, a) in zip(screened, some, strict=True)
            ),
            "through the whole model": len(asked),
            "right there": sum(text == a for text, (_, a) in zip(said, asked, strict=True)),
        }
        shutil.rmtree(model)
    return results


def _said(row: dict[str, str]) -> str:
    return f"Topic: {row['intent'].replace('_', ' ')}."


def built(shop: Workshop, name: str, rows: Rows) -> tuple[Path, Cost]:
    sheet = shop.folder / f"{name}.csv"
    with sheet.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows([("question", "answer"), *rows])
    model = shop.folder / name
    return model, command("graftc", sheet, "-m", shop.model, "--link", "-o", model)


def _rates(
    engine: Generator, tests: Rows, strays: list[str], answers: set[str]
) -> dict[str, float]:
    """A hedged answer counts. A first token spares the host's long ones."""
    prompts = engine.vocabulary.tokens_of_all([user_turn(text) for text in [*dict(tests), *strays]])
    ours = [n for n, text in enumerate(engine.generate(prompts, 1)) if text in ("Topic", "If")]
    texts = engine.generate([prompts[n] for n in ours], 48)
    said = {n: text.rpartition("”: ")[2] for n, text in zip(ours, texts, strict=True)}
    wanted = list(dict(tests).values())
    return {
        "right": round(
            sum(said.get(n) == answer for n, answer in enumerate(wanted)) / len(wanted), 3
        ),
        "another answer": round(
            sum(said.get(n) in answers - {a} for n, a in enumerate(wanted)) / len(wanted), 3
        ),
        "strays fired": round(
            sum(said.get(n) in answers for n in range(len(wanted), len(prompts))) / len(strays), 3
        ),
    }
