"""Measure the program's contract, and each instruction's, in the interpreter."""

from __future__ import annotations

import math
import random
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from graftc.arithmetic import RELATIVE_PROMISE
from graftc.build import Build
from graftc.evaluate import as_lowered, as_written
from graftc.expression import Unbounded
from graftc.instructions import SPLIT, program_contract
from graftc.simulate import Outcome, Simulator
from graftcore.library.numerals import limb_weight
from graftcore.program import MAX_DECIMALS, Input
from graftcore.vocabulary import Chat

CASES = 24
_UNRELATED = "Zzz."


@dataclass(frozen=True)
class Case:
    values: list[float]  # by slot
    chat: Chat
    outcome: Outcome


def measure(build: Build, simulator: Simulator) -> dict[str, Any]:
    """Returns the program's figures, and each instruction's by id."""
    source, program = build.source, build.program
    cases = _cases(build, simulator)
    slots = {
        slot: np.array([case.values[slot] for case in cases]) for slot in range(len(program.inputs))
    }
    first = cases[0].chat[-1]
    later = simulator.ask(
        [first, {"role": "assistant", "content": _UNRELATED}, first | {"content": _UNRELATED}]
    )
    unrelated = simulator.ask(_UNRELATED)
    figures: dict[str, float | None] = {
        "pins": _shared_codes(simulator),
        "anchor": sum(not c.outcome.state["trigger"].any() for c in cases)
        + _found_in_turn(unrelated),
        "flag": sum(not _asked(c.outcome) for c in cases) + _asked(later) + _asked(unrelated),
    }
    if program.inputs:
        figures["shift"] = sum(_misplaced(case.outcome) for case in cases)
        figures["bits"] = sum(not _digits_read(case, program.inputs) for case in cases)
        figures["bind"] = sum(bool(c.outcome.faults) or c.outcome.answer is None for c in cases)
    for slot, item in enumerate(program.inputs):
        figures[f"read_{item.name}"] = sum(
            not _read(item, c.values[slot], c.outcome) for c in cases
        )
    bounds = {}
    for name, expr in source.lets.items() if program.inputs else ():
        try:
            error = as_lowered(expr, build.arithmetic.lowering, program.inputs, slots) - as_written(
                expr, slots
            )
        except Unbounded:  # it exists only inside a curve, so that curve's figure covers it
            continue
        figures[f"let_{name}"] = _short(np.abs(error).max() / (expr.high - expr.low or 1))

    # What is said, against the formula as written.
    template = "".join(
        re.escape(p) if isinstance(p, str) else r"([-+]?[\d,]+(?:\.\d+)?)" + "%" * p.percent
        for p in source.say
    )
    matches = [re.fullmatch(template, case.outcome.answer or "") for case in cases]
    figures["emit"] = wrong = matches.count(None)
    contract = program_contract(source)
    errors, excused, figures["digits"] = [0.0], [], 0
    for index, field in enumerate(source.fields, 1):
        unit = 10.0**-field.decimals
        value = build.arithmetic.lowering.value(field.expr)
        bounds[field.name] = {
            "absolute": _short(value.absolute),
            "relative": _short(value.relative),
        }
        for match, truth in zip(matches, as_written(field.printed, slots), strict=True):
            error = abs(float(match[index].replace(",", "")) - truth) if match else 0
            errors.append(error)
            excused.append(
                error <= max(contract["bound"], contract["relative_bound"] * abs(truth)) + 1e-9
            )
            figures["digits"] += int(error > max(unit, RELATIVE_PROMISE * abs(truth)))  # type: ignore[operator]
    measured, holds = (max(errors), all(excused)) if source.fields else (wrong, True)
    if contract["metric"] == "mean absolute error":
        measured = sum(errors) / len(excused)
        holds = measured <= contract["bound"]
    result = {
        "split": SPLIT,
        "cases": len(cases),
        "measured": _short(measured),
        "pass": bool(holds and not wrong),
    }
    return {"program": result | {"error_bounds": bounds}, "instructions": figures}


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
