"""The `graftc` command."""

from __future__ import annotations

import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from graftc import api, projects
from graftc.build import build
from graftc.document import parse_document
from graftc.inplace.options import DEFAULT_TRIALS, InPlace
from graftc.instructions import expand, expanded_source
from graftc.loader import Loader
from graftc.source import Source
from graftcore import cli, files, form
from graftcore.delta import read_delta
from graftcore.errors import GraftError, printable
from graftcore.schemas import validator

app = cli.new_app()
MAX_PROMPT_BYTES = 2**20
Result = tuple[dict[str, Any], str]  # for machines, for people


def _new(name: str | None) -> None:
    if name is not None:
        path = projects.write_starter(name)
        command = shlex.join(["graftc", str(path), "--run", projects.STARTER_PROMPT])
        print(f"{path}: try it with\n  {command}")
        raise typer.Exit()


def _schema(wanted: bool) -> None:
    if wanted:
        cli.report(validator("graft").schema, "", as_json=True)
        raise typer.Exit()


@app.command()
def graftc(
    path: Annotated[str, typer.Argument(metavar="SOURCE", help="A .graft file; - is stdin.")],
    model: Annotated[
        str | None, typer.Option("--model", "-m", metavar="MODEL", help=cli.MODEL_HELP)
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="NAME.gdelta if left out; - is stdout."
        ),
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Only check the source; needs no model.")
    ] = False,
    expanded: Annotated[bool, typer.Option("-E", help="Print the expanded source.")] = False,
    assembly: Annotated[bool, typer.Option("-S", help="List the opcodes.")] = False,
    prompt: Annotated[
        str | None,
        typer.Option(
            "--run", metavar="PROMPT", help="Answer from the interpreter, without weights."
        ),
    ] = None,
    include: Annotated[
        list[Path] | None, typer.Option("-I", metavar="FOLDER", help="Look here for imports.")
    ] = None,
    placement: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="grow (the default) adds layers; inplace keeps the shape."
        ),
    ] = None,
    avoid: Annotated[
        list[str] | None, typer.Option(metavar="DELTA", help="In place: leave its slots alone.")
    ] = None,
    trials: Annotated[
        int, typer.Option(min=1, max=10_000, metavar="N", help="In place: the search's budget.")
    ] = DEFAULT_TRIALS,
    rule: Annotated[bool, typer.Option("-M", help="Print its rule for make.")] = False,
    with_rule: Annotated[
        bool, typer.Option("-MD", help="Compile, and write the rule to a .d file.")
    ] = False,
    target: Annotated[
        str | None, typer.Option("-MT", metavar="NAME", help="The rule's target.")
    ] = None,
    new: Annotated[
        str | None,
        typer.Option(metavar="NAME", callback=_new, is_eager=True, help="Write a starter source."),
    ] = None,
    schema: Annotated[
        bool,
        typer.Option("--schema", callback=_schema, is_eager=True, help="Print the JSON Schema."),
    ] = False,
    as_json: cli.Json = False,
    device: cli.Device = "auto",
    version: cli.Version = False,
) -> None:
    """Compile a .graft source to a .gdelta, with no gradient descent.

    \b
    Examples:
      graftc examples/hello.graft --model smollm2
      graftc examples/hello.graft --model smollm2 --placement inplace
      graftc examples/bmi.graft --run "BMI for 70 kg and 175 cm?"
    """
    if check + expanded + assembly + rule + with_rule + (prompt is not None) > 1:
        raise GraftError(
            "--check, -E, -S, -M, -MD and --run exclude each other", fix="pass one of them"
        )
    loader = Loader(include or [])
    source = loader.read(path)
    inplace = _placement(source, placement, avoid or [], trials)
    if placement == "inplace" and (assembly or prompt is not None):
        raise GraftError("-S and --run show the `grow` placement", fix="drop --placement")
    compiling = not (check or expanded or assembly or rule or prompt is not None)
    output = output or (Path(f"{source.name}.gdelta") if compiling else Path(files.STDIN))
    needs = [*(other.document.file for other in loader.imported.values()), *(avoid or [])]
    if str(output) != files.STDIN:
        files.require_apart(output, [path, *needs])
    if rule or with_rule:
        if path == files.STDIN or (with_rule and str(output) == files.STDIN):
            raise GraftError("a rule for make needs the files' names", fix="do not use -")
        made = target or (output if with_rule else f"{source.name}.gdelta")
        text = projects.make_rule(made, path, [*needs, *_model_files(source, model)])
    if rule:
        result: Result = {"rule": text}, text
    elif compiling:
        result = _compile(source, model, output, inplace, device)
        if with_rule:
            files.require_apart(output.with_suffix(".d"), [path, output])
            with files.atomic_file(output.with_suffix(".d")) as scratch:
                scratch.write_text(text, "utf-8")
    elif prompt is not None:
        result = _run(source, model, prompt)
    else:
        result = (
            _check(source)
            if check
            else _expand(source, model)
            if expanded
            else _list(source, model)
        )
    for warning in dict.fromkeys(source.document.warnings):
        print(warning.render(), file=sys.stderr)
    if compiling != (str(output) == files.STDIN):
        cli.report(*result, as_json)
    elif not compiling:
        with files.atomic_file(output) as scratch:
            scratch.write_text(files.pretty_json(result[0]) if as_json else result[1], "utf-8")


