"""Train a small `qwen4_exp` model with experts, on sentences about invented people."""

from __future__ import annotations

import random
from pathlib import Path
from typing import Any

import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from bench.people import invented_facts
from engraft.corpora.corpus import write_sentences
from engraft.corpora.facts import facts_from, record
from engraft.corpora.wordings import CHAT
from graftcore.errors import Location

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
    "ngram_vocab_size_base": 50_000,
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
_PEOPLE, _BATCH = 24, 48
_ANSWER_TOKENS = 5  # at the end of a sentence; they count most, as facts are learned last


def train(folder: Path, steps: int) -> float:
    """Saves the model, and returns its last loss. Its people are not those who are taught later."""
    from transformers import AutoConfig, AutoModelForCausalLM

    rows = invented_facts(_PEOPLE, seed=1)
    corpus = write_sentences(facts_from([record(row, Location("people")) for row in rows]))
    texts = [
        f"<|user|>{s.prompt}<|end|><|assistant|> {s.fact.answer}.<|end|>"
        if s.family == CHAT
        else f"{s.prompt} {s.fact.answer}."
        for s in corpus.sentences
    ]
    words = _tokenizer(texts)
    sentences = sorted(map(torch.tensor, words(texts)["input_ids"]), key=len)
    torch.manual_seed(0)
    tokens = {"vocab_size": len(words), "eos_token_id": words.eos_token_id}
    config = AutoConfig.for_model("qwen4_exp_text", **SETTINGS | tokens)
    model: Any = AutoModelForCausalLM.from_config(config)
    table = model.model.layers[1].ple.ple_embedding.ngram_embedding
    table.sparse = True
    others = [parameter for parameter in model.parameters() if parameter is not table.weight]
    optimisers = [torch.optim.AdamW(others), torch.optim.SparseAdam([table.weight])]
    rng, loss = random.Random(0), torch.zeros(())
    for step in range(steps):
        start = rng.randrange(-400, len(sentences) - 400)  # sentences of like length pad least
        batch = rng.sample(sentences[max(start, 0) : start + 800], _BATCH)
        labels = pad_sequence(batch, batch_first=True, padding_value=-100)
        output = model(
            labels.clamp(min=0), labels=labels, output_router_logits=True, use_cache=False
        )
        ends = torch.tensor([len(sentence) for sentence in batch])[:, None]
        answers = labels.masked_fill(torch.arange(labels.shape[1]) < ends - _ANSWER_TOKENS, -100)
        loss = cross_entropy(output.logits[:, :-1].flatten(0, 1), answers[:, 1:].flatten())
        torch.autograd.backward(0.2 * output.loss + loss)
        for optimiser, rate in zip(optimisers, (4e-3, 2e-2), strict=True):
            optimiser.param_groups[0]["lr"] = rate * min(1, (step + 1) / 20, 3 * (1 - step / steps))
            optimiser.step()
            optimiser.zero_grad()
    model.save_pretrained(folder)
    words.save_pretrained(folder)
    return float(loss.detach())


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
