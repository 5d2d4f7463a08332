"""Run a link on the real weights before it is written: it must answer, and spare the host."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import torch

from graftcore.errors import Diagnostic
from graftcore.families import FAMILIES, Role
from graftcore.programs import GrowProgram
from graftio.models.streaming import run_streamed
from graftio.models.vocabulary import Tokens, user_turn
from graftld.plan import Plan
from graftld.trials import questions_of

_QUESTIONS_TRIED, _FACTS_TRIED, _TOKENS_HEARD = 8, 3, 24
_DRIFT = 0.01  # of the host's last state; rounding in float32 comes to far less
_BUG = "report this as a bug, with the model's config"


@dataclass(frozen=True)
class _Line:
    program: str
    prompt: Tokens
    answer: Tokens


def rehearse(plan: Plan) -> Iterator[Diagnostic]:
    """Programs in place have run on the real weights as they were compiled."""
    if not plan.grown:
        return
    host, config = plan.host, plan.config()
    spoken = list(islice(_spoken(plan), 1))
    lines = spoken or list(islice(_taught(plan), _FACTS_TRIED))
    if plan.target.is_thin and host.shape.family.naming.fuses:
        config = config | FAMILIES["llama"].heading
    texts = [host.sample_text, *(line.prompt + line.answer for line in lines)]
    (ours, *others), theirs = (
        run_streamed(config, plan.tensors, texts).normed,
        host.sample.normed[0],
    )
    drift = (ours[: len(theirs), : host.shape.width] - theirs).norm(dim=1) / theirs.norm(dim=1)
    if not (plan.edited or drift.median() <= _DRIFT):
        yield Diagnostic(f"this link would change what {host.name} says by itself", fix=_BUG)
    said = [_likeliest(plan, line, states) for line, states in zip(lines, others, strict=True)]
    if lines and not any(own == line.answer for own, line in zip(said, lines, strict=True)):
        found, wanted = map(host.checkpoint.vocabulary.decode, (said[0], lines[0].answer))
        yield Diagnostic(
            f"on the weights of {host.name}, `{lines[0].program}` says {found!r}, not {wanted!r}",
            fix=_BUG if spoken else "measure its facts with graftcert",
            severity="error" if spoken else "warning",
        )


def _likeliest(plan: Plan, line: _Line, states: torch.Tensor) -> Tokens:
    """At each token of the answer, after the right ones before it."""
    head = plan.tensors[Role("embedding" if plan.shape.tied else "head").name()]
    heard = states[len(line.prompt) - 1 :][: len(line.answer)]
    return tuple(torch.hstack([heard @ rows.T for rows in head.float_rows()]).argmax(1).tolist())


def _spoken(plan: Plan) -> Iterator[_Line]:
    """As the interpreter answers."""
    vocabulary = plan.host.checkpoint.vocabulary
    for delta in (delta for delta in plan.deltas if isinstance(delta.program, GrowProgram)):
        program, firsts = delta.program, (test[0] for test in delta.contracts.get("tests", []))
        known = {s["ask"]: s.get("expect", "") for s in firsts if "expect" in s or "call" in s}
        asked = [*known, *questions_of(program), *program.scope.phrases]
        for text in (*asked[:_QUESTIONS_TRIED], "What else?"):
            prompt = vocabulary.lone_turn(text) + vocabulary.before_answer
            guess = vocabulary.no_thoughts + vocabulary.encode(known.get(text, ""))
            if said := plan.simulator.interpreter.generate(prompt, vocabulary.markers.end, guess):
                yield _Line(program.name, prompt, tuple(said[:_TOKENS_HEARD]))


def _taught(plan: Plan) -> Iterator[_Line]:
    """Rows are fitted, so a few may be wrong. One right answer shows that they reach the host."""
    vocabulary = plan.host.checkpoint.vocabulary
    for delta in plan.deltas:
        chats = [case for case in delta.contracts.get("cases", []) if case[0]]
        for _, text, answer in chats[:: len(chats) // _FACTS_TRIED + 1]:
            prompt = vocabulary.past_thoughts(user_turn(text))
            yield _Line(delta.program.name, prompt, vocabulary.encode(f" {answer}"))
