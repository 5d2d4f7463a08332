"""Random expressions, which the calculator must work out as Python's `decimal` does."""

from __future__ import annotations

import random
import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Decimal, localcontext
from itertools import chain
from typing import Any

import torch

from bench.workshop import EXAMPLES, Workshop
from graftcert.engines.llamacpp import LlamaCppEngine
from graftcert.engines.transformers import TransformersEngine
from graftio.inference.onednn import use_onednn
from graftio.models.vocabulary import Chat

SOURCES = [EXAMPLES / "calculator.graft"]
NO_ARITHMETIC = "I called 3 times 2 days in a row"
BY_ZERO = "No result. That divides by zero."
_SPELLINGS = {
    " + ": ("+", " + ", " plus "),
    " - ": ("-", " - ", " minus "),
    " * ": ("*", " * ", " x ", " × ", " times ", " multiplied by "),
    " / ": ("/", " / ", " ÷ ", " divided by ", " over "),
    "% of ": ("% of ", " percent of "),
}
_RANKS = dict(zip(_SPELLINGS, (0, 0, 1, 1, 2), strict=True))
_FRAMES = "What is {}?", "Calculate {}", "what's {}", "How much is {}?", "compute {}."
_PIECE = re.compile(r"No result.*| [-+*/=] |% of |.")  # the model says each in tokens of its own
_ROOM, _BATCH, _SLOTS = 100, 8, 16


@dataclass(frozen=True)
class Case:
    ask: str
    answer: str

    @property
    def chat(self) -> Chat:
        """A template's own system prompt is long."""
        return [{"role": "system", "content": "Hi"}, {"role": "user", "content": self.ask}]


def drawn(count: int, seed: int = 0) -> list[Case]:
    rng = random.Random(seed)
    return [_case(rng) for _ in range(count)]


def _number(rng: random.Random) -> Decimal:
    digits = rng.choice([9, rng.randint(1, 9), rng.randint(1, 9)])
    size = Decimal(rng.randrange(10 ** (digits - 1) - 1, 10**digits))
    number = size.scaleb(-rng.choice([0, rng.randrange(digits)]))
    return -number if rng.random() < 0.2 else number


def _case(rng: random.Random) -> Case:
    numbers = [_number(rng) for _ in range(rng.choice([2, 3, 3]))]
    signs = rng.choices([*_SPELLINGS], (2, 2, 3, 3, 1), k=len(numbers) - 1)
    opened = rng.choice([None, None, 0, 1]) if signs[1:] else None

    def written(texts: Sequence[str], joints: Sequence[str]) -> str:
        own = list(texts)
        if opened is not None:
            own[opened : opened + 2] = f"({own[opened]}", f"{own[opened + 1]})"
        return "".join(text + joint for text, joint in zip(own, [*joints, ""], strict=True))

    typed = [format(number, rng.choice(["f", ",f"])) for number in numbers]
    ask = rng.choice(_FRAMES).format(written(typed, [rng.choice(_SPELLINGS[s]) for s in signs]))
    try:
        value = _value(numbers, signs, opened)
    except ArithmeticError:
        return Case(ask, BY_ZERO)
    return Case(ask, f"{written([f'{number:f}' for number in numbers], signs)} = {value}")


def _value(numbers: list[Decimal], signs: list[str], opened: int | None) -> str:
    ranks = [_RANKS[sign] for sign in signs]
    first = ranks.index(max(ranks)) if opened is None else opened
    with localcontext(prec=100, rounding=ROUND_HALF_UP):
        rest = list(numbers)
        rest[first : first + 2] = [_applied(signs[first], *numbers[first : first + 2])]
        value = _applied(signs[1 - first], *rest) if rest[1:] else rest[0]
        return f"{value.quantize(Decimal('0.000001')).normalize() + 0:,f}"


def _applied(sign: str, a: Decimal, b: Decimal) -> Decimal:
    if sign == " / ":
        return a / b
    return {" + ": a + b, " - ": a - b, " * ": a * b, "% of ": a * b / 100}[sign]


@torch.inference_mode()
@use_onednn()
def foreseen(engine: TransformersEngine, cases: Sequence[Case]) -> list[bool]:
    """Greedy generation gives an answer exactly if one pass predicts each of its tokens."""
    vocabulary, verdicts = engine.vocabulary, {}
    answers = {
        c: (*chain(*map(vocabulary.encode, _PIECE.findall(c.answer))), vocabulary.markers.end)
        for c in cases
    }
    texts = {c: (*vocabulary.past_thoughts(c.chat), *answers[c][:-1]) for c in cases}
    ordered = sorted(texts, key=lambda case: len(texts[case]))
    for first in range(0, len(ordered), _BATCH):
        batch = ordered[first : first + _BATCH]
        states = engine.forward(*engine.padded([texts[c] for c in batch])).last_hidden_state
        for case, row in zip(batch, states, strict=True):
            said = engine.model.lm_head(row[-len(answers[case]) :]).argmax(-1)
            verdicts[case] = tuple(said.tolist()) == answers[case]
    return [verdicts[case] for case in cases]


def _scored(cases: Sequence[Case], answers: Sequence[str]) -> dict[str, Any]:
    """The last answer is to the turn that holds no arithmetic."""
    misses = [[c.ask, said] for c, said in zip(cases, answers, strict=False) if said != c.answer]
    exact = len(cases) - len(misses)
    return {"asked": len(cases), "exact": exact, "misses": misses, NO_ARITHMETIC: answers[-1]}


def in_bfloat16(shop: Workshop, cases: Sequence[Case], generated: int) -> dict[str, Any]:
    engine = TransformersEngine(shop.built("calculator", SOURCES), "bfloat16")
    verdicts, some = foreseen(engine, cases), cases[:generated]
    misses = [case.ask for case, is_right in zip(cases, verdicts, strict=True) if not is_right]
    answers = engine.answer([case.chat for case in (*some, Case(NO_ARITHMETIC, ""))], _ROOM)
    return {
        "predicted": {"asked": len(cases), "exact": sum(verdicts), "misses": misses},
        "generated": _scored(some, answers),
    }


def at_q8_0(shop: Workshop, cases: Sequence[Case], options: Sequence[str] = ()) -> dict[str, Any]:
    path = shop.built("calculator.gguf", SOURCES, "--quant", "q8_0")
    with LlamaCppEngine(path, slots=_SLOTS, options=options) as engine:
        answers = engine.answer([case.chat for case in (*cases, Case(NO_ARITHMETIC, ""))], _ROOM)
    return _scored(cases, answers) | {"bytes": path.stat().st_size}


def run(shop: Workshop, count: int = 1000, generated: int = 20) -> dict[str, Any]:
    cases = drawn(count, seed=1)
    return {"bfloat16": in_bfloat16(shop, cases, generated), "q8_0": at_q8_0(shop, cases)}
