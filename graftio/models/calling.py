"""How a chat template writes a call of a tool, and the tool's reply.

The template is run on conversations of marked words, and what it puts between the marks is kept.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

from graftcore.errors import GraftError

Tokens = tuple[int, ...]
Message = dict[str, Any]

FIRST, REPLY, SECOND = "Qfirstq", "Qreplyq", "Qsecondq"
NAMES, RESULTS = ("Qonecallq", "Qothercallq"), ("Qoneresultq", "Qotherresultq")
ARGUMENTS = '{"Qkeyq": "Qvalueq"}'
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "Q", "parameters": {}}}
    for name in ("Qonetoolq", "Qothertoolq")
]
ASK, ANSWER, AGAIN = (
    {"role": role, "content": text}
    for role, text in (("user", FIRST), ("assistant", REPLY), ("user", SECOND))
)
MAX_REPLY_TOKENS = 13
_CALL_ID = "call00001"  # Mistral's template insists on nine characters
_NO_THOUGHTS = re.compile(r"\A(?:(?:<think>)?\s*</think>)?\s*")
_MODES: tuple[dict[str, bool], ...] = {}, {"enable_thinking": True}, {"enable_thinking": False}


class Templated(Protocol):
    """As much of a vocabulary as is needed here."""

    tokenizer: Any
    stop_tokens: Tokens

    def render(self, chat: list[Message], **options: Any) -> str: ...
    def encode(self, text: str) -> Tokens: ...
    def decode(self, tokens: Tokens) -> str: ...


@dataclass(frozen=True)
class Form:
    """What stands round a call's name and its arguments."""

    opening: str
    middle: str
    closing: str

    def written(self, name: str, arguments: str) -> str:
        return self.opening + name + self.middle + arguments + self.closing


PLAIN = Form('{"name": "', '", "arguments": ', "}")
_TAGGED = Form(f"<tool_call>\n{PLAIN.opening}", PLAIN.middle, "}\n</tool_call>")


