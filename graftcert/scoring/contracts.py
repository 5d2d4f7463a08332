"""Measure each program's contract from the text that the model generates."""

from __future__ import annotations

import re
import statistics
import string
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import cast

from scipy import stats

from graftcert.certificate import InstructionContract, ProgramContract
from graftcert.engines.engine import Answering
from graftcert.scoring import calls
from graftcert.scoring.answers import Figure, promised, templates
from graftcert.scoring.facts import CASES_PER_SAMPLE, Question, questions_for
from graftcert.scoring.prompts import Case, cases_for, edges_for
from graftcore.contracts import RELATIVE_PROMISE, Metric
from graftcore.programs import Facts, FixedAnswer, Formula, GrowProgram, Program
from graftcore.table import says
from graftio.formats.delta import Delta
from graftlang import numbers
from graftlang.phrases import normal_form
from graftlang.trials import consented

FIXED_CASES = 8  # more prompts tell little more about an answer that never varies
BRIEF_CASES = 2  # for a second number format, and for the base model
# How a thinking model's answer opens. The prompt may hold one tag, and a server may take both.
_NO_THOUGHTS = r"(?:(?:<think>)?\s*</think>)?\n*"
_THOUGHTS = 4  # tokens in an empty thinking block


@dataclass(frozen=True)
class Score:
    case: Case | Question
    answer: str
    expected: str
    error: float | None  # the largest among the fields; None if the answer is not of the right form
    right: bool


def fields_in(delta: Delta, answer: str) -> list[float] | None:
    """The numbers in an answer, or None if it is not of a form that the program gives."""
    program, marks = delta.program, numbers.marks_of(delta.program)
    if isinstance(program, FixedAnswer) and program.likeness:
        return [] if unthought(answer) in map(unthought, program.texts + program.hedged) else None
    if isinstance(program, Formula) and program.call:
        call = calls.call_in(unthought(answer), program.call.name)
        values = call["arguments"].values() if call else ()
        return [float(x) for x in values if calls.is_number(x)] if call else None
    fields = program.fields if isinstance(program, Formula) else []
    words = {(field.name, field.directive or field.spec): field.words for field in fields}

    def pattern(name: str, spec: str) -> str:
        if own := words.get((name, spec)):
            return f"(?:{'|'.join(map(re.escape, own))})"
        if spec in ("s", "j"):  # a text from the turn
            return "(?s:.*)"
        return "[0-9]+" if spec.startswith("%") else _number_pattern(delta, spec)

    for template in templates(delta):
        parts = string.Formatter().parse(template)
        form = "".join(
            re.escape(text) + (pattern(n, spec or "") if n else "") for text, n, spec, _ in parts
        )
        if match := _match(delta, form, answer):
            return [float(numbers.plain(said, marks)) for said in match.groups()]
    return None


def _number_pattern(delta: Delta, spec: str) -> str:
    return numbers.pattern(numbers.marks_of(delta.program)) + "%" * spec.endswith("%")


def _match(delta: Delta, pattern: str, answer: str) -> re.Match[str] | None:
    is_opening = delta.contract.metric is Metric.WRONG_OPENINGS
    return (re.match if is_opening else re.fullmatch)(_NO_THOUGHTS + pattern, answer)


def unthought(answer: str) -> str:
    """Engines differ in whether they show an empty thought."""
    return re.sub(f"^{_NO_THOUGHTS}", "", answer)


def is_same(screened: str, said: str) -> bool:
    return unthought(screened) == unthought(said)


def room_for(delta: Delta) -> int:
    """A token holds at least one byte, so this is room for any answer, and one token too many."""
    thoughts = _THOUGHTS * isinstance(delta.program, GrowProgram)
    return 2 + thoughts + len(delta.program.longest.encode())


def score(delta: Delta, case: Case | Question, answer: str) -> Score:
    if isinstance(case, Question):
        return Score(case, answer, case.expected, None, says(unthought(answer), case.expected))
    if case.expected:
        return Score(case, answer, case.expected, None, is_same(case.expected, answer))
    program = delta.program
    if isinstance(program, Formula) and program.call:
        return _score_call(delta, program.call.name, case, answer)
    if (parts := promised(delta, case.inputs)) is None:
        return _score_refusal(program, case, answer)
    expected, figures = "".join(map(str, parts)), [p for p in parts if isinstance(p, Figure)]
    texts = [figure.text.rstrip("%") for figure in figures]
    if unthought(answer) != expected:
        form = "".join(
            _number_pattern(delta, p.spec) if isinstance(p, Figure) else re.escape(p) for p in parts
        )
        if not (match := _match(delta, form, answer)):
            return Score(case, answer, expected, None, False)
        texts = list(match.groups())
    return Score(case, answer, expected, *_judged(delta, zip(figures, texts, strict=True)))


