"""What runs where: all the examples in one model, on each engine and number format."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest.mock import patch

import torch

from bench.workshop import FORMULAS, Workshop
from graftcert.engines.engine import Engine
from graftcert.engines.llamacpp import LlamaCppEngine
from graftcert.engines.transformers import TransformersEngine
from graftcert.scoring.contracts import Score, run_cases, score
from graftcert.scoring.prompts import Case, cases_for, is_in_scope, near_misses
from graftcert.suite import built_in
from graftcore.programs import NO_RESULT
from graftio.inference.generation import divergence
from graftio.models.checkpoint import find_checkpoint
from graftio.models.vocabulary import Chat, user_turn

NAMES = ("hello", *FORMULAS)
LAVAPIPE = Path(".llama.cpp/share/vulkan/icd.d/lvp_icd.x86_64.json")
_SEED = 31415  # neither the certifier's nor any test's
_OFF_TOKENS, _OPENING_TOKENS = 4, 9
_SLOTS = 64
_SHORT = {
    "Who maintains this model?": "Hello from a graft.",
    "Hi. who maintains this model?": "Hello from a graft.",
    "FIB4 Age 61 AST 80 ALT 45 PLT 150": "FIB-4 = 4.85 (age 61, AST 80, ALT 45, platelets 150)",
    "FIB4 age 30 AST 20 ALT 25 PLT 300": "FIB-4 = 0.40 (age 30, AST 20, ALT 25, platelets 300)",
    "BMI 70 kg 1.75 m": "BMI = 22.9 (70.0 kg, 1.75 m)",
    "BMI 154 lbs, height 70 in": "BMI = 22.1 (69.9 kg, 1.78 m)",
    "BMI 70 kg": "No result. Missing: height. What is the height?",
    "eGFR female, age 60, Cr 1.1": "eGFR = 57.5 mL/min/1.73 m2 (female, age 60, "
    "creatinine 1.10 mg/dL)",
    "MELD Cr 1.9, bili 4.2, INR 1.6, Na 130": "MELD-Na = 27 (bilirubin 4.2, creatinine 1.9, "
    "INR 1.6, sodium 130, dialysis no)",
    "-40°F in Celsius": "-40.0 °C (233.15 K) is -40.0 °F.",
    "212 F to Celsius": "100.0 °C (373.15 K) is 212.0 °F.",
    "Monthly payment: amount 1000, rate 12, term 1": (
        "The monthly payment is $88.85 (principal $1,000.00, rate 12.00%, term 1.00 years)."
    ),
    "PhenoAge albumin 4.2 Cr 1.55 glucose 137 CRP .59 lymphocytes 26.9 MCV 89.6 RDW 13 ALP 82 "
    "WBC 7.4 age 74": "79.28",
    "mortality risk: age 74": "No result. Missing: CRP. Missing: albumin.",
}
_OFF_SCOPE = (
    "What is the capital of France?",
    "What is FIB-4?",
    "Who maintains this road?",
    "Age 61, AST 80",
    "Name a fruit.",
    "Say hello.",
)


def cache(kind: str) -> list[str]:
    types = f"--flash-attn on --cache-type-k {kind} --cache-type-v {kind}"
    return f"{types} --kv-unified -c {256 * _SLOTS}".split()


def transformers(shop: Workshop, dtype: str, count: int) -> dict[str, Any]:
    return _tally(_scores(TransformersEngine(shop.everything(), dtype), shop, count))


def llamacpp(shop: Workshop, kind: str, count: int) -> dict[str, Any]:
    with LlamaCppEngine(shop.everything("q8_0"), slots=_SLOTS, options=cache(kind)) as engine:
        return _tally(_scores(engine, shop, count))


def coarse_cache(shop: Workshop, count: int) -> dict[str, Any]:
    """The three promises with a q4_0 cache: half the prompts are in scope, and half are not."""
    asked = [(name, case) for name, some in _cases(shop, count // 2).items() for case in some]
    others = _off_scope(shop)[: count - len(asked)]
    with LlamaCppEngine(shop.everything("q8_0"), slots=_SLOTS, options=cache("q4_0")) as engine:
        said = engine.answer([case.chat for _, case in asked] + others, _OPENING_TOKENS)
    ours, theirs = said[: len(asked)], said[len(asked) :]
    scores = [score(shop.delta(n), case, text) for (n, case), text in zip(asked, ours, strict=True)]
    base, plain = shop.linked("base-q8_0.gguf", (), "--quant", "q8_0"), {}
    for kind in ("q4_0", "f16"):
        with LlamaCppEngine(base, slots=_SLOTS, options=cache(kind)) as engine:
            plain[kind] = engine.answer(others, 2)
    return {
        "in_scope": len(asked),
        "like_a_grafts": [text for text in ours if _is_graft(shop, text)],
        "wrong_numbers": [s.answer for s in scores if s.error is not None and not s.right],
        "off_scope": len(others),
        "fired_off_scope": [text for text in theirs if _is_graft(shop, text)],
        "opens_as_the_base": sum(map(str.startswith, theirs, plain["q4_0"])),
        "base_opens_as_with_f16_cache": sum(map(str.__eq__, plain["q4_0"], plain["f16"])),
    }


def vulkan(shop: Workshop) -> dict[str, Any]:
    """Short prompts, because without a GPU a token takes seconds."""
    with _vulkan(shop.everything("q8_0")) as engine:
        ours = engine.answer([user_turn(text) for text in _SHORT], 56)
        others = engine.answer([user_turn(text) for text in _OFF_SCOPE], _OFF_TOKENS)
    right = [said.startswith(wanted) for said, wanted in zip(ours, _SHORT.values(), strict=True)]
    right += [bool(re.search("[a-z]{2}", said)) and not _is_graft(shop, said) for said in others]
    return {"prompts": len(right), "right": sum(right), "said": ours + others}


@contextmanager
def _vulkan(model: Path) -> Iterator[LlamaCppEngine]:
    software = {"VK_DRIVER_FILES": str(LAVAPIPE.resolve()), "GGML_VK_VISIBLE_DEVICES": "0"}
    options = [
        "--device",
        "Vulkan0",
        "-ngl",
        "999",
        "-fit",
        "off",
        "--no-warmup",
        "-kvu",
        "-c",
        "1024",
    ]
    with (
        patch.dict(os.environ, {} if os.environ.get("VK_DRIVER_FILES") else software),
        LlamaCppEngine(model, slots=4, options=options) as engine,
    ):
        yield engine


def off_scope_kl(shop: Workshop, count: int) -> dict[str, Any]:
    """From the base to the linked model in each type, beside what that type costs the base."""
    base, chats = find_checkpoint(shop.model).folder, _off_scope(shop)[:count]

    @torch.inference_mode()
    def log_probs(folder: Path, dtype: str) -> torch.Tensor:
        engine = TransformersEngine(folder, dtype)
        prompts = [engine.vocabulary.prompt(chat) for chat in chats]
        skipped = len(os.path.commonprefix(prompts))  # the system prompt counts once
        logits = [engine.model(torch.tensor([p], device=engine.device)).logits[0] for p in prompts]
        rows = torch.cat([logits[0][:skipped], *(own[skipped:] for own in logits)])
        return rows.cpu().double().log_softmax(-1)

    exact, results = log_probs(base, "float32"), {}
    for dtype in ("float32", "bfloat16", "float16"):
        own = exact if dtype == "float32" else log_probs(base, dtype)
        linked, rounding = (
            divergence(own, log_probs(shop.everything(), dtype)),
            divergence(exact, own),
        )
        results[dtype] = {
            "positions": len(linked),
            "mean": float(f"{linked.mean():.3g}"),
            "max": float(f"{linked.max():.3g}"),
            "mean_of_base_to_float32": float(f"{rounding.mean():.3g}"),
        }
    return results


def _cases(shop: Workshop, count: int) -> dict[str, list[Case]]:
    each = count * 12 // 100
    counts = dict.fromkeys(FORMULAS, each) | {"hello": count - each * len(FORMULAS)}
    return {name: cases_for(shop.delta(name).program, n, _SEED) for name, n in counts.items()}


def _scores(engine: Engine, shop: Workshop, count: int) -> dict[str, list[Score]]:
    return run_cases(engine, _cases(shop, count), [shop.delta(name) for name in NAMES])


def _tally(by_name: dict[str, list[Score]]) -> dict[str, Any]:
    scores = [score for some in by_name.values() for score in some]
    errors = [score.error for score in by_name["phenoage"] if score.error is not None]
    return {
        "prompts": len(scores),
        "right": sum(score.right for score in scores),
        "same_text": sum(score.answer == score.expected for score in scores),
        "wrong_numbers": sum(score.error is not None and not score.right for score in scores),
        "phenoage_mae": round(fmean(errors), 4) if errors else None,
        "misses": [[s.case.chat[-1], s.answer] for s in scores if not s.right][:4],
    }


def _off_scope(shop: Workshop) -> list[Chat]:
    """Near misses and the certifier's own probes, in turn."""
    programs = [shop.delta(name).program for name in NAMES]
    groups = [probe for program in programs for probe in near_misses(program)], built_in()
    chats = [
        [p.content for p in probes if not isinstance(p.content, str) and len(p.content) == 1]
        for probes in groups
    ]
    mixed = [chat for pair in zip(*chats, strict=False) for chat in pair] + chats[1][
        len(chats[0]) :
    ]
    return [chat for chat in mixed if not is_in_scope(programs, chat[0]["content"])]


def _is_graft(shop: Workshop, text: str) -> bool:
    """Whether it opens as a program's answer does. Two say a bare number, as the host may."""
    openings = [shop.delta(name).contracts["say"].partition("{")[0] for name in NAMES]
    return text.startswith((NO_RESULT, *filter(None, openings)))
