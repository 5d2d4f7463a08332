"""Run a Modelfile's template, in as much of Go's template language as graftld writes."""

import json
import re

_FUNCTIONS = {
    "and": lambda *values: all(values),
    "or": lambda *values: any(values),
    "not": lambda value: not value,
    "eq": lambda value, *others: value in others,
    "ne": lambda a, b: a != b,
    "gt": lambda a, b: a > b,
    "len": len,
    "slice": lambda values, start: values[start:],
    "json": json.dumps,
}


def prompt_from(modelfile, messages, tools=(), think=None):
    system = "".join(message["content"] for message in messages if message["role"] == "system")
    request = {"messages": messages, "system": system, "tools": tools, "think": think}
    parts = re.split(r'(\{\{ (?:"(?:[^"\\]|\\.)*"|.*?) \}\})', modelfile.split('"""')[1])
    names = {"$": request | {"isthinkset": think is not None}}
    return "".join(_run(_block(iter(parts))[0], names["$"], names))


def _block(parts):
    nodes = []
    for part in parts:
        if part in ("{{ end }}", "{{ else }}"):
            return nodes, part
        if part.startswith(("{{ if ", "{{ range ")):
            body, end = _block(parts)
            nodes.append((part, body, _block(parts)[0] if end == "{{ else }}" else []))
        else:
            nodes.append((part, [], []))
    return nodes, None


def _run(nodes, dot, names):
    for part, body, otherwise in nodes:
        words = re.findall(r'"(?:[^"\\]|\\.)*"|[()]|[^\s(),]+', part[3:-3])
        if not part.startswith("{{ "):
            yield part
        elif words[0] == "if":
            yield from _run(body if _value(iter(words[1:]), dot, names) else otherwise, dot, names)
        elif words[0] == "range":
            for index, item in enumerate(_value(iter(words[4:]), dot, names)):
                names.update({words[1]: index, words[2]: item})
                yield from _run(body, item, names)
        elif words[1:2] in ([":="], ["="]):
            names[words[0]] = _value(iter(words[2:]), dot, names)
        else:
            yield _value(iter(words), dot, names)


def _value(words, dot, names):
    values = []
    for word in words:
        if word == ")":
            break
        if word == "(":
            values.append(_value(words, dot, names))
        elif word[0] in "$.":
            name, *path = word.split(".")
            value = names[name] if name else dot
            for field in path:
                value = value.get(field.lower().replace("toolcalls", "tool_calls"))
            values.append(value)
        else:
            values.append(_FUNCTIONS.get(word) or json.loads(word.replace("\\x22", '\\"')))
    return values[0](*values[1:]) if callable(values[0]) else values[0]
