"""Print a circuit's opcodes, as `cc -S` prints assembly."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from graftcore.opcodes import Bank, Circuit


def opcodes(circuit: Circuit) -> list[dict[str, Any]]:
    listed: list[dict[str, Any]] = [
        {"opcode": "table", "name": name, "tokens": int(values.astype(bool).sum())}
        for name, values in circuit.tables.items()
    ]
    for op in circuit.ops:
        if isinstance(op, Bank):
            lines = [f"relu({n.gate!r}) * ({n.up!r}) -> {n.down!r}" for n in op.neurons]
            lines += [f"round {name}" for name in op.rounds]
            listed.append(
                {"opcode": "bank", "name": op.name, "neurons": len(op.neurons), "body": lines}
            )
            continue
        lines = [f"key {flag!r}, head start {shift}" for flag, shift in op.keys]
        for head in op.heads:
            moves = [f"{v!r} -> {w!r}" for v, w in zip(op.values, head.writes, strict=True) if w]
            lines.append(
                f"head, shift {'/'.join(str(s) for _, s in head.shifts)}: {'; '.join(moves)}"
            )
        listed.append(
            {"opcode": "fetch", "name": op.name, "kernel": repr(op.kernel), "body": lines}
        )
    voiced = [
        {"opcode": "voice", "name": n, "tokens": int(v.astype(bool).sum())}
        for n, v in circuit.voice.items()
    ]
    return listed + voiced


def render(listed: list[dict[str, Any]]) -> Iterator[str]:
    for entry in listed:
        details = [f"{key}={entry[key]}" for key in ("tokens", "neurons", "kernel") if key in entry]
        yield f"{entry['opcode']:<6} {entry['name']}  ; {' '.join(details)}"
        yield from (f"    {line}" for line in entry.get("body", []))
