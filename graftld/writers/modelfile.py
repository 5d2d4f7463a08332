"""A Modelfile, which Ollama needs beside a GGUF file because it does not read Jinja templates."""

from __future__ import annotations

import json
from pathlib import Path

from graftcore.errors import GraftError
from graftio import kinds
from graftio.models.vocabulary import Vocabulary, user_turn
from graftio.outputs import require_kind


def modelfile_beside(gguf: Path) -> Path:
    """Refuses to take the place of one that someone else wrote."""
    path = gguf.with_suffix(".Modelfile")
    require_kind(path, kinds.MODELFILE)
    if any(mark in gguf.name for mark in '"\r\n'):
        raise GraftError("a Modelfile cannot name this file", str(gguf), "leave out the quotes")
    return path


def modelfile(gguf: Path, vocabulary: Vocabulary) -> str:
    """The template is what the model's own puts round each turn of a conversation."""
    system, first, reply, second = "Qsystemq", "Qfirstq", "Qreplyq", "Qsecondq"
    chat = [*user_turn(first), {"role": "assistant", "content": reply}, *user_turn(second)]
    plain = vocabulary.render(chat)
    tokenizer = vocabulary.tokenizer
    bos = tokenizer.bos_token if vocabulary.adds_bos else ""

    def between(text: str, start: str | None, end: str | None) -> str:
        text = text.partition(start)[2] if start else text.removeprefix(bos)
        text = text.partition(end)[0] if end else text
        return "{{ " + json.dumps(text).replace('\\"', "\\x22") + " }}" if text else ""

    opening = between(plain, None, first)
    try:
        whole = vocabulary.render([{"role": "system", "content": system}, *user_turn(first)])
    except GraftError:  # it takes no system prompt
        whole = ""
    if system in whole:
        own = between(whole, None, system) + "{{ .System }}" + between(whole, system, first)
        opening = "{{ if .System }}" + own + "{{ else }}" + opening + "{{ end }}"
    template = (
        opening + "{{ range .Messages }}"
        '{{ if eq .Role "user" }}{{ .Content }}' + between(plain, second, None)
        + '{{ else if eq .Role "assistant" }}{{ .Content }}' + between(plain, reply, second)
        + "{{ end }}{{ end }}"
    )  # fmt: skip
    stop = tokenizer.convert_ids_to_tokens(vocabulary.markers.end)
    lines = (
        f'FROM "./{gguf.name}"',
        f'TEMPLATE """{template}"""',
        f"PARAMETER stop {json.dumps(stop)}",
    )
    return kinds.MODELFILE_HEADING + "\n".join(lines) + "\n"
