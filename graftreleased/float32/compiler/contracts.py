"""Measure the program's contract, and each instruction's, in the interpreter."""

from __future__ import annotations

import math
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graftc.front.source import Field, Source
from graftcore.contracts import RELATIVE_PROMISE
from graftcore.interpreter import Floats
from graftcore.programs import MAX_DECIMALS, Input
from graftio.models.vocabulary import Chat
from graftlang.algebra import Unbounded
from graftlang.evaluate import as_written
from graftreleased.float32.compiler.build import Build
from graftreleased.float32.compiler.evaluate import as_lowered
from graftreleased.float32.compiler.instructions import SPLIT
from graftreleased.float32.compiler.simulate import Outcome, Simulator
from graftreleased.float32.library.numerals import limb_weight

CASES = 24
_UNRELATED = "Zzz."
_NUMBER = r"([-+]?[\d,]+(?:\.\d+)?)"


@dataclass(frozen=True)
class Case:
    values: list[float]  # by slot
    chat: Chat
    outcome: Outcome


def measure(build: Build, simulator: Simulator) -> dict[str, Any]:
    """Returns the program's figures, and each instruction's by id."""
    source, cases = build.source, _cases(build, simulator)
    slots = dict(enumerate(np.array([case.values for case in cases], dtype=np.float64).T))
    figures = _scope_figures(cases, simulator)
    if source.inputs:
        figures |= _reading_figures(cases, build.program.inputs) | _let_figures(build, slots)
    figures["emit"], errors = _answer_errors(source, cases, slots)
    figures["digits"] = sum(
        error > max(10.0**-field.decimals, RELATIVE_PROMISE * abs(truth))
        for field, truth, error in errors
    )

    measured, holds = judged(source, [(truth, error) for _, truth, error in errors])
    values = {field.name: build.arithmetic.lowering.value(field.expr) for field in source.fields}
    result = {
        "split": SPLIT,
        "cases": len(cases),
        "measured": _short(measured if source.fields else figures["emit"]),
        "pass": holds and not figures["emit"],
        "error_bounds": {
            name: {"absolute": _short(value.absolute), "relative": _short(value.relative)}
            for name, value in values.items()
        },
    }
    return {"program": result, "instructions": figures}


def judged(source: Source, errors: Sequence[tuple[float, float]]) -> tuple[float, bool]:
    """The contract's figure and whether it holds, from each true value and its error."""
    return source.contract.judge(errors)


def _scope_figures(cases: list[Case], simulator: Simulator) -> dict[str, float]:
    asking, unrelated = cases[0].chat[-1], simulator.ask(_UNRELATED)
    reply = {"role": "assistant", "content": _UNRELATED}
    later = simulator.ask([asking, reply, asking | {"content": _UNRELATED}])
    outcomes = [case.outcome for case in cases]
    return {
        "pins": _shared_codes(simulator),
        "anchor": sum(not _found_in_turn(o) for o in outcomes) + _found_in_turn(unrelated),
        "flag": sum(not _asked(o) for o in outcomes) + _asked(later) + _asked(unrelated),
    }


def _reading_figures(cases: list[Case], inputs: tuple[Input, ...]) -> dict[str, float]:
    figures: dict[str, float] = {
        "shift": sum(_misplaced(case.outcome) for case in cases),
        "bits": sum(not _digits_read(case, inputs) for case in cases),
        "bind": sum(bool(case.outcome.faults) or case.outcome.answer is None for case in cases),
    }
    for slot, item in enumerate(inputs):
        figures[f"read_{item.name}"] = sum(
            not _read(item, c.values[slot], c.outcome) for c in cases
        )
    return figures


def _let_figures(build: Build, slots: dict[int, Floats]) -> dict[str, float]:
    figures = {}
    for name, expr in build.source.lets.items():
        try:
            lowered = as_lowered(expr, build.arithmetic.lowering, build.program.inputs, slots)
        except Unbounded:  # it exists only inside a curve, so that curve's figure covers it
            continue
        error = np.abs(lowered - as_written(expr, slots)).max()
        figures[f"let_{name}"] = _short(error / (expr.high - expr.low or 1))
    return figures


