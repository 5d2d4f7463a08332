"""Try candidates of each kind in turn, and shrink those that break something."""

from __future__ import annotations

import random
import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from graftcert.engines.transformers import TransformersEngine
from graftcert.evidence import GROWN_KL as GROWN_KL
from graftcert.hunt.candidates import Candidate, Candidates, Content, texts_of, with_text
from graftcert.hunt.monitor import Margins, Monitor
from graftcert.scoring import contracts
from graftcert.scoring.prompts import Case
from graftcert.scoring.side_effects import MAX_KL, turns_in_scope
from graftcert.screen.screen import Screen
from graftcert.suite import Probe
from graftcore.contracts import Metric
from graftcore.programs import NUMERALS, Kind
from graftio.formats.delta import Delta, surgeries_in
from graftio.formats.link_record import LinkRecord
from graftio.models.vocabulary import Tokens
from graftlang.trials import consented

LEAK, MISREAD, UNANSWERED = "leak", "misread", "unanswered"
GUIDED = "guided by margins"
_BATCH, _LONG_BATCH = 16, 1
_SHRUNK_OF_A_KIND, _SHRINK_ROUNDS = 2, 8
_SAMPLE_STEP = 8  # of each kind, prompts 1, 2, 16, 128 and so on also go through the whole model
_LONGEST_PARENT = 400  # characters
_MEAN_BOUNDS = 4  # where only the mean error is promised, one answer may be this many bounds off


@dataclass(frozen=True)
class Find:
    lead: Candidate
    fault: str
    details: dict[str, Any]

    def to_json(self, number: int) -> dict[str, Any]:
        """A probe of a suite. `graftcert run` ignores the details."""
        probe = Probe(f"{self.fault}-{number}", self.lead.kind, self.lead.content)
        return probe.to_json() | {"fault": self.fault} | self.details


@dataclass
class Findings:
    max_kl: float  # above which a prompt leaks
    finds: list[Find] = field(default_factory=list)
    tried: Counter[str] = field(default_factory=Counter)
    largest_kl: float = 0.0  # of those that went through the whole model
    screened: int = 0  # that did not


