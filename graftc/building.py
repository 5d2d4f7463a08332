"""The driver: compile each source, and then write the deltas or hand them to the linker."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from graftc import makefiles, summaries
from graftc.compiler import Model, compile_source, host_for, require_fits_inplace
from graftc.inplace.options import InPlace
from graftc.options import Options
from graftc.projects import Project, Unit
from graftc.summaries import Result
from graftcore.errors import Diagnostic, GraftError, raise_all
from graftio import cli, files, kinds, outputs
from graftio.file_names import CONFIG
from graftio.formats.delta import Delta, read_delta
from graftio.formats.gguf_record import is_gguf, is_linked_model


def write_deltas(project: Project, options: Options) -> list[Result]:
    targets = [options.output] if options.output else list(map(_delta_of, project.units))
    if len(targets) < len(project.units):
        fix = "leave out -o to write a delta for each, or name a model to link them"
        raise GraftError(f"a delta holds one program, and here are {len(project.units)}", fix=fix)
    is_piped = str(options.output) == files.STDIN
    if is_piped and sys.stdout.isatty():
        raise GraftError("a delta is binary, and stdout is a terminal", fix="name a file with -o")
    inputs, rules = inputs_of(project, options), []
    for unit, path in zip(project.units, targets, strict=True):
        if options.with_rule:
            rules.append((path.with_suffix(".d"), rule_for(unit, project, options, path)))
            outputs.require_apart(path.with_suffix(".d"), [path, *inputs])
        if not is_piped:
            outputs.require_apart(path, inputs)
            outputs.require_kind(path, kinds.DELTA)
    deltas, _ = _compile(project, options)
    if is_piped:
        sys.stdout.buffer.write(deltas[0].to_bytes())
        return []
    for path, rule in rules:
        makefiles.write_rule(path, rule)
    for delta, path in zip(deltas, targets, strict=True):
        delta.write(path)
    return list(map(summaries.compiled, deltas, targets))


def write_model(project: Project, options: Options, output: Path) -> list[Result]:
    outputs.require_apart(output, inputs_of(project, options))
    outputs.require_kind(output, kinds.GGUF if is_gguf(output) else kinds.FOLDER)
    deltas, host = _compile(project, options)

    from graftld import api as linker  # it brings in torch, which a fault must not wait for

    plan = linker.link(
        [*deltas, *(delta if is_linked_model(path) else path for path, delta in project.deltas)],
        host,
        output,
        priority=[*cli.comma_separated(options.priority), *project.priority],
        quant=options.quant,
        modelfile=options.modelfile,
        keep_going=options.keep_going,
    )
    linker.print_notes(plan, output, "graftc")
    results = [summaries.compiled(delta, Path(delta.program.name)) for delta in deltas]
    return [*results, ({"output": str(output)}, linker.summary(plan, output))]


def rule_for(unit: Unit, project: Project, options: Options, delta: Path | None = None) -> str:
    if files.STDIN in (unit.path, str(delta)):
        raise GraftError("a rule for make needs the files' names", fix="do not use -")
    patterns = "*.json", "*.safetensors", "*.jinja"
    local = _local(project, options)
    model = [f for path in local for p in patterns for f in path.glob(p)] + [
        *filter(is_gguf, local)
    ]
    needs: list[str | Path] = [*unit.needs, *(options.avoid or []), *sorted(model)]
    return makefiles.make_rule(options.target or delta or _delta_of(unit), unit.path, needs)


def inputs_of(project: Project, options: Options) -> list[str | Path]:
    """What no output may replace."""
    needs = [name for unit in project.units for name in unit.needs]
    return [*options.paths, *needs, *(options.avoid or []), *_local(project, options)]


def placement(unit: Unit, options: Options) -> InPlace | None:
    """The settings for `inplace`, or None for `grow`."""
    source, name = unit.source, options.placement
    if name not in (None, "grow", "inplace"):
        raise GraftError(f"there is no placement `{name}`", fix="use grow or inplace")
    if name == "grow" and source.needs_inplace:
        message = "the source names the host's own slots, which `grow` does not take"
        raise GraftError(message, source.document.file, "use --placement inplace")
    if name == "grow" or not (name or source.needs_inplace or unit.inplace):
        if options.avoid:
            raise GraftError("--avoid applies only in place", fix="pass --placement inplace")
        return None
    if not source.obstacles:
        require_fits_inplace(source)
    if source.inputs:  # PyTorch then takes its many large arrays in huge pages, which is faster
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    stored = unit.inplace or InPlace()
    trials = options.trials or stored.trials
    if options.avoid or is_linked_model(unit.path):
        return InPlace.avoiding(list(map(read_delta, options.avoid or ())), trials)
    return replace(stored, trials=trials)


def _compile(project: Project, options: Options) -> tuple[list[Delta], Model]:
    """Returns the model too, which is opened and hashed once."""
    units, deltas, problems = project.units, list[Delta](), list[Diagnostic]()
    placements = [placement(unit, options) for unit in units]
    if options.strict:  # the front end's warnings need not wait for a model
        project.warn(is_strict=True)
    model: Model = options.model or project.model
    if units[1:]:
        model = host_for(units[0].source, model)
    for unit, inplace in zip(cli.progress(units, "compiling"), placements, strict=True):
        if inplace and is_linked_model(unit.path):  # those of one model must keep apart
            inplace = _also_avoiding(inplace, deltas)
        try:
            delta = compile_source(unit.source, model, inplace, options.device, options.keep_going)
            deltas.append(delta)
        except GraftError as error:
            problems += error.diagnostics
    raise_all(list(dict.fromkeys(problems)))
    project.warn(options.strict)
    return deltas, model


def _also_avoiding(settings: InPlace, deltas: Sequence[Delta]) -> InPlace:
    more = InPlace.avoiding(deltas)
    slices, directions = settings.slices + more.slices, settings.directions + more.directions
    return InPlace(settings.trials, slices, directions)


def _delta_of(unit: Unit) -> Path:
    return Path(f"{unit.source.name}.gdelta")


def _local(project: Project, options: Options) -> list[Path]:
    """The model's folder or file, unless it comes from a hub."""
    model = options.model or project.model
    return [Path(model)] if model and (is_gguf(model) or Path(model, CONFIG).exists()) else []
