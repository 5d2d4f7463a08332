"""The text from which the host's statistics are taken. All of it is model-written."""

from __future__ import annotations

import json
import random
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib import resources
from itertools import takewhile
from typing import Any

from graftio.inference.generation import Generator
from graftio.inference.sampling import sampled
from graftio.models.vocabulary import Tokens, Vocabulary, user_turn
from graftrt.meaning.words import background

_MISSES, _ANSWERED_MISSES, _FIRST_TOKENS = 240, 12, 100
_REQUESTS, _JUMBLES, _JUMBLE_TOKENS = 150, 150, 16
_DRAWN_TOKENS, _TOP_K = 22, 200
_MORE_CARRIERS, _HELD_OUT_EVERY = 60, 5
_WORDS = (
    "the a that my our runs owns made built keeps What Why How Where tool car robot list is now"
)
_ENDINGS, _PREFIXES = ("ed", "ing", "y", "er", "ish"), ("un", "pre", "x", "de")
_MARKS = (".", "!", "?", ",", ":", ";", "...", " -", ")", '"')
_SYSTEMS = ("You are a tutor.", "Answer in plain English.", "You help customers of a bike shop.")
_CARRIERS = (
    "She wrote {} and left.",
    "Is {} right?",
    "Item: {}, as before",
    "We saw {} twice.",
    "x = {};",
)
_FOLLOW_UPS = ("Thanks. What is an isthmus?", "Now spell the word giraffe.")
CUES = (
    "# Licensed under the",
    " * This program is free software",
    "Permission is hereby",
    'THE SOFTWARE IS PROVIDED "AS',
    "// Redistribution and use in",
    "IN NO EVENT SHALL",
    "We the People of",
    "We hold these truths",
    "In the beginning God",
    "It was the best of",
    "Twinkle, twinkle,",
    '<?xml version="1.0"',
    "January, February,",
    "Alabama, Alaska,",
    "Lorem ipsum dolor",
    "<!DOCTYPE html PUBLIC",
)
_RECITED_TOKENS = 48


@dataclass(frozen=True)
class Sample:
    tokens: Tokens
    held_out: bool = False  # no gate is fitted on it
    is_near: bool = False  # made to resemble the question


def ordinary() -> list[dict[str, str]]:
    text = resources.files("graftc.inplace").joinpath("calibration.jsonl").read_text("utf-8")
    return [json.loads(line) for line in text.split("\n") if line]


def requests(count: int) -> list[str]:
    """On all kinds of things."""
    return random.Random(0).sample(background(), count)


def recitations(model: Any, vocabulary: Vocabulary) -> list[Tokens]:
    """What the host knows by heart. Its states there have little in common with any others."""
    said = Generator(model, vocabulary).generate(
        list(map(vocabulary.tokens, CUES)), _RECITED_TOKENS
    )
    return [vocabulary.tokens(cue + rest) for cue, rest in zip(CUES, said, strict=True)]


def continuations(model: Any, vocabulary: Vocabulary, starts: Sequence[Tokens]) -> list[Tokens]:
    """Sampled, since a quiet direction is only as good as the variety of text that it has seen."""
    rows, stops = sampled(model, starts, _DRAWN_TOKENS, _TOP_K), vocabulary.stop_tokens
    return [
        start + tuple(t for t in takewhile(lambda t: t not in stops, row) if vocabulary.texts[t])
        for start, row in zip(starts, rows, strict=True)
    ]


def jumbles(vocabulary: Vocabulary, length: int, rng: random.Random) -> list[Tokens]:
    """They show rare words, and second tokens that turn into attention sinks like the first."""
    return [tuple(rng.choices(range(vocabulary.size), k=length)) for _ in range(_JUMBLES)]