class Calling:
    def __init__(self, vocabulary: Templated, header: str) -> None:
        """`header` leads from a user's last word to the answer."""
        self._vocabulary, self._header = vocabulary, header
        added = vocabulary.tokenizer.added_tokens_decoder.items()
        self._markers = {token.content: n for n, token in added if token.content.strip("▁ \t\n")}

    @cached_property
    def own_form(self) -> Form | None:
        """None if the template writes no calls, or none whose arguments are JSON."""
        text = between(self._render(self.exchange(1)), FIRST, RESULTS[0])
        closing = between(text, ARGUMENTS, None)
        stops = (self._vocabulary.decode((stop,)) for stop in self._vocabulary.stop_tokens)
        ends = [closing.index(stop) for stop in stops if stop and stop in closing]
        if not (ends and text.startswith(self._header) and text.count(NAMES[0]) == 1):
            return None
        opening = _NO_THOUGHTS.sub("", between(text, self._header, NAMES[0]))
        return Form(opening, between(text, NAMES[0], ARGUMENTS), closing[: min(ends)])

    @property
    def form(self) -> Form:
        return self.own_form or PLAIN

    @property
    def is_foreign(self) -> bool:
        """Whether the template has calls in a form that a program cannot write."""
        return not self.own_form and NAMES[0] in self._render(self.exchange(1))

    def before(self, name: str) -> Tokens:
        """All of a call up to the brace that opens its arguments."""
        return self._spelt(self.form.opening + name + self.form.middle)

    @cached_property
    def after(self) -> Tokens:
        """From the brace that closes the arguments to the end of the turn, without either."""
        return self._spelt(self.form.closing)

    @cached_property
    def replies(self) -> frozenset[Tokens]:
        """Each ends just before a tool's reply, and never stands before a user's words."""
        return frozenset(marker for mode in _MODES for marker in self._replies(mode))

    def parse(self, text: str) -> dict[str, Any] | None:
        """The `name` and the `arguments`, if the text is one call and nothing else."""
        form = self.form
        opening, middle, closing = map(self._pattern, (form.opening, form.middle, form.closing))
        text = _NO_THOUGHTS.sub("", text)
        if not (start := re.match(rf"{opening}([\w.-]+){middle}(?=\{{)", text)):
            return None
        try:
            arguments, end = json.JSONDecoder().raw_decode(text, start.end())
        except (ValueError, RecursionError):
            return None
        is_whole = re.fullmatch(closing + r"\s*", text[end:])
        return {"name": start[1], "arguments": arguments} if is_whole else None

    def exchange(self, count: int, said: str = "") -> list[Message]:
        """A question, an answer with so many calls, and their results."""
        asking = _calling(count, said)
        text = self._render([ASK, asking])
        if NAMES[0] not in text and _TAGGED.opening.removesuffix('"') in text:
            # SmolLM3's template describes the form of a call, and leaves it to the client.
            calls = [_TAGGED.written(name, ARGUMENTS) for name in NAMES[:count]]
            asking = _answer("\n".join([said] * bool(said) + calls))
        return [ASK, asking, *map(_result, RESULTS[:count])]

    def _replies(self, mode: dict[str, bool]) -> Iterator[Tokens]:
        first, ordinary = (self._lead([chat], "user", mode) for chat in ([], [ASK, ANSWER]))
        lead = self._lead([[ASK, _calling(1)]], "tool", mode)
        if self._since_end(lead) != self._since_end(ordinary):
            leads = [self._since_end(lead)]
        else:  # it is a user's turn like any other, so only the answer before it tells
            written = (self.form.written(NAMES[0], own) for own in (ARGUMENTS, '{"Q": 1}', "{}"))
            called = [[ASK, _answer(text)] for text in written]
            dropped = [[ASK | {"content": text}, _calling(1)] for text in ("Q", "1")]
            leads = [self._since_marker(self._lead(c, "tool", mode)) for c in (called, dropped)]
        for lead in (lead[-MAX_REPLY_TOKENS:] for lead in leads):
            if lead and lead not in (ordinary[-len(lead) :], first[-len(lead) :]):
                yield lead

    def _lead(self, chats: Sequence[list[Message]], role: str, mode: dict[str, bool]) -> Tokens:
        """The last tokens before the words of one more turn, as far as all the chats agree."""
        backwards = []
        for chat in chats:
            text = self._render([*chat, _result(RESULTS[0]) | {"role": role}], **mode)
            if RESULTS[0] not in text:
                return ()
            # Llama's template quotes a reply that is a string, and no other.
            lead = between(text, None, RESULTS[0]).removesuffix('"')
            # Some tokens take in the first character of what follows them.
            own = [self._tokens(lead + first) for first in ("Q", "{", "1")]
            backwards.append(tuple(os.path.commonprefix(own))[::-1])
        return tuple(os.path.commonprefix(backwards))[::-1]

    def _since_end(self, tokens: Tokens) -> Tokens:
        """From the first marker after the last end of a turn."""
        tokens = tokens[self._last_end(tokens) + 1 :]
        markers = set(self._markers.values())
        return tokens[next((n for n, token in enumerate(tokens) if token in markers), 0) :]

    def _since_marker(self, tokens: Tokens) -> Tokens:
        """From the last marker before the last end of a turn."""
        markers, before = set(self._markers.values()), tokens[: max(self._last_end(tokens), 0)]
        return tokens[max((n for n, token in enumerate(before) if token in markers), default=0) :]

    def _last_end(self, tokens: Tokens) -> int:
        stops = self._vocabulary.stop_tokens
        return max((n for n, token in enumerate(tokens) if token in stops), default=-1)

    def _pieces(self, text: str) -> list[str]:
        """Each marker is a piece of its own."""
        present = sorted((own for own in self._markers if own in text), key=len, reverse=True)
        return re.split(f"({'|'.join(map(re.escape, present))})", text) if present else [text]

    def _spelt(self, text: str) -> Tokens:
        markers, encode = self._markers, self._vocabulary.encode
        pieces = ((markers[p],) if p in markers else encode(p) for p in self._pieces(text) if p)
        return tuple(token for piece in pieces for token in piece)

    def _pattern(self, text: str) -> str:
        """Engines differ in which markers they show."""
        return "".join(
            f"(?:{re.escape(piece)})?"
            if piece in self._markers
            else r"\s*".join(map(re.escape, re.split(r"\s+", piece)))
            for piece in self._pieces(text)
        )

    def _tokens(self, text: str) -> Tokens:
        encoded = self._vocabulary.tokenizer(text, add_special_tokens=False, verbose=False)
        return tuple(encoded["input_ids"])

    def _render(self, chat: Sequence[Message], **options: Any) -> str:
        """Empty if the template refuses such a conversation."""
        try:
            return self._vocabulary.render(list(chat), tools=TOOLS, **options)
        except GraftError:
            return ""


def between(text: str, start: str | None, end: str | None) -> str:
    text = text.partition(start)[2] if start else text
    return text.partition(end)[0] if end else text


def _answer(text: str) -> Message:
    return {"role": "assistant", "content": text}


def _calling(count: int, said: str = "") -> Message:
    calls = [{"name": name, "arguments": json.loads(ARGUMENTS)} for name in NAMES[:count]]
    wrapped = [{"type": "function", "id": _CALL_ID, "function": call} for call in calls]
    return _answer(said) | {"tool_calls": wrapped}


def _result(text: str) -> Message:
    return {"role": "tool", "tool_call_id": _CALL_ID, "content": text}
