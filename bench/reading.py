"""How often numbers are read rightly: in known cases, in a frozen set, and in conversations."""

from __future__ import annotations

import json
import random
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bench.cost import growth
from bench.workshop import EXAMPLES, Workshop
from graftcert.api import screen
from graftcert.engines.transformers import TransformersEngine
from graftcert.scoring.contracts import fields_in, score
from graftcert.scoring.prompts import Case
from graftcert.suite import Probe, user_turn
from graftcore.programs import Input
from graftio.formats.delta import Delta
from graftio.models.host import Host
from graftio.models.vocabulary import Chat

DATA, KNOWN = Path(__file__).parent / "data/reading", EXAMPLES.parent / "tests/reading"
# What a suffix on a value in the frozen set multiplies it by. `umol` depends on the input.
_FACTORS = {"": 1, "lb": 0.45359237, "oz": 0.028349523, "in": 0.0254, "gl": 0.1}
_FACTORS |= {"mmolc": 38.67, "mmolt": 88.57, "mmolca": 4.008}
_MICROMOLES = {"creatinine": 0.011312, "bilirubin": 0.0584795}
_ROOM = 64
_OTHER_TURNS = ("Thanks!", "Is that normal?", "Name a colour.", "Why does that matter?")
_CHANGES = ("What if {} is {}?", "Now with {} {}.", "Sorry, {} was {}", "{}: {}")
_WHOLE = 6  # conversations that also go through the whole model


def known(shop: Workshop) -> dict[str, Any]:
    """The cases that the tests hold, with all their sources in one link."""
    cases = [json.loads(line) for line in (KNOWN / "cases.jsonl").read_text("utf-8").splitlines()]
    model, deltas = _linked(shop, "known", sorted(KNOWN.glob("*.graft")))
    said = TransformersEngine(model, "auto").answer([user_turn(c["prompt"]) for c in cases], 24)
    verdicts = []
    for case, answer in zip(cases, said, strict=True):
        numbers = fields_in(deltas[Path(case["source"]).stem], answer)
        if numbers:
            verdicts.append("right" if numbers[0] == case["right"] else "wrong")
        else:
            may_refuse = case.get("or_refuse") and answer.startswith("No result.")
            verdicts.append("rightly refused" if may_refuse else "missed")
    return {"size": growth(model)} | Counter(verdicts)


def frozen(shop: Workshop) -> dict[str, Any]:
    """Prompts and notes that were written before the reader. Do not tune on them."""
    lines = (DATA / "prompts.txt").read_text("utf-8").splitlines()
    notes = (DATA / "notes.txt").read_text("utf-8").strip().split("\n\n")
    sets = {
        "prompts": [x.replace(r"\n", "\n").replace(r"\t", "\t").split(" | ", 2) for x in lines],
        "notes": [note.replace("\n", " | ", 1).split(" | ", 2) for note in notes],
    }
    paths = {p.stem: p for folder in (KNOWN, DATA, EXAMPLES) for p in folder.glob("*.graft")}
    names = sorted({row[0] for rows in sets.values() for row in rows})
    model, deltas = _linked(shop, "frozen", [paths[name] for name in names])
    engine, results = TransformersEngine(model, "auto"), {"size": growth(model)}
    for kind, rows in sets.items():
        verdicts, wrong = Counter[str](), []
        said = engine.answer([user_turn(text) for *_, text in rows], _ROOM)
        for (name, values, text), answer in zip(rows, said, strict=True):
            items = zip(deltas[name].program.inputs, values.split(), strict=True)
            case = Case(user_turn(text), {item.name: _value(item, value) for item, value in items})
            if score(deltas[name], case, answer).right:
                verdicts["right"] += 1
            elif any(fields_in(delta, answer) for delta in deltas.values()):
                wrong.append([text[:200], answer])
            else:
                verdicts["refused" if answer.startswith("No result.") else "host"] += 1
        results[kind] = {"of": len(rows), **verdicts, "wrong": wrong}
    return results


