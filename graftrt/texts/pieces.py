"""What is said for each token of a text: itself, or several *pieces*.

A text's first token loses its space or its quotation mark, its last may share a token with the
closing mark, and JSON has other spellings for some.
"""

from __future__ import annotations

import re
from functools import lru_cache
from math import ceil, log

import numpy as np
from numpy.typing import NDArray

from graftio.models.vocabulary import Tokens, Vocabulary
from graftlang.texts import escaped

# Each kind of quotation mark: those that open, and those that close.
MARKS = {"double": ('"', '"'), "single": ("'", "'"), "curly": ("“«「", "”»」")}
EDGE_PIECES, MAX_PIECES = 4, 16
_MAX_BASE = 16  # of a token's digits, which bear the noise of two fetches
_ESCAPED, _MARKERS = 640, 32  # so many have a spelling in JSON; each piece takes a neuron
_OPENER = re.compile(r"([\s(\[=:]*)([\"'“«「])(.*)", re.DOTALL)
_CONTRACTION = re.compile(r"(?i)'(s|t|m|d|re|ve|ll)")


def opened(text: str, kind: str) -> tuple[str, str] | None:
    """What stands before and after the mark, if a token may open such a quotation."""
    found = _OPENER.fullmatch(text)
    if not found or found[2] not in MARKS[kind][0] or _CONTRACTION.fullmatch(text):
        return None
    return found[1], found[3]


def closed(text: str, kind: str) -> str | None:
    """What stands before the mark, if a token may close such a quotation."""
    before, *rest = re.split(f"[{MARKS[kind][1]}]", text, maxsplit=1)
    is_apostrophe = kind == "single" and rest and rest[0][:1].isalnum()
    opens = (parts := opened(text, kind)) and parts[0]
    return before if rest and not (is_apostrophe or opens) else None


class Pieces:
    def __init__(self, vocabulary: Vocabulary, escapes_edges: bool) -> None:
        self._vocabulary, self._escapes_edges = vocabulary, escapes_edges
        self.places = ceil(log(vocabulary.size, _MAX_BASE) - 1e-9)
        self.base = ceil(vocabulary.size ** (1 / self.places))
        texts = vocabulary.texts
        self._by_text = {text: token for token, text in reversed([*enumerate(texts)]) if text}
        self.edge_texts = [_edge_of(text) for text in texts]
        self.edges = list(map(self._edge, range(vocabulary.size)))  # None if it cannot be said
        self.spellings = self._in_json()
        # How many pieces a token has in JSON, or 0 if it stays as it is.
        self.sizes = np.zeros(vocabulary.size, int)
        self.sizes[list(self.spellings)] = list(map(len, self.spellings.values()))
        self.is_control = np.array([not text for text in texts])
        self.is_lost = self.is_control | [escaped(text) != text for text in texts]
        self.is_lost[list(self.spellings)] = False

    def has_edge(self, escapes: bool) -> list[bool]:
        """Whether each token can start a text. Where edges are plain, JSON may need others."""
        return [
            pieces is not None and (self._escapes_edges or not escapes or escaped(own or "") == own)
            for pieces, own in zip(self.edges, self.edge_texts, strict=True)
        ]

    def has_tail(self, escapes: bool) -> list[bool]:
        """Whether what each has before a closing mark is its edge, and one token."""
        rows = zip(
            self.has_edge(escapes), self.edges, self.edge_texts, self._vocabulary.texts, strict=True
        )
        return [
            is_said and len(pieces or ()) == 1 and {closed(text, k) for k in MARKS} <= {None, edge}
            for is_said, pieces, edge, text in rows
        ]

    @property
    def is_cut(self) -> list[bool]:
        """Whether each token's edge lacks more than a space."""
        pairs = zip(self.edge_texts, self._vocabulary.texts, strict=True)
        return [edge != text.lstrip(" ") for edge, text in pairs]

    def digits(self, tokens: NDArray[np.int64]) -> NDArray[np.int64]:
        """[places, tokens], with 0 in the middle of each digit's range."""
        powers = self.base ** np.arange(self.places)[:, None]
        return np.asarray(tokens // powers % self.base - self.base // 2)

    def _edge(self, token: int) -> Tokens | None:
        vocabulary = self._vocabulary
        text, edge = vocabulary.texts[token], self.edge_texts[token]
        if not text or edge is None:
            return None
        said = escaped(edge) if self._escapes_edges else edge
        if said == text:
            return (token,)
        if text == f" {said}":  # which may be only some bytes of a character
            pieces = self._without_space(token)
        elif "\ufffd" in said:
            return None
        else:
            pieces = self._spelled(said)
        return pieces if len(pieces) <= EDGE_PIECES else None

    def _spelled(self, text: str) -> Tokens:
        return (self._by_text[text],) if text in self._by_text else self._vocabulary.encode(text)

    def _without_space(self, token: int) -> Tokens:
        """In the tokenizer's own alphabet, where a space is one character too."""
        backend = self._vocabulary.tokenizer.backend_tokenizer
        return tuple(own.id for own in backend.model.tokenize(backend.id_to_token(token)[1:]))

    def _in_json(self) -> dict[int, Tokens]:
        """A template's marker loses its first character to an escape, so no server takes it."""
        vocabulary = self._vocabulary
        changed = [(n, escaped(x)) for n, x in enumerate(vocabulary.texts) if escaped(x) != x]
        # A tokenizer numbers its commonest tokens first, and the long ones are mostly from code.
        changed.sort(key=lambda pair: pair[0] * 8 ** len(vocabulary.texts[pair[0]].strip(" ")))
        added = sorted(vocabulary.tokenizer.added_tokens_decoder.items())
        markers = [
            (n, f"\\u{ord(own.content[0]):04x}{escaped(own.content[1:])}")
            for n, own in added
            if n < vocabulary.size and not vocabulary.texts[n] and own.content.isascii()
            if not re.search(r"\d\W*$", own.content)
        ]
        kept = [*changed[:_ESCAPED], *markers[:_MARKERS]]
        spelled = ((n, self._spelled(text)) for n, text in kept if "\ufffd" not in text)
        return {token: pieces for token, pieces in spelled if len(pieces) <= MAX_PIECES}


@lru_cache(maxsize=2)
def pieces_of(vocabulary: Vocabulary, escapes_edges: bool) -> Pieces:
    return Pieces(vocabulary, escapes_edges)


def _edge_of(text: str) -> str | None:
    """Of a token at a text's start, or of one that closes it. None if it does both."""
    for kind, (_, closers) in MARKS.items():
        if parts := opened(text, kind):
            return (
                None if any(mark in parts[1] for mark in closers) and kind != "single" else parts[1]
            )
    closings = (closed(text, kind) for kind in MARKS)
    return next((before for before in closings if before is not None), text.lstrip(" "))