def _score_call(delta: Delta, name: str, case: Case, answer: str) -> Score:
    if (arguments := calls.promised_arguments(delta, case.inputs)) is None:
        return _score_refusal(delta.program, case, answer)
    expected = calls.shown(name, arguments)
    pairs = calls.figures_said(arguments, calls.call_in(unthought(answer), name))
    if pairs is None:
        return Score(case, answer, expected, None, False)
    return Score(case, answer, expected, *_judged(delta, pairs))


def _score_refusal(program: Program, case: Case, answer: str) -> Score:
    branches = program.branches if isinstance(program, Formula) else ()
    is_refused = unthought(answer) in (unthought(str(b.say[0])) for b in branches if b.blames)
    return Score(case, answer, "a refusal", 0.0 if is_refused else None, is_refused)


def _judged(delta: Delta, said: Iterable[tuple[Figure, str]]) -> tuple[float, bool]:
    """The largest error, and whether all are right."""
    program, errors, right = delta.program, [0.0], True
    for figure, text in said:
        error = abs(float(numbers.plain(text, numbers.marks_said(program))) - figure.value)
        if isinstance(program, Formula) and figure.name in program.exact:
            right &= text == figure.text.rstrip("%")
        if isinstance(program, Formula) and figure.name in program.echoes:
            last_digit = 10.0 ** -int(figure.spec.partition(".")[2][:-1])
            right &= error <= max(last_digit, RELATIVE_PROMISE * abs(figure.value))
        else:
            errors.append(error)
            right &= delta.contract.allows(figure.value, error)
    return max(errors), right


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
        2 + _THOUGHTS + len(case.expected.encode())
        if isinstance(case, Question)
        else room_for(by_name[name])
        for name, case in asked
    )
    scores: dict[str, list[Score]] = {name: [] for name in cases}
    answers = dict(enumerate(engine.answer([case.chat for _, case in asked], room)))
    agreed = {
        n: chat
        for n, (name, case) in enumerate(asked)
        if isinstance(case, Case)
        and (chat := consented(by_name[name].program, case.chat, unthought(answers[n])))
    }
    if agreed:
        answers |= zip(agreed, engine.answer([*agreed.values()], room), strict=True)
    for (name, case), answer in zip(asked, answers.values(), strict=True):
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
    deltas: Sequence[Delta],
    priority: Sequence[str],
    samples: int,
    counts: Mapping[str, int] = MappingProxyType({}),
) -> dict[str, Sequence[Case | Question]]:
    """`counts` are those of a certificate in an earlier format, which asked at fewer edges."""
    cases: dict[str, Sequence[Case | Question]] = {}
    for delta, program in zip(deltas, as_asked(deltas, priority), strict=True):
        if isinstance(program, Facts):
            cases[program.name] = questions_for(delta, CASES_PER_SAMPLE * samples)
        else:
            enough = samples if program.inputs else max(FIXED_CASES, len(program.scope.phrases))
            enough = enough if program.scope.phrases else samples
            edges = edges_for(program) if isinstance(program, Formula) else []
            drawn = cases_for(program, min(samples, enough))
            if program.name in counts:
                edges = edges[: max(0, counts[program.name] - len(drawn))]
            cases[program.name] = drawn + edges
    return cases


def summarise(delta: Delta, scores: Sequence[Score]) -> ProgramContract:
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
    summary = cast(ProgramContract, contract.to_json())
    return summary | {
        "split": contract.split or "prompts generated by graftcert",
        "measured": None if measured is None else float(f"{measured:.4g}"),
        "cases": len(scores),
        "right": right,
        "wrong_numbers": sum(s.error is not None and not s.right for s in scores),
        "ci95": interval(right, len(scores)),
        "pass": holds,
    }


def combined(programs: Mapping[str, ProgramContract]) -> ProgramContract:
    """The published format has one contract: the program's, or one over all of them."""
    if len(programs) == 1:
        (only,) = (contract.copy() for contract in programs.values())
        only.pop("answers", None)
        return only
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


def instruction_contracts(deltas: Sequence[Delta]) -> list[InstructionContract]:
    """As the compiler measured them. Only a rebuild checks these figures."""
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
