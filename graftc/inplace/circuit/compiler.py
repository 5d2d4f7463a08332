"""Compile a formula into the host's last layers, and measure it from generated text."""

from __future__ import annotations

import random
import re
from typing import Any

import numpy as np

from graftc.inplace import fits
from graftc.inplace.circuit.accumulator import Accumulator
from graftc.inplace.circuit.builder import Builder
from graftc.inplace.circuit.channels import CHANNELS, PARTITIONS, Channels
from graftc.inplace.circuit.emitter import speak
from graftc.inplace.circuit.encoder import REACH, pin_tokens
from graftc.inplace.circuit.forward_pass import ForwardPass
from graftc.inplace.circuit.reader import Reader
from graftc.inplace.circuit.requests import Writer
from graftc.inplace.circuit.terms import Separated, separate
from graftc.inplace.lowering import Unfit
from graftc.inplace.opcodes import heads_of
from graftc.inplace.options import InPlace
from graftcore.errors import GraftError
from graftcore.programs import InPlaceFormula, Program
from graftcore.surgery import MAX_PERTURBATIVE, Surgery
from graftfront.source import Source
from graftio.formats.sections import Contracts, InstructionClaim, Measured, ProgramFigures
from graftio.inference.generation import Generator
from graftio.models.host import Host
from graftio.models.vocabulary import user_turn
from graftlang import fixed_form
from graftlang.evaluate import as_written

LAYERS, _LEAST_LAYERS = 8, 12  # that the circuit takes, and that its host has
_CASES = 24
_LEAST_WIDTH = 3 * PARTITIONS * CHANNELS
_SPLIT = "the calibration text"
_OPS = {"anchor": "ANCHOR", "hint": "FLAG", "stop": "FB", "flag": "FLAG", "score": "PINS"}
_OPS |= {"pin": "PINS", "shift": "SHIFT", "number": "BITS", "count": "PINS", "pool": "SUM_POOL"}
_OPS |= {"result": "CURVE", "say": "EMIT"}


def compile_formula(
    source: Source, host: Host, model: Any, options: InPlace
) -> tuple[Program, Contracts, Measured]:
    """The program, its contracts, and what was measured."""
    formula = separate(source)
    try:
        builder, margin = build(source, formula, host, model, options)
    except Unfit as reason:
        message = f"this formula cannot be placed in {host.name}: {reason}"
        raise GraftError(message, source.document.key("name"), "use --placement grow") from reason
    forward, claim = builder.forward, "writes next to nothing off scope"
    metric = "largest write, over the token's norm"
    contract = source.contract.to_json()
    claims = [
        InstructionClaim(
            id=name, op=_OPS[name], claim=claim, split=_SPLIT, metric=metric, bound=MAX_PERTURBATIVE
        )
        for name in builder.strays
    ]
    contracts: Contracts = {
        "program": contract | {"claim": f"asked in its one form, {contract['claim']}"},
        "instructions": claims,
        "let": list(source.formulas.items()),
        "say": source.template,
    }
    final = forward.residual(2 * host.shape.layers)
    measured: Measured = {
        "program": _generated(source, formula, Generator(model, host.checkpoint.vocabulary)),
        "instructions": {name: round(figure, 3) for name, figure in builder.strays.items()},
        "max_kl": float(f"{forward.worst_kl(final, forward.off)[0]:.2g}"),
        "class_margin": round(margin, 2),
    }
    longest = "9" * formula.whole + "." + "9" * formula.field.decimals + formula.suffix
    surgery = Surgery(tuple(forward.sites), tuple(builder.writes))
    names = source.name, source.version, source.scope
    return (
        InPlaceFormula(*names, longest, surgery, inputs=tuple(source.inputs)),
        contracts,
        measured,
    )


def require_room(host: Host) -> None:
    shape = host.shape
    host.checkpoint.vocabulary.require_single_digits()
    needs = {
        f"{_LEAST_LAYERS} layers": shape.layers < _LEAST_LAYERS,
        f"a width of {_LEAST_WIDTH}": shape.width < _LEAST_WIDTH,
        # One layer fetches both a label and a number, so the label needs a group to itself.
        f"{REACH} heads beside one group": shape.heads - len(heads_of(shape, 0)) < REACH,
    }
    for wanted in (text for text, lacking in needs.items() if lacking):
        message = f"in place, a formula needs a model with {wanted}, which {host.name} lacks"
        raise GraftError(message, fix="use --placement grow")


def build(
    source: Source, formula: Separated, host: Host, model: Any, options: InPlace
) -> tuple[Builder, float]:
    first = host.shape.layers - LAYERS
    writer = Writer(host.checkpoint.vocabulary, source.scope.phrases, source.inputs, formula)
    forward = ForwardPass(host, model, writer.write(model), first)
    usual = forward.general & ~forward.first
    moments = sum(
        fits.second_moments(forward.normalised(layer, usual))
        for layer in range(first + 1, host.shape.layers)
    )
    channels = Channels(
        np.asarray(moments), forward.sensitivity.directions, list(map(np.array, options.directions))
    )
    builder = Builder(forward, channels, options.slices)
    token, cleared = pin_tokens(builder)
    reader = Reader(builder, token, cleared, source.inputs, formula.whole, formula.field.decimals)
    speak(builder, reader, Accumulator(builder, token, reader, formula), formula)
    return builder, token.margin


def _generated(source: Source, formula: Separated, generator: Generator) -> ProgramFigures:
    """On requests that no fit has seen. One that is refused counts as a miss."""
    rng, phrases = random.Random("unseen"), source.scope.phrases
    numbers = [[fixed_form.drawn(item, rng) for item in source.inputs] for _ in range(_CASES)]
    truths = as_written(formula.field.printed, dict(enumerate(np.array(numbers, float).T)))
    requests = [
        fixed_form.request(phrases[n % len(phrases)], zip(source.inputs, some, strict=True))
        for n, some in enumerate(numbers)
    ]
    answers = generator.generate([generator.vocabulary.prompt(user_turn(r)) for r in requests], 9)
    pattern = rf"(\d+(?:\.\d+)?){re.escape(formula.suffix)}"
    found = zip((re.fullmatch(pattern, answer) for answer in answers), truths, strict=True)
    errors = [(truth, abs(float(said[1]) - truth)) for said, truth in found if said]
    if not errors:
        message = "in place, this formula gives no number on any of its trial prompts"
        raise GraftError(message, source.document.key("name"), "use --placement grow")
    figure, holds = source.contract.judge(errors)
    holds = holds and len(errors) == _CASES
    return {"measured": float(f"{figure:.3g}"), "cases": _CASES, "pass": holds}
