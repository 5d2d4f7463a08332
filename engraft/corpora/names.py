"""The token sequences by which a subject is known."""

from __future__ import annotations

import re
import string
from collections.abc import Iterable

from engraft.corpora.corpus import Corpus
from engraft.corpora.facts import mention
from graftcore.table import MAX_KEY_TOKENS, Key
from graftio.models.vocabulary import Vocabulary

# What may stand straight before and after a name. Tokenizers merge some of it into the name.
_BEFORE = (" ", "\n", '"', " (")
_AFTER = ("", ",", "?", ".", "'s", ":")


def spellings(corpus: Corpus, vocabulary: Vocabulary) -> dict[str, tuple[Key, ...]]:
    """For each subject: its names as written, capitalised, and as its own sentences have them."""
    contexts = {
        subject: _contexts(
            n for name in own for n in (name, name[0].upper() + name[1:], name.replace("'", "’"))
        )
        for subject, own in corpus.names.items()
    }
    for sentence in corpus.split("train") + corpus.split("heldout"):
        subject, prompt = sentence.fact.subject, sentence.prompt
        for found in mention(subject).finditer(prompt):
            before, after = prompt[: found.start()][-2:], re.split(r"\w", prompt[found.end() :])[0]
            contexts[subject][before, found[0], after[:4]] = None
    return {
        subject: shortest(_key(vocabulary, *context) for context in some)
        for subject, some in contexts.items()
    }


def other_cases(corpus: Corpus, vocabulary: Vocabulary) -> dict[str, tuple[Key, ...]]:
    return {
        subject: tuple(sorted({key for name in own for key in typed(name, vocabulary)}))
        for subject, own in corpus.names.items()
    }


def typed(name: str, vocabulary: Vocabulary, is_answer: bool = False) -> tuple[Key, ...]:
    """As people type it. A subject that is also a common word needs a capital."""
    lower = [name.lower()] * (is_answer or not is_common_word(name, vocabulary))
    cases = [name, *lower, name.upper(), name.title(), name.capitalize(), string.capwords(name)]
    contexts = _contexts(text for case in cases for text in (case, case.replace("'", "’")))
    return shortest(_key(vocabulary, *context) for context in contexts)


def is_common_word(name: str, vocabulary: Vocabulary) -> bool:
    """A tokenizer has a token of its own for a word that is often written in lower case."""
    return (
        name != name.lower() and name.isascii() and len(vocabulary.encode(f" {name.lower()}")) == 1
    )


def _contexts(names: Iterable[str]) -> dict[tuple[str, str, str], None]:
    return {
        (b, name, a): None
        for name in names
        for b in _BEFORE
        for a in (_AFTER[:1] if name[-1].isalnum() else _AFTER)
    }


def _key(vocabulary: Vocabulary, before: str, name: str, after: str) -> Key:
    """The tokens that overlap the name."""
    encoded = vocabulary.tokenizer(
        before + name + after,
        add_special_tokens=False,
        split_special_tokens=True,
        return_offsets_mapping=True,
    )
    pairs = zip(encoded["input_ids"], encoded["offset_mapping"], strict=True)
    start, end = len(before), len(before) + len(name)
    return tuple(token for token, (a, b) in pairs if a < end and b > start)[-MAX_KEY_TOKENS:]


def shortest(keys: Iterable[Key]) -> tuple[Key, ...]:
    """A spelling that ends in another one adds nothing."""
    distinct = set(keys)
    needed = (k for k in distinct if not any(k[i:] in distinct for i in range(1, len(k))))
    return tuple(sorted(needed))
