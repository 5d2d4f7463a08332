"""What the graft does with each of many prompts, from its core alone."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch

from graftcert.screen.core import SILENT, Core, Output
from graftcore.programs import MAX_ANSWER_TOKENS, MAX_FIXED_TOKENS, Program
from graftio.cli import progress
from graftio.models.vocabulary import Chat, Tokens, Vocabulary

HOST, ANSWERED, TAUGHT, DISTURBED = "host", "answered", "taught", "disturbed"
_BATCH_TOKENS = 3072
_OPENING, _SHARERS = 16, 8  # so many prompts that open alike get batches of their own
_FIRST_GUESS = 20  # tokens


@dataclass(frozen=True)
class Screened:
    outcome: str  # who has the next word
    program: str | None = None
    answer: str | None = None


class Screen:
    def __init__(self, core: Core, vocabulary: Vocabulary) -> None:
        self.core, self.vocabulary = core, vocabulary

    def outputs(self, sequences: Sequence[Tokens], with_gates: bool = False) -> list[Output]:
        batches, found = list(_batches(list(dict.fromkeys(sequences)))), dict[Tokens, Output]()
        # The operations are too small to share out, so each core takes whole batches.
        threads = torch.get_num_threads()
        pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))
        try:
            pending = [pool.submit(self.core.run, batch, with_gates) for batch in batches]
            for batch, outputs in zip(progress(batches, "screening"), pending, strict=True):
                found.update(zip(batch, outputs.result(), strict=True))
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(threads)
        return [found[sequence] for sequence in sequences]

    def screen(self, contents: Sequence[Chat | str]) -> list[Screened]:
        prompts = self.vocabulary.tokens_of_all(contents)
        outputs = self.outputs(prompts)
        answers = self._finished(
            {p for p, o in zip(prompts, outputs, strict=True) if o.said[-1] != SILENT}
        )
        results = []
        for prompt, output in zip(prompts, outputs, strict=True):
            if output.stray.any() or answers.get(prompt, ()) is None:
                results.append(Screened(DISTURBED))
            elif (said := answers.get(prompt)) is not None:
                results.append(
                    Screened(ANSWERED, self._name(output.owner[-1]), self.vocabulary.decode(said))
                )
            elif output.taught.any():
                results.append(Screened(TAUGHT, self._name(output.owner[output.taught][-1])))
            else:
                results.append(Screened(HOST))
        return results

    def answer(self, chats: Sequence[Chat | str], tokens: int) -> list[str]:
        """As an engine's, but empty where the host would speak."""
        return [result.answer or "" for result in self.screen(chats)]

    def is_answered_by(self, output: Output, programs: Sequence[Program]) -> bool:
        """Whether one of them has the word after the prompt."""
        speaker = self._name(output.owner[-1]) if output.said[-1] != SILENT else None
        return any(program.name == speaker for program in programs)

    def _name(self, owner: int) -> str | None:
        return self.core.names[owner] if owner >= 0 else None

    def _finished(self, prompts: set[Tokens]) -> dict[Tokens, Tokens | None]:
        """Guess each whole answer, and correct it until every token confirms the next."""
        filler, stops = self.vocabulary.encode("a")[-1:], [*self.vocabulary.stop_tokens, SILENT]
        guesses = dict.fromkeys(sorted(prompts), filler * _FIRST_GUESS)
        answers: dict[Tokens, Tokens | None] = dict.fromkeys(prompts)
        for _ in range(MAX_ANSWER_TOKENS):
            if not guesses:
                break
            asked, guesses = guesses, {}
            outputs = self.outputs([prompt + guess for prompt, guess in asked.items()])
            for (prompt, guess), output in zip(asked.items(), outputs, strict=True):
                said = output.said[len(prompt) - 1 :]
                end = next(iter(np.flatnonzero(np.isin(said, stops))), len(said))
                text = tuple(said[:end].tolist())
                if end == len(said) and end <= 2 * MAX_FIXED_TOKENS:
                    guesses[prompt] = text + filler * end
                elif text[: len(guess)] != guess[:end]:
                    guesses[prompt] = text
                elif end < len(said) and said[end] != SILENT:
                    answers[prompt] = text
        return answers


def _batches(sequences: Sequence[Tokens]) -> Iterator[list[Tokens]]:
    groups: dict[Tokens, list[Tokens]] = {}
    for sequence in sequences:
        groups.setdefault(sequence[:_OPENING], []).append(sequence)
    rest = [s for some in groups.values() if len(some) < _SHARERS for s in some]
    for some in [*(some for some in groups.values() if len(some) >= _SHARERS), rest]:
        shared = _OPENING * (some is not rest)
        batch: list[Tokens] = []
        for sequence in sorted(some, key=lambda sequence: (len(sequence), sequence)):
            is_full = (len(batch) + 1) * (len(sequence) - shared) > _BATCH_TOKENS
            if batch and (is_full or len(sequence) > 1.5 * len(batch[0]) + 16):
                yield batch
                batch = []
            batch.append(sequence)
        if batch:
            yield batch
