"""Print a circuit's opcodes, as `cc -S` prints assembly."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from graftcore.opcodes import Bank, Circuit, Fetch


def opcodes(circuit: Circuit) -> list[dict[str, Any]]:
    """Each with the instructions that it is part of, and the types of what it writes."""

    def entry(opcode: str, name: str, writes: list[str], **details: Any) -> dict[str, Any]:
        owners = dict.fromkeys(circuit.instructions[channel] for channel in writes)
        types = {channel: str(circuit.types[channel]) for channel in writes}
        return {
            "opcode": opcode,
            "name": name,
            "instructions": list(owners),
            "writes": types,
        } | details

    def columns(opcode: str, tables: dict[str, Any]) -> list[dict[str, Any]]:
        return [entry(opcode, n, [n], tokens=int(v.astype(bool).sum())) for n, v in tables.items()]

    listed = [
        entry("bank", op.name, op.writes, neurons=len(op.neurons), body=_neurons(op))
        if isinstance(op, Bank)
        else entry("fetch", op.name, op.writes, kernel=repr(op.kernel), body=_heads(op))
        for op in circuit.ops
    ]
    return columns("table", circuit.tables) + listed + columns("voice", circuit.voice)


def render(listed: list[dict[str, Any]]) -> Iterator[str]:
    for entry in listed:
        details = [f"{key}={entry[key]}" for key in ("tokens", "neurons", "kernel") if key in entry]
        details.append(f"for={','.join(entry['instructions'])}")
        yield f"{entry['opcode']:<6} {entry['name']}  ; {' '.join(details)}"
        by_type: dict[str, list[str]] = {}
        for name, kind in entry["writes"].items():
            by_type.setdefault(kind, []).append(name)
        yield from (f"    {kind}: {', '.join(names)}" for kind, names in by_type.items())
        yield from (f"    {line}" for line in entry.get("body", []))


def _neurons(bank: Bank) -> list[str]:
    return [f"relu({n.gate!r}) * ({n.up!r}) -> {n.down!r}" for n in bank.neurons]


def _heads(fetch: Fetch) -> list[str]:
    lines = [f"key {flag!r}, head start {shift}" for flag, shift in fetch.keys]
    for head in fetch.heads:
        moves = [f"{v!r} -> {w!r}" for v, w in zip(fetch.values, head.writes, strict=True) if w]
        lines.append(f"head, shift {'/'.join(str(s) for _, s in head.shifts)}: {'; '.join(moves)}")
    return lines
