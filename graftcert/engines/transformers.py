"""Run a saved checkpoint with stock transformers."""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Self

import torch

from graftcert.engines.engine import Comparison
from graftcert.engines.settings import meddling
from graftcert.suite import Probe
from graftcore.errors import GraftError, first_line
from graftio.cli import progress
from graftio.inference.generation import Generator, batches, divergence, load_model, pick_device
from graftio.inference.onednn import use_onednn
from graftio.models.checkpoint import Checkpoint
from graftio.models.vocabulary import Chat, Tokens

__all__ = ["TransformersEngine", "pick_device"]

_KL_POSITIONS = 64  # at a time, in float64


class TransformersEngine(Generator):
    positions = "every token of the prompt and of the base model's answer"

    def __init__(self, folder: Path, dtype: str = "float32", device: str = "auto") -> None:
        vocabulary = Checkpoint(folder, str(folder)).vocabulary
        model = load_model(folder, dtype, device)
        self._settings = model.generation_config
        super().__init__(model, vocabulary)

    def answer(self, chats: Sequence[Chat | str], tokens: int) -> list[str]:
        """Under the model's own generation settings."""
        prompts = [self.vocabulary.tokens(chat) for chat in chats]
        if not meddling(self._settings.to_diff_dict()):
            return self.generate(prompts, tokens)
        return [self._obeying(prompt, tokens) for prompt in progress(prompts, "generating")]

    def _obeying(self, prompt: Tokens, tokens: int) -> str:
        """One at a time, since penalties would count the padding."""
        settings, (ids, mask) = deepcopy(self._settings), self.padded([prompt])
        room = settings.max_new_tokens or (settings.max_length or 2**31) - len(prompt)
        settings.max_new_tokens, settings.return_dict_in_generate = min(tokens, room), False
        settings.do_sample = "temperature" in meddling(settings.to_diff_dict())
        try:
            with torch.random.fork_rng():
                torch.manual_seed(0)
                rows = (
                    ids
                    if room < 1
                    else self.model.generate(
                        ids, settings, attention_mask=mask, tokenizer=self.vocabulary.tokenizer
                    )
                )
        except (ValueError, TypeError, LookupError, RuntimeError, ImportError, OSError) as error:
            message = f"transformers cannot follow its generation settings: {first_line(error)}"
            raise GraftError(
                message, self.vocabulary.name, "mend generation_config.json"
            ) from error
        return self._text(rows[0, len(prompt) :].tolist())

    @torch.inference_mode()
    @use_onednn()
    def compare(
        self, base: Self, probes: Sequence[tuple[Probe, int]], tokens: int
    ) -> list[Comparison]:
        """The base answers; the linked model is then shown the same prompt and answer.

        Its greedy answer is the same exactly when it agrees at every token of that answer.
        """
        prompts = [self.vocabulary.tokens(probe.content) for probe, _ in probes]
        results: dict[int, Comparison] = {}
        for batch in progress(list(batches(prompts, tokens)), "probing"):
            ids, mask = self.padded([prompts[index] for index in batch])
            width = ids.shape[1]
            ids, mask, theirs = base._decode(ids, mask, tokens)
            ours = self.forward(ids[:, :-1], mask[:, :-1]).last_hidden_state
            for row, index in enumerate(batch):
                (probe, skipped), prompt = probes[index], prompts[index]
                said = self._until_stop(ids[row, width:].tolist(), keep_stop=True)
                start = self.vocabulary.turn_start(probe.content, skipped) if skipped else 0
                span = slice(width - len(prompt) + start, width + len(said) - 1)
                kl, lead, agrees = self._divergence(base, theirs[row, span], ours[row, span])
                base_answer = self._text(said)
                changed = not all(agrees[-len(said) :])
                answer = self.generate([prompt], tokens)[0] if changed else base_answer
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
            kl += divergence(p, q).tolist()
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
            output = self.forward(new, mask, cache)
            states.append(output.last_hidden_state)
            cache, new = output.cache, self.model.lm_head(states[-1][:, -1:]).argmax(-1)
            ids, mask = torch.cat([ids, new], 1), torch.cat([mask, torch.ones_like(new)], 1)
            if torch.isin(ids[:, width:], stops).any(dim=1).all():
                break
        return ids, mask, torch.cat(states, 1)
