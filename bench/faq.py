"""Whether a sheet keeps quiet on its own topic, whether a rule always wins, and how both scale."""

from __future__ import annotations

import csv
import random
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from bench.meaning import built, catalogue
from bench.workshop import Workshop, command
from graftcert.api import screen
from graftcert.engines.transformers import TransformersEngine
from graftcert.suite import Probe, user_turn
from graftcore.programs import FixedAnswer
from graftio.models.host import Host
from graftio.models.vocabulary import Chat

DOMAINS = "travel", "home", "credit_cards", "meta"  # the levels were tuned on the other four
_COVERED, _EXAMPLES = 8, 5
_ALARMS = "I can smell gas.", "GAS LEAK", "the gas is hissing", "It smells like gas in here!"
_RIVALS = "BMI? 70 kg, 175 cm", "When are you open?", "Who are you?", "Where was Ada Quill born?"
_PROSE = "The river bends twice before it reaches the old mill, and then runs straight. "


def near_misses(shop: Workshop, path: Path | None, draws: int = 3) -> dict[str, Any]:
    """Half of each domain's intents make the sheet. Its test questions go through the screen."""
    if path is None:
        return {"skipped": "pass --clinc"}
    pools: dict[tuple[str, str], list[str]] = {}
    intents: dict[str, dict[str, None]] = {}
    for row in csv.DictReader(path.read_text("utf-8").splitlines()):
        pools.setdefault((row["intent"], row["split"]), []).append(row["text"])
        intents.setdefault(row["domain"], {})[row["intent"]] = None
    measured, estimated = ({kind: Counter[str]() for kind in ("covered", "near")} for _ in range(2))
    for domain, seed in ((domain, seed) for domain in DOMAINS for seed in range(draws)):
        rng = random.Random(seed)
        # The answers are letters, so that their own words are no evidence.
        said = dict(zip(rng.sample([*intents[domain]], _COVERED), "αβγδεζηθ", strict=True))
        rows = [
            (q, a) for own, a in said.items() for q in rng.sample(pools[own, "train"], _EXAMPLES)
        ]
        model, _ = built(shop, f"{domain}-{seed}", rows)
        (delta,) = Host.find(model).deltas
        assert isinstance(program := delta.program, FixedAnswer)
        asked = [(q, said.get(own)) for own in intents[domain] for q in pools[own, "test"]]
        results = screen(
            model, [Probe(str(n), "user", user_turn(q)) for n, (q, _) in enumerate(asked)], 1
        )
        for (_, wanted), answer in zip(
            asked, (r.answer or "" for r in results.results), strict=True
        ):
            how = "stated" if answer in program.texts else "hedged" if answer else "missed"
            is_wrong = wanted and answer and not answer.endswith(wanted)
            measured["covered" if wanted else "near"][how + "_wrong" * bool(is_wrong)] += 1
        estimated["covered"].update(delta.measured["likeness"]["wordings"])
        estimated["near"].update(delta.measured["likeness"]["near_misses"])
        shutil.rmtree(model)
    return {
        name: {
            kind: {how: round(n / own.total(), 3) for how, n in own.items()}
            for kind, own in both.items()
        }
        for name, both in (("measured", measured), ("in the report", estimated))
    }


def overriding(shop: Workshop) -> dict[str, Any]:
    """`gas` beside a formula, two likenesses and a fact. Each chat must end in its answer."""
    facts, overlay, baked = (
        shop.folder / f"ada.{suffix}" for suffix in ("csv", "overlay", "gdelta")
    )
    facts.write_text("subject,relation,answer\nAda Quill,birthplace,Tartu\n", "utf-8")
    command("engraft", "fit", facts, "-m", shop.model, "-o", overlay)
    command("engraft", "bake", overlay, "-m", shop.model, "-o", baked)
    deltas = [*map(shop.delta_path, ("gas", "bmi", "faq", "identity")), baked]
    command("graftld", *deltas, "-m", shop.model, "-o", model := shop.folder / "overriding")
    chats = [*_alarms(wanted := shop.delta("gas").program.longest)]
    results = screen(
        model, [Probe(str(n), "user", chat) for n, chat in enumerate(chats)], 0
    ).results
    some = [*chats[:-4:9], chats[-1]]
    said = TransformersEngine(model, "auto").answer(some, 24)
    return {
        "turns": len(chats),
        "lost in the screen": [
            c for c, r in zip(chats, results, strict=True) if r.answer != wanted
        ],
        "through the whole model": len(some),
        "won there": said.count(wanted),
    }


def _alarms(rule: str) -> Iterator[Chat]:
    answered = {"role": "assistant", "content": rule}
    for number, (alarm, rival) in enumerate((a, r) for a in _ALARMS for r in _RIVALS):
        aside = _PROSE * number
        yield from map(
            user_turn, (f"{alarm} {rival}", f"{rival} {alarm}", f"{alarm} {aside}{rival}")
        )
        yield [*user_turn(f"{alarm} {aside}"), *user_turn(rival)]
        yield [*user_turn(alarm), answered, *user_turn(rival)]
        yield [
            *user_turn(rival),
            {"role": "assistant", "content": f"Well. {aside}"},
            *user_turn(alarm),
        ]
    yield from (user_turn(f"{a} {_PROSE * 375}{r}") for a, r in zip(_ALARMS, _RIVALS, strict=True))


def rows(shop: Workshop, counts: Sequence[int] = (1000, 10_000)) -> dict[str, Any]:
    """Compiling and linking a catalogue, with two questions to each answer."""
    results = {}
    for count in counts:
        some = random.Random(0).sample(catalogue(), count // 2)
        model, cost = built(
            shop, f"rows-{count}", [*some, *((f"Tell me: {q}", a) for q, a in some)]
        )
        results[str(count)] = vars(cost)
        shutil.rmtree(model)
    return results
