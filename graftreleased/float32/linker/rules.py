"""The linker's rules 2 and 3, for float32 registers and their columns."""

from __future__ import annotations

from collections.abc import Iterator

from graftcore.errors import Diagnostic, breach
from graftcore.linear import ONE, Linear
from graftcore.opcodes import VETO, Bank
from graftio.formats.lowered import Lowered, choice_channel, value_channel
from graftreleased.float32.library.arithmetic import MAX_VALUE
from graftreleased.float32.linker.layout import Layout
from graftreleased.float32.linker.schedule import Task


def check_program(file: str, program: Lowered) -> Iterator[Diagnostic]:
    """Rules 2 and 3 within one program."""
    owner, fix = f"`{program.name}` ({file})", "compile it again with graftc"
    bounds, stages = {ONE: 1.0}, {ONE: 0}
    for slot, item in enumerate(program.inputs):
        names = [choice_channel(slot, index) for index in range(len(item.choices))]
        bounds |= dict.fromkeys(names, 1.0) or {value_channel(slot): max(map(abs, item.range))}
    stages |= dict.fromkeys(bounds, 0)

    def size(form: Linear) -> float:
        return sum(abs(w) * bounds.get(name, 0) for name, w in form.terms.items() if w > -VETO)

    for step in program.steps:
        stage = step.stage % 100  # the last two stages are numbered -2 and -1
        if step.register in stages:
            yield breach(2, f"{owner} writes the channel `{step.register}` twice", fix)
        reads = {name for gate, up, _ in step.neurons for name in (*gate.terms, *up.terms)}
        for name in sorted(name for name in reads if stages.get(name, stage) >= stage):
            yield breach(
                2, f"in {owner}, `{step.register}` reads `{name}` before it is written", fix
            )
        most = max(step.bound, sum(size(gate) * size(up) * abs(w) for gate, up, w in step.neurons))
        if most > MAX_VALUE:
            message = (
                f"{owner} may write {most:.2g} to the perturbative channel `{step.register}`, "
                f"which has room for {MAX_VALUE:.2g}"
            )
            yield breach(3, message, "narrow the ranges of its inputs")
        bounds[step.register], stages[step.register] = step.bound, stage
    said = {name for piece in program.answer for name in (*piece.digit.terms, *piece.shown.terms)}
    for name in sorted(said - set(stages)):
        yield breach(2, f"{owner} says the channel `{name}`, which nothing writes", fix)


def check_layout(layout: Layout) -> list[Diagnostic]:
    """Rule 2 on the columns as placed: a channel is cleared before the next one is written."""
    tenants: dict[int, list[str]] = {}
    for name in sorted(layout.lives, key=lambda name: layout.lives[name].written):
        tenants.setdefault(layout.columns[name], []).append(name)
    return [
        breach(2, f"column {column} holds `{old}` when `{new}` is written", "report this as a bug")
        for column, names in tenants.items()
        for old, new in zip(names, names[1:], strict=False)
        if layout.lives[old].cleared > layout.lives[new].written
    ]


def schedule_faults(tasks: list[Task]) -> Iterator[str]:
    for task in tasks:
        if task.time % 2 != isinstance(task.op, Bank):
            yield f"`{task.op.name}` is in the wrong half of layer {task.layer}"
        for earlier in (other for other in task.before if not 0 <= other.time < task.time):
            yield f"`{task.op.name}` does not run after `{earlier.op.name}`, which it reads"
