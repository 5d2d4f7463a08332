"""A tokenizer that splits text as llama.cpp does with the vocabulary in a GGUF file."""

from __future__ import annotations

from typing import Any

from graftcore.errors import GraftError, first_line
from graftio.models.vocabulary import Vocabulary

_SPECIAL = {"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown", "pad_token": "padding"}
_WHOLE_WORDS = ("llama3", "llama-v3", "llama-bpe", "tekken")  # a word that is a token is not merged
_NEVER_STRIP = ("<unk>", "<s>", "<|endoftext|>")
# llama.cpp ends a turn at these, whatever the file says.
_ENDS = ("<|eot_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>", "<|endoftext|>")


def strips_spaces(title: str) -> bool:
    """Whether llama.cpp drops the white space after a control token. It goes by `general.name`."""
    return "phi-3" in title.lower() or "phi3" in title.lower()


def vocabulary_in(settings: dict[str, Any], title: str, model: str) -> Vocabulary:
    """`settings` are the file's under `tokenizer.`, and `title` is its `general.name`."""
    from tokenizers import AddedToken
    from transformers import PreTrainedTokenizerFast

    own = {key.removeprefix("ggml."): value for key, value in settings.items()}
    try:
        tokens, backend = own["tokens"], _backend(own, model)
        if strips_spaces(title):
            added = backend.get_added_tokens_decoder().values()
            names = (t.content for t in added if t.special and t.content not in _NEVER_STRIP)
            backend.add_special_tokens(
                [AddedToken(n, rstrip=True, normalized=False) for n in names]
            )
        ids = {name: own.get(f"{key}_token_id") for name, key in _SPECIAL.items()}
        fast: Any = PreTrainedTokenizerFast
        tokenizer = fast(
            tokenizer_object=backend,
            chat_template=own.get("chat_template"),
            **{name: tokens[number] for name, number in ids.items() if number is not None},
        )
        tokenizer.add_bos_token = own.get("add_bos_token", own["model"] == "llama")
    except GraftError:
        raise
    except Exception as error:  # tokenizers raises bare exceptions
        raise GraftError(f"cannot load the tokenizer of {model}: {first_line(error)}") from error
    stops = [own[key] for key in ("eos_token_id", "eot_token_id") if key in own]
    stops += [tokens.index(token) for token in _ENDS if token in tokens]
    return Vocabulary(tokenizer, len(tokens), tuple(dict.fromkeys(stops)), model)


def _backend(own: dict[str, Any], model: str) -> Any:
    from tokenizers import pre_tokenizers
    from transformers.integrations.gguf.gguf_tokenizer_mapping import (
        GGUF_PRE_TOKENIZER_SPLITS,
        convert_gguf_tokenizer,
    )

    kind, splitter = own["model"], own.get("pre", "default")
    is_known = splitter in (*GGUF_PRE_TOKENIZER_SPLITS, "gpt-2", "smollm")
    if kind != "llama" and not (kind == "gpt2" and is_known):
        message = f"graft cannot split text as the tokenizer of {model} does ({kind}, {splitter})"
        raise GraftError(message, fix="use its checkpoint")
    parts = own | {"tokenizer_type": kind, "pre_tokenizer_type": splitter}
    backend: Any = convert_gguf_tokenizer("llama", parts)[0]
    backend.model.ignore_merges = splitter in _WHOLE_WORDS
    if splitter == "smollm":
        digits = pre_tokenizers.Digits(individual_digits=True)
        backend.pre_tokenizer = pre_tokenizers.Sequence([digits, backend.pre_tokenizer])
    if kind == "llama":
        backend.normalizer = _spaces(own.get("add_space_prefix", True))
        backend.pre_tokenizer = None
    return backend


def _spaces(is_prefixed: bool) -> Any:
    """The prefix opens a text, and also follows each control token."""
    from tokenizers import normalizers

    steps = [normalizers.Prepend("▁")] * is_prefixed
    return normalizers.Sequence([*steps, normalizers.Replace(" ", "▁")])
