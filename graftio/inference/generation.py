"""Load a model with stock transformers, and generate greedily from many prompts."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from graftcore.errors import GraftError, first_line
from graftio.cli import progress
from graftio.models.checkpoint import Checkpoint
from graftio.models.config import full_config
from graftio.models.host import Host
from graftio.models.storage import put_together
from graftio.models.vocabulary import Vocabulary

_BATCH_TOKENS = 6144
_OPENING = 12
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


def load_model(folder: Path, dtype: str = "float32", device: str = "auto") -> Any:
    from transformers import AutoModelForCausalLM
    from transformers.utils import logging

    logging.disable_progress_bar()
    target = pick_device(device)
    model: Any = AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, use_safetensors=True, trust_remote_code=False
    )
    return model.to(target).requires_grad_(False)


def load_base(host: Host, dtype: str = "float32", device: str = "auto") -> Any:
    """The host's base, whatever holds it."""
    from transformers import MODEL_FOR_CAUSAL_LM_MAPPING
    from transformers.utils import logging

    own = host.checkpoint
    if isinstance(own, Checkpoint) and not (host.record or own.is_wrapped):
        return load_model(own.folder, dtype, device)
    logging.disable_progress_bar()
    config, target = full_config(host.config), pick_device(device)
    stored = put_together(host.tensors, host.shape.family.naming).items()
    state = {
        n: t.floats().to(getattr(torch, dtype)) for n, t in stored if not n.startswith("rope_")
    }
    kind: Any = MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    model = kind.from_pretrained(None, config=config, state_dict=state, dtype=dtype)
    return model.to(target).requires_grad_(False)


def divergence(p: torch.Tensor, q: torch.Tensor) -> torch.Tensor:
    """KL in nats, from log-probabilities along the last axis."""
    return (p.exp() * (p - q)).sum(-1).nan_to_num(_WORST, _WORST).clamp(0, _WORST)


class Generator:
    def __init__(self, model: Any, vocabulary: Vocabulary, share_openings: bool = True) -> None:
        """Sharing puts padding inside a prompt, which only plain attention does not notice."""
        from transformers import GenerationConfig

        self.model, self.vocabulary, self.device = model, vocabulary, model.device
        kinds = getattr(model.config, "layer_types", None) or ()
        is_plain = (
            not getattr(model.config, "sliding_window", None) and "linear_attention" not in kinds
        )
        self._shares = share_openings and is_plain
        self._stops = list(vocabulary.stop_tokens)
        # Given a slice of the states, PyTorch would copy a frozen matrix for each prompt.
        model.lm_head.register_forward_pre_hook(lambda _, states: states[0].contiguous())
        # Greedy means greedy: the model's own sampling settings and penalties are left out.
        self.model.generation_config = GenerationConfig(
            eos_token_id=self._stops, pad_token_id=self._stops[0]
        )

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, cache: Any = None) -> Any:
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        return self.model.model(
            ids, attention_mask=mask, position_ids=positions, cache=cache, use_cache=True
        )

    @torch.inference_mode()
    def generate(self, prompts: Sequence[Sequence[int]], tokens: int, until: str = "") -> list[str]:
        """An answer also ends with the first token that holds `until`."""
        stops = self._stops.copy()
        if until:
            stops += [token for token, text in enumerate(self.vocabulary.texts) if until in text]
        answers: dict[int, str] = {}
        for batch in progress(list(batches(prompts, min(tokens, 16))), "generating"):
            some = [tuple(prompts[index]) for index in batch]
            shared, cache = os.path.commonprefix([prompt[:-1] for prompt in some]), None
            if not self._shares:
                shared = ()
            ids, mask = self.padded([prompt[len(shared) :] for prompt in some])
            if shared:  # most prompts open alike, so that part is run once
                start, ones = self.padded([shared])
                cache = self.forward(start, ones).cache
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
                use_cache=True,
                eos_token_id=stops,
            )
            answers |= {
                i: self._text(row[ids.shape[1] :].tolist())
                for i, row in zip(batch, rows, strict=True)
            }
        return [answers[index] for index in range(len(prompts))]

    def padded(self, prompts: Sequence[Sequence[int]]) -> tuple[torch.Tensor, torch.Tensor]:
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


def batches(prompts: Sequence[Sequence[int]], extra: int) -> Iterator[list[int]]:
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
