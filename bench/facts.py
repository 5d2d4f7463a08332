"""Teach facts with the real commands, and score them as overlays and baked."""

from __future__ import annotations

import json
import random
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from bench.people import ANSWERS, invented_facts
from bench.workshop import Workshop, command
from engraft import api
from engraft.corpora.corpus import Corpus, write_sentences
from engraft.corpora.facts import facts_from, record
from engraft.corpora.relations import plain
from engraft.corpora.wordings import TEST, TRAIN
from engraft.evaluation import Examiner, neutral_text, share
from graftcert.engines.engine import Engine
from graftcert.engines.llamacpp import LlamaCppEngine
from graftcert.engines.transformers import TransformersEngine
from graftcore.errors import Location
from graftcore.table import says

Edit = dict[str, str]
_LOCALITY_TOKENS = 3
_SCALE_MODEL, _SCALE_SCORED = "smollm2-135m", 100
_SCALE_OPTIONS = ("--max-epochs", 3, "--rate", 0.15, "--keep", 0)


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
    """Without the sentences that happen to hold an edit's own rephrasing."""
    corpus = write_sentences(facts_from([record(row, Location("facts")) for row in rows]))
    unseen = {row["subject"]: _wording(row) for row in rows if "rephrase_prompt" in row}
    return Corpus(
        tuple(
            s
            for s in corpus.sentences
            if s.split == TEST or unseen.get(s.fact.subject, "\0") not in plain(s.prompt)
        )
    )


def _wording(edit: Edit) -> str:
    """A rephrasing without the unrelated text that some have in front."""
    before, subject, after = edit["rephrase_prompt"].rpartition(edit["subject"])
    return plain(before.rpartition(". ")[2] + subject + after)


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


def invented(shop: Workshop, count: int) -> dict[str, Any]:
    overlay, cost = fitted(shop, "invented", corpus_of(invented_facts(count // len(ANSWERS))))
    return cost | api.evaluate(overlay, shop.model)


def counterfact(shop: Workshop, rows: Sequence[Edit]) -> dict[str, Any]:
    overlay, cost = fitted(shop, "counterfact", corpus_of(rows))
    host = api.open_host(shop.model)
    examiner = Examiner(host, overlay)
    own = {"efficacy": "prompt", "paraphrase": "rephrase_prompt"}
    scores = {name: _own_prompts(examiner, rows, column) for name, column in own.items()}
    return cost | scores | {"locality": _locality(examiner, rows)} | api.evaluate(overlay, host)


def _own_prompts(examiner: Examiner, rows: Sequence[Edit], column: str) -> dict[str, Any]:
    def likelihood(row: Edit, answer: str) -> float:
        return examiner.likelihood(row[column], row[answer])[0]

    return {
        "by_rank": share(likelihood(r, "target_new") > likelihood(r, "ground_truth") for r in rows),
        "exact": exact_share(examiner, [(row[column], row["target_new"]) for row in rows]),
    }


def exact_share(examiner: Examiner, asked: Sequence[tuple[Any, str]]) -> dict[str, Any]:
    return share(map(says, examiner.exact_answers(asked), (answer for _, answer in asked)))


def _locality(examiner: Examiner, rows: Sequence[Edit]) -> dict[str, Any]:
    prompts = [row["locality_prompt"] for row in rows]
    before, after = (
        examiner.answers(prompts, _LOCALITY_TOKENS, taught) for taught in (False, True)
    )
    changed = [prompt for prompt, a, b in zip(prompts, before, after, strict=True) if a != b]
    return share(a == b for a, b in zip(before, after, strict=True)) | {"changed": changed}


def baked(shop: Workshop, rows: Sequence[Edit]) -> dict[str, Any]:
    """Both overlays and a compiled program in one model."""
    people = invented_facts(len(rows) // len(ANSWERS))
    overlays = {
        n: fitted(shop, n, corpus_of(r))[0]
        for n, r in (("invented", people), ("counterfact", rows))
    }
    for name in overlays:
        command(
            "engraft", "bake", shop.folder / f"{name}.overlay", "-o", shop.folder / f"{name}.gdelta"
        )
    names = (*overlays, "hello")
    folder = shop.linked("facts", names)
    vocabulary = api.open_host(shop.model).files.vocabulary

    def scored(engine: Engine) -> dict[str, Any]:
        results = {}
        for name, overlay in overlays.items():
            by_room: dict[int, list[Any]] = {}
            for sentence in overlay.corpus.split(TEST):
                room = 1 + len(vocabulary.encode(f" {sentence.fact.answer}"))
                by_room.setdefault(room, []).append(sentence)
            results[name] = share(
                says(text, sentence.fact.answer)
                for room, some in by_room.items()
                for ordered in [sorted(some, key=lambda s: s.family)]  # so that openings are cached
                for sentence, text in zip(
                    ordered, engine.answer([s.content for s in ordered], room), strict=True
                )
            )
        return results

    size = json.loads((folder / "graft/link.json").read_text("utf-8"))["size"]
    results = {"size": size, "transformers": scored(TransformersEngine(folder))}
    with LlamaCppEngine(shop.linked("facts.gguf", names, "--quant", "q8_0")) as engine:
        return results | {"llama.cpp q8_0": scored(engine)}


def scale(shop: Workshop, path: Path | None, count: int) -> dict[str, Any]:
    """On the small model, with a short descent on a third of the training sentences."""
    small, results = Workshop(_SCALE_MODEL, shop.folder), {}
    for size in (count, 10 * count):
        rows = edits(path, size)
        every = enumerate(corpus_of(rows).sentences)
        third = Corpus(tuple(s for number, s in every if s.split != TRAIN or number % 3 == 0))
        overlay, cost = fitted(small, f"scale-{size}", third, *_SCALE_OPTIONS)
        examiner = Examiner(api.open_host(small.model), overlay)
        scored = random.Random(0).sample(rows, min(size, _SCALE_SCORED))
        sentences = overlay.corpus.about(row["subject"] for row in scored).split(TEST)
        results[str(size)] = cost | {
            "exact": exact_share(examiner, [(s.content, s.fact.answer) for s in sentences]),
            "locality": _locality(examiner, rows),
            "neutral_text": neutral_text(examiner),
        }
    return results
