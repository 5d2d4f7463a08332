"""Put a model's tokenizer and chat template into a GGUF file."""

from __future__ import annotations

import json
import re
from typing import Any

import gguf

from graftcore.errors import GraftError
from graftio.models.checkpoint import Checkpoint, read_json
from graftio.models.gguf_tokenizer import strips_spaces

# llama.cpp picks a built-in splitter by name. Each is known here by a mark in tokenizer.json.
_SPLITTERS = (
    ('"individual_digits": true', "smollm"),
    (r"'d)?|\\p{N}{1,3}", "gpt-4o"),
    (r"\\p{Lu}", "tekken"),
    (r"[\\p{L}\\p{M}]+|\\p{N}|", "qwen35"),
    (r"\\p{N}{1,3}", "llama-bpe"),
    (r"\\p{N}|", "qwen2"),
    ('"use_regex": true', "gpt-2"),
)


def add_vocabulary(writer: gguf.GGUFWriter, checkpoint: Checkpoint) -> None:
    vocabulary, path = checkpoint.vocabulary, checkpoint.folder / "tokenizer.json"
    tokenizer = vocabulary.tokenizer
    spec: Any = (
        read_json(path) if path.exists() else json.loads(tokenizer.backend_tokenizer.to_str())
    )
    splitting = json.dumps(spec.get("pre_tokenizer"))
    splitter = next((name for mark, name in _SPLITTERS if mark in splitting), None)
    byte_level = "ByteLevel" in splitting and splitter is not None
    if spec["model"].get("type") != "BPE" or not (byte_level or spec["model"].get("byte_fallback")):
        raise GraftError(f"llama.cpp has no match for the tokenizer of {checkpoint.name}")
    pieces = {number: piece for piece, number in tokenizer.get_vocab().items()}
    added = tokenizer.added_tokens_decoder

    def kind(number: int) -> gguf.TokenType:
        if number in added:
            return gguf.TokenType.CONTROL if added[number].special else gguf.TokenType.USER_DEFINED
        if number not in pieces:
            return gguf.TokenType.UNUSED
        is_byte = not byte_level and re.fullmatch("<0x[0-9A-F]{2}>", pieces[number])
        return gguf.TokenType.BYTE if is_byte else gguf.TokenType.NORMAL

    numbers = range(vocabulary.size)
    writer.add_tokenizer_model("gpt2" if byte_level else "llama")
    writer.add_tokenizer_pre(splitter if byte_level and splitter else "default")
    # llama.cpp looks for an added token in the text as it was typed.
    typed = {
        n: token.content.replace("▁", " ")
        for n, token in added.items()
        if not token.content.strip("▁")
    }
    writer.add_token_list([typed.get(n) or pieces.get(n, f"[PAD{n}]") for n in numbers])
    writer.add_token_types([kind(number) for number in numbers])
    if not byte_level:
        ranks = _merge_ranks(json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"])
        writer.add_token_scores([-float(ranks.get(pieces.get(n), len(ranks))) for n in numbers])
    special = gguf.SpecialVocab(checkpoint.folder, load_merges=byte_level, n_vocab=vocabulary.size)
    special.add_special_token["bos"] = vocabulary.adds_bos
    if tokenizer.chat_template:
        special.chat_template = tokenizer.get_chat_template()
        special.special_token_ids["eot"] = vocabulary.markers.end
    special.add_to_gguf(writer, quiet=True)


def _merge_ranks(merges: list[list[str]]) -> dict[str | None, int]:
    """llama.cpp joins the pair that gives the best score, so each piece scores by its first merge.

    Ids will not do: Mistral's runs of spaces have low ids, and merge last.
    """
    return {piece: rank for rank, piece in enumerate(dict.fromkeys(map("".join, merges)))}


def add_settings(writer: gguf.GGUFWriter, checkpoint: Checkpoint, name: str) -> None:
    """The base's name, licence and sampling settings, and where its texts get or lose spaces."""
    metadata = gguf.Metadata.load(model_path=checkpoint.folder)
    kept = {k: v for k, v in vars(metadata).items() if k.startswith(("license", "sampling"))}
    vocabulary = checkpoint.vocabulary
    added = vocabulary.tokenizer.added_tokens_decoder
    if any(added[n].rstrip for n in vocabulary.stop_tokens if n in added) and not strips_spaces(
        name
    ):
        name += " (Phi-3)"
    gguf.Metadata(name=name, **kept).set_gguf_meta_model(writer)
    writer.add_type(gguf.GGUFType.MODEL)
    # llama.cpp has one setting for the start of a text and for what follows each control token.
    # Where the two differ, chats matter more than raw text.
    tokenizer = vocabulary.tokenizer
    control = tokenizer.decode(vocabulary.markers.end) if tokenizer.chat_template else ""
    word = tokenizer(f"{control}a", add_special_tokens=False)["input_ids"]
    writer.add_add_space_prefix(vocabulary.decode(tuple(word)).endswith(" a"))
