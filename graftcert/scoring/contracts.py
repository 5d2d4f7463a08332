"""Measure each program's contract from the text that the model generates."""

from __future__ import annotations

import re
import statistics
import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from scipy import stats

from graftcert.engines.engine import Answering
from graftcert.scoring.facts import CASES_PER_SAMPLE, Question, questions_for
from graftcert.scoring.prompts import Case, cases_for, edges_for
from graftcert.scoring.truth import work_out
from graftcore.contracts import RELATIVE_PROMISE, Metric
from graftcore.programs import Facts, FixedAnswer, Formula, Program
from graftcore.table import says
from graftio.formats.delta import TYPED_VERSION, Delta
from graftlang import numbers
from graftlang.phrases import normal_form

FIXED_CASES = 8  # more prompts tell little more about an answer that never varies
BRIEF_CASES = 2  # for a second number format, and for the base model
_NO_THOUGHTS = r"(?:<think>\s*</think>\n*)?"  # how a thinking model's answer opens


@dataclass(frozen=True)
class Score:
    case: Case | Question
    answer: str
    expected: str
    error: float | None  # the largest among the fields; None if the answer is not of the right form
    right: bool


def fields_in(
    delta: Delta, answer: str, choices: Mapping[str, Any] | None = None
) -> list[float] | None:
    """The numbers in an answer, or None if it is not of the form that the program gives.

    A choice that the answer shows must be the one in `choices`, if that is given.
    """
    if isinstance(delta.program, FixedAnswer) and delta.program.more:
        return [] if unthought(answer) in delta.program.texts else None
    marks = numbers.marks_of(delta.program)

    def field(name: str, spec: str) -> str:
        if spec == "s":
            return re.escape(choices[name]) if choices else ".+?"
        return numbers.pattern(marks) + "%" * spec.endswith("%")

    pattern = "".join(
        re.escape(text) + (field(name, spec or "") if name else "")
        for text, name, spec, _ in string.Formatter().parse(delta.contracts["say"])
    )
    is_opening = delta.contract.metric is Metric.WRONG_OPENINGS
    match = (re.match if is_opening else re.fullmatch)(_NO_THOUGHTS + pattern, answer)
    return [float(numbers.plain(said, marks)) for said in match.groups()] if match else None


def unthought(answer: str) -> str:
    """Engines differ in whether they show an empty thought."""
    return re.sub(f"^{_NO_THOUGHTS}", "", answer)


def is_same(screened: str, said: str) -> bool:
    return unthought(screened).lstrip("\n") == unthought(said).lstrip("\n")


def room_for(delta: Delta) -> int:
    """A token holds at least one byte, so this is room for any answer, and one token too many."""
    thoughts = 4 * (delta.version == TYPED_VERSION)
    return 2 + thoughts + len(delta.program.longest.encode())


def score(delta: Delta, case: Case | Question, answer: str) -> Score:
    if isinstance(case, Question):
        return Score(case, answer, case.expected, None, says(answer, case.expected))
    if case.expected:
        return Score(case, answer, case.expected, None, is_same(case.expected, answer))
    say = delta.contracts["say"]
    values = work_out(delta.contracts["let"], case.inputs, isinstance(delta.program, Formula))
    parts = list(string.Formatter().parse(say))
    program, marks = delta.program, numbers.marks_of(delta.program)

    def shown(name: str, spec: str) -> str:
        value = values[name]
        return str(value) if spec == "s" else numbers.localised(format(float(value), spec), marks)

    expected = "".join(text + (shown(n, spec or "") if n else "") for text, n, spec, _ in parts)
    if (said := fields_in(delta, answer, values)) is None:
        return Score(case, answer, expected, None, False)
    errors, right = [0.0], True
    fields = [(name, spec or "") for _, name, spec, _ in parts if name and spec != "s"]
    for (name, spec), number in zip(fields, said, strict=True):
        truth = float(values[name]) * (100 if spec.endswith("%") else 1)
        if isinstance(program, Formula) and program.echoes(name):
            last_digit = 10.0 ** -int(spec.partition(".")[2][:-1])
            right &= abs(number - truth) <= max(last_digit, RELATIVE_PROMISE * abs(truth))
        else:
            errors.append(abs(number - truth))
            right &= delta.contract.allows(truth, errors[-1])
    return Score(case, answer, expected, max(errors), right)


