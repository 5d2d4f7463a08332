"""The linker's rules for deltas that edit the host's own weights."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations, product
from pathlib import Path

import numpy as np

from graftcore.errors import Diagnostic, breach
from graftcore.programs import InPlaceFormula, InPlaceProgram
from graftcore.surgery import ADD, OUTPUT, SET, Site, Surgery, by_tensor
from graftio.formats.delta import Delta
from graftio.models.host import Host
from graftld.rules import Named

_MAX_OVERLAP = 0.3  # the cosine between two channels that are live at once
_MAX_FORMULA_OVERLAP = 0.01  # of two formulas, whose pins are hundreds of times a usual state
_AGAIN = "compile it again with graftc"


def check_surgeries(host: Host, deltas: Sequence[Named]) -> Iterator[Diagnostic]:
    if unsafe := [(file, delta) for file, delta in deltas if _has_unsafe_gates(delta)]:
        yield from (_compile_again(host, *named) for named in unsafe)
        return
    surgeries = [
        (file, delta.program.surgery)
        for file, delta in deltas
        if isinstance(delta.program, InPlaceProgram)
        and delta.target["weights_sha256"] == host.weights_sha256
    ]
    formulas = {file for file, delta in deltas if isinstance(delta.program, InPlaceFormula)}
    for file, surgery in surgeries:
        if not all(_matches(host, sites) for sites in by_tensor([surgery]).values()):
            yield breach(
                4, f"the originals in {file} are not the base's, so it cannot be undone", _AGAIN
            )
            return
        yield from _check_one(file, surgery)
    for (file_a, a), (file_b, b) in combinations(surgeries, 2):
        fix = f"compile the source of {file_b} again with --avoid {file_a}"
        theirs = {(site.slice, site.mode) for site in b.sites}
        shared = sorted(
            {
                s.slice
                for s in a.sites
                if (s.slice, SET) in theirs or (s.mode == SET and (s.slice, ADD) in theirs)
            }
        )
        if shared:
            layer, kind, index = shared[0]
            message = (
                f"{file_a} and {file_b} both claim {len(shared)} slices, "
                f"such as {index} of the {kind} matrix in layer {layer}"
            )
            yield breach(1, message, fix)
        if not shared and {file_a, file_b} <= formulas:
            yield from _check_formulas(file_a, a, file_b, b)
            continue
        for ours, other in product(a.writes, b.writes):
            at_once = max(ours.time, other.time) <= max(ours.last_read, other.last_read)
            overlap = abs(float(ours.direction @ other.direction))
            if OUTPUT not in (ours.channel, other.channel) and at_once and overlap > _MAX_OVERLAP:
                message = f"`{ours.channel}` ({file_a}) and `{other.channel}` ({file_b})"
                yield breach(2, f"{message} share a direction", fix)


def _has_unsafe_gates(delta: Delta) -> bool:
    """Of editions 1 to 3. Version 4 gave their circuit, which has `hold`, to hosts of few heads."""
    if delta.version not in (3, 4):
        return False
    holds = any(claim["id"] == "hold" for claim in delta.contracts["instructions"])
    return delta.recipe["inplace"].get("edition", 1) < 4 or (holds and bool(delta.program.inputs))


def _compile_again(host: Host, file: str, delta: Delta) -> Diagnostic:
    name, model = delta.program.name, host.checkpoint.name
    command = ["graftc", file, "--model", model, "-o", f"{name}-new.gdelta"]
    if file == model:  # the model holds it
        command = ["graftc", model, "-o", f"{Path(model).resolve().name}-new"]
    return Diagnostic(
        f"`{name}` ({file}) was placed by an earlier graft, whose gates can open in a long text "
        "and turn the model's output into nonsense",
        fix=f"compile it again from the source that it holds: {shlex.join(command)}",
    )


def _check_formulas(file_a: str, a: Surgery, file_b: str, b: Surgery) -> Iterator[Diagnostic]:
    """Each is blind to the other only if both compiles set the same directions aside."""
    ours, theirs = ([w.direction for w in s.writes if w.channel != OUTPUT] for s in (a, b))
    if any(abs(x @ y) > _MAX_FORMULA_OVERLAP for x, y in product(ours, theirs)):
        message = f"the formulas in {file_a} and {file_b} would misread each other's channels"
        fix = "compile both again with one graftc on one machine, the second with --avoid"
        yield breach(2, message, fix)


def _check_one(file: str, surgery: Surgery) -> Iterator[Diagnostic]:
    uses = Counter((site.slice, site.mode) for site in surgery.sites if site.values.any())
    if max(uses.values(), default=0) > 1:
        yield breach(1, f"{file} sets one slice twice, or adds to it twice", _AGAIN)
    writers = Counter(write.channel for write in surgery.writes if write.channel != OUTPUT)
    for write in surgery.writes:
        if writers[write.channel] > 1 or write.last_read < write.time:
            message = (
                f"in {file}, `{write.channel}` has two writers, or is read before it is written"
            )
            yield breach(2, message, _AGAIN)
        if not write.keeps_regime:
            message = (
                f"`{write.instruction}` ({file}) writes {write.sizes[0]} to {write.sizes[1]} of a "
                f"token's norm to the {write.regime} channel `{write.channel}`"
            )
            yield breach(3, message, _AGAIN)


def _matches(host: Host, sites: Sequence[Site]) -> bool:
    if sites[0].tensor not in host.tensors:
        return False
    matrix = host.tensors[sites[0].tensor].load().float().numpy()
    try:
        return all(
            np.array_equal(site.of(matrix), site.original)
            and site.values.shape == site.original.shape
            for site in sites
        )
    except IndexError:
        return False
