"""What the certifier does differently for baked facts."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import dataclass

from graftcert.scoring.suite import Probe, user_turn
from graftcore.programs import Facts, Program
from graftio.formats.delta import Delta
from graftio.models.vocabulary import Chat

CASES_PER_SAMPLE = 4  # a share needs more prompts than a formula's largest error does
_NEAR_SUBJECTS = 6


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
    subjects = (
        subject
        for program in programs
        if isinstance(program, Facts)
        for subject in program.scope.phrases
    )
    return any(name in text for s in subjects for name in (s, s[0].upper() + s[1:]))
