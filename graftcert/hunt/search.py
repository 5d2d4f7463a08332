"""Try leads of each kind in turn, and shrink those that break something."""

from __future__ import annotations

import random
import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from graftcert import contracts
from graftcert.hunt.leads import Content, Lead, Leads, texts_of, with_text
from graftcert.hunt.watch import Watch
from graftcert.prompts import Case
from graftcert.side_effects import MAX_KL, turns_in_scope
from graftcert.suite import Probe
from graftcert.transformers_engine import TransformersEngine
from graftcore.delta import Delta

LEAK, MISREAD, UNANSWERED = "leak", "misread", "unanswered"
GROWN_KL = 1e-3  # `grow` promises rounding noise; the others, the published rule
GUIDED = "guided by margins"
_BATCH, _LONG_BATCH = 16, 1
_SHRUNK_OF_A_KIND, _SHRINK_ROUNDS = 2, 8
_LONGEST_PARENT = 400  # characters
_MEAN_BOUNDS = 4  # where only the mean error is promised, one answer may be this many bounds off


@dataclass(frozen=True)
class Find:
    lead: Lead
    fault: str
    details: dict[str, Any]

    def to_json(self, number: int) -> dict[str, Any]:
        """A probe of a suite. `graftcert run` ignores the details."""
        probe = Probe(f"{self.fault}-{number}", self.lead.kind, self.lead.content)
        return probe.to_json() | {"fault": self.fault} | self.details


@dataclass
class Bag:
    max_kl: float  # above which a prompt leaks
    finds: list[Find] = field(default_factory=list)
    tried: Counter[str] = field(default_factory=Counter)
    largest_kl: float = 0.0


class Hunt:
    def __init__(
        self,
        linked: TransformersEngine,
        base: TransformersEngine,
        deltas: Sequence[Delta],
        record: dict[str, Any],
        max_kl: float | None,
        seed: int,
    ) -> None:
        self._linked, self._vocabulary, self._rng = linked, linked.vocabulary, random.Random(seed)
        self._deltas = {delta.program.name: delta for delta in deltas}
        self._programs = contracts.as_asked(deltas, record["priority"])
        self._watch = Watch(linked, base, record)
        self._leads = Leads(self._programs, self._vocabulary, record["reach"], self._rng)
        self._parents: list[Content] = []
        self._seen: set[str] = set()
        is_grown = not any(program.surgery for program in self._programs)
        self.bag = Bag((GROWN_KL if is_grown else MAX_KL) if max_kl is None else max_kl)

    def run(self, seconds: float, prompts: int | None) -> Bag:
        """Kinds take turns by the tokens that they have cost, so a seed gives one order."""
        end, cost = time.monotonic() + seconds, dict.fromkeys([*self._leads.kinds, GUIDED], 0.0)
        drawn = 0
        while time.monotonic() < end and (prompts is None or drawn < prompts):
            kind = min(cost, key=cost.__getitem__)
            leads = [
                self._draw(kind) for _ in range(_LONG_BATCH if kind == "long context" else _BATCH)
            ]
            drawn += len(leads)
            spent = sum(len(self._vocabulary.tokens(lead.content)) for lead in leads)
            cost[kind] += spent / (3 if kind == GUIDED else 1)
            leads = [lead for lead in leads if self._is_new(lead.content)]
            self.bag.tried[kind] += len(leads)
            for find in filter(None, self._judge(leads)):
                alike = sum((f.fault, f.lead.kind) == (find.fault, kind) for f in self.bag.finds)
                self.bag.finds.append(self._shrunk(find) if alike < _SHRUNK_OF_A_KIND else find)
        return self.bag

    def _draw(self, kind: str) -> Lead:
        if kind != GUIDED:
            return self._leads.kinds[kind]()
        parent = self._rng.choice(self._parents[-40:] or [self._leads.kinds["near miss"]().content])
        return Lead(GUIDED, self._leads.mutated(parent))

    def _is_new(self, content: Content) -> bool:
        count = len(self._seen)
        self._seen.add(repr(content))
        return len(self._seen) > count

    def _judge(self, leads: Sequence[Lead]) -> list[Find | None]:
        finds = dict(self._leaks(leads)) | dict(self._wrong_answers(leads))
        return [finds.get(number) for number in range(len(leads))]

    def _leaks(self, leads: Sequence[Lead]) -> Iterator[tuple[int, Find]]:
        prompts = {}
        for number, lead in enumerate(leads):
            skipped = turns_in_scope(Probe("", "", lead.content), self._programs)
            if not lead.program and skipped < len(lead.content):
                chat = None if isinstance(lead.content, str) else lead.content
                start = self._vocabulary.turn_start(chat, skipped) if chat and skipped else 0
                prompts[number] = self._vocabulary.tokens(lead.content), start
        for number, seen in zip(prompts, self._watch.look(list(prompts.values())), strict=True):
            lead, is_record = leads[number], seen.kl > 1.1 * self.bag.largest_kl
            self.bag.largest_kl = max(self.bag.largest_kl, seen.kl)
            is_short = sum(map(len, texts_of(lead.content))) <= _LONGEST_PARENT
            if (self._watch.is_nearer(seen) or is_record) and is_short:
                self._parents.append(lead.content)
            if seen.kl > self.bag.max_kl:
                yield number, Find(lead, LEAK, {"kl": float(f"{seen.kl:.3g}")})

    def _wrong_answers(self, leads: Sequence[Lead]) -> Iterator[tuple[int, Find]]:
        asking = {number: lead for number, lead in enumerate(leads) if lead.program}
        if not asking:
            return
        room = max(contracts.room_for(self._deltas[lead.program]) for lead in asking.values())
        answers = self._linked.answer([lead.content for lead in asking.values()], room)
        for (number, lead), said in zip(asking.items(), answers, strict=True):
            delta = self._deltas[lead.program]
            is_result = contracts.fields_in(delta, said) is not None
            score = _score(delta, lead, said)
            if is_result and not (score and _is_near_enough(delta, score)):
                expected = score.expected if score else "no result"
                yield number, Find(lead, MISREAD, {"said": said, "expected": expected})
            elif score and not is_result and not lead.may_refuse:
                yield number, Find(lead, UNANSWERED, {"said": said, "expected": score.expected})

    def _shrunk(self, find: Find) -> Find:
        for _ in range(_SHRINK_ROUNDS):
            lead = find.lead
            smaller = [c for c in _smaller(lead.content) if lead.request in texts_of(c)[-1]]
            smaller.sort(key=lambda content: sum(map(len, texts_of(content))))
            tokens = len(self._vocabulary.tokens(lead.content))
            tries = [replace(lead, content=c) for c in smaller[: max(2, 1200 // tokens)]]
            kept = next((f for f in self._judge(tries) if f and f.fault == find.fault), None)
            if kept is None:
                break
            find = kept
        return find


def _score(delta: Delta, lead: Lead, said: str) -> contracts.Score | None:
    """None if the prompt has no true result."""
    ranges = {item.name: item.range for item in delta.program.inputs if not item.choices}
    if lead.inputs is None or isinstance(lead.content, str):
        return None
    if any(not low <= float(lead.inputs[name]) <= high for name, (low, high) in ranges.items()):
        return None
    return contracts.score(delta, Case(lead.content, lead.inputs), said)


def _is_near_enough(delta: Delta, score: contracts.Score) -> bool:
    contract = delta.contracts["program"]
    is_mean = contract["metric"] == "mean absolute error"
    return score.right or (is_mean and (score.error or 0) <= _MEAN_BOUNDS * contract["bound"])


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
