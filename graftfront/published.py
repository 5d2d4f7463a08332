"""Sources that list their own instructions, as the published 0.1 files do."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from graftcore.errors import Diagnostic, GraftError
from graftcore.surgery import REGIMES
from graftfront.document import Document, Path
from graftfront.inputs import listed
from graftfront.opcodes import OPCODES

HOST_OPCODES = list(OPCODES)
FIXED_ANSWER = "ANCHOR FLAG FB PINS EMIT".split()
ARITHMETIC = "SHIFT BITS AFFINE LOG_PWL SUM_POOL GATED_Z".split()
ADDED = "BIND CURVE PRODUCT CLAMP SELECT ROUND DIGITS".split()
_HOST_HEADS = ("group", "q_heads", "kv_groups")
_PLACEHOLDER = re.compile(r"<[^<>|]+>")


def is_described(document: Document) -> bool:
    """Whether it has an answer of its own, from which its instructions follow."""
    return "say" in document.data or "call" in document.data


def is_opcode_level(document: Document) -> bool:
    ops = [listed(entry["op"]) for entry in document.data.get("instructions", [])]
    return bool(ops) and all(len(some) == 1 and some[0] in OPCODES for some in ops)


def check_instructions(document: Document) -> tuple[list[Diagnostic], str]:
    """Warn of loose ends. Returns what stops a compile, and the text that EMIT says."""
    data, obstacles, token = document.data, [], ""
    instructions = data.get("instructions", [])
    _check_channels(document)
    seen = set()
    for index, entry in enumerate(instructions):
        where, name = document.at("instructions", index), entry["id"]
        ops = listed(entry["op"])
        if name in seen:
            raise GraftError(f"two instructions have the id `{name}`", where)
        seen.add(name)
        for op in set(ops) - {*HOST_OPCODES, *FIXED_ANSWER, *ARITHMETIC, *ADDED}:
            if str(data["graft"]) != "0.1":
                raise GraftError(
                    f"there is no instruction `{op}`", document.at("instructions", index, "op")
                )
            document.warn(f"`{op}` is not a known opcode or instruction", where)
        if is_described(document):
            continue
        contract = entry.get("contract", {})
        if missing := [key for key in ("claim", "split", "metric", "bound") if key not in contract]:
            document.warn(f"the contract of `{name}` has no {' or '.join(missing)}", where)
        if is_opcode_level(document):
            continue
        if lacks := _lacks(entry, ops):
            fix = "describe the program with `inputs`, `let` and `say`, and graftc fits the rest"
            obstacles.append(
                Diagnostic(f"instruction `{name}` ({'+'.join(ops)}) {lacks}", where, fix)
            )
        elif "EMIT" in ops:
            token += entry["params"]["token"]
    if instructions and not is_described(document):
        for path in _placeholders(data, ()):
            document.warn("this is a placeholder", document.at(*path))
            if path[0] in ("scope", "target") or path[-1] == "token":
                obstacles.append(
                    Diagnostic("this is a placeholder", document.at(*path), "fill it in")
                )
        if not (token or obstacles or is_opcode_level(document)):
            obstacles.append(
                Diagnostic("no EMIT instruction says anything", document.key("instructions"))
            )
        if data["scope"].get("positions", "after_anchor") != "after_anchor":
            where = document.at("scope", "positions")
            obstacles.append(Diagnostic("only `positions: after_anchor` can be compiled", where))
    return obstacles, token


def _lacks(entry: dict[str, Any], ops: tuple[str, ...]) -> str:
    lacks = []
    if not set(ops) <= set(FIXED_ANSWER):
        lacks.append("lacks its fitted vectors, and a formula to fit them from")
    if "EMIT" in ops and not isinstance(entry.get("params", {}).get("token"), str):
        lacks.append("lacks `params.token`, the text to say")
    if any(key in entry.get("at", {}) for key in _HOST_HEADS):
        lacks.append("names host heads, which only opcodes can take")
    return "; it also ".join(lacks)


def _check_channels(document: Document) -> None:
    writers: dict[str, list[str]] = {}
    for entry in document.data.get("instructions", []):
        for name in listed(entry.get("writes", [])):
            writers.setdefault(name, []).append(entry["id"])
    for index, entry in enumerate(document.data.get("channels", [])):
        where, name = document.at("channels", index), entry["name"]
        if entry.get("regime") not in REGIMES:
            document.warn(f"the channel `{name}` has no recorded regime", where)
        layers = [
            re.fullmatch(r"L?(\d{1,6})", str(entry.get(k))) for k in ("written_at", "read_until")
        ]
        if layers[0] and layers[1] and int(layers[0][1]) > int(layers[1][1]):
            raise GraftError(f"the channel `{name}` is last read before it is written", where)
        if len(writers.get(name, [])) > 1:
            document.warn(
                f"the channel `{name}` is written by {' and '.join(writers[name])}", where
            )


def _placeholders(value: Any, path: Path) -> Iterator[Path]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _placeholders(item, (*path, key))
    elif isinstance(value, str) and _PLACEHOLDER.fullmatch(value.strip()):
        yield path
