"""A small `qwen4_exp` model with experts, for the tests."""

import torch
from tiny import tokenizer
from transformers import AutoConfig, AutoModelForCausalLM

from bench.small_native import SETTINGS


def native_config(words, **overrides):
    small = {"hidden_size": 48, "num_hidden_layers": 3, "ngram_vocab_size_base": 20_000}
    small["layer_types"] = ["linear_attention", "linear_attention", "indexed_attention"]
    tokens = {"vocab_size": len(words), "eos_token_id": words.eos_token_id}
    return AutoConfig.for_model("qwen4_exp_text", **SETTINGS | small | tokens | overrides)


def save_native(folder, seed=0, **overrides):
    words = tokenizer("smollm")
    torch.manual_seed(seed)
    config = native_config(words, initializer_range=0.15, **overrides)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    words.save_pretrained(folder)
    return folder