def conversations(shop: Workshop, count: int = 100) -> dict[str, Any]:
    """Each turn follows the answers that the model really gave. The host's are a fixed text."""
    model, deltas = _linked(shop, "known", sorted(KNOWN.glob("*.graft")))
    rng = random.Random(0)
    plans = [_plan(rng.choice(list(deltas.values())), rng) for _ in range(count)]
    chats: list[Chat] = [[] for _ in plans]
    verdicts, sample = Counter[str](), []
    for turn in range(max(len(turns) for _, turns in plans)):
        going = [n for n, (_, turns) in enumerate(plans) if turns[turn:]]
        for n in going:
            chats[n] = [*chats[n], *user_turn(plans[n][1][turn][0])]
        results = screen(model, [Probe(str(n), "user", chats[n]) for n in going], 0).results
        for n, result in zip(going, results, strict=True):
            delta, expected = plans[n][0], plans[n][1][turn][1]
            if expected is None:
                is_right = result.answer is None
            elif isinstance(expected, str):
                is_right = (result.answer or "").endswith(expected)
            else:
                is_right = score(delta, Case(chats[n], expected), result.answer or "").right
            verdicts[
                f"{'host' if expected is None else 'graft'} {'right' if is_right else 'missed'}"
            ] += 1
            sample += [(chats[n], result.answer)] * (n < _WHOLE)
            chats[n] = [*chats[n], {"role": "assistant", "content": result.answer or "I see."}]
    own = [(chat, answer) for chat, answer in sample if answer]
    hosts = [chat for chat, answer in sample if not answer]
    said = TransformersEngine(model, "auto").answer([chat for chat, _ in own], _ROOM)
    linked, base = (
        TransformersEngine(folder, "float32").answer(hosts, 12)
        for folder in (model, Host.find(shop.model).checkpoint.path)
    )
    return dict(verdicts) | {
        "whole model agrees": [sum(a == b for a, (_, b) in zip(said, own, strict=True)), len(own)],
        "host equals base": [sum(a == b for a, b in zip(linked, base, strict=True)), len(hosts)],
    }


Turn = tuple[str, dict[str, float | str] | str | None]  # with the inputs, a question, or the host


def _plan(delta: Delta, rng: random.Random) -> tuple[Delta, list[Turn]]:
    items, turns, length = delta.program.inputs, list[Turn](), rng.randint(3, 6)
    numbers = [item for item in items if not item.choices]
    values: dict[str, float | str] = {}

    def draw(item: Input) -> str:
        if item.choices:
            values[item.name], (phrase, *_) = rng.choice(item.choices)
            return phrase
        low, high = item.range
        values[item.name] = round(rng.uniform(low, high), 0 if high > 50 else 1) or high
        values[item.name] = min(max(float(values[item.name]), low), high)
        return f"{values[item.name]:.10g}"

    while len(turns) < length:
        if not turns or turns[-1][1] is None:
            absent = rng.choice([None, rng.choice(numbers)]) if items[1:] else None
            given = [f"{'' if x.choices else x.labels[0]} {draw(x)}" for x in items if x != absent]
            text = f"{delta.program.scope.phrases[0]}? {', '.join(map(str.strip, given))}"
            if absent:
                turns.append((text, f"What is the {absent.spoken_name.replace('_', ' ')}?"))
                text = rng.choice(["{}", "It's {}.", "{}, thanks"]).format(draw(absent))
            turns.append((text, dict(values)))
        elif rng.random() < 0.7:
            item = rng.choice(numbers)
            turns.append((rng.choice(_CHANGES).format(item.labels[0], draw(item)), dict(values)))
        else:
            turns.append((rng.choice(_OTHER_TURNS), None))
    return delta, turns[:length]


def _value(item: Input, text: str) -> float | str:
    if item.choices:
        return text
    number, suffix = re.split(r"(?<=\d)(?=[a-z]|$)", text, maxsplit=1)
    return float(number) * (_MICROMOLES[item.name] if suffix == "umol" else _FACTORS[suffix])


def _linked(shop: Workshop, name: str, paths: Sequence[Path]) -> tuple[Path, dict[str, Delta]]:
    model = shop.built(name, paths)
    return model, {delta.program.name: delta for delta in Host.find(model).deltas}
