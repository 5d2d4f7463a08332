"""Compile a source onto the host's own weights: expand, calibrate, search, and record."""

from __future__ import annotations

import platform
import random
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from graftc.inplace import calibration, rounding
from graftc.inplace.activations import Activations
from graftc.inplace.circuit.compiler import compile_formula, require_room
from graftc.inplace.meaning import Meaning
from graftc.inplace.options import InPlace
from graftc.inplace.search import DEFAULT_BOUND, MAX_KL, MAX_STRAY, Search, Trial
from graftcore.contracts import Contract, Metric
from graftcore.errors import GraftError
from graftcore.programs import InPlaceAnswer, Program, template
from graftcore.surgery import OUTPUT, Surgery
from graftfront.gates import SAID, TEXT, GateCondition
from graftfront.opcodes import NEURONS, SWITCHES, TAKES, VALUES, Instruction, Pins
from graftfront.source import Source
from graftio.formats.sections import Contracts, InstructionClaim, Measured
from graftio.inference.generation import load_base, pick_device
from graftio.inference.onednn import use_onednn
from graftio.inference.threads import fixed_threads
from graftio.models.host import Host
from graftio.models.vocabulary import Tokens, Vocabulary, user_turn

MAX_ANSWER_TOKENS = 32  # each takes two of the host's neurons
_PLAUSIBLE, _ROUNDED_PROMPTS = 1e-3, 40
_LEAST_MARGIN = 3.0  # of a gate, over the noise of rounding
_FAMILIES = ("llama", "mistral", "ministral", "qwen2", "qwen3")
_SPLIT = "the calibration text; no gate is fitted on a fifth of its unrelated part"


@torch.no_grad()
def compile_inplace(
    source: Source, host: Host, options: InPlace, device: str = "auto"
) -> tuple[Program, Contracts, Measured]:
    """The program, its contracts, and what was measured."""
    host.checkpoint_for("placing in place")
    if host.shape.family.name not in _FAMILIES:
        message = f"in place, graft cannot edit a {host.shape.family.architecture}"
        raise GraftError(message, fix="use --placement grow")
    if source.inputs:
        require_room(host)
        if host.checkpoint.vocabulary.must_end_thoughts:
            message = f"{host.name} must think first, and a formula in place cannot end that"
            raise GraftError(message, fix="use --placement grow")
    place = compile_formula if source.inputs else _compile_opcodes
    model = load_base(host, "float32", device)
    with use_onednn(), fixed_threads():
        program, contracts, measured = place(source, host, model, options)
    measured["platform"] = f"{platform.system()} {platform.machine()}, {pick_device(device).type}"
    return program, contracts, measured


