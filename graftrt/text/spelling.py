"""The token sequences in which a phrase can arrive."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from itertools import combinations

from graftio.models.vocabulary import Vocabulary

Pattern = tuple[str, ...]  # token classes

# What may stand straight before a phrase. Some tokenizers merge it into the first token.
_LEADS = ("", " ", "(", " (", '"', "_", "-", "[", "*", "|", ",", ":", "\t")
_FREELY_SPACED_GAPS = 4


def prose_patterns(
    vocabulary: Vocabulary, phrase: str, quoted: bool = False, marks: str = '"'
) -> list[Pattern]:
    """A scope's phrase: in the usual letter cases, and with doubled spaces or a line break."""
    phrase = " ".join(phrase.split())
    texts = _cases(phrase) + _spacings(phrase) + _spacings(phrase.lower())
    texts += [phrase.replace("'", "’"), phrase.replace("’", "'")]
    texts += [re.sub(r" ?([?!])", rf"{gap}\1", phrase) for gap in ("", " ")]
    texts += [unicodedata.normalize("NFC", phrase), unicodedata.normalize("NFD", phrase)]
    patterns = tokenised(vocabulary, [m + t for m in marks for t in texts] if quoted else texts)
    # A final full stop is often merged with the punctuation after it.
    return patterns + [(*p[:-1], p[-1] + "…") for p in patterns if p[-1] in (".", ",")]


def label_patterns(vocabulary: Vocabulary, phrase: str) -> list[Pattern]:
    """A label or a choice: in the usual letter cases, and as a key in JSON."""
    phrase = " ".join(phrase.split()).rstrip(".,:=") or phrase
    texts = _cases(phrase) + [phrase.replace(" ", "_"), phrase.lower().replace(" ", "_")]
    if "-" in phrase and not any(map(str.isdigit, phrase)):  # "61 year old"
        texts += [phrase.replace("-", " ").strip(), phrase.lower().replace("-", "_")]
    return tokenised(vocabulary, texts)


def unit_patterns(vocabulary: Vocabulary, spelling: str) -> list[Pattern]:
    spelling = " ".join(spelling.split()).rstrip(".,") or spelling
    texts = [spelling, spelling.lower()]
    if spelling.isalpha():
        texts.append(spelling.capitalize())
    if spelling.isascii() and len(spelling) <= 6:
        texts.append(spelling.upper())
    if spelling.isascii() and "/" in spelling[1:]:
        texts.append(spelling.replace("/", "_"))
    if "/" in spelling[1:]:
        texts += [text.replace("/", gap) for text in texts[:2] for gap in (" / ", "/ ")]
    texts += [text.replace("µ", "μ") for text in texts]  # the micro sign and the Greek letter
    return tokenised(vocabulary, texts)


def tokenised(vocabulary: Vocabulary, texts: Iterable[str]) -> list[Pattern]:
    patterns: dict[Pattern, None] = {}
    for text in dict.fromkeys(filter(None, texts)):
        for lead in _LEADS if text[0].isalnum() else _LEADS[:4]:
            tokens = vocabulary.encode(lead + text)
            if lead and tokens and vocabulary.texts[tokens[0]] == lead:
                tokens = tokens[1:]
            if tokens:
                patterns[tuple(vocabulary.classes[token] for token in tokens)] = None
    return list(patterns)


def _cases(phrase: str) -> list[str]:
    words = phrase.split(" ")
    return [
        phrase,
        phrase.lower(),
        phrase.upper(),
        phrase.title(),
        phrase.capitalize(),
        phrase[:1].upper() + phrase[1:],
        " ".join(word[:1].upper() + word[1:] for word in words),
    ]


def _spacings(phrase: str) -> list[str]:
    words = phrase.split(" ")
    gaps = range(len(words) - 1)

    def joined(chosen: tuple[int, ...], filler: str) -> str:
        return "".join(
            word + (filler if i in chosen else " ") for i, word in enumerate(words)
        ).strip()

    sizes = range(1, len(gaps) + 1) if len(gaps) <= _FREELY_SPACED_GAPS else (1, len(gaps))
    doubled = [joined(chosen, "  ") for size in sizes for chosen in combinations(gaps, size)]
    return doubled + [joined((gap,), filler) for gap in gaps for filler in "\n\t"]
