"""The `graftcert` command."""

from __future__ import annotations

import json
import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from graftcert import summaries
from graftcore.errors import Diagnostic, GraftError, printable
from graftio import cli, files, kinds, outputs

if TYPE_CHECKING:
    from graftcert.engines.server import Server

app = cli.new_app()
FAILS = 1
Base = Annotated[
    str | None,
    typer.Option(metavar="MODEL", help="Your copy of the base, in place of the one it names."),
]
ServerUrl = Annotated[
    str | None,
    typer.Option(
        "--server", metavar="URL", help="An OpenAI-compatible server that runs this model."
    ),
]
ServerModel = Annotated[
    str | None, typer.Option(metavar="NAME", help="Its name there, if the server has several.")
]
Timeout = Annotated[
    float,
    typer.Option(min=0.01, max=86_400, metavar="SECONDS", help="For each reply of the server."),
]
Linked = Annotated[str, typer.Argument(metavar="MODEL", help="A linked folder or .gguf file.")]


@app.callback()
def graftcert(version: cli.Version = False) -> None:
    """Measure what a graft does and what else it changed, and verify the certificate.

    \b
    Example:
      graftcert run hello-model -o hello.gcert
      graftcert verify hello.gcert --model hello-model --level G3
    """


@app.command()
def run(
    model: Linked,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="MODEL.gcert if left out; - is stdout."
        ),
    ] = None,
    suite: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="Your own probes instead of the built-in ones; - is stdin."
        ),
    ] = None,
    samples: Annotated[
        int, typer.Option(min=1, max=100_000, metavar="N", help="Prompts for each formula.")
    ] = 16,
    answer_tokens: Annotated[
        int,
        typer.Option(min=1, max=1024, metavar="N", help="Tokens compared in each probe's answer."),
    ] = 24,
    bfloat16: Annotated[
        bool, typer.Option(help="Run the model in 16 bits, or only in float32.")
    ] = True,
    base: Base = None,
    as_json: cli.Json = False,
    device: cli.Device = "auto",
    full: Annotated[
        bool, typer.Option("--full", help="Put every prompt through the whole model (slow).")
    ] = False,
    url: ServerUrl = None,
    server_model: ServerModel = None,
    timeout: Timeout = 300,
) -> None:
    """Measure a linked model and write its certificate, whether or not it meets its bounds.

    \b
    Example:
      graftcert run hello-model -o hello.gcert
    """
    from graftcert.suite import BUILT_IN, read_suite

    if full and url:
        raise GraftError(
            "--full needs the model's logits, which a server does not give", fix="pass one"
        )
    probes = read_suite(suite) if suite and suite != BUILT_IN else None
    server = _server(url, server_model, timeout)
    output = output or Path(Path(model).resolve().name.removesuffix(".gguf") + ".gcert")
    inputs = [model if Path(model).is_file() else None, suite, base]
    if output.suffix != ".gcert":  # a certificate may lie in its model's folder
        inputs.append(model)
    with outputs.text_output(output, kinds.CERTIFICATE, filter(None, inputs)) as stream:
        from graftcert.api import certify
        from graftcert.examination import Settings
        from graftcert.report import misses

        settings = Settings(
            samples, answer_tokens, Settings.dtypes[: None if bfloat16 else 1], probes, full
        )
        certificate = certify(model, settings, base, device, server)
        stream.write(files.pretty_json(certificate))
    for miss in misses(certificate):
        print(Diagnostic(miss, severity="warning").render("graftcert"), file=sys.stderr)
    if str(output) != files.STDIN:
        cli.report(certificate, summaries.certified(output, certificate), as_json)


@app.command()
def verify(
    path: Annotated[str, typer.Argument(metavar="CERTIFICATE", help="A .gcert file; - is stdin.")],
    model: Annotated[
        str, typer.Option("--model", "-m", metavar="MODEL", help="The linked folder or .gguf file.")
    ],
    level: Annotated[
        str | None, typer.Option(metavar="G0..G3", help="The certificate's own level if left out.")
    ] = None,
    require_pass: Annotated[
        bool,
        typer.Option(
            "--require-pass", help="Also fail on a missed bound, or a base that cannot be had."
        ),
    ] = False,
    junit: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the result as JUnit XML.")
    ] = None,
    base: Base = None,
    as_json: cli.Json = False,
    device: cli.Device = "auto",
    suite: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Fail unless it was made on this, or graft-probes-1."),
    ] = None,
    url: ServerUrl = None,
    server_model: ServerModel = None,
    timeout: Timeout = 300,
) -> None:
    """Measure again what a certificate claims. Exits with 0 if it holds, 1 if not, 2 on bad input.

    \b
    Example:
      graftcert verify hello.gcert --model hello-model --level G3
    """
    from graftcert import api
    from graftcert.junit import junit_xml
    from graftcert.suite import read_suite

    if junit:
        outputs.require_apart(junit, filter(None, [path, model, base, suite]))
        outputs.require_kind(junit, kinds.JUNIT)
    certificate = api.read_certificate(path)
    probes, server = read_suite(suite) if suite else None, _server(url, server_model, timeout)
    verdict = api.verify(certificate, model, level, base, device, probes, server)
    misses = list(verdict.misses)
    if junit:
        with outputs.atomic_file(junit, kinds.JUNIT) as scratch:
            scratch.write_bytes(junit_xml(files.display_name(path), verdict, misses, require_pass))
    problems = verdict.problems + misses * require_pass
    outcome = "does not hold" if problems else "holds"
    lines = [f"{files.display_name(path)}: {verdict.level} {outcome} for {model}"]
    lines[0] += f"; suite: {verdict.suite}"
    lines += summaries.listed(problems)
    lines += [f"  {verdict.note}"] if verdict.note else []
    lines += [f"  the host is {verdict.base}"] if verdict.base else []
    lines += [f"  but {miss}" for miss in misses if not problems]
    result = {"level": verdict.level, "holds": not problems, "problems": problems, "misses": misses}
    cli.report(
        result | {"suite": verdict.suite, "note": verdict.note, "base": verdict.base},
        "\n".join(map(printable, lines)),
        as_json,
    )
    if problems:
        raise typer.Exit(FAILS)


