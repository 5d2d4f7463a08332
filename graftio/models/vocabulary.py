"""A tokenizer as the lexer sees it: token classes, and the markers of its chat template."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from graftcore.errors import GraftError, first_line
from graftio.models.calling import Calling

Tokens = tuple[int, ...]
Chat = list[dict[str, str]]

OPAQUE = "\0"  # starts the class of a token that stands only for itself
QUOTES = "\"'`“”‘’«»„"
OPENING_QUOTES = "\"'`“‘«"
_CLOSERS = QUOTES + ")]}.,:;*?!"
_MARKER_TOKENS = 12
# Such as <unused0>, whose digit is no number.
_PLACEHOLDER = re.compile(r"</?[a-z]+\d+>|\[PAD\d+\]")
THINK, END_THINK = "<think>", "</think>"


def user_turn(text: str) -> Chat:
    return [{"role": "user", "content": text}]


def is_letter(character: str) -> bool:
    """A letter of a script that puts spaces between its words."""
    code = ord(character)
    spaced = code < 0x0E00 or 0x1E00 <= code < 0x2000
    return spaced and unicodedata.category(character)[0] in "LM"


def is_word(character: str) -> bool:
    return is_letter(character) or _is_digit(character)


def token_class(text: str) -> str:
    """Tokens that differ only in letter case, spacing or trailing punctuation share a class."""
    if text.isspace():
        return "\n" if "\n" in text or "\r" in text else " "
    if any(character.isalnum() for character in text):
        return text.casefold().replace("’", "'")
    if text in (".", ",", " ."):  # these three can be part of a number
        return text
    core = text.strip()
    if core[-1] in QUOTES and core[0] in "([{=:+":
        return '"'
    core = core[0] + core[1:].rstrip(_CLOSERS)
    if core in QUOTES:
        return '"'
    return core + "…" if core in (".", ",") else core


@dataclass(frozen=True)
class Markers:
    user: frozenset[Tokens]  # each opens a user's turn
    answer: frozenset[Tokens]  # each is the last thing before the model thinks or speaks
    end: int  # ends the model's turn


@dataclass(frozen=True)
class Thinking:
    """What follows an answer's header in a prompt."""

    default: str
    on: str
    off: str  # an empty thinking block, even if the template cannot be told to write one


