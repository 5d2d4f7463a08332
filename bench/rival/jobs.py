"""The jobs: what a learner may train on, what both sides are tested on, and how that is scored."""

from __future__ import annotations

import math
import random
import re
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bench import nhanes
from bench.facts import corpus_of
from bench.people import ANSWERS, invented_facts
from bench.workshop import EXAMPLES
from engraft.corpora.corpus import Corpus
from engraft.corpora.wordings import HELD_OUT, TEST, TRAIN
from graftcert.scoring.prompts import cases_for
from graftcore.programs import Program
from graftcore.table import says
from graftfront.loader import Loader
from graftio.inference.generation import Generator
from graftio.models.vocabulary import Chat, user_turn

NAMES = ("hello", "fib4", "phenoage", "facts")
_TRAINED, _TUNED, _TESTED = 20_000, 24, 100
_FIB4 = {"Age": (20, 85), "AST": (12, 150), "ALT": (10, 150), "platelets": (60, 400)}
# A name's digits are no answer: the 4 of FIB-4.
_NUMBER = re.compile(r"(?<![\w-])-?\d+(\.\d+)?")


@dataclass(frozen=True)
class Item:
    content: Chat | str
    answer: str
    truth: float = math.nan
    values: dict[str, float] = field(default_factory=dict)  # as a parser would give them


@dataclass(frozen=True)
class Job:
    name: str
    train: list[Item]
    tuning: list[Item]
    test: list[Item]
    formula: str = ""  # in words, for a prompt

    @property
    def constant(self) -> float:
        return statistics.median(item.truth for item in self.train)

    def error(self, generator: Generator, items: Sequence[Item], room: int = 0) -> float:
        """Mean absolute error, or the share of wrong answers, from generated text."""
        vocabulary = generator.vocabulary
        room = room or 1 + max(len(vocabulary.encode(item.answer)) for item in items)
        said = generator.generate([vocabulary.tokens(item.content) for item in items], room)
        return float(f"{statistics.fmean(map(self._error, items, said)):.3g}")

    def _error(self, item: Item, said: str) -> float:
        if self.name == "facts":
            return not says(said, item.answer.strip(" ."))
        if not self.formula:
            return said != item.answer
        found = _NUMBER.search(said)  # an answer with no number counts as the constant guess
        return abs((float(found[0]) if found else self.constant) - item.truth)


def job(name: str, panels: Path | None) -> Job:
    builders: dict[str, Callable[[], Job]] = {
        "hello": _hello,
        "fib4": _fib4,
        "phenoage": lambda: _phenoage(panels),
        "facts": _facts,
    }
    return builders[name]()


def facts_corpus() -> Corpus:
    return corpus_of(invented_facts(100 // len(ANSWERS)))


def _hello() -> Job:
    source = Loader().read(EXAMPLES / "hello.graft")
    program, said = Program(source.name, source.version, source.scope), str(source.say[0])
    chats = {repr(case.chat): case.chat for case in cases_for(program, 1000)}
    items = [Item(chat, said) for chat in chats.values()]
    random.Random(0).shuffle(items)
    return Job("hello", items[2 * _TUNED :], items[:_TUNED], items[_TUNED : 2 * _TUNED])


def _fib4() -> Job:
    rng, items = random.Random(0), []
    for _ in range(_TESTED + _TUNED + _TRAINED):
        values = {
            label: float(round(low * (high / low) ** rng.random()))
            for label, (low, high) in _FIB4.items()
        }
        age, ast, alt, platelets = values.values()
        truth = age * ast / (platelets * math.sqrt(alt))
        items.append(_asked("What is the FIB-4?", values, f"FIB-4 = {truth:.2f}", truth))
    return _split("fib4", items, "FIB-4 = Age * AST / (platelets * sqrt(ALT))")


def _phenoage(panels: Path | None) -> Job:
    items = []
    for person in nhanes.people(panels, _TESTED + _TUNED + _TRAINED):
        truth = nhanes.truth(person, "phenoage")
        items.append(
            _asked("What is the PhenoAge?", nhanes.labelled(person), f"{truth:.2f}", truth)
        )
    return _split("phenoage", items, nhanes.PHENOAGE_IN_WORDS)


def _asked(question: str, values: dict[str, float], answer: str, truth: float) -> Item:
    """One wording and one order throughout, which is the easiest case for a learner."""
    return Item(user_turn(f"{question}\n{nhanes.written(values)}"), answer, truth, values)


def _split(name: str, items: list[Item], formula: str) -> Job:
    rest = items[_TESTED:]
    return Job(name, rest[_TUNED:], rest[:_TUNED], items[:_TESTED], formula)


def _facts() -> Job:
    corpus, rng = facts_corpus(), random.Random(0)
    train, tuning, test = (
        [Item(s.content, f" {s.fact.answer}.") for s in corpus.split(name)]
        for name in (TRAIN, HELD_OUT, TEST)
    )
    return Job("facts", train, rng.sample(tuning, 2 * _TUNED), rng.sample(test, len(test)))
