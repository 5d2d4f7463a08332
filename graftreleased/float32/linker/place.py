"""From programs to a layout, over the longest context that the model's attention allows."""

from __future__ import annotations

from collections.abc import Sequence

from graftcore import verifier
from graftcore.errors import GraftError, raise_all
from graftcore.opcodes import At, Circuit, Fetch, Within
from graftcore.programs import Program
from graftio.models.host import Host
from graftreleased.float32.library.assemble import LIBRARY_VERSION, assemble
from graftreleased.float32.library.turns import MAX_CONTEXT
from graftreleased.float32.linker import rules
from graftreleased.float32.linker.attention import pattern_for
from graftreleased.float32.linker.layout import Layout, lay_out
from graftreleased.float32.linker.schedule import schedule

MIN_CONTEXT = 128


def place(
    host: Host, programs: Sequence[Program], multiple: int = 1, library: int = LIBRARY_VERSION
) -> Layout:
    shape = host.shape
    context = max(MIN_CONTEXT, min(MAX_CONTEXT, shape.steady_positions))
    while True:
        circuit = assemble(host.checkpoint.vocabulary, programs, context, library=library)
        fetches = [op for op in circuit.ops if isinstance(op, Fetch)]
        failed = next((f for f in fetches if pattern_for(f, shape, context) is None), None)
        if failed is None:
            break
        context //= 2
        if context < MIN_CONTEXT:
            raise GraftError(
                f"the heads of {host.name} are too small for `{failed.name}`: it needs "
                f"{len(failed.tags)} slow rotary planes and a few fast ones, and a head has "
                f"{len(shape.frequencies)} in all",
                fix="link fewer distinct inputs, or use a model with a larger head_dim",
            )
    _require_window(circuit, host)
    tasks = schedule(circuit, shape)
    verifier.require("schedule", rules.schedule_faults(tasks))
    layout = lay_out(circuit, tasks, shape, multiple)
    raise_all(rules.check_layout(layout))
    return layout


def _require_window(circuit: Circuit, host: Host) -> None:
    fetches = [
        op for op in circuit.ops if isinstance(op, Fetch) and isinstance(op.kernel, At | Within)
    ]
    needed = max(
        shift for f in fetches if f.name != "whole turn" for h in f.heads for _, shift in h.shifts
    )
    if host.shape.window is not None and needed >= host.shape.window:
        raise GraftError(
            f"the programs need to see {needed + 1} tokens at once, and the sliding window "
            f"of {host.name} is {host.shape.window}",
            fix="shorten the longest answer or question",
        )
