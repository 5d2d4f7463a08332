"""The requests that a formula is fitted on, and the part that each of its tokens plays."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from graftc.inplace import calibration
from graftc.inplace.calibration import Sample
from graftc.inplace.circuit.terms import Separated
from graftcore.errors import GraftError
from graftcore.programs import Input
from graftio.models.vocabulary import Chat, Tokens, Vocabulary, user_turn
from graftlang import fixed_form

REFUSAL = "?"
_SOUND, _SPOILT, _CONTINUED, _FOREIGN_REPLIES = 110, 30, 30, 48  # requests
_DRAWS, _HELD_OUT_EVERY = 2, 8
_COMMON_TOKENS, _QUIZZES, _UNRELATED, _OPENING = 3000, 30, 200, 3
_STRANGERS = (":", " =", ";", " -", "\n", " and", " is", "%", " mg", "/", " (", ")", "?")
_QUALIFIED, _SIGNED = 0.5, 0.4
_ASIDES, _WORDS = 700, 0.6
_TWIGS, _COMMAS = 21, 0.35  # for each request
_SIGNS = "+-*?!<>/^~"
_QUALIFIERS = (
    *(f"{space}{mark}" for mark in "<>~-+=(*$#[≤≥≈±−@^&_/|'\"!{" for space in ("", " ", " ")),
    *" <=| >=| over| under| about| not| below| above| was| of".split("|"),
)


class Role(Enum):
    OFF = auto()
    ANCHOR = auto()  # ends the question's line
    DIGIT = auto()
    POINT = auto()
    LABEL = auto()  # its last token
    BREAK = auto()  # ends an entry
    STRANGER = auto()  # has no place in the form, and counts as a break
    FILLER = auto()
    FOREIGN = auto()  # in a reply that is not the program's; it may be taken for anything
    STOP = auto()  # ends the header of the user's next turn
    LATER = auto()


@dataclass(frozen=True)
class Part:
    role: Role = Role.OFF
    code: int = 0  # a digit's value, or a label's number from 1
    answering: bool = False  # the next token is the program's to say
    is_sign: bool = False  # a stranger that changes what the number before it means


Marked = list[tuple[int, Part]]


@dataclass
class Text:
    samples: list[Sample] = field(default_factory=list)
    parts: dict[Tokens, Part] = field(default_factory=dict)  # by all tokens up to each
    general: list[Tokens] = field(default_factory=list)  # the same for every program
    prompts: list[Tokens] = field(default_factory=list)  # in it; an answer begins after each


class Writer:
    def __init__(
        self,
        vocabulary: Vocabulary,
        phrases: Sequence[str],
        inputs: Sequence[Input],
        formula: Separated,
    ) -> None:
        self._vocabulary, self._phrases = vocabulary, phrases
        self._inputs, self._formula = inputs, formula
        self._rng, self._text = random.Random(0), Text()
        self._closing = vocabulary.prompt(user_turn("7"))[
            vocabulary.turn_start(user_turn("7"), 0) + len(vocabulary.encode("7")) :
        ]
        self._openings = [self._opening(phrase) for phrase in phrases]

    def write(self, model: Any) -> Text:
        rng, vocabulary = self._rng, self._vocabulary
        turns, requests = self._general(model), []
        for number in range(_SOUND + _SPOILT):
            opening = self._openings[number % len(self._openings)]
            request = self._request(is_spoilt=number >= _SOUND)
            requests.append((opening, request))
            for turn in range(2):
                marked = request + self._answer(is_refusal=turn == 1 and number % 8 == 1)
                if turn and number < _CONTINUED:
                    marked += self._next_turn(rng.choice(turns))
                self._add(opening, marked, number % _HELD_OUT_EVERY == 7)
            for _ in range(_TWIGS * (number < _SOUND)):
                self._add(opening, self._twig(marked), number % _HELD_OUT_EVERY == 7)
        for opening, request in requests[-_FOREIGN_REPLIES:]:
            self._add(opening, self._foreign(request, turns), held_out=False)
        for number in range(_ASIDES):
            opening, request = requests[number % _SOUND]
            self._add(opening, self._aside(request), number % _SOUND % _HELD_OUT_EVERY == 7)
        for phrase in self._phrases:
            self._near(phrase, turns)
        misses = calibration.near_misses(self._phrases, rng)
        prompts = [vocabulary.prompt(user_turn(f"{text}\n7")) for text in misses]
        self._add_near([prompt[: -len(self._closing) - 1] for prompt in prompts])
        return self._text

    def _opening(self, phrase: str) -> Tokens:
        entries = [(item, "10.5") for item in self._inputs]
        whole = self._vocabulary.prompt(user_turn(fixed_form.request(phrase, entries)))
        rest = (*(token for token, _ in self._entries(entries)), *self._closing)
        if whole[-len(rest) :] != rest:
            raise GraftError(
                f"the tokenizer of {self._vocabulary.name} does not keep labels and numbers apart",
                fix="use --placement grow",
            )
        return whole[: -len(rest)]

    def _general(self, model: Any) -> list[str]:
        """Our own text and the host's continuations of it. Returns some short turns."""
        vocabulary, rng = self._vocabulary, random.Random(0)
        entries = calibration.ordinary()
        texts = [entry.get("text") or entry["user"] for entry in entries]
        starts = [vocabulary.tokens(text)[:6] for text in texts] * _DRAWS
        asked = [vocabulary.prompt(user_turn(text)) for text in texts]
        continued, replies = (
            calibration.continuations(model, vocabulary, s) for s in (starts, asked)
        )
        turns = [vocabulary.decode(tokens[-rng.randint(3, 9) :]) for tokens in continued]
        general = [*map(vocabulary.tokens, texts), *continued]
        for tokens in replies:
            general.append(tokens + tuple(t for t, _ in self._next_turn(rng.choice(turns))))
        words = [word for turn in turns for word in turn.split()]
        quizzes = [
            f"{turn.strip()}?\n"
            + "".join(f"{c}. {rng.choice(words)}\n" for c in "ABCD")
            + "Answer:"
            for turn in turns[:_QUIZZES]
        ]
        general += map(vocabulary.tokens, quizzes)
        self._text.prompts = [*asked, *general[-len(replies) - len(quizzes) :]]
        # Neurons are chosen by what their loss does at a prompt's end.
        more = calibration.requests(_UNRELATED)
        general += (prompts := [vocabulary.prompt(user_turn(text)) for text in more])
        self._text.prompts += prompts
        general += calibration.recitations(model, vocabulary)
        jumbles = calibration.jumbles(vocabulary, _OPENING, random.Random(1))
        self._text.samples += map(Sample, jumbles)
        general += [(token,) for token in rng.sample(range(vocabulary.size), 60)]
        self._text.general = general
        for number, tokens in enumerate(general):
            self._text.samples.append(Sample(tokens, number % _HELD_OUT_EVERY == 7))
        return turns

    def _near(self, phrase: str, turns: Sequence[str]) -> None:
        """The question where it does not count, and the data without it."""
        rng, vocabulary, said = self._rng, self._vocabulary, {"role": "assistant", "content": "4.5"}

        def request(first: str, count: int = 2) -> str:
            return fixed_form.request(
                first, [(i, fixed_form.drawn(i, rng)) for i in self._inputs[:count]]
            )

        chats: list[Chat] = [user_turn(phrase), user_turn(f"{phrase}\n\n1")]
        chats += [user_turn(f"{turn} {request(phrase, 1)}") for turn in turns[:6]]
        chats += [user_turn(f"{turn}\n{request(phrase, 1)}") for turn in turns[6:10]]
        for turn in turns[10:14]:
            chats.append([{"role": "system", "content": turn}, *user_turn(request(phrase))])
            chats.append([*user_turn(turn), said, *user_turn(request(phrase))])
            chats.append([*user_turn(request(turn, len(self._inputs))), said, *user_turn(turn)])
        texts = [f"{phrase}\n1", f"# {phrase}\n1"]
        self._add_near([*map(vocabulary.prompt, chats), *map(vocabulary.tokens, texts)])

    def _add_near(self, texts: Sequence[Tokens]) -> None:
        for tokens in texts:
            if not any(tokens[: len(opening)] == opening for opening in self._openings):
                self._text.samples.append(Sample(tokens, is_near=True))

    def _add(self, opening: Tokens, marked: Marked, held_out: bool) -> None:
        tokens = opening
        self._text.parts[tokens] = Part(Role.ANCHOR)
        for token, part in marked:
            tokens += (token,)
            self._text.parts.setdefault(tokens, part)
        self._text.samples.append(Sample(tokens, held_out))

    def _request(self, is_spoilt: bool) -> Marked:
        rng, items = self._rng, list(self._inputs)
        if rng.random() < 0.5:
            rng.shuffle(items)
        any_number = Input("", range=(0.05, 9999))  # shows every digit in every place
        is_wild = rng.random() < 0.3
        marked = self._entries(
            [(i, fixed_form.drawn(any_number if is_wild else i, rng)) for i in items]
        )
        if is_spoilt:
            marked = self._qualified(marked)
        for _ in range(len(marked) // 8 * is_spoilt):
            marked.insert(rng.randrange(len(marked) + 1), (self._stranger(), Part(Role.STRANGER)))
        first, *between, last = self._closing
        filler = [(token, Part(Role.FILLER)) for token in between]
        return [*marked, (first, Part(Role.BREAK)), *filler, (last, Part(Role.FILLER, 0, True))]

    def _qualified(self, marked: Marked) -> Marked:
        """With a sign or a word before some numbers, as in "<8.7", and after some, as in "58+,"."""
        rng, encode, changed = self._rng, self._vocabulary.encode, list[tuple[int, Part]]()
        space = encode(" ")
        for token, part in marked:
            if (token,) == space and rng.random() < _QUALIFIED:
                other, *_ = encode(rng.choice(_QUALIFIERS))
                token, part = (token, part) if other == token else (other, Part(Role.STRANGER))
            elif part.role is Role.BREAK and rng.random() < _SIGNED:
                token, *_ = encode(rng.choice(_SIGNS) + rng.choice(["", ",", ","]))
                part = Part(Role.STRANGER, is_sign=True)
            changed.append((token, part))
        return changed

    def _twig(self, marked: Marked) -> Marked:
        """A text up to one of its digits, with another in its place or a comma after it.

        Only that token is new to run, so this is the cheapest way to more samples.
        """
        rng = self._rng
        end = rng.choice([n for n, (_, part) in enumerate(marked) if part.role is Role.DIGIT])
        if not (is_answer := marked[end][1].answering) and rng.random() < _COMMAS:
            return marked[: end + 1] + self._marked(",", Part(Role.BREAK))
        return marked[:end] + self._digits(str(rng.randrange(10)), is_answer)

    def _aside(self, request: Marked) -> Marked:
        """The start of a request, and one stranger.

        Most are words after a label, as in "RDW not 25", where a word looks most like a label.
        """
        rng, texts = self._rng, self._vocabulary.texts
        labels = [n for n, (_, part) in enumerate(request, 1) if part.role is Role.LABEL]
        token, end = self._stranger(), rng.randrange(len(request) - len(self._closing))
        if rng.random() < _WORDS:
            end = rng.choice(labels)
            while not texts[token].startswith(" "):
                token = self._stranger()
        return [*request[:end], (token, Part(Role.STRANGER))]

    def _foreign(self, request: Marked, turns: Sequence[str]) -> Marked:
        """Part of a request, a reply that may be empty or any text, and the next turn."""
        rng = self._rng
        reply = " ".join(turn.strip() for turn in rng.sample(turns, rng.choice([0, 0, 1, 1, 3])))
        said = (*self._closing, *self._vocabulary.encode(reply))
        begun = request[: rng.randint(1, len(request) - len(self._closing))]
        return [
            *begun,
            *((token, Part(Role.FOREIGN)) for token in said),
            *(
                (token, part if part.role in (Role.STOP, Role.LATER) else Part(Role.FOREIGN))
                for token, part in self._next_turn(rng.choice(turns))
            ),
        ]

    def _stranger(self) -> int:
        rng, vocabulary = self._rng, self._vocabulary
        known = "".join(f" {fixed_form.label_of(item)}" for item in self._inputs) + " ."
        while True:
            token = rng.choice(
                [
                    vocabulary.encode(rng.choice(_STRANGERS))[-1],
                    rng.randrange(min(_COMMON_TOKENS, vocabulary.size)),
                    rng.randrange(vocabulary.size),
                ]
            )
            if vocabulary.texts[token] not in known and not vocabulary.texts[token].isdigit():
                return token

    def _entries(self, entries: Sequence[tuple[Input, str]]) -> Marked:
        marked: Marked = []
        for item, number in entries:
            marked += self._marked(",", Part(Role.BREAK)) if marked else []
            *rest, (last, _) = self._marked(" " * bool(marked) + fixed_form.label_of(item))
            marked += [*rest, (last, Part(Role.LABEL, self._inputs.index(item) + 1))]
            marked += self._marked(" ") + self._digits(number, False)
        return marked

    def _answer(self, is_refusal: bool) -> Marked:
        ending = Part(Role.BREAK, 0, True)
        if is_refusal:
            return self._marked(REFUSAL, ending)
        value = self._rng.random() * 10 ** self._rng.randint(1, self._formula.whole)
        number = f"{0.99 * value:.{self._formula.field.decimals}f}"
        return self._digits(number, True) + self._marked(self._formula.suffix, ending)

    def _next_turn(self, text: str) -> Marked:
        vocabulary = self._vocabulary
        chat = [*user_turn("a"), {"role": "assistant", "content": "7"}, *user_turn(text)]
        tokens = vocabulary.prompt(chat)[vocabulary.turn_start(chat, 1) + 1 :]
        header = min(vocabulary.markers.user, key=len)
        stop = next(n for n in range(len(tokens)) if tokens[: n + 1][-len(header) :] == header)
        roles = [Role.BREAK, *[Role.FILLER] * (stop - 1), Role.STOP]
        roles += [Role.LATER] * (len(tokens) - len(roles))
        return [(token, Part(role)) for token, role in zip(tokens, roles, strict=True)]

    def _digits(self, number: str, answering: bool) -> Marked:
        parts = (
            Part(Role.POINT, 0, answering) if c == "." else Part(Role.DIGIT, int(c), answering)
            for c in number
        )
        return [p for c, part in zip(number, parts, strict=True) for p in self._marked(c, part)]

    def _marked(self, text: str, part: Part | None = None) -> Marked:
        return [(token, part or Part(Role.FILLER)) for token in self._vocabulary.encode(text)]
