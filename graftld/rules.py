"""The five linker rules. Each check lists every breach that it finds."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations

from graftcore.delta import Delta
from graftcore.errors import Diagnostic
from graftcore.host import Host
from graftcore.library.arithmetic import MAX_VALUE
from graftcore.library.spelling import normal_form
from graftcore.linear import ONE, Linear
from graftcore.opcodes import VETO
from graftcore.program import Program, choice_channel, value_channel
from graftcore.table import Key
from graftld.layout import Layout

Named = tuple[str, Delta]  # a delta, and the file that it came from
_RULES = {
    1: "a slice has one owner",
    2: "a channel has one writer, and is read while it holds its value",
    3: "the declared regime holds at every write",
    4: "a graft is subtracted before it is installed again",
}


def breach(rule: int, message: str, fix: str) -> Diagnostic:
    return Diagnostic(f"{message} [rule {rule}: {_RULES[rule]}]", fix=fix)


def check_target(host: Host, deltas: Sequence[Named]) -> Iterator[Diagnostic]:
    if not host.is_intact:
        yield breach(
            4,
            f"the weights of {host.checkpoint.name} changed after "
            f"{', '.join(d.program.name for d in host.deltas)} went in, so its base is lost",
            "link the deltas in its graft/ folder to the base model again",
        )
        return
    for file, delta in deltas:
        if delta.target["weights_sha256"] != host.weights_sha256:
            yield Diagnostic(
                f"{file} was compiled for another model: {delta.measured['model']} (weights "
                f"{delta.target['weights_sha256'][:12]}), not {host.name} "
                f"({host.weights_sha256[:12]})",
                fix=f"{'fit and bake' if delta.program.table else 'compile'} it again "
                f"with --model {host.checkpoint.name}",
            )


def check_owners(deltas: Sequence[Named], priority: Sequence[str]) -> Iterator[Diagnostic]:
    """Rule 1. What any program claims is a name and a scope."""
    for (file_a, a), (file_b, b) in combinations(deltas, 2):
        if a.program.name == b.program.name:
            message = f"{file_a} and {file_b} are different programs, both named `{a.program.name}`"
            yield breach(1, message, "link one of them, or rename one")
    claims: dict[str, dict[str, str]] = {}
    for file, delta in deltas:
        for phrase in () if delta.program.table else delta.program.scope.phrases:
            claims.setdefault(normal_form(phrase), {})[delta.program.name] = file
    for phrase, owners in claims.items():
        # A program that is placed in the host's own weights cannot be told to give way.
        is_fixed = any(d.program.surgery and d.program.name in owners for _, d in deltas)
        if len(owners) > 1 and (is_fixed or not set(owners) & set(priority)):
            names = " and ".join(f"`{name}` ({file})" for name, file in sorted(owners.items()))
            message = (
                f"the phrase {phrase!r} is claimed by {names}: {len(owners)} answers needed, 1 free"
            )
            winner = f", or name the winner: --priority {min(owners)}"
            yield breach(1, message, "change a scope" + winner * (not is_fixed))


def check_tables(host: Host, deltas: Sequence[Named]) -> Iterator[Diagnostic]:
    """Rule 1 for facts: a name has the rows of one delta."""
    shape, claims = host.shape, dict[Key, tuple[str, Delta]]()
    for file, delta in deltas:
        if (table := delta.program.table) is None:
            continue
        sizes = table.rows.shape[-1], len(table.glued)
        if delta.target["weights_sha256"] == host.weights_sha256 and (
            sizes != (shape.width, shape.vocabulary) or table.layer >= shape.layers
        ):
            yield Diagnostic(f"the rows in {file} do not fit {host.name}", fix="bake it again")
        for subject, keys in zip(delta.program.scope.phrases, table.keys, strict=True):
            rivals = [claims.setdefault(key, (file, delta)) for key in keys]
            if rival := next((name for name, other in rivals if other is not delta), None):
                message = f"{rival} and {file} both hold facts about {subject!r}"
                yield breach(1, message, "fit all facts about a subject in one overlay")


def check_imports(programs: Sequence[Program]) -> Iterator[Diagnostic]:
    """Rule 2 between programs: what one imports, another must compute."""
    by_name = {program.name: program for program in programs}
    for program in programs:
        for item in program.imports:
            origin = by_name.get(item.program)
            reads = (
                f"`{program.name}` imports `{item.symbol}` from `{item.program}` as {item.status}"
            )
            definition, weights = origin.exports.get(item.symbol, ("", "")) if origin else ("", "")
            again = f"compile {program.name} again against this {item.program}"
            if item.status == "NEW":
                continue
            if origin is None:
                fix = f"keep {item.program} in the link, or undo {program.name} as well"
                yield breach(2, f"{reads}, which would not be in the model", fix)
            elif origin.version != item.version:
                yield breach(2, f"{reads}, at version {item.version}, not {origin.version}", again)
            elif definition != item.definition:
                yield breach(2, f"{reads}, but the two define it differently", again)
            elif item.status == "REUSED" and weights != item.weights:
                yield breach(
                    2, f"{reads}, but their weights for it differ", f"{again}, or use REFIT"
                )


def check_program(file: str, program: Program) -> Iterator[Diagnostic]:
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