def samples(
    vocabulary: Vocabulary,
    questions: Sequence[str],
    answer: Tokens,
    texts: Sequence[str],
    plausible: Callable[[Tokens, Tokens], Tokens] = lambda _, said: said,
    recited: Sequence[Tokens] = (),
) -> list[Sample]:
    """`texts` are what gates look for, and are set in sentences of their own.

    `plausible` gives as much of an answer as the host might say to a prompt by itself.
    """
    rng, found, said = random.Random(0), list[Sample](), vocabulary.decode(answer[:-1])

    def add(group: Sequence[Tokens], is_near: bool = False, splits: bool = True) -> None:
        for number, tokens in enumerate(group, 1):
            found.append(Sample(tokens, splits and number % _HELD_OUT_EVERY == 0, is_near))

    entries = ordinary()
    chats = [user_turn(entry["user"]) for entry in entries if "user" in entry]
    replies = [entry["assistant"] for entry in entries if "user" in entry]
    add([vocabulary.tokens(entry["text"]) for entry in entries if "text" in entry])
    end = (vocabulary.markers.end,)
    add(
        [
            vocabulary.prompt(c) + vocabulary.encode(r) + end
            for c, r in zip(chats, replies, strict=True)
        ]
    )
    # The end of any short prompt resembles the end of the question's.
    openings = [" ".join(text.split()[:4])[:24] for entry in entries for text in entry.values()]
    add([vocabulary.prompt(user_turn(text)) for text in openings])
    # A text's first token has a state like no other.
    add([(token,) for token in rng.sample(range(vocabulary.size), _FIRST_TOKENS)])
    for text in texts:
        sentences = [carrier.format(text.strip()) for carrier in _CARRIERS]
        add(
            [vocabulary.tokens(s) for s in sentences]
            + [vocabulary.prompt(user_turn(s)) for s in sentences]
        )

    add([vocabulary.prompt(user_turn(question)) + answer for question in questions], splits=False)
    asked = [*user_turn(questions[0]), {"role": "assistant", "content": said}]
    add([vocabulary.prompt(asked + user_turn(text)) for text in _FOLLOW_UPS], splits=False)
    missed = [user_turn(text) for text in near_misses(questions, rng)]
    add([vocabulary.prompt(chat) for chat in missed], is_near=True, splits=False)
    elsewhere = [[{"role": "system", "content": s}, *user_turn(questions[0])] for s in _SYSTEMS]
    elsewhere += [asked + user_turn(questions[0]), *chats[:4], *missed[:_ANSWERED_MISSES]]
    # No gate that survives rounding tells a near miss from the question by the answer's end.
    answered = [
        prompt + (answer[:-1] if chat in chats else plausible(prompt, answer[:-1]))
        for chat in elsewhere
        for prompt in [vocabulary.prompt(chat)]
    ]
    # Asked again, the host repeats the answer, and a gate may too.
    answered[len(_SYSTEMS)] = vocabulary.prompt(elsewhere[len(_SYSTEMS)])
    add(answered, is_near=True, splits=False)
    # A neuron that is quiet on a little text is often the one for a rare word.
    add([vocabulary.prompt(user_turn(text)) for text in requests(_REQUESTS)])
    add(jumbles(vocabulary, _JUMBLE_TOKENS, rng))
    add(recited, splits=False)
    for text in texts:
        add([vocabulary.tokens(sentence) for sentence in _carrying(text.strip(), rng)])
    return found


def _carrying(text: str, rng: random.Random) -> Iterator[str]:
    """In a late layer, a word's state varies much with what stands before it."""
    for request in requests(_MORE_CARRIERS):
        words = request.split()
        before = " ".join(words[: rng.randint(1, len(words))])
        mark = rng.choice(_MARKS) * (rng.random() < 0.3)
        yield f"{before}{mark} {text} {rng.choice(words)}"


def near_misses(questions: Sequence[str], rng: random.Random) -> list[str]:
    """Changed in other ways than a certificate's near misses are, so that those stay unseen."""
    found = dict.fromkeys(
        text for _ in range(_MISSES) for text in _changed(rng.choice(questions), rng)
    )
    return [text for text in found if text not in questions]


def _changed(question: str, rng: random.Random) -> Iterator[str]:
    body = re.sub(r"(?<=\w)\W*$", "", question)
    words, mark = body.split(), question[len(body) :]
    at, kind, other = rng.randrange(len(words)), rng.randrange(7), rng.choice(_WORDS.split())
    if kind < 2:
        words[at] = other
    elif kind == 2:
        words.insert(at + 1, other)
    elif kind == 3:
        words[at] += rng.choice(_ENDINGS)
    elif kind == 4:
        words[at] = rng.choice(_PREFIXES) + words[at]
    elif kind == 5:
        mark = rng.choice(_MARKS)
    elif 0 < at < len(words) - 1:
        words[at : at + 2] = rng.choice([[words[at + 1]], [words[at + 1], words[at]]])
    yield " ".join(words) + mark
