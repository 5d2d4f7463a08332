"""Check that a pass left a well-formed circuit. A failure is a bug in graft, not bad input."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

from graftcore.opcodes import Circuit, Fetch, Mean

MAX_FETCHED = 256  # bfloat16 holds every whole number up to this


class VerifierError(AssertionError):
    pass


def is_on() -> bool:
    """Tests set GRAFT_VERIFY, and so can anyone who suspects the compiler."""
    return os.environ.get("GRAFT_VERIFY", "") not in ("", "0")


def require(after: str, faults: Iterable[str]) -> None:
    """`faults` should be lazy: it is not read unless the verifier is on."""
    if is_on() and (found := list(faults)):
        raise VerifierError(f"after `{after}`: {'; '.join(found[:10])}")


def circuit_faults(circuit: Circuit) -> Iterator[str]:
    types = circuit.types
    if undeclared := [name for name in circuit.channels if name not in types]:
        yield from (f"the channel `{name}` is not declared" for name in undeclared)
        return
    for name, values in circuit.tables.items():
        if not types[name].holds(values):
            yield f"the table `{name}` is not {types[name]}"
    readers: dict[str, str] = {}
    for op in circuit.ops:
        reads, writes = op.reads, op.writes
        if isinstance(op, Fetch) and isinstance(op.kernel, Mean):
            reads = [name for name in reads if name not in writes]
        readers |= dict.fromkeys(reads, op.name)
        for name in (name for name in writes if name in readers):
            yield f"`{op.name}` writes `{name}`, which `{readers[name]}` has already read"
        if isinstance(op, Fetch):
            for name in reads:
                if not types[name].is_whole or types[name].largest > MAX_FETCHED:
                    yield f"`{op.name}` puts `{name}`, {types[name]}, through a 16-bit cache"
        elif not op.analog:
            for name in (name for name in (*reads, *writes) if not types[name].is_whole):
                yield f"`{op.name}` handles the real `{name}`, and is not analog"