def _answer_errors(
    source: Source, cases: list[Case], slots: dict[int, Floats]
) -> tuple[int, list[tuple[Field, float, float]]]:
    """How many answers lack the form of `say`; in the others, each field's truth and error."""
    form = "".join(
        re.escape(part) if isinstance(part, str) else _NUMBER + "%" * part.percent
        for part in source.say
    )
    matches = [re.fullmatch(form, case.outcome.answer or "") for case in cases]
    errors = [
        (field, truth, abs(float(match[index].replace(",", "")) - truth))
        for index, field in enumerate(source.fields, 1)
        for match, truth in zip(matches, as_written(field.printed, slots).tolist(), strict=True)
        if match
    ]
    return matches.count(None), errors


def _cases(build: Build, simulator: Simulator) -> list[Case]:
    rng, program, cases = random.Random(0), build.program, []
    for number in range(max(CASES if program.inputs else 6, len(program.scope.phrases))):
        phrase = program.scope.phrases[number % len(program.scope.phrases)]
        values = [_draw(item, rng) for item in program.inputs]
        parts = [_written(item, value) for item, value in zip(program.inputs, values, strict=True)]
        rng.shuffle(parts)
        parts.insert(0 if number % 2 else len(parts), phrase.lower() if number % 3 == 2 else phrase)
        chat = [{"role": "system", "content": _UNRELATED}] * (number % 4 == 3)
        chat.append({"role": "user", "content": "\n".join(parts)})
        cases.append(Case(values, chat, simulator.ask(chat)))
    return cases


def _draw(item: Input, rng: random.Random) -> float:
    if item.choices:
        return rng.randrange(len(item.choices))
    low, high = item.range
    decimals = min(MAX_DECIMALS, max(0, 3 - math.floor(math.log10(high - low))))
    value = (
        math.exp(rng.uniform(math.log(low), math.log(high))) if low > 0 else rng.uniform(low, high)
    )
    return min(max(round(value, decimals), low), high)


def _written(item: Input, value: float) -> str:
    if item.choices:
        return item.choices[int(value)][1][0]
    text = f"{value:.{MAX_DECIMALS}f}".rstrip("0").rstrip(".")
    label = min(item.labels, key=lambda label: label.startswith("{}"))
    return label.replace("{}", text) if label.startswith("{}") else f"{label}: {text}"


def _shared_codes(simulator: Simulator) -> int:
    tables = [table for name, table in simulator.circuit.tables.items() if name.startswith("code:")]
    coded = np.flatnonzero(np.any(tables, axis=0))
    pairs = {
        (tuple(t[token] for t in tables), simulator.vocabulary.classes[token]) for token in coded
    }
    return len(pairs) - len({code for code, _ in pairs})


def _found_in_turn(outcome: Outcome) -> int:
    start = np.flatnonzero(outcome.state["user turn"])[-1]
    return int(outcome.state["trigger"][start:].any())


def _asked(outcome: Outcome) -> bool:
    return any(values[-1] for name, values in outcome.state.items() if name.startswith("asked:"))


def _misplaced(outcome: Outcome) -> bool:
    shifted = [
        (re.fullmatch(r"(code:\d+)@(\d+)", name), values) for name, values in outcome.state.items()
    ]
    return any(
        (values[int(name[2]) :] != outcome.state[name[1]][: -int(name[2])]).any()
        for name, values in shifted
        if name
    )


def _digits_read(case: Case, inputs: tuple[Input, ...]) -> bool:
    limbs = [
        (name, values) for name, values in case.outcome.state.items() if name.startswith("limb:")
    ]
    held = sum(limb_weight(int(name[5:])) * values for name, values in limbs)
    numbers = [
        abs(value) for item, value in zip(inputs, case.values, strict=True) if not item.choices
    ]
    return all(np.isclose(held, number, rtol=1e-9, atol=0).any() for number in numbers)


def _read(item: Input, value: float, outcome: Outcome) -> bool:
    read = outcome.inputs.get(item.name)
    if item.choices:
        return read == item.choices[int(value)][0]
    return isinstance(read, float) and math.isclose(read, value, rel_tol=1e-9)


def _short(figure: float) -> float:
    return float(f"{figure:.3g}")
