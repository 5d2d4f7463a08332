"""Measure the program's contract, and each instruction's, in the interpreter."""

from __future__ import annotations

import math
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from graftc.grow.instructions import SPLIT
from graftcore.contracts import RANGE_PROMISE, RELATIVE_PROMISE, Metric
from graftcore.expressions import Expression
from graftcore.interpreter import Floats
from graftcore.programs import (
    MAX_DECIMALS,
    NUMERALS,
    Field,
    FixedAnswer,
    Formula,
    Input,
    Kind,
    Say,
    is_whole,
)
from graftfront.source import Source
from graftio.formats.sections import Measured, ProgramFigures
from graftio.models.vocabulary import Chat, Vocabulary, user_turn
from graftlang import calculations, numbers, texts, wholes
from graftlang.analysis import chosen_answer, evaluate, exactly, spoken
from graftlang.edges import Point, as_read, edge_cases, plain_entry
from graftlang.phrases import without_values
from graftlang.trials import consented
from graftrt.simulator import Outcome, Simulator

CASES = 12  # at random, beside those at the edges
_UNRELATED = "Zzz."


@dataclass(frozen=True)
class Case:
    point: Point
    truths: dict[Expression, Any]
    chat: Chat
    outcome: Outcome
    expected: str
    before: Outcome | None = None  # if the program first asked whether to make its call

    @property
    def first(self) -> Outcome:
        return self.before or self.outcome


def measure(source: Source, simulator: Simulator) -> tuple[Measured, Case | None]:
    """The program's figures, each instruction's by id, and the first unexpected answer."""
    program = source.program
    cases = list(_cases(program, simulator))
    figures = _lexer_figures(cases, simulator)
    figures |= (_phrase_figures if program.scope.phrases else _meaning_figures)(cases, simulator)
    errors: list[tuple[float, float]] = []
    bounds = {}
    if isinstance(program, Formula):
        figures |= _reading_figures(cases, program)
        figures["emit"], figures["digits"], errors = _answer_errors(
            program, cases, simulator.vocabulary
        )
        for field, number in simulator.assembly.results[program.name].numbers.items():
            bounds[field.name] = {key: _short(size) for key, size in vars(number.error).items()}
        figures |= _let_figures(program, cases, simulator)
    else:
        figures["emit"] = sum(case.outcome.answer != case.expected for case in cases)
    is_textual = source.contract.metric is Metric.WRONG_ANSWERS
    measured, holds = source.contract.judge([] if is_textual else errors)
    result: ProgramFigures = {
        "split": SPLIT,
        "cases": len(cases),
        "measured": _short(figures["emit"] if is_textual else measured),
        "pass": holds and not figures["emit"],
        "error_bounds": bounds,
    }
    odd = next((case for case in cases if case.outcome.answer != case.expected), None)
    return {"program": result, "instructions": figures}, odd


def _meaning_figures(cases: list[Case], simulator: Simulator) -> dict[str, float]:
    likeness, reply = simulator.program.likeness, {"role": "assistant", "content": _UNRELATED}
    others = [simulator.ask(text) for text in (likeness.others[:CASES] if likeness else ())]
    last = cases[-1].chat[-1]
    later = simulator.ask([cases[0].chat[-1], reply | {"content": _UNRELATED * 3}, last])
    return {
        "anchor": sum(not case.outcome.program for case in cases)
        + sum(bool(o.program) for o in others),
        "flag": int(later.answer != cases[-1].first.answer),
    }


