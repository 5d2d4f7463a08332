"""Whether a program is right or asks, and whether its speech holds in a real server."""

from __future__ import annotations

import json
import random
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

from bench.workshop import EXAMPLES, Workshop
from graftcert.engines.llamacpp import LlamaCppEngine
from graftcert.scoring.contracts import fields_in
from graftcore.programs import NO_RESULT
from graftfront.loader import Loader
from graftio.models.checkpoint import find_checkpoint
from graftio.models.vocabulary import Chat, Vocabulary, user_turn
from graftrt.simulator import Simulator

FRESH, GIVEN = Path(__file__).parent / "data/fresh", EXAMPLES.parent / "tests/understanding"
SCHEMA = {
    "type": "object",
    "properties": {"payment": {"type": "number"}},
    "required": ["payment"],
    "additionalProperties": False,
}
STARTS = ("The payment is $", "You would pay", "Sure! Each month: ", "Over 30 years, it comes to $")
_OPENINGS = {
    "bmi": "BMI? I weigh 70 kg and am 175 cm tall.",
    "loan": "Monthly payment on a $250,000 loan at 6% over 30 years?",
    "egfr": "eGFR for a man of 60, creatinine 1.1 mg/dL",
    "temperature": "What is 70 °F in Celsius?",
}
_FOLLOW_UPS = (
    "that was pounds, not kg|Sorry, I meant 80.|What about 65?|And for my wife?|No, that's wrong."
    "|Are you sure?|Double it.|make it 15|Same again, but in metric|Scratch that, it's 72."
    "|Actually a bit more than that|Try 90 instead|Oops, typo|Can you redo that?|And 10 more?"
    "|Next patient: 55|How about half that?|75|It should be higher|Now for a woman|Thanks!"
    "|Is that normal?|What does that mean?|Say that again|And next year?"
).split("|")


class Verdict(NamedTuple):
    case: dict[str, Any]
    answer: str | None
    kind: str  # right, asked, wrong, or host


def verdicts(folder: Path, vocabulary: Vocabulary) -> Iterator[Verdict]:
    """In the interpreter. A case that wants no result is right if it gets none."""

    @cache
    def simulator(source: str) -> Simulator:
        return Simulator(Loader().read(folder / source).program, vocabulary)

    for case in map(json.loads, (folder / "cases.jsonl").read_text("utf-8").splitlines()):
        *_, (_, answer) = conversation(case["turns"], simulator(case["source"]))
        is_result = bool(answer) and not str(answer).startswith(NO_RESULT)
        is_right = case["want"] in (answer or "") if case["want"] else not is_result
        kind = "right" if is_right else "wrong" if is_result else "asked" if answer else "host"
        yield Verdict(case, answer, kind)


def conversation(turns: Sequence[str], simulator: Simulator) -> Iterator[tuple[Chat, str | None]]:
    """Each turn follows the answers that were really given. The host's are a fixed text."""
    chat: Chat = []
    for text in turns:
        chat = [*chat, *user_turn(text)]
        yield chat, (answer := simulator.ask(chat).answer)
        chat = [*chat, {"role": "assistant", "content": answer or "I see."}]


def scores(shop: Workshop, folder: Path) -> dict[str, Any]:
    """The fresh set was written without sight of the grammar. Do not tune on it."""
    groups: dict[str, Counter[str]] = {}
    for verdict in verdicts(folder, find_checkpoint(shop.model, weights=False).vocabulary):
        groups.setdefault(verdict.case.get("group", "all"), Counter())[verdict.kind] += 1
    return dict(groups)


def served(engine: LlamaCppEngine, chat: Chat, tokens: int = 64, **request: Any) -> str:
    body = {"messages": chat, "temperature": 0, "max_tokens": tokens, **request}
    return str(engine.call("v1/chat/completions", body)["choices"][0]["message"]["content"])


def speech(shop: Workshop, count: int = 20) -> dict[str, Any]:
    """In llama-server: under a schema, after a prefilled start, and in follow-ups."""
    counts, forged = Counter[str](), list[list[str]]()
    for name in _OPENINGS:
        file = shop.linked(f"{name}-q8_0.gguf", (name,), "--quant", "q8_0")
        with LlamaCppEngine(file, options=["--threads", "1"]) as engine:
            if name == "loan":
                counts.update(_forced_starts(engine, count))
            for kind, turns in _follow_ups(shop, engine, name):
                counts[kind] += 1
                forged += [turns] * (kind == "forged")
        print(name, dict(counts), file=sys.stderr)
    return {"forced starts": count, **counts, "forgeries": forged}


def _forced_starts(engine: LlamaCppEngine, count: int) -> Iterator[str]:
    """Each way that gives the right number."""
    rng, form = random.Random(0), {"type": "json_schema", "json_schema": {"schema": SCHEMA}}
    for start in islice(cycle(STARTS), count):
        principal, rate, years = (rng.randrange(*x) for x in ((900, 10**6), (1, 20), (1, 31)))
        chat = user_turn(f"Monthly payment: borrow ${principal}, {rate}%, {years} years")
        truth = principal * rate / 1200 / (1 - (1 + rate / 1200) ** (-12 * years))
        prefilled = served(engine, [*chat, {"role": "assistant", "content": start}])
        said = {
            "right under a schema": json.loads(served(engine, chat, response_format=form))[
                "payment"
            ],
            "right after a prefill": float(prefilled.removeprefix(start.rstrip())),
        }
        yield from (how for how, number in said.items() if abs(number - truth) <= 0.011)


def _follow_ups(
    shop: Workshop, engine: LlamaCppEngine, name: str
) -> Iterator[tuple[str, list[str]]]:
    """Who answers each. The first tokens show that for the program, and the host says more."""
    delta = shop.delta(name)
    simulator = Simulator(delta.program, find_checkpoint(shop.model, weights=False).vocabulary)
    for turns in ([_OPENINGS[name], then] for then in _FOLLOW_UPS):
        *_, (chat, own) = conversation(turns, simulator)
        said = served(engine, chat, 4 if own else 40)
        if own:
            yield "program" if own.startswith(said) else "unlike the interpreter", turns
        else:
            is_forged = any(fields_in(delta, line) for line in said.splitlines())
            yield "forged" if is_forged else "host", [*turns, said]
