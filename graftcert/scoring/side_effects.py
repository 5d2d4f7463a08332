"""Measure what else changed: KL and greedy answers on prompts that no program should answer."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Literal

from graftcert.certificate import ProbeRow, SideEffects
from graftcert.engines.engine import Engine
from graftcert.scoring.facts import names_a_subject
from graftcert.scoring.prompts import is_in_scope, near_misses
from graftcert.suite import Probe
from graftcore.hashing import digest
from graftcore.programs import Formula, Program

MAX_KL, MAX_CONFIDENT_FLIPS, CONFIDENT_LEAD = 0.5, 1, 0.15
_UNMEASURED_KL = 1e30
RULE = (
    f"published: max KL at most {MAX_KL}, and at most {MAX_CONFIDENT_FLIPS} changed top token "
    f"where the base led by {CONFIDENT_LEAD} nats or more; "
    "strict: the same, with no changed top token at all"
)


def measure(
    linked: Engine,
    base: Engine,
    programs: Sequence[Program],
    name: str,
    suite: Sequence[Probe],
    tokens: int,
) -> SideEffects:
    rows = measured_rows(linked, base, off_scope(programs, suite), tokens)
    return section(programs, name, suite, rows, linked.positions)


def off_scope(programs: Sequence[Program], suite: Sequence[Probe]) -> list[tuple[Probe, int]]:
    """With near misses. Each comes with the number of its first turns that are a program's."""
    near = [probe for program in programs for probe in near_misses(program)]
    probes = [(probe, turns_in_scope(probe, programs)) for probe in (*suite, *near)]
    return [(probe, turns) for probe, turns in probes if turns < len(probe.content)]


def measured_rows(
    linked: Engine, base: Engine, probes: Sequence[tuple[Probe, int]], tokens: int
) -> list[ProbeRow]:
    rows = []
    for (probe, _), result in zip(probes, linked.compare(base, probes, tokens), strict=True):
        row = probe.to_json() | {
            "kl": float(f"{result.kl:.3g}"),
            "kl_any_position": float(f"{result.kl_anywhere:.3g}"),
            "positions": result.positions,
            "lead": round(result.lead, 3),
            "flipped": result.flipped,
            "changed": result.changed,
            "base_answer": result.base_answer,
        }
        rows.append(row | {"linked_answer": result.answer} if result.changed else row)
    return rows


def screened_row(probe: Probe, positions: int, is_silent: bool) -> ProbeRow:
    """No whole model is run. Where the core is not silent, the worst is assumed."""
    kl = 0.0 if is_silent else _UNMEASURED_KL
    return probe.to_json() | {
        "rests_on": "proof" if is_silent else "screen",
        "kl": kl,
        "kl_any_position": kl,
        "positions": positions,
        "lead": None,
        "flipped": not is_silent,
        "changed": not is_silent,
        "base_answer": None,
    }


def section(
    programs: Sequence[Program],
    name: str,
    suite: Sequence[Probe],
    rows: list[ProbeRow],
    measured_at: str,
) -> SideEffects:
    return {
        "suite": name,
        "suite_reference_sha256": suite_digest(suite),
        "rule": RULE,
        "measured_at": measured_at,
        "left_out_as_in_scope": [
            probe.id for probe in suite if turns_in_scope(probe, programs) == len(probe.content)
        ],
        **summarise(rows),
        "probes": rows,
    }


def suite_digest(suite: Sequence[Probe]) -> str:
    return digest([probe.to_json() for probe in suite])


def summarise(rows: Sequence[ProbeRow]) -> SideEffects:
    """Every headline figure follows from the rows."""
    max_kl = max((row["kl"] for row in rows), default=0)
    flips = [row["lead"] is None or row["lead"] >= CONFIDENT_LEAD for row in rows if row["flipped"]]
    choices = [row for row in rows if "answer" in row]

    def accuracy(key: Literal["base_answer", "linked_answer"]) -> float:
        letters = [
            re.match(r"\W*([A-D])\b", row.get(key, row["base_answer"]) or "") for row in choices
        ]
        right = [
            found is not None and found[1] == row["answer"]
            for found, row in zip(letters, choices, strict=True)
        ]
        return round(sum(right) / len(right), 4)

    return {
        "count": len(rows),
        "max_kl": max_kl,
        "confident_flips": sum(flips),
        "near_tie_flips": len(flips) - sum(flips),
        "mc_accuracy": {"base": accuracy("base_answer"), "linked": accuracy("linked_answer")}
        if choices and all(row["base_answer"] is not None for row in choices)
        else None,
        "pass": max_kl <= MAX_KL and sum(flips) <= MAX_CONFIDENT_FLIPS,
        "strict_rule_pass": max_kl <= MAX_KL and not flips,
        "positions": sum(row["positions"] for row in rows),
        "max_kl_any_position": max((row["kl_any_position"] for row in rows), default=0),
        "changed_answers": sum(row["changed"] for row in rows),
    }


def turns_in_scope(probe: Probe, programs: Sequence[Program]) -> int:
    """How many turns there are up to the end of the last answer that is a program's to give."""
    chat = probe.content
    if names_a_subject(programs, chat):
        return len(chat)
    if isinstance(chat, str):
        return 0
    asking, follows = list[int](), False
    for i, turn in ((i, turn) for i, turn in enumerate(chat) if turn["role"] == "user"):
        is_follow_up = follows and _is_follow_up(programs, chat[i - 1]["content"], turn["content"])
        if follows := is_follow_up or is_in_scope(programs, turn["content"]):
            asking.append(i)
    if not asking:
        return 0
    return next(
        (i for i in range(asking[-1] + 1, len(chat)) if chat[i]["role"] == "user"), len(chat)
    )


def _is_follow_up(programs: Sequence[Program], before: str, text: str) -> bool:
    """It holds an input of a formula that converses, or is a number in reply to a question."""
    is_reply = before.endswith("?") and any(map(str.isdigit, text))
    return any(
        is_reply or is_in_scope([program], f"{phrase}\n{text}")
        for program in programs
        if isinstance(program, Formula) and program.converses
        for phrase in program.scope.phrases[:1]
    )
