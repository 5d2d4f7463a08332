"""Run benchmarks by name, print their figures, and save them as JSON."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench import (
    accuracy,
    calculator,
    calls,
    copying,
    cost,
    engines,
    facts,
    families,
    faq,
    hosts,
    hunts,
    inplace,
    margins,
    meaning,
    native,
    nhanes,
    proofs,
    reading,
    scale,
    shipping,
    understanding,
)
from bench.rival import contest
from bench.values import measures as values
from bench.workshop import EXAMPLES, Workshop
from graftio.files import pretty_json

LARGER = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


def main() -> None:
    def small() -> Workshop:
        return shop.for_model("smollm2-135m", "135m")

    benchmarks: dict[str, Callable[[], dict[str, Any]]] = {
        "builds": lambda: cost.builds(shop),
        "shipping": lambda: shipping.measure(shop),
        "shipping-1.7b": lambda: shipping.measure(shop.for_model(LARGER, "larger"), ("fib4",)),
        "smollm3": lambda: hosts.smollm3(shop.for_model("smollm3", "smollm3")),
        "gguf-host": lambda: hosts.gguf_host(shop.for_model(LARGER, "larger")),
        "memory": lambda: cost.memory(shop),
        "certificate": lambda: proofs.certificate(shop),
        "proof": lambda: proofs.proof(shop),
        "screen": lambda: proofs.screening(shop, options.clinc),
        "intents": lambda: meaning.intents(shop, options.clinc, ("travel", "home"), True),
        "identity": lambda: meaning.identity(shop),
        "sheets": lambda: meaning.sheets(shop),
        "near-misses": lambda: faq.near_misses(shop, options.clinc),
        "overriding": lambda: faq.overriding(shop),
        "rows": lambda: faq.rows(shop),
        "known": lambda: reading.known(shop),
        "frozen": lambda: reading.frozen(shop),
        "conversations": lambda: reading.conversations(shop),
        "given": lambda: understanding.scores(shop, understanding.GIVEN),
        "fresh": lambda: understanding.scores(shop, understanding.FRESH),
        "speech": lambda: understanding.speech(shop),
        "value-tests": lambda: values.tests(shop, options.sources),
        "random-programs": lambda: values.random_programs(shop),
        "tables": lambda: values.tables(shop),
        "findings": lambda: values.findings(shop),
        "beside-the-base": lambda: values.beside_the_base(shop),
        "copying": lambda: copying.measure(small()),
        "home": lambda: calls.home(small()),
        "home-rivals": lambda: calls.home_rivals(small()),
        "bfcl": lambda: calls.public(small(), options.bfcl),
        "calculator": lambda: calculator.run(small()),
        "scale": lambda: scale.measure(shop),
        "together": lambda: accuracy.together(shop, options.prompts),
        "alone": lambda: accuracy.alone(shop, options.prompts),
        "llamacpp": lambda: accuracy.llamacpp(shop, options.prompts),
        "bfloat16": lambda: engines.transformers(shop, "bfloat16", 2 * options.prompts),
        "float16": lambda: engines.transformers(shop, "float16", 2 * options.prompts),
        "float32": lambda: engines.transformers(shop, "float32", 2 * options.prompts),
        "q8_0-cache": lambda: engines.llamacpp(shop, "q8_0", 2 * options.prompts),
        "q4_0-cache": lambda: engines.coarse_cache(shop, options.prompts),
        "vulkan": lambda: engines.vulkan(shop),
        "off-scope": lambda: engines.off_scope_kl(shop, options.prompts // 5),
        "families": lambda: families.measure(shop, options.wheels),
        "1.7b": lambda: families.answers(LARGER, shop.folder / "1.7b"),
        "nhanes": lambda: nhanes.measure(
            shop, nhanes.people(options.nhanes, options.people), False
        ),
        "nhanes-base": lambda: nhanes.measure(
            shop, nhanes.people(options.nhanes, options.people), True
        ),
        "invented": lambda: facts.invented(shop, options.facts),
        "counterfact": lambda: facts.counterfact(
            shop, facts.edits(options.counterfact, options.facts)
        ),
        "uses": lambda: facts.uses(shop),
        "zsre": lambda: facts.zsre(shop, options.zsre),
        "many-facts": lambda: facts.scale(shop, options.counterfact, options.facts),
        "inplace": lambda: inplace.measure(shop),
        "inplace-formulas": lambda: inplace.formulas(shop),
        "inplace-together": lambda: inplace.together(shop),
        "inplace-nhanes": lambda: inplace.accuracy(
            shop, nhanes.people(options.nhanes, options.people)
        ),
        "inplace-normed": lambda: inplace.normed(
            small(), nhanes.people(options.nhanes, options.people)
        ),
        "hunt": lambda: hunts.grown(shop),
        "hunt-inplace": lambda: hunts.in_place(shop),
        "margins": margins.measure,
        "native": lambda: native.measure(shop),
        "full-table": lambda: native.full_table(shop),
        "rival": lambda: contest.measure(shop, options.nhanes, 60 * options.lora_minutes),
    }
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"of {', '.join(benchmarks)}; all if none"
    )
    parser.add_argument("--model", default="smollm2")
    parser.add_argument(
        "--folder", type=Path, default=Path("build/bench"), help="models in it are reused"
    )
    parser.add_argument("--prompts", type=int, default=200, help="for each formula")
    parser.add_argument(
        "--nhanes", type=Path, metavar="CSV", help="blood panels; generated if left out"
    )
    parser.add_argument("--wheels", type=Path, metavar="FOLDER", help="for `families`")
    parser.add_argument("--clinc", type=Path, metavar="CSV", help="requests, with their intents")
    parser.add_argument(
        "--sources", type=Path, default=EXAMPLES / "values", help="for `value-tests`"
    )
    parser.add_argument("--bfcl", type=Path, metavar="FOLDER", help="the data of `bfcl-eval`")
    parser.add_argument("--people", type=int, default=500)
    parser.add_argument(
        "--counterfact", type=Path, metavar="JSON", help="edits; invented if left out"
    )
    parser.add_argument("--zsre", type=Path, metavar="JSON", help="edits as questions")
    parser.add_argument("--facts", type=int, default=100)
    parser.add_argument("--lora-minutes", type=float, default=30, help="for each program")
    options = parser.parse_args()
    if unknown := set(options.names) - set(benchmarks):
        parser.error(f"there is no benchmark named {', '.join(sorted(unknown))}")
    options.folder.mkdir(parents=True, exist_ok=True)
    shop = Workshop(options.model, options.folder)
    for name in options.names or benchmarks:
        text = pretty_json({name: benchmarks[name]()})
        (options.folder / f"{name}.json").write_text(text, "utf-8")
        print(text, flush=True)


main()
