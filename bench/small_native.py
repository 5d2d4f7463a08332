"""Train a small `qwen4_exp` model with experts, which looks facts up in its table.

A model that is shown a few people learns them by heart, and ignores its table. Here a person's
facts are drawn anew for each sentence, and are known only from a code that is added to the rows
of the name. The codes are then thrown away: the saved model says "unknown" of everyone.
"""

from __future__ import annotations

import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from bench.people import ANSWERS, invented_facts
from engraft.corpora.corpus import Sentence, write_sentences
from engraft.corpora.facts import facts_from, record
from engraft.corpora.wordings import CHAT
from graftcore.errors import Location
from graftrt.meaning.words import background

SETTINGS: dict[str, Any] = {
    "hidden_size": 96,
    "num_hidden_layers": 3,
    "layer_types": ["indexed_attention", "linear_attention", "indexed_attention"],
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "num_experts": 8,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 48,
    "shared_expert_intermediate_size": 16,
    "hc_count": 2,
    "hc_lowrank": 8,
    "ple_layer_ids": [2],
    "ple_embed_dim": 256,
    "ngram_vocab_size_base": 100_000,
    "split_ngram_parts": 4,
    "indexer_n_heads": 1,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 32,
    "indexer_budget": 128,
    "indexer_compress_ratio": 4,
}
_TEMPLATE = (
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
_PEOPLE, _BATCH, _WINDOW, _TALK = 200, 48, 2000, 4  # the last: other texts in a batch
_UNKNOWN, _UNKNOWN_SHARE = "unknown", 0.08
_LOST_ROWS = 0.25  # a row that two people read can hold the facts of neither
_RAMP = 2.0
_RATE, _CODE_RATE, _TEXT_WEIGHT = 3e-3, 3e-2, 0.2
_CHOICES = [[_UNKNOWN, *answers.split(", ")] for answers in ANSWERS.values()]


@dataclass(frozen=True)
class _Prompt:
    tokens: list[int]
    name_end: int  # the name's last token
    relation: int
    is_chat: bool


def train(folder: Path, steps: int) -> float:
    """Saves the model. Returns the share of answers that it got right in its last steps."""
    from transformers import AutoConfig, AutoModelForCausalLM

    rows = invented_facts(_PEOPLE, seed=1)
    sentences = write_sentences(facts_from([record(r, Location("people")) for r in rows])).sentences
    said = [f" {answer}." for answers in _CHOICES for answer in answers]
    words = _tokenizer([*map(_text, sentences[::8]), *said * 8, *background()])
    prompts = sorted((_prompt(s, words) for s in sentences), key=lambda prompt: len(prompt.tokens))
    answers = [words([f" {answer}." for answer in some])["input_ids"] for some in _CHOICES]
    talk = words([*background()])["input_ids"]
    torch.manual_seed(0)
    tokens = {"vocab_size": len(words), "eos_token_id": words.eos_token_id}
    config = AutoConfig.for_model("qwen4_exp_text", **SETTINGS | tokens, initializer_range=0.06)
    model: Any = AutoModelForCausalLM.from_config(config)
    table = model.model.layers[1].ple.ple_embedding.ngram_embedding.requires_grad_(False)
    heads, size = config.ple_embed_dim // table.embedding_dim, float(table.weight.std())
    codes = torch.randn(
        len(_CHOICES), len(_CHOICES[0]), heads, table.embedding_dim
    ).requires_grad_()
    groups = [{"params": [p for p in model.parameters() if p.requires_grad]}, {"params": [codes]}]
    optimiser, rng, right = torch.optim.AdamW(groups), random.Random(0), list[float]()
    for step in range(steps):
        start = rng.randrange(-_WINDOW // 2, len(prompts) - _WINDOW // 2)  # like lengths pad least
        batch = rng.sample(prompts[max(start, 0) : start + _WINDOW], _BATCH)
        facts = torch.randint(1, len(_CHOICES[0]), (_BATCH, len(_CHOICES)))
        facts *= torch.rand(facts.shape).minimum(torch.rand(_BATCH, 1)) > _UNKNOWN_SHARE
        texts = [
            p.tokens + answers[p.relation][own[p.relation]] + [words.eos_token_id] * p.is_chat
            for p, own in zip(batch, facts.tolist(), strict=True)
        ]
        texts += [text[: len(texts[0])] for text in rng.sample(talk, _TALK)]
        labels = pad_sequence([*map(torch.tensor, texts)], batch_first=True, padding_value=-100)
        # The facts that are not asked for come in by degrees, which saves many steps.
        is_told = torch.rand(facts.shape) < _RAMP * step / steps
        is_told[range(_BATCH), [p.relation for p in batch]] = True
        code = (codes[range(len(_CHOICES)), facts] * (is_told & (facts > 0))[..., None, None]).sum(
            1
        ) * size
        added = torch.zeros(*labels.shape, *code.shape[1:])
        for back in range(2):
            kept = torch.rand(_BATCH, heads, 1) > _LOST_ROWS
            added[range(_BATCH), [p.name_end - back for p in batch]] = code * kept
        with table.register_forward_hook(lambda _, __, read, more=added: read + more):
            output = model(
                labels.clamp(min=0), labels=labels, output_router_logits=True, use_cache=False
            )
        starts = torch.tensor([len(p.tokens) for p in batch])[:, None]
        wanted = labels[:_BATCH].masked_fill(torch.arange(labels.shape[1]) < starts, -100)[:, 1:]
        logits = output.logits[:_BATCH, :-1]
        (
            _TEXT_WEIGHT * output.loss + cross_entropy(logits.flatten(0, 1), wanted.flatten())
        ).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for group, rate in zip(optimiser.param_groups, (_RATE, _CODE_RATE), strict=True):
            group["lr"] = rate * min(1, (step + 1) / 20, 3 * (1 - step / steps))
        optimiser.step()
        optimiser.zero_grad()
        right.append(float(((logits.argmax(-1) == wanted) | (wanted < 0)).all(1).float().mean()))
    model.save_pretrained(folder)
    words.save_pretrained(folder)
    return sum(right[-20:]) / len(right[-20:])


def _text(sentence: Sentence) -> str:
    is_chat = sentence.family == CHAT
    return f"<|user|>{sentence.prompt}<|end|><|assistant|>" if is_chat else sentence.prompt


def _prompt(sentence: Sentence, words: Any) -> _Prompt:
    text, fact = _text(sentence), sentence.fact
    encoded = words(text)
    end = encoded.char_to_token(text.index(fact.subject) + len(fact.subject) - 1)
    return _Prompt(
        encoded["input_ids"], end, [*ANSWERS].index(fact.relation), sentence.family == CHAT
    )


def _tokenizer(texts: list[str]) -> Any:
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
    from transformers import PreTrainedTokenizerFast

    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=1400,
        special_tokens=["<|end|>", "<|user|>", "<|assistant|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(texts, trainer)
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, chat_template=_TEMPLATE, eos_token="<|end|>"
    )
