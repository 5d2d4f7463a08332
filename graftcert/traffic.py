"""Screen a log of prompts, and check the screen against the whole model."""

from __future__ import annotations

import json
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from graftcert.engines.settings import meddling
from graftcert.evidence import Evidence
from graftcert.scoring.contracts import is_same
from graftcert.screen.screen import DISTURBED, HOST, Screened
from graftcert.suite import Probe
from graftio.cli import progress

_PROMPTS_AT_ONCE = 20_000
_SAMPLE_TOKENS = 4


@dataclass(frozen=True)
class Traffic:
    prompts: Sequence[Probe]
    results: list[Screened]
    seconds: float  # of screening alone
    sampled: int
    dtype: str
    problems: list[str]

    def figures(self) -> dict[str, Any]:
        return {
            "prompts": len(self.results),
            "outcomes": dict(Counter(result.outcome for result in self.results).most_common()),
            "programs": dict(Counter(r.program for r in self.results if r.program).most_common()),
            "seconds": round(self.seconds, 1),
            "sample": {"prompts": self.sampled, "dtype": self.dtype},
            "problems": self.problems,
        }

    def lines(self) -> Iterator[str]:
        """JSON Lines of those that are not left to the host, which are also a suite."""
        for prompt, result in zip(self.prompts, self.results, strict=True):
            if result.outcome != HOST:
                found = {
                    "outcome": result.outcome,
                    "program": result.program,
                    "said": result.answer,
                }
                yield json.dumps(prompt.to_json() | found, ensure_ascii=False) + "\n"


def screen_traffic(evidence: Evidence, prompts: Sequence[Probe], sample: int) -> Traffic:
    screen, results, start = evidence.screen, list[Screened](), time.monotonic()
    for first in progress(range(0, len(prompts), _PROMPTS_AT_ONCE), "parts of the log"):
        results += screen.screen([p.content for p in prompts[first : first + _PROMPTS_AT_ONCE]])
    seconds, pairs = time.monotonic() - start, list(zip(prompts, results, strict=True))
    problems = [
        f"{prompt.id}: the graft's output is neither zero nor an answer"
        for prompt, result in pairs
        if result.outcome == DISTURBED
    ]
    if settings := meddling(evidence.subject.generation_settings, with_programs=True):
        problems.append(f"the screen does not apply the model's {', '.join(settings)}")
    answered = evidence.lot([(p, r.answer) for p, r in pairs if r.answer], (sample + 1) // 2)
    if answered:
        room = 6 + max(len(screen.vocabulary.encode(answer)) for _, answer in answered)
        said = evidence.whole.answer([prompt.content for prompt, _ in answered], room)
        problems += [
            f"{prompt.id}: the screen has {answer!r}, and the whole model says {text!r}"
            for (prompt, answer), text in zip(answered, said, strict=True)
            if not is_same(answer, text)
        ]
    silent = evidence.lot([p for p, r in pairs if r.outcome == HOST], sample - len(answered))
    if silent:
        # A program may have had an earlier turn, so only the last is compared.
        last = [(p, 0 if isinstance(p.content, str) else len(p.content) - 1) for p in silent]
        checked = evidence.sample_silent(last, len(last), _SAMPLE_TOKENS)
        if not checked["agrees"]:
            problems.append(
                f"the whole model differs from the base among {', '.join(checked['probes'])}"
            )
    count = len(answered) + (len(checked["probes"]) if silent else 0)
    return Traffic(prompts, results, seconds, count, evidence.dtype, problems)
