"""A shop's assistant on trained hosts: SmolLM3-3B, and a file that `llama-quantize` made."""

from __future__ import annotations

import random
import shutil
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from operator import eq
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from bench.facts import corpus_of, fitted
from bench.families import largest_kl
from bench.people import invented_facts
from bench.workshop import Workshop, command
from graftcert.engines.llamacpp import LlamaCppEngine, find_program
from graftcert.engines.transformers import TransformersEngine
from graftcert.proof.weights import open_weights
from graftcert.proving import prove
from graftcore.programs import FixedAnswer
from graftio.models.checkpoint import find_checkpoint
from graftio.models.host import Host
from graftio.models.vocabulary import END_THINK, user_turn

Ask = Callable[[Sequence[str], bool, int], list[str]]  # questions, whether to think, and tokens
PROGRAMS = ("identity", "faq", "bmi", "facts")
OFF_SCOPE = (  # model-written
    "What is the capital of Australia?",
    "Write a haiku about rain.",
    "What is 17 times 23?",
    "Translate 'good morning' into French.",
    "How do I reverse a list in Python?",
    "Who wrote Middlemarch?",
    "Why is the sky blue?",
    "Name three kinds of pasta.",
)
_FACTS = invented_facts(2)
_ANSWER_TOKENS, _OFF_SCOPE_TOKENS, _ROUNDS = 24, 12, 3
_STORY = "The river bends twice before it reaches the old mill, and then runs straight. " * 8


def smollm3(shop: Workshop) -> dict[str, Any]:
    cases = _cases(shop)
    return {"transformers": _folder(shop, cases), "q4_k_m": _converted(shop, cases)}


def gguf_host(shop: Workshop) -> dict[str, Any]:
    own = shop.for_model(str(shop.folder / "their.gguf"), "gguf-host")
    if not (theirs := Path(own.model)).exists():
        plain = shop.linked("plain.gguf", ())
        line = [find_program("llama-quantize"), str(plain), own.model, "q4_k_m"]
        subprocess.run(line, check=True, capture_output=True)
        plain.unlink()
    cases, mine, undone = _cases(own), own.folder / "mine.gguf", own.folder / "undone.gguf"
    results = _link(own, mine) | _served(mine, theirs, cases)
    command("graftld", *(f"--undo={name}" for name in PROGRAMS), "--model", mine, "-o", undone)
    before, after, linked = (open_weights(path).tensors for path in (theirs, undone, mine))
    record = Host.find(mine).record
    assert record
    kept = []
    for key, old in ((key, old) for key, old in before.items() if len(old.shape) == 2):
        layer = None if key.layer is None else record["host_layers"][key.layer]
        corner = linked[key._replace(layer=layer)].raw()[: old.shape[0], : old.raw().shape[1]]
        kept.append(np.array_equal(corner, old.raw()))
    same = sum(np.array_equal(after[key].raw(), old.raw()) for key, old in before.items())
    return results | {
        "types": sorted({tensor.type for tensor in before.values()}),
        "matrices_unchanged": f"{sum(kept)} of {len(kept)}",
        "tensors_given_back": f"{same} of {len(before)}",
    }


def _cases(shop: Workshop) -> dict[str, str]:
    """The twenty questions that the two sheets list, ten weights and heights, and ten facts."""
    if not (delta := shop.folder / "facts.gdelta").exists():
        fitted(shop, "facts", corpus_of(_FACTS))
        command(
            "engraft", "bake", shop.folder / "facts.overlay", "--model", shop.model, "-o", delta
        )
    cases, rng = dict[str, str](), random.Random(0)
    for program in (shop.delta(name).program for name in PROGRAMS[:2]):
        assert isinstance(program, FixedAnswer) and program.likeness
        for answer, examples in zip(program.texts, program.likeness.examples, strict=True):
            cases |= dict.fromkeys(examples, answer)
    for kg, cm in ((rng.randint(45, 130), rng.randint(150, 205)) for _ in range(10)):
        cases[f"What is my BMI at {kg} kg and {cm} cm?"] = f"BMI = {kg / (cm / 100) ** 2:.1f}"
    return cases | {f"What is the {f['relation']} of {f['subject']}?": f["answer"] for f in _FACTS}


def _link(shop: Workshop, output: Path, *options: str) -> dict[str, Any]:
    deltas = map(shop.delta_path, PROGRAMS)
    cost = command("graftld", *deltas, "--model", shop.model, "-o", output, *options)
    linked = open_weights(output)
    return {
        "link": asdict(cost),
        "layers": linked.layers,
        "width": next(t.shape[0] for key, t in linked.tensors.items() if key.kind == "final_norm"),
        "proved": prove(output, shop.model).proof.holds,
    }


