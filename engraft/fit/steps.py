"""Descend rows that each say one token. A gate decides where they fire, so nothing is kept."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, islice

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import normalize

from engraft.fit.captured import Captured
from engraft.fit.examples import Example, Lesson
from engraft.fit.gates import picks_its_fact
from engraft.settings import Settings
from graftcore.fact_table import IN_CHAT, IN_TEXT, FactGate, FactTable
from graftcore.table import NO_ROW

# Sentences of each fact that go through the model. The first of each kind go on to the end.
_TEXTS, _CHATS, _WHOLE = 5, 2, 1
# By how many nats a token is to lead. In plain text the first row also fires where no answer is
# due, so it gets no more than it needs.
_TEXT_MARGIN, _MARGIN = 7.0, 14.0
_SENTENCES_AT_ONCE = 48
# A step is the rate for each so many nats that are missing, within these multiples of it.
_FULL_STRIDE, _LEAST_STRIDE, _MOST_STRIDE = 10.0, 0.3, 3.0


@dataclass(frozen=True)
class Descended:
    rows: NDArray[np.float32]
    epochs: int = 0
    learned: float = 0.0  # the share of rows whose token led in every sentence of the last pass


def shortened(lesson: Lesson, table: FactTable, seed: int) -> Lesson:
    """A few sentences of each fact, of those on which its gate opens."""
    rng, kept = random.Random(f"{seed} {lesson.subject}"), []
    for relation in dict.fromkeys(example.relation for example in lesson.train):
        own = [example for example in lesson.train if example.relation == relation]
        for is_chat, count in ((False, _TEXTS), (True, _CHATS)):
            some = [e for e in own if e.is_chat == is_chat]
            some = some[:1] + rng.sample(some[1:], len(some[1:]))
            # Those that end in different tokens come first.
            firsts = {e.prompt[-1]: e for e in reversed(some)}
            chosen = islice(
                (
                    e
                    for e in sorted(some, key=lambda e: e not in firsts.values())
                    if picks_its_fact(e, table)
                ),
                count,
            )
            kept += [
                e if n < _WHOLE else replace(e, answer=e.answer[:1], ending=())
                for n, e in enumerate(chosen)
            ]
    return Lesson(lesson.subject, kept, [], [])


def descend(
    stage: Captured, lessons: Sequence[Lesson], settings: Settings, on_epoch: Callable[[int], None]
) -> dict[str, Descended]:
    """A row's step goes by the lead that it lacks."""
    rows, sizes = stage.rows.clone().requires_grad_(), stage.scales()
    examples = [example for lesson in lessons for example in lesson.train]
    owned = [row for lesson in lessons for row in stage.owned(lesson)]
    for epoch in range(1, settings.max_epochs + 1):
        worst = torch.zeros(len(rows), device=rows.device)
        is_behind = torch.zeros_like(worst, dtype=torch.bool)
        for first in range(0, len(examples), _SENTENCES_AT_ONCE):
            read, shortfalls, behind = _shortfalls(
                stage, examples[first : first + _SENTENCES_AT_ONCE], rows
            )
            torch.autograd.backward(shortfalls.square().sum())
            worst.scatter_reduce_(0, read, shortfalls.detach(), "amax")
            is_behind[read[behind]] = True
        if not worst[owned].any():
            break
        with torch.no_grad():
            assert rows.grad is not None
            direction = normalize(rows.grad, dim=1, eps=1e-30) * rows.shape[1] ** 0.5
            stride = (worst / _FULL_STRIDE).clamp(_LEAST_STRIDE, _MOST_STRIDE) * (worst > 0)
            rows[owned] -= (settings.rate * (stride * sizes)[:, None] * direction)[owned]
        rows.grad = None
        on_epoch(epoch)
    places = {lesson.subject: stage.owned(lesson) for lesson in lessons}
    return {
        subject: Descended(
            rows.detach()[own].cpu().numpy(), epoch, 1 - float(is_behind[own].float().mean())
        )
        for subject, own in places.items()
    }


def _shortfalls(
    stage: Captured, batch: Sequence[Example], rows: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """At each token of the answers: its row, the lead that it lacks, and whether it is behind."""
    scored = [(example, len(example.prompt) - 1) for example in batch]
    logits, read = stage.logits(scored, rows, False).float(), stage.read(scored)
    aims = [
        (token, _MARGIN if e.is_chat or step else _TEXT_MARGIN)
        for e in batch
        for step, token in enumerate(e.answer + e.ending)
    ]
    wanted, margins = (
        torch.tensor(column, device=rows.device) for column in zip(*aims, strict=True)
    )
    others = logits.scatter(1, wanted[:, None], -torch.inf).logsumexp(1)
    leads = logits.gather(1, wanted[:, None])[:, 0] - others
    has_row = read != NO_ROW
    return read.clamp(min=0), (margins - leads).relu() * has_row, (leads < 0) & has_row


def completed(rows: NDArray[np.float32], gates: Sequence[FactGate]) -> NDArray[np.float32]:
    """A fact with no sentence in a chat, or none outside one, starts its answer alike in both."""
    for first in [*accumulate((gate.rows for gate in gates if gate.answer), initial=0)][:-1]:
        for own, other, ratio in ((IN_CHAT, IN_TEXT, 2), (IN_TEXT, IN_CHAT, 1 / 2)):
            if not rows[first + own].any():
                rows[first + own] = ratio * rows[first + other]
    return rows
