"""The `graftld` command."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from graftcore.errors import GraftError, printable
from graftio import cli
from graftio.formats import link_map
from graftio.formats.gguf_record import is_linked_model
from graftio.formats.link_record import LinkRecord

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
        typer.Option(metavar="TYPE", help="Quantise the host: q8_0, q6_k, q4_k_m and their kin."),
    ] = None,
    uniform: Annotated[
        bool, typer.Option("--uniform-layers", help="In GGUF, give all layers one size (slower).")
    ] = False,
    wide: Annotated[
        bool, typer.Option("--wide", help="With --quant, keep what is new in 16 bits (larger).")
    ] = False,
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
        Path | None, typer.Option(metavar="FOLDER", help="Merge this adapter into the base.")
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
    deltas = deltas or []
    if diff:
        if len(deltas) != 2 or model or output or undo:
            fix = "graftld --diff OLD NEW"
            raise GraftError("--diff takes two linked models, and nothing else", fix=fix)
        return _diff(deltas, as_json)
    if output is None and not show_map:
        fix = "pass -o FOLDER or -o FILE.gguf; see graftld --help"
        raise GraftError("no output is named", fix=fix)
    if show_map and not model and len(deltas) == 1 and is_linked_model(deltas[0]):
        model, deltas = deltas[0], []

    from graftld import api  # it brings in torch, which bad usage must not wait for

    if output is None and model and not (deltas or undo):
        return _report(api.linked_in(model)[0], {"output": None}, "", True, as_json)
    plan = api.link(
        deltas,
        model,
        output,
        priority=cli.comma_separated(priority),
        undo=undo or [],
        quant=quant,
        uniform=uniform,
        wide=wide,
        adapter=adapter,
        modelfile=modelfile,
        keep_going=keep_going,
    )
    api.print_notes(plan, output, "graftld")
    sizes = (
        {"bytes": plan.written.size, "base_bytes": plan.written.base_size} if plan.written else {}
    )
    text = api.summary(plan, output) if output else ""
    _report(plan.record, {"output": output and str(output), **sizes}, text, show_map, as_json)


def _diff(models: list[str], as_json: bool) -> None:
    from graftld import api, changes

    found = changes.changes(*map(api.linked_in, models))
    cli.report(found, "\n".join(map(printable, changes.render(found))), as_json)


def _report(
    record: LinkRecord | None, written: dict[str, Any], text: str, show_map: bool, as_json: bool
) -> None:
    result = {**written, "programs": [], **(record or {})}
    if show_map and record:
        text += link_map.render(record["map"])
    else:
        result.pop("map", None)
    cli.report(result, text, as_json)
