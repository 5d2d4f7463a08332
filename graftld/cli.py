"""The `graftld` command."""

from __future__ import annotations

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from graftcore.errors import Diagnostic, GraftError, printable
from graftio import cli
from graftrt import LIBRARY_VERSION

if TYPE_CHECKING:
    from graftld.plan import Plan

app = cli.new_app()


@app.command()
def graftld(
    deltas: Annotated[
        list[str] | None,
        typer.Argument(metavar="[DELTA]...", help="From graftc or engraft bake; - is stdin."),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(
            "--model", "-m", metavar="MODEL", help=f"{cli.MODEL_HELP} It may be linked already."
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="OUT", help="A folder, or a file ending in .gguf."),
    ] = None,
    undo: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Take this graft out.")
    ] = None,
    priority: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME[,NAME]", help="Who answers a shared phrase, winner first."),
    ] = None,
    quant: Annotated[
        str | None,
        typer.Option(metavar="TYPE", help="Quantise the host: q8_0, q5_0, q4_1 or q4_0."),
    ] = None,
    uniform: Annotated[
        bool, typer.Option("--uniform-layers", help="In GGUF, give all layers one size (slower).")
    ] = False,
    library: Annotated[
        int, typer.Option(metavar="N", help="Link with an earlier release's run-time library.")
    ] = LIBRARY_VERSION,
    show_map: Annotated[
        bool, typer.Option("--map", help="Print who owns each layer, head, neuron and channel.")
    ] = False,
    as_json: cli.Json = False,
    device: Annotated[
        str, typer.Option(metavar="NAME", help="Accepted; linking runs on the CPU.")
    ] = "auto",
    version: cli.Version = False,
    modelfile: Annotated[
        bool, typer.Option("--modelfile", help="Beside a GGUF file, write one for Ollama.")
    ] = False,
    adapter: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Merge this LoRA into the base first.")
    ] = None,
    keep_going: cli.KeepGoing = False,
    diff: Annotated[
        bool, typer.Option("--diff", help="List what changed between two linked models.")
    ] = False,
) -> None:
    """Link deltas into an ordinary checkpoint, or take them out of one.

    \b
    Examples:
      graftld hello.gdelta --model smollm2 -o hello-model
      graftld *.gdelta --model smollm2 -o all.gguf --quant q8_0
      graftld --undo hello --model hello-model -o base
      graftld --map hello-model
      graftld --diff old-model new-model
    """
    from graftio.formats.gguf_record import is_gguf

    deltas = deltas or []
    if diff:
        if len(deltas) != 2 or model or output or undo:
            raise GraftError(
                "--diff takes two linked models, and nothing else", fix="graftld --diff OLD NEW"
            )
        from graftld import api, changes

        found = changes.changes(*map(api.linked_in, deltas))
        return cli.report(found, "\n".join(map(printable, changes.render(found))), as_json)
    if (
        show_map
        and not model
        and len(deltas) == 1
        and (Path(deltas[0]).is_dir() or is_gguf(deltas[0]))
    ):
        model, deltas = deltas[0], []
    if output is None and not show_map:
        raise GraftError(
            "no output is named", fix="pass -o FOLDER or -o FILE.gguf; see graftld --help"
        )
    if output and not (deltas or undo or priority or is_gguf(output)):
        raise GraftError("there is nothing to link", fix="name a .gdelta, or pass --undo NAME")

    from graftld import linkmap
    from graftld.api import link, linked_in

    record: dict[str, Any] | None
    if output is None and model and not (deltas or undo):
        record = linked_in(model)[0]
    else:
        ranked = [name.strip() for names in priority or [] for name in names.split(",")]
        plan = link(
            deltas,
            model,
            output,
            priority=ranked,
            undo=undo or [],
            quant=quant,
            uniform=uniform,
            library=library,
            adapter=adapter,
            modelfile=modelfile,
            keep_going=keep_going,
        )
        warn_of_findings(plan)
        record = plan.record
        if output and is_gguf(output) and plan.edited:
            risk = "llama.cpp rounds the states that gates in place read, which can close them"
            fix = f"check {output} with graftcert, or compile with --placement grow"
            print(Diagnostic(risk, None, fix, "warning").render("graftld"), file=sys.stderr)
        if output and plan.host.record and record:
            if plan.grown and (before := plan.host.record["library"]) != library:
                change = f"{model} has library {before}, and {output} has library {library}"
                keep = f"to keep it, pass --library {before}"
                print(Diagnostic(change, None, keep, "note").render("graftld"), file=sys.stderr)
            note = f"certificates of {model} do not cover {output}; run graftcert on it"
            print(Diagnostic(note, severity="note").render("graftld"), file=sys.stderr)
    result = {"output": output and str(output), "programs": [], **(record or {})}
    text = summary(output, record) if output else ""
    if show_map and record:
        text += linkmap.render(record["map"])
    else:
        result.pop("map", None)
    cli.report(result, text, as_json)


def warn_of_findings(plan: Plan) -> None:
    for finding in plan.findings:
        print(replace(finding, severity="warning").render("graftld"), file=sys.stderr)


def summary(output: Path, record: dict[str, Any] | None) -> str:
    if record is None:
        return f"{output}: the base model, with no graft\n"
    names = [program["name"] for program in record["programs"]]
    base, linked = record["size"]["base"], record["size"]["linked"]
    grown = [
        f"{key} {base[key]} -> {linked[key]}"
        for key in ("layers", "width", "neurons")
        if base[key] != linked[key]
    ]
    return (
        f"{output}: {', '.join(names) if len(names) <= 12 else f'{len(names)} programs'}; "
        f"{', '.join(grown) or 'the same shape'}, "
        f"{linked['parameters'] / base['parameters']:.2f}x the parameters\n"
    )
