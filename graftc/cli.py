"""The `graftc` command."""

from __future__ import annotations

import shlex
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from graftc import api, projects, summaries
from graftc.front.document import parse_document
from graftc.front.loader import Loader
from graftc.front.source import Source
from graftc.grow import passes
from graftc.grow.expanded import expanded_source
from graftc.inplace.options import DEFAULT_TRIALS, InPlace
from graftc.summaries import Result
from graftcore.errors import GraftError, raise_all
from graftio import cli, files, outputs
from graftio.formats.delta import read_delta
from graftio.formats.schemas import validator
from graftio.models.file_names import CONFIG

app = cli.new_app()
MAX_PROMPT_BYTES = 2**20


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
    strict: Annotated[bool, typer.Option("-Werror", help="Make every warning an error.")] = False,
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
        outputs.require_apart(output, [path, *needs, *_model_folder(source, model)])
    if rule or with_rule:
        if path == files.STDIN or (with_rule and str(output) == files.STDIN):
            raise GraftError("a rule for make needs the files' names", fix="do not use -")
        made = target or (output if with_rule else f"{source.name}.gdelta")
        text = projects.make_rule(made, path, [*needs, *_model_files(source, model)])
    if compiling:
        if str(output) == files.STDIN and sys.stdout.isatty():
            raise GraftError(
                "a delta is binary, and stdout is a terminal", fix="name a file with -o"
            )
        if strict:  # those of the front end need not wait for a model
            _warn(loader, source, strict)
        delta = api.compile_source(source, model, inplace, device)
        _warn(loader, source, strict)
        if with_rule:
            outputs.require_apart(output.with_suffix(".d"), [path, output, *needs])
            projects.write_rule(output.with_suffix(".d"), text)
        if str(output) == files.STDIN:
            sys.stdout.buffer.write(delta.to_bytes())
        else:
            delta.write(output)
            cli.report(*summaries.compiled(delta, output), as_json)
        return
    if rule:
        result: Result = {"rule": text}, text
    elif prompt is not None:
        result = _run(source, model, prompt)
    else:
        result = _check(source) if check else (_expand if expanded else _list)(source, model)
    _warn(loader, source, strict)
    with outputs.text_output(output, []) as stream:
        stream.write(files.pretty_json(result[0]) if as_json else result[1].rstrip("\n") + "\n")


def _warn(loader: Loader, source: Source, is_strict: bool) -> None:
    """Those of its imports too, since their mistakes become its own."""
    sources = (*loader.imported.values(), source)
    warnings = list(dict.fromkeys(w for each in sources for w in each.document.warnings))
    if is_strict:
        raise_all(
            [replace(w, message=f"{w.message} [-Werror]", severity="error") for w in warnings]
        )
    for warning in warnings:
        print(warning.render(), file=sys.stderr)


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


def _model_folder(source: Source, model: str | None) -> list[Path]:
    named = model or source.document.data.get("target", {}).get("model")
    return [Path(named)] if named and Path(named, CONFIG).exists() else []


def _model_files(source: Source, model: str | None) -> list[Path]:
    """Those of a local model; one from a hub has none that `make` could watch."""
    patterns, folders = ("*.json", "*.safetensors", "*.jinja"), _model_folder(source, model)
    return sorted(
        file for folder in folders for pattern in patterns for file in folder.glob(pattern)
    )


def _check(source: Source) -> Result:
    if not source.obstacles and not source.opcodes:
        passes.lower(source)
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
    built = passes.lower(source)

    from graftio.models.checkpoint import find_checkpoint

    named = model or source.document.data.get("target", {}).get("model") or "smollm2"
    return passes.assemble(built, find_checkpoint(named, weights=False).vocabulary)


def _list(source: Source, model: str | None) -> Result:
    from graftc.grow import listing

    opcodes = listing.opcodes(_simulator(source, model).circuit)
    return {"name": source.name, "opcodes": opcodes}, "\n".join(listing.render(opcodes)) + "\n"


def _run(source: Source, model: str | None, prompt: str) -> Result:
    if prompt == files.STDIN:
        prompt = files.read_text(prompt, MAX_PROMPT_BYTES)
    return summaries.answered(
        _simulator(source, model).ask(prompt.encode(errors="replace").decode())
    )
