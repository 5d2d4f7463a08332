"""The token sequences by which a subject is known."""

from __future__ import annotations

import re
from collections.abc import Iterable

from engraft.corpora.corpus import Corpus
from engraft.corpora.facts import mention
from graftcore.table import MAX_KEY_TOKENS, Key
from graftio.models.vocabulary import Vocabulary

# What may stand straight before and after a name. Tokenizers merge some of it into the name.
_BEFORE = (" ", "\n", '"', " (")
_AFTER = ("", ",", "?", ".", "'s", ":")


def spellings(corpus: Corpus, vocabulary: Vocabulary) -> dict[str, tuple[Key, ...]]:
    """For each subject: its name as written, capitalised, and as its own sentences have it."""
    contexts: dict[str, dict[tuple[str, str, str], None]] = {}
    for subject in corpus.subjects:
        names = (subject, subject[0].upper() + subject[1:], subject.replace("'", "’"))
        afters = _AFTER[:1] if subject[-1].isalnum() else _AFTER
        contexts[subject] = {(b, n, a): None for n in names for b in _BEFORE for a in afters}
    for sentence in corpus.split("train") + corpus.split("heldout"):
        subject, prompt = sentence.fact.subject, sentence.prompt
        for found in mention(subject).finditer(prompt):
            before, after = prompt[: found.start()][-2:], re.split(r"\w", prompt[found.end() :])[0]
            contexts[subject][before, found[0], after[:4]] = None
    return {
        subject: _without_longer(_key(vocabulary, *context) for context in some)
        for subject, some in contexts.items()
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


def _without_longer(keys: Iterable[Key]) -> tuple[Key, ...]:
    """A spelling that ends in another one adds nothing."""
    distinct = set(keys)
    needed = (k for k in distinct if not any(k[i:] in distinct for i in range(1, len(k))))
    return tuple(sorted(needed))
