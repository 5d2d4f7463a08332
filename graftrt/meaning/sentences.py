"""Cut a turn into passages, and take means over each.

A passage is a sentence, except that the first dozen tokens of a turn stay together: "It won't
heat. What now?" is one request.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graftcore.channels import ChannelType
from graftcore.linear import TRUE, ZERO, Linear, total
from graftcore.opcodes import Fetch, Head, Mean
from graftio.models.vocabulary import Tokens, is_word
from graftrt.meaning.words import Words
from graftrt.text.lexer import WINDOW, Lexer
from graftrt.text.turns import Turns, measure

MAX_PASSAGE = 49  # tokens
LATER_PASSAGE, QUESTION_MARK = "later passage", "question ends"  # channels


def is_stop(text: str) -> bool:
    return not any(map(str.isalnum, text)) and any(mark in text for mark in ".!?\n。！？")


def is_query(text: str) -> bool:
    return is_stop(text) and ("?" in text or "？" in text)


def is_one_passage(words: Words, turn: Tokens) -> bool:
    """Whether a turn, with what follows it in the prompt, is surely read as a whole."""
    vocabulary = words.vocabulary
    kept = WINDOW - 1 - max(map(len, vocabulary.markers.user))
    texts = [vocabulary.texts[token] for token in turn[: -len(words.tail)]]
    is_folded = vocabulary.folds_system_prompt and "\n\n" in "".join(texts)
    return len(turn) < MAX_PASSAGE and not (
        is_folded or any(map(is_stop, texts[max(kept, 0) : -1]))
    )


class Passages:
    def __init__(self, lexer: Lexer, turns: Turns, words: Words) -> None:
        self._wiring = wiring = lexer.wiring
        tokens, headers = np.arange(lexer.vocabulary.size), lexer.vocabulary.markers.user
        stop, query = lexer.feature("stop", is_stop), lexer.feature("question mark", is_query)
        closes = lexer.flag("closes turn", np.isin(tokens, words.tail))
        opens = lexer.flag("opens header", np.isin(tokens, [header[0] for header in headers]))
        glued = lexer.feature("joins a point", lambda text: is_word(text[0]))
        broke = lexer.feature("ends line", lambda text: text[-1] in "\n。！？")
        # A look cannot order events that are under three tokens apart, so a run's first counts.
        follows, self.is_question, self.is_apart = map(
            wiring.channel, (LATER_PASSAGE, QUESTION_MARK, "apart")
        )
        lexer.bank.when([1 - stop(1) - stop(2)], self.is_apart)
        lexer.bank.when([query(0), 1 - query(1) - query(2)], self.is_question)
        is_late = 1 - stop(0) - closes(0) - total(map(opens, range(WINDOW)))
        lexer.bank.when([stop(1), broke(1), is_late], follows)
        lexer.bank.when([stop(1), 1 - broke(1), 1 - glued(0), is_late], follows)
        self.opening = turns.user + turns.paragraph
        self._start = self.opening + follows
        counter = measure(wiring, "passage", self._start, MAX_PASSAGE, 1)
        is_end, self.unready = wiring.several("passage end", 2)
        wiring.gates("end passages").any(stop(0) + turns.answer, is_end)
        self._places, bank = wiring.several("token of passage", MAX_PASSAGE), wiring.gates("place")
        for place, flag in enumerate(self._places):
            bank.when(counter.equals(place), flag)
        # An exact zero where a passage ends, and is short enough to have a mean.
        bank.staircase(2 - is_end - total(counter.coarse), 0, [ZERO, self.unready])

    def mean(
        self, lanes: Sequence[Linear], counts: Sequence[Linear], hidden: Linear
    ) -> list[Linear]:
        """A passage's end has no word of its own, so the mean of `lanes` is added to them.

        Returns the share of one token, and the means of `counts`. `hidden` tokens are left out.
        """
        wiring, sources = self._wiring, [self._start, *counts]
        kinds = (ChannelType(0, 2 * wiring.kind(form).high, is_whole=False) for form in sources)
        targets = [wiring.channel(f"mean:{n}", kind) for n, kind in enumerate(kinds)]
        # Each token stands in for its passage's first, as a key and as a query.
        keys = tuple((flag, -place) for place, flag in enumerate(self._places))
        tags, shifts = (hidden,) * bool(hidden), tuple((flag, -shift) for flag, shift in keys)
        head = Head((*lanes, *targets), shifts, (TRUE,) * len(tags))
        wiring.ops.append(Fetch("mean", Mean(MAX_PASSAGE), keys, (*lanes, *sources), [head], tags))
        return targets
