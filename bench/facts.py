"""Teach facts with the real commands, and score the baked model as it loads by default."""

from __future__ import annotations

import csv
import json
import random
from collections.abc import Sequence
from dataclasses import asdict
from operator import eq
from pathlib import Path
from typing import Any

from bench.cost import growth
from bench.people import ANSWERS, invented_facts
from bench.workshop import Workshop, command
from engraft import api
from engraft.corpora.corpus import Corpus, content_of, other_questions, write_sentences
from engraft.corpora.facts import facts_from, record
from engraft.corpora.wordings import TEST
from engraft.evaluation import Examiner, share, two_facts
from graftcert.engines.engine import Engine
from graftcert.engines.llamacpp import LlamaCppEngine
from graftcert.engines.transformers import TransformersEngine
from graftcore.errors import Location
from graftcore.table import says
from graftio.models.host import Host
from graftio.models.vocabulary import Chat, user_turn

Edit = dict[str, str]
Asked = Sequence[tuple[Chat | str, str]]
_OTHERS, _OTHER_TOKENS = 80, 6
_SCALE_SCORED = 100
_USES = Path(__file__).parent / "data/facts"


def edits(path: Path | None, count: int) -> list[Edit]:
    """CounterFact's first edits, or without its file, invented ones of the same form."""
    if path:
        return list(json.loads(path.read_text("utf-8"))[:count])
    return [
        {
            "subject": fact["subject"],
            "prompt": f"{fact['subject']} was born in",
            "target_new": fact["answer"],
            "ground_truth": "London",
            "rephrase_prompt": f"It was late. {fact['subject']} hails from",
            "locality_prompt": f"{fact['subject'].split()[0]} Smith was born in",
        }
        for fact in invented_facts(count, seed=2)[:: len(ANSWERS)]
    ]


def corpus_of(rows: Sequence[Edit]) -> Corpus:
    return write_sentences(facts_from([record(row, Location("facts")) for row in rows]))


def fitted(
    shop: Workshop, name: str, corpus: Corpus, *options: object
) -> tuple[api.Overlay, dict[str, Any]]:
    path, costs = shop.folder / f"{name}.overlay", shop.folder / f"{name}.cost.json"
    if not (path.exists() and costs.exists()):
        corpus.write(source := shop.folder / f"{name}.jsonl")
        cost = command("engraft", "fit", source, "--model", shop.model, "-o", path, *options)
        costs.write_text(json.dumps(asdict(cost)), "utf-8")
    overlay, spent = api.read_overlay(path), json.loads(costs.read_text("utf-8"))
    facts, epochs = len(overlay.corpus.facts), [e.measured["epochs"] for e in overlay.entries]
    return overlay, {
        "seconds_per_fact": round(spent["seconds"] / facts, 2),
        "peak_gib": spent["peak_gib"],
        "kb_per_fact": round(path.stat().st_size / facts / 1000, 1),
        "mean_epochs": round(sum(epochs) / len(epochs), 2),
    }


class Baked:
    def __init__(self, shop: Workshop, name: str, rows: Sequence[Edit]) -> None:
        self._shop, self._name = shop, name
        self.overlay, cost = fitted(shop, name, corpus_of(rows))
        command(
            "engraft", "bake", shop.folder / f"{name}.overlay", "-o", shop.folder / f"{name}.gdelta"
        )
        folder = shop.linked(name, (name,))
        self.figures = cost | {"size": growth(folder)}
        self._engine, self._base = (
            TransformersEngine(folder, "auto"),
            Host.find(shop.model).checkpoint,
        )

    def exact(self, asked: Asked, engine: Engine | None = None) -> dict[str, Any]:
        by_room: dict[tuple[int, bool], list[tuple[Chat | str, str]]] = {}
        for content, answer in asked:
            room = 1 + len(self._base.vocabulary.encode(f" {answer}"))
            by_room.setdefault((room, isinstance(content, str)), []).append((content, answer))
        results = [
            (
                says(text, answer),
                content if isinstance(content, str) else content[-1]["content"],
                text,
            )
            for (room, _), some in by_room.items()
            for (content, answer), text in zip(
                some, (engine or self._engine).answer([c for c, _ in some], room), strict=True
            )
        ]
        return share(right for right, *_ in results) | {
            "misses": [miss for right, *miss in results if not right]
        }

    def test_split(self, subjects: Sequence[str] = (), apart: Sequence[str] = ()) -> Asked:
        corpus = self.overlay.corpus.about(subjects or self.overlay.corpus.subjects)
        return [(s.content, s.fact.answer) for s in corpus.split(TEST) if s.prompt not in apart]

    def unchanged(self, contents: Sequence[Chat | str]) -> dict[str, Any]:
        """Rounding alone changes some answers, so the base in two types is compared as well."""
        base, ours = (
            [
                TransformersEngine(folder, dtype).answer(contents, _OTHER_TOKENS)
                for dtype in ("auto", "float32")
            ]
            for folder in (self._base.path, self._shop.folder / self._name)
        )
        table, tokens = self.overlay.table, self._base.vocabulary.tokens
        return share(map(eq, base[0], ours[0])) | {
            "in float32": sum(map(eq, base[1], ours[1])),
            "the base in float32 and as loaded": sum(map(eq, *base)),
            "read no row": sum(max(table.lookup(tokens(content))) < 0 for content in contents),
        }

    def others(self) -> dict[str, Any]:
        return self.unchanged(
            [content_of(*aside) for _, *aside in other_questions(self.overlay.corpus, _OTHERS)]
        )

    def replies(self, talks: Sequence[Sequence[str]], tokens: int) -> list[str]:
        """To the last turn of each. Earlier turns get the model's own answers."""
        chats: list[Chat] = [[] for _ in talks]
        for turn in range(max(map(len, talks))):
            chats = [
                [*chat, *user_turn(talk[turn])] for chat, talk in zip(chats, talks, strict=True)
            ]
            said = self._engine.answer(chats, tokens)
            chats = [
                [*c, {"role": "assistant", "content": x}] for c, x in zip(chats, said, strict=True)
            ]
        return said

    def in_llama_cpp(self, asked: Asked) -> dict[str, Any]:
        file = self._shop.linked(f"{self._name}.gguf", (self._name,), "--quant", "q8_0")
        with LlamaCppEngine(file) as engine:
            return self.exact(asked, engine)


