"""From programs to a layout, over the longest context that the model's attention allows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from graftcore import verifier
from graftcore.errors import Diagnostic, GraftError, breach, raise_all
from graftcore.opcodes import At, Circuit, Fetch, Latest
from graftcore.programs import Program
from graftio.models.config import require_steady_rope
from graftio.models.host import Host
from graftld.grow.attention import pattern_for
from graftld.grow.columns import column_faults
from graftld.grow.fusing import fused
from graftld.grow.layout import Layout, lay_out
from graftld.grow.splitting import with_tables_split
from graftld.grow.target import CHECKPOINT, Target
from graftrt.arithmetic.fields import TooLarge
from graftrt.assemble import Assembly, assemble, without_cycle_collection
from graftrt.text.turns import MAX_CONTEXT

MIN_CONTEXT = 128


@without_cycle_collection()
def place(
    host: Host, programs: Sequence[Program], target: Target = CHECKPOINT, ranked: Sequence[str] = ()
) -> tuple[Layout, Assembly]:
    shape = host.shape
    require_steady_rope(shape, host.name)
    context = max(MIN_CONTEXT, min(MAX_CONTEXT, shape.positions))
    while True:
        try:
            assembly = assemble(host.checkpoint.vocabulary, programs, context, ranked=ranked)
        except TooLarge as error:
            raise GraftError(str(error), fix="compile its source again, to see where") from error
        circuit = assembly.circuit
        fetches = [op for op in circuit.ops if isinstance(op, Fetch)]
        failed = next((f for f in fetches if pattern_for(f, shape, context) is None), None)
        if failed is None:
            break
        context //= 2
        if context < MIN_CONTEXT:
            raise GraftError(
                f"the heads of {host.name} are too small for `{failed.name}`: it needs "
                f"{max(len(failed.tags), 2)} slow rotary planes and a few fast ones, and a head "
                f"has {len(shape.frequencies)} in all",
                fix="link fewer distinct inputs, or use a model with a larger head_dim",
            )
    _require_window(circuit, host)
    circuit = fused(circuit)
    verifier.require("fuse", verifier.circuit_faults(circuit))
    if base := target.table_base(shape):
        circuit = with_tables_split(circuit, base)
        verifier.require("split", verifier.circuit_faults(circuit))
    layout = lay_out(circuit, shape, target)
    raise_all(list(check_columns(layout)))
    return layout, assembly


def check_columns(layout: Layout) -> Iterator[Diagnostic]:
    """Rule 2 as placed."""
    faults = column_faults(layout.lives, layout.columns)
    return (breach(2, fault, "report this as a bug") for fault in faults)


def _require_window(circuit: Circuit, host: Host) -> None:
    fetches = [op for op in circuit.ops if isinstance(op, Fetch)]
    near = [f for f in fetches if isinstance(f.kernel, At) or f.name.startswith("said")]
    needed = max(shift for fetch in near for head in fetch.heads for _, shift in head.shifts)
    copies = (f.kernel for f in fetches if f.name == "copy")
    needed = max([needed, *(kernel.reach for kernel in copies if isinstance(kernel, Latest))])
    if host.shape.window is not None and needed >= host.shape.window:
        raise GraftError(
            f"the programs need to see {needed + 1} tokens at once, and the sliding window "
            f"of {host.name} is {host.shape.window}",
            fix="shorten the longest answer or question",
        )