def _phrase_figures(cases: list[Case], simulator: Simulator) -> dict[str, float]:
    asking, unrelated = cases[0].chat[-1], simulator.ask(_UNRELATED)
    reply = {"role": "assistant", "content": _UNRELATED}
    later = simulator.ask([asking, reply, asking | {"content": _UNRELATED}])
    outcomes = [case.first for case in cases]
    is_rule = isinstance(simulator.program, FixedAnswer) and simulator.program.overrides

    def is_found(outcome: Outcome) -> bool:
        start = np.flatnonzero(outcome.state["user turn"])[-1]
        return bool(outcome.state["rule phrase:0" if is_rule else "trigger"][start:].any())

    def is_asked(outcome: Outcome) -> bool:
        return any(
            v[-1] for name, v in outcome.state.items() if name.startswith(("asked:", "asks for "))
        )

    return {
        "anchor": sum(not is_found(o) for o in outcomes) + is_found(unrelated),
        "flag": sum(not is_asked(o) for o in outcomes) + is_asked(later) + is_asked(unrelated),
    }


def _lexer_figures(cases: list[Case], simulator: Simulator) -> dict[str, float]:
    def is_shifted(state: dict[str, Floats]) -> bool:
        seen = [(name.partition("@"), v) for name, v in state.items() if re.match("code.*@", name)]
        return all((v[int(n[2]) :] == state[n[0]][: -int(n[2])]).all() for n, v in seen)

    tables = [table for name, table in simulator.circuit.tables.items() if name.startswith("code:")]
    codes = {
        simulator.vocabulary.classes[token]: tuple(table[token] for table in tables)
        for token in np.flatnonzero(np.any(tables, axis=0))
    }
    return {
        "pins": len(codes) - len(set(codes.values())),
        "shift": sum(not is_shifted(case.outcome.state) for case in cases),
    }


def _reading_figures(cases: list[Case], program: Formula) -> dict[str, float]:
    def has_digits(case: Case) -> bool:
        places = [(n, v) for n, v in case.outcome.state.items() if n.startswith("place ")]
        held = np.sum([10.0 ** int(name[6:]) * values for name, values in places], axis=0)
        numbers = [
            x for item, x in zip(program.inputs, case.point, strict=True) if item.kind in NUMERALS
        ]
        return all(np.isclose(held, abs(float(x)), rtol=1e-13, atol=0).any() for x in numbers)

    figures: dict[str, float] = {
        "bits": sum(not has_digits(case) for case in cases),
        "bind": sum(None in c.outcome.inputs.values() or c.outcome.answer is None for c in cases),
    }
    for slot, item in enumerate(program.inputs):
        given = [c.point[slot] for c in cases]
        meant = [as_read(item, value) for value in given]
        read = [case.outcome.inputs.get(item.name) for case in cases]
        figures[f"read_{item.name}"] = sum(a != b for a, b in zip(meant, read, strict=True))
    return figures


def _let_figures(program: Formula, cases: list[Case], simulator: Simulator) -> dict[str, float]:
    """Of the definitions that are printed. The others may exist only inside a curve."""
    figures = {}
    for field, number in simulator.assembly.results[program.name].numbers.items():
        said = [case for case in cases if field in chosen_answer(program, case.truths)]
        errors = [abs(c.outcome.held(number) - Fraction(c.truths[field.expr])) for c in said] or [
            Fraction(0)
        ]
        spread = field.expr.number.high - field.expr.number.low
        figures[f"let_{field.name}"] = _short(
            float(max(errors)) / max(spread, field.unit / RANGE_PROMISE)
        )
    return figures


def _answer_errors(
    program: Formula, cases: list[Case], vocabulary: Vocabulary
) -> tuple[int, int, list[tuple[float, float]]]:
    """Answers that lack the form of `say`, numbers past the promise, and each truth and error."""

    errors, malformed, missed, marks = [], 0, 0, program.spoken_marks
    for case in cases:
        say, given = _answer(program, case.truths, vocabulary), _given(program, case.point)
        known = {p: spoken((p,), case.truths, marks, given) for p in say}
        figures = [p for p in say if isinstance(p, Field) and not (p.is_text or p.directive)]
        loose = [p for p in figures if p.name not in program.exact]
        form = "".join(
            numbers.pattern(marks) + "%" * p.percent
            if isinstance(p, Field) and p in loose
            else re.escape(known[p])
            for p in say
        )
        if not (match := re.fullmatch(form, case.outcome.answer or "")):
            malformed += 1
            continue
        known |= dict(zip(loose, match.groups(), strict=True))
        for field in figures:
            truth = Fraction(case.truths[field.expr]) * (100 if field.percent else 1)
            said = Fraction(numbers.plain(known[field].rstrip("%"), marks))
            error = float(abs(said - truth))
            errors += [(float(truth), error)] * (field.name not in program.echoes)
            missed += error > max(10.0**-field.decimals, RELATIVE_PROMISE * abs(truth))
    return malformed, missed, errors


