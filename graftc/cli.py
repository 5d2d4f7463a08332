"""The `graftc` command: a small function for each thing that it does."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from typer.core import TyperCommand

from graftc import building
from graftc.compiler import host_for
from graftc.grow import listing, passes
from graftc.grow.expanded import expanded_source
from graftc.options import Options
from graftc.projects import DEFAULT_TOKENIZER, Project, Unit
from graftc.summaries import Result
from graftcore.errors import GraftError
from graftfront.document import parse_document
from graftfront.tools.sources import Derived
from graftio import cli, files, kinds, outputs
from graftio.formats.delta import is_delta
from graftio.models.vocabulary import user_turn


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

    def invoke(self, ctx: Any) -> None:
        graftc(super().invoke(ctx))


app = cli.new_app()
app.command("graftc", cls=_Command)(Options)  # typer makes an option of each of its fields


def graftc(options: Options) -> None:
    shows = [options.check, options.expanded, options.assembly, options.rule]
    asks = [options.test, options.prompt is not None or options.chat or options.explain]
    if sum([*shows, *asks, options.with_rule]) > 1:
        message = "--check, -E, -S, -M, -MD, --test and --run exclude each other"
        raise GraftError(message, fix="pass one of them")
    if options.placement == "inplace" and (options.assembly or any(asks)):
        raise GraftError("-S, --test and --run show the `grow` placement", fix="drop --placement")
    project = Project.read(options.paths, options.include or [], options.placeholders)
    if any(asks):
        _ask(project, options)
    elif any(shows):
        _show(project.recompiling(is_linking=False), options)
    else:
        _build(project, options)


def _build(project: Project, options: Options) -> None:
    """A name that ends in .gdelta is a delta, and any other is a model."""
    output = options.output
    if output and not is_delta(output) and str(output) != files.STDIN:
        if options.with_rule:
            raise GraftError("-MD goes with a delta, not a model", fix="pass -o NAME.gdelta")
        results = building.write_model(project.recompiling(is_linking=True), options, output)
    elif options.link or options.quant or options.modelfile:
        raise GraftError("a link needs -o FOLDER or -o FILE.gguf", fix="see graftc --help")
    else:
        results = building.write_deltas(project.recompiling(is_linking=False), options)
    if results:
        cli.report(*_joined(results), options.as_json)


def _ask(project: Project, options: Options) -> None:
    from graftc.sessions import Session  # it brings in torch

    session = Session(project, options.model, cli.comma_separated(options.priority))
    project.warn(options.strict)
    if len(options.paths) == 1 and (folder := Path(options.paths[0])).is_dir():
        session.answer_from(folder, options.device)
    if options.test:
        count = session.run_tests()
        _write([({"passed": count}, f"{count} test{'s' * (count != 1)} passed")], project, options)
    elif (text := options.prompt) is not None:
        text = files.read_text(text, files.MAX_PROMPT_BYTES) if text == files.STDIN else text
        chat = user_turn(text.encode(errors="replace").decode())
        _write([session.run(chat, options.explain)], project, options)
    else:
        session.converse(options.explain, options.as_json)


def _show(project: Project, options: Options) -> None:
    show = _check if options.check else _expand if options.expanded else _list
    results = []
    for unit in project.units:
        building.placement(unit, options)  # refuses a source that does not fit it
        results.append((_rule if options.rule else show)(unit, project, options))
    project.warn(options.strict)
    _write(results, project, options)


def _check(unit: Unit, project: Project, options: Options) -> Result:
    source = unit.source
    if not source.obstacles and not source.opcodes:
        passes.lower(source)
    warnings = [warning.render().splitlines()[0] for warning in source.document.warnings]
    return {"name": source.name, "ok": True, "warnings": warnings}, f"{source.name}: ok"


def _expand(unit: Unit, project: Project, options: Options) -> Result:
    if isinstance(document := unit.source.document, Derived):  # it is printed to be edited
        return document.data, kinds.EXPANDED_HEADING + document.text
    target = {}
    if model := options.model or project.model:
        host = host_for(unit.source, model)
        target = {"model": host.checkpoint.name, "weights_sha256": host.weights_sha256}
    text = expanded_source(unit.source, target)
    return parse_document(text, unit.source.document.file).data, text


def _list(unit: Unit, project: Project, options: Options) -> Result:
    """Only the tokenizer is needed, so any source can be listed without naming a model."""
    built = passes.lower(unit.source)

    from graftio.models.host import open_model

    model = options.model or project.model or DEFAULT_TOKENIZER
    vocabulary = open_model(model, weights=False).vocabulary
    opcodes = listing.opcodes(passes.assemble(built, vocabulary).circuit)
    return {"name": unit.source.name, "opcodes": opcodes}, "\n".join(listing.render(opcodes))


def _rule(unit: Unit, project: Project, options: Options) -> Result:
    text = building.rule_for(unit, project, options)
    return {"rule": text}, text


def _write(results: Sequence[Result], project: Project, options: Options) -> None:
    result, text = _joined(results, "---\n" * options.expanded)
    output = options.output or Path(files.STDIN)
    inputs = building.inputs_of(project, options)
    with outputs.text_output(output, _kind_of(options), inputs) as stream:
        stream.write(files.pretty_json(result) if options.as_json else text)


def _kind_of(options: Options) -> kinds.Kind:
    if options.as_json:
        return kinds.JSON_REPORT
    if options.expanded or options.rule:
        return kinds.EXPANDED if options.expanded else kinds.RULE
    return kinds.LISTING if options.prompt is None else kinds.ANSWER


def _joined(results: Sequence[Result], between: str = "") -> tuple[Any, str]:
    text = between.join(text.rstrip("\n") + "\n" for _, text in results)
    return results[0][0] if len(results) == 1 else [result for result, _ in results], text
