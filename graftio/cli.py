"""Manners that all commands share."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Annotated, Any, TypeVar

import typer

from graftcore import __version__
from graftcore.errors import GraftError
from graftio.files import pretty_json

T = TypeVar("T")
_LOG_SECONDS = 30
_stages: dict[int, str] = {}  # the loops that are under way, outermost first
waiting = threading.Event()  # for the user, which is no progress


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
KeepGoing = Annotated[
    bool,
    typer.Option("--keep-going", "-k", help="Write the output even if a test or contract fails."),
]
MODEL_HELP = "A folder, a .gguf file, a hub id, or an alias: smollm2, smollm2-135m, smollm3, qwen3."


def new_app() -> typer.Typer:
    return typer.Typer(
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def comma_separated(values: Iterable[str] | None) -> list[str]:
    return [name.strip() for value in values or () for name in value.split(",")]


def report(result: Any, text: str, as_json: bool) -> None:
    sys.stdout.write(pretty_json(result) if as_json else text.rstrip("\n") + "\n")


def progress(items: Collection[T], description: str) -> Iterator[T]:
    """Shows a bar on stderr at a terminal, and otherwise tells `log_progress` how far it is."""
    shown: Iterable[T] = items
    if sys.stderr.isatty() and not _stages:
        from rich.console import Console
        from rich.progress import track

        shown = track(items, description, len(items), console=Console(stderr=True), transient=True)
    try:
        for done, item in enumerate(shown):
            _stages[id(items)] = f"{description} {done:,} of {len(items):,}"
            yield item
    finally:
        _stages.pop(id(items), None)


def log_progress(tool: str) -> None:
    """A log has no bar, and a CI job that says nothing for long is taken for dead."""
    try:
        seconds = float(os.environ.get("GRAFT_PROGRESS_SECONDS") or _LOG_SECONDS)
    except ValueError:
        raise GraftError("GRAFT_PROGRESS_SECONDS is not a number", fix="0 is no progress") from None

    def report() -> None:
        start = time.monotonic()
        with suppress(OSError, ValueError):  # the log is closed
            while True:
                time.sleep(seconds)
                stages = "; ".join([*_stages.values()]) or "working"
                if not waiting.is_set():
                    os.write(2, f"{tool}: {stages} ({time.monotonic() - start:.0f} s)\n".encode())

    if 0 < seconds < 1e6 and not sys.stderr.isatty():
        threading.Thread(target=report, daemon=True).start()