@app.command()
def prove(model: Linked, base: Base = None, as_json: cli.Json = False) -> None:
    """Prove from the weights that the model is its base wherever the graft's output is zero.

    It runs no prompt, and exits with 0 if so, 1 if not, and 2 on bad input.

    \b
    Example:
      graftcert prove hello-model
    """
    from graftcert import proving

    proved = proving.prove(model, base)
    proof = proved.proof
    lines = [f"{model}: not proved against {proved.base}", f"  {proof.problem}"]
    if proved.named and Path(proved.named).name != Path(proved.base).name:
        lines.append(f"  it says that it was linked into {proved.named}")
    if proof.holds:
        lines = [
            f"{model}: proved to be {proved.base} wherever the graft's output is zero",
            f"  a core of {proof.core_weights:,} weights; rounding: {proof.rounding}",
        ]
    cli.report(proof.to_json() | {"base": proved.base}, "\n".join(map(printable, lines)), as_json)
    if not proof.holds:
        raise typer.Exit(FAILS)


@app.command()
def screen(
    model: Linked,
    log: Annotated[str, typer.Argument(metavar="LOG", help="Prompts, as in a suite; - is stdin.")],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="LOG-fired.jsonl if left out; - is stdout."
        ),
    ] = None,
    sample: Annotated[
        int, typer.Option(min=1, max=10_000, metavar="N", help="Prompts for the whole model.")
    ] = 8,
    base: Base = None,
    as_json: cli.Json = False,
    device: cli.Device = "auto",
    url: ServerUrl = None,
    server_model: ServerModel = None,
    timeout: Timeout = 300,
) -> None:
    """Show which prompts of a log would be answered, and by what, from the graft's core alone.

    It exits with 1 if the whole model disagrees on a sample, or a prompt disturbs the host.

    \b
    Example:
      graftcert screen hello-model traffic.jsonl
    """
    from graftcert.suite import read_log

    prompts, server = read_log(log), _server(url, server_model, timeout)
    output = output or Path(f"{'stdin' if log == files.STDIN else Path(log).stem}-fired.jsonl")
    with outputs.text_output(output, kinds.FIRED, filter(None, [model, log, base])) as stream:
        from graftcert import api

        traffic = api.screen(model, prompts, sample, base, device, server)
        stream.writelines(traffic.lines())
    if str(output) != files.STDIN:
        cli.report(traffic.figures(), summaries.screened(output, traffic.figures()), as_json)
    elif traffic.problems:
        print(Diagnostic(traffic.problems[0]).render("graftcert"), file=sys.stderr)
    if traffic.problems:
        raise typer.Exit(FAILS)


@app.command()
def hunt(
    model: Annotated[str, typer.Argument(metavar="DIR", help="A linked folder.")],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="DIR-finds.jsonl if left out; - is stdout."
        ),
    ] = None,
    minutes: Annotated[
        float, typer.Option(min=0.01, max=10_000, metavar="N", help="How long to look.")
    ] = 10,
    prompts: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Stop after about this many prompts.")
    ] = None,
    max_kl: Annotated[
        float | None,
        typer.Option(min=0, metavar="KL", help="A leak is above this: 0.001, or in place 0.5."),
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Another gives other prompts.")] = 0,
    as_json: cli.Json = False,
    device: cli.Device = "auto",
) -> None:
    """Look for prompts that leak or are misread, and write them as a suite. Exits with 1 if any.

    \b
    Example:
      graftcert hunt hello-model --minutes 2
    """
    if any(math.isnan(number) for number in (minutes, max_kl or 0)):
        raise GraftError("--minutes and --max-kl take a number")
    output = output or Path(Path(model).resolve().name + "-finds.jsonl")
    with outputs.text_output(output, kinds.FINDS, [model]) as stream:
        from graftcert import api

        bag = api.hunt(model, minutes, prompts, max_kl, seed, device)
        finds = [find.to_json(number) for number, find in enumerate(bag.finds, 1)]
        stream.writelines(json.dumps(find, ensure_ascii=False) + "\n" for find in finds)
    if str(output) != files.STDIN:
        figures = {"tried": bag.tried, "max_kl": bag.max_kl, "largest_kl": bag.largest_kl}
        figures["screened"] = bag.screened
        cli.report(figures | {"finds": finds}, summaries.hunted(output, figures, finds), as_json)
    if finds:
        raise typer.Exit(FAILS)


@app.command("report")
def write_report(
    path: Annotated[str, typer.Argument(metavar="CERTIFICATE", help="A .gcert file; - is stdin.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="NAME.html if left out; - is stdout."),
    ] = None,
) -> None:
    """Write a certificate as one self-contained page. This verifies nothing.

    \b
    Example:
      graftcert report hello.gcert -o report.html
    """
    from graftcert.certificate import read_certificate
    from graftcert.report import render

    page = render(read_certificate(path), files.display_name(path))
    output = output or Path(path if path == files.STDIN else Path(path).stem + ".html")
    with outputs.text_output(output, kinds.PAGE, [path]) as stream:
        stream.write(page)


def _server(url: str | None, model: str | None, timeout: float) -> Server | None:
    if math.isnan(timeout) or (model and not url):
        raise GraftError("--server-model needs --server, and --timeout takes a number")
    if not url:
        return None
    from graftcert.engines.server import Server

    return Server(url, model, timeout)
