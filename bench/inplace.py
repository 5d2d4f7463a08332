"""Programs on the host's own neurons: their cost, accuracy and side effects."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any
from unittest import mock

from bench import nhanes, normed_host
from bench.workshop import EXAMPLES, Workshop, command
from graftcert.certificate import SideEffects
from graftcert.engines.llamacpp import LlamaCppEngine
from graftcert.engines.transformers import TransformersEngine
from graftcert.scoring import side_effects
from graftcert.suite import built_in
from graftcore.programs import InPlaceProgram
from graftio.formats.delta import read_delta
from graftio.models.checkpoint import find_checkpoint
from graftio.models.vocabulary import user_turn
from graftlang import fixed_form

_TRIALS, _ANSWER_TOKENS = 6, 8
_FORMULAS = ("phenoage", "mortality")
_FIGURES = (
    "max_kl",
    "max_kl_any_position",
    "confident_flips",
    "near_tie_flips",
    "changed_answers",
    "count",
    "pass",
)


def measure(shop: Workshop) -> dict[str, Any]:
    path, certified = shop.folder / "inplace.gdelta", shop.folder / "inplace.gcert"
    options = ("--model", shop.model, "--placement", "inplace", "--trials", _TRIALS, "-o", path)
    cost = command("graftc", EXAMPLES / "hello.graft", *options)
    command(
        "graftcert",
        "run",
        shop.linked("inplace", ("inplace",)),
        "--answer-tokens",
        _ANSWER_TOKENS,
        "-o",
        certified,
    )
    certificate, delta = json.loads(certified.read_text("utf-8")), read_delta(path)
    effects, asked = certificate["side_effects"], user_turn(delta.program.scope.phrases[0])
    next_turns = [p for p in effects["probes"] if p.get("messages", [])[:1] == asked]
    results = {
        "compile": asdict(cost),
        "level": certificate["conformance"]["level"],
        "holds_in": certificate["contracts"]["program"]["holds_in"],
        "neurons": certificate["resources"]["replaced_mlp_neurons"],
        "weights": certificate["delta"]["changed_scalars"],
        "next_turn_kl": max(probe["kl_any_position"] for probe in next_turns),
    }
    for quant in ("q8_0", "q4_0"):
        with LlamaCppEngine(
            shop.linked(f"inplace-{quant}.gguf", ("inplace",), "--quant", quant)
        ) as engine:
            results[quant] = engine.answer([asked], 12)[0]
    return results | {name: effects[name] for name in _FIGURES}


def formulas(shop: Workshop) -> dict[str, Any]:
    """The side effects of each formula alone."""
    results, base = {}, TransformersEngine(find_checkpoint(shop.model).folder)
    for name, cost in _compiled(shop).items():
        program = shop.delta(name).program
        assert isinstance(program, InPlaceProgram)
        linked = TransformersEngine(shop.linked(name, (name,)))
        effects = side_effects.measure(linked, base, [program], "", built_in(), 1)
        results[name] = cost | _effects(effects)
        results[name]["neurons"] = program.surgery.resources["replaced_mlp_neurons"]
        results[name]["weights"] = (
            len({s.slice for s in program.surgery.sites}) * base.model.config.hidden_size
        )
    return results


def together(shop: Workshop) -> dict[str, Any]:
    """Both formulas in one model, certified."""
    return _certified(shop.linked("inplace-both", tuple(_compiled(shop))))


def _certified(model: Path) -> dict[str, Any]:
    path = model.with_suffix(".gcert")
    with mock.patch.dict(os.environ, OMP_NUM_THREADS="1"):  # not the number that compiled it
        cost = command("graftcert", "run", model, "--answer-tokens", _ANSWER_TOKENS, "-o", path)
    certificate = json.loads(path.read_text("utf-8"))
    contracts = certificate["contracts"]["programs"]
    return _effects(certificate["side_effects"]) | {
        "certify": asdict(cost),
        "level": certificate["conformance"]["level"],
        "contracts": {name: [c["measured"], c["holds_in"]] for name, c in contracts.items()},
        "neurons": certificate["resources"]["replaced_mlp_neurons"],
        "weights": certificate["delta"]["changed_scalars"],
    }


def accuracy(shop: Workshop, panels: Sequence[nhanes.Person]) -> dict[str, Any]:
    """In the model that holds both."""
    engine = TransformersEngine(shop.linked("inplace-both", tuple(_compiled(shop))))
    return {name: _scored(shop, engine, name, panels) for name in _FORMULAS}


def normed(shop: Workshop, panels: Sequence[nhanes.Person]) -> dict[str, Any]:
    """`hello` and PhenoAge, on the shop's model once it has been given q/k norm."""
    host, results = shop.folder / "qwen3", dict[str, Any]()
    if not host.exists():
        results["host"] = normed_host.converted(find_checkpoint(shop.model), host)
    shop = shop.for_model(str(host), "normed")
    names = tuple(costs := _compiled(shop, _FORMULAS[:1]))
    model = shop.linked("phenoage", names)
    results |= costs | {"accuracy": _scored(shop, TransformersEngine(model), "phenoage", panels)}
    return results | {"certificate": _certified(model), "hello": measure(shop)}


def _scored(
    shop: Workshop, engine: TransformersEngine, name: str, panels: Sequence[nhanes.Person]
) -> dict[str, Any]:
    program = shop.delta(f"{name}-inplace").program
    inputs = {fixed_form.label_of(item).lower(): item for item in program.inputs}
    entries = (
        [(inputs[label.lower()], f"{x:g}") for label, x in nhanes.labelled(person).items()]
        for person in panels
    )
    chats = [user_turn(fixed_form.request(program.scope.phrases[0], some)) for some in entries]
    return nhanes.scored(name, panels, engine.answer(chats, _ANSWER_TOKENS))


def _compiled(shop: Workshop, names: Sequence[str] = _FORMULAS) -> dict[str, dict[str, Any]]:
    """Each avoids those before it. A cost is known only for what had to be compiled now."""
    costs, avoid = dict[str, dict[str, Any]](), list[object]()
    for name in names:
        path, source = shop.folder / f"{name}-inplace.gdelta", EXAMPLES / f"inplace/{name}.graft"
        options = ("--model", shop.model, "--placement", "inplace", "-I", EXAMPLES, *avoid)
        costs[path.stem] = (
            {} if path.exists() else asdict(command("graftc", source, *options, "-o", path))
        )
        avoid += ["--avoid", path]
    return costs


def _effects(effects: SideEffects) -> dict[str, Any]:
    """A next turn follows one in which a formula was asked for."""
    near = [probe for probe in effects["probes"] if probe["kind"] == "near miss"]
    later = [
        p
        for p in near
        if [t["role"] for t in p.get("messages", [])][:1] == ["user"]
        and p["messages"][2:]
        and "\n" in p["messages"][0]["content"]
    ]
    others = [probe for probe in effects["probes"] if probe not in later]
    return {name: figure for name, figure in effects.items() if name in _FIGURES} | {
        "next_turn": [[probe["kl"], probe["kl_any_position"]] for probe in later],
        "elsewhere": [max(probe[key] for probe in others) for key in ("kl", "kl_any_position")],
    }
