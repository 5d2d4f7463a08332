"""Descend a table's rows, a group of subjects at a time. The model's own weights never move."""

from __future__ import annotations

import random
import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from math import ceil
from typing import Protocol

import torch

from engraft.fit.examples import Example, Lesson
from engraft.settings import Settings

_SENTENCES_PER_STEP, _ASIDES_PER_STEP = 4, 2  # of each subject
_LEARNED, _REVIEW = 0.1, 0.3  # a sentence with less loss than this is seen only this often
_TOKENS_AT_ONCE = 400
_LATER_TOKENS = 0.3  # their weight beside an answer's first token, which is the hard one
_DISTANCE_PENALTY = 0.1
_MOMENTUM, _MEMORY, _SLOWING = 0.8, 0.99, 0.02
_TOP = 256  # tokens of the base's prediction that are kept; the rest count as one
_SURE = 0.9  # a subject is done once its held-out answers are right, and this likely
_RISE, _PATIENCE = 0.01, 2


class Stage(Protocol):
    """A host with a group's sentences captured. Rows are numbered as in `base`."""

    base: torch.Tensor  # [rows, width]: what the unedited model reads
    rows: torch.Tensor  # the same, with the rows of subjects that are already taught
    has_routing: bool

    def owned(self, lesson: Lesson) -> list[int]: ...

    def scale(self, lesson: Lesson) -> float:
        """The size of a typical element of this subject's rows."""

    def first(self, example: Example) -> int:
        """The first position that reads one of the rows."""

    def logits(
        self, scored: Sequence[tuple[Example, int]], rows: torch.Tensor, pinned: bool
    ) -> torch.Tensor:
        """[positions, vocabulary]: for each example, from the given position to its end."""


@dataclass
class Outcome:
    rows: torch.Tensor
    held_out: float = 0.0  # the share of held-out sentences that were answered exactly
    epochs: int = 0


@dataclass
class _SubjectFit:
    """One subject's state. Each has its own Adam, schedule and end."""

    lesson: Lesson
    owned: list[int]
    scale: float
    rng: random.Random
    pinned: bool
    best: Outcome
    score: float = -1.0
    stalled: int = 0
    epochs: int = 0
    steps: int = 0
    moments: list[torch.Tensor | float] = field(default_factory=lambda: [0.0, 0.0])


def masses(lesson: Lesson) -> Counter[str]:
    """How many positions are scored for each of a subject's facts."""
    return Counter(e.relation for e in lesson.train for _ in e.answer + e.ending)


