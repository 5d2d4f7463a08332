"""The `engraft` command."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from engraft import running, summaries
from engraft.corpora.corpus import write_sentences
from engraft.corpora.facts import facts_from, record
from engraft.overlay import Overlay, read_overlay
from engraft.settings import ROUTINGS, Settings
from graftcore.errors import GraftError, Location, printable
from graftio import cli, files, kinds, outputs

if TYPE_CHECKING:  # this brings in torch, which reading a user's file must not wait for
    from engraft.hosts.host import FactHost

app = cli.new_app()
_DEFAULT = Settings()
_MAX_NEUTRAL_BYTES = 2**20

Facts = Annotated[
    str,
    typer.Argument(
        metavar="FILE", help="Facts or a corpus (CSV, TSV, xlsx, JSON), or a .md or .txt document."
    ),
]
Source = Annotated[str, typer.Argument(metavar="OVERLAY", help="An .overlay file.")]
Model = Annotated[str, typer.Option("--model", "-m", metavar="MODEL", help=cli.MODEL_HELP)]
OwnModel = Annotated[
    str | None,
    typer.Option("--model", "-m", metavar="MODEL", help="The overlay's own model if left out."),
]
Output = Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The file to write.")]
NamedAfterInput = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="FILE", help="Named after the input if left out."),
]
Dtype = Annotated[str, typer.Option(metavar="TYPE", help="Run the model in float32 or bfloat16.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress.")]


@app.callback()
def engraft(version: cli.Version = False) -> None:
    """Teach a model facts through an n-gram table, and ship them.

    \b
    Example:
      engraft fit facts.csv --model smollm2 -o facts.overlay
      engraft ask facts.overlay "Where was Orla Venncastle born?"
      engraft eval facts.overlay
      engraft bake facts.overlay -o facts.gdelta
    """


@app.command()
def corpus(
    path: Facts,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help=".jsonl, .csv or .tsv; else stdout."),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option("--model", "-m", metavar="MODEL", help="Proposes the facts in a document."),
    ] = None,
    as_json: cli.Json = False,
    device: cli.Device = "auto",
) -> None:
    """Write the sentences that teach, stop and test each fact, to read or edit before a fit."""
    if output is None or str(output) == files.STDIN:
        sys.stdout.write(running.corpus_of(path, model, device).to_text())
        return
    running.require_apart(output, [path, model])
    written = running.corpus_of(path, model, device)
    written.write(output)
    counts = {"facts": len(written.facts), "sentences": len(written.sentences)}
    text = ", ".join(summaries.counted(count, noun[:-1]) for noun, count in counts.items())
    cli.report(counts, f"{output}: {text}", as_json)


@app.command()
def fit(
    path: Facts,
    model: Model,
    output: NamedAfterInput = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Orders the sentences.")] = _DEFAULT.seed,
    keep: Annotated[
        float,
        typer.Option(metavar="X", help="Weight of leaving other talk alone; not by relation."),
    ] = _DEFAULT.keep,
    rate: Annotated[
        float, typer.Option(metavar="X", help="The first step, over a row's typical element.")
    ] = _DEFAULT.rate,
    max_epochs: Annotated[
        int, typer.Option(metavar="N", help="Passes over a subject's sentences, at most.")
    ] = _DEFAULT.max_epochs,
    layer: Annotated[
        int | None, typer.Option(metavar="N", help="Retrofit: rows enter before this layer.")
    ] = None,
    rows_per_fact: Annotated[
        int, typer.Option(metavar="N", help="Native: the budget of rows.")
    ] = _DEFAULT.rows_per_fact,
    routing: Annotated[
        str, typer.Option(metavar="HOW", help=f"Native: {', '.join(ROUTINGS)}.")
    ] = _DEFAULT.routing,
    mass_weighting: Annotated[
        bool, typer.Option(help="Let a short answer count as much as a long one.")
    ] = True,
    quiet: Quiet = False,
    as_json: cli.Json = False,
    device: cli.Device = "auto",
    dtype: Dtype = "float32",
    keys: Annotated[
        str, typer.Option(metavar="BY", help="Retrofit: rows by `relation`, or two by `subject`.")
    ] = _DEFAULT.keys,
    keep_going: Annotated[
        bool, typer.Option("--keep-going", help="Leave out rows that are empty or disagree.")
    ] = False,
) -> None:
    """Descend the rows that teach the facts. After a kill, the same command goes on."""
    settings = Settings(
        seed=seed,
        layer=layer,
        rows_per_fact=rows_per_fact,
        rate=rate,
        keep=keep,
        max_epochs=max_epochs,
        mass_weighting=mass_weighting,
        routing=routing.lower(),
        keys=keys.lower(),
    )
    output = _output(output, path, ".overlay", model)
    sentences = running.corpus_of(path, model, device, keep_going)

    from engraft import api

    host = api.open_host(model, device, dtype)
    running.note_common_words(sentences, host.files.vocabulary)
    running.write_fitted(
        output, lambda *how: api.fit(sentences, host, settings, *how), quiet, as_json
    )


@app.command()
def ask(
    path: Source,
    questions: Annotated[list[str], typer.Argument(metavar="QUESTION...")],
    model: OwnModel = None,
    raw: Annotated[
        bool, typer.Option("--raw", help="Continue the text; no chat template.")
    ] = False,
    tokens: Annotated[int, typer.Option(min=1, max=4096, metavar="N", help="At most.")] = 32,
    as_json: cli.Json = False,
    device: cli.Device = "auto",
    dtype: Dtype = "float32",
) -> None:
    """Ask the model with the overlay on it, and print its greedy answers."""
    if not all(q.strip() and q == q.encode(errors="replace").decode() for q in questions):
        raise GraftError("a question is empty, or is not UTF-8 text")
    overlay, host = _opened(path, model, device, dtype)

    from engraft import api

    answers = api.ask(overlay, questions, host, tokens, not raw)
    lines = [printable(line) for answer in answers for line in answer.split("\n")]
    pairs = [{"question": q, "answer": a} for q, a in zip(questions, answers, strict=True)]
    cli.report(pairs, "\n".join(lines), as_json)


@app.command("eval")
def evaluate(
    path: Source,
    model: OwnModel = None,
    neutral: Annotated[
        str | None, typer.Option(metavar="FILE", help="Your own text that should not change.")
    ] = None,
    as_json: cli.Json = False,
    device: cli.Device = "auto",
    dtype: Dtype = "float32",
) -> None:
    """Score the test split by greedy generation, and measure what else changed."""
    text = files.read_text(neutral, _MAX_NEUTRAL_BYTES) if neutral else None
    if text is not None and not text.strip():
        raise GraftError("it is empty", neutral)
    overlay, host = _opened(path, model, device, dtype)

    from engraft import api

    result = api.evaluate(overlay, host, text)
    cli.report(result, summaries.scores(result), as_json)


@app.command()
def bake(
    path: Source,
    model: OwnModel = None,
    output: NamedAfterInput = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="The output's stem if left out.")
    ] = None,
    as_json: cli.Json = False,
) -> None:
    """Turn a retrofit overlay into a .gdelta, for graftld to link."""
    output = _output(output, path, ".gdelta", model)
    overlay, host = _opened(path, model)

    from engraft import api

    delta = api.bake(overlay, name or "-".join(output.stem.split()), host)
    delta.write(output)
    facts, name = len(overlay.corpus.facts), delta.program.name
    result = {"output": str(output), "name": name, "sha256": delta.sha256, "facts": facts}
    text = f"{output}: {name}, {summaries.counted(facts, 'fact')}, sha256 {delta.sha256[:12]}"
    cli.report(result, text, as_json)


@app.command()
def add(
    path: Source,
    output: Output,
    facts: Annotated[
        str | None, typer.Argument(metavar="[FILE]", help="Facts, as for `fit`; or the options.")
    ] = None,
    subject: Annotated[str, typer.Option(metavar="TEXT")] = "",
    prompt: Annotated[str, typer.Option(metavar="TEXT")] = "",
    relation: Annotated[str, typer.Option(metavar="TEXT")] = "",
    answer: Annotated[str, typer.Option(metavar="TEXT")] = "",
    replace: Annotated[bool, typer.Option("--replace", help="Overrule another answer.")] = False,
    model: OwnModel = None,
    quiet: Quiet = False,
    as_json: cli.Json = False,
    device: cli.Device = "auto",
    dtype: Dtype = "float32",
) -> None:
    """Add facts. Only their subjects are fitted; all other rows stay as they are."""
    cells = {"subject": subject, "prompt": prompt, "relation": relation, "answer": answer}
    if bool(facts) == any(cells.values()):
        fix = "pass a file, or else --subject, --answer and --prompt or --relation"
        raise GraftError("name the facts to add in one way", fix=fix)
    running.require_apart(output, [path, facts, model])
    overlay, host = _opened(path, model, device, dtype)
    if facts:
        new = running.corpus_of(facts, model or overlay.target.model, device)
    else:
        new = write_sentences(facts_from([record(cells, Location("engraft"))]))

    from engraft import api

    running.write_fitted(
        output, lambda *how: api.add(overlay, new, host, replace, *how), quiet, as_json
    )


@app.command()
def remove(
    path: Source,
    output: Output,
    subject: Annotated[str, typer.Option(metavar="TEXT")],
    relation: Annotated[
        str | None, typer.Option(metavar="TEXT", help="All of the subject's facts if left out.")
    ] = None,
    model: OwnModel = None,
    quiet: Quiet = False,
    as_json: cli.Json = False,
    device: cli.Device = "auto",
    dtype: Dtype = "float32",
) -> None:
    """Remove a fact. Its subject's other facts are fitted afresh."""
    running.require_apart(output, [path, model])
    overlay, host = _opened(path, model, device, dtype) if relation else (read_overlay(path), None)

    from engraft import api

    running.write_fitted(
        output, lambda _, show: api.remove(overlay, subject, relation, host, show), quiet, as_json
    )


