"""Fine-tune with peft's LoRA for a given time. Run as a command, so that its memory is its own."""

from __future__ import annotations

import random
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import torch
from peft import LoraConfig, get_peft_model

from bench.rival.jobs import Item, Job, job
from graftc.inplace.calibration import ordinary
from graftio.files import pretty_json
from graftio.inference.generation import Generator, divergence, load_model
from graftio.inference.prefix_tree import PrefixTree
from graftio.models.checkpoint import Checkpoint, find_checkpoint
from graftio.models.vocabulary import Tokens, Vocabulary, user_turn

RANK, BATCH = 16, 4
RATES = (3e-4, 1e-3, 3e-3)
_TUNING_SHARE = 30  # each rate is tried for this part of the time, which is not charged
_WARM_STEPS, _FIRST_LOOK, _LOOKED_AT = 5, 15.0, 40
T = TypeVar("T")


class Learner:
    """A step is a batch of the job, and one replayed text on which it must stay as the base is."""

    def __init__(self, checkpoint: Checkpoint, job: Job) -> None:
        torch.manual_seed(0)
        self.vocabulary, self.base = checkpoint.vocabulary, load_model(checkpoint.folder)
        texts = _replay(self.vocabulary)
        with torch.no_grad():
            self._before = dict(zip(texts, final_states(self.base, texts), strict=True))
        config = LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear")
        self.adapted: Any = get_peft_model(self.base, config)
        self._weights = [p for p in self.adapted.parameters() if p.requires_grad]
        self._optimiser = torch.optim.AdamW(self._weights, weight_decay=0, fused=True)
        self._items, self._texts, self.steps = _shuffled(job.train), _shuffled(texts), 0

    def train(self, rate: float, seconds: float, look: Callable[[float], bool]) -> float:
        """Stops early if `look` says so. The clock stands while it looks, at doubling times."""
        spent, next_look = 0.0, _FIRST_LOOK
        while spent < seconds:
            start = time.perf_counter()
            self._step(rate * min((self.steps + 1) / _WARM_STEPS, 1, 2 * (1 - spent / seconds)))
            spent += time.perf_counter() - start
            if next_look <= spent < 0.8 * seconds:
                next_look *= 2
                if look(spent):
                    break
        return spent

    def loss(self, items: Sequence[Item], replayed: Sequence[Tokens] = ()) -> torch.Tensor:
        answers = [self._answer(item) for item in items]
        prompts = [self.vocabulary.tokens(item.content) for item in items]
        shown = [p + a[:-1] for p, a in zip(prompts, answers, strict=True)]
        states = final_states(self.base, [*shown, *replayed])
        said = torch.cat([x[-len(a) :] for x, a in zip(states, answers, strict=False)])
        wanted = torch.tensor(sum(answers, ()), device=said.device)
        loss = torch.nn.functional.cross_entropy(self.base.lm_head(said), wanted)
        for text, now in zip(replayed, states[len(items) :], strict=True):
            both = (self.base.lm_head(x).log_softmax(-1) for x in (self._before[text], now))
            loss = loss + divergence(*both).mean()
        return loss

    def _answer(self, item: Item) -> Tokens:
        ending = () if isinstance(item.content, str) else (self.vocabulary.markers.end,)
        return self.vocabulary.encode(item.answer) + ending

    def _step(self, rate: float) -> None:
        self._optimiser.param_groups[0]["lr"] = rate
        self.loss(list(islice(self._items, BATCH)), [next(self._texts)]).backward()
        torch.nn.utils.clip_grad_norm_(self._weights, 1.0)
        self._optimiser.step()
        self._optimiser.zero_grad()
        self.steps += 1


def final_states(model: Any, texts: Sequence[Tokens]) -> list[torch.Tensor]:
    """With no padding, and with shared openings run once, as in our own descent."""
    tree, layers = PrefixTree(model, texts), range(len(model.model.layers))
    embedded = tree.embed()
    run = tree.run if torch.is_grad_enabled() else tree.keep
    states = model.model.norm(run(layers, range(len(embedded)), embedded))
    return [states[tree.paths[text]] for text in texts]


def _replay(vocabulary: Vocabulary) -> list[Tokens]:
    return [
        vocabulary.tokens(entry["text"])
        if "text" in entry
        else vocabulary.prompt(user_turn(entry["user"])) + vocabulary.encode(entry["assistant"])
        for entry in ordinary()
    ]


def _shuffled(items: Sequence[T]) -> Iterator[T]:
    rng = random.Random(0)
    while True:
        yield from rng.sample(items, len(items))


def tune(checkpoint: Checkpoint, job: Job, seconds: float) -> dict[str, float]:
    """Each rate's loss on the tuning split, after a short run."""
    losses = {}
    for rate in RATES:
        learner = Learner(checkpoint, job)
        learner.train(rate, seconds, lambda _: False)
        with torch.no_grad():
            losses[str(rate)] = float(f"{learner.loss(job.tuning):.4g}")
    return losses


def fine_tune(
    checkpoint: Checkpoint, job: Job, rate: float, seconds: float, output: Path
) -> dict[str, Any]:
    """Writes the adapter, and the model with it merged in."""
    learner, curve = Learner(checkpoint, job), []

    def look(spent: float) -> bool:
        generator = Generator(learner.base, learner.vocabulary)
        curve.append([round(spent, 1), job.error(generator, job.test[:_LOOKED_AT])])
        print(job.name, learner.steps, curve[-1], file=sys.stderr, flush=True)
        return not job.formula and job.error(generator, job.tuning) == 0

    spent = learner.train(rate, seconds, look)
    learner.adapted.save_pretrained(output / "adapter")
    learner.adapted.merge_and_unload().save_pretrained(output / "merged")
    learner.vocabulary.tokenizer.save_pretrained(output / "merged")
    return {"seconds": round(spent, 1), "steps": learner.steps, "curve": curve}


def main(model: str, name: str, seconds: str, output: str, panels: str = "") -> None:
    checkpoint, chosen = find_checkpoint(model), job(name, Path(panels) if panels else None)
    losses = tune(checkpoint, chosen, float(seconds) / _TUNING_SHARE)
    rate = float(min(losses, key=losses.__getitem__))
    record = fine_tune(checkpoint, chosen, rate, float(seconds), Path(output))
    Path(output, "training.json").write_text(pretty_json(record | {"rate": rate, "tuning": losses}))


if __name__ == "__main__":
    main(*sys.argv[1:])
