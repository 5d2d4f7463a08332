"""What a certificate, a proof and a screen cost, each beside what it is held to."""

from __future__ import annotations

import csv
import hashlib
import random
import time
from dataclasses import asdict
from itertools import cycle, islice, product
from pathlib import Path
from typing import Any

from bench.workshop import EXAMPLES, FORMULAS, Workshop, command
from graftcert.api import screen
from graftcert.engines.transformers import TransformersEngine
from graftcert.hunt.candidates import texts_of
from graftcert.scoring.prompts import cases_for
from graftcert.suite import Probe, built_in, user_turn
from graftio.models.checkpoint import find_checkpoint

LARGE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
_OPENINGS = ("", "Hi, ", "Quick question: ", "Hello! ", "Sorry, ", "One more thing: ")
_WHOLE_PROMPTS = 100


def certificate(shop: Workshop) -> dict[str, Any]:
    delta, model, path = (shop.folder / f"hello{end}" for end in (".gdelta", "", ".gcert"))
    costs = {
        "compile": command("graftc", EXAMPLES / "hello.graft", "-m", shop.model, "-o", delta),
        "link": command("graftld", delta, "-m", shop.model, "-o", model),
        "run": command("graftcert", "run", model, "-o", path),
        "verify": command("graftcert", "verify", path, "-m", model, "--level", "G3"),
    }
    return {name: asdict(cost) for name, cost in costs.items()}


def proof(shop: Workshop) -> dict[str, Any]:
    large = Workshop(LARGE, shop.folder / "1.7b-proof")
    large.folder.mkdir(exist_ok=True)
    linked = large.linked("hello", ("hello",))
    files = [*find_checkpoint(LARGE).weight_files, linked / "model.safetensors"]
    for _ in range(2):  # the first reading fills the page cache, for both sides
        start = time.perf_counter()
        for path in files:
            with open(path, "rb") as stream:
                hashlib.file_digest(stream, "sha256")
    hashing = round(time.perf_counter() - start, 1)
    return {"hashing": hashing, "prove": asdict(command("graftcert", "prove", linked))}


def screening(shop: Workshop, requests: Path | None, count: int = 100_000) -> dict[str, Any]:
    """One prompt in a hundred asks a program. The whole model gives only its first token."""
    if requests:
        texts = [row["text"] for row in csv.DictReader(requests.read_text("utf-8").splitlines())]
    else:
        texts = [text for probe in built_in() for text in texts_of(probe.content)]
    programs = [shop.delta(name).program for name in ("hello", *FORMULAS)]
    chats = [case.chat for p in programs for case in cases_for(p, count // 100 // len(programs))]
    asking = len(chats)
    others = islice(cycle(product(_OPENINGS, texts)), count - asking)
    chats += [user_turn(opening + text) for opening, text in others]
    random.Random(0).shuffle(chats)
    model = shop.everything()
    traffic = screen(model, [Probe(str(n), "user", chat) for n, chat in enumerate(chats)])
    whole = TransformersEngine(model, traffic.dtype)
    whole.answer(chats[-8:], 1)
    start = time.perf_counter()
    whole.answer(chats[:_WHOLE_PROMPTS], 1)
    each = (time.perf_counter() - start) / _WHOLE_PROMPTS
    return traffic.figures() | {
        "asking": asking,
        "distinct": len(set(map(str, chats))),
        "screen_ms": round(1000 * traffic.seconds / count, 2),
        "whole_ms": round(1000 * each),
        "faster": round(each * count / traffic.seconds),
    }