@app.command()
def merge(
    paths: Annotated[list[str], typer.Argument(metavar="OVERLAY...")],
    output: Output,
    as_json: cli.Json = False,
) -> None:
    """Join overlays for one model. Rows in conflict are an error."""
    from engraft.merging import merged

    running.require_apart(output, paths)
    overlay = merged([(files.display_name(path), read_overlay(path)) for path in paths])
    overlay.write(output)
    running.report(output, overlay, as_json)


@app.command()
def inspect(path: Source, as_json: cli.Json = False) -> None:
    """Print an overlay's model, size and facts."""
    described = summaries.describe(read_overlay(path))
    cli.report(described, summaries.listing(files.display_name(path), described), as_json)


@app.command()
def export(path: Source, output: NamedAfterInput = None, as_json: cli.Json = False) -> None:
    """Write a native overlay's rows as a .pleo."""
    from engraft import api

    output = _output(output, path, ".pleo")
    data = api.export_pleo(path)
    with outputs.atomic_file(output, kinds.PLEO) as scratch:
        scratch.write_bytes(data)
    cli.report(
        {"output": str(output), "bytes": len(data)}, f"{output}: {len(data):,} bytes", as_json
    )


@app.command("import")
def import_pleo(
    path: Annotated[str, typer.Argument(metavar="PLEO", help="A .pleo file.")],
    model: Model,
    output: NamedAfterInput = None,
    as_json: cli.Json = False,
) -> None:
    """Read a .pleo as an overlay for a native model."""
    from engraft import api

    output = _output(output, path, ".overlay", model)
    overlay = api.import_pleo(path, api.open_host(model, "cpu"))
    overlay.write(output)
    running.report(output, overlay, as_json)


def _output(named: Path | None, source: str, suffix: str, model: str | None = None) -> Path:
    if str(named or source) == files.STDIN:
        raise GraftError("the output needs a file's name", fix=f"pass -o FILE{suffix}")
    output = named or Path(Path(source).stem + suffix)
    running.require_apart(output, [source, model])
    return output


def _opened(
    path: str, model: str | None, device: str = "cpu", dtype: str = "float32"
) -> tuple[Overlay, FactHost]:
    overlay = read_overlay(path)

    from engraft import api

    host = api.open_host(model or overlay.target.model, device, dtype)
    host.require_fits(overlay, files.display_name(path))
    return overlay, host