def run_cases(
    engine: Answering,
    cases: Mapping[str, Sequence[Case | Question]],
    deltas: Sequence[Delta],
    room: int | None = None,
) -> dict[str, list[Score]]:
    by_name = {delta.program.name: delta for delta in deltas}
    asked = [(name, case) for name, some in cases.items() for case in some]
    if not asked:
        return {name: [] for name in cases}
    room = room or max(
        2 + len(case.expected.encode()) if isinstance(case, Question) else room_for(by_name[name])
        for name, case in asked
    )
    scores: dict[str, list[Score]] = {name: [] for name in cases}
    for (name, case), answer in zip(
        asked, engine.answer([c.chat for _, c in asked], room), strict=True
    ):
        scores[name].append(score(by_name[name], case, answer))
    return scores


def as_asked(deltas: Sequence[Delta], priority: Sequence[str]) -> list[Program]:
    """Each program with only the phrases that it did not lose to another."""
    programs, taken = {delta.program.name: delta.program for delta in deltas}, set[str]()
    for name in dict.fromkeys([*priority, *programs]):
        if not isinstance(program := programs[name], Facts):
            phrases = program.scope.phrases
            own = tuple(p for p in phrases if normal_form(p) not in taken) or phrases
            taken.update(map(normal_form, own))
            programs[name] = replace(program, scope=replace(program.scope, phrases=own))
    return list(programs.values())


def draw_cases(
    deltas: Sequence[Delta], priority: Sequence[str], samples: int
) -> dict[str, Sequence[Case | Question]]:
    cases: dict[str, Sequence[Case | Question]] = {}
    for delta, program in zip(deltas, as_asked(deltas, priority), strict=True):
        if isinstance(program, Facts):
            cases[program.name] = questions_for(delta, CASES_PER_SAMPLE * samples)
        else:
            enough = samples if program.inputs else max(FIXED_CASES, len(program.scope.phrases))
            enough = enough if program.scope.phrases else samples
            edges = edges_for(program) if isinstance(program, Formula) else []
            cases[program.name] = cases_for(program, min(samples, enough)) + edges
    return cases


def summarise(delta: Delta, scores: Sequence[Score]) -> dict[str, Any]:
    contract, right = delta.contract, sum(s.right for s in scores)
    errors, wrong = [s.error for s in scores if s.error is not None], len(scores) - right
    measured: float | None
    match contract.metric:
        case Metric.WRONG_ANSWERS | Metric.WRONG_OPENINGS:
            measured, holds = wrong, not wrong
        case Metric.WRONG_SHARE:
            measured, holds = wrong / len(scores), wrong / len(scores) <= contract.bound
        case Metric.MAX_ERROR:
            measured, holds = max(errors, default=None), not wrong
        case Metric.MEAN_ERROR:
            measured = statistics.fmean(errors) if errors else None
            holds = len(errors) == len(scores) and statistics.fmean(errors) <= contract.bound
    return contract.to_json() | {
        "split": contract.split or "prompts generated by graftcert",
        "measured": None if measured is None else float(f"{measured:.4g}"),
        "cases": len(scores),
        "right": right,
        "wrong_numbers": sum(s.error is not None and not s.right for s in scores),
        "ci95": interval(right, len(scores)),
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
        "ci95": interval(right, cases),
        "pass": not missed,
        "holds_in": sorted(
            set.intersection(*(set(c["holds_in"]) for c in programs.values())), reverse=True
        ),
        "comparators": {
            "base model": {key: sum(b[key] for b in base) for key in ("cases", "right")}
        },
    }


def interval(right: int, cases: int) -> list[float]:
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
