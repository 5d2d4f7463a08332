"""Generated texts, which a linked model must copy into a call to the letter."""

from __future__ import annotations

import json
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bench.workshop import Workshop
from graftcert.engines.engine import Answering
from graftcert.engines.llamacpp import LlamaCppEngine
from graftcert.engines.transformers import TransformersEngine
from graftcore.programs import MAX_TEXT_TOKENS
from graftio.models.checkpoint import find_checkpoint
from graftio.models.vocabulary import Chat, Vocabulary
from graftlang.texts import escaped

SOURCE = """graft: 0.3
name: note
scope: {kind: keywords, any: [take a note]}
inputs:
  text: {type: text, labels: [saying]}
call: note
"""
SYSTEM = {"role": "system", "content": "Hi."}  # shorter than a template's own
FORMATS = "bfloat16", "q8_0"
_LETTERS = {
    "Cyrillic": range(0x430, 0x450),
    "Greek": range(0x3B1, 0x3CA),
    "Arabic": range(0x627, 0x63B),
    "Devanagari": range(0x915, 0x93A),
    "Chinese": range(0x4E00, 0x9FA6),
    "Korean": range(0xAC00, 0xD7A4),
    "emoji": range(0x1F400, 0x1F650),
}
_AWKWARD = '"', '"hi"', "\\", "C:\\new", "\\n", "a\nb", "a\tb", '{"k": 1}', "it's", "<|im_start|>"
KINDS = (*_LETTERS, "any token", "quotes and markers")
_WRAPPINGS = '"{}"', "“{}”"


def drawn(vocabulary: Vocabulary, count: int, seed: int = 0) -> list[tuple[str, str, str]]:
    """Each with its kind and a request. A fifth of them are as long as a text may be."""
    rng, found = random.Random(seed), list[tuple[str, str, str]]()
    tokens = [t.strip() for t in vocabulary.texts if t.strip() and not {*t} & {*'\ufffd"“”«»\n\r'}]

    def word(kind: str) -> str:
        if kind in _LETTERS:
            return "".join(map(chr, rng.choices(_LETTERS[kind], k=rng.randint(1, 4))))
        return rng.choice(_AWKWARD if kind != "any token" and rng.random() < 0.3 else tokens)

    def size(text: str) -> int:
        return len(vocabulary.encode(escaped(text).replace("<|", "\\u003c|")))

    for number in range(count):
        kind = KINDS[number % len(KINDS)]
        most = MAX_TEXT_TOKENS if number % 5 == 0 else rng.randint(4, MAX_TEXT_TOKENS * 2 // 3)
        text = rng.choice(tokens) if kind == KINDS[-1] else word(kind)
        while size(longer := f"{text} {word(kind)}") <= most - 8 * (kind == KINDS[-1]):
            text = longer
        while most == MAX_TEXT_TOKENS and size(text) < most and kind != KINDS[-1]:
            text += " a"
        wrapping = _WRAPPINGS[1] if '"' in text else rng.choice(_WRAPPINGS)
        found.append((kind, text, f"Take a note saying {wrapping.format(text)}"))
    return found


def chat_of(text: str) -> Chat:
    return [SYSTEM, {"role": "user", "content": text}]


@contextmanager
def engine_for(
    shop: Workshop, name: str, sources: Sequence[Path], form: str
) -> Iterator[Answering]:
    if form == "bfloat16":
        yield TransformersEngine(shop.built(name, sources), form)
        return
    with LlamaCppEngine(shop.built(f"{name}.gguf", sources, "--quant", form), slots=4) as engine:
        yield engine


def measure(shop: Workshop, count: int = 500) -> dict[str, Any]:
    vocabulary, source = find_checkpoint(shop.model).vocabulary, shop.folder / "note.graft"
    source.write_text(SOURCE, "utf-8")
    cases, results = drawn(vocabulary, count, seed=1), dict[str, Any]()
    for form in FORMATS:
        with engine_for(shop, "note", [source], form) as engine:
            answers = engine.answer([chat_of(ask) for *_, ask in cases], 2 * MAX_TEXT_TOKENS)
        outcomes, misses = Counter[str](), []
        for (_, text, _), answer in zip(cases, answers, strict=True):
            call = vocabulary.calling.parse(answer)
            is_exact = call == {"name": "note", "arguments": {"text": text}}
            outcomes["exact" if is_exact else "asked" if answer.endswith("?") else "wrong"] += 1
            misses += [json.dumps([text, answer], ensure_ascii=False)] * (not is_exact)
        results[form] = dict(outcomes) | {"misses": misses}
    longest = sum(len(vocabulary.encode(text)) == MAX_TEXT_TOKENS for _, text, _ in cases)
    return results | {"texts": count, f"of {MAX_TEXT_TOKENS} tokens": longest}
