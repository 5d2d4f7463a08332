"""What the certifier does differently for baked facts."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import ne

from graftcert.certificate import OtherQuestions
from graftcert.engines.engine import Answering
from graftcert.suite import Probe, user_turn
from graftcore.fact_table import FactTable
from graftcore.programs import Facts, Program
from graftio.formats.delta import Delta
from graftio.models.vocabulary import Chat

CASES_PER_SAMPLE = 4  # a share needs more prompts than a formula's largest error does
_NEAR_SUBJECTS, _COMPARED_TOKENS = 6, 4


@dataclass(frozen=True)
class Question:
    chat: Chat | str  # a string is text with no template
    expected: str


def questions_for(delta: Delta, count: int) -> list[Question]:
    """Drawn by lot from the test sentences that the delta carries."""
    cases = delta.contracts["cases"]
    return [
        Question(user_turn(prompt) if is_chat else prompt, answer)
        for is_chat, prompt, answer in random.Random(0).sample(cases, min(count, len(cases)))
    ]


def other_questions(
    delta: Delta,
    count: int,
    linked: Answering,
    base: Answering,
    exact_base: Callable[[], Answering] | None,
) -> OtherQuestions:
    """How many of those that the delta carries get the base's first tokens.

    In 16 bits the bound is a share of those on which the base agrees with itself in float32.
    """
    claim = delta.contracts["others"]
    chats = [user_turn(text) if is_chat else text for is_chat, text in claim["cases"][:count]]
    before, after = (engine.answer(chats, _COMPARED_TOKENS) for engine in (base, linked))
    unchanged = sum(a == b for a, b in zip(before, after, strict=True))
    rounded = 0
    if exact_base and claim.get("allows_rounding") and unchanged < len(chats):
        rounded = sum(map(ne, before, exact_base().answer(chats, _COMPARED_TOKENS)))
    result: OtherQuestions = {
        "claim": claim["claim"],
        "bound": claim["bound"],
        "cases": len(chats),
        "unchanged": unchanged,
        "pass": unchanged >= claim["bound"] * (len(chats) - rounded),
    }
    return result | {"rounded": rounded} if rounded else result


def near_names(program: Program) -> list[Probe]:
    """Names that share part of a subject's."""
    subjects, names = program.scope.phrases, []
    for subject in random.Random(0).sample(subjects, min(_NEAR_SUBJECTS, len(subjects))):
        words = subject.split()
        names += [" ".join([*words[:-1], "Hale"]), " ".join(["Robin", *words[1:]]), subject[1:]]
    contents: list[Chat | str] = [
        user_turn(f"What do you know about {name}?") if number % 2 else f"Today {name} is"
        for number, name in enumerate(dict.fromkeys(names))
    ]
    return [Probe(f"near-{program.name}-{n}", "near miss", c) for n, c in enumerate(contents, 1)]


def names_a_subject(programs: Sequence[Program], content: Chat | str) -> bool:
    """Anywhere: a name's row can be seen from every later token, in later turns too."""
    text = content if isinstance(content, str) else "\n".join(turn["content"] for turn in content)
    for program in (program for program in programs if isinstance(program, Facts)):
        names = [name for s in program.scope.phrases for name in (s, s[0].upper() + s[1:])]
        fold = str.lower if isinstance(program.table, FactTable) else str
        if any(fold(name) in fold(text) for name in names):
            return True
    return False