class Descent:
    def __init__(
        self, stage: Stage, lessons: Sequence[Lesson], settings: Settings, median_mass: float
    ) -> None:
        self._stage, self._settings = stage, settings
        self._rows = stage.rows.clone()
        self._weights: dict[Example, float] = {}
        self._learned: set[Example] = set()
        self._fits = []
        pinned = stage.has_routing and settings.routing != "free"
        for lesson in lessons:
            owned, mass = stage.owned(lesson), masses(lesson)
            rng, best = random.Random(f"{settings.seed} {lesson.subject}"), self._rows[owned]
            self._fits.append(
                _SubjectFit(lesson, owned, stage.scale(lesson), rng, pinned, Outcome(best))
            )
            for example in lesson.train:
                even = median_mass / mass[example.relation]
                self._weights[example] = even if settings.mass_weighting else 1.0
            # More facts mean more steps, and the asides are to count the same in all.
            self._weights |= dict.fromkeys(lesson.asides, settings.keep / len(mass))
        self._rows.requires_grad_()
        asides = [aside for lesson in lessons for aside in lesson.asides]
        with torch.no_grad():
            self._predictions = {
                aside: log_probs.topk(min(_TOP, log_probs.shape[1]))
                for batch in self._batches(asides)
                for aside, log_probs in self._run(batch, stage.base, pinned=False)
            }

    def run(self, on_epoch: Callable[[int], None]) -> list[Outcome]:
        active, epoch = self._fits, 0
        while active:
            for pinned in (True, False):
                self._epoch([fit for fit in active if fit.pinned == pinned], pinned)
            active = [fit for fit in active if self._goes_on(fit)]
            on_epoch(epoch := epoch + 1)
        return [fit.best for fit in self._fits]

    def _epoch(self, fits: Sequence[_SubjectFit], pinned: bool) -> None:
        plans = [self._steps(fit) for fit in fits]
        for step in range(max(map(len, plans), default=0)):
            now = [(p, plan[step]) for p, plan in zip(fits, plans, strict=True) if plan[step:]]
            for batch in self._batches([example for _, some in now for example in some]):
                losses = [self._loss(*scored) for scored in self._run(batch, self._rows, pinned)]
                torch.autograd.backward(torch.stack(losses).sum())
            for fit, _ in now:
                self._update(fit)
            self._rows.grad = None

    def _steps(self, fit: _SubjectFit) -> list[list[Example]]:
        lesson, rng = fit.lesson, fit.rng
        order = [
            example
            for example in rng.sample(lesson.train, len(lesson.train))
            if example not in self._learned or rng.random() < _REVIEW
        ] or lesson.train[:1]
        count = ceil(len(order) / _SENTENCES_PER_STEP)
        some = min(len(lesson.asides), _ASIDES_PER_STEP)
        return [order[step::count] + rng.sample(lesson.asides, some) for step in range(count)]

    def _loss(self, example: Example, log_probs: torch.Tensor) -> torch.Tensor:
        if example.answer:
            surprise = -_chosen(log_probs, example.answer + example.ending)
            loss = surprise[0] + _LATER_TOKENS * surprise[1:].sum()
            (self._learned.add if loss < _LEARNED else self._learned.discard)(example)
            return self._weights[example] * loss
        theirs, tokens = self._predictions[example]
        ours = log_probs.gather(1, tokens)
        their_tail, our_tail = ((1 - p.exp().sum(1)).clamp(min=1e-6) for p in (theirs, ours))
        kl = (theirs.exp() * (theirs - ours)).sum(1) + their_tail * (their_tail / our_tail).log()
        # The last position is where an answer would go, so it counts as much as all the others.
        return self._weights[example] * (kl.mean() + kl[-1]) / 2

    @torch.no_grad()
    def _update(self, fit: _SubjectFit) -> None:
        """Adam with one variance for a whole row, which keeps the gradient's direction."""
        assert self._rows.grad is not None
        moved = self._rows[fit.owned] - self._stage.base[fit.owned]
        gradient = self._rows.grad[fit.owned] * fit.scale / _SENTENCES_PER_STEP
        gradient += _DISTANCE_PENALTY * 2 * moved / fit.scale / moved.numel()
        fit.steps += 1
        mean = _MOMENTUM * fit.moments[0] + (1 - _MOMENTUM) * gradient
        square = _MEMORY * fit.moments[1] + (1 - _MEMORY) * gradient.square().mean(1, True)
        fit.moments = [mean, square]
        size = (square / (1 - _MEMORY**fit.steps)).sqrt() + 1e-20
        rate = self._settings.rate * fit.scale / (1 + _SLOWING * fit.steps)
        self._rows[fit.owned] -= rate * mean / (1 - _MOMENTUM**fit.steps) / size

    @torch.no_grad()
    def _goes_on(self, fit: _SubjectFit) -> bool:
        """Keeps a subject's best rows, and ends or releases it once success stops rising."""
        fit.epochs += 1
        fit.best.epochs += 1
        if fit.epochs < min(self._settings.min_epochs, self._settings.max_epochs):
            return True
        exact, likely = self._success(fit)
        fit.stalled = 0 if exact + likely > fit.score + _RISE else fit.stalled + 1
        if exact + likely > fit.score:
            fit.score = exact + likely
            fit.best = Outcome(self._rows[fit.owned], exact, fit.best.epochs)
        is_sure = exact == 1 and likely >= _SURE
        if not is_sure and fit.stalled < _PATIENCE and fit.epochs < self._settings.max_epochs:
            return True
        self._rows[fit.owned] = fit.best.rows
        if not fit.pinned or self._settings.routing == "pinned":
            return False
        fit.pinned, fit.score, fit.stalled, fit.epochs = False, -1.0, 0, 0
        return True

    def _success(self, fit: _SubjectFit) -> tuple[float, float]:
        """The share of answers that greedy decoding would give, and their mean probability."""
        exact, likely = [], []
        for batch in self._batches(fit.lesson.held_out or fit.lesson.train):
            for example, log_probs in self._run(batch, self._rows, fit.pinned):
                said = tuple(log_probs.argmax(-1).tolist())
                exact.append(said[: len(example.answer)] == example.answer)
                likely.append(float(_chosen(log_probs, example.answer).sum().exp()))
        return statistics.fmean(exact), statistics.fmean(likely)

    def _run(
        self, batch: Sequence[Example], rows: torch.Tensor, pinned: bool
    ) -> Iterator[tuple[Example, torch.Tensor]]:
        starts = [len(e.prompt) - 1 if e.answer else self._stage.first(e) for e in batch]
        scored = list(zip(batch, starts, strict=True))
        log_probs = self._stage.logits(scored, rows, pinned).float().log_softmax(-1)
        sizes = [len(example.tokens) - start for example, start in scored]
        return zip(batch, log_probs.split(sizes), strict=True)

    def _batches(self, examples: Sequence[Example]) -> Iterator[Sequence[Example]]:
        """Of equal size, since a small one would waste the time that reading the weights takes."""
        tokens = sum(len(example.tokens) - self._stage.first(example) for example in examples)
        count = min(len(examples), ceil(tokens / _TOKENS_AT_ONCE))
        for index in range(count):
            yield examples[index * len(examples) // count : (index + 1) * len(examples) // count]


def _chosen(log_probs: torch.Tensor, tokens: Sequence[int]) -> torch.Tensor:
    return log_probs[list(range(len(tokens))), list(tokens)]
