"""The `contracts` of a certificate: who is asked each prompt, and what they said."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Final

from graftcert.certificate import OtherQuestions, ProgramContract
from graftcert.engines.settings import meddling
from graftcert.evidence import SERVER, Evidence
from graftcert.scoring import contracts
from graftcert.scoring.contracts import BRIEF_CASES, Score, run_cases
from graftcert.scoring.facts import Question, other_questions
from graftcert.scoring.prompts import Case
from graftcore.programs import GrowProgram
from graftio.formats.delta import Delta

Cases = Mapping[str, Sequence[Case | Question]]


@dataclass
class Answers:
    """Of one program."""

    rests_on: str
    scores: list[Score]
    by_dtype: dict[str, list[Score]] = field(default_factory=dict)  # through the whole model
    base: list[Score] = field(default_factory=list)
    others: OtherQuestions | None = None  # other questions on a fact's subject

    def to_json(self, delta: Delta) -> ProgramContract:
        main = contracts.summarise(delta, self.scores)
        results = {d: contracts.summarise(delta, some) for d, some in self.by_dtype.items()}
        is_screened = not any(some is self.scores for some in self.by_dtype.values())
        counts: Final = ("cases", "right", "wrong_numbers")
        if self.others:
            main |= {"other_questions": self.others, "pass": main["pass"] and self.others["pass"]}
        return main | {
            "rests_on": self.rests_on,
            "holds_in": [
                d for d, r in results.items() if r["pass"] and (main["pass"] or not is_screened)
            ],
            "by_dtype": {d: {k: r[k] for k in counts} for d, r in results.items()},
            "comparators": {
                "base model": {"cases": len(self.base), "right": sum(s.right for s in self.base)}
            },
            "answers": [
                {
                    "messages": s.case.chat,
                    "expected": s.expected,
                    "said": s.answer,
                    "right": s.right,
                }
                for s in self.scores
            ],
        }


def in_full(evidence: Evidence, cases: Cases, dtypes: Sequence[str]) -> dict[str, Answers]:
    """Every case in the first of `dtypes`, and a few in the others."""
    deltas, brief = evidence.subject.deltas, {n: some[:BRIEF_CASES] for n, some in cases.items()}
    main, *others = dtypes
    scores = {main: run_cases(evidence.engine(main), cases, deltas)}
    base = run_cases(evidence.engine(main, is_base=True), brief, deltas)
    elsewhere = {
        d.program.name: other_questions(
            d,
            len(cases[d.program.name]),
            evidence.engine(main),
            evidence.engine(main, is_base=True),
            partial(evidence.engine, "float32", is_base=True) if main.endswith("float16") else None,
        )
        for d in deltas
        if d.program.name in cases and "others" in d.contracts
    }
    scores |= {dtype: run_cases(evidence.engine(dtype), brief, deltas) for dtype in others}
    return {
        name: Answers(
            f"the whole model, in {main}",
            scores[main][name],
            {dtype: some[name] for dtype, some in scores.items()},
            base[name],
            elsewhere.get(name),
        )
        for name in cases
    }


def from_server(evidence: Evidence, cases: Cases) -> dict[str, Answers]:
    scores = run_cases(evidence.whole, cases, evidence.subject.deltas)
    basis = "a server, which nothing here ties to these weights"
    return {name: Answers(basis, some, {SERVER: some}) for name, some in scores.items()}


def screened(evidence: Evidence, cases: Cases) -> dict[str, Answers]:
    """The whole model takes every case wherever the screen cannot speak for it."""
    subject, dtype, deltas = evidence.subject, evidence.dtype, evidence.subject.deltas
    own = {
        d.program.name: cases[d.program.name] for d in deltas if isinstance(d.program, GrowProgram)
    }
    # A fact's answer is the host's work, and only float32 repeats on another processor.
    facts = {name: some for name, some in cases.items() if name not in own}
    answers = (
        in_full(evidence, facts, [*dict.fromkeys([subject.dtypes[0], dtype])]) if facts else {}
    )
    if not own:
        return answers
    scores = run_cases(evidence.screen, own, deltas)
    lots = {name: evidence.lot(some, BRIEF_CASES) for name, some in scores.items()}
    asked = {name: [score.case for score in some] for name, some in lots.items()}
    sample = run_cases(evidence.whole, asked, deltas)
    basis = f"the screen, and a sample through the whole model in {dtype}"
    pairs = [pair for name in own for pair in zip(lots[name], sample[name], strict=True)]
    if not all(
        a.right == b.right and (contracts.is_same(a.answer, b.answer) or not a.right)
        for a, b in pairs
    ):
        doubt = "a sample disagreed with the screen"
    else:
        doubt = ", ".join(meddling(subject.generation_settings, with_programs=True))
        doubt = doubt and f"its generation settings have {doubt}"
    if doubt:
        scores = sample = run_cases(evidence.whole, own, deltas)
        basis = f"the whole model in {dtype}, since {doubt}"
    encode = subject.host.checkpoint.vocabulary.encode
    room = 8 + max(len(encode(score.expected)) for some in lots.values() for score in some)
    base = run_cases(evidence.engine(dtype, is_base=True), asked, deltas, room)
    return answers | {n: Answers(basis, scores[n], {dtype: sample[n]}, base[n]) for n in own}