class Hunt:
    def __init__(
        self,
        linked: TransformersEngine,
        base: TransformersEngine,
        deltas: Sequence[Delta],
        record: LinkRecord,
        max_kl: float | None,
        seed: int,
        screen: Screen | None = None,
    ) -> None:
        """With a `screen`, the whole model sees only a sample, and what the screen suspects."""
        self._screen, self._margins, self._screened = screen, Margins(), Counter[str]()
        self._linked, self._vocabulary, self._rng = linked, linked.vocabulary, random.Random(seed)
        self._deltas = {delta.program.name: delta for delta in deltas}
        self._programs = contracts.as_asked(deltas, record["priority"])
        self._unphrased = [p for p in self._programs if not p.scope.phrases]
        self._monitor = Monitor(linked, base, record)
        self._candidates = Candidates(self._programs, self._vocabulary, record["reach"], self._rng)
        self._parents: list[Content] = []
        self._seen: set[str] = set()
        is_grown = not surgeries_in(deltas)
        self.bag = Findings((GROWN_KL if is_grown else MAX_KL) if max_kl is None else max_kl)

    def run(self, seconds: float, prompts: int | None) -> Findings:
        """Kinds take turns by the tokens that they have cost, so a seed gives one order."""
        end, cost = (
            time.monotonic() + seconds,
            dict.fromkeys([*self._candidates.kinds, GUIDED], 0.0),
        )
        drawn = 0
        while time.monotonic() < end and (prompts is None or drawn < prompts):
            kind = min(cost, key=cost.__getitem__)
            candidates = [
                self._draw(kind) for _ in range(_LONG_BATCH if kind == "long context" else _BATCH)
            ]
            drawn += len(candidates)
            spent = sum(len(self._vocabulary.tokens(candidate.content)) for candidate in candidates)
            cost[kind] += spent / (3 if kind == GUIDED else 1)
            candidates = [candidate for candidate in candidates if self._is_new(candidate.content)]
            self.bag.tried[kind] += len(candidates)
            for find in filter(None, self._judge(candidates)):
                alike = sum((f.fault, f.lead.kind) == (find.fault, kind) for f in self.bag.finds)
                self.bag.finds.append(self._shrunk(find) if alike < _SHRUNK_OF_A_KIND else find)
        return self.bag

    def _draw(self, kind: str) -> Candidate:
        if kind != GUIDED:
            return self._candidates.kinds[kind]()
        parent = self._rng.choice(
            self._parents[-40:] or [self._candidates.kinds["near miss"]().content]
        )
        return Candidate(GUIDED, self._candidates.mutated(parent))

    def _is_new(self, content: Content) -> bool:
        count = len(self._seen)
        self._seen.add(repr(content))
        return len(self._seen) > count

    def _judge(self, candidates: Sequence[Candidate]) -> list[Find | None]:
        finds = dict(self._leaks(candidates)) | dict(self._wrong_answers(candidates))
        return [finds.get(number) for number in range(len(candidates))]

    def _leaks(self, candidates: Sequence[Candidate]) -> Iterator[tuple[int, Find]]:
        prompts = {}
        for number, candidate in enumerate(candidates):
            skipped = turns_in_scope(Probe("", "", candidate.content), self._programs)
            skipped = max(skipped, self._turns_meant(candidate.content))
            if not candidate.program and skipped < len(candidate.content):
                start = self._vocabulary.turn_start(candidate.content, skipped) if skipped else 0
                prompts[number] = self._vocabulary.tokens(candidate.content), start
        silent = self._silent(candidates, prompts)
        prompts = {
            n: p for n, p in prompts.items() if n not in silent or self._is_sampled(candidates[n])
        }
        for number, seen in zip(prompts, self._monitor.look(list(prompts.values())), strict=True):
            candidate, is_record = candidates[number], seen.kl > 1.1 * self.bag.largest_kl
            self.bag.largest_kl = max(self.bag.largest_kl, seen.kl)
            if not self._screen and (self._monitor.is_nearer(seen) or is_record):
                self._adopt(candidate)
            if seen.kl > self.bag.max_kl:
                self._screen = None if number in silent else self._screen  # it has been wrong
                yield number, Find(candidate, LEAK, {"kl": float(f"{seen.kl:.3g}")})

    def _turns_meant(self, content: Content) -> int:
        """Up to the end of the last earlier exchange that a likeness or a fallback answers."""
        if isinstance(content, str) or not (self._screen and self._unphrased):
            return 0
        ends = [n for n, turn in enumerate(content[:-1], 1) if turn["role"] == "user"]
        starts = [self._vocabulary.tokens(content[:end]) for end in ends]
        outputs = zip(ends, self._screen.outputs(starts) if ends else (), strict=True)
        return max(
            (n + 1 for n, o in outputs if self._screen.is_answered_by(o, self._unphrased)),
            default=0,
        )

    def _silent(
        self, candidates: Sequence[Candidate], prompts: dict[int, tuple[Tokens, int]]
    ) -> set[int]:
        """Drops those that a likeness or a fallback answers."""
        if not self._screen:
            return set()
        outputs = self._screen.outputs([tokens for tokens, _ in prompts.values()], with_gates=True)
        silent = set()
        for (number, (_, start)), output in zip([*prompts.items()], outputs, strict=True):
            if output.gates is not None and self._margins.is_nearer(
                output.gates[:, start:].amax(1)
            ):
                self._adopt(candidates[number])
            if self._screen.is_answered_by(output, self._unphrased):
                del prompts[number]
            silent |= {number} if output.is_silent(start) else set()
        return silent

    def _adopt(self, candidate: Candidate) -> None:
        if sum(map(len, texts_of(candidate.content))) <= _LONGEST_PARENT:
            self._parents.append(candidate.content)

    def _is_sampled(self, candidate: Candidate) -> bool:
        self._screened[candidate.kind] += 1
        count = self._screened[candidate.kind]
        is_short = sum(map(len, texts_of(candidate.content))) <= 4 * _LONGEST_PARENT
        is_sampled = is_short and count in (1, *(2 * _SAMPLE_STEP**power for power in range(9)))
        self.bag.screened += not is_sampled
        return is_sampled

    def _wrong_answers(self, candidates: Sequence[Candidate]) -> Iterator[tuple[int, Find]]:
        asking = {
            number: candidate for number, candidate in enumerate(candidates) if candidate.program
        }
        passed = set[int]()
        if self._screen and asking:
            answers = self._screen.answer([candidate.content for candidate in asking.values()], 0)
            passed = {
                n
                for n, said in zip(asking, answers, strict=True)
                if not self._fault(asking[n], said)
            }
            asking = {n: c for n, c in asking.items() if n not in passed or self._is_sampled(c)}
        if not asking:
            return
        room = max(
            contracts.room_for(self._deltas[candidate.program]) for candidate in asking.values()
        )
        answers = self._linked.answer([candidate.content for candidate in asking.values()], room)
        for (number, candidate), said in zip(asking.items(), answers, strict=True):
            if find := self._fault(candidate, said):
                self._screen = None if number in passed else self._screen
                yield number, find

    def _fault(self, candidate: Candidate, said: str) -> Find | None:
        delta = self._deltas[candidate.program]
        is_result = contracts.fields_in(delta, said) is not None
        score = _score(delta, candidate, said)
        details = {"said": said, "expected": score.expected if score else "no result"}
        if is_result and not (score and _is_near_enough(delta, score)):
            return Find(candidate, MISREAD, details)
        asks_first = consented(delta.program, [], contracts.unthought(said))
        is_unanswered = score and not (is_result or asks_first or candidate.may_refuse)
        return Find(candidate, UNANSWERED, details) if is_unanswered else None

    def _shrunk(self, find: Find) -> Find:
        for _ in range(_SHRINK_ROUNDS):
            candidate = find.lead
            smaller = [
                c for c in _smaller(candidate.content) if candidate.request in texts_of(c)[-1]
            ]
            smaller.sort(key=lambda content: sum(map(len, texts_of(content))))
            tokens = len(self._vocabulary.tokens(candidate.content))
            tries = [replace(candidate, content=c) for c in smaller[: max(2, 1200 // tokens)]]
            kept = next((f for f in self._judge(tries) if f and f.fault == find.fault), None)
            if kept is None:
                break
            find = kept
        return find


def _score(delta: Delta, candidate: Candidate, said: str) -> contracts.Score | None:
    """None if the prompt has no true result."""
    if candidate.inputs is None or isinstance(candidate.content, str):
        return None
    for item in (item for item in delta.program.inputs if item.kind in NUMERALS):
        if item.name not in candidate.inputs:  # an optional one
            continue
        value, (low, high) = float(candidate.inputs[item.name]), item.range
        if not low <= value <= high or (item.kind is Kind.INTEGER and value % 1):
            return None
    return contracts.score(delta, Case(candidate.content, candidate.inputs), said)


def _is_near_enough(delta: Delta, score: contracts.Score) -> bool:
    is_mean = delta.contract.metric is Metric.MEAN_ERROR
    return score.right or (is_mean and (score.error or 0) <= _MEAN_BOUNDS * delta.contract.bound)


def _smaller(content: Content) -> Iterator[Content]:
    """Without its first turns, or without a half, a quarter, and so on, of one turn's words."""
    if not isinstance(content, str):
        yield from (content[n:] for n in range(1, len(content)) if content[n]["role"] == "user")
    for turn, text in enumerate(texts_of(content)):
        words = re.findall(r"\s*(?:\w+|\S)", text)
        for size in {max(1, len(words) >> halvings) for halvings in range(1, 6)}:
            for start in range(0, len(words), size):
                if rest := "".join(words[:start] + words[start + size :]):
                    yield with_text(content, turn, rest)
