"""Make `graftrt/meaning/words.npz`: a short vector for each word, from two sentence encoders.

Run it as `python -m bench.distil FILE`. A new table changes what links are, so it needs a new
version.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

from graftcore.interpreter import Floats
from graftio.models.checkpoint import find_checkpoint

TEACHERS = {
    "sentence-transformers/all-mpnet-base-v2": 1.5,
    "sentence-transformers/all-MiniLM-L12-v2": 1,
}
WIDTH, _BATCH = 512, 512
_OTHERS = "'s 't 're 've 'm 'll 'd $ % + = ? ! 0 1 2 3 4 5 6 7 8 9".split()


def word_list() -> list[str]:
    """The whole words of BERT's vocabulary and of SmolLM2's."""
    texts = find_checkpoint("smollm2-135m", weights=False).vocabulary.texts
    berts = AutoTokenizer.from_pretrained([*TEACHERS][1]).get_vocab()
    words = {text[1:].lower() for text in texts if re.fullmatch(" [A-Za-z]+", text)}
    return sorted({*words, *_OTHERS, *(word for word in berts if re.fullmatch("[a-z]+", word))})


@torch.no_grad()
def encoded(teacher: str, words: Sequence[str]) -> Floats:
    tokenizer = AutoTokenizer.from_pretrained(teacher)
    model, sums = AutoModel.from_pretrained(teacher, dtype=torch.bfloat16), []
    for first in range(0, len(words), _BATCH):
        batch = tokenizer(words[first : first + _BATCH], padding=True, return_tensors="pt")
        states = model(**batch).last_hidden_state.float()
        sums.append((states * batch.attention_mask[..., None]).sum(1))
    return torch.cat(sums).numpy()


def save(path: Path, words: Sequence[str], vectors: Sequence[Floats]) -> None:
    """The main components, turned at random so that two bits suit every coordinate."""

    def unit(rows: Floats) -> Floats:
        return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True))

    centred = (unit(unit(rows) - unit(rows).mean(axis=0)) for rows in vectors)
    joint = np.hstack([x * weight for x, weight in zip(centred, TEACHERS.values(), strict=True)])
    main = unit(joint @ np.linalg.eigh(joint.T @ joint)[1][:, ::-1][:, :WIDTH])
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(WIDTH, WIDTH)))[0]
    levels = (np.clip(np.floor(main @ turn * WIDTH**0.5), -2, 1) + 2).astype(np.uint8)
    bits = np.packbits(np.stack([levels >> 1, levels & 1]), axis=-1)
    np.savez_compressed(path, words=np.frombuffer("\n".join(words).encode(), np.uint8), bits=bits)


if __name__ == "__main__":
    listed = word_list()
    save(Path(sys.argv[1]), listed, [encoded(teacher, listed) for teacher in TEACHERS])
