"""Manners that all commands share."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterator
from typing import Annotated, Any, TypeVar

import typer

from graftcore import __version__
from graftio.files import pretty_json

T = TypeVar("T")


def _print_version(wanted: bool, context: typer.Context) -> None:
    if wanted:
        print(f"{context.find_root().info_name} {__version__}")
        raise typer.Exit()


Version = Annotated[
    bool,
    typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version."),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Device = Annotated[
    str, typer.Option(metavar="NAME", help="auto (a GPU if there is one), cpu, cuda, cuda:1, mps.")
]
MODEL_HELP = "A folder, a hub id, or an alias: smollm2, smollm2-135m, qwen3."


def new_app() -> typer.Typer:
    return typer.Typer(
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def report(result: Any, text: str, as_json: bool) -> None:
    sys.stdout.write(pretty_json(result) if as_json else text.rstrip("\n") + "\n")


def progress(items: Collection[T], description: str) -> Iterator[T]:
    """Shows a bar on stderr, at a terminal only."""
    if not sys.stderr.isatty():
        return iter(items)
    from rich.console import Console
    from rich.progress import track

    return iter(track(items, description, len(items), console=Console(stderr=True), transient=True))