def _placement(source: Source, name: str | None, avoid: list[str], trials: int) -> InPlace | None:
    """The settings for `inplace`, or None for `grow`."""
    if name not in (None, "grow", "inplace"):
        raise GraftError(f"there is no placement `{name}`", fix="use grow or inplace")
    if name == "grow" and source.needs_inplace:
        message = "the source names the host's own slots, which `grow` does not take"
        raise GraftError(message, source.document.file, "use --placement inplace")
    if name != "inplace" and not source.needs_inplace:
        if avoid:
            raise GraftError("--avoid applies only in place", fix="pass --placement inplace")
        return None
    if not source.obstacles:
        api.require_fits_inplace(source)
    return InPlace.avoiding([read_delta(path) for path in avoid], trials)


def _model_files(source: Source, model: str | None) -> list[Path]:
    """Those of a local model; one from a hub has none that `make` could watch."""
    named = model or source.document.data.get("target", {}).get("model")
    patterns = ("*.json", "*.safetensors", "*.jinja")
    return sorted(f for pattern in patterns for f in Path(named).glob(pattern)) if named else []


def _check(source: Source) -> Result:
    if not source.obstacles and not source.opcodes:
        build(source)
        expand(source)
    warnings = [warning.render().splitlines()[0] for warning in source.document.warnings]
    return {"name": source.name, "ok": True, "warnings": warnings}, f"{source.name}: ok"


def _expand(source: Source, model: str | None) -> Result:
    target = {}
    if model:
        host = api.host_for(source, model)
        target = {"model": host.checkpoint.name, "weights_sha256": host.weights_sha256}
    text = expanded_source(source, target)
    return parse_document(text, source.document.file).data, text


def _simulator(source: Source, model: str | None) -> Any:
    """Only the tokenizer is needed, so any source can be tried without naming a model."""
    built = build(source)

    from graftcore.checkpoint import find_checkpoint

    named = model or source.document.data.get("target", {}).get("model") or "smollm2"
    return api.simulator_for(built, find_checkpoint(named, weights=False).vocabulary)


def _list(source: Source, model: str | None) -> Result:
    from graftc import listing

    opcodes = listing.opcodes(_simulator(source, model).circuit)
    return {"name": source.name, "opcodes": opcodes}, "\n".join(listing.render(opcodes)) + "\n"


def _run(source: Source, model: str | None, prompt: str) -> Result:
    if prompt == files.STDIN:
        prompt = files.read_text(prompt, MAX_PROMPT_BYTES)
    outcome = _simulator(source, model).ask(prompt.encode(errors="replace").decode())
    lines = ["(off: the host model answers)" if outcome.answer is None else outcome.answer]
    for name, value in outcome.inputs.items():
        shown = (
            ""
            if value is None
            else f" = {value:.10g}"
            if isinstance(value, float)
            else f" = {value}"
        )
        lines.append(
            f"  {name}{shown}" + (f" ({outcome.faults[name]})" if name in outcome.faults else "")
        )
    return {
        "answer": outcome.answer,
        "inputs": outcome.inputs,
        "faults": outcome.faults,
    }, "\n".join(lines)


def _compile(
    source: Source, model: str | None, output: Path, inplace: InPlace | None, device: str
) -> Result:
    to_stdout = str(output) == files.STDIN
    if to_stdout and sys.stdout.isatty():
        raise GraftError("a delta is binary, and stdout is a terminal", fix="name a file with -o")
    if model and not to_stdout and Path(model).is_dir():
        files.require_apart(output, [model])
    delta = api.compile_source(source, model, inplace, device)
    if to_stdout:
        sys.stdout.buffer.write(delta.to_bytes())
    else:
        delta.write(output)
    prompts = "interpreted" if not inplace else "unseen" if source.inputs else "fitted"
    figures, contract = delta.measured["program"], delta.contracts["program"]
    lines = [
        f"{output}: {source.name} for {delta.measured['model']}, sha256 {delta.sha256[:12]}",
        f"  {contract['metric']}: {figures['measured']:g} in {figures['cases']} "
        f"{prompts} prompts "
        f"({'holds' if figures['pass'] else 'MISSES its bound'})",
    ]
    lines += [
        f"  {name}: error before rounding at most {bound['absolute']:g} "
        f"+ {bound['relative']:g} of the value"
        for name, bound in figures.get("error_bounds", {}).items()
    ]
    if surgery := delta.program.surgery:
        asked = "a request of this form" if source.inputs else "a question, exactly as written,"
        lines += [
            f"  in place: {surgery.resources['replaced_mlp_neurons']} neurons, "
            f"{sum(site.values.size for site in surgery.sites):,} weights; "
            f"max KL {delta.measured['max_kl']:g} on the calibration text",
            f"  it answers only if {asked} is the whole first turn "
            "and there is no system prompt of the user's",
        ]
        if source.inputs:
            shown = form.request(source.scope.phrases[0], ((i, "N") for i in source.inputs))
            lines += [f"    {printable(line)}" for line in shown.split("\n")]
            lines.append("  it disturbs later turns, so start a new conversation after its answer")
    result = {
        "output": str(output),
        "name": source.name,
        "sha256": delta.sha256,
        "target": delta.target,
    }
    return result | {"contracts": delta.contracts, "measured": delta.measured}, "\n".join(lines)
