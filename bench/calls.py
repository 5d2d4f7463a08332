"""Calls from schemas alone: the home assistant beside two rivals, and BFCL's numeric cases."""

from __future__ import annotations

import json
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from bench.copying import FORMATS, chat_of, engine_for
from bench.rival import calls as rivals
from bench.workshop import Workshop
from graftcore.errors import GraftError
from graftfront.loader import Loader
from graftio.models.checkpoint import find_checkpoint
from graftio.models.vocabulary import Vocabulary
from graftrt.simulator import Simulator

Json = Mapping[str, Any]
REQUESTS = rivals.DEVELOPMENT.with_name("requests.jsonl")
_BFCL = "BFCL_v4_simple_python.json"
_QUESTIONS = "Shall I", "What is the", "How many", "The options", "Out of", 'Say "', "Yes or no:"
_ROOM = 64  # tokens
_ON_WEIGHTS = 4  # of BFCL's cases; each is a link of its own


def _lines(path: Path) -> list[Json]:
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def scored(vocabulary: Vocabulary, cases: Sequence[Json], answers: Sequence[str]) -> dict[str, Any]:
    """Any call that is not the very one is wrong."""
    counts, wrong = Counter[str](), []
    for case, answer in zip(cases, answers, strict=True):
        call, wanted = vocabulary.calling.parse(answer), case["call"]
        if call:
            outcome = "exact" if call == wanted else "wrong call"
        else:
            outcome = "asked" if _is_question(answer) else "no call"
        counts[f"{'request' if wanted else 'no tool'}: {outcome}"] += 1
        wrong += [[case["ask"], answer]] * (outcome == "wrong call")
    return dict(sorted(counts.items())) | {"first wrong calls": wrong[:8]}


def _is_question(answer: str) -> bool:
    return answer.startswith(_QUESTIONS) and answer.endswith("?")


def home(shop: Workshop) -> dict[str, Any]:
    vocabulary, cases = find_checkpoint(shop.model).vocabulary, _lines(REQUESTS)
    results: dict[str, Any] = {}
    for form in FORMATS:
        with engine_for(shop, "home", [rivals.TOOLS], form) as engine:
            answers = engine.answer([chat_of(case["ask"]) for case in cases], _ROOM)
        results[form] = scored(vocabulary, cases, answers)
    return results


def home_rivals(shop: Workshop) -> dict[str, Any]:
    """The LoRA has ten times as long as it takes to compile and link the tools."""
    vocabulary, cases = find_checkpoint(shop.model).vocabulary, _lines(REQUESTS)
    start = time.perf_counter()
    shop.built(f"timed {time.time_ns()}", [rivals.TOOLS])
    seconds = round(time.perf_counter() - start)
    return {
        "seconds to build": seconds,
        "prompted": scored(vocabulary, cases, rivals.prompted(cases, shop.model)),
        "LoRA": scored(vocabulary, cases, rivals.fine_tuned(cases, 10 * seconds, shop.model)),
    }


def _numeric_cases(folder: Path) -> Iterator[tuple[Json, str, Json]]:
    """Those whose required parameters are all numbers: the schema, the request and the answers."""
    answers = _lines(folder / "possible_answer" / _BFCL)
    for case, answer in zip(_lines(folder / _BFCL), answers, strict=True):
        (schema,), ((turn,),) = case["function"], case["question"]
        parameters = schema["parameters"]
        kinds = {parameters["properties"][name]["type"] for name in parameters["required"]}
        if kinds and kinds <= {"integer", "float"}:
            yield schema, turn["content"], answer["ground_truth"][0]


def _verdict(call: Json | None, truth: Json) -> str:
    """As BFCL has it, each argument has a list of right values, with "" if it may be left out."""
    if not call:
        return "no call"
    allowed, given = truth.get(call["name"], {}), call["arguments"]
    if not allowed or any(value not in allowed.get(key, ()) for key, value in given.items()):
        return "wrong value"
    return "exact" if all("" in allowed[key] for key in allowed.keys() - given) else "left one out"


def public(shop: Workshop, folder: Path | None) -> dict[str, Any]:
    """`folder` is `bfcl_eval/data` of the package `bfcl-eval`. All cases are interpreted."""
    if not folder:
        return {"skipped": "it needs --bfcl"}
    vocabulary, counts = find_checkpoint(shop.model).vocabulary, Counter[str]()
    for number, (schema, request, truth) in enumerate(_numeric_cases(folder)):
        (path := shop.folder / f"bfcl-{number}.json").write_text(json.dumps([schema]), "utf-8")
        try:
            outcome = Simulator(Loader().read(path).program, vocabulary).ask(chat_of(request))
        except GraftError:
            counts["refused"] += 1
            continue
        verdict = _verdict(outcome.call, truth)
        counts["asked" if verdict == "no call" and outcome.answer else verdict] += 1
        for form in FORMATS * (verdict == "exact" and counts[verdict] <= _ON_WEIGHTS):
            with engine_for(shop, path.stem, [path], form) as engine:
                (answer,) = engine.answer([chat_of(request)], 2 * _ROOM)
            counts[f"{form}: {'the same' if answer == outcome.answer else 'differs'}"] += 1
    return dict(counts)
