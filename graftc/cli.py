"""The `graftc` command."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from graftc import api, projects, summaries
from graftc.front.document import parse_document
from graftc.front.source import Source
from graftc.grow import passes
from graftc.grow.expanded import expanded_source
from graftc.inplace.options import DEFAULT_TRIALS, InPlace
from graftc.summaries import Result
from graftcore.errors import GraftError, raise_all
from graftcore.programs import Program
from graftio import cli, files, outputs
from graftio.formats.delta import read_delta
from graftio.formats.gguf_record import is_gguf
from graftio.formats.schemas import validator
from graftio.models.file_names import CONFIG
from graftio.models.vocabulary import user_turn
from graftrt import LIBRARY_VERSION

if TYPE_CHECKING:
    from graftc.sessions import Session

app = cli.new_app()
MAX_PROMPT_BYTES = files.MAX_PROMPT_BYTES


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """`--run` may come with no prompt, and `--explain` with one."""
        options = {name for parameter in self.params for name in parameter.opts}

        def has_value(option: str) -> bool:
            after = args[args.index(option) + 1 :][:1]
            return bool(after) and after[0].partition("=")[0] not in options

        if "--run" in args and not has_value("--run"):
            args[args.index("--run")] = "--chat"
        elif (
            "--explain" in args
            and has_value("--explain")
            and not any(a.startswith("--run") for a in args)
        ):
            args.insert(args.index("--explain") + 1, "--run")
        return super().parse_args(ctx, args)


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


@app.command(cls=_Command)
def graftc(
    paths: Annotated[
        list[str], typer.Argument(metavar="SOURCE...", help="A .graft file or a sheet; - is stdin.")
    ],
    model: Annotated[
        str | None, typer.Option("--model", "-m", metavar="MODEL", help=cli.MODEL_HELP)
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="NAME.gdelta, or with --link a model."),
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Only check the source; needs no model.")
    ] = False,
    expanded: Annotated[bool, typer.Option("-E", help="Print the expanded source.")] = False,
    assembly: Annotated[bool, typer.Option("-S", help="List the opcodes.")] = False,
    prompt: Annotated[
        str | None,
        typer.Option(
            "--run", metavar="PROMPT", help="Answer from the interpreter; with no prompt, chat."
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
    chat: Annotated[bool, typer.Option("--chat", hidden=True)] = False,
    test: Annotated[
        bool, typer.Option("--test", help="Run the tests of all sources together.")
    ] = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="With --run: show who won, and why.")
    ] = False,
    defines: Annotated[
        list[str] | None, typer.Option("-D", metavar="NAME=TEXT", help="Fill {{NAME}} in a sheet.")
    ] = None,
    link: Annotated[bool, typer.Option("--link", help="Compile, and link into -o.")] = False,
    priority: Annotated[
        list[str] | None, typer.Option(metavar="NAME[,NAME]", help="As for graftld.")
    ] = None,
    quant: Annotated[str | None, typer.Option(metavar="TYPE", help="As for graftld.")] = None,
    modelfile: Annotated[bool, typer.Option("--modelfile", help="As for graftld.")] = False,
    keep_going: cli.KeepGoing = False,
) -> None:
    """Compile .graft sources and sheets of answers, with no gradient descent.

    \b
    Examples:
      graftc examples/hello.graft --model smollm2
      graftc examples/identity.graft examples/faq.csv --model smollm2 -o shop-model
      graftc examples/bmi.graft --run "BMI for 70 kg and 175 cm?" --explain
      graftc shop-model --test
    """
    is_asking = prompt is not None or chat or test or explain
    if (
        check
        + expanded
        + assembly
        + rule
        + with_rule
        + test
        + (prompt is not None or chat or explain)
        > 1
    ):
        raise GraftError(
            "--check, -E, -S, -M, -MD, --test and --run exclude each other", fix="pass one of them"
        )
    if placement == "inplace" and (assembly or is_asking):
        raise GraftError("-S, --test and --run show the `grow` placement", fix="drop --placement")
    compiling = not (check or expanded or assembly or rule or is_asking)
    ranked = [name.strip() for names in priority or [] for name in names.split(",")]
    is_model = output and (output.is_dir() or is_gguf(output) or len(paths) > 1)
    link = compiling and (link or bool(is_model))
    if (link and (not output or with_rule)) or ((quant or modelfile) and not link):
        raise GraftError(
            "a link needs -o FOLDER or -o FILE.gguf, and takes no -MD", fix="see graftc --help"
        )
    if is_asking and len(paths) == 1 and (Path(paths[0]).is_dir() or is_gguf(paths[0])):
        from graftc.sessions import Session

        return _ask(
            Session.of_link(paths[0], device), [], prompt, test, explain, as_json, output, paths
        )
    deltas = [
        read_delta(path) for path in paths if path.endswith(".gdelta") and (link or is_asking)
    ]
    project = projects.Project.read(
        [path for path in paths if not (deltas and path.endswith(".gdelta"))],
        include or [],
        defines or [],
    )
    placements = [_placement(source, placement, avoid or [], trials) for source in project.sources]
    model = model or next(
        (m for s in project.sources if (m := s.document.data.get("target", {}).get("model"))), None
    )
    folders = [Path(model)] if model and Path(model, CONFIG).exists() else []
    inputs: list[str | Path] = [*paths, *project.needs(), *(avoid or []), *folders]
    if is_asking:
        from graftc.sessions import Session

        programs: list[Program] = [passes.lower(source).program for source in project.sources]
        programs += [api.program_for(delta, LIBRARY_VERSION) for delta in deltas]
        session = Session.of_programs(programs, model or "smollm2", ranked)
        session.tests = {delta.program.name: delta.contracts.get("tests", []) for delta in deltas}
        project.warn(strict)
        return _ask(session, project.sources, prompt, test, explain, as_json, output, inputs)
    made = [Path(f"{source.name}.gdelta") for source in project.sources]
    targets = [output] if output else made if compiling else [Path(files.STDIN)]
    for path in (path for path in targets if str(path) != files.STDIN):
        outputs.require_apart(path, inputs)
    if rule or with_rule:
        if files.STDIN in paths or (with_rule and str(output) == files.STDIN):
            raise GraftError("a rule for make needs the files' names", fix="do not use -")
        others: list[str | Path] = [*(avoid or []), *_model_files(folders)]
        rules = [
            projects.make_rule(target or name, path, [*project.needs(source), *others])
            for name, path, source in zip(
                targets if with_rule else made, paths, project.sources, strict=True
            )
        ]
    if not compiling:
        show = _check if check else partial(_expand if expanded else _list, model=model)
        results = (
            [({"rule": text}, text) for text in rules] if rule else [*map(show, project.sources)]
        )
        project.warn(strict)
        return _write(_joined(results, "---\n" * expanded), as_json, targets[0], [])
    if str(output) == files.STDIN and (sys.stdout.isatty() or link):
        raise GraftError(
            "a delta is binary, and stdout is a terminal"
            if not link
            else "a model cannot go to stdout",
            fix="name a file with -o",
        )
    if strict:  # those of the front end need not wait for a model
        project.warn(strict)
    compiled, host = project.compile(model, placements, device, keep_going)
    project.warn(strict)
    if link:
        from graftld import api as linker
        from graftld.cli import summary, warn_of_findings

        assert output
        options: dict[str, Any] = {"quant": quant, "modelfile": modelfile, "keep_going": keep_going}
        plan = linker.link([*compiled, *deltas], host, output, priority=ranked, **options)
        warn_of_findings(plan)
        results = [summaries.compiled(delta, Path(delta.program.name)) for delta in compiled]
        results.append(({"output": str(output)}, summary(output, plan.record)))
        return cli.report(*_joined(results), as_json)
    for number, (delta, path) in enumerate(zip(compiled, targets, strict=True)):
        if with_rule:
            outputs.require_apart(path.with_suffix(".d"), [path, *inputs])
            projects.write_rule(path.with_suffix(".d"), rules[number])
        if str(path) == files.STDIN:
            sys.stdout.buffer.write(delta.to_bytes())
            return None
        delta.write(path)
    return cli.report(*_joined([*map(summaries.compiled, compiled, targets)]), as_json)


def _joined(results: Sequence[Result], between: str = "") -> tuple[Any, str]:
    text = between.join(text.rstrip("\n") + "\n" for _, text in results)
    return results[0][0] if len(results) == 1 else [result for result, _ in results], text


def _write(
    result: tuple[Any, str], as_json: bool, output: Path | None, inputs: Sequence[str | Path]
) -> None:
    with outputs.text_output(output or Path(files.STDIN), inputs) as stream:
        stream.write(files.pretty_json(result[0]) if as_json else result[1].rstrip("\n") + "\n")


def _ask(
    session: Session,
    sources: Sequence[Source],
    prompt: str | None,
    test: bool,
    explain: bool,
    as_json: bool,
    output: Path | None,
    inputs: Sequence[str | Path],
) -> None:
    if test:
        faults = [fault for source in sources for fault in passes.failed_tests(source, session.ask)]
        raise_all([*faults, *session.failed_tests()])
        count = sum(map(len, [*session.tests.values(), *(source.tests for source in sources)]))
        _write(
            ({"passed": count}, f"{count} test{'s' * (count != 1)} passed"), as_json, output, inputs
        )
    elif prompt is None:
        session.converse(explain, as_json)
    else:
        text = files.read_text(prompt, MAX_PROMPT_BYTES) if prompt == files.STDIN else prompt
        _write(
            session.run(user_turn(text.encode(errors="replace").decode()), explain),
            as_json,
            output,
            inputs,
        )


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
    if source.inputs:  # PyTorch then takes its many large arrays in huge pages, which is faster
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    return InPlace.avoiding([read_delta(path) for path in avoid], trials)


def _model_files(folders: Sequence[Path]) -> list[Path]:
    """Those of a local model; one from a hub has none that `make` could watch."""
    patterns = "*.json", "*.safetensors", "*.jinja"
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


def _list(source: Source, model: str | None) -> Result:
    """Only the tokenizer is needed, so any source can be listed without naming a model."""
    built = passes.lower(source)

    from graftc.grow import listing
    from graftio.models.checkpoint import find_checkpoint

    vocabulary = find_checkpoint(model or "smollm2", weights=False).vocabulary
    opcodes = listing.opcodes(passes.assemble(built, vocabulary).circuit)
    return {"name": source.name, "opcodes": opcodes}, "\n".join(listing.render(opcodes)) + "\n"
