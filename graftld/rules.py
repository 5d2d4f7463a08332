"""The five linker rules. Each check lists every breach that it finds."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from graftcore.errors import Diagnostic, breach
from graftcore.programs import Facts, Formula, GrowProgram, Program
from graftcore.table import Key
from graftio.formats.delta import Delta
from graftio.models.host import Host
from graftrt.claims import check_claims

Named = tuple[str, Delta]  # a delta, and the file that it came from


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
            remake = "fit and bake" if isinstance(delta.program, Facts) else "compile"
            yield Diagnostic(
                f"{file} was compiled for another model: {delta.measured['model']} (weights "
                f"{delta.target['weights_sha256'][:12]}), not {host.name} "
                f"({host.weights_sha256[:12]})",
                fix=f"{remake} it again with --model {host.checkpoint.name}",
            )


def check_owners(deltas: Sequence[Named], priority: Sequence[str]) -> Iterator[Diagnostic]:
    """Rule 1. What any program claims is a name and a scope."""
    first: dict[str, Named] = {}
    for file, delta in deltas:
        rival, other = first.setdefault(delta.program.name, (file, delta))
        if other is not delta:
            message = (
                f"{rival} and {file} are different programs, both named `{other.program.name}`"
            )
            yield breach(1, message, "link one of them, or rename one")
    yield from check_claims([(file, d.program) for file, d in first.values()], priority)


def check_tables(host: Host, deltas: Sequence[Named]) -> Iterator[Diagnostic]:
    """Rule 1 for facts: a name has the rows of one delta."""
    shape, claims = host.shape, dict[Key, tuple[str, Delta]]()
    for file, delta in deltas:
        if not isinstance(delta.program, Facts):
            continue
        table = delta.program.table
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


def check_calls(host: Host, programs: Sequence[Program]) -> Iterator[Diagnostic]:
    """A warning, since a client can still read the call from the answer's text."""
    callers = [p.name for p in programs if isinstance(p, Formula) and p.call]
    if callers and host.checkpoint.vocabulary.calling.is_foreign:
        yield Diagnostic(
            f"the chat template of {host.name} does not write calls in JSON, so a server will "
            f"not return those of `{callers[0]}` in `tool_calls`",
            fix='parse the text of the answer, which is {"name": ..., "arguments": {...}}',
            severity="warning",
        )


def check_imports(programs: Sequence[Program]) -> Iterator[Diagnostic]:
    """Rule 2 between programs: what one imports, another must compute."""
    by_name = {program.name: program for program in programs if isinstance(program, GrowProgram)}
    for program in by_name.values():
        for item in program.imports:
            origin = by_name.get(item.program)
            reads = (
                f"`{program.name}` imports `{item.symbol}` from `{item.program}` as {item.status}"
            )
            again = f"compile {program.name} again against this {item.program}"
            if item.status == "NEW":
                continue
            if origin is None:
                fix = f"keep {item.program} in the link, or undo {program.name} as well"
                yield breach(2, f"{reads}, which would not be in the model", fix)
            elif origin.version != item.version:
                yield breach(2, f"{reads}, at version {item.version}, not {origin.version}", again)
            elif origin.exports.get(item.symbol) != item.definition:
                yield breach(2, f"{reads}, but the two define it differently", again)
