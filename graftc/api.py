"""What `graftc` does, for Python callers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from graftc.compiler import Model, compile_source, host_for
from graftc.inplace.options import InPlace
from graftc.projects import Project
from graftcore.errors import GraftError
from graftfront.loader import Loader
from graftfront.recipes import source_in
from graftfront.sheets import Sheets
from graftio.formats.delta import Delta, read_delta
from graftio.models.vocabulary import Chat
from graftlang.trials import Reply

__all__ = [
    "Delta",
    "GraftError",
    "InPlace",
    "Reply",
    "ask",
    "compile_file",
    "compile_tools",
    "recompile",
]


def compile_file(
    path: str | Path,
    model: Model,
    include: Sequence[Path] = (),
    inplace: InPlace | None = None,
    device: str = "auto",
    defines: Mapping[str, str] | None = None,
    keep_going: bool = False,
) -> Delta:
    """Compile a source or a sheet for a model, or with None, for the model under its `target`.

    `defines` fill the placeholders of a sheet. A failed test or a missed contract is an error,
    unless `keep_going`.
    """
    source = Loader(list(map(Path, include)), sheets=Sheets(defines)).read(path)
    return compile_source(source, model, inplace, device, keep_going)


def compile_tools(path: str | Path, model: Model) -> list[Delta]:
    """Compile a file of function schemas, to a delta for each tool."""
    sources = Loader().read_all(path)
    host = host_for(sources[0], model)
    return [compile_source(source, host) for source in sources]


def recompile(
    delta: Delta | str | Path, model: Model = None, device: str = "auto", keep_going: bool = False
) -> Delta:
    """Compile the source that a delta holds, with the same settings. None is its own model."""
    delta = delta if isinstance(delta, Delta) else read_delta(delta)
    model = model or delta.measured["model"]
    return compile_source(source_in(delta), model, InPlace.of(delta), device, keep_going)


def ask(
    programs: str | Path | Sequence[str | Path],
    *conversations: str | Sequence[str] | Chat,
    model: str | Path | None = None,
    priority: Sequence[str] = (),
    include: Sequence[Path] = (),
    defines: Mapping[str, str] | None = None,
) -> list[Reply]:
    """The reply to the last turn of each conversation, from the interpreter.

    `programs` are sources, sheets and deltas, or a linked model. A conversation is one turn, a
    list of the user's turns, or a chat's messages. Of the `model`, only the tokenizer is read.
    """
    from graftc.sessions import Session  # it brings in torch

    paths = [str(programs)] if isinstance(programs, str | Path) else list(map(str, programs))
    project = Project.read(paths, list(map(Path, include)), defines or {})
    session = Session(project, model, priority)
    return list(map(session.reply, conversations))