def _compile_opcodes(
    source: Source, host: Host, model: Any, options: InPlace
) -> tuple[Program, Contracts, Measured]:
    vocabulary, questions = host.checkpoint.vocabulary, source.scope.phrases
    program = [_resolved(item, host) for item in source.opcodes or _spoken(source, host)]
    answer = tuple(item.says for item in program if isinstance(item.says, int))
    texts = [text for item in program if item.gate for text in item.gate.named(TEXT)]
    ended = answer if answer[-1] == vocabulary.markers.end else (*answer, vocabulary.markers.end)
    recited = calibration.recitations(model, vocabulary)
    alike = calibration.near_misses(questions, random.Random(0))[:_ROUNDED_PROMPTS]
    prompts = [vocabulary.prompt(user_turn(text)) for text in (*alike, questions[0])]
    shifts, plausible = rounding.shifts(model, prompts, ended[:-1]), partial(_plausible, model)
    samples = calibration.samples(vocabulary, questions, ended, texts, plausible, recited)
    activations = Activations(host, model, samples)
    meaning = Meaning(vocabulary, host.shape, questions, activations.texts, program)
    directions = list(map(np.array, options.directions))
    search = Search(activations, meaning, options.slices, directions, shifts)
    trials = [replace(trial, later=[]) for trial in search.run(program, options.trials)]

    # Every instruction now has its place.
    for item in (item for item in program if item.op in TAKES):
        source.document.warn(f"`{item.id}` takes a whole head, whose own work is lost", item.where)
    times = [(item, trial.place.time) for item, trial in zip(program, trials, strict=True)]
    writes = [
        replace(w, last_read=max([w.time, *(t for item, t in times if w.channel in item.needs)]))
        for w in (trial.write for trial in trials)
        if w
    ]
    _require_lifetimes(source, {write.channel: write.last_read // 2 for write in writes})
    surgery = Surgery(tuple(activations.sites), tuple(writes))
    said = vocabulary.decode(ended[:-1]).removeprefix(vocabulary.decode(_opening(vocabulary)))
    claim, metric = "is the text", Metric.WRONG_ANSWERS
    if answer != ended:
        claim, metric = "starts with the text", Metric.WRONG_OPENINGS
    claim = f"if a question is the whole first turn, the answer {claim}"
    contracts: Contracts = {
        "program": Contract(claim, metric, 0).to_json(),
        "instructions": [_contract(item) for item in program],
        "let": [],
        "say": template([said]),
    }
    final = activations.residual(2 * host.shape.layers)
    wrong = 0
    for question in questions:
        prompt = vocabulary.prompt(user_turn(question))
        tokens = activations.paths[prompt + ended][len(prompt) - 1 :][: len(answer)]
        wrong += tuple(activations.logits(final[tokens]).argmax(-1).tolist()) != answer
    measured: Measured = {
        "program": {"measured": wrong, "cases": len(questions), "pass": not wrong},
        "instructions": {
            item.id: _figure(item, t) for item, t in zip(program, trials, strict=True)
        },
        "max_kl": float(f"{trials[-1].kl:.2g}"),
    }
    margins = [search.margins.get((item.id, time), np.inf) for item, time in times]
    if min(margins) < _LEAST_MARGIN:
        message = f"the gate of `{program[np.argmin(margins)].id}` may fail in bfloat16 or at q8_0"
        source.document.warn(
            message, source.document.key("scope"), "run it in float32, or use `grow`"
        )
    compiled = InPlaceAnswer(source.name, source.version, source.scope, said, surgery)
    return compiled, contracts, measured


def _plausible(model: Any, prompt: Tokens, answer: Tokens) -> Tokens:
    ids = torch.tensor([prompt + answer], device=model.device)
    logs = model(ids, logits_to_keep=len(answer) + 1).logits[0].log_softmax(-1)
    likelihoods = logs[list(range(len(answer))), list(answer)].cumsum(0).exp()
    return answer[: int((likelihoods > _PLAUSIBLE).sum())]


def _opening(vocabulary: Vocabulary) -> Tokens:
    """Each token costs two neurons, so a thinking block is closed only if the prompt opens it."""
    return vocabulary.thoughts_left if vocabulary.must_end_thoughts else ()


def _spoken(source: Source, host: Host) -> list[Instruction]:
    """A fixed answer is one step for each token, and one that ends the turn."""
    vocabulary, text = host.checkpoint.vocabulary, "".join(map(str, source.say))
    where = source.document.at("say") if "say" in source.document.data else source.document.at()
    tokens, pins = (*vocabulary.encode(text), vocabulary.markers.end), source.pins
    if len(tokens) > MAX_ANSWER_TOKENS or vocabulary.decode(tokens[:-1]) != text:
        message = f"in place, an answer must be spelt exactly in under {MAX_ANSWER_TOKENS} tokens"
        raise GraftError(message, where, "shorten it, or use --placement grow")
    tokens = _opening(vocabulary) + tokens
    if len(pins.slots) % 2 or len(pins.slots) > 2 * len(tokens):
        raise GraftError(f"`slots` are taken in pairs, of which this needs {len(tokens)}", where)
    return [
        Instruction(
            f"emit_{count}" if count else "anchor",
            "step",
            where,
            Pins(pins.layers, pins.slots[2 * count :][:2]),
            GateCondition(SAID, ("",), tokens=tokens[:count]),
            writes=OUTPUT,
            says=token,
        )
        for count, token in enumerate(tokens)
    ]


def _resolved(item: Instruction, host: Host) -> Instruction:
    """With its token as a number, once its pins are known to exist in this model."""
    shape, vocabulary, pins = host.shape, host.checkpoint.vocabulary, item.pins
    limits = {
        "layer": (pins.layers[-1] if pins.layers else 0, shape.layers),
        "slot": (
            max(pins.slots, default=0),
            shape.head_dim if item.op in VALUES else shape.neurons,
        ),
        "head or group": (
            pins.head or 0,
            shape.kv_heads if item.op in ("keyswitch", "group_kv") else shape.heads,
        ),
    }
    for name, (number, count) in limits.items():
        if number >= count:
            raise GraftError(
                f"{host.name} has no {name} {number}", item.where, f"use 0 to {count - 1}"
            )
    if item.writes != OUTPUT or isinstance(item.says, int):
        return item
    tokens = vocabulary.encode(item.says) if item.says else (vocabulary.markers.end,)
    if len(tokens) != 1:
        pieces = ", ".join(repr(vocabulary.decode((token,))) for token in tokens[:8])
        raise GraftError(
            f"{item.says!r} is not one token", item.where, f"give each of {pieces} a step"
        )
    return replace(item, says=tokens[0])


def _require_lifetimes(source: Source, last_reads: dict[str, int]) -> None:
    for index, entry in enumerate(source.document.data.get("channels", [])):
        until, read = (
            str(entry.get("read_until", "")).lstrip("Ll"),
            last_reads.get(entry["name"], 0),
        )
        if until.isdecimal() and read > int(until):
            message = (
                f"the channel `{entry['name']}` is read in layer {read}, after its `read_until`"
            )
            raise GraftError(
                message, source.document.at("channels", index), "pin its readers with `at:`"
            )


def _contract(item: Instruction) -> InstructionClaim:
    claim, metric, bound = "leaves the model as it was", "max KL off scope", MAX_KL
    if item.op in SWITCHES:
        claim, metric, bound = "is off where its flag is", "largest stray reading", MAX_STRAY
    elif item.op in (*NEURONS, *VALUES):
        claim, metric = (
            "writes what its opcode means, at every token",
            "max error, over its largest value",
        )
        bound = DEFAULT_BOUND
    bound = bound if item.bound is None else item.bound
    return InstructionClaim(
        id=item.id, op=item.op, claim=claim, split=_SPLIT, metric=metric, bound=bound
    )


def _figure(item: Instruction, trial: Trial) -> float:
    return round(trial.kl if item.op in TAKES else trial.error, 3)
