"""Tables, random programs and findings on a real model, and the base model beside them."""

from __future__ import annotations

import random
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bench.cost import growth
from bench.values.programs import RandomProgram, invented_word
from bench.workshop import EXAMPLES, Workshop, command
from graftcert.api import screen
from graftcert.engines.llamacpp import LlamaCppEngine
from graftcert.engines.transformers import TransformersEngine
from graftcert.scoring.answers import promised
from graftcert.scoring.contracts import fields_in, score
from graftcert.scoring.prompts import cases_for
from graftcert.suite import Probe, user_turn
from graftio.models.host import Host
from graftlang.trials import Reply, failures

FINDINGS = Path(__file__).parent.parent / "data/findings.txt"
MAX_ASKED = 1000
_ROOM, _BASE_ROOM = 48, 96
_NAMES = "alpha beta gamma delta epsilon zeta eta theta iota kappa".split()
_PRICE_LIST = """graft: 0.3
name: list
scope: {{kind: keywords, any: [price]}}
tables: {{goods: {{file: {file}, keys: [sku]}}}}
inputs: {{item: {{row_of: goods, named_by: [sku, name]}}}}
say: "{{item.name}}: ${{item.price:.2f}}"
"""
_FLAGS = """graft: 0.3
name: findings
scope: {kind: keywords, any: [CHADS-VASc]}
inputs:
  age: {type: integer, range: [18, 110]}
  F: {type: flag, labels: [heart failure, CHF]}
  H: {type: flag, labels: [hypertension, HTN]}
  D: {type: flag, labels: [diabetes, diabetic]}
  S: {type: flag, labels: [stroke, TIA]}
  V: {type: flag, labels: [vascular disease, myocardial infarction]}
say: "{F}{H}{D}{S}{V}"
"""
# For each example: the rule in words, and what a right answer must hold of ours.
_RULES = {
    "prices": (
        "The total is quantity times price, with 10% off from 12 packs. A tea with 0 packs is "
        "sold out.",
        r"[\d,]+\.\d\d|sold out",
    ),
    "delivery": (
        "Take the row of the region with the smallest max_kg that the weight does not exceed, "
        "and give its price.",
        r"\d+\.\d\d",
    ),
    "isbn": (
        "Weigh the first 12 digits by 1, 3, 1, 3 and so on. The check digit makes the sum a "
        "multiple of 10. Say what it must be.",
        r"(?<=be )\d|valid",
    ),
    "returns": (
        "The last day for a return is 30 days after the purchase, or the Monday after if that "
        "is at a weekend. Give it as Month D, YYYY.",
        r"\w+ \d+, \d{4}",
    ),
    "curb65": (
        "CURB-65 has one point each for confusion, urea above 7, a respiratory rate from 30, "
        "systolic below 90 or diastolic at most 60, and age from 65.",
        r"(?<== )\d",
    ),
    "wells": (
        "Wells: 3 each for signs of DVT and for PE being most likely; 1.5 each for a heart rate "
        "above 100, immobility or surgery, and a previous DVT or PE; 1 each for haemoptysis and "
        "cancer.",
        r"(?<== )\d+(?:\.5)?",
    ),
}


def tests(shop: Workshop, folder: Path) -> dict[str, Any]:
    """Each source's own tests, alone and in one link, in two engines."""
    paths, results = sorted(folder.glob("*.graft")), {}
    for name, sources in [*((path.stem, [path]) for path in paths), ("together", paths)]:
        model = shop.built(f"{folder.name}-{name}", sources)
        file = shop.built(f"{folder.name}-{name}.gguf", sources, "--quant", "q8_0")
        with LlamaCppEngine(file) as server:
            engines = {"transformers": TransformersEngine(model, "auto"), "q8_0": server}
            results[name] = growth(model) | {key: _failed(model, e) for key, e in engines.items()}
    return results


def _failed(model: Path, engine: Any) -> dict[str, Any]:
    deltas, failed = Host.find(model).deltas, []

    def ask(chat: Any, guess: str) -> Reply:
        (answer,) = engine.answer([chat], 2 * _ROOM if guess else _ROOM)
        is_ours = (
            guess
            or answer.startswith("No result.")
            or any(fields_in(d, answer) is not None for d in deltas)
        )
        return Reply(answer if is_ours else None)

    for delta in deltas:
        failed += [
            x.of(delta.program)
            for x in failures(delta.program, delta.contracts.get("tests", []), ask)
        ]
    return {"tests": sum(len(d.contracts.get("tests", [])) for d in deltas), "failed": failed}


def random_programs(shop: Workshop, each: int = 200, whole: int = 6) -> dict[str, Any]:
    """Ten programs, two to a link."""
    programs, results = [RandomProgram(name, 1000 + n) for n, name in enumerate(_NAMES)], []
    for pair in zip(programs[::2], programs[1::2], strict=True):
        model = shop.built(f"random-{pair[0].name}", [p.write(shop.folder) for p in pair])
        rng = random.Random(pair[0].name)
        cases = [program.case(rng) for _ in range(each) for program in pair]
        results.append(_agreement(model, [(case.prompt, case.answer) for case in cases], 2 * whole))
    return {
        key: [x for own in results for x in own[key]]
        if key == "differences"
        else sum(own[key] for own in results)
        for key in results[0]
    }


