"""Why a turn got its answer, from what the circuit held."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypedDict

import numpy as np

from graftcore.programs import NUMERALS, FixedAnswer, Program
from graftrt.grammar.lexicon import Use
from graftrt.grammar.matching import words_in
from graftrt.meaning.circuit import Meaning
from graftrt.meaning.fit import DAMPING
from graftrt.meaning.keys import fits
from graftrt.meaning.sentences import LATER_PASSAGE, QUESTION_MARK
from graftrt.reading.entries import label_role
from graftrt.simulator import Outcome, Simulator

_RIVALS, _WORDS = 4, 4
_LABEL_WORDS = 8


class Rival(TypedDict):
    """An answer of a likeness, with the words that speak for it."""

    program: str
    answer: str | None
    score: float
    threshold: float  # for a hedge
    stated_from: float
    keys_fit: bool
    words: list[str]


class Explanation(TypedDict):
    program: str | None
    by: str | None
    lost: dict[str, str]  # why each other program did
    likeness: list[Rival]
    read: dict[str, list[str]]  # the words that each input came from


def explain(simulator: Simulator, outcome: Outcome) -> Explanation:
    arbiter, winner = simulator.assembly.arbiter, simulator.programs.get(outcome.program or "")
    meaning = arbiter and arbiter.meaning
    return {
        "program": outcome.program,
        "by": _ground(winner, outcome) if winner else None,
        "lost": dict(_losers(simulator, outcome)),
        "likeness": list(_likenesses(simulator, meaning, outcome)) if meaning else [],
        "read": dict(_words_read(simulator, winner, outcome)) if winner else {},
    }


def _ground(program: Program, outcome: Outcome) -> str:
    if isinstance(program, FixedAnswer) and program.overrides:
        is_new = outcome.state[f"asks for {program.name}"][-1]
        return (
            "its phrases, which override all else" if is_new else "its phrases in an earlier turn"
        )
    if program.likeness:
        is_pinned = "pinned" in outcome.state and outcome.state["pinned"][-1]
        return "a listed example" if is_pinned else "likeness"
    return "its phrase" if program.scope.phrases else "no other program answering"


def _losers(simulator: Simulator, outcome: Outcome) -> Iterator[tuple[str, str]]:
    """Programs whose phrase is in the turn."""
    arbiter = simulator.assembly.arbiter
    if not (arbiter and (phrases := arbiter.phrases)):
        return
    named = [name for name, flag in phrases.named.items() if outcome.holds([flag])]
    start = np.flatnonzero(outcome.state["user turn"])[-1:].sum()
    for name in phrases.last_plain.code.points if phrases.last_plain else ():
        found = phrases.plain_here(name)
        named += [name] * any(
            outcome.read(found, t) == 1 for t in range(start, len(outcome.prompt))
        )
    for name in (name for name in named if name != outcome.program):
        if name in phrases.stopped and not outcome.holds(phrases.asks(name)):
            yield name, "an `unless` phrase stops it"
        elif name in arbiter.on and not (
            outcome.program and outcome.holds([arbiter.has_input(name)])
        ):
            yield name, "the turn has none of its inputs"
        elif outcome.program in arbiter.on and name not in arbiter.on:
            yield name, "a formula with its inputs comes first"
        elif name in phrases.valued and outcome.holds([phrases.valued[name]]):
            yield name, "a number follows its name, as if it were a value"
        else:
            yield name, f"`{outcome.program}` ranks higher, or is named later"


def _likenesses(simulator: Simulator, meaning: Meaning, outcome: Outcome) -> Iterator[Rival]:
    """The best answers to the turn, or to its last question."""
    gate, texts, state = meaning.gate, simulator.vocabulary.texts, outcome.state
    opening, end = np.flatnonzero(state["user turn"])[-1:].sum(), len(outcome.prompt)
    if not state["one passage"][-1]:
        end = 1 + max(np.flatnonzero(state[QUESTION_MARK][opening:]) + opening, default=end - 1)
    start = max(opening + 1, *np.flatnonzero(state[LATER_PASSAGE][:end]), 0)
    turn, fit, levels = outcome.prompt[start:end], gate.fit, gate.levels
    words, (keys,) = gate.words.of_token[list(turn)], gate.keys.counts([turn])
    size = (fit.weights[words] ** 2).sum() + DAMPING
    evidence = fit.lanes(words) @ fit.readout / size
    scores = evidence.sum(axis=0) + keys @ fit.key_readout / size
    for number in np.argsort(levels.hedged - scores)[:_RIVALS]:
        name, index = meaning.answers[number]
        program = simulator.programs[name]
        strongest = [
            at for at in np.argsort(-evidence[:, number])[:_WORDS] if evidence[at, number] > 0.02
        ]
        yield {
            "program": name,
            "answer": program.texts[index] if isinstance(program, FixedAnswer) else None,
            "score": round(float(scores[number]), 2),
            "threshold": round(float(levels.hedged[number]), 2),
            "stated_from": round(float(levels.stated[number]), 2),
            "keys_fit": fits(keys, gate.signatures[number]),
            "words": [texts[turn[at]].strip() for at in strongest],
        }


def _words_read(
    simulator: Simulator, program: Program, outcome: Outcome
) -> Iterator[tuple[str, list[str]]]:
    if not (reader := simulator.assembly.reader):
        return
    turn, quantities = np.flatnonzero(outcome.state["user turn"])[-1], reader.quantities
    words = words_in(outcome.prompt, reader.entries.lexicon, reader.words.traits)
    words = [word for word in words if word.after > turn + 1]
    starts = [turn + 1, *(word.after for word in words)]

    def text(first: int, end: int) -> str:
        return simulator.vocabulary.decode(outcome.prompt[starts[first] : starts[end]]).strip(
            " ,.;"
        )

    for slot, item in enumerate(program.inputs):
        use, spans = Use(program.name, slot), dict[int, int]()
        for place, word in enumerate(words):
            if any(own.use == use for own in word.entry.meaning.outcomes):
                spans[place] = place + 1
            if item.kind not in NUMERALS or not reader.readings:
                continue
            tag = quantities.tags.write(quantities.quantity(use), reader.readings.reading.name.tags)
            if outcome.read(tag, word.after) == quantities.tags.weight:
                near = range(place - 1, max(place - _LABEL_WORDS, 0) - 1, -1)
                roles = (label_role(use), "NUMBER", "FRACTION")
                firsts = (n for role in roles for n in near if role in words[n].entry.roles)
                spans[next(firsts, place - 1)] = place
        yield item.name, [text(first, end) for first, end in spans.items()]
