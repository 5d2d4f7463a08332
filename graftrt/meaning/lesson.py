"""The texts that the likenesses of a link are fitted to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from graftcore.programs import FixedAnswer, Likeness, Program, is_whole
from graftlang import wholes
from graftlang.fixed_form import label_of
from graftlang.phrases import plain_form, without_numbers
from graftrt.meaning.words import Indices, background

NONE = -1
_NEAR_MISSES = "near_misses.txt"  # an identity's small words and a shop's, in other senses


@dataclass(frozen=True)
class Topic:
    """What a fit needs of one program."""

    likeness: Likeness
    answers: tuple[str, ...] = ()  # of a sheet, whose own words are evidence too
    is_formula: bool = False

    @staticmethod
    def of(program: Program) -> Topic:
        """A request for a formula also holds its inputs."""
        assert program.likeness
        if isinstance(program, FixedAnswer):
            return Topic(program.likeness, program.texts * bool(program.more))
        given = [
            wholes.entry(item, wholes.hard_values(item)[0])
            if is_whole(item)
            else item.choices[0][1][0]
            if item.choices
            else f"{label_of(item)}: 25"
            for item in program.inputs
        ]
        (examples,) = program.likeness.examples
        longer = ("\n".join([without_numbers(example), *given]) for example in examples)
        return Topic(replace(program.likeness, examples=((*examples, *longer),)), (), True)


class Lesson:
    """Answers are numbered through all programs. The examples come first, and the strays last."""

    def __init__(self, topics: Sequence[Topic]) -> None:
        self.topics = topics
        self.groups = [some for topic in topics for some in topic.likeness.examples]
        sizes = [len(topic.likeness.examples) for topic in topics]
        self.programs: Indices = np.repeat(np.arange(len(topics)), sizes)  # of each answer
        taught, self.said = list[int](), dict[int, str]()
        for topic, size in zip(topics, sizes, strict=True):
            own = [len(taught) + n for n in topic.likeness.stand_ins or range(size)]
            self.said |= {n: topic.answers[n - len(taught)] for n in own if topic.answers}
            taught += own
        ends = [*accumulate(map(len, self.groups), initial=0)]
        self.rows_of = [*map(range, ends, ends[1:])]  # for each answer, its examples
        pairs = zip(taught, self.groups, strict=True)
        rows = [(text, answer, NONE) for answer, some in pairs for text in some]
        known = {plain_form(text) for text, _, _ in rows}
        others = [(text, NONE, n) for n, own in enumerate(topics) for text in own.likeness.others]
        # None of these may be answered: by the program with that number, or by any.
        self.shunned = [(text, n) for text, _, n in others]
        self.shunned += [(text, NONE) for text in background(_NEAR_MISSES)]
        others += [(text, NONE, NONE) for text in (*background(), *background(_NEAR_MISSES))]
        rows += [row for row in others if plain_form(row[0]) not in known]
        texts, answers, shunners = zip(*rows, strict=True)
        self.texts: list[str] = [*texts]
        ordinary = set(background())
        self.strays: Indices = np.flatnonzero(
            [own[1:] == (NONE, NONE) and own[0] in ordinary for own in rows]
        )
        self.answers: Indices = np.array(answers)  # NONE for a text that asks for none
        self.shunners: Indices = np.array(shunners)  # the program whose `not` it is, or NONE
