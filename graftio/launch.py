"""Start a command, and turn whatever stops it into one message and an exit status."""

from __future__ import annotations

import gc
import importlib
import io
import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

from graftcore.errors import Diagnostic, GraftError, first_line

INTERRUPTED = 130


class _Stopped(BaseException):
    """Ctrl-C, a kill or a hang-up. Unlike KeyboardInterrupt, typer lets it through."""


def launch(tool: str, failure: int = 1) -> NoReturn:
    """Run a command. Bad input exits with `failure` and one message, never a traceback."""

    def stop(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_IGN)  # a second Ctrl-C must not cut the clean-up short
        raise _Stopped

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    for hangup in (getattr(signal, name, None) for name in ("SIGHUP", "SIGQUIT")):
        if hangup and signal.getsignal(hangup) != signal.SIG_IGN:  # as under nohup
            signal.signal(hangup, stop)
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):  # whatever the locale, JSON and YAML are UTF-8
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    status = failure
    try:
        try:
            # Imported only now, so that Ctrl-C during the slow imports is handled too.
            importlib.import_module("graftio.cli").log_progress(tool)
            importlib.import_module(f"{tool}.cli").app(prog_name=tool)
        finally:
            gc.freeze()  # or Python spends a second at exit on collecting all that torch imported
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
    with suppress(OSError):  # after a hang-up there is no terminal
        for problem in problems:
            print(problem.render(tool), file=sys.stderr)
    sys.exit(status)