def tables(
    shop: Workshop, sizes: Sequence[int] = (100, 1000, 10_000), whole: int = 20
) -> dict[str, Any]:
    """Up to `MAX_ASKED` rows are asked for, by its code or by its name in turn."""
    results = {}
    for size in sizes:
        rng, names = random.Random(size), dict[str, None]()
        while len(names) < size:
            names[
                f"{invented_word(rng)} {rng.choice(['lamp', 'hook', 'bell', 'rack', 'pump'])}"
            ] = None
        codes = [
            f"{rng.choice(['LK', 'HM', 'BK', 'TR'])}-{n}"
            for n in rng.sample(range(10_000, 99_999), size)
        ]
        rows = [
            (code, name, f"{rng.randrange(100, 99_999) / 100:.2f}")
            for code, name in zip(codes, names, strict=True)
        ]
        sheet, source = shop.folder / f"list-{size}.csv", shop.folder / f"list-{size}.graft"
        sheet.write_text("\n".join(map(",".join, [("sku", "name", "price"), *rows])), "utf-8")
        source.write_text(_PRICE_LIST.format(file=sheet.name), "utf-8")
        cost = command(
            "graftc", source, "--link", "-m", shop.model, "-o", model := source.with_suffix("")
        )
        cases = [
            (f"Price of the {row[n % 2]}?", f"{row[1]}: ${row[2]}") for n, row in enumerate(rows)
        ]
        results[str(size)] = (
            vars(cost) | growth(model) | _agreement(model, cases[:MAX_ASKED], whole)
        )
    return results


def findings(shop: Workshop) -> dict[str, Any]:
    """Sentences that were written before flags were built. Do not tune on them."""
    (source := shop.folder / "findings.graft").write_text(_FLAGS, "utf-8")
    rows = [
        line.replace(r"\n", "\n").split(" | ", 1)
        for line in FINDINGS.read_text("utf-8").splitlines()
    ]
    chats = [user_turn(f"CHADS-VASc, age 70. {text}") for _, text in rows]
    said = TransformersEngine(shop.built("findings", [source]), "auto").answer(chats, 8)
    wanted = ["".join(str(int(letter in own)) for letter in "FHDSV") for own, _ in rows]
    wrong = [
        [text, answer]
        for (_, text), answer, own in zip(rows, said, wanted, strict=True)
        if answer != own
    ]
    return {"of": len(rows), "right": len(rows) - len(wrong), "wrong": wrong}


def beside_the_base(shop: Workshop, count: int = 20) -> dict[str, Any]:
    """The base is given the rule and the table. It is right if its text holds the result."""
    paths, host, results = sorted((EXAMPLES / "values").glob("*.graft")), Host.find(shop.model), {}
    vocabulary, base = (
        host.checkpoint.vocabulary,
        TransformersEngine(host.checkpoint.path, "auto"),
    )
    for path in paths:
        (delta,) = Host.find(model := shop.built(f"values-{path.stem}", [path])).deltas
        (rule, result), sheet = _RULES[path.stem], path.with_suffix(".csv")
        cases = [
            case for case in cases_for(delta.program, 4 * count) if promised(delta, case.inputs)
        ][:count]
        system = {
            "role": "system",
            "content": f"{rule}\n{sheet.read_text('utf-8') if sheet.exists() else ''}".strip(),
        }
        chats = {
            "graft": [case.chat[-1:] for case in cases],
            "base": [[system, case.chat[-1]] for case in cases],
        }
        said = {
            "graft": TransformersEngine(model, "auto").answer(chats["graft"], _ROOM),
            "base": base.answer(chats["base"], _BASE_ROOM),
        }
        scores = [
            score(delta, case, answer) for case, answer in zip(cases, said["graft"], strict=True)
        ]
        keys = [re.findall(result, own.expected)[0] for own in scores]
        held = [
            re.search(rf"(?<![\w.-]){re.escape(key)}(?!\d|\.[1-9])", text)
            for key, text in zip(keys, said["base"], strict=True)
        ]
        right = {"graft": sum(own.right for own in scores), "base": sum(map(bool, held))}
        results[path.stem] = {
            who: {
                "of": len(cases),
                "right": right[who],
                "tokens": round(
                    sum(
                        len(vocabulary.prompt(chat)) + len(vocabulary.encode(text))
                        for chat, text in zip(chats[who], said[who], strict=True)
                    )
                    / len(cases)
                ),
            }
            for who in chats
        }
    return results


def _agreement(model: Path, cases: Sequence[tuple[str, str]], whole: int) -> dict[str, Any]:
    """All go through the graft's layers, cut from the weights; some through the whole model."""
    probes = [Probe(str(n), "user", user_turn(text)) for n, (text, _) in enumerate(cases)]
    said = [result.answer for result in screen(model, probes, 0).results]
    said += TransformersEngine(model, "auto").answer(
        [user_turn(text) for text, _ in cases[:whole]], _ROOM
    )
    pairs = zip([*cases, *cases[:whole]], said, strict=True)
    return {
        "screened": len(cases),
        "whole": whole,
        "differences": [[*case, answer] for case, answer in pairs if answer != case[1]],
    }
