"""Small random models and tokenizers, built for the tests."""

import json
from functools import cache
from pathlib import Path

import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "examples"
SOURCES = ROOT / "tests/sources"  # the examples as they were released, in version 0.2


def source_path(name):
    released = SOURCES / f"{name}.graft"
    return released if released.exists() else EXAMPLES / released.name


CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
THINKING = CHATML + (
    "{% if add_generation_prompt and enable_thinking is defined and not enable_thinking %}"
    "<think>\n\n</think>\n\n{% endif %}"
)
HEADERS = (
    "<|begin_of_text|>{% for m in messages %}<|start_header_id|>{{ m.role }}<|end_header_id|>\n\n"
    "{{ m.content | trim }}<|eot_id|>{% endfor %}"
    "{% if add_generation_prompt %}<|start_header_id|>assistant<|end_header_id|>\n\n{% endif %}"
)
INST = (
    "<s>{% for m in messages %}{% if m.role == 'assistant' %} {{ m.content }}</s>"
    "{% else %} [INST] {{ m.content }} [/INST]{% endif %}{% endfor %}"
)
# As Mistral's: the system prompt opens the last turn of the user.
FOLDING = (
    "<s>{% for m in messages if m.role != 'system' %}"
    "{% if m.role == 'assistant' %} {{ m.content }}</s>{% else %} [INST] "
    "{% if loop.last and messages[0].role == 'system' %}{{ messages[0].content }}\n\n{% endif %}"
    "{{ m.content }} [/INST]{% endif %}{% endfor %}"
)
_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# style: template, control tokens (the first ends a turn), how digits are split
STYLES = {
    "smollm": (CHATML, ["<|im_end|>", "<|im_start|>"], None),
    "qwen": (THINKING, ["<|im_end|>", "<|im_start|>", "<think>", "</think>"], r"\p{N}"),
    "reasoner": (THINKING, ["<|im_end|>", "<|im_start|>"], r"\p{N}"),
    "llama3": (
        HEADERS,
        ["<|eot_id|>", "<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>"],
        r"\p{N}{1,3}",
    ),
    "some groups": (CHATML, ["<|im_end|>", "<|im_start|>"], r"\p{N}{1,3}"),
    "sentencepiece": (INST, ["</s>", "<s>", "<unk>"], None),
}


def _corpus():
    """Fixed, since another tokenizer makes every random model another one."""
    paths = [EXAMPLES / "anchor.graft", *sorted(SOURCES.glob("*.graft"))]
    texts = [path.read_text() for path in paths] * 3
    return (
        texts + (ROOT / "graftcert/probes.jsonl").read_text().splitlines() + ["user assistant"] * 9
    )


def _with_all_groups(backend):
    """As in Llama 3, any one, two or three digits are a token."""
    model = json.loads(backend.to_str())["model"]
    vocabulary = model["vocab"]
    for group in (f"{n:0{size}}" for size in (2, 3) for n in range(10**size)):
        vocabulary.setdefault(group, len(vocabulary))
    return models.BPE(vocabulary, list(map(tuple, model["merges"])), ignore_merges=True)


@cache
def tokenizer(style):
    template, controls, digits = STYLES[style]
    single_digits = pre_tokenizers.Digits(individual_digits=True)
    if style == "sentencepiece":
        backend = Tokenizer(models.BPE(byte_fallback=True))
        spaces = pre_tokenizers.Metaspace(prepend_scheme="first")
        words = pre_tokenizers.Punctuation()
        backend.pre_tokenizer = pre_tokenizers.Sequence([spaces, single_digits, words])
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        backend.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
        fallback = [f"<0x{byte:02X}>" for byte in range(256)]
        trainer = trainers.BpeTrainer(
            vocab_size=2000, special_tokens=controls + fallback, show_progress=False
        )
        backend.train_from_iterator(
            [line for text in _corpus() for line in text.split("\n")], trainer
        )
        trained, backend = backend, Tokenizer(backend.model)  # byte pieces are no control tokens
        backend.pre_tokenizer, backend.decoder = trained.pre_tokenizer, trained.decoder
        backend.add_special_tokens(controls)
    else:
        backend = Tokenizer(models.BPE())
        split = pre_tokenizers.Split(Regex(_SPLIT.replace("DIGITS", digits or "x")), "isolated")
        as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not digits)
        backend.pre_tokenizer = pre_tokenizers.Sequence(
            [split if digits else single_digits, as_bytes]
        )
        backend.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(
            vocab_size=2000, special_tokens=controls, initial_alphabet=alphabet, show_progress=False
        )
        backend.train_from_iterator(_corpus(), trainer)
        if style == "llama3":
            backend.model = _with_all_groups(backend)
        if style == "reasoner":  # as in Qwen3, these are no control tokens, so servers see them
            backend.add_tokens(["<think>", "</think>", "<|user|>", "<|model|>"])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        chat_template=template,
        eos_token=controls[0],
        pad_token=controls[0],
    )


# What each of these families needs besides, to be small and to show its oddities.
FAMILIES = {
    "smollm3": dict(style="llama3", num_hidden_layers=4, pad_token_id=None),
    "gemma3_text": dict(
        style="sentencepiece",
        num_hidden_layers=6,
        sliding_window=8,
        query_pre_attn_scalar=64,
        pad_token_id=None,
        initializer_range=0.03,
        rope_parameters={
            "full_attention": {"rope_type": "linear", "factor": 2.0, "rope_theta": 1e6},
            "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
        },
    ),
    "phi3": dict(
        style="sentencepiece",
        hidden_size=256,
        num_attention_heads=4,
        num_key_value_heads=4,
        pad_token_id=None,
        tie_word_embeddings=False,
    ),
    "qwen3_5_text": dict(
        style="qwen",
        num_hidden_layers=4,
        head_dim=128,
        linear_key_head_dim=16,
        linear_value_head_dim=16,
        linear_num_key_heads=2,
        linear_num_value_heads=4,
        rope_parameters={"rope_type": "default", "rope_theta": 1e6, "partial_rotary_factor": 0.5},
    ),
    "qwen3_moe": dict(style="qwen", num_experts=4, num_experts_per_tok=2, moe_intermediate_size=32),
}


def save_family(folder, family, **overrides):
    return save_model(folder, family, **FAMILIES[family] | overrides)


def save_model(
    folder, family="llama", style="smollm", dtype=torch.bfloat16, shard="1GB", seed=0, **overrides
):
    """`style` names a tokenizer above, or is one."""
    words = tokenizer(style) if isinstance(style, str) else style
    settings = {
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 64,
        "max_position_embeddings": 2048,
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e5},
        "tie_word_embeddings": True,
        "initializer_range": 0.1,
        "vocab_size": len(words) + 8,
        "bos_token_id": None,
        "eos_token_id": words.eos_token_id,
    }
    torch.manual_seed(seed)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **settings | overrides))
    for name, parameter in model.named_parameters():  # ones and zeros would hide mistakes
        if "norm" in name or "bias" in name:
            parameter.data += torch.randn_like(parameter) * 0.1
    model.to(dtype).save_pretrained(folder, max_shard_size=shard)
    words.save_pretrained(folder)
    return folder
