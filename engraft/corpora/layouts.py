"""The files of the field, as flat records: zsRE, CounterFact, MQuAKE and EasyEdit's requests."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

# Each holds a text, or lists or objects of them. They are for testing alone.
_REPHRASINGS = ("rephrase", "rephrase_prompt", "rephrase_prompts", "paraphrase_prompts")
_LOCALITY = ("locality", "loc", "locality_prompt", "neighborhood_prompts")
_LISTS = {"rephrasings": _REPHRASINGS, "locality": _LOCALITY, "aliases": ("aliases", "alias")}
ARROW = " => "  # between a question that follows from a fact, and its answer
_ZSRE_TAG = "nq question:"
SEPARATOR = "|"  # of several texts in one cell


def flattened(entry: Any) -> Iterator[Any]:
    """One for each edit. Anything but an object is left for the caller to refuse."""
    if not isinstance(entry, dict):
        yield entry
        return
    rewrites = entry.get("requested_rewrite", {})
    hops = [
        {"prompt": text, "ground_truth": entry.get("new_answer")}
        for text in _texts(entry.get("questions"))
    ]
    for number, rewrite in enumerate(rewrites if isinstance(rewrites, list) else [rewrites]):
        if isinstance(rewrite, dict) and hops and not number:
            rewrite = rewrite | {"portability": hops}
        if not isinstance(rewrite, dict):
            yield rewrite
        elif "prompt" in rewrite and "question" in rewrite:  # MQuAKE gives both
            yield rewrite
            yield {"relation": rewrite["prompt"]} | rewrite | {"prompt": rewrite["question"]}
        else:
            yield rewrite if isinstance(rewrites, list) else entry | rewrite


def cells_of(entry: dict[str, Any]) -> dict[str, Any]:
    """Columns in lower case. A list of texts becomes one cell, with a line for each."""
    given = {str(key).strip().lower(): value for key, value in entry.items()}
    cells = {key: _first(value) for key, value in given.items()}
    for ours, theirs in _LISTS.items():
        texts = (text for key in theirs for text in _texts(given.get(key)))
        separators = SEPARATOR + ";" * (ours == "aliases")
        parts = (part for text in texts for part in re.split(f"[{separators}]", text))
        cells[ours] = "\n".join(
            filter(None, (part.strip().removeprefix(_ZSRE_TAG).strip() for part in parts))
        )
    cells["portability"] = "\n".join(_answered(given.get("portability")))
    return cells


def _answered(value: Any, depth: int = 5) -> Iterator[str]:
    """KnowEdit nests them by kind."""
    if isinstance(value, str):
        yield from (" ".join(part.split()) for part in value.split(SEPARATOR) if ARROW in part)
    elif isinstance(value, dict) and "prompt" in value:
        pairs = zip(_texts(value["prompt"]), _texts(value.get("ground_truth")), strict=False)
        yield from islice(
            (prompt + ARROW + answer for prompt, answer in pairs if prompt and answer), 1
        )
    elif depth and isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _answered(inner, depth - 1)


def _first(value: Any) -> Any:
    if isinstance(value, list) and value:
        value = value[0]
    return value.get("str") if isinstance(value, dict) else value


def _texts(value: Any, depth: int = 5) -> Iterator[str]:
    """EasyEdit nests them by kind, each beside its answer."""
    if isinstance(value, str):
        yield " ".join(value.split())
    elif depth and isinstance(value, dict):
        for inner in [value["prompt"]] if "prompt" in value else value.values():
            yield from _texts(inner, depth - 1)
    elif depth and isinstance(value, list):
        for inner in value:
            yield from _texts(inner, depth - 1)
