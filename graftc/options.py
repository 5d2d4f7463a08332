"""The options of the `graftc` command."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from graftc import starter
from graftc.inplace.options import DEFAULT_TRIALS
from graftcore.errors import GraftError
from graftio import cli
from graftio.formats.schemas import validator


def _new(name: str | None) -> None:
    if name is not None:
        path = starter.write_starter(name)
        command = shlex.join(["graftc", str(path), "--run", starter.STARTER_PROMPT])
        print(f"{path}: try it with\n  {command}")
        raise typer.Exit()


def _schema(wanted: bool) -> None:
    if wanted:
        cli.report(validator("graft").schema, "", as_json=True)
        raise typer.Exit()


@dataclass
class Options:
    """Compile .graft sources and sheets of answers, with no gradient descent.

    \b
    Examples:
      graftc examples/identity.graft examples/faq.csv --model smollm2 -o shop-model
      graftc examples/hello.graft --model smollm2 -o hello.gdelta
      graftc examples/bmi.graft --run "BMI for 70 kg and 175 cm?" --explain
      graftc shop-model --test
    """

    paths: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE...", help="A .graft file, sheet, delta or linked model; - is stdin."
        ),
    ]
    model: Annotated[str | None, Option("--model", "-m", metavar="MODEL", help=cli.MODEL_HELP)] = (
        None
    )
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="OUT", help="NAME.gdelta is a delta; any other, a model."),
    ] = None
    include: Annotated[
        list[Path] | None, Option("-I", metavar="FOLDER", help="Look here for imports.")
    ] = None
    defines: Annotated[
        list[str] | None, Option("-D", metavar="NAME=TEXT", help="Fill {{NAME}} in a sheet.")
    ] = None
    keep_going: cli.KeepGoing = False
    strict: Annotated[bool, Option("-Werror", help="Make every warning an error.")] = False

    # Each of these does something else than compile.
    check: Annotated[bool, Option("--check", help="Only check the source; needs no model.")] = False
    test: Annotated[bool, Option("--test", help="Run the tests of all sources together.")] = False
    prompt: Annotated[
        str | None,
        Option(
            "--run", metavar="PROMPT", help="Answer from the interpreter; with no prompt, chat."
        ),
    ] = None
    chat: Annotated[bool, Option("--chat", hidden=True)] = False  # --run with no prompt
    explain: Annotated[bool, Option("--explain", help="With --run: show who won, and why.")] = False
    expanded: Annotated[bool, Option("-E", help="Print the expanded source.")] = False
    assembly: Annotated[bool, Option("-S", help="List the opcodes.")] = False
    new: Annotated[
        str | None,
        Option(metavar="NAME", callback=_new, is_eager=True, help="Write a starter source."),
    ] = None
    schema: Annotated[
        bool, Option("--schema", callback=_schema, is_eager=True, help="Print the JSON Schema.")
    ] = False

    # For make.
    rule: Annotated[bool, Option("-M", help="Print its rule for make.")] = False
    with_rule: Annotated[bool, Option("-MD", help="Also write the rule to a .d file.")] = False
    target: Annotated[str | None, Option("-MT", metavar="NAME", help="The rule's target.")] = None

    # For a link.
    link: Annotated[bool, Option("--link", help="Fail unless -o names a model.")] = False
    priority: Annotated[list[str] | None, Option(metavar="NAME[,NAME]", help="As for graftld.")] = (
        None
    )
    quant: Annotated[str | None, Option(metavar="TYPE", help="As for graftld.")] = None
    modelfile: Annotated[bool, Option("--modelfile", help="As for graftld.")] = False

    # In place.
    placement: Annotated[
        str | None,
        Option(metavar="NAME", help="grow (the default) adds layers; inplace keeps the shape."),
    ] = None
    avoid: Annotated[
        list[str] | None, Option(metavar="DELTA", help="In place: leave its slots alone.")
    ] = None
    trials: Annotated[
        int | None,
        Option(
            min=1,
            max=10_000,
            metavar="N",
            help=f"In place: the search's budget ({DEFAULT_TRIALS} if left out).",
        ),
    ] = None

    as_json: cli.Json = False
    device: cli.Device = "auto"
    version: cli.Version = False

    @property
    def placeholders(self) -> dict[str, str]:
        entries = [entry.encode(errors="replace").decode() for entry in self.defines or ()]
        for entry in (entry for entry in entries if not re.fullmatch(r"\w+=.*\S.*", entry, re.S)):
            raise GraftError(f"-D takes NAME=TEXT, not {entry!r}", fix="write -D name=Spoke")
        return dict(entry.split("=", 1) for entry in entries)