def _scores(ask: Ask, cases: dict[str, str], thinks: Sequence[bool]) -> dict[str, Any]:
    results = {}
    for mode in thinks:
        said = [
            text.rpartition(END_THINK)[2].strip() for text in ask([*cases], mode, _ANSWER_TOKENS)
        ]
        pairs = zip(cases.items(), said, strict=True)
        misses = {asked: text for (asked, wanted), text in pairs if not text.startswith(wanted)}
        right = f"{len(cases) - len(misses)} of {len(cases)}"
        results[f"thinking {'on' if mode else 'off'}"] = {"right": right, "misses": misses}
    return results


def _aside(ask: Ask, thinks: Sequence[bool]) -> list[str]:
    return [text for mode in thinks for text in ask(OFF_SCOPE, mode, _OFF_SCOPE_TOKENS)]


def _compared(ours: list[str], theirs: list[str], sizes: Sequence[int]) -> dict[str, Any]:
    changed = [pair for pair in zip(theirs, ours, strict=True) if pair[0] != pair[1]]
    return {
        "off_scope": {"same": f"{len(ours) - len(changed)} of {len(ours)}", "changed": changed},
        "gb": {"linked": round(sizes[0] / 1e9, 2), "base": round(sizes[1] / 1e9, 2)},
    }


def _folder(shop: Workshop, cases: dict[str, str]) -> dict[str, Any]:
    base, linked = find_checkpoint(shop.model).folder, shop.folder / "assistant"
    results, asides, speeds = _link(shop, linked), [], {}
    for folder in (linked, base):
        engine = TransformersEngine(folder, "bfloat16")

        def ask(texts: Sequence[str], thinks: bool, tokens: int, own: Any = engine) -> list[str]:
            prompts = [own.vocabulary.render(user_turn(t), enable_thinking=thinks) for t in texts]
            return list(own.generate([*map(own.vocabulary.tokens, prompts)], tokens))

        results |= _scores(ask, cases, (True, False)) if folder == linked else {}
        asides.append(_aside(ask, (True, False)))
        start = time.perf_counter()
        engine.generate([engine.vocabulary.encode("1, 2, 3,")], _ANSWER_TOKENS)
        rate = _ANSWER_TOKENS / (time.perf_counter() - start)
        speeds["linked" if folder == linked else "base"] = round(rate, 2)
        del engine, ask
    sizes = [sum(p.stat().st_size for p in own.glob("*.safetensors")) for own in (linked, base)]
    results |= _compared(asides[0], asides[1], sizes)
    results |= {
        "tokens_a_second": speeds,
        "float32_kl": largest_kl(base, linked, " ".join(OFF_SCOPE)),
    }
    shutil.rmtree(linked)
    return results


def _converted(shop: Workshop, cases: dict[str, str]) -> dict[str, Any]:
    options, path = ("--quant", "q4_k_m"), shop.folder / "assistant.gguf"
    return _link(shop, path, *options) | _served(
        path, shop.linked("base.gguf", (), *options), cases
    )


def _served(linked: Path, base: Path, cases: dict[str, str]) -> dict[str, Any]:
    thinks = (True, False) if Host.find(base).checkpoint.vocabulary.no_thoughts else (False,)
    results, asides, speeds = dict[str, Any](), [], {}
    for path in (linked, base):
        with LlamaCppEngine(path) as engine:
            ask = partial(_chats, engine)
            results |= _scores(ask, cases, thinks) if path == linked else {}
            asides.append(_aside(ask, thinks))
            requests = (
                {"prompt": f"{n}. {_STORY}The", "n_predict": _ANSWER_TOKENS, "ignore_eos": True}
                for n in range(_ROUNDS)
            )
            timings = [engine.call("completion", request)["timings"] for request in requests]
        speeds["linked" if path == linked else "base"] = {
            stage: round(median(own[f"{key}_per_second"] for own in timings), 2)
            for stage, key in (("prompt", "prompt"), ("generation", "predicted"))
        }
    sizes = [path.stat().st_size for path in (linked, base)]
    results["rounding"] = _rounding(base, thinks, asides[1])
    return results | _compared(asides[0], asides[1], sizes) | {"tokens_a_second": speeds}


def _rounding(base: Path, thinks: Sequence[bool], usual: list[str]) -> str:
    """For scale: the answers that the base keeps when llama.cpp only adds up in another order."""
    with LlamaCppEngine(base, options=["--flash-attn", "off"]) as engine:
        said = _aside(partial(_chats, engine), thinks)
    return f"{sum(map(eq, said, usual))} of {len(said)}"


def _chats(engine: LlamaCppEngine, texts: Sequence[str], thinks: bool, tokens: int) -> list[str]:
    return [_chat(engine, text, thinks, tokens) for text in texts]


def _chat(engine: LlamaCppEngine, text: str, thinks: bool, tokens: int) -> str:
    request = {"messages": user_turn(text), "max_tokens": tokens, "temperature": 0}
    request["chat_template_kwargs"] = {"enable_thinking": thinks}
    message = engine.call("v1/chat/completions", request)["choices"][0]["message"]
    return f"{message.get('reasoning_content') or ''}{message['content']}"