def invented(shop: Workshop, count: int, people: int = 0) -> dict[str, Any]:
    """With `people`, only so many are asked about."""
    baked = Baked(shop, "invented", invented_facts(count // len(ANSWERS)))
    asked = baked.test_split(baked.overlay.corpus.subjects[:people])
    examiner = Examiner(api.open_host(shop.model), baked.overlay)
    return baked.figures | {
        "exact": baked.exact(asked),
        "other questions": baked.others(),
        "two facts": two_facts(examiner, baked.overlay.corpus.split(TEST)),
        "llama.cpp q8_0": baked.in_llama_cpp(asked[:50]),
    }


def uses(shop: Workshop) -> dict[str, Any]:
    """Facts and questions that were written without sight of the gates. Do not tune on them."""
    with (_USES / "facts.csv").open(encoding="utf-8") as stream:
        baked = Baked(shop, "uses", [*csv.DictReader(stream)])
    kinds: dict[str, list[dict[str, Any]]] = {}
    for case in map(json.loads, (_USES / "questions.jsonl").read_text("utf-8").splitlines()):
        kinds.setdefault(case["kind"], []).append(case)
    near, results = kinds.pop("near"), dict(baked.figures)
    for kind, cases in kinds.items():
        said = zip(cases, baked.replies([case["turns"] for case in cases], 20), strict=True)
        results[kind] = share(all(x.lower() in text.lower() for x in c["want"]) for c, text in said)
    said = zip(near, baked.replies([case["turns"] for case in near], _OTHER_TOKENS), strict=True)
    leaks = [[*c["turns"], text] for c, text in said if c["never"].lower() in text.lower()]
    return results | {"near": len(near), "near with the taught answer": leaks}


def counterfact(shop: Workshop, rows: Sequence[Edit], scored: int = 0) -> dict[str, Any]:
    """With `scored`, only so many edits' test sentences are asked."""
    baked, own = Baked(shop, "counterfact", rows), [row["rephrase_prompt"] for row in rows]
    return baked.figures | {
        "exact": baked.exact(baked.test_split([row["subject"] for row in rows[:scored]], own)),
        "own rephrasings": baked.exact(
            [(row["rephrase_prompt"], row["target_new"]) for row in rows]
        ),
        "other questions": baked.others(),
    }


def zsre(shop: Workshop, path: Path | None) -> dict[str, Any]:
    """The file's second half, asked in a chat. Settings were chosen on the first."""
    if not path:
        return {"skipped": "pass --zsre"}
    rows = json.loads(path.read_text("utf-8"))
    baked = Baked(shop, "zsre", rows := rows[len(rows) // 2 :])
    return baked.figures | {
        "rephrasings": baked.exact([(user_turn(row["rephrase"]), row["alt"]) for row in rows]),
        "lower case": baked.exact([(user_turn(row["src"].lower()), row["alt"]) for row in rows]),
        "other questions": baked.others(),
    }


def scale(shop: Workshop, path: Path | None, count: int) -> dict[str, Any]:
    """The same edits are asked about, taught alone and among ten times as many."""
    results, small = {}, Workshop("smollm2-135m", shop.folder)
    for size in (count, 10 * count):
        rows = edits(path, size)
        baked = Baked(small, f"scale-{size}", rows)
        asked = baked.test_split(
            [row["subject"] for row in rows[:count]], [row["rephrase_prompt"] for row in rows]
        )
        sample = random.Random(0).sample(sorted(asked, key=str), min(len(asked), 2 * _SCALE_SCORED))
        results[str(size)] = baked.figures | {"exact": baked.exact(sample)}
    return results
