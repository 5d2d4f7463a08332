"""Manners that all commands share."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Collection, Iterator
from typing import Annotated, Any, NoReturn, TypeVar

import typer

from graftcore import __version__
from graftcore.errors import Diagnostic, GraftError, first_line
from graftcore.files import pretty_json

T = TypeVar("T")
INTERRUPTED = 130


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


class _Stopped(BaseException):
    """Ctrl-C or a kill. Unlike KeyboardInterrupt, typer lets it through."""


def run(app: typer.Typer, tool: str, failure: int = 1) -> NoReturn:
    """Run a command. Bad input exits with `failure` and one message, never a traceback."""

    def stop(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_IGN)  # a second Ctrl-C must not cut the clean-up short
        raise _Stopped

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    status = failure
    try:
        try:
            app(prog_name=tool)
        finally:
            sys.stdout.flush()
        sys.exit(0)
    except GraftError as error:
        problems = error.diagnostics
    except _Stopped:
        problems, status = [Diagnostic("interrupted; no partial output is left")], INTERRUPTED
    except MemoryError:
        problems = [Diagnostic("out of memory")]
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # it may be what failed
        problems = [Diagnostic(first_line(error))]
    for problem in problems:
        print(problem.render(tool), file=sys.stderr)
    sys.exit(status)
