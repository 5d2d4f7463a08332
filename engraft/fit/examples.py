"""Sentences as tokens, ready for the descent."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from engraft.corpora.corpus import Corpus, Sentence, content_of
from engraft.corpora.wordings import CHAT, HELD_OUT, TEST, asides
from engraft.overlay import Target
from graftcore.errors import GraftError
from graftio.models.vocabulary import Chat, Tokens, Vocabulary

MAX_SENTENCE_TOKENS = 512

_Prompter = Callable[[Chat | str], Tokens]


@dataclass(frozen=True, eq=False)
class Example:
    prompt: Tokens
    answer: Tokens = ()  # none for an aside, where the base model's predictions are to stay
    ending: Tokens = ()  # taught after the answer, so that it stops
    relation: str = ""
    is_chat: bool = False

    @property
    def sentence_end(self) -> Tokens:
        """The answer with its full stop, and without the end of the turn."""
        return self.answer + self.ending[: len(self.ending) - self.is_chat]

    @property
    def tokens(self) -> Tokens:
        """What the model is shown."""
        return (self.prompt + self.answer + self.ending)[: -1 if self.answer else None]


@dataclass(frozen=True)
class Lesson:
    """All that one subject's rows are fitted on."""

    subject: str
    train: list[Example]
    held_out: list[Example]
    asides: list[Example]

    @property
    def examples(self) -> list[Example]:
        return [*self.train, *self.held_out, *self.asides]


def answer_tokens(vocabulary: Vocabulary, answer: str) -> Tokens:
    """With a space even in a chat's reply, so that the rows learn one spelling and not two."""
    return vocabulary.encode(f" {answer}")


def lessons(corpus: Corpus, vocabulary: Vocabulary, target: Target) -> list[Lesson]:
    by_subject: dict[str, list[Sentence]] = {}
    for sentence in corpus.sentences:
        if sentence.split != TEST:
            by_subject.setdefault(sentence.fact.subject, []).append(sentence)
    prompter = target.prompter(vocabulary)
    return [_lesson(subject, some, vocabulary, prompter) for subject, some in by_subject.items()]


def _lesson(
    subject: str, sentences: Sequence[Sentence], vocabulary: Vocabulary, prompter: _Prompter
) -> Lesson:
    def examples(held_out: bool) -> Iterator[Example]:
        return (
            _example(s, vocabulary, prompter)
            for s in sentences
            if (s.split == HELD_OUT) == held_out
        )

    others = asides(subject, {sentence.fact.relation for sentence in sentences})
    kept = [Example(prompter(content_of(*aside))) for aside in others]
    return Lesson(subject, list(examples(False)), list(examples(True)), kept)


def _example(sentence: Sentence, vocabulary: Vocabulary, prompter: _Prompter) -> Example:
    fact, content = sentence.fact, sentence.content
    ending = vocabulary.encode(".") * (fact.answer[-1] not in ".!?")
    if sentence.family == CHAT:
        ending += (vocabulary.markers.end,)
    answer = answer_tokens(vocabulary, fact.answer)
    prompt, is_chat = prompter(content), sentence.family == CHAT
    example = Example(prompt, answer, ending, fact.relation, is_chat)
    if len(example.tokens) > MAX_SENTENCE_TOKENS:
        raise GraftError(
            f"a sentence takes {len(example.tokens)} tokens; the limit is {MAX_SENTENCE_TOKENS}",
            fact.where,
            "shorten its prompt or its answer",
        )
    return example
