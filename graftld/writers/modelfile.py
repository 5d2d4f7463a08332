"""A Modelfile, which Ollama needs beside a GGUF file because it does not read Jinja templates.

The model's own template is run on conversations of marked words. What it puts between the marks
becomes the text of a Go template.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from graftcore.errors import GraftError
from graftio import kinds
from graftio.models.calling import (
    AGAIN,
    ANSWER,
    ARGUMENTS,
    ASK,
    FIRST,
    NAMES,
    REPLY,
    RESULTS,
    TOOLS,
    Message,
    between,
)
from graftio.models.vocabulary import END_THINK, THINK, Vocabulary
from graftio.outputs import require_kind

Render = Callable[[Sequence[Message]], str]

_SYSTEM = "Qsystemq"
_SPELLINGS: tuple[Callable[[Any], str], ...] = (json.dumps, partial(json.dumps, indent=4), str)
_THINKS = "or $.Think (not $.IsThinkSet)"


def modelfile_beside(gguf: Path) -> Path:
    """Refuses to take the place of one that someone else wrote."""
    path = gguf.with_suffix(".Modelfile")
    require_kind(path, kinds.MODELFILE)
    if any(mark in gguf.name for mark in '"\r\n'):
        raise GraftError("a Modelfile cannot name this file", str(gguf), "leave out the quotes")
    return path


def modelfile(gguf: Path, vocabulary: Vocabulary) -> str:
    stop = vocabulary.tokenizer.convert_ids_to_tokens(vocabulary.markers.end)
    lines = (
        f'FROM "./{gguf.name}"',
        f'TEMPLATE """{_Template(vocabulary).text()}"""',
        f"PARAMETER stop {json.dumps(stop, ensure_ascii=False)}",
    )
    return kinds.MODELFILE_HEADING + "\n".join(lines) + "\n"


@dataclass(frozen=True)
class _Calling:
    calls: str  # after an answer's words
    result: str
    header: str  # of the answer after a result


class _Template:
    """Each message writes what lies between the one before it and itself."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary, self._thinking = vocabulary, vocabulary.thinking
        self._thinks = END_THINK in self._thinking.off
        self._header = self._header_after([ASK], FIRST)
        self._tools = self._calling()

    def text(self) -> str:
        scan = (
            "{{ $lastUser := -1 }}{{ range $i, $m := .Messages }}"
            '{{ if eq .Role "user" }}{{ $lastUser = $i }}{{ end }}{{ end }}{{ $before := "" }}'
        )
        turns = _when('eq .Role "user"', self._user())
        turns += _when('eq .Role "assistant"', self._assistant())
        turns += _when('eq .Role "tool"', self._tools.result if self._tools else "")
        prompt = self._by_mode(_text(self._thinking.on), _text(self._thinking.off))
        ending = _when('ne $before "assistant"', self._to_header() + prompt)
        return scan + "{{ range $i, $m := .Messages }}" + turns + "{{ end }}" + ending

    def _user(self) -> str:
        """Some templates put the system prompt or the tools before the user's last turn."""

        def lead(start: str | None, chat: Sequence[Message]) -> str:
            def gap(chat: Sequence[Message], end: str) -> str:
                return self._cases(lambda render: between(render(chat), start, end))

            last = gap(chat, chat[-1]["content"])
            earlier = gap([*chat, ANSWER, AGAIN], chat[-1]["content"])
            return _when("eq $i $lastUser", last, earlier)

        unanswered = _when('eq $before "user" "tool"', self._to_header())
        later = unanswered + lead(REPLY, [ASK, ANSWER, AGAIN])
        return _when("$before", later, lead(None, [ASK])) + '{{ .Content }}{{ $before = "user" }}'

    def _assistant(self) -> str:
        def greeting(render: Render) -> str:
            if REPLY in (text := render([ANSWER, AGAIN])):
                return between(text, None, REPLY)
            return between(render([ASK]), None, FIRST) + self._header

        def earlier(render: Render) -> str:
            return between(render([ASK, ANSWER, AGAIN]), FIRST, REPLY)[len(self._header) :]

        lead = _when(".Content", self._cases(earlier))
        if self._thinks:
            # Ollama learns the tags from the plain text round `.Thinking`.
            shown = _when(".Thinking", f"{THINK}\n{{{{ .Thinking }}}}\n{END_THINK}\n\n")
            # A program's answer goes by position, so a prefilled one needs the empty block.
            is_prefilled = "eq (len (slice $.Messages $i)) 1"
            empty = _when(is_prefilled, _text(self._thinking.off), lead)
            lead = _when("and .Thinking (gt $i $lastUser)", shown, empty)
        opening = _when("$before", self._to_header() + lead, self._cases(greeting))
        calls = self._tools.calls if self._tools else ""
        return opening + '{{ .Content }}{{ $before = "assistant" }}' + calls

    def _to_header(self) -> str:
        header = _text(self._header)
        return _when('eq $before "tool"', self._tools.header if self._tools else header, header)

    def _calling(self) -> _Calling | None:
        """None if the template has no tools, or has calls that Ollama could not read."""
        render, calling = partial(self._render, tools=TOOLS), self._vocabulary.calling
        form, exchange, (name, other) = calling.own_form, calling.exchange, NAMES
        if not (form and _is_raw(form.opening) and "{{ range" in _filled(render([ASK]))):
            return None
        one, two, both = (render(exchange(*case)) for case in ((1,), (2,), (1, REPLY)))
        if RESULTS[0] not in one:
            return None
        opening, closing = form.opening, form.closing
        to_result = between(one, ARGUMENTS + closing, RESULTS[0])
        to_next = _text(between(two, ARGUMENTS, other) if other in two else f"{closing}\n{opening}")
        after_words = between(both, REPLY, name).removesuffix(opening) if REPLY in both else ""
        call = "{{ .Function.Name }}" + _text(form.middle)
        call += "{{ json .Function.Arguments }}"
        # Ollama knows a call in the model's answer by the first plain text under `.ToolCalls`.
        calls = opening + "{{ range $n, $call := .ToolCalls }}" + _when("$n", to_next) + call
        header = self._header_after(exchange(1), RESULTS[0], tools=TOOLS)
        again = between(two, *RESULTS) if RESULTS[1] in two else header + to_result
        result = _when('eq $before "tool"', _text(again), _text(to_result))
        return _Calling(
            "{{ $calls := .ToolCalls }}"
            + _when("and .Content $calls", _text(after_words))
            + _when(".ToolCalls", calls + "{{ end }}" + _text(closing)),
            result + '{{ .Content }}{{ $before = "tool" }}',
            _text(header),
        )

    def _cases(self, piece: Callable[[Render], str]) -> str:
        """A piece of the prompt for each mode of thinking, with and without tools and system."""

        def case(has_system: bool, **options: Any) -> str:
            system = [{"role": "system", "content": _SYSTEM}] * has_system

            def render(chat: Sequence[Message]) -> str:
                return self._render([*system, *chat], **options) or self._render(chat, **options)

            return _filled(piece(render))

        def by_system(**options: Any) -> str:
            return _when("$.System", case(True, **options), case(False, **options))

        def by_tools(**options: Any) -> str:
            plain = by_system(**options)
            offered = by_system(tools=TOOLS, **options) if self._tools else plain
            return _when("$.Tools", offered, plain)

        return self._by_mode(by_tools(enable_thinking=True), by_tools(enable_thinking=False))

    def _by_mode(self, on: str, off: str) -> str:
        return _when(_THINKS if self._thinking.default == self._thinking.on else "$.Think", on, off)

    def _header_after(self, chat: Sequence[Message], mark: str, **options: Any) -> str:
        text = between(self._render(chat, **options), mark, None)
        return text.removesuffix(self._thinking.default)

    def _render(self, chat: Sequence[Message], **options: Any) -> str:
        """Empty if the template refuses such a conversation."""
        vocabulary = self._vocabulary
        try:
            text = vocabulary.render(list(chat), **options)
        except GraftError:
            return ""
        return text.removeprefix(vocabulary.tokenizer.bos_token) if vocabulary.adds_bos else text


def _filled(text: str) -> str:
    """With the request's system prompt and tools in place of the marked ones."""
    for first, second in (map(spell, TOOLS) for spell in _SPELLINGS):
        if first in text and second in text:
            each = _when("$n", _text(between(text, first, second))) + "{{ json $tool }}"
            listed = "{{ range $n, $tool := $.Tools }}" + each + "{{ end }}"
            before, after = between(text, None, first), between(text, second, None)
            return _filled(before) + listed + _filled(after)
    return "{{ $.System }}".join(map(_text, text.split(_SYSTEM)))


def _text(text: str) -> str:
    quoted = json.dumps(text, ensure_ascii=False)[1:-1].replace('\\"', "\\x22")
    return '{{ "' + quoted + '" }}' if text else ""


def _is_raw(text: str) -> bool:
    """Whether it can stand in a Modelfile's template as it is."""
    return "{" in text and not any(mark in text + "{" for mark in ("{{", '"""'))


def _when(condition: str, then: str, otherwise: str = "") -> str:
    if then == otherwise:
        return then
    rest = "{{ else }}" + otherwise if otherwise else ""
    return "{{ if " + condition + " }}" + then + rest + "{{ end }}"
