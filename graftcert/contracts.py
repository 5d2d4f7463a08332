"""Measure each program's contract from the text that the model generates."""

from __future__ import annotations

import re
import statistics
import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from scipy import stats

from graftcert.engine import Engine
from graftcert.facts import CASES_PER_SAMPLE, Question, questions_for
from graftcert.prompts import Case, cases_for
from graftcert.suite import user_turn
from graftcert.truth import work_out
from graftcore.delta import Delta
from graftcore.library.spelling import normal_form
from graftcore.table import says

FIXED_CASES = 8  # more prompts tell little more about an answer that never varies
BRIEF_CASES = 2  # for a second number format, and for the base model
_NUMBER = r"([-+]?\d[\d,]*(?:\.\d+)?)"


@dataclass(frozen=True)
class Score:
    case: Case | Question
    answer: str
    expected: str
    error: float | None  # the largest among the fields; None if the answer is not of the right form
    right: bool


def score(delta: Delta, case: Case | Question, answer: str) -> Score:
    if isinstance(case, Question):
        return Score(case, answer, case.expected, None, says(answer, case.expected))
    contract, say = delta.contracts["program"], delta.contracts["say"]
    values = work_out(delta.contracts["let"], case.inputs)
    parts = list(string.Formatter().parse(say))
    fields = [(values[name], spec or "") for _, name, spec, _ in parts if name]
    expected = "".join(
        text + (format(float(values[name]), spec or "") if name else "")
        for text, name, spec, _ in parts
    )
    pattern = "".join(
        re.escape(text) + (_NUMBER + "%" * (spec or "").endswith("%") if name else "")
        for text, name, spec, _ in parts
    )
    match = (re.match if contract["metric"] == "wrong openings" else re.fullmatch)(pattern, answer)
    if match is None:
        return Score(case, answer, expected, None, False)
    truths = [value * (100 if spec.endswith("%") else 1) for value, spec in fields]
    errors = [
        abs(float(said.replace(",", "")) - truth)
        for said, truth in zip(match.groups(), truths, strict=True)
    ]
    allowed = [
        max(contract["bound"], contract.get("relative_bound", 0) * abs(truth)) + 1e-9
        for truth in truths
    ]
    right = all(error <= most for error, most in zip(errors, allowed, strict=True))
    return Score(case, answer, expected, max(errors, default=0.0), right)


def run_cases(
    engine: Engine, cases: Mapping[str, Sequence[Case | Question]], deltas: Sequence[Delta]
) -> dict[str, list[Score]]:
    by_name = {delta.program.name: delta for delta in deltas}
    asked = [(name, case) for name, some in cases.items() for case in some]
    # A token holds at least one byte, so this is room for any answer, and for one token too many.
    room = 2 + max(
        len(case.expected.encode())
        if isinstance(case, Question)
        else sum(len(p.text.encode()) or 1 for p in by_name[name].program.answer)
        for name, case in asked
    )
    scores: dict[str, list[Score]] = {name: [] for name in cases}
    for (name, case), answer in zip(
        asked, engine.answer([c.chat for _, c in asked], room), strict=True
    ):
        scores[name].append(score(by_name[name], case, answer))
    return scores


def draw_cases(
    deltas: Sequence[Delta], priority: Sequence[str], samples: int
) -> dict[str, Sequence[Case | Question]]:
    """A program is asked only by the phrases that it did not lose to another."""
    programs = {delta.program.name: delta.program for delta in deltas}
    cases: dict[str, Sequence[Case | Question]] = {
        d.program.name: questions_for(d, CASES_PER_SAMPLE * samples)
        for d in deltas
        if d.program.table
    }
    taken = set[str]()
    for name in dict.fromkeys([*priority, *programs]):
        if (program := programs[name]).table:
            continue
        own = (
            tuple(p for p in program.scope.phrases if normal_form(p) not in taken)
            or program.scope.phrases
        )
        taken.update(map(normal_form, own))
        if program.surgery:  # it answers only its own wordings, as the whole first turn
            cases[name] = [Case(user_turn(phrase), {}) for phrase in own]
            continue
        count = samples if program.inputs else min(samples, max(FIXED_CASES, len(own)))
        cases[name] = cases_for(replace(program, scope=replace(program.scope, phrases=own)), count)
    return {name: cases[name] for name in programs}


def summarise(delta: Delta, scores: Sequence[Score]) -> dict[str, Any]:
    contract: dict[str, Any] = delta.contracts["program"]
    right = sum(s.right for s in scores)
    errors = [s.error for s in scores if s.error is not None]
    measured, holds = (max(errors, default=None), right == len(scores))
    if contract["metric"] in ("wrong answers", "wrong openings"):
        measured = len(scores) - right
    elif contract["metric"] == "share of wrong answers":
        measured = (len(scores) - right) / len(scores)
        holds = measured <= contract["bound"]
    elif contract["metric"] == "mean absolute error":
        measured = statistics.fmean(errors) if errors else None
        holds = len(errors) == len(scores) and statistics.fmean(errors) <= contract["bound"]
    return contract | {
        "split": contract["split"] if delta.program.table else "prompts generated by graftcert",
        "measured": None if measured is None else float(f"{measured:.4g}"),
        "cases": len(scores),
        "right": right,
        "wrong_numbers": sum(s.error is not None and not s.right for s in scores),
        "ci95": _interval(right, len(scores)),
        "pass": holds,
    }


def combined(programs: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    """The published format has one contract: the program's, or one over all of them."""
    if len(programs) == 1:
        (only,) = programs.values()
        return {key: value for key, value in only.items() if key != "answers"}
    cases, right = (
        sum(contract[key] for contract in programs.values()) for key in ("cases", "right")
    )
    missed = sum(not contract["pass"] for contract in programs.values())
    base = [contract["comparators"]["base model"] for contract in programs.values()]
    return {
        "claim": "every program meets its own contract",
        "split": "prompts generated by graftcert",
        "metric": "programs that miss",
        "bound": 0,
        "measured": missed,
        "cases": cases,
        "right": right,
        "ci95": _interval(right, cases),
        "pass": not missed,
        "holds_in": sorted(
            set.intersection(*(set(c["holds_in"]) for c in programs.values())), reverse=True
        ),
        "comparators": {
            "base model": {key: sum(b[key] for b in base) for key in ("cases", "right")}
        },
    }


def _interval(right: int, cases: int) -> list[float]:
    return [round(float(end), 4) for end in stats.binomtest(right, cases).proportion_ci()]


def instruction_contracts(deltas: Sequence[Delta]) -> list[dict[str, Any]]:
    """The compiler's measurements. Pass deltas that were just compiled, not ones that were read."""
    return [
        {
            "program": delta.program.name,
            **claim,
            "measured": figure,
            "pass": figure is not None and figure <= claim["bound"],
        }
        for delta in deltas
        for claim in delta.contracts["instructions"]
        for figure in [delta.measured["instructions"].get(claim["id"])]
    ]