def _answer(program: Formula, truths: dict[Expression, Any], vocabulary: Vocabulary) -> Say:
    say = chosen_answer(program, truths)
    if not (program.call and say is program.say):
        return say
    calling = vocabulary.calling
    return (
        vocabulary.decode(calling.before(program.call.name)),
        *say,
        vocabulary.decode(calling.after),
    )


def _given(program: Formula, point: Point) -> list[float | str]:
    return [as_read(*pair) for pair in zip(program.inputs, point, strict=True)]


def _cases(program: FixedAnswer | Formula, simulator: Simulator) -> Iterator[Case]:
    rng, phrases = random.Random(0), calculations.questions(program)
    if isinstance(program, FixedAnswer) and not phrases:
        groups = program.likeness.examples if program.likeness else [(_UNRELATED,)]
        rows = [
            (text, answer)
            for answer, some in zip(program.texts, groups, strict=True)
            for text in some
        ]
        for text, answer in rng.sample(rows, min(len(rows), CASES)):
            yield Case((), {}, user_turn(text), simulator.ask(text, answer), answer)
        return
    if program.likeness:
        phrases = tuple(without_values(x, program) for x in program.likeness.examples[0][:CASES])
    count = max(CASES if program.inputs else 6, len(phrases))
    points = [tuple(_draw(item, rng) for item in program.inputs) for _ in range(count)]
    if isinstance(program, Formula):
        points += edge_cases(program)
    for number, point in enumerate(points):
        phrase = phrases[number % len(phrases)]
        parts = [plain_entry(program, *pair) for pair in zip(program.inputs, point, strict=True)]
        rng.shuffle(parts)
        if isinstance(program, Formula) and program.call:  # only a plain request makes one
            parts.insert(0, phrase)
        else:
            parts.insert(
                0 if number % 2 else len(parts), phrase.lower() if number % 3 == 2 else phrase
            )
        chat = [{"role": "system", "content": _UNRELATED}] * (number % 4 == 3)
        chat.append({"role": "user", "content": "\n".join(parts)})
        truths, guess = {}, program.longest
        if isinstance(program, Formula):
            truths = evaluate(program.roots, point)
            say = _answer(program, truths, simulator.vocabulary)
            guess = spoken(say, truths, program.spoken_marks, _given(program, point))
        outcome, before = simulator.ask(chat, guess), None
        if agreed := consented(program, chat, outcome.answer):
            outcome, before = simulator.ask(agreed, guess), outcome
        yield Case(point, truths, chat, outcome, guess, before)


def _draw(item: Input, rng: random.Random) -> Fraction:
    if item.choices:
        return Fraction(rng.randrange(len(item.choices)))
    if item.kind is Kind.TEXT:
        return Fraction(texts.drawn(rng))
    if is_whole(item):
        return Fraction(wholes.drawn(item, rng))
    low, high = item.range
    decimals = min(MAX_DECIMALS, max(0, 3 - math.floor(math.log10(high - low))))
    decimals *= item.kind is Kind.NUMBER
    value = (
        math.exp(rng.uniform(math.log(low), math.log(high))) if low > 0 else rng.uniform(low, high)
    )
    return exactly(min(max(round(value, decimals), low), high))


def _short(figure: float) -> float:
    return float(f"{figure:.3g}")
