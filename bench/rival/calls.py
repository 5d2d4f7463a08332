"""Two rivals for the home assistant: the base with the schemas in its prompt, and a LoRA.

Each takes cases, which have `ask` and `call`, and returns the text that it generates for each.
Both are shown the form that `vocabulary.calling.parse` reads.
"""

from __future__ import annotations

import copy
import json
import os
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

import torch

from bench.rival.jobs import Item, Job
from bench.rival.lora import Learner
from bench.workshop import EXAMPLES
from graftio.inference.generation import Generator, load_model
from graftio.models.checkpoint import find_checkpoint
from graftio.models.vocabulary import Tokens, Vocabulary, user_turn

Case = Mapping[str, Any]
MODEL = "smollm2-135m"
TOOLS = EXAMPLES / "home/tools.json"
DEVELOPMENT = Path(__file__).parents[1] / "data/home/development.jsonl"
RATE = 1e-3
_ROOM = 48  # tokens; the longest call in the development set has 35
_BATCH = 16
_DECLINED = "No tool is needed for that."
_SYSTEM = """You are a home assistant with these tools:
{tools}

If the user asks for what a tool does, answer with its call and nothing else:
{form}
Otherwise answer in words."""
# So small a model does not follow the instruction alone.
_SHOWN: tuple[Case, ...] = (
    {
        "ask": "Switch the office light off.",
        "call": {"name": "switch_light", "arguments": {"room": "office", "state": "off"}},
    },
    {"ask": "My sister has a nice garden.", "call": None},
    {
        "ask": "Give me a 12 minute timer.",
        "call": {"name": "set_timer", "arguments": {"minutes": 12}},
    },
)


def prompted(cases: Sequence[Case], model: str = MODEL) -> list[str]:
    """With the schemas in the system prompt, and three worked turns."""
    checkpoint = find_checkpoint(model)
    vocabulary, schemas = checkpoint.vocabulary, json.loads(TOOLS.read_text())
    system = _SYSTEM.format(
        tools="\n".join(json.dumps(schema["function"]) for schema in schemas),
        form=vocabulary.calling.form.written("NAME", '{"KEY": VALUE}'),
    )
    chat = [{"role": "system", "content": system}]
    for case in _SHOWN:
        chat += [
            *user_turn(case["ask"]),
            {"role": "assistant", "content": _answer(vocabulary, case)},
        ]
    prompts = [vocabulary.prompt([*chat, *user_turn(case["ask"])]) for case in cases]
    return _after_one_opening(Generator(load_model(checkpoint.folder), vocabulary), prompts)


def fine_tuned(
    cases: Sequence[Case], seconds: float, model: str = MODEL, development: Path = DEVELOPMENT
) -> list[str]:
    """With no schemas in its prompt, after so many seconds of training on the development set."""
    checkpoint = find_checkpoint(model)
    vocabulary, known = checkpoint.vocabulary, map(json.loads, development.read_text().splitlines())
    items = [Item(user_turn(case["ask"]), _answer(vocabulary, case)) for case in known]
    learner = Learner(checkpoint, Job("home", items, [], []))
    learner.train(RATE, seconds, lambda _: False)
    prompts = [vocabulary.prompt(user_turn(case["ask"])) for case in cases]
    return Generator(learner.adapted.merge_and_unload(), vocabulary).generate(prompts, _ROOM)


def _answer(vocabulary: Vocabulary, case: Case) -> str:
    if not (call := case["call"]):
        return _DECLINED
    arguments = json.dumps(call["arguments"], ensure_ascii=False)
    return vocabulary.calling.form.written(call["name"], arguments)


@torch.inference_mode()
def _after_one_opening(generator: Generator, prompts: Sequence[Tokens]) -> list[str]:
    """The schemas are most of each prompt, so they are run once for all the batches."""
    shared, vocabulary = os.path.commonprefix([p[:-1] for p in prompts]), generator.vocabulary
    opening = generator.padded([shared])
    known, texts = generator.forward(*opening).cache, []
    for start in range(0, len(prompts), _BATCH):
        some, cache = prompts[start : start + _BATCH], copy.deepcopy(known)
        cache.batch_repeat_interleave(len(some))
        own = generator.padded([prompt[len(shared) :] for prompt in some])
        ids, mask = (
            torch.cat([a.expand(len(some), -1), b], 1) for a, b in zip(opening, own, strict=True)
        )
        rows = generator.model.generate(
            ids, attention_mask=mask, cache=cache, max_new_tokens=_ROOM, do_sample=False
        )
        for row in rows[:, ids.shape[1] :].tolist():
            texts.append(
                vocabulary.decode(tuple(takewhile(lambda t: t not in vocabulary.stop_tokens, row)))
            )
    return texts