class Vocabulary:
    def __init__(self, tokenizer: Any, size: int, stop_tokens: Tokens, name: str) -> None:
        self.tokenizer = tokenizer
        self.size = size
        self.name = name
        self.stop_tokens = stop_tokens
        added = tokenizer.added_tokens_decoder.items()  # Gemma's line breaks are among them
        self._added = {number for number, token in added if token.content.strip("▁ \t\n")}
        self._encoded: dict[str, Tokens] = {}

    @cached_property
    def texts(self) -> list[str]:
        """What each token says in the middle of a text; "" for control tokens and spare rows."""
        backend, anchor = self.tokenizer.backend_tokenizer, self._plain("a")[-1]
        known = min(self.size, backend.get_vocab_size())
        skip = len(backend.decode([anchor]))
        pairs = backend.decode_batch([[anchor, i] for i in range(known)], skip_special_tokens=False)
        texts = ["" if i in self._added else pair[skip:] for i, pair in enumerate(pairs)]
        texts = ["" if _PLACEHOLDER.fullmatch(text) else text for text in texts]
        return texts + [""] * (self.size - known)

    @cached_property
    def classes(self) -> list[str]:
        return [
            token_class(text) if text and "\ufffd" not in text else f"{OPAQUE}{token}{OPAQUE}"
            for token, text in enumerate(self.texts)
        ]

    @cached_property
    def _anchors(self) -> dict[str, Tokens]:
        return {anchor: self._plain(anchor) for anchor in ("0", "\n", "§", "a")}

    def encode(self, text: str) -> Tokens:
        """Tokens for `text` in the middle of a turn. Control tokens in it stay text."""
        if text not in self._encoded:
            # Some tokenizers put a space before a text; an anchor in front takes that space.
            for anchor, head in self._anchors.items():
                whole = self._plain(anchor + text)
                if whole[: len(head)] == head:
                    self._encoded[text] = whole[len(head) :]
                    break
            else:
                self._encoded[text] = self._plain(text)
        return self._encoded[text]

    def encode_all(self, texts: Sequence[str]) -> list[Tokens]:
        """`encode` of each, but much faster for many."""
        new, head = [t for t in dict.fromkeys(texts) if t not in self._encoded], self._anchors["0"]
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        batch = self.tokenizer([f"0{text}" for text in new], **options)["input_ids"] if new else ()
        for text, whole in zip(new, map(tuple, batch), strict=True):
            if whole[: len(head)] == head:
                self._encoded[text] = whole[len(head) :]
        return list(map(self.encode, texts))

    def decode(self, tokens: Tokens) -> str:
        backend, anchor = self.tokenizer.backend_tokenizer, self._anchors["a"][-1]
        text: str = backend.decode([anchor, *tokens], skip_special_tokens=False)
        return text[len(backend.decode([anchor])) :]

    def prompt(self, chat: Chat) -> Tokens:
        """A conversation in the model's own template, ready for its answer."""
        return self._rendered(self.render(chat))

    def render(self, chat: Chat, **options: Any) -> str:
        """The same as text. The options are the template's."""
        return self._render(chat, add_generation_prompt=True, **options)

    def up_to_header(self, prompt: Tokens) -> Tokens:
        """A prompt without as much of a thinking block as the template has begun."""
        return prompt[: len(prompt) - len(self._begun)]

    def tokens(self, content: Chat | str) -> Tokens:
        """A conversation as `prompt` gives it, or raw text with no template."""
        if isinstance(content, str):
            plain = self.tokenizer(content, verbose=False)["input_ids"]
            return tuple(plain) or self.stop_tokens[:1]
        return self.prompt(content)

    def tokens_of_all(self, contents: Sequence[Chat | str]) -> list[Tokens]:
        """`tokens` of each, but much faster for many."""
        chats = [content for content in contents if not isinstance(content, str)]
        texts = self._templated(chats, add_generation_prompt=True) if chats else []
        encoded = iter(self._rendered(texts) if texts else ())
        return [self.tokens(c) if isinstance(c, str) else tuple(next(encoded)) for c in contents]

    def turn_start(self, chat: Chat | str, turn: int) -> int:
        """Where in the prompt the text of one turn begins. Raw text has no turns."""
        if isinstance(chat, str):
            return 0
        marked = [*chat[:turn], chat[turn] | {"content": "\0"}, *chat[turn + 1 :]]
        return len(os.path.commonprefix([self.prompt(chat), self.prompt(marked)]))

    def require_single_digits(self) -> None:
        grouped = next((t for t in self.texts if len(t) > 1 and any(map(_is_digit, t))), None)
        if grouped is not None:
            raise GraftError(
                f"the tokenizer of {self.name} groups digits (it has the token {grouped!r}), "
                "and formulas read one digit per token",
                fix="use a model with single-digit tokens, such as smollm2 or qwen3",
            )

    @cached_property
    def markers(self) -> Markers:
        first, reply, second = "Qfirstq", "Qreplyq", "Qsecondq"
        opening = user_turn(first)
        later = [*opening, {"role": "assistant", "content": reply}, *user_turn(second)]
        text = self._render(later, add_generation_prompt=True)
        if not all(word in text for word in (first, reply, second)):
            raise GraftError(f"the chat template of {self.name} drops earlier turns")
        between = text[text.index(reply) + len(reply) : text.index(second)]
        answers = set()
        for chat in (opening, later):
            for options in ({}, {"enable_thinking": False}):
                whole = self.render(chat, **options)
                whole = whole.removesuffix(self.thinking.off).removesuffix(self.thinking.default)
                said = whole[: whole.rindex(chat[-1]["content"]) + len(chat[-1]["content"])]
                answers.add(self._marker(self._tail(said, whole)))
        before = text[: text.index(second)].rstrip()
        user = self._marker(self._tail(before[: -len(between.rstrip()) or None], before))
        if not user or not all(answers):
            raise GraftError(f"the chat template of {self.name} does not mark whose turn it is")
        opener = self._marker(self._rendered(text[: text.index(first)].rstrip()))
        users = {user, opener} if opener and opener[0] in self._added else {user}
        return Markers(frozenset(users), frozenset(answers), self._end(self._rendered(between)))

    @cached_property
    def calling(self) -> Calling:
        header = self.render(user_turn("Quserq")).rpartition("Quserq")[2]
        return Calling(self, header.removesuffix(self.thinking.default))

    @cached_property
    def between_turns(self) -> Tokens:
        """From the end of an answer to the first word of the user's next turn."""
        chat = [*user_turn("Q"), {"role": "assistant", "content": "Q"}, *user_turn("\0")]
        before = self.prompt(chat)[: self.turn_start([*chat[:2], *user_turn("Q")], 2)]
        return before[len(before) - 1 - before[::-1].index(self.markers.end) :]

    @cached_property
    def before_answer(self) -> Tokens:
        """From the user's last word to the end of the answer's header."""
        prompt, other = (self.up_to_header(self.prompt(user_turn(text))) for text in ("1", "2"))
        return prompt[len(prompt) - len(os.path.commonprefix([prompt[::-1], other[::-1]])) :]

    def lone_turn(self, text: str) -> Tokens:
        """A user's words, with no system prompt before them: that may be long, or hold the date."""
        return self.prompt(user_turn("Q"))[:1] + self.between_turns + self.encode(text)

    @property
    def adds_bos(self) -> bool:
        return bool(self.tokenizer("a")["input_ids"][0] == self.tokenizer.bos_token_id)

    @cached_property
    def thinking(self) -> Thinking:
        modes = [dict[str, bool](), {"enable_thinking": True}, {"enable_thinking": False}]
        ends = [self.render(user_turn("Quserq"), **m).rpartition("Quserq")[2] for m in modes]
        header = ends[0].partition(THINK)[0]
        default, on, off = (end[len(header) :] if end.startswith(header) else "" for end in ends)
        if on.strip() == THINK and not (off.startswith(on) and END_THINK in off):
            off = f"{on.rstrip()}\n\n{END_THINK}\n\n"
        return Thinking(default, on, off)

    @cached_property
    def no_thoughts(self) -> Tokens:
        """How every answer opens. It goes by position, so the prompt may hold any part of this."""
        return self._after_header(self.thinking.off)

    @property
    def thoughts_left(self) -> Tokens:
        """The part of `no_thoughts` that is not in a `prompt`."""
        return self.no_thoughts[len(self._begun) :]

    @property
    def thoughts_cut_short(self) -> Tokens:
        """`no_thoughts`, but begun as the template does when thinking is on."""
        begun = self._after_header(self.thinking.on)
        return begun + self.no_thoughts[len(begun) :]

    def past_thoughts(self, content: Chat | str) -> Tokens:
        """`tokens`, and in a chat all of an empty thinking block."""
        return self.tokens(content) + self.thoughts_left * (not isinstance(content, str))

    @property
    def must_end_thoughts(self) -> bool:
        """Whether a `prompt` ends inside a thinking block."""
        return self.thinking.default.strip() == THINK

    @cached_property
    def _begun(self) -> Tokens:
        return self._after_header(self.thinking.default)

    def _after_header(self, text: str) -> Tokens:
        header = self.render(user_turn("Q")).removesuffix(self.thinking.default)
        return self._tail(header, header + text)

    @cached_property
    def folds_system_prompt(self) -> bool:
        """Whether the template puts the system prompt inside the user's turn."""
        system, user = "Qsystemq", "Quserq"
        try:
            text = self._render([{"role": "system", "content": system}, *user_turn(user)])
        except GraftError:  # it takes no system prompt
            return False
        return system in text and text.partition(system)[2].partition(user)[0].isspace()

    def _end(self, closing: Tokens) -> int:
        stops = [token for token in closing if token in self.stop_tokens] or self.stop_tokens
        if not stops:
            raise GraftError(f"{self.name} has no token that ends a turn", fix="set eos_token_id")
        return stops[0]

    def _marker(self, tokens: Tokens) -> Tokens:
        """A header without the close of the turn before it."""
        stops = [index for index, token in enumerate(tokens[:-1]) if token in self.stop_tokens]
        tokens = tokens[stops[-1] + 1 if stops else 0 :][-_MARKER_TOKENS:]
        controls = [index for index, token in enumerate(tokens) if token in self._added]
        return tokens[controls[0] :] if controls else tokens

    def _tail(self, start: str, whole: str) -> Tokens:
        tokens = self._rendered(whole)
        return tokens[len(os.path.commonprefix([self._rendered(start), tokens])) :]

    def _render(self, chat: Chat, **options: Any) -> str:
        return str(self._templated(chat, **options))

    def _templated(self, chat: Chat | list[Chat], **options: Any) -> Any:
        if not self.tokenizer.chat_template:
            raise GraftError(
                f"{self.name} has no chat template",
                fix="use an instruct model, or add a chat_template.jinja to its folder",
            )
        try:
            return self.tokenizer.apply_chat_template(chat, tokenize=False, **options)
        except Exception as error:  # a template can raise anything
            raise GraftError(
                f"the chat template of {self.name} failed: {first_line(error)}"
            ) from error

    def _rendered(self, text: str | list[str]) -> tuple[Any, ...]:
        return tuple(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def _plain(self, text: str) -> Tokens:
        encoded = self.tokenizer(
            text, add_special_tokens=False, split_special_tokens=True, verbose=False
        )
        return tuple(encoded["input_ids"])


def _is_digit(character: str) -> bool:
    return "0" <= character <= "9"
