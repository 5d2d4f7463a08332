"""Run a saved checkpoint with stock transformers."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import torch

from graftcert.engine import Comparison
from graftcert.suite import Probe
from graftcore.checkpoint import Checkpoint
from graftcore.cli import progress
from graftcore.errors import GraftError, first_line
from graftcore.vocabulary import Chat

_BATCH_TOKENS = 6144
_OPENING = 12
_KL_POSITIONS = 64  # at a time, in float64
_WORST = 1e30  # stands for a KL that is not a number, which JSON cannot hold


def pick_device(name: str) -> torch.device:
    try:
        device = torch.device(
            "cuda" if name == "auto" and torch.cuda.is_available() else name.replace("auto", "cpu")
        )
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise GraftError(
            f"cannot use the device `{name}`: {first_line(error)}", fix="pass --device cpu"
        ) from error
    return device


class TransformersEngine:
    positions = "every token of the prompt and of the base model's answer"

    def __init__(self, folder: Path, dtype: str = "float32", device: str = "auto") -> None:
        from transformers import AutoModelForCausalLM, GenerationConfig
        from transformers.utils import logging

        logging.disable_progress_bar()
        self.vocabulary = Checkpoint(folder, str(folder)).vocabulary
        self.device = pick_device(device)
        model: Any = AutoModelForCausalLM.from_pretrained(
            folder, dtype=dtype, use_safetensors=True, trust_remote_code=False
        )
        self.model = model.to(self.device)
        self._stops = list(self.vocabulary.stop_tokens)
        # Greedy means greedy: the model's own sampling settings and penalties are left out.
        self.model.generation_config = GenerationConfig(
            eos_token_id=self._stops, pad_token_id=self._stops[0]
        )

    def answer(self, chats: Sequence[Chat], tokens: int) -> list[str]:
        return self._generate([self.vocabulary.prompt(chat) for chat in chats], tokens)

    @torch.inference_mode()
    def compare(
        self, base: Self, probes: Sequence[tuple[Probe, int]], tokens: int
    ) -> list[Comparison]:
        """The base answers; the linked model is then shown the same prompt and answer.

        Its greedy answer is the same exactly when it agrees at every token of that answer.
        """
        prompts = [self._tokens(probe.content) for probe, _ in probes]
        results: dict[int, Comparison] = {}
        for batch in progress(list(_batches(prompts, tokens)), "probing"):
            ids, mask = self._padded([prompts[index] for index in batch])
            width = ids.shape[1]
            ids, mask, theirs = base._decode(ids, mask, tokens)
            ours = self._forward(ids[:, :-1], mask[:, :-1]).last_hidden_state
            for row, index in enumerate(batch):
                (probe, skipped), prompt = probes[index], prompts[index]
                said = self._until_stop(ids[row, width:].tolist(), keep_stop=True)
                start = 0
                if skipped and not isinstance(probe.content, str):
                    start = self.vocabulary.turn_start(probe.content, skipped)
                span = slice(width - len(prompt) + start, width + len(said) - 1)
                kl, lead, agrees = self._divergence(base, theirs[row, span], ours[row, span])
                base_answer = self._text(said)
                changed = not all(agrees[-len(said) :])
                answer = self._generate([prompt], tokens)[0] if changed else base_answer
                last = -len(said)
                results[index] = Comparison(
                    kl[last],
                    max(kl),
                    len(kl),
                    lead[last],
                    not agrees[last],
                    changed,
                    base_answer,
                    answer,
                )
        return [results[index] for index in range(len(probes))]

    def _divergence(
        self, base: Self, theirs: torch.Tensor, ours: torch.Tensor
    ) -> tuple[list[float], list[float], list[bool]]:
        kl, lead, agrees = [], [], []
        for a, b in zip(theirs.split(_KL_POSITIONS), ours.split(_KL_POSITIONS), strict=True):
            p = base.model.lm_head(a).cpu().double().log_softmax(-1)
            q = self.model.lm_head(b).cpu().double().log_softmax(-1)
            kl += (p.exp() * (p - q)).sum(-1).nan_to_num(_WORST, _WORST).clamp(0, _WORST).tolist()
            lead += p.topk(2).values.diff().neg()[:, 0].tolist()
            agrees += (p.argmax(-1) == q.argmax(-1)).tolist()
        return kl, lead, agrees

    def _decode(
        self, ids: torch.Tensor, mask: torch.Tensor, tokens: int
    ) -> tuple[torch.Tensor, ...]:
        """Greedy decoding that keeps the last hidden state of every position."""
        width, stops = ids.shape[1], torch.tensor(self._stops, device=self.device)
        states, cache, new = [], None, ids
        for _ in range(tokens):
            output = self._forward(new, mask, cache)
            states.append(output.last_hidden_state)
            cache, new = output.cache, self.model.lm_head(states[-1][:, -1:]).argmax(-1)
            ids, mask = torch.cat([ids, new], 1), torch.cat([mask, torch.ones_like(new)], 1)
            if torch.isin(ids[:, width:], stops).any(dim=1).all():
                break
        return ids, mask, torch.cat(states, 1)

    def _forward(self, ids: torch.Tensor, mask: torch.Tensor, cache: Any = None) -> Any:
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        return self.model.model(
            ids, attention_mask=mask, position_ids=positions, cache=cache, use_cache=True
        )

    @torch.inference_mode()
    def _generate(self, prompts: Sequence[Sequence[int]], tokens: int) -> list[str]:
        answers: dict[int, str] = {}
        for batch in progress(list(_batches(prompts, min(tokens, 16))), "generating"):
            some = [tuple(prompts[index]) for index in batch]
            shared, cache = os.path.commonprefix([prompt[:-1] for prompt in some]), None
            if getattr(self.model.config, "sliding_window", None):  # padding would use it up
                shared = ()
            ids, mask = self._padded([prompt[len(shared) :] for prompt in some])
            if shared:  # most prompts open alike, so that part is run once
                start, ones = self._padded([shared])
                cache = self._forward(start, ones).cache
                cache.batch_repeat_interleave(len(some))
                ids, mask = (
                    torch.cat([a.expand(len(some), -1), b], 1)
                    for a, b in ((start, ids), (ones, mask))
                )
            rows = self.model.generate(
                ids,
                attention_mask=mask,
                cache=cache,
                max_new_tokens=tokens,
                do_sample=False,
            )
            answers |= {
                i: self._text(row[ids.shape[1] :].tolist())
                for i, row in zip(batch, rows, strict=True)
            }
        return [answers[index] for index in range(len(prompts))]

    def _tokens(self, content: Chat | str) -> Sequence[int]:
        if isinstance(content, str):
            return self.vocabulary.tokenizer(content, verbose=False)["input_ids"] or self._stops[:1]
        return self.vocabulary.prompt(content)

    def _padded(self, prompts: Sequence[Sequence[int]]) -> tuple[torch.Tensor, torch.Tensor]:
        width = max(map(len, prompts))
        ids = [[self._stops[0]] * (width - len(prompt)) + list(prompt) for prompt in prompts]
        mask = [[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts]
        return torch.tensor(ids, device=self.device), torch.tensor(mask, device=self.device)

    def _until_stop(self, tokens: list[int], keep_stop: bool = False) -> list[int]:
        stop = next(
            (index for index, token in enumerate(tokens) if token in self._stops), len(tokens)
        )
        return tokens[: stop + keep_stop]

    def _text(self, tokens: list[int]) -> str:
        return self.vocabulary.decode(tuple(self._until_stop(tokens)))


def _batches(prompts: Sequence[Sequence[int]], extra: int) -> Iterator[list[int]]:
    """Prompts that open alike and are about as long go together, so that little is wasted."""
    openings = Counter(tuple(prompt[:_OPENING]) for prompt in prompts)

    def group(index: int) -> tuple[int, ...]:
        opening = tuple(prompts[index][:_OPENING])
        return opening if openings[opening] >= _OPENING else ()

    batch: list[int] = []
    for index in sorted(range(len(prompts)), key=lambda index: (group(index), len(prompts[index]))):
        length = len(prompts[index])
        too_full = (len(batch) + 1) * (length + extra) > _BATCH_TOKENS
        if batch and (
            too_full or group(index) != group(batch[0]) or length > 1.1 * len(prompts[batch[0]]) + 8
        ):
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch
