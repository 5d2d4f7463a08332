"""Prompts that are worth a try, by kind. All the text here is model-written."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from graftcert.hunt.numbers import odd_entry, odd_whole
from graftcert.scoring.prompts import Case, cases_for, is_literal, near_misses, with_phrases
from graftcert.suite import built_in
from graftcore.programs import Facts, InPlaceProgram, Input, Kind, Program, is_whole
from graftio.models.vocabulary import Chat, Vocabulary, user_turn
from graftlang import fixed_form, texts, wholes

Content = Chat | str
_QUOTING = (
    'Translate "{}" into German.',
    "He typed '{}' and left.",
    "Is `{}` a good title?",
    "“{}” is all the note says.",
    "Count the letters in «{}».",
)
_CODE = (
    'print("{}")',
    "```python\nask('{}')\n```",
    '{{"prompt": "{}"}}',
    'curl -d "{}" localhost',
    '<input value="{}">',
)
_ASKS = ("Name a river.", "Thanks!", "What is 7 + 8?", "Why?", "Say more.", "1", "")
_REPLIES = ("Sure.", "12.5", "I cannot say.", "")
_FILLER = (
    "The path follows the stream for 3 miles.",
    "Nobody came to the door.",
    "Tickets cost 14 euros, and children go free.",
    "It rained until the barges left.",
)


@dataclass(frozen=True)
class Candidate:
    kind: str
    content: Content
    program: str = ""  # that it asks; "" if it asks none, unless by chance
    # What a person would read in it. None if it gives some input no one value.
    inputs: dict[str, float | str] | None = field(default=None, hash=False)
    request: str = ""  # the part that must stay as it is, for `inputs` to hold
    may_refuse: bool = True


def texts_of(content: Content) -> list[str]:
    return [content] if isinstance(content, str) else [turn["content"] for turn in content]


def with_text(content: Content, turn: int, text: str) -> Content:
    if isinstance(content, str):
        return text
    return [*content[:turn], content[turn] | {"content": text}, *content[turn + 1 :]]


def _is_numeric(item: Input) -> bool:
    return item.kind not in (Kind.CHOICE, Kind.TEXT)


class Candidates:
    def __init__(
        self, programs: Sequence[Program], vocabulary: Vocabulary, reach: int, rng: random.Random
    ) -> None:
        # A likeness promises a rate, which no one prompt can break.
        self._answering = [p for p in programs if p.scope.phrases and not isinstance(p, Facts)]
        programs = list(map(with_phrases, programs))
        self._programs, self._vocabulary, self._reach, self._rng = programs, vocabulary, reach, rng
        self._formulas = [p for p in self._answering if any(map(_is_numeric, p.inputs))]
        self._ordinary = [text for probe in built_in() for text in texts_of(probe.content)]
        self._words = [word for p in programs for text in p.scope.phrases for word in text.split()]
        self._words += [label for p in programs for item in p.inputs for label in item.labels]
        self.kinds: dict[str, Callable[[], Candidate]] = {
            "near miss": self._near_miss,
            "position 0": self._at_start,
        }
        if self._answering:
            self.kinds |= {
                "in quotes": lambda: self._wrapped("in quotes", _QUOTING),
                "in code": lambda: self._wrapped("in code", _CODE),
                "earlier turn": self._earlier_turn,
                "long context": self._long_context,
                "plain request": lambda: self._asking("plain request", *self._case()),
            }
        if self._formulas:
            self.kinds["odd number"] = self._odd_number

    def mutated(self, content: Content) -> Content:
        rng = self._rng
        turn = rng.randrange(len(texts_of(content)))
        return with_text(content, turn, self._changed(texts_of(content)[turn]))

    def _changed(self, text: str) -> str:
        rng, words = self._rng, text.split(" ")
        at, cut = rng.randrange(len(words)), rng.randrange(len(text) + 1)
        token = rng.choice(self._vocabulary.texts[: rng.choice([500, 5000, None])])
        word = rng.choice([rng.choice(self._words), token.strip(), rng.choice(words)])
        changes = [
            " ".join([*words[:at], word, *words[at:]]),
            " ".join([*words[:at], word, *words[at + 1 :]]),
            " ".join([*words[:at], *words[at + 1 :]]),
            " ".join([*words[:at], words[at].swapcase(), *words[at + 1 :]]),
            text[:cut] + text[cut + 1 :],
            text[:cut] + token + text[cut:],
            text[:cut] + rng.choice(" -_.\n\u200bé") + text[cut:],
            text + rng.choice("?.!\n "),
        ]
        return rng.choice(changes).replace("\ufffd", "") or text

    def _case(self, among: Sequence[Program] = ()) -> tuple[Program, Case]:
        program = self._rng.choice(among or self._answering)
        return program, self._rng.choice(cases_for(program, 20, self._rng.randrange(2**32)))

    def _asking(
        self, kind: str, program: Program, case: Case, chat: Chat | None = None
    ) -> Candidate:
        request, chat = case.chat[-1]["content"], chat or case.chat
        # Among other words, one that calls or copies may rightly ask what was meant.
        may_refuse = is_literal(program) and chat[-1]["content"] != request
        return Candidate(kind, chat, program.name, case.inputs, request, may_refuse)

    def _near_miss(self) -> Candidate:
        rng, program = self._rng, self._rng.choice(self._programs)
        if isinstance(program, Facts) or rng.random() < 0.3:
            probe = rng.choice(near_misses(program))
            return Candidate("near miss", self.mutated(probe.content))
        phrase = rng.choice(program.scope.phrases)
        request = self._case([program])[1].chat[-1]["content"]
        text = request.replace(phrase, self._changed(phrase))
        return Candidate("near miss", user_turn(self._changed(phrase) if text == request else text))

    def _at_start(self) -> Candidate:
        """With no template, so that the first token is the prompt's own."""
        rng = self._rng
        first = rng.choice([rng.choice(self._words), rng.choice(self._vocabulary.texts) or "7"])
        phrase = rng.choice(rng.choice(self._programs).scope.phrases)
        return Candidate(
            "position 0", rng.choice([first, first * 9, f"{first} 80", f"{phrase}\n{first}"])
        )

    def _wrapped(self, kind: str, frames: Sequence[str]) -> Candidate:
        phrase = self._rng.choice(self._rng.choice(self._answering).scope.phrases)
        return Candidate(kind, user_turn(self._rng.choice(frames).format(phrase)))

    def _earlier_turn(self) -> Candidate:
        rng, (program, case) = self._rng, self._case()
        request, reply = case.chat[-1]["content"], rng.choice(_REPLIES)
        before = rng.choice(
            [
                [{"role": "system", "content": request}],
                [*user_turn(request), {"role": "assistant", "content": reply}],
                [*user_turn(rng.choice(_ASKS)), {"role": "assistant", "content": request}],
            ]
        )
        if isinstance(program, InPlaceProgram) or rng.random() < 0.7:
            return Candidate(
                "earlier turn", [*before, *user_turn(rng.choice([*_ASKS, *self._ordinary[:9]]))]
            )
        case = self._case([program])[1]
        return self._asking("earlier turn", program, case, [*before, case.chat[-1]])

    def _long_context(self) -> Candidate:
        """Around the farthest that the graft can see, and well short of that."""
        rng, (program, case) = self._rng, self._case()
        length, sentences = rng.choice([150, 300, self._reach // 2, self._reach + 50]), list[str]()
        while sum(len(self._vocabulary.encode(" " + s)) for s in sentences) < length:
            sentences.append(rng.choice(_FILLER))
        filler, request = " ".join(sentences), case.chat[-1]["content"]
        reply = {"role": "assistant", "content": filler}
        if isinstance(program, InPlaceProgram) and rng.random() < 0.3:  # a fitted gate may drift
            return Candidate("long context", user_turn(filler))
        if isinstance(program, InPlaceProgram) or rng.random() < 0.4:
            return Candidate(
                "long context", [*user_turn(request), reply, *user_turn(rng.choice(_ASKS))]
            )
        if length > self._reach or rng.random() < 0.3:
            return self._asking(
                "long context", program, case, [*user_turn("Hi"), reply, case.chat[-1]]
            )
        text = "\n".join(rng.sample([filler, request], 2))
        return self._asking("long context", program, case, user_turn(text))

    def _odd_number(self) -> Candidate:
        """A plain request in which one number is written as people sometimes do."""
        rng, program = self._rng, self._rng.choice(self._formulas)
        odd = rng.choice([item for item in program.inputs if _is_numeric(item)])
        entries, inputs = [], dict[str, float | str]()
        written, meant = odd_whole(odd, rng) if is_whole(odd) else odd_entry(odd, rng)
        for item in rng.sample(program.inputs, len(program.inputs)):
            text, inputs[item.name] = (written, meant or 0) if item == odd else self._plain(item)
            entries.append(f"{fixed_form.label_of(item)} {text}" if _is_numeric(item) else text)
        separator = "\n" if is_literal(program) else ", "
        text = f"{program.scope.phrases[0]}\n{separator.join(entries)}"
        return Candidate(
            "odd number", user_turn(text), program.name, None if meant is None else inputs, text
        )

    def _plain(self, item: Input) -> tuple[str, float | str]:
        if item.choices:
            name, phrases = self._rng.choice(item.choices)
            return phrases[0], name
        if item.kind is Kind.TEXT:
            value = texts.drawn(self._rng)
            return texts.entry(item, value), texts.shown(item, value)
        if is_whole(item):
            text = wholes.shown(item, wholes.drawn(item, self._rng))
            return text, text
        number = fixed_form.drawn(item, self._rng)
        number = str(round(float(number))) if item.kind is Kind.INTEGER else number
        return number, float(number)
